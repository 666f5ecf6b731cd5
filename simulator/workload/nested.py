"""JSON records that each hold several requests, as rows."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from simulator.tables import column_key
from simulator.tables.records import Record
from simulator.workload.formats import LOAD

# What the collector, Tempo, Jaeger and others wrap spans in, and Langfuse and LiteLLM their pages of calls.
_WRAPPERS = frozenset((
    "data", "result", "trace", "traces", "batches", "resourcespans", "scopespans", "instrumentationlibraryspans",
    "spans", "observations",
))  # fmt: skip
_STARTS = frozenset(("starttimeunixnano", "starttime"))
_CALL_IDS = frozenset(("starttimeunixnano", "spanid", "context", "traceid", "requestid"))
_BENCHMARK_LISTS = ("start_times", "input_lens", "output_lens", "ttfts", "itls", "latencies", "cached_tokens")
_CLUES = frozenset((*_WRAPPERS, "benchmarks", "subrequests", "inputlens", "attributes", "tags"))
_NOT_COLUMNS = frozenset(
    ("attributes", "tags", "resource", "process", "events", "logs", "links", "references", "status")
)
_DEEPEST = 8  # wrappers within one another


def unpack(record: Record, place: int) -> list[Record] | None:
    """The rows in the record at this place in its file, or None if it is a row as it stands."""
    if not _may_hold_rows(tuple(record)):
        return None
    fields = _by_key(record)
    if isinstance(fields.get("benchmarks"), list):
        return list(_guidellm_requests(fields))
    if isinstance(fields.get("inputlens"), list):
        return _benchmark_requests(record, place)
    if fields.get("subrequests") is not None:
        return list(_turns(record, place))
    calls = _calls(record, {}, {}, _DEEPEST)
    return calls if calls or "resourcespans" in fields else None


@lru_cache(maxsize=256)
def _may_hold_rows(keys: tuple[str, ...]) -> bool:
    return not _CLUES.isdisjoint(map(column_key, keys))


def _by_key(value: Any) -> Record:
    """An object's values, whatever the letter case and punctuation of its keys. Empty if it is not an object."""
    return dict(zip(map(column_key, value), value.values(), strict=True)) if isinstance(value, dict) else {}


def _objects(fields: Record, name: str) -> list[Record]:
    found = fields.get(column_key(name)) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise TypeError(f"{name} should be a list of objects")
    return found


def _turns(session: Record, place: int) -> Iterator[Record]:
    """LLMServingSim's agent sessions. A call's `tool_duration_ns` is the wait after it."""
    own = ("subrequests", "arrivaltimens", "sessionid")
    shared = {key: value for key, value in session.items() if column_key(key) not in own}
    start = {"arrival_time_ns": _by_key(session).get("arrivaltimens")}
    for call in _objects(_by_key(session), "sub_requests"):
        yield shared | call | start | {"session_id": f"record {place}"}
        start = {"previous tool_duration_ns": _by_key(call).get("tooldurationns")}


def _guidellm_requests(report: Record) -> Iterator[Record]:
    """A report may keep only a sample of each benchmark's requests, or none."""
    for place, benchmark in enumerate(map(_by_key, _objects(report, "benchmarks"))):
        requests = _by_key(benchmark.get("requests"))
        totals = _by_key(_by_key(benchmark.get("metrics")).get("requesttotals") or benchmark.get("requesttotals"))
        made, kept = totals.get("successful"), len(_objects(requests, "successful"))
        shared = {"benchmark": place} | ({"sample_of": made} if isinstance(made, int) and made > kept else {})
        for status in ("successful", "errored", "incomplete"):
            for request in _objects(requests, status):
                row = {"request_start_time": request.get("start_time"), "request_latency": None} | request
                yield row | shared | {"status": status}
        if made and not kept:
            yield {"request_start_time": None, "request_latency": None, "benchmark": place, "status": "not kept"}


def _benchmark_requests(run: Record, place: int) -> list[Record]:
    """One run of vLLM's or SGLang's benchmark, which has a list for each column. Both may append runs to a file."""
    fields = _by_key(run)
    count = len(fields["inputlens"])
    for name in _BENCHMARK_LISTS:
        if isinstance(cells := fields.get(column_key(name)), list) and len(cells) != count:
            raise TypeError(f"its lists should be equally long, but input_lens has {count:,} and {name} {len(cells):,}")
    lists = {name: cells for name, cells in run.items() if isinstance(cells, list) and len(cells) == count}
    shared = {"benchmark": place} | {name: fields[key] for name in LOAD if (key := column_key(name)) in fields}
    return [shared | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _calls(record: Record, resource: Record, processes: Record, depth: int) -> list[Record]:
    """The spans or calls in any wrapper. They have the attributes of the `resource` that they came from.

    Jaeger keeps its resources apart, as `processes` that spans refer to.
    """
    fields = _by_key(record)
    if given := fields.get("resource"):
        resource = resource | _attributes(_by_key(given).get("attributes", given))
    if isinstance(fields.get("processes"), dict):
        processes = fields["processes"]
    found: list[Record] = []
    for wrapper in sorted(_WRAPPERS.intersection(fields)) if depth else ():
        for item in inner if isinstance(inner := fields[wrapper], list) else [inner]:
            found += _calls(item, resource, processes, depth - 1) if isinstance(item, dict) else ()
    if found or _STARTS.isdisjoint(fields) or _CALL_IDS.isdisjoint(fields):
        return found
    if process := _by_key(fields.get("process") or processes.get(str(fields.get("processid")))):
        resource = resource | _attributes(process.get("tags")) | {"service.name": process.get("servicename")}
    return [_span(record, fields, resource | _attributes(fields.get("attributes") or fields.get("tags")))]


def _span(span: Record, fields: Record, attributes: Record) -> Record:
    """Its own fields, and beside them those of its attributes that have other names."""
    row = {key: value for key, value in span.items() if column_key(key) not in _NOT_COLUMNS}
    row |= {key: value for key, value in attributes.items() if not fields.get(column_key(key))}
    if isinstance(status := fields.get("status"), dict):
        row["status.code"] = status.get("code", status.get("status_code"))
    elif status:
        row["status"] = status
    if isinstance(references := fields.get("references"), list) and references:
        row["parent_span_id"] = _by_key(references[0]).get("spanid")
    if "server.address" in row and "server.port" in row:
        row["server.address and port"] = f"{row['server.address']}:{row['server.port']}"
    return row


def _attributes(given: Any) -> Record:
    """An object, or a list of keys and values. OTLP wraps each value in an object whose one key is its type."""
    if not isinstance(given, list):
        return given if isinstance(given, dict) else {}
    attributes = {}
    for pair in map(_by_key, given):
        value = pair.get("value")
        value = next(iter(value.values()), None) if isinstance(value, dict) else value
        if "key" in pair and not isinstance(value, dict):
            attributes[str(pair["key"])] = value
    return attributes
