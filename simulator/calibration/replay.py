"""Sends a trace to a real server at its own times, and writes what was measured."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simulator.calibration.output import check_out, write_whole
from simulator.calibration.remote.answer import Answer
from simulator.calibration.remote.generator import LoadGenerator, Planned, Say, as_trace
from simulator.calibration.remote.signs import answer_notes
from simulator.errors import InputError
from simulator.request import Floats
from simulator.results.csvfile import write_records
from simulator.results.table import Table
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import Clients
from simulator.workload.requests import workload_columns
from simulator.workload.scan import LABELS, Columns

MAX_IN_FLIGHT = 900  # under the usual limit of 1,024 open files
_LATE_S = 0.05
_PROGRESS_S = 5
_KEPT = ("class", "user", "deadline_s", "deadline_per_token_s")  # of the trace's own columns


@dataclass(frozen=True)
class Replay:
    trace: Table  # of the requests sent
    planned: int
    warnings: list[str]
    notes: list[str]


def replay(generator: LoadGenerator, scenario: Scenario, out: Path, say: Say, force: bool = False) -> Replay:
    """Sends the scenario's trace, from its first request. Writes `out` if any was sent, however it ends."""
    assert scenario.workload.trace
    check_out(out, force, tuple(map(Path, scenario.workload.trace.paths)))
    sent, given, notes, _ = workload_columns(scenario, None, prefixes=True)
    assert given is not None
    clients = sent.workload.clients
    due_s = given["arrival_s"] - given["arrival_s"][0]
    lengths = np.column_stack([given["input_tokens"], given["output_tokens"]])
    if clients and clients != Clients(count=clients.count):
        raise InputError("workload.clients: a replay takes only its count. Cut the trace with max_requests.")
    if np.isnan(due_s).any() or np.isnan(lengths).any():
        raise InputError(f"{scenario.workload.trace.source}: a replay needs a time and both lengths for every request.")
    count = int(np.searchsorted(due_s, generator.budget_s))
    inputs, outputs = lengths[:count].sum(axis=0)
    share = f"the first {count:,} of {len(due_s):,}" if count < len(due_s) else f"{count:,}"
    pace = f"from {clients.count:,} clients" if clients else f"over {due_s[count - 1]:,.1f} s"
    say(
        f"Sending {share} requests to {generator.endpoint.url} {pace}: {inputs:,.0f} prompt "
        f"tokens and {outputs:,.0f} output tokens. It stops after {generator.budget_s:g} s, or at Ctrl-C."
    )
    plan = _plan(given, due_s[:count])
    start_s, kept_up = 0.0, True

    async def load() -> None:
        nonlocal start_s, kept_up
        start_s, progress = generator.now_s(), asyncio.create_task(_report_progress(generator, count, say))
        kept_up = await generator.send(plan, min(clients.count, MAX_IN_FLIGHT) if clients else MAX_IN_FLIGHT)
        progress.cancel()

    generator.run(load)
    answers = generator.answers
    trace = _with_own_columns(as_trace(answers, start_s - given["arrival_s"][0]), given, answers)
    if answers:
        write_whole(out, lambda path: write_records(trace, path))
    failures = Counter(str(answer.error) for answer in answers if answer.error)
    warnings = [f"{size:,} of {len(answers):,} requests failed: {why}." for why, size in failures.most_common(3)]
    late_s = [] if clients and clients.count <= MAX_IN_FLIGHT else [answer.sent_s - answer.due_s for answer in answers]
    warnings += _lateness(np.array(late_s), kept_up)
    notes += answer_notes([answer for answer in answers if answer.complete], generator.endpoint.counts_tokens)
    if "hash_ids" in given or any(np.nansum(given.get(name, 0)) for name in ("cached_tokens", "history_tokens")):
        notes.append("The trace's prompts share prefixes, but synthetic ones do not, so each was computed in full.")
    return Replay(trace, len(due_s), warnings, notes)


def _plan(given: Columns, due_s: Floats) -> list[Planned]:
    """The requests that have a time of their own, each with the turns that wait for its answer."""
    plan, waiting = [], dict[float, Planned]()
    for row in reversed(range(len(due_s))):
        session = given["session"][row] if "follows" in given else row
        follows = "follows" in given and given["follows"][row] == 1
        tokens = int(given["input_tokens"][row]), int(given["output_tokens"][row])
        request = Planned(
            float((given["think_s"] if follows else due_s)[row]), *tokens, row, waiting.pop(session, None)
        )
        if follows:
            waiting[session] = request
        else:
            plan.append(request)
    return plan[::-1]


async def _report_progress(generator: LoadGenerator, count: int, say: Say) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_S)
        answered = sum(answer.complete for answer in generator.answers)
        say(f"  {generator.now_s():5.0f} s: {len(generator.answers):,} of {count:,} sent, {answered:,} answered")


def _with_own_columns(trace: Table, given: Columns, answers: list[Answer]) -> Table:
    rows = [answer.row for answer in answers]
    for name in _KEPT:
        if name in given and name in LABELS:
            labels, trace.columns[name] = np.unique(given[name][rows].astype(str), return_inverse=True)
            trace.labels[name] = tuple(labels.tolist())
        elif name in given:
            trace.columns[name] = given[name][rows]
    return trace


def _lateness(late_s: Floats, kept_up: bool) -> list[str]:
    warnings = []
    if late := np.count_nonzero(late_s > _LATE_S):
        warnings.append(
            f"The replay could not keep up: {late:,} of {len(late_s):,} requests went out late, by up to "
            f"{late_s.max():.2f} s. The file has the times at which they did. At most {MAX_IN_FLIGHT} are in flight."
        )
    if not kept_up:
        warnings.append(
            "The replay could not keep up with the server's tokens: it read them late, so its times are too long. "
            "Lower workload.trace.speed, or send from a machine with an idle core."
        )
    return warnings
