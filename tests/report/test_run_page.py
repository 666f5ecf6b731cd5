"""What a run's page and its summary say, and how every kind of page looks in a browser."""

import re

import pytest

import simulator
from simulator.report.run.remedies import remedy
from simulator.report.run.sections import describe
from tests.builders import replay, uniform
from tests.experiments.lab import queue, small
from tests.network.rig import fork
from tests.report.browser import MEDIA, look_at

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


@pytest.mark.parametrize("medium", MEDIA)
@pytest.mark.parametrize("page", PAGES)
def test_no_column_is_lost_and_no_chart_text_is_small_or_cut(seen, page, medium):
    found = seen[f"{page}/{medium}"]
    assert (found["lost"], found["scrolls"], found["scripts"]) == ([], False, 0)
    assert found["cells"]
    assert min(chart["least_px"] for chart in found["charts"]) >= 9
    assert [(chart["drawn"], chart["cut"]) for chart in found["charts"]] == [(True, [])] * len(found["charts"])


def test_names_and_all_nine_events_are_drawn_as_they_are_written(seen):
    found = seen["run/phone"]
    assert found["title"] == "balance-sim: metro-outage, fcfs-ad"
    assert set(NAMES) <= set(found["cells"])
    texts = set(found["charts"][0]["texts"])
    assert {"<script>document…='run'</script>", "=1+1", "$x^$", "_hidden", "bell 漢"} <= texts
    assert {"outage of north", "1.5x surge of =1+1", *(f"1.0{n}x throttle of east" for n in range(1, 8))} <= texts


def test_the_page_is_one_file_that_answers_in_order_and_explains_its_terms_once(folder, result):
    page, summary = (folder / "run/report.html").read_text(encoding="utf-8"), result.summary
    assert f"<main>\n<h1>Under fcfs-ad, {summary['on_time_share']:.1%} of {summary['requests']} requests" in page
    assert re.findall("<h2>(.*)</h2>", page) == [
        "What was run", "What happened", "Where", "Why", "What to change", "The numbers", "Terms",
    ]  # fmt: skip
    assert [page.count(f"<dt>{term}</dt>") for term in ("AD", "SD", "KV")] == [1, 1, 1]
    named = re.findall(r"\w+\.\w+", re.search("folder of the run: (.*)", page)[1])
    assert set(named) == {path.name for path in folder.glob("run/*")} - {
        "report.html", "network.json", ".balance-sim.json",
    }  # fmt: skip
    assert all(target.startswith("data:") for target in re.findall(r'(?:src|href)="([^"]*)', page))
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
        ({"servers": [{"node": "near"}]}, {}, "a second server, or retries"),
        ({}, {}, "servers that do not fail together, or retries"),
        ({}, {"server": "near"}, "retries"),
        ({}, {"link": ["cell", "hub"]}, "another link to route around it, or retries"),
    ],
)
def test_advice_on_an_outage_fits_the_network(tmp_path, network, target, advice):
    overrides = {
        "network": {"topology": fork(tmp_path)} | network,
        "events": [{"kind": "outage", "start_s": 1} | target],
    }
    assert remedy(replay(tmp_path, [(0.9, 5, 50), (2, 5, 50)], overrides, "fcfs-ad"), "outage").startswith(advice)
