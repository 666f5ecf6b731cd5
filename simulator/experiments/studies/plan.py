"""The cheapest fleet in which every class meets a target."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import pandas as pd

from simulator.errors import InputError
from simulator.experiments.runner import Progress, check_count
from simulator.experiments.studies.campaign import Findings, Folder, campaign
from simulator.experiments.studies.grid import Grid, ScenarioSource, Vary, checked_values
from simulator.experiments.studies.loads import check_target, find_loads
from simulator.experiments.studies.planning.market import DRAFTING, CardPrices, Change, Stock, find_posts
from simulator.experiments.studies.planning.sizing import Attempt, Sizing
from simulator.experiments.studies.record import Replication, description, seed_span
from simulator.experiments.studies.trials import CHOOSING_SEEDS, Trials
from simulator.policies.registry import POLICIES
from simulator.report.events import origin_text
from simulator.report.words import percent
from simulator.results.folder import PLAN
from simulator.scenario.loading import load
from simulator.scenario.models import ModelNames, as_list
from simulator.scenario.origin import typed
from simulator.scenario.schema import Scenario
from simulator.scenario.vllm.write import serve_line

if TYPE_CHECKING:
    from simulator.report.figures import Plot

_MOST_POINTS, _MOST_SEEDS = 32, 100
_SEARCHED = "gpu", "gpus", "replicas", "price_per_hour"


class FleetPlan(Findings):
    """What `plan` returns. `best` is the winner or None, `others` lost, and `table` is plans.csv."""

    def __init__(self, runs: Sequence[Replication], summary: dict[str, Any], reused: int) -> None:
        super().__init__(runs, reused)
        self.summary, self._tables = summary, {"plans": "table"}
        self.best, self.others = summary["best"], summary["others"]

    @cached_property
    def table(self) -> pd.DataFrame:
        columns = "fleet", "cards", "cost_per_hour", "meets_target", "worst_class", "why", "flags"
        shares = "on_time_share", "on_time_share_low", "on_time_share_high", "worst_class_on_time_share"
        rows = [
            [*map(each.get, columns), *each["on_time_share"].values(), each["by_class"][each["worst_class"]]["mean"]]
            for each in filter(None, [self.best, *self.others])
        ]
        return pd.DataFrame(rows, columns=[*columns, *shares])

    def plot_costs(self, **look: Any) -> "Plot":
        """Each fleet's cost against the share on time in its worst class. `look` is as for `Study.plot_curves`."""
        from simulator.report.study.search_plots import plot_costs

        return plot_costs(self.summary, **look)


def plan(
    scenario: ScenarioSource, on_time: float = 0.95, *, gpus: Iterable[str] | None = None,
    prices: Mapping[str, float] | None = None, policy: Any = None, vary: Vary | None = None, seeds: int = 5,
    router: Any = None, jobs: int | None = None, scheduler: str | None = None, out: Folder = None, report: bool = True,
    progress: Progress | None = None, **plugins: Any,
) -> FleetPlan:  # fmt: skip
    """Finds the cheapest fleet of `gpus` in which the share `on_time` of each class is on time.

    `prices` are by card, for an hour. Without any, here or in the scenario, it counts cards. It also tries each
    combination of the values in `vary`, such as precisions. The winner must hold on `seeds` seeds that did not choose
    it, or twice as many if it is close. The other arguments are those of `compare`.
    """
    target, seeds = check_target(on_time), check_count("--seeds", seeds, _MOST_SEEDS, least=2)
    if plugins.get("controller") not in (None, "none"):
        raise InputError("controller: a plan is of a fixed fleet. Plan without one, and then run its winner with it.")
    points, loaded = _points(vary or {}), load(scenario)
    given = ({"policy": policy} if isinstance(policy, str) and policy in POLICIES else {}) | _prepared(loaded)
    policies = None if policy is None else [policy]
    grid = Grid(scenario, None, policies, CHOOSING_SEEDS + seeds, None, given, must_fit=False, router=router, **plugins)
    variants = [find_loads(grid, load(grid.scenario, point)) for point in points]
    offers = [CardPrices(find_posts(loads.scenario), gpus, prices) for loads in variants]
    with campaign(PLAN, grid, jobs, scheduler, out, progress) as study:
        trials = Trials(study)
        sizings = [Sizing(trials, *each, target, seeds) for each in zip(points, variants, offers, strict=True)]
        answer = _answer(trials, sizings, given, target)
        runs = list({run.spec.key(): run for run in study.runs}.values())
        found = FleetPlan(runs, _described(grid, runs, answer), study.runner.reused)
        study.save(found, report)
    return found


def _points(vary: Vary) -> list[Change]:
    values = {key: checked_values(key, given) for key, given in vary.items()}
    for key in values:
        if key.rpartition(".")[2] in _SEARCHED:
            raise InputError(f"--vary {key}: plan sets that key itself. Use --gpus and --price, or vary another.")
    if (size := prod(map(len, values.values()))) > _MOST_POINTS:
        raise InputError(f"--vary: that is {size:,} searches, and the limit is {_MOST_POINTS}. Give fewer values.")
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def _prepared(scenario: Scenario) -> Change:
    """A plan is of a fixed fleet, with a server for each model that the classes need."""
    change: Change = {} if scenario.control.controller == "none" else {"control.controller": "none"}
    known, network = ModelNames(scenario), scenario.network
    asked = [as_list(kind.model) for kind in scenario.workload.classes]
    lacking = [texts[0] for texts in asked if texts and not set(known.held) & {*known.names(texts, "workload.classes")}]
    if lacking and not (network.servers or network.server_changes or network.server_count):
        draft = {"draft": "none"} if str(scenario.server.draft).lower() == "none" else {}
        added = {known.name(text, ""): {"model": text} | draft for text in lacking}
        change["network.servers"] = [{"name": known.held[0]}, *({"name": name} | keys for name, keys in added.items())]
    return change


def _answer(trials: Trials, sizings: Sequence[Sizing], given: Change, target: float) -> dict[str, Any]:
    winners = [(sizing, attempt) for sizing in sizings if (attempt := sizing.cheapest())]
    best, won, winner = None, None, min(winners, key=lambda each: each[0].cost(each[1]), default=None)
    if winner:
        sizing, first = winner
        sizing.try_rivals(first)
        won, slow = sizing.with_slow_cards(first)
        best = _entry(trials, sizing, won, given) | {
            "spare_load": round(sizing.spare_load(won) - 1, 9),
            "slowdown": max(stock.slow_end for stock in won.stocks if stock.replicas),
            "with_slow_cards": slow and _entry(trials, sizing, slow, given),
        }
    tried = {  # of one fleet's tunings, the one that did best
        (sizing, attempt.fleets): (sizing, attempt)
        for sizing in sizings
        for attempt in sorted(sizing.attempts.values(), key=lambda each: (each.met, each.fresh, _worst_share(each)))
    }
    if winner and won:
        del tried[winner[0], won.fleets]
        others = sorted(tried.values(), key=lambda each: abs(each[0].cost(each[1]) - winner[0].cost(won)))
    else:
        others = sorted(tried.values(), key=lambda each: -_worst_share(each[1]))
    reasons = (each for sizing in sizings for search in sizing.searches for each in search.options.ruled_out())
    return {
        "on_time": target,
        "priced": sizings[0].prices.known,
        "gpus": sizings[0].prices.cards,
        "best": best,
        "others": [_entry(trials, *each, given) | {"why": _why_not(each[1])} for each in others],
        "ruled_out": [{"server": str(kind), "model": model, "why": why} for kind, model, why in dict.fromkeys(reasons)],
        "unserved": [] if winner else sorted({model for sizing in sizings for model in sizing.unserved}),
        "_winner": won and won.evidence.runs,
    }


def _entry(trials: Trials, sizing: Sizing, attempt: Attempt, given: Change) -> dict[str, Any]:
    """A fleet as the summary has it."""
    change, evidence = given | attempt.change, attempt.evidence
    stocks, policy = [stock for stock in attempt.stocks if stock.replicas], attempt.change.get("policy", trials.policy)
    servers = [_server(stock, policy) for stock in stocks]
    names = [f"{each['name']}: " * (len(attempt.stocks) > 1) for each in servers]
    return {
        "fleet": "; ".join(f"{name}{_stock_text(stock)}" for name, stock in zip(names, stocks, strict=True))
        + "".join(f"; {typed(key, value)}" for key, value in sizing.given.items()),
        "set": change,
        "flags": origin_text("", [typed(key, value) for key, value in change.items()]),
        "cards": sum(stock.replicas * stock.kind.gpus for stock in stocks),
        "cost_per_hour": round(sizing.cost(attempt), 9) if sizing.prices.known else None,
        "meets_target": attempt.met,
        "on_time_share": evidence.on_time_share,
        "by_class": evidence.classes,
        "worst_class": evidence.worst_class,
        "main_cause": evidence.main_cause,
        "seeds": [run.spec.seed for run in evidence.runs],
        "policy": policy,
        "servers": servers,
        "commands": [server["command"] for server in servers if server["command"]],
    }


def _stock_text(stock: Stock) -> str:
    _, (gpu, gpus), replicas, _ = stock
    return f"{replicas} x " + (f"({gpus} x {gpu})" if gpus > 1 else gpu)


def _server(stock: Stock, policy: str | None) -> dict[str, Any]:
    post, kind, replicas, tuning = stock
    drafts = (
        bool(tuning.draft) if policy in DRAFTING else bool(policy and getattr(POLICIES[policy], "needs_draft", False))
    )
    command, notes = serve_line(post.with_keys(kind, tuning), drafts)
    facts = {"name": post.name, "model": post.model, **kind._asdict(), "replicas": replicas}
    return facts | {"command": command, "notes": notes}


def _worst_share(attempt: Attempt) -> float:
    return attempt.evidence.classes[attempt.evidence.worst_class]["mean"]


def _why_not(attempt: Attempt) -> str:
    evidence = attempt.evidence
    if attempt.met:
        return "it meets the target, and costs no less"
    if evidence.meets():
        return "its backlog keeps growing"
    where = " on fresh seeds" * attempt.fresh
    return (
        f"{evidence.worst_class} had {percent(_worst_share(attempt))} on time{where}, mainly for {evidence.main_cause}"
    )


def _described(grid: Grid, runs: Sequence[Replication], answer: dict[str, Any]) -> dict[str, Any]:
    """What is assumed, and the runs' own remarks, are of the winner."""
    own = [run._replace(settings={}) for run in answer.pop("_winner") or runs[:1]]
    summary = description("plan", grid, own) | {"runs": len(runs), "too_small": []}
    chosen_by = seed_span(grid.seeds[:CHOOSING_SEEDS])
    confirmed = f", and {seed_span(answer['best']['seeds'])} to confirm" if answer["best"] else ""
    assumed = (own[0].output.assumed if own else {}) | {"seeds": f"{chosen_by} to choose{confirmed}"}
    summary["assumed"] = {"policy": next(iter(grid.schemes))} | {k: str(v) for k, v in assumed.items() if k != "seed"}
    return summary | answer
