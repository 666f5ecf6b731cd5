"""The scenario's `network` table."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, model_validator

from simulator.errors import InputError
from simulator.scenario.limits import MAX_SPEED_M_PER_S
from simulator.scenario.mapping import ColumnName, TableKeys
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

    name: str | None = Field(None, min_length=1)
    """What events and results call it. By default its node's name."""
    node: str | None = None
    """Where it stands. By default where it is nearest to the cells."""
    delay_s: float = Field(0.0, ge=0, le=MAX_DELAY_S)
    """A further delay from its node, one way."""
    cloud: bool = False
    """`deadline-aware` routing uses it only when no other server will do."""

    def settings(self, base: ServerSettings, where: str) -> ServerSettings:
        own = self.model_dump(include=set(ServerSettings.model_fields), exclude_none=True)
        if own.get("admission", base.admission) != base.admission:
            raise InputError(f"{where}.admission: a request sets out before it has a server. Set server.admission.")
        return validate(ServerSettings, base.model_dump(exclude_none=True) | own, where) if own else base


class Place(Section):
    """Where the users of one class are: in one cell, or going to and fro along a route."""

    request_class: str = Field(alias="class")
    """The class whose users are placed."""
    cell: str | None = None
    """They stay in this cell."""
    route: Annotated[list[str], Field(min_length=2)] | None = None
    """They go to and fro along straight lines through these cells."""
    radius_m: float | None = Field(None, ge=0.01, le=100_000)
    """How far they may stray. By default `radio.radius_m`, or 20 on a route."""
    speed_m_per_s: float | None = Field(None, ge=0, le=MAX_SPEED_M_PER_S)
    """By default `radio.speed_m_per_s`."""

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
    """A file, a bundled name or `hexagonal`. Without one, the nodes that servers name are all linked to each other."""
    columns: SiteColumns | None = None
    """For a list of sites, which of its columns holds each of ours."""
    routing: str = "nearest"
    """The router, which picks each request's server."""
    cells: Annotated[list[str], Field(min_length=1)] | None = None
    """The nodes that hold cells. By default those marked as cells, or else all unmarked nodes."""
    servers: list[Site] = Field([], max_length=MAX_SERVERS)
    """A table for each server. It may also hold any key of `[server]`."""
    server_changes: list[Site] | None = Field(None, max_length=MAX_SERVERS)
    """Like `servers`, for servers that are placed automatically. `--set network.servers.NAME.KEY=VALUE` adds one."""
    server_count: Count | None = Field(None, le=MAX_SERVERS)
    """Adds servers like `[server]` until there are this many."""
    places: list[Place] = Field([])
    """A table for each class that has a place of its own. Other users are spread over all cells."""
    link_delay_s: float = Field(0.001, ge=0, le=MAX_DELAY_S)
    """The delay of a link where neither the file nor coordinates give one."""
    link_capacity_bits_per_s: float = Field(10e9, ge=1, le=1e15)
    """The capacity of a link where the file gives none."""
    rings: Whole = Field(2, ge=0, le=20)
    """For `hexagonal`, the rings of sites round `site-0`. All are linked to the server `edge`."""
    site_distance_m: float = Field(200.0, ge=1, le=100_000)
    """For `hexagonal`, the distance between neighbours. A `radio.radius_m` of 0.58 times this covers the ground."""

    @property
    def named_nodes(self) -> list[str]:
        """What stands in for a topology: the nodes of the cells, and of the servers."""
        return list(dict.fromkeys([*(self.cells or ()), *(site.node for site in self.servers if site.node)]))

    @property
    def named_cells(self) -> list[str]:
        edge = [site.node for site in self.servers if site.node and not site.cloud]
        return list(dict.fromkeys(self.cells or edge or self.named_nodes))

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
