"""How loaded the GPUs and the cells were around each request."""

from collections.abc import Sequence

import numpy as np

from simulator.request import Floats, Ints, Requests
from simulator.results.records import ServerLog
from simulator.scenario.events import Event, ThrottleEvent


def airtime_columns(airtimes: dict[int, tuple[int, float]], count: int) -> dict[str, Floats]:
    """For uploads that waited for a policy's word: their shared cell or -1, and their time on its whole band."""
    if not airtimes:
        return {}
    cell, airtime_s = np.full(count, -1.0), np.zeros(count)
    cell[list(airtimes)], airtime_s[list(airtimes)] = np.transpose(list(airtimes.values()))
    return {"upload_cell": cell, "airtime_s": airtime_s}


class OfferedLoad:
    """Its methods take the rows of some requests."""

    def __init__(
        self, requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog], events: Sequence[Event]
    ) -> None:
        self._requests, self._records, self._servers = requests, records, servers
        self._throttles = [event for event in events if isinstance(event, ThrottleEvent)]
        self._offered: dict[int, tuple[Floats, Floats]] = {}  # by server: arrivals, and the work offered before each
        self._idle: dict[int, tuple[Floats, Floats]] = {}  # by server: times, and the idle time before each
        for number, server in enumerate(servers):
            rows = np.flatnonzero(records["server"] == number)
            self._offered[number] = requests.arrival_s[rows], np.r_[0, self._work_s(server, rows).cumsum()]
            if server.streams and server.predicts:
                self._idle[number] = self._idle_curve(rows[records["batch"][rows] >= 0])

    def need(self, rows: Ints, alone_s: Floats, left_s: Floats) -> Floats:
        """The part of its GPU that it needed to finish in `left_s`, with all who came about then served too.

        A GPU that is offered `load` seconds of work each second stretches every pass by 1 / (1 - load), however
        much memory it has. The need is NaN for a request with no deadline, or no time left.
        """
        need = np.full(len(rows), np.nan)
        for number, (arrivals_s, offered_s) in self._offered.items():
            here = (self._records["server"][rows] == number) & np.isfinite(left_s) & (left_s > 0)
            arrival_s, span_s = self._requests.arrival_s[rows[here]], left_s[here]
            part = _load_around(arrival_s, span_s, arrivals_s, offered_s) + alone_s[here] / span_s
            for event in self._throttles:
                if event.server in (None, self._servers[number].name):
                    part[(event.start_s < arrival_s + span_s) & (arrival_s < event.end_s)] *= event.factor
            need[here] = part
        return need

    def cell_need(self, rows: Ints, left_s: Floats) -> Floats:
        """The same of its shared cell's uplink, from `airtime_columns`. NaN if it has none."""
        need = np.full(len(rows), np.nan)
        cells, airtime_s, arrival_s = self._records["upload_cell"], self._records["airtime_s"], self._requests.arrival_s
        for cell in set(cells[rows].tolist()) - {-1}:
            within = cells == cell
            asked = rows[here := within[rows]]
            offered = arrival_s[within], np.r_[0, airtime_s[within].cumsum()]
            need[here] = _load_around(arrival_s[asked], left_s[here], *offered) + airtime_s[asked] / left_s[here]
        return need

    def idle_s(self, rows: Ints) -> Floats:
        """How long the GPU stood idle while a continuous policy, having seen it, left it waiting."""
        idle_s, reached = np.zeros(len(rows)), ~np.isnan(self._records["received_s"][rows])
        for number, curve in self._idle.items():
            here = rows[chosen := (self._records["server"][rows] == number) & reached]
            queued_s = self._queued_s(here)
            seen_s, left_s = queued_s + self._records["epoch_wait_s"][here], queued_s + self._records["queue_s"][here]
            idle_s[chosen] = np.maximum(np.interp(left_s, *curve) - np.interp(seen_s, *curve), 0)
        return idle_s

    def _queued_s(self, rows: Ints) -> Floats:
        return self._requests.arrival_s[rows] + self._records["received_s"][rows]

    def _idle_curve(self, started: Ints) -> tuple[Floats, Floats]:
        records = self._records
        start_s = self._queued_s(started) + records["queue_s"][started]
        end_s = start_s + sum(records[f"{stage}_s"][started] for stage in ("prefill", "decode", "preempted"))
        order = np.argsort(start_s)
        free_s = np.r_[0, np.maximum.accumulate(end_s[order])]
        busy_s = np.r_[start_s[order], (self._requests.arrival_s + records["elapsed_s"]).max()]
        gaps = np.r_[True, busy_s[1:] > free_s[1:]]
        free_s, busy_s = free_s[gaps], busy_s[gaps]
        total_s = (busy_s - free_s).cumsum()
        return np.c_[free_s, busy_s].ravel(), np.c_[total_s - (busy_s - free_s), total_s].ravel()

    def _work_s(self, server: ServerLog, rows: Ints) -> Floats:
        """Under AD, padded as its server pads, and without the fixed time of passes, which a batch shares."""
        cost, requests = server.machine.target.cost, self._requests
        prompt, steps = requests.input_tokens[rows].astype(float), requests.output_tokens[rows].astype(float) - 1
        known = np.minimum(requests.cached_tokens[rows], prompt - 1) * server.streams
        if (pads := self._records["pad_tokens"][rows]).any():
            prompt = np.maximum(prompt, pads[pads > 0].mean())
        work_s: Floats = cost.prefill_s(prompt - known, known) + cost.run_s(steps, prompt + 0.5)
        return work_s


def _load_around(time_s: Floats, span_s: Floats, arrivals_s: Floats, offered_s: Floats) -> Floats:
    """The work offered each second, within `span_s` of each time. `offered_s` is all that came before each arrival."""
    before, after = (offered_s[np.searchsorted(arrivals_s, time_s + side * span_s)] for side in (-1, 1))
    window_s = np.minimum(time_s + span_s, arrivals_s.max(initial=0)) - np.maximum(time_s - span_s, 0)
    load: Floats = (after - before) / np.maximum(window_s, span_s)
    return load
