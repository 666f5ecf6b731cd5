"""Sequences whose drafts come from their device. Between rounds each holds its KV, and sits passes out."""

from simulator.request import Verdict
from simulator.serving.acceptance import Acceptance
from simulator.serving.continuous.decoding import decode
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.sequence import AWAY, Chunk, Sequence


class DeviceRounds:
    def __init__(self, kv: KvCache, acceptance: Acceptance, max_batch_tokens: int) -> None:
        self._kv, self._acceptance, self._most = kv, acceptance, max_batch_tokens - 1
        self.ready: dict[Sequence, int] = {}  # those whose drafts have come, in that order, with how many
        self.checks: list[Chunk] = []  # of them, those in the pass in flight
        self._answered: dict[Sequence, int] = {}  # when each was last
        self.refusals = 0  # sequences that were to draft on a device, and could not

    def choose_mode(self, sequence: Sequence) -> None:
        """When it first starts. It keeps the mode from then on."""
        sequence.on_device = sequence.client.drafter is not None and self._depth(sequence) > 0
        if sequence.on_device:
            sequence.wanted, sequence.draft_runs = 0, self._acceptance.runs(sequence.request)
        else:
            self.refusals, sequence.device_depth = self.refusals + 1, 0

    def receive(self, sequence: Sequence, answered: Verdict) -> bool:
        """Whether the drafts are of use. Those that follow a verdict from before a preemption are not."""
        current = sequence.state == AWAY and sequence.committed_tokens == answered.tokens
        if current:
            self.ready[sequence] = answered.drafts
        return current

    def schedule(self, budget: int) -> int:
        """Returns the tokens of the budget that the next pass gives to checking drafts."""
        self.checks, used = [], 0
        for sequence, drafts in self.ready.items():
            if used + drafts >= budget:
                break
            self.checks.append((sequence, drafts + 1, sequence.prompt_tokens - 1))
            used += drafts + 1
        return used

    def apply(self, now: int, pass_time: int) -> list[Sequence]:
        """Returns those that are complete."""
        done = []
        for sequence, _, _ in self.checks:
            drafts, left = self.ready.pop(sequence), sequence.request.output_tokens - sequence.committed_tokens
            run = sequence.draft_runs[left]
            if decode(sequence, drafts, now):
                done.append(sequence)
            self.answer(sequence, now, run < min(drafts, left - 1), run > drafts, pass_time)
        self.checks = []
        return done

    def answer(
        self, sequence: Sequence, now: int, refused: bool = False, next_matches: bool = False, pass_time: int = 0
    ) -> None:
        """Sends a verdict, and reserves KV for the drafts that it asks for."""
        tokens = sequence.committed_tokens
        drafts = 0 if tokens == sequence.request.output_tokens else self._depth(sequence)
        sequence.state = AWAY
        sequence.longest_gap = max(sequence.longest_gap, now - self._answered.get(sequence, now))
        self._answered[sequence] = now
        self._kv.reserve(sequence, self._kv.bytes_for(sequence.prompt_tokens, False, drafts))
        verdict = Verdict(tokens, drafts, refused, next_matches, pass_time)
        assert sequence.client.drafter
        sequence.client.drafter.verdict(sequence, verdict)

    def remove(self, sequence: Sequence) -> None:
        self.ready.pop(sequence, None)
        del self._answered[sequence]
        self._kv.release(sequence)

    def _depth(self, sequence: Sequence) -> int:
        room = self._kv.longest_tokens - sequence.request.input_tokens - sequence.request.output_tokens
        return min(sequence.device_depth, room, self._most)
