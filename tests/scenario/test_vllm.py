"""A server as a `vllm serve` line, and back."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator.errors import DoesNotFitError, InputError
from simulator.hardware.catalogue import hub_names
from simulator.scenario.machine import build_machine
from simulator.scenario.vllm.read import read_line
from simulator.scenario.vllm.write import serve_line

BASE = {
    "radio.model": "none",
    "server.gpu": "l40s",
    "workload.arrivals": {"rate_per_s": 30, "duration_s": 0.6},
    "workload.classes": [{"input_tokens": 1500, "output_tokens": 40, "shared_prefix_tokens": 200, "deadline_s": 3}],
}
CONFIG = {
    "model_type": "llama", "num_hidden_layers": 4, "hidden_size": 512, "intermediate_size": 1024,
    "num_attention_heads": 8, "vocab_size": 1000,
}  # fmt: skip


def base():
    return simulator.load(simulator.Scenario(), BASE)


def offline(name):
    raise AssertionError(f"{name} was asked for")


def read(line):
    changes, unmodelled = read_line(line, base(), offline)
    return simulator.load(base(), changes), unmodelled


@settings(max_examples=10)
@given(
    st.sampled_from([("qwen3-8b", None), ("llama-3.1-8b", "eagle3-llama-8b"), ("gpt-oss-20b", "ngram")]),
    st.booleans(),
    st.fixed_dictionaries(
        {},
        optional={
            "gpus": st.just(2),
            "weight_bits": st.sampled_from([4, 8]),
            "kv_bits": st.just(8),
            "memory_share": st.just(0.45),
            "memory_bytes": st.just(20_000_000_000),
            "kv_tokens": st.integers(4100, 9000),
            "max_model_len": st.just(4096),
            "block_tokens": st.just(16),
            "max_sequences": st.integers(1, 8),
            "max_batch_tokens": st.just(512),
            "max_waiting": st.integers(0, 3),
            "prefix_cache": st.booleans(),
            "draft_tokens": st.integers(1, 5),
        },
    ),
)
def test_a_server_turned_into_a_line_and_back_gives_the_same_results(models, drafts, keys):
    keys = {
        f"server.{key}": value for key, value in (keys | dict(zip(("model", "draft"), models, strict=True))).items()
    }
    scenario = simulator.load(base(), keys | {"policy": "fcfs-sd" if drafts else "fcfs-ad"})
    try:
        expected = simulator.run(scenario).requests
    except DoesNotFitError:
        return
    back, unmodelled = read(serve_line(scenario.server, drafts).command)
    assert not unmodelled
    columns = ["outcome", "ttft_s", "latency_s", "cached_tokens"]
    assert simulator.run(back).requests[columns].equals(expected[columns])


def test_the_line_has_vllm_s_own_flags():
    keys = {"model": "qwen3-32b", "gpus": 2, "memory_share": 0.8, "max_sequences": 64, "prefix_cache": False}
    server = simulator.load(base(), {f"server.{key}": value for key, value in keys.items()}).server
    assert serve_line(server, drafts=False).command == (
        "vllm serve Qwen/Qwen3-32B --tensor-parallel-size 2 --max-model-len auto --max-num-seqs 64 "
        "--max-num-batched-tokens 2048 --gpu-memory-utilization 0.8 --no-enable-prefix-caching"
    )
    assert serve_line(server.model_copy(update={"engine": "sglang"}), drafts=False).command is None


def test_memory_share_is_of_the_whole_card():
    whole, part = (build_machine(simulator.load(base(), {"server.memory_share": x}).server) for x in (1.0, 0.5))
    assert whole.memory_bytes - part.memory_bytes == pytest.approx(45 * 2**30 / 2, rel=0.01)


@pytest.mark.parametrize("name", hub_names())
def test_each_catalogue_model_is_found_by_its_name_on_the_hub(name):
    assert read_line(f"vllm serve {hub_names()[name]}", base(), offline).changes["server.model"] == name


def test_a_folder_s_name_stays_one_word_of_the_line(tmp_path):
    (folder := tmp_path / 'it\'s; $(a) `b` "c" #d').mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    line = serve_line(simulator.load(base(), {"server.model": folder / "config.json"}).server, False).command
    assert shlex.split(line)[2] == str(folder)
    assert Path(read(line)[0].server.model) == folder / "config.json"


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve Qwen/Qwen3-8B -tp 2 --max-model-len 8K --spec-method ngram --spec-tokens 4 --port 8000",
        "$ /opt/bin/vllm serve --model=qwen/qwen3-8b --tensor_parallel_size=2 \\\r\n --max-model-len\u00a08192 \\ \n"
        " -sc.method=ngram -sc.num_speculative_tokens 4 2>&1 | tee log",
        "# mine\nHF_TOKEN=x docker run --gpus all -p 8000:8000 vllm/vllm-openai:latest --model /models/Qwen3-8B/ -tp 4 "
        """-tp 2 --max-model-len 8192 -sc '{"method": "ngram", "num_speculative_tokens": 4}' --dtype auto &""",
        "python -m vllm.entrypoints.openai.api_server --model Qwen/Qwen3-8B-Base -tp=2 --max-model-len 8.192k "
        "--speculative-model [ngram] --num-speculative-tokens 4 # as before",
    ],
)
def test_a_line_as_people_paste_it_reads_as_a_clean_one(line):
    scenario, unmodelled = read(line)
    keys = scenario.server.model_dump(include={"model", "gpus", "max_model_len", "draft", "draft_tokens"})
    assert keys == {"model": "qwen3-8b", "gpus": 2, "max_model_len": 8192, "draft": "ngram", "draft_tokens": 4}
    assert (scenario.policy, unmodelled) == ("fcfs-sd", [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "one whole line"),
        ("vllm serve a/b; vllm serve c/d", "one whole line"),
        ("vllm serve --port 1", "one model"),
        ("vllm serve 'Qwen/Qwen3-8B", "quotes"),
        ("vllm serve $MODEL", "not in the catalogue"),
        ("vllm serve Qwen/Qwen3-8B \u2014tp 2", "long dashes"),
        ("vllm serve Qwen/Qwen3-8B -tp $N", "whole number"),
        ("vllm serve Qwen/Qwen3-8B --max-num-seqs 0", "at least 1"),
        ("vllm serve Qwen/Qwen3-8B --max-num-seqs", "takes one value"),
        ("vllm serve Qwen/Qwen3-8B --gpu-memory-utilization 90", "memory_share"),
        ("vllm serve Qwen/Qwen3-8B --config my.yaml", "--config is not read"),
        ("vllm serve Qwen/Qwen3-8B -sc {method:ngram}", "not a JSON table"),
        ("vllm serve Qwen/Qwen3-8B --spec-method ngram", "num_speculative_tokens"),
    ],
)
def test_a_bad_line_is_refused_by_its_cause(line, message):
    with pytest.raises(InputError, match=message):
        read(line)


def test_init_writes_a_scenario_names_what_is_not_modelled_and_keeps_no_secret(cli):
    line = "VLLM_USE_X=1 vllm serve Qwen/Qwen3-8B --max-num-seqs 64 -tp 2 --api-key s3cret"
    line += " --enforce-eager -pp 2 --new s3cret"
    done = cli("init", "--from-vllm", line, "--out", "mine.toml", "--gpu", "l40s")
    assert "VLLM_USE_X, --enforce-eager, --pipeline-parallel-size, --new." in done.err
    assert "s3cret" not in done.out + done.err + Path("mine.toml").read_text()
    server = simulator.load("mine.toml").server
    assert (server.gpu, server.gpus, server.max_sequences, server.draft) == ("l40s", 2, 64, "none")
    assert "already here" in cli("init", "--from-vllm", line, "--out", "mine.toml").err
    assert "--gpu" in cli("init", "--from-vllm", "vllm serve meta-llama/Llama-3.1-70B").err
    assert not Path("vllm.toml").exists()


def test_init_keeps_a_scenario_s_workload_and_fetches_a_model_that_the_catalogue_lacks(cli, monkeypatch):
    monkeypatch.setattr("simulator.hardware.huggingface.hub.download_config", lambda _: json.dumps(CONFIG).encode())
    assert not cli("init", "rush-hour", "--from-vllm", "vllm serve acme/Tiny", "--out", "new/mine.toml").code
    scenario = simulator.load("new/mine.toml")
    assert Path(scenario.server.model) == Path("new/Tiny.json").absolute()
    assert scenario.workload == simulator.load("rush-hour").workload
