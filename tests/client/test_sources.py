"""Users who react, against queueing theory and on cases small enough to work by hand. A pass takes 10 ms."""

from math import factorial

import numpy as np
import pytest

import simulator
from simulator.client import sources
from tests.builders import replay, scenario, toy_server, uniform

EXPONENTIAL = {"dist": "exponential"}
ONE_SEAT = {"max_sequences": 1, "max_waiting": 0}
SURGE = {"kind": "surge", "start_s": 1, "duration_s": 1}


@pytest.fixture
def play(tmp_path):
    def call(rows, kind, policy="fcfs-ad", changes=None, **server):
        overrides = {"server": toy_server(**server), "workload.classes": [kind]} | (changes or {})
        return replay(tmp_path, rows, overrides, policy, tokens=True)

    return call


def closed_loop(clients, kind, policy="fcfs-ad", **server):
    overrides = {"workload.clients": clients, "workload.classes": [kind], "server": toy_server(**server)}
    return simulator.run(scenario(overrides), policy)


@pytest.mark.slow
def test_a_closed_loop_is_the_finite_source_queue():
    """M/M/1//N: one seat, and outputs of 200 tokens on average, which take 2 s."""
    count, think_s, service_s = 5, 10, 2
    clients = {"count": count, "think_s": EXPONENTIAL | {"mean": think_s}, "requests": 12_000}
    result = closed_loop(clients, {"input_tokens": 1, "output_tokens": EXPONENTIAL | {"mean": 200}}, max_sequences=1)
    idle = 1 / sum(factorial(count) / factorial(count - n) * (service_s / think_s) ** n for n in range(count + 1))
    rate = (1 - idle) / service_s
    assert result.summary["goodput_per_s"] == pytest.approx(rate, rel=0.02)
    assert result.summary["latency_s"]["mean"] == pytest.approx(count / rate - think_s, rel=0.04)


@pytest.mark.parametrize("policy", ["fcfs-sd", "ad-only"])
def test_a_closed_loop_obeys_the_response_time_law(policy):
    clients = {"count": 8, "think_s": 2, "duration_s": 200}
    summary = closed_loop(clients, {"output_tokens": uniform(5, 60)}, policy, max_sequences=3).summary
    assert summary["requests"] / 200 * (summary["latency_s"]["mean"] + 2) == pytest.approx(8, rel=0.02)


def test_clients_send_their_share_of_the_requests_in_all():
    requests = closed_loop({"count": 700, "requests": 2100}, {"output_tokens": 2}).requests
    assert sorted(requests["session"]) == list(range(2100))
    assert (requests.groupby(requests["session"] % 700).size() == 3).all()
    assert len(closed_loop({"count": 2, "requests": 7}, {"output_tokens": 2, "turns": 3}).requests) == 7


def test_clients_send_a_traces_rows_in_turn(play):
    rows = [(0, 10, 3), (50, 20, 5), (99, 30, 2)]
    requests = play(rows, {}, changes={"workload.clients": {"count": 1, "think_s": 1}}).requests
    assert requests["input_tokens"].tolist() == [10, 20, 30]
    assert requests["arrival_s"].tolist() == pytest.approx([0, 1.03, 2.08])


def test_each_turn_holds_the_session_so_far_and_follows_its_answer(play):
    requests = play([(1, 50, 7)], {"turns": 3, "think_s": 2, "input_tokens": 10, "output_tokens": 4}).requests
    assert requests["turn"].tolist() == [0, 1, 2]
    assert requests["input_tokens"].tolist() == [50, 67, 81]
    assert requests["arrival_s"].tolist() == pytest.approx([1, 3.07, 5.11])
    assert requests["session"].nunique() == requests["user"].nunique() == 1


def test_a_traces_turn_keeps_its_own_time_or_follows_its_answer(tmp_path):
    rows = [(0, 50, 10, "a", ""), ("", 70, 10, "a", 3), (0.05, 5, 100, "b", ""), (0.2, 120, 1, "b", "")]
    result = replay(
        tmp_path, rows, {"server": toy_server()}, "fcfs-ad", "arrival_s,input_tokens,output_tokens,session,think_s"
    )
    assert result.requests["arrival_s"].tolist() == pytest.approx([0, 0.05, 0.2, 3.1])
    assert result.requests["turn"].tolist() == [0, 0, 1, 1]


def test_a_session_ends_at_a_turn_that_is_given_up(play):
    result = play([(0, 10, 100)], {"turns": 4, "timeout_s": 0.5})
    assert len(result.requests) == 1
    assert result.summary["tasks"]["answered_share"] == 0
    assert any(note.startswith("3 later turns were never sent") for note in result.summary["notes"])


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
@pytest.mark.parametrize(("cancels", "tokens"), [(True, 26), (False, 100)])
def test_an_abandoned_request_uses_the_gpu_unless_it_is_cancelled(play, policy, cancels, tokens):
    result = play([(0, 10, 100)], {"timeout_s": 0.255, "cancels": cancels}, policy)
    row = result.requests.iloc[0]
    assert (row["outcome"], row["reason"], row["generated_tokens"]) == ("aborted", "abandoned", tokens)
    assert row["gpu_s"] == pytest.approx(tokens / 100)
    assert result.summary["wasted_share"] == 1


def test_an_answer_at_the_very_timeout_is_in_time(play):
    assert play([(0, 10, 25)], {"timeout_s": 0.25}).summary["outcomes"]["on_time"] == 1


def test_wasted_time_is_that_of_the_attempts_that_missed(play):
    """They share 20 passes, and the long one has 80 to itself."""
    result = play([(0, 1, 20, 5), (0, 1, 100, 0.5)], {}, on_deadline="finish")
    assert result.requests["gpu_s"].tolist() == pytest.approx([0.1, 0.9])
    assert result.summary["wasted_share"] == pytest.approx(0.9)


def test_the_wait_before_a_retry_doubles_up_to_eight_seconds_less_a_quarter_at_most(play):
    result = play([(100 * n, 10, 100) for n in range(40)], {"timeout_s": 0.1, "retries": 6})
    waits_s = np.diff(result.requests["arrival_s"].to_numpy().reshape(40, 7)) - 0.1
    parts = waits_s / [0.5, 1, 2, 4, 8, 8]
    assert 0.75 <= parts.min() < 0.76 < 0.99 < parts.max() <= 1
    assert result.summary["tasks"] | {"count": 40, "attempts_per_task": 7} == result.summary["tasks"]


def test_a_failure_is_retried_but_a_request_that_can_never_fit_is_not(play):
    outage = {"events": [{"kind": "outage", "start_s": 0.05, "duration_s": 0.1}]}
    result = play([(0, 10, 10), (0.01, 5000, 1)], {"retries": 2}, changes=outage, kv_tokens=1000)
    assert result.requests["outcome"].tolist() == ["failed", "rejected", "on_time"]
    tasks = result.summary["tasks"]
    assert (tasks["count"], tasks["answered_share"], tasks["attempts_per_task"]) == (2, 0.5, 1.5)
    assert tasks["mean_time_to_answer_s"] == pytest.approx(result.requests["arrival_s"][2] + 0.1)


@pytest.mark.parametrize("policy", ["fcfs-ad", "ad-only"])
def test_cancellations_and_refusals_cross_the_backhaul(play, policy):
    far = {"network.servers": [{"delay_s": 0.2}]}
    row = play([(0, 10, 500)], {"timeout_s": 1.005}, policy, far).requests.iloc[0]
    assert row["elapsed_s"] == pytest.approx(1.21)
    down = far | {"events": [{"kind": "outage", "start_s": 0, "duration_s": 0.3}]}
    requests = play([(0, 10, 5)], {"retries": 1, "retry_backoff_s": 0}, policy, down).requests
    assert requests["arrival_s"].tolist() == pytest.approx([0, 0.4])


def test_a_cap_on_seats_and_waiting_places_is_the_finite_queue():
    """M/M/1/K with K = 3, at a load of 1.5."""
    kind = {"input_tokens": 1, "output_tokens": EXPONENTIAL | {"mean": 200}}
    overrides = {"workload.arrivals": {"rate_per_s": 0.75, "duration_s": 10_000}, "workload.classes": [kind]}
    result = simulator.run(scenario(overrides | {"server": toy_server(max_sequences=1, max_waiting=2)}), "fcfs-ad")
    refused = result.requests["reason"] == "queue_full"
    assert refused.mean() == pytest.approx(1.5**3 / sum(1.5**n for n in range(4)), abs=0.02)
    assert not result.requests["elapsed_s"][refused].any()


@pytest.mark.parametrize(("policy", "cause"), [("fcfs-ad", "memory"), ("ad-only", "compute")])
def test_there_is_no_seat_either_when_nobody_can_start(play, policy, cause):
    rows = [(0.1 * n, 600, 100) for n in range(4)]
    requests = play(rows, {}, policy, kv_tokens=1000, max_waiting=1).requests
    assert requests["outcome"].tolist() == ["on_time", "on_time", "rejected", "rejected"]
    assert requests["miss_cause"][3] == cause


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"workload.clients": {"count": 2}}, "would never stop"),
        ({"workload.clients": {"count": 3, "duration_s": 9}, "server": ONE_SEAT}, "never end"),
        ({"workload.clients": {"count": 1, "requests": 3}, "events": [SURGE]}, "has none"),
        ({"workload.arrivals.rate_per_s": 1000, "workload.classes": [{"turns": 1000}]}, "Lower turns"),
        ({"workload.clients": {"count": 50, "duration_s": 1e6}}, "would pass the limit"),
    ],
)
def test_a_workload_without_an_end_or_past_the_limit_is_refused(changes, message, monkeypatch):
    monkeypatch.setattr(sources, "_SENT_BEFORE_PROJECTING", 500)
    with pytest.raises(simulator.InputError, match=message):
        simulator.run(scenario(changes), "fcfs-ad")


def test_retries_keep_a_server_down_after_a_surge(shared):
    def on_time_late_on(retries):
        loaded = simulator.load(shared / "scenarios/retry-storm.toml", {"workload.classes.0.retries": retries})
        requests = simulator.run(loaded).requests
        return (requests["outcome"][requests["arrival_s"].between(105, 115)] == "on_time").mean()

    assert on_time_late_on(2) < 0.3 < 0.9 < on_time_late_on(0)


def test_a_generated_trace_of_sessions_replays_to_the_same_results(tmp_path):
    kind = {"turns": uniform(1, 3), "think_s": uniform(0, 2), "shared_prefix_tokens": 64}
    loaded = scenario({"workload.classes": [kind], "workload.arrivals.duration_s": 9, "server.prefix_cache": True})
    simulator.generate_trace(loaded).to_csv(tmp_path / "sessions.csv", index=False)
    replayed = simulator.load(loaded, {"workload.trace.path": tmp_path / "sessions.csv"})
    drawn, read = (simulator.run(each, "fcfs-sd").requests for each in (loaded, replayed))
    assert drawn["turn"].max() == 2
    for column in ("session", "turn", "input_tokens", "cached_tokens", "latency_s"):
        assert read[column].tolist() == pytest.approx(drawn[column].tolist())
