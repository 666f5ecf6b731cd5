"""Studies take every plug-in that a run takes, and what is saved remembers which code they were."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simulator
from simulator import Scheme
from simulator.experiments.run_spec import metrics_of
from simulator.plugins import code_record
from simulator.scenario.loading import as_toml
from tests.experiments.lab import small
from tests.experiments.test_packing import from_a_notebook

CODE = """
import numpy as np
from simulator import Decision

class Channel:
    def rate_bits_per_s(self, view):
        return 4e5 * view.rng.uniform(0.5, 1.5)

class Slow:
    def pass_s(self, batch):
        return 1.5 * batch.built_in_s()

class Joint:
    '''The cell serves the newest or the oldest transfer, by how many requests the policy has admitted.'''
    uses_draft = False

    def __init__(self, every=2):
        self.every, self.admitted, self.cells = every, 0, {}

    def decide(self, view):
        self.admitted += len(view.waiting)
        return Decision(admit=[job.id for job in view.waiting])

    def shares(self, view):
        self.cells[view.cell] = self.admitted
        return np.eye(len(view.user))[(np.argmax if self.admitted % self.every else np.argmin)(view.arrival_s)]
"""
CELLS = {
    "radio": {"model": "fading", "access": "shared", "users": 9},
    "network": {"topology": "hexagonal", "rings": 1},
    "workload.arrivals": {"rate_per_s": 25, "duration_s": 0.8},
    "workload.classes": [{"deadline_s": 1, "output_tokens": 4, "attachment_bytes": 9000}],
}
FRAME = pd.DataFrame({"arrival_s": np.arange(12) / 50, "output_tokens": 3})


@pytest.fixture
def own(cli):
    Path("own.py").write_text(CODE)
    Path("cells.toml").write_text(as_toml(small(CELLS)))
    names = {"__name__": "__main__"}
    exec(CODE, names)
    return names


def same_as_single_runs(own, **where):
    joint, plugins = own["Joint"](), {"channel": own["Channel"], "cost_model": "own.py:Slow", "requests": FRAME}
    schemes = {
        "object": Scheme(joint, cell_scheduler=joint),
        "file": Scheme("own.py:Joint(every=2)", cell_scheduler="own.py:Joint"),
        "apart": Scheme(own["Joint"](), cell_scheduler=own["Joint"]()),
        "ours": Scheme("fcfs-ad", cell_scheduler="deadline", set={"server.max_sequences": 1}),
    }
    study = simulator.compare("cells.toml", schemes, seeds=2, **plugins, **where)

    def alone(seed, policy, scheduler, changes=None):
        scenario = simulator.load("cells.toml", {"seed": seed} | (changes or {}))
        return dict(metrics_of(simulator.run(scenario, policy, cell_scheduler=scheduler, **plugins).summary))

    together = [alone(seed, *[own["Joint"]()] * 2) for seed in (0, 1)]
    apart = [alone(seed, own["Joint"](), own["Joint"]()) for seed in (0, 1)]
    ours = [alone(seed, "fcfs-ad", "deadline", {"server.max_sequences": 1}) for seed in (0, 1)]
    assert together != apart
    assert [run.output.metrics for run in study._runs] == together * 2 + apart + ours
    assert joint.admitted == 0


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_study_with_every_plug_in_gives_the_rows_of_single_runs(own, jobs):
    same_as_single_runs(own, jobs=jobs)


@pytest.mark.slow
def test_so_does_one_on_dask(own, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "node")}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as dask:
        same_as_single_runs(own, scheduler=dask.scheduler_address)


def test_an_object_in_two_roles_is_one_object_in_every_cell_and_server(own):
    joint = own["Joint"]()
    scenario = simulator.load("cells.toml", {"network.server_count": 2, "network.routing": "round-robin"})
    requests = simulator.run(scenario, joint, cell_scheduler=joint, channel=own["Channel"]).requests
    assert requests["server"].nunique() == 2
    assert joint.admitted == requests["mode"].count()
    assert len(joint.cells) > 1


@pytest.mark.slow
def test_advice_keeps_the_plug_ins_and_the_settings_of_its_scheme(own):
    scheme = Scheme("fcfs-ad", set={"server.max_sequences": 1, "workload.classes.0.deadline_s": 0.3})
    advice = simulator.advise(small(), scheme, seeds=2, jobs=1, cost_model="own.py:Slow", requests=FRAME)
    change, share = advice.remedies[0]["set"], advice.remedies[0]["on_time_share"]
    scenarios = (simulator.load(small(scheme.set), change | {"seed": seed}) for seed in advice.summary["seeds"])
    runs = [simulator.run(each, cost_model="own.py:Slow", requests=FRAME) for each in scenarios]
    assert share == pytest.approx(np.mean([run.summary["on_time_share"] for run in runs]))


def test_schemes_are_labelled_by_their_parts():
    schemes = ["live", Scheme("live", router="round-robin"), Scheme(None, set={"server.max_sequences": 2})]
    study = simulator.compare(small({"workload.arrivals.duration_s": 0.3}), schemes, seeds=1, jobs=1)
    assert study.summary["policies"] == ["live", "live + round-robin", "fcfs-ad + server.max_sequences=2"]


@pytest.mark.parametrize(
    ("scheme", "options", "words"),
    [
        (Scheme("live", set={"server.epoch_s": 1}), {"vary": {"server.epoch_s": [1, 2]}}, "sets server.epoch_s again"),
        (Scheme("live", set={"seed": 1}), {}, "other than policy and seed"),
        (Scheme("live", set={"server.epoc_s": 1}), {}, "epoch_s"),
        (Scheme("live", router="nearest"), {"routers": ["nearest"]}, "has a router already"),
        (Scheme("live", set={"network.routing": "nearest"}), {"router": "round-robin"}, "would stand in"),
        (Scheme("live", cell_scheduler="equal"), {"vary": {"radio.scheduler": ["deadline"]}}, "would stand in"),
        (Scheme("live", cell_scheduler="deadline"), {}, "no cell to share"),
        (Scheme(None), {"scenario": small({"policy": "own.py:Joint"})}, "may not run code"),
        ("live", {"chanel": "own.py:Channel"}, "Did you mean 'channel'"),
        ("live", {"requests": [1]}, "should be a pandas DataFrame"),
    ],
)
def test_a_scheme_that_would_not_run_as_it_is_labelled_is_refused(scheme, options, words):
    with pytest.raises(simulator.InputError, match=words):
        simulator.sweep(**{"scenario": small(), "vary": {}, "policies": [scheme]} | options)


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--policy", "Joint"), ("--channel", "Channel"), ("--cell-scheduler", "Joint"), ("--cost-model", "Slow")],
)
def test_a_saved_run_records_its_code_and_is_not_run_again_without_it(cli, own, flag, name):
    role, given = flag[2:].replace("-", "_"), f"own.py:{name}"
    first = json.loads(cli("run", "cells.toml", flag, given, "--out", "out", "--no-report", "--json").out)
    assert first["simulator_version"] == simulator.__version__
    assert first["plugins"] == {role: {given: hashlib.sha256(CODE.encode()).hexdigest()}}
    for command in ("run", "compare"):
        answer = cli(command, "out/scenario.toml")
        assert (answer.code, flag in answer.err, given in answer.err) == (2, True, True)
    assert json.loads(cli("run", "out/scenario.toml", flag, given, "--json").out) == first
    without = "policy=fcfs-ad" if role == "policy" else f"plugins.{role}=null"
    assert json.loads(cli("run", "out/scenario.toml", "--set", without, "--json").out)["plugins"] == {}
    Path("own.py").write_text(CODE + "\n")
    assert "is not as it was" in cli("run", "out/scenario.toml", flag, given).out


@pytest.mark.slow
def test_a_saved_study_and_its_kept_runs_record_their_code(own):
    schemes, options = ["fcfs-ad", Scheme(own["Joint"], cell_scheduler=own["Joint"])], {"seeds": 1, "jobs": 1}
    simulator.compare("cells.toml", schemes, requests=FRAME, out="out", keep_requests=True, report=False, **options)
    saved = json.loads(Path("out/study.json").read_text())
    assert saved["simulator_version"] == simulator.__version__
    assert saved["plugins"] == code_record({"policy": own["Joint"], "cell_scheduler": own["Joint"], "requests": FRAME})
    assert simulator.open_result("out/runs/1").summary["plugins"] == saved["plugins"]
    for folder, words in ("out", "may not run code"), ("out/runs/0", "12 rows"), ("out/runs/1", "may not run code"):
        with pytest.raises(simulator.InputError, match=words):
            simulator.run(simulator.load(f"{folder}/scenario.toml"))
    with pytest.raises(simulator.InputError, match="ran with a DataFrame of 12 rows"):
        simulator.compare("out/scenario.toml", schemes, **options)
    again = simulator.compare("out/scenario.toml", schemes, requests=FRAME, **options)
    assert again.runs["latency_s.mean"].tolist() == pytest.approx(pd.read_csv("out/runs.csv")["latency_s.mean"])


def test_code_with_no_file_is_known_by_its_methods():
    one, same, other = from_a_notebook(), from_a_notebook("another cell"), from_a_notebook(body=2)
    assert code_record({"policy": one}) == code_record({"policy": same()}) != code_record({"policy": other})
