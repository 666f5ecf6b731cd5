"""Asks the router where each request should go, and keeps it waiting while no replica can serve it."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import simpy

from simulator.clock import NEVER, SECOND, ticks
from simulator.errors import PluginError
from simulator.fleet.forecast import Forecasts
from simulator.fleet.offer import Candidate, Estimates, Offer, preference
from simulator.fleet.pool import Fleet, Pool
from simulator.network.backhaul import Backhaul, Path
from simulator.network.layout import Layout
from simulator.policies.routing import ROUTERS, Router, RouteView, ServerView
from simulator.request import QUEUE, Reason, Request, Service
from simulator.results.records import Ledger

PATIENCE_S = 600  # beyond the longest boot. Assumed: the time-out of OpenAI's Python library.
_UNCHECKED = Path(0, None, 0, 0)


class Dispatcher:
    """`classes` has, by a request's `group`, its class's name and limits.

    Where there is never a `choice`, requests go to the lone server even if it is down, as with no dispatcher.
    """

    def __init__(
        self, fleet: Fleet, layout: Layout, backhaul: Backhaul, router: Router, router_name: str, ledger: Ledger,
        classes: Sequence[dict[str, Any]], choice: bool,
    ) -> None:  # fmt: skip
        self._env, self._fleet, self._layout, self._backhaul = fleet.env, fleet, layout, backhaul
        self._router, self._router_name, self._ledger, self._classes = router, router_name, ledger, classes
        self._cell_names, self._choice = layout.cell_names, choice
        self._learns = getattr(router, "uses_forecast", True)
        self._built_in = router_name in ROUTERS
        self._forecasts = Forecasts() if choice and (self._learns or not self._built_in) else None
        self._links = 0  # the state of the backhaul that the offers were made for
        self._offers: dict[tuple[int, tuple[str, ...]], Offer] = {}
        self._waiting: dict[Request, Callable[[], int]] = {}  # with the way to find its cell
        self._changed: simpy.Event | None = None
        self.on_route: Callable[[Pool, Service | None], None] | None = (
            None  # told as a request comes to a pool, or goes
        )
        fleet.on_change = self._on_change
        self._on_change()

    def wait(self, request: Request, cell: Callable[[], int]) -> Generator[simpy.Event, Any, Reason]:
        """Until a replica of one of its models serves. It gives up at its deadline, or after `PATIENCE_S`."""
        if not self._offer(request, cell()).must_wait:
            return ""
        env, start, pools = self._env, int(self._env.now), self._fleet.pools.values()
        end = start + ticks(PATIENCE_S + max(pool.settings.boot_s for pool in pools))
        if all(pool.settings.on_deadline == "abort" for pool in pools):
            end = max(min(end, request.deadline), start)
        request.enter(QUEUE, start)
        self._waiting[request], timeout = cell, env.timeout(end - start)
        try:
            while (stuck := self._offer(request, cell()).must_wait) and env.now < end:
                self._changed = self._changed or env.event()
                yield self._changed | timeout
        finally:  # its client may cancel it
            del self._waiting[request]
            self._ledger.cold_waits[request.id] = int(env.now) - start
        return "no_replica" if stuck else ""

    def choose(self, request: Request, cell: int, size_bytes: float) -> int | None:
        """The number of a replica, or None if none that serves its model is up and in reach."""
        offer, now, forecasts = self._offer(request, cell), int(self._env.now), self._forecasts
        if not offer.replicas:
            return None
        limits = self._classes[request.group]
        estimates = Estimates(offer, forecasts, request, limits, now, size_bytes) if forecasts else None
        place = 0 if self._built_in and len(offer.replicas) == 1 else self._ask(offer, estimates, request, cell)
        replica = offer.replicas[place]
        replica.load += 1
        if forecasts and estimates:
            cached = max(estimates.cached_at(place), min(request.cached_tokens, request.input_tokens - 1))
            modelled_s = estimates.modelled_s(place, cached) if self._learns else (0.0, 0.0)
            forecasts.each[replica.number].add(request, now, cached, modelled_s)
            forecasts.stale.add(replica.number)
        if self.on_route:
            self.on_route(replica.pool, None)
        return replica.number

    def release(self, number: int, service: Service, reason: Reason) -> None:
        """A request has left the replica that was chosen for it, or was lost on its way there."""
        replica = self._fleet.replicas[number]
        replica.load -= 1
        if forecasts := self._forecasts:
            forecasts.each[number].remove(service, int(self._env.now), reason)
            forecasts.stale.add(number)
        if self.on_route:
            self.on_route(replica.pool, service)
        if replica.draining and not replica.load:
            replica.pool.settle()

    def waiting(self) -> list[tuple[Request, Pool | None]]:
        """Each request that no replica can serve yet, with its first choice of the pools that hold its model."""
        return [(request, self._offer(request, cell()).awaited) for request, cell in self._waiting.items()]

    def _ask(self, offer: Offer, estimates: Estimates | None, request: Request, cell: int) -> int:
        servers, deadline, now = offer.views(), request.expected_deadline(), self._env.now
        view = RouteView(
            now_s=now / SECOND,
            cell=self._cell_names[cell],
            user=request.user,
            class_name=self._classes[request.group]["class_name"],
            input_tokens=request.input_tokens,
            output_tokens=request.predicted_tokens,
            left_s=float("inf") if deadline == NEVER else (deadline - now) / SECOND,
            servers=servers,
            expected_s=estimates.expected_s if estimates else _no_forecast,
            id=request.id,
        )
        if estimates:
            view.cached_tokens, view.prefill_s = estimates.cached_tokens, estimates.prefill_s
            view.limit_share, view.outlook = estimates.limit_share, estimates.outlook
        choice = self._router.route(view)
        if isinstance(choice, str):  # a server's name stands for its least loaded replica
            choice = min((each for each in servers if each.name == choice), key=lambda each: each.load, default=choice)
        if isinstance(choice, ServerView) and (choice.name, choice.replica) in offer.places:
            return offer.places[choice.name, choice.replica]
        names = ", ".join(dict.fromkeys(server.name for server in servers))
        rule = f"route must return one of view.servers or its name ({names}), not {choice!r:.80}"
        raise PluginError("router", self._router_name, f"at {view.now_s:g} s, {rule}")

    def _offer(self, request: Request, cell: int) -> Offer:
        now = int(self._env.now)
        if self._links != (links := self._backhaul.state(now)):
            self._links, self._offers = links, {}
        if (offer := self._offers.get((cell, request.models))) is None:
            ranks = {pool: preference(request.models, pool.model) for pool in self._fleet.pools.values()}
            holders = {pool: rank for pool, rank in ranks.items() if rank is not None}
            candidates = [
                Candidate(rank, pool, path, self._layout.sites[pool.number].cloud)
                for pool, rank in holders.items()
                if (path := self._backhaul.path(cell, pool.number, now) if self._choice else _UNCHECKED)
                and (pool.up or not self._choice)
            ]
            offer = self._offers[cell, request.models] = Offer(candidates, bool(holders))
        return offer

    def _on_change(self) -> None:
        self._offers, sites = {}, self._backhaul.sites
        sites += [replica.pool.number for replica in self._fleet.replicas[len(sites) :]]
        if self._forecasts:
            self._forecasts.extend(self._fleet.servers)
        if changed := self._changed:
            self._changed = None
            changed.succeed()


def _no_forecast(server: ServerView) -> float:
    raise RuntimeError("a built-in router that asks for forecasts must not set uses_forecast = False")
