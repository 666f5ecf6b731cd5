"""Engines, drafts and a GPU file's own settings, as a scenario meets them."""

import json

import pytest

import simulator
from simulator.errors import InputError
from simulator.hardware.catalogue import find_gpu
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.server import ServerSettings
from tests.builders import TARGET, replay, scenario
from tests.hardware.shapes import CARD, DENSE, EXPERTS, RECURRENT, WINDOWED, written

HEAD = DENSE | {"num_hidden_layers": 1, "max_position_embeddings": 64}
LAYER = 2048 * 128 * 2 * (16 + 4) + 3 * 2048 * 8192  # parameters


def summary(folder, server, rows=((0, 100, 5),), policy="fcfs-ad"):
    return replay(folder, rows, {"server": server}, policy).summary


@pytest.mark.parametrize(
    ("engine", "gpu", "limits"),
    [
        ("bare", "h100-80gb", (2048, 256)),
        ("vllm", "h100-80gb", (8192, 1024)),
        ("vllm", "a100-80gb", (2048, 256)),
        ("vllm", "l40s", (2048, 256)),
        ("sglang", "b200", (16384, 2048)),
        ("llama.cpp", "l4", (2048, 4)),
    ],
)
def test_limits_follow_the_engine_and_the_card_even_after_a_scenario_is_copied(engine, gpu, limits):
    settings = with_limits(simulator.load(scenario({}), {"server.engine": engine, "server.gpu": gpu}).server)
    assert (settings.max_batch_tokens, settings.max_sequences) == limits


def test_a_stated_key_wins_even_if_it_is_the_default(tmp_path):
    config = DENSE | {"quantization_config": {"quant_method": "fp8", "kv_cache_scheme": "FP8"}}
    server = written(tmp_path, config, engine="vllm")
    assert summary(tmp_path, server)["assumed"]["model"].endswith("8-bit weights, 8-bit KV")
    stated = summary(tmp_path, server | {"weight_bits": 16, "kv_bits": 16, "max_sequences": 256})
    assert "bit" not in stated["assumed"]["model"]
    assert [(each["max_batch_tokens"], each["max_sequences"]) for each in stated["servers"].values()] == [(8192, 256)]


def test_vllm_takes_the_whole_card_in_blocks_of_64(tmp_path):
    bare, vllm = (build_machine(ServerSettings(**written(tmp_path, engine=name))) for name in ("bare", "vllm"))
    assert (vllm.memory_bytes - bare.memory_bytes, vllm.block_tokens, bare.block_tokens) == (8e9, 64, 16)


def test_a_files_host_costs_and_limits_apply_with_no_other_key(tmp_path):
    host = {"pass_s": 0.1, "sequence_s": 0.01, "request_s": 2, "prompt_token_s": 0.003}
    card = CARD | {"host": host, "limits": {"max_sequences": 2}, "engine": "mine"}
    times = replay(tmp_path, [(0, 100, 5)] * 3, {"server": written(tmp_path, DENSE, card)}, "fcfs-ad").requests
    assert times["ttft_s"].tolist() == pytest.approx([2.4, 2.4, 2.4 + 4 * 0.12 + 0.1], abs=0.025)
    assert times["tpot_s"].tolist() == pytest.approx([0.12, 0.12, 0.11], abs=0.003)


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize(
    ("engine", "host", "first_tokens_s"),
    [
        ("vllm", None, [1, 3, 3, 6, 10, 10]),
        ("llama.cpp", None, [1, 2, 2, 5, 9, 9]),
        ("vllm", {"request_s": 0.01}, [1, 2, 2, 5, 9, 9]),
    ],
)
def test_a_request_misses_the_pass_that_its_engine_has_planned_already(tmp_path, engine, host, first_tokens_s, skip):
    """Passes take a second. The last two requests come during the first one's eighth."""
    server = written(tmp_path, card=CARD | ({"host": host} if host else {}), engine=engine, skip_passes=skip)
    server |= {"model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 1}, "draft": "none"}
    rows = [(0.2, 9, 1), (0.9, 9, 1), (3.5, 9, 1), (7.2, 9, 1), (7.5, 9, 1)]
    for tokens, last_s in ((9, first_tokens_s[4:]), (8, [9, 9])):  # with no ninth, nothing was planned
        requests = replay(tmp_path, [(0, 9, tokens), *rows], {"server": server}, "fcfs-ad").requests
        assert (requests["arrival_s"] + requests["ttft_s"]).tolist() == pytest.approx(
            first_tokens_s[:4] + last_s, abs=0.05
        )


@pytest.mark.parametrize("engine", ["bare", "vllm"])
def test_a_logged_kv_size_has_paid_for_the_draft(engine):
    machine = build_machine(ServerSettings(model="qwen3-8b", kv_tokens=20_000, engine=engine))
    assert machine.longest_tokens(True) == 20_000


def test_more_kv_than_the_card_holds_is_warned_of(tmp_path):
    assert not summary(tmp_path, {"kv_tokens": 60_000})["warnings"]
    [warning] = summary(tmp_path, {"kv_tokens": 300_000})["warnings"]
    assert "55 GB" in warning
    assert "24 GiB" in warning


def test_a_draft_that_vllm_would_refuse_is_warned_of_if_it_is_used(tmp_path):
    server = {"draft": "qwen3-0.6b", "engine": "vllm"}
    assert "vLLM would refuse" in summary(tmp_path, server, policy="fcfs-sd")["warnings"][0]
    assert not summary(tmp_path, server)["warnings"]


def test_a_long_request_fits_where_most_layers_keep_a_window(tmp_path):
    for config, served in ((DENSE, 0), (WINDOWED, 1)):
        server = written(tmp_path, config, kv_tokens=1000)
        for policy in ("fcfs-ad", "ad-only"):
            assert summary(tmp_path, server, [(0, 3000, 5)], policy)["outcomes"]["on_time"] == served


@pytest.mark.parametrize(
    ("keys", "parameters"),
    [
        ({}, LAYER + 2 * 2048**2),
        ({"draft_vocab_size": 500}, LAYER + 2048 * 128 * (16 + 8) + 3 * 2048**2 + 500 * 2048),
    ],
)
def test_an_eagle_head_shares_its_targets_embeddings_and_context(tmp_path, keys, parameters):
    (tmp_path / "head.json").write_text(json.dumps(HEAD | keys))
    server = written(tmp_path, draft=str(tmp_path / "head.json"))
    assert build_machine(ServerSettings(**server)).draft.weight_bytes == pytest.approx(2 * parameters, rel=1e-3)
    assert summary(tmp_path, server, [(0, 3000, 20)], "fcfs-sd")["modes"]["sd"] == 1


FLASH = DENSE | {"num_hidden_layers": 2, "block_size": 8, "dflash_config": {"target_layer_ids": [1, 3, 5]}}
SPECULATORS = {
    "speculators_model_type": "dflash", "block_size": 8, "aux_hidden_state_layer_ids": [2, 4, 6],
    "transformer_layer_config": DENSE | {"num_hidden_layers": 2},
}  # fmt: skip


@pytest.mark.parametrize("keys", [FLASH, SPECULATORS])
def test_a_block_draft_shares_its_targets_tables_and_drafts_in_one_pass(tmp_path, keys):
    (tmp_path / "flash.json").write_text(json.dumps(keys))
    server = written(tmp_path, draft=str(tmp_path / "flash.json"), draft_tokens=7)
    machine = build_machine(ServerSettings(**server))
    assert machine.draft.weight_bytes == pytest.approx(2 * (2 * LAYER + 3 * 2048**2), rel=1e-3)
    assert [(each.of_draft, each.tokens) for each in machine.round(7).passes] == [(True, 8), (False, 8)]
    with pytest.raises(InputError, match="at most 7, by its block_size"):
        build_machine(ServerSettings(**server | {"draft_tokens": 8}))


def test_a_sequence_that_drafts_keeps_one_more_recurrent_state_for_each_drafted_token(tmp_path):
    machine = build_machine(ServerSettings(**written(tmp_path, RECURRENT, draft="ngram", draft_tokens=5)))
    state_bytes = 7 * 4096 * (16 + 4) * 2
    assert [machine.sequence_bytes(0, drafted) for drafted in (False, True)] == [state_bytes, 6 * state_bytes]
    assert machine.draft.kv_line(0) == (5 * state_bytes, 0)


def test_names_may_have_any_letter_case():
    typed = ServerSettings(gpu="RTX 4090", model="Qwen3-8B", draft="NGram", engine="vLLM")
    plain = ServerSettings(gpu="rtx-4090", model="qwen3-8b", draft="ngram", engine="vllm")
    assert build_machine(typed) == build_machine(plain)


def test_an_mtp_layer_is_one_more_of_the_targets_and_ngrams_cost_no_memory(tmp_path):
    mtp, ngram = (build_machine(ServerSettings(**written(tmp_path, EXPERTS, draft=name))) for name in ("mtp", "ngram"))
    assert mtp.draft.kv_bytes == mtp.target.kv_bytes / 8
    assert mtp.draft.weight_bytes == pytest.approx(mtp.target.weight_bytes / 8, rel=0.03)
    assert ngram.longest_tokens(True) == ngram.longest_tokens(False)
    assert ngram.weight_bytes(True) == ngram.weight_bytes(False)


@pytest.mark.parametrize(
    ("server", "note"),
    [
        ({}, "2 requests could not draft: with a round's drafts, that would pass the draft's context of 2,048"),
        ({"memory_bytes": 15_500_000_000}, "3 requests could not draft: tinyllama-1.1b does not fit"),
        ({"memory_bytes": 16_000_000_000}, "1 request could not draft: with the draft's KV, memory holds only"),
    ],
)
def test_requests_that_cannot_draft_are_counted_with_the_reason(tmp_path, server, note):
    rows = [(0, 1000, 5), (9, 2100, 5), (18, 2044, 3)]
    notes = summary(tmp_path, {"model": "llama-2-7b"} | server, rows, "balance")["notes"]
    assert any(note in each for each in notes)


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"gpus": 3}, "cannot share the 32 attention heads"),
        ({"gpus": 2, "model": TARGET}, "its own pass times"),
        ({"draft": "mtp"}, "has no MTP layer"),
    ],
)
def test_what_no_server_would_start_is_refused(server, message):
    with pytest.raises(InputError, match=message):
        build_machine(ServerSettings(**server))


@pytest.mark.parametrize(
    ("server", "policy", "prompt", "level"),
    [
        ({}, "fcfs-ad", 100, "measured"),
        ({"gpu": "h200", "gpus": 2, "engine": "vllm", "model": "gpt-oss-120b"}, "fcfs-ad", 100, "measured"),
        ({"gpu": "h200", "gpus": 2, "engine": "vllm", "model": "qwen3-32b"}, "fcfs-ad", 100, "interpolated"),
        ({}, "fcfs-sd", 100, "interpolated"),
        ({}, "fcfs-ad", 20_000, "outside"),
        ({"gpu": "l4", "engine": "vllm"}, "fcfs-ad", 100, "outside"),
        ({"gpu": "h200", "engine": "vllm", "model": "qwen3.5-27b"}, "fcfs-ad", 100, "outside"),
    ],
)
def test_a_run_says_how_far_it_can_be_trusted(tmp_path, server, policy, prompt, level):
    figures = summary(tmp_path, server, [(0, prompt, 5)], policy)
    assert figures["trust"] == figures["assumed"]["trust"].partition(":")[0] == level


@pytest.mark.parametrize("policy", ["fcfs-sd", "sd-only"])
def test_llama_cpp_also_runs_each_verified_batch_through_its_draft(tmp_path, policy):
    """On a file's own rates that pass is all that differs. A static batch's first round checks one token fewer."""
    card = CARD | {"rates": find_gpu("rtx-4090").rates.model_dump(), "host": {"request_s": 0.01}}
    server = written(tmp_path, card=card, model="qwen3-8b", weight_bits=8, draft_tokens=3)
    static, rounds = policy == "sd-only", 10
    changes = {"workload.classes": [{"acceptance": 1}]}
    latency_s = {
        engine: replay(
            tmp_path, [(0, 100, 4 * rounds + (not static))], changes | {"server": server | {"engine": engine}}, policy
        )
        .requests["latency_s"]
        .item()
        for engine in ("vllm", "llama.cpp")
    }
    draft = build_machine(ServerSettings(**server, engine="vllm")).draft.cost
    passes = (
        [(3, 100), *((4, 103 + 4 * done) for done in range(rounds - 1))]
        if static
        else [(4, 100 + 4 * done) for done in range(rounds)]
    )
    more_s = sum(draft.batch_s(tokens) + draft.decode_s(1, context, tokens) for tokens, context in passes)
    assert latency_s["llama.cpp"] - latency_s["vllm"] == pytest.approx(more_s, rel=1e-4)
