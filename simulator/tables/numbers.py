"""Numbers as people spell them: with a decimal point or comma, and with thousands separators, or as percentages."""

import re
from collections.abc import Iterable
from math import isnan, nan

_GAPS = " \u00a0\u202f'\u2019"
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c\uff05", "--.,%")  # a true minus, and East Asian full widths
# By decimal mark: a number whose thousands are set apart by the other mark, by spaces or by apostrophes.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}{_GAPS}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
POINT_OR_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.eE])")


def to_number(cell: str, mark: str) -> float:
    """The cell's value if `mark` is the decimal mark, or NaN."""
    cell = cell.strip() if cell.isascii() else cell.strip().translate(_PLAIN_SIGNS)
    if cell.endswith("%") and "%" not in cell[:-1]:
        return round(to_number(cell[:-1], mark) / 100, 15)
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if mark == "," and "." in cell:
        return nan
    try:
        return float(cell.replace(mark, "."))
    except ValueError:
        return nan


def is_number(cell: str) -> bool:
    return any(not isnan(to_number(cell, mark)) for mark in ".,")


def decimal_mark(cells: Iterable[str], separator: str, whole: bool) -> str | None:
    """The decimal mark of a column, or None if it has numbers such as 1.234 that nothing else in it explains."""
    doubtful, bare = set[tuple[str, bool]](), False
    for cell in cells:
        if "." not in cell and "," not in cell:
            bare = bare or bool(cell.strip())
            continue
        with_point, with_comma = to_number(cell, "."), to_number(cell, ",")
        if (with_point == with_point) != (with_comma == with_comma):  # only one reading is a number
            return "." if with_point == with_point else ","
        if with_point == with_point:
            doubtful.add(("." if "." in cell else ",", cell.strip().endswith("000")))
    marks = {mark for mark, _ in doubtful}
    if len(marks) != 1:
        return None if marks else "."
    (mark,) = marks
    if whole:  # 1,313 tokens can only be 1313, but 1,000 might be 1, except among such as 950 in a file of commas
        settled = (mark, False) in doubtful or (bare and mark == separator)
        return None if not settled else "," if mark == "." else "."
    # Semicolons go with decimal commas. Points are usual everywhere, unless numbers such as 950 stand among them.
    return mark if (separator == ";" if mark == "," else not bare) else None
