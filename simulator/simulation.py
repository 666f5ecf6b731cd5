"""Runs a scenario, in one go or with pauses, and returns the result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import simpy

from simulator.client.sources import build_source
from simulator.clock import NEVER, SECOND, ticks
from simulator.errors import InputError
from simulator.hardware.machine import Machine
from simulator.plugins import ROLES, check_record, code_record, joined, unused_copy
from simulator.policies.control import Action
from simulator.ranges import add_range
from simulator.results.records import Ledger
from simulator.results.result import Result, build_result
from simulator.scenario.schema import Scenario
from simulator.scenario.tracks import read_tracks
from simulator.serving.alarm import call_at
from simulator.system import System
from simulator.version import VERSION
from simulator.workload.requests import workload_columns

if TYPE_CHECKING:
    import pandas as pd

_EVENTS_BETWEEN_REPORTS = 2000


class Simulation:
    """A run that can be paused. It takes what `run` takes, and refuses bad settings at once."""

    _takes_actions = True

    def __init__(
        self,
        scenario: Scenario,
        policy: Any = None,
        *,
        requests: "pd.DataFrame | None" = None,
        router: Any = None,
        channel: Any = None,
        cell_scheduler: Any = None,
        cost_model: Any = None,
        controller: Any = None,
        tokens: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        given = policy, router, channel, cell_scheduler, cost_model, controller, requests
        plugins = dict(zip(ROLES, given, strict=True))
        system = self._system = _system(scenario, plugins, self._takes_actions)
        prefixes = any(server.settings.prefix_cache and server.log.streams for server in system.servers)
        demand = workload_columns(system.scenario, requests, prefixes)
        system.check_models((demand.columns or {}).get("model", ()))
        self._code, roles = code_record(plugins), [role for role in ROLES if plugins[role] is not None]
        demand.notes.extend(check_record(scenario.plugins or {}, roles, self._code))
        self._source = build_source(demand.scenario, demand.columns, demand.notes, prefixes)
        if tracks := demand.scenario.radio.tracks:  # whose clock is the trace's
            system.population.follow(read_tracks(tracks), system.layout.in_degrees)
        self._clock_start = demand.clock_start
        self._ledger = Ledger(self._source.expected, tokens)
        self._progress = progress
        self._paused_at = 0
        system.start(self._source, self._ledger)

    @property
    def now_s(self) -> float:
        """Where it is paused, or else when its last request ended."""
        return max(self._paused_at, self._ledger.last_end) / SECOND

    @property
    def done(self) -> bool:
        """Whether every request has an outcome, and no more will be sent."""
        return self._system.is_over()

    @property
    def loads(self) -> dict[str, int]:
        """By server, the requests that are waiting or running there."""
        return {name: sum(each.server.load for each in pool.running) for name, pool in self._system.fleet.pools.items()}

    def apply(self, action: Action) -> None:
        """Takes a controller's action, a `Scale`, a `Load` or a `Throttle`, at the time of the pause."""
        if self.done:
            raise InputError(f"The run is over, so {action!r:.200} can change nothing. Pause it with run(until_s=...).")
        self._system.apply(action)

    def run(self, until_s: float | None = None) -> None:
        """Goes on until every request has an outcome, or through all that happens up to and at `until_s`."""
        if until_s is not None and not until_s >= self.now_s:
            raise InputError(f"until_s: the run is at {self.now_s:g} s, so it cannot go on until {until_s:g} s.")
        until = NEVER if until_s is None else ticks(until_s)
        if (pausing := until < NEVER) and until >= self._system.env.now:  # one that is over may have gone past it
            call_at(self._system.env, until, lambda: None)  # so that the clock reaches it
        step, peek = self._system.env.step, self._system.env.peek
        while peek() <= until:
            with suppress(simpy.core.EmptySchedule):
                for _ in range(_EVENTS_BETWEEN_REPORTS):
                    step()
                    if pausing and peek() > until:
                        break
            if self._progress:
                self._progress(self._ledger.ended, self._source.expected)
        self._paused_at = until if pausing else self._paused_at
        if self.done:
            self._system.close()

    def result(self) -> Result:
        """Of a run that is done."""
        if not self.done:
            raise InputError(f"The run is paused at {self.now_s:g} s, and has no result yet. Call run() to finish it.")
        return self._result

    @cached_property
    def _result(self) -> Result:
        system = self._system
        logs, notes = [server.log for server in system.servers], system.layout.notes + system.population.notes
        sent = system.history.as_predicted(self._source.sent()) if system.history else self._source.sent()
        sent = replace(sent, predicted=system.predicts)
        scenario = system.scenario.model_copy(update={"plugins": self._code or None})
        result = build_result(scenario, sent, self._ledger, logs, notes, system.layout.as_data(), self._clock_start)
        result.summary.update(simulator_version=VERSION, plugins=self._code)
        return result


class _Unpaused(Simulation):
    """Only a controller can change its servers, so without one a lone server needs no dispatcher."""

    _takes_actions = False


def run(
    scenario: Scenario,
    policy: Any = None,
    *,
    requests: "pd.DataFrame | None" = None,
    router: Any = None,
    channel: Any = None,
    cell_scheduler: Any = None,
    cost_model: Any = None,
    controller: Any = None,
    tokens: bool = False,
    progress: Callable[[int, int], None] | None = None,
    with_range: bool = False,
) -> Result:
    """Runs a scenario until every request has an outcome. Writes no file.

    `policy` and `router` stand in for the scenario's: each a name, `file.py:Name`, `module:Name`, a class, a factory
    or an object. So do `controller`, and `channel`, `cell_scheduler` and `cost_model`, for the radio's rates,
    `radio.scheduler` and the GPU's pass times. `requests` stands in for its arrivals or trace.
    With `tokens`, the result has every token's times.
    `progress` is called now and then with the requests ended, and their total as far as is known.
    `with_range` adds two runs, with slower and with faster passes, for the summary's `on_time_range`.
    """
    plugins = dict(zip(ROLES, (policy, router, channel, cell_scheduler, cost_model, controller, requests), strict=True))
    unused = unused_copy(plugins) if with_range else {}
    simulation = _Unpaused(scenario, **plugins, tokens=tokens, progress=progress)
    simulation.run()
    result = simulation.result()
    if with_range:
        add_range(result, scenario, lambda other: run(other, **unused_copy(unused), progress=progress))
    return result


def check(scenario: Scenario, policy: Any = None, **plugins: Any) -> list[Machine]:
    """Raises what `run` would for anything but the workload, without running. Returns each replica's machine."""
    return [server.machine for server in _system(scenario, {"policy": policy, **plugins}).servers]


def _system(scenario: Scenario, plugins: dict[str, Any], takes_actions: bool = False) -> System:
    return System(scenario, *map(joined(plugins).get, ROLES[:-1]), takes_actions=takes_actions)
