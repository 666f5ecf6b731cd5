"""The parts of `live`, against slow versions and worked cases."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from simulator import Job, View, make_policy
from simulator.clock import SECOND
from simulator.policies.live.admission import Admission
from simulator.policies.live.batch import BatchForecast, BatchLoad
from simulator.policies.live.costs import Costs
from simulator.policies.live.need import Need
from simulator.policies.live.prefill import Prompts
from simulator.policies.live.prices import Pricer, Prices
from simulator.policies.live.tuning import Tuning
from simulator.policies.live.uploads import Uploads
from simulator.scenario.machine import build_machine
from simulator.serving.continuous.sequence import NO_CHUNKS, Chunks
from simulator.serving.continuous.timing import StepTimer
from tests.builders import scenario

# A pass of Llama-3.1-8B takes 17 ms on this RTX 4090, and one of its draft 3 ms.
MACHINE = build_machine(scenario({"server.engine": "vllm"}).server)
COSTS, TUNING, FREE = Costs(MACHINE, 3, 2048), Tuning(), Prices()
IDS = iter(range(10**6))


def need(prompt=100, left=100, deadline_s=inf, acceptance=0.7, depth=0, waiting=False, costs=COSTS, **fields):
    made, prefill = (0, prompt) if waiting else (1, 0)
    job = Job(next(IDS), prompt, made + left, made, prefill, acceptance, deadline_s, 0, 0, 0, True, depth, 0, 0)
    one = Need(replace(job, **fields), costs, TUNING.spread)
    one.allow()
    return one


def batch(*members, costs=COSTS, **load):
    return BatchForecast(list(members), costs, BatchLoad(**load), 0.03, TUNING)


def admit(members, waiting, prices=FREE, usual_risk=0.0, free_bytes=1e12, uploading=()):
    """The places among the `waiting` of those admitted, and of those refused."""
    running = batch(*members)
    uploads = Uploads(running.period_s(), True, prices.airtime)
    for each in uploading:
        uploads.add(each)
    view = View(0, MACHINE, [], members, [], [], free_bytes, False, 0, 3, 0.05, 2048, 256)
    chosen = Admission(running, Prompts(running), uploads, prices, usual_risk, TUNING).choose(view, waiting)
    return tuple([waiting.index(each) for each in some] for some in chosen)


@pytest.mark.parametrize("made", [0, 5], ids=["in its prompt", "decoding"])
@pytest.mark.parametrize(("limit_s", "drafts"), [(inf, True), (0.1, False)])
def test_a_member_takes_up_drafting_only_if_the_others_can_bear_the_drafts_catching_up(made, limit_s, drafts):
    behind = need(6000, 300, 5, 0.9, generated_tokens=made, prefill_tokens=0 if made else 500).job
    jobs = [need(itl_limit_s=limit_s, depth=1).job, behind]
    view = View(0, MACHINE, [], jobs, [], [], 1e12, True, 0, 3, 0.05, 2048, 256)
    assert (behind.id in make_policy("live").decide(view).depths) == drafts


@pytest.mark.parametrize(
    "server",
    [{"engine": "vllm"}, {"engine": "llama.cpp"}, {"engine": "bare"}, {"engine": "vllm", "draft": "ngram"}],
    ids=str,
)
@pytest.mark.parametrize("depths", [[0] * 5, [2] * 40, [3, 0, 1, 3, 2] * 4], ids=["ad", "sd", "mixed"])
def test_its_pass_is_the_sum_of_the_rounds_passes(server, depths):
    machine = build_machine(scenario({"server": server}).server)
    costs, timer = Costs(machine, 3, 2048), StepTimer(machine)
    decoding = [(depth, 300 + 90 * place) for place, depth in enumerate(depths)]
    running = batch(*[need(context - 1, 1, depth=depth, costs=costs) for depth, context in decoding], costs=costs)
    # Where depths differ, it takes every member to be in each of the draft's passes.
    tolerance = 0.005 if len(set(depths)) == 1 else 0.02
    assert running.pass_s == pytest.approx(timer.step(NO_CHUNKS, decoding) / SECOND, rel=tolerance)

    stall_s, _ = Prompts(running).quickest(need(900, waiting=True, costs=costs))
    mixed_s = timer.step(Chunks([(None, 900, 0)], [], []), decoding) / SECOND
    assert running.pass_s + stall_s == pytest.approx(mixed_s, rel=0.03)


@pytest.mark.parametrize(("std", "per_token_s"), [(0, 0), (120, 0), (120, 0.005)])
@pytest.mark.parametrize("deadline_s", [3.2, 4, 6])
def test_its_chance_is_that_of_drawn_lengths_and_paces(deadline_s, std, per_token_s):
    rng, variance = np.random.default_rng(0), np.log1p((std / 300) ** 2)
    lengths = 300 * rng.lognormal(-variance / 2, variance**0.5, 20_000)
    took_s = lengths / 1.75 * 0.022 * rng.lognormal(0, TUNING.spread, 20_000)  # a round yields 1 + 1/2 + 1/4
    one = need(1000, 300, deadline_s, 0.5, 2, deadline_per_token_s=per_token_s, predicted_std=std)
    assert one.chance(0.022) == pytest.approx(np.mean(took_s < deadline_s + per_token_s * (lengths - 300)), abs=0.05)


@pytest.mark.parametrize(
    ("fields", "allowed_s"),
    [
        ({"timeout_s": 10, "waited_s": 4}, 6),
        ({"deadline_s": 5, "lag_s": 0.5}, 4.5),
        ({"tpot_limit_s": 0.05, "generated_tokens": 21, "predicted_tokens": 121, "streamed_s": 2}, 4),
        ({"ttft_limit_s": 1, "waited_s": 3, "streamed_s": 1.5}, 0),
    ],
)
def test_the_time_allowed_is_what_is_left_of_each_limit(fields, allowed_s):
    assert need(**fields).allowed_s == pytest.approx(allowed_s)


def depths(*members):
    running = batch(*members)
    for _ in range(4):  # each review may move the deepest by one
        running.choose_depths(lambda _: range(4), FREE)
    return [each.depth for each in members]


def test_depths_rescue_an_urgent_member_and_spare_one_whose_drafts_fail():
    """With one draft it would need 53 rounds of 21 ms."""
    assert depths(need(deadline_s=1.1, acceptance=0.9), need(acceptance=0.0)) == [3, 0]


def test_nobody_drafts_where_that_would_make_an_urgent_member_late():
    def relaxed():
        return [need(left=500, acceptance=0.95) for _ in range(3)]

    assert all(depths(*relaxed()))
    assert depths(need(deadline_s=2.1, acceptance=0.0), *relaxed()) == [0, 0, 0, 0]


def at_risk(count):
    return [need(deadline_s=2.4) for _ in range(count)]


def test_one_that_seems_hopeless_is_refused_only_where_it_would_cost_another():
    assert admit([need(deadline_s=60)], [need(2000, 500, 1, waiting=True)]) == ([0], [])
    assert admit(at_risk(4), [need(2000, 500, 1, waiting=True)]) == ([], [0])
    assert admit([], [need(2000, 500, 1, waiting=True)], usual_risk=1) == ([], [0])


def test_one_that_can_wait_is_held_for_a_risk_that_an_urgent_one_may_run_unless_that_risk_is_usual():
    assert admit(at_risk(3), [need(2000, 5, waiting=True, ttft_limit_s=0.5)]) == ([0], [])
    assert admit(at_risk(3), [need(2000, 5, waiting=True, ttft_limit_s=30)]) == ([], [])
    assert admit(at_risk(3), [need(2000, 5, waiting=True, ttft_limit_s=30)], usual_risk=5) == ([0], [])


def test_even_an_urgent_one_is_held_if_it_would_cost_more_than_one_miss():
    assert admit(at_risk(30), [need(4000, 5, waiting=True, ttft_limit_s=0.9)])[0] == []


def test_prices_refuse_a_costly_request_only_while_the_batch_is_full():
    prices = Prices(work=10, members=8)
    for size, chosen in ((8, ([1], [0])), (2, ([1, 0], []))):
        waiting = [need(prompt, 5, 30, waiting=True) for prompt in (4000, 200)]
        assert admit([need() for _ in range(size)], waiting, prices) == chosen


def test_a_request_waits_for_memory_and_smaller_ones_do_not_pass_it():
    free_bytes = 5000 * MACHINE.kv_bytes(False)
    small, large = need(500, 50, waiting=True), need(8000, 50, waiting=True)
    assert admit([need()], [small, large], free_bytes=free_bytes) == ([0], [])
    assert admit([need()], [large, small], free_bytes=free_bytes) == ([], [])
    assert admit([need(left=4000)], [need(1500, 4000, waiting=True)], free_bytes=free_bytes) == ([], [])


def chunk(prompt, members=30, arriving_per_s=0, prices=FREE):
    prompts = Prompts(batch(*[need() for _ in range(members)]))
    prompts.add(prompt)
    return prompts.choose_chunk(prices, arriving_per_s, TUNING)[0]


def test_chunks_are_small_enough_to_hide_unless_a_first_token_is_due_or_prompts_would_pile_up():
    """Reading the weights hides the arithmetic of about 190 tokens."""
    assert chunk(need(2000, waiting=True)) < 400
    assert chunk(need(2000, waiting=True), members=0) >= 2000
    assert chunk(need(2000, waiting=True, ttft_limit_s=0.3)) > 800
    assert chunk(need(2000, waiting=True), arriving_per_s=40_000) > 40_000 * 0.017


def test_a_long_prompt_is_hurried_where_arrivals_could_not_wait_behind_it():
    impatient = Prices(arrivals_per_s=4, patience_s=(0.1, 0.3))
    assert impatient.blocked(0.5) == pytest.approx(2 * 0.4 + 2 * 0.2)
    assert chunk(need(4000, waiting=True), prices=impatient) > 2 * chunk(need(4000, waiting=True))


def test_those_admitted_together_are_charged_for_each_others_prompts():
    """The member's risk is small after one of these prompts, and great after several."""
    waiting = [need(2000, 5, waiting=True) for _ in range(8)]
    assert 1 <= len(admit([need(deadline_s=3.6)], waiting)[0]) < 8


def prices_at(rate, **fields):
    pricer, passes = Pricer([0], TUNING), COSTS.passes(1, 1)
    for place in range(600):
        pricer.note(place / rate, need(2000, 1, 100, waiting=True, **fields))
    pricer.update(MACHINE, passes, 0.0)
    return pricer.prices


def test_a_price_is_what_the_marginal_request_takes_and_is_nothing_if_all_fit():
    prompt_s = min(Prompts(batch())._times_s(2000, need(2000, waiting=True).prefill_s, size)[0] for size in (32, 64))
    assert prices_at(1).work == 0
    assert 1 / 0.21 < prices_at(2000).work < 1.1 / prompt_s
    photo = {"cell": 3, "upload_bytes": 1e6, "uplink_bits_per_s": 8e6}
    assert prices_at(0.8, **photo).airtime == {}
    assert prices_at(2, **photo).airtime == {3: 1}


def upload(air_s, deadline_s, cell=0):
    return need(100, 10, deadline_s, waiting=True, cell=cell, upload_bytes=air_s * 1e6, uplink_bits_per_s=8e6)


@pytest.mark.parametrize(("ordered", "end_s"), [(True, 0.5), (False, 1.2)])
def test_an_upload_ends_when_its_cells_way_of_sharing_says(ordered, end_s):
    uploads, others = Uploads(0.02, ordered, {}), [upload(0.2, 9), upload(2, 5), upload(1, 2, cell=1)]
    for each in others:
        uploads.add(each)
    assert uploads.effect(upload(0.5, 2))[0] == pytest.approx(end_s)
    weights = uploads.weights()
    assert weights[others[1].job.id] > 10 * weights[others[0].job.id]


def test_a_busy_cell_is_given_its_next_upload_only_as_it_needs_one_and_the_cheapest_first():
    waiting = [upload(air_s, 9) for air_s in (0.6, 0.3, 0.9, 0.4)]
    assert admit([], waiting) == ([1, 3], [])
    assert admit([], waiting, uploading=[upload(0.5, 9), upload(0.5, 9)]) == ([], [])


def test_an_upload_that_is_dearer_than_a_request_waits_for_a_lull_and_then_gives_way():
    prices, dear = Prices(airtime={0: 2.0}), upload(1, 3)  # a second of the cell shuts out two others
    assert admit([], [dear], prices, uploading=[upload(0.4, 9)]) == ([], [])
    assert admit([], [dear], prices) == ([0], [])
    assert admit([], [upload(0.3, 9)], prices, uploading=[dear, upload(1, 3)]) == ([0], [])

    uploads, patient = Uploads(0.02, True, prices.airtime), upload(0.3, 9)
    uploads.add(dear)
    uploads.add(patient)
    weights = uploads.weights()
    assert weights[patient.job.id] > 10 * weights[dear.job.id]
