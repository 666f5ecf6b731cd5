"""A file of rows, whichever way it was saved."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path

from simulator.errors import InputError
from simulator.tables.dates import DateOrder, date_order
from simulator.tables.delimited import MAX_TITLE_LINES, csv_rows
from simulator.tables.numbers import decimal_mark
from simulator.tables.parquet import parquet_length, parquet_rows
from simulator.tables.records import Pruner, Unpack, is_json, json_rows
from simulator.tables.rows import Layouts, Rows, has_more_lines, magic
from simulator.tables.table import InputTable

MAX_CELLS = 20_000_000  # of a table that is read whole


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
            return json_rows(self.path, self._layouts, self._unpack, lambda row: self.prune(row) if self.prune else row)
        return csv_rows(self.path, self._layouts)

    def __iter__(self) -> Iterator[InputTable]:
        """At least one table, which may have no rows."""
        return (InputTable(self, chunk) for chunk in self.chunks())

    def whole(self) -> InputTable:
        """All of its rows as one table."""
        chunks = self.chunks()
        first = next(chunks)
        columns, rows, numbers = first.columns, list(first.rows), list(first.numbers)
        for chunk in chunks:
            if not chunk.separator:  # the chunks of JSON and Parquet each have their own columns
                columns = columns + [column for column in chunk.columns if column[0] not in dict(columns)]
            rows += chunk.rows
            numbers += chunk.numbers
            if len(rows) * len(columns) > MAX_CELLS:
                raise InputError(
                    f"{self.path}: has more than the limit of {MAX_CELLS:,} cells. Keep only the part needed."
                )
        return InputTable(self, first._replace(columns=columns, rows=rows, numbers=numbers))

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


def read_table(path: Path, columns: Sequence[str]) -> InputTable:
    """The whole of a table that has these columns."""
    if not (table := TableFile(path, [columns]).whole()).has(*columns):
        raise InputError(f"{path}: needs the columns {', '.join(columns)}. {table.found()}")
    return table
