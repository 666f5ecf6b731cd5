"""A request, and the records of what happens to it. Each record has one writer."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from math import nan
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from simulator.clock import NEVER, ticks

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Mode = Literal["ad", "sd"]
Outcome = Literal["on_time", "late", "rejected", "aborted", "failed"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

STAGES = ("uplink", "backhaul", "queue", "prefill", "decode", "preempted", "hold", "downlink")
UPLINK, BACKHAUL, QUEUE, PREFILL, DECODE, PREEMPTED, HOLD, DOWNLINK = range(len(STAGES))
_CHUNK = 16_384  # requests that are turned into objects together
_UNSPENT = (0,) * len(STAGES)

# Why a request was given up: it cannot fit even alone; it could no longer be in time; its policy turned it
# away; its radio link was dead; a server or backhaul link was down; its client timed out; it found the queue full;
# its device fell silent between rounds; no replica came to serve its model.
Reason = Literal[
    "", "too_large", "deadline", "policy", "dead_link", "outage", "abandoned", "queue_full", "silent", "no_replica"
]
REASONS: tuple[Reason, ...] = get_args(Reason)


Prefix = tuple[tuple[Hashable, int], ...]  # a prompt's spans: each names some text, and says at which token it ends


class LengthForecast(Protocol):
    lengths: list[float]  # equally likely, and rising

    def given(self, generated: int) -> tuple[int, float, float]:
        """The mean and standard deviation of a length that is over `generated`, and the count at which they change."""


@dataclass(slots=True, eq=False)
class Request:
    """What a client asks for, and a stopwatch that whoever holds it runs. Policies never see this: it is the truth.

    Times are in ticks.
    """

    id: int
    arrival: int
    deadline: int  # a time on the clock, or NEVER
    deadline_per_token: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    attachment_bytes: int
    acceptance: float
    predicted_tokens: int
    predicted_acceptance: float
    user: int
    group: int  # the index of its class
    session: int  # with the turn and the attempt, the address of its draws
    since: int  # when it entered its current stage
    turn: int = 0
    attempt: int = 0
    prefix: Prefix = ()
    models: tuple[str, ...] = ()  # that may serve it, in order of preference. With none, any may.
    forecast: LengthForecast | None = None  # if its predictions come from history

    sent: int = 0  # when its prompt left the radio
    stage: int = QUEUE
    spent: Sequence[int] = _UNSPENT  # by stage

    def enter(self, stage: int, now: int) -> None:
        """Ends the current stage and starts another."""
        if now > self.since:
            spent = self.spent = list(self.spent)
            spent[self.stage] += now - self.since
        self.stage = stage
        self.since = now

    def deadline_for(self, tokens: int) -> int:
        """Were its output that long. Policies see this, since the true deadline would give the true length away."""
        if self.deadline == NEVER:
            return NEVER
        return self.deadline + self.deadline_per_token * (tokens - self.output_tokens)

    def expected_deadline(self) -> int:
        return self.deadline_for(self.predicted_tokens)


@dataclass(slots=True, eq=False)
class Service:
    """What a server has done for a request. That server writes it."""

    request: Request
    predicted_tokens: int  # as the server now has it
    token_times: list[Ints] | None = None  # after arrival, in pieces; filled unless it is None
    committed_tokens: int = 0  # a running batch counts the tokens that it makes, and commits them when one leaves
    first_token: int = NEVER  # when the server made it
    started_in: int = -1  # the number of its static batch, or of its first pass
    longest_gap: int = 0  # between two of its tokens, as the server released them
    drafted: bool = False
    accepted: int = 0  # drafts
    refused: int = 0  # rounds that ended on a refused draft
    pad_tokens: int = 0
    compute_share: float = nan
    cached_tokens: int = 0  # that needed no prefill when it started
    gpu_time: int = 0  # its part of the passes that it was in
    epoch_wait: int = 0  # the part of its waiting that was for a decision
    memory_wait: int = 0  # and the part for KV memory
    short_of_memory: bool = False  # its server was, when it turned the request away

    @property
    def prompt_tokens(self) -> int:
        """After a preemption its output so far is computed again, as part of its prompt."""
        return self.request.input_tokens + self.committed_tokens

    def expected_tokens(self) -> int:
        """The output length that a policy may assume: one that has outrun its prediction has a token to go."""
        return max(self.predicted_tokens, self.committed_tokens + 1)

    def expected_deadline(self) -> int:
        return self.request.deadline_for(max(self.predicted_tokens, self.committed_tokens))


@dataclass(slots=True, eq=False)
class Route:
    """Where a request went, and over what. Its journey writes it."""

    server: int = -1
    cell: int = -1  # where its user was when it arrived
    distance_m: float = nan
    uplink_snr_db: float = nan
    downlink_snr_db: float = nan
    received: float = nan  # when it reached its server, in ticks after it was sent
    handovers: int = 0
    crowded_share: float = 0.0  # of its time on the radio, which a cell to itself would have saved
    link_estimate_s: float = nan  # the transfer time that the server last expected
    backhaul_estimate_s: float = 0.0  # and the time on the backhaul, both ways


class Verdict(NamedTuple):
    """A server's answer to a device that drafts: on its prompt, or on a round."""

    tokens: int  # made so far
    drafts: int  # wanted next; 0 once the output is complete
    refused: bool  # the round ended on a refused draft
    next_matches: bool  # every draft was accepted, and the server's own token is the one that the draft would make
    pass_time: int  # of the pass that checked them


@dataclass(slots=True)
class Rounds:
    """The time that a request has spent drafting on its device. Its journey writes it."""

    busy: int  # all that the device has computed, its prefill and drafts ahead included
    power_w: float | None
    count: int = 0
    drafting: int = 0  # what the request waited for of that
    radio: int = 0
    backhaul: int = 0
    verifying: int = 0


@dataclass(frozen=True)
class Requests:
    """A whole workload in columns, in arrival order. A request's id is its row."""

    arrival_s: Floats
    deadline_s: Floats  # the whole time allowed; infinite where there is no deadline
    deadline_per_token_s: Floats  # how much of it each output token accounts for
    input_tokens: Ints
    output_tokens: Ints
    cached_tokens: Ints
    attachment_bytes: Ints
    acceptance: Floats
    predicted_tokens: Ints
    predicted_acceptance: Floats
    user: Ints
    group: Ints
    class_names: tuple[str, ...]
    user_names: dict[int, str] = field(default_factory=dict)  # a trace's own names for its users, by their numbers
    measured: dict[str, Floats] = field(default_factory=dict)  # a real run's `ttft_s` and `latency_s`
    notes: tuple[str, ...] = ()  # what the user should know about how these came to be
    predicted: bool = True  # False if nothing read predictions, and so none were made
    models: NDArray[Any] | None = None  # a tuple for each. None where no request names one.
    # None where each request is a session of one turn, with one attempt.
    session: Ints | None = None
    turn: Ints | None = None
    attempt: Ints | None = None

    @staticmethod
    def joined(parts: Sequence["Requests"]) -> "Requests":
        """The rows of each in turn, under the names and notes of the first."""
        first, blank = parts[0], np.full(sum(map(len, parts[1:])), nan)
        columns: dict[str, Any] = {
            name: np.concatenate([vars(part)[name] for part in parts]) for name in first._arrays()
        }
        return replace(first, **columns, measured={name: np.r_[times, blank] for name, times in first.measured.items()})

    def rows(self, chosen: Ints) -> "Requests":
        columns: dict[str, Any] = {name: vars(self)[name][chosen] for name in self._arrays()}
        return replace(self, **columns, measured={name: times[chosen] for name, times in self.measured.items()})

    def user_labels(self) -> tuple[Ints, tuple[str, ...]]:
        """Each request's user as a place among the names. Where no user has a name, their numbers and no names."""
        if not self.user_names:
            return self.user, ()
        numbers, places = np.unique(self.user, return_inverse=True)
        return places, tuple(self.user_names.get(number, str(number)) for number in numbers.tolist())

    def request(self, row: int, number: int, arrival: int) -> Request:
        """What that row asks for, sent at another time."""
        deadline = min(arrival + ticks(self.deadline_s.item(row)), NEVER)
        rest = [column.item(row) for column in self._asked()]
        fields: list[Any] = [number, arrival, deadline, ticks(self.deadline_per_token_s.item(row)), *rest]
        fields += number, arrival, 0, 0, (), () if self.models is None else self.models[row]
        return Request(*fields)

    def __len__(self) -> int:
        return len(self.arrival_s)

    def __iter__(self) -> Iterator[Request]:
        for start in range(0, len(self), _CHUNK):
            rows = slice(start, start + _CHUNK)
            arrivals = list(map(ticks, self.arrival_s[rows].tolist()))
            allowed = _shared(self.deadline_s[rows], ticks)
            deadlines = [NEVER if span == NEVER else time + span for time, span in zip(arrivals, allowed, strict=True)]
            per_token = _shared(self.deadline_per_token_s[rows], ticks)
            rest = (_shared(column[rows]) for column in self._asked())
            ids = list(range(start, start + len(arrivals)))
            named: Any = () if self.models is None else (repeat(0), repeat(0), repeat(()), self.models[rows])
            yield from map(Request, ids, arrivals, deadlines, per_token, *rest, ids, arrivals, *named)

    def _asked(self) -> tuple[Floats | Ints, ...]:
        return (
            self.input_tokens, self.output_tokens, self.cached_tokens, self.attachment_bytes, self.acceptance,
            self.predicted_tokens, self.predicted_acceptance, self.user, self.group,
        )  # fmt: skip

    def _arrays(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]


def _shared(column: Floats | Ints, convert: Callable[[float], int] | None = None) -> list[Any]:
    """A column as a list in which equal values are one object. An overloaded server may hold a million requests."""
    values, places = np.unique(column, return_inverse=True)
    objects = list(map(convert, values.tolist())) if convert else values.tolist()
    shared: list[Any] = np.array(objects, dtype=object)[places].tolist()
    return shared
