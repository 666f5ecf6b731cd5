"""`balance-sim report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simulator.cli import common
from simulator.errors import InputError

if TYPE_CHECKING:
    from simulator.results.result import Result

TimelineOption = Annotated[bool, typer.Option("--timeline", help="Also write timeline.json, which opens in Perfetto.")]
PdfOption = Annotated[bool, typer.Option("--pdf", help="Also write each plot as a PDF, with its data.")]


@common.app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a run or a study.")],
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write here, and not in the run's folder.")
    ] = None,
    timeline: TimelineOption = False,
    pdf: PdfOption = False,
) -> None:
    """Draw report.html from a saved run or study."""
    from simulator.report.output import open_result, save_report
    from simulator.report.run.findings import finding
    from simulator.report.study.stored import is_study, save_study_report
    from simulator.results.folder import holds

    if out and holds(out) and not (folder.exists() and out.samefile(folder)):
        raise InputError(f"{out}: holds other results, whose report would be replaced. Choose another folder.")
    if not is_study(folder):
        result = open_result(folder, tokens=False)
        said, names = finding(result), save_report(result, out or folder, timeline=timeline, pdf=pdf)
        if timeline:
            note_timeline_limit(result)
    elif timeline:
        raise InputError(
            f"{folder}: holds a study, which has no timeline. Run it with --keep-requests, and give a folder in "
            f"{folder / 'runs'}."
        )
    else:
        said, names = save_study_report(folder, out or folder, pdf=pdf)
    print(f"{said}\n\nWrote {', '.join(names)} in {out or folder}")


def note_timeline_limit(result: "Result") -> None:
    from simulator.report.run.timeline import MAX_TIMELINE_REQUESTS

    if len(result.requests) > MAX_TIMELINE_REQUESTS:
        typer.echo(f"Note: the timeline holds only the first {MAX_TIMELINE_REQUESTS:,} requests.", err=True)
