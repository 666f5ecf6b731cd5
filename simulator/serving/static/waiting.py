"""The requests that have announced themselves to a static server."""

from collections import deque
from collections.abc import Iterator
from math import inf

from simulator.clock import NEVER, SECOND, ticks
from simulator.hardware.machine import Machine
from simulator.hardware.padded import StepCosts
from simulator.scenario.server import ServerSettings
from simulator.serving.blame import WaitClock
from simulator.serving.queue import Queue
from simulator.serving.static.queued import QueuedRequest

_REMEMBERED = 128  # requests


class AnnouncedRequests:
    """Holds requests by deadline, and knows when each could no longer finish in time even alone."""

    def __init__(self, machine: Machine, settings: ServerSettings) -> None:
        self._modes = [StepCosts.of(machine.round(depth)) for depth in (0, settings.draft_tokens)]
        self._longest_s = settings.max_batch_s or inf
        # The most tokens, in and out, of a request under SD, which holds a round's drafts besides.
        self.most_drafted = machine.longest_tokens(True) - settings.draft_tokens - 1
        self._by_deadline: Queue[QueuedRequest] = Queue()
        self._by_last_start: Queue[QueuedRequest] = Queue()
        self.clock = WaitClock()

    def __len__(self) -> int:
        return len(self._by_deadline)

    def __iter__(self) -> Iterator[QueuedRequest]:
        return iter(list(self._by_deadline))

    def __contains__(self, queued: QueuedRequest) -> bool:
        return queued.request.id in self._by_deadline

    def add(self, queued: QueuedRequest, now: int) -> int:
        """Returns the first tick at which the request is past its last start."""
        request = queued.request
        deadline = queued.expected_deadline()
        queued.draftable = request.input_tokens + queued.expected_tokens() <= self.most_drafted
        self._by_deadline.add(request.id, queued, deadline)
        self.clock.join(queued, now)
        if deadline == NEVER and self._longest_s == inf:
            return NEVER
        shape = queued.prompt_tokens, queued.tokens_to_go, request.predicted_acceptance
        alone_s = min(mode.alone_s(*shape) for mode in self._modes[: 1 + queued.draftable])
        queued.overlong = alone_s > self._longest_s
        if deadline == NEVER and not queued.overlong:
            return NEVER
        expiry = now if queued.overlong else max(deadline - ticks(alone_s) + 1, now)
        self._by_last_start.add(request.id, queued, expiry)
        return expiry

    def remove(self, queued: QueuedRequest, now: int) -> QueuedRequest:
        number = queued.request.id
        self._by_deadline.remove(number)
        self._by_last_start.remove(number)
        self.clock.leave(queued, now)
        return queued

    def earliest(self, count: int) -> list[QueuedRequest]:
        return self._by_deadline.smallest(count)

    def next_expiry(self) -> int:
        return self._by_last_start.first_rank()

    def expired(self, now: int) -> Iterator[QueuedRequest]:
        while self._by_last_start.first_rank() <= now:
            yield self.remove(self._by_last_start.first(), now)


class RecentRecord:
    """How the last requests to stop waiting did so. It goes by a count, so it suits any scale of time."""

    def __init__(self) -> None:
        self._entries: deque[tuple[int, int, int]] = deque()
        self._admitted = self._rejected = 0

    def add(self, now: int, admitted: int, rejected: int) -> None:
        self._entries.append((now, admitted, rejected))
        self._admitted, self._rejected = self._admitted + admitted, self._rejected + rejected
        while self._admitted + self._rejected - sum(self._entries[0][1:]) >= _REMEMBERED:
            _, admitted, rejected = self._entries.popleft()
            self._admitted, self._rejected = self._admitted - admitted, self._rejected - rejected

    def rates(self, now: int) -> tuple[float, float]:
        """Admissions and rejections a second."""
        span_s = (now - self._entries[0][0]) / SECOND if self._entries else 0
        return (self._admitted / span_s, self._rejected / span_s) if span_s else (0.0, 0.0)
