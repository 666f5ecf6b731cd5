"""The engine's rules, on cases small enough to work by hand. A target pass takes 10 ms and a draft pass 2 ms."""

from dataclasses import replace

import numpy as np
import pytest

from simulator import Decision
from tests.builders import replay, toy_server

TARGET_BYTES = 2 * 32 * (4 * 4096 * 4096 + 2 * 4096 * 11008)
DRAFT_BYTES = 2 * 22 * (4 * 2048 * 2048 + 2 * 2048 * 5632)
KV_BYTES = 2 * 32 * 2 * 4096


@pytest.fixture
def play(tmp_path):
    def call(rows, policy="fcfs-ad", events=(), columns="deadline_s", options=None, **server):
        overrides = {"server": toy_server(**server), "workload.classes": [{"acceptance": 1}], "events": list(events)}
        columns = f"arrival_s,input_tokens,output_tokens,{columns}"
        return replay(tmp_path, rows, overrides | {"policy_options": options or {}}, policy, columns, tokens=True)

    return call


def column(result, name):
    return pytest.approx(result.requests[name].tolist(), abs=1e-9, nan_ok=True)


def test_a_prompt_is_prefilled_in_chunks_of_what_the_decoders_leave(play):
    # The second arrives in pass 1, and gets 99 tokens in each of passes 2 to 4, and its last in pass 5.
    result = play([(0, 1, 50), (0.005, 298, 1)], max_batch_tokens=100)
    assert column(result, "ttft_s") == [0.01, 0.045]
    assert column(result, "latency_s") == [0.5, 0.045]


def test_cached_tokens_skip_their_prefill(play):
    result = play(
        [(0, 1000, 1, 0), (1, 1000, 1, 800), (2, 1000, 1, 1000)], columns="cached_tokens", max_batch_tokens=100
    )
    assert column(result, "ttft_s") == [0.1, 0.02, 0.01]


def test_a_prompt_that_does_not_fit_holds_up_those_behind_it(play):
    result = play([(0, 100, 10), (0, 100, 1), (0, 1, 1)], kv_tokens=160)
    assert column(result, "queue_s") == [0, 0.1, 0.1]


def test_the_last_admitted_is_preempted_and_recomputed(play):
    # Each needs a second block in pass 2, and there are three in all.
    result = play([(0, 16, 10), (0, 16, 10)], kv_tokens=48)
    assert column(result, "preempted_s") == [0, 0.1]
    assert column(result, "latency_s") == [0.1, 0.19]


@pytest.mark.parametrize(("policy", "order"), [("fcfs-ad", [0, 1, 2]), ("edf-ad", [0, 2, 1])])
def test_the_order_of_the_queue(play, policy, order):
    result = play([(0, 1, 10, 9), (0.01, 1, 10, 5), (0.02, 1, 10, 1)], policy, max_sequences=1)
    assert result.requests.sort_values("latency_s")["id"].tolist() == order


def test_at_its_deadline_a_request_is_stopped_or_let_finish(play):
    rows = [(0, 1, 100, 0.255), (0, 1, 1, 0.1)]
    stopped = play(rows, max_sequences=1).requests
    assert stopped["outcome"].tolist() == ["aborted", "rejected"]
    assert stopped["generated_tokens"].tolist() == [26, 0]
    assert play(rows, max_sequences=1, on_deadline="finish").requests["outcome"].tolist() == ["late", "late"]


def test_dropping_the_hopeless_saves_the_next(play):
    rows = [(0, 1, 100, 0.9), (0, 1, 10, 0.5)]
    assert play(rows, max_sequences=1).summary["on_time_share"] == 0
    screened = play(rows, options={"drop_hopeless": True}, max_sequences=1)
    assert screened.requests["outcome"].tolist() == ["rejected", "on_time"]


@pytest.mark.parametrize(
    ("policy", "drops", "outcomes"),
    [
        ("fcfs-ad", False, ["on_time", "on_time", "late", "late"]),
        ("edf-ad", False, ["on_time", "on_time", "on_time", "late"]),
        ("edf-ad", True, ["on_time", "on_time", "on_time", "rejected"]),
    ],
)
def test_a_limit_on_the_first_token_is_a_deadline_for_the_queue(tmp_path, policy, drops, outcomes):
    """Each has the one seat for a second."""
    rows = [(0, 1, 100, "patient"), (0.1, 1, 100, "patient"), (0.2, 1, 100, "hasty"), (0.3, 1, 100, "hasty")]
    classes = [{"name": "patient", "ttft_limit_s": 5}, {"name": "hasty", "ttft_limit_s": 1}]
    overrides = {"server": toy_server(max_sequences=1), "workload.classes": classes}
    overrides["policy_options.drop_hopeless"] = drops
    result = replay(tmp_path, rows, overrides, policy, "arrival_s,input_tokens,output_tokens,class")
    assert result.requests["outcome"].tolist() == outcomes


@pytest.mark.parametrize("policy", ["fcfs-ad", "edf-sd", "live", "balance"])
def test_a_request_too_large_is_rejected_whole(play, policy):
    requests = play([(0, 100, 61), (0, 10, 10)], policy, max_model_len=160).requests
    assert requests["generated_tokens"].tolist() == [0, 10]
    assert requests.loc[0, ["outcome", "miss_cause"]].tolist() == ["rejected", "infeasible"]


def test_one_too_long_for_the_draft_uses_ad(tmp_path):
    result = replay(tmp_path, [(0, 2040, 20), (0, 10, 20)], {"server.model": "llama-2-7b"}, "fcfs-sd")
    assert result.requests["mode"].tolist() == ["ad", "sd"]


def test_a_throttle_slows_the_passes_that_start_under_it(play):
    throttle = {"kind": "throttle", "start_s": 0.095, "duration_s": 0.3, "factor": 3}
    assert column(play([(0, 1, 50)], events=[throttle]), "latency_s") == [10 * 0.01 + 10 * 0.03 + 30 * 0.01]


def test_an_outage_loses_the_pass_in_flight_and_the_queue(play):
    outage = {"kind": "outage", "start_s": 0.105, "duration_s": 1}
    requests = play([(0, 1, 50), (0, 1, 5), (0.5, 1, 5), (2, 1, 5)], events=[outage], max_sequences=1).requests
    assert requests["outcome"].tolist() == ["failed", "failed", "failed", "on_time"]
    assert requests["generated_tokens"].tolist() == [10, 0, 0, 5]


class Scripted:
    """Admits everyone, and gives the depths that a function of the time and the job says."""

    def __init__(self, depth, loaded=lambda now_s: None):
        self.depth, self.loaded = depth, loaded

    def decide(self, view):
        depths = {job.id: self.depth(view.now_s, job) for job in [*view.waiting, *view.running]}
        return Decision([job.id for job in view.waiting], [], depths, self.loaded(view.now_s), review_s=0)


def test_ad_members_wait_through_the_drafts_of_sd_members(play):
    # One pass of each model prefills. Then rounds of three draft passes and a target pass make four tokens, or one.
    result = play([(0, 1, 41), (0, 1, 21)], Scripted(lambda _, job: 3 if job.id == 0 else 0))
    assert column(result, "latency_s") == [0.012 + 10 * 0.016, 0.012 + 10 * 0.016 + 10 * 0.01]
    assert result.requests["mode"].tolist() == ["sd", "ad"]


def test_a_draft_that_was_unloaded_takes_its_time_to_load(play):
    policy = Scripted(lambda now_s, _: int(now_s >= 0.5), loaded=lambda now_s: now_s >= 0.5)
    result = play([(0, 1, 200)], policy, draft_load_s=0.3)
    made = result.tokens["made_s"].to_numpy()
    assert made[:-1][np.diff(made) == 0][0] == pytest.approx(0.5 + 0.3 + 0.012)
    before = result.epochs[result.epochs["time_s"] < 0.5]["memory_bytes"]
    assert before.max() < TARGET_BYTES + DRAFT_BYTES < result.epochs["memory_bytes"].max()


def test_an_unused_draft_gives_way_to_a_prompt(play):
    memory_bytes = TARGET_BYTES + DRAFT_BYTES + 200 * KV_BYTES
    result = play([(0, 1000, 20)], Scripted(lambda *_: 0), memory_bytes=memory_bytes)
    assert column(result, "latency_s") == [0.2]
    assert result.epochs["memory_bytes"][0] == TARGET_BYTES + 1008 * KV_BYTES


def test_a_decision_waits_for_its_epoch_and_its_delay(play):
    result = play([(0, 1, 1), (0.31, 1, 1)], Scripted(lambda *_: 0), epoch_s=0.25, decision_delay_s=0.02)
    assert column(result, "queue_s") == [0.02, 0.21]


def test_news_waits_for_the_end_of_a_quiet_time(play):
    class Quiet:
        def decide(self, view):
            return Decision([job.id for job in view.waiting], quiet_s=0.5)

    assert column(play([(0, 1, 1), (0.1, 1, 1), (3, 1, 1)], Quiet()), "queue_s") == [0, 0.4, 0]


@pytest.mark.parametrize("skip", [True, False])
def test_a_head_that_is_held_up_is_dropped_as_soon_as_it_is_hopeless(play, skip):
    """It needs 0.5 s of the 0.8 s that it has, and memory that the first keeps for 1 s."""
    rows = [(0, 200, 100, 9), (0.005, 200, 50, 0.8), (0.006, 10, 1, 9)]
    result = play(rows, options={"drop_hopeless": True}, kv_tokens=400, skip_passes=skip)
    assert column(result, "elapsed_s") == [1, 0.305, 0.314]


def test_jobs_that_are_made_as_they_are_read_are_those_of_a_view_that_is_kept(tmp_path):
    def running(keeps):
        class Watcher:
            keeps_views = keeps

            def decide(self, view):
                jobs = view.running
                seen.append(jobs if keeps else (*jobs[:1], *[jobs[place] for place in range(1, len(jobs))]))
                assert list(jobs) == list(reversed(jobs))[::-1]
                return Decision([job.id for job in view.waiting], review_s=0.2)

        seen = []
        replay(tmp_path, [(0, 100, 200), (0.3, 100, 20), (1.4, 100, 100)], {}, Watcher())
        return seen

    kept = running(True)
    assert running(False) == kept
    assert max(map(len, kept)) == 2
    assert all(job == replace(job) for jobs in kept for job in jobs)  # so each has every field
