"""A network of nodes and links, with what its file left out filled in and reported."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from math import asin, inf, isnan, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simulator.bundled import bundled
from simulator.errors import InputError, suggest
from simulator.network.formats import FileLink, FileNode, node_name, read_network
from simulator.network.hexagonal import HEXAGONAL, hexagonal
from simulator.request import Floats, Ints
from simulator.scenario.network import MAX_SERVERS, NetworkSettings
from simulator.tables.mapping import EARTH_M, points_in_space

_FIBRE_M_PER_S = 2e8
_NEIGHBOURS = 3  # of each site, in a table that has no links
_APART_M = 1e6  # between nodes of which nothing is known, so that no user walks from one to another


class Tree(NamedTuple):
    """The paths of least delay between one node and all others."""

    root: int
    parents: Ints  # each node's next towards the root; -1 at the root, and where there is no path
    delays_s: Floats


@dataclass
class Topology:
    """Nodes go by number. Each of the graph's links has `delay_s` and `capacity_bits_per_s`."""

    source: str
    nodes: list[FileNode]
    names: list[str]
    points_m: Floats  # in space
    in_degrees: bool
    graph: Any  # a networkx.Graph
    notes: list[str] = field(default_factory=list)
    _trees: dict[int, Tree] = field(default_factory=dict)

    def find(self, name: str, key: str) -> int:
        """The node with this name, or else with this id in its file."""
        if (name := node_name(name)) not in self._numbers:
            raise InputError(f"{key}: {self.source} has no node '{name}'. {hint(name, self.names)}")
        return self._numbers[name]

    def tree(self, root: int) -> Tree:
        if root not in self._trees:
            self._trees[root] = _dijkstra(self._neighbours, root)
        return self._trees[root]

    def distance_m(self, a: int, b: int) -> float:
        chord_m = float(np.linalg.norm(self.points_m[a] - self.points_m[b]))
        return 2 * EARTH_M * asin(min(chord_m / (2 * EARTH_M), 1)) if self.in_degrees else chord_m

    def position(self, node: int) -> tuple[float, float] | tuple[None, None]:
        """Longitude and latitude, or metres, as the file has them."""
        given = self.nodes[node]
        return (None, None) if isnan(given.x + given.y) else (given.x, given.y)

    def note(self, text: str) -> None:
        self.notes.append(f"{self.source}: {text}")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        by_id = {node.id: number for number, node in enumerate(self.nodes)}
        return by_id | {name: number for number, name in enumerate(self.names)}

    @cached_property
    def _neighbours(self) -> list[list[tuple[int, float]]]:
        return [[(other, link["delay_s"]) for other, link in links.items()] for _, links in self.graph.adjacency()]


def _dijkstra(neighbours: list[list[tuple[int, float]]], root: int) -> Tree:
    """Of paths that tie, the first found is kept."""
    parents, delays_s, order = [-1] * len(neighbours), [inf] * len(neighbours), count()
    frontier, delays_s[root] = [(0.0, next(order), root)], 0.0
    while frontier:
        delay_s, _, node = heappop(frontier)
        if delay_s == delays_s[node]:
            for other, link_s in neighbours[node]:
                if (further_s := delay_s + link_s) < delays_s[other]:
                    parents[other], delays_s[other] = node, further_s
                    heappush(frontier, (further_s, next(order), other))
    return Tree(root, np.array(parents), np.array(delays_s))


def hint(name: str, known: Sequence[str]) -> str:
    sentence = suggest(name, known)
    return sentence if len(known) <= 12 or sentence.startswith("Did") else f"Choose from: {listed(known)}."


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def load_topology(name: str, settings: NetworkSettings) -> Topology:
    """From a bundled name or a path."""
    import networkx as nx

    known = {HEXAGONAL: Path(HEXAGONAL), **bundled("topologies")}
    if name not in known and not Path(name).is_file():
        raise InputError(f"network.topology: '{name}' is neither a file nor bundled. {suggest(name, known)}")
    path = known.get(name, Path(name))
    links: list[FileLink] | None
    if name == HEXAGONAL:
        nodes, links = hexagonal(settings.rings, settings.site_distance_m)
    else:
        nodes, links = read_network(path, settings.mapping("network"))
    numbers = {node.id: number for number, node in enumerate(nodes)}
    if len(numbers) < len(nodes):
        twice = Counter(node.id for node in nodes).most_common(1)[0][0]
        raise InputError(f"{path}: two nodes are named '{twice}'. Give each its own name.")
    units = {node.in_degrees for node in nodes if not isnan(node.x + node.y)}
    if len(units) > 1:
        raise InputError(f"{path}: some nodes are placed in degrees and some in metres. Use one or the other.")
    in_degrees = units == {True}
    graph = nx.empty_graph(len(nodes))
    x, y = np.array([(node.x, node.y) for node in nodes]).T
    topology = Topology(path.name, nodes, _names(nodes), points_in_space(x, y, in_degrees), in_degrees, graph)
    if any(node.scaled for node in nodes):
        topology.note("its nodes' pos is not a longitude and a latitude, so it was scaled by the links' lengths.")
    if links is None:
        links = _join_sites(topology)
    for end in (end for link in links for end in link.ends if end not in numbers):
        raise InputError(f"{path}: a link ends at '{end}', which is not a node. {hint(end, list(numbers))}")
    pairs = [(numbers[link.ends[0]], numbers[link.ends[1]]) for link in links]
    graph.add_edges_from((a, b) for a, b in pairs if a != b)
    unplaced = _place_the_rest(topology)
    _describe_links(topology, zip(pairs, links, strict=True), unplaced, settings)
    return topology


def named_topology(settings: NetworkSettings) -> Topology:
    """The nodes that the scenario names, each linked to every other. Nothing says where they are."""
    import networkx as nx

    names, cells = list(dict.fromkeys(map(node_name, settings.named_nodes))), set(map(node_name, settings.named_cells))
    if len(names) > MAX_SERVERS:
        raise InputError(f"network.topology: without one, at most {MAX_SERVERS} nodes may be named. Give a file.")
    nodes = [FileNode(name, None, "cell" if name in cells else "router", nan, nan, False) for name in names]
    graph, link = nx.complete_graph(len(nodes)), settings.link_delay_s
    for _, _, data in graph.edges(data=True):
        data.update(delay_s=link, capacity_bits_per_s=settings.link_capacity_bits_per_s)
    points_m = np.outer(np.arange(len(nodes)), [0, 0, _APART_M]).astype(float)
    topology = Topology("network.servers", nodes, names, points_m, False, graph)
    if len(nodes) > 1:
        topology.note(f"with no topology, every two of its nodes are network.link_delay_s ({link:g} s) apart.")
    return topology


def _names(nodes: list[FileNode]) -> list[str]:
    """Labels, where they tell nodes apart, and ids elsewhere."""
    uses = Counter(name for node in nodes for name in {node.id, node.label})
    return [node.label if node.label and uses[node.label] == 1 else node.id for node in nodes]


def _join_sites(topology: Topology) -> list[FileLink]:
    """A shortest spanning tree by Prim's method, and each site's nearest neighbours for ways round a failure."""
    placed = np.flatnonzero(~np.isnan(topology.points_m[:, 2]))
    if not len(placed):
        raise InputError(f"{topology.source}: no site has coordinates. Fill them in.")
    (x_m, y_m, z_m), pairs = topology.points_m[placed].T.copy(), set()
    gaps, parents = np.full(len(placed), np.inf), np.zeros(len(placed), int)
    outside, site = np.ones(len(placed), bool), 0
    for _ in placed:
        squares = (x_m - x_m[site]) ** 2 + (y_m - y_m[site]) ** 2 + (z_m - z_m[site]) ** 2
        nearest = squares.argpartition(min(_NEIGHBOURS, len(placed) - 1))[: _NEIGHBOURS + 1]
        pairs |= {(min(site, other), max(site, other)) for other in [int(parents[site]), *nearest.tolist()]}
        outside[site] = False
        parents[squares < gaps] = site
        gaps = np.minimum(gaps, squares)
        site = int(np.where(outside, gaps, np.inf).argmin())
    ids = [topology.nodes[node].id for node in placed]
    topology.note(f"it has no links, so each site is joined to its {_NEIGHBOURS} nearest and by a shortest tree.")
    return [FileLink((ids[a], ids[b]), None, None, None, False) for a, b in sorted(pairs) if a != b]


def _place_the_rest(topology: Topology) -> set[int]:
    """Puts nodes without coordinates amid their neighbours. Returns those with no placed node to go by."""
    import networkx as nx

    points_m, graph = topology.points_m, topology.graph
    missing = set(np.flatnonzero(np.isnan(points_m[:, 2])).tolist())
    if missing:
        names = listed([topology.names[node] for node in sorted(missing)])
        topology.note(f"{len(missing):,} of {len(points_m):,} nodes have no coordinates ({names}).")
    for layer in list(nx.bfs_layers(graph, sorted(set(graph) - missing)))[1:]:
        for node in layer:
            middle = points_m[[other for other in graph[node] if other not in missing]].mean(axis=0)
            points_m[node] = middle * (EARTH_M / max(float(np.linalg.norm(middle)), 1) if topology.in_degrees else 1)
        missing -= set(layer)
    for node in missing:
        points_m[node] = 0, 0, (node + 10) * _APART_M
    return missing


def _describe_links(
    topology: Topology, links: Iterable[tuple[tuple[int, int], FileLink]], unplaced: set[int], settings: NetworkSettings
) -> None:
    merged = guessed = unclear = 0
    for (a, b), link in links:
        if a == b:
            continue
        delay_s = link.delay_s
        if delay_s is None and link.length_m is not None:
            delay_s = link.length_m / _FIBRE_M_PER_S
        elif delay_s is None:
            delay_s = 0.0 if a in unplaced else topology.distance_m(a, b) / _FIBRE_M_PER_S
            if None in (*topology.position(a), *topology.position(b)):
                delay_s, guessed = max(delay_s, settings.link_delay_s), guessed + 1
        edge = topology.graph.edges[a, b]
        merged, unclear = merged + bool(edge), unclear + link.unclear_delay
        edge["delay_s"] = min(delay_s, edge.get("delay_s", np.inf))
        capacity = link.capacity_bits_per_s or settings.link_capacity_bits_per_s
        edge["capacity_bits_per_s"] = capacity + edge.get("capacity_bits_per_s", 0)
    if merged:
        topology.note(f"{merged:,} parallel links were merged, keeping the least delay and the sum of capacities.")
    if guessed:
        topology.note(
            f"{guessed:,} links end at nodes without coordinates. Their delay is from a point amid the node's "
            f"neighbours, and at least network.link_delay_s ({settings.link_delay_s:g} s)."
        )
    if unclear:
        topology.note(f"{unclear:,} links have a delay with no unit, which was not used. Name it delay_s or delay_ms.")
