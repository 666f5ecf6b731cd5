"""Rows from CSV."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, islice
from operator import itemgetter
from pathlib import Path

from simulator.errors import InputError
from simulator.tables.dates import is_date
from simulator.tables.numbers import is_number
from simulator.tables.rows import MAX_COLUMNS, MAX_LINE_CHARACTERS, Layouts, Rows, blocks, column_key, fits, open_text

MAX_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "average", "mean"}


def csv_rows(path: Path, layouts: Layouts) -> Iterator[Rows]:
    """The header alone, then the rows under it."""
    above, separator, names = _find_header(path, layouts)
    columns = [(name.strip(), itemgetter(place)) for place, name in enumerate(names)]
    last = Rows(list(columns), [], [], separator=separator)
    yield last

    loaded = 0

    def lines(source: Iterator[tuple[int, list[str]]]) -> Iterator[list[str]]:
        nonlocal loaded
        for first, block in source:
            loaded = first + len(block) - 1
            yield [line + "\n" for line in block]

    with open_text(path) as file:
        below = islice(chain.from_iterable(lines(blocks(file, path))), above, None)
        reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            start, rows = above + reader.line_num + 1, list[list[str]]()
            try:
                with _long_cells():
                    rows.extend(islice(reader, 1))  # which loads a block, whose other rows follow
                    rows.extend(islice(reader, max(loaded - above - reader.line_num, 0)))
            except csv.Error as error:
                line = _line_numbers(start, rows)[-1]
                raise InputError(f"{path}, line {line}: a quoted cell is not closed properly ({error}).") from None
            if not rows:
                return _check_last_row(last, path)
            one_line_each = above + reader.line_num - start + 1 == len(rows)
            numbers = range(start, start + len(rows)) if one_line_each else _line_numbers(start, rows)[:-1]
            chunk = _tidied(Rows(list(columns), rows, numbers, separator=separator), path)
            last = chunk if chunk.rows else last
            yield chunk


def _check_last_row(chunk: Rows, path: Path) -> None:
    """A spreadsheet's totals would pass for data where their label is in a column that nobody reads."""
    label = chunk.rows[-1][0] if chunk.rows else ""
    if column_key(label) in _SUMMARIES and [row[0] for row in chunk.rows].count(label) == 1:
        raise InputError(f"{path}, line {chunk.numbers[-1]}: {label!r} marks a summary of the rows above. Delete it.")


@contextmanager
def _long_cells() -> Iterator[None]:
    """A log may hold whole prompts, which the csv module refuses by default."""
    usual = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _line_numbers(start: int, rows: list[list[str]]) -> list[int]:
    """Where each row starts, and the one after the last. A quoted cell may run over several lines."""
    return list(accumulate((1 + "".join(row).count("\n") for row in rows), initial=start))


def _find_header(path: Path, layouts: Layouts) -> tuple[int, str, list[str]]:
    """The header's line, separator and names: the first line that fits a layout, or else the wordiest.

    If a row of numbers comes before any line with as many cells, there is no header, and columns go by their places.
    """
    wordiest: tuple[int, str, list[str]] = (0, ",", [])
    bare: tuple[int, str, list[str]] | None = None
    with open_text(path) as file:
        top = islice(chain.from_iterable(block for _, block in blocks(file, path)), MAX_TITLE_LINES + 1)
        for number, line in enumerate(top, 1):
            if not bare and (row := _bare_row(line)):
                places = [str(place + 1) for place in range(row[1])]
                if len(wordiest[2]) < len(places) or fits(places, layouts):
                    bare = number - 1, row[0], places
            for separator in _SEPARATORS:
                if line.count(separator) >= MAX_COLUMNS:
                    raise InputError(f"{path}, line {number}: has more than the limit of {MAX_COLUMNS:,} columns.")
                names = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
                while names and not names[-1].strip():
                    names.pop()
                if _words(names)[0] and fits(names, layouts):
                    return number, separator, names
                if _words(names) > _words(wordiest[2]):
                    wordiest = number, separator, names
    return bare or wordiest


def _bare_row(line: str) -> tuple[str, int] | None:
    """The separator and the number of cells, if the line is a row of numbers or dates. It may have bad cells too."""
    for separator in "\t;| ,":
        cells = [
            cell.strip() for cell in next(csv.reader([line[:1000].strip()], delimiter=separator, skipinitialspace=True))
        ]
        cells = cells[:-1] if cells and not cells[-1] else cells
        values = sum(is_number(cell) or (separator != " " and is_date(cell)) for cell in cells)
        if len(cells) > 1 and values >= len(cells) / (1 if separator == " " else 2):
            return separator, len(cells)
    return None


def _words(cells: list[str]) -> tuple[int, bool]:
    return sum(cell[:1].isalpha() for cell in cells), bool(cells)


def _tidied(chunk: Rows, path: Path) -> Rows:
    """Without empty rows. A row with cells too many or too few is an error: its values may be in the wrong columns."""
    width = len(chunk.columns)
    if set(map(len, chunk.rows)) == {width} and all(map(str.strip, map(itemgetter(0), chunk.rows))):
        return chunk
    rows, numbers = [], []
    for number, row in zip(chunk.numbers, chunk.rows, strict=True):
        if not "".join(row).strip():
            continue
        if len(row) < width or "".join(row[width:]).strip():
            fix = (
                "Complete or delete the row." if len(row) < width else "Put quotes round a cell with a separator in it."
            )
            raise InputError(
                f"{path}, line {number}: has {len(row)} cell{'s' * (len(row) > 1)}, and the header has {width}: "
                f"{chunk.separator.join(row)!r:.80}. {fix}"
            )
        rows.append(row)
        numbers.append(number)
    return chunk._replace(rows=rows, numbers=numbers)
