"""The part of a GPU that a request needed, on a server whose work is known."""

import numpy as np
import pytest

from simulator.results import causes
from simulator.results.load import OfferedLoad
from tests.builders import TARGET, replay
from tests.network.rig import fork


def need(tmp_path, monkeypatch, events):
    """Of a request at 5 s that has 2 s left and takes 0.5 s alone, where others' work is next to nothing."""
    loads = []
    monkeypatch.setattr(causes, "OfferedLoad", lambda *parts: loads.append(OfferedLoad(*parts)) or loads[-1])
    model = TARGET | {"seconds_per_flop": 1e-30, "seconds_per_pass": 0.1}
    changes = {"server.model": model, "server.draft": "none", "network.topology": fork(tmp_path), "events": events}
    replay(tmp_path, [(0, 5, 5, 0.001), (5, 5, 5, 2), (10, 5, 5, 2)], changes, "fcfs-ad")
    return loads[0].need(np.array([1]), np.array([0.5]), np.array([2.0])).item()


@pytest.mark.parametrize(
    ("throttle", "factor"),
    [
        ({"start_s": 0}, 3),
        ({"start_s": 6.5, "server": "near"}, 3),
        ({"start_s": 0, "server": "far"}, 1),
        ({"start_s": 0, "duration_s": 4.5}, 1),
        ({"start_s": 7.5}, 1),
    ],
)
def test_a_throttle_raises_the_load_of_its_server_while_the_request_has_time(tmp_path, monkeypatch, throttle, factor):
    assert need(tmp_path, monkeypatch, [{"kind": "throttle", "factor": 3} | throttle]) == pytest.approx(0.25 * factor)
