"""Whether runs show that classes meet a target, and how surely."""

from collections.abc import Iterable, Sequence

import numpy as np

from simulator.experiments.statistics import mean_intervals, share_intervals
from simulator.experiments.studies.planning.demand import Group
from simulator.experiments.studies.planning.search import TrialVerdict
from simulator.experiments.studies.record import Replication, metric
from simulator.results.causes import CAUSES

_ROUNDING = 1e-12


class Evidence:
    """The runs of one fleet, on one seed or several."""

    def __init__(self, runs: Sequence[Replication], target: float) -> None:
        self.runs, self._target = list(runs), target
        names = dict.fromkeys(name for run in runs for name in run.output.metrics)
        ending = ".on_time_share"
        self.classes = {
            name.removeprefix("by_class.").removesuffix(ending): self._figures(name.removesuffix("on_time_share"))
            for name in names
            if name.startswith("by_class.") and name.endswith(ending) and not np.isnan(metric(runs, name)).all()
        }

    @property
    def on_time_share(self) -> dict[str, float]:
        return self._figures("")

    @property
    def worst_class(self) -> str:
        return min(self.classes, key=lambda name: self.classes[name]["mean"])

    @property
    def main_cause(self) -> str | None:
        misses = {cause: np.nansum(metric(self.runs, f"miss_causes.{cause}")) for cause in CAUSES}
        return max(misses, key=misses.__getitem__) if any(misses.values()) else None

    @property
    def falls_behind(self) -> bool:
        return bool(np.mean(metric(self.runs, "backlog.growth_per_s") > 0) > 0.5)

    def meets(self, names: Iterable[str] | None = None, end: str = "mean") -> bool:
        return all(self.classes[name][end] >= self._target - _ROUNDING for name in self._known(names))

    def is_clear(self, names: Iterable[str] | None = None) -> bool:
        """Whether more seeds would hardly change the verdict. Misses come in bursts, so the margins are wide."""
        counts = [self._misses(name) for name in self._known(names)]
        fails = any(misses > 2 * spare + 3 * np.sqrt(spare) + 1 for misses, spare in counts)
        return fails or all(misses <= spare / 3 for misses, spare in counts)

    def verdict(self, group: Group, behind: bool) -> TrialVerdict:
        """`behind` is whether the backlog is this group's."""
        names, broken = self._known(group.classes), set()
        for name in names:
            for limit in ("ttft_s", "tpot_s", "itl_s") if not self.meets([name]) else ():
                allowed_s = getattr(group, limit)[group.classes[name]].min(initial=np.inf)
                broken |= {limit} if (metric(self.runs, f"by_class.{name}.{limit}.p99") > allowed_s).any() else set()
        requests = {
            name.removeprefix("servers.").removesuffix(".requests"): count or 0
            for name, count in self.runs[0].output.metrics.items()
            if name.startswith("servers.") and name.endswith(".requests")
        }
        miss_share = max((1 - self.classes[name]["mean"] for name in names), default=0)
        return TrialVerdict(self.meets(names) and not behind, miss_share, frozenset(broken), requests)

    def _known(self, names: Iterable[str] | None) -> list[str]:
        return [name for name in (self.classes if names is None else names) if name in self.classes]

    def _misses(self, name: str) -> tuple[float, float]:
        """Those that the class had, and those that the target allows it."""
        requests = float(np.nansum(metric(self.runs, f"by_class.{name}.requests")))
        return (1 - self.classes[name]["mean"]) * requests, (1 - self._target) * requests

    def _figures(self, prefix: str) -> dict[str, float]:
        """A 95% interval from the seeds' spread, but no narrower than independent requests would give."""
        mean, low, high = mean_intervals(metric(self.runs, f"{prefix}on_time_share"))
        least, most = share_intervals(mean, np.asarray(np.nansum(metric(self.runs, f"{prefix}requests"))))
        ends = np.clip([mean, np.fmin(low, least), np.fmax(high, most)], 0, 1).tolist()
        return dict(zip(("mean", "low", "high"), ends, strict=True))
