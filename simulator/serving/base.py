"""What the two kinds of server share, and what they ask of the rest of the simulator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import simpy

from simulator.clock import NEVER, ticks
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.policies.api.sender import Ended
from simulator.request import Ints, Outcome, Reason, Request, Service, Verdict
from simulator.results.records import ServerLog
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.gpu import RunningGpu

if TYPE_CHECKING:
    from simulator.serving.continuous.kv_cache import KvCache

# A policy that leaves the GPU idle for this many epochs in a row has turned its candidates away.
PATIENCE_EPOCHS = 1200


class UplinkState(NamedTuple):
    cell: int = -1  # if it is shared
    upload_bytes: float = 0.0  # still to send
    uplink_bits_per_s: float = inf  # expected, with the whole band


class Client(Protocol):
    """The way back to a request's device. A server calls `deliver` or `drop` once, and then forgets it."""

    request: Request

    @property
    def drafter(self) -> "DraftingDevice | None":
        """Its device, if that can draft."""

    def sender(self) -> dict[str, Any]:
        """The fields of a `Sender`, but for `waited_s`."""

    def estimate(self, tokens: int) -> tuple[float, float]:
        """The seconds expected for two transfers, were the output that long.

        For a static server they are the upload and the download. For a continuous one they are one token, and the
        whole output.
        """

    def airtime(self, tokens: int) -> tuple[int, float, float]:
        """Its shared cell, or -1, and for how long its upload and its download would each need all of that."""

    def uplink(self) -> UplinkState: ...

    def upload_delay_s(self) -> float:
        """Expected, from its admission until its prompt is here, but for the prompt's own time on the air."""

    def claim_band(self, weight: float = 1.0, reserved: float = 0.0) -> None:
        """Gives it a weight in its cell, or a fixed part of the cell's uplink."""

    def upload(self) -> simpy.Event:
        """Starts the upload, for a server that admits first. The event's value is "" or why it failed."""

    def deliver(self, service: Service) -> None:
        """The output is complete, and released."""

    def drop(self, service: Service, outcome: Outcome, reason: Reason) -> None:
        """The server has given the request up."""


class DraftingDevice(Protocol):
    def round_trip_s(self) -> float:
        """Expected, for a round's drafts and its verdict."""

    def verdict(self, held: "Held", verdict: Verdict) -> None: ...


@dataclass(slots=True, eq=False)
class Held(Service):
    """A request while a server has it."""

    client: Client = field(init=False)  # its server sets this as it takes the request
    cancelled: bool = False

    def drop(self, outcome: Outcome, reason: Reason) -> None:
        self.client.drop(self, outcome, reason)

    def give_up(self, reason: Reason) -> None:
        """It is not going to be served: it is rejected if it never started, and aborted if it did."""
        self.client.drop(self, "aborted" if self.started_in >= 0 else "rejected", reason)


HeldT = TypeVar("HeldT", bound=Held)


class Server(ABC, Generic[HeldT]):
    """One GPU and its queue. `cost` is the user's own cost model, if there is one."""

    reads_predictions = True
    kv: "KvCache | None" = None  # a continuous server's, whose prefixes routers look at

    def __init__(
        self, env: simpy.Environment, settings: ServerSettings, machine: Machine, acceptance: Acceptance,
        log: ServerLog, cost: PluggedCost | None,
    ) -> None:  # fmt: skip
        self.env = env
        self.settings = settings
        self.gpu = RunningGpu(machine, cost, settings.sharing, log)
        self.log = log
        self.acceptance = acceptance
        self.epoch = ticks(settings.epoch_s)
        self.longest_tokens = machine.longest_tokens(False)
        self.up = True
        self.ended: list[Ended] | None = None  # clients add to it, if its policy is to be told
        self._host_s = machine.host_s if machine.request_s or machine.prompt_token_s else None
        self._most_waiting = NEVER if settings.max_waiting is None else settings.max_waiting

    @property
    def now(self) -> int:
        return self.env.now  # type: ignore[return-value]

    @property
    def machine(self) -> Machine:
        """At its present speed."""
        return self.gpu.machine

    @property
    @abstractmethod
    def load(self) -> int:
        """The requests that are waiting or running here."""

    def submit(self, client: Client, token_times: list[Ints] | None) -> HeldT:
        """Returns what `cancel` takes. It may have been dropped already."""
        request = client.request
        longest = self.longest_tokens - request.input_tokens
        predicted = request.predicted_tokens
        held = self._hold(request, predicted if predicted <= longest else max(longest, 1), token_times)
        held.client = client
        if self._host_s and self.up:
            host_time = ticks(self._host_s(request.input_tokens))
            self.env.timeout(host_time).callbacks.append(lambda _: self._receive(held, longest))
        else:
            self._receive(held, longest)
        return held

    def cancel(self, held: HeldT) -> None:
        """Its client has gone. Does nothing if the request has left."""
        held.cancelled = True
        self._cancel(held)

    def cached_tokens(self, request: Request) -> int:
        """How much of its prompt would need no prefill here, were it to start now."""
        return 0

    def close(self) -> None:
        """Every request has ended."""

    def fail(self) -> None:
        """Goes down, and loses every request that it holds."""
        self.up = False
        self._lose_all()

    def recover(self) -> None:
        self.up = True

    def throttle(self, factor: float) -> None:
        """Every pass after those in flight takes `factor` times as long as normal."""
        self.gpu.throttle(factor)
        self._retime()

    def _receive(self, held: HeldT, longest: int) -> None:
        if not self.up:
            held.drop("failed", "outage")
        elif held.request.output_tokens > longest:
            held.give_up("too_large")
        elif held.cancelled:
            held.give_up("abandoned")
        elif self._most_waiting < NEVER and self._full(held):
            held.give_up("queue_full")
        else:
            self._accept(held)

    def _full(self, held: HeldT) -> bool:
        return self.load >= self.settings.max_sequences + self._most_waiting or self._stuck() >= self._most_waiting

    @abstractmethod
    def _stuck(self) -> int:
        """How many are waiting, if nobody can start though `max_sequences` would allow it. Otherwise -1."""

    @abstractmethod
    def _hold(self, request: Request, predicted_tokens: int, token_times: list[Ints] | None) -> HeldT: ...

    @abstractmethod
    def _accept(self, held: HeldT) -> None: ...

    @abstractmethod
    def _cancel(self, held: HeldT) -> None: ...

    @abstractmethod
    def _lose_all(self) -> None: ...

    @abstractmethod
    def _retime(self) -> None: ...
