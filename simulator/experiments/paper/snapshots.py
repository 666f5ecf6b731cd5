"""Solves snapshots: the paper's problem, with no arrivals and no simulation."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, overload

from pydantic import Field

from simulator.errors import InputError
from simulator.hardware.machine import Machine
from simulator.hardware.paper import PaperModel
from simulator.hardware.sharing import Sharing
from simulator.policies.api.plan_rules import checked_plan
from simulator.policies.api.problem import Problem, User, with_neighbours
from simulator.policies.balance.allocator import Grid
from simulator.policies.lookup import find_policy
from simulator.policies.registry import STATIC
from simulator.scenario.limits import MAX_DRAFT_TOKENS, MAX_SECONDS, MAX_TOKENS
from simulator.scenario.schema import Scenario
from simulator.validation import Count, Fraction, Section, read_text, validate

MAX_SNAPSHOT_USERS = 1000

_Tokens = Annotated[Count, Field(le=MAX_TOKENS)]
_Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
_NEXT_VALUE = re.compile(r"\S")


class SnapshotUser(Section):
    input_tokens: _Tokens
    output_tokens: _Tokens
    acceptance: Fraction
    deadline_s: _Seconds
    upload_s: _Seconds = 0.0
    download_s: _Seconds = 0.0


class Snapshot(Section):
    """A problem as a file gives it."""

    version: Literal[1] = 1
    name: str | None = None
    memory_bytes: float = Field(gt=0, le=1e18)
    draft_tokens: Count = Field(1, le=MAX_DRAFT_TOKENS)
    sharing: Sharing = "ideal"
    compute_shares: Grid | None = None
    memory_shares: Grid | None = None
    target: PaperModel
    draft: PaperModel | None = None
    users: list[SnapshotUser] = Field(max_length=MAX_SNAPSHOT_USERS)

    def problem(self) -> Problem:
        machine = Machine(self.target.resident(), self.draft.resident() if self.draft else None, self.memory_bytes)
        return Problem(machine, tuple(User(**vars(user)) for user in self.users), self.draft_tokens, self.sharing)


@overload
def solve(problem: Mapping[str, Any], policy: Any = "balance") -> dict[str, Any]: ...
@overload
def solve(problem: str | os.PathLike[str], policy: Any = "balance") -> list[dict[str, Any]]: ...
def solve(problem: Any, policy: Any = "balance") -> Any:
    """Allocates one snapshot, given as a mapping. Given a JSON or JSON Lines file, returns a list of answers.

    `policy` is a static policy: a name, `file.py:Name`, `module:Name`, a class or an object.
    """
    if isinstance(problem, str | os.PathLike):
        return list(solve_file(Path(problem), policy))
    return next(_answers([("problem", _snapshot(problem, "problem"))], policy))


def solve_file(path: Path, policy: Any) -> Iterator[dict[str, Any]]:
    """An answer for each problem. The whole file is checked before the first is solved."""
    snapshots = [(where, _snapshot(data, where)) for where, data in _values(path)]
    if not snapshots:
        raise InputError(f"{path}: holds no problem. Give it a JSON object, or one on each line.")
    return _answers(snapshots, policy)


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    """The JSON values that follow one another in a file, each with the line that it starts on."""
    text, decoder = read_text(path), json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        where = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:  # whose words differ between versions of Python
            raise InputError(f"{where}: the problem that starts here is nested too deeply to read.") from None
        except ValueError as error:
            raise InputError(f"{where}: the problem that starts here is not valid JSON: {error}") from None
        if isinstance(value, list):
            yield from ((f"{where}, problem {number}", item) for number, item in enumerate(value, 1))
        else:
            yield where, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"{key} is given twice; keep one")
        table[key] = value
    return table


def _snapshot(data: Any, where: str) -> Snapshot:
    """The keys beside `problem` are the file's own business, but its `name` is carried to the answer."""
    if isinstance(data, Mapping) and "problem" in data:
        name, data = data.get("name"), data["problem"]
        if isinstance(data, Mapping) and isinstance(name, str):
            data = {"name": name, **data}
    return validate(Snapshot, dict(data) if isinstance(data, Mapping) else data, where)


def _answers(snapshots: list[tuple[str, Snapshot]], given: Any) -> Iterator[dict[str, Any]]:
    policies: dict[str, tuple[str, Any]] = {}  # by their options, which are a problem's own grids
    work = []
    for where, snapshot in snapshots:
        options = snapshot.model_dump(include={"compute_shares", "memory_shares"}, exclude_none=True)
        if repr(options) not in policies:
            policies[repr(options)] = static_policy(given, options)
        name, policy = policies[repr(options)]
        _check_suits(name, policy, snapshot, where)
        work.append((snapshot, name, policy))
    return (
        {**({} if snapshot.name is None else {"name": snapshot.name}), **answer(snapshot.problem(), name, policy)}
        for snapshot, name, policy in work
    )


def static_policy(given: Any, options: dict[str, Any]) -> tuple[str, Any]:
    """The name and the object of the policy that is `given`."""
    source = find_policy(Scenario.model_construct(policy_options=options), given)
    if not hasattr(policy := source.make(), "plan"):
        raise InputError(
            f"policy: {source.name} batches continuously, so it has no snapshot. Use: {', '.join(STATIC)}."
        )
    return source.name, policy


def _check_suits(name: str, policy: Any, snapshot: Snapshot, where: str) -> None:
    if snapshot.draft is None and getattr(policy, "needs_draft", False):
        raise InputError(f"{where}: draft: policy {name} needs a draft model. Add one, or use an AD policy.")
    if len(snapshot.users) > (most := getattr(policy, "most_users", MAX_SNAPSHOT_USERS)):
        raise InputError(
            f"{where}: users: policy {name} takes at most {most} users, and this problem has {len(snapshot.users)}. "
            "Use fewer, or the policy balance-plus."
        )


def answer(problem: Problem, name: str, policy: Any) -> dict[str, Any]:
    """The policy's plan, checked, with its figures."""
    if not getattr(policy, "uses_draft", True):
        problem = replace(problem, machine=replace(problem.machine, draft=None))
    start = time.perf_counter()
    plan = policy.plan(problem)
    solve_s = time.perf_counter() - start
    served, batches = 0, []
    for batch, other in with_neighbours(checked_plan(name, problem, plan).batches):
        finish_s = problem.finish_s(batch, other)
        # A user's own policy may admit some who would be late, and they are not served.
        served += int((finish_s <= problem.formulas(batch.mode).budget_s[list(batch.users)] * (1 + 1e-12)).sum())
        figures = {"compute_share": batch.compute_share, "finish_s": finish_s, "kv_bytes": problem.kv_bytes(batch)}
        batches.append({"mode": batch.mode, "users": batch.users, **figures})
    return {"served": served, "solve_s": solve_s, "batches": batches}
