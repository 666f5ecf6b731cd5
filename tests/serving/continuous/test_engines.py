"""Naming an engine gives what that engine does."""

from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given, settings

import simulator
from simulator.serving.continuous.kv_cache import KvCache
from tests.builders import TARGET, crowded, on_any_server, replay, scenario

SECOND_A_PASS = {"model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 1}, "draft": "none"}


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize(("engine", "latency_s", "gap_s"), [("vllm", 10, 1), ("sglang", 13, 4)])
def test_sglang_stops_its_batch_for_a_prompt_and_vllm_does_not(tmp_path, engine, latency_s, gap_s, skip):
    """The second prompt takes three passes."""
    server = SECOND_A_PASS | {"engine": engine, "max_batch_tokens": 100, "skip_passes": skip}
    result = replay(tmp_path, [(0, 10, 10), (1.5, 250, 2)], {"server": server}, "fcfs-ad", tokens=True)
    assert result.requests["latency_s"][0] == pytest.approx(latency_s, abs=0.1)
    assert result.requests["longest_gap_s"].tolist() == pytest.approx([gap_s, 1])
    assert result.tokens.groupby("id")["made_s"].diff().max() == pytest.approx(gap_s)


@pytest.mark.parametrize(("engine", "preempted", "queued_s"), [("vllm", True, 1), ("trtllm", False, 200)])
def test_tensorrt_admits_only_what_it_will_never_evict(tmp_path, engine, preempted, queued_s):
    server = SECOND_A_PASS | {"engine": engine, "kv_tokens": 384}
    requests = replay(tmp_path, [(0, 10, 200), (0, 10, 200)], {"server": server}, "fcfs-ad").requests
    assert (requests["preempted_s"][1] > 0) == preempted
    assert requests["queue_s"][1] == pytest.approx(queued_s, abs=1.1)


@pytest.mark.parametrize(
    ("engine", "gpu", "policy", "limits"),
    [
        ("vllm", "dgx-spark", "fcfs-ad", [2048, 256]),
        ("sglang", "rtx-4090", "fcfs-ad", [4096, 2048]),
        ("sglang", "l40s", "fcfs-sd", [4096, 48]),
    ],
)
def test_limits_are_the_engines_own(tmp_path, engine, gpu, policy, limits):
    [server] = (
        replay(tmp_path, [(0, 9, 9)], {"server": {"engine": engine, "gpu": gpu}}, policy).summary["servers"].values()
    )
    assert [server["max_batch_tokens"], server["max_sequences"]] == limits


def test_a_preempted_sequence_finds_its_own_blocks(tmp_path):
    """The first takes only the end of the second's KV, so most of 1,000 tokens need no second prefill."""

    def latency_s(cache):
        server = {"model": "llama-2-7b", "kv_tokens": 2080, "prefix_cache": cache}
        return replay(tmp_path, [(0, 1000, 60), (0, 1000, 60)], {"server": server}, "fcfs-ad").requests["latency_s"][1]

    prefill_s = replay(tmp_path, [(0, 1000, 1)], {"server.model": "llama-2-7b"}, "fcfs-ad").requests["latency_s"][0]
    assert latency_s(False) - latency_s(True) == pytest.approx(prefill_s, rel=0.25)


@pytest.mark.slow
@settings(max_examples=20)
@given(on_any_server(crowded(["fcfs-ad", "edf-sd"])))
def test_a_cache_that_is_kept_only_for_the_preempted_equals_one_that_always_is(overrides):
    overrides["server"] |= {"prefix_cache": True, "kv_tokens": 600}
    loaded, build = scenario(overrides), KvCache.__init__

    def always(self, *arguments):
        build(self, *arguments)
        self.expect_sharing()

    with patch.object(KvCache, "__init__", always):
        expected = simulator.run(loaded).requests
    pd.testing.assert_frame_equal(simulator.run(loaded).requests, expected, check_exact=True)
