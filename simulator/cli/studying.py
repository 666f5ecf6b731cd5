"""The options and the output that studies share."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simulator.cli import common
from simulator.errors import InputError

if TYPE_CHECKING:
    from simulator.experiments.studies.campaign import Findings

PoliciesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--policies",
        metavar="A,B",
        help="Names, file.py:Name or module:Name, each perhaps as LABEL=NAME(KEY=VALUE). By default the scenario's.",
    ),
]
RoutersOption = Annotated[
    list[str] | None, typer.Option("--routers", metavar="A,B", help="Compare these routers, given as policies are.")
]
AcrossOption = Annotated[
    str | None,
    typer.Option("--across", metavar="KEY", help="Rank and pair a varied key's values, in place of the policies."),
]
VaryOption = Annotated[
    list[str] | None,
    typer.Option("--vary", metavar="KEY=V1,V2", help="Try these values of a scenario key. May be repeated."),
]
GpusOption = Annotated[
    list[str] | None,
    typer.Option(
        "--gpus", metavar="A,B", help="The cards on offer. By default those with a --price, or the scenario's."
    ),
]
PriceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--price", metavar="GPU=PRICE", help="One card's price for an hour, in your currency. May be repeated."
    ),
]
SeedsOption = Annotated[int, typer.Option("--seeds", metavar="N", help="How many seeds, from the scenario's own.")]
JobsOption = Annotated[int | None, typer.Option("--jobs", metavar="N", help="Runs at once. By default one a core.")]
SchedulerOption = Annotated[str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster.")]
MetricOption = Annotated[
    str | None, typer.Option("--metric", metavar="NAME", help="Rank the policies by this. By default on_time_share.")
]
KeepOption = Annotated[bool, typer.Option("--keep-requests", help="Keep every run's requests and other files.")]
NoReportOption = Annotated[bool, typer.Option("--no-report", help="Write no report.")]

# A quote opens a string only where a value may start, so that a bare word may hold an apostrophe.
_PIECES = re.compile(r"""(?:^|(?<=[,=\[{\s]))(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)


def split_values(text: str, where: str, opening: str = "[{", closing: str = "]}") -> list[str]:
    """Splits at the commas that are outside brackets, braces and quotes."""
    values, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in tuple(opening)) - (piece in tuple(closing))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    if depth:
        raise InputError(f"{where}: the brackets in '{text}' do not match. Put the whole option in quotes.")
    if not all(value.strip() for value in values):
        raise InputError(f"{where}: '{text}' has an empty value. Put single commas between values, and no spaces.")
    return [value.strip() for value in values]


def parse_vary(options: list[str] | None) -> dict[str, list[Any]]:
    from simulator.scenario.loading import parse_value

    vary: dict[str, list[Any]] = {}
    for option in options or []:
        key, text = common.split_setting(option, "--vary")
        if key in vary:
            raise InputError(f"--vary {key} is given twice. Put all its values in one list, as in {key}=1,2,4.")
        vary[key] = [parse_value(value) for value in split_values(text, f"--vary {key}")]
    return vary


def parse_prices(options: list[str] | None) -> dict[str, float]:
    prices: dict[str, float] = {}
    for option in options or []:
        card, _, text = (part.strip() for part in option.rpartition("="))
        try:
            price = float(text if card else "")
        except ValueError:
            raise InputError(f"--price takes one card and a plain number, such as l4=0.6, not '{option}'") from None
        if prices.setdefault(card, price) is not price:
            raise InputError(f"--price {card} is given twice. Keep one.")
    return prices


def parse_names(options: list[str] | None, where: str = "--policies") -> list[str] | None:
    return [name for option in options for name in split_values(option, where, "[{(", "]})")] if options else None


@contextmanager
def running(description: str, out: Path | None) -> Iterator[Callable[[int, int], None] | None]:
    """Shows a study's progress, and after Ctrl-C says how to go on."""
    try:
        with common.progress_bar(description) as progress:
            yield progress
    except KeyboardInterrupt:
        then = "The same command resumes." if out else "With --out DIR, a stopped study can be resumed."
        print(f"Stopped. {then}", file=sys.stderr)
        raise typer.Exit(130) from None


def finish(study: "Findings", data: Any, out: Path | None) -> None:
    """Prints `data` as JSON if there is any, or else the findings. Exits with 1 if a run failed."""
    if study.reused:
        print(f"Reused {study.reused:,} of {study._saved['runs']:,} runs from {out}", file=sys.stderr)
    if data is None:
        print(study)
        print(f"\nResults are in {out}" if out else "\nAdd --out DIR for the tables and the report.")
    else:
        common.print_json(data)
    if study._saved["failures"]:
        if out:
            print(f"See {out / 'failures.txt'}. The same command tries the failed runs again.", file=sys.stderr)
        raise typer.Exit(1)
