"""However and wherever a sweep's runs are done, they give the same file, and only equal runs are reused."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import simulator
from simulator.cli import main
from simulator.experiments import cluster, run_spec
from tests.experiments.lab import COMMAND, PACKAGE, SWEEP, furnish, small

ENVIRONMENT = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The folder that two jobs write."""
    folder = tmp_path_factory.mktemp("two-jobs")
    furnish(folder)
    with chdir(folder), pytest.raises(SystemExit, match="0"):
        main([*SWEEP, "--jobs", "2", "--out", "out"])
    runs = pd.read_csv(folder / "out/runs.csv")
    assert runs["latency_s.mean"].nunique() >= 10  # the runs differ, so their order matters
    return folder / "out"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    furnish(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def same_tables(one, other):
    return all((one / name).read_bytes() == (other / name).read_bytes() for name in ("runs.csv", "means.csv"))


def wait_for(path, process):
    for _ in range(2400):
        if path.exists():
            return
        assert process.poll() is None
        time.sleep(0.05)
    pytest.fail(f"{path} never came")


@pytest.mark.slow
def test_runs_in_this_process_equal_those_in_two_workers(lab, cli, expected):
    cli(*(word.replace(",mine.py:Mine", "") for word in SWEEP), "--jobs", 1, "--out", "out")
    lines = [line for line in (expected / "runs.csv").read_text().splitlines() if not line.startswith("mine.py")]
    assert (lab / "out/runs.csv").read_text().splitlines() == lines


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_stopped_sweep_leaves_no_worker_and_resumes(lab, cli, expected, how):
    line = [*COMMAND, *SWEEP, "--jobs", "1", "--out", "out"]
    with subprocess.Popen(
        line,
        env=ENVIRONMENT | {"HANG": str(lab / "hanging")},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    ) as sweep:
        try:
            wait_for(lab / "hanging", sweep)
            while len(list(lab.glob("out/.balance-sim-runs/*.json"))) < 10:
                time.sleep(0.05)
            assert "another balance-sim" in cli("sweep", "lab.toml", "--vary", "server.epoch_s=1", "--out", "out").err
        finally:
            sweep.send_signal(getattr(signal, how))
        # The hanging worker shares this pipe, so it closes only when that has ended too.
        said = sweep.communicate(timeout=120)[1].decode()
    assert ("The same command resumes" in said, "Traceback" in said) == (how == "SIGINT", False)
    assert not (lab / "out/runs.csv").exists()

    if how == "SIGKILL":  # which leaves the folder's lock behind, too
        resumed = cli(*SWEEP, "--jobs", 1, "--out", "out")
        assert "Reused 10 of 12 runs" in resumed.err
        assert same_tables(lab / "out", expected)


@pytest.mark.slow
def test_a_dask_cluster_without_the_clients_files_writes_the_same(tmp_path, monkeypatch, expected):
    distributed = pytest.importorskip("distributed")
    home, away, node = (tmp_path / name for name in ("home", "away", "node"))
    home.mkdir()
    node.mkdir()
    furnish(home)
    monkeypatch.chdir(home)
    (home / "mine.py").rename(home / "travelling.py")
    (home / "mine.py").write_text("from travelling import Mine")
    monkeypatch.syspath_prepend(home)
    monkeypatch.setitem(sys.modules, "travelling", None)
    del sys.modules["travelling"]

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "local_directory": str(node)}
    with distributed.LocalCluster(n_workers=0, **options) as dask:

        def once_all_is_sent(*arguments, real=distributed.as_completed, **options):
            os.chdir(node)
            home.rename(away)
            dask.scale(1)
            yield from real(*arguments, **options)
            away.rename(home)

        monkeypatch.setattr(distributed, "as_completed", once_all_is_sent)
        study = simulator.sweep(
            "lab.toml", {"server.max_sequences": [2, 8]}, ["balance", "edf-sd", "mine.py:Mine"], seeds=2,
            scheduler=dask.scheduler_address, out=tmp_path / "out", keep_requests=True, report=False,
        )  # fmt: skip
    assert study.summary["failures"] == []
    assert same_tables(tmp_path / "out", expected)
    kept = simulator.load(tmp_path / "out/runs/0/scenario.toml")
    assert Path(kept.workload.trace.path) == home.resolve() / "trace.csv"


def test_a_scheduler_that_is_not_there_is_bad_input(cli, lab, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        answer = cli(*SWEEP, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert answer.code == 2
    assert "cannot reach a Dask scheduler" in answer.err


def reused(policy="fcfs-ad", **options):
    options = {"seeds": 1, "jobs": 1, "out": "out", "report": False} | options
    study = simulator.compare("lab.toml", [policy], **options)
    assert study.summary["failures"] == []
    return study.reused


def edit(name, old, new):
    """Keeps the file's time, so that only its content tells."""
    path = Path(name)
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [("lab.toml", "high = 2", "high = 3"), ("trace.csv", "0.15,", "0.16,"), ("card.toml", "4090", "4091")]
)
def test_a_changed_scenario_or_input_file_is_run_again(lab, change):
    assert (reused(), reused()) == (0, 1)
    edit(*change)
    assert reused() == 0


@pytest.mark.slow
def test_a_changed_policy_or_a_module_that_it_imports_is_run_again_and_keeps_no_state(lab, monkeypatch):
    monkeypatch.syspath_prepend(lab)
    Path("tuning.py").write_text("EVERY = 1\nSEEN = set()")
    edit("mine.py", 'print("a policy may print")', "import tuning; tuning.SEEN.add(self); assert len(tuning.SEEN) == 1")
    edit("mine.py", "view.waiting]", "view.waiting if job.id % tuning.EVERY == 0]")
    assert (reused("mine.py:Mine", seeds=2), reused("mine.py:Mine")) == (0, 1)
    Path("tuning.py").write_text("EVERY = 12\nSEEN = set()")
    assert reused("mine.py:Mine") == 0
    assert pd.read_csv("out/runs.csv")["outcomes.on_time"].item() <= 2

    assert reused("mine.py:Mine") == 1
    edit("mine.py", "== 0]", "== 1]")
    assert reused("mine.py:Mine") == 0


def test_another_version_runs_all_again(lab, monkeypatch, request):
    request.addfinalizer(run_spec.package_digest.cache_clear)
    assert (reused(), reused()) == (0, 1)
    monkeypatch.setattr(run_spec, "VERSION", "99.0")
    run_spec.package_digest.cache_clear()
    assert reused() == 0


def test_more_seeds_and_kept_requests_run_only_what_is_missing(lab):
    assert (reused(), reused(seeds=3)) == (0, 1)
    assert (reused(keep_requests=True), reused(keep_requests=True)) == (0, 1)


@pytest.mark.parametrize("content", ["", "{}", '{"metrics": {"requ', "[1]"])
def test_a_damaged_record_is_run_again(lab, content):
    reused()
    next(lab.glob("out/.balance-sim-runs/*.json")).write_text(content)
    assert reused() == 0


def test_a_file_that_changes_during_a_study_spoils_no_result(lab):
    def meddle(done, total):
        if done == 1:
            edit("trace.csv", "0.15,", "0.16,")

    study = simulator.compare("lab.toml", ["fcfs-ad"], seeds=2, jobs=1, progress=meddle)
    assert [(failure["seed"], "changed while" in failure["error"]) for failure in study.summary["failures"]] == [
        (1, True)
    ]


def test_a_worker_of_another_version_refuses(lab):
    first = simulator.compare(small(), None, seeds=1, jobs=1)._runs[0].spec
    assert run_spec.execute(first).error is None
    assert "Install the same on both" in run_spec.execute(replace(first, package="0.0")).error


@pytest.mark.slow
def test_a_run_that_raises_or_dies_is_reported_and_loses_no_other(lab, cli):
    line = "sweep", "lab.toml", "--vary", "server.max_sequences=101,102,103", "--policies", "mine.py:Mine,fcfs-ad"
    answer = cli(*line, "--seeds", 1, "--jobs", 1, "--out", "out", "--json", "--no-report")
    assert answer.code == 1
    assert [failure["settings"] for failure in json.loads(answer.out)["failures"]] == [
        {"server.max_sequences": 101},
        {"server.max_sequences": 102},
    ]
    runs = pd.read_csv("out/runs.csv")
    assert runs["error"].dropna().to_dict() == {
        0: "ZeroDivisionError: <script>planted",
        2: "its process died (exit status 7).",
    }
    assert runs["requests"].dropna().to_dict() == dict.fromkeys([1, 3, 4, 5], 24)
    assert 'mine.py", line 9, in decide' in Path("out/failures.txt").read_text()
    assert len(list(lab.glob("out/.balance-sim-runs/*.json"))) == 4  # so the failed ones are tried again
