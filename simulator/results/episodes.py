"""Episodes: stretches of requests in which too many miss. docs/model/misses.md states the rule."""

from collections.abc import Sequence
from math import log10, nan
from typing import Any, NamedTuple

import numpy as np

from simulator.request import Bools, Floats
from simulator.results.causes import CAUSES
from simulator.results.reliability import miss_runs
from simulator.results.table import Table
from simulator.results.triggers import TRIGGER_COLUMNS, TRIGGERS, Triggers
from simulator.scenario.analysis import Analysis
from simulator.scenario.events import Event

EPISODE_COLUMNS = {
    "onset_s": float, "peak_s": float, "end_s": float, "duration_s": float, "recovery_s": float,
    "peak_miss_share": float, "requests": int, "misses": int, "cause": int,
}  # fmt: skip
_ROUNDING = 1e-6
_STEADY_WINDOWS, _WORSE_WINDOWS = 4, 3
_MUCH_WORSE = 0.35  # a rise in the share of misses


class _Stretch(NamedTuple):
    """Rows from a miss to a miss, and the run's excess of misses over the allowed share before and after them."""

    start: int
    stop: int
    before: float
    after: float


def episodes_table(requests: Table, analysis: Analysis, events: Sequence[Event]) -> Table:
    """A row for each episode, in order of time. `recovery_s` runs from its peak to its end, if the run saw that."""
    arrival_s, missed = requests["arrival_s"], requests["miss_cause"] >= 0
    window = min(max(len(requests) // 100, 10), 1000)  # in requests, so that no length of time has a say
    calm = window * analysis.recovery_windows
    stretches = []
    for start, stop in _stretches(missed, arrival_s, analysis.episode_miss_share, calm):
        parts = [(0, stop - start)]
        if dividing_share := _dividing_share(missed[start:stop], window):
            parts = _stretches(missed[start:stop], arrival_s[start:stop], dividing_share, calm) or parts
        stretches += [(start + first, start + last) for first, last in parts]
    rows, searched = [], 0
    triggers = Triggers(requests, events, window, analysis.warmup_s) if stretches else None
    for start, stop in stretches:
        onset_s, end_s = arrival_s[start], arrival_s[stop - 1]
        peak, peak_share = _peak(missed[start:stop], window)
        peak_s, causes = arrival_s[start + peak], requests["miss_cause"][start:stop]
        misses = np.bincount(causes[causes >= 0], minlength=len(CAUSES))
        recovered = stop + calm <= len(requests) or arrival_s[-1] - end_s > _lull_s(arrival_s, calm)
        times = onset_s, peak_s, end_s, end_s - onset_s, end_s - peak_s if recovered else nan
        assert triggers
        trigger, searched = triggers.of(start, stop, misses, searched), stop
        rows.append((*times, peak_share, stop - start, misses.sum(), misses.argmax(), *trigger))
    kinds = EPISODE_COLUMNS | TRIGGER_COLUMNS
    found = zip(kinds.items(), np.array(rows).reshape(-1, len(kinds)).round(9).T, strict=True)
    columns: dict[str, Any] = {name: values.astype(kind) for (name, kind), values in found}
    columns["rank"] = (-columns["misses"]).argsort(kind="stable").argsort() + 1
    return Table(columns, {"cause": CAUSES, "trigger": TRIGGERS})


def _stretches(missed: Bools, arrival_s: Floats, allowed_share: float, calm: int) -> list[tuple[int, int]]:
    """Ruzzo and Tompa's maximal segments of the excess, but none bridges `calm` requests or as long a lull."""
    if not missed.any():
        return []
    (lulls,) = (np.diff(arrival_s) > _lull_s(arrival_s, calm)).nonzero()
    excess = np.append(0, missed.cumsum()) - allowed_share * np.arange(len(missed) + 1)
    found: list[_Stretch] = []
    for first, last in zip([0, *lulls + 1], [*lulls + 1, len(missed)], strict=True):
        starts, stops = (first + edges for edges in miss_runs(missed[first:last]))
        joinable: list[int] = []  # places in `found`
        for own in map(_Stretch, starts.tolist(), stops.tolist(), excess[starts].tolist(), excess[stops].tolist()):
            while joinable:
                earlier = found[joinable[-1]]
                if earlier.before > own.before - _ROUNDING:  # the requests since then have made up for it
                    joinable.pop()
                elif earlier.after < own.after - _ROUNDING and own.start - earlier.stop < calm:
                    own = _Stretch(earlier.start, own.stop, earlier.before, own.after)
                    del found[joinable.pop() :]
                else:
                    break
            joinable.append(len(found))
            found.append(own)
    # The largest excess that chance makes grows with the logarithm of the number of requests.
    return [(each.start, each.stop) for each in found if each.after - each.before > log10(len(missed)) - 1]


def _dividing_share(missed: Bools, window: int) -> float | None:
    """Where misses were steady for a while before they got much worse, the share halfway between the two."""
    if len(missed) < (_STEADY_WINDOWS + _WORSE_WINDOWS) * window:
        return None
    excess = np.append(0, (missed - missed.mean()).cumsum())
    stop = int((excess - np.minimum.accumulate(excess)).argmax())
    start = int(excess[: stop + 1].argmin())
    if start < _STEADY_WINDOWS * window or stop - start < _WORSE_WINDOWS * window:
        return None
    steady, worse = missed[:start].mean(), missed[start:stop].mean()
    return float(steady + worse) / 2 if worse - steady > _MUCH_WORSE else None


def _lull_s(arrival_s: Floats, calm: int) -> float:
    """The time in which `calm` requests would come at the mean rate."""
    return float(calm * (arrival_s[-1] - arrival_s[0]) / len(arrival_s))


def _peak(missed: Bools, window: int) -> tuple[int, float]:
    """The first miss of the worst `window` consecutive requests, and the share of those that missed."""
    window, totals = min(window, len(missed)), np.append(0, missed.cumsum())
    counts = totals[window:] - totals[:-window]
    worst = int(counts.argmax())
    return worst + int(missed[worst:].argmax()), counts[worst] / window


def episode_figures(episodes: Table) -> dict[str, Any]:
    durations_s, recoveries_s = episodes["duration_s"], episodes["recovery_s"][~np.isnan(episodes["recovery_s"])]
    outlasted_s = episodes["outlasted_s"][~np.isnan(episodes["outlasted_s"])]
    return {
        "count": len(episodes),
        "most_misses": int(episodes["misses"].max(initial=0)),
        "mean_s": float(durations_s.mean()) if len(episodes) else 0.0,
        "longest_s": float(durations_s.max(initial=0)),
        "total_s": float(durations_s.sum()),
        "mean_recovery_s": float(recoveries_s.mean()) if len(recoveries_s) else None,
        "longest_outlasted_s": float(outlasted_s.max()) if len(outlasted_s) else None,
        "self_sustaining": int(episodes["self_sustaining"].sum()),
    }
