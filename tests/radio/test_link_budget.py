"""Frames, grants, power, walls and antennas, against figures worked out by hand, and 3GPP's calibration."""

from math import log2, log10

import numpy as np
import pytest

from benchmarks.radio_calibration import drop, errors_db
from simulator.errors import InputError
from simulator.network.hexagonal import hexagonal
from simulator.radio.antenna import Element, column_gain_db
from simulator.radio.mobility import Area
from simulator.radio.penetration import wall_loss_db
from tests.builders import replay, scenario
from tests.network.rig import Scripted, send
from tests.radio.users import channels, population

STILL = {"speed_m_per_s": 0, "csi_delay_s": 0}
UPLINK_BUDGET_DB = -50 + 8 + 174 - 5


@pytest.mark.parametrize("environment", ["uma", "umi"])
def test_large_scale_calibration(environment):
    """With so few users a tail's own error is about 0.7 dB. benchmarks/radio_calibration.py takes 20,000."""
    assert np.abs(list(errors_db(environment, drop(environment, 1000)).values())).max() < 2


@pytest.mark.parametrize("access", ["shared", "dedicated"])
def test_a_direction_has_only_its_part_of_the_frame(access):
    links = {"uplink": {"time_share": 0.25, "background_load": 0.5}, "downlink": {"time_share": 0.75}}
    ends, _ = send([(0, 100, Scripted([1]))], access=access, **links)
    assert ends == pytest.approx([800], abs=0.01)


def test_a_device_waits_for_its_turn_to_ask_and_then_for_its_grant():
    jobs = [(7, 0, Scripted([1]))] * 200
    waits = np.array(send(jobs, uplink={"request_period_s": 0.02, "grant_delay_s": 0.004})[0]) - 7
    assert np.sort(waits) == pytest.approx(np.linspace(4, 24, 200), abs=0.3)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"radio.uplink.time_share": 0.4, "radio.downlink.time_share": 0.7}, "uplink.time_share.*downlink.time_share"),
        ({"radio.uplink.time_share": 0}, "uplink.time_share"),
        ({"radio.sectors": 2}, "radio.sectors"),
        ({"radio.environment": "inh", "workload.classes": [{"penetration": "car"}]}, r"classes\[0\].penetration"),
        ({"radio.environment": "rma", "workload.classes": [{"floor": 2}]}, r"classes\[0\].floor"),
    ],
)
def test_impossible_settings_are_refused_by_name(tmp_path, overrides, named):
    with pytest.raises(InputError, match=named):
        replay(tmp_path, [(0, 1, 1)], {"radio.model": "fading"} | overrides)


def test_one_share_alone_or_a_band_each_way_is_no_conflict():
    assert scenario({"radio.uplink.time_share": 0.3}).radio.downlink.frame_share == 1
    assert scenario({"radio.uplink.time_share": 1, "radio.downlink.time_share": 1}).radio.uplink.frame_share == 1


def paired(distance_m, uplink):
    """One user, with and without those keys."""
    return [channels(1, STILL | {"uplink": keys}, distance_m=distance_m)[0] for keys in (uplink, {})]


def test_a_handsets_cap_spreads_its_power_over_the_band():
    """-50 dBm/Hz over 100 MHz would be 30 dBm."""
    capped, free = paired(100, {"bandwidth_hz": 100e6})
    assert capped.reading(0).uplink_snr_db == pytest.approx(free.reading(0).uplink_snr_db - 7)


@pytest.mark.parametrize("distance_m", [20, 100, 400, 2000])
def test_fractional_power_control(distance_m):
    """P = min(Pmax, P0 + 10 log10(blocks) + alpha x loss), with twenty blocks of 180 kHz."""
    controlled, free = paired(distance_m, {"bandwidth_hz": 3.6e6, "max_power_dbm": 23, "p0_dbm": -80})
    loss_db = UPLINK_BUDGET_DB - 8 - free.reading(0).uplink_snr_db
    power_dbm = min(23, -80 + 10 * log10(20) + 0.8 * loss_db)
    assert controlled.reading(0).uplink_snr_db == pytest.approx(power_dbm - loss_db + 174 - 5 - 10 * log10(3.6e6))


@pytest.mark.parametrize("users", [1, 2, 4])
def test_capped_devices_split_the_band_and_each_puts_all_its_power_into_its_part(users):
    uplink = {"bandwidth_hz": 4e6, "power_dbm_per_hz": 0, "max_power_dbm": 0}
    (user,) = channels(1, STILL | {"uplink": uplink, "doppler_hz": 0}, distance_m=100)
    whole_snr = 2 ** (user.capacity("uplink", 0, 1).item() * 8000 / (0.4 * 4e6)) - 1
    assert 1 < whole_snr < 30
    bits_per_s = 0.4 * 4e6 / users * log2(1 + users * whole_snr)
    ends_ms, _ = send([(0, 1e5, user)] * users, uplink=uplink)
    assert ends_ms == pytest.approx([8e8 / bits_per_s] * users, rel=1e-4)


def test_a_distant_device_sends_in_a_narrow_band_however_wide_the_cells_is():
    def mean_bytes(bandwidth_hz):
        uplink = {"bandwidth_hz": bandwidth_hz, "power_dbm_per_hz": 0, "max_power_dbm": 23}
        return channels(1, {"uplink": uplink}, distance_m=900)[0].capacity("uplink", 0, 3000).mean()

    assert mean_bytes(400e6) == pytest.approx(mean_bytes(100e6), rel=1e-3)
    assert mean_bytes(400e6) > 0


def test_walls_lose_what_the_standards_materials_give():
    assert [wall_loss_db(kind, 3.5e9) for kind in ("indoor-low", "indoor-high")] == pytest.approx(
        [12.7, 26.8], abs=0.06
    )


@pytest.mark.parametrize(
    ("kind", "mean_db", "spread_db"),
    [("car", 9, 5), ("indoor-low", 12.7 + 25 / 6, 5.36), ("indoor-high", 26.8 + 25 / 6, 7.18)],
)
def test_a_class_loses_its_penetration_against_the_same_users_outdoors(kind, mean_db, spread_db):
    """The lesser of two uniform(0, 25 m) has the mean 25/3 m and the spread 5.89 m. Shadowing is 7 dB for 7.82."""
    users = population(**{"workload.classes": [{"name": "out"}, {"name": "in", "penetration": kind}]})
    outside, inside = (np.array([users.find(user, group)[1].reading(0) for user in range(300)]) for group in (0, 1))
    assert inside[:, 1].tolist() == outside[:, 1].tolist()
    lost_db = outside[:, 2] - inside[:, 2]
    assert lost_db.mean() == pytest.approx(mean_db, abs=1)
    assert lost_db.std() == pytest.approx(spread_db, rel=0.15)


def test_an_element_is_3_db_down_at_half_its_beamwidth_and_30_db_down_behind():
    azimuths = np.radians([[30, 62.5, -2.5, 210, 150, -90]]).astype(np.float32)
    first, second, third = Element().sector_gains_db(azimuths, np.zeros_like(azimuths))[0]
    assert first[:4] == pytest.approx([0, -3, -3, -30], abs=1e-4)
    assert [second[4], third[5]] == pytest.approx([0, 0], abs=1e-4)


def test_a_column_is_the_sum_of_its_elements_waves():
    dips = np.radians([-20, 0, 5, 12, 30, 80])
    waves = np.exp(1j * np.pi * np.outer(np.sin(dips) - np.sin(np.radians(12)), np.arange(10))).sum(axis=1)
    assert column_gain_db(dips, 10, 12) == pytest.approx(10 * np.log10(abs(waves) ** 2 / 10))


def test_a_user_who_circles_a_mast_passes_through_its_three_sectors():
    (user,) = channels(1, {"sectors": 3, "speed_m_per_s": 10}, cells_m=(0,), distance_m=100)
    laps = user.cells(0, 2 * 62_832)
    assert [(after - before) % 3 for (_, before), (_, after) in zip(laps, laps[1:], strict=False)] == [1] * 6  # noqa: RUF007
    assert {site for _, site in user.sites(0, 62_832)} == {0}


def test_a_hexagonal_layouts_sites_each_have_neighbours_at_the_distance():
    sites = np.array([complex(node.x, node.y) for node in hexagonal(2, 500)[0] if node.kind == "cell"])
    apart_m = np.abs(sites - sites[:, None])
    assert sorted((apart_m < 500.01).sum(axis=1) - 1) == [3] * 6 + [4] * 6 + [6] * 7
    assert np.sort(apart_m)[:, 1] == pytest.approx(500)


def test_points_on_the_globe_keep_their_bearings():
    longitude, latitude = np.radians([[145, 145.01, 145], [-38, -38, -37.99]])
    points_m = (
        6_371_000 * np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    assert Area(np.array([0]), points_m).flatten(points_m) == pytest.approx(
        [0, 1112 * np.cos(latitude[0]), 1112j], abs=0.2
    )
