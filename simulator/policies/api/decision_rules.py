"""The rules that a continuous policy's decision must keep."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from simulator.errors import PluginError
from simulator.policies.api.view import Decision, View
from simulator.scenario.limits import MAX_DRAFT_TOKENS, MAX_SECONDS

_WHOLE = (int, np.integer)
_REAL = (*_WHOLE, float, np.floating)
_MAPPING = (dict, Mapping)  # the first is much quicker to check for
_QUIET = f"quiet_s is 0 to {MAX_SECONDS:g} seconds"
_DEPTH = f"depth is from 0 to {MAX_DRAFT_TOKENS}"
_DEVICE_DEPTH = f"a depth on a device is a whole number from 1 to {MAX_DRAFT_TOKENS}"
_NEEDS_DRAFT = "a depth above 0 needs a draft model, and needs it loaded"


def checked_decision(name: str, view: View, decision: Any) -> Decision:
    """A copy of `decision` that the policy can no longer change, or a `PluginError`."""

    def require(kept: object, rule: str) -> None:
        if not kept:
            raise PluginError("policy", name, rule)

    if not isinstance(decision, Decision):
        raise PluginError("policy", name, f"decide() must return a Decision, not {type(decision).__name__}")
    review_s, quiet_s = decision.review_s, decision.quiet_s
    require(review_s is None or (isinstance(review_s, _REAL) and review_s >= 0), "review_s is 0 or more seconds")
    require(isinstance(quiet_s, _REAL) and 0 <= quiet_s <= MAX_SECONDS, _QUIET)
    cap, depth = decision.prefill_tokens, decision.depth
    require(cap is None or (isinstance(cap, _WHOLE) and cap >= 0), "prefill_tokens is a whole number, 0 or more")
    require(isinstance(depth, _WHOLE) and 0 <= depth <= MAX_DRAFT_TOKENS, _DEPTH)
    require(not depth or (view.machine.draft and decision.draft_loaded is not False), _NEEDS_DRAFT)
    on_devices, device_depth = decision.device_depths, decision.device_depth
    require(isinstance(device_depth, _WHOLE) and 0 <= device_depth <= MAX_DRAFT_TOKENS, _DEVICE_DEPTH)
    require(isinstance(on_devices, _MAPPING), "device_depths is a mapping from id to depth")
    if on_devices and (rule := _broken_device_rule(view, on_devices)):
        raise PluginError("policy", name, rule)
    require(isinstance(weights := decision.band_weights, _MAPPING), "band_weights is a mapping from id to weight")
    if weights and (rule := _broken_band_rule(view, weights)):
        raise PluginError("policy", name, rule)
    require(isinstance(decision.depths, _MAPPING), "depths is a mapping from id to depth")
    try:
        admit, reject, depths = list(decision.admit), list(decision.reject), dict(decision.depths)
    except TypeError:
        raise PluginError("policy", name, "admit and reject are lists of ids") from None
    require(all(map(isinstance, admit + reject, repeat(_WHOLE))), "admit and reject hold ids, as in job.id")

    if (admit or reject or depths) and (rule := _broken_rule(view, admit, reject, depths, decision.draft_loaded)):
        raise PluginError("policy", name, rule)
    require(view.machine.draft or not decision.draft_loaded, "there is no draft model to load")
    depths = {int(number): int(drafts) for number, drafts in depths.items()}
    return Decision(
        list(map(int, admit)), list(map(int, reject)), depths, decision.draft_loaded, review_s, quiet_s,
        None if cap is None else int(cap), int(depth), bool(decision.by_deadline), bool(decision.drop_hopeless),
        {int(number): int(drafts) for number, drafts in on_devices.items()}, int(device_depth),
        band_weights={int(number): float(weight) for number, weight in weights.items()},
    )  # fmt: skip


def _broken_rule(view: View, admit: list[int], reject: list[int], depths: dict[int, int], loaded: bool | None) -> str:
    jobs = waiting = {job.id: job for job in view.waiting}
    if not waiting.keys() >= {*reject, *depths}:
        jobs = {job.id: job for job in view.running} | waiting
    for number in admit:
        if number not in waiting:
            return f"request {number} cannot be admitted: it is not waiting"
    for number in [*reject, *depths]:
        if number not in jobs:
            return f"request {number} is neither waiting nor running"
    if len({*admit, *reject}) < len(admit) + len(reject):
        return "a request is admitted or rejected only once"
    for number, depth in depths.items():
        if not isinstance(depth, _WHOLE) or not 0 <= depth <= MAX_DRAFT_TOKENS:
            return f"a depth is a whole number from 0 to {MAX_DRAFT_TOKENS}, not {depth!r}"
        if depth and (view.machine.draft is None or loaded is False):
            return _NEEDS_DRAFT
        if depth and not jobs[number].draftable:
            return f"request {number} is not draftable, so its depth must be 0"
    return ""


def _broken_device_rule(view: View, depths: Mapping[int, int]) -> str:
    devices = {job.id: job.device for job in (*view.waiting, *view.running)}
    for number, depth in depths.items():
        if not devices.get(number):
            return f"request {number} is not waiting or running with a device, so it cannot draft on one"
        if not isinstance(depth, _WHOLE) or not 1 <= depth <= MAX_DRAFT_TOKENS:
            return f"{_DEVICE_DEPTH}, not {depth!r}"
    return ""


def _broken_band_rule(view: View, weights: Mapping[int, float]) -> str:
    known = {job.id for job in (*view.waiting, *view.running)}
    for number, weight in weights.items():
        if number not in known:
            return f"request {number} is neither waiting nor running, so it cannot have a band weight"
        if not isinstance(weight, _REAL) or not 0 <= weight < np.inf:
            return f"a band weight is a finite number, 0 or more, not {weight!r:.60}"
    return ""
