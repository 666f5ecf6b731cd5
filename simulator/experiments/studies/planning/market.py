"""The fleets that may be bought for a scenario: their sites, cards, prices and settings."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

from simulator.errors import InputError
from simulator.hardware.catalogue import find_gpu, find_model, model_names
from simulator.hardware.engines import ENGINES
from simulator.network.layout import lay_out
from simulator.policies.registry import WITHOUT_DRAFTS
from simulator.ranges import SLOWER, servers_of
from simulator.scenario.limits import MAX_REPLICAS
from simulator.scenario.machine import build_machine
from simulator.scenario.models import model_name
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings

Change = dict[str, Any]  # as `--set` takes it

TENSOR_PARALLEL = 1, 2, 4, 8
MOST_CARDS = 32  # kinds of card
ENGINE_S_OWN = 0  # for a limit
# Pairs of policies that differ only in whether they draft.
DRAFTING = {name: (ad, sd) for sd, ad in WITHOUT_DRAFTS.items() for name in (ad, sd)}
_OF_ONE_KIND = "kv_tokens", "memory_bytes"  # what is stated of these holds only for the cards that it was stated for


class Kind(NamedTuple):
    """Of server."""

    gpu: str
    gpus: int

    def __str__(self) -> str:
        return f"{self.gpus} x {self.gpu}" if self.gpus > 1 else self.gpu


class EngineTuning(NamedTuple):
    """A limit that is None stays as the scenario has it."""

    draft: str | None = None  # `own`, `eagle`, `mtp` or `ngram`
    depth: int = 0
    max_batch_tokens: int | None = None
    max_sequences: int | None = None


class Post(NamedTuple):
    """One of the scenario's servers, as a place for replicas of its model."""

    name: str
    prefix: str  # of its keys
    settings: ServerSettings
    model: str
    cloud: bool
    most_replicas: int

    @property
    def own(self) -> Kind:
        return Kind(card_name(self.settings.gpu), self.settings.gpus)

    def draft(self, which: str) -> Any:
        """That kind of draft for its model, or None if there is none."""
        settings = self.settings
        stated = settings.draft if str(settings.draft).lower() != "none" else None
        if not isinstance(settings.model, str):
            return stated if which == "own" else None
        model = find_model(settings.model)
        heads = (each for each in map(find_model, model_names()) if each.feeds_on_target)
        eagle = (each.name for each in heads if (each.hidden, each.vocabulary) == (model.hidden, model.vocabulary))
        drafts = {"own": stated or model.draft, "eagle": next(eagle, None), "mtp": "mtp" if model.mtp_layers else None}
        return drafts.get(which, which)

    def keys(self, kind: Kind, tuning: EngineTuning) -> Change:
        """Those of `server`."""
        settings, card = self.settings, find_gpu(kind.gpu)
        keys: Change = {"gpu": kind.gpu, "gpus": kind.gpus}
        keys |= {key: stated if kind == self.own else None for key in _OF_ONE_KIND if (stated := vars(settings)[key])}
        if tuning.draft:
            keys |= {"draft": self.draft(tuning.draft), "draft_tokens": tuning.depth}
        usual = ENGINES[settings.engine].limits_on(card.name, card.memory_bytes)
        for key, default in zip(("max_batch_tokens", "max_sequences"), usual, strict=True):
            if (limit := getattr(tuning, key)) is not None:
                keys[key] = limit or default
        return keys

    def with_keys(self, kind: Kind, tuning: EngineTuning) -> ServerSettings:
        return self.settings.model_copy(update=self.keys(kind, tuning))


class Stock(NamedTuple):
    """What stands at one post."""

    post: Post
    kind: Kind
    replicas: int
    tuning: EngineTuning

    @property
    def slow_end(self) -> float:
        """The factor on its passes at the slow end of their range."""
        return build_machine(self.post.with_keys(self.kind, EngineTuning())).pass_time_range[SLOWER]


def card_name(gpu: str, option: str = "server.gpu") -> str:
    """A catalogue card's own name, however it was spelt, or a file's path as it was given."""
    name = find_gpu(gpu, option).name
    return name if name == gpu.strip().lower().replace(" ", "-").replace("_", "-") else gpu


def find_posts(scenario: Scenario) -> list[Post]:
    network, servers, posts = scenario.network, list(servers_of(scenario)), []
    lone = len(servers) == 1 and not (network.servers or network.server_changes)
    for place, ((name, settings), site) in enumerate(zip(servers, lay_out(network).sites, strict=True)):
        # By its name, a key that a nameless entry has could not be taken away, and a number would be read as a place.
        by_place = place < len(network.servers) and not network.server_changes
        by_place = by_place and (name.isdecimal() or any(vars(site)[key] for key in _OF_ONE_KIND))
        prefix = "server" if lone else f"network.servers.{place if by_place else name}"
        most = settings.max_replicas or min(MAX_REPLICAS // len(servers), 256)
        posts.append(Post(name, prefix, settings, model_name(settings.model), site.cloud, most))
    return posts


class CardPrices:
    """Of the cards on offer. With none known, a fleet costs its count of cards, and of equals the smaller win."""

    def __init__(self, posts: Sequence[Post], gpus: Iterable[str] | None, given: Mapping[str, float] | None) -> None:
        for name, price in (given := given or {}).items():
            if not isinstance(price, Real) or isinstance(price, bool) or not (isfinite(price) and 0 < price <= 1e12):
                raise InputError(f"--price {name}: a card's price for an hour is a number above 0, not {price!r}")
        self._given = {card_name(name, "--price"): float(price) for name, price in given.items()}
        self._own = {post.own.gpu: own for post in reversed(posts) if (own := post.settings.price_per_hour)}
        named = gpus.split(",") if isinstance(gpus, str) else gpus
        offered = named or self._given or [post.own.gpu for post in posts]
        self.cards = list(dict.fromkeys(card_name(str(name).strip(), "--gpus") for name in offered))
        if len(self.cards) > MOST_CARDS:
            raise InputError(f"--gpus: that is {len(self.cards):,} cards, and the limit is {MOST_CARDS}. Give fewer.")
        unpriced = [card for card in self.cards if card not in self._given | self._own]
        self.known = len(unpriced) < len(self.cards)
        if unpriced and (self.known or self._given):
            raise InputError(
                f"--price: {', '.join(unpriced)} has none. Add --price {unpriced[0]}=PRICE, or leave it out."
            )
        self._by_size = sorted(self.cards, key=lambda card: (find_gpu(card).bandwidth_bytes_per_s or 0, card))

    def of(self, post: Post, gpu: str) -> float | None:
        """For an hour. A price that was given comes first, then the post's own, then another post's."""
        own = post.settings.price_per_hour if gpu == post.own.gpu else None
        return self._given.get(gpu) or own or self._own.get(gpu)

    def cost(self, post: Post, kind: Kind) -> float:
        """Of one replica."""
        price = self.of(post, kind.gpu) if self.known else 1 + 1e-5 * self._by_size.index(kind.gpu)
        assert price is not None
        return price * kind.gpus


def as_change(scenario: Scenario, policy: str | None, prices: CardPrices, fleet: Sequence[Stock]) -> Change:
    """`policy` is the name of the built-in one that the scenario runs, if it runs one."""
    drafts = any(stock.tuning.draft for stock in fleet)
    change: Change = {f"server.{key}": None for key in _OF_ONE_KIND if vars(scenario.server)[key]}
    if policy in DRAFTING and DRAFTING[policy][drafts] != policy:
        change["policy"] = DRAFTING[policy][drafts]
    for post, kind, replicas, tuning in fleet:
        keys = post.keys(kind, tuning) | {"replicas": replicas}
        if policy in DRAFTING and drafts and not tuning.draft:
            keys["draft"] = "none"
        if (price := prices.of(post, kind.gpu)) is not None:
            keys["price_per_hour"] = price
        always = ("gpu", "replicas") if replicas else ()
        # A limit that is not stated only seems to have a value.
        new = (key for key in keys if key in always + _OF_ONE_KIND or keys[key] != _stated(post.settings, key))
        change |= {f"{post.prefix}.{key}": keys[key] for key in new}
    return change


def _stated(settings: ServerSettings, key: str) -> Any:
    return settings.stated(key) if key in settings.FOLLOWING else getattr(settings, key)
