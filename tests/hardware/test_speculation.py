"""Speculation under `fcfs-sd`, against Leviathan et al.'s formula and the way that it fades with the batch."""

import itertools

import pytest

from benchmarks.validation import speed_up, time_per_token_s
from simulator.hardware.cost import PassCost
from simulator.hardware.round import Round
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings
from tests.builders import DRAFT, TARGET


def leviathan(acceptance, depth, cost_ratio):
    return (1 - acceptance ** (depth + 1)) / ((1 - acceptance) * (depth * cost_ratio + 1))


@pytest.mark.parametrize(("acceptance", "depth", "ratio"), [(0, 2, 0.1), (0.5, 1, 0.3), (0.7, 3, 0.1), (0.9, 7, 0.05)])
def test_the_formula_holds_where_a_pass_costs_the_same_whatever_it_checks(acceptance, depth, ratio):
    free = {"seconds_per_flop": 0}
    server = {
        "model": TARGET | free | {"seconds_per_pass": 0.02},
        "draft": DRAFT | free | {"seconds_per_pass": 0.02 * ratio},
        "draft_tokens": depth,
    }
    assert speed_up(1, acceptance, server) == pytest.approx(leviathan(acceptance, depth, ratio), rel=0.02)


def test_on_a_real_card_the_gain_starts_just_under_the_formula_then_shrinks_and_reverses():
    def alone_s(model):
        return time_per_token_s("fcfs-ad", 1, 0.7, {"model": model})

    gains = [speed_up(batch, 0.7, {"model": "llama-3.1-8b", "draft_tokens": 3}) for batch in (1, 16, 64, 192)]
    # The formula takes checking to be free, and it was measured to cost a few percent of a round.
    assert 0.94 < gains[0] / leviathan(0.7, 3, alone_s("llama-3.2-1b") / alone_s("llama-3.1-8b")) < 1
    assert all(before > after for before, after in itertools.pairwise(gains))
    assert gains[1] > 1.1
    assert gains[-1] < 0.9


def test_under_an_engine_a_round_costs_what_was_measured_of_eagle_3():
    """SpecBundle's runs of Llama-3.1-8B on an H200 took 1.35, 1.49 and 1.63 plain passes at depths 3, 5 and 7."""
    machine = build_machine(ServerSettings(gpu="h200", engine="sglang", draft="eagle3-llama-8b"))
    plain_s, *rounds_s = (each.fixed_s(1.0) + each.work_s(1.0, 300.0) for each in map(machine.round, (0, 3, 5, 7)))
    assert [seconds / plain_s for seconds in rounds_s] == pytest.approx([1.35, 1.49, 1.63], rel=0.06)


def test_each_checked_token_goes_through_the_output_head_and_only_a_check_starts_more_slowly():
    cost = PassCost(10, 2, 0, logits_s=1, check_s=100)
    assert cost.pass_s([], [(4, 0), (1, 0)]) == 10 + 100 + 5 * 2 + 3
    assert cost.pass_s([(4, 0)], [(1, 0)]) == 10 + 5 * 2
    assert [Round(cost, PassCost(1, 0, 0), depth).fixed_s(1.0) for depth in (0, 3)] == [10, 3 + 110]
