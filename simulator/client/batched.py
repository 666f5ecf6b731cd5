"""The way to a static server: it is told of the request, admits it, and only then is sent the prompt."""

import simpy

from simulator.client.remote import Process, RemoteJourney, Step
from simulator.network.stream import Delivery
from simulator.request import DOWNLINK, QUEUE, UPLINK, Outcome, Reason, Service


class BatchedJourney(RemoteJourney):
    __slots__ = ()

    def _set_out(self) -> None:
        self._world.env.process(self._announce())

    def estimate(self, tokens: int) -> tuple[float, float]:
        link, path = self._link, self._path
        upload_s = download_s = 0.0
        if link or path:
            upload_bytes, download_bytes = self._upload_bytes(), self._reply_bytes(tokens)
            if link:
                upload_s = link.estimate_s("uplink", upload_bytes)
                download_s = link.estimate_s("downlink", download_bytes)
                self._route.link_estimate_s = upload_s + download_s
            if path:
                inwards_s, outwards_s = path.time_s(upload_bytes), path.time_s(download_bytes)
                self._route.backhaul_estimate_s = inwards_s + outwards_s
                return upload_s + inwards_s, download_s + outwards_s
        return upload_s, download_s

    def airtime(self, tokens: int) -> tuple[int, float, float]:
        if not (link := self._link):
            return -1, 0.0, 0.0
        cell, uplink_s = link.airtime_s("uplink", self._upload_bytes())
        return cell, uplink_s, link.airtime_s("downlink", self._reply_bytes(tokens))[1]

    def upload(self) -> simpy.Event:
        return self._world.env.process(self._upload())

    def deliver(self, service: Service) -> None:
        self._leave_server(service, "")
        self._world.env.process(self._download(service))

    def drop(self, service: Service, outcome: Outcome, reason: Reason) -> None:
        self._leave_server(service, reason)
        self._record(service, outcome, reason, Delivery())

    def _announce(self) -> Process:
        if (yield from self._reach_server(0.0)):
            self._submit(keep_times=self._world.ledger.tokens is not None)

    def _upload(self) -> Step:
        size_bytes = self._upload_bytes()
        reason = yield from self._radio(UPLINK, size_bytes)
        self.request.sent = self._now
        if not reason and not self._ended:
            reason = yield from self._wired(size_bytes, outwards=False)
        self.request.enter(QUEUE, self._now)
        return reason

    def _download(self, service: Service) -> Process:
        size_bytes = self._reply_bytes(self.request.output_tokens)
        self.request.enter(DOWNLINK, self._now)
        reason = (yield from self._wired(size_bytes, outwards=True)) or (yield from self._radio(DOWNLINK, size_bytes))
        self._finish(service, reason, Delivery() if reason else Delivery(self._now, self._now))
