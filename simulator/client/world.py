"""What every journey of a run goes through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import simpy

from simulator.fleet.dispatch import Dispatcher
from simulator.network.access import Access
from simulator.network.backhaul import Backhaul
from simulator.policies.api.sender import Ended
from simulator.radio.population import Population
from simulator.results.records import Ledger
from simulator.scenario.drafting import Drafting
from simulator.serving.base import Server
from simulator.workload.history import History


class Listener(Protocol):
    """A client that waits for an attempt's end. It hears once, unless it has abandoned the attempt."""

    def hear(self, answered: bool, worth_retrying: bool) -> None: ...


@dataclass(slots=True)
class World:
    """A part that the run does without is None."""

    env: simpy.Environment
    servers: Sequence[Server[Any]]  # one for each replica, so it may grow
    access: Access
    population: Population | None
    backhaul: Backhaul | None
    dispatcher: Dispatcher | None
    ledger: Ledger
    cell_names: Sequence[str]
    classes: Sequence[dict[str, Any]]  # by a request's `group`, what a `Sender` has of its class
    listeners: Sequence[Callable[[Ended], object]]  # the router and the controller, if they ask
    reports: bool  # those or some policy are told how requests end
    history: History | None
    output_cv: float  # of predictions made from the truth
    drafting: Drafting
    streams: bool  # its servers send each token as it is made
    uploads_first: bool  # and are sent the prompt before they admit
    direct: bool = field(init=False)  # nothing lies between a client and its server

    def __post_init__(self) -> None:
        between = self.population or self.backhaul or any(kind["device"] for kind in self.classes)
        self.direct = self.streams and self.uploads_first and not between
