"""`balance-sim replay`, and what it shares with `measure`."""

import sys
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from simulator.cli import common

if TYPE_CHECKING:
    from simulator.calibration.remote.generator import LoadGenerator

UrlArgument = Annotated[str, typer.Argument(metavar="URL", help="The server's base, such as http://127.0.0.1:8000.")]
ServedModelOption = Annotated[
    str | None, typer.Option(metavar="ID", help="The server's name for the model, if it has several.")
]
KeyOption = Annotated[str | None, typer.Option(metavar="VAR", help="The environment variable that holds the key.")]
BudgetOption = Annotated[float, typer.Option(metavar="N", help="Stop sending after this many seconds.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the file if it is already there.")]


@common.app.command()
def replay(
    url: UrlArgument,
    trace: Annotated[list[str], typer.Option(metavar="FILE", help="The trace or log to send. May be repeated.")],
    out: Annotated[Path, typer.Option(metavar="MEASURED.csv", help="Write the measured trace here.")],
    served_model: ServedModelOption = None,
    api_key_env: KeyOption = None,
    budget_s: BudgetOption = 600,
    settings: common.SetOption = None,
    force: ForceOption = False,
) -> None:
    """Send a trace to a real server at its own times, and write what was measured."""
    import numpy as np

    from simulator.calibration import replay as replaying
    from simulator.calibration.remote.endpoint import Endpoint
    from simulator.calibration.remote.generator import LoadGenerator

    generator = LoadGenerator(Endpoint(url, served_model, api_key_env), budget_s)
    done = replaying.replay(generator, common.load_scenario("measured", trace, settings), out, say, force)
    answered = ~np.isnan(done.trace["measured_latency_s"])
    print(f"Sent {len(done.trace):,} of {done.planned:,} requests, and {answered.sum():,} were answered.")
    for name, title in ("ttft", "first token"), ("latency", "latency"):
        if len(times := done.trace[f"measured_{name}_s"][answered]):
            print(f"  {title:<12} mean {times.mean():.4f} s, p90 {np.percentile(times, 90):.4f} s")
    print_remarks(done.warnings, done.notes)
    if len(done.trace):
        print(f"\nWrote {out}. To simulate it: balance-sim run measured --trace {quote(str(out))} --set server.gpu=GPU")
    finish(generator, failed=not answered.any() or any(answer.error for answer in generator.answers))


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_remarks(warnings: list[str], notes: list[str]) -> None:
    if lines := [*(f"Warning: {text}" for text in warnings), *(f"Note: {text}" for text in notes)]:
        print("", *lines, sep="\n")


def finish(generator: "LoadGenerator", failed: bool) -> None:
    """Says why the load stopped early, if it did. The status is 130 after Ctrl-C, and 1 if anything failed."""
    if why := generator.why_stopped():
        sys.stdout.flush()
        say(f"Stopped early: {why}.")
    raise typer.Exit(130 if generator.ending == "interrupt" else int(failed or generator.ending == "error"))
