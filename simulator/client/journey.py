"""One attempt's way to a server and back, and its end."""

from typing import Any

import numpy as np
import simpy

from simulator.client.world import Listener, World
from simulator.clock import NEVER, SECOND
from simulator.hardware.devices import Device
from simulator.policies.api.sender import Ended
from simulator.request import Outcome, Reason, Request, Route, Service
from simulator.results.limits import breaks_limits
from simulator.serving.base import Held

_DIRECT = Route(server=0, cell=0)
_FINAL: tuple[Reason, ...] = ("", "too_large")  # an answer, and a refusal that the same request would get again


class Journey:
    """Straight to one continuous server, with no radio and no backhaul: nothing takes time, and nothing is a process.

    `RemoteJourney` adds what lies between. Either is the `Client` that its server knows.
    """

    __slots__ = ("_abandoned", "_held", "_world", "listener", "request")
    _route = _DIRECT
    device: Device | None = None

    def __init__(self, world: World, request: Request) -> None:
        self._world, self.request = world, request
        self.listener: Listener | None = None
        self._held: Held | None = None  # while its server has it, if a listener may cancel it
        self._abandoned = NEVER

    def start(self) -> None:
        if self._world.history:
            self._world.history.predict(self.request)
        self._set_out()

    def abandon(self, cancels: bool) -> None:
        """Its client stops waiting. Unless it `cancels`, the server never knows."""
        self._abandoned, self.listener = self._now, None
        if cancels:
            self._send_cancel()

    # What the server calls.

    def sender(self) -> dict[str, Any]:
        request = self.request
        facts = self._world.classes[request.group].copy()
        facts["user"], facts["predicted_std"] = request.user, request.predicted_tokens * self._world.output_cv
        return facts

    def estimate(self, tokens: int) -> tuple[float, float]:
        return 0.0, 0.0

    def airtime(self, tokens: int) -> tuple[int, float, float]:
        return -1, 0.0, 0.0

    def upload(self) -> simpy.Event:
        return self._world.env.timeout(0, "")

    def deliver(self, service: Service) -> None:
        self.drop(service, "on_time" if self._now <= self.request.deadline else "late", "")

    def drop(self, service: Service, outcome: Outcome, reason: Reason) -> None:
        self._held = None
        self._end(
            service, outcome, reason, None if service.first_token == NEVER else service.first_token, service.longest_gap
        )
        if service.token_times:
            made = np.concatenate(service.token_times)
            self._world.ledger.tokens[self.request.id] = made, made  # type: ignore[index]

    # What is the same however it travels.

    @property
    def _now(self) -> int:
        return self._world.env._now  # type: ignore[return-value]  # `now` would cost a second call

    def _set_out(self) -> None:
        self._submit(keep_times=self._world.ledger.tokens is not None)

    def _submit(self, keep_times: bool) -> None:
        held = self._world.servers[self._route.server].submit(self, [] if keep_times else None)
        if self.listener:
            self._held = held

    def _send_cancel(self) -> None:
        if held := self._held:
            self._world.servers[self._route.server].cancel(held)

    def _end(self, service: Service, outcome: Outcome, reason: Reason, first_seen: int | None, gap: int) -> None:
        """`first_seen` and `gap`, the longest between two tokens, are at the device."""
        world = self._world
        if world.history:
            server = world.servers[self._route.server]
            watched = server.settings.on_deadline == "abort" and (server.log.streams or service.started_in >= 0)
            world.history.learn(service, self._now if watched and outcome != "failed" else None)
        if self._abandoned < NEVER:
            outcome, reason = "aborted" if service.started_in >= 0 else "rejected", "abandoned"
            first_seen = first_seen if first_seen is not None and first_seen <= self._abandoned else None
        world.ledger.record(service, self._route, outcome, reason, self._now, first_seen, gap)
        if world.reports:
            self._report(service, outcome, reason, first_seen, gap)
        if self.listener:
            self._tell_client(reason)

    def _tell_client(self, reason: Reason) -> None:
        listener, self.listener, self._held = self.listener, None, None
        if listener:
            listener.hear(answered=not reason, worth_retrying=reason not in _FINAL)

    def _report(self, service: Service, outcome: Outcome, reason: Reason, first_seen: int | None, gap: int) -> None:
        """Tells the router, and the policy of the server that it was sent to."""
        world, request, made = self._world, self.request, service.committed_tokens
        kind, server = (
            world.classes[request.group],
            world.servers[self._route.server] if self._route.server >= 0 else None,
        )
        ttft_s = np.nan if first_seen is None else (first_seen - request.arrival) / SECOND
        elapsed_s = (self._now - request.arrival) / SECOND
        if outcome == "on_time" and breaks_limits(kind, ttft_s, elapsed_s, made, gap / SECOND):
            outcome = "late"
        ended = Ended(
            request.id, request.user, kind["class_name"], server.log.name if server else "", outcome, reason,
            request.input_tokens, made, ttft_s, elapsed_s,
        )  # fmt: skip
        if server and server.ended is not None:
            server.ended.append(ended)
        if world.tell_router:
            world.tell_router(ended)
