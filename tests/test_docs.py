"""The examples in the manual run: each page's `sh` and `python` blocks in order, in an empty folder.

A block with a file name after its language, such as ```python mine.py, is saved under that name instead.
Blocks marked `console` or `text` are not run.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

from docs import generate
from simulator.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(\w+)(?: (\S+))?\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def has_examples(page):
    return any(language in ("sh", "python") for language, _, _ in blocks(page))


@pytest.mark.docs
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name)
def test_examples_run(page, cli):
    names = {}
    for language, file_name, text in blocks(page):
        if file_name:
            Path(file_name).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "balance-sim"
                answer = cli(*arguments)
                assert answer.code == 0, f"{line}\n{answer.err}"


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
    stale = [name(page) for page, text in generate.pages().items() if page.read_text(encoding="utf-8") != text]
    assert not stale, f"{stale} no longer match the code. Run `make reference`."


def test_help_lists_every_command_under_a_job(cli):
    listed = re.findall(r"^  ([a-z]+) ", cli("--help").out.partition("Run a scenario:")[2], re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands), "Add it to JOBS, in simulator/cli/common.py."
