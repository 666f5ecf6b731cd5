"""The reports of studies, and saved studies."""

import json
import re
import shutil
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from scipy import stats

import simulator
from simulator.report.document import DocSection, Document, TextTable
from simulator.report.study.layout import policy_styles, value_names
from simulator.report.study.plots import plot_causes, plot_misses
from simulator.report.study.stored import PLOT_FILES, STUDY_FILES, save_study_report
from simulator.report.study.words import key_title, show_figures, title
from simulator.report.style import policy_style
from simulator.report.terminal import as_text
from tests.experiments.lab import small

SAVED = Path(__file__).parent / "studies-format-1"
RATE, NAME = "workload.arrivals.rate_per_s", "workload.classes.0.name"
POLICIES = {"<script>": "fcfs-ad", "$x^$": "edf-sd"}


@pytest.fixture(scope="module")
def sweep():
    return simulator.sweep(small(), {NAME: ["<b>$", "=1+1"], RATE: [16, 4]}, POLICIES, seeds=3, jobs=1)


def drawn_text(page):
    drawings = map(b64decode, re.findall(r'base64,([^"]*)', page))
    return {text.strip() for drawing in drawings for text in ElementTree.fromstring(drawing).itertext()}


def test_a_page_is_one_file_that_leads_with_the_finding_and_keeps_names_as_text(tmp_path):
    study = simulator.compare(small({NAME: "<script>"}), POLICIES, seeds=3, jobs=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    share = study.runs.groupby("policy")["on_time_share"].mean()["$x^$"]
    assert f"<main>\n<h1>$x^$ has the most requests on time, {share * 100:.1f}" in page
    linked = {target for target in re.findall(r'(?:src|href)="([^"]*)', page) if not target.startswith(("data:", "#"))}
    assert linked <= set(STUDY_FILES)
    assert "<script" not in page
    assert {"<script>", "$x^$", "On time (%)", "Misses in a run (requests)"} <= drawn_text(page)


def test_curves_show_the_means_in_the_policys_colour_and_carry_their_data(sweep, tmp_path):
    plot = sweep.plot_curves("latency_s.mean")
    means = sweep.runs.groupby([NAME, "policy", RATE])["latency_s.mean"].mean()
    for axes, name in zip(plot.axes, ["<b>$", "=1+1"], strict=True):
        for line, policy in zip(axes.lines, POLICIES, strict=True):
            assert list(line.get_xdata()) == [4, 16]
            assert line.get_ydata() == pytest.approx(means[name, policy].to_numpy())
            assert to_hex(line.get_color()) == to_hex(policy_styles(sweep.summary)[policy]["color"])
    assert (plot.get_supxlabel(), plot.get_supylabel()) == (f"{RATE} (1/s)", "Mean latency (s)")
    simulator.save_plot(plot, tmp_path / "latency.pdf")
    assert sorted(pd.read_csv(tmp_path / "latency.data.csv")["mean"]) == pytest.approx(sorted(means))


def test_a_policy_with_no_result_is_not_drawn_as_one_with_no_misses():
    # The draft does not fit beside the target.
    scenario = small({"server.memory_bytes": 17_000_000_000})
    summary = simulator.compare(scenario, ["fcfs-ad", "fcfs-sd"], seeds=1, jobs=1)._saved
    causes = plot_causes(summary)
    assert [text.get_text() for text in causes.axes[0].texts] == ["too small"]
    assert causes.data["compute"].isna().tolist() == [False, True]
    assert [text.get_text() for text in plot_misses(summary).axes[0].texts] == ["no result for fcfs-sd"]


def test_one_policy_is_said_to_be_no_comparison_and_the_scenario_is_named(cli):
    surge = 'events=[{kind="surge",start_s=1,duration_s=1}]'
    changes = "--set", "workload.arrivals.duration_s=2", "--set", "radio.model=none", "--set", surge
    said = cli("compare", "edge-cell", *changes, "--seeds", 1, "--jobs", 1).out
    assert "Nothing was compared" in said
    assert "edge-cell --set workload.arrivals.duration_s=2 --set radio.model=none" in said
    assert "2x surge, from 1 to 2 s" in said


def test_figures_take_a_users_labels_and_order(sweep):
    plot = sweep.plot_curves(labels={"$x^$": "Ours", "<script>": "Theirs"})
    assert [text.get_text() for text in plot.legends[0].texts] == ["Ours", "Theirs"]
    assert to_hex(plot.axes[0].lines[0].get_color()) == to_hex(policy_styles(sweep.summary)["$x^$"]["color"])
    with pytest.raises(simulator.InputError, match="the study has no 'live'"):
        sweep.plot_curves(labels=["live"])


def test_files_go_by_as_much_of_their_paths_as_tells_them_apart():
    assert value_names(["/m/a/config.json", "/m/b/config.json", "l4"]) == ["a/config.json", "b/config.json", "l4"]


def test_a_wide_table_is_split_for_the_terminal_and_loses_no_column():
    names = [f"policy-{number}" * 3 for number in range(9)]
    table = TextTable(["key", *names], [["7", *map(str, range(9))]])
    lines = as_text(Document("", "", {"": [DocSection(table=table)]}, [], [])).splitlines()
    assert max(map(len, lines)) <= 120
    assert [word for line in lines if line.startswith("key") for word in line.split()[1:]] == names


def test_built_in_policies_keep_their_style_and_no_two_of_a_study_share_one():
    policies = ["balance", *(f"mine-{number}" for number in range(20)), "live"]
    styles = policy_styles({"kind": "compare", "across": "policy", "policies": policies})
    assert all(policy_style(name).items() <= styles[name].items() for name in ("balance", "live"))
    assert len({tuple(style.values()) for style in styles.values()}) == 22


def test_a_figure_for_a_paper_has_its_width_its_axis_labels_error_bars_and_curves_that_differ_in_grey():
    policies = {"two-ad": "two-ad", "live": "live", "Ours": "fcfs-ad", "Theirs": "edf-ad"}
    study = simulator.sweep(small({"workload.arrivals.duration_s": 1}), {RATE: [4, 9]}, policies, seeds=2, jobs=1)
    plot = study.plot_curves("latency_s.mean", width_inches=3.5, xlabel=r"$\lambda$ (1/s)", ylabel="Delay (s)")
    [axes] = plot.axes
    assert (plot.get_figwidth(), axes.get_xlabel(), axes.get_ylabel()) == (3.5, r"$\lambda$ (1/s)", "Delay (s)")
    assert len({line.get_marker() for line in axes.lines}) == len({line.get_linestyle() for line in axes.lines}) == 4
    means = study.means.query("metric == 'latency_s.mean' and policy == 'Ours'")
    bars = np.array(axes.containers[2].lines[2][0].get_segments())
    assert bars[:, :, 1] == pytest.approx(means[["low", "high"]].to_numpy())
    for other in (study.plot_winners, study.plot_misses):
        assert other(width_inches=3.5).get_figwidth() == 3.5


def test_a_latex_table_has_the_means_with_their_intervals_and_keeps_names_as_text(sweep):
    lines = sweep.to_latex(
        "latency_s.mean", labels={"$x^$": "[50%]_a", "<script>": "R&D"}, titles={NAME: "$c$"}
    ).splitlines()
    assert lines[1:4] == [
        r"\begin{tabular}{llrr}", r"\toprule",
        r"$c$ & workload.arrivals.rate\_per\_s (1/s) & {[}50\%]\_a & R\&D \\",
    ]  # fmt: skip
    name, rate, ours, _ = lines[6].split(" & ")
    values = sweep.runs.query("policy == '$x^$'")["latency_s.mean"][:3]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert (name, rate) == (r"\textless{}b\textgreater{}\$", "16")
    assert ours == rf"${values.mean():.3f} \pm {(high - low) / 2:.3f}$"


def test_the_map_names_the_best_policy_in_each_cell(sweep):
    plot = sweep.plot_winners("latency_s.mean")
    assert [text.get_text().split("\n")[0] for text in plot.axes[0].texts] == [r"\$x^\$"] * 4
    assert plot.data["best"].tolist() == ["$x^$"] * 4
    assert (plot.data["lead"] > 0).all()


def test_a_search_saved_in_format_1_is_drawn_from_its_folder_alone(tmp_path):
    finding, names = save_study_report(SAVED / "capacity", tmp_path, pdf=True)
    assert finding.startswith("Enough for the scenario's own load: rtx-4090.")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {"Capacity (requests a second)", "none (estimate)"} <= drawn_text(page)
    assert set(names) - set(PLOT_FILES) == {"report.html"}  # so a later study clears the plots away
    assert "plot-rates.pdf" in names


def test_report_draws_a_saved_study_again(cli):
    assert cli("report", SAVED / "sweep", "--out", "out").out.startswith("edf-sd has the most requests on time at 2")
    assert {"On time (%)", f"{RATE} (1/s)", "edf-sd"} <= drawn_text(Path("out/report.html").read_text("utf-8"))


@pytest.mark.parametrize(("name", "then"), json.loads((SAVED / "as-released.json").read_text("utf-8")).items())
def test_a_study_that_a_release_saved_opens_whole(cli, name, then):
    """Those named first-* were saved by b300cb5, and later-* by 53938f0. `then` is from the page that it drew."""
    assert cli("report", SAVED / name, "--out", "out").out.startswith(f"{then['finding']}\n")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == then["pictures"]
    assert (">failed<" in page, "It recovers from" in page) == (name == "first-compare", name == "later-capacity")
    assert simulator.load(SAVED / name / "scenario.toml").workload.classes[0].deadline_s == 1.5


def test_a_study_is_saved_with_its_format(tmp_path):
    simulator.compare(small(), ["fcfs-ad"], seeds=1, jobs=1, out=tmp_path, report=False)
    saved, old = (json.loads((folder / "study.json").read_text()) for folder in (tmp_path, SAVED / "sweep"))
    assert saved["version"] == 1
    assert saved.keys() >= old.keys()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"version": 1', '"version": 2', "Upgrade"), ('"points"', '"dots"', "not as"), ("{", "", "not as")],
)
def test_a_later_or_a_damaged_study_is_refused(tmp_path, old, new, words):
    path = Path(shutil.copy(SAVED / "sweep/study.json", tmp_path))
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(simulator.InputError, match=words):
        save_study_report(tmp_path, tmp_path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("metric", "figures", "text"),
    [
        ("on_time_share", (0.8, 0.75, 0.85), "80.0 ± 5.0"),
        ("on_time_share", (0.8, 0.7999, 0.8001), "80.00 ± 0.01"),
        ("on_time_share", (1, 1, 1), "100.0"),
        ("on_time_share", (0.3, 0.3, 0.1 + 0.2), "30.0"),
        ("on_time_share", (0.3, 0, 1), "30.0 (0 to 100)"),
        ("on_time_share", (0.952, 0.807, 1), "95.2 (80.7 to 100)"),
        ("episodes.count", (1, -2, 4), "1.00 (0 to 4.00)"),
        ("slack_s.p1", (1, -2, 4), "1.00 ± 3.00"),
        ("latency_s.p99", (1234.5, 1200, 1269), "1,234 ± 34"),
        ("latency_s.p99", (None, None, None), "-"),
    ],
)
def test_no_interval_is_printed_as_zero(metric, figures, text):
    assert show_figures(dict(zip(("mean", "low", "high"), figures, strict=True)), metric) == text


def test_units_come_from_names():
    assert (title("ttft_s.p50"), title("by_class.rush_s.requests")) == ("ttft_s.p50 (s)", "by_class.rush_s.requests")
    assert (key_title("radio.carrier_hz"), key_title("events.0.share")) == ("radio.carrier_hz (Hz)", "events.0.share")
