"""What a run's page and its summary say, and how every kind of page looks in a browser."""

import json
import re
import shlex
from html import unescape
from itertools import pairwise
from pathlib import Path

import pytest

import simulator
from simulator.report.run.findings import why
from simulator.report.run.remedies import suggestions
from simulator.report.run.sections import describe
from tests.builders import replay, uniform
from tests.experiments.lab import queue, small
from tests.network.rig import fork
from tests.report.browser import MEDIA, look_at
from tests.results.test_radio_causes import run as crowded_cell

NAMES = ["<script>document.title='run'</script>", "=1+1", "$x^$", "_hidden", "bell\x07漢"]
LONG = [f"{'very-' * 8}{word}{'-long' * 8}" for word in ("first", "second")]
EVENTS = [
    {"kind": "outage", "server": "north", "start_s": 4, "duration_s": 4},
    {"kind": "surge", "start_s": 3, "duration_s": 3, "factor": 1.5, "class": "=1+1"},
    *({"kind": "throttle", "server": "east", "start_s": start, "duration_s": 3, "factor": 1 + start / 100}
      for start in range(1, 8)),
]  # fmt: skip
POLICIES = dict(zip(LONG, ["fcfs-ad", "edf-ad"], strict=True)) | {name: name for name in ("fcfs-sd", "edf-sd", "live")}
PAGES = ["run", "sweep", "capacity", "advice"]


@pytest.fixture(scope="module")
def result():
    classes = [{"name": name, "deadline_s": uniform(0.3, 4), "output_tokens": 30} for name in NAMES]
    changes = {"workload.arrivals.duration_s": 11, "workload.classes": classes, "events": EVENTS, "radio.users": 30}
    result = simulator.run(simulator.load("metro-outage", changes | {"network.routing": "nearest"}), "fcfs-ad")
    result.summary["warnings"].append("Mind <this>.")
    return result


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    simulator.save(result, folder / "run")
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    vary = {"workload.arrivals.rate_per_s": [4, 16], "server.max_sequences": [2, 64]}
    simulator.sweep(small({"workload.arrivals.duration_s": 1}), vary, POLICIES, seeds=2, jobs=1, out=folder / "sweep")
    steady = {"workload.arrivals": {"rate_per_s": 2, "duration_s": 3, "gap_cv": 0}}
    simulator.capacity(
        queue(steady), policies=dict(list(POLICIES.items())[:2]), seeds=1, jobs=1, out=folder / "capacity"
    )
    hasty = queue(steady | {"workload.classes.default.deadline_s": 0.07})
    simulator.advise(hasty, seeds=2, jobs=1, out=folder / "advice")
    return look_at(folder, PAGES)


@pytest.mark.slow
@pytest.mark.parametrize("medium", MEDIA)
@pytest.mark.parametrize("page", PAGES)
def test_no_column_is_lost_and_no_chart_text_is_small_or_cut(seen, page, medium):
    found = seen[f"{page}/{medium}"]
    assert (found["lost"], found["scrolls"], found["scripts"]) == ([], False, 0)
    assert found["cells"]
    assert min(chart["least_px"] for chart in found["charts"]) >= 9
    assert [(chart["drawn"], chart["cut"]) for chart in found["charts"]] == [(True, [])] * len(found["charts"])


@pytest.mark.slow
@pytest.mark.parametrize("medium", ["phone", "desktop"])
def test_an_episode_opens_into_a_close_up_and_a_request_into_its_story(seen, result, medium):
    onset_s = result.episodes.sort_values("rank")["onset_s"].iloc[0]
    first = result.requests[result.requests["arrival_s"] >= onset_s - 1e-9].iloc[0]
    closed, episode, request = seen[f"run/{medium}"]["dug"]
    added = [len(after["charts"]) - len(before["charts"]) for before, after in pairwise([closed, episode, request])]
    assert added == [1, 0]
    assert [f"A. Request {first['id']}, its first miss" in each["text"] for each in (closed, episode)] == [False, True]
    story = (
        f"Request {first['id']} (class {first['class']}, user {first['user']}) arrived at {first['arrival_s']:.3f} s"
    )
    assert [story in each["text"] for each in (episode, request)] == [False, True]


@pytest.mark.slow
def test_names_and_all_nine_events_are_drawn_as_they_are_written(seen):
    found = seen["run/phone"]
    assert found["title"] == "balance-sim: metro-outage, fcfs-ad"
    assert set(NAMES) <= set(found["cells"])
    texts = set(found["charts"][0]["texts"])
    assert {"<script>document…='run'</script>", "=1+1", "$x^$", "_hidden", "bell 漢"} <= texts
    assert {"outage of north", "1.5x surge of =1+1", *(f"1.0{n}x throttle of east" for n in range(1, 8))} <= texts


@pytest.mark.slow
def test_the_page_is_one_file_that_answers_in_order_and_explains_its_terms_once(folder, result):
    page, summary = (folder / "run/report.html").read_text(encoding="utf-8"), result.summary
    assert f"<main>\n<h1>Under fcfs-ad, {summary['on_time_share']:.1%} of {summary['requests']} requests" in page
    chapters = ["What happened", "Episodes", "Where", "Why", "What to change", "What was run", "Files"]
    assert re.findall("<h2.*>(.*)</h2>", page) == re.findall('<a href="#.*?">(.*?)<', page) == chapters
    assert re.findall('href="#(.*?)"', page) == re.findall(' id="(.*?)"', page)
    first = page[: page.index("<nav")]
    assert re.findall("<h3>(.*)</h3>", first) == ["What happened", "Where", "Why", "What to change"]
    assert (first.count("<img"), first.count("<table")) == (1, 0)
    assert not re.search(r"\w_\w", re.search("<h1>.*</h1>", page)[0].replace("=1+1", ""))
    assert [page.count(f"<dt>{term}</dt>") for term in ("AD", "SD", "KV")] == [1, 0, 1]  # nothing drafts here
    targets = {target for target in re.findall(r'(?:src|href)="([^"]*)', page) if not target.startswith(("data:", "#"))}
    assert targets == {path.name for path in folder.glob("run/*")} - {"report.html", ".balance-sim.json"}
    assert "<script" not in page
    assert '<p class="warning">Mind &lt;this&gt;.' in page


def test_the_page_and_the_terminal_say_what_was_run_and_which_server_was_worst(folder, result):
    requests = result.requests
    worst = requests[requests["miss_cause"].notna()]["server"].mode()[0]
    for text in ((folder / "run/report.html").read_text(encoding="utf-8"), " ".join(describe(result).split())):
        for words in ("metro-outage --set workload.arrivals.duration_s=11", "outage of north", "4 to 8 s"):
            assert words in text
        assert "second server" not in text
    assert re.search(rf"Servers, worst first.*\n  {worst} ", describe(result))


def test_a_page_drawn_elsewhere_links_no_file_that_is_not_there(cli, tmp_path):
    simulator.save(replay(tmp_path, [(0, 5, 2)], {}, "ad-only"), "run", report=False)
    cli("report", "run", "--out", "elsewhere")
    page = Path("elsewhere/report.html").read_text(encoding="utf-8")
    assert not re.findall(r'href="(?!data:|#)', page)
    assert "each later token" not in page  # which takes no time in a static batch


def test_the_command_that_the_page_gives_runs_and_helps(cli, monkeypatch):
    result = simulator.run(
        queue({"workload.arrivals": {"rate_per_s": 9, "duration_s": 5}, "server.epoch_s": 2}), "ad-only"
    )
    simulator.save(result, "run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "lower server.epoch_s from 2 to 0.5" in page
    monkeypatch.chdir("run")
    program, *arguments = shlex.split(unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert program == "balance-sim"
    assert json.loads(cli(*arguments, "--json").out)["on_time_share"] > result.summary["on_time_share"] + 0.1


def test_a_blockage_of_one_cell_is_told_by_that_cell():
    blockage = {"kind": "blockage", "cell": "site-0", "start_s": 0, "loss_db": 300}
    changes = {"radio": {"model": "fading", "timeout_s": 0.1}, "network": {"topology": "hexagonal", "rings": 1}}
    result = simulator.run(
        small(changes | {"workload.arrivals": {"rate_per_s": 30, "duration_s": 1}, "events": [blockage]})
    )
    size = (result.requests["cell"] == "site-0").sum()
    assert 1 < size < len(result.requests) / 2
    assert f"Of {size} requests sent from site-0 in that time, 100.0% missed" in " ".join(describe(result).split())


def test_a_queue_that_waits_for_uploads_is_the_radios_in_the_chart_and_in_the_words(tmp_path):
    rows = [(0, 10, 5, 9, 50_000)] * 8 + [(0.5, 10, 5, 1.5, 0)]
    result = crowded_cell(tmp_path, rows, 800_000, "ad-only")
    stages = simulator.plot_stages(result).data.set_index("group").drop(columns="requests").loc["rejected"]
    assert stages.idxmax() == "queue_for_uploads_s"
    assert stages.sum() == pytest.approx(result.requests["elapsed_s"].iloc[-1])
    assert "the queue, which waited for uploads" in why(result)


def test_an_outage_is_told_with_whom_it_cut_off_and_who_took_its_load(tmp_path):
    down = {"kind": "outage", "server": "near", "start_s": 10.2, "duration_s": 10}
    rows = [(second, 5, 30, 9) for second in range(30)]
    text = describe(replay(tmp_path, rows, {"network.topology": fork(tmp_path), "events": [down]}, "fcfs-ad"))
    assert "cut off 1 request under way. Of 10 requests sent in that time, 0.0% missed. Load moved to far (+1/s)." in (
        " ".join(text.split())
    )


@pytest.mark.parametrize(
    ("network", "target", "advice"),
    [
        ({"servers": [{"node": "near"}]}, {}, "a second server"),
        ({}, {}, "servers that do not fail together"),
        ({}, {"server": "near"}, ""),
        ({}, {"link": ["cell", "hub"]}, "another link to route around it"),
    ],
)
def test_advice_on_an_outage_fits_the_network(tmp_path, network, target, advice):
    overrides = {
        "network": {"topology": fork(tmp_path)} | network,
        "events": [{"kind": "outage", "start_s": 1} | target],
    }
    *spares, retry = suggestions(replay(tmp_path, [(0.9, 5, 50), (2, 5, 50)], overrides, "fcfs-ad"), "outage")
    assert [advice in each.words for each in spares] == [True] * bool(advice)
    assert list(retry.change.values()) == [2]
