"""Asks a controller at its period, and carries out its actions once they are checked."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import simpy

from simulator.clock import SECOND, ticks
from simulator.errors import InputError, PluginError, suggest
from simulator.fleet.dispatch import Dispatcher
from simulator.fleet.meter import Meter
from simulator.fleet.pool import Fleet, Pool
from simulator.policies.api.sender import Ended
from simulator.policies.control import Controller, ControlView, Load, Scale, ServerState, Throttle
from simulator.request import Request, Service
from simulator.scenario.limits import MAX_CONTROL_PERIODS
from simulator.scenario.machine import build_machine
from simulator.scenario.models import ModelNames

_FACTORS = 1e-3, 1e4  # as a throttle in the scenario's events may have


def carry_out(action: Any, fleet: Fleet, models: ModelNames) -> None:
    """Changes nothing unless the action is allowed."""
    if not isinstance(action, Scale | Load | Throttle):
        raise InputError(f"an action is a Scale, a Load or a Throttle, not {action!r:.80}")
    if not isinstance(action.server, str) or (pool := fleet.pools.get(action.server)) is None:
        raise InputError(f"{action!r:.200}: no server has that name. {suggest(str(action.server), fleet.pools)}")
    if isinstance(action, Scale):
        if not isinstance(action.replicas, Integral) or not 0 <= action.replicas <= pool.settings.most_replicas:
            raise InputError(
                f"{action!r:.200}: replicas is a whole number from 0 to server.max_replicas, which is "
                f"{pool.settings.most_replicas} there."
            )
        pool.scale(int(action.replicas))
    elif isinstance(action, Throttle):
        if not isinstance(action.factor, Real) or not _FACTORS[0] <= action.factor <= _FACTORS[1]:
            raise InputError(f"{action!r:.200}: factor is a number from {_FACTORS[0]:g} to {_FACTORS[1]:g}.")
        pool.throttle(float(action.factor), by="control")
    elif action.model != pool.model:
        try:
            settings = models.loaded(pool.first_settings, models.name(str(action.model), "model"))
            build_machine(settings)
        except InputError as error:
            raise InputError(f"{action!r:.200}: {error}") from None
        pool.load(settings)


class ControlLoop:
    def __init__(
        self, name: str, controller: Controller, fleet: Fleet, models: ModelNames, dispatcher: Dispatcher,
        classes: Sequence[dict[str, Any]],
    ) -> None:  # fmt: skip
        self._name, self._controller, self._fleet, self._models = name, controller, fleet, models
        self._dispatcher, self._env = dispatcher, fleet.env
        self._meters = {name: Meter(classes) for name in fleet.pools}
        dispatcher.on_route = self._note

    def hear(self, ended: Ended) -> None:
        if ended.server:
            self._meters[ended.server].ended.append(ended)

    def run(self, period_s: float, is_over: Callable[[], bool]) -> Generator[simpy.Event, None, None]:
        for _ in range(MAX_CONTROL_PERIODS):
            if is_over():
                return
            self._ask()
            yield self._env.timeout(ticks(period_s))
        raise InputError(f"control.period_s: the run has passed the limit of {MAX_CONTROL_PERIODS:,}. Lengthen it.")

    def _note(self, pool: Pool, service: Service | None) -> None:
        self._meters[pool.name].note(int(self._env.now), service)

    def _ask(self) -> None:
        view = self._view()
        actions = self._controller.control(view)
        actions = list(actions) if isinstance(actions, Iterable) and not isinstance(actions, str) else actions
        try:
            if not isinstance(actions, list | None):
                raise InputError(f"control must return a list of actions, not {actions!r:.80}")
            for action in actions or ():
                carry_out(action, self._fleet, self._models)
        except InputError as error:
            raise PluginError("controller", self._name, f"at {view.now_s:g} s, {error}") from None

    def _view(self) -> ControlView:
        waiting, now = self._dispatcher.waiting(), int(self._env.now)
        awaited = Counter(pool for _, pool in waiting)
        servers = tuple(self._state(pool, awaited[pool], now) for pool in self._fleet.pools.values())
        return ControlView(now_s=now / SECOND, servers=servers, waiting=_by_model(request for request, _ in waiting))

    def _state(self, pool: Pool, waiting: int, now: int) -> ServerState:
        meter = self._meters[pool.name]
        mean_load, arrivals, ended = meter.read(now)
        log = (pool.running[-1].server if pool.running else self._fleet.servers[pool.number]).log
        return ServerState(
            name=pool.name,
            model=pool.model,
            replicas=pool.wanted,
            serving=len(pool.serving) * pool.up,
            max_replicas=pool.settings.most_replicas,
            load=meter.load + waiting,
            mean_load=mean_load + waiting,
            arrivals=arrivals,
            ended=ended,
            find_load_limit=partial(meter.load_limit, log),
        )


def _by_model(requests: Iterable[Request]) -> dict[str, int]:
    return dict(Counter(request.models[0] for request in requests if request.models))
