"""Tokens going down a channel in order, worked out together."""

from bisect import bisect_left
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from simulator.clock import check_life
from simulator.network.transfer import CRUMB_BYTES, FEW_SLOTS, LONGEST, MOST_SLOTS, SLOT, Window, cumulative, send
from simulator.radio.channel import Channel
from simulator.request import Floats, Ints

_EDGES = np.arange(MOST_SLOTS + 1.0)
_PROBE_SLOTS = 24
_AROUND_SLOTS = ((6, 4), (160, 96), (4096, 1024))  # before and after the last token, tried in turn


class Delivery(NamedTuple):
    """When a stream's tokens reached the device, in ticks on the clock. None is never, or not asked for."""

    first: int | None = None
    last: int | None = None
    lost: int | None = None  # when the link was given up
    each: Floats | None = None  # of those that arrived, in ticks after the stream's origin

    def token_times(self, origin: int, made: Ints) -> Ints:
        """Each token's arrival in ticks after `origin`, or -1. Without `each`, they all came with the first."""
        times = np.full(len(made), -1)
        if self.first is not None:
            first, last = self.first - origin, None if self.last is None else self.last - origin
            check_life(last or first)
            seen = np.full(len(made), first) if self.each is None else np.rint(self.each).astype(np.int64)
            # The ends were worked out apart, and may differ by rounding.
            np.maximum(seen, first, out=seen)
            times[: len(seen)] = np.maximum(seen if last is None else np.minimum(seen, last), made[: len(seen)])
            times[0] = first
            if last is not None:
                times[-1] = max(last, made[-1])
        return times


class Stream:
    """`ready` has the times at which the tokens could first be sent, in ticks after `origin`."""

    __slots__ = ("_channel", "_into", "_origin", "_ready", "_share", "_size_bytes", "_slot", "_timeout")

    def __init__(
        self, channel: Channel, origin: int, ready: Floats, size_bytes: float, share: float, timeout: int
    ) -> None:
        self._channel, self._size_bytes, self._share, self._timeout = channel, size_bytes, share, timeout
        self._origin, self._ready = origin, ready
        self._slot, self._into = divmod(origin, SLOT)

    def deliver(self, last: bool, each: bool) -> Delivery:
        """The first token's arrival, and as much more as is asked for. The answers do not depend on what is asked."""
        first, arrived = self._send(self._origin + round(self._ready.item(0)))
        if not arrived:
            return Delivery(lost=first, each=self._ready[:0])
        end = None if not last else first if len(self._ready) == 1 else self._shortcut()
        if not each and (end is not None or not last):
            return Delivery(first, end)
        seen, lost = self._in_full()
        if last and end is None and lost is None:
            end = self._origin + round(seen.item(-1))
        return Delivery(first, end, lost, seen)

    def _send(self, start: int) -> tuple[int, bool]:
        return send(self._channel, "downlink", self._size_bytes, start, self._timeout, self._share)

    def _shortcut(self) -> int | None:
        """The last token's arrival from the slots around it alone, or None where they do not settle it.

        If the slots just before it could carry the whole stream, no earlier token can still be in its way.
        """
        if self._size_bytes <= CRUMB_BYTES:
            return None
        ready, size_bytes = self._ready.data, self._size_bytes / self._share
        end = self._last_walked(ready, size_bytes) or self._last_in_window(ready, size_bytes)
        return end if end is not None and self._alive(round(ready[0]), end - self._origin) else None

    def _last_walked(self, ready: Sequence[float], size_bytes: float) -> int | None:
        """Where the link has caught up before the last tokens, which came together, are ready."""
        walk, earlier, final = self._channel.walk, bisect_left(ready, ready[-1]), self._origin + round(ready[-1])
        if earlier:
            cleared = walk("downlink", self._origin + round(ready[earlier - 1]), earlier * size_bytes, FEW_SLOTS)
            if cleared is None or cleared > final:
                return None
        return walk("downlink", final, (len(ready) - earlier) * size_bytes - CRUMB_BYTES, FEW_SLOTS)

    def _last_in_window(self, ready: Sequence[float], size_bytes: float) -> int | None:
        origin = self._origin
        final = origin + round(ready[-1])
        for back, ahead in _AROUND_SLOTS:
            first = max(final // SLOT - back, self._slot)
            window = Window(self._channel, "downlink", first, final // SLOT + ahead - first)
            if first == self._slot or window.passed_by(final) >= len(ready) * size_bytes:
                sent = 0.0
                for time in ready[bisect_left(ready, window.start - origin) :]:
                    sent = max(sent, window.passed_by(origin + round(time))) + size_bytes
                if (sent := sent - CRUMB_BYTES) <= window.total:
                    return max(window.reaches(sent), final)
        return None

    def _alive(self, start: int, end: int) -> bool:
        """Whether probes of the channel, closer together than the timeout, show that it never stalled for so long."""
        if end - start >= LONGEST:
            return False
        if end - start < self._timeout:
            return True
        apart = self._timeout // SLOT - 2 * _PROBE_SLOTS
        slots = range((self._origin + start) // SLOT, (self._origin + end) // SLOT, max(apart, 1))[1:]
        return apart > 512 and all(map(self._carries, slots))

    def _carries(self, slot: int) -> bool:
        walked = self._channel.walk("downlink", slot * SLOT, CRUMB_BYTES, _PROBE_SLOTS)
        return walked is not None or any(self._channel.capacity_at("downlink", slot, _PROBE_SLOTS))

    def _in_full(self) -> tuple[Floats, int | None]:
        """Every token's arrival, and when the link was given up if some never did."""
        if self._size_bytes <= CRUMB_BYTES:
            return self._ready, None
        ready, zero = (self._ready + self._into) / SLOT, self._slot * SLOT
        pieces, free, tail, lost = [ready[:0]], 0.0, 64, None
        while len(ready):
            start = max(free, ready.item(0))
            seen = self._deliver_unblocked(np.maximum(ready[: ready.searchsorted(start + MOST_SLOTS - 2)], free), tail)
            if not len(seen):  # one that takes long goes as a transfer, which knows when to give up
                end, arrived = self._send(zero + round(start * SLOT))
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
        return np.concatenate(pieces) * SLOT - self._into, lost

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
