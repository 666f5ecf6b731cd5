"""Users who follow their own tracks."""

import numpy as np
import pandas as pd
import pytest

import simulator
from simulator.errors import InputError
from tests.builders import scenario, toy_server

DEGREES_PER_M = 180 / np.pi / 6_371_000
DRIVE = "time_s,user,x_m,y_m\n0,car,0,30\n50,car,1000,30\n80,car,1000,30\n"  # 20 m/s, and then it parks


def run(folder, tracks, times_s=(0,), sites="name,x_m,y_m\nwest,0,0\neast,1000,0\n", user="car", tokens=1, keys=None):
    (folder / "tracks.csv").write_text(tracks)
    (folder / "sites.csv").write_text(sites)
    radio = {"model": "fading", "tracks": str(folder / "tracks.csv")}
    loaded = scenario({"server": toy_server(), "radio": radio, "network.topology": folder / "sites.csv"} | (keys or {}))
    rows = pd.DataFrame({"arrival_s": times_s, "input_tokens": 1, "output_tokens": tokens, "user": user})
    return simulator.run(loaded, "fcfs-ad", requests=rows if len(times_s) else None).requests


def test_a_user_is_where_its_track_says_and_a_parked_one_keeps_its_shadowing(tmp_path):
    requests = run(tmp_path, DRIVE, [0, 2.5, 45, 55, 70, 500])
    assert requests["cell"].tolist() == ["west"] * 2 + ["east"] * 4
    assert requests["distance_m"].tolist() == pytest.approx(np.hypot([0, 50, 100, 0, 0, 0], 30), abs=1.5)
    assert requests["uplink_snr_db"][3:].nunique() == 1
    assert requests["uplink_snr_db"][:4].nunique() == 4


def test_a_stream_is_handed_over_on_the_way(tmp_path):
    request = run(tmp_path, DRIVE, [5], tokens=4000).iloc[0]
    assert request["outcome"] == "on_time"
    assert request["handovers"] % 2 == 1
    assert request["longest_gap_s"] >= 0.05  # a handover's pause


@pytest.mark.parametrize("latitude", [0, -37.8])
def test_a_gps_log_with_dates_gives_the_same_distances(tmp_path, latitude):
    east, north = 1000 * DEGREES_PER_M / np.cos(np.radians(latitude)), latitude + 30 * DEGREES_PER_M
    sites = f"name,longitude,latitude\nwest,145,{latitude}\neast,{145 + east},{latitude}\n"
    log = f"Time,Lat,Lon\n2026-03-01T14:00:50Z,{north},{145 + east}\n2026-03-01T14:00:00Z,{north},145\n"
    requests = run(tmp_path, log, [2.5, 45], sites, user=0)
    assert requests["distance_m"].tolist() == pytest.approx(np.hypot([50, 100], 30), abs=1.5)


def test_dated_tracks_keep_a_dated_traces_clock(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("arrival_s,input_tokens,output_tokens\n2026-03-01 14:00:45,1,1\n")
    log = "time,user,x_m,y_m\n2026-03-01 14:00:00,car,0,30\n2026-03-01 14:00:50,car,1000,30\n"
    request = run(tmp_path, log, [], keys={"workload.trace.path": trace}).iloc[0]
    assert (request["user"], request["distance_m"]) == ("car", pytest.approx(np.hypot(100, 30), abs=1.5))


def test_sumos_vehicles_send_while_they_are_on_the_road_and_a_session_keeps_its_user(tmp_path):
    fcd = "timestep_time;vehicle_id;vehicle_x;vehicle_y\n0.00;veh0;0;9\n4.00;veh0;40;9\n4.50;;;\n"
    fcd += "5;veh1;990;9\n10;veh1;990;9\n"
    keys = {"workload.arrivals": {"rate_per_s": 5, "duration_s": 10}, "workload.classes": [{"turns": 2, "think_s": 3}]}
    requests = run(tmp_path, fcd, [], keys=keys)
    opening = requests[requests["turn"] == 0]
    assert set(opening["user"][opening["arrival_s"] < 4]) == {"veh0"}
    assert set(opening["user"][opening["arrival_s"] > 5]) == {"veh1"}
    assert (requests.groupby("session")["user"].nunique() == 1).all()


def test_columns_can_be_named_after_the_path_and_a_saved_run_repeats(cli, tmp_path):
    (path := tmp_path / "own.csv").write_text("t,who,east,north\n0,a,10,0\n9000,a,100,0\n")
    names = '{time_s="t",user="who",x_m="east",y_m="north"}'
    keys = [f"radio.tracks={path}", f"radio.tracks.columns={names}", "radio.tracks.time_unit=ms"]
    flags = [part for key in [*keys, "workload.arrivals.duration_s=2"] for part in ("--set", key)]
    assert cli("run", *flags, "--policy", "fcfs-ad", "--no-report", "--out", "first").code == 0
    assert cli("run", "first/scenario.toml", "--no-report", "--out", "second").code == 0
    first, second = (pd.read_csv(f"{name}/requests.csv") for name in ("first", "second"))
    pd.testing.assert_frame_equal(first, second)
    assert first["distance_m"].tolist() == pytest.approx(10 + 10 * first["arrival_s"], abs=1.5)


@pytest.mark.parametrize(
    ("tracks", "message"),
    [
        (DRIVE + "81,car,,30\n", "line 5: x_m should be a number"),
        (DRIVE + "81,car,far,30\n", "line 5: x_m should be a number"),
        (DRIVE + "81,,5,30\n", "line 5: user is empty"),
        (DRIVE + "81,car,9000,30\n", "line 5: user 'car' moves 8,000 m in 1 s from line 4"),
        (DRIVE + "80,car,0,30\n", "line 5: user 'car' moves 1,000 m in 0 s"),
        ("time_s,user,lat,lon\n0,car,95,3\n", "line 2: lat should be a number from -90 to 90"),
        ("time_s,user,lat,lon\n0,car,45,3\n", "in degrees, and the cells' are in metres"),
        ("time_s,user,x_m,y_m\n", "has no rows|is empty"),
        ("time_s,user,a,b\n0,car,1,2\n", "radio.tracks.columns"),
    ],
)
def test_bad_rows_are_named(tmp_path, tracks, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, tracks)
