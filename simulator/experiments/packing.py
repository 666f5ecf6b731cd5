"""Packs a run's plug-ins, so that any process can make fresh ones, and a change to them is noticed."""

import hashlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from simulator.errors import InputError
from simulator.plugins import CodeRecord, code_record, is_reference
from simulator.scenario.files import sha256

_NOT_THE_USERS = "simulator", "__main__", "__mp_main__"


@dataclass(frozen=True)
class PackedPlugins:
    names: dict[str, tuple[str, str]]  # by role, those given as text: a file, which may be empty, and the name in it
    pickled: bytes  # the classes, factories and objects, all together, so that one in two roles stays one
    digest: str  # of what was pickled
    packages: frozenset[str]  # that define them, which count as the user's own even if they are installed
    hashes: dict[str, str]  # of the files in `names`, by path
    modules: dict[str, tuple[str, str]]  # the user's own, each with its path and hash
    record: CodeRecord

    @property
    def built_in(self) -> bool:
        return not (self.hashes or self.packages)

    def unpack(self, moved: Mapping[str, str]) -> dict[str, Any]:
        """What `simulation.run` takes, by role. `moved` says where the files are, on a machine that was sent copies."""
        named = {role: f"{moved.get(file, file)}:{name}" if file else name for role, (file, name) in self.names.items()}
        return named | (pickle.loads(self.pickled) if self.pickled else {})


def pack(plugins: Mapping[str, Any]) -> PackedPlugins:
    objects = {role: given for role, given in plugins.items() if not isinstance(given, str)}
    homes = {getattr(given, "func", given).__module__ for role, given in objects.items() if role != "requests"}
    names, packages = {}, {home.partition(".")[0] for home in homes}
    for role in sorted(plugins.keys() - objects.keys()):
        home, _, name = plugins[role].rpartition(":")
        names[role] = (str(Path(home).resolve()), name) if home.endswith(".py") else ("", plugins[role])
        if is_reference(names[role][1]):
            packages.add(home.partition(".")[0])
    hashes = {file: sha256(Path(file)) for file, _ in names.values() if file}
    sources = own_modules(packages) if hashes or packages else {}
    modules = {name: (path, sha256(Path(path))) for name, path in sources.items()}
    pickled, digest = _pickled(objects, homes) if objects else (b"", "")
    return PackedPlugins(names, pickled, digest, frozenset(packages), hashes, modules, code_record(plugins))


def own_modules(packages: Collection[str]) -> dict[str, str]:
    """The source files of the user's modules that this process has imported, by the modules' names."""
    found, stdlib = {}, sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        top, path = name.partition(".")[0], str(getattr(module, "__dict__", {}).get("__file__"))
        if top in _NOT_THE_USERS or top.startswith("balance_sim_plugin_") or not path.endswith(".py"):
            continue
        installed = "site-packages" in path or "dist-packages" in path or path.startswith(stdlib)
        if (top in packages or not installed) and Path(path).is_file():
            found[name] = str(Path(path).absolute())
    return found


def _pickled(objects: dict[str, Any], homes: set[str]) -> tuple[bytes, str]:
    # Pickle refers to a module by its name, which is no use if that cannot be imported.
    by_value = [
        sys.modules[home]
        for home in homes & sys.modules.keys()
        if (top := home.partition(".")[0]) not in _NOT_THE_USERS and not PathFinder.find_spec(top, [*sys.path, "."])
    ]
    whole, bare = io.BytesIO(), io.BytesIO()
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        _FreshPickler(whole).dump(objects)
        _DigestPickler(bare).dump(objects)
    except Exception as error:
        raise InputError(
            f"{' or '.join(objects)}: each run needs its own copy, and it cannot be pickled ({error}). "
            "Pass a class or a factory that opens what it needs when it is built."
        ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return whole.getvalue(), hashlib.sha256(bare.getvalue()).hexdigest()


class _FreshPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Drops the random id by which cloudpickle would give every run in a process the same class, with its state."""

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented and len(reduced) > 2:
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


class _DigestPickler(_FreshPickler):
    """Leaves out where code stands, since a notebook's cells have new file names in each kernel."""

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, CodeType):
            return super().reducer_override(obj)
        counts = obj.co_argcount, obj.co_posonlyargcount, obj.co_kwonlyargcount, obj.co_flags
        names = obj.co_names, obj.co_varnames, obj.co_freevars, obj.co_cellvars
        return tuple, ((obj.co_code, obj.co_consts, obj.co_exceptiontable, counts, repr(names)),)
