"""The draft model on the server: whether it is loaded, and the depth that each running sequence gets from it."""

from collections.abc import Callable

from simulator.clock import NEVER, ticks
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.continuous.decoding import Decoding
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.sequence import DECODING, Chunk, Sequence


class DraftController:
    """It reads its scheduler's `running` and `prefilling`, and calls `changed` when a mode or the memory changes."""

    def __init__(
        self, settings: ServerSettings, kv: KvCache, decoding: Decoding, acceptance: Acceptance,
        running: dict[Sequence, None], prefilling: list[Sequence], changed: Callable[[], None],
    ) -> None:  # fmt: skip
        self._settings, self._kv, self._decoding, self._acceptance = settings, kv, decoding, acceptance
        self._running, self._prefilling, self._changed = running, prefilling, changed
        self.wanted = kv.gpu.draft_ready < NEVER  # by the policy
        self.behind: list[Sequence] = []  # decoding sequences whose context the draft has yet to compute
        self.unsettled = False  # the draft or a depth is not as it is wanted
        self.worth_settling = False  # and the next pass should try again

    def drafting(self) -> int:
        """How many sequences have a depth above 0."""
        count = self._decoding.drafting()
        for sequence in self._prefilling:
            count += sequence.depth > 0
        return count

    def chunks(self, prompts: list[Chunk]) -> list[Chunk]:
        """The draft follows the target through each prompt, and catches up on those that began under AD."""
        goals = [(sequence, context + new) for sequence, new, context in prompts if sequence.depth]
        goals += [(each, each.request.input_tokens + self._decoding.generated(each) - 1) for each in self.behind]
        self.behind, chunks = [], []
        for sequence, goal in goals:
            chunks.append((sequence, max(goal - sequence.draft_computed, 0), sequence.draft_computed))
            sequence.draft_computed = max(goal, sequence.draft_computed)
        return chunks

    def start_drafting(self, sequence: Sequence) -> None:
        sequence.draft_runs = sequence.draft_runs or self._acceptance.runs(sequence.request)
        sequence.draft_computed = self._kv.reuse(sequence, True)

    def spare_width(self) -> int:
        """The budget left once all sequences decode. Keeping it at 0 or more lets each be in every pass."""
        width = self._decoding.width
        for sequence in self._prefilling:
            width += sequence.depth + 1
        return self._settings.max_batch_tokens - width

    def possible_depth(self, sequence: Sequence, now: int) -> int:
        room = self._kv.longest_drafted - sequence.request.input_tokens - sequence.request.output_tokens
        usable = self.wanted and not sequence.on_device
        return max(min(sequence.wanted, room), 0) if usable and self._kv.gpu.draft_ready <= now else 0

    def unload_for(self, missing_bytes: float) -> bool:
        """Unloads the draft, if nobody is using it and that frees enough."""
        if self._kv.gpu.draft_ready == NEVER or missing_bytes > self._kv.draft_bytes or self.drafting():
            return False
        self._kv.unload_draft()
        self.unsettled = True
        self._changed()
        return True

    def settle(self, now: int) -> None:
        """Gives each sequence the depth that is wanted, as far as the draft, the budget and memory allow."""
        kv, self.worth_settling = self._kv, False
        if self.wanted and kv.gpu.draft_ready == NEVER and self._free_bytes() >= kv.draft_bytes:
            kv.load_draft(now + ticks(self._settings.draft_load_s))
            self._changed()
        changing = [each for each in self._running if each.depth != (each.wanted if self.wanted else 0)]
        for sequence in sorted(changing, key=lambda sequence: sequence.wanted > sequence.depth):
            depth = min(self.possible_depth(sequence, now), sequence.depth + self.spare_width())
            if depth != sequence.depth:
                self._set_depth(sequence, depth)
        if not self.wanted:
            self.unload_for(0)
        self.unsettled = self.wanted and (
            kv.gpu.draft_ready > now or any(sequence.depth != sequence.wanted for sequence in changing)
        )

    def _set_depth(self, sequence: Sequence, depth: int) -> None:
        """A sequence that stops drafting frees its draft KV, and one that starts has the draft compute it."""
        before = sequence.depth
        if not before:
            self.start_drafting(sequence)
        self._change_depth(sequence, depth)
        if depth > before and self._free_bytes() < 0:
            self._change_depth(sequence, before)
        elif bool(depth) != bool(before):
            self._changed()
            if depth and sequence.state == DECODING:
                self.behind.append(sequence)
        if not sequence.depth:
            self._kv.share(sequence, True, 0)

    def _change_depth(self, sequence: Sequence, depth: int) -> None:
        if sequence.state == DECODING:
            self._decoding.set_depth(sequence, depth)
        else:
            sequence.depth = depth
            self._kv.reserve(sequence, self._kv.bytes_for(sequence.prompt_tokens, depth > 0))

    def _free_bytes(self) -> float:
        return self._kv.room_bytes - self._decoding.needed_bytes()
