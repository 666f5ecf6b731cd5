"""The options and the output that commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from simulator.errors import InputError
from simulator.version import VERSION

if TYPE_CHECKING:
    from simulator.scenario.schema import Scenario

JOBS = {
    "Run a scenario": ("run", "init", "list"),
    "Find out why requests missed": ("explain", "report", "advise"),
    "Compare policies and size a fleet": ("compare", "sweep", "capacity", "plan"),
    "Bring your own traffic, model and server": ("trace", "model", "measure", "calibrate", "replay"),
    "Work with the BALANCE paper": ("paper", "solve"),
}


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [(name.ljust(9), self.commands[name].help) for name in names if name in self.commands]
                )


app = typer.Typer(
    cls=_ByJob, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

ScenarioArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[SCENARIO]", help="A file or a bundled name. By default edge-cell, or gateway with --trace."
    ),
]
PolicyOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The policy: a name, file.py:Name or module:Name.")
]
TraceOption = Annotated[
    list[str] | None,
    typer.Option("--trace", metavar="FILE", help="Replay this trace as the arrivals. Repeat it to merge several."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a scenario key. May be repeated."),
]
SeedOption = Annotated[int | None, typer.Option("--seed", metavar="N", help="The seed, in place of the scenario's.")]
RouterOption = Annotated[
    str | None, typer.Option("--router", metavar="NAME", help="The router: a name, file.py:Name or module:Name.")
]
ChannelOption = Annotated[
    str | None, typer.Option("--channel", metavar="NAME", help="Your own radio rates: file.py:Name or module:Name.")
]
CellSchedulerOption = Annotated[
    str | None,
    typer.Option("--cell-scheduler", metavar="NAME", help="Your own cell scheduler: file.py:Name or module:Name."),
]
CostModelOption = Annotated[
    str | None, typer.Option("--cost-model", metavar="NAME", help="Your own pass times: file.py:Name or module:Name.")
]
RangeOption = Annotated[
    bool | None,
    typer.Option(
        "--range/--no-range",
        help="Also find the answer with passes as much slower and faster as this hardware's errors allow. "
        "It is on unless the pass times are your own, or --json or --no-report is given.",
    ),
]
ControllerOption = Annotated[
    str | None,
    typer.Option("--controller", metavar="NAME", help="none, autoscale, or your own: file.py:Name or module:Name."),
]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Write the result files here.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Simulate LLM serving at the wireless edge. Start with: balance-sim run"""


def split_setting(setting: str, option: str = "--set") -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{option} takes KEY=VALUE, such as server.epoch_s=0.1, not '{setting}'")
    return key.strip(), value.strip()


def load_scenario(
    source: str | None, traces: list[str] | None, settings: list[str] | None, seed: int | None = None,
    out: Path | None = None,
) -> "Scenario":  # fmt: skip
    """`out` is the folder that results will go to."""
    from simulator.results.folder import check_inputs
    from simulator.scenario.loading import load, parse_value

    if out and source:
        check_inputs(out, [source])
    overrides: dict[str, Any] = {"workload.trace.path": traces if traces[1:] else traces[0]} if traces else {}
    overrides |= {key: parse_value(value) for key, value in map(split_setting, settings or [])}
    if seed is not None:
        overrides["seed"] = seed
    return load(source or ("gateway" if traces else "edge-cell"), overrides)


def wants_range(stated: bool | None, scenario: "Scenario", plain: bool) -> bool:
    """`plain` is whether an option was given that turns it off by default."""
    from simulator.ranges import gives_pass_times

    return not (plain or gives_pass_times(scenario)) if stated is None else stated


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a function of (done, total) that draws a bar on standard error, or None if that is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
