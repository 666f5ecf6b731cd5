from math import inf

import pytest

import simulator
from simulator.errors import PluginError
from simulator.policies.routing import CacheAware
from tests.builders import replay, scenario
from tests.network.rig import fork

CLOUD = [{"node": "near"}, {"node": "far", "gpu": "h100-80gb", "delay_s": 0.05, "cloud": True}]
FARTHEST = "class Farthest:\n    def route(self, view):\n        return view.servers[-1]\n"


def run(folder, rows, router, policy="fcfs-ad", **network):
    return replay(folder, rows, {"network": {"topology": fork(folder)} | network}, policy, router=router).requests


@pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad"])
@pytest.mark.parametrize(
    ("router", "expected"), [("nearest", "nnnn"), ("round-robin", "nfnf"), ("least-loaded", "nffn")]
)
def test_simple_routers(tmp_path, policy, router, expected):
    rows = [(0, 10, 500), (1, 10, 5), (2, 10, 5), (30, 10, 5)]
    assert "".join(name[0] for name in run(tmp_path, rows, router, policy)["server"]) == expected


def test_deadline_aware_keeps_the_cloud_for_what_the_edge_cannot_do_in_time(tmp_path):
    """A hundred tokens take the edge about 1.7 s."""
    requests = run(tmp_path, [(0, 10, 100, 5), (10, 10, 100, 1.2), (20, 10, 100, 5)], "deadline-aware", servers=CLOUD)
    assert requests["server"].tolist() == ["near", "cloud", "near"]
    assert set(requests["outcome"]) == {"on_time"}


def test_deadline_aware_sends_a_request_to_a_server_that_can_hold_it(tmp_path):
    servers = [{"node": "near", "kv_tokens": 500}, CLOUD[1]]
    assert run(tmp_path, [(0, 900, 5), (1, 90, 5)], "deadline-aware", servers=servers)["server"].tolist() == [
        "cloud",
        "near",
    ]


@pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad"])
def test_deadline_aware_overflows_under_load(tmp_path, policy):
    rows = [(index / 20, 1000, 60, 4) for index in range(300)]
    near, aware = (run(tmp_path, rows, router, policy, servers=CLOUD) for router in ("nearest", "deadline-aware"))
    assert (aware["outcome"] == "on_time").mean() > (near["outcome"] == "on_time").mean() + 0.3
    assert 0.05 < (aware["server"] == "near").mean() < 0.9


def test_what_a_users_router_sees(tmp_path):
    class Watcher:
        def route(self, view):
            seen.append((view, view.expected_s(view.servers[1])))
            return "far"

    seen = []
    requests = run(tmp_path, [(1, 200, 100, 3), (1.5, 20, 5, "")], Watcher())
    (first, expected_s), (second, _) = seen
    assert (first.now_s, first.cell, first.input_tokens, first.output_tokens, first.left_s) == (1, "cell", 200, 100, 3)
    assert [server[:4] for server in second.servers] == [("near", 0.01, 0, False), ("far", 0.024, 1, False)]
    assert (second.servers[0].model, second.left_s) == ("llama-3.1-8b", inf)
    assert expected_s == pytest.approx(requests["latency_s"][0], rel=0.03)
    assert requests["server"].tolist() == ["far", "far"]


def test_a_router_sees_predictions_and_not_the_truth(tmp_path):
    class Watcher:
        def route(self, view):
            seen.append((view.output_tokens, view.left_s))
            return view.servers[0]

    seen, overrides = [], {"prediction.output_cv": 0.5, "workload.classes": [{"deadline_per_token_s": 0.1}]}
    requests = replay(tmp_path, [(second, 5, 50) for second in range(9)], overrides, router=Watcher()).requests
    assert seen == [(tokens, pytest.approx(tokens / 10)) for tokens in requests["predicted_tokens"]]
    assert (requests["predicted_tokens"] != 50).any()


def test_a_router_from_a_file_runs_only_when_the_command_names_it(tmp_path, cli):
    (tmp_path / "mine.py").write_text(FARTHEST)
    common = ["run", "--set", f"network.topology={fork(tmp_path)}", "--set", "workload.arrivals.duration_s=2"]
    assert cli(*common, "--router", "mine.py:Farthest", "--out", "out", "--no-report").code == 0
    assert set(simulator.open_result(tmp_path / "out").requests["server"]) == {"far"}
    refused = cli("run", "out/scenario.toml")
    assert refused.code == 2
    assert "--router" in refused.err


def test_a_router_that_breaks_the_rule_is_told_so(tmp_path):
    class Lost:
        def route(self, view):
            return 0

    with pytest.raises(PluginError, match=r"one of view.servers or its name \(near, far\), not 0"):
        run(tmp_path, [(0, 1, 1)], Lost)


@pytest.mark.parametrize(("router", "message"), [("least_loaded", "Did you mean 'least-loaded'"), (dict, "route")])
def test_bad_routers_are_refused(router, message):
    with pytest.raises(simulator.InputError, match=message):
        simulator.run(scenario({}), router=router)


@pytest.mark.parametrize("learns", [True, False])
def test_the_forecast_learns_of_a_throttle_unless_the_router_does_without_it(tmp_path, learns):
    class Watcher:
        uses_forecast = learns

        def route(self, view):
            seen.append(view.expected_s(view.servers[0]))
            return view.servers[0]

    seen, events = [], [{"kind": "throttle", "start_s": 0, "factor": 3}]
    replay(tmp_path, [(index, 10, 5) for index in range(40)], {"events": events}, router=Watcher())
    assert seen[-1] > 1.4 * seen[0] if learns else seen[-1] == seen[0]


def forecasts(folder, rows, keys):
    """For the last request: the time and the share of its limits that were expected, and its row of the results."""

    class Watcher:
        def route(self, view):
            seen.append((view.expected_s(view.servers[0]), view.limit_share(view.servers[0])))
            return view.servers[0]

    seen = []
    requests = replay(folder, rows, keys, "fcfs-ad", router=Watcher()).requests
    return *seen[-1], requests.iloc[-1]


def test_the_forecast_counts_the_wait_for_a_place_in_the_batch(tmp_path):
    """Two run at a time, so the last of nine takes five times as long as it would alone."""
    expected_s, _, last = forecasts(tmp_path, [(0, 10, 50)] * 9, {"server.max_sequences": 2})
    assert last["queue_s"] > 3 * last["decode_s"]
    assert expected_s == pytest.approx(last["latency_s"], rel=0.15)


def test_the_forecast_counts_the_prefills_that_are_ahead(tmp_path):
    _, share, last = forecasts(tmp_path, [(0, 2000, 5)] * 6, {"workload.classes": [{"ttft_limit_s": 10}]})
    assert last["queue_s"] > 2 * last["prefill_s"]
    assert share * 10 == pytest.approx(last["ttft_s"], rel=0.2)


@pytest.mark.parametrize("router", ["deadline-aware", "cache-aware"])
@pytest.mark.parametrize("limit", [{"ttft_limit_s": 0.5}, {"tpot_limit_s": 0.04}, {"itl_limit_s": 0.09}])
def test_routers_overflow_to_keep_every_kind_of_limit(tmp_path, router, limit):
    rows, keys = [(index / 16, 1000, 30) for index in range(60)], {"workload.classes": [limit]}
    keys["network.servers"] = [{}, {"gpu": "h100-80gb", "delay_s": 0.02, "cloud": True}]
    near, aware = (replay(tmp_path, rows, keys, "fcfs-ad", router=name).summary for name in ("nearest", router))
    assert aware["on_time_share"] > 0.9 > 0.5 > near["on_time_share"]


def test_cache_aware_chooses_as_if_it_had_asked_every_cache():
    """The caches are small, so that some have evicted what they seem to hold."""

    class AsksAll(CacheAware):
        def route(self, view):
            view.outlook()
            for server in view.servers:
                view.cached_tokens(server)
            return super().route(view)

    kind = {"turns": 4, "think_s": 1, "shared_prefix_tokens": 40, "ttft_limit_s": 0.2}
    keys = {"server": {"replicas": 4, "kv_tokens": 3000, "prefix_cache": True}, "workload.classes": [kind]}
    loaded = scenario(keys | {"workload.arrivals": {"rate_per_s": 4, "duration_s": 6}})
    quick, slow = (simulator.run(loaded, router=router).requests for router in ("cache-aware", AsksAll))
    assert quick["replica"].tolist() == slow["replica"].tolist()
    assert (quick["cached_tokens"] > 48).mean() > 0.2
