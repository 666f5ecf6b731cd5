"""Runs of changes to a study's one case. Some seeds choose among them, and others test the choice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simulator.errors import DoesNotFitError, InputError
from simulator.experiments.studies.campaign import Campaign
from simulator.experiments.studies.grid import Case
from simulator.experiments.studies.record import Replication
from simulator.experiments.studies.schemes import Contender
from simulator.policies.registry import POLICIES
from simulator.report.study.words import show_settings
from simulator.scenario.loading import load

CHOOSING_SEEDS = 3  # at most


class Trials:
    """`policy` is the name of the built-in one that runs unless a change names another, or None for the user's own."""

    def __init__(self, study: Campaign) -> None:
        self.study, self.grid = study, study.grid
        [(self._label, self._scheme)] = self.grid.schemes.items()
        given = self._scheme.given
        self.policy = given if isinstance(given, str) and given in POLICIES and not self._scheme.options else None
        self.scenario = load(self.grid.scenario, self._scheme.changes)
        self._cases: dict[str, Case] = {}  # by the change, as it is shown

    def case(self, change: Mapping[str, Any], stage: str = "") -> Case:
        """Raises what a run would for the change."""
        if (name := show_settings(change)) not in self._cases:
            label, scheme = self._label, self._scheme
            if "policy" in change:  # which also ends the old one's part as a cell scheduler
                kept = {role: given for role, given in scheme.plugins.items() if given != scheme.given}
                label, scheme = change["policy"], Contender(change["policy"], plugins=kept)
            case = self.grid.case(label, replace(scheme, changes={}), load(self.scenario, change), {"change": name})
            if case.too_small:
                raise DoesNotFitError(case.too_small)
            self._cases[name] = case
        return replace(self._cases[name], settings={"stage": stage, "change": name})

    def possible(self, change: Mapping[str, Any]) -> bool:
        """Whether the scenario can be run with it. A card may be too small, or a policy lack its draft."""
        try:
            self.case(change)
        except InputError:
            return False
        return True

    def run(self, changes: Sequence[Mapping[str, Any]], seeds: Sequence[int], stage: str) -> list[list[Replication]]:
        return self.study.run([self.case(change, stage) for change in changes], seeds)
