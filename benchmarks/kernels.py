"""Fits each card's achieved rates to NVIDIA's times of its kernels, and checks whole passes against sums of them."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.interpolate import LinearNDInterpolator
from scipy.optimize import least_squares

from benchmarks.fitting import using
from benchmarks.harness import Figure, shared
from simulator.calibration.passes import read_passes
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.hardware.gpu import Gpu
from simulator.hardware.kernels import SHEET, measured
from simulator.request import Floats

# The tables' types, with the arithmetic that each uses and the bytes of a weight with its scale.
_TYPES = {"bfloat16": ("16", 2), "fp8": ("8", 1), "nvfp4": ("4", 9 / 16), "w4a16_mxfp4": ("widened", 17 / 32)}
# The tables are dense among large sizes. These weigh every scale alike.
_TOKENS = [1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192]
# Hidden sizes, and the cards that share such a layer.
_SIZES = (
    (2048, 1),
    (3072, 1),
    (4096, 1),
    (4096, 4),
    (5120, 1),
    (5120, 2),
    (6144, 1),
    (8192, 1),
    (8192, 2),
    (8192, 4),
    (8192, 8),
)
_HEAD_SIZE = 128
# A kernel is timed in a loop, so one that reads less than this may find it all in the card's cache.
_CACHE_BYTES = 200e6
_START = 5e-6, 1e-7, 1e-3
_SHARE = 0.7, 0.01, 1
# A layer's weights as (outputs, inputs), and its heads and KV heads.
_LAYERS = {
    "llama-3.1-8b": (((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)), 32, 8),
    "qwen3-32b": (((10240, 5120), (5120, 8192), (51200, 5120), (5120, 25600)), 64, 8),
}


@cache
def _table(name: str) -> pd.DataFrame:
    return pd.read_csv(shared(f"data/kernels/{name}.csv.gz"))


def _rows(name: str, gpu: Gpu) -> pd.DataFrame:
    return _table(name)[_table(name)["gpu"] == gpu.name]


@cache
def _matrix_s(card: str, name: str, outputs: float, inputs: float) -> pd.Series:
    """By tokens. The time for each weight is interpolated between the measured shapes, or is the nearest's."""
    shapes, interpolate = _shapes(card, name)
    sides = np.log(np.clip([outputs, inputs], shapes.index.min()[0] * 1.001, shapes.index.max()[0] * 0.999))
    return pd.Series(outputs * inputs * interpolate(*sides), shapes.columns)


@cache
def _shapes(card: str, name: str) -> tuple[pd.DataFrame, LinearNDInterpolator]:
    rows = _table("matmul").query("gpu == @card and gemm_dtype == @name and m in @_TOKENS")
    shapes = rows.assign(each=rows.eval("seconds / (n * k)")).pivot_table("each", ["n", "k"], "m").dropna()
    return shapes, LinearNDInterpolator(np.log(shapes.index.tolist()), shapes)


def _layers(card: str, name: str) -> pd.DataFrame:
    """The four matrices of layers in Llama's proportions, which is what a pass is priced by."""
    layers = []
    for hidden, gpus in _SIZES:
        width = hidden / gpus
        shapes = (1.5 * width, hidden), (hidden, width), (7 * width, hidden), (hidden, 3.5 * width)
        seconds = sum(_matrix_s(card, name, *shape) for shape in shapes)
        layers.append(
            pd.DataFrame(
                {
                    "seconds": seconds,
                    "weights": 13 * hidden * width,
                    "values": 4 * hidden + 13 * width,
                    "gemm_dtype": name,
                }
            )
        )
    return pd.concat(layers).dropna().reset_index()


def fit_cards() -> dict[str, Any]:
    """The contents of kernels.toml."""
    cards = {name: _fit_card(find_gpu(name)) for name in sorted(set(_table("matmul")["gpu"]))}
    cards["b200"]["experts"]["4"] = cards["b300"]["experts"]["4"]  # the same chip, on which they were measured
    return cards


def _fit_card(gpu: Gpu) -> dict[str, Any]:
    by_type = {name: _layers(gpu.name, name) for name in _TYPES if (_rows("matmul", gpu)["gemm_dtype"] == name).any()}
    # One softness serves a card, so it is the mean of those that suit its 16 and 8 bits.
    softness = np.mean([_matrices(gpu, by_type[name])["softness"] for name in ("bfloat16", "fp8") if name in by_type])
    experts = _rows("experts", gpu).query("distribution == 'power_law_1.01'")
    if not (experts["moe_dtype"] == "fp8").any():
        experts = experts.replace({"moe_dtype": {"fp8_block": "fp8"}})
    return {
        "softness": round(float(softness), 2),
        "sheet": {key: getattr(gpu, key) for key in SHEET},
        "matrices": {_TYPES[name][0]: _matrices(gpu, rows, softness) for name, rows in by_type.items()},
        "experts": {
            _TYPES[name][0]: _experts(gpu, rows, softness)
            for name, rows in experts.groupby("moe_dtype")
            if name in _TYPES
        },
        "attention": _attention(gpu),
        "all_reduce": {
            str(gpus): _all_reduce(gpu, rows) for gpus, rows in _rows("all-reduce", gpu).groupby("num_gpus")
        },
    }


def _fit(
    predict: Callable[..., Floats],
    seconds: Floats,
    weights: Floats | float = 1,
    /,
    **ranges: tuple[float, float, float],
) -> dict[str, float]:
    """Each range is a start, a least and a most. Errors of over a tenth count less and less."""
    start, low, high = np.log(list(ranges.values())).T
    logs = least_squares(
        lambda logs: weights * np.log(predict(*np.exp(logs)) / seconds),
        start,
        bounds=(low, high),
        loss="soft_l1",
        f_scale=0.1,
    ).x
    return {name: float(f"{value:.3g}") for name, value in zip(ranges, np.exp(logs), strict=True)}


def _at_peaks(gpu: Gpu, name: str, weights: pd.Series, products: pd.Series) -> tuple[Floats, Floats]:
    """The seconds to read that many weights of a type, and to multiply and add that many, by the data sheet."""
    arithmetic, weight_bytes = _TYPES[name]
    read_s, arithmetic_s = weights * weight_bytes / gpu.bandwidth_bytes_per_s, 2 * products / gpu.peaks[arithmetic]
    return read_s.to_numpy(), arithmetic_s.to_numpy()


def _matrices(gpu: Gpu, rows: pd.DataFrame, softness: float | None = None) -> dict[str, float]:
    read_s, arithmetic_s = _at_peaks(gpu, rows["gemm_dtype"].iloc[0], rows["weights"], rows.eval("weights * m"))

    moving_s = rows.eval("values * m").to_numpy() / gpu.bandwidth_bytes_per_s

    def predict(
        start_s: float, bandwidth_share: float, flops_share: float, value_bytes: float, power: Any = softness
    ) -> Floats:
        return (
            4 * start_s
            + value_bytes * moving_s
            + ((read_s / bandwidth_share) ** power + (arithmetic_s / flops_share) ** power) ** (1 / power)
        )

    free = {} if softness else {"softness": (2, 1, 8)}
    return _fit(
        predict,
        rows["seconds"],
        start_s=_START,
        bandwidth_share=_SHARE,
        flops_share=_SHARE,
        value_bytes=(2, 0.01, 20),
        **free,
    )


def _experts(gpu: Gpu, rows: pd.DataFrame, power: float) -> dict[str, float]:
    weights, used = (
        rows.eval("3 * hidden_size * inter_size * num_experts / moe_tp_size"),
        rows.eval("topk / num_experts"),
    )
    tokens, name = rows["num_tokens"], rows["moe_dtype"].iloc[0]
    read_s, arithmetic_s = _at_peaks(gpu, name, weights * (1 - (1 - used) ** tokens), weights * used * tokens)
    routing_s = rows.eval("num_tokens * topk * hidden_size").to_numpy() / gpu.bandwidth_bytes_per_s

    def predict(start_s: float, bandwidth_share: float, flops_share: float, value_bytes: float) -> Floats:
        both_s = ((read_s / bandwidth_share) ** power + (arithmetic_s / flops_share) ** power) ** (1 / power)
        return start_s + value_bytes * routing_s + both_s

    return _fit(
        predict, rows["seconds"], start_s=_START, bandwidth_share=_SHARE, flops_share=_SHARE, value_bytes=(8, 0.01, 20)
    )


def _attention(gpu: Gpu) -> dict[str, float]:
    rows = _rows("prefill-attention", gpu).query("kv_cache_dtype == 'bfloat16' and tokens >= 1024")
    arithmetic_s = rows.eval("batch_size * tokens ** 2 * 2 * num_heads * @_HEAD_SIZE").to_numpy() / gpu.flops_per_s
    fitted = _fit(lambda start_s, share: start_s + arithmetic_s / share, rows["seconds"], _=_START, flops_share=_SHARE)
    figures = {"flops_share": fitted["flops_share"]}
    decoding = _rows("decode-attention", gpu).query("context >= 256 and 2 <= num_heads / num_key_value_heads <= 16")
    for name, rows in decoding.groupby("kv_cache_dtype"):
        bits, value_bytes = _TYPES[name]
        fitted = _decoding(gpu, rows, value_bytes, figures["flops_share"])
        figures = {"start_s": fitted["start_s"]} | figures | {f"bandwidth_share_{bits}": fitted["bandwidth_share"]}
    return figures


def _decoding(gpu: Gpu, rows: pd.DataFrame, value_bytes: float, flops_share: float) -> dict[str, float]:
    values = rows.eval("batch_size * context * 2 * @_HEAD_SIZE").to_numpy()
    read_bytes = values * rows["num_key_value_heads"].to_numpy() * value_bytes
    arithmetic_s = 2 * values * rows["num_heads"].to_numpy() / (gpu.flops_per_s * flops_share)
    kept = (read_bytes > _CACHE_BYTES) | (read_bytes < _CACHE_BYTES / 50)  # the least show the start alone
    read_s, arithmetic_s = read_bytes[kept] / gpu.bandwidth_bytes_per_s, arithmetic_s[kept]
    return _fit(
        lambda start_s, share: start_s + read_s / share + arithmetic_s,
        rows["seconds"][kept], start_s=_START, bandwidth_share=_SHARE,
    )  # fmt: skip


def _all_reduce(gpu: Gpu, rows: pd.DataFrame) -> dict[str, float]:
    rows = rows[rows["message_size"].between(2**11, 2**26)]  # from one token's hidden state to 8,192 tokens'
    sending_s = rows.eval("2 * message_size * 2 * (num_gpus - 1) / num_gpus").to_numpy() / gpu.link_bytes_per_s
    return _fit(lambda start_s, share: start_s + sending_s / share, rows["seconds"], start_s=_START, link_share=_SHARE)


def as_toml(cards: dict[str, Any]) -> str:
    """With a line for each kernel."""

    def lines(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
        for key, value in table.items():
            if not isinstance(value, dict):
                yield f"{key} = {value:g}"
            elif any(isinstance(inner, dict) for inner in value.values()):
                yield from lines(value, f"{key}.")
            else:
                yield f"{prefix}{key} = {{ {', '.join(lines(value))} }}"

    return "".join("\n".join((f"\n[{name}]", *lines(card), "")) for name, card in cards.items())


# Whole passes.


def fit_rtx_4090() -> dict[str, Any]:
    """Its passes are sums of kernels, with no host. They are of one dense model, so the rest follows the L40S."""
    gpu, model = find_gpu("rtx-4090"), find_model("llama-3.1-8b")
    passes = read_passes(shared("data/gpu/rtx4090-llama-3.1-8b-steps.csv"))
    kin = measured()["l40s"]

    def card(
        softness: float, bandwidth: float, flops: float, kv_bandwidth: float, mixed_ratio: float
    ) -> dict[str, Any]:
        dense = kin["matrices"]["16"]
        reading, arithmetic = bandwidth / dense["bandwidth_share"], flops / dense["flops_share"]

        def scaled(figures: dict[str, float]) -> dict[str, float]:
            shares = min(figures["bandwidth_share"] * reading, 1), figures["flops_share"] * arithmetic
            return figures | dict(zip(("bandwidth_share", "flops_share"), shares, strict=True))

        attention = {"flops_share": kin["attention"]["flops_share"] * arithmetic, "mixed_ratio": mixed_ratio}
        return kin | {
            "softness": softness,
            "sheet": {key: getattr(gpu, key) for key in SHEET},
            **{kind: {name: scaled(each) for name, each in kin[kind].items()} for kind in ("matrices", "experts")},
            "attention": {"start_s": kin["attention"]["start_s"], "bandwidth_share_16": kv_bandwidth} | attention,
        }

    def predict(*figures: float) -> Floats:
        with mock.patch.dict(measured(), {gpu.name: card(*figures)}), using({"all": {"sequence_s": 0}}):
            return passes.predicted_s(gpu.resident(model, 16, 16, "vllm").cost)

    # As in `calibrate`, passes that only decode get half of the weight.
    weights = np.where(passes.prefills, (~passes.prefills).mean() / passes.prefills.mean(), 1) ** 0.5
    ranges = {"softness": (2, 1, 8), "bandwidth": _SHARE, "flops": (1, 0.5, 1.3), "kv": _SHARE, "mixed": (2, 1, 4)}
    return _rounded(card(*_fit(predict, passes.seconds, weights, **ranges).values()))


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    return {key: _rounded(each) if isinstance(each, dict) else float(f"{each:.4g}") for key, each in figures.items()}


def pass_errors(card: str, model_name: str, bits: int, engine: str = "vllm") -> dict[tuple[str, int], float]:
    """Of passes that prefill so many tokens, or decode so many sequences at a context of 1,024.

    The measured side is the sum of the matrices and attention, and so leaves out norms, sampling and the host.
    """
    gpu, model, (shapes, heads, kv_heads) = find_gpu(card), find_model(model_name), _LAYERS[model_name]
    cost, name = gpu.resident(model, bits, 16, engine).cost, "bfloat16" if bits == 16 else "fp8"
    same = f"kv_cache_dtype == 'bfloat16' and num_heads == {heads} and num_key_value_heads == {kv_heads}"
    prefill_s = _rows("prefill-attention", gpu).query(f"{same} and batch_size == 1").set_index("tokens")["seconds"]
    decode_s = _rows("decode-attention", gpu).query(f"{same} and context == 4096").set_index("batch_size")["seconds"]

    def measured_s(tokens: int, sequences: int, attention_s: float) -> float:
        layer_s = attention_s + sum(_matrix_s(card, name, *shape)[tokens] for shape in shapes)
        return model.layers * layer_s + _matrix_s(card, "bfloat16", model.vocabulary, model.hidden)[sequences]

    errors = {}
    for tokens in (1, 16, 32, 64, 128, 256, 512, 1024, 2048):
        ours_s = cost.batch_s(tokens) + cost.prefill_s(tokens)
        errors["prefill", tokens] = ours_s / measured_s(tokens, 1, prefill_s[tokens]) - 1
    for batch in (16, 32, 64):  # fewer would have found their KV in the card's cache
        ours_s = cost.batch_s(batch) + cost.decode_s(batch, batch * 4096)
        errors["decode", batch] = ours_s / measured_s(batch, batch, decode_s[batch]) - 1
    return errors


def kernel_errors(card: str, model_name: str, bits: int) -> dict[tuple[str, int], float]:
    """The same, with our side too left without what the engine adds to those kernels."""
    with using({"all": dict.fromkeys(("layer_s", "activation_bytes", "sequence_s"), 0)}):
        return pass_errors(card, model_name, bits)


def measure() -> Iterator[Figure]:
    for card, (side, find_errors) in product(
        ("l40s", "rtx-pro-6000"), {"kernels": kernel_errors, "whole passes": pass_errors}.items()
    ):
        errors = 100 * np.abs(
            [each for case in product(_LAYERS, (16, 8)) for each in find_errors(card, *case).values()]
        )
        yield Figure(f"{card}, our {side}, median error", np.median(errors), "%", 10)
        yield Figure(f"  of {len(errors)}, over 10% off", np.count_nonzero(errors > 10), "")
        yield Figure("  worst", errors.max(), "%")
