"""A device that drafts: each round, its drafts go up to the server and the server's verdict comes down."""

from collections import deque
from collections.abc import Generator
from functools import cache
from operator import sub
from typing import Any

import numpy as np
import simpy

from simulator.client.legs import Legs, Received
from simulator.client.world import World
from simulator.clock import NEVER, ticks
from simulator.hardware.devices import Device
from simulator.request import DOWNLINK, Reason, Rounds, Service, Verdict
from simulator.scenario.radio import Direction
from simulator.serving.alarm import AFTER_ANSWERS, call_at
from simulator.serving.base import Held
from simulator.serving.continuous.server import ContinuousServer

Process = Generator[simpy.Event, Any, None]


class Drafter:
    """It is idle unless the server's policy chooses the mode `device`. The device prefills from when it sends."""

    def __init__(self, world: World, legs: Legs, device: Device) -> None:
        self._world, self._legs, self._device = world, legs, device
        self._rounds = Rounds(ticks(legs.request.input_tokens / device.prefill_tokens_per_s), device.power_w)
        self._turns: simpy.Process | None = None  # from the first verdict
        self._verdicts: deque[Verdict] = deque()
        self._seen: list[tuple[int, int]] = []  # when each verdict came, and the tokens made by then
        self._wake: simpy.Event | None = None
        self._failure: Reason = ""
        self._silent_since, self._watching = NEVER, False
        self._stopped = False  # the server has given the request up
        self.abandoned = False  # by its client

    @property
    def started(self) -> bool:
        return self._turns is not None

    # What the server calls.

    def round_trip_s(self) -> float:
        up_bytes, down_bytes = self._up_bytes(self._server.settings.draft_tokens), self._down_bytes(refused=True)
        link, path = self._legs.link, self._legs.path
        trip_s = path.time_s(up_bytes) + path.time_s(down_bytes) if path else 0.0
        return trip_s + (link.estimate_s("uplink", up_bytes) + link.estimate_s("downlink", down_bytes) if link else 0)

    def verdict(self, held: Held, verdict: Verdict) -> None:
        if not self._turns:
            if self._legs.link:
                self._legs.link.close()  # no stream will come
            self._turns = self._world.env.process(self._take_turns(held))
        self._rounds.verifying += verdict.pass_time
        self._verdicts.append(verdict)
        if wake := self._wake:
            self._wake = None
            wake.succeed()
        self._silent_since = self._now if verdict.drafts else NEVER
        if verdict.drafts and not self._watching:
            self._watch(held)

    # What the journey calls.

    def last_verdict(self, service: Service, complete: bool) -> Generator[simpy.Event, Any, Received]:
        """Once the server has let the request go. If the output is `complete`, a last verdict goes down."""
        request = service.request
        if complete and self._turns and not self._failure:
            request.enter(DOWNLINK, self._now)
            yield self._turns
        if complete and not self._failure:
            self._failure = yield from self._legs.whole(self._down_bytes(self._verdicts[0].refused))
            if not self._failure:
                self._seen.append((self._now, service.committed_tokens))
        self._stopped = True
        self._world.ledger.rounds[request.id] = self._rounds
        if not self._seen:
            return Received(self._failure)
        times, tokens = zip(*self._seen, strict=True)
        each = np.repeat([time - request.arrival for time in times], np.diff(tokens, prepend=0))
        return Received(self._failure, times[0], max(map(sub, times[1:], times), default=0), each)

    # The device.

    def _take_turns(self, held: Held) -> Process:
        """Until the next verdict is the last, or the rounds have broken down."""
        env, ahead, rounds = self._world.env, self._world.drafting.ahead, self._rounds
        token = ticks(1 / self._device.decode_tokens_per_s)
        server, up_bytes, down_bytes = self._server, cache(self._up_bytes), cache(self._down_bytes)
        idle_from, drafted = held.request.arrival + rounds.busy, False
        while self._going:
            if not self._verdicts:
                self._wake = env.event()
                yield self._wake
            if not self._verdicts[0].drafts:
                return
            verdict = self._verdicts.popleft()
            yield from self._cross_backhaul("downlink", down_bytes(verdict.refused))
            yield from self._cross_radio("downlink", down_bytes(verdict.refused))
            if not self._going:
                return
            now = self._now
            self._seen.append((now, verdict.tokens))
            if self._verdicts or self.abandoned:  # it has been overtaken, or nobody is waiting
                continue
            work = verdict.drafts * token
            if ahead and drafted:  # it has guessed the server's own token, and gone on from there
                done = min(now - idle_from, work + token)
                rounds.busy += done
                work = min(work + token - done, work) if verdict.next_matches else work
            rounds.busy += work
            idle_from, drafted = max(now, idle_from) + work, True
            yield env.timeout(idle_from - now)
            rounds.drafting += idle_from - now
            yield from self._cross_radio("uplink", up_bytes(verdict.drafts))
            yield from self._cross_backhaul("uplink", up_bytes(verdict.drafts))
            if self._going and server.verify(held, verdict):
                self._silent_since = NEVER
                rounds.count += 1

    def _cross_radio(self, direction: Direction, size_bytes: float) -> Process:
        if (link := self._legs.link) and self._going:
            start = self._now
            if not (yield from link.transfer(direction, size_bytes)):
                self._failure = self._failure or "dead_link"
            self._rounds.radio += self._now - start

    def _cross_backhaul(self, direction: Direction, size_bytes: float) -> Process:
        if self._world.backhaul and self._going:
            start = self._now
            if not (yield from self._legs.wired(direction, size_bytes)):
                self._failure = self._failure or "outage"
            self._rounds.backhaul += self._now - start

    def _watch(self, held: Held) -> None:
        """The server's timeout on a device that has fallen silent. One timer serves many rounds."""
        due = self._silent_since + ticks(self._world.drafting.timeout_s)
        self._watching = not self._stopped and self._now < due < NEVER
        if self._watching:
            call_at(self._world.env, due, lambda: self._watch(held), AFTER_ANSWERS)
        elif not self._stopped and due < NEVER:
            self._failure = self._failure or "silent"
            self._world.servers[self._legs.route.server].cancel(held)

    @property
    def _going(self) -> bool:
        return not (self._stopped or self._failure)

    @property
    def _now(self) -> int:
        return self._world.env.now  # type: ignore[return-value]

    @property
    def _server(self) -> ContinuousServer:
        return self._world.servers[self._legs.route.server]  # type: ignore[return-value]

    def _up_bytes(self, drafts: int) -> float:
        return self._world.drafting.uplink_bytes(drafts, self._vocabulary()) + self._legs.reply_bytes(0)

    def _down_bytes(self, refused: bool) -> float:
        return self._world.drafting.downlink_bytes(refused, self._vocabulary()) + self._legs.reply_bytes(0)

    def _vocabulary(self) -> int:
        return self._world.drafting.vocabulary or self._server.machine.target.vocabulary
