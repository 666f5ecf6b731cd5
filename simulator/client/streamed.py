"""The way to a continuous server: it is sent the whole prompt, and each token comes back as it is made."""

from math import inf

import numpy as np

from simulator.client.remote import Process, RemoteJourney, drive
from simulator.clock import check_life
from simulator.network.stream import Delivery
from simulator.network.transfer import SLOT
from simulator.request import BACKHAUL, DOWNLINK, Floats, Ints, Outcome, Reason, Service


class StreamedJourney(RemoteJourney):
    __slots__ = ()

    def _set_out(self) -> None:
        drive(self._send())

    def estimate(self, tokens: int) -> tuple[float, float]:
        link, token_bytes = self._link, self._reply_bytes(1)
        one_s = all_s = 0.0
        if link:
            one_s = self._route.link_estimate_s = link.estimate_s("downlink", token_bytes, streamed=True)
            access_s = self._world.access.radio.access_delay_s
            all_s = access_s + (one_s - access_s) * tokens
        if path := self._path:
            outwards_s = path.time_s(token_bytes)
            return one_s + outwards_s, all_s + outwards_s
        return one_s, all_s

    def deliver(self, service: Service) -> None:
        self._leave_server(service, "")
        drive(self._stream(service))

    def drop(self, service: Service, outcome: Outcome, reason: Reason) -> None:
        self._leave_server(service, reason)
        made = service.token_times
        delivery = self._cut_short(self._reach_cell(np.concatenate(made))) if made else Delivery()
        self._record(service, outcome, reason, delivery)

    def _send(self) -> Process:
        if not (yield from self._reach_server(self._upload_bytes())):
            return
        if self._link:
            self._link.open_stream(self._reply_bytes(1), self._alone_tokens_per_s)
        self._submit(keep_times=True)

    def _alone_tokens_per_s(self) -> float:
        cost = self._world.servers[self._route.server].machine.target.cost
        return 1 / max(cost.batch_s(1, 1) + cost.decode_s(1.0, float(self.request.input_tokens)), 1e-9)

    def _stream(self, service: Service) -> Process:
        world, request, now, made = self._world, self.request, self._now, np.concatenate(service.token_times or ())
        ready, origin, wired = self._reach_cell(made), request.arrival, 0
        about: Floats | None = None
        if len(ready) < len(made):
            delivery = self._cut_short(ready)
        else:
            wired = max(round(ready.item(-1)) - made.item(-1), 0) if world.backhaul else 0
            about = self._approximate(ready)
            if self._link:
                each = about is None or world.ledger.tokens is not None
                delivery = yield from self._link.stream(origin, ready, each)
            else:
                delivery = Delivery(origin + round(ready.item(0)), origin + round(ready.item(-1)), None, ready)
        reason: Reason = "" if delivery.last is not None else "outage" if delivery.lost is None else "dead_link"
        end = max(self._now, delivery.last or delivery.lost or 0)
        request.enter(BACKHAUL, now)
        request.enter(DOWNLINK, min(now + wired, end))
        yield world.env.timeout(end - self._now)
        gap = service.longest_gap
        if not reason and (about is not ready or world.backhaul):  # so the server's gaps are not the device's
            seen = delivery.token_times(origin, made) if about is None else about
            gap = round((gaps := seen[1:] - seen[:-1]).item(gaps.argmax())) if len(seen) > 1 else 0
        self._finish(service, reason, delivery, gap)

    def _approximate(self, ready: Floats) -> Floats | None:
        """Token times that will do for the longest gap, or None if each token must be followed over the radio.

        Following them adds about half to the cost of a request.
        """
        if not self._link:
            return ready
        limited = self._world.classes[self.request.group]["itl_limit_s"] < inf
        return None if limited else self._link.approximate(self.request.arrival, ready)

    def _reach_cell(self, made: Ints) -> Floats:
        """When tokens reach the user's cell, in ticks after its arrival, up to the first that finds no path."""
        route, link, backhaul = self._route, self._link, self._world.backhaul
        if not backhaul:
            return made.astype(float)
        origin = self.request.arrival
        first, last = (origin + made.item(0)) // SLOT, (origin + made.item(-1)) // SLOT
        cells = [(slot * SLOT, cell) for slot, cell in link.channel.sites(first, last + 1)] if link else None
        ready = backhaul.stream(route.server, origin, made, cells or [(0, route.cell)], self._reply_bytes(1))
        check_life(ready.item(-1) if len(ready) else 0)
        return ready

    def _cut_short(self, ready: Floats) -> Delivery:
        """How the tokens of an output that will never be whole were streamed."""
        origin = self.request.arrival
        if not len(ready):
            return Delivery()
        if self._link:
            return self._link.stream_cut_short(origin, ready, each=self._world.ledger.tokens is not None)
        return Delivery(origin + round(ready.item(0)), None, None, ready)
