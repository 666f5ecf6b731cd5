"""Asks the router where each request should go."""

from collections.abc import Sequence
from functools import partial
from math import inf
from operator import itemgetter
from typing import Protocol

from simulator.clock import NEVER, SECOND
from simulator.errors import PluginError
from simulator.hardware.machine import Machine
from simulator.network.backhaul import Backhaul, Path
from simulator.network.forecast import Forecast
from simulator.network.layout import Layout
from simulator.policies.routing import Router, RouteView, ServerView
from simulator.request import Request
from simulator.scenario.server import ServerSettings


class Destination(Protocol):
    up: bool
    settings: ServerSettings

    @property
    def machine(self) -> Machine: ...

    def cached_tokens(self, request: Request) -> int: ...


_Reached = tuple[str, float, bool, Forecast, Destination]  # a server's name, its delay and whether it is the cloud
# Each request is shown every server, and this takes half the time of the named tuple's own constructor.
_server_view = partial(tuple.__new__, ServerView)


class Dispatcher:
    def __init__(
        self, layout: Layout, backhaul: Backhaul, servers: Sequence[Destination], router: Router, router_name: str
    ) -> None:
        self._layout, self._backhaul, self._servers = layout, backhaul, servers
        self._router, self._router_name = router, router_name
        self._cell_names = layout.cell_names
        self._numbers = {name: number for number, name in enumerate(layout.server_names)}
        self._state = 0
        self._known: dict[int, tuple[dict[str, Path], list[_Reached]]] = {}
        learns = getattr(router, "uses_forecast", True)
        self.forecasts = [Forecast(server.machine, server.settings, learns) for server in servers]

    def choose(self, request: Request, class_name: str, cell: int, now: int, size_bytes: float) -> int | None:
        """The number of a server that is up and can be reached, or None if there is none."""
        paths, reached = self._reach(cell, now)
        views = [
            _server_view((name, delay_s, forecast.load, cloud))
            for name, delay_s, cloud, forecast, server in reached
            if server.up
        ]
        if not views:
            return None

        def expected_s(server: ServerView) -> float:
            travel_s = paths[server.name].time_s(size_bytes) + server.delay_s
            return travel_s + self.forecasts[self._numbers[server.name]].expected_s(request, now)

        def cached_tokens(server: ServerView) -> int:
            return self._servers[self._numbers[server.name]].cached_tokens(request)

        def prefill_s(server: ServerView) -> float:
            return self.forecasts[self._numbers[server.name]].prefill_s(request, cached_tokens(server))

        deadline = request.expected_deadline()
        view = RouteView(
            now_s=now / SECOND,
            cell=self._cell_names[cell],
            user=request.user,
            class_name=class_name,
            input_tokens=request.input_tokens,
            output_tokens=request.predicted_tokens,
            left_s=inf if deadline == NEVER else (deadline - now) / SECOND,
            servers=tuple(views),
            expected_s=expected_s,
            id=request.id,
            cached_tokens=cached_tokens,
            prefill_s=prefill_s,
        )
        number = self._numbers[self._ask(view)]
        self.forecasts[number].add(request, now)
        return number

    def _ask(self, view: RouteView) -> str:
        choice = self._router.route(view)
        name = choice.name if isinstance(choice, ServerView) else choice
        if isinstance(name, str) and name in [server.name for server in view.servers]:
            return name
        names = ", ".join(server.name for server in view.servers)
        rule = f"route must return one of view.servers or its name ({names}), not {choice!r:.80}"
        raise PluginError("router", self._router_name, f"at {view.now_s:g} s, {rule}")

    def _reach(self, cell: int, now: int) -> tuple[dict[str, Path], list[_Reached]]:
        """The paths to the servers that the cell can reach, and those servers, nearest first."""
        if self._state != (state := self._backhaul.state(now)):
            self._state, self._known = state, {}
        if cell not in self._known:
            paths, reached = {}, []
            for name, number in self._numbers.items():
                if path := self._backhaul.path(cell, number, now):
                    paths[name], cloud = path, self._layout.sites[number].cloud
                    reached.append((name, path.delay_s, cloud, self.forecasts[number], self._servers[number]))
            self._known[cell] = paths, sorted(reached, key=itemgetter(1))
        return self._known[cell]
