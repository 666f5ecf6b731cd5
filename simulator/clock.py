"""Simulated time: whole picoseconds.

Sums of integers are exact, so an arrival ties with an epoch when it should, and a run of passes ends at
the same tick whether it is skipped or stepped through.
"""

from simulator.errors import InputError

SECOND = 10**12
NEVER = 10**30
_NEVER_S = NEVER / SECOND
LONGEST_LIFE = 2**62  # of a request whose tokens are timed, so that their ticks fit an array


def ticks(seconds: float) -> int:
    """Seconds as ticks. Rounds to a nanosecond, which a float still resolves months into a trace."""
    return round(seconds * 1e9) * 1000 if seconds < _NEVER_S else NEVER


def check_life(span: int | float) -> None:
    if span > LONGEST_LIFE:
        raise InputError(
            f"A request would live for more than {LONGEST_LIFE // SECOND // 86400} days, which is the limit "
            "on a request's life. Check server.slowdown, the throttles, the delays and the capacities of links."
        )


def next_multiple(time: int, period: int) -> int:
    """The first multiple of `period` at or after `time`."""
    return -(-time // period) * period
