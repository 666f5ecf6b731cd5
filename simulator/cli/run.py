"""`balance-sim run`."""

from functools import partial
from shlex import quote
from typing import Annotated

import typer

from simulator.cli import common
from simulator.cli.report import PdfOption, TimelineOption, note_timeline_limit
from simulator.errors import InputError


@common.app.command()
def run(
    scenario: common.ScenarioArgument = None,
    trace: common.TraceOption = None,
    policy: common.PolicyOption = None,
    router: common.RouterOption = None,
    channel: common.ChannelOption = None,
    cell_scheduler: common.CellSchedulerOption = None,
    cost_model: common.CostModelOption = None,
    controller: common.ControllerOption = None,
    seed: common.SeedOption = None,
    settings: common.SetOption = None,
    out: common.OutOption = None,
    tokens: Annotated[bool, typer.Option("--tokens", help="Also write every token's times.")] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no report.")] = False,
    timeline: TimelineOption = False,
    pdf: PdfOption = False,
    with_range: common.RangeOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Run a scenario, and say how many requests met their deadlines."""
    if not out and (tokens or timeline or pdf):
        raise InputError("--tokens, --timeline and --pdf write files. Add --out DIR.")
    loaded = common.load_scenario(scenario, trace, settings, seed, out)

    from simulator import simulation
    from simulator.ranges import add_range
    from simulator.report.output import check_run_folder, save
    from simulator.report.run.findings import example, range_sentence, ranked_causes
    from simulator.report.run.sections import describe
    from simulator.results.folder import locked

    if out:
        extras = {"tokens.csv": tokens, "report.html": not no_report, "timeline.json": timeline}
        check_run_folder(out, loaded, [name for name, wanted in extras.items() if wanted])
    run = partial(
        simulation.run, policy=policy, router=router, channel=channel, cell_scheduler=cell_scheduler,
        cost_model=cost_model,
                controller=controller,
    )  # fmt: skip
    with locked(out):
        with common.progress_bar("Requests") as progress:
            result = run(loaded, tokens=tokens, progress=progress)
        try:  # the main result is shown first, and is saved whatever becomes of the range
            if not as_json:
                print(describe(result), end="\n\n", flush=True)
            if common.wants_range(with_range, loaded, as_json or no_report or bool(cost_model)):
                known = len(result.summary["notes"])
                with common.progress_bar("The range") as progress:
                    add_range(result, loaded, partial(run, progress=progress))
                for text in filter(None, [range_sentence(result.summary), *result.summary["notes"][known:]]):
                    print(f"{text}\n\n" * (not as_json), end="")
        finally:
            if out:
                save(result, out, report=not no_report, timeline=timeline, pdf=pdf)
    if timeline:
        note_timeline_limit(result)
    if as_json:
        common.print_json(result.summary)
        return
    if not out:
        print("Add --out DIR for the tables and the report.")
        return
    print(f"Results are in {out}" + f"; open {out / 'report.html'}" * (not no_report))
    if cause := next(iter(ranked_causes(result.summary)), None):
        print(f"For the story of a miss: balance-sim explain {quote(str(out))} {example(result, cause)}")
