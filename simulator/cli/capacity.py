"""`balance-sim capacity`."""

from typing import Annotated

import typer

from simulator.cli import common, studying


@common.app.command()
def capacity(
    scenario: common.ScenarioArgument = None,
    on_time: Annotated[float, typer.Option(metavar="SHARE", help="The share that must be on time.")] = 0.95,
    window: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="It must be so in the worst window of this length.")
    ] = None,
    recover_within: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The time to recover after the events. By default half of what is left."),
    ] = None,
    no_recovery: Annotated[bool, typer.Option("--no-recovery", help="Skip the load recovered from.")] = False,
    with_range: common.RangeOption = None,
    vary: studying.VaryOption = None,
    policies: studying.PoliciesOption = None,
    seeds: studying.SeedsOption = 5,
    trace: common.TraceOption = None,
    seed: common.SeedOption = None,
    settings: common.SetOption = None,
    router: common.RouterOption = None,
    channel: common.ChannelOption = None,
    cell_scheduler: common.CellSchedulerOption = None,
    cost_model: common.CostModelOption = None,
    controller: common.ControllerOption = None,
    routers: studying.RoutersOption = None,
    jobs: studying.JobsOption = None,
    scheduler: studying.SchedulerOption = None,
    out: common.OutOption = None,
    no_report: studying.NoReportOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Find the highest arrival rate that keeps a share of requests on time."""
    values, names = studying.parse_vary(vary), studying.parse_names(policies)
    loaded = common.load_scenario(scenario, trace, settings, seed, out)

    from simulator.experiments.studies.capacity import capacity as search

    with studying.running("Runs so far", out) as progress:
        found = search(
            loaded, on_time, window_s=window, vary=values, policies=names, seeds=seeds, router=router,
            jobs=jobs, scheduler=scheduler, out=out, report=not no_report, progress=progress,
            routers=studying.parse_names(routers, "--routers"),
            recovery=not no_recovery, recover_within_s=recover_within,
            with_range=common.wants_range(with_range, loaded, as_json or no_report or bool(cost_model)),
            channel=channel, cell_scheduler=cell_scheduler, cost_model=cost_model,
            controller=controller,
        )  # fmt: skip
    studying.finish(found, found.summary if as_json else None, out)
