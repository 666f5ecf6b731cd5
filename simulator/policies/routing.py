"""Routers, which choose a server for each request."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from simulator.errors import InputError, suggest
from simulator.plugins import find_plugin, is_reference


class ServerView(NamedTuple):
    """A server that is up, and that the request's cell can reach."""

    name: str
    delay_s: float  # from the cell, one way
    load: int  # the requests that were sent to it and are not done
    cloud: bool


@dataclass(slots=True, kw_only=True)
class RouteView:
    """What a router sees of a request that has reached its cell. `route(view)` returns one of `servers`."""

    now_s: float
    cell: str
    user: int
    class_name: str
    input_tokens: int
    output_tokens: int  # as predicted
    left_s: float  # until its deadline; infinite if it has none
    servers: tuple[ServerView, ...]  # nearest first, and never empty
    expected_s: Callable[[ServerView], float]  # from now until that server's answer would be back at the cell
    id: int = 0
    cached_tokens: Callable[[ServerView], int] = lambda server: 0  # how much of the prompt it has in its prefix cache
    prefill_s: Callable[[ServerView], float] = lambda server: 0.0  # its work on the rest


class Router(Protocol):
    """It may also have a method `ended(request)`, which is given an `Ended` for every request.

    With `uses_forecast = False`, `expected_s` learns nothing from the requests that end, which saves time.
    """

    def route(self, view: RouteView) -> ServerView | str: ...


class Nearest:
    """The least delay; among servers equally near, the least load."""

    uses_forecast = False

    def route(self, view: RouteView) -> ServerView:
        return min(view.servers, key=attrgetter("delay_s", "load"))


class RoundRobin:
    """Each server in turn, across all cells."""

    uses_forecast = False

    def __init__(self) -> None:
        self._turns = count()
        self._last: dict[str, int] = {}

    def route(self, view: RouteView) -> ServerView:
        chosen = min(view.servers, key=lambda server: self._last.get(server.name, -1))
        self._last[chosen.name] = next(self._turns)
        return chosen


class LeastLoaded:
    """The fewest requests; among servers equally loaded, the nearest."""

    uses_forecast = False

    def route(self, view: RouteView) -> ServerView:
        return min(view.servers, key=attrgetter("load"))


class DeadlineAware:
    """The edge server that should answer soonest, or the cloud if that one would be late and the cloud sooner."""

    _MARGIN = 0.2  # of the time left, for the forecast's error and the downlink

    def route(self, view: RouteView) -> ServerView:
        times_s = {server: view.expected_s(server) for server in view.servers}
        edge = min((server for server in times_s if not server.cloud), key=times_s.__getitem__, default=None)
        if edge and times_s[edge] < inf and times_s[edge] <= view.left_s * (1 - self._MARGIN):
            return edge
        return min(times_s, key=times_s.__getitem__)


class CacheAware:
    """The server where the request costs least time in all: its own, and what its prefill adds for those there.

    `expected_s` takes the whole prompt to be prefilled. Every request that a server holds waits through a prefill,
    so each second of it that a hit saves counts once for each of them too.
    """

    def route(self, view: RouteView) -> ServerView:
        def cost_s(server: ServerView) -> float:
            prefill_s, missing = view.prefill_s(server), view.input_tokens - view.cached_tokens(server)
            saved_s = prefill_s * (view.input_tokens / missing - 1)
            expected_s = view.expected_s(server)
            return max(expected_s - saved_s, expected_s * missing / view.input_tokens) + server.load * prefill_s

        return min(view.servers, key=cost_s)


ROUTERS: dict[str, Callable[[], Router]] = {
    "nearest": Nearest,
    "round-robin": RoundRobin,
    "least-loaded": LeastLoaded,
    "deadline-aware": DeadlineAware,
    "cache-aware": CacheAware,
}


def find_router(named: str, given: Any = None) -> tuple[str, Router]:
    """The router `named` in a scenario, or the one `given` in its place: a name, a reference, a class or an object."""
    if given is None and is_reference(named):
        raise InputError(
            f"network.routing: a scenario may not run code. If you trust it, run it with --router {named}, "
            "or pass it to simulator.run as the router."
        )
    given = named if given is None else given
    if isinstance(given, str) and not is_reference(given):
        if given not in ROUTERS:
            raise InputError(f"network.routing: there is no router '{given}'. {suggest(given, ROUTERS)}")
        return given, ROUTERS[given]()
    plugin = find_plugin("router", given, "route(view)")
    return plugin.name, plugin.make()
