"""`balance-sim calibrate`, and the account of a fit that it shares with `measure`."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from simulator.cli import common
from simulator.cli.replay import ForceOption, print_remarks

if TYPE_CHECKING:
    from simulator.calibration.served import Calibration

ModelOption = Annotated[
    str, typer.Option(metavar="NAME", help="The model measured: a catalogue name or a config.json.")
]
WeightBitsOption = Annotated[
    float | None, typer.Option(metavar="N", help="The precision of the weights measured, if not the model's own.")
]
KvBitsOption = Annotated[float | None, typer.Option(metavar="N", help="The precision of the KV cache measured.")]
MemoryOption = Annotated[float | None, typer.Option(metavar="N", help="The card's memory, such as 24e9.")]
IdleOption = Annotated[float | None, typer.Option(metavar="W", help="The card's power when idle.")]
BusyOption = Annotated[float | None, typer.Option(metavar="W", help="The card's power when serving.")]


@common.app.command()
def calibrate(
    steps: Annotated[Path, typer.Argument(metavar="FILE", help="Measured passes, or a log of measured requests.")],
    model: ModelOption,
    out: Annotated[Path | None, typer.Option(metavar="GPU.toml", help="Write the GPU file here.")] = None,
    weight_bits: WeightBitsOption = None,
    kv_bits: KvBitsOption = None,
    memory_bytes: MemoryOption = None,
    idle_w: IdleOption = None,
    busy_w: BusyOption = None,
    settings: common.SetOption = None,
    force: ForceOption = False,
) -> None:
    """Fit the cost model to measured passes or requests, and write a GPU file."""
    from simulator.calibration import from_file
    from simulator.scenario.loading import parse_value

    overrides = {key: parse_value(value) for key, value in map(common.split_setting, settings or [])}
    card = {"weight_bits": weight_bits, "kv_bits": kv_bits, "memory_bytes": memory_bytes}
    card |= {"idle_w": idle_w, "busy_w": busy_w}
    describe(from_file.calibrate(steps, model, out, overrides=overrides, force=force, **card), model, out)


def describe(fitted: "Calibration", model: str, out: Path | None) -> None:
    from simulator.report.run.findings import TIMES

    gpu = fitted.gpu
    parts = {"passes": fitted.passes, "requests": fitted.requests}
    print(f"Fitted {' in '.join(f'{size:,} {name}' for name, size in parts.items() if size)} of {gpu.calibrated_on}.")
    if not fitted.requests:
        print(f"Error on passes left out of the fit: median {fitted.median_error:.1%}, p90 {fitted.p90_error:.1%}.")
    if fitted.check:
        print(f"\nChecked on {fitted.check['latency_s']['requests']:,} requests that were left out of the fit:")
        print(f"{'':<24}{'measured mean':>14}{'simulated':>11}{'error of mean':>15}{'median error a request':>24}")
        for name, error in fitted.check.items():
            print(
                f"  {TIMES[name] + ' (s)':<22}{error['measured_mean']:>14.4f}{error['simulated_mean']:>11.4f}"
                f"{error['error_of_mean']:>+15.1%}{error['median_error']:>24.1%}"
            )
    print()
    for table in ("rates", "host", "limits"):
        for name, value in getattr(gpu, table) or ():
            if value or table == "rates":
                figure = f"{value:>9,}" if table == "limits" else f"{value:.3e}"
                print(f"  {name:<18}{figure}{'  assumed' if f'{table}.{name}' in gpu.assumed else ''}")
    if gpu.curve:
        print(
            f"  and a curve, since a pass's time bends at {', '.join(f'{at:g}' for at in gpu.curve.tokens[1:])} tokens"
        )
    print("\nAssumed:", *(f"  {key.rpartition('.')[2]}: {why}" for key, why in gpu.assumed.items()), sep="\n")
    if gpu.idle_w is None or gpu.busy_w is None:
        print("\nRuns on it will have no energy estimate unless you give --idle-w and --busy-w.")
    print_remarks(list(fitted.warnings), list(fitted.notes))
    use = f"--set server.gpu={quote(str(out))} --set server.model={quote(model)}"
    print(f"\nWrote {out}. Use it with: {use}" if out else "\nAdd --out GPU.toml to keep it.")
