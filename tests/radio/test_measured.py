import gzip
from math import log2

import numpy as np
import pytest

import simulator
from simulator.network.transfer import send
from simulator.radio.measured import MeasuredChannel, read_recording
from simulator.scenario.radio import DIRECTIONS, RadioSettings, Uplink
from tests.builders import scenario
from tests.radio.users import channels, population

MS = 10**9


def written(folder, text, name="channel.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def recording(path, **keys):
    return read_recording(Uplink(trace=str(path), **keys), "radio.uplink")


def from_the_start(path):
    return MeasuredChannel(RadioSettings(), dict.fromkeys(DIRECTIONS, recording(path)), 0.0, 0)


def finish_ms(channel, size_bytes, start_ms=0):
    end, arrived = send(channel, "uplink", size_bytes, start_ms * MS, 10_000 * MS, 1.0)
    assert arrived
    return end / MS


@pytest.mark.parametrize("text", ["1\n1\n2\n6\n", "\ufeff1\r\n 1\r\n\r\n2\r\n6"])
def test_each_mahimahi_line_passes_a_packet_and_the_trace_loops(tmp_path, text):
    channel = from_the_start(written(tmp_path, text, "link.up"))
    assert (channel.capacity("uplink", 1, 12) / 1500).tolist() == [2, 1, 0, 0, 0, 1] * 2


def test_a_mahimahi_link_stalls_in_its_gaps(tmp_path):
    channel = from_the_start(written(tmp_path, "1\n2\n3000\n4000\n"))
    assert finish_ms(channel, 3000, 1) == pytest.approx(3)
    assert finish_ms(channel, 3750, 1) == pytest.approx(3000.5)


@pytest.mark.parametrize(("name", "mbit_per_s"), [("up", 1.9101), ("down", 4.5603)])
def test_a_measured_mahimahi_link_has_its_mean_rate_and_its_longest_gap(shared, name, mbit_per_s):
    path = shared / f"data/channels/ATT-LTE-driving-2016.{name}"
    channel, times_ms = from_the_start(path), np.loadtxt(path, int)
    size_bytes = 5 * 1500 * len(times_ms)
    assert size_bytes * 8 / finish_ms(channel, size_bytes) / 1000 == pytest.approx(mbit_per_s, abs=2e-4)
    gap = np.diff(times_ms).argmax()
    assert finish_ms(channel, 1, int(times_ms[gap]) + 1) == pytest.approx(times_ms[gap + 1], abs=0.01)


@pytest.mark.parametrize(
    "text",
    [
        "time_s,rate_bits_per_s\n10,8000\n10.5,0\n11,16000\n",
        "Drive test\n\nTime_s;Rate_bits_per_s\n10;8000\n10,5;0\n11;16000\n;\n",
    ],
)
def test_rates_hold_until_the_next_row(tmp_path, text):
    carried = from_the_start(written(tmp_path, text)).capacity("downlink", 0, 2000)
    assert carried.tolist() == np.repeat([1, 0, 2, 1], 500).tolist()


BY_PLACE = {"columns": {"time_s": 1, "rate_bits_per_s": 2}, "time_unit": "s", "rate_unit": "kbit/s"}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            "Timestamp,sinr,UL (kbps)\n2027-01-05 10:00:00,3,8\n2027-01-05 10:00:02,4,24",
            {"columns": {"rate_bits_per_s": "UL (kbps)"}},
        ),
        (
            "at,up_Mbit_per_s\n1800000000000,0.008\n1800000002000,0.024",
            {"columns": {"time_s": "at", "rate_bits_per_s": "up_Mbit_per_s"}},
        ),
        ("time_ms,up\n0,1\n2000,3", {"columns": {"rate_bits_per_s": "up"}, "rate_unit": "kB/s"}),
        (
            '{"time_s": 0, "up": {"kbps": 8}}\n{"time_s": 2, "up": {"kbps": 24}}',
            {"columns": {"rate_bits_per_s": "up.kbps"}},
        ),
        ("1.0\t8.0\n3.0\t24.0\n", BY_PLACE),
        ("# On a bus, at dusk\n1.0  8\n3.0 24\n", BY_PLACE),
        ("1,5;8,0\n3,5;24\n", BY_PLACE),
    ],
)
def test_any_log_through_a_mapping(tmp_path, text, keys):
    found = recording(written(tmp_path, text), **keys)
    assert (found.is_snr, found.starts.tolist(), found.period) == (False, [0, 2000], 4000)
    assert found.values == pytest.approx([1, 3])


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("timestamp,up\n2027-01-05,1", {}, r"It has timestamp, up\. .*radio\.uplink\.columns"),
        ("n/a,8\n1,9", BY_PLACE, "line 1: 1 should be a number"),
        ("0 8\n1 9", {}, r"no header.*time_s = 1, rate_bits_per_s = 2"),
        ("0 8\n1 9", BY_PLACE | {"time_unit": None}, r"radio\.uplink\.time_unit"),
        ("0 8\n1 9", BY_PLACE | {"rate_unit": None}, r"radio\.uplink\.rate_unit"),
        ("time_s,up_MBps\n0,1", {"columns": {"rate_bits_per_s": "up_MBps"}}, r"radio\.uplink\.rate_unit"),
        (
            "time_s,up\n0,1",
            {"columns": {"snr_db": "upp"}},
            "columns.snr_db: there is no column 'upp'. Did you mean 'up'",
        ),
        ("time,snr\n1/2/2027 0:00,1\n2/2/2027 0:00,1", {}, r"radio\.uplink\.date_order"),
    ],
)
def test_what_a_log_leaves_open_is_refused_with_its_key(tmp_path, text, keys, message):
    with pytest.raises(simulator.InputError, match=message):
        recording(written(tmp_path, text), **keys)


def test_each_direction_may_take_its_own_column_of_one_file(tmp_path):
    path = str(written(tmp_path, "time_s,uplink_kbps,downlink_kbps\n0,8,80\n"))
    links = {name: {"trace": path, "columns": {"rate_bits_per_s": f"{name}_kbps"}} for name in DIRECTIONS}
    (user,) = channels(1, {"model": "trace"} | links)
    assert [user.capacity(name, 0, 1).item() for name in DIRECTIONS] == pytest.approx([1, 10])


def test_a_table_may_be_gzipped(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"time_s,snr_db\n0,10\n1,-11\n"))
    assert recording(tmp_path / "log.csv.gz").values.tolist() == [10, -11]


def test_an_snr_gives_each_directions_rate(tmp_path):
    channel = from_the_start(written(tmp_path, "time_s,snr_db\n0,10\n1,-11\n"))
    assert channel.capacity("uplink", 999, 2) * 8000 == pytest.approx([0.4 * 1e6 * log2(11), 0])
    assert channel.capacity("downlink", 999, 2) * 8000 == pytest.approx([0.6 * 2e6 * log2(11), 0])


def test_a_gnettrack_log_repeats_skips_and_misses_seconds(tmp_path):
    rows = [("59.58", 4), ("59.58", 8), ("59.59", "-"), ("00.00", 1), ("00.01", 2), ("00.02", 3), ("00.05", 5)]
    text = "".join(f"2020.01.05_{9 if time > '5' else 10:02}.{time},99999,{snr}\n" for time, snr in rows)
    path = written(tmp_path, "Timestamp,DL_bitrate,SNR\n" + text)
    channel = from_the_start(path)
    assert [channel.reading(second * 1000).uplink_snr_db for second in range(8)] == [6, 6, 1, 2, 3, 3, 3, 5]
    assert "no SNR" in recording(path).notes[0]


def test_rows_with_no_value_at_either_end_count_towards_the_loop(tmp_path):
    text = "time_s,snr_db\n" + "".join(f"{second},{snr}\n" for second, snr in enumerate("--37---"))
    channel = from_the_start(written(tmp_path, text))
    assert [channel.reading(second * 1000).uplink_snr_db for second in range(14)] == [3, 3, 3, 7, 7, 7, 7] * 2


@pytest.mark.parametrize("seconds", [(0, 1, 3, 2, 4), (1, 0, 2, 3, 4), (80, 60, 40, 20, 0), (40, 0, 80, 20, 60)])
def test_rows_out_of_order_are_sorted(tmp_path, seconds):
    path = written(tmp_path, "time_s,snr_db\n" + "".join(f"{second},{second}\n" for second in seconds))
    channel = from_the_start(path)
    assert [channel.reading(second * 1000).uplink_snr_db for second in seconds] == list(seconds)
    assert "put in order" in recording(path).notes[0]


def test_each_user_starts_at_its_own_offset_with_both_directions_in_step(tmp_path):
    text = "time_s,snr_db\n" + "".join(f"{second},{second}\n" for second in range(100))
    radio = {"model": "trace"} | {name: {"trace": str(written(tmp_path, text, f"{name}.csv"))} for name in DIRECTIONS}
    readings = [user.reading(0) for user in channels(200, radio)]
    assert all(reading.uplink_snr_db == reading.downlink_snr_db for reading in readings)
    assert len({reading.uplink_snr_db for reading in readings}) > 75  # 200 draws from 100 give 87 on average


@pytest.mark.parametrize(("column", "value", "blocked"), [("snr_db", 20, 50), ("rate_bits_per_s", 1e6, 0)])
def test_a_blockage_lowers_an_snr_and_stops_a_rate(tmp_path, column, value, blocked):
    radio = {"model": "trace", "uplink": {"trace": str(written(tmp_path, f"time_s,{column}\n0,{value}\n"))}}
    (user,) = channels(1, radio, events=[{"kind": "blockage", "start_s": 1, "duration_s": 0.001, "loss_db": 20}])
    before, during, after = user.capacity("uplink", 999, 3)
    assert before == after > during == pytest.approx(blocked)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5\n3\n", "line 2"),
        ("5\n6.5\n", "whole milliseconds"),
        ("0\n0\n", "last some time"),
        ("time_s,snr_db\n", "no rows"),
        ("time_s,power\n0,1\n", "snr_db"),
        ("time_s,snr_db\n0,5\n20,5\n40,5\n0,5\n20,5\n", "line 5: time_s goes back by 40 s"),
        ("time_s,snr_db\n1.81E+09,5\n1.81E+09,6\n", "a spreadsheet has rounded it"),
        ("time_s,snr_db\n0,-\n", "missing"),
        ("time_s,rate_bits_per_s\n0,-5\n", "line 2"),
        ("time_s,snr_db,rate_bits_per_s\n0,1,1\n", "both"),
    ],
)
def test_bad_recordings_are_refused(tmp_path, text, message):
    with pytest.raises(simulator.InputError, match=f"channel.csv.*{message}"):
        recording(written(tmp_path, text))


@pytest.mark.parametrize("policy", ["balance", "fcfs-ad"])
def test_every_public_channel_runs(shared, policy):
    paths = sorted((shared / "data/channels").iterdir())
    assert paths
    for path in paths:
        overrides = {"policy": policy, "radio": {"model": "trace", "uplink": {"trace": str(path)}}}
        result = simulator.run(scenario(overrides | {"workload.arrivals.duration_s": 40}))
        assert result.summary["outcomes"]["on_time"] > 0.8 * result.summary["requests"]
        assert result.requests["uplink_s"].nunique() > 5
        assert "both directions replay it" in " ".join(result.summary["notes"])


@pytest.mark.parametrize(("bandwidth_hz", "warned"), [(2e6, True), (50e6, False)])
def test_a_drive_log_that_carried_more_than_its_snr_gives_is_warned_of(tmp_path, bandwidth_hz, warned):
    """At 0 dB the downlink has 0.6 bits a second for each hertz."""
    rows = [f"2024.03.01_09.00.0{second},0,{kbit_per_s},12" for second, kbit_per_s in enumerate([20000, "-", 39000])]
    (tmp_path / "log.csv").write_text("\n".join(["Timestamp,SNR,DL_bitrate,UL_bitrate", *rows]))
    radio = {"model": "trace", "downlink": {"trace": str(tmp_path / "log.csv"), "bandwidth_hz": bandwidth_hz}}
    warnings = [note for note in population(radio).notes if "the phone carried" in note]
    assert len(warnings) == warned
    assert all(figure in note for note in warnings for figure in ("downlink 1.2 Mbit/s", "carried 29.5", "to 50e6"))
