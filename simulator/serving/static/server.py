"""The static server's epoch loop: it asks the policy, and starts the batches that it plans."""

from collections.abc import Generator
from functools import cache
from itertools import count
from math import inf

import numpy as np
import simpy

from simulator.clock import NEVER, SECOND, next_multiple, ticks
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.policies.api.plan_rules import checked_plan
from simulator.policies.api.problem import Plan, Problem, StaticPolicy, with_neighbours
from simulator.policies.api.totals import NO_NEIGHBOUR
from simulator.request import Ints, Request
from simulator.results.records import ServerLog
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.alarm import AFTER_PASSES, Alarm
from simulator.serving.base import PATIENCE_EPOCHS, Server
from simulator.serving.on_demand import OnDemand
from simulator.serving.static.batch import PaddedBatch, Start
from simulator.serving.static.queued import QueuedRequest
from simulator.serving.static.waiting import AnnouncedRequests, RecentRecord


class StaticServer(Server[QueuedRequest]):
    """Admits first, and only then is sent the prompt. Outputs leave whole, when their batch ends."""

    def __init__(
        self, env: simpy.Environment, settings: ServerSettings, machine: Machine, acceptance: Acceptance,
        log: ServerLog, policy: StaticPolicy, policy_name: str, cost: PluggedCost | None = None,
    ) -> None:  # fmt: skip
        if (most := getattr(policy, "most_users", inf)) < settings.max_candidates:
            settings = log.settings = settings.model_copy(update={"max_candidates": most})
        super().__init__(env, settings, machine, acceptance, log, cost)
        self.delay = ticks(settings.decision_delay_s)
        self._policy, self._policy_name = policy, policy_name
        self._waiting = AnnouncedRequests(machine, settings)
        self.most_drafted = self._waiting.most_drafted
        self._lone_share: float = getattr(policy, "lone_share", 1.0)
        self._keeps_views: bool = getattr(type(policy), "keeps_views", True)  # which a wrapper must not inherit
        self._slots = 1 if settings.sharing == "time-slice" else 2  # while fewer batches run, more may be admitted
        self._record = RecentRecord()
        self._batches: list[PaddedBatch] = []
        self._alarm = Alarm(env, AFTER_PASSES)
        self._last_epoch = -1
        self._news = False  # something has happened since the policy was last asked
        self._idle_epochs = 0
        self._started = count()
        self._state: tuple[float, ...] = (0, 0, machine.weight_bytes(self.gpu.draft_loaded), 0, self.gpu.draft_loaded)
        env.process(self._run())

    @property
    def load(self) -> int:
        return len(self._waiting) + sum(len(batch.members) for batch in self._batches)

    # What the batches call.

    def requeue(self, queued: QueuedRequest) -> None:
        expiry = self._waiting.add(queued, self.now)
        if len(self._batches) < self._slots:
            self.notice()
        elif expiry < self._alarm.time:
            self._alarm.ring_by(next_multiple(max(expiry, self._last_epoch + 1), self.epoch))

    def notice(self) -> None:
        """Something has changed, so the next epoch has work to do."""
        self._news = True
        self._alarm.ring_by(next_multiple(max(self.now, self._last_epoch + 1), self.epoch))
        if not self._batches:
            self._waiting.clock.switch("epoch", self.now)

    def start_upload(self, queued: QueuedRequest) -> simpy.Event:
        def finished(upload: simpy.Event) -> None:
            if upload.value and queued in self._waiting:
                self._waiting.remove(queued, self.now).drop("failed", upload.value)

        if queued.upload is None:
            queued.upload = queued.client.upload()
            queued.upload.callbacks.append(finished)
        return queued.upload

    def make_room(self, more_bytes: float) -> bool:
        """Whether `more_bytes` of KV fit, once an unused draft is unloaded if need be."""
        needed = sum(batch.kv_bytes for batch in self._batches) + more_bytes
        if needed <= self.machine.kv_room_bytes(self.gpu.draft_loaded):
            return True
        if any(batch.mode == "sd" for batch in self._batches) or needed > self.machine.kv_room_bytes(False):
            return False
        self.gpu.draft_ready = NEVER
        return True

    def next_batch(self) -> int:
        """A number for one that is starting its passes."""
        return next(self._started)

    def end(self, batch: PaddedBatch) -> None:
        self._batches.remove(batch)
        self.notice()

    # The epochs.

    def _hold(self, request: Request, predicted_tokens: int, token_times: list[Ints] | None) -> QueuedRequest:
        return QueuedRequest(request, predicted_tokens, token_times)

    def _accept(self, held: QueuedRequest) -> None:
        self.requeue(held)

    def _cancel(self, held: QueuedRequest) -> None:
        if held in self._waiting:
            self._waiting.remove(held, self.now).give_up("abandoned")
        for batch in self._batches:
            batch.cancel(held)

    def _stuck(self) -> int:
        return len(self._waiting) if len(self._batches) >= self._slots else -1

    def _lose_all(self) -> None:
        for queued in self._waiting:
            self._waiting.remove(queued, self.now).drop("failed", "outage")
        for batch in self._batches:
            batch.lose()

    def _retime(self) -> None:
        for batch in self._batches:
            batch.retime(batch.share)

    def _run(self) -> Generator[simpy.Event, None, None]:
        while True:
            # An idle server keeps asking, because the channels of those that it left waiting change.
            asking = self._news or (len(self._waiting) and not self._batches)
            wake = max(self._last_epoch + 1, self.now if asking else self._waiting.next_expiry())
            yield self._alarm.sleep(next_multiple(wake, self.epoch) if wake < NEVER else NEVER)
            self._last_epoch = self.now
            self._hold_epoch()

    def _hold_epoch(self) -> None:
        news, self._news = self._news, False
        for queued in self._waiting.expired(self.now):
            queued.give_up("policy" if queued.overlong else "deadline")
            self._record.add(self.now, admitted=0, rejected=1)
            news |= len(self._waiting) >= self.settings.max_candidates
        if self._batches and not news:
            return
        waiting = len(self._waiting)
        admitted = self._decide() if waiting and len(self._batches) < self._slots else 0
        if len(self._batches) == 1 and not admitted and self._batches[0].share < self._lone_share:
            self._batches[0].retime(self._lone_share)

        shares = (sum(batch.share for batch in self._batches if batch.mode == mode) for mode in ("ad", "sd"))
        memory_bytes = self.machine.weight_bytes(self.gpu.draft_loaded)
        kv_bytes = sum(batch.kv_bytes for batch in self._batches)
        state = (*shares, memory_bytes + kv_bytes, kv_bytes, self.gpu.draft_loaded)
        if admitted or state != self._state:
            self._state = state
            self.log.epoch([self.now / SECOND, waiting, admitted, *state])

    def _decide(self) -> int:
        """Asks the policy, and carries out its plan. Returns how many were admitted."""
        settings, now = self.settings, self.now
        requests = self._waiting.earliest(settings.max_candidates)
        self.log.limited_epochs += len(self._waiting) > len(requests)
        margin, delay_s, depth = settings.deadline_margin, settings.decision_delay_s, settings.draft_tokens
        loading = not self.gpu.draft_loaded
        admitted_per_s, rejected_per_s = self._record.rates(now)
        users = OnDemand(requests, cache(lambda queued: queued.user(now, margin, delay_s)))
        problem = Problem(
            machine=self.machine,
            users=users if self._batches and not self._keeps_views else users[:],
            draft_tokens=depth,
            sharing=settings.sharing,
            running=self._batches[0].view() if self._batches else None,
            draft_load_s=delay_s + settings.draft_load_s if loading else max(self.gpu.draft_ready - now, 0) / SECOND,
            max_batch_s=settings.max_batch_s or inf,
            worst_case_memory=True,
            now_s=now / SECOND,
            admitted_per_s=admitted_per_s,
            rejected_per_s=rejected_per_s,
            sets_band=self.log.sets_band,
        )
        plan = checked_plan(self._policy_name, problem, self._policy.plan(problem))
        if plan.batches:
            self._start(problem, plan, requests)
            self._record.add(now, admitted=plan.served, rejected=0)
        self._blame([queued for queued in requests if queued in self._waiting], requests)

        self._idle_epochs = 0 if self._batches else self._idle_epochs + 1
        if self._idle_epochs >= PATIENCE_EPOCHS:
            self._idle_epochs = 0
            for queued in requests:
                self._waiting.remove(queued, now).give_up("policy")
        return plan.served

    def _start(self, problem: Problem, plan: Plan, requests: list[QueuedRequest]) -> None:
        now = self.now
        gpu_free = now + self.delay
        if self._batches and plan.running_share is not None:
            gpu_free = max(gpu_free, self._batches[0].pass_end())
            self._batches[0].retime(plan.running_share)
        if not self.gpu.draft_loaded and any(batch.mode == "sd" for batch in plan.batches):
            self.gpu.draft_ready = now + ticks(problem.draft_load_s)

        for batch, other in with_neighbours(plan.batches):
            totals = problem.totals(batch)
            for running in self._batches if problem.running else ():
                running.wait_longer(ticks(totals.uplink_s))
            members = [self._waiting.remove(requests[user], now) for user in batch.users]
            self.log.band_unheeded |= batch.band_shares is not None and not self.log.sets_band
            for queued, share in zip(members, batch.band_shares or [0.0] * len(members), strict=True):
                queued.client.claim_band(reserved=share)
            earliest = max(gpu_free, self.gpu.draft_ready if batch.mode == "sd" else 0)
            planned = max(now + ticks(float(totals.start_s(problem.neighbour(batch, other) or NO_NEIGHBOUR))), earliest)
            left_s = min(queued.left_s(now) for queued in members)
            # With no deadline to protect, a batch waits for every upload.
            latest = NEVER if left_s == inf else planned + ticks(max(left_s, 0) * self.settings.deadline_margin)
            start = Start(earliest, planned, latest)
            self._batches.append(PaddedBatch(self, batch.mode, members, float(batch.compute_share), start, totals))
            for queued in members:
                queued.epoch_wait += self.delay
        self.make_room(0)
        # The next epoch raises a lone batch's share, or offers the other slot to those left waiting.
        self._news |= len(self._batches) == 1 and (len(self._waiting) > 0 or self._batches[0].share < self._lone_share)

    def _blame(self, left: list[QueuedRequest], candidates: list[QueuedRequest]) -> None:
        """Those left wait for memory if, padded like the rest, the average one would not fit."""
        machine = self.machine
        drafting = any(batch.mode == "sd" for batch in self._batches)
        free_bytes = machine.kv_room_bytes(drafting) - sum(batch.kv_bytes for batch in self._batches)
        pad = max((queued.prompt_tokens for queued in candidates if queued not in self._waiting), default=0)
        lengths = np.array([max(pad, queued.prompt_tokens) + queued.tokens_to_go for queued in left], dtype=float)
        short = machine.sequence_bytes(lengths, drafting).sum() > free_bytes * len(left)
        self._waiting.clock.switch("memory" if short else "compute", self.now)
