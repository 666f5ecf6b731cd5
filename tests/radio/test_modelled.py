"""What a user meets along its way: the link budget, sight, shadowing, handovers and blockages."""

from itertools import pairwise
from math import acos, exp, log2, pi
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from simulator.network.transfer import SLOT
from simulator.radio.channel import slot_bytes
from simulator.radio.mobility import Area
from simulator.radio.penetration import Surroundings
from simulator.radio.propagation import ENVIRONMENTS
from simulator.radio.track import Terrain, Way
from simulator.scenario.radio import RadioSettings
from tests.radio.test_propagation import standard_db
from tests.radio.users import channels, population

UPLINK_BUDGET_DB = -50 + 8 + 174 - 5
ROAD = {"network.places": [{"class": "default", "route": ["a", "b", "c"], "radius_m": 1}]}


def gains_db(user, step_m, steps):
    """Along the way of a user who goes at 10 m/s."""
    return np.array([user.reading(step * step_m * 100).uplink_snr_db for step in range(steps)]) - UPLINK_BUDGET_DB


@pytest.mark.parametrize(
    ("direction", "snr_db", "bits_per_s"),
    [
        ("uplink", -10.1, 0), ("uplink", 0, 0.4e6), ("uplink", 40, 0.4e6 * log2(1 + 10**2.2)),
        ("downlink", -9.9, 1.2e6 * log2(1 + 10**-0.99)), ("downlink", 40, 1.2e6 * log2(1001)),
    ],
)  # fmt: skip
def test_rates(direction, snr_db, bits_per_s):
    carried = slot_bytes(RadioSettings().link(direction), direction, np.array([10 ** (snr_db / 10)]))
    assert carried.item() * 8000 == pytest.approx(bits_per_s)


def test_the_link_budget():
    (user,) = channels(1, {"uplink": {"interference_db": 2}, "downlink": {"noise_figure_db": 7}})
    reading = user.reading(0)
    assert reading.downlink_snr_db - reading.uplink_snr_db == pytest.approx((-29 - 7) - (-50 - 5 - 2))


@pytest.mark.parametrize(
    ("name", "distance_m", "clear", "spread_db", "decorrelation_m"),
    [
        ("umi", 15, True, 4, 10), ("umi", 20_000, False, 7.82, 13), ("uma", 15, True, 4, 37),
        ("uma", 50_000, False, 6, 50), ("rma", 10, True, 4, 37), ("rma", 20_000, False, 8, 120),
        ("inh", 1, True, 3, 10), ("inh", 400, False, 8.03, 6),
    ],
)  # fmt: skip
def test_shadowing_is_log_normal_round_the_path_loss_and_correlated_over_distance(
    name, distance_m, clear, spread_db, decorrelation_m
):
    step_m = 2 if decorrelation_m < 20 else 20
    users = channels(12, {"environment": name, "speed_m_per_s": 10}, distance_m=distance_m)
    shadow_db = np.array([gains_db(user, step_m, 1000) for user in users]) + standard_db(name, clear, distance_m, 3.5)
    assert abs(shadow_db.mean()) < 0.1 * spread_db
    assert shadow_db.std() == pytest.approx(spread_db, rel=0.06)
    assert stats.kstest(shadow_db.ravel() / spread_db, "norm").statistic < 0.05
    for lag in (1, 3, 8):
        found = np.corrcoef(shadow_db[:, lag:].ravel(), shadow_db[:, :-lag].ravel())[0, 1]
        assert found == pytest.approx(exp(-lag * step_m / decorrelation_m), abs=0.06)


def sight(name, way_m, users):
    """By user and step, whether the mast is in sight on a way that `way_m` gives for each step of a leg."""
    terrain, mast = Terrain(RadioSettings(environment=name), 0), Area(np.array([0]), np.zeros((1, 3)))
    keys = np.random.default_rng(0).bit_generator.random_raw(users).tolist()
    return np.array(
        [leg.clear for leg in terrain.legs(mast, [(Way(way_m, 1, key | 1, 0, Surroundings()), 0) for key in keys])]
    )


@pytest.mark.parametrize(("name", "farthest_m"), [("umi", 150), ("uma", 300), ("rma", 3000), ("inh", 40)])
def test_the_share_in_sight_is_the_standards_at_every_distance(name, farthest_m):
    """Users walk in towards the mast, where the chance changes fastest."""
    steps = 200 // ENVIRONMENTS[name].step_m
    clear = sight(name, lambda gone: farthest_m * (1 - gone / len(gone)) + 0j, 3000)
    distances_m = farthest_m * (1 - (np.arange(steps) + steps / 4) / (1.25 * steps))
    assert clear.mean(axis=0) == pytest.approx(ENVIRONMENTS[name].line_of_sight(distances_m), abs=0.03)


def test_sight_decorrelates_over_fifty_metres():
    """At even odds, two Gaussians with correlation r fall on different sides with the chance acos(r) / pi."""
    clear = sight("umi", lambda gone: 0 * gone + 52.2 + 0j, 600)
    for steps in (1, 10, 50):
        differ = np.mean(clear[:, steps:] != clear[:, :-steps])
        assert differ == pytest.approx(acos(exp(-2 * steps / 50)) / pi, rel=0.08)


def test_a_class_keeps_its_distance_as_it_moves():
    users = channels(40, {"speed_m_per_s": 20}, distance_m={"dist": "choice", "values": [30, 240]})
    seen = [{round(user.reading(slot).distance_m, 1) for slot in (0, 7000, 10**7)} for user in users]
    assert {tuple(each) for each in seen} == {(30,), (240,)}


def test_roaming_users_stay_spread_evenly():
    users = channels(400, {"speed_m_per_s": 10, "radius_m": 200})
    for slot in (0, 100_000, 10**9):
        areas = [(user.reading(slot).distance_m / 200) ** 2 for user in users]
        assert max(areas) < 1.001
        assert stats.kstest(areas, "uniform").statistic < 0.08


def test_users_walk_only_between_cells_that_overlap():
    users = channels(12, {"speed_m_per_s": 20}, cells_m=(0, 300, 5000))
    assert {frozenset(cell for _, cell in user.cells(0, 400_000)) for user in users} == {
        frozenset({0, 1}),
        frozenset({2}),
    }


def test_a_driver_is_handed_from_cell_to_cell_and_each_handover_stops_the_link():
    (user,) = channels(1, {"speed_m_per_s": 20, "csi_delay_s": 0, "handover_s": 0.08}, cells_m=(0, 200, 400), **ROAD)
    spells, carried = user.cells(0, 400_000), user.capacity("downlink", 0, 401_000)
    assert {cell for _, cell in spells} == {0, 1, 2}
    assert len(spells) >= 40  # 8 km, past a cell every 200 m
    for (_, before), (slot, after) in pairwise(spells):
        assert (user.reading(slot - 1).cell, user.reading(slot).cell) == (before, after)
        assert not carried[slot : slot + 80].any()
    assert np.count_nonzero(carried[:400_000] == 0) == pytest.approx(80 * (len(spells) - 1), rel=0.1)


def test_a_margin_and_a_wait_each_save_handovers():
    def handovers(margin_db, wait_s):
        radio = {"speed_m_per_s": 10, "handover_margin_db": margin_db, "handover_wait_s": wait_s}
        return len(channels(1, radio, cells_m=(0, 200, 400), **ROAD)[0].cells(0, 10**6))

    assert max(handovers(6, 0), handovers(0, 1)) < 0.8 * handovers(0, 0)


def test_a_blockage_takes_its_loss_from_its_share_of_the_users_in_its_cell():
    event = {"kind": "blockage", "start_s": 1, "duration_s": 2, "loss_db": 25, "share": 0.4, "cell": "b"}
    free, blocked = (channels(300, cells_m=(0, 5000), events=events) for events in ([], [event]))
    losses = {0: [], 1: []}
    for before, after in zip(free, blocked, strict=True):
        lost = [before.reading(s).uplink_snr_db - after.reading(s).uplink_snr_db for s in (999, 1000, 2999, 3000)]
        assert np.round(lost).tolist() in ([0, 0, 0, 0], [0, 25, 25, 0])
        losses[before.reading(0).cell].append(lost[1] > 0)
    assert not any(losses[0])
    assert np.mean(losses[1]) == pytest.approx(0.4, abs=0.1)


def test_a_blockage_gives_the_rates_of_less_power():
    event = {"kind": "blockage", "start_s": 0, "loss_db": 12}
    (blocked,), (weak,) = channels(1, events=[event]), channels(1, {"downlink": {"power_dbm_per_hz": -41}})
    np.testing.assert_allclose(blocked.capacity("downlink", 0, 2000), weak.capacity("downlink", 0, 2000), rtol=1e-4)
    assert blocked.expected("downlink", 500) == pytest.approx(weak.expected("downlink", 500))


@settings(max_examples=25)
@given(
    st.sampled_from(["umi", "inh"]),
    st.sampled_from([0, 1.4, 30, 300]),
    st.sampled_from([0, 0.004, 0.03]),
    st.integers(0, 10**9),
    st.lists(st.integers(1, 5999), max_size=6, unique=True),
)
def test_a_channel_is_one_function_of_time_however_it_is_read(environment, speed, csi_delay_s, first, cuts):
    radio = {"environment": environment, "speed_m_per_s": speed, "csi_delay_s": csi_delay_s, "radius_m": 120}
    whole, pieces = (population(radio, cells_m=(0, 100, 200, 300, 400)).find(7, 0)[1] for _ in range(2))
    expected = whole.capacity("uplink", first, 6030)
    for start, stop in reversed(list(pairwise([0, *sorted(cuts), 6000]))):
        found = pieces.capacity("uplink", first + start, stop - start)
        np.testing.assert_allclose(found, expected[start:stop], rtol=1e-4)
        np.testing.assert_allclose(
            pieces.capacity_at("uplink", first + start, 20), expected[start : start + 20], rtol=1e-4
        )
        assert pieces.cells(first + start, first + stop)[0][1] == whole.reading(first + start).cell


@pytest.mark.parametrize("csi_delay_s", [0, 0.004])
def test_walking_a_transfer_slot_by_slot_ends_where_the_slots_capacities_add_up_to_it(csi_delay_s):
    radio, rng, walked = (
        {"speed_m_per_s": 1.4, "csi_delay_s": csi_delay_s, "radius_m": 120},
        np.random.default_rng(0),
        0,
    )
    for user in range(40):
        channel = population(radio).find(user, 0)[1]
        start, size_bytes = int(rng.integers(10**4 * SLOT)), 10 ** rng.uniform(1, 4)
        if (end := channel.walk("downlink", start, size_bytes, 200)) is not None:
            carried = np.r_[0, channel.capacity("downlink", start // SLOT, 201).cumsum()]
            before, after = np.interp([start, end], (start // SLOT + np.arange(202)) * SLOT, carried)
            assert after - before == pytest.approx(size_bytes, rel=1e-3)
            walked += 1
    assert walked > 25


@settings(max_examples=15)
@given(
    radio=st.fixed_dictionaries(
        {"sectors": st.sampled_from([1, 3]), "interference": st.sampled_from(["constant", "load"])}
    ),
    cells_m=st.sampled_from([(0,), (0, 150, 900), tuple(range(0, 2400, 100))]),
    wanted=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2), st.integers(0, 10**6)), min_size=2, max_size=12),
)
def test_ways_worked_out_together_are_those_worked_out_one_by_one(radio, cells_m, wanted):
    kinds = [{"name": "street"}, {"name": "car", "penetration": "car"}]
    kinds.append({"name": "flat", "penetration": "indoor-low", "floor": {"dist": "choice", "values": [0, 5]}})
    radio |= {"speed_m_per_s": 10, "downlink": {"background_load": 0.5}}

    def seen(together):
        users = population(radio, cells_m, **{"workload.classes": kinds})
        if together:
            users.prepare(
                [SimpleNamespace(user=user, group=group, arrival=slot * SLOT) for user, group, slot in wanted]
            )
        found = [(users.find(user, group)[1], slot) for user, group, slot in wanted]
        return [
            (each.reading(slot), each.cells(slot, slot + 5000), each.sinr_db("downlink", slot)) for each, slot in found
        ]

    assert seen(together=True) == seen(together=False)


def test_fades_change_round_a_user_who_stands_still():
    """Unless the Doppler frequency is stated to be 0."""
    stirred, frozen = (
        channels(1, {"speed_m_per_s": 0} | keys, distance_m=200)[0].capacity("uplink", 0, 16_000)
        for keys in ({}, {"doppler_hz": 0})
    )
    assert len(np.unique(frozen)) == 1
    assert len(np.unique(stirred)) > 1000
