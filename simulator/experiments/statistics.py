"""Means over independent runs, with their intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simulator.request import Floats


class Interval(NamedTuple):
    mean: float
    low: float | None  # None where one value cannot give an interval
    high: float | None


def mean_interval(values: Sequence[float]) -> Interval:
    """The mean and its 95% Student's t interval."""
    mean, low, high = map(float, mean_intervals(np.array(values, dtype=float)))
    return Interval(mean, None, None) if len(values) < 2 else Interval(mean, low, high)


def mean_intervals(values: Floats) -> tuple[Floats, Floats, Floats]:
    """The means along the last axis, and the ends of their 95% Student's t intervals. NaN is a missing value."""
    from scipy.special import stdtrit

    count = np.sum(~np.isnan(values), axis=-1)
    # Measured from the least value, so that equal values give exactly that mean and no width.
    least = np.fmin.reduce(values, axis=-1)
    above = values - least[..., None]
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = np.nansum(above, axis=-1) / count
        variance = np.nansum((above - offset[..., None]) ** 2, axis=-1) / (count - 1)
        half = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
    mean = least + offset
    return mean, mean - half, mean + half


def share_intervals(shares: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """The ends of Clopper and Pearson's 95% intervals, for shares seen in that many independent trials."""
    from scipy.special import betaincinv

    hits, misses = shares * trials, (1 - shares) * trials
    low, high = betaincinv(hits, misses + 1, 0.025), betaincinv(hits + 1, misses, 0.975)
    return np.where(hits == 0, 0, low), np.where(misses == 0, 1, high)
