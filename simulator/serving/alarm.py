"""A sleep that can be cut short, and that ends after everything else in its instant."""

from collections.abc import Callable
from itertools import cycle

import simpy
from simpy.events import NORMAL, EventPriority

from simulator.clock import NEVER

# SimPy runs an instant's events in order of priority, and its own have 0 and 1.
AFTER_ARRIVALS = EventPriority(2)
AFTER_PASSES = EventPriority(3)
AFTER_ANSWERS = EventPriority(4)
_MOST_JUMPS = 32  # in a row, so that a run still reports its progress


def call_at(env: simpy.Environment, time: int, call: Callable[[], None], priority: EventPriority = NORMAL) -> None:
    Alarm(env, priority).sleep(time).callbacks.append(lambda _: call())


class Alarm:
    """One process's alarm clock. `yield alarm.sleep(time)` costs one SimPy event, and so does moving it."""

    def __init__(self, env: simpy.Environment, priority: EventPriority) -> None:
        self._env = env
        self._priority = priority
        self._event: simpy.Event | None = None
        self.time = NEVER
        self._may_jump = cycle(range(_MOST_JUMPS))

    def jump(self, until: int) -> bool:
        """Moves the clock to `until` if nothing else is due by then, which saves sleeping and its event."""
        due = self._env._queue
        if (due and due[0][0] <= until) or not next(self._may_jump):
            return False
        self._env._now = until
        return True

    def sleep(self, until: int = NEVER) -> simpy.Event:
        self.time = until
        event = self._event = simpy.Event(self._env)
        if until < NEVER:
            # As SimPy's own Timeout does, which has no choice of priority.
            event._ok, event._value = True, None
            self._env.schedule(event, self._priority, until - self._env._now)
        return event

    def move(self, until: int) -> None:
        """Changes when the sleeper wakes. Does nothing if it is awake."""
        stale = self._event
        if stale is not None and stale.callbacks and until != self.time:
            # A scheduled event cannot be cancelled, but it can be left with nobody to wake.
            self.sleep(until).callbacks, stale.callbacks = stale.callbacks, []

    def ring_by(self, time: int) -> None:
        if time < self.time:
            self.move(time)
