"""What a controller is told of each server: its load over time, and how much load its requests' limits allow."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from simulator.clock import NEVER, SECOND
from simulator.fleet.forecast import FluidBatch
from simulator.policies.api.sender import Ended
from simulator.request import Service
from simulator.results.records import ServerLog

_FORGETTING = 0.002  # the weight of each request in its class's means
_SLACK_USED = 1 / 3  # the mean request may use this much of its slack; the rest is for those that are unlucky


@dataclass(slots=True)
class _Means:
    """Of one class's requests that a server has lately finished."""

    count: int = 0
    inputs: float = 0.0
    cached: float = 0.0
    outputs: float = 0.0
    allowed_s: float = 0.0  # by their deadlines


class Meter:
    """One pool's. `classes` has each class's limits."""

    def __init__(self, classes: Sequence[dict[str, Any]]) -> None:
        self._classes, self._means = classes, dict[int, _Means]()
        self.load = 0
        self.arrivals = 0  # since it was last read
        self.ended: list[Ended] = []
        self._area = self._counted_to = self._read_at = 0  # of the load, in request-ticks

    def note(self, now: int, service: Service | None) -> None:
        """A request comes, or with its `service` it goes."""
        self._area += self.load * (now - self._counted_to)
        self._counted_to = now
        if service is None:
            self.load += 1
            self.arrivals += 1
            return
        self.load -= 1
        request = service.request
        if service.committed_tokens == request.output_tokens:
            means = self._means.get(request.group) or self._means.setdefault(request.group, _Means())
            means.count += 1
            weight = max(1 / means.count, _FORGETTING)
            means.inputs += weight * (request.input_tokens - means.inputs)
            means.cached += weight * (service.cached_tokens - means.cached)
            means.outputs += weight * (request.output_tokens - means.outputs)
            allowed = request.deadline - request.arrival if request.deadline < NEVER else NEVER
            means.allowed_s += weight * (allowed / SECOND - means.allowed_s)

    def read(self, now: int) -> tuple[float, int, tuple[Ended, ...]]:
        """The mean load, the arrivals and the ends since the last reading."""
        area = self._area + self.load * (now - self._counted_to)
        reading = area / (now - self._read_at) if now > self._read_at else self.load, self.arrivals, tuple(self.ended)
        self._area, self._counted_to, self._read_at, self.arrivals, self.ended = 0, now, now, 0, []
        return reading

    def load_limit(self, log: ServerLog) -> int:
        """The most requests at once at which such a replica keeps every class's limits, with slack to spare."""
        machine, most, cost = log.machine, log.settings.max_sequences, log.machine.target.cost
        if not (total := sum(means.count for means in self._means.values())):
            return most
        prefills_s = {group: cost.prefill_s(own.inputs - own.cached, own.cached) for group, own in self._means.items()}
        inputs = sum(own.count * own.inputs for own in self._means.values()) / total
        outputs = sum(own.count * own.outputs for own in self._means.values()) / total
        prefill_s = sum(own.count * prefills_s[group] for group, own in self._means.items()) / total

        def times_s(others: int) -> list[float]:
            """For each class in turn: its whole time, its first token's and a later token's."""
            batch = FluidBatch.of(machine, most, others, inputs, outputs, prefill_s)
            token_s = batch.pass_s + batch.prefills_s
            # The queue for prefill is an M/M/1 whose utilisation is the prefills' share of the time.
            waited_s = inf if batch.waited_passes else prefill_s * batch.prefills_s / max(batch.pass_s, 1e-9)
            firsts_s = {group: waited_s + own_s + batch.pass_s for group, own_s in prefills_s.items()}
            return [
                time_s
                for group, first_s in firsts_s.items()
                for time_s in (first_s + self._means[group].outputs * token_s, first_s, token_s)
            ]

        limits_s = []
        for group, own in self._means.items():
            kind = self._classes[group]
            limits_s += [min(own.allowed_s, kind["timeout_s"]), kind["ttft_limit_s"]]
            limits_s.append(min(kind["tpot_limit_s"], kind["itl_limit_s"]))
        # No number of replicas would keep a limit that a request breaks alone.
        allowed_s = [
            alone_s + _SLACK_USED * (limit_s - alone_s) if limit_s > alone_s else inf
            for alone_s, limit_s in zip(times_s(0), limits_s, strict=True)
        ]

        def too_many(others: int) -> bool:
            return any(time_s >= most_s for time_s, most_s in zip(times_s(others), allowed_s, strict=True))

        return max(bisect_left(range(most), True, key=too_many), 1)
