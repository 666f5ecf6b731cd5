"""Fits some of the constants of simulator/hardware/fitted.toml, with the others as they stand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from simulator.hardware import engines
from simulator.request import Floats

Constants = dict[str, dict[str, Any]]
# By table and name: where a constant starts, and the least and the most that would make physical sense.
Ranges = Mapping[tuple[str, str], tuple[float, float, float]]


def merged(*layers: Constants) -> Constants:
    """Later ones win."""
    tables = dict.fromkeys(table for layer in layers for table in layer)
    return {table: {key: value for layer in layers for key, value in layer.get(table, {}).items()} for table in tables}


def using(constants: Constants) -> AbstractContextManager[Any]:
    whole = merged(engines.fitted(), constants)
    return mock.patch.object(engines, "fitted", lambda: whole)  # noqa: PT008 - a Mock would record every call


def fit(ranges: Ranges, residuals: Callable[[], Floats], pull: float) -> Constants:
    """The `pull` towards the start holds a constant that the measurements do not fix."""
    start, low, high = np.log(list(ranges.values())).T

    def tables(logs: Floats, digits: int = 17) -> Constants:
        values = zip(ranges, np.exp(logs), strict=True)
        return merged(*({table: {name: float(f"{value:.{digits}g}")}} for (table, name), value in values))

    def pulled(logs: Floats) -> Floats:
        with using(tables(logs)):
            return np.r_[residuals(), pull * (logs - start)]

    return tables(least_squares(pulled, start, bounds=(low, high), ftol=1e-4).x, digits=3)


def forgiving(errors: Floats, outlier: float | Floats) -> Floats:
    """Residuals for Cauchy's loss: an error beyond `outlier` counts less and less."""
    return np.sign(errors) * outlier * np.sqrt(np.log1p((errors / outlier) ** 2))


def each_left_out(
    rows: pd.DataFrame, column: str, fit_to: Callable[[pd.DataFrame], Constants]
) -> Iterator[pd.DataFrame]:
    """Each group of rows, while the constants are those fitted to all the others."""
    for value, group in rows.groupby(column):
        with using(fit_to(rows[rows[column] != value])):
            yield group


def spread(errors: pd.Series) -> str:
    """The median and the 90th percentile of their sizes."""
    return "{:.0%}, {:.0%}".format(*errors.abs().quantile([0.5, 0.9])) if errors.notna().any() else ""
