"""Refuses a workload that is past a limit, before the work of drawing it."""

import numpy as np

from simulator.errors import InputError
from simulator.scenario.limits import MAX_CONTROL_PERIODS, MAX_REQUESTS, MAX_TURNS, MAX_WINDOWS
from simulator.scenario.quantity import draw
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import RequestClass, label_key
from simulator.workload.arrivals import check_count, expected_count
from simulator.workload.surges import surges

_SAMPLE = 10_000  # sessions, for a class's mean number of turns
_SAMPLING_ERROR = 1.1  # an estimate that is nearer the limit than this is left to the exact count
FEWER_TURNS = "workload.classes", "Lower turns, or the count of sessions."


def check_expected_requests(scenario: Scenario) -> None:
    """Of the scenario's own arrivals, with their surges and turns."""
    arrivals, classes = scenario.workload.arrivals, scenario.workload.classes
    check_count(sessions := expected_count(arrivals), "workload.arrivals", "Lower rate_per_s or duration_s.")
    parts = [(sessions, classes)]
    for place, surge in surges(scenario):
        extra = expected_count(arrivals, surge.start_s, surge.end_s) * (surge.factor - 1)
        check_count(sessions := sessions + extra, f"events[{place}]", "Lower its factor or duration_s.")
        named = [kind for kind in classes if label_key(kind.name) == label_key(surge.request_class or "")]
        parts.append((extra, named or classes))
    if sessions * MAX_TURNS > MAX_REQUESTS:
        requests = sum(count * _mean_turns(kinds) for count, kinds in parts)
        if requests > _SAMPLING_ERROR * MAX_REQUESTS:
            check_count(requests, *FEWER_TURNS)


def _mean_turns(classes: list[RequestClass]) -> float:
    def mean(kind: RequestClass) -> float:
        count = 1 if isinstance(kind.turns, float) else _SAMPLE
        return float(draw(kind.turns, np.random.default_rng(0), count, whole=True).clip(1, MAX_TURNS).mean())

    weights = [kind.weight for kind in classes] if len(classes) > 1 else None
    return float(np.average(list(map(mean, classes)), weights=weights))


def check_windows(scenario: Scenario, last_arrival_s: float) -> None:
    """The results would refuse it too, but only once the whole run is done."""
    if (window_s := scenario.analysis.window_s) and last_arrival_s / window_s > MAX_WINDOWS:
        raise InputError(
            f"analysis.window_s: {window_s:g} s gives more than the limit of {MAX_WINDOWS:,} windows. Lengthen it."
        )
    if scenario.control.controller != "none" and last_arrival_s / scenario.control.period_s > MAX_CONTROL_PERIODS:
        raise InputError(f"control.period_s: it gives more than the limit of {MAX_CONTROL_PERIODS:,}. Lengthen it.")
