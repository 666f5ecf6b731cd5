"""Bytes crossing a channel, slot by slot.

Every message goes through here several times, so comparisons stand in for `min` and `max`, which cost far more.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf

import numpy as np

from simulator.clock import ticks
from simulator.radio.channel import SLOT as SLOT
from simulator.radio.channel import Channel
from simulator.request import Floats
from simulator.scenario.radio import LONGEST_TRANSFER_S, Direction

LONGEST = ticks(LONGEST_TRANSFER_S)
# A change in a cell's load takes effect this much later, so what a stream's last token will meet is usually known when
# it is made. It is about the least time from a stream's opening to its first token on the air.
LAG_SLOTS = 20
MOST_SLOTS = 16_384  # that are looked at together
FEW_SLOTS = 24  # up to which plain Python beats NumPy
_WALKED_SLOTS = 400  # and up to which it does if it can stop as soon as a transfer is over
_SMALL_BYTES = 2000  # a transfer that may well be over in a few slots
_USUAL_SLOT_BYTES = 150  # a guess, which sizes such a transfer's first window
CRUMB_BYTES = 1e-4  # rounding must not leave so little behind that it waits out a gap


def cumulative(channel: Channel, direction: Direction, first: int, count: int) -> Floats:
    """The bytes that can have passed by the start of each slot, and by the end of the last."""
    passed = np.empty(count + 1)
    passed[0] = 0
    passed[1:] = channel.capacity(direction, first, count)
    return np.add.accumulate(passed, out=passed)


class CapacityCurve:
    """A run of slots, as a curve from time to the bytes that can have passed, and back."""

    __slots__ = ("_passed", "end", "ends_open", "start", "total")

    def __init__(self, channel: Channel, direction: Direction, first: int, count: int) -> None:
        passed: Sequence[float]
        if count <= FEW_SLOTS:
            passed = [0.0, *accumulate(channel.capacity_at(direction, first, count))]
        else:
            passed = cumulative(channel, direction, first, count).data
        self._passed, self.total = passed, passed[count]
        self.start, self.end = first * SLOT, (first + count) * SLOT
        self.ends_open = passed[count] > passed[count - 1]  # its last slot carries something

    def passed_by(self, time: int) -> float:
        into = time - self.start
        slot = into // SLOT
        before, rest = self._passed[slot], into - slot * SLOT
        return before + (self._passed[slot + 1] - before) * (rest / SLOT) if rest else before

    def reaches(self, size_bytes: float) -> int:
        """When that many have passed, which is at most the `total`."""
        passed = self._passed
        slot = bisect_left(passed, size_bytes, 1) - 1
        before = passed[slot]
        return self.start + slot * SLOT + round(SLOT * (size_bytes - before) / (passed[slot + 1] - before or inf))

    def exceeds(self, size_bytes: float) -> int:
        """The start of the slot in which more than that pass; or the end."""
        return self.start + (bisect_right(self._passed, size_bytes) - 1) * SLOT


class Transfer:
    """A transfer in progress. It looks ahead a window of slots at a time, and its share may change at any tick."""

    __slots__ = (
        "_give_up", "_position", "_timeout", "_window", "airtime", "channel", "counted", "dead", "direction", "end",
        "left_bytes", "next_slots", "parts", "progress", "reserved", "sender", "share", "time", "weight",
    )  # fmt: skip

    sender: tuple[int, float, float, int, str]  # for a cell's scheduler: the last five fields of a `CellView`

    def __init__(self, channel: Channel, direction: Direction, size_bytes: float, start: int, timeout: int) -> None:
        self.channel, self.direction = channel, direction
        self.left_bytes = size_bytes - CRUMB_BYTES
        self.time = self.end = start  # how far it has got, and where its window ends
        self.progress = start  # the last time before that end at which bytes move
        self.airtime = self.counted = 0.0  # the ticks that it has had of its cell, and those that have interfered
        self.dead = False  # it is given up at the end of its window
        self.share, self.parts = 0.0, 1  # of its cell's time, and how many times narrower than the band its own is
        self.weight, self.reserved = 1.0, 0.0  # from a policy: a weight, or else a fixed part of the band
        self._timeout, self._give_up = timeout, start + LONGEST
        self.next_slots = 3 + int(size_bytes) // _USUAL_SLOT_BYTES if size_bytes < _SMALL_BYTES else 192

    def look_ahead(self, most_slots: int = MOST_SLOTS) -> None:
        count = self.next_slots if self.next_slots < most_slots else most_slots
        if count * SLOT > self._timeout:  # then only a gap that a window starts with can be as long as the timeout
            count = self._timeout // SLOT
        self.next_slots = self.next_slots * 8 if self.next_slots * 8 < MOST_SLOTS else MOST_SLOTS
        self._window = window = CapacityCurve(self.channel, self.direction, self.time // SLOT, count)
        self._position, self.end = window.passed_by(self.time), window.end
        stalled = self.progress + self._timeout
        if window.ends_open and window.end < stalled:
            self.progress = window.end
        elif (resumes := window.exceeds(self._position)) >= stalled:
            self.end, self.dead = max(stalled, self.time), True
        elif resumes < self.end:
            self.progress = window.reaches(window.total)
        if self.end >= self._give_up:
            self.end, self.dead = max(self._give_up, self.time), True

    def finish(self, share: float) -> int | None:
        """When it would be done at this share of the cell's time, if that is within its window."""
        if self.left_bytes <= 0:
            return self.time
        target = self._position + self.left_bytes / share
        if target > self._window.total:
            return None
        if (time := self._window.reaches(target)) < self.time:
            time = self.time
        return time if time <= self.end else None

    def left_at(self, time: int) -> float:
        """The bytes that it will still have to send then, within its window."""
        return max(self.left_bytes - (self._window.passed_by(time) - self._position) * self.share, 0.0)

    def advance(self, time: int, share: float) -> None:
        position = self._window.passed_by(time)
        self.left_bytes -= (position - self._position) * share
        self.airtime += (time - self.time) * share
        self.time, self._position = time, position


def send(
    channel: Channel, direction: Direction, size_bytes: float, start: int, timeout: int, share: float
) -> tuple[int, bool]:
    """When a transfer ends at a share that never changes, and whether it got through."""
    if size_bytes <= CRUMB_BYTES:
        return start, True
    most_slots = _WALKED_SLOTS if timeout > _WALKED_SLOTS * SLOT else timeout // SLOT
    if (time := channel.walk(direction, start, (size_bytes - CRUMB_BYTES) / share, most_slots)) is not None:
        return time, True
    transfer = Transfer(channel, direction, size_bytes, start, timeout)
    while transfer.left_bytes > 0 and not transfer.dead:
        transfer.look_ahead()
        if (time := transfer.finish(share)) is not None:
            return time, True
        transfer.advance(transfer.end, share)
    return transfer.time, transfer.left_bytes <= 0
