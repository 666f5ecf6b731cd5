"""A GPU with its models on it: all that a server or a policy needs to know of the hardware."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

from simulator.hardware.cost import Amount, PassCost
from simulator.hardware.round import Round


@dataclass(frozen=True)
class LoadedModel:
    """A model as it runs on one GPU."""

    name: str
    cost: PassCost
    weight_bytes: float
    kv_bytes: float  # for each token, until a window fills
    context_tokens: int
    state_bytes: float = 0.0  # for each sequence, whatever its length
    spare_bytes: float = 0.0  # more for each sequence: a draft's is its target's state after each drafted token
    kv_windows: tuple[tuple[int, float], ...] = ()  # a window's tokens, and the part of `kv_bytes` kept only within it
    experts: tuple[tuple[float, float], ...] = ()  # their part of `weight_bytes`, and the share that a token uses
    warning: str = ""  # for a run that uses it
    vocabulary: int = 32_000  # where the model does not say, Llama 2's, as in the BALANCE paper

    def read_bytes(self, tokens: Amount) -> Amount:
        """About the weights that a pass of that many tokens reads."""
        unread = sum(weight_bytes * (1 - used) ** tokens for weight_bytes, used in self.experts)
        return self.weight_bytes - unread  # type: ignore[return-value]

    def kv_line(self, context: float) -> tuple[float, float]:
        """A sequence's KV up to `cost.linear_until(context)`: a base, and bytes for each token in whole blocks."""
        base, slope = self.state_bytes + self.spare_bytes, self.kv_bytes
        for tokens, kv_bytes in self.kv_windows:
            if context >= tokens:
                base, slope = base + tokens * kv_bytes, slope - kv_bytes
        return base, slope

    def sequence_bytes(self, tokens: Amount) -> Amount:
        """All that is cached for one sequence of that length."""
        held = self.state_bytes + self.spare_bytes + tokens * self.kv_bytes
        for window, kv_bytes in self.kv_windows:
            held = held - (tokens > window) * (tokens - window) * kv_bytes
        return held

    def slowed(self, factor: float) -> "LoadedModel":
        return replace(self, cost=self.cost.slowed(factor))


@dataclass(frozen=True)
class Machine:
    target: LoadedModel
    draft: LoadedModel | None
    memory_bytes: float  # for weights and KV
    kv_tokens: int | None = None  # fixes the room for KV. As in vLLM's log, each has room for a draft's KV too.
    gpu: str = ""
    basis: str = "given coefficients"  # where the pass times come from
    estimated: bool = False  # the pass times rest on a data sheet alone
    bandwidth_bytes_per_s: float | None = None
    idle_w: float | None = None
    busy_w: float | None = None
    block_tokens: int = 16  # a continuous server holds KV in blocks of this many tokens
    request_s: float = 0.0  # the host's time for each request, before it joins the queue
    prompt_token_s: float = 0.0  # and for each token of its prompt
    power_limit_w: float | None = None  # of all its cards. If it is known, power follows the load and not `busy_w`.
    gpus: int = 1
    slowdown: float = 1.0  # which its models' costs have in them already
    engine: str = "bare"
    plans_ahead: bool = False  # each pass is planned while the one before it runs
    measured: bool = False  # this very server was measured
    pass_time_range: tuple[float, float] = (1.0, 1.0)  # the factors on its times between which real ones probably lie
    unvalidated: tuple[str, ...] = ()  # what in it no measurement covers
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def round(self, depth: int) -> Round:
        """A round with that many drafts. With none, or with no draft model, it is a pass of AD."""
        if depth not in self._rounds:
            drafting = (self.draft.cost, depth) if self.draft and depth else ()
            self._rounds[depth] = Round(self.target.cost, *drafting)
        return self._rounds[depth]

    def host_s(self, prompt_tokens: Amount) -> Amount:
        """The host's time for a request, before it joins the queue."""
        return self.request_s + self.prompt_token_s * prompt_tokens

    def weight_bytes(self, draft_loaded: bool) -> float:
        return self.target.weight_bytes + (self.draft.weight_bytes if draft_loaded and self.draft else 0)

    def kv_room_bytes(self, draft_loaded: bool) -> float:
        """The memory that the weights leave for KV. Negative if they do not fit."""
        if self.kv_tokens is not None:
            return self.kv_tokens * self.kv_bytes(True)
        return self.memory_bytes - self.weight_bytes(draft_loaded)

    def kv_bytes(self, drafted: bool) -> float:
        """The KV of one token, in the draft as well if it is `drafted`."""
        return self.target.kv_bytes + (self.draft.kv_bytes if drafted and self.draft else 0)

    def sequence_bytes(self, tokens: Amount, drafted: bool) -> Amount:
        """All that is cached for one sequence of that length."""
        held = self.target.sequence_bytes(tokens)
        return held + self.draft.sequence_bytes(tokens) if drafted and self.draft else held

    def longest_tokens(self, drafted: bool) -> int:
        """The most tokens that a request can hold, alone on the GPU."""
        return self._longest[drafted]

    @cached_property
    def _rounds(self) -> dict[int, Round]:
        return {}

    @cached_property
    def _longest(self) -> tuple[int, int]:
        def fitting(drafted: bool, context_tokens: int) -> int:
            lengths, room = range(1, context_tokens + 1), self.kv_room_bytes(drafted)
            return bisect_right(lengths, room, key=lambda tokens: self.sequence_bytes(tokens, drafted))

        longest = self.target.context_tokens
        return fitting(False, longest), fitting(True, min(longest, self.draft.context_tokens)) if self.draft else 0

    def slowed(self, factor: float) -> "Machine":
        target, draft = self.target.slowed(factor), self.draft and self.draft.slowed(factor)
        return replace(self, target=target, draft=draft, slowdown=self.slowdown * factor)
