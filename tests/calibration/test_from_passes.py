import csv
import itertools
import re
import tomllib

import numpy as np
import pytest

import simulator
from simulator.errors import InputError
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.scenario.machine import build_machine
from simulator.scenario.server import ServerSettings

COLUMNS = "prefill_tokens,prefill_context,prefill_sequences,decode_sequences,decode_context,seconds"
DECODES = [(0, 0, 0, batch, context) for batch, context in itertools.product((1, 8, 32, 128), (128, 1024, 4096))]
PREFILLS = [(tokens, 0, prompts, 0, 0) for tokens, prompts in itertools.product((32, 256, 1024), (1, 2))]
LONG = [(tokens, context, 1, 0, 0) for tokens, context in itertools.product((512, 2048), (8192, 32768))]
MIXED = [(tokens, 0, 1, batch, context) for tokens in (64, 512) for *_, batch, context in DECODES]
EVERY = DECODES + PREFILLS + LONG + MIXED


def true_s(tokens, before, prompts, batch, context):
    """An imaginary card, written apart from the cost model."""
    read = batch * (context + 1)
    pairs = prompts * tokens * (before + tokens / 2) + read
    return 0.012 + 50e-6 * prompts * tokens + 35e-6 * batch + 3e-9 * pairs + (1.6e-7 if prompts else 1e-7) * read


def steps(folder, shapes=EVERY, factors=None):
    path = folder / "steps.csv"
    rows = [(*shape, true_s(*shape) * (1 if factors is None else factors[row])) for row, shape in enumerate(shapes)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS.split(","), *rows])
    return path


def fitted(path, model="llama-3.1-8b", **options):
    calibration = simulator.calibrate(path, model, **options)
    cost = calibration.gpu.resident(find_model(model), options.get("weight_bits", 16), options.get("kv_bits", 16)).cost
    return calibration, cost


def coefficients(cost):
    return cost.fixed_s, cost.token_s, cost.token_s - cost.overlap_s, cost.pair_s, cost.context_s, cost.mixed_context_s


TRUE = 0.012, 50e-6, 35e-6, 3e-9, 1e-7, 1.6e-7


@pytest.mark.parametrize(
    ("model", "options"), [("llama-3.1-8b", {}), ("qwen3-0.6b", {}), ("llama-2-7b", {"weight_bits": 4, "kv_bits": 8})]
)
def test_the_fit_recovers_a_known_card(tmp_path, model, options):
    calibration, cost = fitted(steps(tmp_path), model, **options)
    assert coefficients(cost) == pytest.approx(TRUE, rel=1e-3)
    assert calibration.median_error < 1e-3
    assert set(calibration.gpu.assumed) == {"rates.layer_s", "memory_bytes"}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: re.sub(r"(?m)(^|(?<=,))(\d+)(?=,)", lambda count: f'"{int(count[0]):,}"', text),
        lambda text: "Passes of our card\n\n" + text.replace("_", " ").upper().replace(",", "\t"),
    ],
)
def test_rows_saved_by_a_spreadsheet_give_the_same_fit(tmp_path, resave):
    path = steps(tmp_path)
    path.write_bytes(resave(path.read_text()).encode())
    assert coefficients(fitted(path)[1]) == pytest.approx(TRUE, rel=1e-3)


def test_noise_and_cold_passes_hardly_move_the_fit(tmp_path):
    factors = np.random.default_rng(0).lognormal(0, 0.03, 3 * len(EVERY))
    factors[::23] *= 10
    _, cost = fitted(steps(tmp_path, 3 * EVERY, factors))
    assert coefficients(cost) == pytest.approx(TRUE, rel=0.12)


def test_many_small_prefills_do_not_outvote_the_large_ones_that_hold_most_tokens(tmp_path):
    # Up to 128 tokens, arithmetic hides wholly behind reading the weights.
    shapes = DECODES + [(tokens, 0, 1, 0, 0) for tokens in (*range(8, 129, 4), 1024, 2048)]
    factors = [0.012 / true_s(*shape) if 0 < shape[0] <= 128 else 1 for shape in shapes]
    _, cost = fitted(steps(tmp_path, shapes, factors))
    assert cost.fixed_s + cost.prefill_s(2048.0) == pytest.approx(true_s(2048, 0, 1, 0, 0), rel=0.15)


def test_the_error_is_of_passes_left_out_even_when_each_is_repeated(tmp_path):
    # Six rates can fit these six passes exactly, whatever their noise.
    shapes = [DECODES[0], DECODES[-3], DECODES[-1], PREFILLS[-1], LONG[-1], MIXED[-1]]
    calibration, _ = fitted(steps(tmp_path, 10 * shapes, 10 * [1.1, 0.9, 1.1, 0.9, 1.1, 0.9]))
    assert calibration.median_error > 0.05


@pytest.mark.parametrize(
    ("shapes", "rate"),
    [
        (DECODES + PREFILLS + LONG, "mixed_kv_byte_s"),
        (DECODES + PREFILLS + MIXED, "attention_flop_s"),
        (PREFILLS + LONG, "kv_byte_s"),
        (DECODES, "decode_flop_s"),
    ],
)
def test_a_rate_that_the_rows_cannot_fix_is_assumed(tmp_path, shapes, rate):
    calibration, _ = fitted(steps(tmp_path, shapes))
    assert "Measure" in calibration.gpu.assumed[f"rates.{rate}"]
    assert min(calibration.gpu.rates.model_dump().values()) > 0
    assert calibration.median_error < 0.03


def test_passes_that_get_faster_with_work_give_no_negative_rate(tmp_path):
    calibration, cost = fitted(steps(tmp_path, factors=[1e-4 / true_s(*shape) ** 2 for shape in EVERY]))
    assert min(coefficients(cost)) > 0
    assert any("poorly" in warning for warning in calibration.warnings)


def test_milliseconds_are_noticed(tmp_path):
    calibration, _ = fitted(steps(tmp_path, factors=[1000] * len(EVERY)))
    assert "in seconds" in calibration.warnings[0]


def test_the_file_runs_with_no_other_flag_and_serves_the_draft(cli, tmp_path):
    answer = cli("calibrate", steps(tmp_path), "--model", "llama-3.1-8b", "--out", "mine.toml")
    assert answer.code == 0
    assert "left out of the fit" in answer.out
    machine = build_machine(ServerSettings(gpu="mine.toml"))
    assert not machine.estimated
    assert machine.basis == "calibrated on llama-3.1-8b; 80 GiB of memory assumed"
    assert build_machine(ServerSettings(gpu="mine.toml", kv_tokens=1000)).basis == "calibrated on llama-3.1-8b"
    target, draft = machine.target.cost, machine.draft.cost
    # The draft reads a sixth of the bytes, in half of the layers, and keeps a quarter of the KV.
    assert 1 / 6 < draft.fixed_s / target.fixed_s < 1 / 2
    assert draft.context_s == pytest.approx(target.context_s / 4)
    short = "workload.arrivals.duration_s=1"
    assert "mine (calibrated" in cli("run", "--policy", "fcfs-sd", "--set", "server.gpu=mine.toml", "--set", short).out


def test_flags_give_what_the_rows_cannot(cli, tmp_path):
    flags = "--memory-bytes", "24e9", "--idle-w", "15", "--busy-w", "300"
    assert cli("calibrate", steps(tmp_path), "--model", "llama-3.1-8b", "--out", "mine.toml", *flags).code == 0
    gpu = find_gpu("mine.toml")
    assert (gpu.memory_bytes, gpu.idle_w, gpu.busy_w) == (24e9, 15, 300)
    assert "memory_bytes" not in gpu.assumed


def test_no_file_is_lost(cli, tmp_path):
    path, out = steps(tmp_path), tmp_path / "mine.toml"
    line = "calibrate", path, "--model", "llama-3.1-8b", "--out"
    out.write_text("mine")
    refused = cli(*line, out)
    assert (refused.code, out.read_text()) == (2, "mine")
    assert "--force" in refused.err
    assert cli(*line, out, "--force").code == 0
    assert tomllib.loads(out.read_text())["version"] == 1
    assert cli(*line, out).code == 0  # the same again changes nothing
    before = path.read_bytes()
    assert cli(*line, path, "--force").code == 2
    assert "cannot be written" in cli(*line, path / "mine.toml").err
    assert path.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mine.toml", "steps.csv"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["0,0,0,1,8,0.01"] * 9, "at least 5 different passes"),
        (["0,0,0,1,8,0.01", "0,0,0,2,8,0"], "line 3: seconds"),
        (["0,0,0,1,8,0.01", "0,0,0,-2,8,0.01"], "line 3: decode_sequences"),
        (["0,0,0,1,8,0.01", "0,0,0,0,8,0.01"], "line 3: decode_sequences"),
        (["0,0,0,1,8,0.01", "64,0,0,2,8,0.01"], "line 3: prefill_sequences"),
    ],
)
def test_bad_rows_are_named(tmp_path, rows, message):
    (tmp_path / "bad.csv").write_text("\n".join([COLUMNS, *rows]))
    with pytest.raises(InputError, match=message):
        simulator.calibrate(tmp_path / "bad.csv", "llama-2-7b", tmp_path / "out.toml")
    assert not (tmp_path / "out.toml").exists()


@pytest.mark.parametrize(
    "option", [{"weight_bits": 0}, {"kv_bits": float("nan")}, {"memory_bytes": 24}, {"idle_w": -1}]
)
def test_bad_options_are_named(tmp_path, option):
    with pytest.raises(InputError, match=next(iter(option))):
        simulator.calibrate(steps(tmp_path), "llama-2-7b", **option)
