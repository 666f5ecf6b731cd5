"""The continuous server's process: schedule, run, apply. It sleeps over each run of passes with one event."""

from collections.abc import Generator

import simpy

from simulator.clock import NEVER, SECOND, ticks
from simulator.hardware.alone import streamed_alone_s
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.policies.api.view import ContinuousPolicy, Decision
from simulator.request import Ints, Outcome, Reason, Request, Verdict
from simulator.results.records import ServerLog
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.alarm import AFTER_ARRIVALS, Alarm
from simulator.serving.base import Held, Server
from simulator.serving.continuous.admission import AdmissionController
from simulator.serving.continuous.decoding import DecodeBatch, Decoding
from simulator.serving.continuous.epochs import EpochLog
from simulator.serving.continuous.fast_forward import FastForward
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.runs import Run
from simulator.serving.continuous.scheduler import Scheduler
from simulator.serving.continuous.sequence import GONE, PENDING, UPLOADING, Sequence
from simulator.serving.continuous.timing import StepTimer
from simulator.serving.queue import Queue


class ContinuousServer(Server[Sequence]):
    """Is sent the whole prompt, and streams tokens as it makes them.

    Whatever happens during a pass takes effect when it ends, but for an outage.
    """

    def __init__(
        self, env: simpy.Environment, settings: ServerSettings, machine: Machine, acceptance: Acceptance,
        log: ServerLog, policy: ContinuousPolicy, policy_name: str, cost: PluggedCost | None = None,
    ) -> None:  # fmt: skip
        super().__init__(env, settings, machine, acceptance, log, cost)
        kv, timer = KvCache(self.gpu, settings.prefix_cache), self._timer()
        asked = not getattr(policy.decide, "admits_all", False) or settings.admission == "before-upload"
        skips = settings.skip_passes and not cost
        decoding: Decoding = FastForward(timer, kv) if skips else DecodeBatch(timer, kv)
        self._scheduler = Scheduler(settings, kv, decoding, self.acceptance)
        admission = AdmissionController(
            policy, policy_name, self._scheduler, log, self._admit, self._give_up, self._screen
        )
        self._admission = admission if asked else None
        self._terms = Decision() if asked else admission.standing_terms(machine)
        self.ended = admission.ended if asked else None
        self.kv, self.longest_tokens = kv, kv.longest_tokens

        self._uploads_first = settings.admission == "after-upload"
        if not self._uploads_first:
            self._host_s = None  # the host starts on a prompt once it has come

        self._stops: Queue[Sequence] = Queue()  # by when each is to be given up
        self._alarm = Alarm(env, AFTER_ARRIVALS)
        self._run: Run | None = None
        self._due = NEVER  # nothing but passes needs attention before this
        self._loading = self._retiming = False
        self._epochs = EpochLog(log, self._scheduler, self._admission.pending if self._admission else ())
        log.streams, log.decides, log.predicts = True, asked, asked or bool(self._scheduler.screen)
        self.reads_predictions = log.predicts or self._scheduler.waiting.by_deadline
        env.process(self._serve())

    def _serve(self) -> Generator[simpy.Event, None, None]:
        scheduler, kv, alarm = self._scheduler, self._scheduler.kv, self._alarm
        now = busy_since = self.now
        fixed = 0  # of the passes since then
        while True:
            if now >= self._due:
                self._attend(now)
            run = scheduler.schedule(now, self._due)
            if now < kv.gpu.draft_ready < NEVER:
                self._loading, self._due = True, min(self._due, kv.gpu.draft_ready)
            if scheduler.changed:
                self._epochs.note(now)
            if not run:
                if now > busy_since:
                    self.gpu.ran(busy_since, now, fixed)
                yield alarm.sleep(self._due)
                now = busy_since = self.now
                fixed = 0
                continue

            self._run = run
            yield alarm.sleep(run.end)
            run, self._run = self._run, None
            if not run:  # lost to an outage
                now = self.now
                continue

            now, fixed = run.end, fixed + run.count * run.fixed
            for sequence in scheduler.apply(run):
                if sequence.cancelled or sequence.request.deadline != NEVER:
                    self._stops.remove(sequence.request.id)
                if self._admission:
                    self._admission.leave(sequence, now, finished=True)
                    self._due = min(self._due, self._admission.due)
                sequence.client.deliver(sequence)

    def _attend(self, now: int) -> None:
        """Between two passes: a new speed, a draft that has loaded, requests to stop, and the policy."""
        scheduler, admission = self._scheduler, self._admission
        if self._retiming:
            self._retiming = False
            scheduler.decoding.retime(self._timer())
        if self._loading and scheduler.kv.gpu.draft_ready <= now:
            self._loading = False
            scheduler.drafts.worth_settling = True
        while self._stops.first_rank() <= now:
            sequence = self._stops.first()
            if admission and sequence.state != PENDING:
                admission.notice(now)
            self._give_up(sequence, "abandoned" if sequence.cancelled else "deadline")
        if admission and admission.due <= now:
            admission.attend(now, self.machine)
        self._due = min(self._stops.first_rank(), admission.due if admission else NEVER)
        if now < scheduler.kv.gpu.draft_ready < self._due:
            self._due = scheduler.kv.gpu.draft_ready

    # What happens to it from outside.

    @property
    def load(self) -> int:
        return len(self._scheduler.running) + self._waiting()

    def cached_tokens(self, request: Request) -> int:
        if not (prefixes := self._scheduler.kv.prefixes):
            return 0
        if self._run:
            self._wake_by(self.now)
            self._scheduler.evict(self._run)
        return prefixes.find(request, False, request.input_tokens).tokens

    def verify(self, held: Held, answered: Verdict) -> bool:
        """The drafts that a verdict asked for have come. Returns whether they will be checked."""
        assert isinstance(held, Sequence)
        if wanted := self._scheduler.devices.receive(held, answered):
            self._wake_by(self.now)
        return wanted

    def close(self) -> None:
        self._epochs.close()
        self.log.deviceless = self._scheduler.devices.refusals
        if self._admission:
            self._admission.report_last(self.now, self.machine)

    def _hold(self, request: Request, predicted_tokens: int, token_times: list[Ints] | None) -> Sequence:
        sequence = Sequence(request, predicted_tokens, token_times)
        sequence.wanted, sequence.device_depth = self._terms.depth, self._terms.device_depth
        return sequence

    def _accept(self, held: Sequence) -> None:
        request, now = held.request, self.now
        held.received = now
        if request.prefix:
            self._scheduler.kv.expect_sharing()
        if request.deadline != NEVER and self.settings.on_deadline == "abort":
            self._stop_at(held, request.deadline)
        if self._admission:
            self._admission.add(held, now)
            self._attend_by(self._admission.due)
        else:
            self._admit(held, now)

    def _admit(self, sequence: Sequence, now: int) -> None:
        if self._uploads_first:
            self._join(sequence, now)
            return
        sequence.state, self._scheduler.uploading[sequence] = UPLOADING, None
        self.env.process(self._take_upload(sequence))

    def _take_upload(self, sequence: Sequence) -> Generator[simpy.Event, Reason, None]:
        if not (failure := (yield sequence.client.upload())):
            yield self.env.timeout(ticks(self.machine.host_s(sequence.request.input_tokens)))
        if sequence.state != UPLOADING:
            return
        if failure:
            self._drop(sequence, "failed", failure)
        else:
            del self._scheduler.uploading[sequence]
            sequence.received = self.now
            self._join(sequence, self.now)
        if self._admission:
            self._admission.notice(self.now)
            self._attend_by(self._admission.due)

    def _join(self, sequence: Sequence, now: int) -> None:
        waiting = self._scheduler.waiting
        waiting.join(sequence, now)
        if waiting.size > 1 and not waiting.by_deadline:
            return  # it is behind one that cannot join
        run = self._run
        if run and now > run.start and self.machine.plans_ahead and waiting.clock.obstacle == "compute":
            now = run.end_of_pass(now) + 1  # the next pass is planned already, so it can join only after that
        self._wake_by(now)

    def _cancel(self, held: Sequence) -> None:
        arriving = held.state == PENDING and not (self._admission and held.request.id in self._admission.pending)
        if held.state != GONE and not arriving:
            self._stops.remove(held.request.id)
            self._stop_at(held, self.now)

    def _stuck(self) -> int:
        waiting = self._scheduler.waiting
        return self._waiting() if waiting.size and waiting.clock.obstacle == "memory" else -1

    def _full(self, held: Sequence) -> bool:
        held.short_of_memory = self._stuck() >= self._most_waiting
        return super()._full(held)

    def _lose_all(self) -> None:
        now, run, scheduler = self.now, self._run, self._scheduler
        if run:
            run.cut(now)
            scheduler.lose(run, now)
            self._run = None
        pending = self._admission.pending if self._admission else ()
        for sequence in [*scheduler.running, *scheduler.waiting, *scheduler.uploading, *pending]:
            self._drop(sequence, "failed", "outage")
        if scheduler.kv.prefixes:
            scheduler.kv.prefixes.clear()
        self._alarm.move(now)

    def _retime(self) -> None:
        self._retiming = True
        self._attend_by(self.now)

    def _timer(self) -> StepTimer:
        return StepTimer(self.machine, self.gpu.plugin)

    def _stop_at(self, sequence: Sequence, time: int) -> None:
        self._stops.add(sequence.request.id, sequence, time)
        self._attend_by(max(time, self.now))

    def _attend_by(self, time: int) -> None:
        if time < self._due:
            self._due = time
            self._wake_by(time)

    def _wake_by(self, time: int) -> None:
        if self._run:
            self._run.cut(time)
            time = self._run.end
        self._alarm.ring_by(time)

    # Giving requests up.

    def _screen(self, sequence: Sequence) -> int | None:
        """Until when the head of the queue could start and be in time. If that is past, it is given up."""
        prompt, tokens = sequence.prompt_tokens, sequence.expected_tokens() - sequence.committed_tokens
        shape = prompt, self._scheduler.cached_tokens(sequence), tokens, sequence.request.predicted_acceptance
        first_s, rest_s = streamed_alone_s(self.machine.round(sequence.wanted), self.settings.max_batch_tokens, *shape)
        last_start = sequence.expected_deadline() - round((first_s + rest_s) * SECOND)
        if self.now <= (last_start := min(last_start, sequence.first_token_due() - round(first_s * SECOND))):
            return last_start
        self._give_up(sequence, "deadline")
        return None

    def _give_up(self, sequence: Sequence, reason: Reason) -> None:
        self._drop(sequence, "aborted" if sequence.started_in >= 0 else "rejected", reason)

    def _drop(self, sequence: Sequence, outcome: Outcome, reason: Reason) -> None:
        self._stops.remove(sequence.request.id)
        if self._admission:
            self._admission.leave(sequence, self.now)
        if sequence.state != PENDING:
            self._scheduler.remove(sequence, self.now)
        sequence.state = GONE
        sequence.drop(outcome, reason)

    def _waiting(self) -> int:
        return (
            self._scheduler.waiting.size
            + len(self._scheduler.uploading)
            + (len(self._admission.pending) if self._admission else 0)
        )
