"""Findings as one list of sections. `terminal.py` prints it, and `page.py` makes a page of it."""

from collections.abc import Sequence
from typing import NamedTuple

MOST_ROWS = 200


class TextTable(NamedTuple):
    header: Sequence[str]  # may be empty
    rows: Sequence[Sequence[str]]
    key_columns: int = 1  # the leading ones, which say what a row is about
    source: str = "the CSV files"  # where to find the rows that are left out
    most_rows: int = MOST_ROWS

    @property
    def shown(self) -> Sequence[Sequence[str]]:
        return self.rows[: self.most_rows]

    @property
    def left_out(self) -> str:
        rest = len(self.rows) - self.most_rows
        return f"{rest:,} more {'row is' if rest == 1 else 'rows are'} in {self.source}." if rest > 0 else ""


class DocSection(NamedTuple):
    """One with no rows, text, picture or parts is left out."""

    heading: str = ""
    table: TextTable = TextTable((), ())
    text: Sequence[str] = ()  # paragraphs that follow the table; empty ones are skipped
    picture: str = ""  # the name of a plot, which only a page has
    caption: Sequence[str] = ()  # paragraphs on how to read it, which only a page has
    page_only: bool = False
    folded: bool = False  # a page shows only its heading, until that is clicked
    parts: Sequence["DocSection"] = ()  # sections within it, which only a page has


class Verbatim(str):
    """A paragraph whose spacing matters, such as a command."""


class Document(NamedTuple):
    title: str
    finding: str
    chapters: dict[str, list[DocSection]]  # the first says what was run, and a page puts it last
    warnings: Sequence[str]
    notes: Sequence[str]
    answers: Sequence[DocSection] = ()  # what a page says first, under the finding
