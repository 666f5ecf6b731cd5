"""`balance-sim sweep`."""

from simulator.cli import common, studying


@common.app.command()
def sweep(
    scenario: common.ScenarioArgument = None,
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
    across: studying.AcrossOption = None,
    metric: studying.MetricOption = None,
    jobs: studying.JobsOption = None,
    scheduler: studying.SchedulerOption = None,
    out: common.OutOption = None,
    keep_requests: studying.KeepOption = False,
    no_report: studying.NoReportOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Compare policies over a grid of settings. With --out, a stopped sweep resumes."""
    values, names = studying.parse_vary(vary), studying.parse_names(policies)
    loaded = common.load_scenario(scenario, trace, settings, seed, out)

    from simulator.experiments.studies import sweep as studies

    with studying.running("Runs", out) as progress:
        study = studies.sweep(
            loaded, values, names, seeds=seeds, router=router, metric=metric, jobs=jobs, scheduler=scheduler,
            out=out, keep_requests=keep_requests, report=not no_report, progress=progress,
            routers=studying.parse_names(routers, "--routers"), across=across,
            channel=channel, cell_scheduler=cell_scheduler, cost_model=cost_model,
            controller=controller,
        )  # fmt: skip
    studying.finish(study, study.summary if as_json else None, out)
