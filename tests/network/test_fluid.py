"""Streams in shared cells: each token meets the cell as it was at that token's time."""

import numpy as np
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.network.access import Access
from simulator.network.fluid import fair_share
from simulator.network.transfer import LAG_SLOTS
from simulator.scenario.radio import RadioSettings
from tests.builders import replay
from tests.network.rig import MS, Scripted, link, steady


@given(st.lists(st.floats(0, 1), min_size=1, max_size=32), st.integers(1, 500))
@settings(max_examples=30)
def test_a_streams_share_and_what_the_others_take_fill_the_cell(duties, streams):
    share = fair_share(streams, duties)
    assert share + (streams - 1) * np.minimum(duties, share).mean() == pytest.approx(1)


@pytest.mark.parametrize(("streams", "duty", "share"), [(1, 0.9, 1), (11, 0.02, 0.8), (10, 0.5, 0.1)])
def test_a_stream_gets_what_the_others_leave_or_an_equal_part(streams, duty, share):
    assert fair_share(streams, [duty]) == pytest.approx(share)


def among(others, ready_ms, moves=10**15):
    """Tokens of 10 bytes at a byte a ms, among streams that want all they can get: (open, close, slot they move)."""
    env = simpy.Environment()
    access = Access(env, RadioSettings(access="shared", access_delay_s=0, downlink={"time_share": 1}))

    def other(open_ms, close_ms, moves):
        yield env.timeout(open_ms * MS)
        (stream := link(access, Scripted([0], moves))).open_stream(10, lambda: 1e6)
        yield env.timeout((close_ms - open_ms) * MS)
        stream.close()

    def own():
        (stream := link(access, Scripted([1], moves))).open_stream(10, lambda: 1e6)
        yield env.timeout(ready_ms[-1] * MS)
        delivery = yield from stream.stream(0, np.array(ready_ms, float) * MS)
        assert env.now <= delivery.end(0)
        stream.close()
        return delivery

    for spell in others:
        env.process(other(*spell))
    return env.run(env.process(own()))


def stepped(others, ready_ms, moves):
    """Slot by slot, with the cell split evenly among the streams that were in it `LAG_SLOTS` before."""
    now, seen = 0.0, []
    for ready in ready_ms:
        now, left = max(now, ready), 10 - 1e-4
        while left > 0:
            cell, then = int(now) >= moves, int(now) - LAG_SLOTS
            streams = sum(start <= then < end and (then >= moved) == cell for start, end, moved in others)
            share = 1 / max(streams + (then >= 0 and (then >= moves) == cell), 1)
            taken = min(int(now) + 1 - now, left / share)
            now, left = now + taken, left - taken * share if taken < left / share else 0
        seen.append(now)
    return seen


MOVES = st.sampled_from([0, 90, 400, 10**15])
OTHERS = st.tuples(st.integers(0, 600), st.integers(1, 600), MOVES).map(lambda o: (o[0], o[0] + o[1], o[2]))


@settings(max_examples=60)
@given(st.lists(OTHERS, max_size=8), st.lists(st.sampled_from([0, 1, 1, 70]), min_size=1, max_size=25), MOVES)
def test_backlogs_among_streams_that_come_go_and_are_handed_over_equal_a_plain_stepper(others, gaps_ms, moves):
    ready_ms = np.cumsum(gaps_ms).tolist()
    delivery = among(others, ready_ms, moves)
    expected = stepped(others, ready_ms, moves)
    assert delivery.times / MS == pytest.approx(expected, abs=0.02)


def test_a_crowd_slows_only_the_tokens_that_are_made_while_it_is_there(tmp_path):
    radio = steady(tmp_path, 800_000) | {"radio.access": "shared", "radio.downlink.framing_bytes": 496}
    rows = [(0, 10, 500)] + [(2, 10, 20)] * 30
    tokens = replay(tmp_path, rows, radio, "fcfs-ad", tokens=True).tokens.query("id == 0")
    taken_s = (tokens["delivered_s"] - tokens["made_s"]).to_numpy()
    alone_s = 0.008 + 500 * 8 / 800_000
    assert taken_s[tokens["made_s"] < 1.98] == pytest.approx(alone_s, abs=1e-6)
    assert taken_s.max() > 2  # the crowd's 600 tokens take 3 s of the cell
    assert taken_s[-1] == pytest.approx(alone_s, abs=1e-6)
