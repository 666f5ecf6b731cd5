"""Scenarios from files and overrides, and back to a file."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from simulator.bundled import bundled
from simulator.errors import InputError, suggest
from simulator.scenario.files import anchor, check_files, hashes
from simulator.scenario.migration import migrate
from simulator.scenario.origin import Origin, read_origin
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import label_key
from simulator.tables import TableFile
from simulator.validation import MAX_NESTING, check_nesting, parse_toml, read_toml, validate

_VERSION = 1
_EXCLUSIVE = {"workload.trace.speed": "rate_per_s", "workload.trace.rate_per_s": "speed"}
_EXCLUSIVE |= {"workload.trace.start": "start_s", "workload.trace.start_s": "start"}


def load(
    source: str | os.PathLike[str] | Scenario = "edge-cell", overrides: Mapping[str, Any] | None = None
) -> Scenario:
    """A scenario from a file, a bundled name or another scenario, with `overrides` by dotted key.

    An override of None puts a key back to its default.
    """
    if isinstance(source, Scenario):
        data, where, origin, recorded = as_data(source), "scenario", source.origin, None
    else:
        path = find_scenario(source)
        data, where = read_toml(path), str(source)
        recorded, origin = take_stored(data, path.stem)
        anchor(data, path.parent)
    _check_version(data, where)
    changed = _overridden(data, overrides) if overrides else data
    try:
        scenario = validate(Scenario, changed, where)
    except InputError as error:
        raise _blamed(error, data, where) from None
    check_files(changed, recorded, where)
    return scenario.coming_from(origin.changed(plain(overrides or {})))


def take_stored(data: dict[str, Any], name: str) -> tuple[Any, Origin]:
    """Takes out of a file's `data` the hashes and the origin that it may have been saved with, and migrates it."""
    recorded, table = data.pop("files", None), data.pop("origin", None)
    origin = read_origin(table, data, name)
    migrate(data, table)
    return recorded, origin


def _check_version(data: dict[str, Any], where: str) -> None:
    """Comes first, since the keys of a later version would be reported as misspelt."""
    version = data.get("version")
    if type(version) is int and version > _VERSION:
        raise InputError(
            f"{where}: version: the scenario is of version {version}, and this balance-sim reads version {_VERSION}. "
            "Upgrade balance-sim."
        )


def _blamed(error: InputError, original: dict[str, Any], where: str) -> InputError:
    """Names the overrides, not the file, for the faults that the file alone does not have."""
    try:
        validate(Scenario, original, where)
        own = []
    except InputError as other:
        own = str(other).splitlines()
    faults = str(error).splitlines()
    return InputError(
        "\n".join(line if line in own else line.replace(where, f"{where}, as overridden", 1) for line in faults)
    )


def _overridden(original: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    check_nesting(overrides, "overrides")
    data = copy.deepcopy(original)
    _forget_spent_window(data, overrides.get("workload.trace.path"))
    for key, value in overrides.items():
        if not all(key.split(".")) or key.count(".") >= MAX_NESTING:
            raise InputError(f"'{key:.100}' is not a key. Write one such as server.epoch_s.")
        if key in _EXCLUSIVE and value is not None and f"workload.trace.{_EXCLUSIVE[key]}" not in overrides:
            _assign(data, f"workload.trace.{_EXCLUSIVE[key]}", None)
        _assign(data, _by_server_name(data, key), plain(value))
    anchor(data, Path.cwd())
    return data


def _by_server_name(data: dict[str, Any], key: str) -> str:
    """A server that is not listed by name gets one from the topology, so its keys wait in `server_changes`."""
    named, network = re.fullmatch(r"network\.servers\.(.+)\.(\w+)", key), data.setdefault("network", {})
    if not (named and isinstance(network, dict)):
        return key
    with suppress(InputError):
        if isinstance(listed := network.get("servers", []), list):
            _index(listed, key.split(".")[2], key)
        return key
    if not isinstance(changes := network.setdefault("server_changes", []), list):
        return key
    names = [label_key(str(change.get("name"))) if isinstance(change, dict) else "" for change in changes]
    if label_key(named[1]) not in names:
        changes.append({"name": named[1]})
    return f"network.server_changes.{[*names, label_key(named[1])].index(label_key(named[1]))}.{named[2]}"


def _forget_spent_window(data: dict[str, Any], new: Any) -> None:
    """Our own record of a replay has the window, pace and units in it, so they must not be applied to it again."""

    def is_record(path: Any) -> bool:
        if isinstance(path, list | tuple):
            return all(map(is_record, path))
        if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
            return False
        header = next(iter(TableFile(Path(path), [["arrival_s"]])))
        return header.has("arrival_s", "deadline_per_token_s") or header.has("arrival_s", "outcome", "miss_cause")

    trace = data["workload"].get("trace") if isinstance(data.get("workload"), dict) else None
    if (
        isinstance(trace, dict)
        and len(trace) > 1
        and "path" in trace
        and is_record(new)
        and not is_record(trace["path"])
    ):
        trace.clear()


def find_scenario(source: str | os.PathLike[str]) -> Path:
    known = bundled("scenarios")
    if os.path.exists(source) and not os.path.isdir(source):
        return Path(source)
    if str(source) not in known:
        if os.path.isfile(Path(source, "scenario.toml")):
            raise InputError(f"{source}: is a folder. To run it again, give {Path(source, 'scenario.toml')}.")
        raise InputError(f"'{source}' is neither a file nor a bundled scenario. {suggest(str(source), known)}")
    return known[str(source)]


def as_data(scenario: Scenario) -> dict[str, Any]:
    """The scenario as plain tables, with every default filled in but those that follow other keys."""
    return scenario.model_dump(exclude_none=True, by_alias=True)


def as_toml(scenario: Scenario) -> str:
    """The text of a file that runs the same scenario again, or says which of its files has changed."""
    data = as_data(scenario)
    files = hashes(data)
    return tomli_w.dumps(data | ({"files": files} if files else {}) | {"origin": scenario.origin.as_table(data)})


def parse_value(text: str) -> Any:
    """A TOML value from the command line, where a bare word is a string. `null` puts a key back to its default."""
    if text == "null":
        return None
    text = re.sub(r"^(-?)(?=\.\d+$)", r"\g<1>0", text)  # TOML has no .5
    try:
        return parse_toml(f"value = {text}", f"the value '{text:.40}'")["value"]
    except tomllib.TOMLDecodeError as error:
        if text.startswith(("{", "[")):
            raise InputError(
                f"'{text:.100}' is not a TOML value ({error}). Inside brackets, text needs double quotes, and the "
                "shell needs single quotes round the whole."
            ) from None
        return text


def plain(value: Any) -> Any:
    """Paths, tuples and NumPy's numbers as a file would hold them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else copy.copy(value)


def _assign(data: dict[str, Any], key: str, value: Any) -> None:
    if key.startswith("workload.classes.") and isinstance(data.setdefault("workload", {}), dict):
        data["workload"].setdefault("classes", [{"name": "default"}])
    radio = data.get("radio")
    if key.startswith("radio.tracks.") and isinstance(radio, dict) and isinstance(radio.get("tracks"), str):
        radio["tracks"] = {"path": radio["tracks"]}
    *parents, last = key.split(".")
    node: Any = data
    for part in parents:
        if isinstance(node, dict) and not isinstance(node.get(part), dict | list):
            if value is None:
                return
            node[part] = {}
        node = node[_index(node, part, key)]
        if not isinstance(node, dict | list):
            raise InputError(f"{key}: '{part}' is a single value, with no keys of its own")
    if value is not None:
        node[_index(node, last, key)] = value
    elif isinstance(node, list) or last in node:
        del node[_index(node, last, key)]


def _index(node: dict[str, Any] | list[Any], part: str, key: str) -> Any:
    """Where `part` is in `node`. A list's tables go by their name, or by their place from 0."""
    if isinstance(node, dict):
        return part
    unnamed = "default" if key.startswith("workload.classes.") else None
    names = [
        str(item.get("name", unnamed or place) if isinstance(item, dict) else place) for place, item in enumerate(node)
    ]
    for spelling in (str, label_key):
        if spelling(part) in map(spelling, names):
            return list(map(spelling, names)).index(spelling(part))
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    raise InputError(f"{key}: nothing there is named '{part}'. {suggest(part, names)}")
