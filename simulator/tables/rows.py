"""What the readers of each kind of file share."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from simulator.decoding import decoded
from simulator.errors import InputError

MAX_LINE_CHARACTERS = 10_000_000
MAX_COLUMNS = 10_000
_BLOCK_CHARACTERS = 2**17  # small enough for a block's rows to stay in the processor's cache

Layouts = Sequence[Sequence[str]]
Column = tuple[str, Callable[[Any], Any]]  # its name, and how to get its cell from a row


class Rows(NamedTuple):
    """Some of a file's rows."""

    columns: list[Column]
    rows: list[Any]
    numbers: Sequence[int]  # where each row is in the file
    counted_in: str = "line"
    separator: str = ""  # of a CSV file, whose cells are all text


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """A column's name without what people vary: `Context Tokens` is `context_tokens`."""
    return "".join(filter(str.isalnum, name.casefold()))


@lru_cache(maxsize=4096)
def column_keys(column: str) -> tuple[str, ...]:
    """Those that `a|b` stands for. The first is of the whole, since a file's own name may have a bar in it."""
    return tuple(dict.fromkeys(map(column_key, [column, *column.split("|")])))


def fits(names: Iterable[str], layouts: Layouts) -> bool:
    keys = set(map(column_key, names))
    return any(all(not keys.isdisjoint(column_keys(column)) for column in layout) for layout in layouts)


def magic(path: Path) -> bytes:
    """The first bytes of a file, which tell gzip and Parquet from text."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a plain file' if path.exists() else 'no such file'}. Check the path.")
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def is_packed(path: Path) -> bool:
    return magic(path).startswith((b"\x1f\x8b", b"PAR1"))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    start = magic(path)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: is a workbook or an archive. Save the sheet as CSV, or unpack it.")
    opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
    try:
        with opener(path, "rb") as file, decoded(file, path) as text:
            yield text
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}). If it was cut short, copy it again.") from None


def blocks(file: TextIO, path: Path, at_once: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The file's lines, some thousands at a time and without their ends, each lot with its first line's number."""
    first = 1
    while text := file.read(_BLOCK_CHARACTERS * at_once):
        lines = (text + file.readline(MAX_LINE_CHARACTERS + 1)).removesuffix("\n").split("\n")
        if len(lines[-1]) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {first + len(lines) - 1}: is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Put one row on each line."
            )
        yield first, lines
        first += len(lines)


def has_more_lines(path: Path, most: int) -> bool:
    """Counts without parsing, which is a hundred times as fast."""
    with open_text(path) as file:
        while most >= 0 and (block := file.buffer.read(2**20)):
            most -= int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return most < 0
