"""Builds what a continuous policy sees: predictions and what has happened, and never the truth."""

from dataclasses import dataclass
from itertools import filterfalse
from math import inf
from typing import Any

from simulator.clock import NEVER, SECOND, ticks
from simulator.hardware.machine import Machine
from simulator.policies.api.sender import Ended
from simulator.policies.api.view import Job, View
from simulator.scenario.server import ServerSettings
from simulator.serving.continuous.scheduler import Scheduler
from simulator.serving.continuous.sequence import DECODING, GONE, PREFILLING, UPLOADING, WAITING, Sequence

_LINK_FRESH = ticks(4.0)  # how long a downlink estimate is kept, beyond the staleness that the policy allows


@dataclass(slots=True)
class _Known:
    """What changes seldom of a sequence, and is kept between views."""

    sender: dict[str, Any]
    link_until: int = 0
    lag_s: float = 0.0
    download_s: float = 0.0
    forecast_until: float = 0  # the count of tokens at which its predicted length changes


class Observer:
    def __init__(self, scheduler: Scheduler, settings: ServerSettings, sets_band: bool) -> None:
        self._scheduler, self._settings, self._sets_band = scheduler, settings, sets_band
        # Since the last view.
        self.arrived: list[Sequence] = []
        self.finished: list[Sequence] = []
        self.ended: list[Ended] = []
        self._known: dict[Sequence, _Known] = {}
        self.stale = 0  # how old the policy lets its jobs be
        self.fresh = True  # the last view was
        self._jobs: dict[Sequence, Job] = {}
        self._since = 0  # when the oldest of them was made
        self._machine: Machine | None = None  # and on what

    def forget(self, sequence: Sequence) -> None:
        """For one that has left. The `finished` are forgotten once a view has shown them."""
        self._known.pop(sequence, None)

    def view(self, now: int, machine: Machine, waiting: list[Sequence]) -> tuple[View, dict[int, Sequence]]:
        """With the sequences that it shows as waiting or running, by id."""
        scheduler, settings = self._scheduler, self._settings
        shown = [*waiting, *scheduler.running, *(scheduler.waiting if scheduler.waiting.size else ())]
        shown += scheduler.uploading
        self.fresh = now >= self._since + self.stale or machine is not self._machine
        if self.fresh:
            self._since, self._jobs, self._machine = now, {}, machine
        made = self._jobs
        for sequence in filterfalse(made.__contains__, shown + self.arrived):
            made[sequence] = self._job(sequence, now)
        jobs = tuple(map(made.__getitem__, shown))
        ready = scheduler.kv.gpu.draft_ready
        view = View(
            now_s=now / SECOND,
            machine=machine,
            waiting=jobs[: len(waiting)],
            running=jobs[len(waiting) :],
            arrived=tuple(map(made.__getitem__, self.arrived)),
            finished=tuple([self._job(sequence, now) for sequence in self.finished]),
            free_bytes=max(scheduler.free_bytes(), 0),
            draft_loaded=ready < NEVER,
            draft_ready_s=max(ready - now, 0) / SECOND if ready < NEVER else settings.draft_load_s,
            draft_tokens=settings.draft_tokens,
            epoch_s=settings.epoch_s,
            max_batch_tokens=settings.max_batch_tokens,
            max_sequences=settings.max_sequences,
            ended=tuple(self.ended),
            sets_band=self._sets_band,
            fresh=self.fresh,
        )
        for sequence in self.finished:
            self.forget(sequence)
        for news in (self.arrived, self.finished, self.ended):
            news.clear()
        return view, {sequence.request.id: sequence for sequence in shown}

    def _job(self, sequence: Sequence, now: int) -> Job:
        request, state, scheduler = sequence.request, sequence.state, self._scheduler
        generated, prefill = sequence.committed_tokens, 0
        if state == DECODING:
            generated = scheduler.decoding.generated(sequence)
        elif state < DECODING:
            computed = sequence.computed if state == PREFILLING else scheduler.cached_tokens(sequence)
            prefill = sequence.prompt_tokens - computed
        known = self._known.get(sequence)
        if known is None or ((known.link_until <= now or known.forecast_until <= generated) and state != GONE):
            known = self._refresh(sequence, known, generated, now)
        predicted = sequence.predicted_tokens
        length = predicted if predicted > generated else generated
        deadline, per_token = request.deadline, request.deadline_per_token
        left_s = inf if deadline == NEVER else (deadline - now + per_token * (length - request.output_tokens)) / SECOND
        on_device = sequence.on_device or sequence.started_in < 0
        return Job(
            id=request.id,
            input_tokens=request.input_tokens,
            predicted_tokens=predicted,
            generated_tokens=generated,
            prefill_tokens=prefill,
            acceptance=request.predicted_acceptance,
            deadline_s=left_s,
            deadline_per_token_s=per_token / SECOND,
            lag_s=known.lag_s,
            download_s=known.download_s,
            draftable=request.input_tokens + length < scheduler.kv.longest_drafted,
            depth=sequence.wanted if state in (UPLOADING, WAITING) else sequence.depth,
            accepted=sequence.accepted,
            refused=sequence.refused,
            device_depth=sequence.device_depth if on_device else 0,
            streamed_s=(now - sequence.first_token) / SECOND if generated else 0.0,
            waited_s=(now - request.arrival) / SECOND,
            **known.sender,
        )

    def _refresh(self, sequence: Sequence, known: _Known | None, generated: int, now: int) -> _Known:
        request, known = sequence.request, known or _Known(sequence.client.sender())
        if sequence.state == GONE:
            return known
        self._known[sequence], known.forecast_until = known, inf
        if request.forecast:
            tokens, known.sender["predicted_std"], known.forecast_until = request.forecast.given(generated)
            sequence.predicted_tokens = max(min(tokens, self._scheduler.kv.longest_tokens - request.input_tokens), 1)
        if known.link_until <= now:
            known.link_until = now + _LINK_FRESH + self.stale
            if drafter := sequence.client.drafter:
                known.sender["round_trip_s"] = drafter.round_trip_s()
            known.lag_s, known.download_s = sequence.client.estimate(max(sequence.predicted_tokens, generated + 1))
            unsent = sequence.state <= UPLOADING and self._settings.admission == "before-upload"
            known.sender.update(sequence.client.uplink()._asdict())
            known.sender["upload_delay_s"] = sequence.client.upload_delay_s() if unsent else 0.0
            if unsent:
                known.link_until = now  # its upload moves on between any two views
        return known
