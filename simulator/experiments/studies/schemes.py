"""What a study compares: schemes, each with a label, plug-ins and settings of its own."""

import inspect
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from simulator.errors import InputError, suggest
from simulator.plugins import is_reference, load_reference
from simulator.policies.registry import POLICIES, built_in_options
from simulator.report.study.words import show_settings
from simulator.scenario.loading import parse_value, plain

_TYPED = re.compile(r"(?:(?P<label>[^=(]+)=)?(?P<whole>(?P<name>.+?)(?:\((?P<options>[^(]*=.*)\))?)", re.DOTALL)


@dataclass(frozen=True)
class Scheme:
    """One contender, wherever a study takes a policy. `set` changes scenario keys for it alone, as `--set` does.

    The plug-ins are as `simulator.run` takes them, and win over the study's own. A policy of None is the scenario's.
    """

    policy: Any
    router: Any = None
    cell_scheduler: Any = None
    controller: Any = None
    set: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Contender:
    """A scheme, a policy or a router, with its text parsed."""

    given: Any  # the policy or the router
    options: dict[str, Any] = field(default_factory=dict)  # they win over the scenario's
    complete: bool = False  # it is built already, and takes none of the scenario's options
    plugins: dict[str, Any] = field(default_factory=dict)  # a scheme's others, by role
    changes: dict[str, Any] = field(default_factory=dict)

    def takes(self, key: str) -> bool:
        """Whether a policy is built with this one of the scenario's `policy_options`."""
        return not self.complete and key not in self.options and self._accepts(key)

    def check_options(self, label: str) -> None:
        for key in self.options:
            if not self._accepts(key):
                hint = suggest(key, self.parameters) if self.parameters else "It has none."
                raise InputError(f"--policies: {label} has no option '{key}'. {hint}")

    def as_router(self, label: str) -> Any:
        if self.options and not is_reference(self.given):
            raise InputError(f"--routers: {label} takes no options.")
        return partial(load_reference(self.given), **self.options) if self.options else self.given

    def _accepts(self, key: str) -> bool:
        return key in self.parameters or ("**" in self.parameters and key not in built_in_options())

    @cached_property
    def parameters(self) -> list[str]:
        if isinstance(self.given, str) and not is_reference(self.given):
            return list(POLICIES[self.given].model_fields) if self.given in POLICIES else ["**"]
        found = load_reference(self.given) if isinstance(self.given, str) else self.given
        if not callable(found) or (not isinstance(found, type) and {"plan", "decide"} & set(dir(found))):
            return []
        parameters = inspect.signature(found).parameters.values()
        return ["**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters]


def labelled(option: str, given: Any, default: Callable[[], str]) -> dict[str, Contender]:
    """From one, a list, or a mapping from labels. A text may be `LABEL=NAME(KEY=VALUE,...)`, or a part of that.

    None stands for the scenario's own, which `default` gives, or refuses if it is code.
    """
    if isinstance(given, Mapping):
        pairs = [(str(label), _contender(each, default)[1]) for label, each in given.items()]
    else:
        listed = isinstance(given, Iterable) and not isinstance(given, str) and type(given) not in POLICIES.values()
        pairs = [_contender(each, default) for each in (given if listed else [given])]
    if not pairs:
        raise InputError(f"{option}: name at least one.")
    each_once(option, (label for label, _ in pairs), "Give each once, or label them: LABEL=NAME, or a dictionary.")
    return dict(pairs)


def each_once(where: str, names: Iterable[str], fix: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{where}: {name} is there {count} times. {fix}")


def _contender(given: Any, default: Callable[[], str]) -> tuple[str, Contender]:
    """With the label that it has by itself."""
    if isinstance(given, Scheme):
        label, policy = _contender(given.policy, default)
        plugins = {role: own for role, own in vars(given).items() if own is not None and role not in ("policy", "set")}
        changes = plain(given.set or {})
        if not isinstance(changes, dict) or {"policy", "seed"} & set(changes):
            raise InputError(f"Scheme: `set` maps scenario keys other than policy and seed to values, not {changes!r}.")
        parts = [label, *(_contender(own, default)[0] for own in plugins.values()), show_settings(changes)]
        return " + ".join(filter(None, dict.fromkeys(parts))), replace(policy, plugins=plugins, changes=changes)
    if given is None or isinstance(given, str):
        given = default() if given is None else given
        typed, (path, _, name) = _TYPED.fullmatch(given.strip()), given.rpartition(":")
        if not typed or (os.path.isfile(path) and name.isidentifier()):  # a path may hold any sign
            return given, Contender(given)
        options = parse_value(f"{{{typed['options']}}}") if typed["options"] else {}
        return (typed["label"] or typed["whole"]).strip(), Contender(typed["name"].strip(), options)
    for name, kind in POLICIES.items():
        if type(given) is kind:
            options = given.model_dump(exclude_unset=True)
            return f"{name}({show_settings(options)})" if options else name, Contender(name, options, complete=True)
    named = getattr(given, "func", given)
    return getattr(named, "__name__", type(named).__name__), Contender(given)
