"""`calibrate` on logs of the stand-in server."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simulator
from simulator.calibration.log import Log
from simulator.calibration.log_file import read_log
from simulator.calibration.served import Served
from simulator.errors import InputError
from simulator.hardware.catalogue import find_model
from simulator.results.table import Table
from tests.calibration.loopback import Engine, Server, additive, virtual, write_load


@pytest.fixture
def log(cli, monkeypatch):
    """Of a server with three seats, which are often full."""
    write_load("trace.csv", 14, 3, 600, 40)
    url = virtual(Server(Engine(additive, seats=3, budget=2048, request_s=0.02)), monkeypatch)
    assert cli("replay", url, "--trace", "trace.csv", "--out", "log.csv").code == 0
    return pd.read_csv("log.csv")


@pytest.mark.slow
def test_the_servers_own_figures_are_recovered(log):
    fitted = simulator.calibrate("log.csv", "llama-3.1-8b")
    cost = fitted.gpu.resident(find_model("llama-3.1-8b"), 16, 16).cost
    assert (fitted.gpu.limits.max_sequences, fitted.gpu.limits.kv_tokens) == (3, None)
    assert fitted.gpu.host.request_s == pytest.approx(0.02, abs=0.008)
    assert cost.fixed_s + cost.decode_s(2.0, 1200.0) == pytest.approx(additive([], [600, 600]), rel=0.03)
    assert cost.fixed_s + cost.prefill_s(600.0) == pytest.approx(additive([(600, 0)], []), rel=0.1)
    assert (fitted.requests, fitted.check["latency_s"]["requests"], fitted.warnings) == (28, 14, ())
    assert abs(fitted.check["latency_s"]["error_of_mean"]) < 0.05


def test_latencies_alone_will_do_and_the_last_third_is_not_fitted(log, cli):
    log.loc[28:, "measured_latency_s"] *= 2
    log.rename(columns={"measured_latency_s": "took"}).drop(columns="measured_ttft_s").to_csv("own.csv", index=False)
    settings = "--set", "workload.trace.columns.measured_latency_s=took", "--set", "server.kv_tokens=90000"
    settings += "--set", "workload.trace.duration_unit=s"
    answer = cli("calibrate", "own.csv", "--model", "llama-3.1-8b", "--out", "gpu.toml", *settings)
    assert "no times to first token" in answer.out
    assert "predicts other requests poorly" in answer.out
    assert "max_sequences = 3\nkv_tokens = 90000" in Path("gpu.toml").read_text()
    keys = {"workload.trace.path": "log.csv", "server.gpu": "gpu.toml"}
    error = simulator.run(simulator.load("measured", keys)).summary["measured_error"]["latency_s"]
    assert abs(error["error_of_mean"]) < 0.05


@pytest.mark.parametrize(
    ("rows", "overrides", "words"),
    [
        (19, {}, "at least 20 requests with a measured latency, and it has 19"),
        (30, {"workload.trace.speed": 2}, "own pace"),
        (30, {"server.gpu": "l4"}, "takes keys of workload.trace"),
    ],
)
def test_refusals(tmp_path, rows, overrides, words):
    lines = ["arrival_s,input_tokens,output_tokens,measured_latency_s", *(f"{n},9,9,1" for n in range(rows))]
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=words):
        simulator.calibrate(path, "llama-3.1-8b", overrides=overrides)


def spend_log(path, cached=None, **cycles):
    """Thirty of LiteLLM's rows, which take each value of `cycles` in turn."""
    usage = {"usage_object": {"prompt_tokens_details": cached}}
    row = {"call_type": "completion", "prompt_tokens": 90, "completion_tokens": 9, "metadata": usage}
    rows = [
        row | {"startTime": 1.8e9 + n, "endTime": 1.8e9 + n + 0.5}
        for n in range(30 * len(next(iter(cycles.values()), "1")))
    ]
    path.write_text(
        "\n".join(
            json.dumps(row | {key: each[n % len(each)] for key, each in cycles.items()}) for n, row in enumerate(rows)
        )
    )
    return path


@pytest.mark.parametrize(("column", "group"), [("api_base", "replica"), ("model_id", "replica"), ("model", "model")])
def test_a_log_of_several_servers_is_refused_until_one_is_picked(tmp_path, column, group):
    path = spend_log(tmp_path / "log.jsonl", {"cached_tokens": 0}, **{column: ["a", "b"]})
    with pytest.raises(InputError, match=rf"several {group}s \(a, b\).*--set workload\.trace\.where\.{group}=a"):
        simulator.calibrate(path, "llama-3.1-8b")
    assert len(read_log(path, {f"workload.trace.where.{group}": "a"})[0]) == 30
    assert len(read_log(path, {f"workload.trace.where.{group}": ["a", "b"]})[0]) == 60


def test_a_log_that_may_hide_cache_hits_is_refused_until_that_is_settled(tmp_path):
    (chat := tmp_path / "chat.csv").write_text(
        "arrival_s,session,input_tokens,output_tokens,measured_latency_s\n"
        + "".join(f"{n},a,{9 + 20 * n},9,1\n" for n in range(30))
    )
    for path in (spend_log(tmp_path / "log.jsonl"), chat):
        with pytest.raises(InputError, match=r"ambiguous.*--enable-prompt-tokens-details.*prefix_cache=false"):
            simulator.calibrate(path, "llama-3.1-8b", overrides={"server.prefix_cache": True})
        assert len(read_log(path, {"server.prefix_cache": False})[0]) == 30


def test_rates_that_a_log_cannot_tell_apart_stay_as_they_are_on_a_gpu():
    """Equal requests, one at a time, fit any split of a pass between reading the weights and reading KV."""
    columns = {
        "input_tokens": 8000,
        "output_tokens": 50,
        "cached_tokens": 0,
        "measured_ttft_s": 1,
        "measured_latency_s": 2,
    }
    trace = Table(
        {"arrival_s": np.arange(30.0) * 3} | {name: np.full(30, float(cell)) for name, cell in columns.items()}
    )
    rates = Log(trace, Served.of("llama-3.1-8b")).guess()
    assert rates["kv_byte_s"] == pytest.approx(rates["weight_byte_s"], rel=0.05)
