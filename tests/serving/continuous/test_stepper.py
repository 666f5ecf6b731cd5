"""The engine against a plain stepper: lists, floats and one pass at a time (invariant 7)."""

from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import simulator
from simulator.scenario.machine import build_machine
from simulator.streams import Draws
from tests.builders import build_requests, crowded, scenario, uniform


@dataclass(eq=False)
class Sequence:
    id: int
    arrival: float
    deadline: float
    prompt: int
    output: int
    accepts: list
    depth: int
    computed: int = 0
    decoding: bool = False
    times: list = field(default_factory=list)

    @property
    def length(self):
        return self.prompt + len(self.times)


def step_through(loaded):
    """Each request's token times, and how many preemptions there were."""
    machine, server, requests = build_machine(loaded.server), loaded.server, build_requests(loaded)
    target, draft = machine.target.cost, machine.draft.cost
    depth = server.draft_tokens if loaded.policy.endswith("sd") else 0
    draws = Draws(loaded.seed, "accepted")
    blocks = (server.kv_tokens or int(machine.kv_room_bytes(depth > 0) // machine.kv_bytes(depth > 0))) // 16
    everyone = [
        Sequence(
            number, arrival, arrival + requests.deadline_s[number], int(requests.input_tokens[number]), int(output),
            list(draws.row(number, 0, output) < requests.acceptance[number]), depth,
        )
        for number, (arrival, output) in enumerate(zip(requests.arrival_s, requests.output_tokens, strict=True))
    ]  # fmt: skip

    def due(sequence):
        limit = loaded.workload.classes[requests.group[sequence.id]].ttft_limit_s
        return min(sequence.deadline, sequence.arrival + limit) if limit else sequence.deadline

    def held(sequence):
        return ceil((sequence.length + sequence.depth * sequence.decoding) / 16)

    now, coming, waiting, preempted, running, preemptions = 0.0, list(everyone), [], [], [], 0
    while coming or waiting or preempted or running:
        if not (waiting or preempted or running):
            now = max(now, coming[0].arrival)
        while coming and coming[0].arrival <= now + 1e-10:
            waiting.append(coming.pop(0))
        if server.on_deadline == "abort":
            waiting, preempted, running = (
                [s for s in group if s.deadline > now] for group in (waiting, preempted, running)
            )
        if loaded.policy.startswith("edf"):
            waiting.sort(key=lambda sequence: (round(due(sequence), 9), sequence.id))

        crowded_out = False
        while sum(map(held, running)) > blocks:
            victim = running.pop()
            victim.computed, victim.decoding, crowded_out = 0, False, True
            preempted.insert(0, victim)
            preemptions += 1
        budget, chunks = server.max_batch_tokens, {}
        for sequence in running:
            chunks[sequence] = (
                sequence.depth + 1 if sequence.decoding else min(sequence.length - sequence.computed, budget)
            )
            budget -= chunks[sequence]
        while not crowded_out and budget and len(running) < server.max_sequences and (line := preempted or waiting):
            if sum(map(held, running)) + held(line[0]) > blocks:
                break
            running.append(line.pop(0))
            chunks[running[-1]] = min(running[-1].length, budget)
            budget -= chunks[running[-1]]
        if not running:
            continue

        prefilling = [sequence for sequence in running if not sequence.decoding]
        decoding = [sequence for sequence in running if sequence.decoding]
        now += target.fixed_s + draft.fixed_s * (depth if decoding else min(depth, 1))
        for sequence in prefilling:
            now += sum(
                cost.prefill_s(chunks[sequence], sequence.computed) for cost in [target, draft][: 1 + bool(depth)]
            )
        for sequence in decoding:
            now += sum(draft.decode_s(1, sequence.length - 1 + drafted) for drafted in range(depth))
            now += target.decode_s(1, sequence.length - 1, depth + 1, mixed=bool(prefilling))
        for sequence in decoding:
            drafts = [*sequence.accepts[len(sequence.times) :][:depth], False]
            sequence.times += [now] * min(drafts.index(False) + 1, sequence.output - len(sequence.times))
        for sequence in prefilling:
            sequence.computed += chunks[sequence]
            if sequence.computed == sequence.length:
                sequence.times.append(now)
                sequence.decoding = True
        running = [sequence for sequence in running if len(sequence.times) < sequence.output]
    return everyone, preemptions


def compare(overrides):
    loaded = scenario(overrides)
    result = simulator.run(loaded, tokens=True)
    expected, preemptions = step_through(loaded)
    assert result.requests["generated_tokens"].tolist() == [len(sequence.times) for sequence in expected]
    times = np.concatenate([[], *(sequence.times for sequence in expected)])
    # The engine rounds each coefficient to a picosecond.
    np.testing.assert_allclose(result.tokens["made_s"], times, rtol=1e-5)
    return result, preemptions


@settings(max_examples=60)
@given(crowded(["fcfs-ad", "fcfs-sd", "edf-ad", "edf-sd"]))
def test_token_times_equal_a_plain_stepper(overrides):
    # The stepper has one depth for all, so every request must fit with the draft, and its drafts in the budget.
    server = overrides["server"]
    server.pop("memory_bytes", None)
    server["admission"] = "after-upload"
    server["max_batch_tokens"] = max(server["max_batch_tokens"], 200)
    server["kv_tokens"] = server.get("kv_tokens", 5000) + 120
    for kind in overrides["workload.classes"]:
        kind.pop("acceptance_by_position", None)
        kind["input_tokens"]["high"] = min(kind["input_tokens"]["high"], 300)
    compare(overrides | {"prediction": {}, "policy_options": {}})


@pytest.mark.parametrize("policy", ["fcfs-ad", "fcfs-sd"])
def test_preemption_equals_a_plain_stepper(policy):
    classes = [{"input_tokens": 40, "output_tokens": {"dist": "uniform", "low": 100, "high": 300}}]
    arrivals = {"rate_per_s": 20, "duration_s": 1}
    overrides = {"policy": policy, "server.kv_tokens": 800, "workload.classes": classes, "workload.arrivals": arrivals}
    result, preemptions = compare(overrides)
    assert preemptions > 10
    assert (result.requests["preempted_s"] > 0).any()


def test_long_speculation_equals_a_plain_stepper():
    """Each request's rounds are planned in several stretches, and the sums of the passes to come are moved on."""
    classes = [{"input_tokens": 40, "output_tokens": uniform(600, 1500), "acceptance": 0.2}]
    arrivals = {"rate_per_s": 0.15, "duration_s": 150}
    result, _ = compare({"policy": "fcfs-sd", "workload.classes": classes, "workload.arrivals": arrivals})
    assert result.tokens["made_s"].nunique() > 5000


@pytest.mark.parametrize("policy", ["fcfs-ad", "fcfs-sd"])
def test_no_pass_is_skipped_across_the_end_of_a_sliding_window(policy):
    """Every sequence decodes from within its window to far beyond it, where its cost is another line."""
    model = str(Path(__file__).parents[2] / "hardware" / "models" / "windowed.toml")
    classes = [{"input_tokens": uniform(1, 10), "output_tokens": uniform(200, 300)}]
    overrides = {"workload.classes": classes, "workload.arrivals": {"rate_per_s": 20, "duration_s": 0.3}}
    overrides |= {"policy": policy, "server": {"model": model, "draft": model}}
    assert 10 < build_machine(scenario(overrides).server).target.cost.linear_until(0) < 200
    runs = [simulator.run(scenario(overrides | {"server.skip_passes": skip}), tokens=True) for skip in (True, False)]
    for table in ("tokens", "epochs"):
        pd.testing.assert_frame_equal(*(getattr(run, table) for run in runs), check_exact=True)
