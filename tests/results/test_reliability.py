"""The bound on misses, the tails and the runs of misses, against theory and against plain loops over requests.csv."""

from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import stats

import simulator
from simulator.results.reliability import reliability_figures
from simulator.results.table import Table
from tests.builders import TARGET, crowded, replay, scenario
from tests.experiments.lab import small

CLOCKWORK = {"server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1}, "server.draft": "none"}


def plainly(requests):
    def runs(rows):
        return [len(list(run)) for missed, run in groupby(rows["outcome"] != "on_time") if missed]

    def tail(name):
        times_s = requests[name].where(requests["latency_s"].notna(), 1e300)
        found = np.percentile(times_s, [50, 90, 99, 99.9])
        return pytest.approx([time_s if time_s < 1e200 else None for time_s in found], abs=1e-8)

    bursts = {
        "count": len(runs(requests)),
        "mean_length": pytest.approx(np.mean(runs(requests) or [0])),
        "longest": max(runs(requests), default=0),
        "longest_for_a_user": max((size for _, own in requests.groupby("user") for size in runs(own)), default=0),
    }
    limits = {name: (requests["missed"] == name).sum() for name in ("deadline", "ttft", "tpot", "itl")}
    return (requests["outcome"] != "on_time").mean(), tail("latency_s"), tail("ttft_s"), bursts, limits


@settings(max_examples=10)
@given(crowded(["balance", "edf-sd"]))
def test_the_figures_equal_those_worked_out_plainly_from_requests_csv(tmp_path_factory, overrides):
    result, folder = simulator.run(scenario(overrides)), tmp_path_factory.mktemp("run")
    simulator.save(result, folder, report=False)
    if len(requests := pd.read_csv(folder / "requests.csv")[result.summary["warmup_requests"] :]):
        own = result.summary["reliability"]
        tails = (list(own[name].values()) for name in ("latency_s", "ttft_s"))
        assert (own["miss_share"]["mean"], *tails, own["bursts"], own["by_limit"]) == plainly(requests)
        assert 0 <= own["miss_share"]["low"] <= own["miss_share"]["mean"] <= own["miss_share"]["high"] <= 1


def test_one_users_misses_do_not_run_on_into_the_nexts_and_each_has_its_limit(tmp_path):
    fates = zip("ababab", [9, 0.01, 0.01, 0.01, 0.01, 9], ["calm"] * 5 + ["hasty"], strict=True)
    rows = [(second, 5, 2, deadline_s, user, kind) for second, (user, deadline_s, kind) in enumerate(fates)]
    classes = {"workload.classes": [{"name": "calm"}, {"name": "hasty", "tpot_limit_s": 0.05}]}
    columns = "arrival_s,input_tokens,output_tokens,deadline_s,user,class"
    found = replay(tmp_path, rows, CLOCKWORK | classes, "fcfs-ad", columns).summary["reliability"]
    assert found["bursts"] == {"count": 1, "mean_length": 5, "longest": 5, "longest_for_a_user": 3}
    assert found["by_limit"] == {"deadline": 4, "ttft": 0, "tpot": 1, "itl": 0}


def md1_quantile(share, load):
    """Of the time in the system, in service times, by Erlang's formula for the wait."""
    from scipy.optimize import brentq
    from scipy.special import factorial

    def waited(time):
        k = np.arange(int(time) + 1)
        return (1 - load) * np.sum((load * (k - time)) ** k / factorial(k) * np.exp(-load * (k - time)))

    return 1 + brentq(lambda time: waited(time) - share, 0, 12)


def md1(arrivals, deadline_s=None, seed=0):
    users = {"input_tokens": 1, "output_tokens": 1, "deadline_s": deadline_s}
    server = {"server.max_sequences": 1, "server.on_deadline": "finish"}
    return scenario(CLOCKWORK | server | {"workload": {"arrivals": arrivals, "classes": [users]}, "seed": seed})


@pytest.mark.slow
def test_the_tail_of_the_md1_queue_is_erlangs():
    tail = simulator.run(md1({"rate_per_s": 5, "duration_s": 16_000}), "fcfs-ad").summary["reliability"]["latency_s"]
    expected = [0.1 * md1_quantile(share, 0.5) for share in (0.9, 0.99, 0.999)]
    assert [tail["p90"], tail["p99"], tail["p999"]] == pytest.approx(expected, rel=0.06)


def bursty_queue(rng, size):
    """Times in a queue at half load whose gaps have a coefficient of variation of 3, by Lindley's recursion."""
    work = rng.exponential(1, size)
    net = np.r_[0, work[:-1] - rng.gamma(1 / 9, 18, size - 1)].cumsum()
    return net - np.minimum.accumulate(net) + work


def bound(times_s, deadline_s):
    columns = dict.fromkeys(("elapsed_s", "latency_s", "ttft_s"), times_s) | {"user": np.arange(len(times_s))}
    columns |= {"missed": np.where(times_s > deadline_s, 0, -1), "deadline_s": deadline_s + 0 * times_s}
    return reliability_figures(Table(columns, {"missed": ("deadline",)}))["miss_share"]


@pytest.mark.parametrize("share", [0.3, 0.05, 0.005])
def test_the_bound_covers_the_long_run_share_of_a_bursty_queue(share):
    """At the rarest share, most runs see no miss at all."""
    rng = np.random.default_rng(0)
    deadline_s = np.quantile(bursty_queue(rng, 500_000), 1 - share)
    bounds = [bound(bursty_queue(rng, 1500), deadline_s) for _ in range(150)]
    assert np.mean([each["low"] <= share <= each["high"] for each in bounds]) >= 0.9


@pytest.mark.slow
def test_so_does_that_of_a_bursty_scenario():
    runs = (md1({"rate_per_s": 5, "duration_s": 100, "gap_cv": 3}, 2, seed) for seed in range(80))
    bounds = [simulator.run(each, "fcfs-ad").summary["reliability"]["miss_share"] for each in runs]
    share = np.mean([each["mean"] for each in bounds])
    assert 0.01 < share < 0.2
    assert np.mean([each["low"] <= share <= each["high"] for each in bounds]) >= 0.9


@pytest.mark.parametrize("share", [0, 0.1])
def test_the_bound_on_independent_misses_is_not_much_wider_than_the_binomials(share):
    rng, widths = np.random.default_rng(0), []
    for _ in range(30):
        found = bound(rng.random(1000), 1 - share)
        exact = stats.binomtest(round(found["mean"] * 1000), 1000).proportion_ci()
        widths.append((found["high"] - found["low"]) / (exact.high - exact.low))
    assert min(widths) > 0.9
    assert np.median(widths) < 2.5


def test_a_study_has_no_mean_of_a_tail_that_is_endless_on_some_seed():
    tight = small(
        {
            "workload.arrivals.duration_s": 1,
            "workload.classes.0.deadline_s": {"dist": "uniform", "low": 0.001, "high": 3},
            "server.on_deadline": "abort",
        }
    )
    study = simulator.compare(tight, ["fcfs-ad"], seeds=8, jobs=1)
    means, name = study.means.set_index("metric"), "reliability.latency_s.p999"
    assert 0 < study.runs[name].count() < 8
    assert np.isnan(means.loc[name, "mean"])
    assert means.loc["reliability.bursts.count", "mean"] == study.runs["reliability.bursts.count"].mean()
