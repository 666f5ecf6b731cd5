"""The parts of `live`'s objective, against slow versions and worked cases."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from simulator import Decision, Job, View
from simulator.policies.live.admission import Admission, Candidate
from simulator.policies.live.batch import Batch
from simulator.policies.live.costs import CostTables
from simulator.policies.live.depths import choose_depths
from simulator.policies.live.estimate import estimate
from simulator.policies.live.learning import Learner
from simulator.policies.live.objective import Conditions, ShadowPrices, load, miss, peak_bytes, slack
from simulator.policies.live.prices import packed, steady_plan, unpacked
from simulator.policies.live.scheduler import Scheduler
from simulator.policies.live.tuning import Tuning
from simulator.scenario.machine import build_machine
from tests.builders import replay, scenario

MACHINE = build_machine(scenario({}).server)
COSTS = CostTables(MACHINE, 3)
PASSES = COSTS.passes(1, 1, 0, 2048)


def job(prompt=100, left=100, deadline_s=inf, acceptance=0.7, depth=0, waiting=False, per_token_s=0, **attributes):
    made, prefill = (0, prompt) if waiting else (1, 0)
    one = Job(0, prompt, made + left, made, prefill, acceptance, deadline_s, per_token_s, 0, 0, True, depth, 0, 0)
    vars(one).update(attributes)
    return one


def ways(one):
    return estimate(one, range(4), PASSES, 1e9)


def batch(*jobs):
    return Batch({number: ways(one)[one.depth] for number, one in enumerate(jobs)}, PASSES)


def plan(one, count, span_s, room_bytes):
    recent = unpacked([packed(ways(one), [0])] * count)
    return steady_plan(recent, span_s, np.float32(PASSES.fixed_s[:1]), room_bytes, Tuning())


def conditions(room_bytes=inf, **prices):
    return Conditions(PASSES, ShadowPrices(**prices), room_bytes, Tuning())


def depths(*jobs, **settings):
    options = [ways(one) for one in jobs]
    present = [each[one.depth] for one, each in zip(jobs, options, strict=True)]
    return [chosen.depth for chosen in choose_depths(options, present, conditions(**settings))]


@pytest.mark.parametrize(("std", "per_token_s"), [(0, 0), (60, 0), (60, 0.005)])
@pytest.mark.parametrize("deadline_s", [3.6, 3.9, 4.2])
def test_the_chance_of_a_miss_is_that_of_drawn_rounds_and_lengths(deadline_s, std, per_token_s):
    service = ways(job(1000, 300, deadline_s, 0.5, 2, per_token_s=per_token_s, predicted_std=std))[2]
    stall_s, pass_s, _ = load([service], PASSES.fixed_s)
    rng = np.random.default_rng(0)
    lengths = rng.normal(300, std, 1000)
    made = (1 + (rng.random((1000, 400, 2)) < 0.5).cumprod(axis=2).sum(axis=2)).cumsum(axis=1)
    rounds = (made < lengths[:, None]).sum(axis=1) + 1
    round_s = MACHINE.target.cost.fixed_s + MACHINE.target.cost.decode_s(1, 1150, 3)
    round_s += 2 * (MACHINE.draft.cost.fixed_s + MACHINE.draft.cost.decode_s(1, 1150))
    late = rounds * round_s > deadline_s + per_token_s * (lengths - 300)
    assert miss(*slack(service, stall_s, pass_s)) == pytest.approx(late.mean(), abs=0.06)


def test_peak_memory_is_that_of_a_walk_pass_by_pass():
    rng = np.random.default_rng(0)
    for _ in range(20):
        members = rng.integers([100, 1], [2000, 900], (6, 2)).tolist()
        walk = max(sum(prompt + 1 + count for prompt, left in members if left >= count) for count in range(900))
        peak = peak_bytes([ways(job(*member))[0] for member in members])
        assert 1 <= peak / (walk * MACHINE.kv_bytes(False)) < 1.03  # blocks and the tables round up


def test_a_price_is_what_the_marginal_request_takes():
    """Prompts that each take 0.1 s come at 25 a second, with all the time they want. A second then serves 10."""
    one = job(1250, 1, 100, waiting=True)
    work_s = MACHINE.target.cost.prefill_s(1250)
    served, prices, _ = plan(one, 250, 10, 1e15)
    assert served == pytest.approx(0.92 * 10 / work_s, rel=0.05)
    assert (prices.work, prices.memory) == pytest.approx((1 / work_s, 0), rel=0.05)
    assert plan(one, 250, 100, 1e15)[1].work == 0


def test_memory_has_a_price_where_it_is_short():
    assert plan(job(1000, 200, 8, waiting=True), 100, 50, 3000 * MACHINE.kv_bytes(False))[1].memory > 0


def test_depths_rescue_an_urgent_member_and_spare_one_whose_drafts_fail():
    """With one draft it would need 53 rounds of 20 ms."""
    assert depths(job(deadline_s=1.0, acceptance=0.9), job(acceptance=0.0)) in ([2, 0], [3, 0])


def test_nobody_drafts_where_that_would_make_an_urgent_member_late():
    relaxed = [job(left=500, acceptance=0.95)] * 3
    assert all(depths(*relaxed))
    assert depths(job(deadline_s=1.9, acceptance=0.0), *relaxed) == [0, 0, 0, 0]


def test_nobody_starts_to_draft_where_its_kv_would_not_fit_or_its_warming_would_be_too_long_a_gap():
    eager = {"prompt": 8000, "left": 500, "acceptance": 0.95}
    assert depths(job(**eager)) == [3]
    assert depths(job(**eager), room_bytes=9000 * MACHINE.kv_bytes(False)) == [0]
    assert depths(job(**eager, itl_limit_s=0.06)) == [0]


def admitted(members, waiting, waited_s=0, /, **settings):
    admission = Admission(batch(*members), conditions(**settings), 0.05)
    candidates = [Candidate(admission.feasible({0: ways(one)[0]}, 0), 0, 0) for one in waiting]
    joined, refused = admission.choose(enumerate(candidates, 100), waited_s, False, 9)
    return {number - 100: depth for number, depth in joined.items()}, [number - 100 for number in refused]


def test_a_request_that_has_waited_is_judged_as_one_that_came_with_so_much_less_time():
    prices, answers = {"pace": 2, "spare": 0.2}, []
    for waited_s in np.arange(0, 9, 0.25):
        answers.append(admitted([job()], [job(deadline_s=10, waiting=True)], waited_s, **prices))
        assert answers[-1] == admitted([job()], [job(deadline_s=10 - waited_s, waiting=True)], **prices)
    assert (answers[0], answers[-1]) == (({0: 0}, []), ({}, [0]))


def test_the_forecast_of_a_batch_is_what_the_engine_does_with_it(tmp_path):
    class Watcher:
        uses_draft = False

        def decide(self, view):
            views.append(view)
            return Decision([each.id for each in view.waiting], review_s=2)

    views = []
    replay(tmp_path, [(0, 3000, 400, 20), (0, 1000, 300, 21), (0, 500, 500, 22)], {}, Watcher())
    forecast = batch(*views[0].waiting)
    forecast.advance(views[1].now_s - views[0].now_s, ())
    left = [each.remaining_tokens for each in views[1].running]
    assert [member.passes for member in forecast.members.values()] == pytest.approx(left, abs=3)
    due_s = [each.deadline_s for each in views[1].running]
    assert [member.due_s for member in forecast.members.values()] == pytest.approx(due_s)
    assert max(left) < 450
    assert forecast.stall_s == 0


def test_a_newcomers_harm_is_the_rise_in_each_members_chance_of_a_miss():
    members = batch(*(job(deadline_s=1.8 + 0.1 * place, predicted_std=5) for place in range(8)))
    new = ways(job(2000, 500, waiting=True))[0]
    rises = [
        miss(mean_s - new.stall_s - member.passes * new.work_s, std_s) - miss(mean_s, std_s)
        for member in members.members.values()
        for mean_s, std_s in [slack(member, members.stall_s, members.pass_s)]
    ]
    assert members.added_misses(new) == pytest.approx(sum(rises), abs=0.01)
    assert 0.5 < members.added_misses(new, enough=0.5) < sum(rises) - 0.1


def test_admission_leaves_waiting_what_does_not_fit_and_refuses_what_costs_far_too_much():
    small, large = job(500, 50, 30, waiting=True), job(8000, 50, 30, waiting=True)
    assert admitted([job()], [large, small]) == ({1: 0, 0: 0}, [])
    assert admitted([job()], [large, small], room_bytes=5000 * MACHINE.kv_bytes(False)) == ({1: 0}, [])
    assert admitted([job()], [large, small], work=5) == ({1: 0}, [0])


def test_a_request_that_can_wait_may_put_a_member_at_less_risk_than_one_that_cannot():
    def joins(deadline_s, member_s):
        members = [job(deadline_s=member_s, predicted_std=10)] * 4
        return bool(admitted(members, [job(2000, 5, deadline_s, waiting=True)])[0])

    answers = {(joins(0.33, member_s), joins(30, member_s)) for member_s in np.arange(1.8, 2.7, 0.02)}
    assert answers == {(False, False), (True, False), (True, True)}


def test_a_members_miss_counts_for_a_refusal_on_an_idle_gpu_and_for_more_on_a_busy_one():
    """The newcomer cannot wait, and its prefill adds a little over half a miss to each member."""
    member, newcomer = job(deadline_s=1.82, predicted_std=6), job(2000, 5, 0.33, waiting=True)
    for count in (1, 2):
        assert 0.5 < batch(*[member] * count).added_misses(ways(newcomer)[0]) / count < 0.58
    assert admitted([member], [newcomer], spare=1)[0]
    assert not admitted([member] * 2, [newcomer], spare=1)[0]
    assert not admitted([member], [newcomer], spare=0.3)[0]


def test_prices_count_for_less_where_much_of_the_gpus_time_is_spare_or_the_batch_is_nearly_empty():
    def dearest(**prices):
        newcomer = job(2000, 1, 0.33, waiting=True)
        return max(work for work in range(1, 40) if admitted([job()], [newcomer], work=work, **prices)[0])

    assert dearest(spare=0.2) == dearest(spare=0.4) == pytest.approx(dearest(spare=0.9) / 2, abs=1)
    assert dearest(spare=0.4, members=40) > 2 * dearest(spare=0.4)


def test_the_price_of_pace_follows_the_requests_served_in_a_second():
    slow, quick = (plan(job(100, 50, 30, waiting=True), 100, span_s, 1e15)[1] for span_s in (200, 50))
    assert quick.pace == pytest.approx(4 * slow.pace)


@pytest.mark.parametrize(("rate", "gathers"), [(1, False), (4, True)])
def test_it_makes_arrivals_wait_for_each_other_only_if_others_will_come(rate, gathers):
    members = [replace(job(left=2000), id=number) for number in range(30)]
    view = View(0, MACHINE, [], members, [], [], 1e9, False, 0, 3, 0.05, 2048, 99)
    scheduler = Scheduler(view, [0], Tuning())
    for number in range(1, 60):
        arrived = [replace(job(deadline_s=10, waiting=True), id=100 + number)]
        decision = scheduler.decide(replace(view, now_s=number / rate, arrived=arrived))
    assert (decision.quiet_s > 0) == gathers


@pytest.mark.parametrize("wanted", [True, False])
def test_a_waiting_request_is_admitted_to_draft_only_if_the_draft_is_still_wanted(wanted):
    urgent = job(left=200, deadline_s=2.4, acceptance=0.9, waiting=True)
    loading = View(0, MACHINE, [urgent], [], [urgent], [], 1e9, True, 0.1, 3, 0.05, 2048, 9)
    scheduler = Scheduler(loading, [0, 1, 2, 3], Tuning())
    assert not scheduler.decide(loading).admit
    scheduler._pricer.draft_wanted = wanted
    decision = scheduler.decide(replace(loading, now_s=0.1, arrived=[], draft_ready_s=0, fresh=False))
    assert (bool(decision.admit), decision.draft_loaded) == (wanted, wanted)


def test_a_member_whose_length_is_uncertain_is_given_more_room():
    newcomer = job(4000, 5, 30, waiting=True)
    assert admitted([job(deadline_s=2.2)], [newcomer])[0]
    assert not admitted([job(deadline_s=2.2, predicted_std=25)] * 3, [newcomer])[0]


@pytest.mark.parametrize("error", [0.05, 0.15])
def test_it_learns_how_far_to_trust_predictions_of_acceptance(error):
    rng, learner = np.random.default_rng(1), Learner()
    for accepted in rng.binomial(200, 0.5, 1000).tolist():
        finished = replace(job(acceptance=0.5 + rng.normal(0, error)), accepted=accepted, refused=200 - accepted)
        learner.observe([finished])
    # A prediction with variance v is worth as much as about A (1 - A) / v draws.
    assert learner.prediction_drafts == pytest.approx(0.25 / error**2, rel=0.4)


def test_under_a_light_load_a_member_with_little_slack_still_drafts_to_leave_room_for_arrivals():
    prices = {"work": 3, "pace": 3, "spare": 0.95}
    assert depths(job(4000, deadline_s=2.2), **prices) > [0]
    assert depths(job(4000, deadline_s=8), **prices) == [0]
