"""Against public measurements of real GPUs."""

import csv

import numpy as np
import pytest

import simulator
from benchmarks import sharing, spark
from benchmarks.kernels import pass_errors
from benchmarks.refit import power_errors, power_runs
from benchmarks.runs import closed_loops, simulate
from benchmarks.validation import CARDS
from simulator.hardware import sharing as rule
from simulator.hardware.catalogue import find_gpu


@pytest.mark.parametrize("card", CARDS)
def test_the_catalogue_holds_what_calibrate_gives(shared, card):
    file, model = CARDS[card]
    calibration = simulator.calibrate(shared / "data/gpu" / file, model)
    gpu = find_gpu(card)
    assert gpu.rates.model_dump() == pytest.approx(calibration.gpu.rates.model_dump(), rel=1e-3, abs=0)
    rates = [{key for key in each.assumed if key.startswith("rates.")} for each in (gpu, calibration.gpu)]
    assert rates[0] == rates[1]
    assert ("rates.mixed_kv_byte_s" in gpu.assumed) == (card == "a100-80gb")
    assert calibration.median_error < 0.08
    assert not calibration.warnings


@pytest.mark.parametrize("server", [{"server.engine": "bare"}, {}, {"server.prefix_cache": True}])
def test_the_vllm_run_is_within_3_percent(shared, server):
    with (shared / "data/gpu/rtx4090-llama-3.1-8b-vllm.csv").open() as file:
        _, _, tokens, ttft_s, latency_s = np.array(list(csv.reader(file))[1:], dtype=float).T
    measured = {"ttft_s": ttft_s, "tpot_s": (latency_s - ttft_s) / (tokens - 1), "latency_s": latency_s}
    requests = simulator.run(simulator.load(shared / "scenarios/vllm-rtx4090.toml", server)).requests
    for name, seconds in measured.items():
        assert requests[name].mean() == pytest.approx(seconds.mean(), rel=0.03)
        assert np.median(np.abs(requests[name] / seconds - 1)) < 0.03


def test_a_sample_of_measured_servers_is_as_close_as_the_manual_says(shared):
    """A guard on the shipped constants. `python -m benchmarks.refit` checks every run, with its GPU left out."""
    runs = closed_loops().query("clients <= 16 and gpus > 1").sample(25, random_state=0).to_dict("records")
    assert np.median([abs(simulate(run)["simulated_tpot_s"] / run["tpot_s"] - 1) for run in runs]) < 0.11


@pytest.mark.parametrize("card", ["l40s", "rtx-pro-6000"])
@pytest.mark.parametrize("bits", [16, 8])
def test_passes_are_near_the_sum_of_their_measured_kernels(shared, card, bits):
    errors = np.abs(list(pass_errors(card, "qwen3-32b", bits).values()))
    assert np.median(errors) < 0.07
    assert errors.max() < 0.14


def test_llama_cpp_is_near_its_benchmark_of_a_dgx_spark(shared):
    assert (spark.errors(spark.read_batches())[["prefill", "decode"]].abs().median() < 0.1).all()


def test_power_is_near_the_measured_and_rises_with_the_batch(shared):
    runs = power_runs()
    assert power_errors(runs).abs().median() < 0.085
    loads = runs.pivot(index=["gpu", "model", "engine"], columns="batch", values="load")
    assert (loads[64] > loads[1] + 0.3).all()


@pytest.mark.slow
def test_the_sharing_rule_has_the_fitted_constants_and_predicts_what_its_fit_did_not_see(shared):
    fitted = sharing.fit(sharing.read_alone(), sharing.read_together())
    assert {name: getattr(rule, name) for name in fitted} == pytest.approx(fitted, rel=0.04)
    for errors in sharing.left_out().values():
        assert errors.abs().median() <= 0.1
