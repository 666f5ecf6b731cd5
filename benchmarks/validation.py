"""The figures of docs/validation.md: the simulator against measurements, and against theory."""

import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tomli_w
from scipy.optimize import brentq

import simulator
from benchmarks import imaginary
from benchmarks.harness import Figure, shared
from simulator.calibration.passes import read_passes
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings

CARDS = {
    "rtx-4090": ("rtx4090-llama-3.1-8b-steps.csv", "llama-3.1-8b"),
    "a100-80gb": ("a100-llama-7b-steps.csv", "llama-2-7b"),
}
# The target, its cards, its draft and the assumed acceptance.
DRAFTS = (
    ("llama-3.1-8b", 1, "llama-3.2-1b", 0.7), ("llama-3.1-8b", 1, "eagle3-llama-8b", 0.7),
    ("llama-3.1-8b", 1, "ngram", 0.3), ("qwen3-30b-a3b", 1, "qwen3-0.6b", 0.7), ("qwen3-30b-a3b", 1, "ngram", 0.3),
    ("deepseek-v3", 8, "mtp", 0.7),
)  # fmt: skip
# Spec-Bench drafts with vicuna-68m. Assumed: this shape, which has that many parameters.
SMALL_DRAFT = {
    "name": "68m", "layers": 2, "hidden": 768, "heads": 12, "kv_heads": 12, "head_size": 64, "ffn": 3072,
    "vocabulary": 32000, "context_tokens": 2048,
}  # fmt: skip


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _rtx_5090()
        yield from _when_drafts_pay()
        yield from _imaginary_cards(Path(folder))
        yield from _passes()
        yield from _vllm_run(Path(folder))
        yield from _spec_bench(Path(folder))


def _imaginary_cards(folder: Path) -> Iterator[Figure]:
    # The requests, the places in the batch, and the limit. The profile's batches stop at 128.
    loads = {
        "light load": (imaginary.conversations(300, 1), 128, 6),
        "heavy load, 24 places": (imaginary.conversations(300, 10), 24, 6),
        "heavy load, 128 places": (imaginary.conversations(300, 10), 128, 6),
        "heavy load, 256 places": (imaginary.conversations(300, 10), 256, None),
        "short requests": (imaginary.conversations(300, 10, 128, 128), 128, None),
        "long prompts": (imaginary.conversations(300, 2.5, 2500, 64), 128, None),
    }
    cards = imaginary.CARDS.values()
    profiles = {card: card.profile(folder / f"card-{number}.csv") for number, card in enumerate(cards)}
    for load, (requests, places, limit) in loads.items():
        errors = [100 * imaginary.latency_error(card, steps, requests, places) for card, steps in profiles.items()]
        yield Figure(f"imaginary cards, {load}, median bias", np.median(errors), "%")
        yield Figure(f"imaginary cards, {load}, worst error", np.abs(errors).max(), "%", limit)


def _passes() -> Iterator[Figure]:
    for card, (file, name) in CARDS.items():
        steps = shared(f"data/gpu/{file}")
        fitted = simulator.calibrate(steps, name)
        yield Figure(f"{card}, passes left out, median error", 100 * fitted.median_error, "%")
        yield Figure(f"{card}, passes left out, p90 error", 100 * fitted.p90_error, "%")
        passes = read_passes(steps)
        errors = 100 * passes.errors(fitted.gpu.resident(find_model(name), 16, 16).cost)
        yield Figure(f"{card}, fitted, decoding, worst error", np.abs(errors[~passes.prefills]).max(), "%")
        for tokens in (256, 2048):
            lone = (passes.prefill_tokens == tokens) & (passes.new_tokens == tokens)
            if lone.any():
                yield Figure(f"{card}, fitted, a lone prefill of {tokens}, bias", errors[lone].mean(), "%")
        errors = 100 * np.abs(passes.errors(find_gpu(card).resident(find_model(name), 16, 16, "vllm").cost))
        yield Figure(f"{card}, the catalogue's under vllm, median error", np.median(errors), "%")
        yield Figure(f"{card}, the catalogue's under vllm, p90 error", np.percentile(errors, 90), "%")


def _vllm_run(folder: Path) -> Iterator[Figure]:
    def errors(overrides: dict[str, object]) -> dict[str, dict[str, float]]:
        scenario = simulator.load(shared("scenarios/vllm-rtx4090.toml"), overrides)
        return simulator.run(scenario).summary["measured_error"]

    for name, error in errors({}).items():
        yield Figure(f"vLLM run, {name}, simulated mean", error["simulated_mean"] * 1000, "ms")
        yield Figure(f"vLLM run, {name}, error of the mean", 100 * abs(error["error_of_mean"]), "%", 3)
        yield Figure(f"vLLM run, {name}, median error a request", 100 * error["median_error"], "%", 3)
    sheet = folder / "sheet.toml"
    unmeasured = find_gpu("rtx-4090").model_dump(exclude={"rates", "calibrated_on", "kernels"}, exclude_none=True)
    sheet.write_text(tomli_w.dumps(unmeasured | {"kernels": "l40s"}))
    changes = {
        "from the data sheet and the L40S's kernels": {"server.gpu": sheet},
        "with 30% more KV": {"server.kv_tokens": 53_830},
        "with passes 5% slower": {"server.slowdown": 1.05},
    }
    for change, overrides in changes.items():
        yield Figure(f"vLLM run {change}, mean latency", 100 * errors(overrides)["latency_s"]["error_of_mean"], "%")


def time_per_token_s(policy: str, batch: int, acceptance: float, server: dict[str, object]) -> float:
    """On an A100 whose `batch` places are filled from a queue."""
    requests = max(4 * batch, 100)
    overrides = {
        "radio.model": "none",
        "workload.arrivals": {"rate_per_s": 100 * requests, "duration_s": 0.01, "gap_cv": 0},
        "workload.classes": [{"name": "all", "input_tokens": 128, "output_tokens": 512, "acceptance": acceptance}],
        "server": {"gpu": "a100-80gb", "max_sequences": batch, "draft_load_s": 0} | server,
    }
    return simulator.run(simulator.load(simulator.Scenario(), overrides), policy).summary["tpot_s"]["mean"]


def speed_up(batch: int, acceptance: float, server: dict[str, object]) -> float:
    ad_s, sd_s = (time_per_token_s(policy, batch, acceptance, server) for policy in ("fcfs-ad", "fcfs-sd"))
    return ad_s / sd_s


def _tokens_a_round(acceptance: float, depth: int) -> float:
    return (1 - acceptance ** (depth + 1)) / (1 - acceptance)


def _rtx_5090() -> Iterator[Figure]:
    """A round's time over a plain pass's, at contexts of 640 tokens. Drafting loses once that passes its tokens."""
    machine = build_machine(ServerSettings(gpu="rtx-5090", draft="eagle3-llama-8b"))

    def round_s(depth: int, batch: float) -> float:
        return machine.round(depth).fixed_s(batch) + batch * machine.round(depth).work_s(1.0, 640.0)

    yield Figure("RTX 5090, a lone pass", 1000 * round_s(0, 1), "ms")
    for depth in (3, 5):
        batch = next(batch for batch in range(1, 256) if round_s(depth, batch) > 1.6 * round_s(0, batch))
        yield Figure(f"RTX 5090, EAGLE-3 at depth {depth} and 1.6 tokens a round loses from", batch, "clients")


def _when_drafts_pay() -> Iterator[Figure]:
    """The table of docs/model/hardware.md. Lengths vary, so that the clients do not move in step."""
    lengths = {"dist": "uniform", "low": 256, "high": 768}
    for model, gpus, draft, acceptance in DRAFTS:
        server = {"gpu": "h200", "gpus": gpus, "engine": "vllm", "model": model, "draft": draft, "draft_load_s": 0}
        classes = [{"name": "all", "input_tokens": lengths, "output_tokens": lengths, "acceptance": acceptance}]
        for clients in (1, 4, 64, 256):
            workload = {"clients": {"count": clients, "requests": max(3 * clients, 30)}, "classes": classes}
            scenario = simulator.load(
                simulator.Scenario(), {"radio.model": "none", "server": server, "workload": workload}
            )
            ad_s, sd_s = (simulator.run(scenario, name).summary["tpot_s"]["mean"] for name in ("fcfs-ad", "fcfs-sd"))
            yield Figure(f"{model} with {draft}, {clients} clients", ad_s / sd_s, "x")


def _spec_bench(folder: Path) -> Iterator[Figure]:
    with shared("data/gpu/spec-bench.csv").open() as file:
        rows = {(row["gpu"], row["target"], row["method"]): row for row in csv.DictReader(file)}
    row = rows["A100-80GB", "Vicuna-7B-v1.3", "SpS"]
    yield Figure("Spec-Bench, 7B on an A100, measured", float(row["overall"]), "x")
    draft = folder / "draft.toml"
    draft.write_text(tomli_w.dumps(SMALL_DRAFT))
    for depth in (3, 5):
        acceptance = brentq(lambda a, d: _tokens_a_round(a, d) - float(row["mean_accepted_tokens"]), 0, 0.99, (depth,))
        server = {"model": "llama-2-7b", "draft": draft, "draft_tokens": depth}
        yield Figure(f"Spec-Bench, simulated at depth {depth}", speed_up(1, acceptance, server), "x")
