"""A sleep that can be cut short, and that ends after everything else in its instant."""

from collections.abc import Callable

import simpy
from simpy.events import NORMAL, EventPriority

from simulator.clock import NEVER

# SimPy runs an instant's events in order of priority, and its own have 0 and 1.
AFTER_ARRIVALS = EventPriority(2)
AFTER_PASSES = EventPriority(3)
AFTER_ANSWERS = EventPriority(4)


def call_at(env: simpy.Environment, time: int, call: Callable[[], None], priority: EventPriority = NORMAL) -> None:
    Alarm(env, priority).sleep(time).callbacks.append(lambda _: call())


class Alarm:
    """One process's alarm clock. `yield alarm.sleep(time)` costs one SimPy event, and so does moving it."""

    def __init__(self, env: simpy.Environment, priority: EventPriority) -> None:
        self._env = env
        self._priority = priority
        self._event: simpy.Event | None = None
        self.time = NEVER

    def sleep(self, until: int = NEVER) -> simpy.Event:
        self.time = until
        # A timeout has no choice of priority, but it books itself through whatever it is given as its environment.
        event = simpy.Timeout(self, until - self._env.now) if until < NEVER else self._env.event()  # type: ignore[arg-type]
        self._event = event
        return event

    def schedule(self, event: simpy.Event, _: EventPriority, delay: int) -> None:
        self._env.schedule(event, self._priority, delay)

    def move(self, until: int) -> None:
        """Changes when the sleeper wakes. Does nothing if it is awake."""
        stale = self._event
        if stale is not None and stale.callbacks and until != self.time:
            # A scheduled event cannot be cancelled, but it can be left with nobody to wake.
            self.sleep(until).callbacks, stale.callbacks = stale.callbacks, []

    def ring_by(self, time: int) -> None:
        if time < self.time:
            self.move(time)
