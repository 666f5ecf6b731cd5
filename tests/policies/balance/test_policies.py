"""Each policy on snapshots, against the literal version, and against every subset."""

import json
from collections import Counter
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator import solve
from simulator.policies.balance import search
from simulator.policies.registry import STATIC
from tests.policies.balance.answers import drawn_answers
from tests.policies.balance.literal import Literal
from tests.policies.balance.problems import FAMILIES, drawn, problem, user
from tests.policies.balance.strategies import awkward


def served(slow, policy):
    answer = solve(slow.problem, policy)
    slow.check(answer)
    return answer["served"]


def branching(wanted):
    """With few users the search tries every subset, unless it is made to branch."""
    return patch.object(search, "_FEW", 1 if wanted else search._FEW)


@pytest.mark.slow
@given(awkward(9), st.booleans())
@settings(max_examples=60)
def test_one_mode_is_optimal_and_so_is_the_papers_search(data, branch):
    slow = Literal(data)
    for mode in ("ad", "sd"):
        limits = mode, slow.everyone, 1, slow.room(mode == "sd")
        with branching(branch):
            assert served(slow, f"{mode}-only") == len(slow.largest(*limits)) == len(slow.all_largest(*limits)[0])


@pytest.mark.slow
@given(awkward(6), st.booleans())
@settings(max_examples=50)
def test_the_grid_policies_serve_what_algorithm_3_can(data, branch):
    slow, half = Literal(data), [0.5]
    grids = {
        "balance": (), "equal-compute": (half,), "equal-memory": (None, half), "equal-both": (half, half),
        "two-ad": (None, None, "ad"),
    }  # fmt: skip
    for policy, grid in grids.items():
        fewest, most = slow.balance_range(*grid)
        with branching(branch):
            assert fewest <= served(slow, policy) <= most, policy


@pytest.mark.slow
@given(awkward(6))
@settings(max_examples=50)
def test_exact_and_balance_plus_reach_their_optima(data):
    slow = Literal(data)
    mixed = slow.optimum()
    assert served(slow, "balance") <= served(slow, "exact") == mixed
    assert served(slow, "balance-plus") == max(mixed, slow.optimum(("ad", "ad")), slow.optimum(("sd", "sd")))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_drawn_problem_of_each_family(family):
    slow = Literal(drawn(family, 16, seed=5))
    counts = {policy: served(slow, policy) for policy in STATIC}
    for mode in ("ad", "sd"):
        assert counts[f"{mode}-only"] == len(slow.largest(mode, slow.everyone, 1, slow.room(mode == "sd")))
    assert max(counts["ad-only"], counts["sd-only"]) <= counts["balance"] <= counts["exact"] <= counts["balance-plus"]


def totals(answers):
    """Checks every allocation and each count that has one right value, and sums the counts."""
    sums = Counter()
    for place, (data, expected) in enumerate(answers):
        slow = Literal(data)
        counts = {policy: served(slow, policy) for policy in [*expected, "balance-plus"]}
        assert all(counts[policy] == expected[policy] for policy in expected if policy != "balance"), place
        assert counts["balance-plus"] >= counts["balance"], place
        sums.update(counts, expected=expected["balance"])
    return sums


@pytest.mark.slow
def test_the_drawn_problems():
    sums = totals(drawn_answers())
    assert sums["balance"] >= 0.99 * sums["expected"]
    assert sums["balance-plus"] >= 1.06 * sums["expected"]


def test_the_reference_problems(shared):
    entries = map(json.loads, (shared / "reference/problems.jsonl").read_text().splitlines())
    sums = totals((entry["problem"], entry["expected"]["served"]) for entry in entries)
    assert sums["balance"] >= 0.99 * sums["expected"]
    assert sums["balance-plus"] >= 1.06 * sums["expected"]


@pytest.mark.parametrize("policy", STATIC)
@pytest.mark.parametrize("size", [5, 12])
def test_among_equally_large_batches_the_tightest_deadlines_win(policy, size):
    # Memory has room for a few of these, and any of them would be in time.
    users = [user(500, 20, deadline_s=30 - place) for place in range(size)]
    memory_bytes = 10.5 * 2**30 if policy in ("ad-only", "two-ad") else 12.2 * 2**30
    answer = solve(problem(users, memory_bytes=memory_bytes, compute_shares=[0, 0.5], memory_shares=[0, 0.5]), policy)
    admitted = sorted(place for batch in answer["batches"] for place in batch["users"])
    assert 0 < len(admitted) < size or policy in ("exact", "balance-plus")
    assert admitted == list(range(size - len(admitted), size))


def test_one_batch_wins_a_tie_with_two():
    assert [batch["compute_share"] for batch in solve(problem([user(), user(), user()]))["batches"]] == [1]


def test_a_search_too_large_for_one_array_goes_in_parts():
    data = drawn("slow-radio", 30, seed=1)
    whole = solve(data, "sd-only")["served"]
    with patch.object(search, "_MOST_CELLS", 200):
        assert solve(data, "sd-only")["served"] == whole
