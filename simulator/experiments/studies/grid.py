"""What a study may run: schemes x settings x seeds, all checked before the first run."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from simulator import simulation
from simulator.errors import DoesNotFitError, InputError, suggest
from simulator.experiments.packing import PackedPlugins, pack
from simulator.experiments.runner import check_count
from simulator.experiments.studies.schemes import Contender, each_once, labelled
from simulator.hardware.machine import Machine
from simulator.plugins import ROLES, CodeRecord, check_record, is_reference
from simulator.policies.lookup import find_policy
from simulator.policies.registry import built_in_options
from simulator.policies.routing import find_router
from simulator.report.study.words import show_settings, show_value
from simulator.request import Requests
from simulator.scenario.files import hashes
from simulator.scenario.loading import as_data, load, plain
from simulator.scenario.schema import Scenario
from simulator.workload.frame import frame_columns
from simulator.workload.requests import complete, workload_columns

MAX_POINTS = 2_500
MAX_SEEDS = 1_000
MAX_RUNS = 100_000
ROUTER = "router"  # the key under which a study's routers are varied
_STANDS_IN_FOR = {"router": ("network", "routing"), "cell_scheduler": ("radio", "scheduler")}

ScenarioSource = str | os.PathLike[str] | Scenario
Vary = Mapping[str, Iterable[Any]]


@dataclass(frozen=True)
class Case:
    """One scheme at one choice of settings. A study runs it with several seeds."""

    label: str
    settings: dict[str, Any]  # its cells in the tables
    scenario: Scenario
    plugins: PackedPlugins
    hashes: dict[str, str]  # of the scenario's files, by path
    machines: list[Machine]
    too_small: str = ""  # why its models do not fit, if they do not
    speed: float = 1  # at which a DataFrame of requests is played


class Grid:
    """`cases` has each scheme at each combination of the values in `vary`. The last key changes fastest."""

    def __init__(
        self, source: ScenarioSource, vary: Vary | None, policies: Any, seeds: int, routers: Any = None,
        changes: dict[str, Any] | None = None, must_fit: bool = True, **plugins: Any,
    ) -> None:  # fmt: skip
        loaded = load(source, changes)
        self.source, self.scenario = source, loaded.model_copy(update={"plugins": None})
        self.plugins = {role: given for role, given in plugins.items() if given is not None}
        self.vary = {key: checked_values(key, given) for key, given in (vary or {}).items()}
        self.seeds = range(self.scenario.seed, self.scenario.seed + check_count("--seeds", seeds, MAX_SEEDS))
        load(self.scenario, {"seed": self.seeds[-1]})
        if "requests" in self.plugins:
            frame_columns(self.plugins["requests"])
        self._packed: dict[tuple[str, str | None], PackedPlugins] = {}
        self._checked: dict[str, list[Machine]] = {}
        with redirect_stdout(sys.stderr):  # users' files run here, and may print
            self.schemes = labelled("--policies", policies, lambda: find_policy(self.scenario).name)
            routing = self.scenario.network.routing
            named = {} if routers is None else labelled("--routers", routers, lambda: find_router(routing)[0])
            self._routers = {label: router.as_router(label) for label, router in named.items()}
            self.vary |= {ROUTER: list(named)} if named else {}
            self._check_size()
            for label, scheme in self.schemes.items():
                scheme.check_options(label)
                self._check_conflicts(label, scheme)
            points = [dict(zip(self.vary, values, strict=True)) for values in product(*self.vary.values())]
            self.cases = [case for settings in points for case in self._point(settings)]
        if must_fit and all(case.too_small for case in self.cases):
            raise _at(points[0], self.cases[0].too_small)
        for key in self.vary.keys() - {ROUTER}:
            self._check_not_masked(key)
        self.code: CodeRecord = {}
        for role, found in (item for packed in self._packed.values() for item in packed.record.items()):
            self.code[role] = self.code.get(role, {}) | found
        roles = {*self.plugins, *self.vary, *(role for scheme in self.schemes.values() for role in scheme.plugins)}
        self.notes = check_record(loaded.plugins or {}, roles, self.code)

    def case(self, label: str, scheme: Contender, scenario: Scenario, settings: dict[str, Any]) -> Case:
        """Builds all that its runs will but their requests, so that bad input stops a study before it starts."""
        scenario = load(scenario, scheme.changes) if scheme.changes else scenario
        options = {key: value for key, value in scenario.policy_options.items() if scheme.takes(key)} | scheme.options
        scenario = scenario.model_copy(update={"policy_options": options})
        router = {ROUTER: self._routers[settings[ROUTER]]} if self._routers else {}
        plugins = self.plugins | router | scheme.plugins | {"policy": scheme.given}
        # Servers, cells and links are built again only with settings of their own, or a new value in the workload.
        system = {key: value for key, value in settings.items() if not key.startswith("workload.")}
        names = [repr((label, system, item)) for item in (None, *settings.items())]
        too_small = ""
        try:
            if not self._checked.keys() >= set(names):
                self._checked |= dict.fromkeys(names, simulation.check(scenario, **plugins))
        except DoesNotFitError as error:
            too_small = str(error)
        if (which := (label, settings.get(ROUTER))) not in self._packed:
            self._packed[which] = pack(plugins)
        machines = [] if too_small else self._checked[names[-1]]
        return Case(label, settings, scenario, self._packed[which], hashes(as_data(scenario)), machines, too_small)

    def sample_requests(self, scenario: Scenario) -> Requests:
        """Requests such as a run will send. Raises what a run would for its workload."""
        demand = workload_columns(scenario, self.plugins.get("requests"), True)
        if demand.columns is None:  # those of clients are drawn as the run goes, from the same classes
            open_loop = {"workload.clients": None, "workload.arrivals": {"duration_s": 100}}
            return self.sample_requests(load(scenario, open_loop))
        return complete(demand.scenario, demand.columns, demand.notes)

    def _point(self, settings: dict[str, Any]) -> list[Case]:
        try:
            scenario = load(self.scenario, {key: value for key, value in settings.items() if key != ROUTER})
            cases = [self.case(label, scheme, scenario, settings) for label, scheme in self.schemes.items()]
            self._check_options(scenario, settings)
            for case in cases:
                if (workload := repr(case.scenario.workload)) not in self._checked:
                    self._checked[workload] = []
                    self.sample_requests(case.scenario)
        except InputError as error:
            raise _at(settings, str(error)) from None
        return cases

    def _check_size(self) -> None:
        if (size := prod(map(len, self.vary.values()))) > MAX_POINTS:
            raise InputError(
                f"--vary: that is {size:,} grid points, and the limit is {MAX_POINTS:,}. Give fewer values."
            )
        if (size := size * len(self.seeds) * len(self.schemes)) > MAX_RUNS:
            raise InputError(
                f"that is {size:,} runs, and the limit is {MAX_RUNS:,}. Give fewer --seeds, --policies or values."
            )

    def _check_conflicts(self, label: str, scheme: Contender) -> None:
        """Stops where one thing would stand in for another, so that rows would carry values that they did not have."""
        roles = {*self.plugins, *scheme.plugins}
        for role in roles - set(ROLES):
            raise InputError(f"{role}: a run takes no such plug-in. {suggest(role, ROLES)}")
        if self._routers and ROUTER in roles:
            raise InputError(f"--routers: {label} has a router already, from --router or its Scheme. Keep one.")
        for own, varied in product(scheme.changes, self.vary):
            if f"{varied}.".startswith(f"{own}."):
                raise InputError(f"--vary {varied}: the scheme {label} sets {own} again. Drop one.")
        keys = self.vary | {key: [value] for key, value in scheme.changes.items()}
        for role, (table, key) in _STANDS_IN_FOR.items():
            chosen = f"{table}.{key}" in keys or any(key in (each or ()) for each in keys.get(table, ()))
            if chosen and (role in roles or role in self.vary):
                example = "--routers nearest,round-robin,mine.py:Mine" if role == ROUTER else f"Scheme(..., {role}=...)"
                raise InputError(
                    f"{table}.{key}: a {role.replace('_', ' ')} given beside it would stand in for every value. "
                    f"To compare your own with ours, list them all, as in {example}"
                )

    def _check_options(self, scenario: Scenario, settings: dict[str, Any]) -> None:
        """A scenario may hold any built-in's options, but one that is varied or misspelt must reach some policy."""
        policies = self.schemes.values()
        for key in scenario.policy_options:
            varied = f"policy_options.{key}" in settings or key in (settings.get("policy_options") or ())
            known = key in built_in_options() or any(key in policy.options for policy in policies)
            ready_made = not any(isinstance(policy.given, str) or policy.parameters for policy in policies)
            if not any(policy.takes(key) for policy in policies) and (varied or not (known or ready_made)):
                taken = [name for policy in policies for name in policy.parameters if policy.takes(name)]
                hint = suggest(key, dict.fromkeys(taken)) if taken else "They have no option to set."
                raise InputError(f"policy_options.{key}: unknown key: none of the policies takes it. {hint}")

    def _check_not_masked(self, key: str) -> None:
        first = {name: values[0] for name, values in self.vary.items() if name != ROUTER}
        earlier = dict(list(first.items())[: list(first).index(key)])

        def is_felt(others: dict[str, Any]) -> bool:
            scenarios = (as_data(load(self.scenario, others | {key: value})) for value in self.vary[key])
            one = next(scenarios)
            return any(scenario != one for scenario in scenarios)

        if not is_felt(first) and is_felt(earlier):
            raise InputError(f"--vary {key}: a later --vary sets that key again. Drop one, or give this one last.")


def checked_values(key: str, given: Iterable[Any]) -> list[Any]:
    if option := {"policy": "--policies A,B", "seed": "--seeds N", ROUTER: "--routers A,B"}.get(key):
        raise InputError(f"--vary {key}: that is not varied as a scenario's keys are. Use {option}.")
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"--vary {key}: give a list of values, not {given!r}")
    values = [plain(value) for value, _ in zip(given, range(MAX_POINTS + 1), strict=False)]
    if not values:
        raise InputError(f"--vary {key}: has no values. Give some, as in {key}=1,2,4.")
    if len(values) > MAX_POINTS:
        raise InputError(f"--vary {key}: a grid may have {MAX_POINTS:,} points at most. Give fewer values.")
    each_once(f"--vary {key}", map(show_value, values), "Give each value once.")
    if key == "network.routing" and any(is_reference(str(value)) for value in values):
        raise InputError(f"--vary {key}: a scenario may not run code. Use --routers {','.join(map(str, values))}")
    return values


def _at(settings: dict[str, Any], fault: str) -> InputError:
    return InputError(f"with {show_settings(settings)}: {fault.removeprefix('scenario: ')}" if settings else fault)
