"""Episodes and their triggers, on requests whose fates are given: mostly ten a second for 100 s."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator
from simulator.report.run.sections import describe
from simulator.results.causes import CAUSES
from simulator.results.episodes import episodes_table
from simulator.results.table import Table
from tests.builders import TARGET, replay, scenario

EVEN_S = np.arange(1000) / 10


def event(kind, start_s, duration_s=None, **keys):
    return {"kind": kind, "start_s": start_s} | ({"duration_s": duration_s} if duration_s else {}) | keys


SURGE = event("surge", 30, 10)


def episodes(spans, events, cause="compute", arrival_s=EVEN_S, stay_s=lambda time_s: 3 + 0 * time_s, **columns):
    missed = np.any([(start_s <= arrival_s) & (arrival_s <= end_s) for start_s, end_s in spans], axis=0)
    return episodes_of(missed, events, cause, arrival_s, stay_s, **columns)


def episodes_of(missed, events=(), cause="compute", arrival_s=EVEN_S, stay_s=lambda time_s: 3 + 0 * time_s, **columns):
    zeros = np.zeros(len(arrival_s), int)
    requests = Table(
        {"arrival_s": arrival_s, "elapsed_s": stay_s(arrival_s), "deadline_s": 3 + zeros, "attempt": zeros}
        | {"turn": zeros, "miss_cause": np.where(missed, CAUSES.index(cause), -1), **columns}
    )
    loaded = scenario({"events": list(events)})
    return episodes_table(requests, loaded.analysis, loaded.events).frame()


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 6)), max_size=12))
def test_episodes_are_the_largest_stretches_that_miss_too_much_from_either_end(runs):
    """Each is checked against the definition, by trying every stretch."""
    missed = np.array([bool(miss) for calm, bad in runs for miss in [0] * calm + [1] * bad] + [False])[:69]
    misses, size = np.flatnonzero(missed).tolist(), len(missed)

    def excess(first, last):  # in tenths of a miss
        return 10 * int(missed[first : last + 1].sum()) - (last + 1 - first)

    def holds(first, last):
        inner = [at for at in misses if first <= at <= last]
        ends = [excess(first, at) for at in range(first, last)] + [
            excess(at, last) for at in range(first + 1, last + 1)
        ]
        return all(each > 0 for each in ends) and max(np.diff(inner), default=0) <= 20

    found = episodes_of(missed, arrival_s=np.arange(float(size)))
    spans = found[["onset_s", "end_s"]].to_numpy(int).tolist()
    assert all(first in misses and last in misses and holds(first, last) for first, last in spans)
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    for first, last in combinations(misses, 2):  # a stretch too short to hold a calm lies within one episode
        if last - first <= 20 and holds(first, last) and excess(first, last) > 10 * (np.log10(size) - 1):
            assert any(start <= first and last <= end for start, end in spans)
    assert found["misses"].tolist() == [missed[first : last + 1].sum() for first, last in spans]


def test_episodes_are_ranked_by_their_misses_and_not_by_their_length():
    missed = ((EVEN_S < 30) & (np.arange(1000) % 5 == 0)) | ((EVEN_S >= 60) & (EVEN_S < 68))
    assert episodes_of(missed)[["misses", "rank"]].to_numpy().tolist() == [[60, 2], [80, 1]]


def test_a_bad_stretch_stands_apart_from_misses_that_were_steady_before_it():
    found = episodes_of((np.arange(1000) % 5 == 0) | ((EVEN_S >= 60) & (EVEN_S <= 70)), [event("surge", 60, 8)])
    assert found[["onset_s", "end_s", "trigger", "outlasted_s"]].to_numpy().tolist() == [[60, 70, "surge", 2]]


def test_chance_misses_in_a_long_run_make_few_episodes():
    rng = np.random.default_rng(0)
    assert len(episodes_of(rng.random(100_000) < 0.02, arrival_s=np.arange(100_000.0))) <= 1


@pytest.mark.parametrize(("factor", "span", "expected"), [(7, (42, 50), 7), (7, (80, 90), None), (1, (42, 50), None)])
def test_with_no_event_a_burst_of_arrivals_is_the_trigger(factor, span, expected):
    rng = np.random.default_rng(3)
    arrival_s = np.sort(np.r_[rng.uniform(0, 100, 1000), rng.uniform(40, 45, 50 * (factor - 1))])
    (row,) = episodes([span], [], arrival_s=arrival_s).to_dict("records")
    if expected:
        assert (row["trigger"], row["burst_factor"]) == ("burst", pytest.approx(expected, rel=0.1))
        assert row["outlasted_s"] == pytest.approx(5, abs=0.5)
    else:
        assert np.isnan([row["trigger"], row["burst_factor"]]).all()


def test_a_burst_that_runs_into_a_surge_goes_by_the_surges_name():
    arrival_s = np.sort(np.r_[EVEN_S, np.linspace(30.001, 45, 450)])
    assert episodes([(30, 50)], [event("surge", 40, 5)], arrival_s=arrival_s)["trigger"].tolist() == ["surge"]


def test_retries_are_no_burst():
    arrival_s = np.sort(np.r_[EVEN_S, np.linspace(40.001, 45, 300)])
    assert (
        episodes([(42, 50)], [], arrival_s=arrival_s, attempt=1 * ~np.isin(arrival_s, EVEN_S))["trigger"].isna().all()
    )


@pytest.mark.parametrize(
    ("span", "events", "cause", "expected"),
    [
        ((32, 52), [SURGE], "compute", ("surge", 0, 12)),
        ((28, 30), [SURGE], "compute", ("surge", 0, 0)),  # they were still running when it came
        ((32, 52), [event("throttle", 0, 45), SURGE, event("outage", 48, 1)], "compute", ("surge", 1, 12)),
        ((30, 52), [event("blockage", 30, 5), event("throttle", 30, 5, factor=0.5), SURGE], "memory", ("surge", 2, 12)),
        ((30, 52), [SURGE, event("outage", 30, 5)], "outage", ("outage", 1, 17)),
        ((30, 36), [event("blockage", 30, 5)], "radio", ("blockage", 0, 1)),
    ],
)
def test_the_trigger_and_how_long_it_was_outlasted(span, events, cause, expected):
    (row,) = episodes([span], events, cause).to_dict("records")
    assert (row["trigger"], row["trigger_event"], row["outlasted_s"], row["self_sustaining"]) == (*expected, 0)


def test_events_far_from_the_onset_trigger_nothing():
    found = episodes([(4, 20), (60, 70)], [SURGE], stay_s=lambda time_s: 99 + time_s)
    assert found[["trigger", "trigger_event", "outlasted_s"]].isna().all(axis=None)
    assert episodes([(0, 100)], [SURGE])[["trigger", "outlasted_s"]].isna().all(axis=None)


def test_misses_that_would_have_come_anyway_have_no_trigger():
    assert episodes([(30, 52)], [SURGE], "infeasible")["trigger"].isna().all()
    # One in ten misses all along, and one in five for a while.
    spans = [(start_s, start_s + 0.05 + 0.1 * (30 <= start_s < 35)) for start_s in range(100)]
    assert episodes(spans, [SURGE])[["onset_s", "trigger"]].isna().to_numpy().tolist() == [[False, True]]


def test_an_event_that_never_ends_is_not_outlasted():
    (row,) = episodes([(30, 100)], [event("throttle", 30)]).to_dict("records")
    assert (row["trigger"], np.isnan(row["outlasted_s"]), row["self_sustaining"]) == ("throttle", True, 0)


DOUBLED_S = np.sort(np.r_[EVEN_S, EVEN_S[400:] + 0.05])
RETRIES = 1 * ~np.isin(DOUBLED_S, EVEN_S)


@pytest.mark.parametrize(
    ("events", "options", "sustained"),
    [
        ([SURGE], {}, 1),
        ([SURGE], {"arrival_s": DOUBLED_S, "attempt": RETRIES}, 1),
        ([SURGE], {"arrival_s": DOUBLED_S}, 0),  # the load from outside has grown
        ([SURGE], {"stay_s": lambda time_s: 40 - time_s / 3}, 0),  # a backlog that is clearing
        ([SURGE, event("throttle", 50)], {}, 0),
        ([event("surge", 30, 65)], {}, 0),  # too soon to say
    ],
)
def test_an_episode_sustains_itself_only_if_nothing_else_does(events, options, sustained):
    assert episodes([(30, 100)], events, **options)["self_sustaining"].tolist() == [sustained]


@pytest.mark.parametrize("window_s", [1, 5, 10])
def test_an_outage_is_the_trigger_of_misses_that_arrived_before_it_and_no_window_has_a_say(tmp_path, window_s):
    rows = [(second, 100, 200, 9) for second in range(30)]
    result = replay(tmp_path, rows, {"events": [event("outage", 10.5, 4)], "analysis.window_s": window_s}, "fcfs-ad")
    (row,) = result.episodes.to_dict("records")
    first_s = result.requests.dropna(subset="miss_cause")["arrival_s"].min()
    assert first_s < 9
    assert (row["onset_s"], row["end_s"], row["trigger"], row["outlasted_s"]) == (first_s, 14, "outage", 0)


@pytest.mark.parametrize("retries", [0, 3])
def test_retries_keep_a_server_down_that_would_clear_its_backlog(retries):
    """It serves 2 a second and is offered 1.25. A surge leaves about 12 waiting, who take 16 s to clear."""
    server = {"model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.5}, "draft": "none", "max_sequences": 1}
    users = {"output_tokens": 1, "deadline_s": 2, "timeout_s": 2, "cancels": False, "retries": retries}
    overrides = {
        "workload": {"arrivals": {"rate_per_s": 1.25, "duration_s": 90, "gap_cv": 0}, "classes": [users]},
        "server": server | {"on_deadline": "finish"},
        "events": [event("surge", 20, 4, factor=4)],
        "analysis.window_s": 2,
    }
    result = simulator.run(scenario(overrides), "fcfs-ad")
    (row,) = result.episodes.to_dict("records")
    assert (row["trigger"], row["self_sustaining"]) == ("surge", bool(retries))
    assert row["outlasted_s"] >= 65 if retries else 6 <= row["outlasted_s"] <= 22
    text = describe(result)
    assert ["self-sustaining" in text, "gave up and retried while the server worked on" in text] == [bool(retries)] * 2
    assert "stopped part-way" not in text
    assert result.timeseries["retries"].sum() == len(result.requests) - result.summary["tasks"]["count"]


def test_a_steady_stream_of_misses_is_one_episode_however_it_wavers():
    missed = np.random.default_rng(0).random(1000) < 0.4
    assert episodes_of(missed)["misses"].sum() >= missed.sum() - 2
    assert len(episodes_of(missed)) == 1
