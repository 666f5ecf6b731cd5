"""Several files as one trace, and the trace's own clock."""

import json
from pathlib import Path

import pytest

import simulator
from simulator.errors import InputError
from simulator.scenario.workload import TraceSettings
from simulator.tables import rows
from simulator.workload.trace import read_trace
from tests.workload.files import listed

NATIVE = "arrival_s,input_tokens,output_tokens\n"
VIDUR = "arrived_at,num_prefill_tokens,num_decode_tokens\n"
NOON = 1_800_014_400  # 2027-01-15 12:00 UTC
DAY = NATIVE + "2027-01-15 13:59:58+02:00,1,1\n2027-01-15 14:00:03+02:00,2,1\n2027-01-16 14:00:05+02:00,3,1\n"


@pytest.fixture
def merged(tmp_path):
    def call(*texts, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return read_trace(TraceSettings(path=list(map(str, paths)), **options))

    return call


@pytest.mark.parametrize("block", [1, 2**17])
def test_files_with_dates_merge_on_them_and_others_from_0(merged, monkeypatch, block):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", block)
    unix = NATIVE + f"{NOON + 9},5,1\n{NOON - 2.5},4,1\n"
    trace = merged(DAY, unix, VIDUR + "70,6,1\n71,7,1\n", NATIVE + "3,8,1\n", duration_s=60)
    assert listed(trace, "arrival_s", "input_tokens") == [[0, 0, 0.5, 1, 3, 5.5, 11.5], [4, 6, 1, 7, 8, 2, 5]]
    assert (trace.format, trace.clock_start) == ("native, vidur", "2027-01-15T11:59:57.500000+00:00")


def test_parts_of_a_log_share_their_sessions_and_other_files_do_not(merged):
    header = "arrival_s,input_tokens,output_tokens,session,hash_ids\n"
    parts = merged(header + f"{NOON},5,1,a,7\n", header + f"{NOON + 1},9,1,a,7\n")
    assert listed(parts, "session", "hash_ids") == [[0, 0], [(7,), (7,)]]
    apart = merged(header + "0,5,1,a,7\n2,9,1,a,7\n", header + "1,9,1,a,7\n")
    sessions, ids = listed(apart, "session", "hash_ids")
    assert (sessions, ids[0] == ids[2] != ids[1]) == ([0, 1, 0], True)


@pytest.mark.parametrize(
    ("other", "message"),
    [(NATIVE + "2027-01-15 12:00,1,1", "have no time zone"), ("input_tokens,output_tokens\n1,1", "has no times")],
)
def test_files_that_cannot_be_merged(merged, other, message):
    with pytest.raises(InputError, match=rf"1\.csv: .*{message}"):
        merged(DAY, other)


def test_trace_may_be_repeated_and_the_saved_scenario_has_every_file(cli):
    Path("a.csv").write_text(NATIVE + "0,1,1\n2,3,1\n")
    Path("b.csv").write_text(NATIVE + "1,2,1\n")
    assert cli("run", "measured", "--trace", "a.csv", "--trace", "b.csv", "--out", "out", "--no-report").code == 0
    assert simulator.run(simulator.load("out/scenario.toml")).requests["input_tokens"].tolist() == [1, 2, 3]
    assert json.loads(cli("trace", "info", "a.csv", "b.csv", "--json").out)["requests"] == 3
    Path("b.csv").write_text(NATIVE + "1,9,1\n")
    assert "b.csv has changed" in cli("run", "out/scenario.toml").err


@pytest.mark.parametrize(
    ("start", "times", "clock_start"),
    [
        ("14:00", [3, 86405], "2027-01-15T14:00:00+02:00"),
        ("14:00:00", [3, 86405], "2027-01-15T14:00:00+02:00"),
        ("2:00 PM", [3, 86405], "2027-01-15T14:00:00+02:00"),
        ("2027-01-16T14:00:00", [5], "2027-01-16T14:00:00+02:00"),
        ("16.01.2027 14:00", [5], "2027-01-16T14:00:00+02:00"),
        ("2027-01-16T12:00:01Z", [4], "2027-01-16T12:00:01+00:00"),
        ("2027-01-16", [50405], "2027-01-16T00:00:00+02:00"),
    ],
)
def test_a_window_opens_at_a_date_or_a_time_of_day(cli, start, times, clock_start):
    Path("day.csv").write_text(DAY)
    settings = "--set", "workload.trace.start_s=1", "--set", f"workload.trace.start={start}"
    assert cli("run", "measured", "--trace", "day.csv", *settings[2:], "--out", "out", "--no-report").code == 0
    result = simulator.run(simulator.load("out/scenario.toml"))
    assert (result.requests["arrival_s"].tolist(), result.summary["clock_start"]) == (times, clock_start)
    assert "keep one" in cli("run", "measured", "--trace", "day.csv", *settings).err


def test_second_0_is_where_the_window_opens(read):
    assert read(DAY, start_s=2).clock_start == "2027-01-15T14:00:00+02:00"
    assert read(DAY.replace("+02:00", "")).clock_start == "2027-01-15T13:59:58"
    assert read(NATIVE + "5,1,1").clock_start is None


@pytest.mark.parametrize(
    ("text", "start", "message"),
    [
        (NATIVE + "5,1,1", "14:00", "has no dates"),
        (DAY, "teatime", "is not a date and time"),
        (DAY, "01/02/2027 14:00", "does not tell the day from the month"),
        (DAY.replace("+02:00", ""), "14:00Z", "has a time zone"),
        (DAY, "2027-02-01", "Its last comes at 2027-01-16 14:00:05"),
    ],
)
def test_a_start_that_cannot_be_found(read, text, start, message):
    with pytest.raises(InputError, match=message):
        read(text, start=start)
