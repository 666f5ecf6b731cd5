"""Spans in each of their wrappers, and calls that several spans repeat."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.scenario.workload import TraceSettings
from simulator.tables import rows
from simulator.workload.trace import read_trace
from tests.workload.files import EPOCH, as_csv, date, lines, listed, ns

CACHED = "gen_ai.usage.cache_read.input_tokens"


def span(name, parent, start, end, *tokens, trace="t", title=None, **more):
    usage = dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens, strict=False))
    return {
        "trace": trace,
        "id": name,
        "name": title or name,
        "parent": parent,
        "times": (start, end),
        "tags": usage | more,
    }


def kind(name):
    return {"gen_ai.operation.name": name}


def otlp_span(each):
    tags = [{"key": key, "value": {"stringValue": str(value)}} for key, value in each["tags"].items()]
    times = dict(zip(("startTimeUnixNano", "endTimeUnixNano"), (str(ns(at)) for at in each["times"]), strict=True))
    ids = {"traceId": each["trace"], "spanId": each["id"], "parentSpanId": each["parent"], "name": each["name"]}
    return ids | times | {"attributes": tags, "status": {}}


def otlp(spans, outer="resourceSpans", inner="scopeSpans"):
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "app"}}]}
    return {outer: [{"resource": resource, inner: [{"spans": list(map(otlp_span, spans))}]}]}


def jaeger(spans):
    def one(each):
        start, end = (ns(at) // 1000 for at in each["times"])
        return {
            "traceID": each["trace"], "spanID": each["id"], "operationName": each["name"], "processID": "p1",
            "references": [{"refType": "CHILD_OF", "spanID": each["parent"]}] * bool(each["parent"]),
            "startTime": start, "duration": end - start,
            "tags": [{"key": key, "value": value} for key, value in each["tags"].items()],
        }  # fmt: skip

    return {"data": [{"spans": list(map(one, spans)), "processes": {"p1": {"serviceName": "app"}}}], "errors": None}


def flat(each, clock=date):
    ids = {"trace_id": each["trace"], "span_id": each["id"], "parent_span_id": each["parent"], "name": each["name"]}
    times = dict(zip(("start_time", "end_time"), map(clock, each["times"]), strict=True))
    return ids | times | {"attributes": each["tags"]}


def langfuse(each):
    usage = dict(zip(("input", "output"), each["tags"].values(), strict=False)) if len(each["tags"]) > 1 else {}
    usage |= {"input": usage["input"] - 64, "input_cache_read": 64} if CACHED in each["tags"] else {}
    ids = {"traceId": each["trace"], "id": each["id"], "parentObservationId": each["parent"], "name": each["name"]}
    sort = "GENERATION" if usage else "TOOL" if each["tags"] else "SPAN"
    return ids | {
        "type": sort,
        "startTime": date(each["times"][0]),
        "endTime": date(each["times"][1]),
        "usageDetails": usage,
    }


WRAPPERS = {
    "OTLP": lambda spans: json.dumps(otlp(spans)),
    "OTLP, a span to a line": lambda spans: lines(*(otlp([each]) for each in spans)),
    "OTLP in snake case": lambda spans: json.dumps(otlp(spans, "resource_spans", "scope_spans")),
    "Tempo": lambda spans: json.dumps(otlp(spans, "batches", "instrumentationLibrarySpans")),
    "Tempo's second API": lambda spans: json.dumps({"trace": otlp(spans), "metrics": {}}),
    "Jaeger": lambda spans: json.dumps(jaeger(spans), indent=1),
    "flat, under spans": lambda spans: json.dumps({"trace_id": "t", "spans": list(map(flat, spans))}),
    "flat, in ms": lambda spans: json.dumps([flat(each, lambda at: (EPOCH + at) * 1000) for each in spans]),
    "flat, in CSV": lambda spans: as_csv(list(map(flat, spans))),
    "Langfuse's pages": lambda spans: lines(*({"data": [langfuse(each)], "meta": {}} for each in spans)),
}

# A call under a framework's and a client's span. Its tool makes another call, which two libraries trace side by side.
AGENT = [
    span("server", "http", 1, 2, 100, 9),
    span("root", "", 0, 9),
    span("client", "framework", 0.5, 2.5, 100, 9, **{CACHED: 64}),
    span("http", "client", 0.75, 2.25),
    span("framework", "root", 0.25, 8, 100, 9),
    span("tool", "framework", 3, 8, **kind("execute_tool")),
    span("sdk", "tool", 4, 4.5, 300, 7),
    span("chain", "tool", 3.5, 5, 300, 7),
]


@pytest.mark.parametrize("block", [1, 2**17])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_call_counts_once_in_every_wrapper(read, monkeypatch, wrapper, block):
    monkeypatch.setattr(rows, "_BLOCK_CHARACTERS", block)
    trace = read(WRAPPERS[wrapper](AGENT))
    found = listed(trace, "arrival_s", "input_tokens", "output_tokens", "measured_latency_s", "cached_tokens")
    np.testing.assert_equal(found, [[0, 3], [100, 300], [9, 7], [1, 0.5], [64, np.nan]])
    assert (trace.skipped, trace.clock_start) == (6, date(1))


@pytest.mark.parametrize(
    ("spans", "inputs"),
    [
        ([span("sum", "", 0, 9, 30, 3), span("a", "sum", 1, 2, 10, 1), span("b", "sum", 3, 4, 20, 2)], [10, 20]),
        ([span("part", "", 0, 9, 35, 4), span("a", "part", 1, 2, 10, 1)], [10]),
        (
            [span("a", "", 0, 9, 35, 4), span("x", "a", 1, 8, **kind("invoke_agent")), span("b", "x", 2, 3, 10, 1)],
            [35, 10],
        ),
        (
            [
                span("a", "", 0, 9, 20, 2),
                span("x", "a", 1, 8, **kind("invoke_agent")),
                *(span(n, "x", 2, 3, 10, 1, title="chat") for n in "bc"),
            ],
            [10, 10],
        ),
        ([span("a", "", 0, 9, 10, 1, title="chat"), span("b", "", 1, 2, 10, 1, title="chat")], [10, 10]),
        ([span("a", "", 0, 2, 10, 1), span("b", "", 1, 3, 10, 1)], [10, 10]),
        ([span("a", "", 0, 9, 10, 1), span("b", "a", 1, 2, 10, 1, trace="other")], [10, 10]),
        ([span("a", "", 0, 9, 10, 1)] * 2, [10]),
        (
            [
                span("a", "", 0, 1, 10, 1),
                span("b", "a", 0, 1, 10, 1, **{"litellm.cache_hit": True}),
                span("c", "", 2, 3, 5, 1),
            ],
            [5],
        ),
    ],
    ids=[
        "a sum",
        "a sum of which part was sampled",
        "a call that hands over to an agent",
        "the sum of an agent's calls",
        "equal calls side by side",
        "calls that only overlap",
        "another trace",
        "exported twice",
        "a gateway's cache hit",
    ],
)
def test_which_spans_are_calls(read, spans, inputs):
    assert listed(read(json.dumps(otlp(spans))), "input_tokens") == [inputs]


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.randoms())
def test_calls_under_any_number_of_spans_in_any_order(tmp_path_factory, depths, random):
    spans = [
        span(f"{call}.{level}", f"{call}.{level - 1}", call + 0.25, call + 0.5, call + 1, 1, title="chat")
        for call, depth in enumerate(depths)
        for level in range(depth)
    ]
    random.shuffle(spans)
    (path := tmp_path_factory.getbasetemp() / "spans.jsonl").write_text(lines(*(otlp([each]) for each in spans)))
    assert listed(read_trace(TraceSettings(path=str(path))), "input_tokens") == [list(range(1, len(depths) + 1))]


def test_where_chooses_whose_span_of_a_call_is_kept(read):
    text = json.dumps(jaeger(AGENT[:5]))
    assert listed(read(text, where={"operationName": "client", "service": "app"}), "measured_latency_s") == [[2]]


def test_one_file_may_spell_an_attribute_in_several_ways(read):
    spans = [
        span("a", "", 0, 1, 90, 1, **{CACHED: 16}),
        span("b", "", 2, 3, 90, 1, **{CACHED.replace("d.i", "d_i"): 32}),
    ]
    spans.append(span("c", "", 4, 5, **{"llm.token_count.prompt": 70, "llm.token_count.completion": 2}))
    np.testing.assert_equal(
        listed(read(json.dumps(otlp(spans))), "input_tokens", "cached_tokens"), [[90, 90, 70], [16, 32, np.nan]]
    )


@pytest.mark.parametrize("failure", [{"error": True}, {"otel.status_code": "ERROR"}])
def test_jaegers_failures_are_skipped(read, failure):
    assert read(json.dumps(jaeger([span("a", "", 0, 1, 5, 1, **failure), span("b", "", 2, 3, 6, 1)]))).skipped == 1
