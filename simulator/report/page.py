"""A document as a page that works offline: one file, with its figures inside it and users' text escaped."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from simulator.report.document import DocSection, Document, TextTable, Verbatim
from simulator.report.figures import Plot, figure_bytes
from simulator.report.terminal import is_number
from simulator.report.words import TERMS
from simulator.version import VERSION

# A table's width is judged from its letters, in the widest of the usual fonts. page.html has the matching widths.
_ROOMS = {"over-desktop": (955, 14), "over-paper": (645, 14), "over-phone": (360, 12)}  # pixels of room, and of type
_LETTER_EMS, _GAP_EMS = 0.65, 0.8
_LONGEST_WORD, _LEAST_PROSE = 16, 20  # letters

Drawers = Mapping[str, Callable[[], Plot]]


def as_page(document: Document, drawers: Drawers, files: Iterable[str] = ()) -> str:
    """`drawers` has a function for each picture that has something to show. `files` lie beside the page."""

    def shown(sections: Iterable[DocSection]) -> list[DocSection]:
        return [each for each in sections if each.table.rows or any(each.text) or each.picture in drawers or each.parts]

    setup, *others = document.chapters
    chapters = {name: sections for name in (*others, setup) if (sections := shown(document.chapters[name]))}
    options: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    templates = Environment(loader=PackageLoader("simulator.report"), autoescape=True, **options)
    templates.tests["verbatim"] = lambda text: isinstance(text, Verbatim)
    return templates.get_template("page.html").render(
        document=document._replace(chapters=chapters, answers=shown(document.answers)), files=sorted(files),
        version=VERSION, table_shape=_table_shape, terms_in=_terms_in,
        picture=lambda name: _picture(drawers[name]()) if name in drawers else None,
    )  # fmt: skip


def _picture(plot: Plot) -> dict[str, Any]:
    return {"svg": b64encode(figure_bytes(plot, "svg")).decode(), "points": round(plot.get_figwidth() * 72 + 0.5)}


def _table_shape(table: TextTable) -> dict[str, Any]:
    """The CSS class of each column, and of the table by the least width that it needs."""
    columns, letters = [], 0
    for name, *cells in zip(table.header or [""] * len(table.rows[0]), *table.shown, strict=True):
        longest, word = max(map(len, cells)), max(map(len, " ".join([name, *cells]).split()), default=0)
        numeric = all(map(is_number, cells))
        columns.append(("number" if numeric else "text") + " long" * (word > _LONGEST_WORD))
        letters += max(min(word, _LONGEST_WORD), longest if numeric else _LEAST_PROSE * (longest > 2 * _LEAST_PROSE))
    ems = letters * _LETTER_EMS + len(columns) * _GAP_EMS
    sizes = (size for size, (room_px, type_px) in _ROOMS.items() if ems * type_px > room_px)
    return {"columns": columns, "size": next(sizes, "")}


def _terms_in(page: str) -> dict[str, str]:
    text = re.sub("<[^>]*>", " ", page)
    return {term: meaning for term, (pattern, meaning) in TERMS.items() if re.search(pattern, text)}
