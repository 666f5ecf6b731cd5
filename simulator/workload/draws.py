"""Random values for a whole column of requests at once."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from simulator.request import Floats, Ints
from simulator.scenario.limits import MAX_TURNS
from simulator.scenario.quantity import draw
from simulator.scenario.workload import RequestClass
from simulator.streams import stream
from simulator.workload.turns import Columns


class RequestDraws:
    """Each surge and each turn of a session has streams of its own.

    So a surge moves no other request's draws, and a turn gets the same ones whether a class or a trace gave it.
    """

    def __init__(self, seed: int, columns: Columns) -> None:
        self._seed, self.count = seed, len(columns["arrival_s"])
        self._parts: Ints | None = None
        if "surge" in columns or "turn" in columns:
            surge, turn = (np.nan_to_num(columns.get(name, np.zeros(self.count))) for name in ("surge", "turn"))
            self._parts = (surge * MAX_TURNS + np.minimum(turn, MAX_TURNS - 1)).astype(np.int64)

    def each(
        self, name: str, make: Callable[[np.random.Generator, int], Floats], *keys: int, rows: Ints | None = None
    ) -> Floats:
        """A value for each of `rows`, by default all, from the stream of that `name` and `keys`."""
        count = self.count if rows is None else len(rows)
        if self._parts is None:
            return make(stream(self._seed, name, *keys), count)
        values = np.empty(count)
        for part, members in rows_by_number(self._parts if rows is None else self._parts[rows]):
            surge, turn = divmod(part, MAX_TURNS)
            seed = derived_seed(self._seed, "turn", turn) if turn else self._seed
            rng = stream(seed, f"surge's {name}", surge, *keys) if surge else stream(seed, name, *keys)
            values[members] = make(rng, len(members))
        return values

    def by_class(
        self, classes: list[RequestClass], members: list[tuple[int, Ints]], key: str, whole: bool = False
    ) -> Floats:
        """Each request's value of one of its class's quantities, or NaN where the class sets none."""
        values = np.full(self.count, np.nan)
        for index, rows in members:
            quantity = getattr(classes[index], key)
            if isinstance(quantity, float):
                values[rows] = round(quantity) if whole else quantity
            elif quantity is not None:
                values[rows] = self.each(key, partial(draw, quantity, whole=whole), index, rows=rows)
        return values


@lru_cache(MAX_TURNS)
def derived_seed(seed: int, name: str, number: int) -> int:
    return int(stream(seed, name, number).integers(2**63))


def rows_by_number(numbers: Ints) -> list[tuple[int, Ints]]:
    """Each number that occurs, and the rows that have it."""
    order = np.argsort(numbers, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return [(int(numbers[part[0]]), part) for part in parts if len(part)]
