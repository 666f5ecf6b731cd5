"""One request's streamed tokens in a shared cell, from the stream's opening to its last token's arrival."""

from collections.abc import Callable, Generator
from math import inf
from operator import attrgetter
from typing import Any

import numpy as np
import simpy

from simulator.clock import NEVER, SECOND
from simulator.network.access import Access
from simulator.network.fluid import SharedDownlink, ShareHistory, StreamLoad
from simulator.network.stream import Delivery, Stream
from simulator.network.transfer import LAG_SLOTS, LONGEST, SLOT
from simulator.radio.channel import SLOT_S, Channel
from simulator.request import Floats

# A young stream is looked at again within this long: for a change of cell, or in what interference costs it.
_WATCH_SLOTS, _WATCH_COUPLED_SLOTS = 10_000, 1000
_LATEST, _CEILING = attrgetter("share"), attrgetter("ceiling")


class Outflow:
    """Times in `ready` are those at which tokens could first be sent, in ticks after `origin`."""

    __slots__ = (
        "_access",
        "_backlogged",
        "_channel",
        "_load",
        "_moved",
        "_token_bytes",
        "opened",
        "own_histories",
        "weight",
    )

    def __init__(self, access: Access, channel: Channel, token_bytes: float, weight: float = 1.0) -> None:
        self._access, self._channel, self._token_bytes = access, channel, token_bytes
        self.opened, self._backlogged = int(access.env.now), False
        self._load: StreamLoad | None = None  # that it is part of, until it is closed
        self._moved: simpy.Event | None = None  # wakes a backlog that must now watch another cell
        self.weight = weight
        self.own_histories: dict[StreamLoad, ShareHistory] = {}
        self._follow()

    def reweigh(self, weight: float) -> None:
        self.weight = weight
        if self._load:
            self._access.divide_soon(self._load.divide)

    def deliver(self, origin: int, ready: Floats) -> Generator[simpy.Event, Any, Delivery]:
        """All its tokens. Past the cells' history it assumes the best, and looks again just before that end."""
        env = self._access.env
        self._access.pace.learn(len(ready), (env.now - self.opened) / SECOND)
        final, settled = origin + round(ready.item(-1)), []
        while True:
            delivery, known = self._deliver(origin, ready, _CEILING), (int(env.now) // SLOT + LAG_SLOTS) * SLOT
            if (end := delivery.end(origin)) <= known or not self._load:
                break
            revised = self._load.history(self).revised()  # first, since declaring a backlog may itself move the ceiling
            if end > final + LAG_SLOTS * SLOT:
                self._backlogged = True
                self._load.enter(self, inf)
                if done := int(delivery.times[: len(ready) - 1].searchsorted(known - origin)):
                    settled.append(delivery.times[:done])
                    ready = np.maximum(ready[done:], delivery.times[done - 1])
            if env.now > final + LONGEST:
                delivery = Delivery(ready[:0], int(env.now))
                break
            self._moved = env.event()
            yield env.any_of([env.timeout(end - env.now - LAG_SLOTS // 2 * SLOT), revised, self._moved])
        return Delivery(np.concatenate([*settled, delivery.times]), delivery.lost) if settled else delivery

    def cut_short(self, origin: int, ready: Floats) -> Delivery:
        """It ends here, unfinished. The tokens still to be sent meet the cell as it is now."""
        self._access.pace.learn(len(ready), (self._access.env.now - self.opened) / SECOND)
        return self._deliver(origin, ready, _LATEST)

    def close(self) -> None:
        if load := self._load:
            self._load = None
            load.leave(self)

    def _deliver(self, origin: int, ready: Floats, assumed: Callable[[ShareHistory], float]) -> Delivery:
        access = self._access
        channel = SharedDownlink(self._channel, self._history, int(access.env.now) // SLOT + LAG_SLOTS, assumed)
        return Stream(channel, origin, ready, self._token_bytes, 1.0, access.timeout).deliver()

    def _history(self, cell: int) -> ShareHistory:
        return self._access.stream_load(cell).history(self)

    def _follow(self, woken: simpy.Event | None = None) -> None:
        """Puts its load on the cell that serves its user, and comes back when that may have changed."""
        if woken and not self._load:
            return
        access, now = self._access, int(self._access.env.now)
        slot = now // SLOT
        cell, until = self._channel.serving(slot)
        load, before = access.stream_load(cell), self._load
        if before and before is not load:
            before.leave(self)
            if moved := self._moved:
                self._moved = None
                moved.succeed()
        if before is not load or access.coupling:
            self._load, slot_bytes = load, 0 if self._backlogged else self._channel.expected("downlink", slot)
            load.enter(self, self._token_bytes * SLOT_S / slot_bytes if slot_bytes else inf)
        if until < NEVER or access.coupling:
            watch = max((now - self.opened) // SLOT // 2, _WATCH_COUPLED_SLOTS if access.coupling else _WATCH_SLOTS)
            access.env.timeout(min(until, slot + watch) * SLOT - now).callbacks.append(self._follow)
