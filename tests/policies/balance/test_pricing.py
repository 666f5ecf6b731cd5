"""`balance-plus` over time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import simulator
from simulator.experiments.paper.snapshots import Snapshot
from simulator.policies.balance.outlook import BatchOutlook
from simulator.policies.balance.plus import BalancePlus
from simulator.scenario.machine import build_machine
from tests.builders import scenario, toy_server, uniform
from tests.network.rig import steady
from tests.policies.balance.literal import Literal
from tests.policies.balance.problems import problem, user
from tests.policies.balance.strategies import awkward


def plan(data, **rates):
    return BalancePlus().plan(replace(Snapshot(**data).problem(), **rates))


@given(awkward(8))
@settings(max_examples=40)
def test_a_priced_batch_fits_and_the_gpu_is_not_left_idle(data):
    slow, batches = Literal(data), plan(data, admitted_per_s=5, rejected_per_s=5).batches
    hopeful = any(slow.fits(mode, (k,), 1, slow.room(mode == "sd")) for k in slow.everyone for mode in ("ad", "sd"))
    assert len(batches) == hopeful
    assert all(slow.fits(one.mode, tuple(one.users), one.compute_share, slow.room(one.mode == "sd")) for one in batches)


def test_a_long_request_is_left_out_only_where_time_is_scarce():
    # The last would hold the others' batch for 6 s, in which a busy server could serve 30.
    data = problem([*[user(100, 10, 20)] * 4, user(100, 500, 20)], sharing="time-slice")
    assert plan(data, admitted_per_s=5).served == 5
    assert [batch.users for batch in plan(data, admitted_per_s=5, rejected_per_s=5).batches] == [[0, 1, 2, 3]]


def test_a_cap_on_a_batchs_time_is_no_cap_on_how_long_a_request_can_wait():
    # Either group fills a batch, and they cannot share one. The larger can wait for the next, and the other cannot.
    data = problem([*[user(1200, 30, 20)] * 3, *[user(100, 45, 1.0)] * 2], sharing="time-slice")
    rates = {"admitted_per_s": 1, "rejected_per_s": 0.01}
    assert [batch.users for batch in plan(data, max_batch_s=1.2, **rates).batches] == [[3, 4]]


def test_a_slow_upload_gets_a_batch_of_its_own_beside_an_urgent_request():
    # Together they would start too late for the first, and after it the second would upload too late.
    data = problem([user(10, 10, 0.6), user(10, 5, 1.3) | {"upload_s": 1.1}], sharing="time-slice")
    assert plan(data, admitted_per_s=1, rejected_per_s=0.1).served == 2


def on_time(policy, name, changes):
    loaded = simulator.load(name, changes | {"policy": policy, "radio.model": "none"})
    return simulator.run(loaded).summary["on_time_share"]


@pytest.mark.slow
def test_it_keeps_up_where_batches_are_capped():
    peak = {"workload.arrivals": {"rate_per_s": 9, "duration_s": 50}}
    assert on_time("balance-plus", "rush-hour", peak) > on_time("balance", "rush-hour", peak)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sharing"), [("edge-cell", "ideal"), ("gateway", "time-slice")])
def test_with_known_lengths_it_is_well_ahead_under_overload(name, sharing):
    changes = {"prediction.source": "truth", "server.sharing": sharing, "workload.arrivals.duration_s": 60}
    others = (on_time(policy, name, changes) for policy in ("balance", "ad-only", "sd-only"))
    assert on_time("balance-plus", name, changes) > max(others) + 0.03


def test_the_outlook_agrees_with_a_count_over_many_draws():
    """Eight requests whose lengths are uniform from 1 to 100, on a GPU whose passes take 10 ms.

    Those with 0.9 s are on time only if no member is longer than 90 tokens, or else stopped by then.
    """
    machine = build_machine(scenario({"server": toy_server()}).server)
    lengths = tuple(np.arange(32) * 100 / 32 + 2)
    dues_s = [0.9] * 6 + [5] * 2
    users = [simulator.User(1, 50, 0.0, due_s, predicted_std=29, likely_tokens=lengths) for due_s in dues_s]
    asked = simulator.Problem(machine, users)
    on_time, end_s = BatchOutlook(asked).of(asked.formulas("ad"), np.ones((1, 8), bool), np.zeros(1), np.array([0.5]))

    drawn = np.random.default_rng(0).integers(1, 101, (20_000, 8))
    ends = np.maximum(drawn[:, :6].clip(max=90).max(axis=1), drawn[:, 6:].max(axis=1))
    assert end_s == pytest.approx(ends.mean() / 100, rel=0.05)
    assert on_time == pytest.approx(2 + ((drawn[:, :6] <= 90).sum(axis=1) * (ends <= 90)).mean(), abs=0.6)


def test_under_history_a_static_policy_is_told_the_spread_of_lengths():
    class Spy:
        def plan(self, problem):
            self.last = problem.users[0]
            return simulator.Plan([simulator.Batch("ad", range(len(problem.users)))] * (not problem.running))

    keys = {"prediction.source": "history", "workload.arrivals": {"rate_per_s": 20, "duration_s": 15}}
    classes = [{"input_tokens": 10, "output_tokens": uniform(1, 100)}]
    simulator.run(scenario(keys | {"server": toy_server(), "workload.classes": classes}), spy := Spy())
    assert spy.last.predicted_std == pytest.approx(100 / 12**0.5, rel=0.15)
    assert np.mean(spy.last.likely_tokens) == pytest.approx(50, rel=0.15)


def test_it_ends_a_batchs_uploads_together(tmp_path):
    loaded = scenario(steady(tmp_path, 8e6) | {"radio.access": "shared", "radio.scheduler": "policy"})
    rows = {"arrival_s": 0, "input_tokens": 1, "output_tokens": 1, "attachment_bytes": [1e5, 2e5, 4e5]}
    requests = simulator.run(loaded, "balance-plus", requests=pd.DataFrame(rows)).requests
    assert requests["uplink_s"].tolist() == pytest.approx([0.7 + 2 * 0.008] * 3, abs=1e-4)


@pytest.mark.parametrize("policy", ["balance", "balance-plus"])
@pytest.mark.parametrize(("attachment_bytes", "joins"), [(0, False), (1e6, True)])
def test_a_second_batch_joins_a_partitioned_card_only_to_overlap_its_uploads(tmp_path, policy, attachment_bytes, joins):
    """The first takes about a second, and the second's upload takes as long or no time."""
    loaded = scenario(steady(tmp_path, 8e6) | {"server": toy_server(sharing="partitioned")})
    rows = {"arrival_s": [0, 0.1], "input_tokens": 1, "output_tokens": 150, "attachment_bytes": [0, attachment_bytes]}
    second = simulator.run(loaded, policy, requests=pd.DataFrame(rows)).requests.iloc[1]
    assert (second["queue_s"] < 0.2) == joins
