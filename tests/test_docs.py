"""The manual is true: its examples run, its links resolve, and its reference matches the code.

Each page's `sh` and `python` blocks run in order, in an empty folder. A block with a file name after its language, such
as ```python mine.py, is saved under that name instead. Each line of an `output` block must be one that the example
before it printed. Blocks marked `console` or `text` are not run.
"""

import os
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

import simulator
from docs import generate
from simulator.cli import app
from simulator.results.causes import CAUSES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def has_examples(page):
    return any(language in ("sh", "python") for language, _, _ in blocks(page))


def as_printed(shown, printed):
    """Each line that is `shown`, with the figures that it now has in what was `printed`."""

    def words(line):
        return re.sub(r"[-+]?\d[\d,.]*", " # ", line).split()

    lines = (line.rstrip() for line in printed.splitlines())
    found = [next((line for line in lines if words(line) == words(each)), None) for each in shown.splitlines()]
    assert None not in found, f"The page shows:\n{shown}\nThe example printed:\n{printed}"
    return "".join(f"{line}\n" for line in found)


@pytest.mark.docs
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name)
def test_examples_run(page, cli, capsys, caplog):
    names, printed, current = {"__name__": "__main__"}, "", page.read_text()
    for language, file_name, text in blocks(page):
        if file_name:
            Path(file_name).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = ""
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "balance-sim"
                answer = cli(*arguments)
                assert answer.code == 0, f"{line}\n{answer.err}"
                printed += answer.out
        elif language == "output":
            current = current.replace(text, as_printed(text, printed))
    assert "failed" not in caplog.text  # a study in Python only warns of its failed runs
    if os.environ.get("REFRESH"):
        page.write_text(current)
    assert page.read_text() == current, "Run `make examples REFRESH=1`, and see that the page's words still hold."


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())


def test_every_link_and_anchor_resolves():
    pages = [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("t*/README.md"), *ROOT.glob("notebooks/*.ipynb")]
    assert [(name(page), link) for page in pages for link in links(page) if not resolves(page, link)] == []


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in ("simulator", "benchmarks", "tests") for file in (ROOT / folder).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_generated_reference_is_current():
    pages = generate.pages()
    if "| `REQUEST_ID` | |" in pages[commands := generate.FOLDER / "commands.md"]:
        del pages[commands]  # an old Typer with a new Click forgets the help of arguments
    stale = [name(page) for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert not stale, f"{stale} no longer match the code. Run `make reference`."


def test_help_lists_every_command_under_a_job(cli):
    listed = re.findall(r"^  ([a-z]+) ", cli("--help").out.partition("Run a scenario:")[2], re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands), "Add it to JOBS, in simulator/cli/common.py."


def test_the_reference_gives_each_result_field_and_column():
    """The run has all that adds a field: a device that drafts, measured times, and several servers and cells."""
    changes = {"network": {"topology": "avenue", "server_count": 2}, "radio.access": "dedicated"}
    requests = pd.DataFrame({"arrival_s": [0, 1], "output_tokens": 5, "measured_ttft_s": 1, "measured_latency_s": 2})
    result = simulator.run(simulator.load("device-drafting", changes), "fcfs-device", requests=requests, tokens=True)
    causes = "|".join(CAUSES)
    made = {
        f"`{table}.csv`": {
            re.sub(rf"^(lost|miss)_({causes})(?=_s$|$)", r"\1_CAUSE", re.sub(":.*", ":CLASS", each))
            for each in rows.columns
        }
        for table, rows in result.tables.items()
    }
    places = made.pop("`servers.csv`") | made.pop("`cells.csv`")
    made |= {"The summary": set(result.summary), "`servers.csv` and `cells.csv`": places - made["`timeseries.csv`"]}
    sections = dict(each.split("\n", 1) for each in (ROOT / "docs/reference/results.md").read_text().split("\n## "))
    for heading, names in made.items():
        described = re.findall(r"`(\S+)`", "".join(re.findall(r"^\|[^|]*", sections[heading], re.MULTILINE)))
        assert set(described) ^ names == set(), f"Add or remove these under {heading} in docs/reference/results.md."
        assert len(described) == len(names), f"One is given twice under {heading}."
