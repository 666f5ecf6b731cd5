"""`balance-sim trace info`, `trace generate` and `trace fetch`."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import common
from simulator.errors import InputError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at, generate and fetch traces.")
common.app.add_typer(app, name="trace")

_BARE = (
    "arrival_s", "input_tokens", "output_tokens", "cached_tokens", "session", "think_s", "history_tokens",
    "block_tokens", "hash_ids",
)  # fmt: skip


@app.command()
def info(
    file: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Files, or names of bundled or fetched traces, to merge."),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a key of workload.trace. May be repeated."),
    ] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Say how a trace is read, and what is in it."""
    from simulator.scenario.loading import parse_value
    from simulator.workload.info import describe_info, trace_info

    found = trace_info(file, {key: parse_value(value) for key, value in map(common.split_setting, settings or [])})
    if as_json:
        common.print_json(found)
    else:
        print(describe_info(found))


@app.command()
def generate(
    scenario: common.ScenarioArgument = None,
    trace: common.TraceOption = None,
    seed: common.SeedOption = None,
    settings: common.SetOption = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new file; by default standard output.")] = None,
    bare: Annotated[bool, typer.Option("--bare", help="Leave out what the classes give, for other scenarios.")] = False,
) -> None:
    """Write a scenario's requests as a native trace."""
    loaded = common.load_scenario(scenario, trace, settings, seed)
    if out and out.exists():
        raise InputError(f"{out} is already there, and was left as it is. Move it, or give --out a new file's name.")
    if out and out.suffix.lower() in (".gz", ".json", ".jsonl", ".parquet"):
        raise InputError(f"{out}: a generated trace is plain CSV. Give it a name that ends in .csv.")

    from simulator.results.csvfile import write_records
    from simulator.results.folder import naming
    from simulator.workload.generate import generate_trace

    frame = generate_trace(loaded)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".balance-sim-", dir=out.parent if out else None) as scratch:
        whole = Path(scratch, "trace.csv")  # so that a run cut short leaves no half of a trace
        with naming(out or whole):
            write_records(frame.filter(_BARE) if bare else frame, whole)
        if out:
            whole.rename(out)
            print(f"Wrote {len(frame):,} requests to {out}")
        else:
            with whole.open("rb") as written:
                sys.stdout.buffer.writelines(written)
    for note in frame.attrs["notes"]:
        print(f"Note: {note}", file=sys.stderr)


@app.command()
def fetch(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Leave it out to list the names.")] = None,
    url: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Get it from here, such as a mirror.")] = None,
) -> None:
    """Download a public trace, to use afterwards by its name."""
    from simulator.scenario.public_traces import PUBLIC_TRACES, cached_path
    from simulator.workload.fetch import fetch_trace

    if name is None:
        for known, trace in PUBLIC_TRACES.items():
            print(f"{known:<20} {trace.about} ({trace.credit}){', fetched' if cached_path(known).exists() else ''}")
        return
    path = fetch_trace(name, url)
    print(f"{name} is at {path}\nFrom {PUBLIC_TRACES[name].credit}\nRun it with: balance-sim run --trace {name}")
