"""Builds a scenario's servers, cells and links, and joins them to a source of requests."""

from math import inf
from typing import Any

import simpy

from simulator.client.journey import Journey
from simulator.client.sources import Source
from simulator.client.world import World
from simulator.errors import InputError
from simulator.network.access import Access
from simulator.network.backhaul import Backhaul
from simulator.network.dispatch import Dispatcher
from simulator.network.incidents import Incidents
from simulator.network.layout import lay_out
from simulator.plugins import Plugin, find_plugin
from simulator.policies.lookup import find_policy
from simulator.policies.routing import ROUTERS, find_router
from simulator.radio.lookup import find_radio
from simulator.radio.population import Population
from simulator.request import Request
from simulator.results.records import Ledger
from simulator.scenario.drafting import find_device
from simulator.scenario.schema import Scenario
from simulator.scenario.settled import settled
from simulator.scenario.workload import RequestClass
from simulator.serving.acceptance import Acceptance
from simulator.serving.base import Server
from simulator.serving.build import build_server
from simulator.workload.history import History
from simulator.workload.sessions import classes_of


class System:
    """All of a run but its requests."""

    def __init__(
        self, scenario: Scenario, policy: Any, router: Any, channel: Any = None, scheduler: Any = None,
        cost_model: Any = None,
    ) -> None:  # fmt: skip
        policies = find_policy(scenario, policy)
        costs = None if cost_model is None else find_plugin("cost model", cost_model, "pass_s(batch)")
        routing, router = find_router(scenario.network.routing, router)
        network = scenario.network.model_copy(update={"routing": routing})
        radio, channel, self._scheduler = find_radio(scenario.radio, channel, scheduler)
        changes = {"policy": policies.name, "network": network, "radio": radio}
        self.scenario = scenario = scenario.model_copy(update=changes)
        self.env = simpy.Environment()
        self.layout = layout = lay_out(network)
        chances = [kind.acceptance_by_position for kind in scenario.workload.classes]
        self._acceptance = Acceptance(scenario.seed, {group: each for group, each in enumerate(chances) if each})
        self.servers = [self._build_server(index, policies, costs) for index in range(len(layout.sites))]
        self.population = Population(scenario, layout.cell_names, layout.cell_points_m, channel)
        self._backhaul = Backhaul(self.env, layout, scenario.events)
        self._incidents = Incidents(scenario.events, dict(zip(layout.server_names, self.servers, strict=True)))
        choice = len(self.servers) > 1 or routing not in ROUTERS
        self._dispatcher = Dispatcher(layout, self._backhaul, self.servers, router, routing) if choice else None
        self._tell_router = getattr(router, "ended", None)
        self.scenario = settled(scenario, [server.settings for server in self.servers])
        routes_ahead = choice and (routing not in ROUTERS or getattr(router, "uses_forecast", True))
        read = routes_ahead or bool(self._scheduler) or any(server.reads_predictions for server in self.servers)
        self.predicts = read or scenario.prediction.always or scenario.prediction.source == "truth"
        self.history = History() if self.predicts and scenario.prediction.source == "history" else None

    def start(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger = source, ledger
        radio, backhaul = self.scenario.radio, self._backhaul if self._backhaul.exists else None
        population = self.population if radio.model != "none" or self.layout.topology else None
        access = Access(self.env, radio, self._scheduler, self.population.interference, source.class_names)
        streams = self.servers[0].log.streams
        uploads_first = streams and self.scenario.server.admission == "after-upload"
        world = World(
            self.env, self.servers, access, population, backhaul, self._dispatcher,
            ledger, self.layout.cell_names, list(map(_class_facts, classes_of(self.scenario, source.class_names))),
            self._tell_router, bool(self._tell_router) or any(server.ended is not None for server in self.servers),
            self.history, self.scenario.prediction.output_cv, self.scenario.drafting, streams, uploads_first,
        )  # fmt: skip

        def begin(requests: list[Request]) -> list[Journey]:
            if population:
                population.prepare(requests)
            return [Journey(world, request) for request in requests]

        self._incidents.schedule(self.env, lambda: not self.is_over())
        source.start(self.env, begin)

    def is_over(self) -> bool:
        return self._source.is_over(self._ledger.ended)

    def close(self) -> None:
        """Once it is over: servers write their last rows, and policies hear of the last requests."""
        for server in self.servers:
            server.close()
        self.env.run()

    def _build_server(self, index: int, policies: Plugin, costs: Plugin | None) -> Server[Any]:
        name, listed = self.layout.server_names[index], index < len(self.scenario.network.servers)
        settings = self.layout.sites[index].settings(self.scenario.server, f"network.servers[{index}]")
        sets_band = self.scenario.radio.policies_set_band
        try:
            return build_server(self.env, name, settings, self._acceptance, policies, costs, sets_band)
        except InputError as error:
            if listed and str(error).startswith("server."):
                raise type(error)(f"network.servers[{index}] ({name}): {error}") from None
            raise


def _class_facts(kind: RequestClass) -> dict[str, Any]:
    limits = {name: getattr(kind, name) or inf for name in ("ttft_limit_s", "tpot_limit_s", "itl_limit_s", "timeout_s")}
    return {"class_name": kind.name, "device": find_device(kind.device), **limits}
