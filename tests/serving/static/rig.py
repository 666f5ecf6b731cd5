"""A static server on a toy GPU, with requests whose links do as they are told."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np
import simpy

from simulator.clock import NEVER, SECOND, ticks
from simulator.hardware.cost import PassCost
from simulator.hardware.machine import LoadedModel, Machine
from simulator.policies.api.problem import Plan
from simulator.policies.registry import built_in
from simulator.request import STAGES, Request
from simulator.results.records import ServerLog
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.base import UplinkState
from simulator.serving.static.server import StaticServer

# A byte is a token of the target's KV.
TARGET = LoadedModel("target", PassCost(0.01, 1e-4, 1e-8, 1e-7), weight_bytes=1000, kv_bytes=1, context_tokens=10**6)
DRAFT = LoadedModel("draft", PassCost(0.001, 1e-5, 1e-9, 2e-8), weight_bytes=500, kv_bytes=0.25, context_tokens=10**6)


@dataclass
class Client:
    """A request, and the `Client` that the server gets for it."""

    arrival_s: float = 0.0
    input_tokens: int = 100
    output_tokens: int = 20
    deadline_s: float = inf
    acceptance: float = 0.7
    predicted_tokens: int | None = None
    per_token_s: float = 0.0  # how much of the deadline each output token accounts for
    upload_s: float = 0.0
    expected_upload_s: float | None = None
    upload_fault: str = ""

    outcome = reason = ended_s = None
    uploads = estimates = 0

    def connect(self, env, number):
        arrival = ticks(self.arrival_s)
        self.env, self.request = env, Request(
            id=number, arrival=arrival, deadline=min(arrival + ticks(self.deadline_s), NEVER),
            deadline_per_token=ticks(self.per_token_s), input_tokens=self.input_tokens,
            output_tokens=self.output_tokens, cached_tokens=0, attachment_bytes=0, acceptance=self.acceptance,
            predicted_tokens=self.predicted_tokens or self.output_tokens, predicted_acceptance=self.acceptance,
            user=0, group=0, session=number, since=arrival,
        )  # fmt: skip

    def sender(self):
        return {}

    def estimate(self, tokens):
        self.estimates += 1
        return self.upload_s if self.expected_upload_s is None else self.expected_upload_s, 0.0

    def airtime(self, tokens):
        return -1, 0.0, 0.0

    def uplink(self):
        return UplinkState()

    def upload_delay_s(self):
        return 0.0

    def claim_band(self, reserved):
        assert not reserved

    def upload(self):
        self.uploads += 1
        return self.env.timeout(ticks(self.upload_s), self.upload_fault)

    def deliver(self, service):
        self.drop(service, "delivered", "")

    def drop(self, service, outcome, reason):
        self.service = service
        assert self.outcome is None
        self.outcome, self.reason, self.ended_s = outcome, reason, self.env.now / SECOND
        self.request.enter(self.request.stage, self.env.now)

    @property
    def tokens_s(self):
        """When each token was made."""
        return (np.concatenate([[], *self.service.token_times]) + self.request.arrival) / SECOND

    @property
    def started_s(self):
        return self.arrival_s + self.stage_s("queue")

    def stage_s(self, stage):
        return self.request.spent[STAGES.index(stage)] / SECOND


class Scripted:
    """A policy that is a function of the problem."""

    def __init__(self, decide, **attributes):
        self.plan = lambda problem: decide(problem) or Plan()
        vars(self).update(attributes)


class Rig:
    """Runs the `clients` to the end. `events` are a time, the name of a method of the server, and its arguments."""

    def __init__(self, clients, policy="balance", events=(), memory_bytes=1e6, draft=DRAFT, **settings):
        self.problems, self.plans = [], []
        self.policy = built_in(policy, {}) if isinstance(policy, str) else policy
        machine = Machine(TARGET, draft, memory_bytes)
        machine = machine if getattr(self.policy, "uses_draft", True) else replace(machine, draft=None)
        settings = ServerSettings(**{"sharing": "time-slice"} | settings)
        env, self.log = simpy.Environment(), ServerLog("toy", settings, machine)
        self.server = StaticServer(env, settings, machine, Acceptance(1), self.log, self, "mine")
        for number, client in enumerate(clients):
            client.connect(env, number)
        for time_s, method, *arguments in [*((client.arrival_s, "submit", client, []) for client in clients), *events]:
            call = getattr(self.server, method)
            env.timeout(ticks(time_s)).callbacks.append(lambda _, call=call, given=arguments: call(*given))
        self.events = 0
        while env.peek() < inf:
            env.step()
            self.events += 1
            self._check(machine)
        assert all(client.outcome for client in clients)
        assert self.server.load == 0
        self.epochs = self.log.epochs()

    def _check(self, machine):
        batches, loaded = self.server._batches, self.server.gpu.draft_loaded
        assert sum(batch.kv_bytes for batch in batches) + machine.weight_bytes(loaded) <= machine.memory_bytes
        assert sum(batch.share for batch in batches) <= 1 + 1e-9
        assert loaded or all(batch.mode == "ad" for batch in batches)

    def plan(self, problem):
        self.problems.append(problem)
        self.plans.append(self.policy.plan(problem))
        return self.plans[-1]

    def __getattr__(self, name):
        return getattr(self.policy, name)
