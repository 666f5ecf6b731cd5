"""The public measured runs of real servers: each as a scenario, and all as one quick formula to fit with."""

from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

import simulator
from benchmarks.harness import shared
from simulator.hardware import engines
from simulator.hardware.catalogue import find_gpu, find_model, model_names
from simulator.hardware.cost import Matrices, PassCost, Window
from simulator.request import Floats
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.server import ServerSettings

SENDS = 10  # by each client
SETUP = ["gpu", "gpus", "engine", "model", "weight_bits", "kv_bits"]
_NAMES = {"h100": "h100-80gb", "Llama-3-8B": "llama-3.1-8b", "Llama-2-7b": "llama-2-7b"}
_INFERENCEX = "deepseek-v3", "gpt-oss-120b", "llama-3.1-70b"
_WAITED = 1.5  # passes: the rest of the one in flight, and the one that was planned already
# A request meets the prompts of about 2.5 passes. Clients that started together still send 2.5 times as densely as
# evenly spread ones would, on average over their sends.
_MET = 2.5 * 2.5


def read_runs(name: str = "runs") -> pd.DataFrame:
    runs = pd.read_csv(shared(f"data/serving/{name}.csv")).replace({"gpu": _NAMES, "model": _NAMES})
    runs["model"] = [
        model.lower() if model.lower() in model_names() else str(shared(f"data/models/{model}.json"))
        for model in runs["model"]
    ]
    return runs


def closed_loops() -> pd.DataFrame:
    """The runs, with how each was probably sent and served, which their file does not say.

    Three models have InferenceX's lengths. Its scripts draw each length from 0.8 to 1 times the stated one. The others
    are taken to be NVIDIA's own, with equal lengths and the budget that aiconfigurator writes for such a load.
    """
    runs = read_runs()
    drawn = runs["model"].isin(_INFERENCEX)
    budget = (runs["clients"] + runs["input_tokens"] + 1500).mask(drawn, 0)
    return runs.assign(shortest=np.where(drawn, 0.8, 1.0), max_batch_tokens=budget)


def replay(
    server: dict[str, Any], input_tokens: int, output_tokens: int, clients: int, sends: int, shortest: float = 1
) -> simulator.Result:
    """Each client sends again as soon as it has its answer. Lengths are from `shortest` to 1 times these."""

    def drawn(tokens: int) -> Any:
        return tokens if shortest == 1 else {"dist": "uniform", "low": int(shortest * tokens), "high": tokens}

    overrides = {
        "radio.model": "none",
        "server": server | {"draft": "none"},
        "workload.clients": {"count": clients, "requests": clients * sends},
        "workload.classes": [
            {"name": "all", "input_tokens": drawn(input_tokens), "output_tokens": drawn(output_tokens)}
        ],
    }
    return simulator.run(simulator.load(simulator.Scenario(), overrides), "fcfs-ad")


def simulate(run: dict[str, Any]) -> dict[str, Any]:
    """A row of `closed_loops` through the simulator itself: its mean times, or why it has none."""
    server = {key: run[key] for key in (*SETUP, "max_batch_tokens") if run[key]}
    try:
        summary = replay(
            server, run["input_tokens"], run["output_tokens"], run["clients"], SENDS, run["shortest"]
        ).summary
    except simulator.InputError as error:
        return {"cause": "its weights do not fit" if "does not fit" in str(error) else str(error)}
    if summary["outcomes"]["on_time"] < run["clients"] * SENDS:
        return {"cause": "a request's KV does not fit"}
    return {"simulated_ttft_s": summary["ttft_s"]["mean"], "simulated_tpot_s": summary["tpot_s"]["mean"]}


class Loops:
    """The rows of `closed_loops` whose weights fit, side by side in arrays."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.servers: list[ServerSettings] = []
        parts = []
        for _, rows in runs.groupby(SETUP):
            settings = with_limits(ServerSettings(draft="none", **rows[SETUP].head(1).to_dict("records")[0]))
            try:
                machine = build_machine(settings)
            except simulator.InputError:
                continue
            scale = (1 + rows["shortest"]) / 2
            prompt, output = rows["input_tokens"] * scale, rows["output_tokens"] * scale
            held = machine.kv_room_bytes(False) / machine.sequence_bytes(prompt + output / 2, False)
            batch = np.clip(np.minimum(rows["clients"], held), 1, settings.max_sequences)
            budget = rows["max_batch_tokens"].replace(0, settings.max_batch_tokens)
            parts.append(
                rows.assign(server=len(self.servers), prompt=prompt, output=output, batch=batch, budget=budget)
            )
            self.servers.append(settings)
        self.rows = pd.concat(parts)
        self.models = [_model(each.model).at(each.weight_bits) for each in self.servers]
        self._server = self.rows["server"].to_numpy()
        self._sizes = self.rows[["prompt", "output", "clients", "batch", "budget", "shortest"]].to_numpy(float).T

    def steady_s(self) -> tuple[Floats, Floats]:
        """Nearly what `simulate` gives, and far sooner: the mean times to the first token and to each later one."""
        prompt, output, clients, batch, budget, shortest = self._sizes
        cost, context = self._cost(), prompt + output / 2
        host_s = np.array([engines.constants(each.engine)["request_s"] for each in self.servers])[self._server]
        decode_s = cost.batch_s(batch) + cost.decode_s(batch, batch * context)

        def pass_s(prompts: Floats, decoding: Floats) -> Floats:
            work_s = prompts * cost.prefill_s(prompt) + cost.decode_s(decoding, decoding * context, mixed=True)
            return cost.batch_s(prompts * prompt + decoding) + work_s

        # The first requests all come at once, and fill passes. Equal ones then end, and come again, in such bunches.
        bunch = np.minimum(budget / prompt, batch)
        first_s = host_s + (batch / bunch + 1) / 2 * pass_s(bunch, (batch - bunch) / 2)
        full_s, others = pass_s(bunch, (batch - bunch) * np.minimum(output * bunch / batch, 1)), batch / bunch - 1
        lag = np.minimum(host_s / decode_s + _WAITED, others)  # the bunches that end before the first is back
        behind = lag * (1 - lag / 2 / (others + 1))
        bunched_ttft_s = host_s + (others > 0) * decode_s / 2 + (1 + behind) * full_s
        bunched_s = np.minimum(others - behind, output - 1) * (full_s - decode_s)

        # Unequal ones drift apart, so each prompt has passes of its own, and only now and then meets another's.
        passes = np.ceil(prompt / budget)
        own_s = passes * pass_s(1 / passes, batch - 1)
        met, more_s = _MET * (batch - 1) / output, own_s - passes * decode_s
        apart_ttft_s = host_s + _WAITED * decode_s + own_s + met * more_s
        apart_s = (batch - 1 - met) * more_s

        equal = shortest == 1
        tpot_s = decode_s + (1 - 0.5 / SENDS) * np.where(equal, bunched_s, apart_s) / (output - 1)
        ttft_s = (first_s + (SENDS - 1) * np.where(equal, bunched_ttft_s, apart_ttft_s)) / SENDS
        return ttft_s + (clients / batch - 1) * output * tpot_s, tpot_s

    def _cost(self) -> PassCost:
        """One cost whose every figure is an array, with an entry for each row."""
        costs = [
            _gpu(each.gpu).pricing(each.engine, each.gpus, each.kv_bits).cost(model, each.kv_bits)
            for each, model in zip(self.servers, self.models, strict=True)
        ]

        def columns(name: str, kind: Any, filler: tuple[float, ...]) -> Any:
            most = max(len(getattr(cost, name)) for cost in costs)
            padded = np.array([(getattr(cost, name) + (filler,) * most)[:most] for cost in costs], float)
            return tuple(kind(*padded[self._server, place].T) for place in range(most))

        names = [field.name for field in fields(PassCost) if field.name.endswith("_s") or field.name == "softness"]
        figures = {name: np.array([getattr(cost, name) for cost in costs])[self._server] for name in names}
        windows, matrices = columns("windows", Window, (1, 0, 0)), columns("matrices", Matrices, (0, 0, 1))
        return PassCost(**figures, windows=windows, matrices=matrices)


_gpu, _model = cache(find_gpu), cache(find_model)
