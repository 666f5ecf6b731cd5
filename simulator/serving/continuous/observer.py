"""Builds what a continuous policy sees: predictions and what has happened, and never the truth."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from simulator.clock import NEVER, SECOND, ticks
from simulator.hardware.machine import Machine
from simulator.policies.api.sender import Ended
from simulator.policies.api.view import Job, View
from simulator.scenario.server import ServerSettings
from simulator.serving.continuous.scheduler import Scheduler
from simulator.serving.continuous.sequence import DECODING, GONE, PREFILLING, UPLOADING, WAITING, Sequence
from simulator.serving.on_demand import OnDemand

_LINK_FRESH = ticks(4.0)  # how long a downlink estimate is kept


@dataclass(slots=True)
class _Known:
    """What changes seldom of a sequence, and is kept between views."""

    fields: dict[str, Any]  # of its `Job`
    link_until: int = 0
    forecast_until: float = 0  # the count of tokens at which its predicted length changes


class Observer:
    def __init__(self, scheduler: Scheduler, settings: ServerSettings, sets_band: bool, keeps_views: bool) -> None:
        self._keeps_views = keeps_views
        self._scheduler, self._settings, self._sets_band = scheduler, settings, sets_band
        # Since the last view.
        self.arrived: list[Sequence] = []
        self.finished: list[Sequence] = []
        self.ended: list[Ended] = []
        self._known: dict[Sequence, _Known] = {}

    def forget(self, sequence: Sequence) -> None:
        """For one that has left. The `finished` are forgotten once a view has shown them."""
        self._known.pop(sequence, None)

    def view(self, now: int, machine: Machine, waiting: list[Sequence]) -> tuple[View, dict[int, Sequence]]:
        """With the sequences that it shows as waiting or running, by id."""
        scheduler, settings = self._scheduler, self._settings
        shown = [*waiting, *scheduler.running, *(scheduler.waiting if scheduler.waiting.size else ())]
        shown += scheduler.uploading
        running = OnDemand(shown[len(waiting) :], partial(self._job, now=now))
        ready = scheduler.kv.gpu.draft_ready
        view = View(
            now_s=now / SECOND,
            machine=machine,
            waiting=tuple([self._job(sequence, now) for sequence in waiting]),
            running=running[:] if self._keeps_views else running,
            arrived=tuple([self._job(sequence, now) for sequence in self.arrived]),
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
        # A frozen dataclass sets its fields one call at a time, which would be most of the cost of a view.
        job = object.__new__(Job)
        fields = job.__dict__
        fields.update(known.fields)
        fields["predicted_tokens"], fields["generated_tokens"], fields["prefill_tokens"] = predicted, generated, prefill
        fields["deadline_s"], fields["waited_s"] = left_s, (now - request.arrival) / SECOND
        fields["streamed_s"] = (now - sequence.first_token) / SECOND if generated else 0.0
        fields["draftable"] = request.input_tokens + length < scheduler.kv.longest_drafted
        fields["depth"] = sequence.wanted if state in (UPLOADING, WAITING) else sequence.depth
        fields["device_depth"] = sequence.device_depth if on_device else 0
        fields["accepted"], fields["refused"] = sequence.accepted, sequence.refused
        return job

    def _refresh(self, sequence: Sequence, known: _Known | None, generated: int, now: int) -> _Known:
        request, known = sequence.request, known or _Known(self._lasting_fields(sequence))
        if sequence.state == GONE:
            return known
        self._known[sequence], known.forecast_until = known, inf
        if request.forecast:
            tokens, known.fields["predicted_std"], known.forecast_until = request.forecast.given(generated)
            sequence.predicted_tokens = max(min(tokens, self._scheduler.kv.longest_tokens - request.input_tokens), 1)
        if known.link_until <= now:
            known.link_until = now + _LINK_FRESH
            if drafter := sequence.client.drafter:
                known.fields["round_trip_s"] = drafter.round_trip_s()
            tokens = max(sequence.predicted_tokens, generated + 1)
            known.fields["lag_s"], known.fields["download_s"] = sequence.client.estimate(tokens)
            unsent = sequence.state <= UPLOADING and self._settings.admission == "before-upload"
            known.fields.update(sequence.client.uplink()._asdict())
            known.fields["upload_delay_s"] = sequence.client.upload_delay_s() if unsent else 0.0
            if unsent:
                known.link_until = now  # its upload moves on between any two views
        return known

    def _lasting_fields(self, sequence: Sequence) -> dict[str, Any]:
        request, prefixes = sequence.request, self._scheduler.kv.prefixes
        return sequence.client.sender() | {
            "id": request.id,
            "input_tokens": request.input_tokens,
            "acceptance": request.predicted_acceptance,
            "deadline_per_token_s": request.deadline_per_token / SECOND,
            "lag_s": 0.0,
            "download_s": 0.0,
            "evicted_tokens": prefixes.lately_evicted(request) if prefixes else 0,
        }
