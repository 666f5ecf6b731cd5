"""A server of the scenario as a pool of equal replicas, which boot, serve, finish what they hold, and stop."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import simpy

from simulator.clock import ticks
from simulator.errors import InputError
from simulator.scenario.limits import MAX_REPLICA_STARTS, MAX_REPLICAS
from simulator.scenario.models import model_name
from simulator.scenario.server import ServerSettings
from simulator.serving.base import Server


@dataclass(slots=True, eq=False)
class Replica:
    number: int  # among all that the run has started
    pool: "Pool"
    server: Server[Any]
    booted: bool
    draining: bool = False  # it takes no new request, and stops once it has none
    load: int = 0  # the requests that were sent to it and are not done, those still on their way included


class Fleet:
    """Every pool, and every replica that has been started. Each pool's first replica has the pool's own number."""

    def __init__(
        self, env: simpy.Environment, settings: dict[str, ServerSettings],
        build: Callable[[int, ServerSettings], Server[Any]],
    ) -> None:  # fmt: skip
        if sum(own.most_replicas for own in settings.values()) > MAX_REPLICAS:
            raise InputError(f"server.max_replicas: the servers may have {MAX_REPLICAS:,} replicas in all. Lower it.")
        self.env, self._build = env, build
        self.replicas: list[Replica] = []
        self.servers: list[Server[Any]] = []  # of those replicas
        self.on_change: Callable[[], None] = lambda: None  # of which replicas can take a request
        self.pools = {name: Pool(self, number, name, own) for number, (name, own) in enumerate(settings.items())}
        for pool in self.pools.values():
            pool.start(boot=0)  # even for a pool of none, whose settings this checks and records
        for pool in self.pools.values():
            pool.settle(boot=0)

    def add(self, pool: "Pool", booted: bool) -> Replica:
        if len(self.replicas) >= MAX_REPLICA_STARTS:
            raise InputError(
                f"control: the run has started the limit of {MAX_REPLICA_STARTS:,} replicas. Scale less often."
            )
        self.servers.append(self._build(pool.number, pool.settings))
        self.replicas.append(Replica(len(self.replicas), pool, self.servers[-1], booted))
        return self.replicas[-1]


class Pool:
    """Outages and throttles reach all its replicas, those that start meanwhile included."""

    def __init__(self, fleet: Fleet, number: int, name: str, settings: ServerSettings) -> None:
        self._fleet, self.number, self.name = fleet, number, name
        self.settings = self.first_settings = settings
        self.model = ""  # its first replica names it, once that has checked the settings
        self.wanted = settings.replicas
        self.running: list[Replica] = []  # all that hold a card: booting, serving or draining
        self.up = True
        self._throttles = {"events": 1.0, "control": 1.0}

    @property
    def serving(self) -> list[Replica]:
        return [replica for replica in self.running if replica.booted and not replica.draining]

    def scale(self, replicas: int) -> None:
        if replicas != self.wanted:
            self.wanted = replicas
            self.settle()

    def load(self, settings: ServerSettings) -> None:
        """Each replica finishes what it holds, and its card then boots with the other model."""
        if (model := model_name(settings.model)) != self.model:
            self.settings, self.model = settings, model
            self.settle()

    def throttle(self, factor: float, by: str = "events") -> None:
        if factor != self._throttles[by]:
            self._throttles[by] = factor
            for replica in self.running:
                replica.server.throttle(self._slowdown)

    def fail(self) -> None:
        self.up = False
        self._fleet.on_change()
        for replica in list(self.running):
            replica.server.fail()

    def recover(self) -> None:
        self.up = True
        for replica in self.running:
            replica.server.recover()
        self._fleet.on_change()

    def settle(self, boot: int | None = None) -> None:
        """Stops and starts replicas, so that the wanted number hold the pool's model.

        Those that are soonest ready and then busiest stay, so one that is draining is taken back before another boots.
        """
        now = int(self._fleet.env.now)
        fit = [replica for replica in self.running if replica.server.log.model == self.model]
        fit.sort(key=lambda replica: (max(replica.server.log.ready, now), -replica.load))
        kept = set(fit[: self.wanted])
        for replica in self.running:
            replica.draining = replica not in kept
            if replica.draining and not replica.load:
                replica.server.log.stopped = now
        self.running = [replica for replica in self.running if replica in kept or replica.load]
        for _ in range(self.wanted - len(self.running)):
            self.start(ticks(self.settings.boot_s) if boot is None else boot)
        self._fleet.on_change()

    def start(self, boot: int) -> None:
        replica, env = self._fleet.add(self, booted=not boot), self._fleet.env
        log, taken = replica.server.log, {other.server.log.replica for other in self.running}
        log.model = self.model = self.model or model_name(self.settings.model)
        log.replica = next(place for place in count() if place not in taken)
        log.started, log.ready = int(env.now), int(env.now) + boot
        self.running.append(replica)
        replica.server.up = self.up
        if self._slowdown != 1:
            replica.server.throttle(self._slowdown)

        def booted(_: simpy.Event) -> None:
            replica.booted = True
            self._fleet.on_change()

        if boot:
            env.timeout(boot).callbacks.append(booted)

    @property
    def _slowdown(self) -> float:
        return self._throttles["events"] * self._throttles["control"]
