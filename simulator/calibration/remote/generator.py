"""A load on a server that ends at its budget, and keeps every answer however it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from math import isfinite
from typing import Literal, NamedTuple

import numpy as np

from simulator.calibration.remote.answer import Answer, ServerError
from simulator.calibration.remote.endpoint import Endpoint
from simulator.errors import InputError
from simulator.results.table import Table

MAX_BUDGET_S = 86_400
_FAILURES_IN_A_ROW = 10
_TICK_S = 0.05
_BEHIND = 0.4  # of the time, for which a timer of `_TICK_S` was overdue; chunks then wait as long to be read

Say = Callable[[str], None]
Ending = Literal["done", "budget", "interrupt", "error"]


class Planned(NamedTuple):
    """A request to send after `delay_s`. The delay of the turn that comes `then` counts from this one's answer."""

    delay_s: float
    input_tokens: int
    output_tokens: int
    row: int = 0  # of its trace
    then: "Planned | None" = None


class LoadGenerator:
    def __init__(self, endpoint: Endpoint, budget_s: float) -> None:
        if not (isfinite(budget_s) and 0 < budget_s <= MAX_BUDGET_S):
            raise InputError(f"--budget-s: should be above 0 and at most {MAX_BUDGET_S:,}, not {budget_s:g}.")
        self.endpoint, self.budget_s = endpoint, budget_s
        self.answers: list[Answer] = []  # in the order of sending
        self.ending: Ending = "done"
        self.error: ServerError | None = None  # that stopped it
        self._failures = 0
        self._start_s = self._behind_s = 0.0

    def run(self, load: Callable[[], Awaitable[None]]) -> None:
        """Greets the server and sends the load. Raises only if nothing could be sent."""
        try:
            asyncio.run(self._within_budget(load))
        except KeyboardInterrupt:
            self.ending = "interrupt"
        except TimeoutError:
            self.ending = "budget"
        except ServerError as error:
            self.error = error
        self.answers.sort(key=lambda answer: answer.sent_s)
        if self.error:
            self.ending = "error"
        if not self.answers and self.ending != "interrupt":
            why = self.error or f"no answer came within the budget of {self.budget_s:g} s. Raise --budget-s"
            raise InputError(f"{self.endpoint.url}: {why}. Nothing was measured.")

    async def _within_budget(self, load: Callable[[], Awaitable[None]]) -> None:
        self._start_s = asyncio.get_running_loop().time()
        async with asyncio.timeout(self.budget_s):
            await self.endpoint.greet()
            watch = asyncio.create_task(self._watch())
            await load()
            watch.cancel()

    async def _watch(self) -> None:
        while True:
            due_s = self.now_s() + _TICK_S
            await asyncio.sleep(_TICK_S)
            self._behind_s += self.now_s() - due_s

    def now_s(self) -> float:
        return asyncio.get_running_loop().time() - self._start_s

    async def ask(self, request: Planned, due_s: float, started: asyncio.Event | None = None) -> None:
        """Sends it now, and then its later turns."""
        turn: Planned | None = request
        while turn and not self.error:
            answer = Answer(turn.input_tokens, turn.output_tokens, self.now_s(), due_s, turn.row)
            self.answers.append(answer)
            await self.endpoint.stream(answer, self.now_s, started)
            self._failures = self._failures + 1 if answer.error else 0
            if answer.error and (answer.error.fatal or self._failures >= _FAILURES_IN_A_ROW):
                self.error = self.error or answer.error
            if turn := turn.then:
                await self._wait_until(due_s := self.now_s() + turn.delay_s)

    async def send(self, requests: Sequence[Planned], at_once: int) -> bool:
        """Sends each on time, unless `at_once` others are in flight, and waits for all. Returns whether we kept up.

        After an error that stops the generator, it sends no more and lets those in flight finish.
        """
        start_s, behind_s, room = self.now_s(), self._behind_s, asyncio.Semaphore(at_once)
        async with asyncio.TaskGroup() as group:
            for request in requests:
                await self._wait_until(start_s + request.delay_s)
                await room.acquire()
                if self.error:
                    break
                group.create_task(self.ask(request, start_s + request.delay_s)).add_done_callback(
                    lambda _: room.release()
                )
        return self._behind_s - behind_s < _BEHIND * max(self.now_s() - start_s, 1)

    async def _wait_until(self, time_s: float) -> None:
        """Without yielding if it is due: with many streams open, a turn of the event loop takes milliseconds."""
        while not self.error and (wait_s := time_s - self.now_s()) > 1e-6:
            await asyncio.sleep(min(wait_s, 1))

    def why_stopped(self) -> str:
        """Empty if it ran to its end."""
        reasons = {"budget": f"the budget of {self.budget_s:g} s ran out", "interrupt": "it was interrupted"}
        return str(self.error or reasons.get(self.ending, ""))


def as_trace(answers: Sequence[Answer], start_s: float) -> Table:
    """A native trace. A request that failed before its first token has no output, so readers skip it."""
    failures = ["" if answer.complete else str(answer.error or "cut off when sending stopped") for answer in answers]
    names = {name: code for code, name in enumerate(dict.fromkeys(failures))}
    columns: dict[str, list[float]] = {
        "arrival_s": [answer.sent_s - start_s for answer in answers],
        "input_tokens": [answer.input_tokens for answer in answers],
        "output_tokens": [each.output_tokens if each.complete or each.error else each.max_tokens for each in answers],
        "cached_tokens": [min(answer.cached_tokens, answer.input_tokens) for answer in answers],
        "measured_ttft_s": [answer.ttft_s for answer in answers],
        "measured_latency_s": [answer.latency_s for answer in answers],
    }
    table = {name: np.round(values, 6) for name, values in columns.items()}
    return Table(table | {"failure": np.array([names[name] for name in failures])}, {"failure": tuple(names)})
