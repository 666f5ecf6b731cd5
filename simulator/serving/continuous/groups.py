"""AD sequences kept as sums, so that a batch's time and memory are cheap to ask for."""

from functools import cache

from simulator.serving.continuous.kv_cache import KvLine
from simulator.serving.continuous.timing import Line

_LANE_BITS, _LANE = 32, (1 << 32) - 1


class AdGroup:
    """AD sequences on one line. Every context grows by one a pass, so sums stand for them all."""

    __slots__ = ("_block", "_padding", "_paddings", "kv", "line", "origins", "size")

    def __init__(self, line: Line, kv: KvLine, block_tokens: int) -> None:
        self.line, self.kv, self._block = line, kv, block_tokens
        self.size = 0
        self.origins = 0  # the sum of the contexts, less one each for every pass so far
        self._padding, self._paddings = 0, _packed_paddings(block_tokens)

    def count(self, origin: int, sign: int) -> None:
        """Adds (1) or takes out (-1) a sequence whose context is `origin` plus the passes so far."""
        self.size += sign
        self.origins += sign * origin
        self._padding += sign * self._paddings[origin % self._block]

    def held_bytes(self, passes: int) -> float:
        """The KV of their contexts after that many passes, in whole blocks."""
        padding = self._padding >> passes % self._block * _LANE_BITS & _LANE
        return (self.origins + passes * self.size + padding) * self.kv.token_bytes + self.size * self.kv.base_bytes


@cache
def _packed_paddings(block: int) -> list[int]:
    """By a length's residue: the unused tokens in its last block after it grows by 0, 1, ... tokens.

    They are packed in the lanes of one integer, so that one addition keeps a batch's sum for every later pass. Adding
    them up by sequence would cost each change of the batch as much as the batch is large.
    """
    return [sum(-(rest + growth) % block << growth * _LANE_BITS for growth in range(block)) for rest in range(block)]
