"""Benchmarks that saved their requests' lengths, and not their times."""

import json
from pathlib import Path

import numpy as np
import pytest

import simulator
from simulator.errors import InputError
from tests.workload.files import lines


def run(count=40, tokens=50, **load):
    lists = {"input_lens": tokens, "output_lens": 3, "ttfts": 0.5, "itls": [0.25, "0.25"]}
    return {"total_input_tokens": 1, "completed": count} | load | {key: [cell] * count for key, cell in lists.items()}


@pytest.fixture
def replayed(tmp_path):
    def call(text, **keys):
        (tmp_path / "runs.jsonl").write_text(text)
        trace = {"path": tmp_path / "runs.jsonl"} | keys
        return simulator.run(simulator.load("measured", {"workload.trace": trace}))

    return call


@pytest.mark.parametrize(
    ("load", "clients"),
    [({"max_concurrency": 4, "request_rate": "inf"}, 4), ({"max_concurrency": None, "request_rate": np.inf}, 40)],
)
def test_a_closed_loop_is_replayed_as_one(replayed, load, clients):
    result = replayed(json.dumps(run(**load)))
    arrivals_s, latencies_s = result.requests["arrival_s"], result.requests["latency_s"]
    assert (arrivals_s == 0).sum() == clients
    np.testing.assert_allclose(arrivals_s[clients:], np.sort(arrivals_s + latencies_s)[: 40 - clients], atol=1e-8)
    error = result.summary["measured_error"]["latency_s"]
    assert (error["requests"], error["measured_mean"]) == (40, 1)


def test_a_burstiness_is_the_shape_of_gamma_gaps(replayed):
    gaps_s = np.diff(replayed(json.dumps(run(400, request_rate=2.0, burstiness=4))).requests["arrival_s"])
    assert gaps_s.std() / gaps_s.mean() == pytest.approx(0.5, abs=0.07)


def test_a_run_at_a_rate_sends_every_row_at_that_rate_and_gives_no_error(replayed):
    result = replayed(json.dumps(run(400, request_rate=2.0, max_concurrency=None)))
    assert (len(result.requests), result.summary["measured_error"]) == (400, None)
    assert result.requests["arrival_s"].max() == pytest.approx(200, abs=30)


@pytest.mark.parametrize("columns", [{"arrival_s": ""}, {"max_concurrency": ""}])
def test_no_error_is_given_at_arrivals_that_were_not_measured(replayed, columns):
    result = replayed(json.dumps(run(max_concurrency=4, request_rate=1.0)), columns=columns)
    assert (result.summary["measured_error"], (result.requests["arrival_s"] == 0).sum()) == (None, 0)


def test_runs_that_were_appended_to_one_file_are_a_choice(replayed, read):
    summary_only = {"total_input_tokens": 1, "completed": 9, "max_concurrency": 3}
    text = lines(run(2, 10, max_concurrency=1), summary_only, run(3, 20, max_concurrency=2))
    assert "several benchmarks (0, 2)" in " ".join(read(text).notes)
    with pytest.raises(InputError, match=r"0 \(1 at once.*2 \(2 at once.*where\.benchmark=0"):
        replayed(text)
    assert replayed(text, where={"benchmark": 2}).requests["input_tokens"].tolist() == [20] * 3
    with pytest.raises(InputError, match="--output-details"):
        read(lines(summary_only, summary_only))


def test_a_closed_loop_has_no_pace_and_no_trace(cli):
    Path("run.json").write_text(json.dumps(run(max_concurrency=4)))
    assert "workload.clients.count" in cli("run", "--trace", "run.json", "--set", "workload.trace.speed=2").err
    assert "closed loop" in cli("trace", "generate", "--trace", "run.json").err
