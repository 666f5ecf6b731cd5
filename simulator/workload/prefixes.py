"""A trace's `hash_ids`, which name the blocks of each prompt, and the size of those blocks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.request import Floats
from simulator.scenario.limits import MAX_TOKENS
from simulator.tables import InputTable, column_key

_SIZES = [2**power for power in range(15)]
_KEY = "workload.trace.block_tokens"


class Prefixes:
    """Reads the ids of one file. Its first rows settle whether they can be used, and the size of a block."""

    def __init__(self, column: str, usual_tokens: int, stated_tokens: int | None) -> None:
        self._column, self._stated = column, stated_tokens
        self._tokens = stated_tokens or usual_tokens
        self._settled, self.usable = False, True
        self._codes: dict[str, int] = {}  # of ids that are text
        self.unusual = False  # they are not what the format has
        self.notes: list[str] = []

    def read(self, table: InputTable, inputs: Floats, sizes_column: str) -> dict[str, NDArray[Any]]:
        if not self._settled:
            self._settle(table, inputs, table.has(sizes_column))
        if not (self.usable and table.has(self._column)):
            return {}
        lists = table.lists(self._column)
        table.require(np.array([cell is not None for cell in lists]), self._column, "a list of ids, such as [7, 8]")
        sizes = table.numbers(sizes_column, low=1, high=MAX_TOKENS, whole=True, missing=[""])
        sizes = np.where(np.isnan(sizes) | bool(self._stated), self._tokens, sizes)
        blocks = np.ceil(inputs / sizes).astype(np.int64)
        # Exporters differ by a block, as they count a tokenizer's own marks or not.
        wanted = f"an id for each block of {sizes[0]:,.0f} tokens (see {_KEY}), and no more"
        table.require(_counts(lists) <= blocks + 1, self._column, wanted)
        ids = (self._ids((cell or [])[:most]) for cell, most in zip(lists, blocks.tolist(), strict=True))
        return {"hash_ids": tuples(ids, len(lists)), "block_tokens": sizes}

    def _settle(self, table: InputTable, inputs: Floats, has_sizes: bool) -> None:
        nested = any(column_key(name.rpartition(".")[0]) == column_key(self._column) for name in table.names)
        if not (nested or table.has(self._column)):
            return None
        lists = table.lists(self._column)
        if nested or all(cell is None for cell in lists):
            return self._give_up("are not lists of blocks")
        counts = _counts(lists)
        self._settled = bool(counts.any())
        if self._stated or has_sizes or not self._settled:
            return None
        inputs, counts = inputs[counts > 0], counts[counts > 0]
        if (counts > np.ceil(inputs / self._tokens) + 1).any():
            misfits = {size: np.abs(counts - inputs / size) for size in _SIZES}
            size = min(_SIZES, key=lambda size: misfits[size].sum())
            if (misfits[size] >= 2).any():
                return self._give_up(f"fit no one size of block (see {_KEY})")
            self._tokens, self.unusual = size, True
            self.notes.append(f"By their number, the trace's {self._column} name blocks of {size} tokens; see {_KEY}.")
        elif np.median(counts - inputs // self._tokens) < -1:
            self.notes.append(
                f"As blocks of {self._tokens} tokens, the trace's {self._column} cover only the start of most prompts. "
                f"If its blocks are longer, set {_KEY}."
            )
        return None

    def _give_up(self, why: str) -> None:
        self._settled, self.usable, self.unusual = True, False, True
        self.notes.append(f"The trace's {self._column} {why}, so no prefix is shared through them.")

    def _ids(self, cell: list[Any]) -> tuple[int, ...]:
        return tuple(cell) if {*map(type, cell)} <= {int} else tuple(map(self._id, cell))

    def _id(self, value: Any) -> int:
        text = str(value).strip().removesuffix(".0")
        if text.removeprefix("-").isdecimal() and len(text) < 100:
            return int(text)
        return self._codes.setdefault(text, -1 - len(self._codes))


def _counts(lists: list[list[Any] | None]) -> NDArray[np.int64]:
    return np.array([len(cell or ()) for cell in lists], dtype=np.int64)


def tuples(items: Iterable[tuple[Any, ...]], count: int) -> NDArray[Any]:
    """An array with a tuple in each place, which `np.array` would make a second dimension."""
    return np.fromiter(items, object, count)
