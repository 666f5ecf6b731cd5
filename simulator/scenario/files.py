"""The files that a scenario refers to."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simulator.bundled import bundled
from simulator.errors import InputError, suggest
from simulator.hardware.huggingface.reader import quantisation_file
from simulator.scenario.public_traces import PUBLIC_TRACES, cached_path
from simulator.validation import BACKSLASHES

# The keys that may hold a path. A list of tables on the way stands for each of its tables.
_PATH_KEYS = (
    "workload.trace.path",
    "workload.classes.model",
    "server.gpu",
    "server.model",
    "server.draft",
    "radio.uplink.trace",
    "radio.downlink.trace",
    "radio.tracks",
    "radio.tracks.path",
    "network.topology",
    "network.servers.gpu",
    "network.servers.model",
    "network.servers.draft",
    "network.server_changes.gpu",
    "network.server_changes.model",
    "network.server_changes.draft",
)


def path_slots(data: dict[str, Any]) -> Iterator[tuple[str, Any, str | int]]:
    """Each place in a scenario's data that may hold a path: its dotted key, its table or list, and its place there."""
    for key in _PATH_KEYS:
        *parents, name = key.split(".")
        tables: list[Any] = [data]
        for parent in parents:
            found = [table.get(parent) for table in tables]
            found = [item for entry in found for item in (entry if isinstance(entry, list) else [entry])]
            tables = [table for table in found if isinstance(table, dict)]
        for table in tables:
            if isinstance(value := table.get(name), str):
                yield key, table, name
            elif isinstance(value, list) and key.startswith("workload."):
                yield from ((key, value, place) for place, path in enumerate(value) if isinstance(path, str))


def anchor(data: dict[str, Any], folder: Path) -> None:
    """Makes the paths in `data` absolute. A name from a catalogue, such as `llama-3.1-8b`, stays as it is."""
    for key, table, name in path_slots(data):
        text = table[name]
        if key == "workload.trace.path" and text:
            table[name] = str(locate_trace(text, folder))
        elif "/" in text or "\\" in text or Path(text).suffix[1:].isalpha() or os.path.isfile(folder / text):
            table[name] = str(_absolute(text, folder))


def _absolute(text: str, folder: Path) -> Path:
    path = folder / os.path.expanduser(text)
    if not os.path.exists(path):  # a scenario saved on Windows
        path = folder / os.path.expanduser(text.replace("\\", "/"))
    # A link keeps its own name, whose suffix says what kind of file it is.
    return Path(os.path.realpath(path.parent), path.name) if "\0" not in text else path.absolute()


def locate_trace(text: str, folder: Path) -> Path:
    """A trace by its path from `folder`, or else by the name of a bundled or a public one."""
    path = _absolute(text, folder)
    if os.path.isfile(path):
        return path
    if text in PUBLIC_TRACES:
        return cached_path(text)
    return bundled("traces").get(text, path)


def missing_trace(path: Path) -> str:
    """Why a trace is not at `path`, and what to do."""
    if path.stem in PUBLIC_TRACES and path == cached_path(path.stem):
        return f"the public trace {path.stem} is not here yet. Get it with: balance-sim trace fetch {path.stem}"
    hint = "Check the path." if path.suffix else suggest(path.name, [*bundled("traces"), *PUBLIC_TRACES])
    return f"there is no file {path}. {hint}"


def hashes(data: dict[str, Any]) -> dict[str, str]:
    """The SHA-256 of each file that anchored `data` refers to, by path."""
    paths = [Path(table[name]) for _, table, name in path_slots(data)]
    paths += [beside for path in paths if path.is_absolute() and (beside := quantisation_file(path))]
    return {str(path): sha256(path) for path in paths if path.is_absolute() and path.is_file()}


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_files(data: dict[str, Any], recorded: Any, where: str) -> None:
    """Checks that the files are there, and are those that a saved scenario `recorded`."""
    for key, table, name in path_slots(data):
        path = Path(table[name])
        if re.search(r"[\b\t\n\f\r\x1b]", table[name]) and not os.path.exists(path):
            raise InputError(f"{where}: {key}: there is no file {table[name]!r}. {BACKSLASHES}")
        if not path.is_absolute():
            continue
        if not os.path.exists(path):
            fault = missing_trace(path) if key == "workload.trace.path" else f"there is no file {path}. Check the path."
            raise InputError(f"{where}: {key}: {fault}")
        if (
            isinstance(recorded, dict)
            and str(path) in recorded
            and path.is_file()
            and recorded[str(path)] != sha256(path)
        ):
            raise InputError(
                f"{where}: {key}: {path} has changed since this scenario was saved. "
                "Restore it, or delete the scenario's [files] table to run it as it is now."
            )
