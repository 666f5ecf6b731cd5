"""A radio miss is put down to a crowded cell or to the signal, whichever was planted."""

import pytest

import simulator
from simulator.report.run.remedies import suggestions
from tests.builders import replay
from tests.network.rig import steady

COLUMNS = "arrival_s,input_tokens,output_tokens,deadline_s,attachment_bytes"
POLICIES = pytest.mark.parametrize("policy", ["ad-only", "fcfs-ad"])


def run(folder, rows, bits_per_s, policy, **radio):
    overrides = steady(folder, bits_per_s) | {"radio.access": "shared"}
    return replay(folder, rows, overrides | {f"radio.{key}": value for key, value in radio.items()}, policy, COLUMNS)


@POLICIES
@pytest.mark.parametrize(
    ("users", "bits_per_s", "cause", "advice"),
    [(12, 800_000, "crowding", "scheduler"), (1, 80_000, "signal", "power"), (4, 80_000, "signal", "power")],
)
def test_uploads(tmp_path, policy, users, bits_per_s, cause, advice):
    """Each takes 0.5 s of the fast cell, or 5 s of the slow one, where it would be late with nobody else there."""
    result = run(tmp_path, [(0.01 * user, 10, 5, 2, 50_000) for user in range(users)], bits_per_s, policy)
    assert result.summary["radio_causes"][cause] == result.summary["miss_causes"]["radio"] > users / 2
    assert advice in " ".join(each.words for each in suggestions(result, "radio"))


@pytest.mark.parametrize(
    ("users", "bits_per_s", "slowdown", "causes"),
    [(12, 800_000, 1, ("radio", "crowding")), (1, 80_000, 1, ("radio", "signal")), (60, 8e7, 8, ("compute", "none"))],
)
def test_one_refused_before_its_upload_is_put_down_to_what_was_short(tmp_path, users, bits_per_s, slowdown, causes):
    """An upload takes 0.5 s, 5 s or 5 ms of the cell. The slowed GPU needs about 0.1 s for each prompt."""
    changes = {"radio.access": "shared", "server.admission": "before-upload", "server.slowdown": slowdown}
    rows = [(0.01 * user, 200, 5, 2, 50_000) for user in range(users)]
    requests = replay(tmp_path, rows, steady(tmp_path, bits_per_s) | changes, "live", COLUMNS).requests
    refused = requests[requests["outcome"] == "rejected"]
    assert len(refused) > users / 2
    assert set(zip(refused["miss_cause"], refused["radio_cause"].astype(object).fillna("none"), strict=True)) == {
        causes
    }


@pytest.mark.parametrize(
    ("radio", "changes", "first"),
    [("equal", {}, "before-upload"), ("policy", {"server.admission": "before-upload"}, "bandwidth")],
)
def test_a_crowded_cell_is_first_handed_to_live_and_then_widened(tmp_path, radio, changes, first):
    changes = steady(tmp_path, 800_000) | changes | {"radio.access": "shared", "radio.scheduler": radio}
    result = replay(tmp_path, [(0.01 * user, 10, 5, 2, 50_000) for user in range(12)], changes, "live", COLUMNS)
    assert first in suggestions(result, "radio")[0].words


@pytest.mark.parametrize("limit", [{"deadline_s": 2}, {"timeout_s": 2}, {"ttft_limit_s": 2}], ids=str)
@pytest.mark.parametrize(
    ("access", "users", "bits_per_s"), [("shared", 12, 8e5), ("dedicated", 1, 8e4), ("shared", 1, 8e4)]
)
def test_an_idle_gpu_is_never_blamed_for_a_refused_upload(tmp_path, limit, access, users, bits_per_s):
    changes = {
        "radio.access": access,
        "server.admission": "before-upload",
        "workload.classes": [{"name": "all"} | limit],
    }
    rows = [(0.01 * user, 10, 5, 50_000) for user in range(users)]
    columns = "arrival_s,input_tokens,output_tokens,attachment_bytes"
    requests = replay(tmp_path, rows, steady(tmp_path, bits_per_s) | changes, "live", columns).requests
    assert requests["miss_cause"].dropna().unique().tolist() == ["radio"]


@pytest.mark.parametrize("policy", ["fcfs-ad", "live"])
def test_one_whose_client_gives_up_during_its_upload_lost_that_time_to_the_radio(tmp_path, policy):
    changes = steady(tmp_path, 80_000) | {"workload.classes": [{"name": "all", "timeout_s": 2}]}
    [row] = replay(tmp_path, [(0, 10, 5, 9, 50_000)], changes, policy, COLUMNS).requests.itertuples()
    assert (row.miss_cause, row.lost_radio_s, row.lost_compute_s) == ("radio", pytest.approx(2), 0)


@POLICIES
def test_a_fixed_delay_is_no_weak_signal(tmp_path, policy):
    result = run(tmp_path, [(0, 10, 5, 2, 0)], 1e8, policy, access_delay_s=1.5)
    assert result.requests["radio_cause"].tolist() == ["access_delay"]
    story = " ".join(simulator.explain(result, 0).split())
    assert "lower radio.access_delay_s from 1.5 to 0.75" in story
    assert "power" not in story


@pytest.mark.parametrize(("users", "bits_per_s", "cause"), [(20, 800_000, "crowding"), (1, 40_000, "signal")])
def test_streamed_tokens(tmp_path, users, bits_per_s, cause):
    result = run(tmp_path, [(0, 10, 40, 2, 0)] * users, bits_per_s, "fcfs-ad", **{"downlink.framing_bytes": 500})
    assert result.requests["radio_cause"].tolist() == [cause] * users


def test_one_that_gets_no_place_in_the_cell_is_crowded_out_and_a_dead_link_is_not(tmp_path):
    rows = [(0, 10, 5, 9, 300_000), (0.1, 10, 5, 9, 0)]
    waited = run(tmp_path, rows, 800_000, "fcfs-ad", max_transfers=1, timeout_s=1)
    dead = run(tmp_path, rows + rows[1:] * 3, 0, "fcfs-ad", timeout_s=1)
    assert waited.requests["radio_cause"].dropna().tolist() == ["crowding"]
    assert dead.requests["radio_cause"].tolist() == ["signal"] * 5
    assert "a crowded cell" in simulator.explain(waited, 1)


def test_one_that_waits_for_the_uploads_of_a_crowd_has_their_cause(tmp_path):
    rows = [(0, 10, 5, 9, 50_000)] * 8 + [(0.5, 10, 5, 1.5, 0)]
    last = run(tmp_path, rows, 800_000, "ad-only").requests.iloc[-1]
    assert (last["miss_cause"], last["radio_cause"]) == ("radio", "crowding")
    assert last["uplink_s"] < 0.1


@pytest.mark.parametrize(
    ("slow", "row", "framing_bytes"), [("uplink", (0, 10, 5, 2, 50_000), 0), ("downlink", (0, 10, 40, 2, 0), 900)]
)
def test_the_remedy_is_for_the_direction_that_was_slow(tmp_path, slow, row, framing_bytes):
    result = run(tmp_path, [row], 40_000, "fcfs-ad", **{"downlink.framing_bytes": framing_bytes})
    assert {key.split(".")[1] for key in suggestions(result, "radio")[-1].change} == {slow}
