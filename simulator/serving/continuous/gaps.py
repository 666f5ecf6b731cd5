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
        # While prompts go first and the batch waits: since when, and when each newcomer had its first token.
        self.stalled = False
        self._stalled_since = 0
        self._newcomers: dict[Sequence, int] = {}

    def stall(self, since: int) -> None:
        if not self.stalled:
            self.stalled, self._stalled_since = True, since

    def go_on(self, now: int) -> None:
        """The first pass after a stall has ended."""
        self.stalled, self.latest = False, max(self.latest, now - self._stalled_since)
        for sequence, since in self._newcomers.items():
            sequence.longest_gap = max(sequence.longest_gap, now - since)
            self.join(sequence, now)
        self._newcomers = {}

    def last_token(self, sequence: Sequence, now: int) -> int:
        """When a decoding sequence had it."""
        return self._newcomers.get(sequence, self._stalled_since) if self.stalled else now

    def join(self, sequence: Sequence, now: int) -> None:
        if self.stalled:
            self._newcomers[sequence] = now
            return
        spans, longest, latest = self._spans, self._longest, self.latest
        while longest and longest[-1] <= latest:
            del spans[-1], longest[-1]
        self._joined[sequence] = self._count = count = self._count + 1
        spans.append(count)
        longest.append(latest)
        self.latest = 0

    def leave(self, sequence: Sequence) -> None:
        if self.stalled and self._newcomers.pop(sequence, None) is not None:
            return
        joined = self._joined.pop(sequence)
        earlier = self._longest[bisect_right(self._spans, joined)] if joined < self._count else 0
        if (longest := earlier if earlier > self.latest else self.latest) > sequence.longest_gap:
            sequence.longest_gap = longest

    def pause(self, sequence: Sequence, last_token: int) -> None:
        if sequence.committed_tokens:
            self._paused.setdefault(sequence.request.id, last_token)

    def resume(self, sequence: Sequence, now: int) -> None:
        sequence.longest_gap = max(sequence.longest_gap, now - self._paused.pop(sequence.request.id))
