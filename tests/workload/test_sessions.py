"""What the turns of sessions share with one another."""

from itertools import combinations, takewhile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator
from simulator.workload.requests import given_columns
from simulator.workload.sessions import plan_tasks
from tests.builders import scenario

# A turn's session, how many tokens at the end of the conversation it leaves out, and how many it adds.
TURNS = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0, 0, 1, 4, 99]), st.integers(1, 3)), max_size=9)


def in_common(a, b):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


@given(TURNS, st.sampled_from([0, 2]))
def test_spans_share_just_what_the_texts_do(turns, system_tokens):
    texts, latest, rows = [], {}, []
    for row, (session, dropped, added) in enumerate(turns):
        history = latest.get(session, [])[: max(len(latest.get(session, [])) - dropped, 0)]
        prompt = (history or ["system"] * system_tokens) + [("prompt", row)] * added
        latest[session] = prompt + [("answer", row)] * 2
        texts.append(latest[session])
        rows.append((row, session, len(prompt), 2, len(history)))
    names = "arrival_s", "session", "input_tokens", "output_tokens", "history_tokens"
    columns = dict(zip(names, np.array(rows, float).reshape(-1, 5).T, strict=True))
    tasks = plan_tasks(scenario({"workload.classes": [{"shared_prefix_tokens": system_tokens}]}), columns, [])

    def spelt(row):
        return [next(key for key, end in tasks.prefix(row) if place < end) for place in range(len(texts[row]))]

    for a, b in combinations(range(len(texts)), 2):
        assert in_common(spelt(a), spelt(b)) == in_common(texts[a], texts[b])


def test_a_long_conversation_is_one_span():
    loaded = scenario({"workload.classes": [{"turns": 200}], "workload.arrivals": {"duration_s": 2, "gap_cv": 0}})
    tasks = plan_tasks(loaded, *given_columns(loaded))
    assert [len(tasks.prefix(row)) for row in range(400)] == [1] * 400


@pytest.mark.parametrize("flags", [[], ["--bare"]])
def test_a_generated_trace_carries_the_prefixes_of_its_classes(cli, flags):
    classes = '[{name="a",shared_prefix_tokens=64},{name="b",shared_prefix_tokens=192},{name="c"}]'
    settings = ["workload.arrivals={duration_s=20,gap_cv=0}", f"workload.classes={classes}"]
    settings += [f"workload.classes.{name}.input_tokens=200" for name in "abc"]
    options = [word for setting in settings for word in ("--set", setting)]
    assert cli("trace", "generate", "measured", *options, *flags, "--out", "t.csv").code == 0
    replayed = simulator.run(simulator.load("measured", {"workload.trace.path": "t.csv", "server.prefix_cache": True}))
    kinds = [line.split(",")[7] for line in cli("trace", "generate", "measured", *options).out.splitlines()[1:]]
    shared = {"a": 64, "b": 192, "c": 0}
    expected = [shared[kind] * (kind in kinds[:row]) for row, kind in enumerate(kinds)]
    assert replayed.requests["cached_tokens"].tolist() == expected
    assert set(expected) == {0, 64, 192}
