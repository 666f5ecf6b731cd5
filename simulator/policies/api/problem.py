"""What a static policy sees, and what it answers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from operator import attrgetter
from typing import Protocol

import numpy as np

from simulator.hardware.machine import Machine
from simulator.hardware.sharing import Sharing
from simulator.policies.api.formulas import FAR_S, Formulas, UserColumns
from simulator.policies.api.sender import Sender
from simulator.policies.api.totals import ANY_NEIGHBOUR, NO_NEIGHBOUR, Neighbour, Totals
from simulator.request import Bools, Floats, Mode


@dataclass(frozen=True)
class User(Sender):
    """A waiting request. Its output length, acceptance and transfer times are predictions."""

    input_tokens: int
    output_tokens: int
    acceptance: float
    deadline_s: float  # the time left to plan with; infinite if there is no deadline
    upload_s: float = 0.0  # were it the only one admitted
    download_s: float = 0.0
    draftable: bool = True  # False if it is too long for the draft model, and must use AD
    # In a shared cell: the cell's number, and the parts of those two times in which it needs the whole cell.
    cell: int = -1
    uplink_airtime_s: float = 0.0
    downlink_airtime_s: float = 0.0
    deadline_per_token_s: float = 0.0  # how much later the deadline is for each token more
    likely_tokens: Sequence[float] = ()  # equally likely output lengths, rising, if predictions come from history
    sending_s: float = 0.0  # the part of `upload_s` that is on the air, at the cell's present load


_FIGURES = (
    "input_tokens", "output_tokens", "acceptance", "upload_s", "deadline_s", "cell", "uplink_airtime_s",
    "downlink_airtime_s", "download_s", "draftable",
)  # fmt: skip


@dataclass(frozen=True)
class Batch:
    """Users to run together, by their place in `Problem.users`."""

    mode: Mode
    users: Sequence[int]
    compute_share: float = 1.0
    band_shares: Sequence[float] | None = None  # each member's part of its cell's uplink, held until its upload ends


@dataclass(frozen=True)
class Running:
    """The batch that is already on the GPU."""

    mode: Mode
    compute_share: float
    kv_bytes: float
    pass_end_s: float  # when its pass in flight ends, and a new share can start
    rest: Totals  # what it has left, against the tightest deadline that it can still meet

    def can_take(self, share: float) -> bool:
        """Whether it can go on with `share` of the GPU, whatever runs on the rest, at no cost to its deadlines."""
        return bool(self.bears(share, ANY_NEIGHBOUR))

    def bears(self, share: Floats | float, beside: Neighbour) -> Bools:
        """Whether it would then be in time, or no later than it is going to be."""
        slack_s = np.minimum(self.rest.slack_s(self.compute_share, NO_NEIGHBOUR), 0)
        bears: Bools = (share > 1e-9) & (self.rest.slack_s(np.maximum(share, 1e-9), beside) >= slack_s - 1e-9)
        return bears


@dataclass(frozen=True)
class Plan:
    """New batches, and the share that the running batch keeps. None leaves it what they do not take."""

    batches: Sequence[Batch] = ()
    running_share: float | None = None

    @property
    def served(self) -> int:
        return sum(len(batch.users) for batch in self.batches)


@dataclass(frozen=True)
class Problem:
    """One epoch's decision. With nothing `running`, this is the paper's problem P1."""

    machine: Machine
    users: Sequence[User]
    draft_tokens: int = 1
    sharing: Sharing = "ideal"
    running: Running | None = None
    draft_load_s: float = 0.0  # how long until the draft could run; 0 if it is loaded
    max_batch_s: float = inf
    worst_case_memory: bool = False  # SD reserves for the worst case, as it must in a run, not for the mean
    now_s: float = 0.0
    admitted_per_s: float = 0.0  # by this server, lately; 0 in a snapshot
    rejected_per_s: float = 0.0  # likewise, for waiting too long
    sets_band: bool = True  # the cells follow `Batch.band_shares`; in a run, under `radio.scheduler = "policy"`
    _formulas: dict[Mode, Formulas] = field(default_factory=dict, init=False, repr=False, compare=False)

    def free_bytes(self, with_draft: bool) -> float:
        """The KV memory open to new batches, if one of them is or is not SD."""
        if self.running is None:
            return self.machine.kv_room_bytes(with_draft)
        return self.machine.kv_room_bytes(with_draft or self.running.mode == "sd") - self.running.kv_bytes

    def finish_s(self, batch: Batch, beside: Batch | None = None) -> float:
        """The latest that the batch would end: its uploads, then its passes, slowed by the other batch on the GPU.

        That is the one `beside` it, or the running one. If there is neither, it may be any, on the rest of the GPU.
        """
        return float(self.totals(batch).finish_s(batch.compute_share, self.neighbour(batch, beside) or ANY_NEIGHBOUR))

    def neighbour(self, batch: Batch, beside: Batch | None) -> Neighbour | None:
        """What the batch would meet of the one `beside` it, or else of the running one."""
        if beside is not None:
            return self.totals(beside).as_neighbour(beside.compute_share)
        return self.running.rest.as_neighbour(max(1 - batch.compute_share, 1e-9)) if self.running else None

    def kv_bytes(self, batch: Batch) -> float:
        return float(self.totals(batch).kv_bytes)

    def feasible(self, *batches: Batch) -> bool:
        """Whether these batches fit on the GPU together, and every member, of the running one too, would be on time."""
        batches = tuple(batch for batch in batches if len(batch.users))
        users = [user for batch in batches for user in batch.users]
        shares = [batch.compute_share for batch in batches]
        if len(set(users)) < len(users) or len(batches) + bool(self.running) > 2 or min(shares, default=1) <= 0:
            return False
        if max(sum(shares), self.band_taken(batches)) > 1 + 1e-9:
            return False
        if sum(map(self.kv_bytes, batches)) > self.free_bytes(any(batch.mode == "sd" for batch in batches)):
            return False
        for batch, other in with_neighbours(batches):
            totals, share = self.totals(batch), batch.compute_share
            if not self.formulas(batch.mode).eligible[list(batch.users)].all():
                return False
            if totals.slack_s(share, self.neighbour(batch, other) or NO_NEIGHBOUR) < 0:
                return False
            if self.running and not self.running.bears(1 - share, totals.as_neighbour(share)):
                return False
        return True

    def totals(self, batch: Batch) -> Totals:
        formulas = self.formulas(batch.mode)
        totals = formulas.totals(self.members(batch))
        if batch.band_shares is None or not self.sets_band or not len(batch.users):
            return totals
        uploads_s = map(self.upload_s, batch.users, batch.band_shares)
        # Uploads of the running batch may hold parts of the band already.
        reserved = not (self.running and self.running.rest.uplink_s)
        return totals._replace(ready_s=np.array(max(formulas.earliest_s, *uploads_s)), reserved=reserved)

    def upload_s(self, place: int, band_share: float) -> float:
        """When a user's upload would end, with that part of its cell's uplink."""
        user = self.users[place]
        if not user.upload_bytes:
            return user.upload_s
        if min(user.uplink_bits_per_s, band_share) <= 0:
            return FAR_S
        return max(user.upload_s - (user.sending_s or user.whole_band_s), 0) + user.whole_band_s / band_share

    def band_taken(self, batches: Sequence[Batch]) -> float:
        """The sum of these batches' band shares, in the cell where it is largest."""
        taken: dict[int, float] = defaultdict(float)
        for batch in batches:
            for place, share in zip(batch.users, () if batch.band_shares is None else batch.band_shares, strict=False):
                if self.sets_band or self.users[place].cell >= 0:
                    taken[self.users[place].cell] += share
        return max(taken.values(), default=0.0)

    def members(self, batch: Batch) -> Bools:
        members = np.zeros(len(self.users), dtype=bool)
        members[list(batch.users)] = True
        return members

    def formulas(self, mode: Mode) -> Formulas:
        if mode not in self._formulas:
            *columns, download_s, draftable = self._columns
            users = UserColumns(*columns)
            users = users._replace(budget_s=np.minimum(users.budget_s - download_s, min(self.max_batch_s, FAR_S)))
            drafting = mode == "sd" and self.machine.draft is not None
            self._formulas[mode] = Formulas(
                self.machine, self.draft_tokens * drafting, self.sharing, self.worst_case_memory, users,
                earliest_s=max(self.running.pass_end_s if self.running else 0, self.draft_load_s * (mode == "sd")),
                eligible=((draftable > 0) & drafting) | (mode == "ad"),
            )  # fmt: skip
        return self._formulas[mode]

    @cached_property
    def _columns(self) -> Floats:
        return np.array(list(map(attrgetter(*_FIGURES), self.users)), float).reshape(-1, len(_FIGURES)).T.copy()


def with_neighbours(batches: Sequence[Batch]) -> list[tuple[Batch, Batch | None]]:
    """Each of at most two new batches, with the other."""
    return [(batch, batches[1 - place] if len(batches) > 1 else None) for place, batch in enumerate(batches)]


class StaticPolicy(Protocol):
    """Admits waiting requests into padded batches.

    It may also have `uses_draft` (True by default: the draft starts loaded, if there is one), `needs_draft`
    (False by default), `lone_share`, the share that a batch left alone is given (1 by default), `most_users`, which
    lowers the server's `max_candidates`, and `keeps_views`, as a `ContinuousPolicy` has.
    """

    def plan(self, problem: Problem) -> Plan: ...
