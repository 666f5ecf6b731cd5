"""Fits a GPU's rates to the measured passes of one model."""

from typing import NamedTuple

import numpy as np

from simulator.calibration.passes import Floats, MeasuredPasses
from simulator.calibration.robust import HuberLoss, fit_robustly
from simulator.calibration.served import Served
from simulator.hardware.gpu import DECODE_RATIO, MIXED_RATIO

_LEAST_LEVER = 0.05  # a rate is fitted only if it moves some pass by this share, in a way that the others cannot
_OUTLIER = 0.05  # of a pass's time
_FOLDS = 5


class Tie(NamedTuple):
    """What a rate is taken to be while the rows cannot fix it, and what would."""

    parent: str
    ratio: float
    measure: str


# Parents come before their children. A rate with no tie is always fitted.
TIES = {
    "flop_s": Tie("weight_byte_s", 1 / 250, "both passes of a few tokens and passes that prefill 2,048"),
    "kv_byte_s": Tie("weight_byte_s", 1, "a batch of 32 or more decoding at a short context and at a long one"),
    "mixed_kv_byte_s": Tie("kv_byte_s", MIXED_RATIO, "the same decoding batches with and without a prefill"),
    "decode_flop_s": Tie("flop_s", DECODE_RATIO, "batches from 1 to 128 decoding at a short context"),
    "attention_flop_s": Tie("flop_s", 1, "the same prefill after no context and after 8,192 tokens or more"),
}
_NAMES = ("weight_byte_s", *TIES)
# Decoding's arithmetic can hide wholly behind reading the weights. Any other zero means that the rows disagree.
_NEVER_FREE = [index for index, name in enumerate(_NAMES) if name != "decode_flop_s"]


class PassFit(NamedTuple):
    rates: dict[str, float]
    tied: list[str]  # the rates that the rows could not fix


def fit_passes(passes: MeasuredPasses, served: Served) -> PassFit:
    """Starts with every rate tied, and frees each one that the rows can tell from the rest."""
    work = np.column_stack([served.work(passes, name) for name in _NAMES])
    weights = _weights(passes)
    free = [_NAMES[0]]
    values = _solve(work, passes.seconds, weights, free)
    for name in TIES:
        wider = [*free, name]
        shares = work @ _basis(wider) / passes.seconds[:, None]
        # Once a rate is free, what is left to its parent may be just like another's work.
        distinct = np.linalg.matrix_rank(shares / np.maximum(shares.max(axis=0), 1e-300), 1e-6) == len(wider)
        if distinct and _lever(shares[:, -1] * values[_NAMES.index(name)], shares[:, :-1]) >= _LEAST_LEVER:
            trial = _solve(work, passes.seconds, weights, wider)
            if trial[_NEVER_FREE].min() > 0:
                free, values = wider, trial
    rates = dict(zip(_NAMES, values.tolist(), strict=True))
    return PassFit(rates, [name for name in TIES if name not in free])


def held_out_errors(passes: MeasuredPasses, served: Served) -> Floats:
    """Each pass's error under a fit that did not see it, nor any repeat of it."""
    shape_of = passes.shapes()
    fold_of = np.random.default_rng(0).permutation(shape_of.max() + 1)[shape_of] % _FOLDS
    errors = np.empty(len(passes))
    for fold in np.unique(fold_of):
        held = fold_of == fold
        errors[held] = passes[held].errors(served.cost(fit_passes(passes[~held], served).rates))
    return errors


def _weights(passes: MeasuredPasses) -> Floats:
    """How much each row counts, so that the fit follows a server's work and not the profiler's grid.

    MeasuredPasses that only decode get half of the weight. The rest share the other half by their tokens, because a
    server prefills most tokens in large chunks, and a small chunk hides behind the reading of the weights.
    """
    weights = np.where(passes.prefills, passes.new_tokens, 1.0)
    for kind in (passes.prefills, ~passes.prefills):
        weights[kind] /= weights[kind].sum()
    return weights


def _basis(free: list[str]) -> Floats:
    """The matrix that turns the `free` rates into all of them."""
    rows = dict(zip(free, np.eye(len(free)), strict=True))
    for name, tie in TIES.items():
        rows.setdefault(name, rows[tie.parent] * tie.ratio)
    return np.array([rows[name] for name in _NAMES])


def _lever(shares: Floats, others: Floats) -> float:
    """The largest part of `shares` that no sum of the `others` explains."""
    others = others / others.max(axis=0)
    return float(np.abs(shares - others @ np.linalg.lstsq(others, shares)[0]).max())


def _solve(work: Floats, seconds: Floats, weights: Floats, free: list[str]) -> Floats:
    """The non-negative rates with the least loss on log time."""
    basis = _basis(free)
    shares = work @ basis / seconds[:, None]  # of each pass's measured time, for a unit of each free rate

    def errors(values: Floats) -> Floats:
        return np.log(np.maximum(shares @ values, 1e-6))

    start = 1 / (len(free) * shares.mean(axis=0))  # each rate takes an equal part of the time
    loss = HuberLoss(_OUTLIER, weights)
    return np.asarray(basis @ fit_robustly(errors, lambda _, logs: shares / np.exp(logs)[:, None], start, loss)[0])
