"""Which nodes hold cells and servers: as the scenario says, or else the file, or else by default."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.network.topology import Topology, hint, listed, load_topology, named_topology
from simulator.request import Floats
from simulator.scenario.network import MAX_SERVERS, NetworkSettings, Site
from simulator.scenario.workload import label_key

_CELLS_A_SERVER = 12  # by default
_CANDIDATES = 300  # the most nodes that are tried for servers
_FAR_S = 1e9  # stands for the delay where there is no path
_ROUNDING = 1e-12
_LONE_CELL, _LONE_SERVER = "cell", "edge"


@dataclass(frozen=True)
class Layout:
    """Without a topology or named nodes there is one cell, and every server stands at it."""

    topology: Topology | None
    cell_nodes: list[int]
    sites: list[Site]
    server_nodes: list[int]
    server_names: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def cell_names(self) -> list[str]:
        return [self.topology.names[node] for node in self.cell_nodes] if self.topology else [_LONE_CELL]

    @property
    def cell_points_m(self) -> Floats:
        return self.topology.points_m[self.cell_nodes] if self.topology else np.zeros((1, 3))

    @property
    def in_degrees(self) -> bool:
        return bool(self.topology and self.topology.in_degrees)

    def as_data(self) -> dict[str, Any] | None:
        """What a map needs. Cells come first, in their order."""
        if (topology := self.topology) is None:
            return None

        def entry(name: str, kind: str, node: int) -> dict[str, Any]:
            x, y = topology.position(node)
            return {"name": name, "kind": kind, "x": x, "y": y}

        names, routers = topology.names, sorted(set(topology.graph) - set(self.cell_nodes))
        nodes = [entry(names[node], "cell", node) for node in self.cell_nodes]
        nodes += [entry(names[node], "router", node) for node in routers]
        for name, site, node in zip(self.server_names, self.sites, self.server_nodes, strict=True):
            nodes.append(entry(name, "server", node) | {"node": names[node], "cloud": site.cloud})
        return {
            "nodes": nodes,
            "links": [{"a": names[a], "b": names[b], **data} for a, b, data in topology.graph.edges(data=True)],
            "axes": ["Longitude (°)", "Latitude (°)"] if topology.in_degrees else ["x (m)", "y (m)"],
        }


def lay_out(settings: NetworkSettings) -> Layout:
    layout = _place(settings)
    places = {label_key(name): place for place, name in enumerate(layout.server_names)}
    for change in settings.server_changes or ():
        if (place := places.get(label_key(name := change.name or ""))) is None:
            raise InputError(f"network.servers.{name}: no server is named so. {hint(name, layout.server_names)}")
        keys = change.model_dump(exclude={"name"}, exclude_defaults=True)
        layout.sites[place] = layout.sites[place].model_copy(update=keys)
    return layout


def _place(settings: NetworkSettings) -> Layout:
    if settings.topology is None and not settings.named_nodes:
        sites = _padded(settings.servers, settings.server_count or 1)
        return Layout(None, [0], sites, [0] * len(sites), _server_names(sites, [_LONE_SERVER] * len(sites)))
    topology = named_topology(settings) if settings.topology is None else load_topology(settings.topology, settings)
    cells = _cells(topology, settings)
    sites = settings.servers or [Site(node=topology.names[node]) for node in _of_kind(topology, "server")]
    if len(sites) > (most := settings.server_count or MAX_SERVERS):
        raise InputError(
            f"network.servers: {topology.source} marks {len(sites):,} nodes as servers, and there may be {most}. "
            "List those that you want."
        )
    if not sites and settings.cells is None and not _of_kind(topology, "cell"):
        cells = _largest_part(topology, cells)
    count = settings.server_count or len(sites) or min(max(round(len(cells) / _CELLS_A_SERVER), 1), MAX_SERVERS)
    sites = _padded(sites, count)
    nodes = _place_servers(topology, cells, sites)
    names = _server_names(sites, [topology.names[node] for node in nodes])
    if chosen := [topology.names[node] for site, node in zip(sites, nodes, strict=True) if site.node is None]:
        topology.note(f"servers were placed near its {len(cells):,} cells, at {listed(chosen)}.")
    return Layout(topology, cells, sites, nodes, names, topology.notes)


def _padded(sites: list[Site], count: int) -> list[Site]:
    return sites + [Site()] * (count - len(sites))


def _of_kind(topology: Topology, kind: str | None) -> list[int]:
    return [number for number, node in enumerate(topology.nodes) if node.kind == kind]


def _cells(topology: Topology, settings: NetworkSettings) -> list[int]:
    if settings.cells:
        return list(dict.fromkeys(topology.find(name, "network.cells") for name in settings.cells))
    unmarked = _of_kind(topology, None)
    placed = [node for node in unmarked if None not in topology.position(node)]
    if (marked := _of_kind(topology, "cell")) and unmarked:
        topology.note(f"nodes with no kind are taken as routers: {listed([topology.names[n] for n in unmarked])}.")
    if cells := marked or placed or unmarked:
        return cells
    raise InputError(f"network.cells: no node of {topology.source} is a cell. List those that are.")


def _largest_part(topology: Topology, cells: list[int]) -> list[int]:
    import networkx as nx

    part = max(nx.connected_components(topology.graph), key=lambda part: len(part.intersection(cells)))
    if others := [topology.names[cell] for cell in cells if cell not in part]:
        topology.note(f"it is in pieces, and only the largest is used. Left out: {listed(others)}.")
    return [cell for cell in cells if cell in part]


def _place_servers(topology: Topology, cells: list[int], sites: list[Site]) -> list[int]:
    """Each server with no node goes where it cuts the cells' mean delay to their nearest server the most."""
    indices = np.array(cells)

    def delays_s(node: int) -> Floats:
        return topology.tree(node).delays_s.take(indices).clip(max=_FAR_S)

    nodes = {
        index: topology.find(site.node, f"network.servers[{index}].node")
        for index, site in enumerate(sites)
        if site.node is not None
    }
    if len(nodes) < len(sites):
        candidates = sorted({*cells, *_of_kind(topology, "router")})
        candidates = candidates[:: -(-len(candidates) // _CANDIDATES)]
        table = np.array([delays_s(node) for node in candidates])
        edge = [delays_s(node) for index, node in nodes.items() if not sites[index].cloud]
        choices = _greedy_medians(table, np.min([np.full(len(cells), _FAR_S), *edge], axis=0))
        middle = int(table.sum(axis=1).argmin())  # a cloud server is for every cell, whatever else is there
        for index in sorted(set(range(len(sites))) - set(nodes)):
            nodes[index] = candidates[middle if sites[index].cloud else next(choices)]
    nearest_s = np.min([delays_s(node) for node in nodes.values()], axis=0)
    if cut_off := [topology.names[cell] for cell in indices[nearest_s == _FAR_S]]:
        for node in (*indices[nearest_s == _FAR_S], *nodes.values()):
            if None in topology.position(node) and not topology.graph[node]:
                raise InputError(
                    f"network: in {topology.source}, {topology.names[node]} has no link, and no coordinates or an "
                    "empty one. Fill in what it lacks."
                )
        raise InputError(
            f"network: in {topology.source}, no server can be reached from the cells at {listed(cut_off)}. "
            "Add a link or a server there, or leave them out of network.cells."
        )
    return [nodes[index] for index in range(len(sites))]


def _greedy_medians(table: Floats, nearest_s: Floats) -> Iterator[int]:
    """Row after row of `table`, a candidate's delays to the cells, that most cuts the sum of `nearest_s`."""
    gains_s = np.maximum(nearest_s - table, 0).sum(axis=1)
    while True:
        (tied,) = (gains_s >= gains_s.max() - _ROUNDING * nearest_s.sum()).nonzero()
        best = int(tied[np.minimum(table[tied], nearest_s).sum(axis=1).argmin()])
        yield best
        # Only candidates that would have helped the cells which this one takes have a new gain.
        taken = table[best] < nearest_s
        rivals = (table[:, taken] < nearest_s[taken]).any(axis=1)
        nearest_s = np.minimum(nearest_s, table[best])
        gains_s[rivals] = np.maximum(nearest_s - table[rivals], 0).sum(axis=1)


def _server_names(sites: list[Site], defaults: list[str]) -> list[str]:
    taken = [site.name for site in sites if site.name]
    for name in taken:
        if taken.count(name) > 1:
            raise InputError(f"network.servers: two are named '{name}'. Give each its own name.")
    names = []
    for site, default in zip(sites, defaults, strict=True):
        base = "cloud" if site.cloud else default
        options = (base if number == 1 else f"{base}-{number}" for number in range(1, len(taken) + 2))
        names.append(site.name or next(name for name in options if name not in taken))
        taken.append(names[-1])
    return names
