"""The radio and the backhaul between one request's device and its server: crossing them, and what to expect of them."""

from collections.abc import Generator
from math import inf
from typing import Any, NamedTuple

import numpy as np
import simpy

from simulator.client.world import World
from simulator.clock import check_life, ticks
from simulator.network.backhaul import Path
from simulator.network.bands import SIGNALLING
from simulator.network.link import Link
from simulator.network.stream import Delivery
from simulator.network.transfer import SLOT
from simulator.policies.api.sender import ChannelState
from simulator.request import BACKHAUL, DOWNLINK, QUEUE, UPLINK, Floats, Ints, Reason, Request, Route, Service
from simulator.scenario.radio import Direction
from simulator.serving.base import UplinkState

Step = Generator[simpy.Event, Any, Reason]  # it returns why it failed, or ""
NOTICE_BYTES = 100  # assumed: a cancellation, a refusal or a grant, with its headers


class Received(NamedTuple):
    """What reached the device."""

    failure: Reason = ""  # of the way back
    first: int | None = None  # when the first token did
    gap: int = 0  # the longest between two tokens
    times: Ints | None = None  # of those that did, in ticks after the request was sent

    def token_times(self, made: int) -> Ints:
        """With -1 for each of the tokens made that never arrived."""
        times = np.full(made, -1)
        if self.times is not None:
            times[: len(self.times)] = self.times
        return times


class Legs:
    """On the backhaul too, the direction "uplink" is towards the server, and "downlink" is towards the device."""

    __slots__ = ("_closed", "_routed", "_uploaded", "_world", "link", "path", "request", "route")

    def __init__(self, world: World, request: Request) -> None:
        self._world, self.request = world, request
        cell, channel = world.population.find(request.user, request.group) if world.population else (0, None)
        server = 0 if len(world.servers) == 1 else -1
        self.link = Link(world.access, channel, request) if channel else None
        self.path: Path | None = None  # the last that it took
        self.route = Route(server, *channel.reading(request.arrival // SLOT)) if channel else Route(server, cell)
        self._routed = self._uploaded = self._closed = False

    @property
    def upload_bytes(self) -> float:
        uplink = self._world.access.radio.uplink
        return self.request.input_tokens * uplink.bytes_per_token + self.request.attachment_bytes

    def reply_bytes(self, tokens: int) -> float:
        downlink = self._world.access.radio.downlink
        return tokens * downlink.bytes_per_token + downlink.framing_bytes

    # The request's own way, whose time counts towards its stages.

    def radio(self, direction: Direction, size_bytes: float) -> Step:
        if self.link and not self._closed:
            self.request.enter(UPLINK if direction == "uplink" else DOWNLINK, self._now)
            if not (yield from self.link.transfer(direction, size_bytes)):
                return "dead_link"
        return ""

    def backhaul(self, direction: Direction, size_bytes: float) -> Step:
        if (backhaul := self._world.backhaul) and not self._closed:
            self.request.enter(BACKHAUL, self._now)
            self.path = backhaul.path(self._cell(), self.route.server, self._now)
            if not self.path or not (yield from backhaul.carry(self.path, size_bytes, direction == "downlink")):
                return "outage"
        return ""

    def signal(self, direction: Direction) -> Step:
        """Its announcement or its grant crosses the radio, as a part of its upload."""
        if self.link and not self._closed:
            self.request.enter(UPLINK, self._now)
            if not (yield from self._radio_notice(direction)):
                return "dead_link"
        return ""

    def choose_server(self) -> Step:
        if dispatcher := self._world.dispatcher:
            lone, self.route.server = self.route.server, -1
            if reason := (yield from dispatcher.wait(self.request, self._cell)):
                return reason
            if (server := dispatcher.choose(self.request, self._cell(), self.upload_bytes)) is None:
                self.route.server = lone  # a run's only server is the one that failed it
                return "outage"
            self.route.server, self._routed = server, True
        return ""

    def arrive(self) -> None:
        """Its server has heard of it."""
        self.request.enter(QUEUE, self._now)
        self.route.received = self._now - self.request.arrival
        if self.path:
            self.route.backhaul_estimate_s = self.path.time_s(self.upload_bytes) + self.path.delay_s

    def end_upload(self) -> None:
        """Its server has the prompt. From now on a stream's tokens load its cell."""
        self._uploaded = True
        if self.link and self._world.streams and not self._closed:
            self.link.open_stream(self.reply_bytes(1), self._alone_tokens_per_s)

    def leave(self, service: Service, reason: Reason) -> None:
        """Its server has let it go, and the dispatcher is told."""
        if self._routed and self._world.dispatcher:
            self._routed = False
            self._world.dispatcher.release(self.route.server, service, reason)

    def whole(self, size_bytes: float) -> Step:
        """One message, from the server to the device."""
        self.request.enter(DOWNLINK, self._now)
        return (yield from self.backhaul("downlink", size_bytes)) or (yield from self.radio("downlink", size_bytes))

    def download(self, service: Service) -> Generator[simpy.Event, Any, Received]:
        """A static batch's output, all at once."""
        if failure := (yield from self.whole(self.reply_bytes(service.committed_tokens))):
            return Received(failure)
        if service.token_times is None:
            return Received("", self._now)
        check_life(elapsed := self._now - self.request.arrival)
        return Received("", self._now, 0, np.full(service.committed_tokens, elapsed))

    def stream(self, service: Service, complete: bool) -> Generator[simpy.Event, Any, Received]:
        """Follows each token to the device. If the output is `complete`, it waits for the last."""
        if not service.token_times:
            return Received()
        request, origin, now = self.request, self.request.arrival, self._now
        made = np.concatenate(service.token_times)
        at_cell = self._reach_cell(made)
        all_at_cell = len(at_cell) == len(made)
        if not self.link or not len(at_cell):
            delivery = Delivery(at_cell)
        elif complete and all_at_cell:
            delivery = yield from self.link.stream(origin, at_cell)
        else:
            delivery = self.link.stream_cut_short(origin, at_cell)
        times = delivery.ticks(made)
        first = origin + times.item(0) if len(times) else None
        if not complete:
            return Received("", first, 0, times)

        failure: Reason = "outage" if not all_at_cell else "" if delivery.lost is None else "dead_link"
        end = max(self._now, (delivery.lost or 0) if failure else origin + times.item(-1))
        wired = max(round(at_cell.item(-1)) - made.item(-1), 0) if all_at_cell else 0
        request.enter(BACKHAUL, now)
        request.enter(DOWNLINK, min(now + wired, end))
        yield self._world.env.timeout(end - self._now)
        return Received(failure, first, 0 if failure else int((times[1:] - times[:-1]).max(initial=0)), times)

    def close(self) -> None:
        """The request has ended, and takes nothing more from its cell."""
        self._closed = True
        if link := self.link:
            link.close()
            self.route.crowded_share = link.crowded_share
            self.route.handovers = len(link.channel.cells(self.request.arrival // SLOT, self._now // SLOT + 1)) - 1

    # Messages that travel beside the request, and take none of its time.

    def notice(self, direction: Direction) -> Generator[simpy.Event, Any, bool]:
        """A cancellation on its way up, or a refusal on its way down. Returns whether it got there."""
        if direction == "uplink":
            return (yield from self._radio_notice(direction)) and (yield from self.wired(direction, NOTICE_BYTES))
        carried = yield from self.wired(direction, NOTICE_BYTES)
        return (yield from self._radio_notice(direction)) and carried

    def wired(self, direction: Direction, size_bytes: float) -> Generator[simpy.Event, Any, bool]:
        if not (backhaul := self._world.backhaul) or self.route.server < 0:
            return True
        path = backhaul.path(self._cell(), self.route.server, self._now)
        return path is not None and (yield from backhaul.carry(path, size_bytes, direction == "downlink"))

    def _radio_notice(self, direction: Direction) -> Generator[simpy.Event, Any, bool]:
        if not self.link:
            return True
        return (
            yield from Link(self._world.access, self.link.channel, self.request, SIGNALLING).transfer(
                direction, NOTICE_BYTES
            )
        )

    # What a policy is told to expect.

    def channel_after(self, waited_s: float) -> ChannelState:
        time = self.request.arrival + ticks(waited_s)
        cell, *figures = self.link.channel.reading(time // SLOT) if self.link else (self.route.cell,)
        return ChannelState(self._world.cell_names[int(cell)] if self._world.cell_names else "", *figures)

    def expected_transfers_s(self, tokens: int) -> tuple[float, float]:
        """The upload, and the download of a whole output."""
        link, path = self.link, self.path
        upload_s = download_s = 0.0
        if link or path:
            upload_bytes, download_bytes = self.upload_bytes, self.reply_bytes(tokens)
            if link:
                upload_s = link.estimate_s("uplink", upload_bytes)
                download_s = link.estimate_s("downlink", download_bytes)
                self.route.link_estimate_s = upload_s + download_s
            if path:
                inwards_s, outwards_s = path.time_s(upload_bytes), path.time_s(download_bytes)
                self.route.backhaul_estimate_s = inwards_s + outwards_s
                return upload_s + inwards_s, download_s + outwards_s
        return upload_s, download_s

    def expected_stream_s(self, tokens: int) -> tuple[float, float]:
        """One token's way to the device, and that of so many if they were sent at once."""
        token_bytes = self.reply_bytes(1)
        one_s = all_s = 0.0
        if self.link:
            one_s = self.route.link_estimate_s = self.link.estimate_s("downlink", token_bytes, streamed=True)
            access_s = self._world.access.radio.access_delay_s
            all_s = access_s + (one_s - access_s) * tokens
        outwards_s = self.path.time_s(token_bytes) if self.path else 0.0
        return one_s + outwards_s, all_s + outwards_s

    def uplink(self) -> UplinkState:
        """As things stand now."""
        size_bytes = 0.0 if self._uploaded else self.upload_bytes
        cell, left_bytes, bits_per_s = self.link.uplink_state(size_bytes) if self.link else (-1, size_bytes, inf)
        if left_bytes and self.link and self._world.streams:  # a static batch logs its own waits
            airtime_s = 8 * left_bytes / bits_per_s if bits_per_s else self._world.access.radio.timeout_s
            self._world.ledger.airtimes.setdefault(self.request.id, (cell, airtime_s))
        return UplinkState(cell, left_bytes, bits_per_s)

    def upload_delay_s(self) -> float:
        """From its admission until its server has the prompt, but for the prompt's own time on the air."""
        delays_s, path = self._world.access.mean_delay_s, self.path
        upload_s = (delays_s["uplink"] if self.link else 0.0) + (path.time_s(self.upload_bytes) if path else 0.0)
        grant_s = (delays_s["downlink"] if self.link else 0.0) + (path.time_s(NOTICE_BYTES) if path else 0.0)
        return upload_s + grant_s * self._world.streams

    def airtime_s(self, tokens: int) -> tuple[int, float, float]:
        """Its shared cell, or -1, and for how long its upload and its download would each need all of that cell."""
        if not self.link:
            return -1, 0.0, 0.0
        cell, uplink_s = self.link.airtime_s("uplink", self.upload_bytes)
        return cell, uplink_s, self.link.airtime_s("downlink", self.reply_bytes(tokens))[1]

    @property
    def _now(self) -> int:
        return self._world.env.now  # type: ignore[return-value]

    def _cell(self) -> int:
        slot = self._now // SLOT
        return self.link.channel.sites(slot, slot + 1)[0][1] if self.link else self.route.cell

    def _alone_tokens_per_s(self) -> float:
        cost = self._world.servers[self.route.server].machine.target.cost
        return 1 / max(cost.batch_s(1, 1) + cost.decode_s(1.0, float(self.request.input_tokens)), 1e-9)

    def _reach_cell(self, made: Ints) -> Floats:
        """When tokens reach the user's cell, in ticks after its arrival, up to the first that finds no path."""
        route, link, backhaul = self.route, self.link, self._world.backhaul
        if not backhaul:
            return made.astype(float)
        origin = self.request.arrival
        first, last = (origin + made.item(0)) // SLOT, (origin + made.item(-1)) // SLOT
        cells = [(slot * SLOT, cell) for slot, cell in link.channel.sites(first, last + 1)] if link else None
        ready = backhaul.stream(route.server, origin, made, cells or [(0, route.cell)], self.reply_bytes(1))
        check_life(ready.item(-1) if len(ready) else 0)
        return ready
