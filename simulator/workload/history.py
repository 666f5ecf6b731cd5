"""What a gateway can learn of lengths and acceptance from the requests that have ended."""

from array import array
from bisect import bisect_right
from collections import defaultdict, deque
from dataclasses import replace
from math import log2, sqrt
from typing import NamedTuple

import numpy as np

from simulator.clock import NEVER
from simulator.request import Floats, Request, Requests, Service

_KEPT = 512  # ended requests of each class
_HALF_LIFE = 100  # the ended requests of its class after which one counts half
_BANDWIDTH = 0.15  # octaves of prompt size, within which requests count as alike
_BINS_AN_OCTAVE = 12  # prompts in one bin share a forecast
_STALE = 1 / 16  # a forecast is made afresh once this part of its class's record is new
_QUANTILES = (np.arange(32) + 0.5) / 32
# The first guess is short, since a request that is refused for a wrong guess teaches nothing.
_FIRST_TOKENS = 24
_FIRST_ACCEPTANCE = 0.7
_FEW_DRAFTS = 10  # a request with this many counts half towards the acceptance


class _Ended(NamedTuple):
    octave: float  # of its prompt's size
    tokens: int
    whole: bool  # otherwise it was cut short, and its length is only known to be more
    accepted: int
    refused: int


class LikelyLengths:
    """Equally likely output lengths, and the mean acceptance, of requests of one class and prompt size."""

    def __init__(self, lengths: Floats, acceptance: float) -> None:
        self.acceptance = acceptance
        self.lengths: list[float] = lengths.tolist()
        counts = np.arange(len(lengths), 0, -1)
        self._means: list[float] = (lengths[::-1].cumsum()[::-1] / counts).tolist()
        self._squares: list[float] = ((lengths**2)[::-1].cumsum()[::-1] / counts).tolist()

    def given(self, generated: int) -> tuple[int, float, float]:
        passed = bisect_right(self.lengths, generated)
        if passed == len(self.lengths):
            rest = max(generated / 2, 1)  # it has outrun all that is known
            return round(generated + rest), rest, generated + rest / 4
        mean = self._means[passed]
        return max(round(mean), generated + 1), sqrt(max(self._squares[passed] - mean**2, 0)), self.lengths[passed]


class History:
    """One for the whole run, so that the router and every server share it."""

    def __init__(self) -> None:
        self._classes: dict[int, _Record] = defaultdict(_Record)
        self._ids, self._tokens, self._acceptance = array("q"), array("q"), array("d")  # of each prediction made

    def predict(self, request: Request) -> None:
        """Replaces the predictions of a request that is being sent."""
        size_bin = round(log2(request.input_tokens) * _BINS_AN_OCTAVE)
        forecast = request.forecast = self._classes[request.group].forecast(size_bin)
        request.predicted_tokens, request.predicted_acceptance = forecast.given(0)[0], forecast.acceptance
        self._ids.append(request.id)
        self._tokens.append(request.predicted_tokens)
        self._acceptance.append(forecast.acceptance)

    def learn(self, service: Service, watched_until: int | None) -> None:
        """From a request that has ended. One that was refused says nothing, but it ages what is known.

        `watched_until` is its end, if its server would have stopped it at its deadline.
        """
        request, tokens = service.request, service.committed_tokens
        whole = tokens == request.output_tokens
        if not whole and watched_until is not None and request.deadline_per_token and request.deadline != NEVER:
            # A deadline that grows with the output stops short ones first, so the time that it lasted is evidence.
            lasted = (watched_until - request.deadline_for(0)) // request.deadline_per_token
            tokens, whole = max(tokens, lasted), watched_until >= request.deadline
        ended = _Ended(log2(request.input_tokens), tokens, whole, service.accepted, service.refused)
        self._classes[request.group].add(ended)

    def as_predicted(self, requests: Requests) -> Requests:
        order = np.argsort(self._ids)
        tokens, acceptance = np.array(self._tokens)[order], np.array(self._acceptance)[order]
        return replace(requests, predicted_tokens=tokens, predicted_acceptance=acceptance)


class _Record:
    """One class's last requests."""

    def __init__(self) -> None:
        self._ended: deque[_Ended] = deque(maxlen=_KEPT)
        self._new = 0
        self._columns = np.empty((len(_Ended._fields) + 1, 0))  # with each one's weight for its age, shortest first
        self._forecasts: dict[int, LikelyLengths] = {}

    def add(self, ended: _Ended) -> None:
        self._ended.append(ended)
        self._new += 1

    def forecast(self, size_bin: int) -> LikelyLengths:
        if self._new > len(self._ended) * _STALE:
            self._sort()
        if size_bin not in self._forecasts:
            octave, tokens, whole, accepted, refused, recency = self._columns
            weights = recency / (1 + ((octave - size_bin / _BINS_AN_OCTAVE) / _BANDWIDTH) ** 2) ** 2
            lengths = kaplan_meier(tokens, whole, weights) if len(tokens) else _tail(0, _FIRST_TOKENS, 1)
            self._forecasts[size_bin] = LikelyLengths(lengths, _acceptance(accepted, refused, weights))
        return self._forecasts[size_bin]

    def _sort(self) -> None:
        ages = np.arange(len(self._ended))[::-1]
        columns = np.vstack([np.array(self._ended).T, 0.5 ** (ages / _HALF_LIFE)])
        tokens, whole = columns[1:3]
        order = np.lexsort((-whole, tokens))
        self._columns, self._new, self._forecasts = columns[:, order[tokens[order] > 0]], 0, {}


def kaplan_meier(tokens: Floats, whole: Floats, weights: Floats) -> Floats:
    """The quantiles of lengths, in rising order, of which those not `whole` are lower bounds.

    One that was cut short hands its weight on to those that went further.
    """
    at_risk = weights[::-1].cumsum()[::-1]
    survival = (1 - whole * weights / at_risk).cumprod()
    places = (1 - survival).searchsorted(_QUANTILES)
    if places[-1] < len(tokens):
        lengths: Floats = tokens[places]
        return lengths
    # The longest was cut short. Those still going are taken to end at the rate at which the others did.
    ended = weights @ whole
    mean = float(min(weights @ tokens / ended, tokens[-1]) if ended else tokens[-1])
    return np.where(places < len(tokens), tokens.take(places, mode="clip"), _tail(tokens[-1], mean, survival[-1]))


def _tail(start: float, mean: float, share: float) -> Floats:
    """The quantiles of a `share` of lengths that go on from `start` by an exponential amount."""
    lengths: Floats = start + 1 + mean * np.log(share / (1 - _QUANTILES))
    return lengths


def _acceptance(accepted: Floats, refused: Floats, weights: Floats) -> float:
    """The mean over requests, not over drafts: a request whose drafts are accepted is given more of them."""
    weights = weights / (weights.max(initial=0) * (accepted + refused + _FEW_DRAFTS))
    return float((weights @ accepted + 0.25 * _FIRST_ACCEPTANCE) / (weights @ (accepted + refused) + 0.25))
