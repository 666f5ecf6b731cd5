"""Stands in for `DecodeBatch`, and skips over passes for as long as the cost model is linear and nothing changes."""

import heapq
from array import array
from bisect import bisect_right
from itertools import count
from typing import NamedTuple

import numpy as np

from simulator.clock import NEVER, check_life
from simulator.serving.continuous.groups import AdGroup
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.rounds import SdRounds, Stretch
from simulator.serving.continuous.runs import DrawnRun, Run, SteadyRun
from simulator.serving.continuous.sequence import Chunks, Sequence
from simulator.serving.continuous.timing import StepTimer

_LOOK_AHEAD = 32  # the most rounds in a run; those past a cut are wasted
_HISTORY = 1 << 16  # pass times are kept until there are this many more than are needed
_AFTER_IDS = 1 << 40

# The count of passes at which a sequence ends or must be planned again, its place among those that end together,
# the count at which it ends if that is known, ...
_Entry = tuple[int, int, int, Sequence, AdGroup | Stretch]


class _Trail(NamedTuple):
    first_pass: int  # the count of passes when it joined
    sat_out: int  # the part of the next pass's duration that was before then
    made: bytearray  # its tokens in each pass, up to the end of its last stretch of SD


class FastForward:
    """`Decoding` says what the methods do."""

    def __init__(self, timer: StepTimer, kv: KvCache) -> None:
        self.passes = self.size = self.width = 0
        self._timer, self._kv = timer, kv
        self._groups: list[AdGroup] = []
        self._sd, self._sd_places = SdRounds(timer, kv), count(_AFTER_IDS)
        self._entries: dict[Sequence, _Entry] = {}
        self._stops: list[_Entry] = []  # the same, as a heap
        self._trails: dict[Sequence, _Trail] = {}  # of those whose token times are wanted, oldest first
        self._durations = array("q")  # of the latest passes, while there are any of those
        self._sat_out = 0  # the time since the last of them, which the next one's duration takes in

    def add(self, sequence: Sequence) -> None:
        if sequence.token_times is not None:
            self._trails[sequence] = _Trail(self.passes, self._sat_out, bytearray())
        self._join(sequence, sequence.request.output_tokens - sequence.committed_tokens)

    def remove(self, sequence: Sequence) -> None:
        request, left = sequence.request, self._leave(sequence)
        if sequence.token_times is not None:
            first_pass, sat_out, trail = self._trails.pop(sequence)
            passes = self.passes - first_pass
            ends = np.add.accumulate(np.frombuffer(self._durations[len(self._durations) - passes :], np.int64))
            ends += request.since - sat_out - request.arrival
            if trail:
                ends = ends.repeat(np.frombuffer(trail.ljust(passes, b"\1"), np.uint8))
            sequence.token_times.append(ends)
        sequence.committed_tokens = request.output_tokens - left

    def set_depth(self, sequence: Sequence, depth: int) -> None:
        left = self._leave(sequence)
        sequence.depth = depth
        self._join(sequence, left)

    def retime(self, timer: StepTimer) -> None:
        members = [(sequence, self._leave(sequence), place) for _, place, _, sequence, _ in self._stops.copy()]
        self._timer, self._groups, self._sd = timer, [], SdRounds(timer, self._kv)
        for member in members:
            self._join(*member)

    def generated(self, sequence: Sequence) -> int:
        _, _, last_pass, _, part = self._entries[sequence]
        left = part.catch_up(sequence, self.passes) if type(part) is Stretch else last_pass - self.passes
        return sequence.request.output_tokens - left

    def drafting(self) -> int:
        return len(self._sd.depths)

    def needed_bytes(self) -> float:
        sd = self._sd
        needed = sd.held_bytes[self.passes - sd.zero] if sd.depths else 0.0
        for group in self._groups:
            needed += group.held_bytes(self.passes + 1)
        return needed

    def last_needed_bytes(self, run: Run) -> float:
        return self._held_bytes(self.passes + run.count)

    def one_pass(self, now: int, chunks: Chunks) -> Run:
        sd = self._sd
        fixed = self._timer.fixed(chunks, self.size, sd.depths)
        ticks = fixed + self._timer.chunks_work(chunks)
        for group in self._groups:
            line, size, context = group.line, group.size, group.origins + self.passes * group.size
            ticks += size * line.base + context * line.slope + (line.mixed * (context + size) if chunks.target else 0)
        if sd.depths:
            at = self.passes - sd.zero
            ticks += int(sd.work[at] + sd.mixed_work[at] if chunks.target else sd.work[at])
        return SteadyRun(now, ticks, 0, 1, fixed)

    def pass_without(self, now: int, chunks: Chunks) -> Run:
        fixed = self._timer.fixed(chunks, 0, ())
        return SteadyRun(now, fixed + self._timer.chunks_work(chunks), 0, 1, fixed)

    def sit_out(self, run: Run) -> list[Sequence]:
        self._sat_out += run.end - run.start
        return []

    def passes_until(self, now: int, horizon: int) -> Run:
        passes, room_bytes, block, sd = self.passes, self._kv.room_bytes, self._kv.block_tokens, self._sd
        most = self._stops[0][0] - passes
        fixed = self._timer.decoding_fixed(self.size, sd.depths)
        first, growth, most_bytes = fixed, 0, 0.0
        for group in self._groups:
            line, kv, size, context = group.line, group.kv, group.size, group.origins + passes * group.size
            first += size * line.base + context * line.slope
            growth += size * line.slope
            most_bytes += size * kv.base_bytes + (context + size * (most + block)) * kv.token_bytes
        if sd.depths:
            return DrawnRun(now, self._drawn(first, growth, most, horizon - now, room_bytes - most_bytes), fixed)
        if most_bytes > room_bytes:
            most = bisect_right(range(passes + 1, passes + most + 1), room_bytes, key=self._held_bytes)
        run = SteadyRun(now, first, growth, most, fixed)
        if horizon < run.end:
            run.cut(horizon)
        return run

    def advance(self, run: Run) -> list[Sequence]:
        self.passes = passes = self.passes + run.count
        if self._trails:
            check_life(run.end - run.start)
            self._durations.fromlist(run.durations())
            if self._sat_out and run.count:
                self._durations[-run.count] += self._sat_out
            if len(self._durations) > _HISTORY:
                self._forget_durations()
        self._sat_out = 0
        stops = self._stops
        if not stops or stops[0][0] != passes:
            return []
        _, _, last_pass, sequence, _ = stops[0]
        if last_pass == passes and len(stops) > 2 and stops[1][0] != passes != stops[2][0]:  # the heap's next two
            return [sequence]
        done = []
        for _, place, last_pass, sequence, _ in sorted([entry for entry in stops if entry[0] == passes]):
            if last_pass == passes:
                done.append(sequence)
            else:
                self._join(sequence, self._leave(sequence), place)
        return done

    def _held_bytes(self, passes: int) -> float:
        """During the pass that brings the count to that."""
        held = sum([group.held_bytes(passes) for group in self._groups])
        return held + self._sd.held_bytes[passes - 1 - self._sd.zero] if self._sd.depths else held

    def _drawn(self, ad_ticks: int, ad_growth: int, most: int, span: int, sd_bytes: float) -> list[int]:
        """The next passes' times. Blocks could run out, and are counted, only where SD holds more than `sd_bytes`."""
        sd, passes = self._sd, self.passes
        durations: list[int] = []
        work, held_bytes, start = sd.work, sd.held_bytes, passes - sd.zero
        for at in range(start, start + (most if most < _LOOK_AHEAD else _LOOK_AHEAD)):
            if held_bytes[at] > sd_bytes and durations and self._held_bytes(at + sd.zero + 1) > self._kv.room_bytes:
                break
            durations.append(ticks := ad_ticks + int(work[at]))
            ad_ticks += ad_growth
            if (span := span - ticks) <= 0:
                break
        return durations

    def _forget_durations(self) -> None:
        unneeded = len(self._durations) - (self.passes - next(iter(self._trails.values())).first_pass)
        if unneeded > _HISTORY:
            del self._durations[:unneeded]

    def _join(self, sequence: Sequence, left: int, place: int = 0) -> None:
        self.size += 1
        self.width += sequence.depth + 1
        request, passes = sequence.request, self.passes
        entry: _Entry
        if sequence.depth:
            stretch = self._sd.add(sequence, left, passes)
            stop = passes + len(stretch.made)
            entry = stop, place or next(self._sd_places), stop if stretch.ends else NEVER, sequence, stretch
        else:
            context = request.input_tokens + request.output_tokens - 1 - left
            line = self._timer.line(0, context)
            for group in self._groups:
                if group.line is line:
                    break
            else:
                self._groups.append(group := AdGroup(line, self._kv.line(False, context), self._kv.block_tokens))
            group.count(context - passes, 1)
            stop = passes + (left if context + left <= line.until else line.until - context)
            entry = stop, request.id, passes + left, sequence, group
        self._entries[sequence] = entry
        heapq.heappush(self._stops, entry)

    def _leave(self, sequence: Sequence) -> int:
        """Returns its tokens left."""
        self.size -= 1
        self.width -= sequence.depth + 1
        _, _, last_pass, _, part = entry = self._entries.pop(sequence)
        if self._stops[0] is entry:
            heapq.heappop(self._stops)
        else:
            self._stops.remove(entry)
            heapq.heapify(self._stops)
        if isinstance(part, AdGroup):
            part.count(sequence.request.input_tokens + sequence.request.output_tokens - 1 - last_pass, -1)
            return last_pass - self.passes
        if sequence.token_times is not None:
            first_pass, _, trail = self._trails[sequence]
            trail += b"\1" * (part.start - first_pass - len(trail)) + part.made[: self.passes - part.start]
        return self._sd.remove(sequence, part, self.passes)
