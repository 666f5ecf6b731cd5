"""llama.cpp's constants, from its own benchmark of a DGX Spark."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.fitting import Constants, each_left_out, fit, forgiving, spread
from benchmarks.harness import shared
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.hardware.huggingface.reader import from_keys

_RANGES = {
    "layer_s": (30e-6, 5e-6, 200e-6),
    "sequence_s": (50e-6, 3e-6, 1e-3),
    "activation_bytes": (200, 20, 2000),  # its activations have 32 bits, and few of its kernels are fused
    "arithmetic": (1.2, 1, 5),
    "expert_arithmetic": (1, 0.3, 5),
    "attention": (1.2, 1, 5),
    "popular_picks": (0.5, 0.2, 0.95),
}
_BATCH_TOKENS, _PASSES = 2048, 32
_QWEN_7B = {
    "model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944,
    "num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064,
}  # fmt: skip


def read_batches() -> pd.DataFrame:
    return pd.read_csv(shared("data/serving/llama-cpp-dgx-spark.csv"))


def errors(batches: pd.DataFrame) -> pd.DataFrame:
    """In the time to prefill each batch, and in that of its decoding passes."""
    parts = []
    for name, rows in batches.groupby("model"):
        model = from_keys(_QWEN_7B, name) if name == "qwen2.5-7b" else find_model(name)
        bits = rows["weight_bits"].fillna(model.weight_bits).iloc[0]
        cost = find_gpu("dgx-spark").resident(model, bits, 16, "llama.cpp").cost
        prompt, batch, prefill_s, decode_s = rows[["input_tokens", "batch", "prefill_s", "decode_32_s"]].to_numpy().T
        passes = np.ceil(prompt * batch / _BATCH_TOKENS)
        prefill = (passes * cost.batch_s(prompt * batch / passes) + batch * cost.prefill_s(prompt)) / prefill_s
        decode = _PASSES * (cost.batch_s(batch) + cost.decode_s(batch, batch * (prompt + _PASSES / 2))) / decode_s
        parts.append(pd.DataFrame({"model": name, "prefill": prefill - 1, "decode": decode - 1}, rows.index))
    return pd.concat(parts)


def fit_llama_cpp(batches: pd.DataFrame) -> Constants:
    ranges = {("llama.cpp", name): each for name, each in _RANGES.items()}
    return fit(
        ranges, lambda: forgiving(np.log1p(errors(batches)[["prefill", "decode"]].to_numpy()).ravel(), 0.2), 0.15
    )


def left_out(batches: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([errors(group) for group in each_left_out(batches, "model", fit_llama_cpp)])


def table(held: pd.DataFrame, fitted: pd.DataFrame) -> Iterator[str]:
    yield "| Model | Left out: prefill | Decoding | In the fit: prefill | Decoding |\n|---|---|---|---|---|"
    for name, index in {"All": held.index, **held.groupby("model").groups}.items():
        cells = (spread(rows.loc[index, phase]) for rows in (held, fitted) for phase in ("prefill", "decode"))
        yield f"| {name} | {' | '.join(cells)} |"
