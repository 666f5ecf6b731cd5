"""What would fix the misses: the same requests and channels again, with one thing changed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simulator.errors import InputError
from simulator.experiments.runner import Progress, check_count
from simulator.experiments.studies import remedies as choosing
from simulator.experiments.studies.campaign import Campaign, Findings, Folder, campaign
from simulator.experiments.studies.grid import MAX_SEEDS, Grid, ScenarioSource
from simulator.experiments.studies.loads import find_loads, require_deadlines
from simulator.experiments.studies.over_time import miss_curve
from simulator.experiments.studies.planning.market import CardPrices, find_posts
from simulator.experiments.studies.planning.sizing import Sizing
from simulator.experiments.studies.record import Replication, description, failed_runs, metric, seed_span
from simulator.experiments.studies.remedies import SHARE, Prospect, is_clear, paired
from simulator.experiments.studies.tally import Tally
from simulator.experiments.studies.trials import CHOOSING_SEEDS, Trials
from simulator.policies.registry import POLICIES
from simulator.report.events import origin_text
from simulator.report.levers import AT_THE_SERVER, Diagnosis, Lever, find_levers, needs_scheduler
from simulator.report.study.advice import short_name
from simulator.report.study.words import ENDS
from simulator.report.words import percent
from simulator.results.folder import ADVICE
from simulator.scenario.origin import typed

if TYPE_CHECKING:
    from simulator.report.figures import Plot

_FEWEST_SEEDS, _MOST_SEEDS = 4, 10  # that measure, by default
_AMPLE_REQUESTS = 6000  # over all of them


class Advice(Findings):
    """What `advise` returns. `remedies` lists those that help, best first, and `table` is remedies.csv."""

    def __init__(self, runs: Sequence[Replication], summary: dict[str, Any], reused: int) -> None:
        super().__init__(runs, reused)
        self.summary, self.remedies, self._tables = summary, summary["remedies"], {"remedies": "table"}

    @cached_property
    def table(self) -> pd.DataFrame:
        later = ["needs_scheduler", "cards", "cost_per_hour"]
        rows = [
            (
                *(each["name"], each["flags"], each["needs_hardware"], *each["gain"].values(), each["on_time_share"]),
                "; ".join(loser["who"] for loser in each["losers"]),
                *(each[name] for name in later),
            )
            for each in self.remedies
        ]
        columns = ["remedy", "flags", "needs_hardware", "gain", "gain_low", "gain_high", "on_time_share", "losers"]
        return pd.DataFrame(rows, columns=columns + later)

    def plot_gains(self, **look: Any) -> "Plot":
        """Each remedy's gain, with its 95% interval. `look` is as for `Study.plot_curves`."""
        from simulator.report.study.search_plots import plot_gains

        return plot_gains(self.summary, **look)

    def plot_misses(self, **look: Any) -> "Plot":
        """The misses over time, as the scenario stands and with each remedy."""
        from simulator.report.study.plots import plot_misses

        return plot_misses(self.summary, **look)


def advise(
    scenario: ScenarioSource, policy: Any = None, *, seeds: int | None = None, least_gain: float = 0.01,
    gpus: Iterable[str] | None = None, prices: Mapping[str, float] | None = None,
    router: Any = None, jobs: int | None = None, scheduler: str | None = None, out: Folder = None, report: bool = True,
    progress: Progress | None = None, **plugins: Any,
) -> Advice:  # fmt: skip
    """Finds the changes that put more requests on time, and measures each on `seeds` seeds that did not choose it.

    By default that is 4 seeds, or up to 10 if a run is short. A remedy must gain at least the share `least_gain` of the
    requests. With `gpus` or `prices`, as for `plan`, it also tries the cheapest fleet of those cards.
    The other arguments are those of `compare`.
    """
    seeds = None if seeds is None else check_count("--seeds", seeds, MAX_SEEDS - CHOOSING_SEEDS, least=2)
    if not isinstance(least_gain, Real) or not 0 < least_gain < 1:
        raise InputError(f"--least-gain is a share between 0 and 1, such as 0.01 for one point, not {least_gain!r}")
    changes = {"policy": policy} if isinstance(policy, str) and policy in POLICIES else {}
    policies, every_seed = None if policy is None else [policy], CHOOSING_SEEDS + (seeds or _MOST_SEEDS)
    grid = Grid(scenario, None, policies, every_seed, changes=changes, router=router, **plugins)
    require_deadlines(grid.cases[0].scenario, grid.sample_requests(grid.cases[0].scenario), "nothing to advise on")
    offer = CardPrices(find_posts(grid.cases[0].scenario), gpus, prices) if gpus or prices else None
    with campaign(ADVICE, grid, jobs, scheduler, out, progress) as study:
        advice = _search(study, least_gain, seeds, offer)
        study.save(advice, report)
    return advice


def _search(study: Campaign, least_gain: float, seeds: int | None, offer: CardPrices | None) -> Advice:
    grid, trials = study.grid, Trials(study)
    first = choosing.choosing_runs(trials, grid.seeds[0])
    _require_results(first)
    seeds = seeds or max(round(_AMPLE_REQUESTS / metric(first, "requests").mean()), _FEWEST_SEEDS)
    measuring, [scheme] = grid.seeds[CHOOSING_SEEDS:][:seeds], grid.schemes.values()
    diagnosis = choosing.diagnose(first, static="sharing" in first[0].output.assumed)
    levers = find_levers(trials.scenario, trials.policy, "router" in grid.plugins | scheme.plugins, diagnosis)
    share = float(metric(first, SHARE).mean())
    if (wrong := 1 - share >= least_gain) and offer and diagnosis.has(*AT_THE_SERVER, "infeasible"):
        elsewhere = sum(diagnosis.causes[cause] for cause in ("radio", "network", "outage"))
        target = max(1 - least_gain - 2 * elsewhere * (1 - share), share)
        levers = [each for each in levers if each.name != "More compute"] + _fleet_lever(trials, offer, target)
    screening = choosing.Screening(trials, first, least_gain)
    candidates = screening.best_options(choosing.by_readiness(levers if wrong else []))
    shortlist = screening.shortlist(candidates, diagnosis.leading)
    if together := screening.combination(shortlist):
        candidates, shortlist = [together, *candidates], [together, *shortlist]
    base, *cases = trials.run([{}, *(each.change for each in shortlist)], measuring, "measuring")
    _require_results(base)
    for candidate, runs in zip(shortlist, cases, strict=True):
        candidate.runs = runs

    verdicts = [_verdict(candidate, base, least_gain) for candidate in candidates]
    passed_over = [(each, "another setting was chosen") for each in screening.passed_over]
    helpful = [each for each, verdict in zip(candidates, verdicts, strict=True) if not verdict]
    remedies = choosing.ranked([_remedy(each, base, diagnosis) | _bill(trials, each.change, offer) for each in helpful])
    curves = {"as it is": miss_curve(base)} | {
        short_name(place, remedy): miss_curve(next(each.runs for each in helpful if each.change == remedy["set"]))
        for place, remedy in enumerate(remedies, 1)
    }
    # The words are of the scenario as it stands, and the failures of all that was tried.
    as_it_is = [run._replace(settings={}) for run in (*first, *base)]
    every_run = list({(run.settings["change"], run.spec.seed): run for run in study.runs}.values())
    every = description("advise", grid, every_run)
    summary = description("advise", grid, as_it_is) | {name: every[name] for name in ("runs", "failures")}
    chosen_by = [run.spec.seed for run in first]
    summary["assumed"]["seeds"] = f"{seed_span(chosen_by)} to choose, and {seed_span(measuring)} to measure"
    figures = Tally.of([run.output for run in base], [""], len(base)).figures(0, 0, SHARE)
    summary |= {
        "remedies": remedies,
        **_bill(trials, {}, offer),
        "on_time_share": {end: figures["mean"] if figures[end] is None else figures[end] for end in ENDS},
        "causes": {cause: share for cause, share in diagnosis.causes.items() if share},
        "leading_cause": diagnosis.leading if wrong else None,
        "least_gain": least_gain,
        "attempts_on_time_share": float(metric(base, "on_time_share").mean()),
        "retries": bool((metric(base, "tasks.attempts_per_task") > 1).any()),
        "seeds": list(measuring),
        "choosing_seeds": chosen_by,
        "rejected": [
            _identity(each) | {"screened_gain": each.screened, "why": verdict}
            for each, verdict in (*zip(candidates, verdicts, strict=True), *passed_over)
            if verdict
        ],
        "policies": list(curves),
        "over_time": [{"settings": {}, "policies": curves}],
    }
    return Advice(every_run, summary, study.runner.reused)


def _fleet_lever(trials: Trials, offer: CardPrices, target: float) -> list[Lever]:
    """What `plan` would choose. The seeds that measure remedies are its test."""
    sizing = Sizing(trials, {}, find_loads(trials.grid, trials.scenario), offer, target, seeds=0)
    change, name = sizing.likeliest(), f"The cheapest fleet for {percent(target)} of each class"
    return [Lever(name, ("compute", "memory", "infeasible"), [change], hardware=True)] if change else []


def _bill(trials: Trials, change: dict[str, Any], offer: CardPrices | None) -> dict[str, Any]:
    """The cards that stand there at the start with that change, and their cost if each has a price."""
    posts = [post for post in find_posts(trials.case(change).scenario) if post.settings.replicas]
    cards = [post.settings.replicas * post.settings.gpus for post in posts]
    prices = [offer.of(post, post.own.gpu) if offer else post.settings.price_per_hour for post in posts]
    costs = [count * price for count, price in zip(cards, prices, strict=True) if price is not None]
    return {"cards": sum(cards), "cost_per_hour": round(sum(costs), 9) if len(costs) == len(posts) else None}


def _require_results(runs: Sequence[Replication]) -> None:
    for run in failed_runs(runs):
        detail = f"\n{run.output.traceback}" if run.output.traceback else ""
        raise InputError(f"the scenario fails as it stands, with seed {run.spec.seed}: {run.output.error}{detail}")
    if np.isnan(metric(runs, SHARE)).any():
        raise InputError("a run has no request to judge. Lengthen the scenario, or shorten analysis.warmup_s.")


def _identity(candidate: Prospect) -> dict[str, Any]:
    first, *others = (lever.name for lever in candidate.levers)
    return {
        "name": " + ".join([first, *(name[0].lower() + name[1:] for name in others)]),
        "set": candidate.change,
        "flags": origin_text("", [typed(key, value) for key, value in candidate.change.items()]),
        "needs_hardware": any(lever.hardware for lever in candidate.levers),
        "needs_scheduler": needs_scheduler(candidate.change),
    }


def _verdict(candidate: Prospect, base: Sequence[Replication], least_gain: float) -> str:
    """Why it is no remedy, or nothing if it is one."""
    if not candidate.runs:
        return "others gained more" if candidate.screened >= least_gain else "no gain"
    if failed_runs(candidate.runs):
        return "a run failed"
    if not is_clear(candidate.runs, base, least_gain):
        return "not clear on other seeds"
    beats_parts = all(is_clear(candidate.runs, part.runs, least_gain) for part in candidate.parts)
    return "" if beats_parts else "no better than a part"


def _remedy(candidate: Prospect, base: Sequence[Replication], diagnosis: Diagnosis) -> dict[str, Any]:
    runs, levers = candidate.runs, candidate.levers
    caveats = [lever.caveat for lever in levers if lever.caveat]
    if runs[0].output.assumed["gpu"] != base[0].output.assumed["gpu"]:
        caveats.append(f"On {runs[0].output.assumed['gpu']}.")
    return _identity(candidate) | {
        "gain": dict(zip(ENDS, np.clip(paired(runs, base), -1, 1).tolist(), strict=True)),
        "on_time_share": float(metric(runs, SHARE).mean()),
        "for_leading_cause": any(diagnosis.leading in lever.cures for lever in levers),
        "losers": _losers(runs, base),
        "caveats": caveats + [text for text in runs[0].output.warnings if not base[0].output.warnings],
    }


def _losers(runs: Sequence[Replication], base: Sequence[Replication]) -> list[dict[str, Any]]:
    """Those who are clearly worse off. Their shares are compared seed by seed, as the gain is."""
    groups = {"tasks.answered_share": "those who would take a late answer"}
    for name in base[0].output.metrics:
        table, _, group = name.removesuffix(".on_time_share").partition(".")
        if name.endswith(".on_time_share") and table == "by_class":
            groups[name] = f"class {group}"
        elif name.endswith(".on_time_share") and table == "by_size":
            side, _, end = group.partition("_tokens.")
            groups[name] = f"the quarter with the {end} {side}s"
    changes = {name: paired(runs, base, name) for name in groups}
    return [
        {"who": groups[name], "metric": name, "change": dict(zip(ENDS, change, strict=True))}
        for name, change in changes.items()
        if change[2] < 0 and change[0] <= -0.005
    ]
