"""The requests that a fleet must serve, in groups that share no server and no class, and so can be sized apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simulator.request import Floats, Ints, Requests
from simulator.results.limits import Limits
from simulator.scenario.schema import Scenario
from simulator.workload.requests import workload_columns
from simulator.workload.sessions import Tasks, closed_loop_tasks, plan_tasks

_MOST_ROWS = 20_000  # of a sample, each of which then stands for several requests
_BINS = 256  # of its time


@dataclass(frozen=True)
class Group:
    """A sample of the requests for some models. Limits that are not set are infinite."""

    models: frozenset[str]
    classes: dict[str, Ints]  # each one's rows
    holders: dict[str, set[frozenset[str]]]  # by class: for each of its requests, the models of which one must be held
    requests: Requests
    weight: float  # the requests that each row stands for
    arrival_s: Floats
    reusable_tokens: Floats  # the most of each prompt that a prefix cache could hold
    shared_tokens: Floats  # the part of that which other sequences may hold at the same time
    ttft_s: Floats
    tpot_s: Floats
    itl_s: Floats
    steady: bool  # the load goes on, so nothing may be left for after its end

    @property
    def allowed_s(self) -> Floats:
        """The longest that each request can take."""
        pace_s = np.minimum(self.tpot_s, self.itl_s)
        return np.minimum(self.requests.deadline_s, self.ttft_s + pace_s * self.requests.output_tokens)

    def peak_load(self, work_s: Floats, target: float) -> float:
        """The fewest servers that could do each request's `work_s` in time, through the busiest spell."""
        by_bin, edges_s = np.histogram(self.arrival_s, _BINS, weights=work_s * self.weight)
        done_s, span_s = np.r_[0, by_bin.cumsum()], edges_s[-1] - edges_s[0]
        grace_s, spared_s = np.quantile(self.allowed_s, 0.9, method="higher"), (1 - target) * done_s[-1]
        loads = [
            ((done_s[bins:] - done_s[:-bins]).max() - spared_s) / (span_s * bins / _BINS + grace_s)
            for bins in (4, 16, 64, _BINS)
        ]
        return float(max(*loads, self.steady * target * done_s[-1] / span_s, 1e-9))


def find_groups(scenario: Scenario, frame: Any, held: set[str], steady: bool) -> list[Group]:
    """`frame` stands in for the scenario's requests, if it is not None. `held` are the servers' models."""
    tasks, arrival_s = _tasks(scenario, frame)
    requests, hits = tasks.requests, _block_hits(tasks)
    shared = np.maximum(tasks.shared_tokens, hits)
    reusable = np.minimum(np.maximum(shared, tasks.history_tokens), requests.input_tokens - 1)
    asked = [()] * len(requests) if requests.models is None else requests.models.tolist()
    holders: dict[int, set[frozenset[str]]] = {}
    for number, models in set(zip(requests.group.tolist(), asked, strict=True)):
        holders.setdefault(number, set()).add(frozenset(held.intersection(models) or held))
    limits, groups = Limits.of(scenario, requests), []
    for models, numbers in _apart(holders):
        every = np.flatnonzero(np.isin(requests.group, numbers))
        rows = every[:: -(-len(every) // _MOST_ROWS)]
        kinds, names = requests.group[rows], requests.class_names
        groups.append(
            Group(
                models,
                {names[number]: np.flatnonzero(kinds == number) for number in numbers},
                {names[number]: holders[number] for number in numbers},
                requests.rows(rows),
                len(every) / len(rows),
                arrival_s[rows],
                reusable[rows].astype(float),
                np.minimum(shared, reusable)[rows].astype(float),
                limits.ttft_s[kinds],
                limits.tpot_s[kinds],
                limits.itl_s[kinds],
                steady or bool(scenario.workload.clients),
            )
        )
    return groups


def _apart(holders: dict[int, set[frozenset[str]]]) -> list[tuple[frozenset[str], list[int]]]:
    """Classes that have a model in common go together."""
    groups: list[tuple[frozenset[str], list[int]]] = []
    for number in sorted(holders):
        models, numbers = frozenset[str]().union(*holders[number]), [number]
        for other in [group for group in groups if group[0] & models]:
            groups.remove(other)
            models, numbers = models | other[0], other[1] + numbers
        groups.append((models, numbers))
    return groups


def _tasks(scenario: Scenario, frame: Any) -> tuple[Tasks, Floats]:
    """With about when each is sent."""
    sent, columns, *_ = workload_columns(scenario, frame, True)
    if clients := sent.workload.clients:
        # They send least often if every answer takes all of the time that it may.
        tasks = next(closed_loop_tasks(sent, clients, columns, []))
        requests, limits = tasks.requests, Limits.of(sent, tasks.requests)
        streamed_s = limits.ttft_s[requests.group] + limits.tpot_s[requests.group] * requests.output_tokens
        cycle_s = np.minimum(np.minimum(requests.deadline_s, streamed_s), 1e6) + tasks.think_s
        return tasks, np.arange(len(requests)) * cycle_s.mean() / clients.count
    assert columns is not None
    tasks = plan_tasks(sent, columns, [])
    arrival_s = tasks.requests.arrival_s.copy()
    for row in np.flatnonzero(np.isnan(arrival_s)).tolist():
        arrival_s[row] = arrival_s[tasks.previous[row]] + tasks.think_s[row]
    return tasks, arrival_s


def _block_hits(tasks: Tasks) -> Ints:
    """The tokens at the start of each prompt whose blocks, by a trace's ids, an earlier prompt had."""
    hits, seen = np.zeros(len(tasks.session), np.int64), set[object]()
    for row in range(len(tasks.given.get("hash_ids", ()))):
        spans = {key: end for key, end in tasks.prefix(row) if isinstance(key, int)}
        hits[row] = max((end for key, end in spans.items() if key in seen), default=0)
        seen.update(spans)
    return hits
