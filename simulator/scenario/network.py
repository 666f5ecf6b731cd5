"""The scenario's `network` table."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, model_validator

from simulator.scenario.mapping import ColumnName, TableKeys
from simulator.scenario.radio import MAX_SPEED_M_PER_S
from simulator.scenario.server import ServerSettings
from simulator.scenario.workload import label_key
from simulator.validation import Count, Section, Whole, validate

MAX_SERVERS = 256
MAX_DELAY_S = 60

if TYPE_CHECKING:
    _ServerKeys = Section
else:  # any key of `server` may be given again; `Site.settings` checks the values
    _ServerKeys = create_model(
        "ServerKeys", __base__=Section, **dict.fromkeys(ServerSettings.model_fields, (Any, None))
    )


class Site(_ServerKeys):
    """One server: where it stands, and how it differs from the scenario's `server`."""

    name: str | None = Field(None, min_length=1)  # by default its node's
    node: str | None = None  # by default the one that brings the cells nearest to a server
    delay_s: float = Field(0.0, ge=0, le=MAX_DELAY_S)  # from its node, one way
    cloud: bool = False  # deadline-aware routing uses it only when no other will do

    def settings(self, base: ServerSettings, where: str) -> ServerSettings:
        own = self.model_dump(include=set(ServerSettings.model_fields), exclude_none=True)
        return validate(ServerSettings, base.model_dump(exclude_none=True) | own, where) if own else base


class Place(Section):
    """Where the users of one class are: in one cell, or going to and fro along a route."""

    request_class: str = Field(alias="class")
    cell: str | None = None
    route: Annotated[list[str], Field(min_length=2)] | None = None
    radius_m: float | None = Field(None, ge=0.01, le=100_000)  # how far from the cell or the route they may be
    speed_m_per_s: float | None = Field(None, ge=0, le=MAX_SPEED_M_PER_S)

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.cell is not None and self.route is not None:
            raise ValueError("a class is in a cell or on a route; keep one")
        return self


class SiteColumns(Section):
    """Which of a site list's columns holds each of ours."""

    name: ColumnName = None
    kind: ColumnName = None
    longitude: ColumnName = None
    latitude: ColumnName = None
    x_m: ColumnName = None
    y_m: ColumnName = None


class NetworkSettings(TableKeys):
    topology: str | None = None
    columns: SiteColumns | None = None  # of a topology that is a list of sites
    routing: str = "nearest"
    cells: Annotated[list[str], Field(min_length=1)] | None = None
    servers: list[Site] = Field([], max_length=MAX_SERVERS)
    # Keys for servers that get their names only once they are laid out. `network.servers.NAME.gpu` goes here.
    server_changes: list[Site] | None = Field(None, max_length=MAX_SERVERS)
    server_count: Count | None = Field(None, le=MAX_SERVERS)
    places: list[Place] = Field([])
    link_delay_s: float = Field(0.001, ge=0, le=MAX_DELAY_S)  # where neither the file nor coordinates give one
    link_capacity_bits_per_s: float = Field(10e9, ge=1, le=1e15)  # where the file gives none
    rings: Whole = Field(2, ge=0, le=20)  # of sites round the first, where the topology is "hexagonal"
    site_distance_m: float = Field(200.0, ge=1, le=100_000)  # between neighbours there

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.server_count is not None and self.server_count < len(self.servers):
            raise ValueError(
                f"server_count is {self.server_count} but {len(self.servers)} servers are listed; raise it"
            )
        for change in self.server_changes or ():
            if change.name is None or change.node is not None or change.cloud:
                raise ValueError("a server's name, node and cloud are set only where network.servers lists it; list it")
        classes = [label_key(place.request_class) for place in self.places]
        for name in classes:
            if classes.count(name) > 1:
                raise ValueError(f"class '{name}' has two places; keep one")
        return self
