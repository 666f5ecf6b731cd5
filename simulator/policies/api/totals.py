"""What a batch needs of the GPU and of its cells, and when it ends on a share of them."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from simulator.hardware.sharing import Demand, Sharing
from simulator.request import Bools, Floats

_TRIED_SHARES = np.arange(1, 21) / 20


class Neighbour(NamedTuple):
    """The most that the other batch on a GPU can delay this one: in reading memory, and in each direction of a cell."""

    contention_s: Any
    uplink_s: Any = 0.0
    downlink_s: Any = 0.0


NO_NEIGHBOUR = Neighbour(0.0)
ANY_NEIGHBOUR = Neighbour(inf)  # however long it runs. Its transfers cannot be bounded until it is known.


class Totals(NamedTuple):
    """With an entry for each batch."""

    demand: Demand
    ready_s: Floats  # when its uploads end
    budget_s: Floats  # when its passes must
    kv_bytes: Floats
    sharing: Sharing
    uplink_s: Any = 0.0  # its members' airtime in the shared cell where they need most
    downlink_s: Any = 0.0
    reserved: bool = False  # its members hold parts of the uplink, so no neighbour slows their uploads

    def start_s(self, beside: Neighbour = NO_NEIGHBOUR) -> Floats:
        start_s: Floats = self.ready_s + beside.uplink_s * (self.uplink_s > 0) * (not self.reserved)
        return start_s

    def finish_s(self, share: Floats | float, beside: Neighbour = ANY_NEIGHBOUR) -> Floats:
        finish_s: Floats = self.start_s(beside) + self.demand.on_share_s(share, self.sharing)
        if self.sharing == "partitioned":
            return finish_s + np.minimum(self.demand.contention_s(share), beside.contention_s)  # type: ignore[no-any-return]
        return finish_s

    def slack_s(self, share: Floats | float, beside: Neighbour = ANY_NEIGHBOUR) -> Floats:
        slack_s: Floats = self.budget_s - beside.downlink_s * (self.downlink_s > 0) - self.finish_s(share, beside)
        return slack_s

    def fits(self, share: Floats | float, memory_bytes: Floats | float, beside: Neighbour = ANY_NEIGHBOUR) -> Bools:
        return (self.slack_s(share, beside) >= 0) & (self.kv_bytes <= memory_bytes)

    def as_neighbour(self, share: Floats | float) -> Neighbour:
        contention_s = self.demand.contention_s(share) if self.sharing == "partitioned" else 0.0
        return Neighbour(contention_s, self.uplink_s, self.downlink_s)

    def least_share(self) -> Floats:
        """The share of compute with which it ends just in time; far above 1 if none will do."""
        work_s, fixed_s, _, _ = self.demand
        if self.sharing == "partitioned":  # which has no closed form, so this is rounded up
            short = self.slack_s(_TRIED_SHARES.reshape(-1, *[1] * np.ndim(self.ready_s))) < 0
            return np.append(_TRIED_SHARES, inf)[short.sum(axis=0)]  # type: ignore[no-any-return]
        unshared_s = fixed_s if self.sharing == "ideal" else 0.0
        left_s = self.budget_s - self.ready_s - unshared_s
        return np.where(left_s < 0, inf, (work_s + (fixed_s - unshared_s)) / np.maximum(left_s, 1e-100))

    def at(self, index: Any) -> "Totals":
        """Of some of the batches."""

        def some(figure: Any) -> Any:
            return figure[index] if np.ndim(figure) else figure

        ready_s, budget_s, kv_bytes, _, *airtimes_s = map(some, self[1:])
        return Totals(Demand(*map(some, self.demand)), ready_s, budget_s, kv_bytes, self.sharing, *airtimes_s)


def slack_together_s(first: Totals, second: Totals, share: Floats | float, other_share: Floats | float) -> Floats:
    """The lesser slack of two batches that run side by side."""
    own_s = first.slack_s(share, second.as_neighbour(other_share))
    return np.minimum(own_s, second.slack_s(other_share, first.as_neighbour(share)))
