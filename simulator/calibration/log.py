"""What a log of measured requests says of a server's rates by itself, whatever its limits and its queue.

Between two of the log's first or last tokens the batch is the same, so that rates give the number of passes there.
A request gets one token from each, and so the passes between its own first and last must come to its length.
"""

from collections.abc import Callable

import numpy as np

from simulator.calibration.passes import MeasuredPasses
from simulator.calibration.robust import HuberLoss, fit_robustly
from simulator.calibration.served import RATES, Served
from simulator.request import Floats
from simulator.results.table import Table

TOLERANCE = 0.02  # of a time
LOSS = HuberLoss(TOLERANCE)
# Each rate is drawn towards another, so that where the log cannot tell two apart they stay as they are on a GPU.
_TIES = {"attention_flop_s": "flop_s", "mixed_kv_byte_s": "kv_byte_s", "kv_byte_s": "weight_byte_s"}
_TIE = 0.003  # the gain in the mean error that is worth a factor of e between them

Values = dict[str, float]


class Log:
    """Where it has no time to first token, a request is taken to start when one of that many `seats` is free."""

    def __init__(self, trace: Table, served: Served, seats: int | None = None) -> None:
        self.served, self.ttft_s, self.latency_s = served, trace["measured_ttft_s"], trace["measured_latency_s"]
        timed = trace.rows(self.latency_s > 0)
        arrival_s, inputs, streamed = timed["arrival_s"], timed["input_tokens"], timed["measured_ttft_s"] > 0
        end_s = arrival_s + timed["measured_latency_s"]
        free_s = np.r_[np.zeros(min(seats or len(timed), len(timed))), np.sort(end_s)][: len(timed)]
        first_s = np.where(streamed, arrival_s + timed["measured_ttft_s"], np.maximum(arrival_s, free_s))
        self.possible = bool(np.mean(first_s <= end_s) > 0.95)
        first_s = np.minimum(first_s, end_s - 1e-6)
        self._tokens = timed["output_tokens"] - streamed

        times, places = np.unique(np.r_[first_s, end_s], return_inverse=True)
        self._first, self._last = places.reshape(2, -1)
        self._lengths_s = np.diff(times)
        # Those that end later ran beside requests which came after these.
        self._whole = end_s <= max(first_s.max(), np.median(end_s))
        pace = self._tokens / (end_s - first_s)  # taken to be even, for the contexts alone
        running = self._while_running(np.ones(len(timed))).round()
        context = self._while_running(inputs - pace * first_s) + self._while_running(pace) * times[1:]
        self.most_sequences, self.most_tokens = int(running.max()), int(context.max())
        context -= self._while_running(pace) * self._lengths_s / 2
        batch = np.maximum(running, 1), np.maximum(context, 0) / np.maximum(running, 1)
        self._pass_work = self._work(MeasuredPasses(0 * running, 0 * running, 0 * running, *batch, self._lengths_s))

        # A prompt is computed just before its first token, or else just after its start.
        at = np.maximum(self._first - streamed, 0)
        prompt = np.maximum(inputs - timed["cached_tokens"], 1), timed["cached_tokens"], np.ones(len(timed))
        added = self._work(MeasuredPasses(*prompt, batch[0][at], batch[1][at], end_s)) - self._pass_work[at]
        self._prompt_work = np.zeros_like(self._pass_work)
        np.add.at(self._prompt_work, at, added * (self._first >= streamed)[:, None])

        # About the value at which each rate would take all of the time by itself.
        work = self._tokens @ self._pass_work[self._first] + (np.abs(added) * batch[0][at, None]).sum(axis=0)
        scales = (end_s - arrival_s * ~streamed - first_s * streamed).sum() / np.maximum(work, 1)
        self.scales = dict(zip(RATES, np.minimum(scales, 1e-7).tolist(), strict=True))

    def errors(self, values: Values) -> Floats:
        """By how much each request's passes miss its length, and then how far the tied rates are apart."""
        rates = np.array([values[rate] for rate in RATES])
        passes = (self._lengths_s - self._prompt_work @ rates) / np.maximum(self._pass_work @ rates, 1e-9)
        so_far = np.r_[0, np.cumsum(passes)]
        misses = (so_far[self._last] - so_far[self._first] - self._tokens) / (self._tokens + 10)
        # A request that was preempted sat passes out, so a great surplus counts for little.
        misses = np.where(misses > 0, TOLERANCE * np.log1p(np.abs(misses) / TOLERANCE), misses)[self._whole]
        floors = {child: min(self.scales[child], self.scales[parent]) / 50 for child, parent in _TIES.items()}
        ratios = [(values[child] + floor) / (values[_TIES[child]] + floor) for child, floor in floors.items()]
        return np.asarray(np.r_[misses, _TIE * len(misses) * np.log(ratios)])

    def guess(self) -> Values:
        start = {rate: scale * (0.6 if rate == "weight_byte_s" else 0.05) for rate, scale in self.scales.items()}
        return descend(self.errors, start, self.scales, step=1e-6, most=60)[0]

    def _while_running(self, amounts: Floats) -> Floats:
        """In each interval, the sum over the requests that are decoding."""
        size = len(self._lengths_s) + 1
        return np.cumsum(np.bincount(self._first, amounts, size) - np.bincount(self._last, amounts, size), dtype=float)[
            :-1
        ]

    def _work(self, passes: MeasuredPasses) -> Floats:
        return np.column_stack([self.served.work(passes, rate) for rate in RATES])


def descend(
    errors: Callable[[Values], Floats], values: Values, scales: Values, step: float, most: int
) -> tuple[Values, Floats]:
    """Moves the values that have `scales` to where the errors are least, in at `most` that many steps.

    Returns them, and the errors' slopes by each in units of its scale. Those are taken over `step` of it.
    """
    units = np.array(list(scales.values()))

    def values_at(point: Floats) -> Values:
        return values | dict(zip(scales, (point * units).tolist(), strict=True))

    def slopes(point: Floats, here: Floats) -> Floats:
        return np.column_stack([(errors(values_at(point + move)) - here) / step for move in step * np.eye(len(point))])

    start = np.array([values[name] for name in scales]) / units
    point, found = fit_robustly(lambda point: errors(values_at(point)), slopes, start, LOSS, 0, step / 2, most)
    return values_at(point), found
