"""How long a server should take over one more request, from what a router can know."""

from math import exp, log

from simulator.clock import NEVER, SECOND
from simulator.hardware.machine import Machine
from simulator.request import Request, Service
from simulator.scenario.server import ServerSettings

_LEARNING = 0.05  # the weight of each request that ends
_MEMORY_S = 20.0  # a server that is sent nothing for a few times this long is trusted again
_MISSED = 1.5  # one that was given up for its deadline counts as taking this much longer than it had


class Forecast:
    """A fluid model of the server's batch, times a factor that is learnt from the requests that have ended.

    The factor takes up what the model leaves out: speculation, padding, waiting for a batch, and throttling.
    """

    def __init__(self, machine: Machine, settings: ServerSettings, learns: bool = True) -> None:
        self._learns = learns
        self._cost, self._most = machine.target.cost, settings.max_sequences
        self._longest = machine.longest_tokens(False)
        self._room_bytes, self._sequence_bytes = machine.kv_room_bytes(False), machine.target.sequence_bytes
        self._held: dict[int, tuple[int, int, int, float]] = {}  # when sent, its two lengths, and the model's time
        self.load = 0  # the requests that were sent here and are not done, those still on their way included
        self._inputs = self._outputs = 0
        self._log_factor, self._learnt = 0.0, 0

    def expected_s(self, request: Request, now: int) -> float:
        if request.input_tokens + request.predicted_tokens > self._longest:
            return float("inf")
        return self._modelled_s(request) * exp(self._faded(now))

    def prefill_s(self, request: Request, cached_tokens: int) -> float:
        return self._cost.prefill_s(float(request.input_tokens - cached_tokens), cached_tokens)

    def add(self, request: Request, now: int) -> None:
        modelled_s = self._modelled_s(request) if self._learns else 0.0
        self._held[request.id] = now, request.input_tokens, request.predicted_tokens, modelled_s
        self.load += 1
        self._inputs += request.input_tokens
        self._outputs += request.predicted_tokens

    def remove(self, service: Service, now: int, finished: bool, missed: bool) -> None:
        request = service.request
        sent, inputs, outputs, modelled_s = self._held.pop(request.id)
        self.load -= 1
        self._inputs -= inputs
        self._outputs -= outputs
        if not modelled_s:
            return
        if missed and request.deadline != NEVER:
            took_s = max(_MISSED * (service.expected_deadline() - sent) / SECOND, modelled_s)
        else:
            took_s = (now - sent) / SECOND if finished else 0.0
        if took_s:
            factor = self._faded(now)
            self._log_factor, self._learnt = factor + _LEARNING * (log(took_s / modelled_s) - factor), now

    def _faded(self, now: int) -> float:
        return self._log_factor * exp((self._learnt - now) / SECOND / _MEMORY_S)

    def _modelled_s(self, request: Request) -> float:
        cost, count = self._cost, self.load + 1
        inputs, outputs = (
            (self._inputs + request.input_tokens) / count,
            (self._outputs + request.predicted_tokens) / count,
        )
        context = inputs + outputs / 2
        running = max(min(count, self._most, self._room_bytes / self._sequence_bytes(context)), 1.0)
        # Each of the others is replaced once in `outputs` passes, and its successor's prefill delays everyone.
        pass_s = cost.batch_s(running, running) + cost.decode_s(running, running * context)
        pass_s += (running - 1) * cost.prefill_s(inputs) / outputs
        waited_passes = (count - running) / running * outputs
        return cost.prefill_s(float(request.input_tokens)) + (waited_passes + request.predicted_tokens) * pass_s
