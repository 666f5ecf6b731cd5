"""Reading topologies, and deciding where their cells and servers are."""

import json
from math import cos, radians

import networkx as nx
import numpy as np
import pytest

import simulator
from simulator.bundled import bundled
from simulator.network.layout import lay_out
from simulator.network.topology import load_topology
from simulator.scenario.loading import as_toml
from simulator.scenario.network import NetworkSettings
from tests.builders import scenario
from tests.network.rig import topology

DEGREE_S = 111_194.9 / 2e8  # along a great circle, in fibre


def load(path, text=None):
    if text is not None:
        path.write_bytes(text.encode())
    return load_topology(str(path), NetworkSettings())


def links(loaded, key="delay_s"):
    return {"-".join(sorted([loaded.names[a], loaded.names[b]])): data[key] for a, b, data in loaded.graph.edges.data()}


def layout(**settings):
    return lay_out(NetworkSettings.model_validate(settings))


@pytest.mark.parametrize("form", ["graphml", "edges", "links"])
def test_what_networkx_writes_is_read_with_its_gaps_filled_in_and_reported(tmp_path, form):
    graph = nx.MultiGraph()
    for number, (label, latitude) in enumerate([("Ås", 0.0), ("b", 1.0), ("c", 5.0)]):
        graph.add_node(number, label=label, Latitude=latitude, Longitude=20.0)
    graph.add_node(3, label="lost")
    graph.add_edge(0, 1, delay=7)
    graph.add_edge(0, 2, dist=1000, LinkSpeedRaw=1e9)
    graph.add_edge(2, 0, delay_ms=9, capacity_bits_per_s=2e9)
    graph.add_edges_from([(1, 3), (3, 2), (1, 1)])
    if form == "graphml":
        nx.write_graphml(graph, tmp_path / "net.graphml")
        loaded = load(tmp_path / "net.graphml")
    else:
        loaded = load(tmp_path / "net.json", "\ufeff" + json.dumps(nx.node_link_data(graph, edges=form)))

    expected = {"b-Ås": DEGREE_S, "c-Ås": 0.005, "b-lost": 2 * DEGREE_S, "c-lost": 2 * DEGREE_S}
    assert links(loaded) == pytest.approx(expected, rel=1e-5)
    assert links(loaded, "capacity_bits_per_s") == dict.fromkeys(expected, 10e9) | {"c-Ås": 3e9}
    for words in ("parallel", "no coordinates (lost)", "delay with no unit"):
        assert words in " ".join(loaded.notes)


@pytest.mark.parametrize("form", ["graphml", "json"])
def test_the_two_arcs_of_a_directed_graph_are_one_link(tmp_path, form):
    graph, path = nx.DiGraph(["ab", "ba", "cb"]), tmp_path / f"net.{form}"
    nx.write_graphml(graph, path) if form == "graphml" else path.write_text(
        json.dumps(nx.node_link_data(graph, edges="edges"))
    )
    assert links(load(path), "capacity_bits_per_s") == {"a-b": 10e9, "b-c": 10e9}


@pytest.mark.parametrize(
    "text",
    [
        "site_id,latitude,longitude\n007,60,10\n8,60,10.01\n",
        "\ufeffSITE_ID;LONGITUDE;LATITUDE;NAME\r\n007;10;60;x\r\n8;10,01;60;x\r\n;;;\r\n",
        "Sites, 2024\n\nname,lat,lng\n007,60,10\n8.0,60,10.01",
        "Cell ID,Long,Lat\n007,10,60\n8,10.01,60",
    ],
)
def test_sites_keep_their_names_and_get_delays_from_coordinates(tmp_path, text):
    assert links(load(tmp_path / "s.csv", text)) == pytest.approx(
        {"007-8": DEGREE_S / 100 * cos(radians(60))}, rel=1e-5
    )


def test_sites_that_share_a_name_go_by_their_rows(tmp_path):
    assert load(tmp_path / "s.csv", "site,x_m,y_m\nmast,0,0\nmast,5,0\nroof,9,9").names == ["site-1", "site-2", "roof"]


def features(*geometries):
    found = [{"properties": {"Name": f"s{n}"}, "geometry": each} for n, each in enumerate(geometries)]
    return json.dumps({"type": "FeatureCollection", "features": found})


POINTS = features({"type": "Point", "coordinates": [10, 60, 35]}, {"type": "MultiPoint", "coordinates": [[10.01, 60]]})


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("s.geojson", POINTS, None),
        ("s.json", POINTS, None),
        ("s.json", '[{"id": "s0", "lat": 60, "lon": 10}, {"id": "s1", "lat": 60, "lon": 10.01}]', None),
        ("s.csv", "id,mast,X,Y\n1,s0,10,60\n1,s1,10.01,60", {"name": "mast", "longitude": "X", "latitude": "Y"}),
        ("s.csv", "name,lat,lon,E,N\ns0,0,0,0,0\ns1,0,0,555.975,0", {"x_m": "E", "y_m": "N"}),
    ],
)
def test_sites_in_geojson_or_under_any_names(tmp_path, name, text, columns):
    (tmp_path / name).write_text(text)
    loaded = load_topology(str(tmp_path / name), NetworkSettings(columns=columns))
    assert links(loaded) == pytest.approx({"s0-s1": DEGREE_S / 200}, rel=1e-5)


@pytest.mark.parametrize(
    ("network", "name"),
    [
        ({}, "edge"),
        ({"server_count": 2}, "Edge-2"),
        ({"servers": [{}, {"cloud": True}]}, "cloud"),
        ({"servers": [{"name": "a"}, {"name": "b"}]}, "b"),
        ({"topology": "hexagonal", "rings": 1, "servers": [{}, {"node": "site-3"}]}, "site-3"),
    ],
)
def test_a_server_is_changed_by_the_name_that_results_give_it(tmp_path, network, name):
    changes = {f"network.servers.{name}.gpu": "h200", f"network.servers.{name}.max_sequences": 7}
    loaded = scenario({"network": network, "workload.arrivals.duration_s": 1, "policy": "fcfs-ad"} | changes)
    (tmp_path / "saved.toml").write_text(as_toml(loaded))
    servers = simulator.run(simulator.load(tmp_path / "saved.toml")).summary["servers"]
    changed = [found for found, each in servers.items() if each["gpu"] == "h200" and each["max_sequences"] == 7]
    assert changed == [name.lower()]
    with pytest.raises(simulator.InputError, match=r"network\.servers\.nowhere: no server is named so"):
        simulator.run(simulator.load(loaded, {"network.servers.nowhere.gpu": "l4"}))


def test_clusters_of_sites_are_joined_by_a_shortest_tree_and_to_their_neighbours(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.normal(0, 100, (40, 2)) + rng.normal(0, 9000, (4, 2)).repeat(10, axis=0)
    graph = load(tmp_path / "s.csv", "x_m,y_m\n" + "".join(f"{x},{y}\n" for x, y in points)).graph
    tree = nx.minimum_spanning_tree(nx.from_numpy_array(np.linalg.norm(points[:, None] - points, axis=2)))
    assert all(graph.has_edge(*edge) for edge in tree.edges)
    assert min(degree for _, degree in graph.degree) == 3


def test_users_see_the_true_distances_between_cells_on_the_globe(tmp_path):
    (tmp_path / "s.csv").write_text("lat,lon\n60,179.995\n60,-179.995\n")
    route = [{"class": "default", "route": ["site-1", "site-2"], "radius_m": 0.1}]
    overrides = {"network": {"topology": str(tmp_path / "s.csv"), "places": route}, "policy": "fcfs-ad"}
    radio = {"model": "fading", "users": 1000, "environment": "rma"}
    requests = simulator.run(scenario(overrides | {"radio": radio, "workload.arrivals.rate_per_s": 3})).requests
    assert set(requests["cell"]) == {"site-1", "site-2"}
    assert requests["distance_m"].max() < 556
    assert 556 / 4 * 0.9 < requests["distance_m"].mean() < 556 / 2


def node_link(nodes, edges=()):
    return json.dumps({"nodes": nodes, "edges": list(edges)})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("n.gml", "graph []", "a topology is a .graphml"),
        ("n.graphml", "<graphml", "not valid GraphML"),
        ("n.json", "{", "not valid JSON"),
        ("n.json", "[]", "node-link"),
        ("n.json", "{}", "no nodes"),
        ("n.json", node_link([{"name": "a"}]), r"nodes\[0\] should be an object with id"),
        ("n.json", node_link([{"id": 1}, {"id": "1"}]), "two nodes are named '1'"),
        ("n.json", node_link([{"id": "hub"}], [{"source": "hub", "target": "hubb"}]), "Did you mean 'hub'"),
        ("n.json", node_link([{"id": 1}], [{"source": 1, "target": 1, "delay_s": -1}]), "delay_s should be"),
        ("n.json", node_link([{"id": 1, "lat": 91, "lon": 0}]), "lat should be"),
        ("n.json", node_link([{"id": 1, "kind": "sever"}]), "Did you mean 'server'"),
        ("n.json", node_link([{"id": 1, "lat": 1, "lon": 0}, {"id": 2, "x_m": 0, "y_m": 0}]), "degrees"),
        ("n.csv", "latitude,longitude\n1,2\n144,-37\n", "line 3"),
        (
            "n.csv",
            "kind,x_m,y_m\ncell,0,0\nserver,5,\n",
            "line 3: y_m should be .* but is empty",
        ),
        ("n.json", node_link([{"id": 1, "pos": [400, 3]}]), "no link's length gives its scale"),
        ("n.geojson", features({"type": "LineString", "coordinates": [[0, 0], [1, 1]]}), "feature 1 is a LineString"),
        ("n.csv", "name,height\na,2\n", "latitude"),
        ("n.csv", "x_m,y_m\n" + "1,2\n" * 5001, "the most are 5,000"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_files_are_refused(tmp_path, name, text, message):
    with pytest.raises(simulator.InputError, match=f"(?s){name}.*{message}"):
        load(tmp_path / name, text)


@pytest.mark.parametrize(("unit", "unit_km"), [(100, 0.02), (2, 1)])
def test_positions_on_a_plane_are_scaled_by_the_links_lengths(tmp_path, unit, unit_km):
    nodes = [{"id": name, "pos": [x * unit, y * unit]} for name, x, y in [("a", 0, 0), ("b", 3, 4), ("c", 0, 4)]]
    edges = [{"source": "a", "target": "b", "dist": 5 * unit * unit_km}, {"source": "b", "target": "c"}]
    loaded = load(tmp_path / "n.json", node_link(nodes, edges))
    assert links(loaded) == pytest.approx({"a-b": 10_000 / 2e8, "b-c": 6000 / 2e8})
    assert "scaled by the links' lengths" in loaded.notes[0]


def test_servers_go_where_they_cut_the_delay_most(tmp_path):
    nodes = [(name, None, 0) for name in "abcdefg"]
    path = topology(tmp_path, nodes, [(*pair, 1) for pair in ("ab", "bc", "bd", "ef", "fg")] + [("b", "f", 50)])
    assert layout(topology=path).server_names == ["b"]
    assert layout(topology=path, server_count=2).server_names == ["b", "f"]
    assert layout(topology=path, servers=[{"node": "a"}, {}]).server_names == ["a", "f"]


def test_a_cell_that_reaches_no_server_is_an_error(tmp_path, cli):
    path = topology(tmp_path, [("a", "cell", 0), ("island", "cell", 9), ("s", "server", 5)], [("a", "s", 1)])
    answer = cli("run", "--set", f"network.topology={path}")
    assert answer.code == 2
    assert "no server can be reached from the cells at island" in answer.err
    assert layout(topology=path, cells=["a"]).cell_names == ["a"]


def test_a_named_site_with_an_empty_coordinate_is_an_error(tmp_path):
    (tmp_path / "s.csv").write_text("name,x_m,y_m\na,0,0\nb,,5\nc,9,9")
    with pytest.raises(simulator.InputError, match="b has no link, and no coordinates or an empty one"):
        layout(topology=str(tmp_path / "s.csv"), cells=["a", "b"], servers=[{"node": "c"}])


def test_names_are_the_same_however_a_tool_spelt_them(tmp_path):
    nodes = [{"id": 1.0, "pos": ["10", "60"]}, {"id": 2, "name": "Gene\u0300ve"}]
    assert list(links(load(tmp_path / "n.json", node_link(nodes, [{"source": 1, "target": 2.0}])))) == ["1-Genève"]


def test_a_node_with_no_kind_among_cells_is_reported(tmp_path):
    found = layout(topology=topology(tmp_path, [("a", "cell", 0), ("b", "", 5)], [("a", "b", 1)]))
    assert found.cell_names == ["a"]
    assert "taken as routers: b" in " ".join(found.notes)


def test_of_an_unmarked_network_in_pieces_the_largest_is_used(tmp_path):
    found = layout(topology=topology(tmp_path, [(name, None, 0) for name in "abc"], [("b", "c", 1)]))
    assert found.cell_names == ["b", "c"]
    assert "Left out: a" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"topology": "metr"}, "Did you mean 'metro'"),
        ({"cells": [str(cell) for cell in range(257)]}, "network.topology"),
        ({"topology": "metro", "servers": [{"node": "nort"}]}, r"servers\[0\].node.*Did you mean 'north'"),
        ({"servers": [{"name": "a"}, {"name": "a"}]}, "two are named 'a'"),
        ({"servers": [{}, {"gpu": "h100"}]}, r"servers\[1\].*h100-80gb"),
        ({"servers": [{"epoch_s": -1}]}, r"servers\[0\].*epoch_s"),
        ({"places": [{"class": "defualt"}]}, "Did you mean 'default'"),
        ({"places": [{"class": "Default", "cell": "cel"}]}, "Did you mean 'cell'"),
        ({"places": [{"class": "default"}, {"class": "DEFAULT"}]}, "two places"),
    ],
)
def test_bad_settings_are_refused(network, message):
    with pytest.raises(simulator.InputError, match=f"(?s){message}"):
        simulator.run(scenario({"network": network}))


def runs(name, policy):
    overrides = {"network.topology": str(name), "policy": policy, "radio": {"access": "shared", "model": "fading"}}
    result = simulator.run(scenario(overrides | {"workload.arrivals.duration_s": 30}))
    assert result.summary["outcomes"]["on_time"] == result.summary["requests"] > 10
    assert result.requests["backhaul_s"].max() > 0
    return result


@pytest.mark.parametrize("name", bundled("topologies"))
def test_bundled_topologies_mark_their_own_cells_and_servers(name):
    assert not [note for note in runs(name, "fcfs-ad").summary["notes"] if "placed" in note or "coordinates" in note]


@pytest.mark.parametrize("policy", ["balance", "fcfs-ad"])
def test_every_public_topology_runs(shared, policy):
    sizes = {}
    for path in (shared / "data/topologies").iterdir():
        sizes[path.name] = sum(node["kind"] != "server" for node in runs(path, policy).network["nodes"])
    expected = {"Abilene.graphml": 11, "Abilene.json": 11, "Geant2012.graphml": 40, "Airtel.graphml": 16}
    assert sizes.items() >= (expected | {"melbourne-sites.csv": 125}).items()


def test_delays_from_coordinates_agree_with_published_lengths(shared):
    ours, theirs = (links(load(shared / f"data/topologies/Abilene.{form}")) for form in ("graphml", "json"))
    assert ours == pytest.approx(theirs, rel=0.005)
