"""What `live` promises, in cases where the right choice is plain."""

from dataclasses import replace

import pytest

import simulator
from simulator.scenario.machine import build_machine
from tests.builders import replay, scenario, uniform

# By default the GPU is an RTX 4090, on which a pass of Llama-3.1-8B takes 17 ms and one of its draft 3 ms.
MACHINE = build_machine(scenario({}).server)
COLUMNS = "arrival_s,input_tokens,output_tokens,deadline_s,acceptance"
STREAMING = {"deadline_s": None, "ttft_limit_s": 1, "tpot_limit_s": 0.04}


def crowd(policy, rate, count=150, overrides=None, **kind):
    kind = {"input_tokens": uniform(100, 1500), "output_tokens": uniform(20, 200), "deadline_s": 1} | kind
    kind = {key: value for key, value in kind.items() if value is not None}
    settings = {"workload.arrivals": {"rate_per_s": rate, "duration_s": count / rate}, "workload.classes": [kind]}
    return simulator.run(scenario(settings | (overrides or {})), policy)


def test_it_drafts_for_a_deadline_that_ad_cannot_meet(tmp_path):
    rows = [(0, 100, 200, 2.4, 0.9)]
    assert replay(tmp_path, rows, {}, "live-ad", COLUMNS).requests["outcome"][0] == "aborted"
    assert replay(tmp_path, rows, {}, "live", COLUMNS).requests.loc[0, ["outcome", "mode"]].tolist() == [
        "on_time",
        "sd",
    ]


def test_it_does_not_draft_where_drafts_are_refused(tmp_path):
    rows = [(0, 100, 200, 3.8, 0.0)]
    assert replay(tmp_path, rows, {}, "live-sd", COLUMNS).requests["outcome"][0] == "aborted"
    assert replay(tmp_path, rows, {}, "live", COLUMNS).requests.loc[0, ["outcome", "mode"]].tolist() == [
        "on_time",
        "ad",
    ]


def test_a_newcomer_waits_if_its_prefill_would_make_a_member_late(tmp_path):
    rows = [(0, 10, 100, 1.9), (0.5, 8000, 5, 10)]
    assert replay(tmp_path, rows, {}, "edf-ad").requests["outcome"].tolist() == ["aborted", "on_time"]
    assert replay(tmp_path, rows, {}, "live-ad").requests["outcome"].tolist() == ["on_time", "on_time"]


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{"deadline_per_token_s": 0.04}, STREAMING], ids=["deadlines", "streaming"])
def test_under_overload_it_serves_the_cheap_ones_and_far_more_than_any_cap(limits):
    def outcomes(policy, **overrides):
        prompts = {"dist": "choice", "values": [100, 300, 2500]}
        settings = {"prediction.source": "history", "server": overrides}
        return crowd(policy, 14, 200, settings, input_tokens=prompts, **limits).summary["outcomes"]

    live = outcomes("live")
    assert live["late"] + live["aborted"] <= 0.1 * live["on_time"]
    assert live["on_time"] > 0.6 * sum(live.values())  # two thirds are cheap, and the GPU has time for them
    caps = (outcomes("fcfs-ad", max_sequences=seats, max_waiting=0)["on_time"] for seats in (8, 16, 32))
    assert live["on_time"] > 1.3 * max(caps)


@pytest.mark.parametrize("policy", ["live", "live-ad", "live-sd"])
def test_with_no_deadlines_everyone_is_served(policy):
    overrides = {"workload.arrivals": {"rate_per_s": 100, "duration_s": 0.3}, "server.kv_tokens": 1000}
    summary = simulator.run(scenario(overrides), policy).summary
    assert summary["outcomes"]["on_time"] == summary["requests"]


@pytest.mark.slow
def test_it_unloads_a_draft_that_takes_most_of_the_room():
    tight = {"server.memory_bytes": int(MACHINE.weight_bytes(True)) + 400_000_000}
    live, held = (crowd(policy, 5, 80, overrides=tight, deadline_per_token_s=0.04) for policy in ("live", "live-sd"))
    assert live.epochs["memory_bytes"].iloc[-1] == int(MACHINE.weight_bytes(False))
    assert live.summary["on_time_share"] > held.summary["on_time_share"] + 0.2


@pytest.mark.slow
def test_it_unloads_a_draft_whose_memory_would_keep_sessions_in_the_cache():
    """Plain AD computes about 400 tokens of each prompt here. With the draft in, the cache keeps few whole sessions."""
    kind = {"input_tokens": uniform(100, 700), "output_tokens": 120, "acceptance": 0.7, "shared_prefix_tokens": 1000}
    kind |= STREAMING | {"turns": 4, "think_s": {"dist": "exponential", "mean": 4}, "tpot_limit_s": 0.05}

    def computed(policy):
        rows = crowd(policy, 1.9, 150, {"server.engine": "vllm"}, **kind).requests.query("50 < arrival_s < 80")
        return (rows["input_tokens"] - rows["cached_tokens"]).mean()

    assert computed("live") < 1.15 * computed("fcfs-ad") < 0.8 * computed("live-sd")


def test_it_does_not_wait_for_an_epoch():
    """Nobody could wait for the next."""
    summary = crowd("live", 4, 40, {"server.epoch_s": 8}, output_tokens=20, deadline_s=4).summary
    assert summary["on_time_share"] == 1


def test_it_spares_no_room_for_what_a_slow_downlink_could_not_deliver():
    slow = {"radio": {"model": "fading", "downlink": {"bandwidth_hz": 1000, "bytes_per_token": 400}}}
    rows = crowd("live", 20, 30, slow | {"server.max_sequences": 1}, deadline_per_token_s=0.04).requests
    assert (rows["reason"] == "policy").mean() > 0.8
    assert rows["elapsed_s"][rows["reason"] == "policy"].median() < 0.5


class Misled:
    """`live`, told that every request's drafts are nearly always accepted."""

    def __init__(self):
        self.live, self.drafts = simulator.make_policy("live"), {}

    def decide(self, view):
        self.drafts |= {job.id: job.accepted + job.refused for job in view.finished}
        names = ("waiting", "running", "arrived", "finished")
        lies = {name: [replace(job, acceptance=0.9) for job in getattr(view, name)] for name in names}
        return self.live.decide(replace(view, **lies))


def test_it_stops_drafting_where_rounds_belie_the_prediction(tmp_path):
    policy = Misled()
    replay(tmp_path, [(0, 10, 600, 100, 0.0)], {}, policy, COLUMNS)
    assert 0 < policy.drafts[0] < 200


def limited(tmp_path, rows, policy, overrides=None, **classes):
    """Each row is an arrival, a prompt, an output and a class."""
    settings = {"workload.classes": [kind | {"name": name} for name, kind in classes.items()]} | (overrides or {})
    return replay(tmp_path, rows, settings, policy, "arrival_s,input_tokens,output_tokens,class").requests


def test_a_long_prompt_waits_for_an_urgent_first_token(tmp_path):
    rows = [(0.01, 1500, 5, "slow"), (0.01, 1000, 5, "quick")]
    classes = {"slow": {"ttft_limit_s": 5}, "quick": {"ttft_limit_s": 0.2}}
    assert limited(tmp_path, rows, "fcfs-ad", **classes)["outcome"].tolist() == ["on_time", "late"]
    assert limited(tmp_path, rows, "live-ad", **classes)["outcome"].tolist() == ["on_time", "on_time"]


def test_it_keeps_a_members_time_per_token(tmp_path):
    rows, classes = [(0, 10, 100, "paced"), (0.5, 8000, 5, "any")], {"paced": {"tpot_limit_s": 0.02}, "any": {}}
    assert limited(tmp_path, rows, "fcfs-ad", **classes)["outcome"].tolist() == ["late", "on_time"]
    assert limited(tmp_path, rows, "live-ad", **classes)["outcome"].tolist() == ["on_time", "on_time"]


@pytest.mark.parametrize("policy", ["live", "live-ad"])
def test_it_prefills_in_chunks_that_keep_a_members_gaps_short(tmp_path, policy):
    rows = [(0, 10, 400, "smooth"), (0.5, 8000, 5, "any")]
    classes = {"smooth": {"itl_limit_s": 0.06}, "any": {"ttft_limit_s": 3}}
    assert limited(tmp_path, rows, "fcfs-ad", **classes)["outcome"].tolist() == ["late", "on_time"]
    assert limited(tmp_path, rows, policy, **classes)["outcome"].tolist() == ["on_time", "on_time"]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "rate", "drafts"), [("a100-80gb", 9, False), ("l40s", 5, True)])
def test_near_capacity_it_drafts_only_on_a_card_where_that_serves_more(gpu, rate, drafts):
    """The tuned queues of the manual draft on the L40S, whose memory is slow, and not on the A100."""
    kind = {"input_tokens": uniform(600, 1800), "acceptance": 0.65, "deadline_per_token_s": 0.05}
    rows = crowd("live", rate, 250, {"server": {"gpu": gpu, "engine": "vllm"}}, **kind).requests
    assert ((rows["mode"][100:] == "sd").mean() > 0.5) == drafts


def test_under_a_limit_on_gaps_those_admitted_keep_it():
    outcomes = crowd("live", 10, 80, deadline_s=None, ttft_limit_s=2, itl_limit_s=0.05).summary["outcomes"]
    assert outcomes["late"] <= 0.03 * outcomes["on_time"] > 1


def test_it_stops_work_for_a_client_that_has_given_up(tmp_path):
    rows, kind = [(0, 10, 1000, "hasty")], {"timeout_s": 2, "cancels": False}
    unwarned = limited(tmp_path, rows, "live", {"prediction.source": "history"}, hasty=kind)
    assert 2 < unwarned["elapsed_s"][0] < 3.5


def test_it_counts_neither_the_time_nor_the_memory_of_a_shared_prefix_twice():
    """Memory holds two whole prompts, and the GPU could prefill fewer than three a second."""
    kind = {"input_tokens": 4100, "shared_prefix_tokens": 4000, "output_tokens": 80, "deadline_s": 4}
    cached = {"server": {"kv_tokens": 9000, "prefix_cache": True}}
    assert crowd("live-ad", 5, 50, cached, **kind).summary["on_time_share"] > 0.9


def test_a_request_with_no_limit_is_never_refused_for_its_cost():
    classes = [
        {"name": "urgent", "input_tokens": 500, "deadline_s": 3},
        {"name": "batch", "weight": 0.03, "input_tokens": 15_000},
    ]
    overrides = {"workload.arrivals": {"rate_per_s": 40, "duration_s": 3}, "workload.classes": classes}
    assert simulator.run(scenario(overrides), "live-ad").summary["by_class"]["batch"]["on_time_share"] == 1


@pytest.mark.parametrize(("speed", "deadline_s", "mode"), [(2000, 2.5, "device"), (30, 5, "ad")])
def test_with_no_draft_of_its_own_it_drafts_on_a_device_that_is_quick_enough(tmp_path, speed, deadline_s, mode):
    device = {"decode_tokens_per_s": speed, "prefill_tokens_per_s": 10_000}
    overrides = {"server.draft": "none", "workload.classes": [{"device": device}]}
    rows = replay(tmp_path, [(0, 100, 200, deadline_s, 0.9)], overrides, "live", COLUMNS).requests
    assert rows.loc[0, ["outcome", "mode"]].tolist() == ["on_time", mode]


@pytest.mark.slow
def test_it_leaves_devices_alone_where_one_draft_on_the_server_is_quicker():
    """These beat AD, but leave so little slack that a full batch of them would keep others out."""
    changes = {"radio": {"model": "none"}, "network.servers": [{"delay_s": 0.005}], "workload.arrivals.rate_per_s": 3}
    changes |= {"workload.arrivals.duration_s": 33}
    summary = simulator.run(simulator.load("device-drafting", changes), "live").summary
    assert summary["on_time_share"] > 0.95


@pytest.mark.parametrize("prediction", [{"source": "history"}, {"output_cv": 2, "acceptance_cv": 0.5}], ids=str)
def test_with_room_to_spare_it_delays_and_refuses_nobody_however_poor_its_predictions(prediction):
    live, queue = (
        crowd(policy, 1, 40, {"prediction": prediction}, deadline_per_token_s=0.05).requests
        for policy in ("live", "fcfs-sd")
    )
    assert set(live["outcome"]) == set(queue["outcome"]) == {"on_time"}
    assert live["ttft_s"].max() < queue["ttft_s"].max() + 0.2
