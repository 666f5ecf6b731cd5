"""The fleets that could serve one group of requests, as far as arithmetic can tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from simulator.errors import InputError
from simulator.experiments.studies.planning.demand import Group
from simulator.experiments.studies.planning.estimates import Estimate, estimate
from simulator.experiments.studies.planning.market import (
    DRAFTING,
    ENGINE_S_OWN,
    TENSOR_PARALLEL,
    CardPrices,
    EngineTuning,
    Kind,
    Post,
    Stock,
)
from simulator.hardware.catalogue import find_gpu
from simulator.report.words import percent
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.server import ServerSettings

Fleet = tuple[tuple[Kind, int] | None, ...]  # by post: its kind of server and its replicas, or None if it has none

# A large prefill hides some of the reading that an estimate charges for, so a fleet may beat its estimate a little.
LEAST_HEADROOM = 0.8
_DEPTHS = 3, 1, 2, 5
_WORTH_A_CHANGE = 1.1  # times the headroom


class OptionOutlook(NamedTuple):
    """A fleet's, by arithmetic."""

    headroom: float  # what it could carry, over the load
    balanced: float  # the same at its busiest post, where a router keeps requests near their cells
    slowest_s: tuple[float, float]  # a lone request's prefill and decoding, at whichever post takes longest
    fastest_s: tuple[float, float]


@dataclass
class Options:
    group: Group
    posts: Sequence[Post]
    prices: CardPrices
    target: float
    policy: str | None  # None if it is the user's own
    own_acceptance: bool  # it was stated, and so holds only for the scenario's own draft
    pooled: bool  # the router spreads the load by what servers can take
    trusted: bool  # the pass times are ours, and the servers do the drafting
    shares: list[float] = field(default_factory=list)  # of the load, by post, once a run has shown them
    _estimates: dict[tuple[str, Kind, EngineTuning], Estimate | str] = field(default_factory=dict)

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those that hold some post's model, with the cheapest for the load first."""
        costs = {
            kind: self.prices.cost(post, kind) * max(found.replicas, 1)
            for kind, post in product(self._offered, reversed(self.posts))
            if (found := self.best(post, kind))
        }
        return sorted(costs, key=costs.__getitem__)

    def ruled_out(self) -> Iterator[tuple[Kind, str, str]]:
        """Each kind that cannot serve a model whatever its replicas, with the model and the reason."""
        for kind, post in product(self._offered, {post.model: post for post in self.posts}.values()):
            if not (found := self.best(post, kind)):
                yield kind, post.model, str(self._estimate(post, kind, self.own_tuning))
            elif found.too_slow and self.trusted:
                name, share = min(found.too_slow.items(), key=lambda item: item[1])
                yield kind, post.model, f"even alone on it, only {percent(share)} of {name} would be on time"

    def best(self, post: Post, kind: Kind) -> Estimate | None:
        """Under the tuning that suits it."""
        found = (each for tuning in self._tunings if isinstance(each := self._estimate(post, kind, tuning), Estimate))
        return min(found, key=lambda each: (len(each.too_slow), each.replicas), default=None)

    def cost(self, fleet: Fleet) -> float:
        return sum(self.prices.cost(post, kind) * replicas for post, kind, replicas in self._open(fleet))

    def outlook(self, fleet: Fleet, tuning: EngineTuning | None = None) -> OptionOutlook | None:
        """None if it cannot meet the target. With no `tuning`, each post has the one that suits it."""
        stocked, found = self._open(fleet), []
        for post, kind, _ in stocked:
            each = self.best(post, kind) if tuning is None else self._estimate(post, kind, tuning)
            if not isinstance(each, Estimate):
                return None
            found.append(each)
        for name, holders in self.group.holders.items():
            able = {post.model for (post, *_), each in zip(stocked, found, strict=True) if self._able(each, name)}
            if not all(able & models for models in holders):
                return None
        carried = [replicas / each.replicas for (*_, replicas), each in zip(stocked, found, strict=True)]
        if self.trusted and sum(carried) < LEAST_HEADROOM:
            return None
        shares = [self.share(place) for place, stock in enumerate(fleet) if stock]
        balanced = min(own * sum(shares) / share for own, share in zip(carried, shares, strict=True))
        prefills_s, decodes_s = [each.prefill_s for each in found], [each.decode_s for each in found]
        times_s = (max(prefills_s), max(decodes_s)), (min(prefills_s), min(decodes_s))
        return OptionOutlook(sum(carried), sum(carried) if self.pooled else balanced, *times_s)

    def share(self, place: int) -> float:
        return max(self.shares[place], 1e-3) if self.shares and not self.pooled else 1.0

    def tunings(self, fleet: Fleet) -> list[EngineTuning]:
        """Those under which it could meet the target, with the likeliest first. A change must promise a clear gain."""
        outlooks = {tuning: each for tuning in self._tunings if (each := self.outlook(fleet, tuning))}

        def promise(tuning: EngineTuning) -> float:
            changes = (tuning.draft != self.own_tuning.draft) + (tuning.max_sequences is not None)
            return outlooks[tuning].headroom / float(_WORTH_A_CHANGE ** (changes + tuning.depth / 5))

        return sorted(outlooks, key=promise, reverse=True)

    def first_server(self, fleet: Fleet, tuning: EngineTuning) -> tuple[ServerSettings, Estimate]:
        """The settings and the estimate at its first post, from which to choose the engine's limits."""
        post, kind, _ = self._open(fleet)[0]
        found = self._estimate(post, kind, tuning)
        assert isinstance(found, Estimate)
        return with_limits(post.with_keys(kind, tuning)), found

    def stocks(self, fleet: Fleet, tuning: EngineTuning) -> Iterator[Stock]:
        for post, stock in zip(self.posts, fleet, strict=True):
            if stock:
                yield Stock(post, *stock, tuning)
            else:  # it is checked like any other, so it needs a card that holds its model
                kind = next((each for each in (post.own, *self.kinds) if self.best(post, each)), post.own)
                yield Stock(post, kind, 0, EngineTuning())

    def _able(self, found: Estimate, name: str) -> bool:
        return not self.trusted or name not in found.too_slow

    def _open(self, fleet: Fleet) -> list[tuple[Post, Kind, int]]:
        return [(post, *stock) for post, stock in zip(self.posts, fleet, strict=True) if stock]

    @cached_property
    def _offered(self) -> list[Kind]:
        joinable = {card: bool(find_gpu(card).link_bytes_per_s) for card in self.prices.cards}
        kinds = [Kind(card, gpus) for card in joinable for gpus in TENSOR_PARALLEL if gpus == 1 or joinable[card]]
        return list(dict.fromkeys(kinds + [post.own for post in self.posts if post.own.gpu in joinable]))

    @cached_property
    def own_tuning(self) -> EngineTuning:
        """The scenario's own."""
        drafts = self.policy in DRAFTING and self.policy == DRAFTING[self.policy][True]
        return EngineTuning("own", self.posts[0].settings.draft_tokens) if drafts else EngineTuning()

    @cached_property
    def _tunings(self) -> list[EngineTuning]:
        drafts = ["own"] if self.own_acceptance or self.policy not in DRAFTING else ["own", "eagle", "mtp", "ngram"]
        if self.policy not in DRAFTING and any(str(post.settings.draft).lower() == "none" for post in self.posts):
            drafts = []
        known = (draft for draft in drafts if all(post.draft(draft) for post in self.posts))
        tunings = [
            self.own_tuning,
            EngineTuning(),
            *(EngineTuning(draft, depth) for draft in known for depth in _DEPTHS),
        ]
        if any(post.settings.stated(key) for post in self.posts for key in ("max_batch_tokens", "max_sequences")):
            tunings += [each._replace(max_batch_tokens=ENGINE_S_OWN, max_sequences=ENGINE_S_OWN) for each in tunings]
        return list(dict.fromkeys(tunings))

    def _estimate(self, post: Post, kind: Kind, tuning: EngineTuning) -> Estimate | str:
        """Or why there can be no such server."""
        if (key := (post.name, kind, tuning)) not in self._estimates:
            settings = post.with_keys(kind, tuning)
            depths = (tuning.depth,) if self.policy in DRAFTING else (0, settings.draft_tokens)
            try:
                machine = build_machine(settings) if tuning.draft else None
                if machine and machine.draft and (machine.draft.warning or machine.longest_tokens(True) < 1):
                    raise InputError("its draft does not fit beside it, or has another vocabulary")
                self._estimates[key] = estimate(self.group, settings, depths, self.target, self.own_acceptance)
            except InputError as error:
                self._estimates[key] = str(error).partition(". ")[0].split(": ", 1)[-1]
        return self._estimates[key]
