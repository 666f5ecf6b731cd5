"""Asks the cost model how long passes take, in whole ticks.

A *step* is one round of every decoding sequence, with the prompts that ride along: the draft's passes, as many as the
deepest sequence needs, and then the target's.
"""

from collections import defaultdict
from collections.abc import Iterator
from collections.abc import Sequence as Row
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from simulator.clock import SECOND
from simulator.hardware.cost import Tokens
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.hardware.round import CHECK, Round
from simulator.serving.continuous.sequence import NO_CHUNKS, Chunks

_REMEMBERED = 1 << 10  # sizes of batch

Depths = tuple[int, ...]  # of the sequences that draft
Decodes = Row[tuple[int, int]]  # each decoding sequence's depth and context


@dataclass(slots=True, frozen=True)
class Line:
    """What a decoding sequence adds to a step, while its context is below `until`."""

    base: int
    slope: int  # for each token of context
    mixed: int  # more for each token in its KV, in a pass that also prefills
    until: int


class _DraftPasses(NamedTuple):
    """The draft's part in a step."""

    first_tokens: int  # in its first pass, which prompts may join
    later: int  # the fixed time of its other passes


class StepTimer:
    """`step` sums the passes one by one. The other methods give the same total in parts that are cheap to update."""

    def __init__(self, machine: Machine, plugin: PluggedCost | None = None) -> None:
        self._target = machine.target.cost.in_ticks(least=1)  # a pass must move the clock
        self._draft = (machine.draft or machine.target).cost.in_ticks()
        self._plugin = plugin and plugin.in_ticks()
        self._round = cache(lambda depth: Round(self._target, self._draft if depth else None, depth))
        self._lines: dict[tuple[int, int], Line] = {}
        self._draft_batch = lru_cache(_REMEMBERED)(self._draft.batch_s)
        self._drafting = lru_cache(_REMEMBERED)(self._sum_drafting)
        self.decoding_fixed = lru_cache(_REMEMBERED)(lambda size, depths: self.fixed(NO_CHUNKS, size, depths))

    def step(self, chunks: Chunks, decoding: Decodes) -> int:
        ticks = 0
        for of_draft, prefills, decodes in self._passes(chunks, decoding):
            if self._plugin:
                ticks += round(self._plugin.pass_s(of_draft, prefills, decodes) * SECOND)
            else:
                ticks += round((self._draft if of_draft else self._target).pass_s(prefills, decodes, of_draft))
        return max(ticks, 1)

    def line(self, depth: int, context: int) -> Line:
        each, until = self._round(depth), self._target.linear_until(context)
        if depth and self._draft.windows:
            until = each.line(context).until
        if (line := self._lines.get((depth, until))) is None:
            (base, slope, _), target = each.line(context), self._target.linear_at(context)
            mixed = round(target.mixed_context_s - target.context_s)
            line = self._lines[depth, until] = Line(round(base), round(slope), mixed, until)
        return line

    def fixed(self, chunks: Chunks, decoding: int, depths: Depths) -> int:
        """The part of a step that does not depend on contexts, with that many sequences `decoding`."""
        ticks, tokens, sequences = 0, decoding, decoding
        for _, new, _ in chunks.target + chunks.checks:
            tokens, sequences = tokens + new, sequences + 1
        if depths or chunks.draft:
            # The draft prefills in its first pass, and needs one for that alone only if nobody is drafting.
            first_tokens, ticks = self._drafting(depths)
            for _, new, _ in chunks.draft:
                first_tokens += new
            ticks += round(self._draft.batch_s(first_tokens, len(depths) + len(chunks.draft)))
            tokens += sum(depths)
        if depths or (chunks.checks and any(new > 1 for _, new, _ in chunks.checks)):
            ticks += round(self._target.check_s)
        return ticks + round(self._target.batch_s(tokens, sequences))

    def chunks_work(self, chunks: Chunks) -> int:
        """The work on prompts, and on drafts from devices."""
        target, ticks = self._target, 0
        for _, new, context in chunks.target:
            ticks += round(target.prefill_s(new, context))
        for _, new, context in chunks.draft:
            ticks += round(self._draft.prefill_s(new, context))
        for _, new, context in chunks.checks:
            ticks += round(target.linear_at(context).decode_s(1, context, new, bool(chunks.target)))
        return ticks

    def _passes(self, chunks: Chunks, decoding: Decodes) -> Iterator[tuple[bool, Tokens, Tokens]]:
        """For each pass of a step: whether it is the draft's, its prefills and its decodes."""
        decodes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for depth, context in decoding:
            for place, _, tokens, ahead in self._round(depth).passes:
                decodes[place].append((tokens, context + ahead))
        decodes[CHECK] += [chunk[1:] for chunk in chunks.checks]
        prefills = {CHECK: chunks.target} | ({0: chunks.draft} if chunks.draft else {})
        for place in prefills | decodes:
            yield place != CHECK, [chunk[1:] for chunk in prefills.get(place, ())], decodes[place]

    def _sum_drafting(self, depths: Depths) -> _DraftPasses:
        tokens: dict[int, int] = defaultdict(int)
        sequences: dict[int, int] = defaultdict(int)
        for depth in set(depths):
            count = depths.count(depth)
            for each in self._round(depth).passes:
                tokens[each.place] += count * each.tokens
                sequences[each.place] += count
        later = tokens.keys() - {0, CHECK}
        return _DraftPasses(
            tokens[0], round(sum(self._draft_batch(tokens[place], sequences[place]) for place in later))
        )
