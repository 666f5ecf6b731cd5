"""One pass over a trace's file: its rows checked, and turned into columns under our names."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from sys import intern

import numpy as np

from simulator.request import Floats
from simulator.scenario.limits import MAX_ATTACHMENT_BYTES, MAX_CLASSES, MAX_SECONDS, MAX_TOKENS, MAX_USERS
from simulator.scenario.workload import TraceSettings
from simulator.tables import InputTable, TableFile, column_key
from simulator.tables.mapping import SECONDS_IN
from simulator.tables.records import Pruner
from simulator.tables.rows import column_keys
from simulator.workload.formats import DURATIONS, LOAD, NO_CALL, STAMPS
from simulator.workload.layout import KEYS_IN, find_layout, header_layouts
from simulator.workload.nested import unpack
from simulator.workload.prefixes import Prefixes
from simulator.workload.selection import NO_OUTPUT, Selection
from simulator.workload.spans import SpanId, SpanTree
from simulator.workload.times import UNKNOWN, Restarts, TraceClock
from simulator.workload.turns import Columns as Columns
from simulator.workload.turns import Turns
from simulator.workload.usage import Usage

LABELS = {"class": MAX_CLASSES, "user": MAX_USERS, "model": MAX_CLASSES}  # the most names in each
TEXTS = (*LABELS, "session", "chat", "parent_chat")

_COUNTS = {
    "attachment_bytes": MAX_ATTACHMENT_BYTES, "cached_tokens": MAX_TOKENS, "history_tokens": MAX_TOKENS,
    "images": 1e6, "surge": 1e6,
}  # fmt: skip
_SAME_INSTANT_S = 1e-3


class Scan:
    """Gives a trace's requests in the file's order, some thousands at a time.

    `time` is in seconds after the clock's `zero_s`. An empty cell is NaN or "", and a chunk of a JSON file may lack
    optional columns that others have.
    """

    def __init__(self, path: Path, settings: TraceSettings, prefixes: bool = True) -> None:
        self._settings, self._keeps_prefixes = settings, prefixes
        self.file = TableFile(path, header_layouts(settings), settings.decimal, settings.date_order, KEYS_IN, unpack)
        self._unread_tables: Iterator[InputTable] | None = iter(self.file)
        self._header = next(self._unread_tables)
        self.layout = layout = find_layout(self._header, settings)
        self.has_load = "request_rate" in layout.columns and self._header.has("|".join(LOAD))
        self.has_outcomes = self._header.has("outcome", "miss_cause")
        self.clock = TraceClock(layout, unit_is_stated=bool(settings.time_unit))
        self.read: dict[str, str] = {}  # the file's columns, by our names
        self._prefixes = Prefixes(layout.columns.get("hash_ids", ""), layout.format.block_tokens, settings.block_tokens)
        self._spans: SpanTree | None = None
        self._begin()
        self._wanted = [*layout.columns.values(), *self.selection.columns]
        self._wanted += [layout.columns[ours].partition(".")[0] for ours in layout.format.parts]
        self.file.prune = Pruner(self._wanted)

    def _begin(self) -> None:
        self.selection, self._usage = Selection(self.layout, self._settings.where or {}), Usage(self.layout)
        self._turns, self._restarts = Turns(self.layout, self._settings.prompts), Restarts()

    @property
    def unread(self) -> list[str]:
        read = {key for column in self._wanted for key in column_keys(column)}
        parts = re.compile("|".join(self.layout.format.parts.values()))
        return [
            name for name in self._header.names if (key := column_key(name)) not in read and not parts.fullmatch(key)
        ]

    def notes(self) -> list[str]:
        notes = [*self.layout.notes, *self._restarts.notes(), *self.selection.notes(), *self._usage.notes()]
        notes += [*self._prefixes.notes, *self._turns.notes()]
        if "images" in self.read:
            size = self._settings.image_bytes
            notes.append(f"Each image is assumed to be {size:,} bytes; see workload.trace.image_bytes.")
        return notes

    def __iter__(self) -> Iterator[Columns]:
        if not self._spans and self.layout.time and self._header.has(self.layout.columns.get("span", "?")):
            self._spans = self._span_tree()
        seen = set[tuple[SpanId, str]]()
        for table in self._tables():
            table = self.selection.of(table)
            if self._spans:
                table = self.selection.without(table, self._spans.repeats(table, seen), "which repeat another's call")
            table, columns = self._requests(table)
            if len(table):
                self.selection.note_groups(table)
                yield columns

    def _tables(self) -> Iterator[InputTable]:
        """Begins a pass over the file."""
        tables = chain([self._header], self._unread_tables) if self._unread_tables else iter(self.file)
        self._unread_tables = None
        self._begin()
        return (table.opened(self._wanted) for table in filter(len, tables))

    def _span_tree(self) -> SpanTree:
        """A call that failed or met a gateway's cache counts here, since the spans above it repeat it all the same."""
        spans = SpanTree(self.layout.columns)
        for table in self._tables():
            spans.add_spans(table)
            calls, columns = self._requests(self.selection.of(table, only=NO_CALL))
            if len(calls):
                spans.add_calls(calls, columns)
        spans.close()
        return spans

    def _requests(self, table: InputTable) -> tuple[InputTable, Columns]:
        """The rows that have both lengths, and their columns."""
        outputs = self._usage.tokens(table, "output_tokens")
        # The other cells of a request that failed need not make sense.
        table, outputs = self.selection.without(table, outputs == 0, NO_OUTPUT), outputs[outputs > 0]
        inputs = self._usage.tokens(table, "input_tokens")
        table = self.selection.without(table, inputs == 0, "with no count of input tokens")
        return table, self._columns(table, inputs[inputs > 0], outputs[inputs > 0]) if len(table) else {}

    def _columns(self, table: InputTable, inputs: Floats, outputs: Floats) -> Columns:
        names = self.layout.columns
        columns: Columns = {"input_tokens": inputs.astype(np.int32), "output_tokens": outputs.astype(np.int32)}
        for ours, theirs in names.items():
            if not table.has(theirs):
                continue
            self.read.setdefault(ours, table.first_of(theirs))
            if ours == "model":  # a few names, each held once
                columns[ours] = np.array(list(map(intern, table.identifiers(theirs))), dtype=object)
            elif ours in TEXTS:
                columns[ours] = np.array(table.identifiers(theirs), dtype=object)
            elif ours in _COUNTS:
                columns[ours] = table.numbers(
                    theirs,
                    low=0,
                    high=_COUNTS[ours],
                    whole=True,
                    missing=UNKNOWN if self.layout.format.is_log else [""],
                )
            elif ours in DURATIONS:
                per_unit_s = SECONDS_IN[self.layout.duration_units[ours]]
                missing = UNKNOWN if ours.startswith("measured_") else [""]
                columns[ours] = per_unit_s * table.numbers(
                    theirs, low=0, high=MAX_SECONDS / per_unit_s, missing=missing
                )
            elif ours == "acceptance":
                columns[ours] = table.numbers(theirs, low=0, high=1, missing=[""])
        if self._spans and not np.isnan(inherited := self._spans.cached_tokens(table)).all():
            columns["cached_tokens"] = np.fmax(inherited, columns.get("cached_tokens", np.nan))
        self._usage.reconcile(table, columns)
        # Even where no cache will use them, the first ids tell the format, and in a session whether a prompt is whole.
        if "hash_ids" in names and (self._keeps_prefixes or "session" in columns or self.clock.unit is None):
            columns |= self._prefixes.read(table, inputs, names["block_tokens"])
        if self.layout.time:
            columns["time"] = self._times(table, self.layout.time, columns)
        self._turns.link(table, columns)
        self._derive(table, columns)
        return columns

    def _derive(self, table: InputTable, columns: Columns) -> None:
        """Checks the columns that bear on one another, and turns those that we have no place for into ours."""
        names = self.layout.columns
        if "history_tokens" in columns and "history_tokens" in names:
            fits = ~(columns["history_tokens"] > columns["input_tokens"])
            table.require(fits, names["history_tokens"], f"no more than {names['input_tokens']}, which includes them")
        elif "cached_tokens" in columns and "session" in columns and self.layout.format.counted_by != "trace":
            # Where the server said what it had cached, a guess at the session's history would only invent more.
            columns["history_tokens"] = np.where(np.isnan(columns["cached_tokens"]), np.nan, 0)
        if "images" in columns:
            size = columns.pop("images") * self._settings.image_bytes
            if "attachment_bytes" in columns:
                size = np.where(np.isnan(columns["attachment_bytes"]), size, columns["attachment_bytes"])
            wanted = f"few enough to fit in {MAX_ATTACHMENT_BYTES:,} bytes"
            table.require(~(size > MAX_ATTACHMENT_BYTES), names["images"], wanted)
            columns["attachment_bytes"] = size
        if "token_gaps_s" in names and table.has(names["token_gaps_s"]) and "measured_ttft_s" in columns:
            gaps_s = table.sums(names["token_gaps_s"])
            table.require(np.abs(gaps_s) <= MAX_SECONDS, names["token_gaps_s"], "a list of times in seconds")
            columns.setdefault("measured_latency_s", columns["measured_ttft_s"] + gaps_s)
        if not self._keeps_prefixes and "hash_ids" in columns:
            del columns["hash_ids"], columns["block_tokens"]

    def _times(self, table: InputTable, name: str, columns: Columns) -> Floats:
        if self.clock.unit is None:
            foreign = self.layout.name == "mooncake" and self._prefixes.unusual
            self.clock.start(table, name, "Its hash_ids are not Mooncake's, whose times are in ms" * foreign)
        times = self.clock.read(table, name, optional="session" in columns)
        self.clock.check_near(table, name, times)
        if "completion_s" in self.layout.columns:
            taken_s = columns.get("measured_latency_s", np.full(len(table), np.nan))
            table.require(~np.isnan(taken_s), self.layout.columns["measured_latency_s"], "a number")
            times -= taken_s
        self._measure(table, times, columns)
        self._restarts.watch(table, times)
        return self.clock.rounded(times)

    def _measure(self, table: InputTable, times: Floats, columns: Columns) -> None:
        """The measured durations that a log gives as times of day."""
        for stamp, duration in STAMPS.items():
            if (name := self.layout.columns.get(stamp)) and table.has(name):
                taken_s = self.clock.read(table, name, optional=True) - times
                known = (taken_s >= 0) & (taken_s <= MAX_SECONDS)
                taken_s = self.clock.rounded(np.where(known, taken_s, np.nan))
                columns[duration] = np.where(known, taken_s, columns.get(duration, np.nan))
        if "first_token_at" in self.layout.columns and columns.keys() >= set(STAMPS.values()):
            # An answer that was not streamed is logged with its first token at its end.
            whole = columns["measured_latency_s"] - columns["measured_ttft_s"] <= _SAME_INSTANT_S
            columns["measured_ttft_s"][whole & (columns["output_tokens"] > 1)] = np.nan
