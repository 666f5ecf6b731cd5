"""What a scenario gets for the keys that it does not state, and what a saved one keeps."""

import tomllib
from pathlib import Path

import pandas as pd
import pytest

import simulator
from simulator import InputError, Scenario
from simulator.hardware.speculation import tokens_a_round
from tests.builders import replay

SHORT = {"workload.arrivals.duration_s": 5}
SAVED = Path(__file__).parent.parent / "report"


def load(keys):
    return simulator.load(Scenario(), SHORT | keys)


@pytest.mark.parametrize(
    ("keys", "read", "expected"),
    [
        ({}, lambda s: (s.policy, s.server.sharing, s.server.engine), ("balance", "partitioned", "vllm")),
        ({"workload.classes": [{"itl_limit_s": 1}]}, lambda s: s.policy, "fcfs-ad"),
        ({"workload.classes": [{"itl_limit_s": 1}], "policy": "balance"}, lambda s: s.policy, "balance"),
        ({}, lambda s: s.prediction.source, "history"),
        ({"prediction.acceptance_cv": 0.1}, lambda s: s.prediction.source, "truth"),
        ({}, lambda s: s.server.prefix_cache, True),
        ({"server.engine": "bare"}, lambda s: s.server.prefix_cache, False),
        ({}, lambda s: (s.radio.uplink.frame_share, s.radio.uplink.max_power_dbm), (1, 23)),
        ({"radio.access": "shared"}, lambda s: (s.radio.uplink.frame_share, s.radio.interference), (0.229, "constant")),
        ({"radio.access": "shared", "radio.downlink.time_share": 0.5}, lambda s: s.radio.uplink.frame_share, 1),
        ({"radio.access": "shared", "network.topology": "hexagonal"}, lambda s: s.radio.interference, "load"),
    ],
)
def test_a_key_follows_the_others_also_when_they_are_changed_later(keys, read, expected):
    assert read(load(keys)) == read(simulator.load(load({}), keys)) == expected


def test_a_value_that_followed_goes_when_its_reason_does():
    shared = load({"radio.access": "shared", "radio.sectors": 3})
    radio = simulator.load(shared, {"radio.access": "dedicated"}).radio
    assert (radio.uplink.frame_share, radio.interference) == (1, "constant")


def test_a_run_saves_the_keys_that_followed_for_each_server(tmp_path):
    sites = [{"name": "small"}, {"name": "large", "gpu": "h100-80gb"}]
    first = simulator.run(load({"network.servers": sites, "radio.access": "shared", "server.draft": "ngram"}))
    simulator.save(first, tmp_path / "out", report=False)
    saved = tomllib.loads((tmp_path / "out" / "scenario.toml").read_text())
    assert [(saved["server"] | site)["max_batch_tokens"] for site in saved["network"]["servers"]] == [2048, 8192]
    assert (saved["policy"], saved["prediction"]["source"], saved["server"]["prefix_cache"]) == (
        "balance",
        "history",
        True,
    )
    assert (saved["radio"]["uplink"]["time_share"], saved["workload"]["classes"][0]["acceptance"]) == (0.229, 0.42)
    assert simulator.run(simulator.load(tmp_path / "out" / "scenario.toml")).summary == first.summary


def test_a_released_folder_keeps_the_choices_that_it_ran_with():
    scenario = simulator.open_result(SAVED / "format-1").scenario
    shared = simulator.Scenario.model_validate(
        scenario.model_dump(exclude_none=True, by_alias=True) | {"workload": {}, "network": {}}
    )
    radio = simulator.load(shared, {"radio.access": "shared", "radio.sectors": 3}).radio
    assert (scenario.server.engine, scenario.server.prefix_cache, scenario.prediction.source) == (
        "bare",
        False,
        "truth",
    )
    assert (radio.uplink.frame_share, radio.interference, radio.uplink.controls_power) == (1, "constant", False)


def test_a_file_written_by_hand_takes_the_defaults_whatever_its_version(tmp_path):
    (tmp_path / "mine.toml").write_text('version = 1\n[server]\nsharing = "ideal"\nskip_passes = true\n')
    scenario = simulator.load(tmp_path / "mine.toml")
    assert (scenario.server.engine, scenario.prediction.source) == ("vllm", "history")


@pytest.mark.parametrize(
    ("draft", "depth", "measured"), [("ngram", 10, 1.73), ("eagle3-llama-8b", 3, 2.65), ("llama-3.2-1b", 1, 1.7)]
)
def test_acceptance_follows_the_kind_of_draft_and_is_listed(draft, depth, measured):
    result = simulator.run(load({"server.draft": draft, "radio.model": "none"}), "fcfs-sd")
    assert tokens_a_round(result.requests["acceptance"][0], depth) == pytest.approx(measured, abs=0.01)
    assert "typical of" in result.summary["assumed"]["acceptance"]


def test_all_that_moves_the_answer_is_listed():
    assumed = simulator.run(load({"workload.classes": [{"deadline_s": 2}]}), "live").summary["assumed"]
    assert assumed.keys() >= {"lengths", "predictions", "engine", "prefix_cache", "acceptance", "depth", "on_deadline"}
    assert "as much as fits" in assumed["max_model_len"]  # an RTX 4090 has no room for 131,072 tokens


def test_a_stated_context_holds_and_one_that_does_not_fit_is_refused(tmp_path):
    rows = [(0, 990, 10), (0, 990, 11)]
    assert replay(tmp_path, rows, {"server.max_model_len": 1000}, "fcfs-ad").requests["reason"][1] == "too_large"
    with pytest.raises(InputError, match=r"max_model_len: .* does not fit"):
        simulator.run(load({"server.max_model_len": 131_072}))
    with pytest.raises(InputError, match=r"max_model_len: .* context of 131,072"):
        simulator.run(load({"server.max_model_len": 200_000, "server.gpu": "h200"}))


def test_predictions_are_made_only_if_something_reads_them():
    unread, kept, read = (
        simulator.run(load({"radio.model": "none"} | keys), policy).requests
        for policy, keys in (("fcfs-ad", {}), ("fcfs-ad", {"prediction.source": "history"}), ("edf-ad", {}))
    )
    assert unread["predicted_tokens"].isna().all()
    assert (read["predicted_tokens"] != read["output_tokens"]).any()
    pd.testing.assert_frame_equal(unread.drop(columns="predicted_tokens"), kept.drop(columns="predicted_tokens"))
