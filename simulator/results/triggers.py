"""What set an episode off: an event, or else a burst of arrivals. docs/model/misses.md states the rules."""

from collections.abc import Sequence
from functools import cached_property
from math import inf, log, nan, sqrt
from typing import NamedTuple

import numpy as np

from simulator.request import Bools, Ints
from simulator.results.causes import CAUSES
from simulator.results.table import Table
from simulator.scenario.events import Blockage, Event, Outage, Surge, ThrottleEvent

TRIGGER_COLUMNS = {
    "trigger": int, "outlasted_s": float, "trigger_event": float, "self_sustaining": int, "burst_factor": float,
}  # fmt: skip
TRIGGERS = ("surge", "blockage", "throttle", "outage", "burst")
_NO_TRIGGER = -1, nan, nan, 0, nan
_WATCHED_WINDOWS = 6  # the fewest after the last event from which an episode can be called self-sustaining
_RECENT_WINDOWS = 100
_DRAINING = 0.9  # a backlog is clearing if requests' mean time in the system falls to this share
_LEAST_BURST = 1.5  # times the usual rate


class _Trigger(NamedTuple):
    kind: str
    start_s: float
    end_s: float
    event: float = nan  # its place among the scenario's events
    burst_factor: float = nan


class Triggers:
    """`window` is a number of consecutive requests."""

    def __init__(self, requests: Table, events: Sequence[Event], window: int, warmup_s: float) -> None:
        self._requests, self._events, self._window, self._warmup_s = requests, events, window, warmup_s
        self._arrival_s, self._missed = requests["arrival_s"], requests["miss_cause"] >= 0
        self._start_s, self._end_s = np.array([(event.start_s, event.end_s) for event in events]).reshape(-1, 2).T
        self._harmful = np.array([_can_harm(event) for event in events], bool)
        self._blockage = np.array([isinstance(event, Blockage) for event in events], bool)
        self._outage = np.array([isinstance(event, Outage) for event in events], bool)
        # Retries and later turns follow from what the system did. The rest is the load from outside.
        fresh = (requests["attempt"] == 0) & (requests["turn"] == 0)
        self._fresh_s, self._stay_s = self._arrival_s[fresh], requests["elapsed_s"][fresh]

    def of(self, start: int, stop: int, misses: Ints, searched: int) -> tuple[float, ...]:
        """The `TRIGGER_COLUMNS` of the episode in those rows.

        `misses` counts its misses by cause. The rows before `searched` belong to an earlier episode.
        """
        if misses[CAUSES.index("infeasible")] == misses.sum() or not self._stands_out(start, stop):
            return _NO_TRIGGER
        onset_s, end_s = self._arrival_s[start], self._arrival_s[stop - 1]
        # A request counts when it arrives, so a trigger may start after the onset, while the first misses are under
        # way. Chance misses may also have opened the episode early.
        early = self._requests.rows(slice(start, min(start + 3 * self._window, stop)))
        settled_s = early["arrival_s"] + np.fmin(early["elapsed_s"], early["deadline_s"])
        since_s, until_s = self._arrival_s[max(start - self._window, 0)], settled_s[early["miss_cause"] >= 0].max()
        found = self._event(onset_s, since_s, until_s, misses) or self._burst(searched, since_s, until_s, end_s)
        if not found:
            return _NO_TRIGGER
        outlasted_s = max(end_s - found.end_s, 0) if found.end_s <= self._arrival_s[-1] else nan
        calm_s = float(self._end_s[self._harmful & (self._start_s < end_s)].max(initial=found.end_s))
        sustained = self._sustains_itself(min(onset_s, found.start_s), calm_s, end_s)
        return TRIGGERS.index(found.kind), outlasted_s, found.event, sustained, found.burst_factor

    def _stands_out(self, start: int, stop: int) -> bool:
        """Whether an episode is more than chance would make of the usual share of misses before it."""
        windows = min(start // self._window, _RECENT_WINDOWS)
        earlier = self._missed[start - windows * self._window : start].reshape(windows, self._window)
        usual, requests = float(np.median(earlier.mean(axis=1))) if windows else 0, stop - start
        return bool(self._missed[start:stop].sum() > usual * requests + 3 * sqrt(usual * (1 - usual) * requests))

    def _event(self, onset_s: float, since_s: float, until_s: float, misses: Ints) -> _Trigger | None:
        """Of those in force between the two times, the one that starts nearest to the onset."""
        possible: Bools = self._harmful & (self._start_s <= until_s) & (self._end_s > since_s)
        possible &= ~self._blockage | (misses[CAUSES.index("radio")] > 0)
        if not possible.any():
            return None
        # Of events that start together, an outage if requests were lost to one, and otherwise the first.
        lost = misses[CAUSES.index("outage")] > 0
        order = np.lexsort((self._outage != lost, np.where(possible, np.abs(self._start_s - onset_s), inf)))
        event = self._events[index := int(order[0])]
        return _Trigger(event.kind, event.start_s, event.end_s, index)

    def _burst(self, searched: int, since_s: float, until_s: float, end_s: float) -> _Trigger | None:
        """The likeliest stretch of faster arrivals that was under way between the two times, if chance is no reason."""
        low, high = self._fresh_s.searchsorted([self._arrival_s[searched], np.nextafter(max(end_s, until_s), inf)])
        times_s = self._fresh_s[low:high]
        if len(times_s) < 2 or times_s[-1] < since_s or not (usual_per_s := self._usual_per_s):
            return None
        factor, refinements = 2.0, 3
        while refinements:  # its edges are best found at its own rate, which is known only from its edges
            # A Poisson process's log-likelihood ratio up to each arrival, of `factor` times the usual rate to that rate
            ratio = np.arange(len(times_s)) * log(factor) - (factor - 1) * usual_per_s * times_s
            at_start = np.where(times_s <= until_s, ratio, inf)
            last = int(np.where(times_s >= since_s, ratio - np.minimum.accumulate(at_start), -inf).argmax())
            first = int(at_start[: last + 1].argmin())
            if (peak := first + int(ratio[first : last + 1].argmax())) < last:  # that one was over too soon
                times_s = times_s[peak + 1 :]
                continue
            refinements -= 1
            came, expected = last - first, max(usual_per_s * (times_s[last] - times_s[first]), 1)
            if (factor := came / expected) < _LEAST_BURST:
                return None
        if came * log(factor) - (came - expected) < log(len(self._fresh_s)) + 3:
            return None
        for index, event in enumerate(self._events):  # such a burst has a name
            if isinstance(event, Surge) and event.start_s <= times_s[last] and times_s[first] < event.end_s:
                return _Trigger(event.kind, event.start_s, event.end_s, index)
        return _Trigger("burst", times_s[first], times_s[last], burst_factor=factor)

    @cached_property
    def _usual_per_s(self) -> float:
        """The median over parts of the run, or the mean if most parts are empty."""
        if not (span_s := self._fresh_s[-1] - self._fresh_s[0]):
            return 0
        parts = min(max(len(self._fresh_s) // 50, 1), 100)
        counts = np.diff(
            self._fresh_s.searchsorted(self._fresh_s[0] + span_s * np.arange(1, parts + 1) / parts), prepend=0
        )
        return float((np.median(counts) or counts.mean()) * parts / span_s)

    def _sustains_itself(self, start_s: float, calm_s: float, end_s: float) -> bool:
        """It began at `start_s`, and went on to the last of the load, with no trigger in force after `calm_s`."""
        fresh_s = self._fresh_s
        if len(fresh_s) - fresh_s.searchsorted(end_s) > self._window:
            return False
        if len(self._arrival_s) - self._arrival_s.searchsorted(calm_s) < _WATCHED_WINDOWS * self._window:
            return False
        watched_s, before_s = fresh_s.max(initial=0) - calm_s, start_s - self._warmup_s
        if watched_s <= 0 or before_s <= 0:
            return False
        before, calm, second, third = fresh_s.searchsorted([start_s, *(calm_s + watched_s * np.arange(3) / 3)])
        after = len(fresh_s) - calm
        if not 0 < before <= second < third:
            return False
        heavier = after / watched_s > before / before_s * (1 + 3 * sqrt(1 / before + 1 / after))
        return bool(not heavier and self._stay_s[third:].mean() >= _DRAINING * self._stay_s[second:third].mean())


def _can_harm(event: Event) -> bool:
    if isinstance(event, Blockage):
        return event.loss_db > 0 and event.share > 0
    return not isinstance(event, Surge | ThrottleEvent) or event.factor > 1
