"""From a log of measured requests to a GPU file: the rates and limits with which the simulator repeats the log."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simulator.calibration.log import LOSS, TOLERANCE, Log, Values, descend
from simulator.calibration.log_file import LIMITS, read_log
from simulator.calibration.robust import standard_errors
from simulator.calibration.served import RATES, Calibration, Replayer, Served, compared
from simulator.hardware.gpu import Gpu
from simulator.request import Floats
from simulator.results.table import Table

_FITTED_SHARE = 2 / 3
_BUDGETS = (256, 512, 1024, 2048, 4096, 8192, 16384)
_SEATS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_KV_SHARES = np.arange(0.5, 1.11, 0.05)  # of the most that the log shows, which counts preempted requests too
_BETTER = 0.85  # a limit is believed if it leaves at most this share of the loss
_STEP = 0.01  # of a rate's scale, for a derivative: large enough to see past the passes that a request just misses


def calibrate_to_log(path: Path, served: Served, name: str, settings: Mapping[str, Any]) -> Calibration:
    """Fits the first two thirds of the log, and gives the error on the rest. `settings` are scenario keys."""
    trace, given, notes = read_log(path, settings)
    timed = np.flatnonzero(trace["measured_latency_s"] > 0)
    first = trace.rows(slice(timed[round(_FITTED_SHARE * len(timed))]))
    with served.simulator(trace) as simulator:
        search = _LogFit(first, served, simulator, given)
        search.run()
        method = f"Fitted by simulating the first {len(first):,} requests of {path.name}."
        limits = search.values.keys() & LIMITS
        sources = {f"limits.{key}": "Given." if key in given else method for key in LIMITS if key in limits}
        assumed = {
            f"limits.{key}": f"The log does not show it. Set server.{key}." for key in LIMITS if key not in limits
        }
        sources = {"rates": method, "host": method} | sources
        gpu = search.gpu(search.values, name, assumed=assumed | search.unsure(), sources=sources)
        fitted = Calibration(gpu, 0, np.nan, np.nan, _too_alike(first), len(first), None, tuple(notes))
        return compared(fitted, simulator.run(gpu), len(first))


def _too_alike(trace: Table) -> tuple[str, ...]:
    alike = [name for name in ("input_tokens", "output_tokens") if trace[name].std() < 0.1 * trace[name].mean()]
    words = f"The log's {' and '.join(alike)} hardly vary, so the rates may hold for no other lengths."
    return (words,) if alike else ()


class _LogFit:
    """Least squares on the logarithms of the simulated over the measured times. `values` has rates and limits."""

    def __init__(self, trace: Table, served: Served, simulator: Replayer, given: dict[str, int]) -> None:
        self._trace, self._simulator, self._given = trace, simulator, given
        self._log = Log(trace, served, given.get("max_sequences"))
        self.values: Values = self._log.guess() | {"request_s": 0.0} | given
        self._scales: Values = {}  # of those that are free
        self._slopes = np.zeros((0, 0))  # of the errors, by each of them

    def run(self) -> None:
        if np.mean(self._log.ttft_s > 0) < 0.5:
            self._guess_seats()
            limits = [{"max_batch_tokens": budget} for budget in _BUDGETS]
        else:
            limits = [{"kv_tokens": round(self._log.most_tokens * share)} for share in _KV_SHARES]
            limits += [{"max_sequences": self._log.most_sequences}]
            self._take_best(limits)
            limits += [{"max_batch_tokens": budget} for budget in _BUDGETS]
        self._descend()
        while self._take_best(limits):
            self._descend()

    def gpu(self, values: Values, name: str = "trial", **more: Any) -> Gpu:
        limits = {key: max(round(values[key]), 1) for key in LIMITS if key in values}
        rates = {key: value for key, value in values.items() if key not in LIMITS}
        return self._log.served.gpu(name, rates, held_tokens=self._log.most_tokens, limits=limits, **more)

    def unsure(self) -> dict[str, str]:
        """The rates that are within four standard errors of 0. It takes so many since neighbours err alike."""
        errors = standard_errors(self._slopes, TOLERANCE)
        error_of = dict(zip(self._scales, errors * list(self._scales.values()), strict=True))
        why = "The log hardly tells it from the other rates, so loads unlike the log's may come out wrong."
        return {f"rates.{name}": why for name in RATES if not 0 < 4 * error_of[name] < self.values[name]}

    def _guess_seats(self) -> None:
        """With no times to first token, each number of seats implies other waits, and so other rates."""
        logs = {
            seats: Log(self._trace, self._log.served, seats) for seats in _SEATS if seats < self._log.most_sequences
        }
        if self._take_best([log.guess() | {"max_sequences": seats} for seats, log in logs.items() if log.possible], 1):
            self._log = logs[int(self.values["max_sequences"])]

    def _take_best(self, changes: list[Any], better: float = _BETTER) -> bool:
        """Takes the change that explains the log best, if it is better enough. Limits already set stay."""
        trials = [self.values | change for change in changes if not change.keys() & self.values.keys() & {*LIMITS}]
        losses = [self._loss(trial) for trial in trials]
        if not trials or min(losses) >= better * self._loss(self.values):
            return False
        self.values = trials[int(np.argmin(losses))]
        return True

    def _descend(self) -> None:
        times_s = np.r_[self._log.ttft_s, self._log.latency_s]
        self._scales = self._log.scales | {"request_s": 5 * float(times_s[times_s > 0].min())}
        if "kv_tokens" in self.values.keys() - self._given.keys():
            self._scales["kv_tokens"] = self.values["kv_tokens"]
        self.values, self._slopes = descend(self._errors, self.values, self._scales, _STEP, most=15)

    def _loss(self, values: Values) -> float:
        """Less what new rates would take up, once the slopes are known: the old ones have made up for any limit."""
        errors = self._errors(values)
        if self._slopes.size:
            errors = errors - self._slopes @ np.linalg.lstsq(self._slopes, errors)[0]
        return LOSS.of(errors)

    def _errors(self, values: Values) -> Floats:
        """Of first tokens, of the rest of each answer, and the log's own: many wrong rates give the right queue."""
        log = self._log
        simulated = self._simulator.run(self.gpu(values)).tables["requests"].rows(slice(len(log.ttft_s)))
        ours, real = np.where(log.ttft_s > 0, (simulated["ttft_s"], log.ttft_s), 0)
        ours, real = np.r_[ours, simulated["latency_s"] - ours], np.r_[real, log.latency_s - real]
        # A request that was refused, as too long for the KV on trial, counts as far off.
        errors = np.nan_to_num(np.log(np.maximum(ours[real > 0], 1e-9) / real[real > 0]), nan=1)
        return np.asarray(np.r_[errors, log.errors(values)])
