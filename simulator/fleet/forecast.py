"""How each replica should serve one more request, from what a router can know.

A fluid model of its batch is scaled by factors that are learnt from the requests that have ended. They take up what
the model leaves out: speculation, padding, waiting for a batch, and throttling.
"""

from collections import OrderedDict
from collections.abc import Sequence
from math import exp, log
from typing import Any, NamedTuple

import numpy as np

from simulator.clock import NEVER, SECOND
from simulator.hardware.cost import Amount
from simulator.hardware.machine import Machine
from simulator.request import PREFILL, Floats, Ints, Reason, Request, Service
from simulator.serving.base import Server

_LEARNING = 0.05  # the weight of each request that ends
_MEMORY_S = 20.0  # a server that is sent nothing for a few times this long is trusted again
_MISSED = 1.5  # one that was given up for its deadline counts as taking this much longer than it had


class FluidBatch(NamedTuple):
    """What a request meets among others that are all alike."""

    pass_s: float  # of a pass that prefills nothing, without this request's own work
    prefills_s: float  # what the others' prefills add to the mean pass
    waited_passes: float  # for a place in the batch

    @classmethod
    def of(
        cls, machine: Machine, most: int, others: float, inputs: float, outputs: float, prefill_s: float
    ) -> "FluidBatch":
        """The lengths and `prefill_s` are the others' means."""
        cost, context = machine.target.cost, inputs + outputs / 2
        fitting = machine.kv_room_bytes(False) / max(machine.target.sequence_bytes(context), 1)
        mates = max(min(others + 1, most, fitting) - 1, 0.0)
        pass_s = cost.batch_s(mates + 1, mates + 1) + cost.decode_s(mates, mates * context)
        # Each of the others is replaced once in `outputs` passes, and its successor's prefill delays everyone.
        return cls(float(pass_s), mates * prefill_s / outputs, (others - mates) / (mates + 1) * outputs)


class Times(NamedTuple):
    """Expected of a request at each of some replicas, from when it reaches them."""

    first_token_s: Floats
    token_s: Floats  # the mean time for each later token
    gap_s: Floats  # the longest
    total_s: Floats


class _Sent(NamedTuple):
    time: int
    inputs: int
    outputs: int
    prefill_s: float
    first_token_s: float  # as modelled, or 0 if nothing is learnt
    total_s: float


class Forecast:
    """One replica's. Its `row` is what `Forecasts` works on."""

    def __init__(self, server: Server[Any]) -> None:
        self.machine, self._settings, self._streams = server.log.machine, server.settings, server.log.streams
        self._held: dict[int, _Sent] = {}
        self._inputs, self._outputs, self._prefill_s = 0, 0, 0.0  # summed over those
        self.unanswered: OrderedDict[Request, float] = OrderedDict()  # the time that each one's prefill should take
        self._unanswered_s = 0.0
        self._log_factors, self._learnt_s = [0.0, 0.0], 0.0  # on the first token's time, and on the whole
        self._pass_s = 0.0

    def row(self) -> tuple[float, ...]:
        machine, others, count = self.machine, len(self._held), max(len(self._held), 1)
        inputs, outputs, prefill_s = self._inputs / count, max(self._outputs / count, 1), self._prefill_s / count
        batch = FluidBatch.of(machine, self._settings.max_sequences, others, inputs, outputs, prefill_s)
        chunk_s = min(prefill_s, machine.target.cost.prefill_s(float(self._settings.max_batch_tokens)))
        self._pass_s = batch.pass_s
        return *batch, chunk_s, *self._log_factors, self._learnt_s, self._streams, *self._prefills_ahead()

    def _prefills_ahead(self) -> tuple[float, float, float]:
        """Of those that have had no token yet, which a router sees from their streams.

        Returns their prefills' time, and for the first, when it began, if it has, and how long it should take.
        """
        while self.unanswered:
            first, own_s = next(iter(self.unanswered.items()))
            if first.stage <= PREFILL:
                return self._unanswered_s, first.since / SECOND, own_s * (first.stage == PREFILL)
            self._unanswered_s -= self.unanswered.pop(first)
        self._unanswered_s = 0.0
        return 0.0, 0.0, 0.0

    def add(self, request: Request, now: int, cached: int, modelled_s: tuple[float, float]) -> None:
        new = request.input_tokens - cached
        prefill_s = self.machine.target.cost.prefill_s(float(new), cached)
        self._held[request.id] = _Sent(now, request.input_tokens, request.predicted_tokens, prefill_s, *modelled_s)
        self._inputs += request.input_tokens
        self._outputs += request.predicted_tokens
        self._prefill_s += prefill_s
        self.unanswered[request] = prefill_s + new / self._settings.max_batch_tokens * self._pass_s
        self._unanswered_s += self.unanswered[request]

    def remove(self, service: Service, now: int, reason: Reason) -> None:
        sent = self._held.pop(service.request.id)
        self._inputs -= sent.inputs
        self._outputs -= sent.outputs
        self._prefill_s = self._prefill_s - sent.prefill_s if self._held else 0.0
        self._unanswered_s -= self.unanswered.pop(service.request, 0.0)
        if not sent.total_s:
            return
        if reason in ("deadline", "policy", "abandoned") and service.request.deadline != NEVER:
            took_s = max(_MISSED * (service.expected_deadline() - sent.time) / SECOND, sent.total_s)
        else:
            took_s = 0.0 if reason else (now - sent.time) / SECOND
        if not took_s:
            return
        first_s = (min(service.first_token, now) - sent.time) / SECOND or sent.first_token_s
        fade = exp((self._learnt_s - now / SECOND) / _MEMORY_S)
        errors = log(first_s / sent.first_token_s), log(took_s / sent.total_s)
        self._log_factors = [
            factor * fade * (1 - _LEARNING) + error * _LEARNING
            for factor, error in zip(self._log_factors, errors, strict=True)
        ]
        self._learnt_s = now / SECOND


class Forecasts:
    """Every replica's, by its number. They are worked out together, so that a request costs little more for each."""

    def __init__(self) -> None:
        self.each: list[Forecast] = []
        self.stale: set[int] = set()  # whose rows have changed
        self._next_up: dict[int, tuple[Request, int]] = {}  # each one's first unanswered request, and its stage
        self._rows = np.empty((0, 0))

    def extend(self, servers: Sequence[Server[Any]]) -> None:
        self.stale.update(range(len(self.each), len(servers)))
        self.each += map(Forecast, servers[len(self.each) :])

    def times(
        self, numbers: Ints | int, now: int, prefill_s: Amount, own_s: Amount, outputs: int, learnt: bool = True
    ) -> Times:
        """For a request that needs `prefill_s` on each, and then `own_s` of work in each pass."""
        self._refresh()
        columns, now_s = self._rows[numbers].T, now / SECOND
        pass_s, prefills_s, waited_passes, chunk_s, *log_factors, learnt_s, streams, ahead_s, since_s, first_s = columns
        ahead_s = ahead_s - np.minimum(now_s - since_s, first_s)
        pass_s = pass_s + own_s
        token_s = pass_s + prefills_s
        # It waits for the prefills ahead of it, and those that come meanwhile fill part of its own last pass. Or else
        # it waits for a place in the batch, by when they are done.
        first_s = np.maximum(ahead_s + np.minimum(ahead_s, chunk_s) / 2, waited_passes * token_s) + prefill_s + pass_s
        total_s = first_s + (outputs - 1) * token_s
        if not learnt:
            return Times(first_s, token_s, pass_s + chunk_s, total_s)
        on_first, on_all = np.exp(np.multiply(log_factors, np.exp((learnt_s - now_s) / _MEMORY_S)))
        total_s, on_later = total_s * on_all, on_all * streams  # a static batch releases all its tokens at its end
        first_s = np.where(streams, first_s * on_first, total_s)
        return Times(first_s, token_s * on_later, (pass_s + chunk_s) * on_later, total_s)

    def _refresh(self) -> None:
        self.stale.update([number for number, (first, stage) in self._next_up.items() if first.stage != stage])
        for number in self.stale:
            forecast = self.each[number]
            row = forecast.row()
            if number >= len(self._rows):
                self._rows = np.resize(self._rows, (2 * len(self.each), len(row)))
            self._rows[number] = row
            self._next_up.pop(number, None)
            if first := next(iter(forecast.unanswered), None):
                self._next_up[number] = first, first.stage
        self.stale.clear()
