"""One pass over a trace's file: its rows checked, and turned into columns under our names."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from simulator.errors import InputError
from simulator.request import Floats
from simulator.scenario.limits import MAX_ATTACHMENT_BYTES, MAX_CLASSES, MAX_SECONDS, MAX_TOKENS, MAX_USERS
from simulator.scenario.workload import TraceSettings
from simulator.tables import InputTable, TableFile, column_key
from simulator.tables.records import Pruner
from simulator.workload.formats import DURATIONS, STAMPS
from simulator.workload.layout import SECONDS_IN, find_layout, header_layouts
from simulator.workload.nested import unpack
from simulator.workload.prefixes import Prefixes
from simulator.workload.selection import NO_OUTPUT, Selection
from simulator.workload.times import UNKNOWN, Restarts, TraceClock
from simulator.workload.turns import Columns as Columns
from simulator.workload.turns import Turns

LABELS = {"class": MAX_CLASSES, "user": MAX_USERS}  # the most names in each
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
        self.file = TableFile(
            path,
            header_layouts(settings),
            settings.decimal,
            settings.date_order,
            "workload.trace",
            unpack,
        )
        self._tables: Iterator[InputTable] | None = iter(self.file)
        self._header = next(self._tables)
        self.layout = layout = find_layout(self._header, settings)
        self.clock = TraceClock(layout, unit_is_stated=bool(settings.time_unit))
        self._prefixes = Prefixes(layout.columns.get("hash_ids", ""), layout.format.block_tokens, settings.block_tokens)
        self._present: set[str] = set()  # of our columns
        self._begin()
        self._wanted = [*layout.columns.values(), *self.selection.columns]
        self._wanted += [layout.columns[ours].partition(".")[0] for ours in layout.format.parts]

    def _begin(self) -> None:
        self.selection = Selection(self.layout, self._settings.where or {})
        self._turns, self._restarts = Turns(self.layout, self._settings.prompts), Restarts()

    @property
    def read(self) -> dict[str, str]:
        """The file's columns, by our names."""
        return {ours: theirs for ours, theirs in self.layout.columns.items() if ours in self._present}

    @property
    def unread(self) -> list[str]:
        read = set(map(column_key, self._wanted))
        parts = re.compile("|".join(self.layout.format.parts.values()))
        return [
            name for name in self._header.names if (key := column_key(name)) not in read and not parts.fullmatch(key)
        ]

    def notes(self) -> list[str]:
        notes = [
            *self.layout.notes,
            *self._restarts.notes(),
            *self.selection.notes(),
            *self._prefixes.notes,
            *self._turns.notes(),
        ]
        if "images" in self._present:
            size = self._settings.image_bytes
            notes.append(f"Each image is assumed to be {size:,} bytes; see workload.trace.image_bytes.")
        return notes

    def __iter__(self) -> Iterator[Columns]:
        tables = chain([self._header], self._tables) if self._tables else iter(self.file)
        self._tables = None
        self._begin()
        self.file.prune = Pruner(self._wanted)
        for table in filter(len, tables):
            first = table.cells(self.layout.columns["output_tokens"])[0] if self.layout.name == "vllm-bench" else ""
            if first.startswith("["):
                raise InputError(f"{table.path}: holds several benchmark runs, one on each line. Keep one to a file.")
            table = self.selection.of(table.opened(self._wanted))
            outputs = self._tokens(table, "output_tokens", 0)
            # The other cells of a request that failed need not make sense.
            table, outputs = self.selection.without(table, outputs == 0, NO_OUTPUT), outputs[outputs > 0]
            inputs = self._tokens(table, "input_tokens", 1)
            table = self.selection.without(table, inputs == 0, "with no count of input tokens")
            if len(table):
                self.selection.note_groups(table)
                yield self._columns(table, inputs[inputs > 0], outputs[inputs > 0])

    def _tokens(self, table: InputTable, ours: str, least: int) -> Floats:
        """A log may lack a count, which gives 0."""
        name, form = self.layout.columns[ours], self.layout.format
        if not form.is_log:
            return table.numbers(name, low=least, high=MAX_TOKENS, whole=True)
        is_part = ours in form.parts and name in form.required
        names = (
            [part for part in table.names if re.fullmatch(form.parts[ours], column_key(part))] if is_part else [name]
        )
        parts = [table.numbers(part, low=0, high=MAX_TOKENS, whole=True, missing=[""]) for part in names]
        tokens: Floats = np.nansum([np.zeros(len(table)), *parts], axis=0)
        table.require(tokens <= MAX_TOKENS, name, f"at most {MAX_TOKENS:,} with its other parts")
        return tokens

    def _columns(self, table: InputTable, inputs: Floats, outputs: Floats) -> Columns:
        names = self.layout.columns
        columns: Columns = {"input_tokens": inputs.astype(np.int32), "output_tokens": outputs.astype(np.int32)}
        for ours, theirs in names.items():
            if not table.has(theirs):
                continue
            self._present.add(ours)
            if ours in TEXTS:
                columns[ours] = np.array(table.identifiers(theirs), dtype=object)
            elif ours in _COUNTS:
                columns[ours] = table.numbers(theirs, low=0, high=_COUNTS[ours], whole=True, missing=[""])
            elif ours in DURATIONS:
                per_unit_s = SECONDS_IN[self.layout.duration_units[ours]]
                missing = UNKNOWN if ours.startswith("measured_") else [""]
                columns[ours] = per_unit_s * table.numbers(
                    theirs, low=0, high=MAX_SECONDS / per_unit_s, missing=missing
                )
            elif ours == "acceptance":
                columns[ours] = table.numbers(theirs, low=0, high=1, missing=[""])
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
        if "cached_tokens" in columns and self.layout.format.is_log:  # some providers count them apart
            apart = columns["cached_tokens"] > columns["input_tokens"]
            columns["input_tokens"][apart] += columns["cached_tokens"][apart].astype(np.int32)
        for part in ("cached_tokens", "history_tokens"):
            if part in columns and part in names:
                fits = ~(columns[part] > columns["input_tokens"])
                table.require(fits, names[part], f"no more than {names['input_tokens']}, which includes them")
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
