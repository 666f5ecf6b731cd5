"""The cost model as `live` reads it: tables by context and depth, so that a decision makes few calls of it."""

from math import log2
from typing import NamedTuple

import numpy as np

from simulator.hardware.machine import Machine
from simulator.request import Floats

_CONTEXTS_AN_OCTAVE = 64
_ACCEPTANCES = 100


class Passes(NamedTuple):
    """What does not depend on contexts. Where it bends, this is its tangent at the present batch."""

    fixed_s: Floats  # of a pass, by its deepest member's depth
    member_s: Floats  # what a member adds to that, by its own
    chunk_tokens: int
    mixed_s: float  # what the members cost more in a pass that also has prompts
    tokens: int  # new ones, in a pass of the present batch
    token_s: float  # the least work of a prompt's token


class CostTables:
    """The last axis of each table is the depth, from 0 to `deepest`."""

    def __init__(self, machine: Machine, deepest: int) -> None:
        self.machine, self.depths = machine, np.arange(deepest + 1)
        self.target, self.draft = machine.target.cost, machine.draft.cost if machine.draft else None
        self._draft_passes = self.depths + (self.depths > 0) * bool(self.draft and self.draft.mirrors)
        octaves = log2(machine.target.context_tokens) + 1 / _CONTEXTS_AN_OCTAVE
        self._contexts = contexts = np.unique(np.ceil(2 ** np.arange(0, octaves, 1 / _CONTEXTS_AN_OCTAVE)))
        one = np.ones_like(contexts)
        drafting_s = self.draft.decode_s(one, contexts) if self.draft else 0 * one
        work_s = [self.target.decode_s(one, contexts, depth + 1) + depth * drafting_s for depth in range(deepest + 1)]
        if self.draft and self.draft.mirrors:
            for depth in range(1, deepest + 1):
                work_s[depth] += self.draft.decode_s(one, contexts, depth + 1)
        held = contexts + machine.block_tokens / 2
        kv_bytes = [machine.sequence_bytes(held + depth, depth > 0) for depth in range(deepest + 1)]
        self._work_s, self._kv_bytes = np.array(work_s).T.copy(), np.array(kv_bytes).T.copy()

        # A round yields 1 + A + ... + A^depth tokens on average.
        reached = np.linspace(0, 1, _ACCEPTANCES + 1)[:, None] ** self.depths
        mean = reached.cumsum(axis=1)
        variance = np.maximum((reached * (2 * self.depths + 1)).cumsum(axis=1) - mean**2, 0)
        self._rounds = np.array([1 / mean, variance / mean**3, np.gradient(1 / mean, 1 / _ACCEPTANCES, axis=0) ** 2])

    def work_s(self, context: Floats) -> Floats:
        """What a sequence adds to a pass and its drafts."""
        return self._work_s.take(self._contexts.searchsorted(context), axis=0, mode="clip")

    def kv_bytes(self, context: Floats) -> Floats:
        return self._kv_bytes.take(self._contexts.searchsorted(context), axis=0, mode="clip")

    def rounds(self, acceptance: Floats) -> Floats:
        """The rounds that a token takes, their variance, and the square of their slope in the acceptance."""
        return self._rounds.take((acceptance * _ACCEPTANCES + 0.5).astype(int), axis=1)

    def prefill_s(self, tokens: Floats, context: Floats, passes: Passes) -> Floats:
        """What prompts add to the passes of the present batch."""
        target, count = self.target, np.ceil(tokens / passes.chunk_tokens)
        if not target.linear:
            bend_s = target.batch_s(passes.tokens + tokens / np.maximum(count, 1)) - target.batch_s(passes.tokens)
            return target.prefill_s(tokens, context) + count * (passes.mixed_s + bend_s)
        return target.prefill_s(tokens, context) + count * passes.mixed_s

    def passes(self, tokens: int, sequences: int, context: float, chunk_tokens: int) -> Passes:
        """Around a batch of that many new tokens, sequences and tokens of context."""
        target, sequences = self.target, max(sequences, 1)
        tokens = max(tokens, sequences)
        now_s = target.batch_s(tokens)
        token_s = target.batch_s(tokens + 1) - now_s
        draft_s = self.draft.batch_s(sequences) * self._draft_passes if self.draft else 0.0 * self.depths
        mixed_s = target.decode_s(sequences, context, mixed=True) - target.decode_s(sequences, context)
        return Passes(
            now_s - tokens * token_s + draft_s,
            token_s + token_s * self.depths,
            chunk_tokens,
            mixed_s,
            tokens,
            target.prefill_s(1.0),
        )
