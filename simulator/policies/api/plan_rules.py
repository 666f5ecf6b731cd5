"""The rules that a static plan must keep. Missing a deadline is a policy's own affair, and is not among them."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from simulator.errors import PluginError
from simulator.policies.api.problem import Batch, Plan, Problem

LEAST_SHARE = 1e-6


def checked_plan(name: str, problem: Problem, plan: Any) -> Plan:
    """`plan` in plain numbers, without its empty batches and with the running batch's share; or a `PluginError`."""
    if rule := _broken_form(problem, plan):
        raise PluginError("policy", name, rule)
    batches = [
        Batch(batch.mode, list(map(int, batch.users)), float(batch.compute_share), _band_shares(batch))
        for batch in plan.batches
        if len(batch.users)
    ]
    if not batches:
        return Plan()
    left = round(1 - sum(batch.compute_share for batch in batches), 12)
    running_share = left if plan.running_share is None else float(plan.running_share)
    checked = Plan(batches, running_share if problem.running else None)
    if rule := _broken_limit(problem, checked):
        raise PluginError("policy", name, rule)
    return checked


def _band_shares(batch: Batch) -> list[float] | None:
    return None if batch.band_shares is None else list(map(float, batch.band_shares))


def _broken_form(problem: Problem, plan: Any) -> str | None:
    if not isinstance(plan, Plan):
        return f"plan() must return a Plan, not {type(plan).__name__}"
    if not isinstance(plan.batches, list | tuple) or not all(isinstance(batch, Batch) for batch in plan.batches):
        return "a Plan holds a list of Batch objects"
    if not isinstance(plan.running_share, Real | None):
        return f"a compute share is a number, not {plan.running_share!r}"
    for batch in plan.batches:
        if batch.mode not in ("ad", "sd"):
            return f"a batch's mode is 'ad' or 'sd', not {batch.mode!r}"
        if not isinstance(batch.compute_share, Real):
            return f"a compute share is a number, not {batch.compute_share!r}"
        if not isinstance(batch.users, Collection):
            return f"a batch's users are a list of places in problem.users, not {batch.users!r:.60}"
        for user in batch.users:
            if type(user) is not int and (isinstance(user, bool) or not isinstance(user, Integral)):
                return f"a user is named by its place in problem.users, not by {user!r:.60}"
            if not 0 <= int(user) < len(problem.users):
                return f"user {user} is not waiting"
        if (shares := batch.band_shares) is not None:
            if not isinstance(shares, list | tuple | np.ndarray) or len(shares) != len(batch.users):
                return (
                    f"band_shares needs one number for each of its batch's {len(batch.users)} users, not {shares!r:.60}"
                )
            for user, share in zip(batch.users, shares, strict=True):
                if not isinstance(share, Real) or not 0 <= float(share) <= 1 + 1e-9:
                    return f"a band share is a number from 0 to 1, not {share!r:.60}"
                if not share and problem.users[user].upload_bytes:
                    return f"user {user} has bytes to upload, so its band share must be above 0"
    return None


def _broken_limit(problem: Problem, plan: Plan) -> str | None:
    users = [user for batch in plan.batches for user in batch.users]
    drafted = [user for batch in plan.batches if batch.mode == "sd" for user in batch.users]
    shares = [batch.compute_share for batch in plan.batches]
    shares += [] if plan.running_share is None else [plan.running_share]
    if len(shares) > 2:
        return "at most two batches may be on the GPU"
    if len(set(users)) < len(users):
        return "a user may be admitted only once"
    if drafted and not problem.formulas("sd").eligible[drafted].all():
        return "SD needs a draft model, and users that are draftable"
    if not all(share >= LEAST_SHARE for share in shares):
        return f"every batch, the running one too, needs a compute share of at least {LEAST_SHARE:g}"
    if sum(shares) > 1 + 1e-9:
        return f"compute shares may sum to 1 at most, not {sum(shares):g}"
    if (taken := problem.band_taken(plan.batches)) > 1 + 1e-9:
        return f"the band shares in one cell may sum to 1 at most, not {taken:g}"
    needed, free = sum(map(problem.kv_bytes, plan.batches)), problem.free_bytes(bool(drafted))
    if needed > free * (1 + 1e-12):
        return f"its batches need {needed:,.0f} bytes of KV memory, and {max(free, 0):,.0f} are free"
    return None
