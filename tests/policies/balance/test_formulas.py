import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator import Batch
from simulator.experiments.paper.snapshots import Snapshot
from simulator.hardware.padded import StepCosts, steps_needed
from tests.policies.balance.literal import Literal
from tests.policies.balance.problems import problem, user
from tests.policies.balance.strategies import awkward


def built(data):
    return Snapshot.model_validate(data).problem()


@given(awkward(5).filter(lambda data: data["users"]), st.sampled_from(["ad", "sd"]), st.sampled_from([0.1, 0.6, 1]))
def test_the_closed_forms_equal_the_papers_sums(data, mode, share):
    slow, fast = Literal(data), built(data)
    batch = Batch(mode, slow.everyone, share)
    assert fast.finish_s(batch) == pytest.approx(slow.finish_s(mode, slow.everyone, share), rel=1e-10)
    assert fast.kv_bytes(batch) == pytest.approx(slow.kv_bytes(mode, slow.everyone), rel=1e-12)
    room = slow.room(mode == "sd")
    assert fast.feasible(batch) == slow.fits(mode, slow.everyone, share, room)

    first, costs = fast.users[0], StepCosts.of(fast.machine.round(fast.draft_tokens * (mode == "sd")))
    alone_s = costs.alone_s(first.input_tokens, first.output_tokens, first.acceptance)
    assert first.upload_s + alone_s == pytest.approx(slow.finish_s(mode, (0,), 1), rel=1e-10)


def test_rounding_error_adds_no_round():
    assert 161 / (0.61 + 1) > 100
    assert [steps_needed(tokens, 0.61) for tokens in (1, 160, 161, 162)] == [1, 100, 100, 101]


@pytest.mark.parametrize("sharing", ["ideal", "time-slice"])
def test_the_least_share_ends_a_batch_at_its_deadline(sharing):
    totals = built(problem([user(upload_s=0.2), user(deadline_s=2.5)], sharing=sharing)).totals(Batch("sd", [0, 1]))
    assert totals.finish_s(totals.least_share()) == pytest.approx(2.5)


def test_batches_that_share_a_user_or_overdraw_compute_are_not_feasible():
    fast = built(problem([user(), user()]))
    assert fast.feasible(Batch("ad", [0], 0.5), Batch("sd", [1], 0.5))
    assert not fast.feasible(Batch("ad", [0], 0.5), Batch("sd", [0], 0.5))
    assert not fast.feasible(Batch("ad", [0], 0.6), Batch("sd", [1], 0.5))
    assert not fast.feasible(Batch("ad", [0], 0))


def test_the_references_example_batches(shared):
    for line in (shared / "reference/problems.jsonl").read_text().splitlines():
        entry = json.loads(line)
        fast = built(entry["problem"])
        for example in entry["expected"]["example_batches"]:
            batch = Batch(example["mode"], example["users"], example["compute_share"])
            assert fast.finish_s(batch) == pytest.approx(example["finish_s"], rel=1e-9)
            assert fast.kv_bytes(batch) == pytest.approx(example["kv_bytes"], rel=1e-9)
