"""Runs of passes with one membership. The server sleeps over a whole run, and cuts it short if need be.

A run's `fixed` is the part of each of its passes that does not depend on contexts. The rest is the sequences' work.
"""

from bisect import bisect_left
from itertools import accumulate


class SteadyRun:
    """Passes with only AD sequences, whose times are an arithmetic series."""

    __slots__ = ("_first", "_slope", "count", "end", "fixed", "start")

    def __init__(self, start: int, first: int, slope: int, count: int, fixed: int) -> None:
        self.start, self._first, self._slope, self.count, self.fixed = start, first, slope, count, fixed
        # `_end_of`, written out: every run of passes comes here.
        self.end = start + count * first + slope * (count * (count - 1) // 2) if count > 1 else start + first

    def keep(self, count: int) -> None:
        self.count, self.end = count, self._end_of(count)

    def cut(self, time: int) -> None:
        """Ends with the pass that is in flight at `time`."""
        if time < self.end:
            self.count, self.end = self._in_flight(time)

    def end_of_pass(self, time: int) -> int:
        """Of the one that is in flight at `time`."""
        return self._in_flight(time)[1] if time < self.end else self.end

    def _in_flight(self, time: int) -> tuple[int, int]:
        # As many as there would be, were no pass slower than the first.
        count = -((self.start - time) // self._first) if time > self.start else 1
        end = self._end_of(count)
        if count > 1 and end - self._first - self._slope * (count - 1) >= time:
            count = bisect_left(range(count), time, key=self._end_of)
            return count, self._end_of(count)
        return count, end

    def last(self) -> int:
        return self._first + self._slope * (self.count - 1)

    longest = last

    def durations(self) -> list[int]:
        if not self._slope:
            return [self._first] * self.count
        return list(range(self._first, self._first + self._slope * self.count, self._slope))

    def _end_of(self, count: int) -> int:
        return self.start + count * self._first + self._slope * (count * (count - 1) // 2)


class DrawnRun:
    """Passes with SD sequences, worked out from their acceptance draws."""

    __slots__ = ("_durations", "count", "end", "fixed", "start")

    def __init__(self, start: int, durations: list[int], fixed: int) -> None:
        self.start, self._durations, self.fixed = start, durations, fixed
        self.count, self.end = len(durations), start + sum(durations)

    def keep(self, count: int) -> None:
        del self._durations[count:]
        self.count, self.end = count, self.start + sum(self._durations)

    def cut(self, time: int) -> None:
        if time < self.end:
            self.keep(bisect_left(list(accumulate(self._durations)), time - self.start) + 1)

    def end_of_pass(self, time: int) -> int:
        return next((end for end in accumulate(self._durations, initial=self.start) if end >= time), self.end)

    def last(self) -> int:
        return self._durations[-1]

    def longest(self) -> int:
        return max(self._durations)

    def durations(self) -> list[int]:
        return self._durations


Run = SteadyRun | DrawnRun
