"""Writes the reference of scenario keys and of commands, from the models and the command line: `make reference`.

A key's meaning is the docstring under its field, and an option's is its `help`.
"""

import ast
import inspect
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel

from simulator.cli import app
from simulator.cli.common import JOBS
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings

FOLDER = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by `make reference`. Edit the descriptions in the code. -->"
KEYS = """# Scenario keys

Units are in the names. [Scenarios](scenarios.md) explains the file, `--set`, and keys that take a quantity."""
COMMANDS = """# Commands

Each follows `balance-sim`, and has a `--help`. `balance-sim --version` prints the version. Bad input exits with 2, and
a study in which a run failed with 1."""
EXPLAINED_IN = {
    "workload.arrivals": "[Workloads](../model/workload.md)",
    "workload.trace": "[Traces](traces.md)",
    "server": "[Servers](../model/serving.md) and [Hardware](../model/hardware.md)",
    "drafting": "[Drafting on the device](../model/devices.md)",
    "radio": "[Radio](../model/radio.md)",
    "network": "[The network](../model/network.md)",
    "control": "[Fleets](../model/fleet.md)",
    "analysis": "[Why requests miss](../model/misses.md)",
}
HOW_TO_READ = "columns", "decimal", "time_unit", "date_order", "rate_unit", "duration_unit"  # these keys go last
Model = type[BaseModel]


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]]).replace("|  |", "| |")


def code(names: Sequence[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def shown(value: Any) -> str:
    """A default, as one would type it. Blank if there is none."""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float):
        return re.sub(r"e\+0?", "e", f"{value:g}")
    if isinstance(value, dict) and "dist" in value:
        return f"{value['low']:g} to {value['high']:g}"
    return f"`{value}`" if isinstance(value, str) else ""


@cache
def docstrings(model: Model) -> dict[str, str]:
    """By field. Pydantic can collect these itself, but would then read the source at the start of every run."""
    found = {}
    for parent in reversed(model.__mro__):
        if parent.__module__.startswith("simulator") and hasattr(inspect.getmodule(parent), parent.__name__):
            for field, after in pairwise(ast.parse(inspect.getsource(parent)).body[0].body):
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                    found[field.target.id] = " ".join(after.value.value.split())
    return found


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from parts(inner)


def tables_in(annotation: Any) -> list[Model]:
    """Less distributions and the paper's models, which other pages explain."""
    models = [part for part in parts(annotation) if isinstance(part, type) and issubclass(part, BaseModel)]
    return [model for model in models if ".scenario." in model.__module__ and "dist" not in model.model_fields]


def choices(annotation: Any) -> list[Any]:
    return [value for part in parts(annotation) if get_origin(part) is Literal for value in get_args(part)]


def rows_of(model: Model, path: str) -> list[tuple[str, str, str]]:
    rows = []
    for name, field in model.model_fields.items():
        meaning, inner = field.description or docstrings(model).get(name), tables_in(field.annotation)
        repeats_server = path == "network.servers" and name in ServerSettings.model_fields
        if (inner and not meaning) or repeats_server or (path, name) == ("events", "kind"):
            continue
        if not meaning:
            raise ValueError(f"{model.__name__}.{name} has no meaning yet: put a docstring under the field")
        values = [value for value in choices(field.annotation) if isinstance(value, str)]
        if any(f"`{value}`" not in meaning for value in values):
            meaning += f" One of {code(values)}."
        if name == "columns":
            meaning += f" Its keys are {code([each.alias or key for key, each in inner[0].model_fields.items()])}."
        default = "" if name in getattr(model, "FOLLOWING", ()) else shown(field.default)
        rows.append((f"`{field.alias or name}`", "Required" if field.is_required() else default, meaning))
    return rows


def sections(model: Model, path: str, heading: str, said: set[tuple[str, str, str]]) -> Iterator[str]:
    """A table's keys, and then its inner tables'. Keys that were just `said` for its like are not repeated."""
    rows = rows_of(model, path)
    rows.sort(key=lambda row: row[0].strip("`") in HOW_TO_READ)
    if new := [row for row in rows if row not in said]:
        yield f"## {heading}"
        if path in EXPLAINED_IN:
            yield f"See {EXPLAINED_IN[path]}."
        if same := [row[0] for row in rows if row in said]:
            yield f"It also has {', '.join(same)}, as above."
        yield table(("Key", "Default", "Meaning"), new)
    said |= set(rows)
    for name, field in model.model_fields.items():
        inner_path = f"{path}.{name}".lstrip(".")
        for inner in tables_in(field.annotation) if name not in ("columns", "server_changes") else ():
            many = any(get_origin(part) is list for part in parts(field.annotation))
            title = f"`[[{inner_path}]]`" if many else f"`[{inner_path}]`"
            if inner_path == "events":
                title += f' with `kind = "{choices(inner.model_fields["kind"].annotation)[0]}"`'
            yield from sections(inner, inner_path, title, said)


def keys_page() -> list[str]:
    return [KEYS, *sections(Scenario, "", "At the top of the file", set())]


def commands_in(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from commands_in(f"{name} {word}", below)


def option_row(option: Any) -> tuple[str, str]:
    flags = [flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("-")]
    typed = " ".join(filter(None, [" / ".join(flags), option.metavar])) or option.name.upper()
    default = "" if isinstance(option.default, bool) else shown(option.default)
    return f"`{typed}`", " ".join(filter(None, [option.help, default and f"By default {default}."]))


def commands_page() -> list[str]:
    top = typer.main.get_command(app).commands
    jobs = {
        job: [each for name in names if name in top for each in commands_in(name, top[name])]
        for job, names in JOBS.items()
    }
    every = [option_row(option) for commands in jobs.values() for _, command in commands for option in command.params]
    common = [row for row in dict.fromkeys(every) if every.count(row) > 1 and row[0].startswith(("`--", "`["))]
    page = [COMMANDS]
    for job, commands in jobs.items():
        page.append(f"## {job}")
        for name, command in commands:
            rows = [option_row(option) for option in command.params]
            also = [row[0].strip("`").split()[0] for row in rows if row in common]
            page += [f"### `{name}`", command.help + f" [Common options](#common-options): {code(also)}." * bool(also)]
            if own := [row for row in rows if row not in common]:
                page.append(table(("Option", "Meaning"), own))
    return [*page, "## Common options", table(("Option", "Meaning"), common)]


def pages() -> dict[Path, str]:
    made = {"keys.md": keys_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
