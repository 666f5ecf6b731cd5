"""Cell schedulers: who gets each slot when transfers contend for a shared cell. Users' own have the same method."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from simulator.request import Floats, Ints
from simulator.scenario.radio import Direction


class CellView(NamedTuple):
    """One direction of a cell in one slot. Each array is read-only, and has an entry for each active transfer."""

    time_s: float
    cell: int
    direction: Direction
    rate_bits_per_s: Floats  # with this whole slot, by the channel state that the cell has; the slot may yet be lost
    mean_rate_bits_per_s: Floats  # with the cell to itself, over fading
    throughput_bits_per_s: Floats  # a moving average of what it has been given
    left_bytes: Floats
    user: Ints
    arrival_s: Floats  # of its request
    deadline_s: Floats  # its request's, on the clock; infinite if there is none
    id: Ints  # its request's, as in `Job.id`
    class_name: Sequence[str]


class CellScheduler(Protocol):
    def shares(self, view: CellView) -> Sequence[float] | Floats:
        """Each transfer's part of the slot. They sum to at most 1."""


class ProportionalFair:
    """The slot goes to the transfer whose rate is highest against its own throughput."""

    def shares(self, view: CellView) -> Floats:
        return _all_to_highest(view.rate_bits_per_s / (view.throughput_bits_per_s + 1e-9))


class DeadlineFirst:
    """Earliest deadline first, among the transfers that can still be done in good time.

    An upload that ends at its request's deadline is of no use, so its target is half way there. Next come those that
    can still meet the deadline itself, shortest first. The rest take what is left, by proportional fairness.
    """

    def shares(self, view: CellView) -> Floats:
        ends_s = view.time_s + 8 * view.left_bytes / (view.mean_rate_bits_per_s + 1e-9)
        target_s = (view.arrival_s + view.deadline_s) / 2 if view.direction == "uplink" else view.deadline_s
        urgent = (view.rate_bits_per_s > 0) & (view.deadline_s < np.inf)
        for limit_s, order in ((target_s, target_s), (view.deadline_s, ends_s)):
            if (able := urgent & (ends_s <= limit_s)).any():
                return _all_to_highest(np.where(able, -order, -np.inf))
        return ProportionalFair().shares(view)


SCHEDULERS = {"equal": None, "proportional-fair": ProportionalFair, "deadline": DeadlineFirst, "policy": None}


def _all_to_highest(priority: Floats) -> Floats:
    shares = np.zeros(len(priority))
    shares[priority.argmax()] = 1
    return shares
