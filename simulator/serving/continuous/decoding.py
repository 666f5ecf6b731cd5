"""The sequences that are decoding, one pass at a time. Each is in every pass, at its own depth."""

from typing import Protocol

import numpy as np

from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.runs import Run, SteadyRun
from simulator.serving.continuous.sequence import NO_CHUNKS, Chunks, Sequence
from simulator.serving.continuous.timing import StepTimer


class Decoding(Protocol):
    """What the scheduler asks of `DecodeBatch`, or of the `FastForward` that stands in for it."""

    passes: int  # so far
    size: int
    width: int  # the tokens that they take of a pass's budget

    def add(self, sequence: Sequence) -> None: ...

    def remove(self, sequence: Sequence) -> None:
        """Commits its tokens. Its request's stage must still be the one that it joined in."""

    def set_depth(self, sequence: Sequence, depth: int) -> None: ...

    def retime(self, timer: StepTimer) -> None: ...

    def generated(self, sequence: Sequence) -> int: ...

    def drafting(self) -> int:
        """How many have a depth above 0."""

    def needed_bytes(self) -> float:
        """Their KV during the next pass."""

    def last_needed_bytes(self, run: Run) -> float:
        """And during the last pass of a run that is under way."""

    def one_pass(self, now: int, chunks: Chunks) -> Run: ...

    def pass_without(self, now: int, chunks: Chunks) -> Run:
        """A pass that has the chunks alone."""

    def sit_out(self, run: Run) -> list[Sequence]:
        """Applies such a pass, which completes none of them."""

    def passes_until(self, now: int, horizon: int) -> Run:
        """One pass or more: none after a sequence ends, KV runs out, or one has ended at `horizon` or later."""

    def advance(self, run: Run) -> list[Sequence]:
        """Applies a run. Returns those that it completed, which are still to be removed: AD by id, and then SD."""


class DecodeBatch:
    def __init__(self, timer: StepTimer, kv: KvCache) -> None:
        self._timer, self._kv = timer, kv
        self.passes = self.size = self.width = 0
        self._sequences: dict[Sequence, None] = {}

    def add(self, sequence: Sequence) -> None:
        self._sequences[sequence] = None
        self.size += 1
        self.width += sequence.depth + 1

    def remove(self, sequence: Sequence) -> None:
        del self._sequences[sequence]
        self.size -= 1
        self.width -= sequence.depth + 1

    def set_depth(self, sequence: Sequence, depth: int) -> None:
        self.remove(sequence)
        sequence.depth = depth
        self.add(sequence)

    def retime(self, timer: StepTimer) -> None:
        self._timer = timer

    def generated(self, sequence: Sequence) -> int:
        return sequence.committed_tokens

    def drafting(self) -> int:
        return sum(sequence.depth > 0 for sequence in self._sequences)

    def needed_bytes(self) -> float:
        return sum(self._kv.bytes_for(each.prompt_tokens, each.depth > 0, each.depth) for each in self._sequences)

    def last_needed_bytes(self, run: Run) -> float:
        return self.needed_bytes()

    def one_pass(self, now: int, chunks: Chunks) -> Run:
        ticks = self._timer.step(chunks, [(each.depth, each.prompt_tokens - 1) for each in self._sequences])
        depths = tuple(sorted(each.depth for each in self._sequences if each.depth))
        return SteadyRun(now, ticks, 0, 1, min(self._timer.fixed(chunks, self.size, depths), ticks))

    def pass_without(self, now: int, chunks: Chunks) -> Run:
        ticks = self._timer.step(chunks, ())
        return SteadyRun(now, ticks, 0, 1, min(self._timer.fixed(chunks, 0, ()), ticks))

    def sit_out(self, run: Run) -> list[Sequence]:
        return []

    def passes_until(self, now: int, horizon: int) -> Run:
        return self.one_pass(now, NO_CHUNKS)

    def advance(self, run: Run) -> list[Sequence]:
        self.passes += run.count
        done = [sequence for sequence in self._sequences if run.count and decode(sequence, sequence.depth, run.end)]
        return sorted(done, key=lambda sequence: np.inf if sequence.depth else sequence.request.id)


def decode(sequence: Sequence, drafts: int, now: int) -> bool:
    """Commits the drafts that the target accepts, and a token of its own. Returns whether that is the last."""
    request = sequence.request
    left, accepted = request.output_tokens - sequence.committed_tokens, 0
    if drafts:
        accepted = min(sequence.draft_runs[left], drafts)
        sequence.drafted = not sequence.on_device
        sequence.accepted += accepted
        sequence.refused += accepted < min(drafts, left - 1)
    sequence.committed_tokens += accepted + 1
    if sequence.token_times is not None:
        sequence.token_times.append(np.array([now - request.arrival] * (accepted + 1)))
    return accepted + 1 == left
