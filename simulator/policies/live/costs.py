"""The cost model as `live` reads it: tables by context and depth, so that a decision makes few calls of it."""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from simulator.hardware.machine import Machine

_CONTEXTS_AN_OCTAVE = 64
ACCEPTANCES = 100


class CostTables:
    """Each row of a table has an entry for each depth, from 0 to `deepest`."""

    def __init__(self, machine: Machine, deepest: int) -> None:
        self.machine, self.depths = machine, range(deepest + 1)
        self.target, self.draft = machine.target.cost, machine.draft.cost if machine.draft else None
        octaves = log2(machine.target.context_tokens) + 1 / _CONTEXTS_AN_OCTAVE
        contexts = np.unique(np.ceil(2 ** np.arange(0, octaves, 1 / _CONTEXTS_AN_OCTAVE)))
        one, held = np.ones_like(contexts), contexts + machine.block_tokens / 2
        work_s = [machine.round(depth).work_s(one, contexts) for depth in self.depths]
        kv_bytes = [machine.sequence_bytes(held + depth, depth > 0) for depth in self.depths]
        # By `bisect_left` in `contexts`: what a sequence adds to a pass and its drafts, and what it holds.
        self.contexts: list[float] = contexts[:-1].tolist()
        self.work_s: list[list[float]] = np.array(work_s).T.tolist()
        self.kv_bytes: list[list[float]] = np.array(kv_bytes).T.tolist()

        # A round yields 1 + A + ... + A^depth tokens on average.
        depths = np.array(self.depths)
        reached = np.linspace(0, 1, ACCEPTANCES + 1)[:, None] ** depths
        mean = reached.cumsum(axis=1)
        variance = np.maximum((reached * (2 * depths + 1)).cumsum(axis=1) - mean**2, 0)
        slope = np.gradient(1 / mean, 1 / ACCEPTANCES, axis=0)
        # By acceptance: the rounds that a token takes, their variance, and the square of their slope in it.
        self.yields: list[list[list[float]]] = np.dstack([1 / mean, variance / mean**3, slope**2]).tolist()

    def _drafting_s(self, depth: int, draft_s: float) -> float:
        return draft_s * (len(self.machine.round(depth).passes) - 1) + self.target.check_s * (depth > 0)

    def passes(self, tokens: int, sequences: int, context: float, chunk_tokens: int) -> "Passes":
        """Around a batch of that many new tokens, sequences and tokens of context."""
        target, draft, sequences = self.target, self.draft, max(sequences, 1)
        tokens = max(tokens, sequences)
        now_s = float(target.batch_s(tokens))
        token_s = float(target.batch_s(tokens + 1)) - now_s
        draft_s = float(draft.batch_s(sequences)) if draft else 0.0
        return Passes(
            self,
            [now_s - tokens * token_s + self._drafting_s(depth, draft_s) for depth in self.depths],
            [token_s * (depth + 1) for depth in self.depths],
            chunk_tokens,
            target.decode_s(sequences, context, mixed=True) - target.decode_s(sequences, context),
            tokens,
            target.prefill_s(1.0),
        )


@dataclass(slots=True)
class Passes:
    """What does not depend on contexts. Where it bends, this is its tangent at the present batch."""

    costs: CostTables
    fixed_s: list[float]  # of a pass, by its deepest member's depth
    member_s: list[float]  # what a member adds to that, by its own
    chunk_tokens: int
    mixed_s: float  # what the members cost more in a pass that also has prompts
    tokens: int  # new ones, in a pass of the present batch
    token_s: float  # the least work of a prompt's token

    def prefill_s(self, tokens: float, context: float) -> float:
        """What a prompt adds to the passes of the present batch."""
        target, count, extra_s = self.costs.target, ceil(tokens / self.chunk_tokens), self.mixed_s
        if not target.linear:
            extra_s += float(target.batch_s(self.tokens + tokens / count) - target.batch_s(self.tokens))
        return target.prefill_s(tokens, context) + count * extra_s
