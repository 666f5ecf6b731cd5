"""The summary, on traces whose misses are chosen: a deadline of 1 ms cannot be met, and one of 9 s always is."""

import json

import pytest

import simulator
from tests.builders import TARGET, replay, scenario

MET, MISSED = 9, 0.001
CLOCKWORK = {"server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1}, "server.draft": "none"}


def windows(tmp_path, misses, overrides=None):
    """Four requests in each window of 10 s, of which `misses` gives how many miss."""
    rows = [
        (10 * window + place, 5, 2, MISSED if place < count else MET)
        for window, count in enumerate(misses)
        for place in range(4)
    ]
    return replay(tmp_path, rows, {"analysis.window_s": 10} | (overrides or {}), "fcfs-ad")


def each_second(tmp_path, misses, size, overrides=None):
    rows = [(second, 5, 2, MISSED if second in misses else MET) for second in range(size)]
    return replay(tmp_path, rows, overrides or {}, "fcfs-ad")


def test_episodes_have_an_onset_a_peak_and_a_recovery(tmp_path):
    result = each_second(tmp_path, {5, 8, 20, 21, 22, 24, 50, 51, 52}, 60)
    first, second = result.episodes.loc[:, :"cause"].to_dict("records")
    assert first == {
        "onset_s": 5, "peak_s": 20, "end_s": 24, "duration_s": 19, "recovery_s": 4, "peak_miss_share": 0.4,
        "requests": 20, "misses": 6, "cause": "infeasible",
    }  # fmt: skip
    assert (second["onset_s"], second["end_s"]) == (50, 52)
    # Seven requests are too few to say that the second is over.
    assert result.summary["episodes"] == {
        "count": 2, "most_misses": 6, "mean_s": 10.5, "longest_s": 19, "total_s": 21, "mean_recovery_s": 4,
        "longest_outlasted_s": None, "self_sustaining": 0,
    }  # fmt: skip


def test_misses_count_in_the_window_in_which_they_arrived(tmp_path):
    result = windows(tmp_path, [0, 1, 3, 0, 4])
    assert result.summary["worst_window_on_time_share"] == 0
    assert result.timeseries["miss_infeasible"].tolist() == [0, 1, 3, 0, 4]


@pytest.mark.parametrize(
    ("setting", "onsets"),
    [({}, [0]), ({"analysis.recovery_windows": 1}, [0, 19]), ({"analysis.episode_miss_share": 0.5}, [0, 19])],
)
def test_what_counts_as_an_episode_can_be_set(tmp_path, setting, onsets):
    assert each_second(tmp_path, {0, 1, 2, 3, 19, 20, 21}, 30, setting).episodes["onset_s"].tolist() == onsets


def test_a_long_lull_ends_an_episode(tmp_path):
    rows = [(start + 3 * place, 5, 2, MISSED) for start in (0, 200) for place in range(20)]
    episodes = replay(tmp_path, rows, {}, "fcfs-ad").episodes
    assert episodes[["onset_s", "end_s"]].to_numpy().tolist() == [[0, 57], [200, 257]]


def test_the_warm_up_is_left_out_of_the_summary_and_kept_in_the_tables(tmp_path):
    result = windows(tmp_path, [4, 2, 0, 1], {"analysis.warmup_s": 12})
    summary = result.summary
    assert (summary["requests"], summary["warmup_requests"], len(result.requests)) == (10, 6, 16)
    assert summary["on_time_share"] == 0.9
    assert summary["worst_window_on_time_share"] == 0.75
    assert result.episodes["onset_s"].tolist() == [30]
    assert sum(summary["miss_causes"].values()) == 1
    assert result.timeseries["arrivals"].sum() == 16


def test_shares_by_class_size_and_user(tmp_path):
    rows = [
        (0, 10, 2, MET, "a", "ann"), (1, 20, 2, MET, "a", "ann"),
        (2, 30, 2, MET, "b", "bo"), (3, 40, 2, MISSED, "b", "bo"),
    ]  # fmt: skip
    summary = replay(
        tmp_path, rows, {}, "fcfs-ad", "arrival_s,input_tokens,output_tokens,deadline_s,class,user"
    ).summary
    assert summary["by_class"]["a"].items() >= {"requests": 2, "on_time_share": 1}.items()
    assert summary["by_class"]["b"].items() >= {"requests": 2, "on_time_share": 0.5}.items()
    assert [(part["high"], part["on_time_share"]) for part in summary["by_size"]["input_tokens"]] == [
        (10, 1), (20, 1), (30, 1), (40, 0),
    ]  # fmt: skip
    assert summary["by_size"]["output_tokens"] == [{"low": 2, "high": 2, "requests": 4, "on_time_share": 0.75}]
    assert summary["fairness"] == {"users": 2, "jain_index": 1.5**2 / (2 * 1.25), "worst_user_on_time_share": 0.5}


@pytest.mark.parametrize(
    ("limit", "missed", "causes"),
    [
        ({"ttft_limit_s": 0.1}, ["", "ttft"], ["", "compute"]),
        ({"ttft_limit_s": 0.09}, ["ttft", "ttft"], ["infeasible", "infeasible"]),
        ({"tpot_limit_s": 0.1}, ["", ""], ["", ""]),
        ({"tpot_limit_s": 0.09}, ["tpot", "tpot"], ["infeasible", "infeasible"]),
    ],
)
def test_limits_on_the_first_token_and_on_later_ones(tmp_path, limit, missed, causes):
    settings = CLOCKWORK | {"workload.classes": [{"name": "all"} | limit], "server.max_sequences": 1}
    result = replay(tmp_path, [(0, 5, 4), (0, 5, 4)], settings, "fcfs-ad")
    text = result.requests[["missed", "miss_cause"]].astype(object).fillna("")
    assert (text["missed"].tolist(), text["miss_cause"].tolist()) == (missed, causes)
    assert result.summary["outcomes"]["late"] == 2 - missed.count("")
    assert result.summary["on_time_share"] == missed.count("") / 2


def test_slack_and_the_queue(tmp_path):
    # Each takes 1 s, one at a time: they finish after 1, 2 and 3 s, and wait for 3 s between them.
    settings = CLOCKWORK | {"server.max_sequences": 1, "analysis.window_s": 5}
    result = replay(tmp_path, [(0, 5, 10, 4)] * 3, settings, "fcfs-ad")
    assert result.summary["slack_s"]["p50"] == pytest.approx(2)
    assert result.timeseries["queue"].tolist() == pytest.approx([3 / 5])
    assert result.summary["goodput_per_s"] == pytest.approx(1)


def test_the_error_against_measured_times(tmp_path):
    # Simulated: 0.1 s to the first token and 1.1 s in all.
    rows = [(0, 5, 11, 0.2, 2.2), (10, 5, 11, 0.1, 1.1), (20, 5, 11, 0.08, 1.08), (30, 5, 11, "", "")]
    columns = "arrival_s,input_tokens,output_tokens,measured_ttft_s,measured_latency_s"
    errors = replay(tmp_path, rows, CLOCKWORK, "fcfs-ad", columns).summary["measured_error"]
    assert errors["ttft_s"]["requests"] == 3
    assert errors["ttft_s"]["error_of_mean"] == pytest.approx(0.3 / 0.38 - 1)
    assert errors["ttft_s"]["median_error"] == pytest.approx(0.25)
    assert errors["tpot_s"]["error_of_mean"] == pytest.approx(0.3 / 0.4 - 1)
    assert errors["latency_s"]["median_error"] == pytest.approx(1.1 / 1.08 - 1)


def test_a_static_run_states_its_sharing_and_that_it_ignores_cached_tokens(tmp_path):
    columns = "arrival_s,input_tokens,output_tokens,cached_tokens"
    static, continuous = (
        replay(tmp_path, [(0, 50, 2, 32)], {}, name, columns).summary for name in ("balance", "fcfs-ad")
    )
    assert static["assumed"]["sharing"] == "time-slice"
    assert "cached_tokens" in "".join(static["notes"])
    assert "sharing" not in continuous["assumed"]
    assert "ignore cached_tokens" not in "".join(continuous["notes"])


@pytest.mark.parametrize(
    ("sharing", "pass_s", "warned"), [("ideal", 0.016, True), ("ideal", 0.04, False), ("time-slice", 0.016, False)]
)
def test_ideal_sharing_warns_past_the_cards_bandwidth(tmp_path, sharing, pass_s, warned):
    # Two batches that each read 10.07 GB of weights in 16 ms need 1,258 GB/s, and an RTX 4090 has 1,008.
    model = TARGET | {"seconds_per_flop": 1e-18, "seconds_per_pass": pass_s}
    settings = {"server.model": model, "server.draft": "none", "server.sharing": sharing}
    warnings = replay(tmp_path, [(0, 5, 100, 20), (0.2, 5, 100, 20)], settings, "two-ad").summary["warnings"]
    assert ["1,008 GB/s" in text and "about 1,25" in text for text in warnings] == [True] * warned


@pytest.mark.parametrize("empty", [{"workload.arrivals.duration_s": 1e-6}, {"analysis.warmup_s": 1000}])
def test_a_summary_of_no_requests_is_plain_json(empty):
    settings = {"workload.arrivals.duration_s": 3, "workload.classes.default.deadline_s": 1}
    summary = simulator.run(scenario(settings | empty)).summary
    assert (summary["requests"], summary["on_time_share"], summary["latency_s"]["mean"]) == (0, None, None)
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
