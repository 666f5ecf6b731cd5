"""Prices the GPU's time and memory, from the best steady way to serve requests like the recent ones.

If a pass comes every T seconds, its fixed time takes a known part of the GPU, each request has a known chance of
being on time, and those served share the rest of the time and the memory. That is a knapsack. A resource's price is
how many more are served with a little more of it.
"""

from collections import deque, namedtuple
from collections.abc import Callable, Sequence
from math import inf
from operator import attrgetter
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.policies.api.view import Job, View
from simulator.policies.live.costs import Passes
from simulator.policies.live.estimate import Options
from simulator.policies.live.objective import ShadowPrices, miss, slack
from simulator.policies.live.tuning import Tuning

_Singles = NDArray[np.float32]  # twice as quick as doubles here, and as good for prices

_SPARE = np.geomspace(0.9, 0.08, 14, dtype=np.float32)  # the passes' fixed time over T
_RECENT, _RECENT_S = 256, 120.0  # the arrivals that prices are made from
_SWITCH = 0.01  # the part of them that loading or unloading the draft must gain
_CAPS = 3  # this many of the depths are tried as the deepest, or up to one past the last that was best
_WAIT_S = 0.05  # for a decision
_QUIET, _QUIET_S = 0.15, 0.6  # news is gathered for this part of the time that the more urgent can wait, or this long

_Services = namedtuple(
    "_Services", "stall_s work_s passes due_s passes_std due_std_s rounds_var first_s gap_s end_bytes growth_bytes"
)  # those attributes of many, as arrays
_read, _ROW = attrgetter(*_Services._fields), Struct(f"{len(_Services._fields)}f")


class Pricer:
    """Keeps what follows from the recent arrivals: the prices, whether the draft pays, and how long they can wait."""

    def __init__(self, depths: list[int], tuning: Tuning) -> None:
        self.prices, self.draft_wanted, self.quiet_s, self.rate_per_s = ShadowPrices(), max(depths) > 0, 0.0, 0.0
        self.depths, self._depths, self._tuning = depths[:_CAPS], depths, tuning
        self._recent: deque[tuple[float, Job, Passes, bytes]] = deque(maxlen=_RECENT)
        self._seen, self._unseen, self._updated_s = 0, 0, 0.0

    def note(self, now_s: float, job: Job, options: Options, passes: Passes) -> None:
        """Takes in an arrival, if it has some limit. Its `options` are at all of `depths`, if it is draftable."""
        if job.deadline_s < inf or min(job.timeout_s, job.ttft_limit_s, job.tpot_limit_s, job.itl_limit_s) < inf:
            self._recent.append((now_s, job, passes, packed(options, self.depths)))
            self._unseen += 1

    def is_due(self, now_s: float) -> bool:
        return self._unseen >= max(len(self._recent) // 2, 4) or now_s >= self._updated_s + _RECENT_S / 4

    def update(self, view: View, passes: Passes, estimate: Callable[[Job], Options]) -> None:
        recent, tuning, was_wanted = self._recent, self._tuning, self.draft_wanted
        self._seen += self._unseen
        self._unseen, self._updated_s, self.draft_wanted = 0, view.now_s, max(self.depths) > 0
        # The earlier half is left out, since predictions from history start poor.
        while recent and (recent[0][0] < view.now_s - _RECENT_S or len(recent) > max(self._seen // 2, 16)):
            recent.popleft()
        if len(recent) < 4:
            self.prices, self.quiet_s = ShadowPrices(), 0.0
            return
        row_bytes = len(self.depths) * _ROW.size
        rows = [
            row
            if then.costs is passes.costs and then.member_s == passes.member_s and len(row) == row_bytes
            else packed(estimate(job), self.depths)
            for _, job, then, row in recent
        ]
        service = _Services(*(table := unpacked(rows)))
        fixed_s = np.array([passes.fixed_s[depth] for depth in self.depths], np.float32)
        alone_s = service.stall_s + service.passes * (fixed_s[:, None] + service.work_s)
        wait_s = np.minimum(service.due_s - alone_s, service.first_s - service.stall_s).max(axis=0)
        short_s, typical_s = np.sort(wait_s.clip(0, _RECENT_S))[[len(recent) // 5, len(recent) // 2]].tolist()
        self.quiet_s = min(short_s * _QUIET, _QUIET_S)
        span_s = view.now_s - recent[0][0] + typical_s / 4 + 1e-3  # a burst is spread over the time that it can wait
        self.rate_per_s = len(recent) / span_s

        def plan(loaded: bool) -> tuple[float, ShadowPrices, int]:
            caps = len(self.depths) if loaded else 1
            return steady_plan(table[:, :caps], span_s, fixed_s[:caps], view.machine.kv_room_bytes(loaded), tuning)

        served, self.prices, cap = plan(self.draft_wanted)
        if len(self.depths) > 1 and self.prices.memory:
            without, prices, _ = plan(False)
            if (without - served) / len(recent) > (_SWITCH if was_wanted else -_SWITCH):
                self.draft_wanted, self.prices = False, prices
        self.depths = self._depths[: max(cap + 2, _CAPS)]


def packed(options: Options, depths: Sequence[int]) -> bytes:
    """A request that cannot draft has AD in the place of every depth."""
    return b"".join([_ROW.pack(*_read(options.get(depth) or options[0])) for depth in depths])


def unpacked(rows: list[bytes]) -> _Singles:
    """With the axes [attribute, depth, request]."""
    return np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1, len(_Services._fields)).T.copy()


def steady_plan(
    recent: _Singles, span_s: float, fixed_s: _Singles, room_bytes: float, tuning: Tuning
) -> tuple[float, ShadowPrices, int]:
    """How many of the arrivals of `span_s` could be on time, the prices, and which depth is the best cap."""
    worth, work, held, stay = np.concatenate(
        [_ranked(recent[:, : cap + 1], span_s, cap_s, room_bytes) for cap, cap_s in enumerate(fixed_s)], axis=1
    )
    open_time = np.tile(1 - _SPARE, len(fixed_s))
    time_used, memory_used = work.cumsum(axis=1) / open_time[:, None], held.cumsum(axis=1)

    # The load is never steady, so each plan is also tried with less and more of each resource.
    less, more = 1 - tuning.spread, 1 + tuning.spread
    times, memories = np.array([(1, 1), (less, 1), (more, 1), (1, less), (1, more)], np.float32).T[:, :, None, None]
    chosen = (time_used <= times) & (memory_used <= memories)
    served = (worth * chosen).sum(axis=2)
    plan = served.mean(axis=0).argmax()
    _, less_time, more_time, less_memory, more_memory = (served.max(axis=1) / (2 * tuning.spread * span_s)).tolist()
    busy, time = float(work[plan] @ chosen[0, plan]), open_time.item(plan)
    if not busy:
        return 0.0, ShadowPrices(), len(fixed_s) - 1
    prices = ShadowPrices(
        work=(more_time - less_time) / time,
        memory=(more_memory - less_memory) / room_bytes,
        pace=tuning.pace_price * served.item(0, plan) / span_s,
        spare=(1 - busy) * tuning.headroom,
        members=float(stay[plan] @ chosen[0, plan]) * (1 - time) / (1 - busy),
    )
    return float(served[:, plan].mean()), prices, int(plan) // len(_SPARE)


def _ranked(recent: _Singles, span_s: float, fixed_s: float, room_bytes: float) -> _Singles:
    """By T and request, the best value first: its chance, and its parts of the time, the memory and the batch."""
    service: Any = _Services(*recent[:, :, None])  # [depth, T, request]
    period_s: Any = (fixed_s / _SPARE)[:, None]
    rows = np.empty((4, recent.shape[1], len(_SPARE), recent.shape[2]), np.float32)
    chance, work, held, stay = rows
    chance[:] = 1 - miss(*slack(service, service.stall_s + _WAIT_S, period_s), np.tanh)
    chance *= period_s <= np.minimum(service.gap_s, service.first_s - service.stall_s)
    work[:] = (service.stall_s + service.passes * service.work_s) / span_s
    stay[:] = service.passes * (period_s / span_s)
    held[:] = stay * ((service.end_bytes - service.growth_bytes * service.passes / 2) / room_bytes)
    value = chance / (work / (1 - _SPARE[:, None]) + held + 1e-12)

    best, depths = value[0], np.zeros(value.shape[1:], int)
    for depth in range(1, len(value)):
        depths[value[depth] > best] = depth
        best = np.maximum(best, value[depth])
    order = (-best).argsort(axis=1) + np.arange(0, best.size, best.shape[1])[:, None]
    ranked: _Singles = rows.reshape(4, -1).take(depths.take(order) * best.size + order, axis=1)
    ranked *= ranked[0] > 0.5
    return ranked
