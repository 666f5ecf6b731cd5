"""Each card's own achieved rates, and its kin's."""

import pytest

from simulator.errors import InputError
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.hardware.model import Block
from simulator.hardware.pricing import Pricing
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings
from tests.hardware.shapes import CARD, written


def machine(gpu, engine="vllm", **server):
    return build_machine(ServerSettings(gpu=gpu, engine=engine, **{"draft": "none"} | server))


def prefill_s(cost, tokens):
    return cost.batch_s(tokens) + cost.prefill_s(tokens)


@pytest.mark.parametrize(
    ("gpu", "bits", "tflops"),
    [
        ("l40s", 16, 241), ("l40s", 8, 365), ("rtx-pro-6000", 16, 392), ("rtx-pro-6000", 8, 708),
        ("a100-80gb", 16, 270), ("h100-80gb", 16, 813), ("h100-80gb", 8, 1028), ("b200", 16, 1588),
    ],
)  # fmt: skip
def test_large_matrices_go_at_about_the_rate_that_nvidia_measured(gpu, bits, tflops):
    """Its medians at 2,048 tokens."""
    model = find_model("qwen3-32b")
    cost = find_gpu(gpu).resident(model, bits, 16, "vllm").cost
    assert 2 * model.layer_parameters / cost.token_s == pytest.approx(tflops * 1e12, rel=0.12)


@pytest.mark.parametrize(
    ("gpu", "kin"),
    [
        ("a100-40gb", "a100-80gb"), ("l4", "l40s"), ("a10", "l40s"), ("rtx-5090", "rtx-pro-6000"),
        ("rtx-pro-6000-ws", "rtx-pro-6000"), ("dgx-spark", "rtx-pro-6000"),
    ],
)  # fmt: skip
def test_a_card_that_was_not_measured_says_whose_kernels_it_takes(gpu, kin):
    own, borrowed = (machine(name, model="qwen3-0.6b") for name in (kin, gpu))
    assert borrowed.basis.startswith(f"an estimate from its data sheet and the measured kernels of {kin}")
    assert (own.estimated, borrowed.estimated) == (False, True)


def test_a_file_may_name_its_kin_but_only_a_measured_one(tmp_path):
    assert "of h200" in machine(**written(tmp_path, card=CARD | {"kernels": "h200"})).basis
    with pytest.raises(InputError, match="one of a100-80gb"):
        machine(**written(tmp_path, card=CARD | {"kernels": "l4"}))


def test_a_card_short_of_power_reaches_less_of_its_peak_and_none_more_than_all(tmp_path):
    def share(**limit):
        card = CARD | {"kernels": "l40s"} | limit
        rates = find_gpu(written(tmp_path, card=card)["gpu"]).pricing("vllm").rates
        return 1 / rates.flop_s / CARD["flops_per_s"]

    like_kin_w = 350 / 362.05e12 * CARD["flops_per_s"]
    assert share(power_limit_w=like_kin_w) == pytest.approx(share())
    assert share(power_limit_w=like_kin_w / 4) == pytest.approx(share() / 2)
    assert share(power_limit_w=like_kin_w * 100) == pytest.approx(1)


def test_more_cards_speed_a_prompt_up_with_nvlink_and_may_slow_it_without():
    """NVIDIA's four L40Ss reduce 2.5 GB a second, and two 19."""

    def gain(gpu, gpus):
        return prefill_s(machine(gpu).target.cost, 2048) / prefill_s(machine(gpu, gpus=gpus).target.cost, 2048)

    assert 1.5 < gain("h100-80gb", 4) < 4
    assert gain("l40s", 4) < 0.5 < 0.8 < gain("l40s", 2) < 1.3


def test_llama_cpp_splits_layers_over_cards_which_adds_memory_and_no_speed():
    one, three = (machine("l40s", "llama.cpp", gpus=gpus) for gpus in (1, 3))  # which do not divide 32 heads
    assert (three.target, three.memory_bytes) == (one.target, 3 * one.memory_bytes)


def test_a_quantised_model_under_llama_cpp_has_the_size_of_its_gguf_file():
    """llama-bench gives 11.27 GiB for gpt-oss-20b, and 30.25 for Qwen3-30B-A3B at Q8_0."""
    oss = machine("dgx-spark", "llama.cpp", model="gpt-oss-20b")
    qwen = machine("dgx-spark", "llama.cpp", model="qwen3-30b-a3b", weight_bits=8.5)
    assert [each.target.weight_bytes / 2**30 for each in (oss, qwen)] == pytest.approx([11.27, 30.25], rel=0.005)


@pytest.mark.parametrize("used", [1 / 32, 1 / 4, 1 / 2])
def test_however_popular_some_experts_are_a_token_uses_as_many(used):
    pricing = Pricing(find_gpu("l4").estimate(), popular_picks=0.8)
    (popular, often), (rest, seldom) = pricing.routing(Block("experts", 1, 1, used))
    assert (popular + rest, popular * often + rest * seldom) == pytest.approx((1, used))
    assert seldom < used < often <= 1
