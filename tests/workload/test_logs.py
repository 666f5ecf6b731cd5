"""Exports of gateways, load generators and tracing tools."""

import json

import numpy as np
import pytest

import simulator
from simulator.errors import InputError
from simulator.tables import rows
from tests.workload.files import EPOCH, as_csv, date, lines, listed, ns

SECRET = "the words of a prompt"
# Start, input and output tokens, first token and latency. Logs are written as calls end, so not in order.
CALLS = [(2.25, 300, 7, 0.125, 0.5), (0, 100, 9, 0.25, 3)]


def litellm(at, tokens, output, ttft, latency, clock=date, **more):
    times = {"startTime": clock(at), "completionStartTime": clock(at + ttft), "endTime": clock(at + latency)}
    counts = {"prompt_tokens": tokens, "completion_tokens": output}
    return times | counts | {"user": "owner", "cache_hit": "None", "model": "m", "messages": SECRET} | more


def langfuse(at, tokens, output, ttft, latency, **more):
    usage = {"input": tokens - 30, "input_cached_tokens": 30, "output": output - 2, "output_reasoning_tokens": 2}
    times = {"start_time": date(at), "time_to_first_token": ttft, "latency": latency}
    return {"type": "GENERATION", "usage_details": usage | {"total": tokens + output}, "input": SECRET} | times | more


def aiperf(at, tokens, output, ttft, latency, **metadata):
    values = {"input_sequence_length": tokens, "output_sequence_length": output}
    values |= {"time_to_first_token": ttft * 1000, "request_latency": latency * 1000}
    metrics = {name: {"value": value} for name, value in values.items()}
    return {"metadata": {"request_start_ns": ns(at)} | metadata, "metrics": metrics, "error": None}


def guidellm(at, tokens, output, ttft, latency, start="request_start_time"):
    times = {start: EPOCH + at, "time_to_first_token_ms": ttft * 1000, "request_latency": latency}
    return times | {"prompt_tokens": tokens, "output_tokens": output, "request_args": SECRET}


def attributes(tokens, output, ttft, old=False):
    names = ("usage.input_tokens", "usage.output_tokens", "response.time_to_first_chunk")
    if old:
        names = ("usage.prompt_tokens", "usage.completion_tokens", "latency.time_to_first_token")
    return {f"gen_ai.{name}": value for name, value in zip(names, (tokens, output, ttft), strict=True)}


def span(at, tokens, output, ttft, latency, old=False, code=0, **more):
    values = attributes(tokens, output, ttft, old) | {"gen_ai.input.messages": SECRET} | more
    pairs = [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]
    times = {"startTimeUnixNano": str(ns(at)), "endTimeUnixNano": str(ns(at + latency))}
    return times | {"attributes": pairs, "status": {"code": code}}


def otlp(*spans, service="app"):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def console(at, tokens, output, ttft, latency, code="UNSET"):
    own = {"context": {"span_id": "0x1"}, "start_time": date(at), "end_time": date(at + latency)}
    return json.dumps(own | {"status": {"status_code": code}, "attributes": attributes(tokens, output, ttft)}, indent=4)


def report(*benchmarks):
    return json.dumps({"benchmarks": list(benchmarks)}, indent=1)


A, B = CALLS
HTTP = {"startTimeUnixNano": str(ns(-5)), "endTimeUnixNano": str(ns(5))}
LITELLM = [litellm(*A, cache_hit=True), litellm(*A), litellm(*B), litellm(*A, status="failure")]
LANGFUSE = [
    {"type": "SPAN", "start_time": date(-1), "usage_details": {}},
    *(langfuse(*call) for call in CALLS),
    langfuse(*A, level="ERROR"),
]
LOGS = {
    "litellm": (json.dumps(LITELLM), 2),
    "litellm in CSV": (as_csv(LITELLM), 2),
    "litellm with Unix times": (lines(*(litellm(*call, clock=lambda at: EPOCH + at) for call in CALLS)), 0),
    "langfuse": (lines(*LANGFUSE), 2),
    "langfuse in CSV": (as_csv(LANGFUSE), 2),
    "langfuse from pandas": (as_csv([row | {"usage_details": str(row["usage_details"])} for row in LANGFUSE]), 2),
    "langfuse with no-break spaces": (as_csv(LANGFUSE).replace(": ", ":\u00a0"), 2),
    "langfuse from its API": (json.dumps({"data": LANGFUSE, "meta": {"page": 1}}), 2),
    "langfuse in ms": (lines(langfuse(*A[:4], 500, end_time=date(2.75)), langfuse(*B[:4], 3000, end_time=date(3))), 0),
    "aiperf": (
        lines(
            {"metadata": {"request_start_ns": ns(-1)}, "metrics": {}, "error": {"code": 429, "message": "busy"}},
            aiperf(*A), aiperf(*B), aiperf(*A, was_cancelled=True),
        ),
        2,
    ),
    "guidellm": (report({"requests": {"successful": [guidellm(*A), guidellm(*B)], "errored": [guidellm(*A)]}}), 1),
    "guidellm of old": (report({"requests": {"successful": [guidellm(*call, "start_time") for call in CALLS]}}), 0),
    "opentelemetry": (
        lines(
            {"resourceSpans": []}, otlp(HTTP), otlp(span(*A), span(*B, old=True), span(*A, code=2)),
            otlp(span(*A, **{"gen_ai.operation.name": "invoke_agent"})),
        ),
        3,
    ),
    "opentelemetry from a console": ("\n".join([console(*A), console(*B), console(*A, "ERROR")]), 1),
}  # fmt: skip


@pytest.mark.parametrize("block", [1, 2**17])
@pytest.mark.parametrize("name", LOGS)
def test_a_log_gives_its_answered_calls_with_their_measured_times(read, monkeypatch, name, block):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", block)
    text, skipped = LOGS[name]
    trace = read(text)
    assert (trace.format, trace.skipped) == (name.split()[0], skipped)
    found = listed(trace, "arrival_s", "input_tokens", "output_tokens", "measured_ttft_s", "measured_latency_s")
    assert list(zip(*found, strict=True)) == sorted(CALLS)
    assert sum(int(note.split()[1]) for note in trace.notes) == skipped
    assert "user" not in trace.columns


def test_langfuses_parquet(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    usage = pa.array([list(row["usage_details"].items()) for row in LANGFUSE[:3]], pa.map_(pa.string(), pa.int64()))
    columns = {key: [row[key] for row in LANGFUSE[:3]] for key in ("type", "start_time")}
    pq.write_table(pa.table(columns | {"usage_details": usage}), tmp_path / "t.parquet")
    info = simulator.trace_info(tmp_path / "t.parquet")
    assert [info[key] for key in ("span_s", "input_tokens", "output_tokens", "skipped")] == [2.25, 400, 16, 1]


def test_cached_tokens_end_users_and_answers_that_were_not_streamed(read):
    metadata = {"usage_object": {"prompt_tokens_details": {"cached_tokens": 64}}}
    records = [litellm(0, 100, 9, 3, 3, end_user="ann", metadata=metadata), litellm(*A)]
    for text in (lines(*records), as_csv(records)):
        found = listed(read(text), "cached_tokens", "user", "measured_ttft_s")
        np.testing.assert_equal(found, [[64, np.nan], ["ann", ""], [np.nan, 0.125]])


def test_a_time_that_a_database_left_null_is_not_measured(read):
    text = as_csv([litellm(*B, completionStartTime="NULL", request_duration_ms="NaN"), litellm(*A)])
    np.testing.assert_equal(listed(read(text), "measured_ttft_s", "measured_latency_s"), [[np.nan, 0.125], [3, 0.5]])


MIXED = lines(
    litellm(0, 1, 1, 1, 2, model="small", metadata={"team": 7}, stream=True),
    litellm(1, 2, 1, 1, 2, model="Large", metadata={"team": 7}, stream=False),
    litellm(3, 3, 1, 1, 2, model="Large", metadata={"team": "8"}),
)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"model": "large"}, [2, 3]),
        ({"model": ["small", "Large"], "metadata": {"team": 8.0}}, [3]),
        ({"metadata.team": "7", "Stream": False}, [2]),
    ],
)
def test_where_keeps_the_rows_with_these_values(read, where, kept):
    trace = read(MIXED, where=where)
    assert listed(trace, "input_tokens") == [kept]
    assert trace.notes == [f"workload.trace.where leaves out {3 - len(kept)} of the trace's rows."]


def test_where_takes_any_column_of_any_format_and_is_saved(cli, tmp_path):
    (tmp_path / "t.csv").write_text("arrival_s,input_tokens,output_tokens,a.b\n0,1,1,x\n1,2,1,y\n2,oops,1,x\n")
    settings = "--set", "workload.trace.where.a.b=y", "--policy", "fcfs-ad", "--no-report"
    assert cli("run", "--trace", tmp_path / "t.csv", *settings, "--out", "out").code == 0
    assert simulator.run(simulator.load("out/scenario.toml")).requests["input_tokens"].tolist() == [2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"model": "medium"}, "no row has .* model has Large, small"),
        ({"modle": "a"}, "Did you mean 'model'"),
    ],
)
def test_a_filter_that_keeps_nothing_says_what_there_is(read, where, message):
    with pytest.raises(InputError, match=message):
        read(MIXED, where=where)


def test_a_log_of_several_models_services_or_benchmarks_says_so(read):
    assert "several models (Large, small)" in read(MIXED).notes[0]
    both = lines(otlp(span(*A), service="gateway"), otlp(span(*A), service="vllm"))
    assert "counts twice" in read(both).notes[0]
    assert listed(read(both, where={"service": "vllm"}), "input_tokens") == [[300]]
    sampled = {"requests": {"successful": [guidellm(*A)]}, "metrics": {"request_totals": {"successful": 50}}}
    sweep = report({"requests": {"successful": [guidellm(*B)]}}, sampled)
    several, sample = read(sweep).notes
    assert ("several benchmarks (0, 1)" in several, "only a sample" in sample) == (True, True)
    assert len(read(sweep, where={"benchmark": 0}).notes) == 1


def test_a_log_with_no_call_says_what_it_skipped(read):
    with pytest.raises(InputError, match=r"has no requests\. Skipped 1 row of the trace, of other spans"):
        read(lines(otlp(HTTP)))


def test_no_prompt_reaches_what_is_read(tmp_path):
    for text, _ in LOGS.values():
        (tmp_path / "log").write_text(text)
        scenario = simulator.load("gateway", {"workload.trace.path": tmp_path / "log"})
        trace = simulator.generate_trace(scenario)
        assert SECRET not in f"{simulator.trace_info(tmp_path / 'log')} {trace.to_csv()} {trace.attrs}"


@pytest.mark.parametrize(
    ("usage", "found"),
    [
        ({"input": 10, "input_cache_read": 90, "input_cache_creation": 5, "output": 7, "total": 112}, [105, 90, 7]),
        (
            {"input": 15, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5, "output": 7, "total": 112},
            [105, 90, 7],
        ),
        ({"input": 100, "input_cached_tokens": 90, "output": 7, "output_reasoning": 4, "total": 107}, [100, 90, 7]),
        ({"input": 10, "input_cache_read": 90, "output": 7, "output_reasoning": 4, "total": 107}, [100, 90, 7]),
        ({"input": 10, "input_cache_read": 90, "input_priority": 10, "output": 7, "output_priority": 7}, [100, 90, 7]),
        ({"input": 10, "cache_read_input_tokens": 0, "output": 7, "total": 57}, [10, np.nan, 47]),
    ],
    ids=["LangChain", "LiteLLM", "parts within", "reasoning within", "a price tier", "hidden reasoning"],
)
def test_langfuses_kinds_of_usage(read, usage, found):
    trace = read(lines(langfuse(*A, usage_details=usage)))
    np.testing.assert_equal(np.ravel(listed(trace, "input_tokens", "cached_tokens", "output_tokens")), found)
    assert ("hidden reasoning" in " ".join(trace.notes)) == (found[2] == 47)


@pytest.mark.parametrize(
    ("more", "found"),
    [
        ({"cache_read.input_tokens": 200, "total_tokens": 307}, [300, 7]),
        ({"cache_read.input_tokens": 200, "cache_creation.input_tokens": 9, "total_tokens": 516}, [509, 7]),
        ({"cache_read.input_tokens": 900}, [1200, 7]),
        ({"cache_read.input_tokens": 200, "total_tokens": 807}, [300, 507]),
    ],
)
def test_a_spans_total_says_what_its_counts_leave_out(read, more, found):
    trace = read(lines(otlp(span(*A, **{f"gen_ai.usage.{name}": count for name, count in more.items()}))))
    assert np.ravel(listed(trace, "input_tokens", "output_tokens")).tolist() == found


def test_aiperfs_conversations_cached_tokens_and_warm_up(read):
    def turn(at, tokens, sent_as, cached=None, phase="profiling"):
        record = aiperf(at, tokens, 5, 1, 2, conversation_id="c", x_correlation_id=sent_as, benchmark_phase=phase)
        record["metrics"]["usage_prompt_cache_read_tokens"] = {"value": cached}
        return record

    trace = read(
        lines(
            turn(0, 9, "w", phase="warmup"),
            turn(1, 100, "a"),
            turn(2, 100, "b", 112),
            turn(3, 200, "a"),
            turn(4, 200, "b", 16),
        )
    )
    found = listed(trace, "input_tokens", "session", "cached_tokens", "history_tokens")
    np.testing.assert_equal(found, [[100, 100, 200, 200], [0, 1, 0, 1], [np.nan, 100, np.nan, 16], [0, 0, 105, 0]])
    assert trace.notes == ["Skipped 1 row of the trace, of the benchmark's warm-up."]


@pytest.mark.parametrize(
    "text",
    [
        lines(litellm(*A, session_id="s"), litellm(*B, session_id="s")),
        lines(langfuse(*A, sessionId="s"), langfuse(*B, sessionId="s")),
        lines(otlp(*(span(*call, **{"gen_ai.conversation.id": "s"}) for call in CALLS))),
        report({"requests": {"successful": [guidellm(*call) | {"info": {"conversation_id": "s"}} for call in CALLS]}}),
        "Timestamp,Session ID,Elapsed time,Request tokens,Response tokens\n0,s,3,100,9\n1,,0,0,4\n2.25,s,0.5,300,7",
    ],
)
def test_every_log_gives_its_conversations(read, text):
    assert listed(read(text), "session", "measured_latency_s") == [[0, 0], [3, 0.5]]


def test_a_report_that_kept_no_request_says_so(read):
    with pytest.raises(InputError, match="kept none of its requests"):
        read(report({"requests": {"successful": []}, "metrics": {"request_totals": {"successful": 50}}}))
