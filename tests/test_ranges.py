"""How far off a result can be."""

import json

import pytest

import simulator
from simulator.hardware.speculation import tokens_a_round
from simulator.scenario.machine import build_machine

BUSY = {
    "policy": "fcfs-ad",
    "radio.model": "none",
    "server": {"gpu": "l40s", "draft": "none"},
    "workload.arrivals": {"rate_per_s": 5, "duration_s": 20},
    "workload.classes": [{"name": "chat", "deadline_s": 2}],
}
FLAGS = ["--policy", "fcfs-ad", "--set", "workload.arrivals.duration_s=5"]


def scenario(**changes):
    return simulator.load(simulator.load(simulator.Scenario(), BUSY), changes)


def test_the_range_is_that_of_each_server_slowed_by_its_own_hardware_s_errors():
    def fleet(own, borrowed):
        servers = [{"slowdown": 1.2 * own}, {"gpu": "l4", "slowdown": borrowed}]
        return scenario(**{"network.servers": servers, "network.routing": "round-robin"})

    factors = [build_machine(scenario(**{"server.gpu": gpu}).server).pass_time_range for gpu in ("l40s", "l4")]
    high, low = (simulator.run(fleet(*end)).summary["on_time_share"] for end in zip(*factors, strict=True))
    summary = simulator.run(fleet(1, 1), with_range=True).summary
    assert summary["on_time_range"] == [low, high]
    assert low < summary["on_time_share"] < high
    assert summary["pass_time_range"] == list(factors[1])
    assert simulator.run(fleet(1, 1)).summary["on_time_range"] is None


def test_the_range_narrows_from_borrowed_kernels_to_a_card_s_own_to_a_measured_server():
    servers = (scenario(**{"server.gpu": gpu}).server for gpu in ("a10", "l40s", "rtx-4090"))
    faster, slower = zip(*(build_machine(server).pass_time_range for server in servers), strict=True)
    assert faster[0] < faster[1] < faster[2] < 1 < slower[2] < slower[1] < slower[0]


def test_the_range_s_runs_leave_a_user_s_object_as_the_main_run_did():
    class Counting:
        calls = 0

        def route(self, view):
            self.calls += 1
            return view.servers[0]

    router = Counting()
    result = simulator.run(scenario(**{"network.server_count": 2}), router=router, with_range=True)
    assert router.calls == result.summary["requests"]


def test_there_is_no_range_without_a_limit():
    unlimited = scenario(**{"workload.classes.chat.deadline_s": None})
    assert simulator.run(unlimited, with_range=True).summary["on_time_range"] is None


@pytest.mark.slow
def test_the_terminal_and_the_page_give_it_unless_the_output_is_for_a_program(tmp_path, cli):
    assert "would be on time. To narrow that" in cli("run", *FLAGS, "--out", tmp_path).out
    assert "would be on time" in (tmp_path / "report.html").read_text().partition("</h1>")[0]
    for flag in ("--no-range", "--no-report"):
        assert "would be on time" not in cli("run", *FLAGS, flag).out
    assert json.loads(cli("run", *FLAGS, "--json").out)["on_time_range"] is None
    assert json.loads(cli("run", *FLAGS, "--json", "--range").out)["on_time_range"]


@pytest.mark.slow
def test_capacity_s_range_is_near_the_capacities_of_slower_and_faster_servers():
    curve = {"workload.arrivals": {"rate_per_s": [[0, 4], [15, 5]], "duration_s": 15}, "server.gpu": "h100-80gb"}
    curve |= {"server.max_sequences": 2}

    def result(slowdown, **options):
        found = simulator.capacity(scenario(**curve, **{"server.slowdown": slowdown}), 0.8, seeds=2, jobs=1, **options)
        return found.summary["results"][0]

    main_result = result(1, with_range=True)
    ends = [result(factor)["rate_per_s"]["mean"] for factor in reversed(main_result["pass_time_range"])]
    assert main_result["rate_range_per_s"] == pytest.approx(ends, rel=0.05)
    assert "it would be" in main_result["statement"]


@pytest.mark.parametrize("policy", ["fcfs-sd", "sd-only", "fcfs-ad"])
def test_the_summary_has_the_tokens_a_round_that_theory_gives(policy):
    chat = {"name": "chat", "input_tokens": 20, "output_tokens": 400, "acceptance": 0.8, "deadline_s": 100}
    changes = {"server.draft": "llama-3.2-1b", "workload.classes": [chat], "workload.arrivals.duration_s": 8}
    made = simulator.run(scenario(**changes), policy).summary["tokens_per_round"]
    assert made == (None if policy == "fcfs-ad" else pytest.approx(tokens_a_round(0.8, 3), rel=0.03))
