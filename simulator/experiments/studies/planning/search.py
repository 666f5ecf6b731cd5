"""The search among one group's fleets. It asks for runs only of those that would cost less than the best so far."""

from collections.abc import Generator, Iterator
from functools import cache
from itertools import combinations, product
from math import ceil, inf
from typing import NamedTuple

from simulator.experiments.studies.planning.market import EngineTuning, Kind
from simulator.experiments.studies.planning.options import Fleet, OptionOutlook, Options
from simulator.policies.registry import STATIC
from simulator.scenario.server import ServerSettings

_FIRST_HEADROOM, _GROWTH = 1.3, 1.5
_AMPLE_HEADROOM = 4  # beyond which more replicas must show that they help
_PATIENCE = 3  # mixed fleets that may fail in a row, besides one for each post
_MOST_PAIRED = 4  # posts, of which two may change at once
_MOST_TUNINGS = 4  # tried on one fleet


class PoolChoice(NamedTuple):
    fleet: Fleet
    tuning: EngineTuning


class TrialVerdict(NamedTuple):
    met: bool
    miss_share: float  # in the worst class
    broken: frozenset[str]  # the limits that some class's slowest requests broke: ttft_s, tpot_s or itl_s
    requests: dict[str, float]  # by server


Asking = Generator[PoolChoice, TrialVerdict, None]


class FleetSearch:
    """`ask` yields the choices that it wants run, and is sent their verdicts. It may be repeated as they change."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.verdicts: dict[PoolChoice, TrialVerdict] = {}
        self.best: PoolChoice | None = None
        self._failed: dict[Fleet, OptionOutlook] = {}
        self._outlook = cache(options.outlook)

    def with_slower_cards(self) -> "FleetSearch":
        """What has failed would fail again."""
        search = FleetSearch(self.options)
        search._failed = dict(self._failed)
        search.verdicts = {choice: verdict for choice, verdict in self.verdicts.items() if not verdict.met}
        return search

    def ask(self, first: PoolChoice | None = None) -> Asking:
        met = [choice for choice, verdict in self.verdicts.items() if verdict.met]
        self.best = min(met, key=lambda choice: self.options.cost(choice.fleet), default=None)
        kinds = self._able_kinds()
        if first:
            yield from self._tune(first.fleet, first.tuning)
            kinds.sort(key=lambda kind: all(stock[0] != kind for stock in filter(None, first.fleet)))
        yield from self._grow([*kinds] or [None])  # with no kind, its models need different cards
        for kind in kinds if self.best else ():
            yield from self._shrink(kind)
        failures = 0
        while self.best and failures < _PATIENCE + len(self.options.posts) and (fleet := self._likeliest_mix()):
            yield from self._tune(fleet)
            failures = 0 if self.best.fleet == fleet else failures + 1
        yield from self._simplify()

    def rivals(self) -> list[PoolChoice]:
        """Dearer fleets that might do, one for each card that the best does not have, with the cheapest first."""
        assert self.best
        taken, rivals = {stock[0].gpu for stock in self.best.fleet if stock}, []
        for kind in self._able_kinds():
            fleets = (self._spread(kind, count) for count in range(self._likely_count(kind), self._most + 1))
            hopeful = (fleet for fleet in fleets if self.options.cost(fleet) >= self._bound and self._hopeful(fleet))
            if kind.gpu not in taken and (fleet := next(hopeful, None)) and (tunings := self.options.tunings(fleet)):
                taken.add(kind.gpu)
                rivals.append(PoolChoice(fleet, self._keeping_gaps(fleet, tunings[0])))
        return sorted(rivals, key=lambda choice: self.options.cost(choice.fleet))

    # Fleets of one kind.

    def _able_kinds(self) -> list[Kind]:
        return [kind for kind in self.options.kinds if self._outlook(self._spread(kind, self._most))]

    def _likely_count(self, kind: Kind | None) -> int:
        roomy = (
            count for count in range(1, self._most) if self._headroom(self._spread(kind, count)) >= _FIRST_HEADROOM
        )
        return next(roomy, self._most)

    def _grow(self, kinds: list[Kind | None]) -> Asking:
        """Enlarges whichever kind's next fleet is cheapest, until one meets the target."""
        counts, missed = {kind: self._likely_count(kind) for kind in kinds}, dict.fromkeys(kinds, inf)
        while counts and not self.best:
            kind = min(counts, key=lambda kind: self.options.cost(self._spread(kind, counts[kind])))
            count = counts.pop(kind)
            if self._hopeful(fleet := self._spread(kind, count)):
                yield from self._tune(fleet)
            tried = [verdict.miss_share for choice, verdict in self.verdicts.items() if choice.fleet == fleet]
            before, missed[kind] = missed[kind], min(tried, default=missed[kind])
            ample = count >= max(3, len(fleet)) and self._headroom(fleet) > _AMPLE_HEADROOM
            if ample and tried and missed[kind] > 0.8 * before:  # more do not help, so only the fastest kind may
                counts = {each: counts[each] for each in counts.keys() & {min(kinds, key=self._lone_s)}}
            elif count < self._most:
                counts[kind] = min(ceil(count * _GROWTH), self._most)

    def _shrink(self, kind: Kind) -> Asking:
        """The largest fleet that would be cheaper settles whether any would do. Bisection then finds the least."""
        fleets, first = list[Fleet](), True
        for count in range(1, self._most + 1):
            if self.options.cost(fleet := self._spread(kind, count)) >= self._bound:
                break
            fleets.append(fleet)
        while fleets := [each for each in fleets if self.options.cost(each) < self._bound and self._hopeful(each)]:
            fleet, first = fleets[-1 if first else len(fleets) // 2], False
            yield from self._tune(fleet)
            if fleet in self._failed:
                fleets = fleets[fleets.index(fleet) + 1 :]

    def _spread(self, kind: Kind | None, count: int) -> Fleet:
        """Each replica goes where the load on each is greatest. With no `kind`, each post has its likeliest."""
        options, posts = self.options, self.options.posts
        kinds = [kind or self._likeliest(place) for place in range(len(posts))]
        counts = {place: 0 for place, each in enumerate(kinds) if each and options.best(posts[place], each)}
        for _ in range(count):
            if room := [place for place in counts if counts[place] < posts[place].most_replicas]:
                held = {posts[place].model for place in counts if counts[place]}
                first = [place for place in room if posts[place].model not in held] or room
                counts[min(first, key=lambda at: ((counts[at] + 0.5) / options.share(at), posts[at].cloud))] += 1
        return tuple((each, counts[at]) if each and counts.get(at) else None for at, each in enumerate(kinds))

    def _likeliest(self, place: int) -> Kind | None:
        found = {kind: self.options.best(self.options.posts[place], kind) for kind in self.options.kinds}
        able = {kind: len(each.too_slow) for kind, each in found.items() if each}
        return min(able, key=able.__getitem__, default=None)

    # Mixed fleets.

    def _likeliest_mix(self) -> Fleet | None:
        """Of the cheaper fleets near the best, the one with the most headroom. Of equals, the one at fewest posts."""
        hopeful = filter(self._hopeful, dict.fromkeys(self._neighbours()))
        return max(hopeful, key=lambda fleet: (round(self._headroom(fleet), 6), fleet.count(None)), default=None)

    def _neighbours(self) -> Iterator[Fleet]:
        """With one or two posts changed, or with all at one post. The last that is filled takes all that is left."""
        assert self.best
        best, places = self.best.fleet, range(len(self.best.fleet))
        for place in places:
            yield from self._filled((None,) * len(best), place)
            yield from self._filled(_with(best, place, None), place)
        busiest = sorted(places, key=lambda place: -self.options.cost(_only(best, place)))[:_MOST_PAIRED]
        for one, other in (pair for each in combinations(busiest, 2) for pair in (each, each[::-1])):
            rest = _with(_with(best, one, None), other, None)
            for kind, part in product(self.options.kinds, (0.0, 0.25, 0.5, 0.75)):
                replicas = max(round(part * self._affordable(rest, one, kind)), 1)
                yield from self._filled(_with(rest, one, (kind, replicas)), other)

    def _filled(self, fleet: Fleet, place: int) -> Iterator[Fleet]:
        if any(fleet) and self.options.cost(fleet) < self._bound:
            yield fleet
        for kind in self.options.kinds:
            if (replicas := self._affordable(fleet, place, kind)) > 0:
                yield _with(fleet, place, (kind, replicas))

    def _affordable(self, fleet: Fleet, place: int, kind: Kind) -> int:
        post = self.options.posts[place]
        left = (self._bound - self.options.cost(fleet)) / self.options.prices.cost(post, kind)
        return min(ceil(left) - 1, post.most_replicas)

    # One fleet.

    def _tune(self, fleet: Fleet, first: EngineTuning | None = None) -> Asking:
        """Tries its likeliest settings. If they miss by little, it tries others, from the best so far."""
        options, tried = self.options, dict[EngineTuning, TrialVerdict]()
        ranked = options.tunings(fleet)
        coming = [first] if first else [self._keeping_gaps(fleet, tuning) for tuning in ranked[:1]]
        while coming and len(tried) < _MOST_TUNINGS:
            if (choice := PoolChoice(fleet, coming[0])) not in self.verdicts:
                self.verdicts[choice] = yield choice
            verdict = tried[choice.tuning] = self.verdicts[choice]
            if all(fleet) and not options.shares:
                options.shares = [verdict.requests.get(post.name, 0) for post in options.posts]
                self._outlook.cache_clear()
            if verdict.met:
                self.best = choice
                return
            leading = min(tried, key=lambda tuning: tried[tuning].miss_share)
            coming = [each for each in self._others(fleet, leading, tried[leading], ranked) if each not in tried]
        self._failed[fleet] = self._outlook(fleet) or OptionOutlook(0, 0, (inf, inf), (inf, inf))

    def _others(
        self, fleet: Fleet, tuning: EngineTuning, verdict: TrialVerdict, ranked: list[EngineTuning]
    ) -> Iterator[EngineTuning]:
        options, spare = self.options, 1 - self.options.target
        close = verdict.miss_share < max(4 * spare, spare + 0.1)
        own = options.outlook(fleet, tuning)
        outlooks = {each: found for each in ranked if (found := options.outlook(fleet, each))}
        if not (own and outlooks):
            return
        # Drafting trades capacity for speed. Whichever this tuning lacked, try the one that has most of it.
        roomiest = max(outlooks, key=lambda each: outlooks[each].headroom)
        quickest = min(outlooks, key=lambda each: sum(outlooks[each].slowest_s))
        gain = 1.05 if close else 1.3
        if sum(own.slowest_s) > gain * sum(outlooks[quickest].slowest_s) and verdict.broken != {"ttft_s"}:
            yield self._keeping_gaps(fleet, quickest)
        if outlooks[roomiest].headroom > gain * own.headroom:
            yield self._keeping_gaps(fleet, roomiest)
        if options.policy in STATIC or not close:
            return
        limits, estimate = options.first_server(fleet, tuning)
        tokens, batch = limits.max_batch_tokens, estimate.batch
        if verdict.broken & {"tpot_s", "itl_s"} and tokens > 128:
            yield _with_budget(tuning, limits, tokens // 4)
        if verdict.broken == {"tpot_s"} and batch < limits.max_sequences:
            yield tuning._replace(max_sequences=max(batch * 3 // 4, 1))
        if verdict.broken == {"ttft_s"} and tokens < min(options.group.requests.input_tokens.mean(), 8192):
            yield tuning._replace(max_batch_tokens=tokens * 4)
        if tuning.draft:
            yield from (self._keeping_gaps(fleet, each) for each in outlooks if each == EngineTuning())

    def _simplify(self) -> Asking:
        """Goes back to the scenario's own settings, if the best fleet has no need of others."""
        if not self.best or (own := self.options.own_tuning) not in self.options.tunings(fleet := self.best.fleet):
            return
        for plain in dict.fromkeys([PoolChoice(fleet, own), PoolChoice(fleet, self._keeping_gaps(fleet, own))]):
            if plain not in self.verdicts:
                self.verdicts[plain] = yield plain
            if self.verdicts[plain].met:
                self.best = plain
                return

    def _keeping_gaps(self, fleet: Fleet, tuning: EngineTuning) -> EngineTuning:
        limits, found = self.options.first_server(fleet, tuning)
        if self.options.policy in STATIC or (found.gap_tokens or inf) >= limits.max_batch_tokens:
            return tuning
        small = _with_budget(tuning, limits, found.gap_tokens or 0)
        return small if self.options.outlook(fleet, small) else tuning

    def _hopeful(self, fleet: Fleet) -> bool:
        """Not if arithmetic rules it out, or one at the same posts has failed that was as roomy and as quick."""
        if fleet in self._failed or not (outlook := self._outlook(fleet)):
            return False
        for other, failed in self._failed.items():
            pairs = [(ours, theirs) for ours, theirs in zip(fleet, other, strict=True) if ours or theirs]
            if not all(theirs and (ours or self.options.pooled) for ours, theirs in pairs):
                continue
            if all(ours and theirs and ours[0] == theirs[0] and ours[1] <= theirs[1] for ours, theirs in pairs):
                return False
            as_quick = all(theirs <= ours for ours, theirs in zip(outlook.fastest_s, failed.slowest_s, strict=True))
            if self.options.trusted and as_quick and failed.balanced >= outlook.headroom:
                return False
        return True

    @property
    def _bound(self) -> float:
        """What a fleet must cost less than."""
        return self.options.cost(self.best.fleet) * (1 - 1e-9) if self.best else inf

    @property
    def _most(self) -> int:
        return sum(post.most_replicas for post in self.options.posts)

    def _headroom(self, fleet: Fleet) -> float:
        return outlook.balanced if (outlook := self._outlook(fleet)) else 0

    def _lone_s(self, kind: Kind | None) -> float:
        return sum(outlook.fastest_s) if (outlook := self._outlook(self._spread(kind, self._most))) else inf


def _with_budget(tuning: EngineTuning, limits: ServerSettings, tokens: int) -> EngineTuning:
    """vLLM refuses more sequences than tokens a pass."""
    sequences = tokens if tokens < limits.max_sequences else tuning.max_sequences
    return tuning._replace(max_batch_tokens=tokens, max_sequences=sequences)


def _with(fleet: Fleet, place: int, stock: tuple[Kind, int] | None) -> Fleet:
    return (*fleet[:place], stock, *fleet[place + 1 :])


def _only(fleet: Fleet, place: int) -> Fleet:
    return _with((None,) * len(fleet), place, fleet[place])
