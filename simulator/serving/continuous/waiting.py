"""The admitted requests that are waiting to join the batch."""

import heapq
from collections import deque
from collections.abc import Iterator

from simulator.serving.blame import WaitClock
from simulator.serving.continuous.sequence import GONE, WAITING, Sequence


class WaitingQueue:
    """Those that were preempted, then those in order of joining, then those by deadline. One GONE is passed over."""

    def __init__(self) -> None:
        self.size = 0
        self.clock = WaitClock()
        self.by_deadline = False  # for those that join from now on
        self._in_order: deque[Sequence] = deque()
        self._ranked: list[tuple[int, int, Sequence]] = []

    def __iter__(self) -> Iterator[Sequence]:
        sequences = [*self._in_order, *(entry[2] for entry in sorted(self._ranked))]
        return (sequence for sequence in sequences if sequence.state == WAITING)

    def join(self, sequence: Sequence, now: int, first: bool = False) -> None:
        sequence.state = WAITING
        self.size += 1
        self.clock.join(sequence, now)
        if first:
            self._in_order.appendleft(sequence)
        elif self.by_deadline:
            due = min(sequence.expected_deadline(), sequence.first_token_due())
            heapq.heappush(self._ranked, (due, sequence.request.id, sequence))
        else:
            self._in_order.append(sequence)

    def head(self) -> Sequence:
        while self._in_order and self._in_order[0].state == GONE:
            self._in_order.popleft()
        if self._in_order:
            return self._in_order[0]
        while self._ranked[0][2].state == GONE:
            heapq.heappop(self._ranked)
        return self._ranked[0][2]

    def pop(self, now: int) -> None:
        """Takes out the sequence that `head` has just given."""
        self.forget(self._in_order.popleft() if self._in_order else heapq.heappop(self._ranked)[2], now)

    def forget(self, sequence: Sequence, now: int) -> None:
        """Stops counting a sequence that is about to be GONE."""
        self.size -= 1
        self.clock.leave(sequence, now)
