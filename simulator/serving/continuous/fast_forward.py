"""Stands in for `DecodeBatch`, and skips over passes for as long as the cost model is linear and nothing changes."""

import heapq
from array import array
from bisect import bisect_right
from itertools import pairwise
from operator import le

import numpy as np

from simulator.clock import check_life
from simulator.serving.continuous.groups import AdGroup, SdGroup, last_context
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.runs import DrawnRun, Run, SteadyRun
from simulator.serving.continuous.sequence import Chunks, Sequence
from simulator.serving.continuous.timing import PassTimer

_LOOK_AHEAD = 24  # the most rounds worked out at once; those past a cut are wasted
_HISTORY = 1 << 16  # pass times are kept until there are this many more than are needed

# An AD sequence: the count of passes at which it ends or leaves its line, its id, the count at which it ends, ...
_Entry = tuple[int, int, int, Sequence, AdGroup]


class FastForward:
    """`Decoding` says what the methods do. Drafts are counted only if `count_drafts`, or for history."""

    def __init__(self, timer: PassTimer, kv: KvCache, count_drafts: bool) -> None:
        self.passes = self.size = self.width = 0
        self._timer, self._kv, self._count_drafts = timer, kv, count_drafts
        self._groups: list[AdGroup] = []
        self._entries: dict[Sequence, _Entry] = {}
        self._stops: list[_Entry] = []  # the same, as a heap
        self._sd = SdGroup(kv.block_tokens)
        self._undrafted: set[Sequence] = set()  # SD sequences that have yet to draft a token
        # Those whose token times are wanted, oldest first: the count of passes when each joined, and its tokens left
        # after each pass since. AD's passes are filled in later.
        self._trails: dict[Sequence, tuple[int, list[int]]] = {}
        self._durations = array("q")  # of the latest passes, while there are any of those

    def add(self, sequence: Sequence) -> None:
        if sequence.token_times is not None:
            self._trails[sequence] = self.passes, []
        self._join(sequence, sequence.request.output_tokens - sequence.committed_tokens)

    def remove(self, sequence: Sequence) -> None:
        request, left = sequence.request, self._leave(sequence)
        if sequence.token_times is not None:
            first_pass, trail = self._trails[sequence]
            ends = np.frombuffer(
                self._durations[len(self._durations) - (self.passes - first_pass) :], np.int64
            ).cumsum()
            if trail:
                self._fill_trail(sequence, left)
                lefts = np.array([request.output_tokens - sequence.committed_tokens, *trail], np.int64)
                ends = ends.repeat(lefts[:-1] - lefts[1:])
            sequence.token_times.append(ends + (request.since - request.arrival))
            del self._trails[sequence]
        sequence.committed_tokens = request.output_tokens - left

    def set_depth(self, sequence: Sequence, depth: int) -> None:
        left = self._leave(sequence)
        sequence.depth = depth
        self._join(sequence, left)

    def retime(self, timer: PassTimer) -> None:
        lefts = {sequence: self._leave(sequence) for sequence in [*self._entries, *self._sd.sequences]}
        self._timer, self._groups = timer, []
        for sequence, left in lefts.items():
            self._join(sequence, left)

    def generated(self, sequence: Sequence) -> int:
        if sequence.depth:
            return sequence.request.output_tokens - self._sd.left[self._sd.sequences.index(sequence)]
        return sequence.request.output_tokens - (self._entries[sequence][2] - self.passes)

    def drafting(self) -> int:
        return len(self._sd.left)

    def needed_bytes(self) -> float:
        needed = self._sd.held_bytes(self._sd.left) if self._sd.left else 0.0
        for group in self._groups:
            needed += group.held_bytes(self.passes + 1)
        return needed

    def last_needed_bytes(self, run: Run) -> float:
        needed = self._ad_bytes(self.passes + run.count)
        return needed + self._sd.held_bytes(run.lefts[run.count - 1]) if type(run) is DrawnRun else needed

    def one_pass(self, now: int, chunks: Chunks) -> Run:
        sd = self._sd
        ticks = self._timer.shared(chunks, self.size, sd.depths)
        for group in self._groups:
            line, size, context = group.line, group.size, group.origins + self.passes * group.size
            ticks += size * line.base + context * line.slope + (line.mixed * (context + size) if chunks.target else 0)
        if not sd.left:
            return SteadyRun(now, ticks, 0, 1)
        ticks += sd.work(sd.left) + (sd.mixed_work() if chunks.target else 0)
        return DrawnRun([now, now + ticks], [sd.left, sd.after_round(sd.left)])

    def passes_until(self, now: int, horizon: int) -> Run:
        passes, room_bytes, block = self.passes, self._kv.room_bytes, self._kv.block_tokens
        count = self._stops[0][0] - passes if self._stops else _LOOK_AHEAD
        first, growth, most_bytes = self._timer.decoding(self.size, self._sd.depths), 0, 0.0
        for group in self._groups:
            line, kv, size, context = group.line, group.kv, group.size, group.origins + passes * group.size
            first += size * line.base + context * line.slope
            growth += size * line.slope
            most_bytes += size * kv.base_bytes + (context + size * (count + block)) * kv.token_bytes
        if self._sd.left:
            return self._drawn_run(now, first, growth, min(count, _LOOK_AHEAD), horizon)
        if most_bytes > room_bytes:
            count = bisect_right(range(passes + 1, passes + count + 1), room_bytes, key=self._ad_bytes)
        run = SteadyRun(now, first, growth, count)
        if horizon < run.end:
            run.cut(horizon)
        return run

    def advance(self, run: Run) -> list[Sequence]:
        self.passes += run.count
        if self._trails:
            check_life(run.end - run.start)
            self._durations.fromlist(run.durations())
            unneeded = len(self._durations) - (self.passes - next(iter(self._trails.values()))[0])
            if unneeded > _HISTORY:
                del self._durations[:unneeded]
        done = self._advance_ad() if self._stops and self._stops[0][0] == self.passes else []
        if type(run) is DrawnRun and run.count:
            done += self._advance_sd(run.lefts[: run.count + 1])
        return done

    def _ad_bytes(self, passes: int) -> float:
        return sum([group.held_bytes(passes) for group in self._groups])

    def _drawn_run(self, now: int, ad_ticks: int, ad_growth: int, most: int, horizon: int) -> Run:
        sd, room_bytes = self._sd, self._kv.room_bytes
        # Blocks are counted pass by pass only if they could run out, and lines watched only if they could end.
        tight = self._ad_bytes(self.passes + most) + sd.most_bytes(most) > room_bytes
        floors = sd.floors if any(sd.floors) else None
        left = sd.left
        ends, lefts = [now], [left]
        for count in range(1, most + 1):
            now += ad_ticks + sd.work(left)
            ad_ticks += ad_growth
            left = sd.after_round(left)
            ends.append(now)
            lefts.append(left)
            if now >= horizon or (any(map(le, left, floors)) if floors else 0 in left):
                break
            if tight and self._ad_bytes(self.passes + count + 1) + sd.held_bytes(left) > room_bytes:
                break
        return DrawnRun(ends, lefts)

    def _advance_ad(self) -> list[Sequence]:
        stops, passes = self._stops, self.passes
        _, _, last_pass, sequence, _ = stops[0]
        if last_pass == passes and len(stops) > 2 and stops[1][0] != passes != stops[2][0]:  # the heap's next two
            return [sequence]
        done = []
        for _, _, last_pass, sequence, _ in sorted([entry for entry in stops if entry[0] == passes]):
            if last_pass == passes:
                done.append(sequence)
            else:
                self._join(sequence, self._leave(sequence))
        return done

    def _advance_sd(self, lefts: list[list[int]]) -> list[Sequence]:
        sd = self._sd
        sd.left = lefts[-1]
        if self._trails or self._count_drafts:
            for sequence, path in zip(sd.sequences, zip(*lefts, strict=True), strict=True):
                if sequence.token_times is not None:
                    self._trails[sequence][1].extend(path[1:])
                if self._count_drafts:
                    sequence.accepted += path[0] - path[-1] - len(path) + 1
                    for before, after in pairwise(path):
                        if after and before - after <= sequence.depth:
                            sequence.refused += 1
        while self._undrafted:
            self._undrafted.pop().drafted = True
        if any(sd.floors):
            for place, sequence in enumerate(sd.sequences.copy()):
                if 0 < sd.left[place] <= sd.floors[place]:
                    self._place_sd(place, sequence, sd.pop(place))
        return [each for each, left in zip(sd.sequences, sd.left, strict=True) if not left] if 0 in sd.left else []

    def _join(self, sequence: Sequence, left: int) -> None:
        self.size += 1
        self.width += sequence.depth + 1
        if sequence.depth:
            if sequence.token_times is not None:
                self._fill_trail(sequence, left)
            if not sequence.drafted:
                self._undrafted.add(sequence)
                self._count_drafts |= sequence.request.forecast is not None
            self._place_sd(len(self._sd.left), sequence, left)
            return
        context, passes = last_context(sequence) - left, self.passes
        line = self._timer.line(0, context)
        for group in self._groups:
            if group.line is line:
                break
        else:
            self._groups.append(group := AdGroup(line, self._kv.line(False, context), self._kv.block_tokens))
        group.count(context - passes, 1)
        stop = passes + (left if context + left <= line.until else line.until - context)
        entry = self._entries[sequence] = stop, sequence.request.id, passes + left, sequence, group
        heapq.heappush(self._stops, entry)

    def _place_sd(self, place: int, sequence: Sequence, left: int) -> None:
        context = last_context(sequence) - left
        self._sd.insert(place, sequence, left, self._timer.line(sequence.depth, context), self._kv.line(True, context))

    def _leave(self, sequence: Sequence) -> int:
        """Returns its tokens left."""
        self.size -= 1
        self.width -= sequence.depth + 1
        if sequence.depth:
            self._undrafted.discard(sequence)
            return self._sd.pop(self._sd.sequences.index(sequence))
        _, _, last_pass, _, group = entry = self._entries.pop(sequence)
        if self._stops[0] is entry:
            heapq.heappop(self._stops)
        else:
            self._stops.remove(entry)
            heapq.heapify(self._stops)
        group.count(last_context(sequence) - last_pass, -1)
        return last_pass - self.passes

    def _fill_trail(self, sequence: Sequence, left: int) -> None:
        """Fills in the passes that it has spent under AD, which leave no trail of their own."""
        first_pass, trail = self._trails[sequence]
        trail += range(left + self.passes - first_pass - len(trail) - 1, left - 1, -1)
