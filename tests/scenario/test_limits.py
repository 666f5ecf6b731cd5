"""The manual states the limits that the code has."""

from pathlib import Path

import pytest

import simulator
from simulator import validation
from simulator.experiments import runner
from simulator.experiments.paper import snapshots
from simulator.experiments.studies import grid
from simulator.network import formats
from simulator.results import timeseries
from simulator.scenario import limits, network
from simulator.tables import file, records, rows
from tests.builders import TARGET, replay

STATED = {
    "Requests, with surges, turns and retries": limits.MAX_REQUESTS,
    "Arrival rate, a second": limits.MAX_RATE_PER_S,
    "Points of a rate curve": limits.MAX_RATE_POINTS,
    "Playback speed, and its inverse": limits.MAX_SPEED,
    "Seconds of arrivals, or to a deadline": limits.MAX_SECONDS,
    "Tokens in a prompt or a reply": limits.MAX_TOKENS,
    "Bytes in an attachment": limits.MAX_ATTACHMENT_BYTES,
    "Classes": limits.MAX_CLASSES,
    "Users, and clients of a closed loop": limits.MAX_USERS,
    "Draft tokens in a round": limits.MAX_DRAFT_TOKENS,
    "Requests that an allocator sees at once": limits.MAX_CANDIDATES,
    "Shares in `compute_shares` or `memory_shares`": limits.MAX_GRID_POINTS,
    "Servers": network.MAX_SERVERS,
    "Nodes in a topology": formats.MAX_NODES,
    "Links in a topology": formats.MAX_LINKS,
    "Windows in the time series": timeseries.MAX_WINDOWS,
    "Points in a sweep's grid": grid.MAX_POINTS,
    "Seeds": grid.MAX_SEEDS,
    "Runs": grid.MAX_RUNS,
    "Jobs": runner.MAX_JOBS,
    "Users in a problem for `solve`": snapshots.MAX_SNAPSHOT_USERS,
    "Bytes in a TOML file": validation.MAX_TOML_BYTES,
    "Levels of nesting in a scenario": validation.MAX_NESTING,
    "Characters in a line of a table": rows.MAX_LINE_CHARACTERS,
    "Columns in a table": rows.MAX_COLUMNS,
    "Characters in one JSON document": records.MAX_JSON_CHARACTERS,
    "Cells in a channel, site or calibration table": file.MAX_CELLS,
    "Rows that `trace info` sums up": limits.MAX_TRACE_ROWS,
    "Files of one trace": limits.MAX_TRACE_FILES,
}


@pytest.mark.parametrize("what", STATED)
def test_the_manual_states_the_limit(what):
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text(encoding="utf-8")
    assert f"| {what} | {STATED[what]:,.0f} |" in page


DRIP = {"network.topology": "avenue", "network.link_capacity_bits_per_s": 1, "radio.downlink.bytes_per_token": 1e5}
CRAWL = {"server.slowdown": 1e4, "events": [{"kind": "throttle", "start_s": 0, "factor": 1e4}]}


@pytest.mark.parametrize(
    ("policy", "overrides"),
    [
        ("live", {"server.decision_delay_s": 2e7}),
        ("ad-only", {"server.decision_delay_s": 2e7}),
        ("fcfs-ad", CRAWL),
        ("fcfs-sd", CRAWL | {"server.skip_passes": False}),
        ("fcfs-ad", {"server.model": TARGET | {"seconds_per_pass": 1}} | CRAWL),
        ("ad-only", CRAWL),
        ("fcfs-ad", DRIP),
        ("ad-only", DRIP),
    ],
)
@pytest.mark.parametrize("radio", ["none", "fading"])
def test_a_life_too_long_to_time_is_refused(tmp_path, policy, overrides, radio):
    timed = radio == "none" or policy == "ad-only"  # a stream over a radio is timed unasked
    with pytest.raises(simulator.InputError, match="53 days, which is the limit on a request's life"):
        replay(tmp_path, [(0, 9, 30)], overrides | {"radio.model": radio}, policy, tokens=timed)


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
def test_a_life_just_short_of_that_is_timed(tmp_path, policy):
    model = TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.0015}
    overrides = CRAWL | {"server.model": model, "server.draft": "none", "radio.model": "fading", "radio.radius_m": 20}
    result = replay(tmp_path, [(0, 9, 30)], overrides, policy, tokens=True)
    assert result.tokens["delivered_s"].max() == pytest.approx(30 * 0.0015 * 1e8, abs=5)
