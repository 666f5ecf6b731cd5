"""The cost model as `live` reads it: by context and depth, summed from the passes of `hardware/round.py`."""

from dataclasses import dataclass
from math import log2

import numpy as np

from simulator.hardware.engines import ENGINES
from simulator.hardware.machine import Machine

_CONTEXTS_AN_OCTAVE = 64
_LEAST_CHUNK = 16  # prompt tokens in a pass
_CHUNKS = 12  # sizes that are tried


@dataclass(frozen=True)
class Passes:
    """The time of a pass that does not depend on contexts. It bends with the tokens, so this is its tangent."""

    fixed_s: list[float]  # by the deepest member's depth
    member_s: list[float]  # what a member adds to that, by its own depth
    chunks: list[float]  # numbers of prompt tokens that a pass could carry, the smallest first
    chunk_s: list[float]  # what each adds to the pass, beside the work on the prompt itself


class Costs:
    """A table's row is found by `bisect_left` in `contexts`, and has an entry for each depth from 0 to `deepest`."""

    def __init__(self, machine: Machine, deepest: int, budget_tokens: int) -> None:
        self.machine, self.depths = machine, range(deepest + 1)
        self._rounds = rounds = [machine.round(depth) for depth in self.depths]
        self._budget_tokens, self._mixes_prefill = budget_tokens, ENGINES[machine.engine].mixes_prefill
        octaves = log2(machine.target.context_tokens) + 1 / _CONTEXTS_AN_OCTAVE
        contexts = np.unique(np.ceil(2 ** np.arange(0, octaves, 1 / _CONTEXTS_AN_OCTAVE)))
        held = contexts + machine.block_tokens / 2
        self.contexts: list[float] = contexts[:-1].tolist()
        # What a sequence adds to a round, and the KV that it holds.
        work_s = [each.work_s(np.ones_like(contexts), contexts) for each in rounds]
        kv_bytes = [machine.sequence_bytes(held + each.depth, each.depth > 0) for each in rounds]
        self.work_s: list[list[float]] = np.transpose(work_s).tolist()
        self.kv_bytes: list[list[float]] = np.transpose(kv_bytes).tolist()

    def mixed_s(self, sequences: int, context: float) -> float:
        """What decoding sequences with that much context in all cost more in a pass that also has prompts."""
        target = self.machine.target.cost
        return target.decode_s(sequences, context, mixed=True) - target.decode_s(sequences, context)

    def passes(self, sequences: int, tokens: int, prompt_tokens: int = 0) -> Passes:
        """Around a batch of that many sequences and new tokens. Prompts fill a part of what a pass could hide."""
        target, filled = self.machine.target.cost, tokens + prompt_tokens
        now_s = target.batch_s(tokens, sequences)
        token_s = float(target.batch_s(filled + 1, sequences) - target.batch_s(filled, sequences))
        fixed_s = [float(now_s - tokens * token_s + drafts_s) for drafts_s in self._drafts_s(sequences)]
        most = max(self._budget_tokens - tokens * self._mixes_prefill, 1)
        least = min(_LEAST_CHUNK, most)
        chunks = least * (most / least) ** (np.arange(_CHUNKS) / (_CHUNKS - 1))
        # An engine that prefills first gives each chunk a whole pass of its own.
        chunk_s = target.batch_s(chunks + tokens) - now_s if self._mixes_prefill else target.batch_s(chunks)
        member_s = [token_s * (depth + 1) for depth in self.depths]
        return Passes(fixed_s, member_s, chunks.round().tolist(), (chunk_s + 0 * chunks).tolist())

    def _drafts_s(self, sequences: int) -> list[float]:
        """By depth: the fixed time that drafting adds to a round."""
        draft, check_s = self.machine.draft, self.machine.target.cost.check_s
        tokens = [[each.tokens for each in one.passes if each.of_draft] for one in self._rounds]
        pass_s = {count: draft.cost.batch_s(sequences * count, sequences) for count in set().union(*tokens) if draft}
        return [sum(map(pass_s.__getitem__, counts)) + check_s * bool(counts) for counts in tokens]
