"""A journey over the radio and the backhaul: uplink, route, backhaul, server, backhaul, downlink."""

from collections.abc import Generator
from functools import partial
from typing import Any

import numpy as np
import simpy

from simulator.client.journey import Journey
from simulator.client.world import World
from simulator.clock import ticks
from simulator.network.backhaul import Path
from simulator.network.link import Link
from simulator.network.stream import Delivery
from simulator.network.transfer import SLOT
from simulator.policies.api.sender import ChannelState
from simulator.request import BACKHAUL, QUEUE, UPLINK, Outcome, Reason, Request, Route, Service
from simulator.scenario.radio import Direction

Process = Generator[simpy.Event, Any, None]
Step = Generator[simpy.Event, Any, Reason]
NOTICE_BYTES = 100  # assumed: a cancellation or a refusal, with its headers


def drive(process: Process, event: simpy.Event | None = None) -> None:
    """Runs a process that nobody waits for, without the two events that SimPy would start and end it with."""
    try:
        awaited = process.send(event and event._value)
    except StopIteration:
        return
    awaited.callbacks.append(partial(drive, process))


class RemoteJourney(Journey):
    """Its transfers are SimPy processes. While it is at the server it has none, so a long queue stays small."""

    __slots__ = ("_ended", "_link", "_path", "_route", "_routed", "_submitted")

    def __init__(self, world: World, request: Request) -> None:
        super().__init__(world, request)
        self._link: Link | None = None
        self._path: Path | None = None
        self._routed = self._submitted = self._ended = False
        server = 0 if len(world.servers) == 1 else -1
        cell, channel = world.population.find(request.user, request.group) if world.population else (0, None)
        if channel:
            self._link = Link(world.access, channel, request)
        self._route = Route(server, *channel.reading(request.arrival // SLOT)) if channel else Route(server, cell)

    def sender(self) -> dict[str, Any]:
        facts = super().sender()
        facts["channel_after"] = self._channel_after
        return facts

    def _channel_after(self, waited_s: float) -> ChannelState:
        time = self.request.arrival + ticks(waited_s)
        cell, *figures = self._link.channel.reading(time // SLOT) if self._link else (self._route.cell,)
        return ChannelState(self._world.cell_names[int(cell)] if self._world.cell_names else "", *figures)

    # The way in.

    def _reach_server(self, size_bytes: float) -> Generator[simpy.Event, Any, bool]:
        """Whether it got there with that much to carry, and is still wanted."""
        reason = yield from self._radio(UPLINK, size_bytes)
        if not self._ended:
            reason = reason or self._choose_server()
            if self._world.backhaul and not reason:
                reason = yield from self._wired(size_bytes, outwards=False)
        if reason and not self._ended:
            self.drop(self._unserved(), "failed", reason)
        if self._ended:
            return False
        self.request.enter(QUEUE, self._now)
        self._submitted = True
        if self._path:
            self._route.backhaul_estimate_s = self._path.time_s(self._upload_bytes()) + self._path.delay_s
        return True

    def _choose_server(self) -> Reason:
        world, request = self._world, self.request
        if world.dispatcher:
            name = world.classes[request.group]["class_name"]
            server = world.dispatcher.choose(request, name, self._cell(), self._now, self._upload_bytes())
            if server is None:
                return "outage"
            self._route.server, self._routed = server, True
        return ""

    def _unserved(self) -> Service:
        return Service(self.request, self.request.predicted_tokens)

    # Both ways.

    def _radio(self, stage: int, size_bytes: float) -> Step:
        if self._link:
            self.request.enter(stage, self._now)
            if not (yield from self._link.transfer("uplink" if stage == UPLINK else "downlink", size_bytes)):
                return "dead_link"
        return ""

    def _wired(self, size_bytes: float, outwards: bool) -> Step:
        if backhaul := self._world.backhaul:
            self.request.enter(BACKHAUL, self._now)
            self._path = backhaul.path(self._cell(), self._route.server, self._now)
            if not self._path or not (yield from backhaul.carry(self._path, size_bytes, outwards)):
                return "outage"
        return ""

    def _cell(self) -> int:
        slot = self._now // SLOT
        return self._link.channel.sites(slot, slot + 1)[0][1] if self._link else self._route.cell

    def _upload_bytes(self) -> float:
        uplink = self._world.access.radio.uplink
        return self.request.input_tokens * uplink.bytes_per_token + self.request.attachment_bytes

    def _reply_bytes(self, tokens: int) -> float:
        downlink = self._world.access.radio.downlink
        return tokens * downlink.bytes_per_token + downlink.framing_bytes

    # Cancellations and refusals, which travel beside the request and take none of its time.

    def _send_cancel(self) -> None:
        if not self._submitted and not self._ended:
            self.drop(self._unserved(), "rejected", "abandoned")
        elif self._held:
            self._world.env.process(self._cancel())

    def _cancel(self) -> Process:
        if (yield from self._radio_notice("uplink")) and (yield from self._wired_message(NOTICE_BYTES, outwards=False)):
            super()._send_cancel()

    def _tell_client(self, reason: Reason) -> None:
        if reason and reason != "dead_link":  # a device knows its own link is dead
            self._world.env.process(self._refuse(reason))
        else:
            super()._tell_client(reason)

    def _refuse(self, reason: Reason) -> Process:
        """If this is lost too, the client takes the lost connection for a failure."""
        yield from self._wired_message(NOTICE_BYTES, outwards=True)
        yield from self._radio_notice("downlink")
        super()._tell_client(reason)

    def _radio_notice(self, direction: Direction) -> Generator[simpy.Event, Any, bool]:
        if not self._link:
            return True
        link = Link(self._world.access, self._link.channel, self.request)
        return (yield from link.transfer(direction, NOTICE_BYTES))

    def _wired_message(self, size_bytes: float, outwards: bool) -> Generator[simpy.Event, Any, bool]:
        if not (backhaul := self._world.backhaul) or self._route.server < 0:
            return True
        path = backhaul.path(self._cell(), self._route.server, self._now)
        return path is not None and (yield from backhaul.carry(path, size_bytes, outwards))

    # The end.

    def _leave_server(self, service: Service, reason: Reason) -> None:
        self._held = None
        if self._routed and self._world.dispatcher:
            forecast = self._world.dispatcher.forecasts[self._route.server]
            forecast.remove(service, self._now, not reason, missed=reason in ("deadline", "policy", "abandoned"))

    def _finish(self, service: Service, reason: Reason, delivery: Delivery, gap: int = 0) -> None:
        in_time = self._now <= self.request.deadline
        self._record(service, "failed" if reason else "on_time" if in_time else "late", reason, delivery, gap)

    def _record(self, service: Service, outcome: Outcome, reason: Reason, delivery: Delivery, gap: int = 0) -> None:
        request, tokens = self.request, self._world.ledger.tokens
        self._ended = True
        if link := self._link:
            link.close()
            self._route.crowded_share = link.crowded_share
            self._route.handovers = len(link.channel.cells(request.arrival // SLOT, self._now // SLOT + 1)) - 1
        self._end(service, outcome, reason, delivery.first, gap)
        if tokens is not None and service.token_times:
            made = np.concatenate(service.token_times)
            tokens[request.id] = made, delivery.token_times(request.arrival, made)
