"""A stream's deliveries, which are worked out together, against sending its tokens one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.network.stream import Stream
from tests.network.rig import MS, Scripted
from tests.radio.users import channels

TIMEOUT_MS = 700


def one_by_one(pattern, ready_ms, size_bytes):
    """When each token arrives, up to one that meets nothing but silence for the timeout."""
    now, seen = 0.0, []
    for ready in ready_ms:
        now = progress = max(now, ready)
        left = size_bytes
        while left > 1e-4:
            rate = pattern[int(now) % len(pattern)]
            taken = min(int(now) + 1 - now, left / rate if rate else 1)
            now, left = now + taken, left - taken * rate
            progress = now if rate else progress
            if now - progress >= TIMEOUT_MS:
                return seen
        seen.append(now)
    return seen


SPELLS = st.one_of(
    st.tuples(st.sampled_from([3.1, 97.3, 1013.7]), st.integers(1, 300)),
    st.tuples(st.just(0), st.sampled_from([1, 9, 200, 1500])),
)


@settings(max_examples=120)
@given(
    st.lists(SPELLS, max_size=5),
    st.lists(st.sampled_from([0, 0.37, 17.03, 410.11]), min_size=1, max_size=20),
    st.sampled_from([4, 150]),
    st.sampled_from([1, 0.3]),
    st.sampled_from([0, 1234.567]),
)
def test_deliveries_equal_sending_one_by_one(spells, gaps_ms, size_bytes, share, origin_ms):
    pattern = [rate for rate, slots in [(51.3, 30), *spells] for _ in range(slots)]
    ready_ms, origin = np.cumsum(gaps_ms), round(origin_ms * MS)
    expected = one_by_one([rate * share for rate in pattern], ready_ms + origin_ms, size_bytes)
    stream = Stream(Scripted(pattern), origin, ready_ms * MS, size_bytes, share, TIMEOUT_MS * MS)
    times, lost = stream.deliver()

    assert (times + origin) / MS == pytest.approx(expected, abs=0.01)
    if len(expected) == len(ready_ms):
        assert lost is None
    else:
        assert lost / MS >= origin_ms + ready_ms[len(expected)] + TIMEOUT_MS - 0.01


def test_over_a_fading_channel_the_last_token_waits_for_those_before_it():
    rng = np.random.default_rng(0)
    for channel in channels(60, {"radius_m": 150}):
        ready_ms, size_bytes = rng.choice([0, 0.37, 2.1, 17.03], 6).cumsum(), rng.choice([4, 500])
        expected = one_by_one(channel.capacity("downlink", 0, 5000).tolist(), ready_ms, size_bytes)
        last = Stream(channel, 0, ready_ms * MS, size_bytes, 1, TIMEOUT_MS * MS).deliver().end(0)
        assert last / MS == pytest.approx(expected[5], abs=0.01)
