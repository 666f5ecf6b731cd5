"""A queue that sets its draft depth by the batch's size."""

import pytest

import simulator
from tests.builders import replay

ROWS = [[1, 1, 4], [2, 2, 1], [4, 9, 0]]


@pytest.mark.parametrize("name", ["fcfs-sd", "edf-sd"])
def test_every_members_depth_is_that_of_the_batchs_size(tmp_path, name):
    class Watcher:
        inner, every_pass = simulator.make_policy(name, depth_by_batch_size=ROWS), True

        def decide(self, view):
            if view.running and view.arrived:
                seen.append((len(view.running), {job.depth for job in view.running}))
            return self.inner.decide(view)

    seen = []
    replay(tmp_path, [(0.3 * place, 10, 500) for place in range(5)], {}, Watcher())
    assert seen == [(1, {4}), (2, {1}), (3, {1}), (4, {0})]


def test_one_row_is_a_fixed_depth(tmp_path):
    rows = [(0.1 * place, 300, 50) for place in range(6)]
    options = {"policy_options.depth_by_batch_size": [[1, 9, 2]]}
    by_size, fixed = (replay(tmp_path, rows, keys, "fcfs-sd") for keys in (options, {"server.draft_tokens": 2}))
    assert by_size.requests["latency_s"].tolist() == fixed.requests["latency_s"].tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[2, 4, 1]], "batch of 1"), ([[1, 4, 1], [4, 8, 0]], "overlap"), ([[1, 4, 999]], "depth is"), ([[1, 4]], "3")],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(simulator.InputError, match=message):
        simulator.make_policy("fcfs-sd", depth_by_batch_size=rows)
