"""The scenario's `events`: things that go wrong for a while."""

from collections.abc import Mapping
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from simulator.scenario.limits import MAX_SECONDS
from simulator.validation import Fraction, Section


class _Event(Section):
    start_s: float = Field(ge=0, le=MAX_SECONDS)
    """When it starts."""
    duration_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    """How long it lasts. By default it never ends."""

    @property
    def end_s(self) -> float:
        return inf if self.duration_s is None else self.start_s + self.duration_s


class Surge(_Event):
    """Requests arrive `factor` times as fast."""

    kind: Literal["surge"]
    factor: float = Field(2.0, ge=1, le=1e6)
    """How many times as fast requests arrive."""
    request_class: str | None = Field(None, alias="class")
    """The class of the extra requests. By default the usual mix."""


class Blockage(_Event):
    """Something stands between users and their cell."""

    kind: Literal["blockage"]
    loss_db: float = Field(30.0, ge=0, le=300)
    """The signal lost, both ways. Users are not handed over to escape it."""
    share: Fraction = 1.0
    """The share of users that it hits."""
    cell: str | None = None
    """Where it is. By default in every cell."""


class ThrottleEvent(_Event):
    """Every pass takes `factor` times as long."""

    kind: Literal["throttle"]
    factor: float = Field(2.0, ge=1e-3, le=1e4)
    """How many times as long each pass takes. Throttles that overlap multiply."""
    server: str | None = None
    """The server that is slowed. By default all are."""


class Outage(_Event):
    """A server, or the link between two nodes, is down. With neither named, every server is."""

    kind: Literal["outage"]
    server: str | None = None
    """The server that is down. With no `server` or `link`, all are."""
    link: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    """The two ends of the link that is down, as in `["a", "b"]`."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.server is not None and self.link is not None:
            raise ValueError("an outage takes a server or a link; write an event for each")
        return self


def _kind(value: Any) -> str:
    return f"({value.get('kind') if isinstance(value, Mapping) else getattr(value, 'kind', None)})"


Event = Annotated[
    Annotated[Surge, Tag("(surge)")]
    | Annotated[Blockage, Tag("(blockage)")]
    | Annotated[ThrottleEvent, Tag("(throttle)")]
    | Annotated[Outage, Tag("(outage)")],
    Discriminator(
        _kind,
        custom_error_type="event",
        custom_error_message="should be a table with kind = surge, blockage, throttle or outage",
    ),
]
