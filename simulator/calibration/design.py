"""The load that `measure` sends. Each stage sizes its trials by the times so far, so a CPU gets far less than a GPU."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable
from statistics import median

import numpy as np

from simulator.calibration.remote.answer import Answer, ServerError
from simulator.calibration.remote.generator import LoadGenerator, Planned, Say
from simulator.calibration.timeline import Fullness, find_budget, find_fullness

MAX_PROMPT_TOKENS = 12_000  # past the largest usual token budget, 8,192
MAX_OUTPUT_TOKENS = 400
MAX_REQUESTS = 1500
MAX_AT_ONCE = 288  # past the usual 256 seats
_TOO_LARGE = (400, 413, 422, 500)  # how servers refuse a prompt that their context or memory cannot hold
_STAGGER_S = 0.002  # between the requests of a burst, since a listening socket's backlog may be short
_SHORT = 8  # tokens of a prompt that is to cost little
_UNLIMITED = 2**20
_GOLDEN = 0.618034  # its multiples, less their whole parts, spread evenly from 0 to 1


class _RefusedError(Exception):
    """Ends a stage, but not the load."""


class Design:
    def __init__(self, generator: LoadGenerator, context_tokens: int, at_once: int, say: Say) -> None:
        self.generator, self._context_tokens, self._at_once, self._say = generator, context_tokens, at_once, say
        self.fitted: list[Answer] = []  # of the trials that ended well
        self.alone: list[Answer] = []  # those of them that were short, and sent to a server with no other of ours
        self.probes: list[tuple[Answer, Answer]] = []
        self.check: list[Answer] = []
        self.notes: list[str] = []
        self._random = np.random.default_rng(0)
        self._until_s = 0.0
        self._ttft_s: dict[int, float] = {}  # alone, by the prompt's tokens
        self._gap_s: dict[int, float] = {}  # between tokens, by the batch's size

    async def send(self) -> None:
        # Each stage ends by its share of the budget, and the next has what it leaves. The rest is for the fit.
        stages: dict[str, tuple[Callable[[], Awaitable[None]], float]] = {
            "prompts, one at a time": (self._prompts, 0.21),
            "a prompt beside a stream": (self._interruptions, 0.33),
            "batches": (self._batches, 0.53),
            "long contexts": (self._contexts, 0.62),
            "a mixed load": (self._mixed, 0.76),
            "a second mixed load, as a check": (self._checked, 0.94),
        }
        self._context_tokens = min(self._context_tokens, self.generator.endpoint.context_tokens or _UNLIMITED)
        start_s = self.generator.now_s()
        for number, (title, (stage, share)) in enumerate(stages.items(), 1):
            self._say(f"  {self.generator.now_s():5.0f} s: stage {number} of {len(stages)}, {title}")
            self._until_s = start_s + share * (self.generator.budget_s - start_s)
            try:
                await self._sample_alone()
                await stage()
            except _RefusedError as refusal:
                if not self._ttft_s:
                    raise ServerError(str(refusal)) from None
                self.notes.append(f"The stage of {title} ended early: {refusal}.")

    @property
    def budget(self) -> int | None:
        return find_budget(self.probes)

    @property
    def delay_s(self) -> float:
        """More than a request takes to reach the queue."""
        return 1.5 * median(answer.ttft_s for answer in self.alone)

    async def _sample_alone(self) -> None:
        """The same request all through the load, which shows whether the server's speed holds."""
        for _ in range(2):
            # After a pause of some part of a pass, so that it meets a busy server at any point of one.
            pause_s = len(self.alone) * _GOLDEN % 1 * self._gap_s.get(1, 0)
            self.alone += await self._trial(
                [Planned(pause_s, _SHORT, self._tokens_in(0.3, 6, 24) if self.alone else 6)]
            )
            self._ttft_s[_SHORT] = median(answer.ttft_s for answer in self.alone)
            self._gap_s[1] = median(map(_gap_s, self.alone))
            if self.alone[-1].latency_s > self.generator.budget_s / 150:
                break

    async def _prompts(self) -> None:
        output = self._tokens_in(0.15, 4, 12)
        most = min(MAX_PROMPT_TOKENS, self._context_tokens - min(MAX_OUTPUT_TOKENS, self._context_tokens // 8))
        for tokens in sorted({*(2**power for power in range(2, 14) if 2**power < most), most}):
            if 2.5 * self._prefill_s(tokens) + output * self._gap_s[1] > self._left_s():
                break
            try:
                self._ttft_s[tokens] = (await self._trial([Planned(0, tokens, output)]))[0].ttft_s
            except _RefusedError as refusal:
                self.notes.append(f"No prompt was longer than {max(self._ttft_s):,} tokens. At {tokens:,}, {refusal}.")
                self._context_tokens = max(self._ttft_s) + 4 * output
                break
        # Kernels change with the size of a pass, mostly at small sizes, so those get the first of the time left.
        longest = max(self._ttft_s)
        for tokens in [*_lengths(12, min(longest, 128), 8), *_lengths(4, longest, 24)]:
            # Decoding after a prompt shows the cost of context, and is worth its time only if the prompt is long.
            decoding_s = output * self._gap_s[1]
            if self._prefill_s(tokens) + decoding_s < self._left_s():
                await self._trial([Planned(0, tokens, output if self._prefill_s(tokens) > 3 * decoding_s else 1)])

    async def _interruptions(self) -> None:
        longest = max(
            tokens for tokens in self._ttft_s if tokens <= _SHORT or self._prefill_s(tokens) < self._left_s() / 4
        )
        pairs = zip(_lengths(longest / 8, longest, 10), _lengths(longest / 128, longest / 8, 10), strict=True)
        for tokens in [longest, *itertools.chain(*pairs)]:
            passes = 6 + self._tokens_in(self.delay_s, 0, 50) + min(tokens // 48, self._tokens_in(2, 0, 200))
            if 1.1 * self._prefill_s(tokens) + self._ttft_s[_SHORT] + passes * self._gap_s[1] > self._left_s():
                continue
            start, started = len(self.generator.answers), asyncio.Event()
            async with asyncio.TaskGroup() as group:
                group.create_task(
                    self.generator.ask(Planned(0, _SHORT, min(passes, self._context_tokens // 2)), 0, started)
                )
                await started.wait()
                await asyncio.sleep(1.5 * self._gap_s[1])
                if not self.generator.answers[start].error:
                    await self.generator.ask(Planned(0, tokens, 1), 0)
            witness, prompt = self._keep(start)
            self.probes.append((witness, prompt))

    async def _batches(self) -> None:
        """Doubles the batch until some requests wait. Each is just past a power of two, which limits mostly are."""
        for size in sorted({min(math.ceil(1.125 * 2**power), self._at_once) for power in range(1, 9)}):
            gap_s = _extended(self._gap_s, size)
            least = round(np.clip((0.3 + 3 * size * _STAGGER_S) / gap_s, 7, MAX_OUTPUT_TOKENS / 2))
            if 1.3 * least * gap_s + self._prefill_s(4 * size) > self._left_s():
                break
            outputs = np.linspace(1.5 * least, least, size).astype(int).tolist()
            answers = await self._trial([Planned(place * _STAGGER_S, 4, each) for place, each in enumerate(outputs)])
            held = find_fullness(answers, _UNLIMITED, self.delay_s)
            self._gap_s.setdefault(held.sequences, median(map(_gap_s, answers[: held.sequences])))
            if held.seats_full:
                break

    async def _contexts(self) -> None:
        """Batches that hold ever more KV, up to what the time allows."""
        longest, seats = min(max(self._ttft_s), 4096, self._context_tokens * 3 // 4), min(max(self._gap_s), 48)
        affordable = 0.6 * self._left_s() / self._prefill_s(longest) * longest
        for total in affordable * 0.1, affordable * 0.25, affordable * 0.65:
            held = await self._fill(total, round(np.clip(total / longest, min(seats, 4), seats)), longest)
            if held and held.sequences < min(total / longest, seats) - 1:
                await self._fill(1.15 * (held.kv_tokens + longest), seats, longest)  # smaller prompts fit it closely
                break

    async def _fill(self, total: float, size: int, longest: int) -> Fullness | None:
        """Sends `size` prompts of `total` tokens in all, if there is time. The first still runs when the last joins."""
        tokens = round(np.clip(total / size, _SHORT, longest))
        output = size * tokens // (self.budget or 2048) + self._tokens_in(0.3, 6, 24, size)
        output = min(
            output + self._tokens_in(size * _STAGGER_S, 0, 50), self._context_tokens - tokens, MAX_OUTPUT_TOKENS
        )
        if size * self._prefill_s(tokens) + output * _extended(self._gap_s, size) > self._left_s():
            return None
        answers = await self._trial([Planned(place * _STAGGER_S, tokens, output) for place in range(size)])
        return find_fullness(answers, self.budget or _UNLIMITED, self.delay_s)

    async def _mixed(self) -> None:
        await self._trial(self._random_load(0.7, min(self._left_s(), 20)))

    async def _checked(self) -> None:
        start = len(self.generator.answers)
        await self.generator.send(self._random_load(0.6, min(self._left_s(), 30)), self._at_once)
        self.check = self._ended_well(start)

    def _random_load(self, busy: float, seconds: float) -> list[Planned]:
        """Random arrivals and lengths, at about that share of the server's capacity, which end within `seconds`."""
        output = self._tokens_in(seconds / 35, 4, min(100, self._context_tokens // 8))
        affordable = [tokens for tokens in self._ttft_s if self._prefill_s(tokens) < seconds / 40 + self.delay_s / 1.5]
        prompt = min(max(affordable, default=_SHORT), 512, self._context_tokens // 4)
        batch = min(max(self._gap_s), 32)
        each_s = self._prefill_s(prompt) - self._prefill_s(1) + output * _extended(self._gap_s, batch) / batch
        arriving_s = max(0.85 * seconds - 2 * self._prefill_s(prompt) - 3 * output * self._gap_s[1], 0)
        count = min(int(busy * arriving_s / each_s), 150)
        times = np.sort(self._random.uniform(0, arriving_s, count))
        lengths = (self._random.uniform(0.25, 1.75, (count, 2)) * (prompt, output)).clip(2).astype(int)
        return [Planned(time, *tokens) for time, tokens in zip(times - times[:1], lengths.tolist(), strict=True)]

    async def _trial(self, requests: list[Planned]) -> list[Answer]:
        start = len(self.generator.answers)
        if not await self.generator.send(requests, self._at_once):
            self._ended_well(start)
            raise _RefusedError(f"this process could not read {len(requests)} streams as fast as they came")
        return self._keep(start)

    def _keep(self, start: int) -> list[Answer]:
        self.fitted += (answers := self._ended_well(start))
        return answers

    def _ended_well(self, start: int) -> list[Answer]:
        answers = self.generator.answers[start:]
        errors = [answer.error for answer in answers if answer.error]
        if error := self.generator.error or next((error for error in errors if error.status not in _TOO_LARGE), None):
            raise error
        if errors:
            raise _RefusedError(errors[0])
        return answers

    def _left_s(self) -> float:
        return self._until_s - self.generator.now_s()

    def _prefill_s(self, tokens: float) -> float:
        return _extended(self._ttft_s, tokens)

    def _tokens_in(self, seconds: float, least: int, most: int, batch: int = 1) -> int:
        return min(max(round(seconds / _extended(self._gap_s, batch)), least), most)


def _lengths(low: float, high: float, count: int) -> list[int]:
    """Spread evenly on a log scale, however early they are cut short."""
    return [max(round(low * (high / low) ** ((0.5 + step * _GOLDEN) % 1)), 2) for step in range(count)]


def _gap_s(answer: Answer) -> float:
    times = answer.token_s()
    return max(float(times[-1] - times[0]) / max(len(times) - 1, 1), 1e-4)


def _extended(known: dict[int, float], size: float) -> float:
    """Between the sizes known. Past them it goes on as steeply as from half the largest, and a little more."""
    sizes, largest = sorted(known), max(known)
    at, top, half = np.interp([size, largest, largest / 2], sizes, [known[each] for each in sizes])
    return float(max(at, 1e-4) + max(1.2 * (top - half), 0.05 * top) * max(size - largest, 0) / (largest / 2))
