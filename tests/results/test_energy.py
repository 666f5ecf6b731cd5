from dataclasses import replace

import pytest

from simulator.clock import SECOND
from simulator.results.energy import estimate_energy
from simulator.results.records import ServerLog
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings
from tests.builders import TARGET, replay


def card(folder, powers):
    lines = 'name = "mine"', "memory_bytes = 80e9", "flops_per_s = 3e14", "bandwidth_bytes_per_s = 2e12", powers
    (folder / "card.toml").write_text("\n".join(lines))
    return folder / "card.toml"


def server(busy_s, idle_w, busy_w):
    machine = replace(build_machine(ServerSettings()), idle_w=idle_w, busy_w=busy_w, power_limit_w=None)
    return ServerLog("edge", ServerSettings(), machine, busy=busy_s * SECOND)


def test_each_server_adds_its_busy_and_its_idle_time():
    energy = estimate_energy([server(4, 10, 100), server(0, 5, 300)], 10, on_time=3)
    assert (energy["joules"], energy["joules_per_on_time_request"]) == (510, 170)
    assert "estimate" in energy["basis"]


def test_what_is_not_known_is_not_given():
    assert estimate_energy([server(4, 10, 100), server(4, None, None)], 10, on_time=3) is None
    assert estimate_energy([server(4, 10, 100)], 10, on_time=0)["joules_per_on_time_request"] is None


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
def test_a_run_is_busy_for_its_passes_only(tmp_path, policy):
    # Two requests of ten passes of 0.1 s, ten seconds apart, on a card that draws 450 W or 20 W.
    gpu = card(tmp_path, "idle_w = 20\nbusy_w = 450\npower_limit_w = 600")
    overrides = {"server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1}, "server.gpu": gpu}
    energy = replay(tmp_path, [(0, 8, 10, 5), (10, 8, 10, 5)], overrides, policy).summary["energy"]
    assert energy["joules_per_on_time_request"] == pytest.approx((2 * 450 + 9 * 20) / 2)


@pytest.mark.parametrize("policy", ["fcfs-ad", "fcfs-sd", "ad-only"])
def test_power_rises_with_the_batch_from_about_half_of_the_limit(tmp_path, policy):
    def watts(batch, gpus=1):
        server = {"gpu": card(tmp_path, "power_limit_w = 400"), "gpus": gpus, "engine": "vllm", "epoch_s": 0.001}
        return replay(tmp_path, [(0, 1000, 200)] * batch, {"server": server}, policy).summary["energy"]["mean_w"]

    assert 0.5 * 400 < watts(1) < 0.62 * 400 < watts(16) < watts(60) < 0.88 * 400
    assert watts(1, gpus=2) == pytest.approx(2 * watts(1), rel=0.06)
