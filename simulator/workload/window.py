"""The rows of a trace that lie in `workload.trace`'s window."""

from datetime import datetime, timedelta
from itertools import repeat
from math import inf

import numpy as np

from simulator.errors import InputError
from simulator.request import Bools, Floats
from simulator.scenario.workload import TraceSettings
from simulator.workload.prefixes import tuples
from simulator.workload.scan import LABELS, TEXTS, Columns


class TraceWindow:
    """Keeps the rows of a window as they go by, in any order, and no others."""

    def __init__(self, settings: TraceSettings, limit: int) -> None:
        self._settings, self._limit = settings, limit
        self._chunks: list[Columns] = []
        self._held = 0
        self._length_s = settings.duration_s or inf
        self._labels: dict[str, set[str]] = {name: set() for name in LABELS}

    def add(self, chunk: Columns, origin: float) -> None:
        times = np.round(chunk["time"] - origin - self._settings.start_s, 9)
        inside = (times >= 0) & (times < self._length_s)
        if inside.any():
            self._chunks.append({name: values[inside] for name, values in (chunk | {"time": times}).items()})
            self._held += int(inside.sum())
        most = self._settings.max_requests
        if not most:  # or else these rows may yet give way to earlier ones
            self._count_labels(chunk, inside)
        if most and self._held > most + most // 2:
            self._chunks, self._held = [self._sorted()], most
            self._length_s = self._chunks[0]["time"][-1]
        elif not most and self._held > self._limit:
            raise too_long(self._settings, self._limit)

    def _count_labels(self, columns: Columns, rows: Bools | slice) -> None:
        for name in self._labels.keys() & columns:
            self._labels[name].update(columns[name][rows].tolist())
            if len(self._labels[name]) > LABELS[name]:
                raise InputError(
                    f"{self._settings.source}: its {name} column has more than the limit of {LABELS[name]:,} names. "
                    f'To draw each request\'s {name} from the scenario instead, set workload.trace.columns.{name} = "".'
                )

    def close(self, last_s: float, origin: datetime | None = None) -> Columns:
        """`last_s` is when the trace's last request comes, and `origin` the date that it counts from."""
        settings = self._settings
        if not (columns := self._sorted()):
            how = f"{last_s:,.3f} s after its start, which is where workload.trace.start_s counts from"
            if origin and settings.start:
                how = f"at {origin + timedelta(seconds=last_s)}, and workload.trace.start is {origin}"
            raise InputError(
                f"{settings.source}: no request is in the window. Its last comes {how}. Check that and duration_s."
            )
        if self._settings.max_requests:
            self._count_labels(columns, slice(None))
        return columns

    def _sorted(self) -> Columns:
        """The rows so far, in order of time, and in the file's order where times tie."""
        columns = joined(self._chunks)
        if not columns:
            return columns
        times, most = columns["time"], self._settings.max_requests
        order = slice(most) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")[:most]
        return {name: columns.pop(name)[order] for name in list(columns)}


def too_long(settings: TraceSettings, limit: int) -> InputError:
    return InputError(
        f"{settings.source}: has more than the limit of {limit:,} rows. "
        "Take a window with workload.trace.start_s and duration_s, or max_requests."
    )


def joined(chunks: list[Columns]) -> Columns:
    """The chunks end to end. They are emptied a column at a time, so that memory does not double."""
    sizes = [len(chunk["input_tokens"]) for chunk in chunks]
    whole = {}
    for name in dict.fromkeys([name for chunk in chunks for name in chunk]):
        parts = [
            chunk.pop(name) if name in chunk else blank(name, size) for chunk, size in zip(chunks, sizes, strict=True)
        ]
        whole[name] = np.concatenate(parts)
    return whole


def blank(name: str, size: int) -> Floats:
    """A column of empty cells."""
    if name == "hash_ids":
        return tuples(repeat(()), size)
    return np.full(size, "", dtype=object) if name in TEXTS else np.full(size, np.nan)
