"""The main job, as a user meets it."""

import json
from pathlib import Path

import pytest

import simulator
from simulator.bundled import bundled
from simulator.policies.registry import POLICIES


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "server.epoc_s=1"], ["server.epoc_s", "epoch_s"]),
        (["--set", "workload.arrivals.rate_per_s=-1"], ["rate_per_s", "greater than 0"]),
        (["--set", "server.epoch_s=nan"], ["server.epoch_s", "finite"]),
        (["--set", "seed"], ["KEY=VALUE"]),
        (["absent.toml"], ["absent.toml"]),
        (["--trace", "absent.csv"], ["absent.csv"]),
        (["--set", "server.gpu=rtx-409"], ["rtx-4090"]),
        (["--set", "server.memory_bytes=1000000000"], ["llama-2-7b", "does not fit"]),
        (["--policy", "sd-only", "--set", "server.draft=none"], ["server.draft", "needs a draft"]),
    ],
)
def test_bad_input_exits_with_2_and_says_what_to_fix(cli, arguments, words):
    answer = cli("run", *arguments, "--out", "out")
    assert (answer.code, answer.out, Path("out").exists()) == (2, "", False)
    assert [word for word in words if word not in answer.err] == []


def test_a_trace_needs_no_scenario(cli):
    Path("mine.csv").write_text("arrival_s,input_tokens,output_tokens\n0,100,20\n30,50,10\n")
    summary = json.loads(cli("run", "--trace", "mine.csv", "--json").out)
    assert summary["requests"] == summary["outcomes"]["on_time"] == 2


def test_list_names_everything_that_is_bundled(cli):
    words = cli("list").out.split()
    assert {*POLICIES, *bundled("scenarios"), *bundled("topologies"), "nearest", "l40s", "qwen3-8b"} <= set(words)


@pytest.mark.parametrize("name", bundled("scenarios"))
def test_init_copies_a_scenario_that_opens_anywhere_and_never_overwrites(cli, name):
    assert cli("init", name).code == 0
    assert simulator.load(f"{name}.toml") == simulator.load(name)
    Path(f"{name}.toml").write_text("seed = 7")
    assert cli("init", name).code == 2
    assert Path(f"{name}.toml").read_text() == "seed = 7"


@pytest.mark.parametrize("name", bundled("scenarios"))
def test_no_bundled_scenario_warns(name):
    assert simulator.run(simulator.load(name, {"workload.arrivals.duration_s": 1})).summary["warnings"] == []


def test_every_public_name_resolves():
    assert [name for name in simulator.__all__ if not hasattr(simulator, name)] == []


def test_the_azure_hour_replays_with_one_outcome_each(cli, shared):
    summary = json.loads(cli("run", shared / "scenarios/azure-replay.toml", "--json").out)
    assert summary["requests"] == sum(summary["outcomes"].values()) == 19_366
