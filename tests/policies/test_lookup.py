"""Users' own policies, and the rules that they must keep."""

import json
from pathlib import Path

import pytest

import simulator
from simulator import Decision
from tests.builders import replay, scenario

SHORT = ["--set", "workload.arrivals.duration_s=5", "--json"]
SOURCE = """
from simulator import Batch, Decision, Plan

class Picky:
    def __init__(self, longest=50):
        self.longest = longest

    def decide(self, view):
        short = [job.id for job in view.waiting if job.predicted_tokens <= self.longest]
        return Decision(admit=short, reject=[job.id for job in view.waiting if job.id not in short])

class OneAtATime:
    def plan(self, problem):
        batch = Batch("ad", [0])
        return Plan([batch] if not problem.running and problem.feasible(batch) else [])
"""


@pytest.mark.parametrize("reference", ["mine.py:Picky", "my_policies:Picky"])
def test_a_policy_from_a_file_or_a_module_gets_its_options(cli, reference):
    Path("mine.py").write_text(SOURCE)
    Path("my_policies.py").write_text(SOURCE)
    options = ["--set", "policy_options.longest=20", "--set", "prediction.source=truth", "--out", "out", "--no-report"]
    assert cli("run", "--policy", reference, *options, *SHORT).code == 0
    requests = simulator.open_result("out").requests
    assert (requests["outcome"] == "rejected").tolist() == (requests["output_tokens"] > 20).tolist()


def test_a_static_policy_from_a_file(cli):
    Path("mine.py").write_text(SOURCE)
    assert cli("run", "--policy", "mine.py:OneAtATime", "--out", "out", "--no-report", *SHORT).code == 0
    requests = simulator.open_result("out").requests
    assert set(requests[requests["outcome"] == "on_time"].groupby("batch").size()) == {1}


def test_a_scenario_alone_never_runs_code(cli):
    Path("mine.py").write_text("open('ran', 'w').close()\n" + SOURCE)
    Path("s.toml").write_text('policy = "mine.py:Picky"')
    answer = cli("run", "s.toml", *SHORT)
    assert (answer.code, Path("ran").exists()) == (2, False)
    assert "--policy mine.py:Picky" in answer.err
    assert json.loads(cli("run", "s.toml", "--policy", "mine.py:Picky", *SHORT).out)["requests"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--policy", "balanse"], "balance"),
        (["--policy", "absent.py:Picky"], "absent.py"),
        (["--policy", "mine.py:Pickie"], "Picky"),
        (["--policy", "mine.py:Batch"], "decide(view)"),
        (["--policy", "mine.py:Picky", "--set", "policy_options.longst=3"], "longest"),
        (["--policy", "live", "--set", "policy_options.max_dept=3"], "max_depth"),
    ],
)
def test_a_mistake_in_naming_a_policy_says_what_to_fix(cli, arguments, words):
    Path("mine.py").write_text(SOURCE)
    answer = cli("run", *arguments, *SHORT)
    assert answer.code == 2
    assert words in answer.err


class Answers:
    def __init__(self, decision):
        self.decide = lambda view: decision


@pytest.mark.parametrize(
    ("decision", "rule"),
    [
        (None, "must return a Decision"),
        (Decision(admit=[7]), "7 cannot be admitted"),
        (Decision(reject=[7]), "neither waiting nor running"),
        (Decision(admit=[0], reject=[0]), "only once"),
        (Decision(admit=0), "lists of ids"),
        (Decision(admit=["0"]), "hold ids"),
        (Decision(depths=[1]), "mapping"),
        (Decision(depths={0: -1}), "whole number"),
        (Decision(depths={0: 1.5}), "whole number"),
        (Decision(depths={0: 1}, draft_loaded=False), "needs it loaded"),
        (Decision(depths={1: 1}), "not draftable"),
        (Decision(review_s=float("nan")), "review_s"),
        (Decision(quiet_s=float("inf")), "quiet_s"),
    ],
)
def test_a_broken_rule_stops_the_run_and_names_the_policy(tmp_path, decision, rule):
    with pytest.raises(simulator.InputError, match=f"Answers.*{rule}"):
        replay(tmp_path, [(0, 10, 10), (0, 3000, 10)], {"server.model": "llama-2-7b"}, Answers(decision))


@pytest.mark.parametrize("review_s", [None, 0, 5, float("inf")])
def test_a_policy_that_never_admits_does_not_hang_the_run(tmp_path, review_s):
    result = replay(tmp_path, [(0, 10, 10)], {}, Answers(Decision(review_s=review_s)))
    assert result.requests["outcome"].tolist() == ["rejected"]


class Watcher:
    def __init__(self):
        self.seen = []

    def decide(self, view):
        self.seen += [(view.now_s, job) for job in [*view.waiting, *view.running]]
        return Decision(admit=[job.id for job in view.waiting], review_s=0)


@pytest.mark.parametrize("cv", [0, 0.5])
def test_a_policy_sees_predictions_only(cv):
    """Invariant 6."""
    kind = {"output_tokens": 60, "acceptance": 0.5, "deadline_s": 30, "deadline_per_token_s": 0.1}
    overrides = {"workload.classes": [kind], "prediction": {"output_cv": cv, "acceptance_cv": cv}}
    watcher = Watcher()
    arrivals = simulator.run(scenario(overrides), watcher).requests["arrival_s"]
    for now_s, job in watcher.seen:
        length = max(job.predicted_tokens, job.generated_tokens)
        assert now_s + job.deadline_s == pytest.approx(arrivals[job.id] + 30 + 0.1 * length, abs=1e-6)
    assert all(job.predicted_tokens == 60 for _, job in watcher.seen) == (cv == 0)
    assert all(job.acceptance == 0.5 for _, job in watcher.seen) == (cv == 0)
    assert any(job.generated_tokens > job.predicted_tokens for _, job in watcher.seen) == (cv > 0)
