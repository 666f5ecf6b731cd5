"""Decides what is in each pass, under a token budget and the KV memory, and applies what it yields. It has no clock."""

from collections.abc import Callable

from simulator.clock import NEVER, check_life
from simulator.hardware.engines import ENGINES
from simulator.request import DECODE, PREEMPTED, PREFILL
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.blame import Obstacle
from simulator.serving.continuous.decoding import Decoding, decode
from simulator.serving.continuous.device_rounds import DeviceRounds
from simulator.serving.continuous.drafts import DraftController
from simulator.serving.continuous.gaps import GapMeter
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.runs import Run
from simulator.serving.continuous.sequence import (
    AWAY,
    DECODING,
    GONE,
    PREFILLING,
    UPLOADING,
    WAITING,
    Chunk,
    Chunks,
    Sequence,
)
from simulator.serving.continuous.waiting import WaitingQueue

_BITS = 40
_WHOLE = 1 << _BITS  # shares of a pass are whole parts of this, so that they add up exactly


class Scheduler:
    """`schedule` plans the next run of passes, and `apply` carries it out."""

    def __init__(self, settings: ServerSettings, kv: KvCache, decoding: Decoding, acceptance: Acceptance) -> None:
        self.kv, self.decoding, self.waiting = kv, decoding, WaitingQueue()
        self.running: dict[Sequence, None] = {}  # in order of admission
        self.uploading: dict[Sequence, None] = {}  # admitted, and their prompts are on the way
        self.joined = 0  # the requests that have started
        self.changed = False  # its members, their modes or the memory have, since whoever watches cleared this
        self.decoding_bytes = 0.0  # the KV of the decoding batch, in the first pass of the run last scheduled
        # What the policy has asked for. `screen` gives the last start of the queue's head, or turns it away.
        self.prefill_tokens = settings.max_batch_tokens
        self.screen: Callable[[Sequence], int | None] | None = None

        self._plans_ahead = kv.gpu.machine.plans_ahead
        self._previous: Run | None = None
        self._settings, self._engine = settings, ENGINES[settings.engine]
        self._sits_out = False  # the decoding batch is not in the pass in flight, as its engine prefills first
        self._gaps = GapMeter()
        self._prefilling: list[Sequence] = []
        self._chunks: list[Chunk] = []  # the prefill in the pass in flight
        self._token_time = 0  # the GPU time so far of one token in every pass, times _WHOLE
        self.drafts = DraftController(settings, kv, decoding, acceptance, self.running, self._prefilling, self._changed)
        self.devices = DeviceRounds(kv, acceptance, settings.max_batch_tokens)

    def schedule(self, now: int, horizon: int) -> Run | None:
        """The next passes, up to the one in flight at `horizon`; None if there is nothing to run."""
        decoding, drafts, devices = self.decoding, self.drafts, self.devices
        if drafts.worth_settling:
            drafts.settle(now)
            horizon = min(horizon, self.kv.gpu.draft_ready if self.kv.gpu.draft_ready > now else NEVER)
        self.decoding_bytes = decoding.needed_bytes()
        preempted = self.decoding_bytes > self.kv.room_bytes and self._make_room(now)
        if not (self.waiting.size or self._prefilling or devices.ready or drafts.behind):
            return decoding.passes_until(now, now if self._gaps.stalled else horizon) if decoding.size else None

        budget = self._settings.max_batch_tokens - decoding.width * self._engine.mixes_prefill
        if devices.ready:
            budget -= devices.schedule(budget)
        if self.prefill_tokens < budget and (self.prefill_tokens or decoding.size):
            budget = self.prefill_tokens
        for sequence in self._prefilling:
            budget -= self._add_chunk(sequence, budget)
        if self.waiting.size and not preempted:
            horizon = self._admit(now, horizon, budget)

        if drafts.behind:
            drafts.behind = [sequence for sequence in drafts.behind if sequence.depth and sequence.state == DECODING]
        if self._chunks or drafts.behind or devices.checks:
            for_draft = drafts.chunks(self._chunks) if self.kv.gpu.draft_ready < NEVER else []
            chunks = Chunks(self._chunks, for_draft, devices.checks)
            self._sits_out = bool(self._chunks) and not self._engine.mixes_prefill
            return decoding.pass_without(now, chunks) if self._sits_out else decoding.one_pass(now, chunks)
        if decoding.size:
            return decoding.passes_until(now, now if preempted or self._gaps.stalled else horizon)
        # Only a preemption that emptied the batch can leave the queue waiting with nothing to run.
        return self.schedule(now, horizon) if preempted else None

    def apply(self, run: Run) -> list[Sequence]:
        """Returns the sequences that are complete, and have left."""
        if self.kv.prefixes:
            self.evict(run)
        time, gaps, self._previous = run.end - run.start, self._gaps, run
        if self._sits_out:
            gaps.stall(run.start)
        elif gaps.stalled:
            gaps.go_on(run.end)
        elif (longest := run.longest() if run.count > 1 else time) > gaps.latest:
            gaps.latest = longest
        if self._chunks or self.devices.checks:
            self._charge(time)
            done = self.decoding.sit_out(run) if self._sits_out else self.decoding.advance(run)
            self._sits_out = False
            if self.devices.checks:
                done += self.devices.apply(run.end, time)
            self._prefill(run.end, done)
        else:
            self._token_time += time * (_WHOLE // self.decoding.size)
            done = self.decoding.advance(run)
        for sequence in done:
            self.remove(sequence, run.end)
        return done

    def lose(self, run: Run, now: int) -> None:
        """Applies a run but for its last pass, which an outage has cut short."""
        run.keep(run.count - 1)
        self._charge(now - run.start)
        self.decoding.advance(run)
        self._chunks, self.devices.checks, self._sits_out = [], [], False

    def remove(self, sequence: Sequence, now: int) -> None:
        if sequence.token_times is not None:
            check_life(now - sequence.request.arrival)
        if sequence.state == UPLOADING:
            del self.uploading[sequence]
        elif sequence.state == WAITING:
            self.waiting.forget(sequence, now)
            self.kv.stop_expecting(sequence)
        else:
            if sequence.state == DECODING:
                self.decoding.remove(sequence)
                self._gaps.leave(sequence)
                sequence.gpu_time += self._token_time >> _BITS
            elif sequence.state == AWAY:
                self.devices.remove(sequence)
            else:
                self._end_prefill(sequence)
            if self.kv.prefixes:
                self._leave_cached(sequence)
            del self.running[sequence]
            self.drafts.worth_settling |= self.drafts.unsettled
        sequence.state, sequence.depth = GONE, 0
        self.changed = True

    def free_bytes(self) -> float:
        return self.kv.room_bytes - self.decoding.needed_bytes()

    def evict(self, run: Run | None) -> None:
        """Cached prefixes give way to the KV in use: that of the last pass of `run`, or else of the next."""
        if prefixes := self.kv.prefixes:
            prefixes.evict(self.kv.room_bytes - self.decoding.last_needed_bytes(run) if run else self.free_bytes())

    def cached_tokens(self, sequence: Sequence) -> int:
        """How much of its prompt would need no prefill, were it to start now."""
        prefixes, given = self.kv.prefixes, sequence.given_cached_tokens
        return max(prefixes.find(sequence.request, False, sequence.prompt_tokens).tokens, given) if prefixes else given

    def _changed(self) -> None:
        self.changed = True

    def _charge(self, time: int) -> None:
        """Shares GPU time out by tokens, of which a decoding sequence counts as one."""
        chunks, tokens = self._chunks + self.devices.checks, 0 if self._sits_out else self.decoding.size
        for chunk in chunks:
            tokens += chunk[1]
        token_time = time * (_WHOLE // tokens)
        self._token_time += 0 if self._sits_out else token_time
        for sequence, new, _ in chunks:
            sequence.gpu_time += new * token_time >> _BITS

    # Joining and leaving.

    def _admit(self, now: int, horizon: int, budget: int) -> int:
        """Returns the horizon, brought forward to when a head that is held up must be screened again."""
        waiting, kv, free_bytes = self.waiting, self.kv, self.kv.room_bytes - self.decoding_bytes
        obstacle: Obstacle = "compute"
        planned = self._planned(now)
        while waiting.size and budget > 0 and len(self.running) < self._settings.max_sequences:
            if kv.prefixes:
                kv.prefixes.evict(free_bytes)
            sequence = waiting.head()
            if sequence.received > planned:
                if self.decoding.size or self._chunks or self.devices.checks:
                    horizon = now
                    break
                planned = now  # there was nothing to plan then
            if self.screen:
                if (last_start := self.screen(sequence)) is None:
                    continue
                horizon = min(horizon, now if kv.prefixes else last_start)  # any pass may evict its prefix
            spare = self.drafts.spare_width()
            if spare < 1:
                break
            if sequence.device_depth and sequence.started_in < 0:
                self.devices.choose_mode(sequence)
            depth = min(self.drafts.possible_depth(sequence, now), spare - 1) if sequence.wanted else 0
            size_bytes = needed = kv.bytes_for(prompt := sequence.prompt_tokens, depth > 0)
            if kv.prefixes:
                for draft in (False, True)[: 1 + (depth > 0)]:
                    needed -= kv.prefixes.find(sequence.request, draft, prompt).saved_bytes
            if not self._engine.preempts and self.running and self._may_run_out(sequence, depth, size_bytes - needed):
                obstacle = "memory"
                break
            if needed > free_bytes:
                if depth or not self.drafts.unload_for(needed - free_bytes):
                    obstacle = "memory"
                    break
                free_bytes = self.free_bytes()
            waiting.pop(now)
            free_bytes -= needed
            kv.reserve(sequence, size_bytes)
            self._start(sequence, depth, now)
            budget -= self._add_chunk(sequence, budget)
        if obstacle != waiting.clock.obstacle:
            waiting.clock.switch(obstacle, now)
        return horizon

    def _planned(self, now: int) -> int:
        """When the pass that starts now was planned. An engine that plans ahead did so as the one before it began."""
        previous = self._previous
        return now - previous.last() if self._plans_ahead and previous and previous.end == now else now

    def _may_run_out(self, new: Sequence, depth: int, saved_bytes: float) -> bool:
        """Whether KV would, were every sequence at its full length. Clients are taken to ask for just that length."""
        lengths = [(each.request, each.depth) for each in self.running] + [(new.request, depth)]
        most_bytes = sum(
            self.kv.bytes_for(each.input_tokens + each.output_tokens, depth > 0, depth) for each, depth in lengths
        )
        return most_bytes - saved_bytes > self.kv.unreserved_bytes

    def _start(self, sequence: Sequence, depth: int, now: int) -> None:
        sequence.state, sequence.depth = PREFILLING, depth
        if self.kv.prefixes or sequence.request.cached_tokens:
            sequence.computed = self.kv.reuse(sequence, False)
        else:
            sequence.computed = 0
        if depth:
            self.drafts.start_drafting(sequence)
        if self.kv.prefixes:
            self.kv.stop_expecting(sequence)
        self.drafts.unsettled |= depth != sequence.wanted
        self._prefilling.append(sequence)
        self.running[sequence] = None
        self.changed = True
        if sequence.started_in < 0:
            self.joined += 1
            sequence.started_in, sequence.cached_tokens = self.decoding.passes, sequence.computed
        if not sequence.committed_tokens:
            sequence.request.enter(PREFILL, now)

    def _add_chunk(self, sequence: Sequence, budget: int) -> int:
        """A prompt that the budget does not reach sits the pass out."""
        if (tokens := sequence.prompt_tokens - sequence.computed) > budget:
            tokens = budget
        if tokens:
            self._chunks.append((sequence, tokens, sequence.computed))
        return tokens

    def _prefill(self, now: int, done: list[Sequence]) -> None:
        """Applies a pass's chunks, and adds the sequences that they complete to `done`."""
        for sequence, new, _ in self._chunks:
            sequence.computed += new
            if self.kv.prefixes:
                self._publish(sequence)
            if sequence.computed == sequence.prompt_tokens and self._first_token(sequence, now):
                done.append(sequence)
        self._chunks = []

    def _first_token(self, sequence: Sequence, now: int) -> bool:
        """A prompt's last chunk yields a token. Returns whether that completes the request."""
        sequence.request.enter(DECODE, now)
        if sequence.first_token == NEVER:
            sequence.first_token = now
        else:
            self._gaps.resume(sequence, now)
        done = decode(sequence, 0, now)
        if done and not sequence.on_device:
            return True
        self._end_prefill(sequence)
        if sequence.on_device:
            self.devices.answer(sequence, now)
            return done
        sequence.state = DECODING
        sequence.gpu_time -= self._token_time >> _BITS
        self.decoding.add(sequence)
        self._gaps.join(sequence, now)
        return False

    def _end_prefill(self, sequence: Sequence) -> None:
        self._prefilling.remove(sequence)
        self.kv.release(sequence)

    def _make_room(self, now: int) -> bool:
        """Frees KV for the next pass. Returns whether a sequence had to be preempted."""
        preempted = False
        while (free_bytes := self.free_bytes()) < 0 and not self.drafts.unload_for(-free_bytes):
            sequence = next(reversed(self.running))
            self.kv.expect_back(sequence)
            last_token = self._gaps.last_token(sequence, now)
            self.remove(sequence, now)
            self._gaps.pause(sequence, last_token)
            sequence.request.enter(PREEMPTED, now)
            self.waiting.join(sequence, now, first=True)
            self.waiting.clock.switch("memory", now)
            preempted = True
        self.decoding_bytes = self.decoding.needed_bytes()
        return preempted

    # Shared prefixes.

    def _publish(self, sequence: Sequence) -> None:
        self.kv.share(sequence, False, sequence.computed)
        if sequence.depth:
            self.kv.share(sequence, True, sequence.draft_computed)

    def _leave_cached(self, sequence: Sequence) -> None:
        """Its output's KV joins its prompt's, for a later turn or for its own return."""
        if sequence.state != PREFILLING:
            sequence.computed = sequence.prompt_tokens - 1
            if sequence not in self.drafts.behind:
                sequence.draft_computed = sequence.computed
        self._publish(sequence)
        for draft in (False, True):
            self.kv.share(sequence, draft, 0)
