"""Episodes: stretches of time in which too many requests miss, and the events that set them off."""

from collections.abc import Sequence
from math import nan, sqrt
from typing import Any

import numpy as np

from simulator.request import Bools, Floats, Ints
from simulator.results.causes import CAUSES
from simulator.results.table import Table
from simulator.scenario.analysis import Analysis
from simulator.scenario.events import Blockage, Event, Outage, Surge, Throttle

EPISODE_COLUMNS = {
    "onset_s": float, "peak_s": float, "end_s": float, "duration_s": float, "recovery_s": float,
    "peak_miss_share": float, "requests": int, "misses": int, "cause": int,
}  # fmt: skip
TRIGGER_COLUMNS = {"trigger": int, "outlasted_s": float, "trigger_event": float, "self_sustaining": int}
TRIGGERS = ("surge", "blockage", "throttle", "outage")
_LULL_REQUESTS = 10  # a gap in which this many would arrive at the mean rate is no accident
_WATCHED_WINDOWS = 6  # the fewest after the last event from which an episode can be called self-sustaining
_RECENT_WINDOWS = 100
_DRAINING = 0.9  # a backlog is clearing if requests' mean time in the system falls to this share


def episodes_table(
    series: Table, window_s: float, analysis: Analysis, requests: Table, events: Sequence[Event]
) -> Table:
    """A row for each episode. `recovery_s` runs from its peak to its end, and is NaN if the run ended first."""
    miss_share, arrivals = series["miss_share"], series["arrivals"]
    causes = np.column_stack([series[f"miss_{cause}"] for cause in CAUSES])
    bad = np.flatnonzero(miss_share > analysis.episode_miss_share)
    over = _followed_by_calm(bad, arrivals, analysis.recovery_windows)
    triggers = _Triggers(requests, events, window_s, analysis) if events and len(bad) else None
    rows = []
    for windows, recovered in zip(np.split(bad, np.flatnonzero(over) + 1), [*over[over], False], strict=True):
        if not len(windows):
            continue
        first, peak, end = windows[0], windows[miss_share[windows].argmax()], windows[-1] + 1
        onset_s, peak_s = (max(window * window_s, analysis.warmup_s) for window in (first, peak))
        end_s, misses = end * window_s, causes[first:end].sum(axis=0)
        recovery_s = end_s - peak_s if recovered else nan
        times = onset_s, peak_s, end_s, end_s - onset_s, recovery_s
        sizes = miss_share[peak], arrivals[first:end].sum(), misses.sum(), misses.argmax()
        trigger = _Triggers.NONE
        if triggers and _stands_out(miss_share[:first], int(misses.sum()), int(arrivals[first:end].sum())):
            trigger = triggers.of(onset_s, end_s, misses)
        rows.append((*times, *sizes, *trigger))
    kinds = EPISODE_COLUMNS | TRIGGER_COLUMNS
    columns = zip(kinds.items(), np.reshape(rows, (-1, len(kinds))).round(9).T, strict=True)
    labels = {"cause": CAUSES, "trigger": TRIGGERS}
    return Table({name: values.astype(kind) for (name, kind), values in columns}, labels)


def _followed_by_calm(bad: Ints, arrivals: Ints, windows: int) -> Bools:
    """Whether each bad window ends its episode. An empty window shows nothing, unless it is part of a long lull."""
    next_bad = np.r_[bad[1:], len(arrivals)][: len(bad)]
    between, busy = next_bad - bad - 1, np.r_[0, np.cumsum(arrivals > 0)]
    lull = (between >= windows) & (between * arrivals.mean() >= _LULL_REQUESTS)
    calm: Bools = lull | (busy[next_bad] - busy[bad + 1] >= windows)
    return calm


def _stands_out(earlier_shares: Floats, misses: int, requests: int) -> bool:
    """Whether an episode is more than chance would make of the usual share of misses before it."""
    recent = earlier_shares[-_RECENT_WINDOWS:]
    usual = float(np.median(known)) if len(known := recent[~np.isnan(recent)]) else 0
    return misses > usual * requests + 3 * sqrt(usual * (1 - usual) * requests)


def _can_harm(event: Event) -> bool:
    if isinstance(event, Blockage):
        return event.loss_db > 0 and event.share > 0
    return not isinstance(event, Surge | Throttle) or event.factor > 1


class _Triggers:
    """Finds what set an episode off. docs/model/misses.md states the rules."""

    NONE: tuple[float, ...] = -1, nan, nan, 0

    def __init__(self, requests: Table, events: Sequence[Event], window_s: float, analysis: Analysis) -> None:
        self._events, self._window_s, self._analysis = events, window_s, analysis
        self._start_s, self._end_s = np.array([(event.start_s, event.end_s) for event in events]).T
        self._harmful = np.array([_can_harm(event) for event in events])
        self._blockage = np.array([isinstance(event, Blockage) for event in events])
        self._outage = np.array([isinstance(event, Outage) for event in events])
        missed = requests.rows(requests["miss_cause"] >= 0, "arrival_s", "elapsed_s", "deadline_s")
        self._missed_s = missed["arrival_s"]
        self._settled_s = self._missed_s + np.fmin(missed["elapsed_s"], missed["deadline_s"])
        # Retries and later turns follow from what the system did. The rest is the load from outside.
        fresh = np.ones(len(requests), bool)
        for name in requests.columns.keys() & {"attempt", "turn"}:
            fresh &= requests[name] == 0
        self._fresh_s, self._stay_s = requests["arrival_s"][fresh], requests["elapsed_s"][fresh]
        self._last_s = float(requests["arrival_s"][-1])

    def of(self, onset_s: float, end_s: float, misses: Ints) -> tuple[float, ...]:
        """An episode's `TRIGGER_COLUMNS`. `misses` counts its misses by cause."""
        # A request counts when it arrives, so an event may start after the onset, while the first misses are under way.
        # A chance window may also have opened the episode early.
        early_s = min(onset_s + (self._analysis.recovery_windows + 1) * self._window_s, end_s)
        low, high = self._missed_s.searchsorted([onset_s - 1e-9, early_s])
        possible = self._harmful & (self._start_s <= self._settled_s[low:high].max(initial=onset_s))
        possible &= self._end_s + self._window_s > onset_s
        possible &= ~self._blockage | (misses[CAUSES.index("radio")] > 0)
        if not possible.any() or misses[CAUSES.index("infeasible")] == misses.sum():
            return self.NONE
        # Of events that start together, an outage if requests were lost to one, and otherwise the first.
        lost = misses[CAUSES.index("outage")] > 0
        order = np.lexsort((self._outage != lost, np.where(possible, np.abs(self._start_s - onset_s), np.inf)))
        event = self._events[index := int(order[0])]
        outlasted_s = max(end_s - event.end_s, 0) if event.end_s <= max(end_s, self._last_s) else nan
        calm_s = float(self._end_s[self._harmful & (self._start_s < end_s)].max(initial=event.end_s))
        sustained = self._sustains_itself(min(onset_s, event.start_s), calm_s, end_s)
        return TRIGGERS.index(event.kind), outlasted_s, index, sustained

    def _sustains_itself(self, start_s: float, calm_s: float, end_s: float) -> bool:
        """It began at `start_s`, and went on to the last of the load, with no event in force after `calm_s`."""
        fresh_s = self._fresh_s
        if not len(fresh_s) or end_s < fresh_s[-1] - self._window_s:
            return False
        watched_s, before_s = fresh_s[-1] - calm_s, start_s - self._analysis.warmup_s
        if watched_s < _WATCHED_WINDOWS * self._window_s or before_s <= 0:
            return False
        before, calm, second, third = fresh_s.searchsorted([start_s, *(calm_s + watched_s * np.arange(3) / 3)])
        after = len(fresh_s) - calm
        if not 0 < before <= second < third:
            return False
        heavier = after / watched_s > before / before_s * (1 + 3 * sqrt(1 / before + 1 / after))
        return bool(not heavier and self._stay_s[third:].mean() >= _DRAINING * self._stay_s[second:third].mean())


def episode_figures(episodes: Table) -> dict[str, Any]:
    durations_s, recoveries_s = episodes["duration_s"], episodes["recovery_s"][~np.isnan(episodes["recovery_s"])]
    outlasted_s = episodes["outlasted_s"][~np.isnan(episodes["outlasted_s"])]
    return {
        "count": len(episodes),
        "mean_s": float(durations_s.mean()) if len(episodes) else 0.0,
        "longest_s": float(durations_s.max(initial=0)),
        "total_s": float(durations_s.sum()),
        "mean_recovery_s": float(recoveries_s.mean()) if len(recoveries_s) else None,
        "longest_outlasted_s": float(outlasted_s.max()) if len(outlasted_s) else None,
        "self_sustaining": int(episodes["self_sustaining"].sum()),
    }
