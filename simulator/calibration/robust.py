"""The one fitter of passes, of streams' timelines and of logs: least Huber loss, with values bounded below."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from simulator.request import Floats

_REWEIGHTINGS = 30  # of one linear fit
_HALVINGS = 4  # of a step that does not lower the loss


class HuberLoss(NamedTuple):
    """An error beyond `tolerance` counts in proportion, and not by its square, so that an outlier pulls little."""

    tolerance: float
    weights: Floats | float = 1.0  # of the rows

    def of(self, errors: Floats) -> float:
        within = np.minimum(np.abs(errors), self.tolerance)
        return float(np.sum(self.weights * within * (np.abs(errors) - within / 2)))

    def row_scales(self, errors: Floats) -> Floats:
        """With rows multiplied by these, least squares pulls as this loss does at those errors."""
        return np.asarray(np.sqrt(self.weights * self.tolerance / np.maximum(np.abs(errors), self.tolerance)))


def fit_robustly(
    errors_at: Callable[[Floats], Floats],
    slopes_at: Callable[[Floats, Floats], Floats],
    start: Floats,
    loss: HuberLoss,
    lowest: Floats | float = 0.0,
    precision: float = 1e-10,
    most_steps: int = 100,
) -> tuple[Floats, Floats]:
    """The values with the least loss, by steps of Gauss and Newton, and the errors' slopes at the last step.

    `slopes_at` takes the values and their errors, and gives a column for each value. The fit ends at a step that
    gains less than `precision` of the loss.
    """
    values, errors = start, errors_at(start)
    for _ in range(most_steps):
        slopes, before = slopes_at(values, errors), loss.of(errors)
        step = fit_linear(slopes, slopes @ values - errors, values, loss, lowest, precision) - values
        for trial in (values + step / 2**halvings for halvings in range(_HALVINGS + 1)):
            if loss.of(trial_errors := errors_at(trial)) < before:
                values, errors = trial, trial_errors
                break
        if before - loss.of(errors) <= precision * before:
            break
    return values, slopes


def fit_linear(
    slopes: Floats, aims: Floats, values: Floats, loss: HuberLoss, lowest: Floats | float, precision: float
) -> Floats:
    """The values that bring `slopes @ values` nearest to `aims`, by reweighted least squares."""
    moving = slopes.any(axis=0)  # a value that moves no error stays as it is
    values, lowest = values.copy(), np.broadcast_to(lowest, len(values))[moving]
    for _ in range(_REWEIGHTINGS):
        errors = slopes @ values - aims
        rows = loss.row_scales(errors)
        design = slopes[:, moving] * rows[:, None]
        norms = np.linalg.norm(design, axis=0)
        values[moving] = lsq_linear(design / norms, aims * rows, (lowest * norms, np.inf), method="bvls").x / norms
        if loss.of(errors) - loss.of(slopes @ values - aims) <= precision / 10 * loss.of(errors):
            break
    return values


def standard_errors(slopes: Floats, noise: float) -> Floats:
    """Of each value, if each error has the standard deviation `noise`. That of one which no row fixes is vast."""
    norms = np.maximum(np.linalg.norm(slopes, axis=0), 1e-30)
    design = slopes / norms
    return np.asarray(noise * np.sqrt(np.diag(np.linalg.inv(design.T @ design + 1e-12 * np.eye(len(norms))))) / norms)
