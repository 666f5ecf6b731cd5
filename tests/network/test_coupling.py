"""Interference that follows the other cells' load."""

from math import log2

import numpy as np
import pytest
import simpy

from simulator.network.access import Access
from simulator.radio.interference import PERIOD_SLOTS
from simulator.scenario.radio import RadioSettings
from tests.builders import replay
from tests.network.rig import MS, link, topology, whole_frame
from tests.radio.users import population

BAND_HZ = 1e6
RADIO = {"access": "shared", "interference": "load", "speed_m_per_s": 0, "csi_delay_s": 0, "access_delay_s": 0}


def two_cells(**keys):
    """A user who stands still in each, with no fast fading, and an `Access` for them."""
    radio = RADIO | {"radius_m": 60, "downlink": {"bandwidth_hz": BAND_HZ}, "uplink": {"power_dbm_per_hz": -60}} | keys
    radio |= whole_frame(radio)
    users = population(radio, cells_m=(0, 130), distance_m=55)
    users._model.power = np.ones_like(users._model.power)
    users._model.loops = (users._model.power.data,) * 2
    by_cell = {}
    for number in range(200):
        cell, user = users.find(number, 0)
        if 3 < 10 * np.log10(gains(user)[0] / gains(user)[1]) < 8:
            by_cell.setdefault(cell, user)
        if len(by_cell) == 2:
            return Access(simpy.Environment(), RadioSettings(**radio), None, users.interference), by_cell[0], by_cell[1]
    raise AssertionError("no users near the border")


def gains(user):
    """From its own cell, and from the other."""
    leg, step = user._at(0)
    return 10 ** (leg.gain_db.item(step) / 10), float(leg.heard.coupling[step].sum())


def fixed_point(users, bits_per_s):
    """load = demand / (band x efficiency(SINR)), iterated from 0. The budget is -29 + 8 + 174 - 9 dB."""
    loads, budget = [0, 0], 10**14.4
    for _ in range(100):
        sinrs = [
            budget * own / (1 + budget * other * loads[1 - cell]) for cell, (own, other) in enumerate(map(gains, users))
        ]
        loads = [
            demand / (BAND_HZ * 0.6 * log2(1 + min(sinr, 1000))) for demand, sinr in zip(bits_per_s, sinrs, strict=True)
        ]
    return loads


@pytest.mark.parametrize("streamed", [False, True])
def test_two_cells_loads_settle_at_the_fixed_point(streamed):
    access, *users = two_cells()
    env, bits_per_s = access.env, (0.6e6, 0.9e6)

    def send(user, size_bytes):
        while True:
            env.process(link(access, user).transfer("downlink", size_bytes))
            yield env.timeout(25 * MS)

    for user, demand in zip(users, bits_per_s, strict=True):
        if streamed:
            link(access, user).open_stream(demand / 8 / 40, lambda: 40)
        else:
            env.process(send(user, demand / 8 / 40))
    seconds = 100 if streamed else 3
    env.run(seconds * 1000 * MS)
    expected = fixed_point(users, bits_per_s)
    assert min(expected) > 0.25  # with no interference they would be 0.1 and 0.15
    assert access.coupling._interference.levels("downlink", seconds * 1000 // PERIOD_SLOTS) == pytest.approx(
        expected, rel=0.01
    )


def test_an_upload_raises_the_noise_at_the_next_mast_for_as_long_as_it_lasts():
    access, talker, listener = two_cells()
    budget = 10 ** ((-60 + 8 + 174 - 5) / 10)
    access.env.run(access.env.process(link(access, talker).transfer("uplink", 400_000)))
    ended = access.env.now // MS
    access.env.run()
    quiet_db = 10 * np.log10(budget * gains(listener)[0])
    loud_db = quiet_db - 10 * np.log10(1 + budget * gains(talker)[1])
    found_db = [listener.sinr_db("uplink", slot) for slot in (50, 250, ended, ended + 250)]
    assert found_db == pytest.approx([quiet_db, loud_db, loud_db, quiet_db], abs=1e-3)
    assert talker.sinr_db("uplink", 250) == pytest.approx(talker.reading(0).uplink_snr_db)


def test_a_crowd_in_one_cell_slows_its_neighbour(tmp_path):
    nodes, links = [("a", "cell", 0), ("b", "cell", 200), ("s", "server", 0)], [("a", "s", 0), ("b", "s", 0)]
    overrides = {
        "network": {"topology": topology(tmp_path, nodes, links), "places": [{"class": c, "cell": c} for c in "ab"]},
        "workload.classes": [{"name": "a"}, {"name": "b"}],
    }

    def uplink_s(interference, crowd):
        radio = {"model": "fading", "access": "shared", "interference": interference, "radius_m": 100}
        rows = [(0, 1, 1, 300_000, "a")] * crowd + [(1 + start, 1, 1, 50_000, "b") for start in range(8)]
        columns = "arrival_s,input_tokens,output_tokens,attachment_bytes,class"
        rows = [(*row, number % 8) for number, row in enumerate(rows)]
        requests = replay(tmp_path, rows, overrides | {"radio": radio}, "fcfs-ad", columns + ",user").requests
        return requests["uplink_s"][crowd:].mean()

    assert uplink_s("load", 8) > 1.3 * uplink_s("load", 0)
    assert uplink_s("load", 0) == pytest.approx(uplink_s("constant", 8))
