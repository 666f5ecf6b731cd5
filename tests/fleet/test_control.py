import pandas as pd
import pytest

import simulator
from simulator import Load, Scale, Throttle
from simulator.errors import PluginError
from tests.builders import replay, scenario, toy_server

# Every pass takes 10 ms, so a request of 100 tokens takes a second.
TOY = {"policy": "fcfs-ad", "network.routing": "least-loaded", "control.period_s": 1}


class Script:
    """Takes the actions that are listed for each second, and keeps what it saw."""

    def __init__(self, actions):
        self.actions, self.seen = actions, {}

    def control(self, view):
        self.seen[view.now_s] = view
        return self.actions.get(view.now_s, [])


def run(folder, rows, actions, keys=None, **server):
    settings = toy_server(max_replicas=3, boot_s=10, on_deadline="finish") | server
    return replay(folder, rows, TOY | {"server": settings} | (keys or {}), controller=actions)


def test_a_replica_serves_once_it_has_booted_and_is_paid_for_from_the_start(tmp_path):
    rows = [(11, 9, 100), (11.5, 9, 100), (12.2, 9, 100), (35, 9, 100)]
    result = run(tmp_path, rows, Script({2: [Scale("edge", 2)], 20: [Scale("edge", 1)]}), price_per_hour=3600)
    assert result.requests["replica"].tolist() == [0, 0, 1, 0]
    cost = result.summary["cost"]
    assert list(cost.values()) == pytest.approx([(36 + 18) / 3600, 36 + 18, (36 + 18) / 400 * 1e6])
    series = result.timeseries
    assert series["replicas"].tolist() == [1] * 12 + [2] * 8 + [1] * 16
    assert series["booting_replicas"].tolist() == [0] * 2 + [1] * 10 + [0] * 24
    assert series["busy_share"][12] == pytest.approx((0.5 + 0.8) / 2)


def test_energy_and_hours_follow_each_replicas_life_and_cards(tmp_path):
    keys = {"policy": "fcfs-ad", "server": {"gpus": 2, "max_replicas": 2}, "control.period_s": 1}
    script = Script({10: [Scale("edge", 2)], 40: [Scale("edge", 1)]})
    alone, more = (replay(tmp_path, [(99, 9, 9)], keys, controller=own).summary for own in (None, script))
    assert more["cost"]["gpu_hours"] - alone["cost"]["gpu_hours"] == pytest.approx(2 * 30 / 3600)
    idle_w = simulator.simulation.check(scenario(keys))[0].idle_w
    assert more["energy"]["joules"] - alone["energy"]["joules"] == pytest.approx(30 * idle_w)
    assert alone["cost"]["total"] is None


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
def test_a_stopped_replica_finishes_what_it_has_and_takes_no_more(tmp_path, policy):
    rows = [(0, 9, 500), (0, 9, 300), (2, 9, 10), (2, 9, 10), (9, 9, 100)]
    result = run(tmp_path, rows, Script({1: [Scale("edge", 1)]}), {"policy": policy}, replicas=2)
    assert result.requests["replica"].tolist() == [0, 1, 0, 0, 0]
    assert set(result.requests["outcome"]) == {"on_time"}
    assert result.summary["servers"]["edge"]["replica_s"] == pytest.approx(10 + 3, abs=0.05)


def test_a_draining_replica_is_taken_back_with_no_boot(tmp_path):
    script = Script({1: [Scale("edge", 0)], 2: [Scale("edge", 1)]})
    result = run(tmp_path, [(0, 9, 500), (1.5, 9, 100)], script)
    assert result.requests["queue_s"][1] == pytest.approx(0.5, abs=0.011)
    assert not result.timeseries["booting_replicas"].any()


def test_waiting_for_a_boot_is_a_cause_of_its_own(tmp_path):
    script = Script({3: [Scale("edge", 2)]})
    result = run(tmp_path, [(1, 9, 100, 5), (2, 9, 100, 5), (20, 9, 100, 5)], script, replicas=0)
    requests = result.requests
    assert requests["lost_cold_start_s"][:2].tolist() == pytest.approx([12, 11])
    assert requests["replica"][:2].tolist() == [0, 1]
    assert result.summary["miss_causes"]["cold_start"] == 2 == requests["miss_cause"].count()
    assert (script.seen[3].servers[0].load, script.seen[5].servers[0].serving) == (2, 0)
    assert result.timeseries["queue"][5] == 2
    assert "replica" in simulator.explain(result, 0)


def test_a_crowd_is_put_down_to_a_boot_only_while_one_is_under_way(tmp_path):
    rows = [(time_s, 9, 100, 1.5) for time_s in (0, 0, 6, 6)]
    requests = run(tmp_path, rows, Script({5: [Scale("edge", 2)]}), max_sequences=1).requests
    assert requests["miss_cause"][[1, 3]].tolist() == ["compute", "cold_start"]


@pytest.mark.parametrize(
    ("keys", "elapsed_s", "reason"),
    [
        ({}, 610, "no_replica"),
        ({"server.on_deadline": "abort"}, 5, "no_replica"),
        ({"workload.classes": [{"timeout_s": 2}]}, 2, "abandoned"),
    ],
)
def test_a_request_that_no_replica_comes_for_ends(tmp_path, keys, elapsed_s, reason):
    result = run(tmp_path, [(1, 9, 9, 5)], Script({0: [Scale("edge", 0)]}), keys)
    (row,) = result.requests.itertuples()
    assert (row.elapsed_s, row.reason, row.miss_cause) == (elapsed_s, reason, "cold_start")
    simulator.save(result, tmp_path / "out", report=False)
    again = simulator.open_result(tmp_path / "out").requests
    assert again[["model", "replica"]].isna().all(axis=None)


def test_a_model_is_loaded_on_the_same_card_once_it_is_free(tmp_path):
    class OnDemand:
        def control(self, view):
            return [Load("edge", model) for model in view.waiting]

    rows = [(0, 9, 200, "llama-3.1-8b"), (0.5, 9, 9, "qwen3-8b")]
    keys = TOY | {"server.boot_s": 10}
    result = replay(tmp_path, rows, keys, columns="arrival_s,input_tokens,output_tokens,model", controller=OnDemand)
    first, second = result.requests.itertuples()
    assert (first.model, first.outcome, second.model) == ("llama-3.1-8b", "on_time", "qwen3-8b")
    assert 0.5 + second.queue_s == pytest.approx(first.latency_s + 10)
    assert result.summary["cost"]["gpu_hours"] * 3600 == pytest.approx(0.5 + second.latency_s)


def test_throttles_multiply_and_reach_later_replicas_as_outages_do(tmp_path):
    events = [{"kind": "throttle", "start_s": 0, "factor": 2}, {"kind": "outage", "start_s": 1, "duration_s": 9}]
    script = Script({0: [Throttle("edge", 3)], 2: [Scale("edge", 2)], 30: [Throttle("edge", 1)]})
    rows = [(5, 9, 100), (20, 9, 100), (20, 9, 100), (40, 9, 100)]
    requests = run(tmp_path, rows, script, {"events": events}, boot_s=1).requests
    assert requests["reason"][0] == "outage"
    assert requests["latency_s"][1:].tolist() == pytest.approx([6, 6, 2])


def test_a_later_replica_gets_a_copy_of_a_policy_as_it_was_before_the_run(tmp_path):
    class Remembers:
        def __init__(self):
            self.ids = set()

        def decide(self, view):
            self.ids |= {job.id for job in view.waiting}
            seen.add(frozenset(self.ids))
            return simulator.make_policy("fcfs-ad").decide(view)

    seen, keys = set(), TOY | {"server": toy_server(max_replicas=2, boot_s=1)}
    replay(tmp_path, [(0, 9, 900), (5, 9, 9)], keys, Remembers(), controller=Script({2: [Scale("edge", 2)]}))
    assert seen == {frozenset([0]), frozenset([1])}


def test_what_a_controller_sees(tmp_path):
    script = Script({})
    run(tmp_path, [(0.25, 9, 50, 0.1), (0.5, 9, 200, 9)], script)
    (server,) = script.seen[1].servers
    assert (server.name, server.replicas, server.max_replicas, server.load, server.arrivals) == ("edge", 1, 3, 1, 2)
    assert (server.mean_load, [each.id for each in server.ended], server.missed) == (pytest.approx(1), [0], 1)
    assert (script.seen[2].servers[0].arrivals, script.seen[2].servers[0].ended) == (0, ())


def test_a_pause_takes_the_same_actions():
    keys = {"server": {"max_replicas": 2, "boot_s": 1}, "workload.arrivals": {"rate_per_s": 5, "duration_s": 6}}
    loaded, actions = scenario(TOY | keys), [Scale("edge", 2), Throttle("edge", 2), Load("edge", "qwen3-8b")]
    simulation = simulator.Simulation(loaded)
    for second, action in enumerate(actions, 1):
        simulation.run(until_s=second)
        simulation.apply(action)
    with pytest.raises(simulator.InputError, match="max_replicas"):
        simulation.apply(Scale("edge", 3))
    simulation.run()
    controlled = simulator.run(loaded, controller=Script({at: [each] for at, each in enumerate(actions, 1)}))
    pd.testing.assert_frame_equal(simulation.result().requests, controlled.requests)
    assert controlled.requests["model"].nunique() == 2
    with pytest.raises(simulator.InputError, match="is over"):
        simulation.apply(actions[0])


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        ([Scale("egde", 1)], "Did you mean 'edge'"),
        ([Scale("edge", 4)], "from 0 to server.max_replicas, which is 3"),
        ([Scale("edge", 1.5)], "whole number"),
        ([Throttle("edge", float("nan"))], "factor is a number"),
        ([Load("edge", "llama-3.1-70b")], "does not fit"),
        ([Load("edge", "gpt-4")], "neither in the catalogue"),
        (["more"], "a Scale, a Load or a Throttle"),
        (Scale("edge", 1), "a list of actions"),
    ],
)
def test_a_controller_that_breaks_a_rule_is_named(tmp_path, answer, rule):
    with pytest.raises(PluginError, match=f"controller .*Script broke a rule: at 1 s, .*{rule}"):
        run(tmp_path, [(5, 9, 9)], Script({1: answer}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"server.replicas": 0}, "no controller would start one"),
        ({"server": {"replicas": 3, "max_replicas": 2}}, "max_replicas is 2"),
        ({"server.replicas": 600, "network.server_count": 2}, "1,024 replicas in all"),
        ({"control.controller": "autoscaler"}, "Did you mean 'autoscale'"),
        ({"control.controller": "mine.py:Mine"}, "may not run code.*--controller"),
        ({"control": {"controller": "autoscale", "period_s": 0.001}, "workload.arrivals.duration_s": 9000}, "period_s"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(simulator.InputError, match=message):
        simulator.run(scenario(keys))


@pytest.mark.slow
def test_a_study_compares_controllers_by_cost():
    keys = {"server": {"replicas": 2, "price_per_hour": 1}, "workload.arrivals.duration_s": 20}
    halves = simulator.Scheme("fcfs-ad", controller=Script({0: [Scale("edge", 1)]}))
    study = simulator.compare(
        scenario(TOY | keys), {"two": "fcfs-ad", "one": halves}, seeds=2, jobs=1, metric="cost.total"
    )
    (point,) = study.summary["points"]
    two, one = (point["policies"][name]["cost.total"]["mean"] for name in ("two", "one"))
    assert (one / two, point["lead"]["policy"]) == (pytest.approx(0.5, rel=0.02), "one")
