"""`solve`: the files that it reads, and what it says of those that it cannot."""

import json
from pathlib import Path

import pytest

from simulator import Batch, InputError, Plan, solve
from tests.policies.balance.literal import Literal
from tests.policies.balance.problems import TARGET, drawn, problem, user

# Alone, 100 tokens take 1.7 s under AD and 1.2 s under SD. So the first needs SD, and the last cannot be served.
GOOD = problem([user(100, 100, 1.5), user(100, 20, 3.0), user(100, 100, 0.5)])
LINE = json.dumps(GOOD)


@pytest.fixture
def solved(cli):
    def call(text, *options):
        Path("problems.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("solve", "problems.jsonl", *options)

    return call


def answers(output):
    assert (output.code, output.err) == (0, "")
    return [json.loads(line) for line in output.out.splitlines()]


def test_an_answer_has_the_promised_fields(solved):
    (answer,) = answers(solved(LINE))
    Literal(GOOD).check(answer)
    assert list(answer) == ["served", "solve_s", "batches"]
    assert [list(batch) for batch in answer["batches"]] == [["mode", "users", "compute_share", "finish_s", "kv_bytes"]]
    assert (answer["batches"][0]["mode"], answer["batches"][0]["users"]) == ("sd", [0, 1])
    assert answers(solved(LINE, "--policy", "ad-only"))[0]["batches"][0]["users"] == [1]


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE}\n{LINE}\n",
        f"\ufeff{LINE}\r\n\r\n{LINE}\r\n",
        json.dumps(GOOD, indent=2) * 2,
        json.dumps([GOOD, GOOD], indent=2),
        f'{{"problem": {LINE}, "expected": 2}}\n{LINE}',
        f"{LINE}\n" + LINE.replace(": 100,", ": 1e2,"),
    ],
    ids=["lines", "windows", "indented", "list", "wrapped", "whole-floats"],
)
def test_the_forms_of_a_file(solved, text):
    assert [answer["served"] for answer in answers(solved(text))] == [2, 2]


def test_python_gives_what_the_command_prints(solved):
    data = drawn("short", 12, seed=3)
    (printed,) = answers(solved(json.dumps({"name": "twelve", "problem": data})))
    assert printed["name"] == "twelve"
    assert printed["batches"] == solve(data)["batches"] == solve("problems.jsonl")[0]["batches"]


def test_defaults_are_the_papers():
    data = drawn("short", 12, seed=3)
    bare = {key: data[key] for key in ("memory_bytes", "target", "draft", "users")}
    assert solve(bare)["batches"] == solve(data)["batches"]


def test_each_problem_has_its_own_grid(solved):
    lines = [json.dumps(problem([user(deadline_s=9)], compute_shares=[share])) for share in (1, 0, 0.25)]
    batches = [answer["batches"][0] for answer in answers(solved("\n".join(lines)))]
    assert [(batch["mode"], batch["compute_share"]) for batch in batches] == [("ad", 1), ("sd", 1), ("sd", 0.75)]


@pytest.mark.parametrize("data", [problem([]), problem([user(deadline_s=0)]), problem([user()], memory_bytes=1)])
def test_nobody_served_is_an_answer(data):
    assert (solve(data)["served"], solve(data, "balance-plus")["batches"]) == (0, [])


def changed(**changes):
    return json.dumps({key: value for key, value in (GOOD | changes).items() if value is not None})


def with_user(**changes):
    return changed(users=[user(), user() | changes])


MALFORMED = {
    "memory_bytes: is missing": changed(memory_bytes=None),
    "memory_bytes: should be greater than 0": changed(memory_bytes=-1),
    "draft_tokens: should be greater than or equal to 1": changed(draft_tokens=0),
    "sharing: should be 'partitioned', 'ideal' or 'time-slice'": changed(sharing="mps"),
    "compute_shares[1]: should be less than or equal to 1": changed(compute_shares=[0, 50]),
    "memory_shares: should have at least 1 item": changed(memory_shares=[]),
    "target.layers: should be a valid integer": changed(target=TARGET | {"layers": 1.5}),
    "target: should be a table of keys": changed(target="llama-2-7b"),
    "draft: policy balance needs a draft model": changed(draft=None),
    "users: should be a valid list": changed(users=user()),
    "users: should have at most": changed(users=[user()] * 1001),
    "users[1].acceptance: should be less than or equal to 1": with_user(acceptance=70),
    "users[1].output_tokens: should be greater than or equal to 1": with_user(output_tokens=0),
    "users[1].input_tokens: should be a valid integer, not True": with_user(input_tokens=True),
    "users[1].input_tokens: should be at most the limit": with_user(input_tokens=10**30),
    "users[1].deadline_s: should be a finite number": with_user(deadline_s=float("nan")),
    "users[1].deadline_s: should be a valid number, not '3'; remove the quotes": with_user(deadline_s="3"),
    "users[1].upload_s: should be greater than or equal to 0": with_user(upload_s=-0.1),
    "users[1].deadline: unknown key. Did you mean 'deadline_s'?": with_user(deadline=3),
    "should be a table of keys, not 7": "7",
    "sharing is given twice": LINE.replace("{", '{"sharing": "time-slice", ', 1),
    "is not valid JSON": LINE[:-30],
    "nested too deeply": "[" * 100_000,
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_problem_is_named_by_line_and_field_before_any_is_solved(solved, message):
    output = solved(f"{LINE}\n\n{MALFORMED[message]}\n{LINE}\n")
    assert (output.code, output.out) == (2, "")
    assert output.err.startswith("error: problems.jsonl, line 3: ")
    assert message in output.err


def test_a_problem_in_a_list_is_named_by_its_place(solved):
    assert "line 1, problem 2: memory_bytes: is missing" in solved(f"[{LINE}, {changed(memory_bytes=None)}]").err


@pytest.mark.parametrize(
    ("text", "policy", "message"),
    [
        (" \n", "balance", "holds no problem"),
        (LINE.encode() + b"\x81", "balance", "Save it as UTF-8"),
        (LINE, "balanse", "Did you mean 'balance'?"),
        (LINE, "live", "live batches continuously"),
        (changed(users=[user()] * 17), "exact", "line 1: users: policy exact takes at most 16 users"),
    ],
    ids=["empty", "binary", "unknown", "continuous", "exact"],
)
def test_other_refusals(solved, text, policy, message):
    output = solved(text, "--policy", policy)
    assert (output.code, output.out) == (2, "")
    assert message in output.err


def test_python_names_the_field_too():
    with pytest.raises(InputError, match=r"problem: users\[0\].acceptance"):
        solve(problem([user(acceptance=2)]))


def test_an_ad_policy_needs_no_draft():
    assert solve(json.loads(changed(draft=None)), "two-ad")["served"] == 1


class Everyone:
    def plan(self, problem):
        return Plan([Batch("ad", range(len(problem.users)))])


def test_those_whom_a_users_policy_makes_late_are_not_served():
    answer = solve(GOOD, Everyone)
    assert (answer["served"], answer["batches"][0]["users"]) == (1, [0, 1, 2])
    with pytest.raises(InputError, match="bytes of KV memory"):
        solve(GOOD | {"memory_bytes": 9.5 * 2**30}, Everyone)
