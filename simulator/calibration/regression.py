"""Fits the cost model to measured spans of passes. A span's time is a sum of amounts of work, each times a rate."""

from typing import NamedTuple

import numpy as np

from simulator.calibration.robust import HuberLoss, fit_linear, standard_errors
from simulator.calibration.served import RATES, Served
from simulator.calibration.timeline import Spans
from simulator.request import Floats

# Where the time of a pass may bend, by its new tokens.
_KNOTS = sorted({*(2**power for power in range(1, 14)), *(3 * 2**power for power in range(13))})
_JITTER_S, _SPREAD = 0.0015, 0.03  # a span's expected noise: that of reading a token, and a share of its length
_OUTLIER = 3  # in standard deviations; beyond it an error counts in proportion, and not by its square
_ROUNDS = 3  # of fitting, and then estimating the noise afresh
_NEEDED = 2.5  # standard errors that an optional term must stand from zero
_LEAST_NOISE = 0.05  # of the expected, so that a server with no noise is not fitted to its last digit
_MOST_MIXED = 4  # times the usual rate; more is a sign of misplaced prompts, and not of dearer context
_ALWAYS = ("layer_s", "weight_byte_s", "flop_s", "decode_flop_s", "attention_flop_s", "kv_byte_s", "request_s")
_LIKE = {"attention_flop_s": "flop_s", "kv_byte_s": "weight_byte_s"}


class SpanFit(NamedTuple):
    rates: dict[str, float]  # those of `RATES`, and the host's request_s and prompt_token_s
    curve: dict[int, float]  # by a pass's new tokens, the seconds that the rates leave unexplained
    unsure: list[str]  # the rates that the spans do not fix
    median_error: float


def fit_spans(spans: Spans, served: Served) -> SpanFit:
    """Starts with every term, and drops the optional ones that the spans do not need, the least needed first."""
    columns = _columns(spans, served)
    columns = {name: column for name, column in columns.items() if column.any()}
    predicted = spans.seconds
    while True:
        values, errors, predicted = _solve(columns, spans.seconds, predicted)
        optional = {name: abs(values[name]) / errors[name] for name in columns if name not in _ALWAYS}
        if values.get("mixed_kv_byte_s", 0) > _MOST_MIXED * values.get("kv_byte_s", 0):
            optional["mixed_kv_byte_s"] = 0
        if min(optional.values(), default=_NEEDED) >= _NEEDED:
            break
        del columns[min(optional, key=optional.__getitem__)]

    # Short prompts say little of context, and a wild rate would ruin long ones. Such a rate follows its like.
    tied = {}
    for rate, like in _LIKE.items():
        if rate in values and max(values[rate], abs(values[rate] - values[like])) < 2 * errors[rate]:
            columns[like], tied[rate] = columns[like] + columns.pop(rate), like
    if tied:
        values, errors, predicted = _solve(columns, spans.seconds, predicted)

    rates = {name: values.get(tied.get(name, name), 0.0) for name in (*RATES, "request_s", "prompt_token_s")}
    rates |= {"layer_s": values["layer_s"]} if "layer_s" in values else {}
    rates["mixed_kv_byte_s"] = max(rates["kv_byte_s"] + rates["mixed_kv_byte_s"], 0)
    slopes = {name: value for name, value in values.items() if isinstance(name, int)}
    curve = {at: sum(slope * (min(at, knot) - 1) for knot, slope in slopes.items()) for at in (1, *slopes) if slopes}
    unsure = [name for name in RATES if name not in values or abs(values[name]) < 2 * errors[name]]
    return SpanFit(rates, curve, unsure, float(np.median(np.abs(predicted / spans.seconds - 1))))


def _columns(spans: Spans, served: Served) -> dict[str | int, Floats]:
    """By rate, or by knot of the curve, each span's amount of that work."""
    rates = (*RATES, "layer_s") if served.model.count("experts") else RATES  # or else it is just like the weights
    columns: dict[str | int, Floats] = {name: spans.total(served.work(spans.passes, name)) for name in rates}
    # So that the rate of a pass that also prefills is a difference from the other, which may be dropped.
    columns["kv_byte_s"] = columns["kv_byte_s"] + columns["mixed_kv_byte_s"]
    columns["request_s"], columns["prompt_token_s"] = np.sign(spans.opening_tokens), spans.opening_tokens
    tokens = spans.passes.new_tokens
    for knot in _KNOTS:
        if knot <= 0.6 * tokens.max():  # the largest passes must fix the slope that is extended past them
            columns[knot] = spans.total(np.minimum(tokens, knot) - 1)
    return columns


def _solve(
    columns: dict[str | int, Floats], seconds: Floats, predicted: Floats
) -> tuple[dict[str | int, float], dict[str | int, float], Floats]:
    """Each term's value and standard error, and the spans' times.

    Weights come from predicted times. Measured ones would favour the spans that happened to be quick.
    """
    work = np.column_stack(list(columns.values()))
    signed = np.array([isinstance(name, int) or name == "mixed_kv_byte_s" for name in columns])
    values, lowest = np.zeros(len(columns)), np.where(signed, -np.inf, 0)
    for _ in range(_ROUNDS):
        expected_s = np.hypot(_JITTER_S, _SPREAD * predicted)
        slopes, aims = work / expected_s[:, None], seconds / expected_s
        noise = max(1.5 * float(np.median(np.abs(seconds - predicted) / expected_s)), _LEAST_NOISE)  # as a normal's
        loss = HuberLoss(_OUTLIER * noise)
        values = fit_linear(slopes, aims, values, loss, lowest, precision=1e-3)
        predicted = np.maximum(work @ values, seconds / 10)
    misses = (seconds - predicted) / expected_s
    rows = loss.row_scales(misses)
    # The expected noise counts as three more spans, since a few spans can be fitted exactly.
    noise = np.sqrt((np.sum((misses * rows) ** 2) + 3) / (max(len(seconds) - len(columns), 0) + 3))
    errors = standard_errors(slopes * rows[:, None], noise)
    return dict(zip(columns, values.tolist(), strict=True)), dict(zip(columns, errors.tolist(), strict=True)), predicted
