"""A study's metrics as one array, and the statistics that are taken over its seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isnan
from typing import Any

import numpy as np

from simulator.errors import InputError, suggest
from simulator.experiments.run_spec import RunOutput
from simulator.experiments.statistics import mean_intervals, share_intervals
from simulator.report.study.words import NOT_RANDOM, unit
from simulator.request import Bools, Floats, Ints

_MORE_IS_BETTER = (
    "on_time", "on_time_share", "goodput_per_s", "jain_index", "answered_share", "hit_share", "tokens_per_s",
)  # fmt: skip
# Requests are dealt out to users and classes at random, even where that changes nothing that happens to them.
_BY_LABEL = ("fairness.", "by_class.", "reliability.bursts.longest_for_a_user")
# Null stands for infinite here, so one such seed leaves no mean.
_TAILS = ("reliability.latency_s.", "reliability.ttft_s.")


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
    _gaps: dict[tuple[int, int], Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, outputs: Sequence[RunOutput], policies: list[str], seeds: int) -> "Tally":
        """From outputs in the order of point, policy and seed."""
        metrics = list(dict.fromkeys(name for output in outputs for name in output.metrics))
        rows = np.array([[output.metrics.get(name) for name in metrics] for output in outputs], dtype=float)
        finished = np.array([not output.error for output in outputs]).reshape(-1, len(policies), seeds)
        values = rows.reshape(*finished.shape, len(metrics)).swapaxes(2, 3)
        for column in (at for at, name in enumerate(metrics) if name.startswith(_TAILS)):
            tail = values[:, :, column]
            tail[(np.isnan(tail) & finished).any(axis=2)] = np.nan
        return cls(policies, metrics, values, finished)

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
        for column, trials in self._trials.items():
            # Seeds that agree, as they do when none had a miss, say nothing of the spread.
            mean, low, high = np.moveaxis(means[:, :, column], -1, 0)
            few = self._rare(column) | (low == high)
            least, most = share_intervals(mean[few], trials[few])
            low[few], high[few] = np.minimum(low[few], least), np.maximum(high[few], most)
        shares = [unit(metric) == "%" for metric in self.metrics]
        means[:, :, shares, 1:] = means[:, :, shares, 1:].clip(0, 1)
        return means

    @cached_property
    def differences(self) -> Floats:
        """As `means`, of each policy less the first, seed by seed. NaN for the first itself."""
        differences = np.full_like(self.means, np.nan)
        for column in range(len(self.metrics)):
            differences[:, 1:, column] = self._less(0, column)[:, 1:]
        return differences

    @cached_property
    def _trials(self) -> dict[int, Floats]:
        """For each column that is a share of requests, by point and policy: how many it rests on, over all seeds."""

        def values(metric: str) -> Floats:
            return (
                self.values[:, :, self.column(metric)]
                if metric in self.metrics
                else np.full(self.finished.shape, np.nan)
            )

        requests = values("requests")
        with np.errstate(divide="ignore", invalid="ignore"):
            in_a_window = np.clip(requests * values("window_s") / values("span_s"), 1, requests)
        counts = {"worst_window_on_time_share": in_a_window}
        for name in self.metrics:
            if name.rpartition(".")[2] == "on_time_share":
                counts[name] = (
                    requests / 4
                    if name.startswith("by_size.")
                    else values(name.removesuffix("on_time_share") + "requests")
                )
        counts |= dict.fromkeys(("tasks.answered_share", "tasks.on_time_share"), values("tasks.count"))
        if "reliability.effective_requests" in self.metrics:  # fewer, since misses come in bursts
            overall = "on_time_share", "reliability.miss_share.mean"
            counts |= dict.fromkeys(overall, values("reliability.effective_requests"))
        known = (name for name in counts if name in self.metrics and np.nansum(counts[name]))
        return {self.column(name): np.nansum(counts[name], axis=2) for name in known}

    def _rare(self, column: int) -> Bools:
        """By point and policy: whether a share with an interval has fewer misses, or fewer hits, than seeds."""
        share, runs = mean_intervals(self.values[:, :, column])[0], self.runs[:, :, column]
        fewest = np.minimum(share, 1 - share) * self._trials.get(column, np.nan)
        return np.asarray((fewest < runs - 1e-9) & (runs > 1) & ~self.fixed[:, :, column])

    def _less(self, base: int, column: int) -> Floats:
        """By point and policy: its difference from the policy `base`, with the ends of the interval."""
        if (base, column) not in self._gaps:
            values, fixed, rare = self.values[:, :, column], self.fixed[:, :, column], self._rare(column)
            gaps = self._gaps[base, column] = _intervals(values - values[:, [base]], fixed & fixed[:, [base]])
            # Between two shares of few misses, at least Newcombe's interval, which is made of each one's own.
            arms, few = np.abs(self.means[:, :, column, 1:] - self.means[:, :, column, :1]), rare & rare[:, [base]]
            below, above = np.moveaxis(np.hypot(arms, arms[:, [base], ::-1]), -1, 0)
            gaps[few, 1] = np.minimum(gaps[..., 1], gaps[..., 0] - below)[few]
            gaps[few, 2] = np.maximum(gaps[..., 2], gaps[..., 0] + above)[few]
            if unit(self.metrics[column]) == "%":
                gaps[..., 1:] = gaps[..., 1:].clip(-1, 1)
        return self._gaps[base, column]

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
        values = self.values[point, :, column]
        means = self.means[point, :, column, 0] * (1 if more_is_better(metric) else -1)
        ranked = [int(place) for place in np.argsort(-means, kind="stable") if not np.isnan(means[place])]
        if len(ranked) < 2:
            return None
        best, *others = ranked
        fixed = self.fixed[point, :, column] & self.fixed[point, best, column]
        behind = self._less(best, column)[point]
        gaps = 0 - behind[:, [0, 2, 1]] if more_is_better(metric) else behind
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
