"""`plan`, on queues whose answer theory gives, and against an exhaustive search."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from benchmarks import plan as benchmark
from simulator.cli.common import load_scenario
from simulator.experiments.studies.planning.demand import find_groups
from simulator.experiments.studies.planning.estimates import estimate
from simulator.experiments.studies.planning.options import LEAST_HEADROOM
from simulator.scenario.loading import as_toml
from tests.experiments.lab import working


def plan(case, on_time=0.95, **options):
    return simulator.plan(case, on_time, **{"seeds": 2, "jobs": 1} | options)


def small(**changes):
    chat = {"name": "chat", "input_tokens": 500, "output_tokens": 10, "deadline_s": 1}
    load = {"workload.arrivals": {"rate_per_s": [[0, 8], [4, 8]], "duration_s": 4}, "workload.classes": [chat]}
    return benchmark.scenario(load | changes)


def test_it_buys_the_replicas_that_theory_needs_of_the_cheapest_card():
    found = plan(working(27, 0.11), prices={"l40s": 2, "H100 80GB": 3})
    best = found.best
    assert (best["cards"], best["cost_per_hour"], best["set"]["server.gpu"]) == (3, 6, "l40s")
    assert best["spare_load"] == pytest.approx(0.1)  # three carry 30 a second
    assert best["with_slow_cards"] is None  # a request that takes a third longer is late even alone
    assert min(best["seeds"]) >= 3
    assert not best["commands"]
    assert all(not each["meets_target"] or each["cost_per_hour"] >= 6 for each in found.others)


def test_slow_cards_need_more_replicas_and_with_no_prices_it_counts_cards():
    found = plan(working(27, 0.15))
    assert (found.best["cards"], found.best["cost_per_hour"], found.best["with_slow_cards"]["cards"]) == (3, None, 4)
    assert "it counts cards" in str(found)


def test_a_steady_load_that_only_a_short_run_would_bear_gets_another_replica():
    # One replica falls 0.1 s behind each second, which a deadline of 1 s hides for two seconds.
    assert plan(working(11, 1)).best["cards"] == 2


def test_a_small_class_binds_though_the_whole_meets_the_target():
    classes = [
        {"name": "many", "weight": 9, "input_tokens": 50, "output_tokens": 5, "deadline_s": 9},
        {"name": "few", "input_tokens": 3000, "output_tokens": 5, "ttft_limit_s": 0.5},
    ]
    best = plan(small(**{"workload.classes": classes}), 0.8, prices={"l4": 1, "h100-80gb": 1.9}).best
    assert (best["set"]["server.gpu"], best["cards"]) == ("h100-80gb", 1)


def test_what_nothing_can_serve_is_said_with_no_run():
    found = plan(small(**{"workload.classes.chat.deadline_s": 0.001}), gpus=["l4", "l40s"])
    assert (found.best, found.summary["runs"]) == (None, 0)
    assert "even alone on it, only 0.0% of chat" in str(found)
    found = plan(small(**{"server.model": "deepseek-v3"}), gpus=["l4"])
    assert "does not fit" in str(found)


@pytest.mark.slow
def test_a_radio_that_stands_in_the_way_is_named():
    slow = {"radio": {"uplink": {"bandwidth_hz": 1e5}}, "workload.classes.chat.attachment_bytes": 10**6}
    found = plan(small(**slow), gpus=["l40s", "h100-80gb"])
    assert found.best is None
    assert found.summary["runs"] < 15
    assert "The nearest was" in str(found)


@pytest.mark.slow
def test_each_model_gets_a_server_and_the_flags_repeat_the_result(cli):
    classes = [
        {"name": "it's", "model": "qwen3-8b", "input_tokens": 200, "output_tokens": 20, "tpot_limit_s": 0.017},
        {"name": "big", "model": "qwen3-32b", "input_tokens": 200, "output_tokens": 5, "deadline_s": 5},
    ]
    Path("two.toml").write_text(as_toml(small(**{"workload.classes": classes, "server.kv_tokens": 10**5})))
    line = "plan", "two.toml", "--on-time", 0.7, "--price", "l40s=1", "--price", "a100-80gb=1.9", "--seeds", 2
    line += "--jobs", 1, "--out", "out", "--no-report"
    found = json.loads(cli(*line, "--json").out)
    best = found["best"]
    assert [(each["model"], each["gpu"]) for each in best["servers"]] == [
        ("qwen3-8b", "l40s"),
        ("qwen3-32b", "a100-80gb"),
    ]
    # An L40S reads these weights in 22 ms, so only drafts keep the pace. The other model has no need of them.
    assert ["--speculative-config" in command for command in best["commands"]] == [True, False]
    assert not any("--kv-cache-memory-bytes" in command for command in best["commands"])
    flags = shlex.split(best["flags"])[1::2]
    summaries = [simulator.run(load_scenario("two.toml", None, flags, seed)).summary for seed in best["seeds"]]
    assert best["on_time_share"]["mean"] == pytest.approx(np.mean([each["on_time_share"] for each in summaries]))
    again = cli(*line)
    assert f"Reused {found['runs']} of {found['runs']} runs" in again.err
    assert best["commands"][0] in again.out
    assert pd.read_csv("out/plans.csv")["cards"][0] == 2


def test_it_changes_the_precision_only_if_asked():
    case, prices = small(**{"server.model": "qwen3-32b", "workload.classes.chat.deadline_s": 9}), {"l40s": 1}
    assert plan(case, prices=prices).best["cards"] == 2
    best = plan(case, prices=prices, vary={"server.weight_bits": [16, 8]}).best
    assert (best["cards"], best["set"]["server.weight_bits"]) == (1, 8)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--on-time", 99], "such as 0.95"),
        (["--gpus", "l4,l41"], "--gpus: 'l41'"),
        (["--gpus", "l4,l40s", "--price", "l4=1"], "l40s has none"),
        (["--price", "l4=$1"], "a plain number"),
        (["--price", "l4=nan"], "above 0"),
        (["--price", "l4=1", "--price", "l4=2"], "twice"),
        (["--vary", "server.gpu=l4"], "plan sets that key"),
        (["--set", "workload.classes=[{}]"], "no request has a deadline"),
    ],
)
def test_a_bad_question_is_refused(cli, options, words):
    assert words in cli("plan", *options).err


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(["l4", "l40s", "h100-80gb"]),
    st.sampled_from([0, 3]),
    st.sampled_from([4, 256]),
    st.sampled_from([{}, {"turns": 3, "think_s": 0.1}, {"shared_prefix_tokens": 30}]),
    st.sampled_from([40, 400, 2000]),
)
def test_arithmetic_never_rules_out_a_server_that_keeps_up(gpu, depth, seats, reuse, prompt):
    chat = {"input_tokens": prompt, "output_tokens": 20, "deadline_s": 1e4} | reuse
    changes = {"workload.arrivals": {"rate_per_s": 4e4, "duration_s": 0.001}, "workload.classes": [chat]}
    changes |= {"policy": "fcfs-sd" if depth else "fcfs-ad", "server.gpu": gpu, "server.max_sequences": seats}
    case = benchmark.scenario(changes)
    [group] = find_groups(case, None, {"qwen3-8b"}, steady=True)
    work_s = estimate(group, case.server, (depth,), 1.0, False).replicas * np.ptp(group.arrival_s)
    busy_s = simulator.run(case).summary["servers"]["edge"]["busy_s"]
    assert work_s < busy_s / LEAST_HEADROOM
    assert seats > 4 or reuse or work_s > 0.7 * busy_s  # where the batch fills, and no cache can lose a hit


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a quick pace", "a large model"])
def test_it_finds_what_an_exhaustive_search_does(name, tmp_path):
    target, changes = benchmark.CASES[name]
    found = simulator.plan(case := benchmark.scenario(changes), target, prices=benchmark.PRICES, jobs=1, out=tmp_path)
    least, runs = benchmark.exhaustive(case, target, benchmark.PRICES)
    assert found.best["cost_per_hour"] <= 1.05 * least
    assert found.summary["runs"] <= runs / 4
    assert "<img" in (tmp_path / "report.html").read_text()
    assert found.plot_costs().data["cost"][0] == found.best["cost_per_hour"]
