"""The fitter, against answers that are known."""

import numpy as np
import pytest

from simulator.calibration.robust import HuberLoss, fit_robustly, standard_errors


def fit_line(slopes, aims, loss, lowest=0.0):
    return fit_robustly(
        lambda values: slopes @ values - aims, lambda *_: slopes, np.ones(slopes.shape[1]), loss, lowest
    )[0]


def test_an_outlier_pulls_no_harder_than_an_error_at_the_tolerance():
    """At the least loss, nine errors of x balance one of 0.9."""
    for outlier in (7, 7000):
        assert fit_line(np.ones((10, 1)), np.r_[9 * [5], outlier], HuberLoss(0.9)) == pytest.approx([5.1], rel=1e-5)


def test_weights_and_bounds_hold_and_a_value_that_moves_nothing_stays():
    slopes, aims = np.array([[1.0, 0, 0], [1, 0, 0], [0, 1, 0]]), np.array([1.0, 5, -2])
    loss = HuberLoss(100, np.array([3, 1, 1]))
    assert fit_line(slopes, aims, loss) == pytest.approx([2, 0, 1])
    assert fit_line(slopes, aims, loss, -np.inf) == pytest.approx([2, -2, 1])


def test_a_step_that_overshoots_is_shortened():
    """From 3 away, Newton's full steps on an arctangent grow without end."""
    found, _ = fit_robustly(
        lambda x: np.arctan(x - 20), lambda x, _: 1 / (1 + (x[:, None] - 20) ** 2), np.array([23.0]), HuberLoss(9)
    )
    assert found == pytest.approx([20])


def test_the_standard_error_of_a_mean():
    assert standard_errors(np.ones((25, 1)), noise=2) == pytest.approx([0.4])
