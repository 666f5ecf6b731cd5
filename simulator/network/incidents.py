"""Throttles servers, and takes them down and up again, at the times that the scenario's events say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Protocol, TypeVar

import simpy

from simulator.clock import NEVER, ticks
from simulator.errors import InputError, suggest
from simulator.scenario.events import Event, Outage, ThrottleEvent

_MOST_THROTTLED = 1e4

T = TypeVar("T")


class Target(Protocol):
    up: bool

    def fail(self) -> None: ...
    def recover(self) -> None: ...
    def throttle(self, factor: float) -> None: ...


def in_force(spans: Sequence[tuple[int, int, T]]) -> Iterator[tuple[int, list[T]]]:
    """At time 0 and whenever a span starts or ends: the time, and what the spans that hold then carry, in order."""
    coming = sorted(range(len(spans)), key=lambda index: -spans[index][0])
    held: list[int] = []
    for time in sorted({0, *(time for start, end, _ in spans for time in (start, end))} - {NEVER}):
        while coming and spans[coming[-1]][0] <= time:
            held.append(coming.pop())
        held = sorted(index for index in held if spans[index][1] > time)
        yield time, [spans[index][2] for index in held]


class Incidents:
    """Events may overlap: a server is down while any outage lasts, and its throttles multiply."""

    def __init__(self, events: Sequence[Event], servers: Mapping[str, Target]) -> None:
        self._servers = servers
        self._factors = dict.fromkeys(servers, 1.0)
        self._events: list[tuple[int, int, Outage | ThrottleEvent]] = []
        for index, event in enumerate(events):
            if isinstance(event, ThrottleEvent) or (isinstance(event, Outage) and event.link is None):
                if event.server is not None and event.server not in servers:
                    raise InputError(
                        f"events[{index}].server: there is no server '{event.server}'. {suggest(event.server, servers)}"
                    )
                self._events.append((ticks(event.start_s), ticks(event.end_s), event))

    def schedule(self, env: simpy.Environment, running: Callable[[], bool]) -> None:
        """Called before anything else is scheduled, so that a request meets what happens at its very instant."""

        def apply(current: list[Outage | ThrottleEvent], _: simpy.Event) -> None:
            if running():
                self._apply(current)

        (_, at_first), *later = in_force(self._events)
        self._apply(at_first)
        for time, current in later:
            env.timeout(time).callbacks.append(partial(apply, current))

    def _apply(self, current: list[Outage | ThrottleEvent]) -> None:
        for name, server in self._servers.items():
            events = [event for event in current if event.server in (None, name)]
            factor = prod(event.factor for event in events if isinstance(event, ThrottleEvent))
            factor = min(max(factor, 1 / _MOST_THROTTLED), _MOST_THROTTLED)
            if factor != self._factors[name]:
                self._factors[name] = factor
                server.throttle(factor)
            down = any(isinstance(event, Outage) for event in events)
            if down and server.up:
                server.fail()
            elif not down and not server.up:
                server.recover()
