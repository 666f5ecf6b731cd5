"""Each sequence's longest gap between two tokens, with no work for each sequence in each pass."""

from bisect import bisect_right

from simulator.serving.continuous.sequence import Sequence


class GapMeter:
    """A decoding sequence gets a token from every pass, so its gaps are those passes, and any time spent preempted."""

    def __init__(self) -> None:
        self.latest = 0  # the longest pass since a sequence last joined, which the scheduler keeps
        # The spans between joins that no later one has outdone, by number, and the longest pass of each.
        self._spans: list[int] = []
        self._longest: list[int] = []
        self._count = 0
        self._joined: dict[Sequence, int] = {}  # the count of spans when each began to decode
        self._paused: dict[int, int] = {}  # by id, when each preempted sequence had its last token

    def join(self, sequence: Sequence) -> None:
        spans, longest, latest = self._spans, self._longest, self.latest
        while longest and longest[-1] <= latest:
            del spans[-1], longest[-1]
        self._joined[sequence] = self._count = count = self._count + 1
        spans.append(count)
        longest.append(latest)
        self.latest = 0

    def leave(self, sequence: Sequence) -> None:
        joined = self._joined.pop(sequence)
        earlier = self._longest[bisect_right(self._spans, joined)] if joined < self._count else 0
        if (longest := earlier if earlier > self.latest else self.latest) > sequence.longest_gap:
            sequence.longest_gap = longest

    def pause(self, sequence: Sequence, now: int) -> None:
        if sequence.committed_tokens:
            self._paused.setdefault(sequence.request.id, now)

    def resume(self, sequence: Sequence, now: int) -> None:
        sequence.longest_gap = max(sequence.longest_gap, now - self._paused.pop(sequence.request.id))
