"""What a round of speculation costs beyond its passes' work, from EAGLE-3's speed-ups under SGLang on H200s."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import simulator
from benchmarks.fitting import Constants, each_left_out, fit, forgiving, spread
from benchmarks.harness import shared
from simulator.hardware.catalogue import find_model
from simulator.hardware.speculation import tokens_a_round
from simulator.request import Floats
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings

_RANGES = {("all", "check_layer_s"): (10e-6, 1e-6, 200e-6), ("all", "draft_pass_s"): (100e-6, 5e-6, 2e-3)}
# The file states neither lengths nor cards. Assumed: these, and a head of one layer with this feed-forward size.
_PROMPT, _OUTPUT = 150, 400
_TARGETS = {
    "Llama-3.1-8B-Instruct": ("llama-3.1-8b", 1, 14336),
    "Llama-3.3-70B-Instruct": ("llama-3.1-70b", 4, 28672),
    "Qwen3-30B-A3B-Instruct-2507": ("qwen3-30b-a3b", 4, 12288),
}
_FOLDER = TemporaryDirectory()


def read_speed_ups() -> pd.DataFrame:
    rows = pd.read_csv(shared("data/serving/eagle3-h200-sglang.csv"))
    rows = rows[rows["model"].isin(_TARGETS)]
    return rows.assign(speed_up=rows["drafted_tokens_per_s"] / rows["plain_tokens_per_s"])


@cache
def _server(target: str) -> dict[str, Any]:
    name, gpus, ffn = _TARGETS[target]
    model, head = find_model(name), Path(_FOLDER.name, f"{name}.json")
    keys = {"model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": 32000, "num_key_value_heads": 8}
    sizes = {"hidden_size": model.hidden, "num_attention_heads": model.heads, "vocab_size": model.vocabulary}
    head.write_text(json.dumps(keys | sizes | {"intermediate_size": ffn}))
    return {"gpu": "h200", "gpus": gpus, "engine": "sglang", "model": name, "draft": str(head)}


def _formula(rows: pd.DataFrame) -> Floats:
    """Nearly what `simulated` gives. A client waits for its own rounds, and for every client's prefill."""
    speed_ups = pd.Series(0.0, rows.index)
    for (target, clients), part in rows.groupby(["model", "clients"]):
        machine = build_machine(ServerSettings(**_server(target)))

        def request_s(depth: int, made: Any) -> Any:
            each = machine.round(depth)  # noqa: B023 - it is called within the loop
            prefill_s = sum(model.batch_s(_PROMPT) - model.fixed_s + model.prefill_s(_PROMPT) for model in each.models)
            round_s = each.fixed_s(clients) + clients * each.work_s(1, _PROMPT + _OUTPUT / 2)  # noqa: B023
            return machine.request_s + clients * prefill_s + (1 + _OUTPUT / made) * round_s  # noqa: B023

        for depth, same in part.groupby("depth"):
            speed_ups[same.index] = request_s(0, 1) / request_s(depth, same["tokens_per_round"])
    return speed_ups.to_numpy()


def simulated(row: Any) -> float:
    """The speed-up at the acceptance that gives the row's tokens a round."""
    acceptance = brentq(lambda chance: tokens_a_round(chance, row.depth) - row.tokens_per_round, 0, 1)
    lengths = {"dist": "uniform", "low": _OUTPUT // 2, "high": 3 * _OUTPUT // 2}
    overrides = {
        "radio.model": "none",
        "server": _server(row.model) | {"draft_tokens": row.depth, "draft_load_s": 0},
        "workload.clients": {"count": row.clients, "requests": 80},
        "workload.classes": [{"input_tokens": _PROMPT, "output_tokens": lengths, "acceptance": acceptance}],
    }
    scenario = simulator.load(simulator.Scenario(), overrides)
    plain_s, drafted_s = (simulator.run(scenario, name).summary["latency_s"]["mean"] for name in ("fcfs-ad", "fcfs-sd"))
    return plain_s / drafted_s


def fit_drafts(rows: pd.DataFrame) -> Constants:
    """To the dense models. With experts a round's cost rests on how tokens are routed, which is not known."""
    rows = rows[rows["model"].str.startswith("Llama")]
    return fit(_RANGES, lambda: forgiving(np.log(_formula(rows) / rows["speed_up"].to_numpy()), 0.1), 0.02)


def left_out(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(
        group.assign(error=[simulated(row) / row.speed_up - 1 for row in group.itertuples()])
        for group in each_left_out(rows, "model", fit_drafts)
    )


def table(rows: pd.DataFrame) -> Iterator[str]:
    yield "| Target | Clients | Runs | Error of the speed-up | Bias |\n|---|---|---|---|---|"
    for (target, clients), part in rows.groupby(["model", "clients"]):
        yield f"| {target} | {clients} | {len(part)} | {spread(part['error'])} | {part['error'].median():+.0%} |"
