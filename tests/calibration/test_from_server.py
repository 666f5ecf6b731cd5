"""`measure` against the stand-in, on a virtual clock. benchmarks/loopback.py does the same in real time."""

import itertools
import random
import signal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator.calibration import design
from simulator.hardware.catalogue import find_gpu, find_model
from tests.calibration.loopback import Engine, Sequence, Server, additive, processor, roofline, virtual, write_load


@pytest.fixture
def measure(cli, monkeypatch):
    def call(server, budget_s, *options, model="llama-3.1-8b"):
        url = virtual(server, monkeypatch)
        answer = cli("measure", url, "--model", model, "--out", "gpu.toml", "--budget-s", budget_s, *options)
        answer.gpu = find_gpu("gpu.toml") if Path("gpu.toml").exists() else None
        return answer

    return call


def errors_on(cli, *load, model="llama-3.1-8b"):
    """Of mean latency and mean first token, on a load that `measure` never sent."""
    write_load("trace.csv", *load)
    assert cli("replay", "http://127.0.0.1:9", "--trace", "trace.csv", "--out", "real.csv").code == 0
    keys = {"workload.trace.path": "real.csv", "server.gpu": "gpu.toml", "server.model": model}
    errors = simulator.run(simulator.load("measured", keys)).summary["measured_error"]
    return abs(errors["latency_s"]["error_of_mean"]), abs(errors["ttft_s"]["error_of_mean"])


def slower(pass_s, factor):
    """Fewer tokens in the same budget make a quicker test."""
    return lambda *work: factor * pass_s(*work)


def dear_sequences(chunks, contexts):
    return 2 * additive(chunks, contexts) + 0.015 * len(contexts)


def test_it_recovers_the_servers_own_figures(measure):
    server = Server(Engine(slower(additive, 3), seats=6, budget=300, request_s=0.025))
    answer = measure(server, 40)
    cost = answer.gpu.resident(find_model("llama-3.1-8b"), 16, 16).cost
    assert (answer.code, answer.gpu.curve, "Warning" in answer.out) == (0, None, False)
    assert (answer.gpu.limits.max_sequences, answer.gpu.limits.max_batch_tokens) == (6, 300)
    assert answer.gpu.host.request_s == pytest.approx(0.025, rel=0.02)
    assert cost.fixed_s + cost.prefill_s(200.0, 1000) == pytest.approx(3 * additive([(200, 1000)], []), rel=0.01)
    assert cost.fixed_s + cost.decode_s(5.0, 9000.0) == pytest.approx(3 * additive([], 5 * [1800]), rel=0.01)
    assert ("limits.kv_tokens" in answer.gpu.assumed, answer.gpu.engine) == (True, "vllm")
    assert {"limits.max_sequences", "limits.max_batch_tokens", "check"} <= answer.gpu.sources.keys()
    assert "left out of the fit" in answer.out
    # It kept to what it said first.
    assert answer.err.startswith("Sending http://127.0.0.1:9/v1 at most 1,500 requests")
    assert len(server.received) <= design.MAX_REQUESTS
    assert max(body["max_tokens"] for body in server.received) <= design.MAX_OUTPUT_TOKENS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "budget_s", "load", "model"),
    [
        (Server(Engine(slower(roofline, 3), 8, 512, request_s=0.03)), 40, (20, 1.5, 500, 30), "llama-3.1-8b"),
        (Server(Engine(processor, 4, 2048), "llama.cpp", context_tokens=700), 60, (40, 0.5, 90, 24), "qwen3-0.6b"),
        (Server(Engine(dear_sequences, 1, 512, request_s=0.05), "ollama"), 30, (20, 0.8, 300, 20), "llama-2-7b"),
        (Server(Engine(slower(additive, 3), 4, 256), "bare", chunk_tokens=2), 30, (20, 1, 300, 60), "llama-2-7b"),
        (Server(Engine(slower(additive, 3), 4, 256)), 30, (20, 1, 300, 30), "qwen3-30b-a3b"),
    ],
    ids=["a roofline", "a CPU", "one seat", "two tokens a chunk and no usage", "experts"],
)
def test_another_load_is_predicted(measure, cli, server, budget_s, load, model):
    gpu = measure(server, budget_s, model=model).gpu
    limits, cost = gpu.limits, gpu.resident(find_model(model), 16, 16).cost
    for tokens in 16.0, 48.0:
        true_s = server.engine.pass_s([(tokens, 0)], [])
        assert cost.batch_s(tokens) + cost.prefill_s(tokens) == pytest.approx(true_s, rel=0.05)
    assert (limits.max_sequences, limits.kv_tokens) == (server.engine.seats, None)
    assert limits.max_batch_tokens == server.engine.budget or server.engine.seats == 1
    latency, first_token = errors_on(cli, *load, model=model)
    assert latency < 0.05
    assert first_token < 0.1


def test_noise_does_not_bias_it(measure, cli):
    draws = random.Random(1)
    server = Server(Engine(lambda *work: 3 * additive(*work) * draws.gammavariate(100, 0.01), 6, request_s=0.02))
    measure(server, 40)
    server.engine.pass_s = slower(additive, 3)
    assert max(errors_on(cli, 15, 1.5, 300, 30)) < 0.05


def test_rates_of_context_that_short_prompts_cannot_show_follow_their_likes(measure):
    draws = random.Random(1)
    engine = Engine(lambda *work: 8 * additive(*work) * draws.gammavariate(25, 0.04), 2)
    gpu = measure(Server(engine, context_tokens=40), 15).gpu
    assert gpu.rates.attention_flop_s == gpu.rates.flop_s
    assert {"rates.attention_flop_s", "rates.kv_byte_s"} <= gpu.assumed.keys()


def test_a_full_kv_cache_shows(measure):
    limits = measure(Server(Engine(slower(additive, 4), 8, 512, 1500), context_tokens=700), 40).gpu.limits
    assert (limits.max_sequences, limits.kv_tokens) == (8, pytest.approx(1500, rel=0.15))


def test_limits_that_did_not_show_are_assumed(measure):
    gpu = measure(Server(Engine(slower(additive, 3), 500, 10**6), context_tokens=600), 15, "--max-concurrency", 3).gpu
    assert "3 ran at once" in gpu.assumed["limits.max_sequences"]
    assert {"limits.max_batch_tokens", "limits.kv_tokens", "memory_bytes"} <= gpu.assumed.keys()


def test_a_server_that_prefills_for_others_is_noted(measure):
    passes = itertools.count()
    server = Server(Engine(lambda *work: 3 * additive(*work) + 0.2 * (next(passes) % 9 == 0), 2))
    assert "seems busy with others" in measure(server, 20).out


def test_a_server_that_never_stops_decoding_for_another_is_noted(measure):
    engine = Engine(slower(additive, 3), 3)
    engine.waiting.append(Sequence(10, 10**6))
    assert "for a first token" in measure(Server(engine), 20).out


def test_a_server_that_sends_tokens_in_bursts_is_noted_as_drafting(measure):
    passes = itertools.count()
    server = Server(Engine(lambda *work: 5 * additive(*work) * bool(work[0] or next(passes) % 2), 2), "bare")
    answer = measure(server, 15)
    assert "it is drafting" in answer.out
    assert "seems busy" not in answer.out


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [(429, 1, "429: too many"), ("silence", 1, "stream broke off"), (signal.SIGINT, 130, "interrupted")],
)
def test_what_was_measured_before_a_stop_is_fitted_and_kept(measure, fault, code, words):
    def strike(count):
        return count == 16 and (signal.raise_signal(fault) if fault is signal.SIGINT else fault)

    Path("gpu-requests.csv").write_text("mine")
    answer = measure(server := Server(Engine(additive), fault=strike), 60)
    assert (answer.code, len(server.received)) == (code, 16)
    assert words in answer.err
    assert "checked on no other load" in answer.out
    assert answer.gpu.rates.flop_s > 0
    assert pd.read_csv("gpu-requests-2.csv")["measured_latency_s"].count() == 13
    assert Path("gpu-requests.csv").read_text() == "mine"


def test_a_budget_too_small_for_a_fit(measure):
    answer = measure(Server(Engine(lambda *_: 0.2)), 2.5)
    assert (answer.code, answer.gpu) == (1, None)
    assert "budget of 2.5 s ran out" in answer.err
    assert "Too little was measured" in answer.err


def test_answers_that_come_whole_cannot_be_fitted(measure):
    answer = measure(Server(Engine(slower(additive, 5), 1), chunk_tokens=1000, context_tokens=128), 8)
    assert (answer.code, answer.gpu) == (1, None)
    assert "Each answer came whole" in answer.err


@settings(max_examples=4)
@given(
    engine=st.builds(Engine, st.sampled_from([processor, lambda *_: 0.1]), st.integers(1, 4), st.integers(16, 400)),
    dialect=st.sampled_from(["vllm", "llama.cpp", "ollama", "gateway", "bare"]),
    chunk_tokens=st.integers(1, 3),
    context_tokens=st.integers(40, 300),
    fault=st.tuples(st.integers(3, 40), st.sampled_from([400, 429, 503, "error", "silence", None])),
)
def test_whatever_the_server_does_something_is_kept(measure, engine, dialect, chunk_tokens, context_tokens, fault):
    for path in Path().glob("gpu*"):
        path.unlink()
    server = Server(engine, dialect, chunk_tokens, context_tokens, fault=lambda count: count == fault[0] and fault[1])
    answer = measure(server, 12)
    if answer.code:
        assert (answer.code, len(pd.read_csv("gpu-requests.csv")) >= len(server.received) - 2) == (1, True)
    else:
        limits = answer.gpu.limits
        assert limits.max_sequences == engine.seats or "limits.max_sequences" in answer.gpu.assumed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--out", "kept.toml"], "already there"),
        (["--model", "lama"], "--model"),
        (["--idle-w", 9, "--busy-w", 1], "idle_w is above busy_w"),
        (["--max-concurrency", 0], "from 2 to 288"),
    ],
)
def test_bad_options_are_refused_before_any_load(measure, options, words):
    Path("kept.toml").write_text("mine")
    answer = measure(server := Server(), 5, *options)
    assert (answer.code, server.received, Path("kept.toml").read_text()) == (2, [], "mine")
    assert words in answer.err
