"""Tokens going down a channel in order, worked out together."""

from math import inf
from typing import NamedTuple

import numpy as np

from simulator.clock import check_life
from simulator.network.transfer import CRUMB_BYTES, LONGEST, MOST_SLOTS, SLOT, cumulative, send
from simulator.radio.channel import Channel
from simulator.request import Floats, Ints

_EDGES = np.arange(MOST_SLOTS + 1.0)


class Delivery(NamedTuple):
    """When a stream's tokens reached the device."""

    times: Floats  # of those that did, in ticks after the stream's origin
    lost: int | None = None  # when the link was given up, on the clock

    def ticks(self, made: Ints) -> Ints:
        """The times as whole ticks. `made` has when the server made each token, which rounding must not undercut."""
        check_life(self.times.item(-1) if len(self.times) else 0)
        return np.maximum(np.rint(self.times).astype(np.int64), made[: len(self.times)])

    def end(self, origin: int) -> int:
        """On the clock, when its last token arrived or its link was given up."""
        return origin + round(self.times.item(-1)) if self.lost is None else self.lost


class Stream:
    """`ready` has the times at which the tokens could first be sent, in ticks after `origin`."""

    __slots__ = ("_channel", "_into", "_ready", "_share", "_size_bytes", "_slot", "_timeout")

    def __init__(
        self, channel: Channel, origin: int, ready: Floats, size_bytes: float, share: float, timeout: int
    ) -> None:
        self._channel, self._size_bytes, self._share, self._timeout = channel, size_bytes, share, timeout
        self._ready = ready
        self._slot, self._into = divmod(origin, SLOT)

    def deliver(self) -> Delivery:
        if self._size_bytes <= CRUMB_BYTES:
            return Delivery(self._ready)
        ready, zero = (self._ready + self._into) / SLOT, self._slot * SLOT
        pieces, free, tail, lost = [ready[:0]], 0.0, 64, None
        while len(ready):
            start = max(free, ready.item(0))
            seen = self._deliver_unblocked(np.maximum(ready[: ready.searchsorted(start + MOST_SLOTS - 2)], free), tail)
            if not len(seen):  # one that takes long goes as a transfer, which knows when to give up
                begun = zero + round(start * SLOT)
                end, arrived = send(self._channel, "downlink", self._size_bytes, begun, self._timeout, self._share)
                if not arrived:
                    lost = end
                    break
                seen = np.array([(end - zero) / SLOT])
            free = seen.item(-1)
            if free - ready[len(seen) - 1] > LONGEST / SLOT:
                lost = zero + round(free * SLOT)
                break
            pieces.append(seen)
            ready, tail = ready[len(seen) :], min(tail * 8, MOST_SLOTS)
        return Delivery(np.concatenate(pieces) * SLOT - self._into, lost)

    def _deliver_unblocked(self, ready: Floats, tail: int) -> Floats:
        """The slots at which tokens arrive, up to the first that is not there `tail` after the last, or is held up."""
        first = int(ready[0])
        count = min(int(ready[-1]) - first + tail, MOST_SLOTS)
        passed = cumulative(self._channel, "downlink", self._slot + first, count)
        seen = _queue(passed, ready - first, self._size_bytes / self._share) + first
        seen = seen[: seen.searchsorted(inf)]
        started = np.maximum(ready[: len(seen)], np.concatenate([[0], seen[:-1]]))
        slow = np.flatnonzero(seen - started >= self._timeout / SLOT)
        return seen[: slow[0]] if len(slow) else seen


def _queue(passed: Floats, ready: Floats, size_bytes: float) -> Floats:
    """When tokens leave a first-in, first-out queue, in slots. Infinite for those that `passed` does not reach."""
    edges = _EDGES[: len(passed)]
    # Lindley's recursion, counted in bytes of capacity and not in time.
    before = np.arange(len(ready)) * size_bytes
    targets = np.maximum.accumulate(np.interp(ready, edges, passed) - before) + before + (size_bytes - CRUMB_BYTES)
    seen: Floats = np.maximum(np.interp(targets, passed, edges, right=inf), ready)
    return seen
