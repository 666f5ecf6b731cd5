"""Keeps account of why requests wait, at no cost for each one that is waiting."""

from typing import Literal

from simulator.request import Service

Obstacle = Literal["compute", "epoch", "memory"]


class WaitClock:
    """Runs one clock for each obstacle. A request is charged the difference between joining and leaving."""

    def __init__(self) -> None:
        self._epoch = self._memory = self._since = 0  # all other waiting is for compute
        self.obstacle: Obstacle = "compute"

    def switch(self, obstacle: Obstacle, now: int) -> None:
        if self.obstacle == "epoch":
            self._epoch += now - self._since
        elif self.obstacle == "memory":
            self._memory += now - self._since
        self.obstacle, self._since = obstacle, now

    def join(self, service: Service, now: int) -> None:
        if self.obstacle != "compute":
            self.switch(self.obstacle, now)
        service.epoch_wait -= self._epoch
        service.memory_wait -= self._memory

    def leave(self, service: Service, now: int) -> None:
        if self.obstacle != "compute":
            self.switch(self.obstacle, now)
        service.epoch_wait += self._epoch
        service.memory_wait += self._memory
