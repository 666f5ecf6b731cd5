"""Builds a scenario's servers, cells and links, and joins them to a source of requests."""

from collections.abc import Iterable
from math import inf
from typing import Any

import simpy

from simulator.client.journey import Journey
from simulator.client.sources import Source
from simulator.client.world import World
from simulator.errors import DoesNotFitError, InputError
from simulator.fleet.control import ControlLoop, carry_out
from simulator.fleet.dispatch import Dispatcher
from simulator.fleet.pool import Fleet, Pool
from simulator.network.access import Access
from simulator.network.backhaul import Backhaul
from simulator.network.incidents import Incidents
from simulator.network.layout import lay_out
from simulator.plugins import find_plugin
from simulator.policies.autoscale import CONTROLLERS, find_controller
from simulator.policies.control import Action
from simulator.policies.lookup import find_policy
from simulator.policies.registry import WITHOUT_DRAFTS
from simulator.policies.routing import ROUTERS, find_router
from simulator.radio.lookup import find_radio
from simulator.radio.population import Population
from simulator.request import Request
from simulator.results.records import Ledger
from simulator.scenario.drafting import find_device
from simulator.scenario.machine import build_machine
from simulator.scenario.models import ModelNames
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings
from simulator.scenario.settled import settled
from simulator.scenario.workload import RequestClass
from simulator.serving.acceptance import Acceptance
from simulator.serving.base import Server
from simulator.serving.build import build_server
from simulator.workload.history import History
from simulator.workload.models import asked_models
from simulator.workload.sessions import classes_of


class System:
    """All of a run but its requests. With `takes_actions`, its fleet may be changed though it has no controller."""

    def __init__(
        self, scenario: Scenario, policy: Any, router: Any, channel: Any = None, scheduler: Any = None,
        cost_model: Any = None, controller: Any = None, *, takes_actions: bool = False,
    ) -> None:  # fmt: skip
        self._policies = find_policy(scenario, policy)
        self._costs = None if cost_model is None else find_plugin("cost model", cost_model, "pass_s(batch)")
        routing, self._router = find_router(scenario.network.routing, router)
        network = scenario.network.model_copy(update={"routing": routing})
        controlling, self._controller = find_controller(scenario.control, controller)
        control = scenario.control.model_copy(update={"controller": controlling})
        radio, channel, self._scheduler = find_radio(scenario.radio, channel, scheduler)
        changes = {"policy": self._policies.name, "network": network, "control": control, "radio": radio}
        self.scenario = scenario = scenario.model_copy(update=changes)
        self.env = simpy.Environment()
        self.layout = layout = lay_out(network)
        chances = [kind.acceptance_by_position for kind in scenario.workload.classes]
        self._acceptance = Acceptance(scenario.seed, {group: each for group, each in enumerate(chances) if each})
        settings = {
            name: site.settings(scenario.server, f"network.servers[{index}]")
            for index, (name, site) in enumerate(zip(layout.server_names, layout.sites, strict=True))
        }
        self._some_draft = any(str(own.draft).lower() != "none" for own in settings.values())
        self.fleet = Fleet(self.env, settings, self._build_server)
        self.servers = self.fleet.servers
        self._changes = takes_actions or self._controller is not None
        if self._controller is not None or any(own.most_replicas > own.replicas for own in settings.values()):
            for plugin in filter(None, (self._policies, self._costs)):
                plugin.keep_unused()
        self._loads_models = takes_actions or controlling not in CONTROLLERS
        self._models = ModelNames(scenario)
        self.check_models(())
        self.population = Population(scenario, layout.cell_names, layout.cell_points_m, channel)
        self._backhaul = Backhaul(self.env, layout, scenario.events)
        self._incidents = Incidents(scenario.events, self.fleet.pools)
        self._choice = sum(own.most_replicas for own in settings.values()) > 1 or routing not in ROUTERS
        self.scenario = settled(scenario, [server.settings for server in self.servers[: len(settings)]])
        routes_ahead = self._choice and (routing not in ROUTERS or getattr(self._router, "uses_forecast", True))
        read = routes_ahead or bool(self._scheduler) or any(server.reads_predictions for server in self.servers)
        self.predicts = read or scenario.prediction.always or scenario.prediction.source == "truth"
        self.history = History() if self.predicts and scenario.prediction.source == "history" else None

    def check_models(self, labels: Iterable[str]) -> None:
        """Refuses what no replica could ever serve: the classes' models, and those that a trace's `labels` name."""
        pools = self.fleet.pools.values()
        held = dict.fromkeys(pool.model for pool in pools if pool.wanted or self._changes)
        if not held:
            raise InputError("server.replicas: no server has one, and no controller would start one. Set it to 1.")
        for models, key in asked_models(self.scenario, self._models, labels).items():
            if not models or held.keys() & models:
                continue
            if not self._loads_models:
                raise InputError(
                    f"{key}: no server holds {' or '.join(models)}, only {', '.join(held)}. Give it one in "
                    "network.servers, or use a controller that loads it."
                )
            if not any(self._fits(pool, model) for pool in pools for model in models):
                raise DoesNotFitError(f"{key}: {' or '.join(models)} fits on no server. Give one larger or more cards.")

    def start(self, source: Source, ledger: Ledger) -> None:
        self._source, self._ledger = source, ledger
        scenario, backhaul = self.scenario, self._backhaul if self._backhaul.exists else None
        population = self.population if scenario.radio.model != "none" or self.layout.topology else None
        access = Access(self.env, scenario.radio, self._scheduler, self.population.interference, source.class_names)
        classes = list(map(_class_facts, classes_of(scenario, source.class_names)))
        self._incidents.schedule(self.env, lambda: not self.is_over())
        listeners, dispatcher = [self._router.ended] if hasattr(self._router, "ended") else [], None
        if self._choice or self._changes:
            parts = self.fleet, self.layout, self._backhaul, self._router, scenario.network.routing
            dispatcher = Dispatcher(*parts, ledger, classes, self._choice)
        if dispatcher and self._controller is not None:
            name = scenario.control.controller
            loop = ControlLoop(name, self._controller, self.fleet, self._models, dispatcher, classes)
            listeners.append(loop.hear)
            self.env.process(loop.run(scenario.control.period_s, self.is_over))
        streams = self.servers[0].log.streams
        uploads_first = streams and self.scenario.server.admission == "after-upload"
        world = World(
            self.env, self.servers, access, population, backhaul, dispatcher, ledger, self.layout.cell_names, classes,
            listeners, bool(listeners) or any(server.ended is not None for server in self.servers),
            self.history, scenario.prediction.output_cv, scenario.drafting, streams, uploads_first,
        )  # fmt: skip

        def begin(requests: list[Request]) -> list[Journey]:
            if population:
                population.prepare(requests)
            return [Journey(world, request) for request in requests]

        source.start(self.env, begin)

    def apply(self, action: Action) -> None:
        carry_out(action, self.fleet, self._models)

    def is_over(self) -> bool:
        return self._source.is_over(self._ledger.ended)

    def close(self) -> None:
        """Once it is over: servers write their last rows, and policies hear of the last requests."""
        for server in self.servers:
            server.close()
        self.env.run()

    def _build_server(self, index: int, settings: ServerSettings) -> Server[Any]:
        name, listed = self.layout.server_names[index], index < len(self.scenario.network.servers)
        sets_band, policies = self.scenario.radio.policies_set_band, self._policies
        if self._some_draft and str(settings.draft).lower() == "none" and policies.name in WITHOUT_DRAFTS:
            policies = find_policy(self.scenario, WITHOUT_DRAFTS[policies.name])  # a fleet may draft at some servers
        try:
            return build_server(self.env, name, settings, self._acceptance, policies, self._costs, sets_band)
        except InputError as error:
            if listed and str(error).startswith("server."):
                raise type(error)(f"network.servers[{index}] ({name}): {error}") from None
            raise

    def _fits(self, pool: Pool, model: str) -> bool:
        try:
            build_machine(self._models.loaded(pool.first_settings, model))
        except InputError:
            return False
        return True


def _class_facts(kind: RequestClass) -> dict[str, Any]:
    limits = {name: getattr(kind, name) or inf for name in ("ttft_limit_s", "tpot_limit_s", "itl_limit_s", "timeout_s")}
    return {"class_name": kind.name, "device": find_device(kind.device), **limits}
