"""Surges: extra requests among the usual ones, which stay as they were."""

import numpy as np

from simulator.errors import InputError, suggest
from simulator.scenario.events import Surge
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import label_key
from simulator.streams import stream
from simulator.workload.arrivals import arrival_times, check_count, expected_count
from simulator.workload.scan import Columns
from simulator.workload.turns import SESSION_COLUMNS
from simulator.workload.window import blank

_LENGTHS = ("input_tokens", "output_tokens", "cached_tokens")
_NOT_COPIED = (*SESSION_COLUMNS, "hash_ids")  # an extra request is no turn of a session, nor a repeat of a prompt


def surges(scenario: Scenario) -> list[tuple[int, Surge]]:
    """The scenario's surges, each with its place among the events."""
    return [(place, event) for place, event in enumerate(scenario.events) if isinstance(event, Surge)]


def with_surges(usual: Columns, scenario: Scenario, notes: list[str], from_trace: bool) -> Columns:
    """All the requests in arrival order. The column `surge` is 0 for the usual ones, and n for the n-th surge's."""
    if not surges(scenario):
        return usual
    workload = scenario.workload
    sessions = int(usual["session"].max()) + 1 if "session" in usual else 0
    parts = [usual | {"surge": np.zeros(len(usual["arrival_s"]))}]
    total = float(len(usual["arrival_s"]))
    for place, surge in surges(scenario):
        names = [kind.name for kind in workload.classes]
        if surge.request_class is not None and label_key(surge.request_class) not in map(label_key, names):
            hint = suggest(surge.request_class, names)
            raise InputError(f"events[{place}].class: no class is named '{surge.request_class}'. {hint}")
        first, stop = np.searchsorted(usual["arrival_s"], [surge.start_s, surge.end_s])
        during = stop - first if from_trace else expected_count(workload.arrivals, surge.start_s, surge.end_s)
        check_count(total := total + during * (surge.factor - 1), f"events[{place}]", "Lower its factor or duration_s.")
        if not during:
            notes.append(f"The surge at {surge.start_s:g} s adds nothing, since no request arrives while it lasts.")

    for number, (_, surge) in enumerate(surges(scenario), 1):
        rng = stream(scenario.seed, "surge", number)
        if from_trace:
            extra = _more_of_a_trace(usual, surge, rng)
        else:
            extra = {"arrival_s": arrival_times(workload.arrivals, rng, surge.start_s, surge.end_s, surge.factor - 1)}
        count = len(extra["arrival_s"])
        if surge.request_class is not None:
            extra["class"] = np.full(count, surge.request_class, dtype=object)
        if sessions:
            extra |= {name: np.zeros(count) for name in SESSION_COLUMNS if name in usual}
            extra["session"], sessions = sessions + np.arange(count, dtype=float), sessions + count
        parts.append(extra | {"surge": np.full(count, float(number))})

    if from_trace and (added := sum(len(part["surge"]) for part in parts[1:])):
        notes.append(f"Surges add {added:,} requests to the trace's, with lengths drawn from those around them.")
    order = np.argsort(np.concatenate([part["arrival_s"] for part in parts]), kind="stable")
    return {
        name: np.concatenate([part[name] if name in part else blank(name, len(part["surge"])) for part in parts])[order]
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _more_of_a_trace(usual: Columns, surge: Surge, rng: np.random.Generator) -> Columns:
    """Each request in the surge brings `factor` - 1 more, between its neighbours, so that the trace keeps its shape.

    They are like requests drawn at random from the same stretch. If the surge names a class, only their lengths are.
    """
    times = usual["arrival_s"]
    first, stop = np.searchsorted(times, [surge.start_s, surge.end_s])
    count = round((stop - first) * (surge.factor - 1))
    near, like = rng.integers(first, max(stop, first + 1), (2, count))
    low = np.maximum(times[np.maximum(near - 1, 0)], surge.start_s)
    high = np.minimum(times[np.minimum(near + 1, len(times) - 1)], surge.end_s)
    copied = (
        [name for name in usual if not name.startswith("measured_") and name not in _NOT_COPIED]
        if surge.request_class is None
        else [*_LENGTHS, "user", "block_tokens"]
    )
    extra = {name: usual[name][like] for name in copied if name in usual}
    return extra | {"arrival_s": np.round(rng.uniform(low, high), 9)}
