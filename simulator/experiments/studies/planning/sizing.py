"""Sizes one scenario's fleet: runs its groups' searches side by side, and tests what they find."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from math import ceil, log2
from typing import Any

from simulator.errors import InputError
from simulator.experiments.studies.crossing import STEPS_TO_DOUBLE
from simulator.experiments.studies.grid import Case
from simulator.experiments.studies.loads import Loads
from simulator.experiments.studies.planning.demand import find_groups
from simulator.experiments.studies.planning.judging import Evidence
from simulator.experiments.studies.planning.market import CardPrices, Change, EngineTuning, Stock, as_change, find_posts
from simulator.experiments.studies.planning.options import Fleet, Options
from simulator.experiments.studies.planning.search import Asking, FleetSearch, PoolChoice, TrialVerdict
from simulator.experiments.studies.record import failed_runs
from simulator.experiments.studies.search import LoadRuns
from simulator.experiments.studies.trials import CHOOSING_SEEDS, Trials

_NEAR_THEIR_CELLS = "nearest", "round-robin"  # routers that take no notice of what a server can carry
_SPARE = 1.05, 1.1, 1.25, 1.5, 2, 3, 4  # times the load
_LONG_SEEDS = _MOST_RIVALS = 2


@dataclass
class Attempt:
    """A whole fleet, and what its runs showed."""

    choices: tuple[PoolChoice, ...]
    stocks: list[Stock]
    change: Change
    evidence: Evidence
    behind: bool  # it did not keep up with a steady load
    fresh: bool = False  # the evidence is from seeds that had no say in choosing it

    @property
    def fleets(self) -> tuple[Fleet, ...]:
        return tuple(choice.fleet for choice in self.choices)

    @property
    def met(self) -> bool:
        return self.evidence.meets() and not self.behind


class Sizing:
    """`given` is the change that all its fleets have in common."""

    def __init__(
        self, trials: Trials, given: Change, loads: Loads, prices: CardPrices, target: float, seeds: int
    ) -> None:
        self._trials, self.given, self._loads, self.prices, self._target = trials, given, loads, prices, target
        scenario, plugins, self._seeds = loads.scenario, trials.grid.plugins, seeds
        self._posts, self._fresh = find_posts(scenario), count(scenario.seed + CHOOSING_SEEDS)
        classes = scenario.workload.classes
        stated = any(kind.stated("acceptance") or kind.acceptance_by_position for kind in classes)
        pooled = "router" in plugins or scenario.network.routing not in _NEAR_THEIR_CELLS
        trusted = "cost_model" not in plugins and all(kind.device in (None, "none") for kind in classes)
        self._steady = loads.is_steady
        self.searches = []
        for group in find_groups(scenario, plugins.get("requests"), {post.model for post in self._posts}, self._steady):
            posts = [post for post in self._posts if post.model in group.models]
            own = stated or any(len(set(group.requests.acceptance[rows])) > 1 for rows in group.classes.values())
            self.searches.append(
                FleetSearch(Options(group, posts, prices, target, trials.policy, own, pooled, trusted))
            )
        self.attempts: dict[tuple[PoolChoice, ...], Attempt] = {}
        self.unserved: set[str] = set()  # the models for which no fleet was found

    def cost(self, attempt: Attempt) -> float:
        return sum(self.prices.cost(post, kind) * replicas for post, kind, replicas, _ in attempt.stocks if replicas)

    def cheapest(self) -> Attempt | None:
        """The cheapest fleet that also meets the target on fresh seeds."""
        while choices := self._search(self.searches, [None] * len(self.searches), slow=False):
            attempt = self.attempts[choices] = self._confirm(choices)
            if attempt.met:
                return attempt
            for search, choice in zip(self.searches, choices, strict=True):
                if not (verdict := self._verdict(attempt, search)).met:
                    search.verdicts[choice] = verdict
            if all(search.verdicts[choice].met for search, choice in zip(self.searches, choices, strict=True)):
                return None  # a class that no search knew of missed
        return None

    def try_rivals(self, best: Attempt) -> None:
        """So that the answer says what another card would cost. It stops at the first that meets the target."""
        rivals = [
            (*best.choices[:place], choice, *best.choices[place + 1 :])
            for place, search in enumerate(self.searches)
            for choice in search.rivals()
        ]
        rivals.sort(
            key=lambda choices: sum(s.options.cost(c.fleet) for s, c in zip(self.searches, choices, strict=True))
        )
        for choices in rivals[:_MOST_RIVALS]:
            if self.attempts.setdefault(choices, self._screen(choices, self.searches, slow=False)).met:
                return

    def likeliest(self) -> Change | None:
        """The cheapest on the seeds that choose."""
        choices = self._search(self.searches, [None] * len(self.searches), slow=False)
        return self._change(list(self._stocks(choices))) if choices else None

    def with_slow_cards(self, best: Attempt) -> tuple[Attempt, Attempt | None]:
        """The winner, and the cheapest fleet with every server at the slow end of its range.

        If that is another fleet and costs no more, it is the better buy, and so wins.
        """
        searches = [search.with_slower_cards() for search in self.searches]
        if not (choices := self._search(searches, best.choices, slow=True)):
            return best, None
        slow = self._screen(choices, self.searches, slow=True)
        if slow.fleets != best.fleets and self.cost(slow) <= self.cost(best) * (1 + 1e-9):
            other = self.attempts[choices] = self._confirm(choices)
            best = other if other.met else best
        return best, slow

    def spare_load(self, best: Attempt) -> float:
        """The most that the load can be multiplied by, of a few steps."""
        case, steps, borne = self._trials.case(best.change), list(_SPARE), 1.0
        while steps:
            middle = len(steps) // 2
            step = min(ceil(STEPS_TO_DOUBLE * log2(steps[middle])), self._loads.highest)
            loads = replace(self._loads, scenario=case.scenario)
            times = loads.multiple(step) / loads.multiple(0)
            settings = case.settings | {"stage": f"{times:.3g} times the load"}
            heavier = replace(case, settings=settings, scenario=loads.at(step), speed=loads.multiple(step))
            evidence = self._choosing(heavier, [None])
            if evidence.meets() and not (self._steady and evidence.falls_behind):
                borne, steps = max(min(times, steps[middle]), borne), steps[middle + 1 :]
            else:
                steps = steps[:middle]
        return borne

    def _search(
        self, searches: Sequence[FleetSearch], firsts: Sequence[PoolChoice | None], slow: bool
    ) -> tuple[PoolChoice, ...] | None:
        """Groups share no server, so one run tries a fleet for each."""
        askings: dict[FleetSearch, Asking] = {
            each: each.ask(first) for each, first in zip(searches, firsts, strict=True)
        }
        asked: dict[FleetSearch, PoolChoice] = {}
        verdicts: dict[FleetSearch, Any] = dict.fromkeys(searches)
        while True:
            asked.clear()
            for search, verdict in verdicts.items():
                with suppress(StopIteration):
                    asked[search] = askings[search].send(verdict)
            choices = tuple(choice for search in searches if (choice := asked.get(search) or search.best))
            if lost := [search for search in searches if search not in asked and not search.best]:
                self.unserved = {model for search in lost for model in search.options.group.models}
                return None
            if not asked:
                return choices
            attempt = self._screen(choices, list(asked), slow)
            self.attempts |= {} if slow else {choices: attempt}
            verdicts = {search: self._verdict(attempt, search) for search in asked}

    def _verdict(self, attempt: Attempt, search: FleetSearch) -> TrialVerdict:
        """A backlog is put down to the group with the least headroom."""
        options = [each.options for each in self.searches]
        outlooks = [own.outlook(*choice) for own, choice in zip(options, attempt.choices, strict=True)]
        tightest = min(range(len(options)), key=lambda at: outlook.headroom if (outlook := outlooks[at]) else 0)
        return attempt.evidence.verdict(search.options.group, attempt.behind and options[tightest] is search.options)

    def _screen(self, choices: tuple[PoolChoice, ...], asking: Sequence[FleetSearch], slow: bool) -> Attempt:
        stocks = list(self._stocks(choices))
        change = self._change(stocks)
        slowed = [stock for stock in stocks if slow and stock.replicas]
        slower = {f"{each.post.prefix}.slowdown": each.post.settings.slowdown * each.slow_end for each in slowed}
        case = self._trials.case(change | slower, "slow cards" if slow else "choosing")
        evidence = self._choosing(case, [search.options.group.classes for search in asking])
        return Attempt(choices, stocks, change, evidence, self._steady and evidence.falls_behind)

    def _choosing(self, case: Case, groups: Sequence[Iterable[str] | None]) -> Evidence:
        """On one seed, and on more if that leaves a doubt about any of these groups of classes."""
        seeds = range(self._loads.scenario.seed, self._loads.scenario.seed + CHOOSING_SEEDS)
        evidence = self._run(case, seeds[:1])
        return evidence if all(map(evidence.is_clear, groups)) else self._run(case, seeds)

    def _confirm(self, choices: tuple[PoolChoice, ...]) -> Attempt:
        stocks = list(self._stocks(choices))
        case = self._trials.case(change := self._change(stocks), "confirming")
        evidence = self._run(case, seeds := self._fresh_seeds(self._seeds))
        if evidence.meets() and not evidence.is_clear():
            evidence = self._run(case, seeds + self._fresh_seeds(self._seeds))
        behind = self._steady and evidence.falls_behind
        if self._steady and evidence.meets() and not behind and not case.scenario.events:
            # A short run starts empty and ends by draining, which can hide a small overload.
            duration_s = LoadRuns(case, evidence.runs, "on_time_share").enough_s()
            if duration_s > case.scenario.workload.arrivals.duration_s:
                case = self._trials.case(change | {"workload.arrivals.duration_s": duration_s}, "lengthened")
                longer = self._run(case, seeds[:_LONG_SEEDS])
                behind = longer.falls_behind
                evidence = longer if longer.is_clear() and not longer.meets() else evidence
        return Attempt(choices, stocks, change, evidence, behind, fresh=True)

    def _fresh_seeds(self, size: int) -> list[int]:
        return [next(self._fresh) for _ in range(size)]

    def _run(self, case: Case, seeds: Sequence[int]) -> Evidence:
        [runs] = self._trials.study.run([case], seeds)
        for run in failed_runs(runs):
            raise InputError(f"a run failed ({run}): {run.output.traceback or run.output.error}")
        if not (evidence := Evidence(runs, self._target)).classes:
            raise InputError("a run has no request to judge. Lengthen the scenario, or shorten analysis.warmup_s.")
        return evidence

    def _stocks(self, choices: Sequence[PoolChoice]) -> Iterator[Stock]:
        """For every post, in the scenario's order. One whose model nobody asks for has no replica."""
        stocks = (search.options.stocks(*choice) for search, choice in zip(self.searches, choices, strict=True))
        by_name = {stock.post.name: stock for group in stocks for stock in group}
        return (by_name.get(post.name, Stock(post, post.own, 0, EngineTuning())) for post in self._posts)

    def _change(self, stocks: Sequence[Stock]) -> Change:
        return self.given | as_change(self._loads.scenario, self._trials.policy, self.prices, stocks)
