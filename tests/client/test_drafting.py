"""Drafting on the device, against the round formula and by hand. A pass of the target takes 10 ms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator import Decision, InputError
from simulator.results.drafting import ROUND_PARTS
from tests.builders import QUICK_DEVICE, busy_cells, crowded, reacting, scenario, toy_server, uniform
from tests.test_invariants import check_invariants, check_tasks

PHONE = {"decode_tokens_per_s": 50, "prefill_tokens_per_s": 1e4, "power_w": 2}


def play(rows, kind=None, trip_s=0.1, policy="fcfs-device", changes=None, **server):
    overrides = {
        "server": toy_server(**server),
        "workload.classes": [{"device": PHONE, "acceptance": 1} | (kind or {})],
        "network.servers": [{"delay_s": trip_s / 2}],
    }
    requests = pd.DataFrame(rows, columns=["arrival_s", "input_tokens", "output_tokens"])
    return simulator.run(scenario(overrides | (changes or {})), policy, requests=requests, tokens=True)


@pytest.mark.parametrize("depth", [1, 3, 5])
@pytest.mark.parametrize("trip_s", [0.01, 0.3])
def test_a_tokens_time_follows_the_round_formula(depth, trip_s):
    result = play([(0, 10, 3000)], {"acceptance": 0.7}, trip_s, draft_tokens=depth)
    tokens_a_round = (1 - 0.7 ** (depth + 1)) / 0.3
    assert result.requests["tpot_s"][0] == pytest.approx((depth / 50 + trip_s + 0.01) / tokens_a_round, rel=0.05)


def test_a_requests_time_and_its_devices_energy_are_accounted_for():
    """After its first token, two rounds of four. The device's prefill ends 0.09 s after that token has come."""
    result = play([(0, 2000, 9)])
    row = result.requests.iloc[0]
    assert (row["mode"], row["rounds"], row["ttft_s"]) == ("device", 2, pytest.approx(0.11))
    assert row[list(ROUND_PARTS)].tolist() == pytest.approx([0.09 + 2 * 0.06, 0, 0.2, 0, 0.02])
    assert row["device_energy_j"] == pytest.approx(2 * (0.2 + 0.12))
    assert result.tokens["delivered_s"].tolist() == pytest.approx([0.11] + [0.37] * 4 + [0.54] * 4)
    assert result.epochs["memory_bytes"].iloc[-1] == play([(0, 1, 1)], policy="fcfs-ad").epochs["memory_bytes"].iloc[-1]


def test_drafts_are_checked_in_the_next_pass_beside_others_and_a_class_with_no_device_runs_under_ad():
    classes = [{"name": "phone", "device": PHONE, "acceptance": 1}, {"name": "plain"}]
    requests = pd.DataFrame({"arrival_s": 0, "input_tokens": 1, "output_tokens": [5, 50], "class": ["phone", "plain"]})
    overrides = {"server": toy_server(), "workload.classes": classes, "network.servers": [{"delay_s": 0.002}]}
    result = simulator.run(scenario(overrides), "fcfs-device", requests=requests)
    assert result.requests["mode"].tolist() == ["device", "ad"]
    assert result.requests["round_wait_s"][0] == pytest.approx(0.006)
    assert result.requests["latency_s"][1] == pytest.approx(0.504)
    assert any(note.startswith("1 requests ran under AD") for note in result.summary["notes"])


@pytest.mark.parametrize(("acceptance", "round_s"), [(1, 0.11), (0, 0.17)])
def test_drafting_ahead_saves_the_drafting_only_if_all_was_accepted(acceptance, round_s):
    result = play([(0, 1, 41)], {"acceptance": acceptance}, changes={"drafting.ahead": True})
    assert np.diff(result.tokens["delivered_s"].unique())[1:] == pytest.approx(round_s)


@pytest.mark.parametrize(
    ("payload", "up_bytes", "down_bytes"),
    [("ids", 12, 8), ("top-k", 12 + 3 * 8 * 6, 8), ("full", 12 + 3 * 2000, 8), ("split", 12 + 6, 8 + 2000)],
)
def test_what_crosses_the_links_each_round(tmp_path, payload, up_bytes, down_bytes):
    """Over a link of 1,000 bytes a second, with every draft refused."""
    (tmp_path / "line.json").write_text(
        '{"nodes": [{"id": "a", "kind": "cell"}, {"id": "b", "kind": "server"}], '
        '"links": [{"source": "a", "target": "b", "delay_s": 0, "capacity_bits_per_s": 8000}]}'
    )
    changes = {"network": {"topology": str(tmp_path / "line.json")}, "radio.downlink.framing_bytes": 0}
    changes |= {"network.servers": [], "drafting": {"payload": payload, "vocabulary": 1000}}
    result = play([(0, 1, 6)], {"acceptance": 0}, changes=changes)
    assert np.diff(result.tokens["delivered_s"])[1] == pytest.approx(0.07 + (up_bytes + down_bytes) / 1000)


@pytest.mark.parametrize(
    ("kind", "outcome", "reason"),
    [
        ({"device": PHONE | {"prefill_tokens_per_s": 1}}, "failed", "silent"),
        ({"timeout_s": 0.05, "cancels": False}, "aborted", "abandoned"),
    ],
)
def test_a_silent_device_holds_its_kv_until_the_timeout(kind, outcome, reason):
    requests = play([(0, 600, 50), (0.5, 600, 1)], kind, changes={"drafting.timeout_s": 2}, kv_tokens=1000).requests
    assert (requests["outcome"][0], requests["reason"][0]) == (outcome, reason)
    assert requests["elapsed_s"][0] == pytest.approx(2.06)
    assert requests["queue_s"][1] == pytest.approx(2.06 - 0.55)


@pytest.mark.parametrize("policy", ["fcfs-sd", "sd-only", "fcfs-device"])
def test_acceptance_may_differ_by_position_in_the_draft(policy):
    kind = {"acceptance_by_position": [0.46, 0.71, 0.9], "device": QUICK_DEVICE}
    result = play([(0, 1, 2000), (100, 1, 2000)], kind, 0, policy, draft_tokens=4)
    expected = 1 + 0.46 * (1 + 0.71 * (1 + 0.9 * (1 + 0.9)))
    assert 4000 / result.tokens["made_s"].nunique() == pytest.approx(expected, rel=0.04)
    assert sum(result.requests["acceptance"][0] ** n for n in range(5)) == pytest.approx(expected)


class Mixed:
    """Takes the three modes in turn, and keeps changing its depths."""

    def decide(self, view):
        depth = 1 + int(view.now_s * 20) % 4
        jobs = [*view.waiting, *view.running]
        return Decision(
            admit=[job.id for job in view.waiting],
            depths={job.id: depth for job in jobs if job.id % 3 == 1 and job.draftable},
            device_depths={job.id: depth for job in jobs if job.id % 3 == 2 and job.device},
        )


@pytest.mark.slow
@settings(max_examples=12)
@given(crowded(["live"]) | reacting(["live"]), busy_cells() | st.just({}), st.sampled_from([0.05, 30]), st.booleans())
def test_the_invariants_hold_with_the_three_modes_mixed(overrides, cells, timeout_s, ahead):
    for kind in overrides["workload.classes"]:
        kind["device"] = QUICK_DEVICE
    loaded = scenario(overrides | cells | {"drafting": {"timeout_s": timeout_s, "ahead": ahead}})
    skipped = simulator.run(loaded, Mixed, tokens=True)
    check_invariants(loaded, skipped)
    check_tasks(loaded, skipped)
    stepped = simulator.run(simulator.load(loaded, {"server.skip_passes": False}), Mixed, tokens=True)
    for table in ("requests", "tokens", "epochs"):
        pd.testing.assert_frame_equal(getattr(skipped, table), getattr(stepped, table), check_exact=True)
    drafted = skipped.requests[skipped.requests["mode"] == "device"].dropna(subset="ttft_s")
    if len(drafted):
        np.testing.assert_allclose(drafted[list(ROUND_PARTS)].sum(axis=1), drafted["decode_s"], atol=1e-9)


@pytest.mark.parametrize(("kind", "depth"), [({"device": "none"}, 2), ({}, 0), ({}, 1.5)])
def test_a_depth_on_a_device_needs_a_device_and_a_whole_number(kind, depth):
    class Policy:
        def decide(self, view):
            return Decision(device_depths={job.id: depth for job in view.waiting})

    with pytest.raises(InputError, match=r"Policy broke a rule: .*device"):
        play([(0, 1, 5)], kind, policy=Policy)


def test_an_unknown_device_is_refused_by_name():
    with pytest.raises(InputError, match="oneplus-12"):
        play([(0, 1, 5)], {"device": "oneplus12"})


def test_a_stream_ends_with_its_last_token_though_declaring_its_backlog_raises_its_share():
    kind = {"input_tokens": uniform(1, 20), "output_tokens": uniform(1, 3), "acceptance": 0, "device": QUICK_DEVICE}
    radio = {"model": "fading", "access": "shared", "users": 12, "radius_m": 150, "interference": "load"}
    radio |= {"handover_wait_s": 0, "timeout_s": 0.3, "uplink": {"bandwidth_hz": 4e5, "bytes_per_token": 4}}
    overrides = {
        "seed": 999998,
        "workload.arrivals": {"rate_per_s": 15, "duration_s": 2, "gap_cv": 3},
        "workload.classes": [kind | {"name": name} for name in "ab"],
        "server": {"model": "llama-2-7b", "draft_tokens": 1, "draft_load_s": 0, "epoch_s": 0.5},
        "radio": radio | {"downlink": {"bandwidth_hz": 1e5, "framing_bytes": 300}},
        "network": {"topology": "hexagonal", "rings": 1},
    }
    loaded = scenario(overrides | {"drafting.timeout_s": 0.05})
    check_invariants(loaded, simulator.run(loaded, Mixed, tokens=True))
