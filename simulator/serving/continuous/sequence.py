"""A request as a continuous server holds it."""

from dataclasses import dataclass
from math import inf

from simulator.clock import NEVER, ticks
from simulator.serving.base import Held

# It waits for its policy to admit it; uploads, if it was admitted first; waits for a place in the batch; is
# prefilled; and decodes in every pass, or is away while its device drafts.
PENDING, UPLOADING, WAITING, PREFILLING, DECODING, AWAY, GONE = range(7)


@dataclass(slots=True, eq=False)
class Sequence(Held):
    """Its *context* is what its KV holds before a pass: its input, and all its output but the last token."""

    state: int = PENDING
    received: int = 0  # when the engine had it, after the host's work
    wanted: int = 0  # the depth that its policy asks for
    depth: int = 0  # and the depth that it has
    device_depth: int = 0  # the drafts a round that its policy asks of its device
    on_device: bool = False
    computed: int = 0  # tokens of its prompt that are prefilled
    draft_computed: int = 0
    draft_runs: bytes = b""  # by tokens left, how many drafts in a row would be accepted

    def first_token_due(self) -> int:
        """By its class's limit, for as long as it has no token."""
        limit_s = inf if self.committed_tokens else self.client.sender()["ttft_limit_s"]
        return self.request.arrival + ticks(limit_s) if limit_s < inf else NEVER

    @property
    def given_cached_tokens(self) -> int:
        """Those that its trace says are cached. The last of a prompt is always computed, since it yields a token."""
        request = self.request
        return request.cached_tokens and min(request.cached_tokens, request.input_tokens - 1)


Chunk = tuple[Sequence, int, int]  # some new tokens of a sequence, and the context that they follow


@dataclass(slots=True)
class Chunks:
    """What a pass holds beside the decoding batch: prompts for each model, and drafts from devices."""

    target: list[Chunk]
    draft: list[Chunk]
    checks: list[Chunk]


NO_CHUNKS = Chunks([], [], [])
