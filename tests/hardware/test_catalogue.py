import pytest

from simulator.errors import InputError
from simulator.hardware.catalogue import find_gpu, find_model, gpu_names, model_names
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings
from tests.builders import DRAFT, TARGET

BILLIONS = {
    "llama-2-7b": 6.738, "tinyllama-1.1b": 1.100, "llama-3.1-8b": 8.030, "llama-3.2-1b": 1.236, "qwen3-8b": 8.191,
    "qwen3-0.6b": 0.596, "llama-3.1-70b": 70.55, "qwen3-32b": 32.76, "qwen3-30b-a3b": 30.53, "qwen3-235b-a22b": 235.1,
    "qwen3-next-80b-a3b": 79.67, "qwen3.5-27b": 26.90, "gpt-oss-20b": 20.91, "gpt-oss-120b": 116.8,
    "gemma-3-27b": 27.01, "mixtral-8x7b": 46.70, "deepseek-v3": 671.0, "llama-4-scout": 107.8,
    "eagle3-llama-8b": 0.4247,
}  # fmt: skip


@pytest.mark.parametrize("name", model_names())
def test_models_have_their_known_sizes_and_drafts_share_their_vocabulary(name):
    model = find_model(name)
    assert model.parameters / 1e9 == pytest.approx(BILLIONS[name], rel=0.0005)
    assert find_model(model.draft or name).vocabulary == model.vocabulary


@pytest.mark.parametrize("name", gpu_names())
def test_every_figure_has_a_source_or_is_assumed(name):
    gpu = find_gpu(name)
    figures = {key for key, value in gpu if isinstance(value, float)} | ({"rates"} if gpu.rates else set())
    assert figures <= {*gpu.sources, *gpu.assumed}


@pytest.mark.parametrize("name", gpu_names())
def test_cards_are_marked_and_none_reads_faster_than_its_memory(name):
    machine = build_machine(ServerSettings(gpu=name, engine="bare", memory_bytes=10**11))
    assert machine.estimated == (name not in ("rtx-4090", "a100-80gb")) == ("estimate" in machine.basis)
    cost, bandwidth = machine.target.cost, machine.bandwidth_bytes_per_s
    assert cost.fixed_s > 15e9 / bandwidth
    assert cost.mixed_context_s > 2 * cost.context_s > 2 * 131_072 / bandwidth


def test_fewer_bits_save_memory_and_reading_but_no_arithmetic():
    full, small = (build_machine(ServerSettings(weight_bits=w, kv_bits=k)).target for w, k in ((16, 16), (4, 8)))
    assert full.weight_bytes == pytest.approx(16.06e9, rel=1e-3)
    assert small.weight_bytes == pytest.approx(6.98e9 / 2 + 1.05e9 * 2, rel=1e-3)  # embeddings and head stay at 16
    assert (full.kv_bytes, small.kv_bytes) == (131_072, 65_536)
    assert small.cost.context_s == pytest.approx(full.cost.context_s / 2)
    assert 0.25 < small.cost.fixed_s / full.cost.fixed_s < 0.4
    assert small.cost.token_s == full.cost.token_s
    assert small.name == "llama-3.1-8b, 4-bit weights, 8-bit KV"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gpu": "rtx4090"}, "Did you mean 'rtx-4090'"),
        ({"draft": "."}, "server.draft: . is a folder"),
        ({"weight_bits": 32}, "does not fit"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        build_machine(ServerSettings(**settings))


@pytest.mark.parametrize(
    ("find", "lines", "message"),
    [
        (find_gpu, "", "needs bandwidth_bytes_per_s"),
        (find_gpu, "bandwidth_bytes_per_s = 1e12\nidle_w = 300\nbusy_w = 20", "idle_w is above busy_w"),
        (find_gpu, "version = 2\nnew_key = 1", "format 2, .* Upgrade"),
        (find_model, "version = 2", "format 2, .* Upgrade"),
    ],
)
def test_bad_files_are_named(tmp_path, find, lines, message):
    (tmp_path / "mine.toml").write_text(f'name = "mine"\nmemory_bytes = 24e9\nflops_per_s = 1e14\n{lines}')
    with pytest.raises(InputError, match=message):
        find(str(tmp_path / "mine.toml"))


def test_a_file_saved_on_windows_is_read_and_its_data_sheet_gives_the_times(tmp_path):
    lines = 'name = "Zoë"', "memory_bytes = 30e9", "flops_per_s = 1e14", "bandwidth_bytes_per_s = 1e12"
    (tmp_path / "mine.toml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    machine = build_machine(ServerSettings(gpu=str(tmp_path / "mine.toml"), engine="bare"))
    assert (machine.gpu, machine.estimated, machine.memory_bytes) == ("Zoë", True, 27e9 - 1.7e9)
    assert machine.target.cost.fixed_s == pytest.approx(32 * 55e-6 + 15.01e9 / 0.85e12, rel=1e-3)
    assert machine.target.cost.token_s == pytest.approx(2 * 6.98e9 / 0.8e14, rel=1e-3)


def test_an_estimate_is_marked_if_it_times_either_model():
    assert build_machine(ServerSettings(gpu="l4", model=TARGET, draft="tinyllama-1.1b")).estimated
    assert not build_machine(ServerSettings(gpu="l4", model=TARGET, draft=DRAFT)).estimated


def test_a_draft_of_another_vocabulary_is_marked():
    assert build_machine(ServerSettings()).draft.name == "llama-3.2-1b"
    assert "vocabulary is not the target's" in build_machine(ServerSettings(draft="qwen3-0.6b")).draft.name
