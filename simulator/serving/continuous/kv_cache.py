"""The memory that the weights leave for KV: who has reserved it, what is shared, and whether the draft is in it."""

from bisect import bisect_right
from typing import NamedTuple

from simulator.clock import NEVER
from simulator.serving.continuous.prefix_cache import PrefixCache
from simulator.serving.continuous.sequence import DECODING, Sequence
from simulator.serving.gpu import RunningGpu


class KvLine(NamedTuple):
    base_bytes: float
    token_bytes: float


class KvCache:
    """Decoding sequences grow at every pass, so their batch counts their KV, against `room_bytes`."""

    def __init__(self, gpu: RunningGpu, prefix_cache: bool) -> None:
        self.gpu, machine = gpu, gpu.machine
        self._machine, self.block_tokens = machine, machine.block_tokens
        # While no prompts overlap, there is a cache only when a preempted sequence may come back to its blocks.
        self.prefixes: PrefixCache | None = None
        self._caches, self._shared = prefix_cache, False
        self._awaited: set[Sequence] = set()
        self.longest_tokens, self.longest_drafted = self._longest(False), self._longest(True)
        if not self.longest_drafted:
            gpu.draft_ready = NEVER
        self.draft_bytes = machine.kv_room_bytes(False) - machine.kv_room_bytes(True)
        # Less what is reserved, and plus what sharing saves.
        self.room_bytes = machine.kv_room_bytes(gpu.draft_loaded)
        # With the draft out and in. All the memory differs only where `kv_tokens` fixes the room.
        self.weight_bytes = machine.weight_bytes(False), machine.weight_bytes(True)
        self.all_bytes = [machine.weight_bytes(loaded) + machine.kv_room_bytes(loaded) for loaded in (False, True)]
        self._reserved: dict[Sequence, float] = {}

    def line(self, drafted: bool, context: int) -> KvLine:
        target, draft = self._machine.target, self._machine.draft
        base_bytes, token_bytes = target.kv_line(context)
        more_base_bytes, more_token_bytes = draft.kv_line(context) if drafted and draft else (0, 0)
        return KvLine(base_bytes + more_base_bytes, token_bytes + more_token_bytes)

    def bytes_for(self, tokens: int, drafted: bool, drafts: int = 0) -> float:
        """The KV of a sequence that long, with `drafts` more tokens, in whole blocks."""
        base_bytes, token_bytes = self.line(True, tokens - 1) if drafted else self._machine.target.kv_line(tokens - 1)
        tokens += drafts
        return base_bytes + (tokens + -tokens % self.block_tokens) * token_bytes

    def reserve(self, sequence: Sequence, size_bytes: float) -> None:
        """In place of what it had."""
        self.room_bytes += self._reserved.get(sequence, 0) - size_bytes
        self._reserved[sequence] = size_bytes

    @property
    def unreserved_bytes(self) -> float:
        """`room_bytes`, were nothing reserved."""
        return self.room_bytes + sum(self._reserved.values())

    def release(self, sequence: Sequence) -> None:
        self.room_bytes += self._reserved.pop(sequence)

    def load_draft(self, ready: int) -> None:
        self.gpu.draft_ready = ready
        self.room_bytes -= self.draft_bytes

    def unload_draft(self) -> None:
        self.gpu.draft_ready = NEVER
        self.room_bytes += self.draft_bytes
        if self.prefixes:
            self.prefixes.forget_draft()

    def expect_sharing(self) -> None:
        """Prompts may overlap from now on."""
        self._shared = True
        self._open_cache()

    def expect_back(self, sequence: Sequence) -> None:
        """It is about to be preempted."""
        self._awaited.add(sequence)
        self._open_cache()

    def stop_expecting(self, sequence: Sequence) -> None:
        """It has started, or has been given up."""
        self._awaited.discard(sequence)
        if not (self._awaited or self._shared):
            self.prefixes = None

    def reuse(self, sequence: Sequence, draft: bool) -> int:
        """Takes up what that model has cached of its prompt, and returns how many tokens need no prefill."""
        request, prefixes = sequence.request, self.prefixes
        tokens = request.input_tokens if sequence.state == DECODING else sequence.prompt_tokens
        found = prefixes.find(request, draft, tokens).tokens if prefixes else 0
        self.share(sequence, draft, found)
        return max(found, sequence.given_cached_tokens)

    def share(self, sequence: Sequence, draft: bool, tokens: int) -> None:
        """Its first `tokens` are in that model's KV, where others may use them. 0 lets go of them."""
        if self.prefixes:
            self.room_bytes += self.prefixes.use(sequence, draft, tokens)

    def _open_cache(self) -> None:
        if self._caches and not self.prefixes:
            self.prefixes = PrefixCache(self._machine)

    def _longest(self, drafted: bool) -> int:
        """As `Machine.longest_tokens`, in whole blocks."""
        lengths = range(1, self._machine.longest_tokens(drafted) + 1)
        return bisect_right(lengths, self._machine.kv_room_bytes(drafted), key=lambda n: self.bytes_for(n, drafted))
