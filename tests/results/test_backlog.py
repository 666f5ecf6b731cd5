"""The backlog, of a queue that serves 10 requests a second."""

import numpy as np
import pandas as pd
import pytest

import simulator
from simulator.report.run.findings import finding
from simulator.results.backlog import backlog_figures
from simulator.results.table import Table
from tests.experiments.lab import queue


def run(arrival_s):
    patient = queue({"workload.classes.default.deadline_s": 100})
    return simulator.run(patient, requests=pd.DataFrame({"arrival_s": arrival_s}))


def test_an_overload_is_told_though_every_request_was_on_time():
    result = run(np.arange(301) / 15)
    assert result.summary["backlog"] == pytest.approx({"at_end": 100, "growth_per_s": 5}, rel=0.01)
    assert "were on time. The backlog was still growing at the end, by 5 requests a second" in finding(result)


@pytest.mark.parametrize(
    "arrival_s",
    [np.arange(100) / 9, [*np.arange(150) / 15, *(10 + np.arange(1, 4))], [0] * 50, [*np.arange(6) / 50]],
    ids=["borne", "draining again", "all at once", "a handful"],
)
def test_a_backlog_that_is_not_growing_at_the_end_is_not_told(arrival_s):
    assert "backlog" not in finding(run(arrival_s))


@pytest.mark.parametrize(("load", "least", "most"), [(0.9, 0, 0.03), (1.15, 0.9, 1)])
def test_chance_seldom_passes_for_growth_and_seldom_hides_it(load, least, most):
    random, zeros, growing = np.random.default_rng(0), np.zeros(2000), []
    for _ in range(100):
        arrival_s, service_s = np.cumsum(random.exponential(1 / load, 2000)), random.exponential(1, 2000)
        end_s = service_s.cumsum() + np.maximum.accumulate(arrival_s - service_s.cumsum() + service_s)  # Lindley
        table = Table({"arrival_s": arrival_s, "elapsed_s": end_s - arrival_s, "turn": zeros, "attempt": zeros})
        growing.append(backlog_figures(table)["growth_per_s"] > 0)
    assert least <= np.mean(growing) <= most


def test_goodput_is_over_the_time_of_sending_or_of_draining_whichever_is_longer():
    assert run(np.arange(1, 61) / 12).summary["goodput_per_s"] == pytest.approx(12)
    assert run([0] * 30).summary["goodput_per_s"] == pytest.approx(10)
