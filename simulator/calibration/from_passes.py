"""From a file of measured passes to a GPU file."""

from pathlib import Path

import numpy as np

from simulator.calibration.fitting import TIES, fit_passes, held_out_errors
from simulator.calibration.passes import MeasuredPasses, read_passes
from simulator.calibration.served import POOR_ERROR, Calibration, Served
from simulator.errors import InputError

_LEAST_SHAPES = 5
_PLAUSIBLE_BYTES_PER_S = 1e10, 3e13


def calibrate_to_passes(path: Path, served: Served, name: str) -> Calibration:
    passes = read_passes(path)
    if passes.shapes().max(initial=-1) + 1 < _LEAST_SHAPES:
        raise InputError(f"{path}: a fit needs at least {_LEAST_SHAPES} different passes. Measure more.")
    rates, tied = fit_passes(passes, served)
    median, p90 = np.percentile(np.abs(held_out_errors(passes, served)), [50, 90]).tolist()
    source = (
        f"Fitted to {len(passes)} passes in {path.name}, with weights of {served.model.weight_bits:g} bits and KV of "
        f"{served.kv_bits:g}. Median error on passes left out: {median:.1%}."
    )
    assumed = {f"rates.{rate}": _why_tied(rate) for rate in tied}
    # Passes describe a card and not a server, so the file does not set a scenario's precision.
    gpu = served.gpu(name, rates, assumed, sources={"rates": source}, weight_bits=None, kv_bits=None)
    return Calibration(gpu, len(passes), median, p90, _warnings(passes, served.model.read_bytes(), median))


def _why_tied(name: str) -> str:
    parent, ratio, measure = TIES[name]
    return f"The passes do not fix it apart from {parent}, so their ratio is a default, {ratio:g}. Measure {measure}."


def _warnings(passes: MeasuredPasses, read_bytes: float, median_error: float) -> tuple[str, ...]:
    warnings = []
    bytes_per_s = read_bytes / passes.seconds.min()
    if not _PLAUSIBLE_BYTES_PER_S[0] <= bytes_per_s <= _PLAUSIBLE_BYTES_PER_S[1]:
        warnings.append(
            f"The fastest pass read the weights at {bytes_per_s / 1e9:,.1f} GB/s, which is unlike any GPU. "
            "Check --model, and that the times are in seconds."
        )
    if median_error > POOR_ERROR:
        warnings.append("The cost model fits these passes poorly. Check that they are warm passes of one model.")
    return tuple(warnings)
