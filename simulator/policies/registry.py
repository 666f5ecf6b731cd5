"""Finds a policy by its name and builds it with its options."""

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from simulator.errors import InputError, suggest
from simulator.validation import Section, validate


class _Registry(Mapping[str, type[Section]]):
    """Policies by name. Each is imported when it is asked for, so that a run does not pay for the others."""

    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def __getitem__(self, name: str) -> type[Section]:
        kind: type[Section] = resolve_name(f"simulator.policies.{self._homes[name]}")
        return kind

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


_STATIC = {
    "balance": "balance.allocator:Balance",
    "ad-only": "balance.allocator:AdOnly",
    "sd-only": "balance.allocator:SdOnly",
    "equal-compute": "balance.allocator:EqualCompute",
    "equal-memory": "balance.allocator:EqualMemory",
    "equal-both": "balance.allocator:EqualBoth",
    "two-ad": "balance.allocator:TwoAd",
    "exact": "balance.exact:Exact",
    "balance-plus": "balance.plus:BalancePlus",
}
_CONTINUOUS = {
    "fcfs-ad": "baselines:FcfsAd",
    "fcfs-sd": "baselines:FcfsSd",
    "fcfs-device": "baselines:FcfsDevice",
    "edf-ad": "baselines:EdfAd",
    "edf-sd": "baselines:EdfSd",
    "live": "live.policy:Live",
    "live-ad": "live.policy:LiveAd",
    "live-sd": "live.policy:LiveSd",
}
STATIC, POLICIES = _Registry(_STATIC), _Registry(_STATIC | _CONTINUOUS)
# Of a policy that differs from another only in that it drafts: that other.
WITHOUT_DRAFTS = {"fcfs-sd": "fcfs-ad", "edf-sd": "edf-ad"}


@cache
def built_in_options() -> frozenset[str]:
    return frozenset(key for kind in POLICIES.values() for key in kind.model_fields)


def make_policy(name: str, /, **options: Any) -> Any:
    """A built-in policy with these options, to run, to wrap or to compare. Each server needs one of its own."""
    return validate(_kind(name), options, "policy_options")


def built_in(name: str, options: Mapping[str, Any]) -> Any:
    """As `make_policy`, but options that belong to other built-ins are ignored, so one scenario serves them all."""
    own = _kind(name).model_fields
    return make_policy(name, **{key: options[key] for key in options if key in own or key not in built_in_options()})


def _kind(name: str) -> type[Section]:
    if name not in POLICIES:
        raise InputError(f"policy: there is no policy '{name}'. {suggest(name, POLICIES)}")
    return POLICIES[name]
