"""`balance-sim advise`."""

from typing import Annotated

import typer

from simulator.cli import common, studying


@common.app.command()
def advise(
    scenario: common.ScenarioArgument = None,
    policy: common.PolicyOption = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="How many measure each remedy. By default 4 to 10.")
    ] = None,
    least_gain: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of requests that a remedy must gain.")
    ] = 0.01,
    gpus: studying.GpusOption = None,
    prices: studying.PriceOption = None,
    trace: common.TraceOption = None,
    seed: common.SeedOption = None,
    settings: common.SetOption = None,
    router: common.RouterOption = None,
    channel: common.ChannelOption = None,
    cell_scheduler: common.CellSchedulerOption = None,
    cost_model: common.CostModelOption = None,
    controller: common.ControllerOption = None,
    jobs: studying.JobsOption = None,
    scheduler: studying.SchedulerOption = None,
    out: common.OutOption = None,
    no_report: studying.NoReportOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Try changes that might fix the misses, and rank them by what they gain."""
    cards, priced = studying.parse_names(gpus, "--gpus"), studying.parse_prices(prices)
    loaded = common.load_scenario(scenario, trace, settings, seed, out)

    from simulator.experiments.studies.advise import advise as search

    with studying.running("Runs so far", out) as progress:
        advice = search(
            loaded, policy, seeds=seeds, least_gain=least_gain, router=router, jobs=jobs, scheduler=scheduler,
            out=out, report=not no_report, progress=progress,
            channel=channel, cell_scheduler=cell_scheduler, cost_model=cost_model,
            controller=controller, gpus=cards, prices=priced,
        )  # fmt: skip
    studying.finish(advice, advice.summary if as_json else None, out)
