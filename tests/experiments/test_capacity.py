"""Capacity, against queues whose answers are known."""

import json
import re
from math import exp, factorial, floor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import simulator
from simulator.experiments.statistics import mean_interval
from simulator.experiments.studies import loads
from simulator.experiments.studies.crossing import STEPS_TO_DOUBLE, Crossing, factor
from simulator.experiments.studies.grid import Grid
from simulator.experiments.studies.loads import recovery_scenarios
from simulator.scenario.loading import as_toml
from tests.experiments.lab import furnish, queue, small

SERVICE_S, WAIT_S, STEP = 0.1, 0.15, factor(1)


def capacity(scenario, on_time=0.95, **options):
    return simulator.capacity(scenario, on_time, **{"seeds": 2, "jobs": 1} | options)


def find_loads(scenario):
    return loads.find_loads(Grid(scenario, None, None, 1), scenario)


def even_trace(folder, times_s):
    rows = "".join(f"{time_s},1,2\n" for time_s in times_s)
    (folder / "trace.csv").write_text(f"arrival_s,input_tokens,output_tokens\n{rows}")
    return {"workload.trace.path": folder / "trace.csv"}


@pytest.mark.slow
def test_poisson_arrivals_give_erlangs_capacity_for_the_md1_queue():
    def waits_at_most(rate):
        lefts = [rate * (WAIT_S - k * SERVICE_S) for k in range(floor(WAIT_S / SERVICE_S) + 1)]
        return (1 - rate * SERVICE_S) * sum((-x) ** k / factorial(k) * exp(x) for k, x in enumerate(lefts))

    truth = brentq(lambda rate: waits_at_most(rate) - 0.8, 1, 9.9)
    scenario = queue({"workload.arrivals": {"rate_per_s": 4, "duration_s": 60}})
    [result] = capacity(scenario, 0.8, seeds=4).summary["results"]
    rate = result["rate_per_s"]
    assert rate["low"] <= truth <= rate["high"] < 1.5 * rate["low"]
    assert all(at["low"] < at["high"] for at in result["tried"])
    assert rate["mean"] == pytest.approx(truth, rel=0.1)
    assert result["multiple"]["mean"] == pytest.approx(rate["mean"] / 4)


@pytest.mark.parametrize("pace", [{}, {"workload.trace.speed": 3}, {"workload.trace.rate_per_s": 5}])
def test_an_even_trace_gives_its_exact_capacity_as_a_multiple_of_its_own_load(tmp_path, pace):
    # With gaps g below the service time, request k waits k (service - g). 95% of 40 makes k = 37 the last.
    truth = 1 / (SERVICE_S - WAIT_S / 37)
    found = capacity(queue(even_trace(tmp_path, np.arange(40) / 2) | pace))
    [result] = found.summary["results"]
    assert truth / STEP < result["rate_per_s"]["mean"] <= truth
    assert result["multiple"] == {"mean": pytest.approx(result["rate_per_s"]["mean"] / 2), "low": None, "high": None}
    assert "times the trace's own load" in str(found)
    assert "Nothing is random here" in str(found)
    assert "95% interval" not in str(found)


def test_the_worst_window_is_held_to_the_peak_which_the_whole_run_hides(tmp_path):
    times_s = [*range(97), *(100 + np.arange(4) / 2)]
    scenario = queue(even_trace(tmp_path, times_s))
    overall, worst = (capacity(scenario, seeds=1, window_s=window_s).table["multiple"].item() for window_s in (None, 1))
    # The peak's fourth request waits 3 (service - 0.5 / speed), and the steady ones begin to queue at speed 10.
    assert overall == pytest.approx(1 / (SERVICE_S - WAIT_S / 95), rel=STEP - 1)
    assert worst == pytest.approx(0.5 / (SERVICE_S - WAIT_S / 3), rel=STEP - 1)


def test_where_no_rate_will_do_it_says_so_and_why(cli):
    Path("queue.toml").write_text(as_toml(queue({"workload.classes.default.deadline_s": 0.09})))
    line = "capacity", "queue.toml", "--on-time", 0.95, "--seeds", 2, "--jobs", 1
    answer = cli(*line, "--out", "out", "--no-report")
    assert answer.code == 0
    assert "No rate keeps 95% on time under fcfs-ad" in answer.out
    assert "main cause of misses was infeasible" in answer.out
    assert len(pd.read_csv("out/means.csv")) == 2  # lower rates cannot help, so none is tried
    assert pd.read_csv("out/capacity.csv")["rate_per_s"].isna().all()
    [result] = json.loads(cli(*line, "--json").out)["results"]
    assert (result["status"], result["rate_per_s"]) == ("none", {"mean": None, "low": None, "high": None})


def test_a_trace_that_the_queue_absorbs_has_no_limit_and_is_called_a_burst(tmp_path):
    found = capacity(queue(even_trace(tmp_path, range(5)) | {"workload.classes.default.deadline_s": 1}), seeds=1)
    assert found.table["status"].item() == "no_limit"
    assert "That is a burst" in str(found)


def test_cards_are_compared_and_estimates_are_named(tmp_path):
    furnish(tmp_path)
    scenario = small({"workload.trace.path": tmp_path / "trace.csv", "workload.classes.default.deadline_s": 0.9})
    card = tmp_path / "card.toml"
    card.write_text(re.sub(r"memory_bytes = \d.*", "memory_bytes = 8_000_000_000", card.read_text()))
    found = capacity(scenario, vary={"server.gpu": ["l4", "rtx-4090", "h100-80gb", card]}, seeds=1)
    table = found.table.set_index("server.gpu")
    assert (table["status"][str(card)], found.summary["failures"]) == ("too_small", [])
    table = table.drop(str(card))
    assert table["estimated"].to_dict() == {"l4": True, "rtx-4090": False, "h100-80gb": True}
    assert table["status"]["l4"] == "none"
    assert "Enough for the trace's own load: rtx-4090 and h100-80gb (an estimate)." in str(found)
    assert "with no measured passes: l4 and h100-80gb." in str(found)


def test_a_failed_run_ends_its_own_search_and_no_other_and_the_rest_is_reused(tmp_path, monkeypatch):
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    scenario = queue(even_trace(tmp_path, range(40)) | {"server.max_sequences": 101})
    options = {"seeds": 1, "out": "out", "report": False}
    found = capacity(scenario, policies=["mine.py:Mine", "fcfs-ad"], **options)
    assert found.table["status"].tolist() == ["failed", "no_limit"]
    assert capacity(scenario, **options).reused == len(found.runs) - 1


def test_a_capacity_far_below_the_scenarios_load_is_found_by_longer_runs():
    # Each takes 10 s, and none may wait more than 0.15 s.
    slow = {"server.slowdown": 100, "workload.classes.default.deadline_s": 10.15}
    scenario = queue(slow | {"workload.arrivals": {"rate_per_s": 4, "duration_s": 5, "gap_cv": 0}})
    assert capacity(scenario, seeds=1).table["rate_per_s"].item() == pytest.approx(0.1, rel=STEP - 1)


def test_a_queue_recovers_from_the_rate_at_which_its_backlog_drains_in_time():
    # A surge of 3 for 2 s leaves 2 (3 r - 10) waiting. They drain at 10 - r, and two may be left after 2 s: r = 5.25.
    surge = {"kind": "surge", "start_s": 1, "duration_s": 2, "factor": 3}
    scenario = queue({"workload.arrivals": {"rate_per_s": 4, "duration_s": 11, "gap_cv": 0}, "events": [surge]})
    found = capacity(scenario, 1, seeds=1, recover_within_s=2)
    [row] = found.table.to_dict("records")
    assert row["recovers_per_s"] == pytest.approx(5.25, rel=0.05)
    assert row["bears_per_s"] == pytest.approx(10, rel=0.03)
    assert row["peak_per_s"] == pytest.approx(3 * row["rate_per_s"])
    assert f"{row['peak_per_s']:.3g} requests a second in the surge, on a base rate of {row['rate_per_s']:.3g}" in str(
        found
    )
    assert "within 2 s of the end of the surge. Between those loads it looks healthy" in str(found)
    assert found.runs["rate_per_s"].is_monotonic_increasing  # the two other searches add no rows
    assert recovery_scenarios(find_loads(scenario), None)[0] == 4


def test_recovery_is_sought_at_loads_that_leave_few_requests_after_the_surge():
    # As above, with 0.5 s to drain: 2 (3 r - 10) - 0.5 (10 - r) = 2, within a request or so.
    surge = {"kind": "surge", "start_s": 1, "duration_s": 2, "factor": 3}
    scenario = queue({"workload.arrivals": {"rate_per_s": 16, "duration_s": 5, "gap_cv": 0}, "events": [surge]})
    found = capacity(scenario, 1, seeds=1, recover_within_s=0.5)
    assert found.table["recovers_per_s"].item() == pytest.approx(27 / 6.5, rel=0.1)


def test_a_loads_peak_is_that_of_its_curve_and_surges_or_of_its_busiest_part(tmp_path):
    curve = {"workload.arrivals": {"rate_per_s": [[0, 2], [10, 6], [10, 1]], "duration_s": 20}}
    surge = {"events": [{"kind": "surge", "start_s": 0, "duration_s": 5, "factor": 2}]}
    trace = even_trace(tmp_path, [*np.arange(300) / 30, *(10 + np.arange(1, 101) / 10)])
    found = [find_loads(queue(changes)) for changes in ({}, curve, curve | surge, surge, trace, trace | surge)]
    assert [loads.peak for loads in found] == [None, "curve", "curve", "surge", "trace", "trace"]
    assert [loads.peak_per_s(0) for loads in found] == pytest.approx([1, 6, 8, 2, 30, 60], rel=0.01)


def test_a_closed_loops_capacity_is_a_number_of_clients():
    # With no thinking, each of n clients waits for all n services of 0.1 s, and the server does 10 a second.
    changes = {"workload.clients": {"count": 3, "requests": 40}, "workload.classes.default.deadline_s": 0.75}
    found = capacity(queue(changes), seeds=1)
    assert found.table[["clients", "rate_per_s"]].to_numpy().tolist() == [[7, pytest.approx(10)]]
    assert "up to 7 clients, who send 10 requests a second, 2.33 times" in str(found)
    assert found.runs["clients"].is_unique


def test_where_a_request_is_a_turn_the_rate_is_of_sessions(tmp_path):
    (tmp_path / "turns.csv").write_text(
        "arrival_s,input_tokens,output_tokens,session\n0,1,2,a\n,1,2,a\n4,1,2,b\n,1,2,b\n"
    )
    for changes, rate in (
        ({"workload.classes.default.turns": 3}, 1),
        ({"workload.trace.path": tmp_path / "turns.csv"}, 0.25),
    ):
        loads = find_loads(queue(changes))
        assert (loads.unit, loads.rate_per_s(0)) == ("sessions", rate)


def test_a_run_with_an_event_is_never_lengthened():
    loads = find_loads(queue({"events": [{"kind": "outage", "start_s": 1, "duration_s": 5}]}))
    assert loads.at(loads.lowest).workload.arrivals.duration_s == 60


def test_a_rate_curve_is_scaled_as_a_whole():
    loads = find_loads(queue({"workload.arrivals": {"rate_per_s": [[0, 2], [10, 6]], "duration_s": 20}}))
    assert loads.own_rate_per_s == pytest.approx(5)
    assert loads.at(STEPS_TO_DOUBLE).workload.arrivals.rate_per_s == [[0, 4], [10, 12]]


@pytest.mark.parametrize(
    ("overrides", "options", "words"),
    [
        ({}, {"on_time": 95}, "such as 0.95"),
        ({}, {"on_time": float("nan")}, "such as 0.95"),
        ({}, {"recover_within_s": 5}, "no event to recover from"),
        ({"events": [{"kind": "surge", "start_s": 1, "duration_s": 9}]}, {"recover_within_s": 50}, "to the 50 s"),
        ({}, {"window_s": 0}, "window"),
        ({}, {"vary": {"workload.arrivals.rate_per_s": [1, 2]}}, "sets that key itself"),
        ({"workload.classes.default.deadline_s": None}, {}, "no request has a deadline"),
        ({"analysis.warmup_s": 100}, {}, "after the warm-up"),
    ],
)
def test_a_question_with_no_answer_is_refused(overrides, options, words):
    with pytest.raises(simulator.InputError, match=words):
        capacity(queue(overrides), **options)


@pytest.mark.slow
@pytest.mark.parametrize("events", [[], [{"kind": "throttle", "start_s": 1, "duration_s": 0.1, "factor": 1.01}]])
def test_a_steady_rate_counts_only_if_the_server_keeps_up_with_it(events):
    # It serves 10 a second. In 4 s, even 80 a second would all meet this deadline.
    arrivals = {"rate_per_s": 7, "duration_s": 4, "gap_cv": 0}
    scenario = queue({"workload.arrivals": arrivals, "workload.classes.default.deadline_s": 30, "events": events})
    found = capacity(scenario, seeds=1)
    [result] = found.summary["results"]
    assert result["rate_per_s"]["mean"] == pytest.approx(10, rel=0.025)
    assert result["falls_behind"]
    assert "the backlog keeps growing" in str(found)
    assert (found.runs["duration_s"].max() > 4) == (not events)  # a longer run would water the event down


@pytest.mark.slow
def test_a_run_is_lengthened_until_its_sessions_overlap_as_they_would_for_good():
    # Four turns a session make 2.5 sessions a second the most. In 5 s, no turn would meet a later one.
    turns = {"workload.classes.default.turns": 4, "workload.classes.default.think_s": 6}
    scenario = queue(turns | {"workload.arrivals": {"rate_per_s": 2, "duration_s": 5, "gap_cv": 0}})
    assert 2 < capacity(scenario, seeds=1).table["rate_per_s"].item() < 2.55


def test_each_class_is_held_to_the_target_and_the_one_that_binds_is_named():
    # With gaps g below the service time, request k waits k (service - g). Only the last has a tight deadline.
    requests = pd.DataFrame({"arrival_s": np.arange(40) / 2, "class": ["bulk"] * 39 + ["voice"], "deadline_s": 9.0})
    requests.loc[39, "deadline_s"] = SERVICE_S + WAIT_S
    classes = [{"name": name, "input_tokens": 1, "output_tokens": 2} for name in ("bulk", "voice")]
    found = capacity(queue({"workload.classes": classes}), seeds=1, requests=requests)
    [result] = found.summary["results"]
    truth = 1 / (SERVICE_S - WAIT_S / 39)
    assert truth / STEP < result["rate_per_s"]["mean"] <= truth
    assert (result["binding_class"], found.table["binding_class"].item()) == ("voice", "voice")
    assert "The class that binds is voice." in str(found)


def search(shares):
    crossing = Crossing(0.9, -5 * STEPS_TO_DOUBLE, 5 * STEPS_TO_DOUBLE)
    while steps := crossing.next_steps():
        for step in steps:
            crossing.add(step, *mean_interval(shares(step)))
    return crossing


@pytest.mark.parametrize("truth", [-200, -1, 0, 37, 300])
def test_the_search_finds_the_last_step_that_meets_the_target(truth):
    crossing = search(lambda step: [0.95 if step <= truth else 0.5] * 2)
    assert crossing.best == truth
    assert len(crossing.shares) <= 14


def test_one_dip_does_not_end_the_search():
    assert search(lambda step: [0.5 if step == 0 or step > 100 else 0.95] * 2).best == 100


@pytest.mark.parametrize("shared", [1, 0.7, 0])
def test_the_interval_holds_the_true_capacity_whether_or_not_a_seeds_luck_is_shared_among_rates(shared):
    random, held = np.random.default_rng(2), 0
    for _ in range(200):
        truth, luck = random.uniform(-60, 60), random.normal(size=5)

        def shares(step, truth=truth, luck=luck):
            noise = shared * luck + np.sqrt(1 - shared**2) * random.normal(size=5)
            return 0.9 - 0.002 * (step - truth) + 0.02 * noise

        crossing = search(shares)
        held += crossing.surely_met <= truth <= crossing.surely_failed
    assert held >= 0.92 * 200
