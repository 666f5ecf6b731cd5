"""The constants of simulator/hardware/sharing.py, from passes on a share of a card and servers that share one.

    python -m benchmarks.sharing

prints the constants, and the errors of the slowdown on what was left out of their fit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from benchmarks.fitting import forgiving, spread
from benchmarks.harness import Figure, shared
from simulator.hardware import sharing
from simulator.hardware.catalogue import find_gpu
from simulator.hardware.cost import PassCost
from simulator.hardware.huggingface.reader import from_keys
from simulator.hardware.machine import Machine
from simulator.hardware.sharing import Demand, round_parts
from simulator.scenario.machine import machine_with
from simulator.scenario.server import ServerSettings

_BOUNDS = {"ARITHMETIC_POWER": (0.5, 1), "READING_POWER": (1, 10), "CEILING": (0.5, 1)}
# Layers, hidden size, heads, KV heads, feed-forward size and vocabulary.
_SHAPES = {
    "llama-7b": (32, 4096, 32, 32, 11008, 32000),
    "llama-13b": (40, 5120, 40, 40, 13824, 32000),
    "qwen3-4b": (36, 2560, 32, 8, 9728, 151936),
}
_PROMPT, _OUTPUT = 2048.0, 256.0  # of the servers that share a card
_BEFORE_FIRST_TOKEN = 3  # prefills at most: the one in flight, the one that was planned already, and its own
_WORKSTATION = "rtx-pro-6000-ws"


@cache
def _machine(gpu: str, model: str) -> Machine:
    names = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads intermediate_size vocab_size"
    keys = dict(zip(names.split(), _SHAPES[model], strict=True)) | {"model_type": "llama", "head_dim": 128}
    return machine_with(ServerSettings(draft="none"), find_gpu(gpu), from_keys(keys, model))


@cache
def _at_its_own_pace(gpu: str) -> Machine:
    """With one factor on its passes, from a lone client's time per token, so that only the sharing rule is on trial."""
    machine, lone_s = _machine(gpu, "qwen3-4b"), _lone(gpu).loc[1, "tpot_p50_s"]
    ours_s = machine.target.cost.pass_s([], [(1, int(_PROMPT + _OUTPUT / 2))])
    return replace(machine, target=machine.target.slowed(lone_s / ours_s))


@cache
def _lone(gpu: str) -> pd.DataFrame:
    rows = pd.read_csv(shared("data/sharing/servers-together.csv"))
    return rows[(rows["gpu"] == gpu) & (rows["replicas"] == 1)].set_index("clients_each")


def _demand(machine: Machine, batch: Any, tokens: Any, prefills: bool) -> Demand:
    """Of one pass of `batch` sequences with that many tokens each."""

    def parts_s(cost: PassCost) -> tuple[Any, Any]:
        if prefills:
            return batch * cost.prefill_s(tokens), cost.batch_s(batch * tokens)
        return cost.decode_s(batch, batch * tokens), cost.batch_s(batch)

    whole, arithmetic, reading = (parts_s(each.target) for each in round_parts(machine, 0))
    return Demand(*whole, arithmetic[0], sum(reading))


def _beside_s(demand: Demand, share: Any, others_ask: Any) -> Any:
    """A pass's time while its neighbours ask for that part of the bandwidth."""
    alone_s = demand.on_share_s(share, "partitioned")
    return alone_s * np.maximum(demand.held_s() / alone_s + others_ask, 1)


def read_alone() -> pd.DataFrame:
    """MuxServe's passes on a share of an A100, each against the same pass on all of it."""
    rows, same = pd.read_csv(shared("data/sharing/passes-alone.csv")), ["model", "batch", "tokens", "phase"]
    rows = rows.merge(rows.query("sm_share == 1")[[*same, "seconds"]], on=same, suffixes=("", "_whole"))
    return rows.assign(slowdown=rows["seconds"] / rows["seconds_whole"]).query("sm_share < 1")


def read_together() -> pd.DataFrame:
    """NVIDIA's servers under MPS, each against one alone. With 32 clients each, they may be short of KV."""
    rows, same = pd.read_csv(shared("data/sharing/servers-together.csv")), ["gpu", "clients_each"]
    lone = rows.query("sharing == 'alone'")[[*same, "tpot_p50_s"]]
    rows = rows.query("sharing == 'mps' and clients_each < 32").merge(lone, on=same, suffixes=("", "_alone"))
    return rows.assign(slowdown=rows["tpot_p50_s"] / rows["tpot_p50_s_alone"])


def alone_errors(rows: pd.DataFrame) -> pd.Series:
    errors = []
    for (model, phase), part in rows.groupby(["model", "phase"]):
        batch, tokens, share = part[["batch", "tokens", "sm_share"]].to_numpy(float).T
        demand = _demand(_machine("a100-80gb", model), batch, tokens, phase != "decoding")
        errors.append(demand.on_share_s(share, "partitioned") / (demand.work_s + demand.fixed_s) / part["slowdown"] - 1)
    return pd.concat(errors)


def together_errors(rows: pd.DataFrame) -> pd.Series:
    """While a client decodes, the others prefill, but for those that its first token waited for.

    The other servers ask for their mean bandwidth.
    """
    errors = []
    for gpu, part in rows.groupby("gpu"):
        clients, share, replicas = part[["clients_each", "sm_share", "replicas"]].to_numpy(float).T
        machine = _at_its_own_pace(gpu)
        decode, prefill = _demand(machine, clients, _PROMPT + _OUTPUT / 2, False), _demand(machine, 1.0, _PROMPT, True)
        cycle_s = _OUTPUT * decode.on_share_s(share, "partitioned") + clients * prefill.on_share_s(share, "partitioned")
        others_ask = (replicas - 1) * (_OUTPUT * decode.held_s() + clients * prefill.held_s()) / cycle_s
        met = np.maximum((clients - 1) / 2, clients - _BEFORE_FIRST_TOKEN) / _OUTPUT
        ours_s, lone_s = (
            _beside_s(decode, *where) + met * _beside_s(prefill, *where) for where in ((share, others_ask), (1.0, 0))
        )
        errors.append(ours_s / lone_s / part["slowdown"] - 1)
    return pd.concat(errors)


def neighbour_errors() -> pd.Series:
    """Of passes on a share of a card while another engine, taken to decode, loads the rest. None is in the fit."""
    rows, machine = pd.read_csv(shared("data/sharing/passes-beside-a-neighbour.csv")), _at_its_own_pace(_WORKSTATION)
    (ttft_s, one_s), (_, eight_s) = _lone(_WORKSTATION).loc[[1, 8], ["ttft_p50_s", "tpot_p50_s"]].to_numpy()
    passes = {"prefill_2048_ms": (1.0, True, ttft_s), "decode_1_ms": (1.0, False, one_s)}
    passes["decode_8_ms"] = 8.0, False, eight_s
    share, other, errors = rows["sm_share"].to_numpy(), _demand(machine, 8.0, _PROMPT, False), []
    others_ask = other.held_s() / other.on_share_s(1 - share, "partitioned")
    for column, (batch, prefills, lone_s) in passes.items():
        demand = _demand(machine, batch, _PROMPT, prefills)
        errors.append(
            _beside_s(demand, share, others_ask) / _beside_s(demand, 1.0, 0) / (rows[column] / 1e3 / lone_s) - 1
        )
    return pd.concat(errors)


@contextmanager
def using(constants: dict[str, float]) -> Iterator[None]:
    round_parts.cache_clear()
    with mock.patch.multiple(sharing, **constants):
        yield
    round_parts.cache_clear()


def fit(alone: pd.DataFrame, together: pd.DataFrame) -> dict[str, float]:
    """The two sets of measurements weigh the same."""

    def residuals(values: Any) -> Any:
        with using(dict(zip(_BOUNDS, values, strict=True))):
            logs = [np.log1p(errors.to_numpy()) for errors in (alone_errors(alone), together_errors(together))]
        return np.concatenate([forgiving(each, 0.1) / np.sqrt(len(each)) for each in logs])

    low, high = np.array(list(_BOUNDS.values())).T
    found = least_squares(residuals, (low + high) / 2, bounds=(low, high), ftol=1e-4).x
    return {name: float(f"{value:.2g}") for name, value in zip(_BOUNDS, found, strict=True)}


def left_out() -> dict[str, pd.Series]:
    """Passes alone were measured on one card only, so there each model is left out."""
    alone, together = read_alone(), read_together()

    def under(constants: dict[str, float], errors: Callable[[pd.DataFrame], pd.Series], rows: Any) -> pd.Series:
        with using(constants):
            return errors(rows)

    by_model = (under(fit(alone.drop(rows.index), together), alone_errors, rows) for _, rows in alone.groupby("model"))
    by_card = (
        under(fit(alone, together.drop(rows.index)), together_errors, rows) for _, rows in together.groupby("gpu")
    )
    return {"alone, each model left out": pd.concat(by_model), "together, each card left out": pd.concat(by_card)}


def measure() -> Iterator[Figure]:
    for name, errors in left_out().items():
        yield Figure(f"slowdown {name}, median error", 100 * errors.abs().median(), "%", 10)


if __name__ == "__main__":
    print(fit(read_alone(), read_together()))
    for label, found in (left_out() | {"beside a neighbour": neighbour_errors()}).items():
        print(f"| {label} | {len(found):,} | {spread(found)} | {found.median():+.0%} |")
