"""Comparisons and sweeps: their figures, their files and the input that they refuse."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import stats

import simulator
from simulator.cli.studying import parse_vary
from simulator.experiments.run_spec import RunOutput, metrics_of
from simulator.experiments.studies.over_time import miss_curve
from simulator.experiments.studies.record import Replication
from simulator.scenario.loading import as_toml
from tests.builders import reacting, scenario
from tests.experiments.lab import furnish, queue, small
from tests.experiments.test_tally import ends

RATE = "workload.arrivals.rate_per_s"
POLICIES = ["fcfs-ad", "edf-sd"]


@pytest.fixture
def here(tmp_path, cli):
    (tmp_path / "small.toml").write_text(as_toml(small({"seed": 7})))
    return lambda command, *arguments: cli(command, "small.toml", "--jobs", 1, "--no-report", *arguments)


def test_compare_gives_scipys_intervals_of_the_single_runs(here):
    answer = json.loads(here("compare", "--policies", ",".join(POLICIES), "--seeds", 4, "--json").out)
    assert list(answer) == POLICIES
    first, second = (
        [simulator.run(small({"seed": seed}), policy).summary["latency_s"]["mean"] for seed in range(7, 11)]
        for policy in POLICIES
    )
    figures = answer["edf-sd"]["latency_s.mean"]
    for found, values, test in [
        (figures, second, stats.ttest_1samp(second, 0)),
        (figures["difference"], np.subtract(second, first), stats.ttest_rel(second, first)),
    ]:
        assert [found["mean"], found["low"], found["high"]] == pytest.approx(
            [np.mean(values), *test.confidence_interval()]
        )
    assert all(figures.keys() >= {"mean", "low", "high"} for metrics in answer.values() for figures in metrics.values())
    assert {"on_time_share", "episodes.count", "episodes.longest_s"} <= answer["fcfs-ad"].keys()


def test_a_sweep_has_a_row_a_run_in_a_fixed_order_and_can_keep_each_runs_requests(here, cli):
    vary = "--vary", f"{RATE}=9,3", "--vary", "radio.model=fading"
    answer = here("sweep", *vary, "--policies", "fcfs-ad,sd-only", "--seeds", 2, "--keep-requests", "--out", "out")
    assert (answer.code, answer.err) == (0, "")
    assert answer.out.split()[:4] == ["Assumed", "policy", "fcfs-ad,", "sd-only"]
    runs = pd.read_csv("out/runs.csv")
    assert list(runs)[:5] == ["policy", "seed", RATE, "radio.model", "requests"]
    order = [[policy, seed, rate] for rate in (9, 3) for policy in ("fcfs-ad", "sd-only") for seed in (7, 8)]
    assert runs.iloc[:, :3].to_numpy().tolist() == order

    kept = [pd.read_csv(f"out/runs/{row}/requests.csv") for row in range(len(runs))]
    assert [len(requests) for requests in kept] == runs["requests"].tolist()
    world = ["user", "arrival_s", "input_tokens", "output_tokens", "deadline_s", "distance_m"]
    assert kept[0][world].equals(kept[2][world])
    assert not kept[0][world].equals(kept[1][world])
    cli("run", "out/runs/3/scenario.toml", "--out", "again", "--no-report")
    assert Path("again/requests.csv").read_bytes() == Path("out/runs/3/requests.csv").read_bytes()
    assert cli("explain", "out/runs/3", 0).code == 0

    Path("out/runs/0/mine.txt").touch()
    here("compare", "--seeds", 1, "--out", "out")
    assert [path.name for path in Path("out/runs").rglob("*")] == ["0", "mine.txt"]


def test_the_router_is_used_and_what_it_raises_stays_text_in_the_report(here, cli):
    Path("router.py").write_text("class Broken:\n    def route(self, view):\n        raise KeyError('<script>')")
    answer = here("compare", "--router", "router.py:Broken", "--seeds", 1, "--out", "out")
    assert answer.code == 1
    assert "Every run failed." in answer.out
    assert "KeyError: '<script>'" in Path("out/failures.txt").read_text()
    assert cli("report", "out").code == 0
    assert "KeyError: &#39;&lt;script&gt;&#39;" in Path("out/report.html").read_text(encoding="utf-8")


def test_where_nothing_is_random_it_says_so_and_gives_no_interval():
    study = simulator.compare(queue({"workload.arrivals.gap_cv": 0}), ["fcfs-ad", "edf-ad"], seeds=3, jobs=1)
    assert "Nothing is random here" in str(study)
    assert "fcfs-ad and edf-ad tie" in str(study)
    assert "±" not in str(study)
    figures = study.summary["points"][0]["policies"]["edf-ad"]["latency_s.mean"]
    assert figures == {
        "mean": pytest.approx(0.1), "low": None, "high": None, "runs": 3, "note": "nothing is random",
        "difference": {"from": "fcfs-ad", "mean": 0, "low": None, "high": None},
    }  # fmt: skip


def test_dealing_a_trace_out_to_users_is_no_randomness_but_drafting_is(tmp_path):
    furnish(tmp_path)
    scenario = small({"workload.trace.path": tmp_path / "trace.csv", "workload.classes.default.deadline_s": 0.5})
    policies = simulator.compare(scenario, POLICIES, seeds=3, jobs=1).summary["points"][0]["policies"]
    assert ["note" in policies[name]["on_time_share"] for name in POLICIES] == [True, False]
    assert policies["fcfs-ad"]["fairness.users"]["low"] is not None


def test_one_seed_gives_no_interval_and_does_not_claim_that_nothing_is_random():
    text = str(simulator.compare(small(), POLICIES, seeds=1, jobs=1))
    assert "One seed gives no interval" in text
    assert "±" not in text
    assert "random" not in text


def test_without_deadlines_policies_are_ranked_by_latency():
    study = simulator.compare(small({"workload.classes.default.deadline_s": None}), POLICIES, seeds=3, jobs=1)
    assert "edf-sd has the lowest mean latency" in str(study)


def test_names_stay_text_in_every_table(tmp_path):
    names = {"workload.classes.0.name": ["=1+1", "@x;=2"]}
    simulator.sweep(small(), names, {"=cmd": "fcfs-ad"}, seeds=1, jobs=1, out=tmp_path, report=False)
    for name in ("runs.csv", "means.csv"):
        with (tmp_path / name).open(newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert {"'=1+1", "'@x;=2", "'=cmd"} <= cells
        assert not any(cell.startswith(("=", "@", "+")) for cell in cells)


def test_a_users_own_file_is_never_overwritten_and_is_noticed_before_any_run(here):
    Path("out").mkdir()
    Path("out/runs.csv").write_text("mine")
    answer = here("compare", "--out", "out")
    assert (answer.code, "would be overwritten" in answer.err) == (2, True)
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [("runs.csv", "mine")]


OURS = """
from simulator import Decision

class Seats:
    uses_draft = False

    def __init__(self, seats=8):
        self.seats = seats

    def decide(self, view):
        return Decision(admit=[job.id for job in view.waiting[: max(self.seats - len(view.running), 0)]])

class Nth:
    def __init__(self, place=0):
        self.place = place

    def route(self, view):
        return view.servers[self.place]
"""


def test_every_row_ran_with_the_policy_options_and_router_that_it_names(here):
    Path("ours.py").write_text(OURS)
    servers = [{"name": "near"}, {"name": "far", "delay_s": 0.1}]
    answer = here(
        "sweep", "--set", 'network.servers=[{name="near"},{name="far",delay_s=0.1}]', "--seeds", 1, "--out", "out",
        "--policies", "fcfs-ad,mine=ours.py:Seats,one=ours.py:Seats(seats=1)", "--vary", "policy_options.seats=2,8",
        "--routers", "round-robin,last=ours.py:Nth(place=-1)",
    )  # fmt: skip
    assert answer.code == 0
    runs = pd.read_csv("out/runs.csv").set_index(["policy", "policy_options.seats", "router"])
    assert runs.groupby("router")["servers.near.busy_s"].max().astype(bool).to_dict() == {"last": 0, "round-robin": 1}

    def alone(policy, **options):
        scenario = small({"seed": 7, "network.servers": servers, "policy_options": options})
        return simulator.run(scenario, policy, router="round-robin").summary["latency_s"]["mean"]

    mine = [alone("ours.py:Seats", seats=seats) for seats in (1, 2, 8)]
    assert len(set(mine)) == 3
    found = runs["latency_s.mean"].xs("round-robin", level="router").tolist()
    assert found == pytest.approx([alone("fcfs-ad"), mine[1], mine[0], alone("fcfs-ad"), mine[2], mine[0]])


def test_two_settings_of_a_built_in_are_labelled_by_their_options():
    policies = [simulator.make_policy("fcfs-ad", drop_hopeless=True), "fcfs-ad(drop_hopeless=true) ", "plain=fcfs-ad"]
    with pytest.raises(simulator.InputError, match=r"fcfs-ad\(drop_hopeless=true\) is there 2 times"):
        simulator.compare(small(), policies)
    study = simulator.compare(small({"server.max_sequences": 1}), policies[::2], seeds=1, jobs=1)
    rejected = study.runs.set_index("policy")["outcomes.rejected"]
    assert rejected["fcfs-ad(drop_hopeless=true)"] > rejected["plain"]


def test_routers_are_what_is_compared_under_one_policy():
    scenario = small({"network.servers": [{"name": "a"}, {"name": "b", "delay_s": 0.2}]})
    study = simulator.compare(scenario, None, routers={"near": "nearest", "turns": "round-robin"}, seeds=3, jobs=1)
    assert "near has the most requests on time" in str(study)
    assert study.runs[["policy", "router"]].drop_duplicates().to_numpy().tolist() == [
        ["fcfs-ad", "near"], ["fcfs-ad", "turns"],
    ]  # fmt: skip


def test_a_card_that_is_too_small_is_listed_and_is_no_failure(here):
    answer = here("sweep", "--vary", "server.gpu=rtx-4090,h100-80gb", "--set", "server.weight_bits=32", "--seeds", 1)
    assert answer.code == 0
    assert re.search(r"rtx-4090 +too small\nh100-80gb +\d", answer.out)
    assert "Too small, and not run (server.gpu=rtx-4090): server.model: llama-3.1-8b" in answer.out


@pytest.fixture(scope="module")
def seats():
    vary = {"server.max_sequences": [1, 3], "radio.radius_m": [10, 20]}
    return simulator.sweep(small({"analysis.window_s": 1.5}), vary, POLICIES, seeds=3, jobs=1)


def test_differences_are_paired_across_any_key(seats):
    runs = seats.runs.set_index(["policy", "radio.radius_m", "server.max_sequences"]).sort_index()["on_time_share"]
    means = seats.across("server.max_sequences").means.query("metric == 'on_time_share'")
    assert means["mean"].tolist() == seats.means.query("metric == 'on_time_share'")["mean"].tolist()
    for row in means.to_dict("records"):
        one, three = (runs[row["policy"], row["radio.radius_m"], seats].to_numpy() for seats in (1, 3))
        if row["server.max_sequences"] == 1:
            assert np.isnan(row["difference"])
        else:
            low, high = stats.ttest_rel(three, one).confidence_interval()
            assert (row["difference_low"], row["difference_high"]) == pytest.approx((low, min(high, 1)))
    assert "max_sequences=3 has the most requests on time" in str(seats.across("server.max_sequences"))


def test_a_key_that_the_runs_never_felt_is_named(seats):
    assert seats.summary["notes"] == ["radio.radius_m changed nothing: every value gave the same results."]


def test_misses_over_time_and_episodes_are_those_of_the_single_runs(seats):
    changes = {"analysis.window_s": 1.5, "server.max_sequences": 3}
    results = [simulator.run(small(changes | {"seed": seed}), "edf-sd") for seed in range(3)]
    case = "policy == 'edf-sd' and `server.max_sequences` == 3 and `radio.radius_m` == 10"
    shares, found = np.array([result.timeseries["miss_share"] for result in results]), seats.timeseries.query(case)
    assert found["time_s"].tolist() == [0, 1.5]
    assert found["miss_share"].tolist() == pytest.approx(shares.mean(axis=0))
    high = stats.ttest_1samp(shares, 0).confidence_interval().high
    assert found["high"].tolist() == pytest.approx(high.clip(0, 1))
    episodes = pd.concat([result.episodes for result in results])[["onset_s", "misses", "cause"]]
    assert seats.episodes.query(case)[episodes.columns].to_numpy().tolist() == episodes.to_numpy().tolist() != []
    plot = seats.plot_misses(labels={"edf-sd": "Ours"})
    assert [text.get_text() for text in plot.legends[0].texts] == ["Ours"]
    assert plot.axes[2].lines[0].get_ydata() == pytest.approx(shares.mean(axis=0), abs=1e-6)


def test_seeds_with_windows_of_different_lengths_are_counted_in_the_longest():
    def run(window_s, arrivals, misses):
        return Replication({}, None, RunOutput(window_s=window_s, series=np.array([arrivals, misses])))

    curve = miss_curve([run(1, [1, 3, 2], [1, 0, 2]), run(2, [4, 0, 5], [3, 0, 0])])
    assert (curve["time_s"], curve["arrivals"], curve["miss_share"]) == ([0, 2, 4], [4, 1, 2.5], [0.5, 1, 0])


@settings(max_examples=8)
@given(reacting(["balance", "edf-sd", "live"]))
def test_a_studys_run_is_the_single_run_whatever_the_scenario(overrides):
    loaded = scenario(overrides)
    study, result = simulator.compare(loaded, None, seeds=1, jobs=1), simulator.run(loaded)
    assert study._runs[0].output.metrics == dict(metrics_of(result.summary))
    series = study.timeseries
    assert series["arrivals"].sum() == len(result.requests)
    assert (series["arrivals"] * series["miss_share"]).sum() == pytest.approx(result.requests["miss_cause"].count())
    assert len(study.episodes) == len(result.episodes)


def test_vary_takes_toml_values_and_bare_words():
    options = ["a=1, 2.5,true", "b=[[0,1],[5,2]],[1]", 'c={dist="uniform",low=1,high=2},3', 'd="x,y",it\'s,l4']
    assert parse_vary(options) == {
        "a": [1, 2.5, True],
        "b": [[[0, 1], [5, 2]], [1]],
        "c": [{"dist": "uniform", "low": 1, "high": 2}, 3],
        "d": ["x,y", "it's", "l4"],
    }


def values(count):
    return ",".join(map(str, range(1, count + 1)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--vary", "server.epoch=1,2"], "epoch_s"),
        (["--vary", "server.epoch_s=0.1,-1"], "with server.epoch_s=-1"),
        (["--vary", "server.gpu=l4,l5"], "'l5' is neither"),
        (["--vary", "server.memory_bytes=2000,1000"], "does not fit"),
        (["--vary", "network.routing=nearest,round-robin", "--router", "nearest"], "--routers nearest,"),
        (["--vary", 'network={routing="nearest"},{}', "--routers", "nearest"], "--routers nearest,"),
        (["--vary", "network.routing=nearest,mine.py:Last"], "--routers nearest,mine.py:Last"),
        (["--vary", "server.gpu=l4,l40s", "--vary", "server={epoch_s=1}"], "a later --vary sets that key again"),
        (["--vary", "policy_options.max_depth=1,2"], "none of the policies takes it"),
        (["--vary", "policy_options.max_depth=1,2", "--policies", "live(max_depth=3)"], "none of the policies"),
        (["--set", "policy_options.drop_hopless=true"], "Did you mean 'drop_hopeless'?"),
        (["--policies", "fcfs-ad(max_depth=2)"], "has no option 'max_depth'"),
        (["--policies", "a=live,a=fcfs-ad"], "2 times"),
        (["--across", "server.epoch_s"], "is not varied"),
        (["--vary", "network.routing=nearest,neerest"], "nearest"),
        (["--vary", "server.epoch_s"], "KEY=VALUE"),
        (["--vary", "server.epoch_s=1,,2"], "empty value"),
        (["--vary", "server.epoch_s=[1,2"], "brackets"),
        (["--vary", "server.epoch_s=1,1.0"], "2 times"),
        (["--vary", "server.epoch_s=1", "--vary", "server.epoch_s=2"], "given twice"),
        (["--vary", "policy=balance,live"], "--policies"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", f"{RATE}={values(51)}", "--vary", f"server.epoch_s={values(50)}"], "2,550 grid points"),
        (["--vary", f"{RATE}={values(2501)}"], "2,500 points at most"),
        (["--vary", f"{RATE}={values(101)}", "--seeds", 1000], "101,000 runs"),
        (["--seeds", 0], "--seeds"),
        (["--seeds", 1001], "1,000"),
        (["--jobs", 0], "--jobs"),
        (["--policies", "balance,balanse"], "Did you mean 'balance'?"),
        (["--policies", "live,live"], "2 times"),
        (["--policies", "absent.py:Mine"], "cannot load"),
        (["--set", "policy=mine.py:Mine"], "may not run code"),
    ],
)
def test_bad_input_is_refused_before_any_run(here, arguments, words):
    answer = here("sweep", *arguments, "--out", "out")
    assert answer.code == 2
    assert words in answer.err
    assert not Path("out").exists()


def test_a_mistyped_metric_stops_a_study_after_one_run(here):
    answer = here("compare", "--metric", "latency_s.p98", "--out", "out")
    assert (answer.code, "Did you mean 'latency_s.p9" in answer.err) == (2, True)
    assert len(list(Path("out/.balance-sim-runs").iterdir())) == 1


def test_python_takes_any_values_and_refuses_endless_ones():
    study = simulator.sweep(small(), {RATE: np.array([2.0, 4.0]), "server.max_sequences": range(1, 2)}, seeds=1, jobs=1)
    assert json.loads(json.dumps(study.summary))["vary"] == {RATE: [2, 4], "server.max_sequences": [1]}
    with pytest.raises(simulator.InputError, match="at most"):
        simulator.sweep(small(), {RATE: iter(lambda: 1, 0)})
    with pytest.raises(simulator.InputError, match="give a list"):
        simulator.sweep(small(), {"server.gpu": "l4"})


def test_policies_that_answer_every_request_have_the_same_goodput_and_a_bound_on_their_misses():
    scenario = small({"workload.classes.default.deadline_s": 9, "workload.arrivals.duration_s": 6})
    study = simulator.compare(scenario, ["fcfs-ad", "fcfs-sd"], seeds=3, jobs=1)
    figures, runs = study.summary["points"][0]["policies"]["fcfs-sd"], study.runs.query("policy == 'fcfs-sd'")
    assert figures["span_s"]["difference"]["mean"] < 0
    assert (
        ends(figures["goodput_per_s"]["difference"])
        == ends(figures["by_class.default.goodput_per_s"]["difference"])
        == (0, 0)
    )
    assert ends(figures["on_time_share"]) == pytest.approx(
        (0.025 ** (1 / runs["reliability.effective_requests"].sum()), 1)
    )
    assert all(
        own["low"] < 1
        for name, own in figures.items()
        if name.endswith(("on_time_share", "answered_share")) and "fairness" not in name
    )
