"""Each network scenario shows what its question asks about, under a static and a continuous policy."""

import pytest

import simulator

pytestmark = pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad"])


def run(name, policy, duration_s, **overrides):
    requests = simulator.run(
        simulator.load(name, {"workload.arrivals.duration_s": duration_s} | overrides), policy
    ).requests
    return requests.assign(ok=requests["outcome"] == "on_time")


def between(requests, start_s, stop_s):
    return requests[requests["arrival_s"].between(start_s, stop_s)]


def on_time(requests):
    return requests.groupby("class", observed=True)["ok"].mean()


@pytest.mark.slow
def test_rush_hour_overloads_the_gpu_at_its_peak(policy):
    requests = run("rush-hour", policy, 320)
    assert between(requests, 0, 70)["ok"].mean() > 0.9 > 0.7 > between(requests, 280, 320)["ok"].mean()
    assert requests["miss_cause"].mode()[0] == "compute"


@pytest.mark.slow
def test_the_stadiums_cell_gives_way_and_the_streets_do_not(policy):
    requests = run("stadium", policy, 70)
    assert on_time(between(requests, 0, 55))["fan"] > 0.95 > 0.5 > on_time(between(requests, 66, 70))["fan"]
    assert requests["ok"][requests["cell"] != "stadium"].mean() > 0.95
    assert requests["miss_cause"].mode()[0] == "radio"
    assert (requests["radio_cause"].dropna() == "crowding").mean() > 0.9


@pytest.mark.slow
def test_stale_channel_state_costs_drivers_and_spares_walkers(policy):
    stale, fresh = run("drive", policy, 150), run("drive", policy, 150, **{"radio.csi_delay_s": 0})
    lost = on_time(fresh) - on_time(stale)
    assert lost["driving"] > 0.05 > lost["walking"]
    assert stale["handovers"][stale["class"] == "driving"].sum() > 5


def test_the_camera_is_limited_by_its_uplink(policy):
    requests = run("camera", policy, 200)
    shares = on_time(requests)
    assert shares["near"] > 0.95 > 0.8 > shares["cell-edge"]
    assert (requests["miss_cause"].dropna() == "radio").mean() > 0.9
    assert set(requests["radio_cause"].dropna()) == {"signal"}


@pytest.mark.slow
def test_the_cloud_covers_for_the_metros_lost_server(policy):
    requests = run("metro-outage", policy, 55, **{"prediction.source": "truth"})
    before, during = between(requests, 0, 36), between(requests, 43, 55)
    assert "north" not in set(during["server"])
    assert (during["server"] == "cloud").mean() > (before["server"] == "cloud").mean() + 0.1
    assert during["ok"].mean() > 0.9
    assert (between(requests, 36, 40)["miss_cause"] == "outage").any()
