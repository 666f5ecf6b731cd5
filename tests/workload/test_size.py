"""A workload past a limit is refused before its requests are drawn or run."""

import pytest

import simulator
from simulator.errors import InputError
from simulator.workload import requests
from simulator.workload.size import check_expected_requests
from tests.builders import scenario, uniform

MILLIONS = {"workload.arrivals": {"rate_per_s": 1000, "duration_s": 4000}}
SURGE = {"kind": "surge", "start_s": 0, "duration_s": 1000, "factor": 2}


@pytest.mark.parametrize(
    ("classes", "events", "refused"),
    [
        ([{"turns": 3}], [], True),
        ([{"turns": uniform(1, 5)}], [], True),
        ([{"turns": 2}], [], False),
        ([{"name": "rare", "turns": 100, "weight": 0.01}, {}], [], False),
        ([{"name": "long", "turns": 8, "weight": 0}, {}], [SURGE | {"class": "long"}], True),
        ([{"name": "long", "turns": 8, "weight": 0}, {}], [SURGE], False),
    ],
)
def test_turns_are_counted_before_any_arrival_is_drawn(monkeypatch, classes, events, refused):
    loaded = scenario(MILLIONS | {"workload.classes": classes, "events": events})
    monkeypatch.delattr(requests, "arrival_times")
    if refused:
        with pytest.raises(InputError, match=r"about 1\.2\d*e\+07 requests.*Lower turns"):
            simulator.Simulation(loaded)
    else:
        check_expected_requests(loaded)


@pytest.mark.parametrize("sender", [{"arrivals": {"duration_s": 200}}, {"clients": {"count": 1, "duration_s": 200}}])
def test_too_many_windows_are_refused_before_the_run(sender):
    with pytest.raises(InputError, match="limit of 1,000,000 windows"):
        simulator.Simulation(scenario({"workload": sender, "analysis.window_s": 1e-4}))


def test_clients_that_would_send_far_too_many_are_stopped_early():
    clients = {"workload.clients": {"count": 4, "duration_s": 1e9}, "workload.classes": [{"output_tokens": 1}]}
    with pytest.raises(InputError, match=r"has sent 1,\d\d\d requests"):
        simulator.run(scenario(clients), "fcfs-ad")
