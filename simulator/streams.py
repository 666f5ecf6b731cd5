"""Named random streams. A draw depends on the seed and its name, never on the order of events."""

import zlib

import numpy as np
from numpy.typing import NDArray

_STEP = 0x9E3779B97F4A7C15
# As arrays, since NumPy takes as long to convert a Python integer as to apply it to a short row.
_STEPS, _FIRST, _SECOND, _30, _27, _31, _11 = (
    np.array(number, np.uint64) for number in (_STEP, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 30, 27, 31, 11)
)


def stream(seed: int, name: str, *keys: int) -> np.random.Generator:
    """The generator for one purpose, and within it for one user or request."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), *keys)))


class Draws:
    """Uniform draws addressed by (row, position), for where a generator a row would cost too much.

    This is the SplitMix64 generator (Steele, Lea and Flood, 2014), whose n-th output needs no earlier one.
    """

    def __init__(self, seed: int, name: str) -> None:
        self._key = int(stream(seed, name).integers(2**63))

    def row(self, row: int, start: int, stop: int, *keys: int) -> NDArray[np.float64]:
        """The draws in [0, 1) at positions `start` to `stop` - 1, each below 2**32. Any key above 0 gives others."""
        key = self._key + (hash(keys) if any(keys) else 0)  # the hash of whole numbers is the same in every process
        state = np.arange(start, stop, dtype=np.uint64)
        state *= _STEPS
        state += (key + (row << 32) * _STEP) % 2**64
        state ^= state >> _30
        state *= _FIRST
        state ^= state >> _27
        state *= _SECOND
        state ^= state >> _31
        return (state >> _11) * 2.0**-53
