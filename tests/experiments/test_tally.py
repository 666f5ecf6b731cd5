import numpy as np
import pytest
from scipy import stats

from simulator.experiments.run_spec import RunOutput
from simulator.experiments.studies.tally import Tally, more_is_better

FAILED = RunOutput(error="planted")


def tally(metric, **policies):
    outcomes = [FAILED if value is None else RunOutput({metric: value}) for own in policies.values() for value in own]
    return Tally.of(outcomes, list(policies), len(outcomes) // len(policies))


def ends(figures):
    return figures["low"], figures["high"]


def test_intervals_hold_the_true_mean_95_times_in_100():
    values = np.random.default_rng(1).normal(3, 2, (4000, 1, 1, 4))
    means = Tally(["a"], ["latency_s.mean"], values, np.ones((4000, 1, 4), bool)).means
    assert np.mean((means[..., 1] <= 3) & (means[..., 2] >= 3)) == pytest.approx(0.95, abs=0.012)


def test_a_failed_run_drops_out_of_its_mean_and_takes_its_partner_out_of_the_difference():
    figures = tally("span_s", a=[1, None, 4, 9], b=[2, 50, 6, 13]).figures
    assert figures(0, 0, "span_s")["runs"] == 3
    assert ends(figures(0, 0, "span_s")) == pytest.approx(stats.ttest_1samp([1, 4, 9], 0).confidence_interval())
    paired = stats.ttest_rel([2, 6, 13], [1, 4, 9]).confidence_interval()
    assert ends(figures(0, 1, "span_s")["difference"]) == pytest.approx(paired)


def test_a_shares_interval_stays_between_0_and_1():
    assert ends(tally("on_time_share", a=[0.1, 0.9]).figures(0, 0, "on_time_share")) == (0, 1)
    assert ends(tally("by_class.share.requests", a=[5, 6]).figures(0, 0, "by_class.share.requests"))[1] > 6


@pytest.mark.parametrize(
    ("b", "best", "verdict"),
    [
        ([0.21, 0.511, 0.81], "b", "clear"),  # far inside each other's intervals, but ahead on every seed
        ([0.1, 0.6, 0.9], "b", "unclear"),
        ([0.2, 0.5, 0.8], "a", "tie"),
    ],
)
def test_a_lead_is_judged_seed_by_seed(b, best, verdict):
    lead = tally("on_time_share", a=[0.2, 0.5, 0.8], b=b).lead(0, "on_time_share")
    assert (lead["policy"], lead["verdict"]) == (best, verdict)


def test_a_lead_is_clear_only_against_every_other_policy():
    lead = tally("latency_s.p99", a=[2, 2.1, 2.2], b=[1, 1.11, 1.2], c=[0.5, 9, 2]).lead(0, "latency_s.p99")
    assert (lead["policy"], lead["margin"]["over"], lead["verdict"], lead["close"]) == ("b", "a", "unclear", ["c"])


def test_which_way_is_better():
    higher = "on_time_share", "outcomes.on_time", "by_class.a.on_time_share", "slack_s.p1", "fairness.jain_index"
    lower = "energy.joules_per_on_time_request", "latency_s.p99", "episodes.count", "miss_causes.radio"
    assert [more_is_better(metric) for metric in higher + lower] == [True] * len(higher) + [False] * len(lower)


def shares(requests, **policies):
    runs = [RunOutput({"requests": requests, "on_time_share": share}) for own in policies.values() for share in own]
    for seed, run in enumerate(runs):
        run.metrics["span_s"] = seed  # something is random
    return Tally.of(runs, list(policies), len(runs) // len(policies))


@pytest.mark.parametrize("hits", [0, 10, 20])
def test_seeds_that_agree_get_the_exact_binomial_interval(hits):
    found = shares(20, a=[hits / 20] * 3).figures(0, 0, "on_time_share")
    assert ends(found) == pytest.approx(stats.binomtest(3 * hits, 60).proportion_ci())


def test_two_policies_with_no_miss_may_differ_by_as_much_as_either_may_miss():
    most = 1 - 0.025 ** (1 / 300)
    assert ends(shares(100, a=[1] * 3, b=[1] * 3).figures(0, 1, "on_time_share")["difference"]) == pytest.approx(
        (-most, most)
    )


def test_the_interval_of_a_share_with_rare_misses_holds_it():
    misses = np.random.default_rng(1).binomial(200, 0.001, (400, 5))
    found = shares(200, **{str(place): 1 - own / 200 for place, own in enumerate(misses)}).means[0, :, 1]
    assert np.mean((found[:, 1] <= 0.999) & (found[:, 2] >= 0.999)) >= 0.95


def test_seeds_with_no_miss_bound_the_share_by_the_independent_trials_that_they_are_worth():
    outputs = [
        RunOutput({"on_time_share": 1, "requests": 1000 + seed, "reliability.effective_requests": 50})
        for seed in range(4)
    ]
    figures = Tally.of(outputs, ["a"], 4).figures(0, 0, "on_time_share")
    assert ends(figures) == pytest.approx(stats.binomtest(200, 200).proportion_ci())
