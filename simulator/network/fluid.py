"""Streamed tokens as a fluid load on shared downlinks, with a history so that each token meets the cell of its time."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import islice
from typing import Protocol

import numpy as np
import simpy

from simulator.network.bands import weighted_shares
from simulator.network.transfer import LAG_SLOTS, SLOT
from simulator.radio.channel import Amounts, Channel, Reading, spans
from simulator.scenario.radio import Direction

_SAMPLED = 32  # the newest open streams stand for all of them
_HEADROOM = 1.5
_LEARNING = 1 / 32  # the weight of each stream that ends


class Pace:
    """The tokens that an open stream makes in a second, waiting included, going by those that have ended."""

    def __init__(self) -> None:
        self.tokens_per_s = 0.0
        self._tokens = self._open_s = 0.0

    def assume(self, tokens_per_s: Callable[[], float]) -> None:
        if not self._tokens:
            self.tokens_per_s = tokens_per_s()

    def learn(self, tokens: int, open_s: float) -> None:
        self._tokens += _LEARNING * (tokens - self._tokens)
        self._open_s += _LEARNING * (open_s - self._open_s)
        if self._tokens and self._open_s:
            self.tokens_per_s = self._tokens / self._open_s


def fair_share(streams: int, duties: list[float]) -> float:
    """What a stream gets while it has a token to send, where `duties` is a sample of the time that streams need.

    Each of the others takes what it needs, but no more than this one gets. The share s then solves
    s + (streams - 1) x mean(min(duty, s)) = 1: one less the load when that is light, and 1 / streams at most load.
    """
    each = (streams - 1) / len(duties)
    left, greedy = 1 - each * sum(duties), 0
    for duty in sorted(duties, reverse=True):
        if duty < left / (1 + each * greedy):
            break
        left, greedy = left + each * duty, greedy + 1
    return left / (1 + each * greedy)


class ShareHistory:
    """The share of a cell's time that a stream has had, slot by slot."""

    def __init__(self, env: simpy.Environment, free: float) -> None:
        self._env, self._free = env, free
        self._slots, self._shares = array("q", [-1]), array("d", [free])
        self.share = free
        # Until `_revised` fires the share stays at or below this, so a backlog can sleep until its soonest end.
        self.ceiling = free
        self._revised: simpy.Event | None = None

    def revised(self) -> simpy.Event:
        """Fires when the ceiling moves."""
        self._revised = self._revised or self._env.event()
        return self._revised

    def shares(self, first: int, stop: int) -> float | Amounts:
        """The share in each of those slots, or in all of them."""
        low, high = bisect_right(self._slots, first), bisect_left(self._slots, stop)
        if low >= high:
            return self._shares[low - 1]
        edges = np.array([first, *self._slots[low:high], stop])
        return np.array(self._shares[low - 1 : high]).repeat(edges[1:] - edges[:-1])

    def record(self, share: float) -> None:
        if share == self.share:
            return
        slot = int(self._env.now) // SLOT + LAG_SLOTS
        if slot > self._slots[-1]:
            self._slots.append(slot)
            self._shares.append(share)
        self.share = self._shares[-1] = share
        if not share <= self.ceiling < share * _HEADROOM**2:
            self.ceiling = min(share * _HEADROOM, self._free)
            self._revise()

    def branch(self, since: int) -> "ShareHistory":
        """A copy from that time on, for a stream whose share is going to differ from the others'."""
        own, start = ShareHistory(self._env, self._free), bisect_right(self._slots, since // SLOT) - 1
        own._slots, own._shares = self._slots[start:], self._shares[start:]
        own._slots[0], own.share, own.ceiling = -1, self.share, self.ceiling
        self._revise()  # its backlog must watch the copy
        return own

    def _revise(self) -> None:
        if revised := self._revised:
            self._revised = None
            revised.succeed()


class OpenStream(Protocol):
    opened: int
    weight: float
    own_histories: dict["StreamLoad", ShareHistory]  # in the cells where weights have differed while it was there


class StreamLoad:
    """The streams that are open in one cell, and the share of its time that each has had."""

    def __init__(
        self, env: simpy.Environment, free: float, pace: Pace, on_busy: Callable[[float], None] | None,
        weighted: bool = False,
    ) -> None:  # fmt: skip
        """`on_busy` is told the share of all time in which the cell sends tokens, whenever that changes."""
        self._free, self._pace, self._on_busy, self._weighted = free, pace, on_busy, weighted
        self.streams: dict[OpenStream, float] = {}  # the cell's time that one token takes; infinite with a backlog
        self.common = ShareHistory(env, free)  # at equal weights

    def history(self, stream: OpenStream) -> ShareHistory:
        return stream.own_histories.get(self, self.common)

    def enter(self, stream: OpenStream, token_s: float) -> None:
        self.streams[stream] = token_s
        self.divide()

    def leave(self, stream: OpenStream) -> None:
        del self.streams[stream]
        self.divide()

    def divide(self) -> None:
        share, streams, scale = self._free, len(self.streams), self._pace.tokens_per_s / self._free
        if streams > 1 or self._on_busy:
            sample = islice(reversed(self.streams.values()), _SAMPLED)
            duties = [duty if (duty := token_s * scale) < 1 else 1.0 for token_s in sample]
            if self._on_busy:
                self._on_busy(self._free * min(sum(duties) * streams / max(len(duties), 1), 1))
            if streams > 1:
                share *= fair_share(streams, duties)
        if self._weighted:
            self._divide_by_weight(share, scale)
        self.common.record(share)

    def _divide_by_weight(self, equal_share: float, scale: float) -> None:
        weights = [stream.weight for stream in self.streams]
        shares = [equal_share] * len(weights)
        if differ := len(set(weights)) > 1:
            duties = np.minimum(np.array([*self.streams.values()]) * scale, 1)
            shares = (self._free * weighted_shares(duties, np.array(weights))).tolist()
        for stream, share in zip(self.streams, shares, strict=True):
            if differ and self not in stream.own_histories:
                stream.own_histories[self] = self.common.branch(stream.opened)
            if own := stream.own_histories.get(self):
                own.record(share)


class SharedDownlink(Channel):
    """What a stream gets of a channel. The cells' history ends at the slot `known`, and `assumed` stands in after."""

    __slots__ = ("_assumed", "_channel", "_known", "_loads")

    def __init__(
        self,
        channel: Channel,
        loads: Callable[[int], ShareHistory],
        known: int,
        assumed: Callable[[ShareHistory], float],
    ) -> None:
        self._channel, self._loads, self._known, self._assumed = channel, loads, known, assumed

    def capacity(self, direction: Direction, first: int, count: int) -> Amounts:
        carried = self._channel.capacity(direction, first, count).astype(float)
        carried *= self._shares(first, first + count)
        return carried

    def capacity_at(self, direction: Direction, first: int, count: int) -> list[float]:
        whole, shares = self._channel.capacity_at(direction, first, count), self._shares(first, first + count)
        return [each * shares for each in whole] if isinstance(shares, float) else (shares * whole).tolist()

    def expected(self, direction: Direction, slot: int) -> float:
        return self._channel.expected(direction, slot)

    def reading(self, slot: int) -> Reading:
        return self._channel.reading(slot)

    def cells(self, first: int, stop: int) -> list[tuple[int, int]]:
        return self._channel.cells(first, stop)

    def _shares(self, first: int, stop: int) -> float | Amounts:
        spells, known = self._channel.cells(first, stop), self._known
        if len(spells) == 1 and stop <= known:
            return self._loads(spells[0][1]).shares(first, stop)
        shares = np.empty(stop - first)
        for since, until, cell in spans(spells, stop):
            split = min(max(known, since), until)
            shares[since - first : split - first] = self._loads(cell).shares(since, split)
            shares[split - first : until - first] = self._assumed(self._loads(cell))
        return shares
