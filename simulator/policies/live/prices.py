"""Prices the GPU's time and memory, from the best steady way to serve requests like the recent ones.

If a pass comes every T seconds, its fixed time takes a known part of the GPU, each request has a known chance of
being on time, and those served share the rest of the time and the memory. That is a knapsack. A resource's price is
how many more are served with a little more of it.
"""

from collections import deque
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from simulator.policies.api.view import Job, View
from simulator.policies.live.estimate import Service
from simulator.policies.live.objective import ShadowPrices, miss, slack
from simulator.policies.live.tuning import Tuning
from simulator.request import Floats

_SPARE = np.geomspace(0.9, 0.08, 14)  # the passes' fixed time over T
_RECENT, _RECENT_S = 256, 120.0  # the arrivals that prices are made from
_SWITCH = 0.01  # the part of them that loading or unloading the draft must gain
_CAPS = 4  # this many of the depths are tried as the deepest
_WAIT_S = 0.05  # for a decision
_QUIET, _QUIET_S = 0.15, 0.6  # news is gathered for this part of the time that the more urgent can wait, or this long


class Pricer:
    """Keeps what follows from the recent arrivals: the prices, whether the draft pays, and how long they can wait."""

    def __init__(self, depths: list[int], tuning: Tuning) -> None:
        self.prices, self.draft_wanted, self.quiet_s = ShadowPrices(), max(depths) > 0, 0.0
        self._depths, self._tuning = depths, tuning
        self._recent: deque[tuple[float, Job]] = deque(maxlen=_RECENT)
        self._seen, self._unseen, self._updated_s = 0, 0, 0.0

    def note(self, view: View) -> bool:
        """Takes in the arrivals that have some limit, and says whether it is time for an update."""
        for job in view.arrived:
            if min(job.deadline_s, job.timeout_s, job.ttft_limit_s, job.tpot_limit_s, job.itl_limit_s) < inf:
                self._recent.append((view.now_s, job))
                self._unseen += 1
        return self._unseen >= max(len(self._recent) // 2, 4) or view.now_s >= self._updated_s + _RECENT_S / 8

    def update(self, view: View, fixed_s: Floats, estimate: Callable[[list[Job]], Floats]) -> None:
        recent, tuning, was_wanted = self._recent, self._tuning, self.draft_wanted
        self._seen += self._unseen
        self._unseen, self._updated_s, self.draft_wanted = 0, view.now_s, max(self._depths) > 0
        # The earlier half is left out, since predictions from history start poor.
        while recent and (recent[0][0] < view.now_s - _RECENT_S or len(recent) > max(self._seen // 2, 16)):
            recent.popleft()
        if len(recent) < 4:
            self.prices, self.quiet_s = ShadowPrices(), 0.0
            return
        service = Service(*(table := estimate([job for _, job in recent])))
        alone_s = service.stall_s + service.passes * (fixed_s + service.work_s) + service.barred
        wait_s = np.minimum(service.due_s - alone_s, service.first_s - service.stall_s).max(axis=1)
        short_s, typical_s = np.sort(wait_s.clip(0, _RECENT_S))[[len(recent) // 5, len(recent) // 2]].tolist()
        self.quiet_s = min(short_s * _QUIET, _QUIET_S)
        span_s = view.now_s - recent[0][0] + typical_s / 4 + 1e-3  # a burst is spread over the time that it can wait

        def plan(loaded: bool) -> tuple[float, ShadowPrices]:
            caps = self._depths[:_CAPS] if loaded else [0]
            room_bytes = view.machine.kv_room_bytes(loaded)
            return steady_plan(table, span_s, fixed_s, caps, room_bytes, tuning)

        served, self.prices = plan(self.draft_wanted)
        if len(self._depths) > 1 and self.prices.memory:
            without, prices = plan(False)
            if (without - served) / len(recent) > (_SWITCH if was_wanted else -_SWITCH):
                self.draft_wanted, self.prices = False, prices


def steady_plan(
    recent: Floats, span_s: float, fixed_s: Floats, caps: Sequence[int], room_bytes: float, tuning: Tuning
) -> tuple[float, ShadowPrices]:
    """How many of the arrivals of `span_s` could be on time, and the prices. It tries each of the `caps` on depth."""
    worth, work, held, stay = np.concatenate(
        [_ranked(recent, span_s, fixed_s, cap, room_bytes, tuning) for cap in caps], axis=1
    )
    open_time = np.tile(1 - _SPARE, len(caps))
    time_used, memory_used = work.cumsum(axis=1) / open_time[:, None], held.cumsum(axis=1)

    # The load is never steady, so each plan is also tried with less and more of each resource.
    less, more = 1 - tuning.spread, 1 + tuning.spread
    times, memories = np.array([(1, 1), (less, 1), (more, 1), (1, less), (1, more)]).T[:, :, None, None]
    chosen = (time_used <= times) & (memory_used <= memories)
    served = (worth * chosen).sum(axis=2)
    plan = served.mean(axis=0).argmax()
    _, less_time, more_time, less_memory, more_memory = served.max(axis=1) / (2 * tuning.spread * span_s)
    busy = float(work[plan] @ chosen[0, plan])
    if not busy:
        return 0.0, ShadowPrices()
    return float(served[:, plan].mean()), ShadowPrices(
        work=(more_time - less_time) / open_time[plan],
        memory=(more_memory - less_memory) / room_bytes,
        pace=tuning.pace_price * served[0, plan] / (busy * span_s),
        spare=1 - busy,
        members=float(stay[plan] @ chosen[0, plan]) * (1 - open_time[plan]) / (1 - busy),
    )


def _ranked(recent: Floats, span_s: float, fixed_s: Floats, cap: int, room_bytes: float, tuning: Tuning) -> Floats:
    """By T and request, the best value first: its chance, and its parts of the time, the memory and the batch."""
    service = Service(*recent[:, :, : cap + 1].transpose(0, 2, 1)[:, :, None])  # [depth, T, request]
    period_s = (fixed_s[cap] / _SPARE)[:, None]
    chance = 1 - miss(*slack(service, service.stall_s + _WAIT_S, period_s))
    chance *= (service.barred == 0) & (period_s <= service.gap_s) & (service.stall_s + period_s <= service.first_s)
    work = (service.stall_s + service.passes * service.work_s) / span_s + 0 * period_s
    stay = service.passes * period_s / span_s
    held = stay * (service.start_bytes + service.end_bytes) / (2 * room_bytes)
    value = chance / np.maximum(work / (1 - _SPARE[:, None]) + held, 1e-12)

    periods, order = np.arange(len(_SPARE))[:, None], (-value.max(axis=0)).argsort(axis=1)
    best = value.argmax(axis=0)[periods, order], periods, order
    rows: Floats = np.array([each[best] for each in (chance, work, held, stay)])
    rows *= rows[0] > 0.5
    return rows
