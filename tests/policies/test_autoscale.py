import pytest

import simulator
from simulator import ControlView, ServerState
from simulator.policies.autoscale import Autoscale
from simulator.scenario.control import ControlSettings
from tests.builders import scenario


def asked(loads, start=1, **keys):
    """The replicas that it asks for at each of these mean loads, 5 s apart. They boot at once."""
    controller, wanted = Autoscale(ControlSettings(target_load=10, **keys)), [start]
    for step, load in enumerate([0, *loads]):
        counts = {"replicas": wanted[-1], "serving": wanted[-1], "max_replicas": 20}
        server = ServerState(name="a", model="", load=0, mean_load=load, **counts)
        wanted.append(controller.control(ControlView(now_s=5 * step, servers=(server,)))[0].replicas)
    return wanted[2:]


def test_a_small_rise_counts_by_its_mean_over_a_minute():
    """From 40 to 64, each period adds 2 to the mean, so a replica more is needed every fifth."""
    assert asked([40] * 12 + [64] * 12, start=4)[12:] == [5] * 5 + [6] * 5 + [7] * 2


def test_a_doubling_is_met_within_the_panic_window():
    assert asked([40] * 12 + [120, 120], start=4)[12:] == [8, 8]


def test_it_scales_down_only_after_the_delay():
    wanted = asked([30] * 12 + [0] * 80, start=3)
    assert wanted.index(2) == 12 + 3 + 60  # the mean is over 20 for three more periods, and then 300 s pass
    assert wanted[-1] == 1


def test_it_keeps_to_its_bounds_and_wakes_a_server_from_none():
    assert asked([1000])[-1] == 20
    assert asked([0] * 3, start=4, scale_down_delay_s=0, min_replicas=2) == [2, 2, 2]
    assert asked([0, 0, 1], start=0) == [0, 0, 1]


def test_a_tighter_limit_lowers_the_load_that_a_replica_may_hold():
    def limit(**limits):
        class Watcher:
            def control(self, view):
                seen.append(view.servers[0].load_limit)

        seen, kind = [], {"input_tokens": 1000, "output_tokens": 50} | limits
        keys = {"policy": "fcfs-ad", "workload.classes": [kind], "workload.arrivals.duration_s": 11}
        simulator.run(scenario(keys), controller=Watcher)
        return seen[-1]

    free, hopeless = limit(), limit(tpot_limit_s=0.001)
    assert 1 < limit(tpot_limit_s=0.04) < limit(tpot_limit_s=0.1) < free == hopeless
    assert max(limit(ttft_limit_s=0.5), limit(deadline_s=3)) < free


@pytest.mark.slow
def test_the_bundled_day_is_on_time_with_fewer_hours_than_its_peak_needs():
    result = simulator.run(simulator.load("day"))
    summary, replicas = result.summary, result.timeseries["replicas"]
    assert summary["on_time_share"] > 0.98
    assert replicas.iloc[0] == replicas.iloc[-1] == 3
    assert summary["cost"]["gpu_hours"] < 0.75 * replicas.max() * summary["span_s"] / 3600
    assert "Replicas" in [axes.get_ylabel() for axes in simulator.plot_dynamics(result).axes]
