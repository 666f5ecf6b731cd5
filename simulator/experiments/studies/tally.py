"""A study's metrics as one array, and the statistics that are taken over its seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isnan
from typing import Any

import numpy as np

from simulator.errors import InputError, suggest
from simulator.experiments.run_spec import RunOutput
from simulator.experiments.statistics import mean_intervals
from simulator.report.study.words import NOT_RANDOM, unit
from simulator.request import Bools, Floats, Ints

_MORE_IS_BETTER = (
    "on_time", "on_time_share", "goodput_per_s", "jain_index", "answered_share", "hit_share", "tokens_per_s",
)  # fmt: skip
# Requests are dealt out to users and classes at random, even where that changes nothing that happens to them.
_BY_LABEL = ("fairness.", "by_class.")


def more_is_better(metric: str) -> bool:
    return metric.endswith(_MORE_IS_BETTER) or metric.startswith("slack_s.")


def check_metric(metric: str | None, output: RunOutput) -> None:
    """Stops at a mistyped metric once one run has shown which there are. A group of them may be null as a whole."""
    if metric and output.metrics and not any(f"{metric}.".startswith(f"{name}.") for name in output.metrics):
        raise _unknown(metric, output.metrics)


def _unknown(metric: str, known: Iterable[str]) -> InputError:
    return InputError(f"--metric: the runs have no metric '{metric}'. {suggest(metric, known)}")


@dataclass(frozen=True)
class Tally:
    policies: list[str]
    metrics: list[str]
    values: Floats  # by point, policy, metric and seed; NaN where a run failed or has no such figure
    finished: Bools  # by point, policy and seed

    @classmethod
    def of(cls, outputs: Sequence[RunOutput], policies: list[str], seeds: int) -> "Tally":
        """From outputs in the order of point, policy and seed."""
        metrics = list(dict.fromkeys(name for output in outputs for name in output.metrics))
        rows = np.array([[output.metrics.get(name) for name in metrics] for output in outputs], dtype=float)
        finished = np.array([not output.error for output in outputs]).reshape(-1, len(policies), seeds)
        return cls(policies, metrics, rows.reshape(*finished.shape, len(metrics)).swapaxes(2, 3), finished)

    def column(self, metric: str) -> int:
        if metric not in self.metrics:
            raise _unknown(metric, self.metrics)
        return self.metrics.index(metric)

    def has(self, metric: str) -> bool:
        return metric in self.metrics and not np.isnan(self.values[:, :, self.column(metric)]).all()

    @cached_property
    def runs(self) -> Ints:
        """By point, policy and metric: how many seeds have a figure."""
        return np.asarray(np.count_nonzero(~np.isnan(self.values), axis=3))

    @cached_property
    def fixed(self) -> Bools:
        """By point, policy and metric: whether nothing is random, since several seeds gave the same results."""
        varies = np.fmax.reduce(self.values, axis=3) > np.fmin.reduce(self.values, axis=3)
        telling = [not metric.startswith(_BY_LABEL) for metric in self.metrics]
        same_runs = ~varies[:, :, telling].any(axis=2) & (self.finished.sum(axis=2) > 1)
        fixed: Bools = same_runs[..., None] & ~varies
        return fixed

    @cached_property
    def means(self) -> Floats:
        """By point, policy and metric: the mean and the ends of its interval."""
        means = _intervals(self.values, self.fixed)
        means[:, :, self._shares, 1:] = means[:, :, self._shares, 1:].clip(0, 1)
        return means

    @property
    def _shares(self) -> list[bool]:
        return [unit(metric) == "%" for metric in self.metrics]

    @cached_property
    def differences(self) -> Floats:
        """As `means`, of each policy less the first, seed by seed. NaN for the first itself."""
        differences = _intervals(self.values - self.values[:, :1], self.fixed & self.fixed[:, :1])
        differences[:, :, self._shares, 1:] = differences[:, :, self._shares, 1:].clip(-1, 1)
        differences[:, 0] = np.nan
        return differences

    def figures(self, point: int, policy: int, metric: str) -> dict[str, Any]:
        at = point, policy, self.column(metric)
        figures = as_figures(self.means[at]) | {"runs": self.runs.item(at)}
        if self.fixed[at]:
            figures["note"] = NOT_RANDOM
        if policy:
            figures["difference"] = {"from": self.policies[0], **as_figures(self.differences[at])}
        return figures

    def lead(self, point: int, metric: str) -> dict[str, Any] | None:
        """Which policy is best at a point, by how much, and which others the seeds cannot tell from it."""
        column = self.column(metric)
        values = self.values[point, :, column] * (1 if more_is_better(metric) else -1)
        means = mean_intervals(values)[0]
        ranked = [int(place) for place in np.argsort(-means, kind="stable") if not np.isnan(means[place])]
        if len(ranked) < 2:
            return None
        best, *others = ranked
        fixed = self.fixed[point, :, column] & self.fixed[point, best, column]
        gaps = _intervals(values[best] - values, fixed)
        close = [other for other in others if not gaps[other, 0 if fixed[other] else 1] > 0]
        equal = [other for other in others if np.array_equal(values[best], values[other], equal_nan=True)]
        return {
            "policy": self.policies[best],
            "verdict": "tie" if equal else "unclear" if close else "clear",
            "margin": {"over": self.policies[others[0]], **as_figures(gaps[others[0]])},
            "close": [self.policies[other] for other in close],
            "tied": [self.policies[other] for other in equal],
        }


def as_figures(interval: Floats) -> dict[str, Any]:
    figures = zip(("mean", "low", "high"), interval.tolist(), strict=True)
    return {name: None if isnan(figure) else figure for name, figure in figures}


def _intervals(values: Floats, fixed: Bools) -> Floats:
    mean, low, high = mean_intervals(values)
    return np.stack([mean, np.where(fixed, np.nan, low), np.where(fixed, np.nan, high)], axis=-1)
