"""Writes tables so that a spreadsheet shows users' text as text.

A table of requests is formatted in NumPy, several times as quickly as pandas does it. A column becomes a block of
bytes with a row for each place in a cell and a column for each cell, where a place that is unused holds `_GAP`.
"""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from simulator.request import Floats
from simulator.results.table import Table

if TYPE_CHECKING:
    import pandas as pd

_RUNNABLE = ("=", "+", "-", "@", "\t", "\r")
_DECIMALS = 9
_GAP = 0xFF  # never part of UTF-8
_BLOCK_BYTES = 2**22
_Block = NDArray[np.uint8]


def as_text(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run, or that would lose one when read back."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip("'").startswith(_RUNNABLE) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_RUNNABLE) else cell


def write_csv(frame: "pd.DataFrame", path: Path) -> None:
    """Writes any table, with numbers to twelve digits."""
    columns = []
    for _, column in frame.items():
        codes, values = (
            column.factorize() if column.dtype != object else (np.arange(len(column)), column.where(column.notna(), ""))
        )
        texts = [f"{value:.12g}" if isinstance(value, float) else _quoted(value) for value in values.tolist()]
        columns.append(np.array([*texts, ""], dtype=object)[codes])
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(
            ",".join(row) + "\n" for row in chain([map(_quoted, frame.columns)], zip(*columns, strict=True))
        )


def write_records(table: "Table | pd.DataFrame", path: Path) -> None:
    """Writes a long table of labels and numbers, with numbers to nine decimals."""
    table = table if isinstance(table, Table) else Table.of(table)
    texts = {name: _text_block([*map(_quoted, names), ""]) for name, names in table.labels.items()}
    columns = [(values, texts.get(name)) for name, values in table.columns.items()]
    step = max(_BLOCK_BYTES // sum(12 if names is None else len(names) + 1 for _, names in columns), 1)
    with path.open("wb") as file:
        file.write(",".join(map(_quoted, table.columns)).encode() + b"\n")
        for start in range(0, len(table), step):
            blocks = []
            for values, names in columns:
                cells = values[start : start + step]
                blocks.append(_number_block(cells.astype(float)) if names is None else names[:, cells])
                blocks.append(np.full((1, len(cells)), ord(","), dtype=np.uint8))
            blocks[-1][:] = ord("\n")
            file.write(np.concatenate(blocks).T.tobytes().translate(None, bytes([_GAP])))


def _quoted(cell: object) -> str:
    text = str(as_text(cell))
    # The csv module would leave semicolons, tabs and returns bare, and some spreadsheets split cells at them.
    return '"{}"'.format(text.replace('"', '""')) if any(mark in text for mark in ',";\t\r\n') else text


def _text_block(cells: Iterable[str]) -> _Block:
    encoded = [cell.encode() for cell in cells]
    width = max(map(len, encoded))
    padded = b"".join(cell.ljust(width, bytes([_GAP])) for cell in encoded)
    return np.frombuffer(padded, dtype=np.uint8).reshape(len(encoded), width).T


def _number_block(values: Floats) -> _Block:
    """NaN is an empty cell."""
    missing = np.isnan(values)
    if missing.all():
        return np.empty((0, len(values)), dtype=np.uint8)
    size = np.abs(np.where(missing, 0, values))
    if size.max() >= 2**53:
        return _text_block("" if np.isnan(value) else repr(value) for value in values.tolist())
    whole = np.floor(size)
    fraction = np.rint((size - whole) * 10**_DECIMALS).astype(np.uint32)
    carried = fraction == 10**_DECIMALS
    fraction[carried] = 0
    whole += carried

    places = []
    if (negative := (values < 0) & ((whole > 0) | (fraction > 0))).any():
        places.append(_shown(np.full(len(values), ord("-"), dtype=np.uint8), negative))
    digits = _digits(whole.astype(np.uint64), len(str(int(whole.max()))))
    leading = np.zeros(len(values), dtype=bool)
    for digit in digits[:-1]:
        leading |= digit != ord("0")
        places.append(_shown(digit, leading))
    places.append(_shown(digits[-1], ~missing))
    if fraction.any():
        decimals, needed = [], np.zeros(len(values), dtype=bool)
        for digit in reversed(_digits(fraction, _DECIMALS)):
            needed |= digit != ord("0")
            decimals.append(_shown(digit, needed))
        places += [_shown(np.full(len(values), ord("."), dtype=np.uint8), needed), *reversed(decimals)]
    return np.array(places)


def _digits(numbers: NDArray[np.unsignedinteger], count: int) -> list[_Block]:
    """The last `count` digits of each number as characters, highest first."""
    digits = []
    for _ in range(count):
        tens = numbers // 10
        digits.append((numbers - tens * 10).astype(np.uint8) + ord("0"))
        numbers = tens
    return digits[::-1]


def _shown(characters: _Block, wanted: NDArray[np.bool_]) -> _Block:
    # Taking 1 from 0 wraps round to the gap, whose bits are all set.
    return characters | (wanted.view(np.uint8) - 1)
