"""The search for remedies. Some seeds choose them, and others, which had no say in that, measure them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import ceil
from typing import Any

import numpy as np

from simulator.experiments.statistics import mean_intervals
from simulator.experiments.studies.record import Replication, metric
from simulator.experiments.studies.trials import CHOOSING_SEEDS, Trials
from simulator.report.levers import Change, Diagnosis, Lever, compatible, needs_scheduler
from simulator.results.causes import CAUSES
from simulator.results.radio_causes import RADIO_CAUSES

_AMPLE_MISSES = 400  # over the choosing seeds, beyond which one more would seldom change a choice
_MOST_MEASURED = 4  # besides the combination
SHARE = "tasks.on_time_share"  # of users' tasks, so that a remedy gains nothing by making fewer attempts


@dataclass(eq=False)
class Prospect:
    levers: list[Lever]
    change: Change
    screened: float  # its gain on the choosing seeds
    parts: list["Prospect"] = field(default_factory=list)  # of a combination
    runs: list[Replication] = field(default_factory=list)  # on the measuring seeds, if it got that far


def paired(runs: Sequence[Replication], others: Sequence[Replication], name: str = SHARE) -> tuple[float, float, float]:
    """The mean difference, seed by seed, and the ends of its interval. NaN if a run lacks the figure."""
    differences = metric(runs, name) - metric(others, name)
    if np.isnan(differences).any():
        return np.nan, np.nan, np.nan
    mean, low, high = map(float, mean_intervals(differences))
    return mean, low, high


def by_readiness(levers: Iterable[Lever]) -> Iterator[Lever]:
    """Options that need a new scheduler make a lever of their own, so that they hide none that can be deployed."""
    for lever in levers:
        for _, options in groupby(sorted(lever.options, key=needs_scheduler), needs_scheduler):
            yield lever._replace(options=list(options))


def choosing_runs(trials: Trials, first_seed: int) -> list[Replication]:
    """The scenario as it stands, on as many seeds as it takes to see its misses well."""

    def misses(runs: Sequence[Replication]) -> float:
        return float(np.nansum(metric(runs, "requests") - metric(runs, "outcomes.on_time")))

    [runs] = trials.run([{}], [first_seed], "choosing")
    count = min(ceil(_AMPLE_MISSES / max(misses(runs), 1)), CHOOSING_SEEDS)
    return trials.run([{}], range(first_seed, first_seed + count), "choosing")[0]


def diagnose(runs: Sequence[Replication], static: bool) -> Diagnosis:
    def total(name: str) -> float:
        return float(np.nansum(metric(runs, name)))

    misses = max(total("requests") - total("outcomes.on_time"), 1)
    causes = {cause: total(f"miss_causes.{cause}") / misses for cause in CAUSES}
    causes |= {cause: total(f"radio_causes.{cause}") / misses for cause in RADIO_CAUSES}
    servers = sum(name.startswith("servers.") and name.endswith(".busy_s") for name in runs[0].output.metrics)
    retried = (total("requests") - total("tasks.count")) / misses
    return Diagnosis(causes, total("wasted_share") / len(runs), retried, static, servers)


class Screening:
    """Chooses, on the seeds of `base`, one option of each lever and a combination of them."""

    def __init__(self, trials: Trials, base: Sequence[Replication], least_gain: float) -> None:
        self._trials, self._base, self._least_gain = trials, base, least_gain
        self.passed_over: list[Prospect] = []  # other settings of the levers that help
        self._room = 1 - float(metric(base, SHARE).mean())

    def best_options(self, levers: Iterable[Lever]) -> list[Prospect]:
        """For each lever, the mildest option that does about as well as its best. The best lever comes first."""
        pending = [
            (lever, options) for lever in levers if (options := list(filter(self._trials.possible, lever.options)))
        ]
        probes = [options[-1:] if lever.ladder else options for lever, options in pending]
        self._gains([option for options in probes for option in options])
        searches = [(*each, max(self._gains(tried))) for each, tried in zip(pending, probes, strict=True)]
        chosen = [Prospect([lever], options[-1], best) for lever, options, best in searches if best < self._least_gain]
        searches = [search for search in searches if search[2] >= self._least_gain]
        while searches:
            gains, left = self._gains([options[0] for _, options, _ in searches]), []
            for (lever, options, best), gain in zip(searches, gains, strict=True):
                # The last tenth of a gain is seldom worth a dearer purchase.
                if gain >= best - (best / 10 if lever.hardware else min(self._least_gain, best / 10)):
                    chosen.append(Prospect([lever], options[0], gain))
                    if len(options) > 1 and lever.ladder:
                        self.passed_over.append(Prospect([lever], options[-1], best))
                else:
                    self.passed_over.append(Prospect([lever], options[0], gain))
                    left.append((lever, options[1:], best))
            searches = left
        return sorted(chosen, key=lambda each: -each.screened)

    def shortlist(self, candidates: Sequence[Prospect], leading: str) -> list[Prospect]:
        """Those worth measuring. They take in the best ready ones, free or not, and those for the leading cause."""
        helpful = [each for each in candidates if each.screened >= self._least_gain]
        ready = [each for each in helpful if not needs_scheduler(each.change)]
        # Nobody should write a scheduler for what the same lever does without one.
        known = {each.levers[0].name: each.screened + self._least_gain for each in ready}
        helpful = [each for each in helpful if each in ready or each.screened >= known.get(each.levers[0].name, 0)]
        cures = [each for each in helpful if leading in each.levers[0].cures]
        sure = [
            *cures[:1],
            *[each for each in cures if each in ready and not each.levers[0].hardware],
            *[each for each in ready if not each.levers[0].hardware][:1],
            *ready[:1],
        ]
        others = [each for each in helpful if each not in sure and each.screened >= helpful[0].screened / 10]
        kept = [each for each in helpful if each in sure]
        return [each for each in helpful if each in kept + others[: max(_MOST_MEASURED - len(kept), 0)]]

    def combination(self, candidates: Sequence[Prospect]) -> Prospect | None:
        """Adds to the best ready remedy each other that adds to it. If it leaves nothing to gain, to the best free."""
        candidates = [each for each in candidates if not needs_scheduler(each.change)]
        if candidates and self._room - candidates[0].screened < 2 * self._least_gain:
            candidates = [each for each in candidates if not each.levers[0].hardware]
        if not candidates:
            return None
        best, parts = candidates[0], [candidates[0]]
        for other in candidates[1:]:
            change = best.change | other.change
            if self._room - best.screened < 2 * self._least_gain:
                break
            if compatible(best.change, other.change) and self._trials.possible(change):
                [gain] = self._gains([change])
                if gain >= best.screened + 2 * self._least_gain:
                    parts = [*parts, other]
                    best = Prospect(best.levers + other.levers, change, gain, parts)
        return best if best.parts else None

    def _gains(self, changes: Sequence[Change]) -> list[float]:
        """Of one that failed, or that only cut sessions short, there is none."""
        cases = self._trials.run(changes, [run.spec.seed for run in self._base], "choosing")
        return [
            paired(runs, self._base)[0] if paired(runs, self._base, "outcomes.on_time")[0] > 0 else 0.0
            for runs in cases
        ]


def is_clear(runs: Sequence[Replication], others: Sequence[Replication], least_gain: float) -> bool:
    mean, low, _ = paired(runs, others)
    return mean >= least_gain and low > 0


def ranked(remedies: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """By gain, but one for the leading cause passes those whose intervals overlap its own.

    A purchase passes nothing that is free, and of equals the free one comes first.
    """
    order: list[dict[str, Any]] = []
    for remedy in sorted(remedies, key=lambda each: (-each["gain"]["mean"], each["needs_hardware"])):
        place = len(order)
        while place and remedy["for_leading_cause"] and not order[place - 1]["for_leading_cause"]:
            ahead = order[place - 1]
            if ahead["gain"]["low"] > remedy["gain"]["high"] or remedy["needs_hardware"] > ahead["needs_hardware"]:
                break
            place -= 1
        order.insert(place, remedy)
    return order
