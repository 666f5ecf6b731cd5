"""Predictions learned from the requests that have ended."""

import numpy as np
import pandas as pd
import pytest

import simulator
from simulator import Decision
from simulator.workload.history import LikelyLengths, kaplan_meier
from tests.builders import scenario, uniform

HISTORY = {"prediction.source": "history", "server.gpu": "h100-80gb"}


def run(policy, overrides=None, gap_s=0.1, **columns):
    requests = pd.DataFrame({"input_tokens": 50} | columns)
    requests["arrival_s"] = gap_s * np.arange(len(requests))
    return simulator.run(scenario(HISTORY | (overrides or {})), policy, requests=requests).requests


class Watcher:
    """Keeps what a policy was shown, and what it answered."""

    def __init__(self, policy):
        self.policy, self.seen, self.uses_draft = simulator.make_policy(policy), [], True
        setattr(self, *(("plan", self._plan) if hasattr(self.policy, "plan") else ("decide", self._decide)))

    def _decide(self, view):
        decision, jobs = self.policy.decide(view), [*view.waiting, *view.running]
        self.seen.append((view.now_s, jobs, decision))
        return decision

    def _plan(self, problem):
        self.seen.append((problem.now_s, problem.users, plan := self.policy.plan(problem)))
        return plan


def test_kaplan_meier_on_a_case_worked_by_hand():
    # Of 1, 2+, 3 and 4, a quarter end at 1. The one cut short at 2 gives its quarter to 3 and 4 alike.
    lengths = kaplan_meier(np.array([1.0, 2, 3, 4]), np.array([1.0, 0, 1, 1]), np.ones(4))
    assert [np.mean(lengths == length) for length in (1, 2, 3, 4)] == [2 / 8, 0, 3 / 8, 3 / 8]


def test_lengths_that_were_all_cut_short_are_taken_to_be_longer():
    assert kaplan_meier(np.full(5, 100.0), np.zeros(5), np.ones(5)).min() > 100


def test_a_forecast_follows_how_far_a_request_has_come():
    forecast = LikelyLengths(np.array([10.0, 10, 100, 300]), 0.7)
    assert forecast.given(0)[0] == 105
    assert forecast.given(10) == (200, 100, 100)
    assert forecast.given(1000)[0] > 1000


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
def test_it_learns_by_class_and_prompt_size(policy):
    kinds = [("a", 40, 5), ("a", 400, 30), ("b", 40, 60)] * 30
    columns = dict(zip(("class", "input_tokens", "output_tokens"), zip(*kinds, strict=True), strict=True))
    rows = run(policy, {"workload.classes": [{"name": "a"}, {"name": "b"}]}, **columns)
    assert rows["predicted_tokens"][0] == rows["predicted_tokens"][2]  # nothing is known of either class
    assert rows["predicted_tokens"][-3:].tolist() == [5, 30, 60]


def test_it_follows_a_workload_that_drifts():
    predicted = run("fcfs-ad", output_tokens=[40] * 300 + [10] * 400)["predicted_tokens"]
    assert predicted[299] == 40
    assert predicted.iloc[-1] <= 12


def test_it_tries_again_where_what_it_learned_has_everyone_refused():
    screened = {"policy_options.drop_hopeless": True, "server.on_deadline": "finish"}
    rows = run("fcfs-ad", screened, output_tokens=[400] * 20 + [10] * 700, deadline_s=0.5)
    assert (rows["outcome"][100:400] == "rejected").all()
    assert (rows["outcome"][-100:] == "on_time").all()


class Impatient:
    """Refuses a third unseen, and stops another third after 15 tokens."""

    def decide(self, view):
        stopped = [job.id for job in view.running if job.id % 3 == 1 and job.generated_tokens >= 15]
        refused = [job.id for job in view.waiting if job.id % 3 == 0]
        return Decision([job.id for job in view.waiting if job.id % 3], refused + stopped, review_s=0.05)


def test_requests_refused_or_cut_short_do_not_bias_it():
    # The mean is 45. That of those who finish is 33, and that of the tokens made is 30.
    rows = run(Impatient(), gap_s=0.02, output_tokens=[10, 80] * 200)
    assert rows["predicted_tokens"][200:].mean() == pytest.approx(45, rel=0.08)


def test_nor_do_deadlines_that_stop_short_requests_first():
    # Each waits for longer than a short one may take, so only long ones ever start.
    overrides = {"workload.classes": [{"deadline_per_token_s": 0.02}], "server.decision_delay_s": 0.3}
    policy = type("AdmitAll", (), {"decide": lambda _, view: Decision([job.id for job in view.waiting])})
    rows = run(policy, overrides, output_tokens=[10, 80] * 100)
    assert (rows["outcome"][::2] == "rejected").all()
    assert rows["predicted_tokens"][100:].mean() == pytest.approx(45, rel=0.08)


@pytest.mark.parametrize("policy", ["live-sd", "sd-only"])
def test_it_learns_acceptance(policy):
    watcher = Watcher(policy)
    run(watcher, {"workload.classes": [{"acceptance": uniform(0.1, 0.5)}]}, output_tokens=[60] * 80)
    shown = [jobs[0] for _, jobs, _ in watcher.seen if jobs]
    assert shown[0].acceptance == pytest.approx(0.7)
    assert shown[-1].acceptance == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("policy", ["live", "balance"])
@pytest.mark.parametrize("source", ["history", "truth"])
def test_under_history_no_decision_changes_with_the_lengths_of_unfinished_requests(policy, source):
    kind = {"deadline_s": 1, "deadline_per_token_s": 0.03, "tpot_limit_s": 0.05, "acceptance": uniform(0.3, 0.9)}
    overrides = {"prediction.source": source, "workload.classes": [kind], "radio.model": "fading"}
    rng, cut_s = np.random.default_rng(0), 2.5
    prompts, lengths = rng.integers(100, 4000, 70), rng.integers(5, 80, 70)

    def decisions(lengths):
        rows = run(watcher := Watcher(policy), overrides, 0.04, input_tokens=prompts, output_tokens=lengths)
        return rows, [seen for seen in watcher.seen if seen[0] <= cut_s]

    rows, before = decisions(lengths)
    # A request has left its server a little before its last token arrives, and is done a while before its batch.
    unfinished = rows["arrival_s"] + rows["elapsed_s"] - rows["downlink_s"] - rows["hold_s"] > cut_s
    assert 5 < unfinished.sum() < 60
    assert (decisions(lengths + 50 * unfinished.to_numpy())[1] == before) == (source == "history")


def test_errors_added_to_the_truth_are_refused_with_history():
    with pytest.raises(simulator.InputError, match="output_cv"):
        scenario(HISTORY | {"prediction.output_cv": 0.3})
