"""Formats, mappings, windows and pace."""

import gzip
import json
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.errors import InputError
from simulator.scenario.workload import TraceSettings
from simulator.tables import rows
from simulator.workload.info import trace_info
from simulator.workload.trace import read_trace
from tests.workload.files import lines

NATIVE = "arrival_s,input_tokens,output_tokens\n"
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
PREFIXES = "hash_ids", "block_tokens"


def mooncake(*times, **more):
    pairs = zip(times, (10, 30), (20, 40), strict=True)
    return lines(*({"timestamp": at, "input_length": a, "output_length": b} | more for at, a, b in pairs))


# Two requests 1.5 s apart, of 10 and 30 tokens in and 20 and 40 out.
FORMATS = [
    ("native", NATIVE + "0,10,20\n1.5,30,40"),
    ("native", NATIVE + "1700000000.123,10,20\n1700000001.623,30,40"),
    ("azure", AZURE + "2023-11-16 23:59:59.6805900,10,20\n2023-11-17 00:00:01.1805900,30,40"),
    ("azure", AZURE + "2024-05-12 00:00:00+00:00,10,20\n2024-05-12 00:00:01.500000+00:00,30,40"),
    ("burstgpt", "Timestamp,Model,Request tokens,Response tokens\n19440110.0,A,10,20\n19440111.5,A,30,40"),
    ("mooncake", mooncake(1000, 2500, hash_ids=[1])),
    ("qwen-bailian", mooncake(0.25, 1.75, hash_ids=[1], chat_id=1)),
    ("vidur", "arrived_at,num_prefill_tokens,num_decode_tokens\n2.5e-01,10,20\n1.75,30,40"),
    ("splitwise", "request_id,arrival_timestamp,batch_size,prompt_size,token_size\n0,1,1,10,20\n1,2.5,1,30,40"),
    (
        "llmservingsim",
        lines(
            {"input_toks": 10, "output_toks": 20, "arrival_time_ns": 7},
            {"input_toks": 30, "output_toks": 40, "arrival_time_ns": 1_500_000_007},
        ),
    ),
]


@pytest.mark.parametrize(("name", "text"), FORMATS, ids=[name for name, _ in FORMATS])
def test_formats_are_known_by_their_columns(read, name, text):
    trace = read(text)
    assert (trace.format, trace.notes) == (name, [])
    assert {key: values.tolist() for key, values in trace.columns.items() if key not in (*PREFIXES, "model")} == {
        "arrival_s": [0, 1.5], "input_tokens": [10, 30], "output_tokens": [20, 40],
    }  # fmt: skip


PUBLIC = {
    "azure-2023-conv.csv": (19366, 3501.721937, 22361870, 4088665),
    "azure-2024-conv.csv": (10, 604799.994297, 12767, 856),
    "azure-2025-multimodal.csv": (10, 604799.695, 12859, 1395),
    "burstgpt-1.csv": (3, 113, 1976, 524),
    "burstgpt-3.csv": (4, 144, 3656, 776),
    "mooncake-conversation.jsonl": (3000, 987, 40550180, 1048832),
    "qwen-bailian.jsonl": (24, 28.019, 35220, 7893),
    "vidur-conv.csv": (2000, 424.259457, 2209565, 529807),
    "vidur-lengths-only.csv": (1000, None, 2566947, 297499),
    "splitwise.csv": (3, 3, 8192, 56),
    "llmservingsim.jsonl": (10, 0.980043269, 120, 591),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_totals_of_the_public_traces(shared, tmp_path, name):
    path, zipped = shared / "data" / "traces" / name, tmp_path / f"{name}.gz"
    zipped.write_bytes(gzip.compress(path.read_bytes(), 1))
    info = trace_info(path)
    assert tuple(info[key] for key in ("requests", "span_s", "input_tokens", "output_tokens")) == PUBLIC[name]
    assert trace_info(zipped) == info


def test_vllm_benchmark_with_a_failed_request(read):
    run = {
        "completed": 2, "total_input_tokens": 40, "input_lens": [30, 99, 10], "output_lens": [3, 0, 1],
        "start_times": [5001.5, 0.0, 5000.0], "ttfts": [0.5, 0.0, 0.25], "itls": [[0.125, 0.25], [], []],
        "generated_texts": ["a", "", "b"], "errors": ["", "refused", ""],
    }  # fmt: skip
    trace = read(json.dumps(run))
    assert (trace.format, trace.skipped) == ("vllm-bench", 1)
    assert {key: values.tolist() for key, values in trace.columns.items()} == {
        "arrival_s": [0, 1.5], "input_tokens": [10, 30], "output_tokens": [1, 3],
        "measured_ttft_s": [0.25, 0.5], "measured_latency_s": [0.25, 0.875],
    }  # fmt: skip
    assert read(json.dumps({key: run[key] for key in run if key != "start_times"})).time_unit is None
    with pytest.raises(InputError, match="--save-detailed"):
        read(json.dumps({"completed": 2, "total_input_tokens": 40}))


def test_images_become_attachments(read):
    text = "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n2024-10-15T12:00:00Z,0,1,1\n2024-10-15T12:00:01Z,3,1,1"
    trace = read(text, image_bytes=1000)
    assert trace.columns["attachment_bytes"].tolist() == [0, 3000]
    assert "1,000 bytes" in trace.notes[0]


def test_failed_requests_are_skipped_and_counted_and_other_bad_rows_are_errors(read):
    trace = read("Timestamp,Request tokens,Response tokens\n1,0,0\n5,10,20\n6,7,0\n8,30,40")
    assert (trace.skipped, trace.columns["arrival_s"].tolist()) == (2, [0, 3])
    assert "2 rows of the trace have no output tokens" in trace.notes[0]
    with pytest.raises(InputError, match="line 3: input_tokens should be a whole number from 1"):
        read(NATIVE + "0,5,0\n1,0,5")


LOG = {"input_tokens": "in", "output_tokens": "out"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("at,in,out\n1700000000123,10,20\n1700000001623,30,40", {"arrival_s": "at", "time_unit": "ms"}),
        ("sentMs,in,out\n0,10,20\n1500,30,40", {"arrival_s": "sentMs"}),
        ("at,in,out\n16 Nov 2023 1:00:00,10,20\n16 Nov 2023 1:00:01.5,30,40", {"arrival_s": "at"}),
        ("at,in,out\n0,10,20\n0.025,30,40", {"arrival_s": "at", "time_unit": "min"}),
        ("arrival_s,in,out\n0,10,20\n1.5,30,40", {}),
        # Stamped at completion, and so out of order.
        (
            "end,took_ms,in,out\n2024-01-01 00:00:02,500,30,40\n2024-01-01 00:00:09,9000,10,20",
            {"completion_s": "end", "measured_latency_s": "took_ms"},
        ),
        (
            "end,took,in,out\n1700000002,500,30,40\n1700000009,9000,10,20",
            {"completion_s": "end", "measured_latency_s": "took", "time_unit": "s", "duration_unit": "ms"},
        ),
    ],
)
def test_any_log_through_a_mapping(read, text, options):
    units = {key: value for key, value in options.items() if key.endswith("_unit")}
    trace = read(text, columns=LOG | {key: options[key] for key in options.keys() - units}, **units)
    assert trace.columns["arrival_s"].tolist() == [0, 1.5]
    assert trace.columns["input_tokens"].tolist() == [10, 30]


@pytest.mark.parametrize(
    ("text", "options", "key", "value", "times"),
    [
        (AZURE + "1/2/2024 0:00,1,1\n2/2/2024 0:00,1,1", {}, "date_order", "dmy", [0, 86400]),
        (AZURE + "1/2/2024 0:00,1,1\n2/2/2024 0:00,1,1", {}, "date_order", "mdy", [0, 31 * 86400]),
        (AZURE + "45246.25,1,1\n45246.5,1,1", {}, "time_unit", "d", [0, 21600]),
        ("t,in,out\n5,1,1\n7,1,1", {"columns": LOG | {"arrival_s": "t"}}, "time_unit", "us", [0, 2e-6]),
        ("arrival_s;input_tokens;output_tokens\n950;1;1\n1.234;1;1", {}, "decimal", ",", [950, 1234]),
        ("arrival_s;input_tokens;output_tokens\n950;1;1\n1.234;1;1", {}, "decimal", ".", [1.234, 950]),
        ("arival_s,input_tokens,output_tokens\n4,1,1\n5,1,1", {}, "columns", {"arrival_s": "arival_s"}, [0, 1]),
        (
            "end_s,took,in,out\n5,1,1,1\n9,2,1,1",
            {"columns": LOG | {"completion_s": "end_s", "measured_latency_s": "took"}},
            "duration_unit", "s", [0, 3],
        ),
    ],
)  # fmt: skip
def test_what_is_ambiguous_is_refused_with_the_key_that_settles_it(read, text, options, key, value, times):
    with pytest.raises(InputError, match=f"workload.trace.{key}"):
        read(text, **options)
    assert read(text, **options, **{key: value}).columns["arrival_s"].tolist() == times


def test_a_late_row_settles_the_dates_of_early_ones(read, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 50)
    text = AZURE + "".join(f"2/{day}/2024 0:00,1,1\n" for day in range(1, 14))
    assert read(text).columns["arrival_s"].tolist() == [day * 86400 for day in range(13)]


def test_a_key_that_first_appears_late_is_read(read, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 50)
    plain = {"arrival_s": 0, "input_tokens": 1, "output_tokens": 1}
    columns = read(lines(plain, plain, plain | {"deadline_s": 2, "user": "x"})).columns
    np.testing.assert_equal(columns["deadline_s"], [np.nan, np.nan, 2])
    assert columns["user"].tolist() == ["", "", "x"]


def test_what_is_assumed_or_passed_over_is_said(read):
    assert "read as ms" in read(mooncake(0, 1500)).notes[0]
    assert read(mooncake(0, 1.5), time_unit="s").notes == []
    text = "arrival_s,input_tokens,output_tokens,deadline_ms\n0,1,1,250"
    assert 'columns.deadline_s = "deadline_ms"' in read(text).notes[0]
    assert read(text, columns={"deadline_s": "deadline_ms"}).columns["deadline_s"].tolist() == [0.25]
    assert read("time,input_tokens,output_tokens\n1,1,1", columns={"arrival_s": ""}).time_unit is None


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2", {}, "not a known format of trace. It has a, b. Name its columns in workload.trace.columns"),
        ("TIMESTAMP,ContextTokens\n1,2", {}, "For the azure format it lacks GeneratedTokens"),
        ("at,in,out\n1,1,1", {"columns": LOG | {"arrival_s": "att"}}, "no column 'att'. Did you mean 'at'?"),
        ("at,in,out\n1,1,1", {"columns": LOG | {"completion_s": "at"}}, "columns.measured_latency_s"),
        ("", {}, "is empty"),
        (NATIVE, {}, "has no requests"),
        (NATIVE + "0,1,0", {}, "has no requests. 1 row of the trace has no output"),
        (NATIVE + "0,1,1\n-1,1,1", {}, "line 3: arrival_s should be a number of at least 0"),
        (NATIVE + "0,1,1\n1e300,1,1", {}, "line 3: arrival_s should be within"),
        (NATIVE + "0,1,10000001", {}, "line 2: output_tokens should be a whole number from 0 to 10,000,000"),
        ("arrival_s,input_tokens,output_tokens,cached_tokens\n0,5,1,6", {}, "no more than input_tokens"),
        ("arrival_s,input_tokens,output_tokens,acceptance\n0,5,1,70", {}, "acceptance should be a number from 0 to 1"),
        (NATIVE + "0,1,1\n9,1,1", {"start_s": 10}, "Its last comes 9.000 s after its start"),
        (NATIVE + "3,1,1\n3,1,1", {"rate_per_s": 1}, "no rate to rescale"),
        (NATIVE + "0,1,1\n9999,1,1", {"speed": 1e-6}, "longer than the limit"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(InputError) as refusal:
        read(text, **options)
    assert message in str(refusal.value)


def test_too_many_requests_need_a_window(tmp_path):
    (tmp_path / "t.csv").write_text(NATIVE + "".join(f"{second},1,1\n" for second in range(11)))
    with pytest.raises(InputError, match=r"limit of 10 rows\. Take a window"):
        read_trace(TraceSettings(path=str(tmp_path / "t.csv")), limit=10)
    assert len(read_trace(TraceSettings(path=str(tmp_path / "t.csv"), start_s=1), limit=10).columns["arrival_s"]) == 10


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_far_past_the_limit_is_refused_before_its_rows_are_read(tmp_path, pack):
    (tmp_path / "t.csv").write_bytes(pack((NATIVE + "0,bad,1\n" * 200).encode()))
    with pytest.raises(InputError, match="limit of 10 rows"):
        read_trace(TraceSettings(path=str(tmp_path / "t.csv")), limit=10)
    with pytest.raises(InputError, match="not 'bad'"):
        read_trace(TraceSettings(path=str(tmp_path / "t.csv")), limit=200)


def test_what_a_spreadsheet_may_have_done_is_said(read):
    lengths = "input_tokens,output_tokens\n10,1\n20,2\n40,3\n"
    assert "row of totals" in read(lengths + "70,6").notes[0]
    assert read(lengths + "70,5").notes == []
    bunched = AZURE + "11/16/2023 18:15,1,1\n11/16/2023 18:15,1,1\n11/16/2023 18:16"
    assert "whole minutes" in read(bunched + ",1,1").notes[0]
    assert read(bunched + ":01,1,1").notes == []


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (mooncake(10, 11.5), "s"),
        (mooncake(1_800_000_000, 1_800_000_001.5, hash_ids=[1]), "s"),
        (mooncake("10", "11.5", hash_ids={"system": [1]}), "s"),
        (NATIVE + "1800000000000,10,20\n1800000001500,30,40", "ms"),
        (mooncake(0, 1.5, input_length=64, hash_ids=[1, 2, 3, 4]), "s"),
    ],
    ids=["fractions", "Unix seconds", "other ids", "Unix milliseconds", "other blocks"],
)  # fmt: skip
def test_times_that_may_not_be_in_the_formats_unit_are_asked_about(read, text, unit):
    with pytest.raises(InputError, match=r"unknown unit\. .+ Set workload\.trace\.time_unit"):
        read(text)
    assert read(text, time_unit=unit).columns["arrival_s"].tolist() == [0, 1.5]


@pytest.mark.parametrize(
    ("times", "unit", "rounded"),
    [
        ("1.81234E+12 1.81234E+12", "ms", True),
        ("1,81234E+18 1,81235E+18", "ns", True),
        ("1.81E+09 1.81E+09", "s", True),
        ("1812340000000 1812340000000 1812340000000 1812350000000", "ms", True),
        ("1.23457E+11 1.23457E+11", "ns", False),
        ("1.812340000001E+12 1.812340000001E+12", "ms", False),
        ("1E+00 1E+00 2.5E+01", "s", False),
        ("0 0 0 1000 1000", "s", False),
    ],
)
def test_times_that_a_spreadsheet_rounded_are_refused(read, times, unit, rounded):
    text = "arrival_s;input_tokens;output_tokens\n" + "".join(f"{time};1;1\n" for time in times.split())
    with pytest.raises(InputError, match=r"line 2: .* a spreadsheet has rounded it") if rounded else nullcontext():
        assert len(read(text, time_unit=unit).columns["arrival_s"]) == len(times.split())


@pytest.mark.parametrize(
    ("seconds", "notes"),
    [((5, 100, 300, 0, 50), 1), ((0, 100, 98, 200, 300), 0), ((300, 200, 100, 50, 0), 0), ((100, 0, 300, 50, 200), 0)],
)
def test_a_clock_that_restarts_is_noted_and_rows_in_any_other_order_are_not(read, monkeypatch, seconds, notes):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 8)
    trace = read(NATIVE + "".join(f"{second},1,1\n" for second in seconds))
    assert ["goes back by 300 s at line 5" in note for note in trace.notes] == [True] * notes


@settings(max_examples=100)
@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=40),
    st.booleans(),
    st.integers(0, 10),
    st.none() | st.integers(1, 30),
    st.none() | st.integers(1, 12),
)
def test_a_window_of_rows_in_any_order_is_that_of_the_sorted_file(
    tmp_path_factory, tenths, native, start, duration, most
):
    path = tmp_path_factory.getbasetemp() / "window.csv"
    header = NATIVE if native else "arrived_at,num_prefill_tokens,num_decode_tokens\n"
    path.write_text(header + "".join(f"{at / 10},{row},1\n" for row, at in enumerate(tenths, 1)))
    opens = start + (0 if native else min(tenths))
    ordered = sorted((at - opens, row) for row, at in enumerate(tenths, 1))
    expected = [(at / 10, row) for at, row in ordered if 0 <= at < (duration or 99)][:most]

    window = TraceSettings(path=str(path), start_s=start / 10, duration_s=duration and duration / 10, max_requests=most)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_BLOCK_CHARACTERS", 20)
        if expected:
            columns = read_trace(window).columns
            assert list(zip(columns["arrival_s"], columns["input_tokens"], strict=True)) == expected
        else:
            with pytest.raises(InputError, match="no request is in the window"):
                read_trace(window)


def test_the_window_is_taken_before_the_pace_is_set(read):
    text = NATIVE + "".join(f"{second},1,1\n" for second in (0, 10, 11, 14, 20))
    window = {"start_s": 10, "duration_s": 10}
    assert read(text, speed=0.5, **window).columns["arrival_s"].tolist() == [0, 2, 8]
    assert read(text, rate_per_s=2, **window).columns["arrival_s"].tolist() == [0, 0.25, 1]


@pytest.mark.parametrize("window", [{"start_s": 100, "duration_s": 10}, {"max_requests": 10}])
def test_the_memory_for_a_window_does_not_grow_with_the_file(tmp_path, monkeypatch, window):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", 4096)

    def peak(count):
        (tmp_path / "t.csv").write_text(NATIVE + "".join(f"{second:06},1,1\n" for second in range(count)))
        tracemalloc.start()
        read_trace(TraceSettings(path=str(tmp_path / "t.csv"), **window))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(25_000) - peak(5_000) < 20_000 * 4  # a kept row takes 16 bytes


def test_a_replay_imports_no_table_library(tmp_path):
    (tmp_path / "t.csv").write_text(FORMATS[2][1])
    code = (
        "import sys, simulator, simulator.workload.requests as w\n"
        "w.given_columns(simulator.load('gateway', {'workload.trace.path': sys.argv[1]}))\n"
        "print(sorted({'pandas', 'pyarrow', 'pooch'} & set(sys.modules)))"
    )
    line = [sys.executable, "-c", code, tmp_path / "t.csv"]
    assert subprocess.check_output(line, cwd=Path(__file__).parents[2], text=True) == "[]\n"
