"""The one cost model, shared by the policies and the simulated GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simulator.clock import NEVER, SECOND

Amount = TypeVar("Amount", float, NDArray[np.float64])
Tokens = Sequence[tuple[int, int]]  # for each sequence in a pass: its new tokens, and the context already in its KV


class Window(NamedTuple):
    """The parts of a cost's rates that belong to layers which attend to at most `tokens`."""

    tokens: int
    pair_s: float
    context_s: float  # whether or not the pass also prefills


class Matrices(NamedTuple):
    """Weights that a pass reads once, and multiplies each of its tokens by."""

    read_s: float  # all of them
    token_s: float  # which is part of the cost's `token_s`
    used: float = 1  # the share that one token needs

    def unhidden_s(self, tokens: Amount, softness: float) -> Amount:
        """The time that reading adds to the arithmetic: the two overlap, and take a soft maximum of their times."""
        read_s, arithmetic_s = self.read_s * (1 - (1 - self.used) ** tokens), self.token_s * tokens
        return (read_s**softness + arithmetic_s**softness) ** (1 / softness) - arithmetic_s  # type: ignore[no-any-return]


@dataclass(frozen=True)
class PassCost:
    """The seconds that a forward pass takes: `batch_s`, plus the work of each sequence in it."""

    fixed_s: float  # `batch_s` for one token
    token_s: float  # for each new token
    pair_s: float  # for each pair of a new token and a token that it attends to
    context_s: float = 0.0  # for each token of context that a decoding sequence reads
    mixed_context_s: float = 0.0  # the same, in a pass that also prefills
    causal: bool = True  # a prompt's tokens attend only backwards; the paper counts every pair
    overlap_s: float = 0.0  # saved on one token of each decoding sequence; negative where a sequence costs more
    logits_s: float = 0.0  # more for each of its other tokens, which goes through the output head too
    check_s: float = 0.0  # more in a pass that checks drafts, whose kernels are slower to start
    windows: tuple[Window, ...] = ()  # the shortest first
    matrices: tuple[Matrices, ...] = ()  # those whose part of `fixed_s` changes with the batch
    softness: float = 1.0  # 1 adds reading to arithmetic, and a large one takes the longer of the two
    curve: tuple[tuple[float, float], ...] = ()  # tokens, and the measured seconds that `batch_s` gains there
    whole: bool = False  # its times are whole ticks
    mirrors: bool = False  # a draft that also computes the tokens which its target verifies
    in_blocks: bool = False  # a draft that makes all of a round's tokens in one pass

    @property
    def linear(self) -> bool:
        """Whether `batch_s` is always `fixed_s`, and `decode_s` one straight line."""
        return not (self.windows or self.matrices or self.curve)

    def pass_s(self, prefills: Tokens, decodes: Tokens, of_draft: bool = False) -> float:
        """One whole pass. Only a target has been seen to read contexts more slowly in a pass that also prefills."""
        sequences, mixed = [*prefills, *decodes], bool(prefills) and not of_draft
        parts_s = [self.batch_s(float(sum(tokens for tokens, _ in sequences)), len(sequences))]
        parts_s += [self.prefill_s(float(tokens), context) for tokens, context in prefills]
        parts_s += [self.linear_at(context).decode_s(1.0, context, tokens, mixed) for tokens, context in decodes]
        parts_s.append(self.check_s * any(tokens > 1 for tokens, _ in decodes))
        return float(sum(map(round, parts_s) if self.whole else parts_s))

    def batch_s(self, tokens: Amount, sequences: Amount | float = 1) -> Amount:
        """The part of a pass with that many new tokens and sequences that does not depend on their contexts."""
        if not (self.matrices or self.curve):
            return self.fixed_s  # type: ignore[return-value]
        seconds = self._launch_s + self.varying_s(tokens)
        return round(seconds) if self.whole else seconds  # type: ignore[no-any-return]

    def varying_s(self, tokens: Amount) -> Any:
        """The part of `batch_s` that changes with the tokens."""
        seconds = np.interp(tokens, self._points[0], self._points[1]) if self.curve else 0.0
        for matrices in self.matrices:
            seconds = seconds + matrices.unhidden_s(tokens, self.softness)
        return seconds

    def prefill_s(self, tokens: Amount, context: Amount | float = 0) -> Amount:
        """The work of adding `tokens` of one prompt to the `context` already computed."""
        work_s = tokens * (self.token_s + self.pair_s * (context + tokens * (0.5 if self.causal else 1.0)))
        for window in self.windows:
            start, end = context - window.tokens, context + tokens - window.tokens
            work_s = work_s - window.pair_s * (end * end * (end > 0) - start * start * (start > 0)) / 2
        return work_s

    def decode_s(self, sequences: Amount, context: Amount, tokens: int = 1, mixed: bool = False) -> Amount:
        """The work of adding `tokens` to each of `sequences`, whose contexts sum to `context`.

        With windows, that is exact if the contexts are all on one side of each.
        """
        pairs, read = tokens * context + sequences * (tokens * (tokens + 1) / 2), context + sequences * tokens
        read_s = self.mixed_context_s if mixed else self.context_s
        own_s = tokens * self.token_s + (tokens - 1) * self.logits_s - self.overlap_s
        work_s = sequences * own_s + pairs * self.pair_s + read * read_s
        for window, pair_s, context_s in self.windows:
            seen = sequences * window
            work_s = work_s - (context >= seen) * ((pairs - tokens * seen) * pair_s + (read - seen) * context_s)
        return work_s

    def run_s(self, passes: Amount, context: Amount, stride: Amount | float = 1, tokens: int = 1) -> Amount:
        """One sequence's `decode_s` over `passes` passes, whose contexts rise from `context` by `stride` each."""
        done: Any = 0
        work_s: Any = 0
        ends: list[Any] = [np.clip(np.ceil((each.tokens - context) / stride), 0, passes) for each in self.windows]
        for end in (*ends, passes):
            count = end - done
            work_s = work_s + self.decode_s(count, count * (context + stride * (done + (count - 1) / 2)), tokens)
            done = end
        return work_s  # type: ignore[no-any-return]

    def linear_until(self, context: float) -> int:
        """The first context above this one at which a decoding sequence's work leaves its straight line."""
        for window in self.windows:
            if context < window.tokens:
                return window.tokens
        return NEVER

    def linear_at(self, context: float) -> "PassCost":
        """A cost whose `decode_s` is that line."""
        if not self.windows:
            return self
        return self._lines[sum(context >= window.tokens for window in self.windows)]

    def slowed(self, factor: float) -> "PassCost":
        return self._with_times(lambda seconds: seconds * factor)

    def in_ticks(self, least: int = 0) -> "PassCost":
        """With whole ticks for seconds, so that a run of passes sums to exactly what its passes do one by one."""
        cost = self._with_times(lambda seconds: round(seconds * SECOND))
        return replace(cost, fixed_s=max(cost.fixed_s, least), whole=True)

    @cached_property
    def _points(self) -> NDArray[np.float64]:
        return np.array(self.curve).T.copy()

    @cached_property
    def _launch_s(self) -> float:
        return self.fixed_s - self.varying_s(1.0)  # type: ignore[no-any-return]

    @cached_property
    def _lines(self) -> list["PassCost"]:
        """The cost with no window full, with the first full, and so on."""
        lines = [line := replace(self, windows=())]
        for tokens, pair_s, context_s in self.windows:
            line = replace(
                line,
                token_s=line.token_s + tokens * pair_s,
                overlap_s=line.overlap_s - tokens * context_s,
                pair_s=line.pair_s - pair_s,
                context_s=line.context_s - context_s,
                mixed_context_s=line.mixed_context_s - context_s,
            )
            lines.append(line)
        return lines

    def _with_times(self, convert: Callable[[float], float]) -> "PassCost":
        names = (name for name in self.__dataclass_fields__ if name.endswith("_s"))
        times: dict[str, Any] = {name: convert(getattr(self, name)) for name in names}
        windows = tuple(Window(tokens, *map(convert, rates)) for tokens, *rates in self.windows)
        matrices = tuple(Matrices(convert(read_s), convert(token_s), used) for read_s, token_s, used in self.matrices)
        curve = tuple((tokens, convert(seconds)) for tokens, seconds in self.curve)
        return replace(self, windows=windows, matrices=matrices, curve=curve, **times)
