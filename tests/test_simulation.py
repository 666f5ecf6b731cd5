"""What researchers bring to a run from Python: pauses, wrapped policies, their own requests and cost models."""

import copy
import threading
from dataclasses import replace
from math import inf, nan

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator import Batch, Decision, InputError, Plan, Simulation, make_policy
from simulator.hardware.engines import ENGINES
from tests.builders import busy_cells, crowded, reacting, replay, scenario, toy_server

SHORT = {"workload.arrivals": {"rate_per_s": 10, "duration_s": 2}}


def frame(*rows, columns=("arrival_s", "input_tokens", "output_tokens")):
    return pd.DataFrame(rows, columns=list(columns))


class AdmitAll:
    uses_draft, every_pass = False, True

    def __init__(self, **terms):
        self.views, self.terms = [], terms

    def decide(self, view):
        self.views.append(view)
        return Decision(admit=[job.id for job in view.waiting], **self.terms)


@pytest.mark.slow
@settings(max_examples=8)
@given(reacting(["fcfs-sd", "live", "balance"]), busy_cells(), st.lists(st.floats(0, 4), min_size=1, max_size=5))
def test_a_run_that_is_paused_equals_one_that_is_not(overrides, cells, pauses_s):
    loaded = scenario(overrides | cells)
    simulation, whole = Simulation(loaded, tokens=True), simulator.run(loaded, tokens=True)
    for pause_s in sorted({round(each, 6) for each in pauses_s}):
        simulation.run(until_s=pause_s)
        assert simulation.now_s == pytest.approx(pause_s)
    simulation.run()
    assert simulation.result().summary == whole.summary
    for table in ("requests", "tokens", "epochs"):
        pd.testing.assert_frame_equal(getattr(simulation.result(), table), getattr(whole, table), check_exact=True)


@pytest.mark.parametrize("policy", ["live", "fcfs-ad", "fcfs-sd", "balance"])
def test_a_pause_stops_at_exactly_its_time(policy):
    simulation = Simulation(scenario({"server": toy_server()}), policy, requests=frame((0, 5, 100), (0.2, 5, 110)))
    for until_s in np.arange(1, 60) / 100:
        simulation.run(until_s=until_s)
        assert simulation.now_s == until_s


def test_a_paused_run_can_be_looked_at_but_not_turned_back():
    simulation = Simulation(scenario({"server": toy_server()}), "fcfs-ad", requests=frame((0, 5, 100), (0.2, 5, 10)))
    simulation.run(until_s=0.25)
    assert (list(simulation.loads.values()), simulation.done) == ([2], False)
    for call, message in ((simulation.result, "paused at 0.25 s"), (lambda: simulation.run(0.1), "cannot go on")):
        with pytest.raises(InputError, match=message):
            call()
    simulation.run()
    assert (simulation.now_s, simulation.done) == (pytest.approx(1), True)


@pytest.mark.slow
@settings(max_examples=25)
@given(crowded(["fcfs-ad", "fcfs-sd", "edf-ad", "edf-sd", "live"]), st.booleans())
def test_a_built_in_policy_gives_the_same_when_wrapped(overrides, drop_hopeless):
    overrides["server"] |= {"decision_delay_s": 0, "max_candidates": 64}
    options = {} if overrides["policy"] == "live" else {"drop_hopeless": drop_hopeless}

    class Wrapper:
        inner, calls = make_policy(overrides["policy"], **options), 0
        uses_draft, every_pass = getattr(inner, "uses_draft", True), getattr(inner, "every_pass", False)
        keeps_views = getattr(inner, "keeps_views", True)

        def decide(self, view):
            Wrapper.calls += 1
            return self.inner.decide(view)

    loaded = scenario(overrides | {"policy_options": options})
    built_in, wrapped = simulator.run(loaded, tokens=True), simulator.run(loaded, Wrapper(), tokens=True)
    assert Wrapper.calls > 1
    pd.testing.assert_frame_equal(built_in.tokens, wrapped.tokens, check_exact=True)
    assert built_in.requests["outcome"].tolist() == wrapped.requests["outcome"].tolist()


def test_a_policy_asked_at_every_pass_admits_more_than_it_sees_at_once():
    loaded, burst = scenario({"server.max_candidates": 2}), frame(*[(0.013, 10, 3)] * 7)
    mine, built_in = (simulator.run(loaded, policy, requests=burst).requests for policy in (AdmitAll, "fcfs-ad"))
    assert mine["ttft_s"].tolist() == built_in["ttft_s"].tolist()


def test_a_policy_that_makes_no_decisions_says_that_none_is_delayed():
    def notes(policy):
        return " ".join(simulator.run(scenario(SHORT | {"server.decision_delay_s": 0.5}), policy).summary["notes"])

    assert "makes no decisions" in notes("fcfs-ad")
    assert "makes no decisions" not in notes(AdmitAll)


def test_an_object_that_cannot_be_copied_needs_a_class_or_a_factory():
    loaded = scenario(SHORT | {"network.servers": [{}, {}]})
    with pytest.raises(InputError, match="Pass its class, or a factory"):
        simulator.run(
            loaded, type("Locked", (AdmitAll,), {"__init__": lambda self: setattr(self, "lock", threading.Lock())})()
        )
    assert simulator.run(loaded, lambda: make_policy("fcfs-ad")).summary["outcomes"]["on_time"] > 10


def test_make_policy_refuses_an_option_of_another_policy():
    with pytest.raises(InputError, match="max_depth"):
        make_policy("fcfs-ad", max_depth=2)


@pytest.mark.parametrize(("cap", "ttft_s"), [(None, 0.01), (30, 0.04), (0, 0.06)])
def test_a_decision_caps_the_prompt_tokens_of_a_pass(cap, ttft_s):
    """Under a cap of 0, a prompt waits until nothing is decoding."""
    requests = frame((0, 10, 10), (0.05, 100, 1))
    result = simulator.run(scenario({"server": toy_server()}), AdmitAll(prefill_tokens=cap), requests=requests)
    assert result.requests["ttft_s"][1] == pytest.approx(ttft_s)


@pytest.mark.parametrize("terms", [{"prefill_tokens": -1}, {"prefill_tokens": nan}, {"depth": 2}, {"depth": 0.5}])
def test_terms_that_break_a_rule_stop_the_run(terms):
    with pytest.raises(InputError, match=r"AdmitAll broke a rule: .*(prefill_tokens|depth)"):
        simulator.run(scenario(SHORT), AdmitAll(**terms))


def test_jobs_and_users_say_who_sent_them():
    classes = [{"name": "voice", "ttft_limit_s": 2, "timeout_s": 9}, {"name": "batch", "tpot_limit_s": 0.1}]
    loaded = scenario({"workload.classes": classes, "radio": {"model": "fading", "speed_m_per_s": 0}})
    requests = frame((0.01, 10, 3, "voice", 7), columns=("arrival_s", "input_tokens", "output_tokens", "class", "user"))
    seen = []

    class Continuous:
        def decide(self, view):
            seen.extend(view.waiting)
            return Decision(admit=[job.id for job in view.waiting])

    class Static:
        def plan(self, problem):
            seen.extend(problem.users)
            return Plan([Batch("ad", [0])])

    row, _ = (simulator.run(loaded, policy, requests=requests).requests.iloc[0] for policy in (Continuous, Static))
    for each in [*seen, copy.deepcopy(seen[0]), replace(seen[1], acceptance=0)]:
        assert (each.user, each.class_name, each.waited_s) == (7, "voice", pytest.approx(0.04))
        assert (each.ttft_limit_s, each.tpot_limit_s, each.timeout_s) == (2, inf, 9)
        assert each.channel.distance_m == pytest.approx(row["distance_m"])
        assert each.channel.uplink_snr_db == pytest.approx(row["uplink_snr_db"])


@settings(max_examples=10)
@given(reacting(["live"]), st.sampled_from(["none", "fading"]))
def test_a_policy_and_a_router_hear_of_every_request_as_the_results_have_it(overrides, radio):
    overrides["workload.classes"][0] |= {"ttft_limit_s": 0.1, "tpot_limit_s": 0.03}
    policy, router = (
        AdmitAll(),
        type("Nearest", (list,), {"route": lambda _, view: view.servers[0], "ended": list.append})(),
    )
    requests = simulator.run(scenario(overrides | {"radio.model": radio}), policy, router=router).requests
    rows = list(requests[["id", "outcome", "generated_tokens"]].itertuples(index=False, name=None))
    for heard in (router, [ended for view in policy.views for ended in view.ended]):
        assert sorted((each.id, each.outcome, each.generated_tokens) for each in heard) == rows


def test_a_dataframe_of_requests_equals_the_same_trace(tmp_path):
    rows, columns = (
        [(0.5, 30, 9, 0.1), (0, 100, 20, 3), (0.5, 7, 1, None)],
        "arrival_s,input_tokens,output_tokens,deadline_s",
    )
    passed = simulator.run(scenario({}), "fcfs-sd", requests=frame(*rows, columns=columns.split(",")))
    pd.testing.assert_frame_equal(passed.requests, replay(tmp_path, rows, {}, "fcfs-sd").requests)


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ([(0, 1, 1)], "should be a pandas DataFrame"),
        (frame((1, 1), columns=("input_tokens", "output_tokens")), "needs a column arrival_s"),
        (frame((0, 1, 1), (nan, 1, 1)), "arrival_s in row 1"),
        (frame((0, 1.5, 1)), "input_tokens in row 0 should be a whole number"),
        (frame((0, 1, "many")), "output_tokens in row 0 .* not many"),
        (frame((pd.Timestamp("2026-01-01"), 1, 1)), "holds dates"),
    ],
)
def test_a_bad_dataframe_is_refused_by_its_cell(requests, message):
    with pytest.raises(InputError, match=message):
        simulator.run(scenario({}), requests=requests)


class BuiltIn:
    def pass_s(self, batch):
        return batch.built_in_s()


class Staircase:
    """10 ms, and as much again for each 100 tokens of the longest context."""

    def pass_s(self, batch):
        return 0.01 * (1 + max(context for _, context in [*batch.prefills, *batch.decodes]) // 100)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("policy", ["fcfs-sd", "live", "balance"])
def test_a_cost_model_that_answers_as_the_built_in_one_changes_nothing(policy, engine):
    throttle = {"kind": "throttle", "start_s": 0.5, "duration_s": 1}
    server = {"model": "llama-2-7b", "slowdown": 1.5, "engine": engine}
    loaded = scenario(SHORT | {"server": server, "events": [throttle], "workload.classes": [{"deadline_s": 2}]})
    plain, plugged = (simulator.run(loaded, policy, cost_model=model).requests for model in (None, BuiltIn))
    pd.testing.assert_frame_equal(plugged, plain, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
@pytest.mark.parametrize("skip", [True, False])
def test_a_cost_model_need_not_be_linear_in_context(policy, skip):
    """The prefill and 50 passes at contexts below 100, then 100 below 200, and 9 more."""
    loaded = scenario({"server.skip_passes": skip})
    result = simulator.run(loaded, policy, requests=frame((0, 50, 160)), cost_model=Staircase)
    assert result.requests["latency_s"][0] == pytest.approx(51 * 0.01 + 100 * 0.02 + 9 * 0.03)
    assert "Staircase" in result.summary["assumed"]["gpu"]


@pytest.mark.parametrize("answer", [-1e-3, nan, inf, None, "1"])
def test_a_cost_model_that_gives_no_time_stops_the_run(answer):
    with pytest.raises(InputError, match=r"cost model .*Broken broke a rule: pass_s must return a time"):
        simulator.run(scenario(SHORT), cost_model=type("Broken", (), {"pass_s": lambda *_: answer}))
