"""A table's columns as numbers, dates or text. A bad cell is an error that names its line."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from functools import partial
from itertools import compress, repeat, takewhile
from math import fsum, nan
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError
from simulator.tables.dates import DateOrder, date_order, microseconds, to_date
from simulator.tables.delimited import MAX_TITLE_LINES, csv_rows
from simulator.tables.numbers import POINT_OR_THOUSANDS, decimal_mark, to_number
from simulator.tables.parquet import parquet_length, parquet_rows
from simulator.tables.records import Pruner, Unpack, as_list, as_object, is_json, json_rows, object_columns
from simulator.tables.rows import Layouts, Rows, column_key, fits, has_more_lines, magic
from simulator.tables.spreadsheets import ROUNDED, advice_on, are_rounded_times, is_rounded_name

MAX_CELLS = 20_000_000  # of a table that is read whole
_GUARDED = re.compile(r"'+[-=+@\t\r\n]")  # text that was written so that a spreadsheet would not run it


class TableFile:
    """A file that gives its rows a few thousand at a time, and remembers how its columns are spelt.

    Its header is the first line that has all the columns of one of `layouts`. `decimal` and `order` settle what
    the file cannot; messages name them as keys of the scenario's table `keys_in`, if there is one. `unpack` gives
    the rows in a JSON record that holds several.
    """

    def __init__(
        self,
        path: Path,
        layouts: Layouts,
        decimal: str | None = None,
        order: DateOrder | None = None,
        keys_in: str = "",
        unpack: Unpack | None = None,
    ) -> None:
        self.path, self._layouts, self._unpack = path, layouts, unpack
        self.prune: Pruner | None = None  # may be set while reading, once the wanted columns are known
        self._decimal, self._order, self._keys_in = decimal, order, keys_in
        self._marks: dict[str, str | None] = {}
        self._orders: dict[str, DateOrder | None] = {}
        self.zones: dict[str, tzinfo | None] = {}  # by column, that of its first date

    def chunks(self) -> Iterator[Rows]:
        if magic(self.path) == b"PAR1":
            return parquet_rows(self.path)
        if is_json(self.path):
            return json_rows(self.path, self._layouts, self._rows_in)
        return csv_rows(self.path, self._layouts)

    def _rows_in(self, record: dict[str, Any], number: int) -> Iterable[dict[str, Any]]:
        rows = self._unpack(record, number) if self._unpack else [record]
        return map(self.prune, rows) if self.prune else rows

    def __iter__(self) -> Iterator["InputTable"]:
        """At least one table, which may have no rows."""
        return (InputTable(self, chunk) for chunk in self.chunks())

    def is_longer_than(self, rows: int) -> bool:
        """Quickly, and so by lines: one that is empty, or goes on from the line above, counts as a row."""
        if magic(self.path) == b"PAR1":
            return parquet_length(self.path) > rows
        return has_more_lines(self.path, rows + MAX_TITLE_LINES + 1)

    def _whole_column(self, column: str) -> Iterator[str]:
        return (cell for table in self if table.has(column) for cell in table.cells(column))

    def mark_of(self, column: str, separator: str, whole: bool) -> str | None:
        if column not in self._marks:
            self._marks[column] = self._decimal or decimal_mark(self._whole_column(column), separator, whole)
        return self._marks[column]

    def order_of(self, column: str) -> DateOrder | None:
        if column not in self._orders:
            self._orders[column] = self._order or date_order(self._whole_column(column))
        return self._orders[column]

    def points_are_decimal(self, separator: str) -> bool:
        return self._decimal == "." or (self._decimal is None and separator in ("", ","))

    def advice(self, key: str, values: str, otherwise: str) -> str:
        return f"Set {self._keys_in}.{key} to {values}." if self._keys_in else otherwise


class InputTable:
    """Rows of a file, by column."""

    def __init__(self, file: TableFile, chunk: Rows) -> None:
        self.path, self.names = file.path, [_writable(name) for name, _ in chunk.columns if name]
        self._file, self._chunk = file, chunk
        self._getters: dict[str, list[Callable[[Any], Any]]] = {}
        for name, getter in chunk.columns:
            self._getters.setdefault(column_key(name), []).append(getter)

    def __len__(self) -> int:
        return len(self._chunk.rows)

    def has(self, *columns: str) -> bool:
        return all(column_key(column) in self._getters for column in columns)

    def where(self, keep: NDArray[np.bool_]) -> "InputTable":
        """Some of the rows."""
        if keep.all():
            return self
        rows, numbers = list(compress(self._chunk.rows, keep)), list(compress(self._chunk.numbers, keep))
        return InputTable(self._file, self._chunk._replace(rows=rows, numbers=numbers))

    def opened(self, wanted: Sequence[str]) -> "InputTable":
        """With the keys of objects that a cell holds as text, where `wanted` has a name such as `usage.input`."""
        table = self
        for parent in dict.fromkeys(name.partition(".")[0] for name in wanted if "." in name and not self.has(name)):
            if self.has(parent) and any(objects := list(map(as_object, table._values(parent)))):
                found = list(map(Pruner(wanted), ({parent: cell} for cell in objects)))
                columns = [(name, partial(_outer_cell, getter)) for name, getter in table._chunk.columns]
                inner = [column for column in object_columns(found, self.path) if not table.has(column[0])]
                columns += [(name, partial(_inner_cell, getter)) for name, getter in inner]
                rows = list(zip(table._chunk.rows, found, strict=True))
                table = InputTable(self._file, table._chunk._replace(columns=[*columns], rows=rows))
        return table

    def _values(self, column: str) -> list[Any]:
        getters = self._getters.get(column_key(column), [lambda row: None])
        if len(getters) > 1:
            raise InputError(f"{self.path}: {len(getters)} columns are named {column}. Rename all but one.")
        return list(map(getters[0], self._chunk.rows))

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
            self.stop(names.index(rounded), f"{column} is {rounded}: {ROUNDED}")
        return names

    def check_unrounded(self, column: str, times: NDArray[np.float64], unit_s: float) -> None:
        """Stops if a spreadsheet has rounded the `times` that were read from a column."""
        if are_rounded_times(cells := self.cells(column), times, unit_s):
            self.stop(0, f"{column} is {cells[0].strip()}: {ROUNDED}")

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
            self.stop(row, f"{column} is '{cells[row]}', whose mark may be for decimals or for thousands. {fix}")
        if mark == "." and "," not in text:
            with suppress(ValueError, OverflowError):  # some cell is empty, grouped or bad
                return np.fromiter(map(float if "." in text else int, cells), np.float64, len(cells))
        return np.array([to_number(cell, mark) if cell else nan for cell in cells], dtype=np.float64)

    def lists(self, column: str) -> list[list[Any] | None]:
        """A column of lists. An empty cell is an empty list, and a cell that is an object is None."""
        return list(map(as_list, self._values(column)))

    def sums(self, column: str) -> NDArray[np.float64]:
        """The sum of each cell, in a JSON column whose cells are lists of numbers."""
        lists = self._values(column)
        good = [isinstance(cell, list) and {*map(type, cell)} <= {int, float} for cell in lists]
        self.require(np.array(good, dtype=bool), column, "a list of numbers")
        return np.array([fsum(map(float, map(str, cell))) for cell in lists], dtype=np.float64)

    def dates(self, column: str, spelling: str | None = None) -> NDArray[np.float64]:
        """A column of dates, as seconds after the earliest. `spelling` is a `strptime` format to try first."""
        stamps = self.microseconds(column, spelling)
        return (stamps - float(stamps.min(initial=np.inf))) / 1e6

    def microseconds(self, column: str, spelling: str | None = None) -> NDArray[np.float64]:
        """A column of dates, as whole microseconds since 1970."""
        cells = self.cells(column)
        try:
            dates = list(
                map(datetime.strptime, cells, repeat(spelling)) if spelling else map(datetime.fromisoformat, cells)
            )
        except ValueError:
            dates = self._spelt_dates(column, cells, spelling)
        zoned = bool(dates) and self._file.zones.setdefault(column, dates[0].tzinfo) is not None
        try:
            return microseconds(dates, zoned)
        except TypeError:
            row = next(row for row, date in enumerate(dates) if (date.tzinfo is not None) != zoned)
            fault = "has no time zone, and earlier rows have one" if zoned else "has a time zone, and earlier rows none"
            self.stop(row, f"{column} '{cells[row]}' {fault}. Give a zone to all or to none.")

    def zone(self, column: str) -> tzinfo | None:
        """That of the column's first date, once it has been read."""
        return self._file.zones.get(column)

    def _spelt_dates(self, column: str, cells: list[str], spelling: str | None) -> list[datetime]:
        order = self._file.order_of(column)
        if order is None:
            fix = self._file.advice("date_order", '"dmy", "mdy" or "ymd"', "Write dates as 2024-01-31.")
            self.stop(0, f"{column} is '{cells[0]}', and no date in the file tells the day from the month. {fix}")
        dates = list(takewhile(bool, (_as_spelt(cell, spelling) or to_date(cell, order) for cell in cells)))
        self.require(np.arange(len(cells)) < len(dates), column, "a date and time, such as 2024-01-31 18:15:46")
        return cast(list[datetime], dates)

    def require(self, good: NDArray[np.bool_], column: str, wanted: str) -> None:
        """Stops at the first row that is not `good`."""
        if not good.all():
            row = int(good.argmin())
            cell = self.cells(column)[row].strip()
            found = f"not {cell[:60]!r}" if cell else "but is empty"
            self.stop(row, f"{column} should be {wanted}, {found}. {advice_on(cell)}")

    def place(self, row: int) -> str:
        return f"{self._chunk.counted_in} {self._chunk.numbers[row]}"

    def stop(self, row: int, fault: str) -> NoReturn:
        raise InputError(f"{self.path}, {self.place(row)}: {fault}") from None

    def found(self) -> str:
        """A sentence on the columns, for when they are not the ones wanted."""
        return f"It has {', '.join(self.names):.300}." if self.names else "It is empty."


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


def _as_spelt(cell: str, spelling: str | None) -> datetime | None:
    try:
        return datetime.strptime(cell.strip(), spelling) if spelling else None
    except ValueError:
        return None


def read_table(path: Path, *layouts: Sequence[str]) -> InputTable:
    """Reads the whole of a table that has all the columns of at least one of `layouts`."""
    file = TableFile(path, layouts)
    chunks = file.chunks()
    first = next(chunks)
    if not fits((name for name, _ in first.columns), layouts):
        wanted = "; or ".join(", ".join(layout) for layout in layouts)
        raise InputError(f"{path}: needs the columns {wanted}. {InputTable(file, first).found()}")
    columns, rows, numbers = first.columns, list(first.rows), list(first.numbers)
    for chunk in chunks:
        if not chunk.separator:  # the chunks of JSON and Parquet each have their own columns
            columns = columns + [column for column in chunk.columns if column[0] not in dict(columns)]
        rows += chunk.rows
        numbers += chunk.numbers
        if len(rows) * len(columns) > MAX_CELLS:
            raise InputError(f"{path}: has more than the limit of {MAX_CELLS:,} cells. Keep only the part needed.")
    return InputTable(file, first._replace(columns=columns, rows=rows, numbers=numbers))
