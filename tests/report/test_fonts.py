"""Names in any script, in the figures that carry their own fonts."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import simulator
from simulator.report import fonts
from simulator.report.document import DocSection, Document, TextTable
from simulator.report.terminal import as_text
from tests.experiments.lab import small

pytestmark = pytest.mark.filterwarnings("error")


def write_font(path):
    """A font whose only letters are two triangles."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((500, 700)), pen.lineTo((900, 0)), pen.closePath()
    glyphs, font = dict.fromkeys([".notdef", "one", "two"], pen.glyph()), FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord("会"): "one", ord("話"): "two"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.parametrize("installed", [True, False])
def test_a_name_gets_an_installed_font_or_else_one_note(tmp_path, monkeypatch, caplog, installed):
    (tmp_path / "broken.ttf").write_text("no font")
    found = [str(tmp_path / "broken.ttf"), *[write_font(tmp_path / "triangles.ttf")] * installed]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: found)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    fonts._families.cache_clear(), fonts._note_missing.cache_clear()
    result = simulator.run(small({"workload.classes.0.name": "会話"}))
    study = simulator.compare(small(), {"話": "fcfs-ad"}, seeds=1, jobs=1)
    for plot in (simulator.plot_slack(result), study.plot_curves()):
        simulator.save_plot(plot, tmp_path / "plot.pdf")
        assert (b"Triangles" in (tmp_path / "plot.pdf").read_bytes()) == installed
    assert ["no installed font" in text for text in caplog.messages] == [True] * (not installed)
    fonts._families.cache_clear()


def test_wide_letters_keep_a_terminals_columns_in_line():
    table = TextTable(["class", "n"], [["会話", "1"], ["chat", "2"]])
    assert as_text(Document("", "", {"": [DocSection(table=table)]}, [], [])) == "class  n\n会話   1\nchat   2"
