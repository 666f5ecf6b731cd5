"""Works out a server's passes, and its limits, from the times at which its tokens came.

Under continuous batching a decoding request gets a token from every pass. So its tokens are a clock that numbers
the passes, and on that clock the other requests' first and last tokens say what was in each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simulator.calibration.passes import MeasuredPasses
from simulator.calibration.remote.answer import Answer
from simulator.request import Bools, Floats, Ints

_LEAST_SPAN = 4  # passes, so that a token read a little late matters little
_BLOCKED_PASSES = 3  # in a row with a request waiting and no prompt computed: the server is at a limit
_BUDGETS = np.union1d(np.arange(16, 2**14 + 1, 16), np.arange(50, 2**14, 50))


@dataclass(frozen=True)
class Spans:
    """Measured stretches of time, and the passes that filled each."""

    passes: MeasuredPasses  # their own seconds are not known
    span: Ints  # of each pass
    seconds: Floats
    opening_tokens: Floats  # where a span runs from sending a prompt to an idle server, its tokens; or else 0

    def total(self, by_pass: Floats) -> Floats:
        return np.bincount(self.span, by_pass, len(self.seconds)).astype(float)


class Fullness(NamedTuple):
    """The most that a server held at once, and whether it then made others wait."""

    sequences: int
    kv_tokens: int
    seats_full: bool
    kv_full: bool


class _BusyPeriod:
    """The passes from a first token until nobody is decoding. Pass 0 gave that token, and pass i ends at `end_s[i]`."""

    def __init__(self, answers: list[Answer], end_s: Floats, exact: Bools, budget: int) -> None:
        self.answers, self.end_s = answers, end_s
        self.exact = exact  # the end was seen, and is not spread over a chunk
        self.first = self.nearest(np.array([answer.token_s()[0] for answer in answers]))
        self.last = self.nearest(np.array([answer.chunk_s[-1] for answer in answers]))
        self.decoding, self.context, self.chunks, self.prefill, self.pairs = np.zeros((5, len(end_s)))
        for answer, first, end in zip(answers, self.first, self.last, strict=True):
            self.decoding[first + 1 : end + 1] += 1
            self.context[first + 1 : end + 1] += answer.input_tokens + np.linspace(
                0, answer.output_tokens - 1, end - first, endpoint=False
            )
        self.start = np.array([self._place(*both, budget) for both in zip(answers, self.first, strict=True)])

    def nearest(self, times: Floats) -> Ints:
        return np.searchsorted((self.end_s[1:] + self.end_s[:-1]) / 2, times)

    def _place(self, answer: Answer, first: int, budget: int) -> int:
        """Lays a prompt in the passes that end with its first token, full chunks first. Returns the first of them."""
        done, left = answer.cached_tokens, max(answer.input_tokens - answer.cached_tokens, 1)
        start, room = first, np.maximum(budget - self.decoding[: first + 1] - self.prefill[: first + 1], 0)
        while start > 0 and room[start:].sum() < left:
            start -= 1
        for number in range(start, first + 1):
            free = float(room[number] if number else left - room[1:].sum())
            tokens = left if number == first else min(left - 1, int(free))
            if tokens > 0:
                self.chunks[number] += 1
                self.prefill[number] += tokens
                self.pairs[number] += tokens * (done + tokens / 2)
                done, left = done + tokens, left - tokens
        return start

    def rows(self, numbers: slice) -> Floats:
        """As the columns of `MeasuredPasses`, with one mean chunk for all of a pass's."""
        tokens = self.prefill / np.maximum(self.chunks, 1)
        context = self.pairs / np.maximum(self.prefill, 1) - tokens / 2
        mean_context = self.context / np.maximum(self.decoding, 1)
        return np.column_stack([tokens, context, self.chunks, self.decoding, mean_context])[numbers]

    def next_is_a_departure(self) -> Bools:
        """For each pass, whether a request ends before the next first token. If not, nobody was waiting for room."""
        firsts, lasts = (np.r_[np.sort(numbers), len(self.end_s)] for numbers in (self.first, self.last))
        passes = np.arange(len(self.end_s))
        return np.asarray(lasts[np.searchsorted(lasts, passes)] <= firsts[np.searchsorted(firsts, passes)])

    def cuts(self) -> list[int]:
        """Passes at whose end a span may end: around each run of prefills, and between unlike decoding batches."""
        # Where a chunk holds several tokens, a prompt may have been as many passes earlier or later.
        doubt = round(len(self.exact) / max(self.exact.sum(), 1)) - 1
        prefills = np.convolve(np.r_[0, self.prefill[1:], 0], np.ones(2 * doubt + 1))[doubt:][: len(self.exact) + 1] > 0
        cuts = [0]
        for number in (np.flatnonzero(self.exact[1:]) + 1).tolist():
            # A first token that is read late would seem to come from the next pass.
            if (not prefills[number] and not prefills[number + 1 : number + 2].any()) or number == len(self.end_s) - 1:
                due = prefills[cuts[-1] + 1 : number].any() or prefills[number + 2 : number + 3].any()
                changes = self.decoding[number] != self.decoding[min(number + 1, len(self.end_s) - 1)]
                if due or number - cuts[-1] >= _LEAST_SPAN * (1 if changes else 8) or number == len(self.end_s) - 1:
                    cuts.append(number)
        return cuts


def _busy_periods(answers: Sequence[Answer], budget: int) -> Iterator[_BusyPeriod]:
    times = {answer: answer.token_s() for answer in answers}
    coming = sorted(answers, key=lambda answer: times[answer][0], reverse=True)
    while coming:
        members = [clock := coming.pop()]
        end_s, exact = times[clock], np.isin(times[clock], clock.chunk_s)
        while True:
            slack_s = np.median(np.diff(end_s[-8:])) / 2 if len(end_s) > 1 else 0
            while coming and times[coming[-1]][0] <= end_s[-1] + slack_s:
                members.append(coming.pop())
            clock = max(members, key=lambda answer: answer.chunk_s[-1])
            rest = times[clock][np.abs(times[clock] - end_s[-1]).argmin() + 1 :]
            if not len(rest := rest[rest > end_s[-1]]):
                break
            end_s, exact = np.r_[end_s, rest], np.r_[exact, np.isin(rest, clock.chunk_s)]
        yield _BusyPeriod(members, end_s, exact, budget)


def find_spans(answers: Sequence[Answer], budget: int, delay_s: float) -> Spans:
    """From complete answers. A pass has at most `budget` tokens, and a request is queued within `delay_s`."""
    sent_s, first_s, last_s = np.array([(each.sent_s, each.chunk_s[0], each.chunk_s[-1]) for each in answers]).T
    spans: list[tuple[Floats, float, int]] = []
    periods = list(_busy_periods(answers, budget))
    one_seat = all(len(period.answers) == 1 for period in periods)
    for before, period in zip([None, *periods], periods, strict=False):
        opener, cuts = period.answers[0], period.cuts()
        if len(opener.chunk_s) == 1 < opener.output_tokens:  # so its first token's time is not known
            continue
        if np.count_nonzero((sent_s < opener.chunk_s[0]) & (last_s > opener.sent_s)) == 1:
            spans.append((_prefill_alone(opener, budget), period.end_s[0] - opener.sent_s, opener.input_tokens))
        elif one_seat and before and opener.sent_s + delay_s < before.end_s[-1]:  # it was waiting for the seat
            spans.append((_prefill_alone(opener, budget), period.end_s[0] - before.end_s[-1], 0))
        # The last passes may hold chunks of a prompt that ends after the clock has stopped.
        if ((sent_s < period.end_s[-1]) & (first_s > period.end_s[-1]) & (sent_s > period.end_s[0])).any():
            cuts.pop()
        for start, end in pairwise(cuts):
            spans.append((period.rows(slice(start + 1, end + 1)), period.end_s[end] - period.end_s[start], 0))
    spans = [span for span in spans if span[1] > 0]
    rows = np.concatenate([np.zeros((0, 5)), *(span[0] for span in spans)])
    numbers = np.arange(len(spans)).repeat([len(span[0]) for span in spans])
    seconds, opening = (np.array([span[place] for span in spans], dtype=float) for place in (1, 2))
    return Spans(MeasuredPasses(*np.vstack([rows.T, np.full(len(rows), np.nan)])), numbers, seconds, opening)


def _prefill_alone(answer: Answer, budget: int) -> Floats:
    done = np.arange(min(answer.cached_tokens, answer.input_tokens - 1), answer.input_tokens, budget)
    return np.column_stack([np.minimum(answer.input_tokens - done, budget), done, 1 + 0 * done, 0 * done, 0 * done])


def find_fullness(answers: Sequence[Answer], budget: int, delay_s: float) -> Fullness:
    """A request that waits while no prompt is computed lacks a seat, or else KV."""
    sent_s = np.sort([answer.sent_s for answer in answers]) + delay_s
    begun = 0
    decoding, context, blocked = [], [], []
    for period in _busy_periods(answers, budget):
        started = begun + np.searchsorted(np.sort(period.start), np.arange(len(period.end_s)), side="right")
        waits = (np.searchsorted(sent_s, np.r_[0, period.end_s[:-1]]) > started) & (period.prefill == 0)
        waits &= period.next_is_a_departure()
        blocked.append(np.convolve(waits, np.ones(_BLOCKED_PASSES))[: len(waits)] == _BLOCKED_PASSES)
        decoding.append(period.decoding)
        context.append(period.context)
        begun += len(period.answers)
    sequences, tokens, stuck = map(np.concatenate, (decoding, context, blocked))
    # For some passes in a row, since one request's last token and the next one's first can seem to overlap.
    steady = np.r_[False, sequences[1:] == sequences[:-1]]
    most = sequences[steady].max(initial=1)
    short_of_kv = stuck & (sequences < 0.9 * most) & (tokens > 0.6 * tokens.max())
    seats_full, kv_full = (bool(passes.sum() >= 2) for passes in (stuck & (sequences >= most), short_of_kv))
    return Fullness(int(most), int(tokens.max()), seats_full, kv_full)


def find_budget(probes: Sequence[tuple[Answer, Answer]]) -> int | None:
    """The most tokens in a pass, from how many long gaps each prompt made in the stream of a request beside it.

    None if no prompt was split. Of the budgets that explain the most probes, it is the roundest.
    """
    counts = [(prompt.input_tokens, *count) for witness, prompt in probes if (count := _chunks(witness, prompt))]
    if not counts:
        return None
    tokens, chunks, slack = np.array(counts).T
    votes = (np.abs(np.ceil(tokens / (_BUDGETS[:, None] - 1)) - chunks) <= slack).sum(axis=1)
    if votes.max() <= np.count_nonzero(chunks <= 1 + slack):
        return None
    best = _BUDGETS[votes == votes.max()]
    return int(max(best, key=lambda budget: max(budget & -budget, 100 * (budget % 100 == 0), budget % 500 == 0)))


def _chunks(witness: Answer, prompt: Answer) -> tuple[int, int] | None:
    """How many passes computed the prompt, and by how many that may be out."""
    times, first_s = witness.token_s(), prompt.chunk_s[0]
    last = int(np.abs(times - first_s).argmin())
    if not 0 < last < len(times) - 1:
        return None
    gaps, sent = np.diff(times), max(np.searchsorted(times, prompt.sent_s) - 1, 0)
    before, usual = gaps[sent : last - 1], np.median(np.r_[gaps[:sent], gaps[last:]])
    if witness.output_tokens > 1.5 * len(witness.chunk_s):
        return _chunks_unseen(witness, prompt, usual)
    # A full chunk takes about as long as the last one, or longer.
    if before.max(initial=0) < max(1.1 * usual + 0.001, 0.6 * gaps[last - 1]):
        # If the last pass does not stand out either, chunks may be hiding behind the reading of the weights.
        return (1, 0) if gaps[last - 1] > 1.5 * usual else None
    return 1 + int((before > np.sqrt(usual * before.max())).sum()), 0


def _chunks_unseen(witness: Answer, prompt: Answer, usual_s: float) -> tuple[int, int] | None:
    """Where tokens come several at a time: those around the prompt, less the usual passes before and after it."""
    start, end = np.searchsorted(witness.chunk_s, [prompt.sent_s, prompt.chunk_s[0]]) - (1, 0)
    if start < 0 or end == len(witness.chunk_s):
        return None
    delay_s = max(witness.token_s()[0] - witness.sent_s - usual_s, 0)
    outside_s = prompt.sent_s + delay_s - witness.chunk_s[start] + witness.chunk_s[end] - prompt.chunk_s[0]
    tokens = witness.tokens_by_chunk()
    return max(round(tokens[end] - tokens[start] - outside_s / usual_s - 0.5), 1), 1
