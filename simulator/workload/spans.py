"""Tells a call to a model from the other spans that repeat its usage.

A framework, a client library, a gateway and the server may each record one call, in spans within one another. The
innermost is kept, since its times are nearest to the server's.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from simulator.request import Bools, Floats, Ints
from simulator.tables import InputTable
from simulator.workload.turns import Columns

_DEEPEST = 50  # spans above a call that are looked at
SpanId = tuple[str, str]  # its trace's, and its own


class _Call(NamedTuple):
    tokens: tuple[int, int]  # in and out
    cached_tokens: float
    start_s: float
    end_s: float
    name: str


class SpanTree:
    """Is given the whole file first, since a span's parent or children may be anywhere in it."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names  # the file's columns, by ours
        self._parents: dict[SpanId, str] = {}
        self._handovers: set[SpanId] = set()  # the spans of tools and agents
        self._calls: dict[SpanId, _Call] = {}
        self._repeats: set[SpanId] = set()
        self._cached_above: dict[SpanId, float] = {}

    def ids(self, table: InputTable) -> list[SpanId]:
        return list(zip(table.text(self._names["trace"]), table.text(self._names["span"]), strict=True))

    def add_spans(self, table: InputTable) -> None:
        parents, kinds = (table.text(self._names[ours]) for ours in ("parent_span", "span_kind"))
        for span, parent, kind in zip(self.ids(table), parents, kinds, strict=True):
            if parent:
                self._parents[span] = parent
            if "tool" in kind.lower() or "agent" in kind.lower():
                self._handovers.add(span)

    def add_calls(self, table: InputTable, columns: Columns) -> None:
        """The spans with usage, which `columns` holds."""
        unknown = np.full(len(table), nan)
        tokens = zip(columns["input_tokens"].tolist(), columns["output_tokens"].tolist(), strict=True)
        ends_s = columns["time"] + columns.get("measured_latency_s", unknown)
        rest = (values.tolist() for values in (columns.get("cached_tokens", unknown), columns["time"], ends_s))
        calls = map(_Call, tokens, *rest, table.text(self._names["span_name"]))
        self._calls |= {span: call for span, call in zip(self.ids(table), calls, strict=True) if span[1]}

    def close(self) -> None:
        self._mark_ancestors()
        alike = defaultdict[tuple[str, tuple[int, int]], list[SpanId]](list)
        for span, call in self._calls.items():
            if span[0] and span not in self._repeats and not isnan(call.end_s):
                alike[span[0], call.tokens].append(span)
        for spans in alike.values():
            self._mark_enclosing(spans)

    def _mark_ancestors(self) -> None:
        """A span above a call repeats or sums its usage.

        But a call may hand over to a tool or an agent that makes other calls. It then counts, unless it is their sum.
        """
        above = {span: list(self._calls_above(span)) for span in self._calls}
        outers = {outer for found in above.values() for outer, _ in found}
        sums = defaultdict[SpanId, Ints](lambda: np.zeros(2, np.int64))
        for inner, found in above.items():
            for outer, handed_over in found:
                if not handed_over:
                    self._mark(outer, inner)
                elif inner not in outers:
                    sums[outer] += self._calls[inner].tokens
        self._repeats |= {outer for outer, tokens in sums.items() if tuple(tokens) == self._calls[outer].tokens}

    def _calls_above(self, span: SpanId) -> Iterator[tuple[SpanId, bool]]:
        """Each with whether a tool or an agent lies between."""
        seen, handed_over = {span}, False
        while span in self._parents and (span := (span[0], self._parents[span])) not in seen and len(seen) < _DEEPEST:
            seen.add(span)
            handed_over |= span in self._handovers
            if span in self._calls:
                yield span, handed_over

    def _mark_enclosing(self, spans: list[SpanId]) -> None:
        """Of one trace's spans with equal usage, those around one of another name: two libraries traced one call.

        Equal calls that are made side by side have the same name.
        """
        soonest: dict[str, tuple[float, SpanId]] = {}  # by name, the first to end of those that start later
        for span in sorted(spans, key=lambda span: (-self._calls[span].start_s, self._calls[span].end_s)):
            call = self._calls[span]
            end_s, inner = min((found for name, found in soonest.items() if name != call.name), default=(inf, span))
            if end_s <= call.end_s:
                self._mark(span, inner)
            else:
                soonest[call.name] = min(soonest.get(call.name, (inf, span)), (call.end_s, span))

    def _mark(self, outer: SpanId, inner: SpanId) -> None:
        """A server's own span may lack the cached tokens that its client's has."""
        self._repeats.add(outer)
        kept, repeat = self._calls[inner], self._calls[outer]
        if isnan(kept.cached_tokens) and not isnan(repeat.cached_tokens) and kept.tokens == repeat.tokens:
            self._cached_above[inner] = repeat.cached_tokens

    def repeats(self, table: InputTable, seen: set[tuple[SpanId, str]]) -> Bools:
        """Which rows repeat another. So does one that was `seen` before, as where two exports overlap."""
        found = []
        for span, start in zip(self.ids(table), table.cells(self._names.get("arrival_s", "")), strict=True):
            found.append(span in self._repeats or (span in self._calls and (span, start) in seen))
            seen.add((span, start))
        return np.array(found, dtype=bool)

    def cached_tokens(self, table: InputTable) -> Floats:
        """Those that only a span around the row's has, or NaN."""
        return np.array([self._cached_above.get(span, nan) for span in self.ids(table)])
