"""Asks the cost model how long passes take, in whole ticks."""

from collections.abc import Callable
from collections.abc import Sequence as Row
from dataclasses import dataclass
from functools import lru_cache

from simulator.clock import SECOND
from simulator.hardware.cost import PassCost
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.hardware.speculation import RoundCost
from simulator.serving.continuous.sequence import Chunks

_REMEMBERED = 1 << 10  # sizes of batch

Depths = tuple[int, ...]


@dataclass(slots=True, frozen=True)
class Line:
    """What a decoding sequence adds to a pass and its drafts, while its context is below `until`."""

    base: int
    slope: int  # for each token of context
    mixed: int  # more for each token in its KV, in a pass that also prefills
    until: int


class PassTimer:
    """The built-in model. A *step* is the draft's passes, as many as the deepest sequence needs, then the target's."""

    def __init__(self, machine: Machine) -> None:
        self._target = machine.target.cost.in_ticks()
        self._draft = (machine.draft or machine.target).cost.in_ticks()
        self._lines: dict[tuple[int, int], Line] = {}
        self._batch = _remembered(self._target, least=1)  # a pass must move the clock
        self._draft_batch = _remembered(self._draft, least=0)
        self._later_drafts = lru_cache(_REMEMBERED)(self._after_first_draft)

    def step(self, chunks: Chunks, decoding: Row[tuple[int, int]]) -> int:
        """With sequences `decoding` at these depths and contexts."""
        ticks = self.shared(chunks, len(decoding), tuple([depth for depth, _ in decoding if depth]))
        for depth, context in decoding:
            line = self.line(depth, context)
            ticks += line.base + line.slope * context + (line.mixed * (context + depth + 1) if chunks.target else 0)
        return ticks

    def line(self, depth: int, context: int) -> Line:
        until = self._target.linear_until(context)
        if depth:
            until = min(until, self._draft.linear_until(context))
        if (line := self._lines.get((depth, until))) is None:
            draft = self._draft if depth else None
            cost, target = RoundCost.of(self._target, draft, depth, context), self._target.linear_at(context)
            mixed = round(target.mixed_context_s - target.context_s)
            line = self._lines[depth, until] = Line(round(cost.base_s), round(cost.slope_s), mixed, until)
        return line

    def decoding(self, size: int, depths: Depths) -> int:
        """`shared`, for a pass with nothing else in it."""
        if not depths:
            return self._batch(size, size)
        drafts = self._draft_batch(len(depths), len(depths)) + self._later_drafts(depths)
        return drafts + self._batch(size + sum(depths), size)

    def shared(self, chunks: Chunks, decoding: int, depths: Depths) -> int:
        """All of a step but the decoding sequences' lines. `depths` are of those that draft."""
        target, ticks, tokens, sequences = self._target, 0, decoding, decoding
        for _, new, context in chunks.target:
            ticks += round(target.prefill_s(new, context))
            tokens, sequences = tokens + new, sequences + 1
        for _, new, context in chunks.checks:
            ticks += round(target.linear_at(context).decode_s(1, context, new, bool(chunks.target)))
            tokens, sequences = tokens + new, sequences + 1
        if depths or chunks.draft:
            ticks += self._drafting(chunks, depths)
            tokens += sum(depths)
        if chunks.target:  # seldom the same size twice, and a cache's entries would keep freed memory from the system
            return ticks + (round(target.batch_s(tokens, sequences)) or 1)
        return ticks + self._batch(tokens, sequences)

    def _drafting(self, chunks: Chunks, depths: Depths) -> int:
        """The draft prefills in its first pass, and needs one for that alone only if nobody is drafting."""
        draft, ticks, tokens = self._draft, 0, len(depths)
        for _, new, context in chunks.draft:
            ticks += round(draft.prefill_s(new, context))
            tokens += new
        return ticks + self._draft_batch(tokens, len(depths) + len(chunks.draft)) + self._later_drafts(depths)

    def _after_first_draft(self, depths: Depths) -> int:
        done, sequences = 1, len(depths)
        ticks = self._draft_batch(sum(depths) + sequences, sequences) if self._draft.mirrors and depths else 0
        for depth in sorted(set(depths)):
            ticks += (depth - done) * self._draft_batch(sequences, sequences)
            done, sequences = depth, sequences - depths.count(depth)
        return ticks


def _remembered(cost: PassCost, least: int) -> Callable[[int, int], int]:
    return lru_cache(_REMEMBERED)(lambda tokens, sequences: max(round(cost.batch_s(tokens, sequences)), least))


class PluginTimer:
    """A user's model, which is asked about every pass."""

    def __init__(self, cost: PluggedCost) -> None:
        self._cost = cost

    def step(self, chunks: Chunks, decoding: Row[tuple[int, int]]) -> int:
        prompts, draft_prompts, checks = (
            [chunk[1:] for chunk in each] for each in (chunks.target, chunks.draft, chunks.checks)
        )
        seconds = self._cost.pass_s(False, prompts, [(depth + 1, context) for depth, context in decoding] + checks)
        for done in range(max(bool(draft_prompts), *(depth for depth, _ in decoding), 0)):
            drafting = [(1, context + done) for depth, context in decoding if depth > done]
            seconds += self._cost.pass_s(True, [] if done else draft_prompts, drafting)
        return max(round(seconds * SECOND), 1)
