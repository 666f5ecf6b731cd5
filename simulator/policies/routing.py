"""Routers, which choose a server for each request."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from simulator.errors import InputError, suggest
from simulator.plugins import find_plugin, is_reference
from simulator.request import Floats

_MOST_OF_A_LIMIT = 0.8  # the rest is for the forecast's error and the downlink


class ServerView(NamedTuple):
    """A replica that serves one of the request's models, and that the request's cell can reach."""

    name: str  # its server's, which all the replicas there share
    delay_s: float  # from the cell, one way
    load: int  # the requests that were sent to it and are not done
    cloud: bool
    model: str = ""
    replica: int = 0  # its number there
    preference: int = 0  # the place of its model among those that the request names


class Outlook(NamedTuple):
    """What is expected of a request at each of `RouteView.servers`, in their order."""

    total_s: Floats
    prefill_s: Floats
    limit_share: Floats
    cached_tokens: Floats  # that these rest on. No server has more, and `RouteView.cached_tokens` corrects one.
    preference: Floats
    cloud: Floats


def _unknown() -> Outlook:
    raise InputError("This RouteView was not made by a run, so it has no outlook.")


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
    servers: tuple[ServerView, ...]  # by preference of model, then nearest first; never empty
    expected_s: Callable[[ServerView], float]  # from now until that server's answer would be back at the cell
    id: int = 0
    cached_tokens: Callable[[ServerView], int] = lambda server: 0  # how much of the prompt it has in its prefix cache
    prefill_s: Callable[[ServerView], float] = lambda server: 0.0  # its work on the rest
    # The most that it should use there of any limit: deadline, first token, pace or gap. Over 1 is a miss.
    limit_share: Callable[[ServerView], float] = lambda server: 0.0
    outlook: Callable[[], Outlook] = _unknown  # the same for all servers at once


class Router(Protocol):
    """It may also have a method `ended(request)`, which is given an `Ended` for every request.

    With `uses_forecast = False`, `expected_s` learns nothing from the requests that end, which saves time.
    """

    def route(self, view: RouteView) -> ServerView | str: ...


class Nearest:
    """The least delay; among servers equally near, the least load."""

    uses_forecast = False

    def route(self, view: RouteView) -> ServerView:
        return min(view.servers, key=attrgetter("preference", "delay_s", "load"))


class RoundRobin:
    """Each server in turn, across all cells."""

    uses_forecast = False

    def __init__(self) -> None:
        self._turns = count()
        self._last: dict[tuple[str, int], int] = {}

    def route(self, view: RouteView) -> ServerView:
        chosen = min(view.servers, key=lambda each: (each.preference, self._last.get((each.name, each.replica), -1)))
        self._last[chosen.name, chosen.replica] = next(self._turns)
        return chosen


class LeastLoaded:
    """The fewest requests; among servers equally loaded, the nearest."""

    uses_forecast = False

    def route(self, view: RouteView) -> ServerView:
        return min(view.servers, key=attrgetter("preference", "load"))


class DeadlineAware:
    """Of the servers that should keep every limit, the soonest: of the preferred model, and at the edge if it can be.

    If none should, the one that comes nearest to it.
    """

    def route(self, view: RouteView) -> ServerView:
        def ranked(outlook: Outlook) -> tuple[Floats, Floats]:
            keeps = outlook.limit_share <= _MOST_OF_A_LIMIT
            tiers = np.where(keeps, 2 * outlook.preference + outlook.cloud, inf)
            return tiers, np.where(keeps, outlook.total_s, outlook.limit_share)

        return _best(view, ranked)


class CacheAware:
    """Of the servers that should keep every limit, or else of all, the one where the request costs least time.

    That is its own time, and what its prefill adds for each request that the server holds.
    """

    def route(self, view: RouteView) -> ServerView:
        loads = np.array([server.load for server in view.servers])

        def ranked(outlook: Outlook) -> tuple[Floats, Floats]:
            tiers = np.where(outlook.limit_share <= _MOST_OF_A_LIMIT, outlook.preference, inf)
            return tiers, outlook.total_s + loads * outlook.prefill_s

        return _best(view, ranked)


def _best(view: RouteView, ranked: Callable[[Outlook], tuple[Floats, Floats]]) -> ServerView:
    """The least cost in the lowest tier. Only the winner's cache is checked, since a rival's can only disappoint."""
    while True:
        tiers, costs = ranked(outlook := view.outlook())
        best = int(np.where(tiers == tiers.min(), costs, inf).argmin())
        if view.cached_tokens(view.servers[best]) == outlook.cached_tokens[best]:
            return view.servers[best]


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
