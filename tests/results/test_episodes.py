"""Triggers, on requests whose fates are written down by hand: ten a second for 100 s, in windows of 2 s."""

import numpy as np
import pytest

import simulator
from simulator.report.run.sections import describe
from simulator.results.causes import CAUSES
from simulator.results.episodes import episodes_table
from simulator.results.table import Table
from simulator.results.timeseries import outcome_series
from tests.builders import TARGET, replay, scenario

EVEN_S = np.arange(1000) / 10


def event(kind, start_s, duration_s=None, **keys):
    return {"kind": kind, "start_s": start_s} | ({"duration_s": duration_s} if duration_s else {}) | keys


SURGE = event("surge", 30, 10)


def episodes(spans, events, cause="compute", arrival_s=EVEN_S, stay_s=lambda time_s: 3 + 0 * time_s, **columns):
    missed = np.any([(start_s <= arrival_s) & (arrival_s < end_s) for start_s, end_s in spans], axis=0)
    requests = Table(
        {"arrival_s": arrival_s, "elapsed_s": stay_s(arrival_s), "deadline_s": 3 + 0 * arrival_s, "outcome": 1 * missed}
        | {"miss_cause": np.where(missed, CAUSES.index(cause), -1), **columns}
    )
    loaded = scenario({"events": events})
    return episodes_table(outcome_series(requests, 2), 2, loaded.analysis, requests, loaded.events).frame()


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
    # Two in 20 miss all along, and three for a while.
    spans = [(start_s, start_s + 0.15 + 0.1 * (30 <= start_s < 40)) for start_s in range(0, 100, 2)]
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


def test_an_outage_is_the_trigger_of_misses_that_arrived_before_it(tmp_path):
    rows = [(second, 100, 200, 9) for second in range(30)]
    result = replay(tmp_path, rows, {"events": [event("outage", 10.5, 4)], "analysis.window_s": 1}, "fcfs-ad")
    (row,) = result.episodes.to_dict("records")
    assert row["onset_s"] < 9
    assert (row["trigger"], row["outlasted_s"]) == ("outage", 0.5)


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
    assert row["outlasted_s"] >= 66 if retries else 6 <= row["outlasted_s"] <= 22
    assert ("self-sustaining" in describe(result)) == bool(retries)
    assert result.timeseries["retries"].sum() == len(result.requests) - result.summary["tasks"]["count"]
