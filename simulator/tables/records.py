"""Rows from JSON Lines, a JSON array of objects, or a JSON object of columns."""

import json
import re
from ast import literal_eval
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count, islice
from operator import itemgetter, methodcaller
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from simulator.errors import InputError
from simulator.tables.rows import (
    MAX_COLUMNS,
    MAX_LINE_CHARACTERS,
    Column,
    Layouts,
    Rows,
    blocks,
    column_key,
    column_keys,
    fits,
    open_text,
)

MAX_JSON_CHARACTERS = 200_000_000  # of one document, which has to be read whole
MAX_KEY_DEPTH = 4  # `usage.prompt_tokens` is 2 deep
_BLOCKS_AT_ONCE = 16  # since a row with its prompt is a hundred times as long as one of CSV
_SLIPS = (
    ("```", "Delete the lines of its code fence."),
    (r"(?m)^\s*(//|#)", "JSON takes no comments."),
    (r",\s*[]}]", "JSON takes no comma before a closing bracket."),
)
_NOT_BLANK = re.compile(r"\S")

Record = dict[str, Any]
# The rows in a record, given its place from 0, or None if it is a row itself. Raises TypeError for a wrong shape.
Unpack = Callable[[Record, int], list[Record] | None]


def is_json(path: Path) -> bool:
    with open_text(path) as file:
        start = file.read(4096)
    named = {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    return bool(named and start.strip()) or re.match(r"\s*(\[\s*)?\{", start) is not None


class Pruner:
    """Cuts records down to the columns that are wanted, so that prompts are let go as soon as they are parsed.

    What it keeps of the objects inside a record, it lifts out under dotted names.
    """

    def __init__(self, wanted: Iterable[str], above: str = "") -> None:
        self._wanted, self._above = {key for column in wanted for key in column_keys(column)}, above
        self._kept: list[tuple[str, str, Pruner | None]] = []  # a key, its dotted name, and what prunes within it
        self._known: set[str] = set()

    def __call__(self, record: dict[str, Any], row: dict[str, Any] | None = None) -> dict[str, Any]:
        if not self._known.issuperset(record):
            self._learn(record)
        row = {} if row is None else row
        for key, name, inner in self._kept:
            value = record.get(key)
            if inner and type(value) is dict:
                inner(value, row)
            elif value is not None:
                row[name] = value
        return row

    def _learn(self, keys: Iterable[str]) -> None:
        for key in [key for key in keys if key not in self._known]:
            name = self._above + key
            whole = column_key(name) in self._wanted
            leads = column_key(key) and any(other.startswith(column_key(name)) for other in self._wanted)
            if whole or leads:
                self._kept.append((key, name, None if whole else Pruner(self._wanted, f"{name}.")))
            if whole or leads or len(self._known) < MAX_COLUMNS:
                self._known.add(key)


def json_rows(path: Path, layouts: Layouts, unpack: Unpack | None, prune: Callable[[Record], Record]) -> Iterator[Rows]:
    places = count()

    def unpacked(record: Any, place: int, where: str) -> list[Record] | None:
        if not isinstance(record, dict):
            raise InputError(f"{path}, {where}: should be a JSON object, not {record!r:.40}.")
        try:
            return unpack(record, place) if unpack else None
        except TypeError as error:
            raise InputError(f"{path}, {where}: {error}.") from None

    def rows(records: Iterable[Any], numbers: Sequence[int], counted_in: str) -> Rows:
        found, found_at = list[Record](), list[int]()
        for number, record in zip(numbers, records, strict=True):
            inner = unpacked(record, next(places), f"{counted_in} {number}")
            found += map(prune, [record] if inner is None else inner)
            found_at += [number] * (len(found) - len(found_at))
        return Rows(object_columns(found, path), found, found_at, counted_in)

    def whole(data: Any) -> Rows:
        if isinstance(data, dict) and (inner := unpacked(data, 0, "record 1")) is not None:
            inner = list(map(prune, inner))
            return Rows(object_columns(inner, path), inner, range(1, len(inner) + 1), "record")
        found = _document(data, path, layouts)
        return found if isinstance(found, Rows) else rows(found, range(1, len(found) + 1), "record")

    with open_text(path) as file:
        start = file.read(MAX_LINE_CHARACTERS)
        if not re.match(r"\s*+\{[^\n]*\}[ \t,]*\n\s*\S", start):  # a whole object on a line, and then more
            text = (
                start + file.read(MAX_JSON_CHARACTERS + 1 - len(start)) if start[MAX_LINE_CHARACTERS - 1 :] else start
            )
            if len(text) > MAX_JSON_CHARACTERS:
                raise InputError(
                    f"{path}: is past the limit of {MAX_JSON_CHARACTERS:,} characters for one JSON document. "
                    "Save it as JSON Lines, with an object on each line."
                )
            yield whole(_values(text, path))
            return
        del start
        file.seek(0)
        given = False
        for first, lines in blocks(file, path, _BLOCKS_AT_ONCE):
            numbers = [number for number, line in enumerate(lines, first) if line.strip()]
            chunk = rows((_line(lines[number - first], path, number) for number in numbers), numbers, "line")
            if chunk.rows:
                given = True
                yield chunk
        if not given:
            yield Rows([], [], [])


def _line(text: str, path: Path, line: int) -> Any:
    try:
        return from_json(text, cache_strings="keys")  # faster than `json`, which takes half an emoji, and names faults
    except ValueError:
        with _named_faults(text, path, line):
            return json.loads(text.rstrip(", \t"))


def _values(text: str, path: Path) -> Any:
    """A document, or a list of several that follow one another, as jq and console exporters print them."""
    values, at, decoder = [], 0, json.JSONDecoder()
    with _named_faults(text, path, 1):
        while start := _NOT_BLANK.search(text, at):
            value, at = decoder.raw_decode(text, start.start())
            values.append(value)
    if len(values) == 1:
        return values[0]
    return [record for value in values for record in (value if isinstance(value, list) else [value])]


@contextmanager
def _named_faults(text: str, path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except json.JSONDecodeError as error:
        where = f"line {line + error.lineno - 1}, column {error.colno}"
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        fix = next((f" {fix}" for pattern, fix in _SLIPS if re.search(pattern, near)), "")
        raise InputError(f"{path}, {where}: is not valid JSON ({error.msg}), near {near!r}.{fix}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}, line {line}: is nested too deeply, or has a number too long, to read.") from None


def _document(data: Any, path: Path, layouts: Layouts) -> Rows | list[Any]:
    """The rows of an object of columns, or else the records."""
    lists = {name: cells for name, cells in data.items() if isinstance(cells, list)} if isinstance(data, dict) else {}
    if isinstance(data, dict):  # as pandas' to_json writes a column, by the rows' numbers
        lists |= {name: list(cells.values()) for name, cells in data.items() if _is_numbered(cells)}
    layout = next((layout for layout in layouts if layout and fits(lists, [layout])), None)
    if layout is None:
        objects = [cells for cells in lists.values() if cells and all(type(cell) is dict for cell in cells)]
        wrapped = [cells for cells in objects if fits(dict(object_columns(cells[:1000], path)), layouts)]
        if len(wrapped) == 1 and not fits(data, layouts):  # as in {"requests": [...]}
            data = wrapped[0]
        return data if isinstance(data, list) else [data]

    lengths = {
        name: len(cells)
        for name, cells in lists.items()
        if any(column_key(name) in column_keys(each) for each in layout)
    }
    length = max(lengths.values())
    if min(lengths.values()) < length:
        found = ", ".join(f"{name} has {size:,}" for name, size in lengths.items())
        raise InputError(f"{path}: its lists should be equally long, but {found}.")
    lists = {name: cells for name, cells in lists.items() if len(cells) == length}
    columns: list[Column] = [(name, itemgetter(at)) for at, name in enumerate(lists)]
    return Rows(columns, list(zip(*lists.values(), strict=True)), range(1, length + 1), "record")


def _is_numbered(cells: Any) -> bool:
    return isinstance(cells, dict) and bool(cells) and all(map(str.isdecimal, cells))


def object_columns(records: list[Any], path: Path) -> list[Column]:
    """A column for each key that any record has, with dotted names for those of the objects inside."""
    columns: list[Column] = [
        (".".join(keys), methodcaller("get", keys[0]) if len(keys) == 1 else partial(_nested, keys))
        for keys in islice(_key_paths(records, ()), MAX_COLUMNS + 1)
    ]
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"{path}: its objects have more than the limit of {MAX_COLUMNS:,} keys.")
    return columns


def _key_paths(records: list[dict[str, Any]], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    inner: dict[str, list[dict[str, Any]]] = {}
    if len(above) + 1 < MAX_KEY_DEPTH and dict in map(type, chain.from_iterable(map(dict.values, records))):
        for key, value in chain.from_iterable(map(dict.items, records)):
            if type(value) is dict and value:
                inner.setdefault(key, []).append(value)
    for key in dict.fromkeys(chain.from_iterable(records)):
        yield from _key_paths(inner[key], (*above, key)) if key in inner else [(*above, key)]


def _nested(keys: tuple[str, ...], value: Any) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_object(cell: Any) -> dict[str, Any]:
    """The object in a cell, or an empty one. In CSV it is JSON, or a dict as pandas writes it; in Parquet, pairs."""
    if isinstance(cell, str):
        cell = _object_in(cell.replace("\u00a0", " ").strip())
    with suppress(ValueError, TypeError):
        return {str(key): value for key, value in (cell.items() if isinstance(cell, dict) else cell or ())}
    return {}


def _object_in(text: str) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return literal_eval(text) if text.startswith("{'") else from_json(text)
    return None


def as_list(cell: Any) -> list[Any] | None:
    """The list in a cell, which as text is `[7, 8]` or `7 8`. None if the cell holds something else."""
    if isinstance(cell, list):
        return cell
    text = "" if cell is None else str(cell).strip()
    return None if text.startswith("{") else re.findall(r"""[^\s,;|\[\]()'"]+""", text)
