"""`balance-sim plan`."""

from typing import Annotated

import typer

from simulator.cli import common, studying


@common.app.command()
def plan(
    scenario: common.ScenarioArgument = None,
    on_time: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of each class that must be on time.")
    ] = 0.95,
    gpus: studying.GpusOption = None,
    prices: studying.PriceOption = None,
    policy: common.PolicyOption = None,
    vary: studying.VaryOption = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many fresh seeds confirm the winner. Twice as many do if it is close.")
    ] = 5,
    trace: common.TraceOption = None,
    seed: common.SeedOption = None,
    settings: common.SetOption = None,
    router: common.RouterOption = None,
    channel: common.ChannelOption = None,
    cell_scheduler: common.CellSchedulerOption = None,
    cost_model: common.CostModelOption = None,
    jobs: studying.JobsOption = None,
    scheduler: studying.SchedulerOption = None,
    out: common.OutOption = None,
    no_report: studying.NoReportOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Find the cheapest fleet that meets a target, and its vllm serve lines."""
    cards, priced, values = (
        studying.parse_names(gpus, "--gpus"),
        studying.parse_prices(prices),
        studying.parse_vary(vary),
    )
    loaded = common.load_scenario(scenario, trace, settings, seed, out)

    from simulator.experiments.studies.plan import plan as search

    with studying.running("Runs so far", out) as progress:
        found = search(
            loaded, on_time, gpus=cards, prices=priced, policy=policy, vary=values, seeds=seeds, router=router,
            jobs=jobs, scheduler=scheduler, out=out, report=not no_report, progress=progress,
            channel=channel, cell_scheduler=cell_scheduler, cost_model=cost_model,
        )  # fmt: skip
    studying.finish(found, found.summary if as_json else None, out)
