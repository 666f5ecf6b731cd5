"""A table's columns as numbers, dates or text. A bad cell is an error that names its line."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import partial
from itertools import compress, takewhile
from math import fsum, nan
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError
from simulator.tables.dates import microseconds, to_date
from simulator.tables.numbers import POINT_OR_THOUSANDS, to_number
from simulator.tables.records import Pruner, as_list, as_object, object_columns
from simulator.tables.rows import Rows, column_key, column_keys
from simulator.tables.spreadsheets import ROUNDED, advice_on, are_rounded_times, is_rounded_name

if TYPE_CHECKING:
    from simulator.tables.file import TableFile

_GUARDED = re.compile(r"'+[-=+@\t\r\n]")  # text that was written so that a spreadsheet would not run it


class InputTable:
    """Rows of a file, by column."""

    def __init__(self, file: "TableFile", chunk: Rows) -> None:
        self.path, self.names = file.path, [_writable(name) for name, _ in chunk.columns if name]
        self._file, self._chunk = file, chunk
        self._getters: dict[str, list[Callable[[Any], Any]]] = {}
        for name, getter in chunk.columns:
            self._getters.setdefault(column_key(name), []).append(getter)

    def __len__(self) -> int:
        return len(self._chunk.rows)

    def has(self, *columns: str) -> bool:
        return all(not self._getters.keys().isdisjoint(column_keys(column)) for column in columns)

    def first_of(self, column: str) -> str:
        """Of `a|b`, the first that the file has, or else the first."""
        names = [column] if column_key(column) in self._getters else column.split("|")
        return next(filter(self.has, names), names[0])

    def where(self, keep: NDArray[np.bool_]) -> "InputTable":
        """Some of the rows."""
        if keep.all():
            return self
        rows, numbers = list(compress(self._chunk.rows, keep)), list(compress(self._chunk.numbers, keep))
        return InputTable(self._file, self._chunk._replace(rows=rows, numbers=numbers))

    def opened(self, wanted: Sequence[str]) -> "InputTable":
        """With the keys of objects that a cell holds as text, where `wanted` has a name such as `usage.input`."""
        table = self
        lacking = (name for column in wanted for name in column.split("|") if "." in name and not self.has(name))
        for parent in dict.fromkeys(name.partition(".")[0] for name in lacking):
            if self.has(parent) and any(objects := list(map(as_object, table._values(parent)))):
                found = list(map(Pruner(wanted), ({parent: cell} for cell in objects)))
                columns = [(name, partial(_outer_cell, getter)) for name, getter in table._chunk.columns]
                inner = [column for column in object_columns(found, self.path) if not table.has(column[0])]
                columns += [(name, partial(_inner_cell, getter)) for name, getter in inner]
                rows = list(zip(table._chunk.rows, found, strict=True))
                table = InputTable(self._file, table._chunk._replace(columns=[*columns], rows=rows))
        return table

    def _values(self, column: str) -> list[Any]:
        values = None
        for getters in filter(None, map(self._getters.get, column_keys(column))):
            alike = [list(map(getter, self._chunk.rows)) for getter in getters]
            # Objects that different programs wrote may each spell a key in their own way, but must not disagree.
            if len(alike) > 1 and (self._chunk.separator or any(map(_disagree, zip(*alike, strict=True)))):
                raise InputError(
                    f"{self.path}: {len(alike)} columns are named {self.first_of(column)}. Rename all but one."
                )
            for others in alike:
                values = (
                    others
                    if values is None
                    else [b if a in (None, "") else a for a, b in zip(values, others, strict=True)]
                )
        return [None] * len(self) if values is None else values

    def cells(self, column: str) -> list[str]:
        """A column as it is spelt. A key that a JSON object lacks is an empty cell."""
        if not self.has(column):
            return [""] * len(self)
        values = self._values(column)
        if self._chunk.separator:
            return values
        return ["" if value is None else str(value) for value in values]

    def text(self, column: str) -> list[str]:
        cells = self.cells(column)
        spellings = set(cells)  # so that equal cells share one string
        plain = (joined := "".join(spellings)).isascii() and "'" not in joined
        tidy = dict(zip(spellings, map(str.strip if plain else _tidy, spellings), strict=True))
        return list(map(tidy.__getitem__, cells))

    def identifiers(self, column: str) -> list[str]:
        """Text that tells one user, session or site from another."""
        names = self.text(column)
        if "E+1" in "".join(names) and (rounded := next(filter(is_rounded_name, names), None)):
            self.stop(names.index(rounded), f"{self.first_of(column)} is {rounded}: {ROUNDED}")
        return names

    def check_unrounded(self, column: str, times: NDArray[np.float64], unit_s: float) -> None:
        """Stops if a spreadsheet has rounded the `times` that were read from a column."""
        if are_rounded_times(cells := self.cells(column), times, unit_s):
            self.stop(0, f"{self.first_of(column)} is {cells[0].strip()}: {ROUNDED}")

    def numbers(
        self,
        column: str,
        *,
        low: float = -np.inf,
        high: float = np.inf,
        whole: bool = False,
        marked_like: str = "",
        missing: Sequence[str] = (),
    ) -> NDArray[np.float64]:
        """A column of finite numbers in a range. Cells spelt as in `missing` become NaN.

        A column that is `marked_like` another has its decimal mark, which settles numbers such as 1,024.
        """
        cells = self.cells(column)
        values = self._floats(column, cells, whole, marked_like or column)
        good = np.isfinite(values) & (values >= low) & (values <= high)
        if whole:
            good &= values == np.floor(values)
        if missing:
            absent = np.array([cell.strip() in missing for cell in cells], dtype=bool)
            values[absent], good = nan, good | absent
        wanted = f"a {'whole ' if whole else ''}number"
        if high < np.inf:
            wanted += f" from {low:,.12g} to {high:,.12g}"
        elif low > -np.inf:
            wanted += f" of at least {low:,.12g}"
        self.require(good, column, wanted)
        return values

    def _floats(self, column: str, cells: list[str], whole: bool, marked_like: str) -> NDArray[np.float64]:
        separator, text = self._chunk.separator, "\n".join(cells)
        plain = self._file.points_are_decimal(separator) or not POINT_OR_THOUSANDS.search(text)
        mark = "." if plain and "," not in text else self._file.mark_of(marked_like, separator, whole)
        if mark is None:
            row = next((row for row, cell in enumerate(cells) if "." in cell or "," in cell), 0)
            fix = self._file.advice("decimal", '"." or ","', "Save it with no thousands separators, or 4 decimals.")
            self.stop(
                row,
                f"{self.first_of(column)} is '{cells[row]}', whose mark may be for decimals or for thousands. {fix}",
            )
        if mark == "." and "," not in text:
            with suppress(ValueError, OverflowError):  # some cell is empty, grouped or bad
                return np.fromiter(map(float if "." in text else int, cells), np.float64, len(cells))
        return np.array([to_number(cell, mark) if cell else nan for cell in cells], dtype=np.float64)

    def lists(self, column: str) -> list[list[Any] | None]:
        """A column of lists. An empty cell is an empty list, and a cell that is an object is None."""
        return list(map(as_list, self._values(column)))

    def sums(self, column: str) -> NDArray[np.float64]:
        """The sum of each cell, in a column of lists of numbers. NaN where a cell is anything else."""
        return np.array([nan if cell is None else _sum(cell) for cell in self.lists(column)], dtype=np.float64)

    def dates(self, column: str) -> NDArray[np.float64]:
        """A column of dates, as seconds after the earliest."""
        stamps = self.microseconds(column)
        return (stamps - float(stamps.min(initial=np.inf))) / 1e6

    def microseconds(self, column: str) -> NDArray[np.float64]:
        """A column of dates, as whole microseconds since 1970."""
        cells = self.cells(column)
        try:
            dates = list(map(datetime.fromisoformat, cells))
        except ValueError:
            dates = self._spelt_dates(column, cells)
        zoned = bool(dates) and self._file.zones.setdefault(column, dates[0].tzinfo) is not None
        try:
            return microseconds(dates, zoned)
        except TypeError:
            row = next(row for row, date in enumerate(dates) if (date.tzinfo is not None) != zoned)
            fault = "has no time zone, and earlier rows have one" if zoned else "has a time zone, and earlier rows none"
            self.stop(row, f"{self.first_of(column)} '{cells[row]}' {fault}. Give a zone to all or to none.")

    def zone(self, column: str) -> tzinfo | None:
        """That of the column's first date, once it has been read."""
        return self._file.zones.get(column)

    def _spelt_dates(self, column: str, cells: list[str]) -> list[datetime]:
        order = self._file.order_of(column)
        if order is None:
            fix = self._file.advice("date_order", '"dmy", "mdy" or "ymd"', "Write dates as 2024-01-31.")
            self.stop(
                0,
                f"{self.first_of(column)} is '{cells[0]}', and no date in the file tells the day from the month. {fix}",
            )
        dates = list(takewhile(bool, (to_date(cell, order) for cell in cells)))
        self.require(np.arange(len(cells)) < len(dates), column, "a date and time, such as 2024-01-31 18:15:46")
        return cast(list[datetime], dates)

    def require(self, good: NDArray[np.bool_], column: str, wanted: str) -> None:
        """Stops at the first row that is not `good`."""
        if not good.all():
            row = int(good.argmin())
            cell = self.cells(column)[row].strip()
            found = f"not {cell[:60]!r}" if cell else "but is empty"
            self.stop(row, f"{self.first_of(column)} should be {wanted}, {found}. {advice_on(cell)}")

    def place(self, row: int) -> str:
        return f"{self._chunk.counted_in} {self._chunk.numbers[row]}"

    def stop(self, row: int, fault: str) -> NoReturn:
        raise InputError(f"{self.path}, {self.place(row)}: {fault}") from None

    def found(self) -> str:
        """A sentence on the columns, for when they are not the ones wanted."""
        if self._chunk.separator and self.names[:2] == ["1", "2"]:
            return f"It has no header, so its columns go by their places, 1 to {len(self.names)}."
        return f"It has {', '.join(self.names):.300}." if self.names else "It is empty."


def _sum(items: list[Any]) -> float:
    try:
        return fsum(map(float, items))
    except (TypeError, ValueError, OverflowError):
        return nan


def _disagree(cells: tuple[Any, ...]) -> bool:
    return len({str(cell) for cell in cells if cell is not None}) > 1


def _outer_cell(getter: Callable[[Any], Any], row: tuple[Any, Any]) -> Any:
    return getter(row[0])


def _inner_cell(getter: Callable[[Any], Any], row: tuple[Any, Any]) -> str:
    value = getter(row[1])
    return "" if value is None else str(value)


def _writable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no file or terminal takes."""
    return text.encode(errors="backslashreplace").decode()


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFC", _writable(cell).strip())
    return text[1:] if _GUARDED.match(text) else text
