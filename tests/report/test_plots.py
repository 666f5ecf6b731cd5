from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import simulator
from simulator.report.figures import labels
from simulator.report.spans import event_rows
from simulator.report.style import CAUSE_COLOURS
from simulator.results.causes import CAUSES
from tests.builders import TARGET, replay
from tests.network.rig import topology

SAVED = Path(__file__).parent / "format-1"
# Each request takes 1 s, or is aborted at once.
CLOCKWORK = {"server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1}, "server.draft": "none"}
ROWS = [(0, 5, 10, 2), (2, 5, 10, 4), (10, 5, 10, 0.001), (12, 5, 10, 3)]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return replay(tmp_path_factory.mktemp("run"), ROWS, CLOCKWORK | {"analysis.window_s": 10}, "fcfs-ad")


def test_misses_are_drawn_as_shares_in_their_causes_colour(result):
    plot = simulator.plot_misses(result)
    assert plot.data["infeasible_share"].tolist() == [0, 0.5]
    assert plot.data["arrivals_per_s"].tolist() == [0.2, 0.2]
    (layer,) = plot.axes[0].patches
    assert (layer.get_label(), to_hex(layer.get_facecolor())) == ("infeasible", CAUSE_COLOURS["infeasible"])
    assert layer.get_data().values.tolist() == [0, 0.5]
    assert len({CAUSE_COLOURS[cause] for cause in CAUSES}) == len(CAUSES)


def test_a_stretch_of_time_can_be_drawn_alone(result):
    assert simulator.plot_misses(result, start_s=10).data["miss_share:default"].tolist() == [0.5]
    with pytest.raises(simulator.InputError, match="no window"):
        simulator.plot_misses(result, start_s=20)


def test_many_windows_are_drawn_in_groups_that_keep_every_request(tmp_path):
    steps = simulator.plot_misses(replay(tmp_path, ROWS, CLOCKWORK | {"analysis.window_s": 0.001}, "fcfs-ad")).data
    assert len(steps) <= 200
    assert (steps["arrivals_per_s"] * (steps["end_s"] - steps["start_s"])).sum() == pytest.approx(4)


def test_a_slack_curve_starts_at_the_share_that_never_finished(result):
    curve = simulator.plot_slack(result).data
    assert curve["slack_s"].tolist() == pytest.approx([1, 1, 2, 3])
    assert curve["share"].tolist() == [0.25, 0.5, 0.75, 1]


def test_stages_are_means_by_outcome(result):
    row = simulator.plot_stages(result).data.set_index("group").loc["on time"]
    assert row[["requests", "prefill_s", "decode_s"]].tolist() == pytest.approx([3, 0.1, 0.9])


def test_every_axis_has_a_unit(result):
    for plot in (simulator.plot_dynamics(result), simulator.plot_slack(result), simulator.plot_stages(result)):
        assert all("(" in text for text in [plot.axes[-1].get_xlabel(), *(axes.get_ylabel() for axes in plot.axes)])


def test_a_plot_is_saved_with_its_data_and_never_over_a_users_file(result, tmp_path):
    plot = simulator.plot_stages(result)
    simulator.save_plot(plot, tmp_path / "stages.pdf")
    assert (tmp_path / "stages.pdf").read_bytes().startswith(b"%PDF")
    assert pd.read_csv(tmp_path / "stages.data.csv")["requests"].tolist() == [3, 1]
    (tmp_path / "mine.svg").write_text("mine")
    with pytest.raises(simulator.InputError, match="overwritten"):
        simulator.save_plot(plot, tmp_path / "mine.svg")
    with pytest.raises(simulator.InputError, match="should end in"):
        simulator.save_plot(plot, tmp_path / "stages.doc")


def test_the_map_gives_each_cell_and_server_its_own_misses(result):
    nodes = simulator.plot_network(simulator.open_result(SAVED)).data
    for kind in ("cell", "server"):
        of_kind = nodes[nodes["kind"] == kind]
        assert (of_kind["requests"].sum(), (of_kind["requests"] * of_kind["miss_share"]).sum()) == pytest.approx((8, 3))
    with pytest.raises(simulator.InputError, match=r"network\.topology"):
        simulator.plot_network(result)


@pytest.mark.parametrize("unplaced", [{"south"}, {"south", "north", "east"}])
def test_nodes_with_no_coordinates_are_drawn_and_a_server_stays_at_its_node(unplaced):
    saved = simulator.open_result(SAVED)
    nodes = [node | {"x": None, "y": None} if node["name"] in unplaced else node for node in saved.network["nodes"]]
    plot = simulator.plot_network(replace(saved, network=saved.network | {"nodes": nodes}))
    assert "no coordinates" in plot.axes[0].get_xlabel()
    assert len(plot.data[["x", "y"]].dropna().drop_duplicates()) == 3


def test_panels_can_be_chosen(result):
    plot = simulator.plot_dynamics(result, panels=["queue", "load"])
    assert [axes.get_ylabel() for axes in plot.axes] == ["Queue\n(requests)", "Load\n(requests/s)"]
    with pytest.raises(simulator.InputError, match="some of load, misses"):
        simulator.plot_dynamics(result, panels=["lode"])


def test_episodes_too_close_to_tell_apart_are_drawn_as_one_stroke(tmp_path):
    starts_s = [0, 0.5, 1000]
    rows = [(start_s + place / 100, 5, 1, 0.001 if place < 3 else 9) for start_s in starts_s for place in range(30)]
    result = replay(tmp_path, rows, CLOCKWORK, "fcfs-ad")
    assert result.episodes["onset_s"].tolist() == starts_s
    (line,) = simulator.plot_misses(result).axes[0].lines
    assert line.get_xdata().reshape(-1, 3)[:, :2].tolist() == [[0, 0.52], [1000, 1000.02]]


def test_the_tail_is_the_share_of_all_requests_that_took_longer(tmp_path):
    rows = [(10 * place, 5, tokens, 0.55) for place, tokens in enumerate([1, 2, 3, 4, 9])]
    plot = simulator.plot_tail(replay(tmp_path, rows, CLOCKWORK | {"server.on_deadline": "abort"}, "fcfs-ad"))
    points = plot.data.query("time == 'latency_s'")[["time_s", "share"]].to_numpy()
    assert points == pytest.approx(np.array([[0.1, 0.8], [0.2, 0.6], [0.3, 0.4], [0.4, 0.2]]))
    assert plot.axes[0].get_yscale() == "log"


def test_servers_names_hide_no_node():
    plot = simulator.plot_network(simulator.run(simulator.load("metro-outage", {"workload.arrivals.duration_s": 1})))
    plot.draw_without_rendering()
    axes = plot.axes[0]
    dots = axes.transData.transform(plot.data[["x", "y"]].to_numpy())
    assert [text.get_window_extent().count_contains(dots) for text in axes.texts] == [0] * 4


def test_a_users_labels_and_order_are_kept_at_a_columns_width(tmp_path):
    rows = [(0, 5, 10, 0.001), (1, 5, 10, 9)]
    result = replay(tmp_path, rows, CLOCKWORK | {"events": [{"kind": "outage", "start_s": 1.5}]}, "fcfs-ad")
    plot = simulator.plot_misses(result, labels={"outage": "Down", "infeasible": "$1"}, width_inches=3.5)
    assert [text.get_text() for text in plot.axes[0].get_legend().texts] == ["Down", r"\$1", "episode"]
    assert len({layer.get_hatch() for layer in plot.axes[0].patches}) == 2
    assert plot.get_figwidth() == 3.5


def test_long_labels_that_differ_still_do():
    texts = [f"{'a' * 40}{one}{'b' * 40}{other}{'c' * 40}" for one in "12" for other in "12"]
    texts += ["short", "short", "x" * 50, "x" * 51]
    cut = labels(texts)
    assert len(set(cut)) == len(set(texts))
    assert cut[4:6] == ["short"] * 2
    assert max(map(len, cut)) <= 36


def test_every_event_is_drawn_over_its_own_time_however_many_there_are():
    links = [{"kind": "outage", "link": ["a", str(at)], "start_s": at, "duration_s": 2} for at in range(40)]
    rows = event_rows([{"kind": "surge", "factor": 3, "start_s": 5}, *links], 0, 30)
    assert rows == {"30 outages": [(at, min(at + 2, 30)) for at in range(30)], "3x surge": [(5, 30)]}


def test_the_worst_servers_come_first_and_all_fourteen_are_on_the_map(tmp_path):
    nodes = [(f"n{number}", None, 100 * number) for number in range(14)]
    network = {"topology": topology(tmp_path, nodes, [(f"n{n}", f"n{n + 1}", 0) for n in range(13)])}
    network |= {"servers": [{"node": name} for name, *_ in nodes], "routing": "round-robin"}
    rows = [(number / 2, 5, 2, 0.001 if number % 14 == 12 else 9) for number in range(28)]
    result = replay(tmp_path, rows, CLOCKWORK | {"network": network, "analysis.window_s": 7}, "fcfs-ad")
    data = simulator.plot_places(result, panels=["misses"]).data
    worst = result.requests["server"][12]
    assert data["server"].tolist()[:2] + data["server"].tolist()[-2:] == [worst] * 2 + ["4 others"] * 2
    assert (data["arrivals_per_s"] * 7).tolist() == pytest.approx([1] * 22)
    assert (data["misses_per_s"] * 7).tolist() == pytest.approx([1] * 2 + [0] * 20)
    assert {text.get_text() for text in simulator.plot_network(result).axes[0].texts} == {name for name, *_ in nodes}
