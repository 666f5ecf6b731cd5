"""Which of a file's rows are requests to replay, and what was left out."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from math import isnan
from typing import Any

import numpy as np

from simulator.errors import InputError, suggest
from simulator.request import Bools
from simulator.tables import InputTable
from simulator.tables.numbers import to_number
from simulator.workload.formats import GROUPS, LOAD
from simulator.workload.layout import TraceLayout

NO_OUTPUT = "no output"
SEVERAL = "The trace has several {}s"
_MOST_NAMED = 5  # of a column's values, in a message


class Selection:
    """Applies `workload.trace.where` and the format's skips, in one pass over a file."""

    def __init__(self, layout: TraceLayout, where: dict[str, Any]) -> None:
        self._layout = layout
        self._wanted = {
            layout.columns.get(name, name) if name in GROUPS else name: values if isinstance(values, list) else [values]
            for name, values in where.items()
        }
        self._seen: dict[str, dict[str, None]] = {}  # some values of each column that is filtered
        self._names: dict[str, None] = {}  # of the file's columns
        # Some values of each of the `GROUPS`, among the rows that are kept.
        self.groups: dict[str, dict[str, None]] = {name: {} for name in GROUPS if name in layout.columns}
        self.loads: dict[tuple[str, ...], str] = {}  # each value of `LOAD`, and the first benchmark that has it
        self.sampled = False  # the file has only some of the requests that were sent
        self._retries = 0
        self.filtered = 0
        self.skipped = Counter[str]()  # by reason

    @property
    def columns(self) -> list[str]:
        return [*self._wanted, *(skip.column for skip in self._layout.format.skips)]

    def of(self, table: InputTable, only: str | None = None) -> InputTable:
        """The rows that are wanted and not skipped, or with `only`, not skipped for that one reason."""
        for column, values in self._wanted.items():
            self._names |= dict.fromkeys(table.names[: max(200 - len(self._names), 0)])
            if table.has(column):
                _remember(self._seen.setdefault(column, {}), table.text(column))
            wanted = set(map(_comparable, map(str, values)))
            keep = _matching(table, column, lambda cell, wanted=wanted: _comparable(cell) in wanted)
            self.filtered += int((~keep).sum())
            table = table.where(keep)
        for column, cells, reason in self._layout.format.skips:
            if only in (None, reason) and (table.has(column) or re.fullmatch(cells, "")):
                table = self.without(table, _matching(table, column, re.compile(cells, re.I | re.S).fullmatch), reason)
        return table

    def without(self, table: InputTable, rows: Bools, reason: str) -> InputTable:
        if not rows.any():
            return table
        self.skipped[reason] += int(rows.sum())
        return table.where(~rows)

    def note_groups(self, table: InputTable) -> None:
        """Takes note of the rows that are kept."""
        for name, values in self.groups.items():
            _remember(values, table.text(self._layout.columns[name]))
        if (attempts := self._layout.columns.get("attempt")) and table.has(attempts):
            self._retries += int(_matching(table, attempts, re.compile("[1-9].*").match).sum())
        if "request_rate" in (names := self._layout.columns):
            loads = zip(*(table.text(names.get(name, "")) for name in LOAD), strict=True)
            for load, benchmark in zip(loads, table.text(names["benchmark"]), strict=True):
                self.loads.setdefault(load, benchmark)
        self.sampled |= "sample_of" in self._layout.columns and any(table.cells(self._layout.columns["sample_of"]))

    def notes(self) -> list[str]:
        notes = []
        for reason, count in self.skipped.items():
            rows = f"{count:,} row{'s' * (count > 1)} of the trace"
            if reason == NO_OUTPUT:
                notes.append(f"{rows} {'have' if count > 1 else 'has'} no output tokens: skipped, as failed requests.")
            else:
                notes.append(f"Skipped {rows}, {reason}.")
        if self._wanted:
            notes.append(f"workload.trace.where leaves out {self.filtered:,} of the trace's rows.")
        for name, values in self.groups.items():
            if len(values) > 1:
                twice = " A call that two of them logged in separate traces counts twice." * (name == "service")
                notes.append(
                    f"{SEVERAL.format(name)} ({listed(values)}), and all are replayed as one load.{twice} "
                    f'To keep one, set workload.trace.where.{name} = "{min(values):.200}".'
                )
        if self._retries:
            notes.append(
                f"The trace's retries ({self._retries:,}) are replayed as requests of their own. To leave retrying to "
                "the scenario's classes, set workload.trace.where.attempt = 0."
            )
        if self.sampled:
            notes.append("The report holds only a sample of its requests, so this load is lighter than it was.")
        return notes

    def refusal(self, path: str) -> InputError:
        """Why no row was left."""
        unknown = [column for column in self._wanted if column not in self._seen]
        if unknown and self._names:
            hint = suggest(unknown[0], list(self._names)[:50])
            return InputError(f"{path}: workload.trace.where: there is no column '{unknown[0]}'. {hint}")
        if self.filtered and not self.skipped:
            found = "; ".join(
                f"{column.partition('|')[0]} has {listed(values) or 'no value'}"
                for column, values in self._seen.items()
            )
            return InputError(f"{path}: no row has the values in workload.trace.where: {found}.")
        why = " ".join(self.notes()) if self.skipped else "No row is under its header."
        return InputError(f"{path}: has no requests. {why}")


def _matching(table: InputTable, column: str, test: Callable[..., object]) -> Bools:
    cells = table.text(column)
    hits = set(filter(test, set(cells)))
    return np.fromiter(map(hits.__contains__, cells), bool, len(cells))


def _comparable(cell: str) -> str | float:
    """So that `True` is `true`, and 1.0 is 1. Long numbers are identifiers, which a float would blur."""
    number = to_number(cell, ".") if len(cell) < 16 else np.nan
    return cell.strip().casefold() if isnan(number) else number


def _remember(values: dict[str, None], cells: list[str]) -> None:
    if len(values) <= _MOST_NAMED:
        values |= dict.fromkeys(islice(filter(None, dict.fromkeys(cells)), _MOST_NAMED + 1))


def listed(values: dict[str, None]) -> str:
    return ", ".join(f"{value:.200}" for value in sorted(values)[:_MOST_NAMED]) + ", ..." * (len(values) > _MOST_NAMED)
