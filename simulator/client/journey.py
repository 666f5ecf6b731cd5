"""One attempt's life: upload, route, queue, generate, download, and the outcome."""

from collections.abc import Generator
from functools import cache
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
import simpy

from simulator.client.legs import NOTICE_BYTES, Legs, Received, Step
from simulator.client.world import Listener, World
from simulator.clock import NEVER, SECOND
from simulator.policies.api.sender import Ended
from simulator.request import QUEUE, Outcome, Reason, Request, Route, Service
from simulator.results.limits import KEPT, missed_limit
from simulator.serving.base import Held, UplinkState

if TYPE_CHECKING:
    from simulator.client.drafting import Drafter

_direct_route = cache(lambda server: Route(server, cell=0, received=0))  # shared, and never written to
_FINAL: tuple[Reason, ...] = ("", "too_large")  # an answer, and a refusal that the same request would get again


class Journey:
    """The `Client` that a server knows."""

    __slots__ = (
        "_abandoned", "_held", "_on_the_way", "_route", "_served", "_world", "drafter", "legs", "listener", "request"
    )  # fmt: skip

    def __init__(self, world: World, request: Request) -> None:
        self._world, self.request = world, request
        self.legs = None if world.direct else Legs(world, request)
        self._route = self.legs.route if self.legs else _direct_route(0)
        self.drafter: Drafter | None = None  # if its device can draft
        if self.legs and (device := world.classes[request.group]["device"]):
            from simulator.client import drafting

            self.drafter = drafting.Drafter(world, self.legs, device)
        self.listener: Listener | None = None
        self._on_the_way: simpy.Process | None = None  # its life, until it reaches its server
        self._served: simpy.Event | None = None  # the server lets it go
        self._held: Held | None = None  # while its server has it, if a listener may cancel it
        self._abandoned = NEVER

    def start(self) -> None:
        world = self._world
        if world.history:
            world.history.predict(self.request)
        if world.dispatcher and not self.legs:
            if (server := world.dispatcher.choose(self.request, 0, 0.0)) is not None:
                self._route = _direct_route(server)
            else:  # it may have to wait for a replica
                self.legs = Legs(world, self.request)
                self._route = self.legs.route
        if self.legs:
            self._on_the_way = world.env.process(self._live(self.legs))
        else:  # with no leg to travel it needs no process, so a million can wait in a gigabyte
            self._submit(keep_times=world.ledger.tokens is not None)

    def _live(self, legs: Legs) -> Generator[simpy.Event, Any, None]:
        """A request's life. A leg that the scenario does without takes no time."""
        world, request = self._world, self.request

        # Upload and route. A server that admits first is only told of the request, and asks for the prompt later.
        size_bytes = legs.upload_bytes if world.uploads_first else NOTICE_BYTES if world.streams else 0.0
        try:
            announces = world.streams and not world.uploads_first
            reason = yield from legs.signal("uplink") if announces else legs.radio("uplink", size_bytes)
            reason = reason or (yield from legs.choose_server())
            reason = reason or (yield from legs.backhaul("uplink", size_bytes))
        except simpy.Interrupt:
            reason = "abandoned"
        self._on_the_way = None
        if reason:
            legs.leave(unserved := Service(request, request.predicted_tokens), reason)
            self._end(unserved, "failed", reason, Received())
            return

        # Queue and generate.
        legs.arrive()
        if world.uploads_first:
            legs.end_upload()
        self._served = world.env.event()
        self._submit(keep_times=world.streams or world.ledger.tokens is not None)
        service, outcome, reason = yield self._served

        # Download. Streamed tokens were on their way all along, and their times are worked out now.
        if self.drafter and self.drafter.started:
            received = yield from self.drafter.last_verdict(service, complete=not reason)
        elif world.streams:
            received = yield from legs.stream(service, complete=not reason)
        else:
            received = Received() if reason else (yield from legs.download(service))
        if received.failure:
            outcome, reason = "failed", received.failure
        self._end(service, outcome, reason, received)

    def _submit(self, keep_times: bool) -> None:
        held = self._world.servers[self._route.server].submit(self, [] if keep_times else None)
        if self.listener and not (self._served and self._served.triggered):
            self._held = held

    # What its client calls.

    def abandon(self, cancels: bool) -> None:
        """Its client stops waiting. Unless it `cancels`, the server never knows."""
        self._abandoned, self.listener = int(self._world.env.now), None
        if self.drafter:
            self.drafter.abandoned = True
        if cancels and self._on_the_way:
            self._on_the_way.interrupt()
        elif cancels and self._held and self.legs:
            self._world.env.process(self.legs.notice("uplink")).callbacks.append(lambda sent: self._cancel(sent.value))
        elif cancels:
            self._cancel(True)

    def _cancel(self, arrived: bool) -> None:
        if arrived and self._held:
            self._world.servers[self._route.server].cancel(self._held)

    # What its server calls.

    def sender(self) -> dict[str, Any]:
        request = self.request
        facts = self._world.classes[request.group].copy()
        facts["user"], facts["predicted_std"] = request.user, request.predicted_tokens * self._world.output_cv
        if self.legs:
            facts["channel_after"] = self.legs.channel_after
        return facts

    def estimate(self, tokens: int) -> tuple[float, float]:
        if not self.legs:
            return 0.0, 0.0
        return self.legs.expected_stream_s(tokens) if self._world.streams else self.legs.expected_transfers_s(tokens)

    def airtime(self, tokens: int) -> tuple[int, float, float]:
        return self.legs.airtime_s(tokens) if self.legs else (-1, 0.0, 0.0)

    def uplink(self) -> UplinkState:
        return self.legs.uplink() if self.legs else UplinkState()

    def upload_delay_s(self) -> float:
        return self.legs.upload_delay_s() if self.legs else 0.0

    def claim_band(self, weight: float = 1.0, reserved: float = 0.0) -> None:
        if self.legs and self.legs.link:
            self.legs.link.claim(weight, reserved)

    def upload(self) -> simpy.Event:
        assert self.legs
        return self._world.env.process(self._upload(self.legs))

    def _upload(self, legs: Legs) -> Step:
        """Once it is admitted. A static server's grant takes no time, as in the BALANCE paper."""
        reason: Reason = ""
        if self._world.streams:
            reason = (yield from legs.backhaul("downlink", NOTICE_BYTES)) or (yield from legs.signal("downlink"))
        reason = reason or (yield from legs.radio("uplink", legs.upload_bytes))
        self.request.sent = int(self._world.env.now)
        reason = reason or (yield from legs.backhaul("uplink", legs.upload_bytes))
        self.request.enter(QUEUE, int(self._world.env.now))
        if not reason:
            legs.end_upload()
        return reason

    def deliver(self, service: Service) -> None:
        self.drop(service, "on_time", "")

    def drop(self, service: Service, outcome: Outcome, reason: Reason) -> None:
        self._held = None
        if self.legs and self._served:
            self.legs.leave(service, reason)
            self._served.succeed((service, outcome, reason))
            return
        if dispatcher := self._world.dispatcher:
            dispatcher.release(self._route.server, service, reason)
        made = np.concatenate(service.token_times) if service.token_times else None
        first = None if service.first_token == NEVER else service.first_token
        self._end(service, outcome, reason, Received("", first, service.longest_gap, made))

    # The end.

    def _end(self, service: Service, outcome: Outcome, reason: Reason, received: Received) -> None:
        """Decides the outcome, records it, and tells all who listen. With no `reason`, the answer has arrived."""
        world, request, route, first = self._world, self.request, self._route, received.first
        now: int = world.env.now  # type: ignore[assignment]
        if self.legs:
            self.legs.close()
        if world.history:
            server = world.servers[route.server]
            watched = server.settings.on_deadline == "abort" and (world.streams or service.started_in >= 0)
            world.history.learn(service, now if watched and (outcome != "failed" or reason == "abandoned") else None)
        if self._abandoned < NEVER:
            outcome, reason = "aborted" if service.started_in >= 0 else "rejected", "abandoned"
            first = first if first is not None and first <= self._abandoned else None
        missed = missed_limit(request, world.classes[request.group], None if reason else now, first, received.gap)
        if not reason:
            outcome = "on_time" if missed == KEPT else "late"

        world.ledger.record(service, route, outcome, reason, missed, now, first, received.gap)
        if world.ledger.tokens is not None and service.token_times:
            made = np.concatenate(service.token_times)
            world.ledger.tokens[request.id] = made, received.token_times(len(made))
        if world.reports:
            self._report(service, outcome, reason, first, now)
        if self.listener and self.legs and reason not in ("", "dead_link"):  # a device knows its own link is dead
            # If the refusal is lost too, the client takes the lost connection for a failure.
            world.env.process(self.legs.notice("downlink")).callbacks.append(lambda _: self._tell_client(reason))
        elif self.listener:
            self._tell_client(reason)

    def _tell_client(self, reason: Reason) -> None:
        listener, self.listener, self._held = self.listener, None, None
        if listener:
            listener.hear(answered=not reason, worth_retrying=reason not in _FINAL)

    def _report(self, service: Service, outcome: Outcome, reason: Reason, first: int | None, now: int) -> None:
        """Tells the router, the controller, and the policy of the server that it was sent to."""
        world, request = self._world, self.request
        server = world.servers[self._route.server] if self._route.server >= 0 else None
        ended = Ended(
            request.id, request.user, world.classes[request.group]["class_name"], server.log.name if server else "",
            outcome, reason, request.input_tokens, service.committed_tokens,
            nan if first is None else (first - request.arrival) / SECOND, (now - request.arrival) / SECOND,
        )  # fmt: skip
        if server and server.ended is not None:
            server.ended.append(ended)
        for tell in world.listeners:
            tell(ended)
