"""Which draft tokens the target accepts. The draw belongs to the output position, so every policy meets the same."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from simulator.request import Bools, Floats, Ints, Request
from simulator.streams import Draws

_LONGEST_RUN = 255  # that a byte holds, and more than any depth


class Acceptance:
    """`by_position` has, for the classes that give it, the chance of a round's first draft, its second, and so on."""

    def __init__(self, seed: int, by_position: Mapping[int, Sequence[float]] | None = None) -> None:
        self._draws, self._by_position = Draws(seed, "accepted"), by_position or {}

    def runs(self, request: Request) -> bytes:
        """By the tokens left, how many drafts in a row would be accepted. Drafts of the last token add nothing."""
        *early, later = self._by_position.get(request.group, (request.acceptance,))
        draws = self._row(request, 0)
        draws[-1] = np.inf
        runs = b"".join(map(_counting_up, map(len, (draws < later).tobytes()[::-1].split(b"\0"))))
        for chance in reversed(early):  # one more draft, ahead of those counted so far
            longer = np.frombuffer(runs, np.uint8)[:-1].clip(max=_LONGEST_RUN - 1) + 1
            runs = b"\0" + (longer * (draws < chance)[::-1]).tobytes()
        return runs

    def round_ends(self, request: Request, start: int, depth: int) -> Ints:
        """The tokens made by the end of each round, counted from output position `start`."""
        if request.group not in self._by_position:
            return round_ends(self._row(request, start) >= request.acceptance, depth)
        runs, total, ends = self.runs(request), request.output_tokens - start, [0]
        while ends[-1] < total:
            ends.append(ends[-1] + min(runs[total - ends[-1]], depth) + 1)
        return np.array(ends[1:])

    def _row(self, request: Request, start: int) -> Floats:
        return self._draws.row(request.session, start, request.output_tokens, request.turn, request.attempt)


@lru_cache(maxsize=256)
def _counting_up(accepted: int) -> bytes:
    """0 for a refused draft, and then 1, 2, 3 and so on for those accepted ahead of it."""
    return bytes(range(min(accepted, _LONGEST_RUN) + 1)).ljust(accepted + 1, bytes([_LONGEST_RUN]))


def round_ends(refused: Bools, depth: int) -> Ints:
    """The tokens made by the end of each round, from the first position of `refused` to the last.

    A round ends on a refused draft, which the target replaces, or on the extra token after `depth` accepted ones.
    """
    made: Ints = np.arange(1, len(refused) + 1)
    ends = (made - np.maximum.accumulate(made * refused)) % (depth + 1) == 0
    ends[-1] = True
    return made.compress(ends)
