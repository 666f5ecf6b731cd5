"""`paper`: its users, its points and gains, and its files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simulator import Batch, Plan, paper
from simulator.experiments.paper.figures import _gain
from simulator.experiments.paper.settings import EXPERIMENTS, Parameters, UserRanges, draw_trials
from tests.policies.balance.literal import Literal
from tests.policies.balance.problems import problem, user


def crowds(seed, trials):
    return draw_trials(seed, trials, Parameters())


def test_users_are_uniform_over_their_ranges_and_shared_between_points():
    drawn = crowds(seed=1, trials=40)
    users = pd.DataFrame([vars(user) for crowd in drawn for user in crowd.users(UserRanges(70, 2, 12, 10, 5))])
    names = ["input_tokens", "output_tokens", "acceptance", "deadline_s", "upload_s", "download_s"]
    inputs, outputs, acceptance, deadline_s, upload_s, download_s = users[names].to_numpy().T
    assert (set(inputs), set(outputs)) == (set(range(1, 11)), set(range(1, 6)))
    assert stats.kstest(acceptance, stats.uniform(0.6, 0.2).cdf).pvalue > 0.01
    assert stats.kstest(deadline_s, stats.uniform(2, 10).cdf).pvalue > 0.01
    # The downlink has twice the bandwidth, and 21 dB more power.
    assert (download_s / outputs > 0).all()
    assert (download_s / outputs < upload_s / inputs / 2).all()
    assert (
        drawn[0].users(UserRanges(users=20))
        == drawn[0].users(UserRanges(users=70))[:20]
        != drawn[1].users(UserRanges(users=20))
    )


def test_figure_1_has_the_papers_memory_and_the_literal_latency():
    result = paper(1, trials=5)
    assert result.gains["percent"][1:].tolist() == pytest.approx([18.0, 18.3, 18.6], abs=0.06)
    points = result.figures["1"].data.set_index(["quantity", "policy", "output_tokens"])["mean"]
    for mode in ("ad", "sd"):
        slows = [Literal(problem([user(500, 600, acceptance=crowd.acceptance[0])])) for crowd in crowds(1, 5)]
        latency_s = np.mean([slow.finish_s(mode, (0,), 1) for slow in slows])
        assert points["latency_s", f"{mode}-only", 600] == pytest.approx(latency_s)


def test_the_pass_times_can_be_replaced():
    times = {"seconds_per_flop": 1e-30, "seconds_per_pass": 0.01, "draft_seconds_per_pass": 0.002}
    points = (
        paper(1, trials=2, settings=times).figures["1"].data.set_index(["quantity", "policy", "output_tokens"])["mean"]
    )
    rounds = np.mean([np.ceil(200 / (1 + crowd.acceptance[0])) for crowd in crowds(1, 2)])
    assert points["latency_s", "ad-only", 200] == pytest.approx(200 * 0.01)
    assert points["latency_s", "sd-only", 200] == pytest.approx(0.01 + rounds * 0.012)


def test_a_longer_draft_that_is_always_accepted_takes_fewer_and_longer_rounds():
    times = {"seconds_per_flop": 1e-30, "seconds_per_pass": 0.01, "draft_seconds_per_pass": 0.002}
    settings = times | {"draft_tokens": 3, "least_acceptance": 1, "most_acceptance": 1}
    points = paper(1, trials=2, settings=settings).figures["1"].data.set_index(["quantity", "policy", "output_tokens"])
    assert points["mean"]["latency_s", "sd-only", 200] == pytest.approx(0.01 + 200 / 4 * (0.01 + 3 * 0.002))


def test_every_snapshot_has_the_parameters_that_were_set():
    def seen(settings):
        class Watcher:
            def plan(self, problem):
                problems.append(problem)
                return Plan([])

        problems = []
        paper("4b", [Watcher], trials=2, settings={"users": 90} | settings)
        return problems

    usual = seen({})
    changed = seen({"draft_tokens": 4, "memory_bytes": 4e10, "radio.uplink.bandwidth_hz": 5e5, "most_output_tokens": 7})
    assert {(len(one.users), one.draft_tokens, one.machine.memory_bytes) for one in changed} == {(90, 4, 4e10)}
    assert {user.output_tokens for user in changed[0].users} == set(range(1, 8))
    assert changed[0].users[0].upload_s == pytest.approx(2 * usual[0].users[0].upload_s)


@pytest.mark.slow
def test_points_and_gains_are_those_of_the_literal_version():
    result = paper("6", ["ad-only", "sd-only"], trials=3, seed=4)
    points = result.figures["6"].data.set_index(["sharing", "policy", "users"])
    gains = result.gains.set_index("sharing")

    def share(sharing, mode, size, crowd):
        users = [
            user(u.input_tokens, u.output_tokens, u.deadline_s, u.acceptance, u.upload_s, u.download_s)
            for u in crowd.users(UserRanges(size))
        ]
        slow = Literal(problem(users, sharing=sharing))
        return len(slow.largest(mode, slow.everyone, 1, slow.room(mode == "sd"))) / size

    for sharing in ("ideal", "time-slice"):
        ad, sd = (
            np.array([[share(sharing, mode, size, crowd) for crowd in crowds(4, 3)] for size in range(10, 17)])
            for mode in ("ad", "sd")
        )
        assert points.loc[sharing].loc["sd-only", "served_share"].tolist() == pytest.approx(sd.mean(axis=1))
        highs = ad.mean(axis=1) + 4.303 * stats.sem(ad, axis=1)  # Student's t, for 2 degrees of freedom
        assert points.loc[sharing].loc["ad-only", "high"].tolist() == pytest.approx(highs, abs=1e-4)
        assert gains.loc[sharing, ["policy", "over"]].tolist() == ["sd-only", "ad-only"]
        assert gains.loc[sharing, "percent"] == pytest.approx(100 * (sd.mean() / ad.mean() - 1))
        assert gains.loc[sharing, "points"] == pytest.approx(100 * (sd.mean() - ad.mean()))


def test_a_gains_interval_covers_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    others = rng.normal(0.5, 0.08, (600, 20))
    intervals = [_gain(other + rng.normal(0.1, 0.03, 20), other)[1:] for other in others]
    assert np.mean([low < 20 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.025)


@pytest.mark.slow
def test_the_command_writes_a_figure_its_points_and_the_gains(cli):
    grids = "--set", "compute_shares=[0,0.5,1]", "--set", "memory_shares=[0,0.5,1]"
    output = cli("paper", "Fig. 6", "--trials", 2, *grids, "--out", "out")
    assert output.code == 0
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["fig6.data.csv", "fig6.pdf", "gains.csv"]
    assert Path("out/fig6.pdf").read_bytes().startswith(b"%PDF")
    points = pd.read_csv("out/fig6.data.csv").pivot(index=["sharing", "users"], columns="policy")["served_share"]
    assert points.shape == (21, 4)
    assert (points["balance"] <= points["exact"]).all()
    assert (points[["balance", "two-ad"]].max(axis=1) <= points["balance-plus"]).all()
    reported = pd.read_csv("out/gains.csv").dropna(subset="reported_percent")
    assert reported[["sharing", "policy", "over", "reported_percent"]].to_numpy().tolist() == [
        ["ideal", "balance", "exact", -0.9]
    ]
    assert "-0.9" in output.out


class First:
    """Admits the first user."""

    def plan(self, problem):
        return Plan([Batch("ad", [0])])


def test_every_figure_draws_its_own_points():
    figures = paper(policies=[First], trials=2).figures
    assert list(figures) == ["1", "4a", "4b", "5a", "5b", "6", "7a", "7b"]
    for name, experiment in EXPERIMENTS.items():
        lines = [line for axes in figures[name].axes for line in axes.lines]
        assert [list(line.get_xdata()) for line in lines] == [list(experiment.values)] * 3
        assert np.concatenate([line.get_ydata() for line in lines]).tolist() == list(figures[name].data["served_share"])


def test_a_figures_number_stands_for_both_of_its_parts():
    assert list(paper(4, [First], trials=2).figures) == ["4a", "4b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["3"], "the paper has no experiment '3'"),
        (["4a", "--policies", "exact"], "exact takes at most 16 users, and figure 4a has 70"),
        (["4a", "--policies", "live"], "live batches continuously"),
        (["4a", "--policies", "balance,balance"], "balance is given twice"),
        (["--trials", "1"], "trials"),
        (["4a", "--set", "users=5"], "the figure varies it"),
        (["--set", "least_deadline_s=3"], "in figure 4b, least_deadline_s (3) is above"),
        (["--set", "least_acceptance=0.9"], "above most_acceptance"),
        (["--set", "memory_bytes=1e9"], "above the two models' weights"),
        (["--set", "radio.users=3"], "a snapshot does not use radio.users"),
        (["--seed", "-1"], "seed"),
        (["--set", "seconds_per_pas=1"], "Did you mean 'seconds_per_pass'?"),
        (["--set", "seconds_per_flop=0"], "seconds_per_flop: should be greater than 0"),
    ],
)
def test_refusals(cli, arguments, message):
    output = cli("paper", *arguments, "--out", "out")
    assert output.code == 2
    assert message in output.err
    assert not Path("out").exists()


def test_a_users_own_file_is_not_overwritten(cli):
    Path("gains.csv").write_text("mine")
    assert cli("paper", "--out", ".").code == 2
    assert Path("gains.csv").read_text() == "mine"
