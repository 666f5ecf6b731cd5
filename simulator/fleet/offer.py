"""The replicas that a request is offered, and how it should fare at each."""

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from simulator.clock import NEVER, SECOND
from simulator.fleet.forecast import Forecasts
from simulator.fleet.pool import Pool, Replica
from simulator.hardware.cost import PassCost
from simulator.network.backhaul import Path
from simulator.policies.routing import Outlook, ServerView
from simulator.request import Floats, Ints, Request
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.prefix_cache import found_in_each

_NO_TIME_S = 1e-9  # what is left of a limit that has passed


class Candidate(NamedTuple):
    """A pool that holds one of a request's models, and that is up and in its cell's reach."""

    preference: int
    pool: Pool
    path: Path
    cloud: bool


class Offer:
    """To the requests of one cell that name the same models, for as long as the fleet and its links stay the same."""

    def __init__(self, candidates: list[Candidate], held: bool) -> None:
        """`held` is whether any pool holds one of the models, even one that is down or out of reach."""
        up = sorted(candidates, key=lambda each: (each.preference, each.path.delay))
        self._sources = [each for each in up for _ in each.pool.serving]
        self.replicas = [replica for each in up for replica in each.pool.serving]
        self.must_wait = not self.replicas and (bool(up) or not held)
        self.awaited = up[0].pool if up else None
        self._views = [
            ServerView(pool.name, path.delay_s, 0, cloud, pool.model, replica.server.log.replica, preference)
            for (preference, pool, path, cloud), replica in zip(self._sources, self.replicas, strict=True)
        ]
        self.places = {(view.name, view.replica): place for place, view in enumerate(self._views)}

    def views(self) -> tuple[ServerView, ...]:
        """Each request is shown every replica, so only the views whose load has changed are made again."""
        self._views = [
            view if view[2] == replica.load else view._replace(load=replica.load)
            for view, replica in zip(self._views, self.replicas, strict=True)
        ]
        return tuple(self._views)

    @cached_property
    def caches(self) -> list[tuple[list[KvCache], list[int]]]:
        """For each size of block, the KV caches that have it, and their replicas' places."""
        groups: dict[int, tuple[list[KvCache], list[int]]] = {}
        for place, replica in enumerate(self.replicas):
            if kv := replica.server.kv:
                caches, places = groups.setdefault(replica.server.machine.block_tokens, ([], []))
                caches.append(kv)
                places.append(place)
        return list(groups.values())

    @cached_property
    def numbers(self) -> Ints:
        return np.array([replica.number for replica in self.replicas])

    @cached_property
    def columns(self) -> Floats:
        """Each replica's delay and time for a byte, its longest request, its preference and whether it is the cloud."""
        rows = [
            (path.delay_s, path.byte_s, replica.server.longest_tokens, preference, cloud)
            for (preference, _, path, cloud), replica in zip(self._sources, self.replicas, strict=True)
        ]
        return np.array(rows, float).T

    @cached_property
    def kinds(self) -> list[tuple[PassCost, Ints]]:
        """The places of the replicas that have the same pass times."""
        places: dict[PassCost, list[int]] = {}
        for place, replica in enumerate(self.replicas):
            places.setdefault(replica.server.log.machine.target.cost, []).append(place)
        return [(cost, np.array(own)) for cost, own in places.items()]


class Estimates:
    """One request's, at the replicas of its offer. Nothing is worked out until a router asks."""

    def __init__(
        self, offer: Offer, forecasts: Forecasts, request: Request, limits: dict[str, Any], now: int, size_bytes: float
    ) -> None:
        self._offer, self._forecasts, self._request = offer, forecasts, request
        self._limits, self._now, self._size_bytes = limits, now, size_bytes
        deadline = request.expected_deadline()
        self.left_s = inf if deadline == NEVER else (deadline - now) / SECOND
        self._outlook: Outlook | None = None

    def expected_s(self, server: ServerView) -> float:
        return float(self._uncached.total_s[self._place(server)])

    def cached_tokens(self, server: ServerView) -> int:
        return self.cached_at(self._place(server))

    def prefill_s(self, server: ServerView) -> float:
        cached, cost = self.cached_tokens(server), self._replica(server).server.log.machine.target.cost
        return cost.prefill_s(float(self._request.input_tokens - cached), cached)

    def limit_share(self, server: ServerView) -> float:
        self.outlook()
        self.cached_tokens(server)
        return float(self.outlook().limit_share[self._place(server)])

    def outlook(self) -> Outlook:
        if self._outlook is None:
            self._outlook = self._work_out(self._cached)
        return self._outlook

    def cached_at(self, place: int) -> int:
        """Asking a server has it evict what it must, so this may be less than `outlook` took it to be."""
        if not self._request.prefix:
            return 0
        tokens = self._offer.replicas[place].server.cached_tokens(self._request)
        if self._outlook is not None and tokens != self._cached[place]:
            self._cached[place], self._outlook = tokens, None
        return tokens

    def modelled_s(self, place: int, cached: int) -> tuple[float, float]:
        """The times until the replica makes its first token and its last, before anything that was learnt."""
        request, replica = self._request, self._offer.replicas[place]
        cost = replica.server.log.machine.target.cost
        prefill_s, own_s = cost.prefill_s(float(request.input_tokens - cached), cached), self._own_s(cost)
        times = self._forecasts.times(replica.number, self._now, prefill_s, own_s, request.predicted_tokens, False)
        way_s = max(self._offer.columns.item(0, place), _NO_TIME_S)
        return float(times.first_token_s) + way_s, float(times.total_s) + way_s

    @cached_property
    def _cached(self) -> Floats:
        tokens = np.zeros(len(self._offer.replicas))
        for caches, places in self._offer.caches if self._request.prefix else ():
            found = found_in_each([kv.prefixes for kv in caches], self._request)
            tokens[[places[place] for place in found]] = list(found.values())
        return tokens

    @cached_property
    def _uncached(self) -> Outlook:
        return self._work_out(np.zeros(len(self._offer.replicas)))

    def _work_out(self, cached: Floats) -> Outlook:
        request, offer, limits = self._request, self._offer, self._limits
        known = np.maximum(cached, min(request.cached_tokens, request.input_tokens - 1))
        prefill_s, own_s = np.empty((2, len(cached)))
        for cost, places in offer.kinds:
            prefill_s[places] = cost.prefill_s(request.input_tokens - known[places], known[places])
            own_s[places] = self._own_s(cost)
        times = self._forecasts.times(offer.numbers, self._now, prefill_s, own_s, request.predicted_tokens)
        delay_s, byte_s, longest, preference, cloud = offer.columns
        travel_s = 2 * delay_s + self._size_bytes * byte_s
        total_s = times.total_s + travel_s
        first_left_s = limits["ttft_limit_s"] - (self._now - request.arrival) / SECOND
        share = np.maximum(
            np.maximum(total_s / max(self.left_s, _NO_TIME_S), times.token_s / limits["tpot_limit_s"]),
            np.maximum(
                (times.first_token_s + travel_s) / max(first_left_s, _NO_TIME_S), times.gap_s / limits["itl_limit_s"]
            ),
        )
        too_long = longest < request.input_tokens + request.predicted_tokens
        total_s[too_long] = share[too_long] = inf
        return Outlook(total_s, prefill_s, share, cached.copy(), preference, cloud)

    def _own_s(self, cost: PassCost) -> float:
        return cost.decode_s(1.0, self._request.input_tokens + self._request.predicted_tokens / 2)

    def _place(self, server: ServerView) -> int:
        return self._offer.places[server.name, server.replica]

    def _replica(self, server: ServerView) -> Replica:
        return self._offer.replicas[self._place(server)]


def preference(models: Sequence[str], model: str) -> int | None:
    """Where a model comes among those that a request names, or None if it will not do."""
    return models.index(model) if model in models else None if models else 0
