"""What the rest of the simulator asks of a user's radio. Time is counted in slots, for which a rate holds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from math import log, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulator.clock import ticks
from simulator.request import Ints
from simulator.scenario.radio import Direction, LinkSettings

SLOT_S = 0.001
SLOT = ticks(SLOT_S)
LOWEST_SNR = 0.1
_SERVING_SLOTS = 10**7
# The factor on Shannon's bound and the highest SNR used: the SHARC simulator's IMT values.
_SHANNON_FACTOR = {"uplink": 0.4, "downlink": 0.6}
HIGHEST_SNR = {"uplink": 10**2.2, "downlink": 10**3.0}

Amounts = NDArray[np.floating[Any]]


class Reading(NamedTuple):
    """A user's situation, before fast fading."""

    cell: int  # its site, as the topology numbers them
    distance_m: float = nan
    uplink_snr_db: float = nan
    downlink_snr_db: float = nan


class Obstacle(NamedTuple):
    """A blockage, as one user meets it."""

    first: int
    stop: int
    loss_db: float
    cell: int | None  # None for whichever serves the user


class Channel(ABC):
    """One user's radio, as a function of time that can be read in any order."""

    __slots__ = ("_obstacles",)

    def __init__(self, obstacles: Sequence[Obstacle]) -> None:
        self._obstacles = obstacles

    @abstractmethod
    def capacity(self, direction: Direction, first: int, count: int) -> Amounts:
        """The bytes that each of `count` slots carries for a user who has the whole bandwidth."""

    def capacity_at(self, direction: Direction, first: int, count: int) -> list[float]:
        """The same for a few slots, where a channel may have a cheaper way than NumPy's."""
        carried: list[float] = self.capacity(direction, first, count).tolist()
        return carried

    def walk(self, direction: Direction, start: int, size_bytes: float, most_slots: int) -> int | None:
        """The tick by which that many bytes, sent from the tick `start`, have passed.

        None if that takes more than `most_slots`, or if the channel has no cheaper way to tell than `capacity`.
        """
        return None

    def chosen(self, direction: Direction, first: int, count: int) -> Amounts:
        """The bytes that a cell would send in those slots, some of which stale channel state then loses."""
        return self.capacity(direction, first, count)

    def in_part(self, parts: int) -> "Channel":
        """With one of that many parts of the band, and scaled up to the whole. Only capped power makes it differ."""
        return self

    def emission(self, slot: int) -> tuple[Ints, Amounts]:
        """The other cells that hear the user while it has its cell's uplink, and its power there over the noise."""
        return np.empty(0, np.int64), np.empty(0)

    @abstractmethod
    def expected(self, direction: Direction, slot: int) -> float:
        """The mean bytes in a slot, as far as the channel up to `slot` tells."""

    @abstractmethod
    def reading(self, slot: int) -> Reading: ...

    @abstractmethod
    def cells(self, first: int, stop: int) -> list[tuple[int, int]]:
        """The cells that serve the user over those slots, each with the slot from which it does."""

    def sites(self, first: int, stop: int) -> list[tuple[int, int]]:
        """The same for the masts, as the topology numbers them. A mast with sectors has a cell for each."""
        return self.cells(first, stop)

    def serving(self, slot: int) -> tuple[int, int]:
        """The cell that serves the user in that slot, and a later slot before which no other does."""
        (_, cell), *later = self.cells(slot, slot + _SERVING_SLOTS)
        return cell, later[0][0] if later else slot + _SERVING_SLOTS

    def _blocked_db(self, first: int, count: int) -> Amounts | None:
        """The loss to blockages in each slot, or None if there is none."""
        loss_db = None
        for obstacle in self._obstacles:
            start, stop = max(obstacle.first, first), min(obstacle.stop, first + count)
            if start < stop:
                for since, until, cell in spans(self.sites(start, stop), stop):
                    if obstacle.cell in (None, cell):
                        loss_db = np.zeros(count, np.float32) if loss_db is None else loss_db
                        loss_db[since - first : until - first] += obstacle.loss_db
        return loss_db


def spans(spells: list[tuple[int, int]], stop: int) -> list[tuple[int, int, int]]:
    """The answer of `Channel.cells` as each cell's first slot, the slot after its last, and the cell."""
    return [(since, until, cell) for (since, cell), (until, _) in pairwise([*spells, (stop, 0)])]


def slot_bytes(
    link: LinkSettings, direction: Direction, known_snr: Amounts, survives_snr: Amounts | None = None
) -> Amounts:
    """The bytes in slots whose rate is chosen for `known_snr`. A slot is lost if that is above `survives_snr`."""
    snr = np.minimum(known_snr, HIGHEST_SNR[direction])
    usable = snr >= LOWEST_SNR
    if survives_snr is not None:
        usable &= snr <= survives_snr
    snr += 1
    carried: Amounts = np.log(snr, out=snr)  # NumPy has a faster logarithm to base e than to base 2
    carried *= usable
    carried *= bytes_per_nat(link, direction)
    return carried


def bytes_per_nat(link: LinkSettings, direction: Direction) -> float:
    """What a slot carries for each unit of ln(1 + SNR)."""
    return _SHANNON_FACTOR[direction] * link.bandwidth_hz * SLOT_S / 8 / log(2)
