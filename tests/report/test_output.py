import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import simulator
from simulator.results import stored
from tests.builders import replay, scenario

SAVED = Path(__file__).parent / "format-1"
NAMES = ["=1+1", "<script>", "NA", "007", 'a,"b"', "é漢"]


def assert_same(opened, result):
    assert (opened.scenario, opened.summary, opened.network) == (result.scenario, result.summary, result.network)
    for name in ("requests", "timeseries", "episodes", "epochs", "tokens"):
        pd.testing.assert_frame_equal(
            getattr(opened, name), getattr(result, name), atol=1e-9, rtol=1e-15, check_categorical=False
        )


@pytest.mark.parametrize("policy", ["balance", "fcfs-sd"])
def test_a_saved_result_opens_whole_though_its_trace_has_gone(tmp_path, policy, monkeypatch):
    monkeypatch.setattr(stored, "_AT_ONCE", 4)
    rows = [(place / 4, 50, 20, 0.01 if place % 3 else 3, name, name) for place, name in enumerate(NAMES)]
    columns = "arrival_s,input_tokens,output_tokens,deadline_s,class,user"
    result = replay(tmp_path, rows, {"radio.model": "fading"}, policy, columns, tokens=True)
    simulator.save(result, tmp_path / "out", report=False)
    (tmp_path / "trace.csv").unlink()
    opened = simulator.open_result(tmp_path / "out")
    assert_same(opened, result)
    assert opened.requests["class"].tolist() == opened.requests["user"].tolist() == NAMES
    assert simulator.explain(opened, 1) == simulator.explain(result, 1)
    assert "\n0,'=1+1,'=1+1," in (tmp_path / "out" / "requests.csv").read_text(encoding="utf-8")


def test_a_run_of_no_requests_is_saved_reported_and_opened(tmp_path):
    result = simulator.run(scenario({"workload.arrivals.duration_s": 1e-6}), tokens=True)
    simulator.save(result, tmp_path, timeline=True)
    assert "No request arrived." in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert_same(simulator.open_result(tmp_path), result)


def test_the_saved_scenario_gives_the_same_files_again(cli):
    assert cli("run", "--set", "workload.arrivals.duration_s=3", "--seed", 7, "--out", "a", "--no-report").code == 0
    assert cli("run", "a/scenario.toml", "--out", "b", "--no-report").code == 0
    first, second = ({path.name: path.read_bytes() for path in Path(name).iterdir()} for name in "ab")
    assert first == second
    requests = pd.read_csv("a/requests.csv")
    stages = requests.loc[:, "uplink_s":"downlink_s"]
    assert stages.shape[1] == 8
    assert (stages.sum(axis=1) - requests["latency_s"]).abs().max() < 1e-8


def test_a_run_with_no_report_imports_only_what_it_needs(tmp_path):
    arguments = [
        "run",
        "--set",
        "workload.arrivals.duration_s=1",
        "--set",
        "radio.model=none",
        "--out",
        tmp_path,
        "--no-report",
    ]
    line = [sys.executable, "-X", "importtime", "-m", "simulator", *arguments]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "simpy" in imported
    assert not {"pandas", "matplotlib", "jinja2", "scipy", "networkx"} & set(imported)


def test_a_result_saved_in_format_1_still_opens(cli):
    """The folder is never written again. Its trace and its topology are gone."""
    result = simulator.open_result(SAVED)
    assert result.requests["miss_cause"].count() == 3
    assert len(result.tokens) == result.requests["generated_tokens"].sum()
    assert "Cause: outage" in cli("explain", SAVED, 4).out
    answer = cli("report", SAVED, "--out", "page", "--timeline")
    assert "62.5% of 8 requests were on time" in answer.out
    page = Path("page/report.html").read_text(encoding="utf-8")
    titles = {"Over time", "Time to spare", "The map", "The signal", "What ran short", "Where the time went"}
    assert titles < set(re.findall('alt="([^"]*)', page))
    assert "Episode 1 in close-up" in page
    assert not re.search("servers.csv|Trigger|Computing\\.", page)


def test_report_also_draws_a_saved_study(cli):
    brief = "--set", "workload.arrivals.duration_s=1", "--seeds", 1, "--jobs", 1
    assert cli("compare", "edge-cell", "--policies", "fcfs-ad,edf-ad", *brief, "--out", "study").code == 0
    first = Path("study/report.html").read_bytes()
    Path("study/report.html").unlink()
    assert cli("report", "study").code == 0
    assert Path("study/report.html").read_bytes() == first
    assert b'href="runs.csv"' in first
    assert "no timeline" in cli("report", "study", "--timeline").err


def edit(name, change):
    return lambda folder: (folder / name).write_text(change((folder / name).read_text()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "summary.json").unlink(), "has no summary.json"),
        (lambda folder: (folder / "epochs.csv").unlink(), "epochs.csv"),
        (edit("summary.json", lambda text: json.dumps(json.loads(text) | {"version": 2})), "Upgrade balance-sim"),
        (edit("summary.json", lambda text: text[:50]), "not valid JSON"),
        (edit("summary.json", lambda text: "[]"), "not one run's summary"),
        (edit("summary.json", lambda text: json.dumps(json.loads(text) | {"servers": None})), "no valid 'servers'"),
        (edit("requests.csv", lambda text: text.replace("failed,outage", "failed,")), "miss causes are not those"),
        (edit("network.json", lambda text: "{}"), "network.json"),
        (edit("requests.csv", lambda text: text.replace(",", ";")), "has no column id"),
        (edit("requests.csv", lambda text: text.replace("on_time", "fine")), "outcome cannot be 'fine'"),
        (edit("requests.csv", lambda text: "".join(text.splitlines(True)[:-1])), "added, removed or sorted"),
        (edit("requests.csv", lambda text: text[:-40]), "requests.csv"),
        (edit("timeseries.csv", lambda text: text.splitlines()[0]), "timeseries.csv"),
    ],
)
def test_a_damaged_folder_gives_a_message(cli, damage, message):
    damage(Path(shutil.copytree(SAVED, "run")))
    answer = cli("explain", "run", 0)
    assert answer.code == 2
    assert message in answer.err


def test_a_column_of_the_users_own_is_passed_over(tmp_path):
    shutil.copytree(SAVED, tmp_path / "run")
    edit("requests.csv", lambda text: text.replace("\n", ",looked at\n"))(tmp_path / "run")
    assert_same(simulator.open_result(tmp_path / "run"), simulator.open_result(SAVED))


def test_files_are_asked_for_with_a_folder_and_a_users_file_stops_the_run_first(cli):
    assert "Add --out" in cli("run", "--tokens").err
    Path("requests.csv").write_text("mine")
    assert cli("run", "--out", ".").code == 2
    assert [path.name for path in Path().iterdir()] == ["requests.csv"]
