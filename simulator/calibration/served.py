"""What every calibration starts from and ends with: the model that was served, and a GPU file for it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import tomli_w
from pydantic import Field

from simulator.calibration.output import write_whole
from simulator.calibration.passes import Floats, MeasuredPasses
from simulator.hardware.catalogue import find_model
from simulator.hardware.cost import PassCost
from simulator.hardware.gpu import Gpu, Rates
from simulator.hardware.model import Model
from simulator.results.csvfile import write_records
from simulator.results.measured import measured_error, unfinished
from simulator.results.result import Result
from simulator.results.table import Table
from simulator.scenario.loading import load
from simulator.simulation import run
from simulator.validation import Section, validate

RATES = ("weight_byte_s", "flop_s", "kv_byte_s", "mixed_kv_byte_s", "decode_flop_s", "attention_flop_s")
POOR_ERROR = 0.15
_ASSUMED_MEMORY_BYTES = 80 * 2**30
_LEAST_LAYER_S = 25e-6  # assumed: ten kernels a layer, at 2.5 microseconds each
_LEAST_PASS_S = 1e-6


class _Precision(Section):
    weight_bits: Annotated[float, Field(ge=1, le=32)] | None
    kv_bits: Annotated[float, Field(ge=1, le=32)] | None


@dataclass(frozen=True)
class Calibration:
    """A fitted GPU. The errors are shares of the measured time, on passes or requests left out of the fit."""

    gpu: Gpu
    passes: int
    median_error: float
    p90_error: float
    warnings: tuple[str, ...]
    requests: int = 0  # that were fitted to
    check: dict[str, dict[str, Any]] | None = None  # on other requests, as a summary's measured_error
    notes: tuple[str, ...] = ()

    def as_toml(self) -> str:
        return _as_toml(self.gpu)

    def write(self, out: Path) -> None:
        write_whole(out, lambda path: path.write_bytes(self.as_toml().encode()))


@dataclass(frozen=True)
class Served:
    """A model at the precision that it was measured at, and what the user says of the card."""

    source: str
    model: Model
    kv_bits: float
    card: dict[str, float] = field(default_factory=dict)  # keys of the GPU file

    @classmethod
    def of(cls, source: str | os.PathLike[str], **card: float | None) -> "Served":
        bits = validate(_Precision, {key: card.get(key) for key in _Precision.model_fields}, "calibrate")
        model = find_model(os.fspath(source), "--model").at(bits.weight_bits)
        stated = {key: value for key, value in card.items() if value is not None}
        served = cls(os.fspath(source), model, bits.kv_bits or model.kv_bits, stated)
        served.gpu("checked", dict.fromkeys(RATES, 1e-15))  # before any load is sent
        return served

    def cost(self, rates: Mapping[str, float]) -> PassCost:
        """With 0 for the rates not given."""
        whole = Rates.model_construct(None, **(dict.fromkeys(Rates.model_fields, 0.0) | dict(rates)))
        return whole.cost(self.model, None, self.kv_bits)

    def work(self, passes: MeasuredPasses, rate: str) -> Floats:
        """The amount of each pass's work that goes at that rate."""
        return passes.predicted_s(self.cost({rate: 1.0}))

    def gpu(
        self, name: str, fitted: Mapping[str, float], assumed: Mapping[str, str] = {}, held_tokens: int = 0, **more: Any
    ) -> Gpu:
        """From the `RATES`, with the host's delays if they were fitted. The server was seen to hold `held_tokens`."""
        rates, assumed = {rate: fitted.get(rate, 0.0) for rate in Rates.model_fields}, dict(assumed)
        rates["weight_byte_s"] = max(rates["weight_byte_s"], _LEAST_PASS_S / self.model.read_bytes())
        if not self.model.count("experts"):  # whose reading grows with the batch, so that moving some would show
            rates |= self._split_fixed(rates)
        if "layer_s" not in fitted:
            assumed["rates.layer_s"] = "One model's passes give only the sum of this and the time to read its weights."
        data = {"name": name, "calibrated_on": self.model.name, **self.card, **more}
        if host := {key: value for key, value in fitted.items() if key not in rates}:
            # A decoding token's arithmetic is no dearer than a prompt token's, so the rest is the host's.
            surplus = max(rates["decode_flop_s"] - rates["flop_s"], 0)
            rates["decode_flop_s"] -= surplus
            data["host"] = _rounded(host | {"sequence_s": self.cost({"decode_flop_s": surplus}).decode_s(1.0, 0.0)})
            assumed["host.pass_s"] = "It is within the rates: a client sees only the whole time of a pass."
        if "memory_bytes" not in data:
            used_bytes = self.model.weight_bytes() + held_tokens * self.model.kv_bytes(self.kv_bits)
            data["memory_bytes"] = memory_bytes = max(_ASSUMED_MEMORY_BYTES, 1.5 * used_bytes)
            assumed["memory_bytes"] = (
                f"Times do not show it, so it is {memory_bytes / 2**30:.0f} GiB. "
                "Give --memory-bytes, or set server.memory_bytes or server.kv_tokens."
            )
        return validate(Gpu, data | {"rates": _rounded(rates), "assumed": assumed}, "the fitted GPU")

    def _split_fixed(self, rates: dict[str, float]) -> dict[str, float]:
        """Splits the fixed time between reading weights and starting layers, which one model's passes cannot do.

        Weights are taken to be read as fast as KV is, and the layers get the rest, within bounds.
        """
        read_bytes, layers = self.model.read_bytes(), self.model.layers
        fixed_s = rates["weight_byte_s"] * read_bytes
        least_s = min(_LEAST_LAYER_S * layers, fixed_s / 2)
        layers_s = min(max(fixed_s - rates["kv_byte_s"] * read_bytes, least_s), fixed_s * 0.75)
        return {"layer_s": layers_s / layers, "weight_byte_s": (fixed_s - layers_s) / read_bytes}

    @contextmanager
    def simulator(self, trace: Table) -> Iterator["Replayer"]:
        with TemporaryDirectory() as folder:
            yield Replayer(Path(folder), trace, self.source)


class Replayer:
    """Simulates one trace on any GPU, just as `run measured` would."""

    def __init__(self, folder: Path, trace: Table, model: str) -> None:
        self._gpu_path, trace_path = folder / "gpu.toml", folder / "trace.csv"
        write_records(trace, trace_path)
        self._gpu_path.touch()
        keys = {"gpu": self._gpu_path, "model": model, "draft": "none"}
        self._scenario = load(
            "measured", {"workload.trace.path": trace_path, "server": keys | {"on_deadline": "finish"}}
        )

    def run(self, gpu: Gpu) -> Result:
        self._gpu_path.write_bytes(_as_toml(gpu).encode())
        return run(self._scenario)


def compared(fitted: Calibration, result: Result, first: int = 0) -> Calibration:
    """With the errors on the requests of `result` from `first` on, which the fit did not see."""
    table = result.tables["requests"].rows(slice(first, None))
    check, warnings = measured_error(table), list(fitted.warnings)
    if not check or "latency_s" not in check:
        return replace(fitted, warnings=(*warnings, "No request was left to check the fit on."))
    median, p90 = np.nanpercentile(np.abs(table["latency_s"] / table["measured_latency_s"] - 1), [50, 90]).tolist()
    latency = check["latency_s"]
    if lost := unfinished(table):
        warnings.append(f"The simulator refused {lost:,} of the requests checked. Check --model and its context.")
    if abs(latency["error_of_mean"]) > POOR_ERROR or median > POOR_ERROR:
        warnings.append(
            "The fit predicts other requests poorly. The server may be near saturation, shared with others, several "
            "replicas behind one address, or an engine that does not batch continuously."
        )
    words = f"On {latency['requests']:,} other requests, mean latency was off by {latency['error_of_mean']:+.1%}."
    gpu = fitted.gpu.model_copy(update={"sources": fitted.gpu.sources | {"check": words}})
    return replace(fitted, gpu=gpu, median_error=median, p90_error=p90, warnings=tuple(warnings), check=check)


def _as_toml(gpu: Gpu) -> str:
    return tomli_w.dumps(gpu.model_dump(exclude_none=True))


def _rounded(values: Mapping[str, float]) -> dict[str, float]:
    """A solver's zero may be a hair below 0."""
    return {name: float(f"{max(value, 0):.4g}") for name, value in values.items()}
