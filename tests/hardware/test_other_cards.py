"""`calibrate`, from passes to a run, on imaginary cards whose times are not the cost model's."""

import csv
import sys
from types import SimpleNamespace

import pytest

import simulator
from benchmarks.imaginary import CARDS, conversations, latency_error
from docs.guides import measure_vllm


@pytest.mark.slow
@pytest.mark.parametrize("places", [16, 128])
@pytest.mark.parametrize("name", CARDS)
def test_mean_latency_is_within_6_percent(tmp_path, name, places):
    steps = CARDS[name].profile(tmp_path / "steps.csv")
    assert abs(latency_error(CARDS[name], steps, conversations(160, 10), places)) < 0.06


def test_decoding_that_hides_behind_the_weights_is_measured_and_not_assumed(tmp_path):
    gpu = simulator.calibrate(CARDS["sharp knee"].profile(tmp_path / "steps.csv"), "llama-3.1-8b").gpu
    assert "rates.decode_flop_s" not in gpu.assumed
    assert gpu.rates.decode_flop_s < 0.05 * gpu.rates.flop_s


class Engine:
    """Stands in for vLLM's: it chunks prompts under a budget, keeps its own clock and notes what each pass held."""

    def __init__(self, card, kv_tokens):
        self.card, self.kv_tokens = card, kv_tokens
        self.now, self.requests, self.passes = 0.0, {}, {}

    def add_request(self, name, prompt, sampling):
        self.requests[name] = SimpleNamespace(prompt=len(prompt["prompt_token_ids"]), most=sampling.max_tokens, done=0)

    def abort_request(self, names):
        for name in names:
            del self.requests[name]

    def step(self):
        left, chunks, contexts, outputs = measure_vllm.BUDGET, [], [], []
        for name, request in list(self.requests.items()):
            if not left:
                break
            new = min(max(request.prompt - request.done, 1), left)
            if request.done < request.prompt:
                chunks.append((new, request.done))
            else:
                contexts.append(request.done)
            left, request.done = left - new, request.done + new
            if (made := request.done - request.prompt + 1) > 0:
                outputs.append(SimpleNamespace(request_id=name, outputs=[SimpleNamespace(token_ids=[0] * made)]))
            if made == request.most:
                del self.requests[name]
        assert sum(contexts) + sum(map(sum, chunks)) <= self.kv_tokens
        before = self.now
        self.now += self.card.pass_s(chunks, contexts)
        self.passes[self.now - before] = chunks, contexts
        return outputs


@pytest.mark.parametrize("kv_tokens", [40_000, 10**6])
def test_the_measuring_script_describes_the_passes_that_ran_and_fixes_every_rate(tmp_path, monkeypatch, kv_tokens):
    engine, steps = Engine(CARDS["large"], kv_tokens), tmp_path / "steps.csv"
    vllm = SimpleNamespace(LLM=lambda *_, **__: SimpleNamespace(llm_engine=engine), SamplingParams=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")  # so that the script's setting is undone afterwards
    monkeypatch.setattr(measure_vllm, "perf_counter", lambda: engine.now)
    monkeypatch.setattr(sys, "argv", ["measure_vllm.py", "model", str(steps), "--kv-tokens", str(kv_tokens)])
    measure_vllm.main()

    with steps.open() as file:
        rows = [list(map(float, row)) for row in list(csv.reader(file))[1:]]
    for tokens, before, prompts, batch, context, seconds in rows:
        chunks, contexts = engine.passes[seconds]
        assert chunks == [(tokens, before)] * int(prompts)
        assert (len(contexts), sum(contexts)) == pytest.approx((batch, batch * context))
    assert set(simulator.calibrate(steps, "llama-3.1-8b").gpu.assumed) == {"rates.layer_s", "memory_bytes"}
    assert abs(latency_error(engine.card, steps, conversations(160, 10), 128)) < 0.06
