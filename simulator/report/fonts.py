"""Finds installed fonts for the letters that matplotlib's own lacks, as in a Japanese class name."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def lend_fonts(figure: Figure) -> list[str]:
    """Gives each text in the figure the fonts that it needs, and says so if there is none. Returns their files."""
    lent: list[str] = []
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            missing = frozenset(map(ord, text.get_text().replace("\n", ""))).difference(own.get_charmap())
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *_families(missing).values()])))
            lent += _families(missing)
    return lent


@cache
def _families(missing: frozenset[int]) -> dict[str, str]:
    """Their names, by file."""
    families = {}
    # Not matplotlib's list of fonts, which is as old as its cache. The regular weight comes first.
    for path in sorted(
        font_manager.findSystemFonts() if missing else (), key=lambda path: ("Regular" not in path, path)
    ):
        with suppress(OSError, RuntimeError, NotImplementedError):  # matplotlib cannot draw with every font
            font = FT2Font(path)
            if found := set(filter(font.get_char_index, missing)):
                font_manager.fontManager.addfont(path)
                families[path] = font.family_name
                missing -= found
    if missing:
        _note_missing()
    return families


@cache
def _note_missing() -> None:
    logging.getLogger(__name__).warning(
        "Note: no installed font has every letter of your names, so PDF and PNG figures show boxes for some. "
        "Install one that does, such as Noto Sans CJK."
    )
