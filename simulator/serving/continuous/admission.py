"""Where requests wait for a policy: it decides when to ask, and carries out the answer."""

from collections.abc import Callable
from functools import cache

from simulator.clock import NEVER, next_multiple, ticks
from simulator.hardware.machine import Machine
from simulator.policies.api.decision_rules import checked_decision
from simulator.policies.api.view import ContinuousPolicy, Decision
from simulator.request import Reason
from simulator.results.records import ServerLog
from simulator.serving.base import PATIENCE_EPOCHS
from simulator.serving.blame import WaitClock
from simulator.serving.continuous.observer import Observer
from simulator.serving.continuous.scheduler import Scheduler
from simulator.serving.continuous.sequence import GONE, PENDING, Sequence
from simulator.serving.queue import Queue

_MEMORY_SHORT = 0.75  # the part of KV memory, promised to admitted requests, past which waiting is blamed on it


class AdmissionController:
    """A decision that is due is made when the pass in flight ends, as an engine's scheduler runs between passes."""

    def __init__(
        self, policy: ContinuousPolicy, name: str, scheduler: Scheduler, log: ServerLog,
        admit: Callable[[Sequence, int], None], reject: Callable[[Sequence, Reason], None],
        screen: Callable[[Sequence], int | None],
    ) -> None:  # fmt: skip
        self.due = NEVER
        self.pending: Queue[Sequence] = Queue()
        self._policy, self._name, self._scheduler, self._log = policy, name, scheduler, log
        self._admit, self._reject, self._screen, self._settings = admit, reject, screen, log.settings
        self._observer = Observer(scheduler, log.settings, log.sets_band, getattr(type(policy), "keeps_views", True))
        self.ended = self._observer.ended
        self._every_pass = bool(getattr(policy, "every_pass", False))
        self._epoch, self._delay = ticks(log.settings.epoch_s), ticks(log.settings.decision_delay_s)
        self._grid = 1 if self._every_pass else self._epoch
        self._earliest = 0  # for the next decision
        self._idle_epochs = 0
        self._clock = WaitClock()
        self._unseen: dict[Sequence, int] = {}  # when each came, of those that no decision has yet reached
        self._delayed: tuple[Decision, dict[int, Sequence]] | None = None
        self._news = False
        self._sequence_bytes = cache(log.machine.target.sequence_bytes)

    def standing_terms(self, machine: Machine) -> Decision:
        """For a policy that admits everyone: sets its terms for the whole run, and returns them."""
        decision = self._ask(0, machine)[0]
        self._set_terms(decision)
        return decision

    def add(self, sequence: Sequence, now: int) -> None:
        self.pending.add(sequence.request.id, sequence, sequence.expected_deadline())
        self._observer.arrived.append(sequence)
        self._unseen[sequence] = now
        if self._every_pass and not self._delay and self._earliest <= now:
            self._mark_seen(sequence, now)  # it waits for the pass in flight, as it would under any policy
        self.notice(now)

    def leave(self, sequence: Sequence, now: int, finished: bool = False) -> None:
        """Call this for every sequence that leaves the server."""
        if self.pending.remove(sequence.request.id):
            self._mark_seen(sequence, now)
            self._clock.leave(sequence, now)
        if finished:
            self._observer.finished.append(sequence)
            self.notice(now)
        else:
            self._observer.forget(sequence)

    def notice(self, now: int) -> None:
        self._news = True
        if not self._delayed and self.due > (soonest := now if now > self._earliest else self._earliest):
            self.due = min(self.due, next_multiple(soonest, self._grid))

    def attend(self, now: int, machine: Machine) -> None:
        """Makes the decision that is due, or carries out the one that is."""
        while self.due <= now:
            if not self._delayed:
                self._news = False
                self._delayed = self._ask(now, machine)
                self._earliest = now + max(ticks(self._delayed[0].quiet_s), not self._every_pass)
                if self._delay:
                    self.due = now + self._delay
                    return
            (decision, shown), self._delayed = self._delayed, None
            self._carry_out(decision, shown, now, machine)
            self._plan_next(decision, shown, now)
            if not self._every_pass:
                return

    def report_last(self, now: int, machine: Machine) -> None:
        """Tells the policy of the requests that ended after its last decision."""
        if self.ended:
            self._ask(now, machine)

    def _ask(self, now: int, machine: Machine) -> tuple[Decision, dict[int, Sequence]]:
        waiting = self.pending.smallest(self._settings.max_candidates)
        self._log.limited_epochs += len(self.pending) > len(waiting)
        view, shown = self._observer.view(now, machine, waiting)
        return checked_decision(self._name, view, self._policy.decide(view)), shown

    def _plan_next(self, decision: Decision, shown: dict[int, Sequence], now: int) -> None:
        busy = self._scheduler.running or self._scheduler.waiting.size or self._scheduler.uploading
        self._idle_epochs = 0 if busy or not self.pending else self._idle_epochs + 1
        if self._idle_epochs >= PATIENCE_EPOCHS:
            self._idle_epochs = 0
            for sequence in self.pending.smallest(self._settings.max_candidates):
                self._reject(sequence, "policy")
        review = NEVER if decision.review_s is None else now + max(ticks(decision.review_s), self._every_pass)
        if self._every_pass:
            made_room = decision.admit or decision.reject
            candidates = self.pending.smallest(self._settings.max_candidates) if made_room else ()
            if self._news or any(sequence.request.id not in shown for sequence in candidates):
                review = now
            elif self.pending and not busy:  # no pass will bring news
                review = max(review if review < NEVER else 0, next_multiple(now + 1, self._epoch))
        elif self._news or (self.pending and (decision.review_s is None or (review >= NEVER and not busy))):
            review = now
        wanted = review < NEVER and (busy or self.pending or self._news)
        self.due = next_multiple(max(review, self._earliest), self._grid) if wanted else NEVER

    def _set_terms(self, decision: Decision) -> None:
        scheduler, cap = self._scheduler, decision.prefill_tokens
        scheduler.prefill_tokens = self._settings.max_batch_tokens if cap is None else cap
        scheduler.waiting.by_deadline = decision.by_deadline
        scheduler.screen = self._screen if decision.drop_hopeless else None
        wanted = decision.draft_loaded
        if wanted is None:
            wanted = scheduler.drafts.wanted or decision.depth > 0 or any(decision.depths.values())
        wanted = bool(wanted) and scheduler.kv.longest_drafted > 0
        if decision.depths or wanted != scheduler.drafts.wanted:
            scheduler.drafts.wanted, scheduler.drafts.worth_settling = wanted, True

    def _carry_out(self, decision: Decision, shown: dict[int, Sequence], now: int, machine: Machine) -> None:
        for sequence in list(self._unseen):
            self._mark_seen(sequence, now)
        self._set_terms(decision)
        for sequence in map(shown.__getitem__, decision.admit):
            if sequence.state == PENDING:
                self.pending.remove(sequence.request.id)
                self._clock.leave(sequence, now)
                sequence.wanted = decision.depth or sequence.wanted
                sequence.device_depth = decision.device_depth or sequence.device_depth
                self._admit(sequence, now)
        for number, depth in decision.depths.items():
            shown[number].wanted = depth
        for number, depth in decision.device_depths.items():
            shown[number].device_depth = depth
        self._log.band_unheeded |= bool(decision.band_weights) and not self._log.sets_band
        for number, weight in decision.band_weights.items():
            shown[number].client.claim_band(weight)

        if decision.reject or self.pending:
            short = self._memory_is_short(shown, machine)
            self._clock.switch("memory" if short else "compute", now)
            for sequence in map(shown.__getitem__, decision.reject):
                if sequence.state != GONE:
                    sequence.short_of_memory = short
                    self._reject(sequence, "policy")

    def _mark_seen(self, sequence: Sequence, now: int) -> None:
        """Until now it has waited for a decision, and from now on for whatever the others wait for."""
        if sequence in self._unseen:
            sequence.epoch_wait += now - self._unseen.pop(sequence)
            self._clock.join(sequence, now)

    def _memory_is_short(self, shown: dict[int, Sequence], machine: Machine) -> bool:
        """Whether the admitted requests, grown to their full length, leave little room for one more."""
        size, admitted_bytes, waiting_bytes, waiting = self._sequence_bytes, 0.0, 0.0, 0
        for sequence in shown.values():
            if sequence.state == PENDING:
                waiting_bytes += size(sequence.request.input_tokens + sequence.predicted_tokens)
                waiting += 1
            elif sequence.state != GONE:
                admitted_bytes += size(sequence.request.input_tokens + sequence.predicted_tokens)
        room_bytes = machine.kv_room_bytes(self._scheduler.kv.gpu.draft_ready < NEVER)
        return admitted_bytes + waiting_bytes / max(waiting, 1) > _MEMORY_SHORT * room_bytes
