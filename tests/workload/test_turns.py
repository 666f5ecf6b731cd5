"""Traces of sessions and of shared prefixes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator
from simulator.errors import InputError
from simulator.scenario.workload import TraceSettings
from simulator.tables import rows
from simulator.workload.info import describe_info
from simulator.workload.requests import given_columns
from simulator.workload.trace import read_trace
from tests.workload.files import lines, listed

TURNS = "arrival_s", "session", "follows", "think_s", "input_tokens", "history_tokens"
NATIVE = "arrival_s,session,think_s,input_tokens,output_tokens\n"


def turn(session, tokens, **more):
    return {"session_id": session, "input_length": tokens, "output_length": 10} | more


CHAT = lines(
    turn("x", 600, timestamp=3000, hash_ids=[4, 5]),
    turn("y", 70, timestamp=1000, hash_ids=[6]),
    turn("x", 30, delay=250, hash_ids=[7]),
    turn("x", 20),
    turn(None, 90, timestamp=3000),
)


def test_aiperfs_later_turns_follow_and_add_to_their_session(read):
    trace = read(CHAT)
    assert listed(trace, *TURNS, "hash_ids") == [
        [0, 2, 2, 2, 2], [0, 1, 1, 1, 2], [0, 0, 1, 1, 0], [0, 0, 0.25, 0, 0], [70, 600, 640, 670, 90],
        [0, 0, 610, 650, 0], [(6,), (4, 5), (4,), (4,), ()],
    ]  # fmt: skip
    assert 'prompts = "whole"' in trace.notes[0]
    assert listed(read(CHAT, prompts="whole"), "input_tokens", "history_tokens") == [[70, 600, 30, 20, 90], [0] * 5]


@pytest.mark.parametrize("sign", [{"hash_ids": [4, 8]}, {"context_mode": "message_array_with_responses"}])
def test_a_turn_that_shows_its_prompt_to_be_whole_is_not_added_to(read, sign):
    trace = read(lines(turn("x", 600, timestamp=0, hash_ids=[4, 5]), turn("x", 700, **sign)))
    assert (listed(trace, "input_tokens", "follows"), trace.notes) == ([[600, 700], [0, 1]], [])


def test_turns_with_times_keep_them_and_are_whole_unless_told(read):
    text = lines(turn("x", 600, timestamp=0, hash_ids=[]), turn("x", 50, timestamp=2000, delay=5))
    assert listed(read(text), "arrival_s", "input_tokens") == [[0, 2], [600, 50]]
    assert "follows" not in read(text).columns
    assert 'prompts = "added"' in read(text).notes[0]
    assert listed(read(text, prompts="added", start_s=1), "input_tokens") == [[660]]


def test_an_agents_next_call_waits_for_the_tool_after_the_last(read):
    calls = [{"input_toks": a, "output_toks": 5, "tool_duration_ns": ns} for a, ns in ((40, 2e8), (60, 3e9), (30, 9))]
    plain = {"arrival_time_ns": 4e9, "input_toks": 7, "output_toks": 1}
    trace = read(lines({"arrival_time_ns": 5e9, "sub_requests": calls}, plain))
    assert listed(trace, *TURNS) == [
        [0, 1, 1, 1], [0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0.2, 3], [7, 40, 60, 30], [0, 0, 45, 0],
    ]  # fmt: skip


def test_bailians_chats_are_joined_by_their_parents_in_any_order(read):
    chats = [(9, 5, 3), (2, -1, 0), (3, -1, 1), (5, 2, 2)]
    shared = {"input_length": 20, "output_length": 1, "hash_ids": [1, 2]}
    trace = read(lines(*({"chat_id": a, "parent_chat_id": b, "timestamp": at} | shared for a, b, at in chats)))
    assert listed(trace, "session", "block_tokens", "history_tokens") == [[0, 1, 0, 0], [16] * 4, [0] * 4]


def test_a_native_trace_holds_sessions_and_prefixes(read):
    text = (
        "arrival_s;session;think_s;input_tokens;output_tokens;history_tokens;hash_ids;block_tokens\n"
        "1;a;;64;6;;[1, 2];32\n;a;1,5;100;1;;;\n;a;;200;1;40;;\n2;;;64;1;;1 beef;32"
    )
    assert listed(read(text), *TURNS, "hash_ids", "block_tokens")[:-1] == [
        [1, 1, 1, 2], [0, 0, 0, 1], [0, 1, 1, 0], [0, 1.5, 0, 0], [64, 100, 200, 64], [0, 70, 40, 0],
        [(1, 2), (), (), (1, -1)],
    ]  # fmt: skip


def test_sessions_of_one_turn_are_none_and_attempts_are_timed_rows(read):
    assert "session" not in read(NATIVE + "0,0,,5,1\n1,1,,5,1").columns
    text = "arrival_s,session,attempt,input_tokens,output_tokens\n0,0,0,5,1\n1,0,1,5,1\n2,0,0,9,1"
    retried = read(text)
    assert "retries (1)" in retried.notes[0]
    assert listed(read(text, where={"attempt": 0}), "arrival_s") == [[0, 2]]
    assert listed(retried, "arrival_s", "history_tokens") == [[0, 1, 2], [0, 0, 6]]


def test_sessions_without_times_each_take_one_arrival(read):
    text = lines(turn("x", 5), turn("y", 6), turn("z", 7), turn("x", 8, delay=1000), turn("z", 9))
    trace = read(text, lambda _: np.array([0.5, 0.75]))
    assert listed(trace, "arrival_s", "input_tokens", "think_s") == [[0.5, 0.5, 0.75], [5, 23, 6], [0, 1, 0]]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.integers(0, 9)), min_size=1, max_size=14),
    st.integers(0, 3),
    st.none() | st.integers(1, 8),
)
def test_a_window_keeps_each_turn_with_the_one_that_it_follows(tmp_path_factory, turns, start, most):
    last, text, expected = {}, NATIVE, []
    for row, (session, time) in enumerate(turns, 1):
        time = 5 if time is None and session not in last else time
        last[session] = last[session] if time is None else time
        text += f"{'' if time is None else time},{session},3,{row},1\n"
        expected += [((last[session] - start) / 2, row, 3 * (time is None))] * (last[session] >= start)
    path = tmp_path_factory.getbasetemp() / "turns.csv"
    path.write_text(text + "99,z,,99,1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_BLOCK_CHARACTERS", 20)
        columns = read_trace(TraceSettings(path=str(path), start_s=start, max_requests=most, speed=2)).columns
    think_s = columns.get("think_s", 0 * columns["arrival_s"])
    found = list(zip(columns["arrival_s"], columns["input_tokens"], think_s, strict=True))
    assert found == [*sorted(expected), ((99 - start) / 2, 99, 0)][:most]


def test_the_size_of_a_block_is_stated_or_found_or_the_ids_are_left(read):
    def prompts(*counts):
        pairs = zip((250, 500), counts, strict=True)
        return lines(*(turn(None, tokens, timestamp=0, hash_ids=list(range(count))) for tokens, count in pairs))

    assert listed(read(prompts(4, 8), time_unit="ms"), "block_tokens") == [[64, 64]]
    assert listed(read(prompts(3, 6), block_tokens=100), "hash_ids") == [[(0, 1, 2), (0, 1, 2, 3, 4)]]
    assert "hash_ids" not in read(prompts(40, 3), time_unit="ms").columns
    with pytest.raises(InputError, match="line 1: hash_ids should be an id for each block of 100 tokens"):
        read(prompts(5, 5), block_tokens=100)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NATIVE + "0,a,,1,1\n,b,1,1,1", "line 3: arrival_s is empty, and no earlier row of its session"),
        (NATIVE + "0,,,1,1\n,,1,1,1", "line 3: arrival_s is empty"),
        (NATIVE + "0,a,,1,1\n,a,-1,1,1", "line 3: think_s should be"),
        ("arrival_s,input_tokens,output_tokens,history_tokens\n0,5,1,6", "history_tokens should be no more than"),
        (lines(turn("x", 9e6, timestamp=0), turn("x", 9e6)), "line 2: with its history, this prompt is past the limit"),
        (lines({"arrival_time_ns": 0, "sub_requests": [3]}), "record 1: sub_requests should be a list of objects"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_info_describes_sessions_and_prefixes(tmp_path):
    (tmp_path / "t.jsonl").write_text(CHAT)
    info = simulator.trace_info(tmp_path / "t.jsonl")
    assert info["sessions"] == {
        "count": 3, "most_turns": 3, "following_turns": 2, "mean_think_s": 0.125, "history_tokens": 1260,
    }  # fmt: skip
    assert info["prefixes"] == {"block_tokens": 512, "blocks": 3, "repeated_share": 1024 / 2070}
    assert (info["rate_per_s"], info["gap_cv"]) == (2, 1)
    assert "3, of up to 3 turns" in describe_info(info)


def test_mooncakes_repeated_share_is_that_of_an_unlimited_cache(shared):
    info = simulator.trace_info(shared / "data/traces/mooncake-conversation.jsonl")
    assert info["prefixes"]["repeated_share"] == pytest.approx(0.320, abs=0.001)


def test_a_surge_adds_no_turn_to_a_session(tmp_path):
    (tmp_path / "t.jsonl").write_text(CHAT)
    surge = {"kind": "surge", "start_s": 0, "duration_s": 3, "factor": 3}
    scenario = simulator.load("gateway", {"workload.trace.path": tmp_path / "t.jsonl", "events": [surge]})
    columns, _ = given_columns(scenario)
    extra = columns["surge"] == 1
    assert sorted(columns["session"][extra]) == list(range(3, 13))
    assert not columns["follows"][extra].any()


@pytest.mark.parametrize("flags", [[], ["--bare"]])
def test_a_converted_trace_keeps_its_sessions_and_prefixes(cli, tmp_path, read, flags):
    (tmp_path / "t.jsonl").write_text(CHAT)
    converted = cli("trace", "generate", "--trace", tmp_path / "t.jsonl", *flags).out
    assert listed(read(converted), *TURNS, "hash_ids") == listed(read(CHAT), *TURNS, "hash_ids")


def test_clients_have_no_trace_until_they_run():
    with pytest.raises(InputError, match="no arrival times until it runs"):
        simulator.generate_trace(simulator.load("edge-cell", {"workload.clients": {"count": 1, "requests": 2}}))
