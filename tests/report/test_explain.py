import shlex

import pytest
from hypothesis import given, settings

import simulator
from simulator.report.run.findings import finding
from simulator.report.run.sections import describe
from simulator.report.words import number, percent
from tests.builders import TARGET, crowded, replay, scenario

# One request at a time, and 0.1 s a token.
CLOCKWORK = {
    "server.model": TARGET | {"seconds_per_flop": 0, "seconds_per_pass": 0.1},
    "server.draft": "none",
    "server.max_sequences": 1,
    "server.on_deadline": "finish",
}


def story(result, request_id):
    return " ".join(simulator.explain(result, request_id).split())


def test_a_story_gives_its_numbers(tmp_path):
    result = replay(tmp_path, [(0, 5, 20, 3), (0, 7, 10, 2.5)], CLOCKWORK, "fcfs-ad")
    assert "finished in 2 s, on time with 1 s to spare" in story(result, 0)
    assert "Cause" not in story(result, 0)
    for words in (
        "7 input tokens, and wanted 10 tokens within 2.5 s", "finished in 3 s, 0.5 s late", "queue 2.0000",
        "Cause: compute", "it would take 1 s, and 2.5 s was allowed", "seconds compute 2.0000", "50.0% missed",
    ):  # fmt: skip
        assert words in story(result, 1)
    assert finding(result) == (
        "Under fcfs-ad, 50.0% of 2 requests were on time; the main cause was waiting for the GPU, or sharing it "
        "(1 of 1 miss). One episode had 1 miss, at 0 s."
    )


def test_the_summary_says_when_misses_came_and_gives_a_command_that_explains_one(cli):
    answer = cli("run", "--set", "workload.arrivals.duration_s=4", "--out", "my run", "--no-report", "--set",
                 "workload.classes.assistant.deadline_s=0.001")  # fmt: skip
    assert "Misses went on throughout the run." in answer.out
    assert "Cause: infeasible" in cli(*shlex.split(answer.out.rpartition("balance-sim")[2])).out


def test_a_story_says_when_the_transfer_that_it_blames_was_only_expected(tmp_path):
    starved = {"radio.model": "fading", "radio.uplink.bandwidth_hz": 100}
    words = story(replay(tmp_path, [(0, 5000, 5, 3)], starved, "ad-only"), 0)
    assert "Cause: radio" in words
    assert "transfers that the server expected" in words


def test_a_story_names_the_limit_that_was_broken(tmp_path):
    limited = {"workload.classes": [{"name": "all", "ttft_limit_s": 0.5}]}
    result = replay(tmp_path, [(0, 5, 20), (0, 7, 10)], CLOCKWORK | limited, "fcfs-ad")
    assert "its first token took 2.1 s, against a limit of 0.5 s" in story(result, 1)


@pytest.mark.parametrize("request_id", [-1, 1])
def test_an_unknown_request_is_refused(tmp_path, request_id):
    with pytest.raises(simulator.InputError, match="from 0 to 0"):
        simulator.explain(replay(tmp_path, [(0, 5, 2)], {}), request_id)


@settings(max_examples=8)
@given(crowded(["balance", "edf-sd"]))
def test_every_kind_of_request_has_a_story_with_no_gap_in_it(overrides):
    result = simulator.run(scenario(overrides))
    lost_s = result.requests.filter(like="lost_")
    assert ((lost_s >= 0).all(axis=1) == result.requests["miss_cause"].notna()).all()
    kinds = result.requests.drop_duplicates(["outcome", "miss_cause", "reason"])
    for request_id, outcome, cause in kinds[["id", "outcome", "miss_cause"]].to_numpy():
        words = story(result, request_id).replace(",", " ").split()
        assert not {"nan", "None", "inf", "-"} & set(words)
        assert outcome == "on_time" or words[words.index("Cause:") + 1] == cause
    assert describe(result).startswith("Assumed")


def test_rounding_never_hides_a_miss():
    assert [percent(share) for share in (1, 0.99999, 0.1234, 1e-5, 0)] == ["100.0%", ">99.9%", "12.3%", "<0.1%", "0.0%"]
    assert [number(value) for value in (0, 0.00001234, 9.999, 10, 1234567.8)] == [
        "0",
        "0.0000123",
        "10",
        "10",
        "1,234,568",
    ]


def test_a_story_follows_a_task_through_its_attempts(tmp_path):
    """Behind a request of 2 s, a client waits 0.9 s. The server is not told, so its retry waits for both."""
    users = [
        {"name": "calm"},
        {"name": "hasty", "timeout_s": 0.9, "retries": 1, "retry_backoff_s": 0, "cancels": False},
    ]
    rows, columns = [(0, 5, 20, "calm"), (0, 5, 2, "hasty")], "arrival_s,input_tokens,output_tokens,class"
    result = replay(tmp_path, rows, CLOCKWORK | {"workload.classes": users}, "fcfs-ad", columns)
    for words in (
        "stopped waiting after 0.9 s, but the server kept it for 2.2 s, and made 2 tokens for nobody",
        "attempt 1 of 2. Its task was given up 1.8 s after the first",
        "1 0.000 2.200 aborted (abandoned, compute) 2 0.900 1.500 aborted",
    ):
        assert words in story(result, 1)
    assert "attempt" not in story(result, 0)
    text = " ".join(describe(result).split())
    assert "Of 2 tasks, 50.0% were answered in the end, with 1.5 attempts a task" in text
    assert "16.7% of the GPU's working time went to requests that missed" in text
    assert "calm 1 - 0.417 0.1 0.1 2 2 hasty 2" in text


def test_a_story_and_the_summary_give_a_stall(tmp_path):
    slow = {"kind": "throttle", "start_s": 0.45, "duration_s": 0.1, "factor": 20}
    result = replay(tmp_path, [(0, 5, 20)], CLOCKWORK | {"events": [slow]}, "fcfs-ad")
    assert "stalled for 2 s, against a mean gap of 0.2 s" in story(result, 0)
    assert "Events under way: 20x throttle of every server" in story(result, 0)
    assert "between two tokens in any request was 2 s" in describe(result)
