"""Loads users' own code. A path is honoured from the command line or from Python, and never from a scenario."""

import copy
import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from types import CodeType
from typing import Any

from simulator.errors import InputError, suggest

# What a run takes besides its scenario. A study takes the same, and hands them on.
ROLES = ("policy", "router", "channel", "cell_scheduler", "cost_model", "controller", "requests")

CodeRecord = dict[str, dict[str, str]]  # by role, the name and the SHA-256 of each plug-in that is a user's own


@dataclass(frozen=True)
class Plugin:
    """A policy, router, channel, cell scheduler, cost model or controller. `make` is called for each place with one."""

    name: str
    make: Callable[[], Any]
    keep_unused: Callable[[], None] = lambda: None  # before a run in which more may be made, as replicas start


@dataclass
class _Joint:
    """Something that was given for several roles."""

    given: Any
    plugin: Plugin | None = None  # as its first role found it


def joined(plugins: Mapping[str, Any]) -> dict[str, Any]:
    """One run's plug-ins by role, such that whatever has several roles is one object in all of them, and everywhere."""
    keys = {role: given if isinstance(given, str) else id(given) for role, given in plugins.items() if is_own(given)}
    joints = {key: _Joint(plugins[role]) for role, key in keys.items() if list(keys.values()).count(key) > 1}
    return {role: joints.get(keys.get(role, ""), given) for role, given in plugins.items()}


def unused_copy(plugins: Mapping[str, Any]) -> dict[str, Any]:
    """For another run, which must not meet what their objects learn in this one."""
    copies: dict[str, Any] = _copy("the range's", "plug-in", dict(plugins))
    return copies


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

    def has_method(thing: Any) -> bool:
        return any(hasattr(thing, method.partition("(")[0]) for method in methods)

    def checked(thing: Any) -> Any:
        if not has_method(thing):
            raise InputError(f"{role} {name} needs a method {' or '.join(methods)}.")
        return thing

    if isinstance(given, _Joint):
        if given.plugin is None:
            first = find_plugin(role, given.given, *methods, options=options, ignorable=ignorable)
            given.plugin = Plugin(first.name, cache(first.make))
        name, make = given.plugin.name, given.plugin.make
        return Plugin(name, lambda: checked(make()))
    found = load_reference(given) if isinstance(given, str) else given
    builds = isinstance(found, type) or (callable(found) and not has_method(found))
    named = getattr(found, "func", found) if builds else type(found)
    name = given if isinstance(given, str) else f"{named.__module__}:{getattr(named, '__name__', role)}"
    if isinstance(found, type) or not builds:
        checked(found)
    if builds:
        build = partial(_build, role, name, found, options, ignorable)
        return Plugin(name, lambda: checked(build()))
    places = count(isinstance(given, str))  # one named by a reference belongs to its module, and is left as it is
    models = [found]  # the last is what is copied

    def keep_unused() -> None:
        with suppress(InputError):  # that is said if a copy is ever needed
            models.append(_copy(role, name, found))

    return Plugin(name, lambda: _copy(role, name, models[-1]) if next(places) else found, keep_unused)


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


def is_own(given: Any) -> bool:
    """Whether a plug-in is the user's own, and neither absent nor built in."""
    if given is None or isinstance(given, str):
        return is_reference(given or "")
    return not type(given).__module__.startswith("simulator.policies.")


def code_record(plugins: Mapping[str, Any]) -> CodeRecord:
    return {role: dict([_identity(role, given)]) for role, given in plugins.items() if is_own(given)}


def check_record(saved: CodeRecord, roles: Collection[str], now: CodeRecord) -> list[str]:
    """Stops unless the `roles` given cover the plug-ins that a scenario was saved with. Notes those that differ."""
    for role in saved.keys() - {"policy", *roles}:  # a policy that is code is refused by its own key
        flag = f"--{role.replace('_', '-')} or " * (role != "requests")
        raise InputError(
            f"plugins.{role}: this scenario ran with {', '.join(saved[role])}, and gives other results without it. "
            f"Pass it again, with {flag}{role}= in Python. To run without it, add --set plugins.{role}=null"
        )
    return [
        f"The {role.replace('_', ' ')} {name} is not as it was when this scenario was saved."
        for role, found in now.items()
        for name, digest in found.items()
        if role in saved and digest not in saved[role].values()
    ]


def _identity(role: str, given: Any) -> tuple[str, str]:
    """Its name, and the hash of its source file or, where it has none, as in a notebook, of its compiled code."""
    if role == "requests":
        from pandas.util import hash_pandas_object

        texts = dict.fromkeys(given.select_dtypes(exclude="number"), str)  # a column that is not read may hold anything
        rows = hash_pandas_object(given.astype(texts), index=False).to_numpy()
        content = repr(list(given)).encode() + rows.tobytes()
        return f"a DataFrame of {len(given):,} rows", hashlib.sha256(content).hexdigest()
    if isinstance(given, str) and (file := given.rpartition(":")[0]).endswith(".py"):
        return given, hashlib.sha256(Path(file).read_bytes()).hexdigest()
    found = load_reference(given) if isinstance(given, str) else getattr(given, "func", given)
    kind = found if isinstance(found, type) or inspect.isfunction(found) else type(found)
    members = [each for base in kind.__mro__ for each in vars(base).values()] if isinstance(kind, type) else [kind]
    codes = tuple(each.__code__ for each in members if inspect.isfunction(each))
    source = Path(codes[0].co_filename if codes else "")
    content = source.read_bytes() if source.is_file() else _compiled(codes).encode()
    name = given if isinstance(given, str) else f"{kind.__module__}:{kind.__name__}"
    return name, hashlib.sha256(content).hexdigest()


def _compiled(part: Any) -> str:
    """Without where the code stands, and with sets in order, since both differ from one process to the next."""
    if isinstance(part, CodeType):
        return _compiled((part.co_code, part.co_names, part.co_consts))
    if isinstance(part, tuple | frozenset):
        return repr(list(map(_compiled, part)) if isinstance(part, tuple) else sorted(map(_compiled, part)))
    return repr(part)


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
