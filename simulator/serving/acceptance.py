"""Which draft tokens the target accepts. The draw belongs to the output position, so every policy meets the same."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from simulator.request import Bools, Floats, Ints, Request
from simulator.streams import Draws

_LONGEST_RUN = 255  # that a byte holds, and more than any depth
_SHORT = 2048  # tokens; a longer output is drawn only if it drafts


class Acceptance:
    """`by_position` has, for the classes that give it, the chance of a round's first draft, its second, and so on."""

    def __init__(self, seed: int, by_position: Mapping[int, Sequence[float]] | None = None) -> None:
        self._draws, self._by_position = Draws(seed, "accepted"), by_position or {}
        self._coming: Sequence[Request] = ()
        self._known: dict[Request, bytes] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        """If one of these drafts, the runs of all are drawn together, which is several times as quick."""
        self._coming = requests

    def runs(self, request: Request) -> bytes:
        """By the tokens left, how many drafts in a row would be accepted. Drafts of the last token add nothing."""
        if request not in self._known and request in self._coming:
            together = [each for each in self._coming if each.output_tokens <= _SHORT or each is request]
            self._coming, self._known = (), dict(zip(together, self._runs(together), strict=True))
        runs = self._known.get(request) or self._runs([request])[0]
        for chance in reversed(self._by_position.get(request.group, ())[:-1]):  # one more draft, ahead of the others
            longer = np.frombuffer(runs, np.uint8)[1:-1].clip(max=_LONGEST_RUN - 1) + 1
            runs = b"\0\0" + (longer * (self._row(request, 0)[-2::-1] < chance)).tobytes()
        return runs

    def round_ends(self, request: Request, start: int, depth: int) -> Ints:
        """The tokens made by the end of each round, counted from output position `start`."""
        if request.group not in self._by_position:
            return round_ends(self._row(request, start) >= request.acceptance, depth)
        runs, total, ends = self.runs(request), request.output_tokens - start, [0]
        while ends[-1] < total:
            ends.append(ends[-1] + min(runs[total - ends[-1]], depth) + 1)
        return np.array(ends[1:])

    def _runs(self, requests: list[Request]) -> list[bytes]:
        """At the chance of a round's later drafts. Each request has a place for each count of tokens left."""
        sizes = [each.output_tokens + 1 for each in requests]
        chances = np.array([self._by_position.get(each.group, (each.acceptance,))[-1] for each in requests])
        draws = self._draws.rows([(each.session, (each.turn, each.attempt)) for each in requests], sizes)
        refused, ends = draws >= chances.repeat(sizes), list(accumulate(sizes))
        refused[[end - 1 - left for end in ends for left in (0, 1)]] = True
        places = np.arange(len(refused))
        places -= np.maximum.accumulate(places * refused[::-1])
        runs = np.minimum(places, _LONGEST_RUN).astype(np.uint8).tobytes()
        return [runs[len(runs) - end : len(runs) - end + size] for end, size in zip(ends, sizes, strict=True)]

    def _row(self, request: Request, start: int) -> Floats:
        return self._draws.row(request.session, start, request.output_tokens, request.turn, request.attempt)


def round_ends(refused: Bools, depth: int) -> Ints:
    """The tokens made by the end of each round, from the first position of `refused` to the last.

    A round ends on a refused draft, which the target replaces, or on the extra token after `depth` accepted ones.
    """
    made: Ints = np.arange(1, len(refused) + 1)
    ends = (made - np.maximum.accumulate(made * refused)) % (depth + 1) == 0
    ends[-1] = True
    return made.compress(ends)
