"""One cause is planted at a time in a scenario with hardly any misses, and the misses must name it."""

import re
from functools import cache

import pytest

import simulator
from simulator.policies.api.view import Decision
from simulator.results import causes
from tests.builders import TARGET, replay, scenario, uniform

CALM = {
    "workload.arrivals": {"rate_per_s": 5, "duration_s": 20},
    "workload.classes": [
        {
            "name": "chat",
            "input_tokens": uniform(50, 300),
            "output_tokens": uniform(20, 80),
            "deadline_s": uniform(3, 4),
        }
    ],
    "server.gpu": "a100-80gb",
    "radio": {"model": "fading", "radius_m": 60, "users": 8},
}
EVERY = ("balance", "fcfs-ad", "edf-ad", "live")
PLANTS = [
    ("radio", EVERY, {"radio.uplink.bandwidth_hz": 500}),
    ("radio", ["balance"], {"radio.uplink.bandwidth_hz": 2000}),  # each upload is in time, but holds up the rest
    ("radio", ["fcfs-ad"], {"radio.downlink.bandwidth_hz": 60}),
    ("memory", EVERY, {"server.kv_tokens": 500}),
    ("compute", EVERY, {"server.slowdown": 3, "workload.arrivals": {"rate_per_s": 30, "duration_s": 4}}),
    ("compute", EVERY, {"events": [{"kind": "throttle", "start_s": 2, "factor": 6}]}),
    ("infeasible", EVERY, {"workload.classes.chat.deadline_s": 0.1}),
    ("network", EVERY, {"network.servers": [{"name": "far", "delay_s": 1.5}]}),
    ("epoch", ["balance"], {"server.epoch_s": 5}),
    ("epoch", ["balance", "live"], {"server.decision_delay_s": 3}),
    ("prediction", ["balance"], {"prediction.output_cv": 3, "workload.arrivals.duration_s": 150}),
    ("outage", EVERY, {"events": [{"kind": "outage", "start_s": 5, "duration_s": 5}]}),
]


def calm(policy, plant):
    return simulator.run(simulator.load(scenario(CALM), plant), policy).summary


@cache
def calm_share(policy):
    return calm(policy, {})["on_time_share"]


@pytest.mark.parametrize(
    ("cause", "policy", "plant"), [(cause, policy, plant) for cause, names, plant in PLANTS for policy in names]
)
def test_a_planted_cause_is_named(cause, policy, plant):
    assert calm_share(policy) >= 0.99
    counts = calm(policy, plant)["miss_causes"]
    assert sum(counts.values()) >= 8
    assert counts[cause] >= 0.8 * sum(counts.values()), counts


# Each pass takes 0.1 s whatever is in it, so that the times below can be worked out by hand.
CLOCKWORK = {"server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1}, "server.draft": "none"}


def test_infeasible_starts_exactly_at_the_time_alone(tmp_path):
    # Ten tokens take ten passes. One at a time, the second request waits a second for the first.
    rows = [(0, 5, 10, 9), (0, 5, 10, 1.001), (0, 5, 10, 0.999)]
    found = replay(tmp_path, rows, CLOCKWORK | {"server.max_sequences": 1, "server.on_deadline": "finish"}, "fcfs-ad")
    assert found.requests["miss_cause"].tolist()[1:] == ["compute", "infeasible"]
    assert found.requests["alone_s"].tolist()[1:] == pytest.approx([1, 1])
    assert found.requests["lost_compute_s"].tolist()[1:] == pytest.approx([1, 2])


@pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad"])
@pytest.mark.parametrize("cached", [0, 2500])
def test_the_time_alone_is_what_a_lone_request_takes(tmp_path, policy, cached):
    columns = "arrival_s,input_tokens,output_tokens,deadline_s,cached_tokens"
    rows = [(0, 5000, 200, 100, cached), (100, 5000, 200, 0.01, cached)]
    requests = replay(tmp_path, rows, {}, policy, columns).requests
    assert requests["alone_s"][1] == pytest.approx(requests["latency_s"][0], rel=1e-3)


@pytest.mark.parametrize("policy", ["sd-only", "fcfs-sd"])
def test_the_time_alone_counts_on_drafts(tmp_path, policy):
    rows = [(0, 500, 201, 100, 1), (100, 500, 201, 0.01, 1)]
    requests = replay(tmp_path, rows, {}, policy, "arrival_s,input_tokens,output_tokens,deadline_s,acceptance").requests
    assert requests["alone_s"][1] == pytest.approx(requests["latency_s"][0], rel=0.01)


def test_a_request_too_large_for_any_server_is_infeasible_even_with_no_deadline(tmp_path):
    result = replay(tmp_path, [(0, 900, 200)], {"server.kv_tokens": 1000}, "fcfs-ad")
    assert result.summary["on_time_share"] is None
    assert result.requests["miss_cause"].tolist() == ["infeasible"]


def test_a_wait_for_memory_is_blamed_though_the_request_was_later_slowed(tmp_path):
    # The second waits 3 s for the first to free its memory, and is aborted 0.5 s after it starts.
    found = replay(tmp_path, [(0, 100, 30, 9), (0, 100, 30, 3.5)], CLOCKWORK | {"server.kv_tokens": 160}, "fcfs-ad")
    assert found.requests.loc[1, ["outcome", "miss_cause"]].tolist() == ["aborted", "memory"]
    assert found.requests["lost_memory_s"][1] == pytest.approx(3)


def test_a_short_request_held_by_a_long_one_blames_its_batch_mates(tmp_path):
    together = type("Together", (), {"plan": lambda _, problem: simulator.Plan([simulator.Batch("ad", [0, 1])])})
    requests = replay(tmp_path, [(0, 5, 2, 1), (0, 5, 30, 9)], CLOCKWORK, together).requests
    assert requests["miss_cause"][0] == "batch_mates"
    assert requests["lost_batch_mates_s"][0] == pytest.approx(2.8)


@pytest.mark.parametrize(("limit_s", "cause"), [(1, "no_streaming"), (0.05, "infeasible")])
def test_a_first_token_that_a_static_batch_held_back_is_blamed_on_that(tmp_path, limit_s, cause):
    """Its prefill takes 0.1 s."""
    limited = {"workload.classes": [{"name": "all", "ttft_limit_s": limit_s}]}
    requests = replay(tmp_path, [(0, 5, 2), (0, 5, 30)], CLOCKWORK | limited, "ad-only").requests
    assert requests["miss_cause"].tolist() == [cause] * 2


@pytest.mark.parametrize(
    ("policy", "error", "strain"),
    [
        ("fcfs-ad", 3, {"server.slowdown": 3, "workload.arrivals": {"rate_per_s": 30, "duration_s": 3}}),
        ("live", 0.1, {"server.slowdown": 3, "workload.arrivals": {"rate_per_s": 30, "duration_s": 3}}),
        ("live", 0.1, {"events": [{"kind": "throttle", "start_s": 0, "factor": 6}]}),
    ],
)
def test_predictions_are_not_blamed_for_a_real_lack_of_compute(policy, error, strain):
    counts = calm(policy, strain | {"prediction.output_cv": error})["miss_causes"]
    assert counts["compute"] >= max(0.8 * sum(counts.values()), 20), counts


@pytest.mark.parametrize(
    ("cause", "policy", "plant"),
    [
        ("epoch", "ad-only", {"server.epoch_s": 3.5}),
        ("compute", "live", {"server.slowdown": 3, "workload.arrivals": {"rate_per_s": 20, "duration_s": 10}}),
    ],
)
def test_guessed_lengths_are_not_blamed_for_misses_that_true_ones_would_not_prevent(cause, policy, plant):
    varied = plant | {"workload.classes.chat.output_tokens": uniform(10, 110)}
    told, guessed = (calm(policy, varied | {"prediction.source": each})["miss_causes"] for each in ("truth", "history"))
    assert sum(told.values()) >= 0.5 * sum(guessed.values()) > 4
    assert guessed[cause] >= 0.85 * sum(guessed.values()), guessed


def test_a_wrong_length_that_moves_the_deadline_that_a_policy_sees_is_named():
    long = {"input_tokens": 1000, "output_tokens": uniform(100, 300), "deadline_s": 9, "deadline_per_token_s": 0.03}
    settings = {
        "workload.classes": [{"name": "long"} | long],
        "workload.arrivals": {"rate_per_s": 1, "duration_s": 300},
        "radio.model": "none",
    }
    assert calm("ad-only", settings)["on_time_share"] >= 0.99
    counts = calm("ad-only", settings | {"prediction.output_cv": 3})["miss_causes"]
    assert counts["prediction"] >= max(0.8 * sum(counts.values()), 10), counts


@pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad", "live"])
def test_memory_is_not_blamed_where_more_of_it_would_not_help(policy):
    flood = {"workload.arrivals": {"rate_per_s": 60, "duration_s": 3}, "server.slowdown": 3}
    full, ample = (calm(policy, flood | {"server.kv_tokens": tokens})["miss_causes"] for tokens in (4000, 10**6))
    assert sum(ample.values()) > 0.8 * sum(full.values()) > 20
    assert full["compute"] >= 0.8 * sum(full.values()), full


class EverySecondEpoch:
    def decide(self, view):
        return Decision(admit=[job.id for job in view.waiting if round(view.now_s) % 2 == 0])


def test_waiting_on_an_idle_gpu_after_being_passed_over_is_waiting_for_an_epoch(tmp_path):
    # It is seen after 0.1 s, and admitted after 1.1 s.
    settings = CLOCKWORK | {"server.epoch_s": 1, "server.on_deadline": "finish"}
    row = replay(tmp_path, [(0, 5, 1, 9), (0.9, 5, 10, 1.5)], settings, EverySecondEpoch()).requests.loc[1]
    assert (row["miss_cause"], row["lost_epoch_s"]) == ("epoch", pytest.approx(1.1))


def test_causes_do_not_depend_on_how_many_are_found_at_once(monkeypatch):
    busy = simulator.load("edge-cell", {"workload.arrivals.duration_s": 6, "prediction.output_cv": 0.5})
    whole = simulator.run(busy).requests
    monkeypatch.setattr(causes, "_AT_ONCE", 3)
    assert whole["miss_cause"].count() > 6
    assert simulator.run(busy).requests.equals(whole)
    assert (whole["miss_cause"].isna() == (whole["outcome"] == "on_time")).all()


DEVICE = {"decode_tokens_per_s": 2000, "prefill_tokens_per_s": 1e6}
SLOW = DEVICE | {"decode_tokens_per_s": 8}
BLOCKED = {"events": [{"kind": "blockage", "start_s": 0.4, "loss_db": 200}], "workload.classes.chat.deadline_s": 99}
GAPS = {"workload.classes.chat.deadline_s": 99, "workload.classes.chat.itl_limit_s": 0.2}


@pytest.mark.parametrize(
    ("cause", "device", "plant"),
    [
        (None, DEVICE, {}),
        ("drafting", SLOW, {}),
        ("drafting", SLOW, GAPS),
        ("drafting", DEVICE | {"decode_tokens_per_s": 0.01}, {"workload.classes.chat.deadline_s": 99}),
        ("radio", DEVICE, {"radio.access_delay_s": 0.2}),
        ("radio", DEVICE, BLOCKED),
        ("network", DEVICE, {"network.servers": [{"delay_s": 0.2}]}),
        ("network", DEVICE, GAPS | {"network.servers": [{"delay_s": 0.2}]}),
        ("compute", DEVICE, {"events": [{"kind": "throttle", "start_s": 0, "factor": 30}]}),
    ],
)
def test_a_cause_planted_in_a_devices_rounds_is_named(cause, device, plant):
    few = {"workload.arrivals": {"rate_per_s": 20, "duration_s": 0.3}, "workload.classes.chat.output_tokens": 80}
    loaded = simulator.load(scenario(CALM), few | {"workload.classes.chat.device": device} | plant)
    result = simulator.run(loaded, "fcfs-device")
    requests = result.requests
    assert set(requests["mode"]) == {"device"}
    assert requests["miss_cause"].tolist() == [cause] * len(requests) if cause else requests["miss_cause"].isna().all()
    stages = re.search(r"Stage +seconds(.*?)total +(\S+)", story := simulator.explain(result, 0), re.DOTALL)
    assert sum(map(float, re.findall(r"\d+\.\d+", stages[1]))) == pytest.approx(float(stages[2]), abs=1e-3)
    assert "drafting" in stages[1]
    assert "decode" not in stages[1]
    assert cause is None or f"Cause: {cause}" in story
