"""Controllers, which change the servers as a run goes: what they see, and what they may do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from simulator.policies.api.sender import Ended


@dataclass(frozen=True)
class Scale:
    """Asks for that many replicas of a server. New ones boot, and those stopped first finish what they hold."""

    server: str
    replicas: int


@dataclass(frozen=True)
class Load:
    """Has a server's replicas finish what they hold, and then boot with another model."""

    server: str
    model: str


@dataclass(frozen=True)
class Throttle:
    """Makes every pass of a server take `factor` times as long as normal, until its next `Throttle`."""

    server: str
    factor: float


Action = Scale | Load | Throttle


@dataclass(frozen=True, kw_only=True)
class ServerState:
    """A server with all its replicas. What is recent is since the controller was last asked."""

    name: str
    model: str  # that it holds, or was last told to load
    replicas: int  # that were asked for, whether or not they have booted
    serving: int  # those of them that take requests
    max_replicas: int
    load: int  # the requests that were sent to it and are not done, and those that wait for it to boot
    mean_load: float  # recently
    arrivals: int = 0  # the requests that were recently sent to it
    ended: tuple[Ended, ...] = ()  # and those that recently ended
    find_load_limit: Callable[[], int] = field(default=lambda: 1, repr=False, compare=False)

    @property
    def missed(self) -> int:
        """How many of `ended` were not on time."""
        return sum(request.outcome != "on_time" for request in self.ended)

    @property
    def load_limit(self) -> int:
        """An estimate of the load that one replica can hold, and still keep its recent requests within their limits."""
        return self.find_load_limit()


@dataclass(frozen=True, kw_only=True)
class ControlView:
    now_s: float
    servers: tuple[ServerState, ...]
    waiting: dict[str, int] = field(
        default_factory=dict
    )  # the requests that no replica can serve, by their first model


class Controller(Protocol):
    def control(self, view: ControlView) -> Iterable[Action] | None: ...
