"""The prefix cache, against a plain cache that keeps an entry for each block."""

import json
from collections import OrderedDict
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator.client.drafting import Drafter
from simulator.serving.continuous.scheduler import Scheduler
from simulator.serving.continuous.sequence import AWAY, DECODING
from tests.builders import reacting, replay, scenario, toy_server

SPAN = 48  # tokens that a hash id names


def plain_hits(prompts, capacity_blocks):
    """One request at a time, each with one token of output. A block is named by all the ids up to its end."""
    cache, hits = OrderedDict(), []
    for tokens, ids in prompts:
        blocks = [(ids[: (end - 1) // SPAN + 1], end) for end in range(16, tokens + 1, 16)]
        found = next((n for n, block in enumerate(blocks) if block not in cache or block[1] == tokens), len(blocks))
        hits.append(16 * found)
        for block in blocks:
            cache.pop(block, None)
        while len(cache) + -(-tokens // 16) > capacity_blocks:
            cache.popitem(last=False)
        cache.update(dict.fromkeys(reversed(blocks)))
    return hits


@st.composite
def prompts(draw):
    ids = tuple(draw(st.lists(st.integers(0, 1), min_size=1, max_size=4)))
    return SPAN * len(ids) - draw(st.sampled_from([1, 15, 20, 47])), ids


@settings(max_examples=30)
@given(st.lists(prompts(), min_size=2, max_size=25), st.sampled_from([13, 20, 40, 1000]))
def test_hits_equal_those_of_a_plain_cache_of_blocks(tmp_path_factory, asked, blocks):
    rows = [(second, tokens, 1, json.dumps(ids), SPAN) for second, (tokens, ids) in enumerate(asked)]
    server = toy_server(prefix_cache=True, kv_tokens=16 * blocks)
    columns = "arrival_s,input_tokens,output_tokens,hash_ids,block_tokens"
    result = replay(tmp_path_factory.mktemp("cache"), rows, {"server": server}, "fcfs-ad", columns)
    expected = plain_hits(asked, blocks)
    assert result.requests["cached_tokens"].tolist() == expected
    assert result.summary["prefix_cache"]["hit_share"] == sum(expected) / sum(tokens for tokens, _ in asked)


def play(folder, rows, kind, policy="fcfs-ad", events=(), **server):
    overrides = {"server": toy_server(prefix_cache=True, **server), "workload.classes": [kind], "events": list(events)}
    return replay(folder, rows, overrides, policy).requests


class Watcher:
    """Admits everyone, and notes what each was told had been evicted."""

    every_pass = True

    def __init__(self):
        self.evicted = []

    def decide(self, view):
        self.evicted += [job.evicted_tokens for job in view.arrived]
        return simulator.Decision(admit=[job.id for job in view.waiting])


@pytest.mark.parametrize(("others", "evicted"), [(0, 0), (3, 10_000), (5, 0)])
def test_a_policy_is_told_what_the_drafts_memory_would_have_kept(tmp_path, others, evicted):
    """Beside no KV of the draft, the cache holds three prompts. The draft's 2.5 GB would hold nearly two more."""
    rows = [(5 * place, 10_001, 1, f"[{key}]", 10_240) for place, key in enumerate([0, *range(1, others + 1), 0])]
    columns = "arrival_s,input_tokens,output_tokens,hash_ids,block_tokens"
    replay(tmp_path, rows, {"server": {"prefix_cache": True, "kv_tokens": 24_016}}, policy := Watcher(), columns)
    assert policy.evicted[-1] == evicted


def test_a_later_turn_finds_the_earlier_prompts_and_answers_until_an_outage(tmp_path):
    kind = {"turns": 4, "think_s": 1, "input_tokens": 20, "output_tokens": 30}
    requests = play(tmp_path, [(0, 100, 30)], kind, events=[{"kind": "outage", "start_s": 3, "duration_s": 0.1}])
    assert requests["cached_tokens"].tolist() == [0, 128, 176, 0]


def test_a_shared_prompt_takes_its_memory_once(tmp_path):
    rows = [(0.02 * n, 820, 20) for n in range(4)]
    assert play(tmp_path, rows, {"shared_prefix_tokens": 800}, kv_tokens=1000)["queue_s"].max() < 1e-9
    assert play(tmp_path, rows, {}, kv_tokens=1000)["queue_s"].max() > 0.5


def test_the_draft_skips_a_cached_prefix_too(tmp_path):
    rows, kind = [(0, 2001, 1), (5, 2001, 1), (10, 1, 1)], {"shared_prefix_tokens": 2000}
    overrides = {"server": {"prefix_cache": True, "model": "llama-2-7b"}, "workload.classes": [kind]}
    cold_s, warm_s, one_token_s = replay(tmp_path, rows, overrides, "fcfs-sd").requests["prefill_s"]
    assert warm_s == pytest.approx(one_token_s, rel=0.01)
    assert cold_s > 10 * warm_s


def blocks_of(sequence, tokens):
    """Each whole block of its first `tokens`, by the span in which it ends."""
    spans = sequence.request.prefix or [(sequence.request.id, tokens)]
    return {(next(key for key, end in spans if end >= stop), stop) for stop in range(16, tokens + 1, 16)}


@contextmanager
def memory_audited():
    """10. Before every pass, counts the blocks one by one, and compares the scheduler's account with that."""
    schedule, verdict, drafts_asked = Scheduler.schedule, Drafter.verdict, {}

    def noted(self, sequence, answer):
        drafts_asked[sequence] = answer.drafts
        verdict(self, sequence, answer)

    def audited(self, now, horizon):
        run, kv = schedule(self, now, horizon), self.kv
        if not kv.prefixes:  # nothing is shared, or awaited
            return run
        self.evict(None)
        machine, held_bytes, kept_bytes = kv._machine, 0, 0
        for draft, model in enumerate([machine.target, machine.draft][: 1 + bool(machine.draft)]):
            shared, own = set(), 0
            for sequence in [each for each in self.running if each.depth or not draft]:
                tokens = sequence.prompt_tokens
                if sequence.state == DECODING:
                    tokens = sequence.request.input_tokens + self.decoding.generated(sequence) + sequence.depth
                elif sequence.state == AWAY:
                    tokens += drafts_asked[sequence]
                segments = kv.prefixes._held[draft].get(sequence, ())
                assert all(kv.prefixes._segments[draft][each.key] is each for each in segments)
                assert all(each.cached >= each.users[sequence] for each in segments)
                offered = sum(each.users[sequence] for each in segments)
                shared |= blocks_of(sequence, offered)
                own += -(-tokens // 16) - offered // 16
            cached = sum(segment.cached for segment in kv.prefixes._segments[draft].values())
            held_bytes += 16 * (len(shared) + own) * model.kv_bytes
            kept_bytes += (cached - 16 * len(shared)) * model.kv_bytes
        room_bytes = machine.kv_room_bytes(kv.gpu.draft_ready < 10**30)
        assert self.free_bytes() == pytest.approx(room_bytes - held_bytes, abs=1)
        assert 0 <= kept_bytes <= room_bytes - held_bytes + 1
        return run

    with patch.object(Scheduler, "schedule", audited), patch.object(Drafter, "verdict", noted):
        yield


@settings(max_examples=25)
@given(reacting(["fcfs-ad", "fcfs-sd", "edf-sd", "live", "fcfs-device"]))
def test_a_cached_block_is_counted_once_and_kept_while_in_use(overrides):
    overrides["server"] |= {"prefix_cache": True}
    with memory_audited():
        simulator.run(scenario(overrides))


@pytest.mark.parametrize(("tokens", "share"), [(10**8, 0.320), (3 * 10**6, 0.141), (10**6, 0.049), (400_000, 0.040)])
def test_hit_shares_of_mooncakes_trace(shared, tokens, share):
    server = {
        "gpu": "h100-80gb",
        "prefix_cache": True,
        "kv_tokens": tokens,
        "max_sequences": 1,
        "max_batch_tokens": 10**6,
    }
    loaded = scenario({"workload.trace.path": shared / "data/traces/mooncake-conversation.jsonl", "server": server})
    assert simulator.run(loaded, "fcfs-ad").summary["prefix_cache"]["hit_share"] == pytest.approx(share, abs=0.01)
