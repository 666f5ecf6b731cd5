"""Reads GraphML, node-link JSON and lists of sites into nodes and links, as the file gives them."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import dist, isclose, isfinite, nan
from pathlib import Path
from statistics import median
from typing import Any
from unicodedata import normalize
from warnings import catch_warnings
from xml.etree.ElementTree import ParseError

import numpy as np

from simulator.errors import InputError, suggest
from simulator.scenario.network import MAX_DELAY_S
from simulator.tables.mapping import DEGREES, FAR_M, METRES, PLACE_NAMES, ColumnMapping
from simulator.tables.records import Record
from simulator.validation import read_text

MAX_NODES = 5_000
MAX_LINKS = 100_000
_MAX_BYTES = 50_000_000
KINDS = ("cell", "router", "server")
_DEGREES = (("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"), ("long", "lat"))
_SITE_NAMES = PLACE_NAMES | {"name": "site_id|id|name|site_name|site|cell_id|feature_id", "kind": "kind"}
_SITE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".geojson", ".jsonl", ".parquet")
_SITES_IN_JSON = re.compile(r'\A\s*\[\s*\{|"FeatureCollection"', re.IGNORECASE)  # and not a node-link graph

Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class FileNode:
    id: str
    label: str | None
    kind: str | None
    x: float  # longitude or metres; NaN if the file does not say
    y: float
    in_degrees: bool
    scaled: bool = False  # from a plane of no stated unit


@dataclass(frozen=True)
class FileLink:
    ends: tuple[str, str]
    delay_s: float | None
    length_m: float | None
    capacity_bits_per_s: float | None
    unclear_delay: bool  # it has a delay, but in no stated unit


def read_network(path: Path, mapping: ColumnMapping) -> tuple[list[FileNode], list[FileLink] | None]:
    """The nodes and links of a file. A list of sites has None for links."""
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise InputError(
            f"{path}: a topology may take up to {_MAX_BYTES / 1e6:.0f} MB. Cut it to the region you study."
        )
    suffix = path.suffix.lower()
    if suffix in _SITE_SUFFIXES or (suffix == ".json" and _SITES_IN_JSON.search(read_text(path))):
        return _sites(path, mapping), None
    if suffix not in (".graphml", ".xml", ".json"):
        raise InputError(
            f"{path}: a topology is a .graphml file, a node-link .json file, or a .csv or .geojson list of sites."
        )
    nodes, links = _node_link(path) if suffix == ".json" else _graphml(path)
    _check_size(path, len(nodes), len(links))
    read = [_link(f"{path}: link '{a}' to '{b}'", (a, b), _lower(data)) for a, b, data in links]
    attributes = [(name, _lower(data)) for name, data in nodes]
    scale_m = _planar_scale_m(path, dict(attributes), read)
    return [_node(f"{path}: node '{name}'", name, data, scale_m) for name, data in attributes], read


def _planar_scale_m(path: Path, nodes: dict[str, Attributes], links: list[FileLink]) -> float | None:
    """The metres in one unit of `pos`, by the links' own lengths, or None if it holds longitude and latitude.

    It does not if it leaves the globe, or if the links' kilometres are its straight lines, as in TopoHub's graphs.
    """
    points = {name: pos for name, data in nodes.items() if (pos := _pos(f"{path}: node '{name}'", data))}
    scales_m = [
        link.length_m / apart
        for link in links
        if link.length_m and points.keys() >= {*link.ends} and (apart := dist(*map(points.__getitem__, link.ends)))
    ]
    off_the_globe = next((name for name, (x, y) in points.items() if abs(x) > 180 or abs(y) > 90), None)
    if off_the_globe is not None and not scales_m:
        raise InputError(
            f"{path}: node '{off_the_globe}': pos is not a longitude and a latitude, and no link's length gives its "
            "scale. Give the links length_m, or the nodes x_m and y_m."
        )
    straight = scales_m and all(isclose(scale_m, 1000, rel_tol=0.05) for scale_m in scales_m)
    return median(scales_m) if straight or off_the_globe is not None else None


def _check_size(path: Path, nodes: int, links: int) -> None:
    if not nodes:
        raise InputError(f"{path}: has no nodes. A topology needs at least one.")
    if nodes > MAX_NODES or links > MAX_LINKS:
        raise InputError(
            f"{path}: has {nodes:,} nodes and {links:,} links, and the most are {MAX_NODES:,} and {MAX_LINKS:,}. "
            "Cut it to the region you study."
        )


def _graphml(path: Path) -> tuple[list[tuple[str, Attributes]], list[tuple[str, str, Attributes]]]:
    import networkx as nx

    try:
        with catch_warnings(action="ignore"):  # of keys with no type, which it reads as text
            graph = nx.parse_graphml(read_text(path).lstrip(), force_multigraph=True)
    except InputError:
        raise
    except (ParseError, nx.NetworkXError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid GraphML: {error}") from None
    nodes = [(node_name(name), graph.graph.get("node_default", {}) | data) for name, data in graph.nodes(data=True)]
    default = graph.graph.get("edge_default", {})
    links = [(node_name(a), node_name(b), default | data) for a, b, data in graph.edges(data=True)]
    return nodes, _two_way(links) if graph.is_directed() else links


def _node_link(path: Path) -> tuple[list[tuple[str, Attributes]], list[tuple[str, str, Attributes]]]:
    try:
        data = json.loads(read_text(path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from None

    def rows(key: str, *needed: str) -> list[Attributes]:
        found = data.get(key, []) if isinstance(data, dict) else None
        if not isinstance(found, list):
            raise InputError(f'{path}: should be node-link JSON: an object with lists of "nodes" and "edges".')
        for index, row in enumerate(found):
            if not isinstance(row, dict) or any(row.get(name) is None for name in needed):
                raise InputError(f"{path}: {key}[{index}] should be an object with {' and '.join(needed)}.")
        return found

    nodes = [(node_name(row["id"]), row) for row in rows("nodes", "id")]
    edges = rows("edges", "source", "target") + rows("links", "source", "target")
    links = [(node_name(row["source"]), node_name(row["target"]), row) for row in edges]
    return nodes, _two_way(links) if data.get("directed") is True else links


def node_name(given: Any) -> str:
    """Without what tools vary: the point that pandas puts on a whole number, and how an accent is encoded."""
    return re.sub(r"^(\d+)\.0$", r"\1", normalize("NFC", str(given)))


def _two_way(arcs: list[tuple[str, str, Attributes]]) -> list[tuple[str, str, Attributes]]:
    """Every link carries both ways, so an arc's way back is the same link, and adds no capacity."""
    first: dict[frozenset[str], str] = {}
    return [(a, b, data) for a, b, data in arcs if first.setdefault(frozenset((a, b)), a) == a]


def _sites(path: Path, mapping: ColumnMapping) -> list[FileNode]:
    sites = mapping.read(path, _SITE_NAMES, [DEGREES, METRES], _features)
    _check_size(path, len(sites.table), 0)
    (xs, ys, in_degrees), kinds = sites.places(), sites.text("kind")
    needed = np.array([kind.lower() in ("cell", "server") for kind in kinds])  # which only their place can join up
    for values, ours in zip((xs, ys), sites.found[0], strict=True):
        sites.table.require(~(needed & np.isnan(values)), sites.names[ours], "a number for a cell or a server")
    names = list(map(node_name, sites.text("name")))
    uses = Counter(names)  # a mast's sectors often share one name, which then tells none of them apart
    ids = [name if name and uses[name] == 1 else f"site-{row}" for row, name in enumerate(names, 1)]
    return [
        FileNode(name, None, _kind(f"{path}: site '{name}'", kind), x, y, in_degrees)
        for name, kind, x, y in zip(ids, kinds, xs.tolist(), ys.tolist(), strict=True)
    ]


def _features(record: Record, _: int) -> list[Record] | None:
    """GeoJSON's points as rows. By RFC 7946, a position is a longitude, a latitude and perhaps a height."""
    record = _lower(record)
    if "features" not in record and "geometry" not in record:
        return None
    if not isinstance(features := record.get("features", [record]), list):
        raise TypeError("features should be a list")
    rows = []
    for number, feature in enumerate(map(_object, features), 1):
        geometry, properties = _object(feature.get("geometry")), _object(feature.get("properties"))
        point = geometry.get("coordinates", [None, None])
        if isinstance(point, list) and len(point) == 1:  # a MultiPoint of one, as GIS programs often save a point
            (point,) = point
        if not isinstance(point, list) or len(point) < 2 or isinstance(point[0], list):
            raise TypeError(
                f"feature {number} is a {geometry.get('type')}, and a site is a Point. Keep only the points"
            )
        place = {"longitude": point[0], "latitude": point[1]} if geometry else {}
        rows.append({"feature_id": feature.get("id")} | properties | place)
    return rows


def _object(value: Any) -> Record:
    return _lower(value) if isinstance(value, dict) else {}


def _lower(data: Attributes) -> Record:
    return {str(key).lower(): value for key, value in data.items() if value not in (None, "")}


def _number(where: str, data: Attributes, key: str, low: float, high: float) -> float | None:
    if key not in data:
        return None
    try:
        value = nan if isinstance(data[key], bool) else float(data[key])
    except (TypeError, ValueError, OverflowError):
        value = nan
    if not (isfinite(value) and low <= value <= high):
        raise InputError(f"{where}: {key} should be a number from {low:g} to {high:g}, not {data[key]!r:.40}")
    return value


def _kind(where: str, given: Any) -> str | None:
    kind = str(given or "").strip().lower()
    if kind and kind not in KINDS:
        raise InputError(f"{where}: there is no kind '{given}'. {suggest(kind, KINDS)}")
    return kind or None


def _pos(where: str, data: Attributes) -> list[float] | None:
    """A node's `pos`, unless it has coordinates that say what they are."""
    pos = data.get("pos")
    if not isinstance(pos, list) or len(pos) != 2 or any(key in data for key, _ in (*_DEGREES, ("x_m", "y_m"))):
        return None
    return [_number(where, {"pos": value}, "pos", -FAR_M, FAR_M) or 0.0 for value in pos]


def _node(where: str, name: str, data: Attributes, scale_m: float | None) -> FileNode:
    if (pos := _pos(where, data)) and scale_m:
        data = {"x_m": pos[0] * scale_m, "y_m": pos[1] * scale_m, **data}
    elif pos:
        data = {"longitude": pos[0], "latitude": pos[1], **data}
    degrees = next((pair for pair in _DEGREES if pair[0] in data and pair[1] in data), None)
    limits = (180, 90) if degrees else (FAR_M, FAR_M)
    x, y = (_number(where, data, key, -top, top) for key, top in zip(degrees or ("x_m", "y_m"), limits, strict=True))
    label = node_name(data.get("label", data.get("name", ""))).strip() or None
    x, y = (nan, nan) if x is None or y is None else (x, y)
    return FileNode(name, label, _kind(where, data.get("kind")), x, y, bool(degrees), bool(pos and scale_m))


def _link(where: str, ends: tuple[str, str], data: Attributes) -> FileLink:
    def first(low: float, high: float, **units: float) -> float | None:
        key = next((key for key in units if key in data), None)
        value = None if key is None else _number(where, data, key, low / units[key], high / units[key])
        return None if key is None or value is None else value * units[key]

    delay_s = first(0, MAX_DELAY_S, delay_s=1, delay_ms=1e-3)
    length_m = first(0, FAR_M, length_m=1, dist=1e3)
    capacity = first(1, 1e15, capacity_bits_per_s=1, linkspeedraw=1)
    return FileLink(ends, delay_s, length_m, capacity, delay_s is None and ("delay" in data or "latency" in data))
