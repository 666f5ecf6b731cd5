"""A server's GPU as a run goes: its speed, the weights that it holds, and the passes that are on it."""

from collections.abc import Callable

import numpy as np

from simulator.clock import NEVER, SECOND, check_life
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.hardware.sharing import Demand, Sharing
from simulator.request import Floats, Ints
from simulator.results.records import ServerLog


class Lane:
    """One static batch's passes on its share of the GPU. Times are in ticks after `start`.

    `on_change` is called when its `ends` move.
    """

    def __init__(self, start: int, on_change: Callable[[], None]) -> None:
        self.start, self.on_change = start, on_change
        self.ends: Ints = np.zeros(0, np.int64)  # of each pass
        self.unstretched: Ints = self.ends  # the same, had it never had a neighbour
        self.stretched = 0  # what neighbours had cost it when the GPU last looked
        self.bandwidth: Floats = np.zeros(0)  # the part of what batches share that each pass asks for
        self.spent = Demand(*np.zeros((4, 0)))  # on each pass

    def begun(self, now: int) -> int:
        """How many passes began before `now`."""
        return min(int(self.ends.searchsorted(now - self.start)) + 1, len(self.ends)) if now > self.start else 0

    def ended(self, now: int) -> int:
        return int(self.ends.searchsorted(now - self.start, side="right"))


class RunningGpu:
    """A continuous server has it to itself, and tells it what it `ran`. Static batches share it, each in a `Lane`."""

    def __init__(self, machine: Machine, plugin: PluggedCost | None, sharing: Sharing, log: ServerLog) -> None:
        self.machine, self.plugin = self._unthrottled = machine, plugin
        self.sharing, self._log = sharing, log
        self.draft_ready = 0 if machine.longest_tokens(True) > 0 else NEVER  # NEVER while it is not loaded
        self._lanes: list[Lane] = []
        self._busy_since = 0
        # While two lanes contend: some times from `_planned_at`, and how much both will have been stretched by each.
        self._planned_at = 0
        self._stretch: tuple[Ints, Ints] | None = None

    @property
    def draft_loaded(self) -> bool:
        return self.draft_ready < NEVER

    def throttle(self, factor: float) -> None:
        machine, plugin = self._unthrottled
        self.machine, self.plugin = machine.slowed(factor), plugin and plugin.slowed(factor)

    def ran(self, start: int, end: int, fixed: int) -> None:
        """It ran passes from `start` to `end`, and `fixed` ticks of that were not the sequences' own work."""
        self._log.worked(start, end)
        self._log.work += max(end - start - fixed, 0)

    def run(self, lane: Lane, now: int, kept: int, demand: Demand, share: float) -> None:
        """Starts a lane, or plans its passes again from the first that is not `kept`. `demand` is of them all."""
        self._catch_up(now)
        if lane not in self._lanes:
            self._note_busy(now)
            self._lanes.append(lane)
        coming = Demand(*(part[kept:] for part in demand))
        seconds = np.maximum(coming.on_share_s(share, self.sharing), 1 / SECOND)
        before = int(lane.unstretched[kept - 1]) if kept else 0
        check_life(before + seconds.sum() * SECOND)
        ends = np.rint(seconds * SECOND).astype(np.int64).cumsum() + before
        lane.unstretched = np.concatenate((lane.unstretched[:kept], ends))
        lane.ends = np.concatenate((lane.ends[:kept], ends + lane.stretched))
        lane.bandwidth = np.concatenate((lane.bandwidth[:kept], coming.held_s() / seconds))
        lane.spent = Demand(*(np.concatenate((old[:kept], new)) for old, new in zip(lane.spent, coming, strict=True)))
        self._contend(now)
        lane.on_change()

    def stop(self, lane: Lane, now: int) -> None:
        self._catch_up(now)
        self._note_busy(now)
        self._lanes.remove(lane)
        self._log.work += round(lane.spent.work_s[: lane.ended(now)].sum() * SECOND)
        self._contend(now)

    def _note_busy(self, now: int) -> None:
        if self._lanes:
            self._log.worked(self._busy_since, now)
        self._busy_since = now

    def _catch_up(self, now: int) -> None:
        if self._stretch:
            stretched = round(float(np.interp(now - self._planned_at, *self._stretch)))
            for lane in self._lanes:
                lane.stretched += stretched
        self._planned_at = now

    def _contend(self, now: int) -> None:
        """Whenever the passes in flight ask for more bandwidth than there is, both slow down in that proportion."""
        contended, self._stretch = self._stretch, None
        if self.sharing != "partitioned" or not self._lanes or (len(self._lanes) == 1 and not contended):
            return
        firsts = [lane.ended(now) for lane in self._lanes]
        # When each lane's passes would end, from now and with no more stretching.
        coming = [
            np.maximum(lane.unstretched[first:] - (now - lane.start - lane.stretched), 1)
            for lane, first in zip(self._lanes, firsts, strict=True)
        ]
        marks, asked = np.sort(np.concatenate([[0], *coming])), 0.0
        for lane, first, ends in zip(self._lanes, firsts, coming, strict=True):
            asked += np.append(lane.bandwidth[first:], 0)[ends.searchsorted(marks[1:])]
        stretch = np.append(0, (np.maximum(asked - 1, 0) * np.diff(marks)).cumsum()).round().astype(np.int64)
        if len(self._lanes) > 1:
            self._stretch = marks + stretch, stretch
        for lane, first, ends in zip(self._lanes, firsts, coming, strict=True):
            ends = ends + stretch[marks.searchsorted(ends)] + (now - lane.start)
            lane.ends = np.concatenate((lane.ends[:first], ends))
            lane.on_change()
