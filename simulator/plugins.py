"""Loads users' own code. A path is honoured from the command line or from Python, and never from a scenario."""

import copy
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from simulator.errors import InputError, suggest

# What a run takes besides its scenario. A study takes the same, and hands them on.
ROLES = ("policy", "router", "channel", "cell_scheduler", "cost_model", "requests")


@dataclass(frozen=True)
class Plugin:
    """A policy, router, channel, cell scheduler or cost model. `make` is called once for each place that has one."""

    name: str
    make: Callable[[], Any]


def find_plugin(
    role: str,
    given: Any,
    *methods: str,
    options: Mapping[str, Any] | None = None,
    ignorable: frozenset[str] = frozenset(),
) -> Plugin:
    """From a reference, a class, a factory or an object. What it makes has one of `methods`, given as "name(args)".

    A class or a factory is called with `options`, less those in `ignorable` that it does not take. An object serves
    the first place itself, so that its owner can look at it afterwards, and the others get copies.
    """
    found = load_reference(given) if isinstance(given, str) else given

    def has_method(thing: Any) -> bool:
        return any(hasattr(thing, method.partition("(")[0]) for method in methods)

    def checked(thing: Any) -> Any:
        if not has_method(thing):
            raise InputError(f"{role} {name} needs a method {' or '.join(methods)}.")
        return thing

    builds = isinstance(found, type) or (callable(found) and not has_method(found))
    named = getattr(found, "func", found) if builds else type(found)
    name = given if isinstance(given, str) else f"{named.__module__}:{getattr(named, '__name__', role)}"
    if isinstance(found, type) or not builds:
        checked(found)
    if builds:
        build = partial(_build, role, name, found, options, ignorable)
        return Plugin(name, lambda: checked(build()))
    places = count(isinstance(given, str))  # one named by a reference belongs to its module, and is left as it is
    return Plugin(name, lambda: _copy(role, name, found) if next(places) else found)


def _build(
    role: str, name: str, factory: Callable[..., Any], options: Mapping[str, Any] | None, ignorable: frozenset[str]
) -> Any:
    signature = inspect.signature(factory)
    own = {key: value for key, value in (options or {}).items() if key in signature.parameters or key not in ignorable}
    try:
        signature.bind(**own)
    except TypeError as error:
        if options is None:
            raise InputError(f"{role} {name} is built with no arguments: {error}. Give each a default.") from None
        raise InputError(f"{role}_options: {name} takes {signature}: {error}") from None
    return factory(**copy.deepcopy(own))


def _copy(role: str, name: str, original: Any) -> Any:
    try:
        return copy.deepcopy(original)
    except (TypeError, copy.Error) as error:
        raise InputError(
            f"{role} {name} is needed in more than one place, and cannot be copied: {error}. "
            "Pass its class, or a factory: a function that makes one."
        ) from None


def is_reference(name: str) -> bool:
    """Whether `name` is `file.py:Name` or `module:Name`, and not a built-in name."""
    return ":" in name


def load_reference(reference: str) -> Any:
    """The object that `file.py:Name` or `module:Name` refers to."""
    home, _, name = reference.rpartition(":")
    try:
        module = _run_file(Path(home)) if home.endswith(".py") else _import(home)
    except Exception as error:
        raise InputError(f"{reference}: cannot load {home}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise InputError(f"{reference}: {home} defines no '{name}'. {suggest(name, public)}")
    return getattr(module, name)


def _run_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"balance_sim_plugin_{path.stem}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    # Compiled from the source each time: cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(name: str) -> Any:
    # As under `python -m`, a module in the working folder is found.
    folder = str(Path.cwd())
    sys.path.append(folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)
