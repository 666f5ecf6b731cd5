import pandas as pd
import pytest

import simulator
from simulator.policies.routing import ROUTERS
from tests.builders import replay, scenario

SMALL, LARGE = "qwen3-0.6b", "qwen3-8b"
TWO = {
    "policy": "fcfs-ad",
    "server.draft": "none",
    "network.servers": [{"name": "small", "model": SMALL, "replicas": 2}, {"name": "large", "model": LARGE}],
}
HEADER = "arrival_s,input_tokens,output_tokens,model"


@pytest.mark.parametrize("router", ROUTERS)
def test_no_turn_meets_a_wrong_model(router):
    classes = [{"name": "a", "model": SMALL, "turns": 2}, {"name": "b", "model": "Qwen3-8B", "turns": 2}]
    keys = {"workload": {"arrivals": {"rate_per_s": 10, "duration_s": 2}, "classes": classes}}
    requests = simulator.run(scenario(keys | TWO), router=router).requests
    met = set(zip(requests["class"], requests["server"], requests["model"], strict=True))
    assert met == {("a", "small", SMALL), ("b", "large", LARGE)}


def test_a_router_is_offered_the_models_in_order_of_preference(tmp_path):
    class Watcher:
        def route(self, view):
            seen.append([(each.model, each.replica, each.preference) for each in view.servers])
            return "small" if len(view.servers) > 1 else view.servers[0]

    seen, rows = [], [(0, 9, 99, f"{LARGE}|{SMALL}"), (0.01, 9, 9, ""), (1, 9, 9, "Qwen/Qwen3-8B")]
    requests = replay(tmp_path, rows, TWO, columns=HEADER, router=Watcher()).requests
    small = [(SMALL, 0, 0), (SMALL, 1, 0)]
    assert seen == [[(LARGE, 0, 0), (SMALL, 0, 1), (SMALL, 1, 1)], [*small, (LARGE, 0, 0)], [(LARGE, 0, 0)]]
    assert requests["replica"].tolist() == [0, 1, 0]  # a name stands for its least loaded replica


@pytest.mark.parametrize("router", ROUTERS)
def test_a_second_choice_serves_in_an_outage_and_if_the_router_plans_to_keep_a_limit(tmp_path, router):
    """A token of the large model takes a 4090 about 18 ms."""
    classes = [{"model": [LARGE, SMALL], "deadline_s": 1}]
    keys = {"workload.classes": classes, "events": [{"kind": "outage", "server": "large", "start_s": 9}]}
    rows = [(0, 9, 9), (1, 9, 9), (2, 9, 100), (10, 9, 9)]
    models = replay(tmp_path, rows, TWO | keys, router=router).requests["model"].tolist()
    assert models == [LARGE, LARGE, SMALL if router.endswith("aware") else LARGE, SMALL]


def test_the_time_alone_is_that_of_its_own_model(tmp_path):
    keys = TWO | {"workload.classes": [{"deadline_s": 1}], "server.on_deadline": "finish"}
    (row,) = replay(tmp_path, [(0, 9, 100, LARGE)], keys, columns=HEADER).requests.itertuples()
    assert (row.miss_cause, row.alone_s) == ("infeasible", pytest.approx(row.latency_s, rel=0.01))


def test_the_acceptance_is_that_of_its_own_models_draft():
    servers = [{"model": "llama-3.1-8b"}, {"model": LARGE, "draft": "ngram"}]
    keys = {"policy": "fcfs-sd", "workload.arrivals.duration_s": 1, "network.servers": servers}
    classes = [{"name": "a", "model": "llama-3.1-8b"}, {"name": "b", "model": LARGE}]
    both = simulator.run(scenario(keys | {"workload.classes": classes})).scenario.workload.classes
    alone = [simulator.run(scenario(keys | {"network.servers": [own]})).scenario.workload.classes[0] for own in servers]
    assert [kind.acceptance for kind in both] == [kind.acceptance for kind in alone]
    assert both[0].acceptance != both[1].acceptance


def test_a_logs_names_bind_once_they_are_mapped_or_there_is_a_choice(tmp_path):
    header, rows = "Timestamp,Request tokens,Response tokens,Model", [(0, 9, 9, "GPT-4"), (1, 9, 9, "ChatGPT")]
    assert set(replay(tmp_path, rows, {}, columns=header).requests["model"]) == {"llama-3.1-8b"}
    with pytest.raises(simulator.InputError, match=r"workload.trace.models.*'GPT-4'"):
        replay(tmp_path, rows, TWO, columns=header)
    mapped = TWO | {"workload.trace.models": {"gpt-4": LARGE, "ChatGPT": [SMALL, LARGE]}}
    result = replay(tmp_path, rows, mapped, columns=header)
    assert (result.requests["model"].tolist(), result.summary["notes"]) == ([LARGE, SMALL], [])
    assert simulator.generate_trace(result.scenario)["model"].tolist() == [LARGE, f"{SMALL}|{LARGE}"]


def test_a_runs_own_requests_replay_on_another_model(tmp_path):
    first = replay(tmp_path, [(0, 9, 9)], {})
    simulator.save(first, tmp_path / "out", report=False)
    other = scenario({"server.model": LARGE})
    from_file = simulator.run(simulator.load(other, {"workload.trace.path": tmp_path / "out" / "requests.csv"}))
    from_frame = simulator.run(other, requests=first.requests)
    assert from_file.requests["model"].tolist() == from_frame.requests["model"].tolist() == [LARGE]


def test_later_turns_keep_the_model_that_a_frame_gave_the_first():
    frame = pd.DataFrame({"arrival_s": [0, 0], "model": [[LARGE, SMALL], SMALL]})
    requests = simulator.run(scenario({"workload.classes": [{"turns": 3}]} | TWO), requests=frame).requests
    assert set(zip(requests["session"], requests["model"], strict=True)) == {(0, LARGE), (1, SMALL)}


class Idle:
    def control(self, view):
        return []


@pytest.mark.parametrize(
    ("model", "controller", "message"),
    [
        (LARGE, None, "default.model: no server holds qwen3-8b, only llama-3.1-8b"),
        (LARGE, "autoscale", "no server holds qwen3-8b"),
        ("qwen3-32b", Idle, "qwen3-32b fits on no server"),
        ("qwen3-8", Idle, "Did you mean 'qwen3-8b'"),
    ],
)
def test_a_model_that_nothing_could_serve_is_refused(tmp_path, model, controller, message):
    with pytest.raises(simulator.InputError, match=message):
        simulator.run(scenario({"workload.classes": [{"model": model}]}), controller=controller)
    with pytest.raises(simulator.InputError, match=f"workload.trace.*{model}"):
        replay(tmp_path, [(0, 9, 9, model)], {}, columns=HEADER, controller=controller)


def test_named_sites_need_no_file(tmp_path):
    servers = [{"node": "a"}, {"node": "b"}, {"node": "far", "cloud": True}]
    network = {"servers": servers, "link_delay_s": 0.01, "places": [{"class": "default", "cell": "b"}]}
    keys = {"network": network, "events": [{"kind": "outage", "server": "b", "start_s": 5}]}
    result = replay(tmp_path, [(0, 9, 9), (6, 9, 9)], keys, "fcfs-ad")
    assert result.requests["server"].tolist() == ["b", "a"]
    assert result.requests["backhaul_s"].tolist() == pytest.approx([0, 0.02], abs=1e-5)
    assert [node["name"] for node in result.network["nodes"] if node["kind"] == "cell"] == ["a", "b"]
