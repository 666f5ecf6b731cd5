"""The invariants of docs/architecture.md, over random scenarios under every policy."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import simulator
from simulator.policies.registry import POLICIES
from simulator.request import STAGES
from simulator.scenario.machine import build_machine
from tests.builders import build_requests, busy_cells, crowded, on_any_server, reacting, replay, scenario

# `exact` refuses more than a few users.
EVERY_POLICY = [name for name in POLICIES if name != "exact"]
RADIOS = st.sampled_from(
    [{"model": "none"}, {"model": "fading", "users": 6}, {"model": "fading", "radius_m": 900, "timeout_s": 0.3}]
)
TWO_SERVERS = st.just({"network": {"routing": "cache-aware", "servers": [{}, {"delay_s": 0.01}]}})


def check_requests(loaded, result):
    requests, tokens = result.requests, result.tokens

    # 1. One outcome each.
    if not loaded.workload.clients:
        opening = requests[(requests["turn"] == 0) & (requests["attempt"] == 0)]
        assert opening["output_tokens"].tolist() == build_requests(loaded).output_tokens.tolist()
    assert requests["id"].tolist() == list(range(len(requests)))
    assert requests["arrival_s"].is_monotonic_increasing
    assert sum(result.summary["outcomes"].values()) == len(requests)
    assert not requests["generated_tokens"][requests["outcome"] == "rejected"].any()

    # 2. Exactly its tokens, and stages that add up.
    finished = requests[requests["outcome"].isin(["on_time", "late"])]
    counts = tokens.groupby("id").size().reindex(requests["id"], fill_value=0)
    assert counts.tolist() == requests["generated_tokens"].tolist()
    assert (finished["generated_tokens"] == finished["output_tokens"]).all()
    stages = requests[[f"{stage}_s" for stage in STAGES]]
    assert (stages >= 0).all(axis=None)
    last = tokens.groupby("id").last().loc[finished["id"]]
    np.testing.assert_allclose(stages.loc[finished.index].sum(axis=1), finished["latency_s"], atol=1e-8)
    np.testing.assert_allclose(last["delivered_s"], finished["arrival_s"] + finished["latency_s"], atol=1e-8)
    assert not (tokens["delivered_s"] < tokens["made_s"]).any()
    assert not (tokens.groupby("id")["made_s"].diff() < 0).any()
    assert ((finished["latency_s"] > finished["deadline_s"]) == (finished["missed"] == "deadline")).all()
    assert (finished["missed"].notna() == (finished["outcome"] == "late")).all()
    gaps_s = tokens["delivered_s"].groupby(tokens["id"]).diff().groupby(tokens["id"]).max().reindex(finished.index)
    classes = {kind.name: kind for kind in loaded.workload.classes}
    limits_s = np.array([classes[name].itl_limit_s or np.inf for name in finished["class"]])
    np.testing.assert_allclose(finished["longest_gap_s"], gaps_s, atol=1e-8)
    assert (finished["outcome"][gaps_s > limits_s + 1e-8] == "late").all()

    # Each miss has its losses, and a server that never heard of it is not to blame.
    misses = requests[requests["outcome"] != "on_time"]
    assert (misses.filter(regex="^lost_") >= 0).all(axis=None)
    assert not misses["miss_cause"][misses["received_s"].isna()].isin(["compute", "memory", "prediction"]).any()


def check_invariants(loaded, result):
    check_requests(loaded, result)
    requests, epochs = result.requests, result.epochs

    # 3. Memory and shares.
    machine = build_machine(loaded.server)
    assert (epochs["memory_bytes"] <= machine.weight_bytes(True) + machine.kv_room_bytes(True) + 1).all()
    assert (epochs["ad_share"] + epochs["sd_share"] <= 1 + 1e-9).all()
    if len(epochs):
        assert epochs["memory_bytes"].iloc[-1] in (int(machine.weight_bytes(False)), int(machine.weight_bytes(True)))
    busy_s = sum(server["busy_s"] for server in result.summary["servers"].values())
    assert requests["gpu_s"].sum() <= busy_s + 1e-6


def check_tasks(loaded, result):
    """11. A task's attempts are numbered in a row, and go on until it is answered or its client gives up."""
    classes, tasks = {kind.name: kind for kind in loaded.workload.classes}, {}
    for row in result.requests.itertuples():
        tasks.setdefault((row.session, row.turn), []).append(row)
    for (session, turn), rows in tasks.items():
        kind, last = classes[result.requests["class"][rows[0].id]], rows[-1]
        assert [row.attempt for row in rows] == list(range(len(rows)))
        assert len({(row.input_tokens, row.output_tokens, row.user) for row in rows}) == 1
        assert all(np.isnan(row.latency_s) for row in rows[:-1])
        assert (
            last.latency_s <= (kind.timeout_s or np.inf) or last.attempt == kind.retries or last.reason == "too_large"
        )
        if turn:
            before = tasks[session, turn - 1][-1]
            assert rows[0].arrival_s >= before.arrival_s + before.latency_s - 1e-9
    answered = np.mean([rows[-1].latency_s >= 0 for rows in tasks.values()]) if tasks else None
    assert (result.summary["tasks"]["count"], result.summary["tasks"]["answered_share"]) == (len(tasks), answered)


@settings(max_examples=45)
@given(
    on_any_server(crowded(EVERY_POLICY) | reacting(EVERY_POLICY)),
    RADIOS.map(lambda radio: {"radio": radio}) | TWO_SERVERS,
)
def test_outcomes_tokens_stages_and_memory_and_skipping_equals_stepping(overrides, network):
    loaded = scenario(overrides | network)
    skipped = simulator.run(loaded, tokens=True)
    check_invariants(loaded, skipped)
    check_tasks(loaded, skipped)

    # 7.
    stepped = simulator.run(simulator.load(loaded, {"server.skip_passes": False}), tokens=True)
    for table in ("requests", "tokens", "epochs"):
        pd.testing.assert_frame_equal(getattr(skipped, table), getattr(stepped, table), check_exact=True)


@pytest.mark.slow
@settings(max_examples=15)
@given(crowded(EVERY_POLICY), st.sampled_from(EVERY_POLICY))
def test_policies_meet_the_same_world(overrides, other):
    """5. The acceptance draws are checked by position against the plain steppers."""
    loaded = scenario(overrides | {"radio.model": "fading"})
    world = ["class", "user", "arrival_s", "input_tokens", "output_tokens", "deadline_s", "acceptance"]
    world += ["distance_m", "uplink_snr_db", "downlink_snr_db"]
    pd.testing.assert_frame_equal(simulator.run(loaded).requests[world], simulator.run(loaded, other).requests[world])


@pytest.mark.slow
@settings(max_examples=15)
@given(crowded(EVERY_POLICY), RADIOS)
def test_a_scenario_repeats_exactly_whether_or_not_tokens_are_kept(overrides, radio):
    """4."""
    loaded = scenario(overrides | {"radio": radio})
    first, second = simulator.run(loaded), simulator.run(loaded, tokens=True)
    assert first.summary == second.summary
    pd.testing.assert_frame_equal(first.requests, second.requests, check_exact=True)


@settings(max_examples=10)
@given(reacting(["fcfs-sd"]), st.sampled_from(["edf-sd", "sd-only"]))
def test_policies_meet_the_same_draws_for_a_session_turn_and_attempt(overrides, other):
    """5. Acceptance is drawn by that address too, which `test_stepper` checks by position."""
    assume(overrides["prediction"].get("source") != "history")  # whose predictions depend on who was served
    loaded, address = scenario(overrides), ["session", "turn", "attempt"]
    world = ["class", "user", "input_tokens", "output_tokens", "deadline_s", "acceptance", "predicted_tokens"]
    first, second = (simulator.run(loaded, policy).requests.set_index(address)[world] for policy in (None, other))
    both = first.index.intersection(second.index)
    assume(len(both))
    pd.testing.assert_frame_equal(first.loc[both], second.loc[both])


class Spy:
    """Runs a built-in policy, and keeps the predictions that it is shown before anything has run."""

    def __init__(self, name):
        self.inner, self.seen = simulator.make_policy(name), []
        self.uses_draft = getattr(self.inner, "uses_draft", True)
        setattr(self, "plan" if hasattr(self.inner, "plan") else "decide", self.ask)

    def ask(self, view):
        static = isinstance(view, simulator.Problem)
        self.seen.append((view.now_s, view.users if static else view.waiting))
        return self.inner.plan(view) if static else self.inner.decide(view)


@pytest.mark.slow
@settings(max_examples=15)
@given(crowded(["live", "fcfs-ad", "balance"]), st.integers(1, 40))
def test_a_policy_sees_predictions_only(overrides, longer):
    """6. With the same predictions and longer true outputs, it is shown the same until a true length has shown."""
    overrides["server"] |= {"on_deadline": "finish", "kv_tokens": 10**5}
    loaded = scenario(overrides)
    asked = build_requests(loaded)
    if not loaded.prediction.output_cv:
        assert asked.predicted_tokens.tolist() == asked.output_tokens.tolist()
    deadline_s = asked.deadline_s + longer * asked.deadline_per_token_s
    other = replace(asked, output_tokens=asked.output_tokens + longer, deadline_s=deadline_s)
    spies = [Spy(loaded.policy), Spy(loaded.policy)]
    results = []
    for requests, spy in zip((asked, other), spies, strict=True):
        with patch("simulator.client.sources.complete", return_value=requests):
            results.append(simulator.run(loaded, spy, tokens=True))
    tokens = results[0].tokens
    shown_s = tokens["made_s"][tokens["token"] == asked.output_tokens[tokens["id"]] - 1].min()
    first, second = ([view for view in spy.seen if not view[0] >= shown_s] for spy in spies)
    assume(first)
    assert first == second


def test_a_saved_scenario_gives_the_same_bytes_in_another_process(cli):
    """4."""
    flags = ["--tokens", "--no-report", "--out"]
    assert cli("run", "--set", "workload.arrivals.duration_s=10", *flags, "first").code == 0
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(simulator.__file__).parent.parent)}
    command = [sys.executable, "-m", "simulator", "run", "first/scenario.toml", *flags, "second"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    first, second = ({path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("first", "second"))
    assert {"summary.json", "requests.csv", "timeseries.csv", "epochs.csv", "tokens.csv"} < first.keys()
    assert first == second


@settings(max_examples=5)
@given(reacting(["fcfs-sd", "ad-only"]), busy_cells())
def test_busy_cells_keep_the_invariants(overrides, cells):
    loaded = scenario(overrides | cells)
    result = simulator.run(loaded, tokens=True)
    check_invariants(loaded, result)
    assert (result.requests["radio_cause"].notna() == (result.requests["miss_cause"] == "radio")).all()


class Meddler:
    """Runs a built-in policy, and adds band shares or weights at random."""

    def __init__(self, name, seed):
        self.inner, self.rng = simulator.make_policy(name), np.random.default_rng(seed)
        setattr(self, *(("plan", self.share) if hasattr(self.inner, "plan") else ("decide", self.weigh)))

    def share(self, problem):
        plan = self.inner.plan(problem)
        drawn = [self.rng.uniform(0.05, 1, len(batch.users)) / plan.served for batch in plan.batches]
        return replace(plan, batches=[replace(b, band_shares=s) for b, s in zip(plan.batches, drawn, strict=True)])

    def weigh(self, view):
        jobs = [job for job in (*view.waiting, *view.running) if self.rng.random() < 0.5]
        weights = {job.id: self.rng.choice([0, 0.1, 1, 1e6]) for job in jobs}
        return replace(self.inner.decide(view), band_weights=weights)


@pytest.mark.slow
@settings(max_examples=8)
@given(reacting(["edf-sd", "balance", "fcfs-device"]), busy_cells(), st.booleans())
def test_random_shares_weights_and_tracks_keep_the_invariants(tmp_path_factory, overrides, cells, tracked):
    rng, path = np.random.default_rng(overrides["seed"]), tmp_path_factory.mktemp("tracks") / "tracks.csv"
    fixes = {"time_s": np.tile(np.arange(0, 20, 2), 4), "user": np.repeat(list("abcd"), 10)}
    pd.DataFrame(fixes | {axis: rng.uniform(-200, 200, 40) for axis in ("x_m", "y_m")}).to_csv(path, index=False)
    loaded = scenario(overrides | cells | {"radio.scheduler": "policy", "radio.tracks": path if tracked else None})
    result = simulator.run(loaded, Meddler(loaded.policy, loaded.seed), tokens=True)
    check_invariants(loaded, result)
    check_tasks(loaded, result)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    on_any_server(crowded(["fcfs-ad", "edf-sd", "live", "balance"])),
    busy_cells(),
    st.floats(0.2, 0.9),
    st.lists(st.sampled_from(["", "3", "mo", "zoe"]), min_size=20, max_size=20),
    st.lists(st.sampled_from(["", "", "x", "y"]), min_size=20, max_size=20),
)
def test_nothing_depends_on_the_future(tmp_path_factory, overrides, cells, part, users, sessions):
    """9. Nor on the name of a user who has yet to come."""
    folder, asked = tmp_path_factory.mktemp("cut"), build_requests(scenario(overrides))
    columns = asked.arrival_s, asked.input_tokens, asked.output_tokens.clip(max=40), asked.deadline_s
    rows = np.column_stack(columns).clip(max=300)[:20].tolist()
    kept = int(part * len(rows))
    assume(kept > 0)
    rows = [
        [*row, user, session] for row, user, session in zip(rows, [*users[:kept], "al", *users], sessions, strict=False)
    ]
    settings = {key: value for key, value in overrides.items() if key != "workload.arrivals"} | cells
    header = "arrival_s,input_tokens,output_tokens,deadline_s,user,session"
    whole, cut = (replay(folder, trace, settings, columns=header, tokens=True) for trace in (rows, rows[:kept]))
    cut_s = whole.requests["arrival_s"][kept] - 1e-6
    before, after = (result.tokens[result.tokens["delivered_s"] < cut_s] for result in (whole, cut))
    assert before["id"].tolist() == after["id"].tolist()
    np.testing.assert_allclose(before["delivered_s"], after["delivered_s"], rtol=0, atol=1e-7)


@settings(max_examples=15)
@given(reacting(["fcfs-ad", "edf-sd", "live", "balance"]), RADIOS, st.booleans())
def test_a_generated_trace_replays_to_the_same_requests(tmp_path_factory, overrides, radio, surges):
    """With sessions, shared prefixes, retries and errors in the predictions."""
    surge = {"kind": "surge", "start_s": 0, "duration_s": 1, "factor": 2}
    changes = {"radio": radio, "workload.clients": None, "events": overrides["events"] + [surge] * surges}
    loaded, path = scenario(overrides | changes), tmp_path_factory.mktemp("generated") / "trace.csv"
    trace = simulator.generate_trace(loaded)
    assume(len(trace))
    trace.to_csv(path, index=False)
    replayed = simulator.run(simulator.load(loaded, {"workload.trace.path": path}))
    pd.testing.assert_frame_equal(replayed.requests, simulator.run(loaded).requests, check_exact=True)


@settings(max_examples=8)
@given(
    reacting(["fcfs-ad", "edf-sd", "live", "balance"]),
    RADIOS.map(lambda radio: {"radio": radio}) | TWO_SERVERS,
    st.lists(st.sampled_from(["", "7", "mo", "zoe"]), min_size=10, max_size=10),
)
def test_pausing_at_every_epoch_changes_nothing(overrides, network, users):
    """4. With named users, whose sessions have errors in their predictions."""
    loaded = scenario(overrides | network | {"prediction": {"output_cv": 0.6, "acceptance_cv": 0.3}})
    frame = pd.DataFrame({"arrival_s": np.arange(len(users)) * 0.05, "user": users})
    paused, epoch_s = simulator.Simulation(loaded, requests=frame, tokens=True), loaded.server.epoch_s
    for epoch in range(300):
        paused.run(until_s=epoch * epoch_s)
        assert paused.now_s == pytest.approx(epoch * epoch_s, rel=0, abs=1e-11)
        if paused.done:
            break
    paused.run()
    whole = simulator.run(loaded, requests=frame, tokens=True)
    check_tasks(loaded, whole)
    for table in ("requests", "tokens", "epochs"):
        pd.testing.assert_frame_equal(getattr(paused.result(), table), getattr(whole, table), check_exact=True)
