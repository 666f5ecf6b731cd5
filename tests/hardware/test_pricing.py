"""What passes cost, against sums over single tokens and what is known of real servers."""

import numpy as np
import pytest

from simulator.hardware.catalogue import find_gpu, find_model
from simulator.hardware.cost import Matrices, PassCost, Window
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings
from tests.hardware.shapes import CARD, DENSE, EXPERTS, RECURRENT, WINDOWED, written

TWO_WINDOWS = PassCost(1, 2, 7, 60, 90, overlap_s=1, windows=(Window(10, 1, 20), Window(25, 2, 30)))


@pytest.fixture
def machine(tmp_path):
    return lambda *shape, **server: build_machine(
        ServerSettings(**written(tmp_path, *shape, **{"engine": "bare"} | server))
    )


def pass_s(cost, sequences, context=0, tokens=1):
    return cost.batch_s(sequences * tokens) + cost.decode_s(sequences, sequences * context, tokens)


def test_a_batch_reads_the_experts_that_its_tokens_pick():
    rng = np.random.default_rng(0)
    for tokens in (1, 4, 30):
        picked = np.mean([len(np.unique(rng.random((tokens, 32)).argsort()[:, :2])) for _ in range(300)])
        assert Matrices(32, 0, 2 / 32).unhidden_s(tokens, 1) == pytest.approx(picked, rel=0.02)


def test_experts_are_all_in_memory_and_a_large_batch_reads_them_all(machine):
    target, expert_bytes = machine(EXPERTS).target, 8 * 3 * 2048 * 2048 * 2
    assert 32 * expert_bytes < target.weight_bytes < 33 * expert_bytes
    assert target.read_bytes(5000) - target.read_bytes(1) == pytest.approx(30 * expert_bytes)
    assert target.cost.batch_s(1) == pytest.approx(target.cost.fixed_s)
    assert target.cost.batch_s(5000) - target.cost.fixed_s == pytest.approx(30 * expert_bytes / 0.85e12)


@pytest.mark.parametrize("context", [0, 9, 10, 24, 25, 400])
def test_a_layer_with_a_window_attends_to_no_more(context):
    seen = [(context + 1 if context < window else window) for window in (10, 25, np.inf)]
    expected = 2 - 1 + np.dot(seen, [1 + 20, 2 + 30, 4 + 10])
    line = TWO_WINDOWS.linear_at(context)
    assert TWO_WINDOWS.decode_s(3, 3 * context) == line.decode_s(3, 3 * context) == 3 * expected
    assert TWO_WINDOWS.decode_s(1, context, 4, mixed=True) == line.decode_s(1, context, 4, mixed=True)
    assert TWO_WINDOWS.run_s(12, context, 3, 2) == sum(TWO_WINDOWS.decode_s(1, context + 3 * n, 2) for n in range(12))
    middles = context + np.arange(30) + 0.5
    pairs = [np.minimum(middles, window).sum() for window in (10, 25, np.inf)]
    assert TWO_WINDOWS.prefill_s(30, context) == 30 * 2 + np.dot(pairs, [1, 2, 4])


def test_windows_and_state_bound_a_sequences_memory(machine):
    layer_bytes = 2 * 4 * 128 * 2
    windowed = machine(WINDOWED, kv_tokens=1000)
    assert windowed.target.kv_line(63) == (0, 8 * layer_bytes)
    assert windowed.target.kv_line(64) == (6 * 64 * layer_bytes, 2 * layer_bytes)
    assert windowed.longest_tokens(False) == (8 * 1000 - 6 * 64) // 2
    assert machine(RECURRENT).target.kv_line(5000) == (7 * 4096 * (16 + 4) * 2, layer_bytes)


def test_cards_split_weights_and_kv_down_to_one_head_each_and_pay_for_all_reduces(machine):
    one, four, eight = (machine(gpus=gpus) for gpus in (1, 4, 8))
    assert (four.memory_bytes, four.target.weight_bytes) == (4 * one.memory_bytes, one.target.weight_bytes)
    assert one.target.kv_bytes == four.target.kv_bytes == eight.target.kv_bytes / 2
    assert one.target.cost.context_s / 4 == four.target.cost.context_s == eight.target.cost.context_s
    launch_s = 8 * 55e-6
    reducing_s = four.target.cost.fixed_s - launch_s - (one.target.cost.fixed_s - launch_s) / 4
    assert 3e-6 < reducing_s / 16 < 12e-6
    sending_s = four.target.cost.token_s - one.target.cost.token_s / 4
    assert 1 < sending_s / (16 * 2048 * 2 * 1.5 / 400e9) < 2


def test_narrow_arithmetic_needs_an_engine_a_card_that_has_it_and_narrow_activations(machine):
    def speed_up(config=DENSE, card=CARD, **server):
        wide = machine(DENSE, card, engine=server.get("engine", "bare"))
        return wide.target.cost.token_s / machine(config, card, **server).target.cost.token_s

    assert 1.2 < speed_up(engine="vllm", weight_bits=8) < 2
    assert speed_up(card=CARD | {"flops_4_per_s": 4e14}, engine="vllm", weight_bits=4) > 2
    assert speed_up(engine="llama.cpp", weight_bits=8) == 1
    assert speed_up(weight_bits=8) == speed_up(engine="vllm", weight_bits=4) == 1
    assert speed_up(DENSE | {"quantization_config": {"quant_method": "gptq", "bits": 8}}, engine="vllm") == 1


@pytest.mark.parametrize("gpu", ["rtx-4090", "a100-80gb"])
@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
def test_an_engine_overlaps_a_files_own_rates_and_keeps_their_ends(gpu, engine):
    def prefill_s(engine, tokens):
        file = find_gpu(gpu).model_copy(update={"kernels": None})
        cost = file.resident(find_model("llama-3.1-8b"), 16, 16, engine).cost
        return cost.batch_s(tokens) + cost.prefill_s(tokens)

    one, few, many = (prefill_s(engine, tokens) / prefill_s("bare", tokens) for tokens in (1, 160, 2048))
    assert (one, many) == pytest.approx((1, 1), abs=0.02)
    assert 0.5 < few < 0.9  # a plain maximum could at most halve the sum


@pytest.mark.parametrize("engine", ["bare", "vllm"])
def test_checking_drafts_is_nearly_free_on_a_dense_model_and_dear_with_experts(machine, engine):
    dense, experts = (machine(config, engine=engine).target.cost for config in (DENSE, EXPERTS))
    assert pass_s(dense, 2, tokens=4) / pass_s(dense, 2) < 1.06
    assert pass_s(experts, 2, tokens=4) / pass_s(experts, 2) > 1.8


def test_a_measured_curve_adds_to_the_batch_and_slows_with_it(machine):
    parameters = find_model("llama-3.1-8b").layer_parameters
    curve = {"tokens": [1, 11, 21], "seconds": [0.1, -0.1, 0.5], "parameters": 2 * parameters}
    plain, curved = (machine(DENSE, card, model="llama-3.1-8b").target.cost for card in (CARD, CARD | {"curve": curve}))
    added = [curved.slowed(3).batch_s(tokens) / 3 - plain.fixed_s for tokens in (1, 6, 16, 99)]
    assert added == pytest.approx([0.05, 0, 0.1, 0.25])
