"""A document as plain text."""

import re
import textwrap
from collections.abc import Sequence
from unicodedata import east_asian_width

from simulator.report.document import DocSection, Document, TextTable

_LETTERS = 120
_NUMBER = re.compile(r"[-+<>≥]?\s?\d.{0,28}|-?")


def as_text(document: Document) -> str:
    what_was_run, *others = (
        [_section(section) for section in sections if not section.page_only] for sections in document.chapters.values()
    )
    remarks = [*(f"Warning: {text}" for text in document.warnings), *(f"Note: {text}" for text in document.notes)]
    parts = [*what_was_run, document.finding, *(part for chapter in others for part in chapter), "\n".join(remarks)]
    return "\n\n".join(filter(None, parts))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not re.search("[a-z]{4}", cell)


def width(text: str) -> int:
    """In columns, of which a Chinese, Japanese or Korean letter takes two."""
    return len(text) + sum(east_asian_width(letter) in "WF" for letter in text)


def _section(section: DocSection) -> str:
    table, heading = section.table, section.heading
    lines = [f"{'  ' * bool(heading)}{text}" for text in (table.left_out, *section.text) if text]
    if not table.rows:
        return "\n".join(filter(None, [heading, *lines])) if lines else ""
    rows = [list(row) for row in table.shown]
    if not table.header or not table.header[0]:
        rows = [[f"  {first}", *others] for first, *others in rows]
    if not table.header:
        return "\n".join([heading, *_aligned(rows, ["<"] * len(rows[0]), wrap=False), *lines])
    if not table.header[0]:  # the heading takes the empty corner
        table, heading = table._replace(header=[heading, *table.header[1:]]), ""
    return "\n".join(filter(None, [heading, _table(table, rows), *lines]))


def _table(table: TextTable, rows: list[list[str]]) -> str:
    """Prose in the last column is wrapped. Too many columns make several tables, each with the key columns."""
    keys = list(range(table.key_columns))
    numeric = [any(map(is_number, filter(None, column))) for column in zip(*rows, strict=True)]
    sides = [">" if numbers and at not in keys else "<" for at, numbers in enumerate(numeric)]
    rows = [list(table.header), *rows]
    widths = [max(map(width, column)) + 2 for column in zip(*rows, strict=True)]
    groups = [keys.copy()]
    for at in range(len(keys), len(widths)):
        if groups[-1] != keys and sides[at] == ">" and sum(widths[each] for each in (*groups[-1], at)) > _LETTERS:
            groups.append(keys.copy())
        groups[-1].append(at)
    parts = (_aligned([[row[at] for at in group] for row in rows], [sides[at] for at in group]) for group in groups)
    return "\n\n".join(map("\n".join, parts))


def _aligned(rows: Sequence[Sequence[str]], sides: Sequence[str], wrap: bool = True) -> list[str]:
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    indent, lines = sum(widths[:-1]) + 2 * len(widths[:-1]), []
    for row in rows:
        *cells, last = (
            f"{text:{side}{room - width(text) + len(text)}}"
            for text, side, room in zip(row, sides, widths, strict=True)
        )
        if wrap and sides[-1] == "<":
            last = f"\n{' ' * indent}".join(textwrap.wrap(last, max(_LETTERS - indent, 40), break_on_hyphens=False))
        lines.append("  ".join([*cells, last]).rstrip())
    return lines
