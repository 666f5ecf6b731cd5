"""How one file is read: the format that its columns fit, with what the user has mapped."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from simulator.errors import InputError
from simulator.scenario.workload import TraceSettings
from simulator.tables import InputTable, column_key
from simulator.tables.mapping import SECONDS_IN, TimeUnit, check_stated, unit_in_name
from simulator.tables.rows import column_keys
from simulator.workload.formats import DURATIONS, LOGS, NATIVE_OPTIONAL, REQUIRED, STAMPS, TRACES, Format

KEYS_IN = "workload.trace"
_TIME_LIKE = re.compile(r"time|arr?iv|date|stamp|start|creat|^ts|^t$|^t(s|ms)$|^when$|^sec|^sent|^receiv|^end|^finish")


@dataclass(frozen=True)
class TraceLayout:
    """How one file is to be read."""

    name: str
    format: Format
    columns: dict[str, str]  # the file's names, by ours; it need not have the optional ones
    unit: TimeUnit | None  # of its times, if they are numbers
    duration_units: dict[str, TimeUnit]
    notes: tuple[str, ...]

    @property
    def time(self) -> str | None:
        """The column that says when each request came or ended."""
        return self.columns.get("completion_s") or self.columns.get("arrival_s")


def _mapping(settings: TraceSettings) -> dict[str, str]:
    mapping = dict(settings.mapping(KEYS_IN).columns)
    return mapping | ({"arrival_s": ""} if mapping.get("completion_s") else {})


def _required(form: Format, mapping: dict[str, str]) -> dict[str, str]:
    return {ours: mapping.get(ours, theirs) for ours, theirs in zip(REQUIRED, form.required, strict=True)}


def header_layouts(settings: TraceSettings) -> list[list[str]]:
    """The sets of columns that mark a line as the header: any trace's two lengths, or a log's marks."""
    lengths = [list(_required(form, _mapping(settings)).values())[1:] for form in TRACES]
    return lengths + [list(form.marks) for form in LOGS]


def find_layout(header: InputTable, settings: TraceSettings) -> TraceLayout:
    mapping = _mapping(settings)
    check_stated(header, mapping, KEYS_IN)
    form, columns = _find_format(header, mapping)
    custom = any(column_key(columns[ours]) not in column_keys(theirs) for ours, theirs in _lengths(form))
    # A column under our own name is read in any format that lacks its own. But LiteLLM's `user` owns the key.
    native = {ours for ours in NATIVE_OPTIONAL if header.has(ours)} - {"user"}
    optional = {ours: theirs for ours, theirs in form.optional.items() if header.has(theirs) or ours not in native}
    for stamp, duration in STAMPS.items():
        if duration in mapping or "completion_s" in mapping:
            optional.pop(stamp, None)
    if custom and not form.is_log:
        optional |= {"replica": "replica"}
    columns = {name: name for name in NATIVE_OPTIONAL} | optional | columns | mapping
    columns = {ours: theirs for ours, theirs in columns.items() if theirs}
    if "completion_s" in columns and not header.has(columns.get("measured_latency_s", "?")):
        raise InputError(
            f"{header.path}: to find arrivals from completion_s, name the column that says how long each request "
            "took in workload.trace.columns.measured_latency_s."
        )

    notes = [] if form.is_log else _near_misses(header, columns)
    time = mapping.get("completion_s") or mapping.get("arrival_s")
    own_time = time is not None and column_key(time) not in ("", *column_keys(form.required[0]))
    unit = settings.time_unit or (unit_in_name(time) if time and own_time else form.unit)
    if form.doubt and not settings.time_unit and not own_time and "arrival_s" in columns:
        notes.append(
            f"The trace has {form.doubt}. Its times were read as {unit}; workload.trace.time_unit changes that."
        )
    durations = {ours: "s" if columns.get(ours) == ours else form.units.get(ours, "s") for ours in DURATIONS}
    for ours in DURATIONS:
        if mapping.get(ours):
            durations[ours] = _duration_unit(header, mapping[ours], settings, notes)
    return TraceLayout("custom" if custom or own_time else form.name, form, columns, unit, durations, tuple(notes))


def _lengths(form: Format) -> list[tuple[str, str]]:
    return list(zip(REQUIRED[1:], form.required[1:], strict=True))


def _find_format(header: InputTable, mapping: dict[str, str]) -> tuple[Format, dict[str, str]]:
    """The first format that the header fits, with times or else without, and its required columns."""
    if not all(ours in mapping for ours in REQUIRED) and not header.has(*REQUIRED):
        for form in LOGS:
            if header.has(*form.marks) and all(mapping.get(ours, "?") for ours in REQUIRED[1:]):
                return form, _required(form, mapping)
    fitting = [(form, _required(form, mapping)) for form in TRACES if header.has(*form.marks)]
    fitting = [pair for pair in fitting if header.has(pair[1]["input_tokens"], pair[1]["output_tokens"])]
    if not all(mapping.get(ours, "?") for ours in REQUIRED[1:]) or not fitting:
        raise InputError(_unknown(header))
    # A format's unit holds only for a file that has its lengths too: many logs have a `timestamp`.
    for form, columns in fitting:
        if header.has(*form.required):
            return form, columns
    form, columns = next((pair for pair in fitting if header.has(*pair[0].required[1:])), fitting[0])
    if "arrival_s" in mapping:
        return form, columns
    if header.has("arrival_s"):
        return TRACES[0], columns | {"arrival_s": "arrival_s"}
    unread = [name for name in header.names if column_key(name) not in map(column_key, columns.values())]
    if times := [name for name in unread if _TIME_LIKE.search(column_key(name))]:
        raise InputError(
            f"{header.path}: has no column {form.required[0]}. If '{times[0]}' is when requests arrive, set "
            f'workload.trace.columns.arrival_s = "{times[0]}". To use the scenario\'s arrivals, set it to "".'
        )
    return form, columns | {"arrival_s": ""}


def _unknown(header: InputTable) -> str:
    if not header.names:
        return f"{header.path}: is empty. A trace needs a header, such as {','.join(REQUIRED)}, and a row a request."
    if header.has("total_input_tokens", "completed"):
        return (
            f"{header.path}: has a benchmark's totals but not its requests. Run vLLM's with --save-detailed, or "
            "SGLang's with --output-details."
        )
    if header.has("request_latency.avg") or header.has("request_count.avg"):
        return f"{header.path}: has AIPerf's totals but not its requests. Give the profile_export.jsonl beside it."
    nearest = max(TRACES, key=lambda form: sum(map(header.has, form.required)))
    lacking = " and ".join(name for name in nearest.required if not header.has(name))
    near = f" For the {nearest.name} format it lacks {lacking}." if lacking.count(" and ") == 0 else ""
    return (
        f"{header.path}: is not a known format of trace. {header.found()}{near} Name its columns in "
        'workload.trace.columns, as { arrival_s = "...", input_tokens = "...", output_tokens = "..." }.'
    )


def _duration_unit(header: InputTable, name: str, settings: TraceSettings, notes: list[str]) -> TimeUnit:
    if unit := settings.duration_unit or unit_in_name(name):
        return unit
    if not settings.time_unit:
        raise InputError(
            f"{header.path}: the unit of '{name}' is not known. "
            f"Set workload.trace.duration_unit to one of {', '.join(SECONDS_IN)}."
        )
    notes.append(f"The trace's {name} was read in its time_unit; workload.trace.duration_unit changes that.")
    return settings.time_unit


def _near_misses(header: InputTable, columns: dict[str, str]) -> list[str]:
    """A word on each unread column that looks meant for one of ours, such as `deadline_ms`."""
    read = set(map(column_key, columns.values()))
    absent = {
        column_key(ours): ours
        for ours in ("deadline_s", "acceptance", "attachment_bytes", "cached_tokens", "class", "user", "think_s")
        if not header.has(columns.get(ours, ours))
    }
    notes = []
    for name in header.names[:100]:
        if column_key(name) not in read and (near := get_close_matches(column_key(name), absent, 1, 0.8)):
            ours = absent[near[0]]
            fix = f'set workload.trace.columns.{ours} = "{name}"'
            notes.append(f"The trace's column {name} is not read. If it is {ours}, {fix}.")
    return notes
