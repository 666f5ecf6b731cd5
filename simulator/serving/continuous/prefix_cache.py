"""KV blocks that sequences share, and that are kept after use until their memory is needed.

A prompt is a row of *spans*, each a key and the token at which it ends: a system prompt, a turn of a session, or a
block of a trace's `hash_ids`. The cache keeps a segment for each key, and not an object for each block, since a span
may hold thousands of blocks that are always used together.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from math import ceil
from typing import NamedTuple

from simulator.clock import NEVER
from simulator.hardware.machine import Machine
from simulator.request import Request
from simulator.serving.continuous.sequence import Sequence


class Hit(NamedTuple):
    tokens: int  # at the start of a prompt, that need no prefill
    saved_bytes: float  # the KV of those that another sequence is using, and so has paid for


class _Segment:
    """The first `cached` tokens of a span, of which the first `in_use` may not be evicted."""

    __slots__ = ("cached", "draft", "in_use", "key", "users")

    def __init__(self, key: Hashable, draft: bool) -> None:
        self.key, self.draft = key, draft
        self.cached = self.in_use = 0
        self.users: dict[Sequence, int] = {}  # with how many of its tokens each has


class PrefixCache:
    def __init__(self, machine: Machine) -> None:
        models = machine.target, machine.draft or machine.target
        self._block = machine.block_tokens
        # A prefix that is kept takes KV in every layer. Sharing saves only that of layers with no sliding window.
        self._kept_bytes = [model.kv_line(0)[1] for model in models]
        self._shared_bytes = [model.kv_line(NEVER - 1)[1] for model in models]
        self._segments: tuple[dict[Hashable, _Segment], ...] = ({}, {})  # the target's, and the draft's
        self._held: tuple[dict[Sequence, list[_Segment]], ...] = ({}, {})
        self._idle: OrderedDict[_Segment, None] = OrderedDict()  # with tokens out of use, least recently used first
        self.idle_bytes = 0.0
        # The target's tokens that were evicted last, by key, as many as would fit in the place of the draft's weights.
        self._evicted: OrderedDict[Hashable, int] = OrderedDict()
        self._unremembered_bytes = machine.weight_bytes(True) - machine.weight_bytes(False)

    def find(self, request: Request, draft: bool, prompt_tokens: int) -> Hit:
        """A prompt's last token is always computed, because it yields the first of the output."""
        segments, tokens, in_use = self._segments[draft], 0, 0
        for key, length in self._spans(request, prompt_tokens - 1):
            if (segment := segments.get(key)) is None:
                break
            tokens += min(segment.cached, length)
            in_use += min(segment.in_use, length)
            if segment.cached < length:
                break
        return Hit(tokens, in_use * self._shared_bytes[draft])

    def lately_evicted(self, request: Request) -> int:
        """How many more tokens `find` would give, had the cache also had the memory of the draft's weights."""
        tokens = 0
        for key, length in self._spans(request, request.input_tokens - 1) if self._evicted else ():
            missing = max(length - segment.cached, 0) if (segment := self._segments[False].get(key)) else length
            tokens += min(missing, evicted := self._evicted.get(key, 0))
            if evicted < missing:
                break
        return tokens

    def use(self, sequence: Sequence, draft: bool, tokens: int) -> float:
        """The sequence now uses its first `tokens`, which are more than before or 0. Returns the bytes newly saved."""
        if not tokens:
            held = reversed(self._held[draft].pop(sequence, ()))  # a prompt's end is evicted before its start
            return sum([self._set(segment, sequence, 0) for segment in held]) * self._shared_bytes[draft]
        segments, row, saved = self._segments[draft], self._held[draft].setdefault(sequence, []), 0
        last = len(row) - 1
        for place, (key, length) in enumerate(self._spans(sequence.request, tokens)):
            if place > last:
                row.append(segments.get(key) or segments.setdefault(key, _Segment(key, draft)))
            if place >= last:
                saved += self._set(row[place], sequence, length)
        return saved * self._shared_bytes[draft]

    def evict(self, free_bytes: float) -> None:
        """Until what is kept out of use fits in `free_bytes`."""
        while self.idle_bytes > free_bytes and self._idle:
            segment = next(iter(self._idle))
            block_bytes = self._block * self._kept_bytes[segment.draft]
            blocks = ceil((self.idle_bytes - free_bytes) / block_bytes) if block_bytes else NEVER
            tokens = self._shorten(segment, blocks)
            if not segment.draft and (self._evicted or self._unremembered_bytes):
                self._remember(segment.key, tokens)

    def forget_draft(self) -> None:
        for segment in [segment for segment in self._idle if segment.draft]:
            self._shorten(segment, NEVER)

    def clear(self) -> None:
        while self._idle:
            self._shorten(next(iter(self._idle)), NEVER)
        self._unremembered_bytes += sum(self._evicted.values()) * self._kept_bytes[False]
        self._evicted.clear()

    def _spans(self, request: Request, tokens: int) -> Iterator[tuple[Hashable, int]]:
        """The keys and lengths of the first `tokens`, in whole blocks. A block belongs to the span in which it ends."""
        block, start = self._block, 0
        for key, end in request.prefix or ((request.id, NEVER),):
            stop = end if end < tokens else tokens
            stop -= stop % block
            if stop > start:
                yield key, stop - start
                start = stop
            if end >= tokens:
                return

    def _set(self, segment: _Segment, sequence: Sequence, tokens: int) -> int:
        """Returns the change in the tokens that would be counted twice."""
        users, was_in_use, was_idle = segment.users, segment.in_use, segment.cached - segment.in_use
        before = users.pop(sequence, 0)
        if tokens:
            users[sequence] = tokens
        if tokens > was_in_use:
            segment.in_use, segment.cached = tokens, max(segment.cached, tokens)
        elif tokens < before == was_in_use and before not in users.values():
            segment.in_use = max(users.values(), default=0)
        idle = segment.cached - segment.in_use
        if idle != was_idle:
            self.idle_bytes += (idle - was_idle) * self._kept_bytes[segment.draft]
            if not idle or idle > was_idle:
                self._idle.pop(segment, None)
            if idle:
                self._idle[segment] = None
        return tokens - before - (segment.in_use - was_in_use)

    def _remember(self, key: Hashable, tokens: int) -> None:
        self._evicted[key] = self._evicted.pop(key, 0) + tokens
        self._unremembered_bytes -= tokens * self._kept_bytes[False]
        while self._unremembered_bytes < 0:
            self._unremembered_bytes += self._evicted.popitem(last=False)[1] * self._kept_bytes[False]

    def _shorten(self, segment: _Segment, blocks: int) -> int:
        """Returns the tokens that went."""
        tokens = min(blocks * self._block, segment.cached - segment.in_use)
        segment.cached -= tokens
        self.idle_bytes -= tokens * self._kept_bytes[segment.draft]
        if segment.cached == segment.in_use:
            del self._idle[segment]
        if not segment.cached:
            del self._segments[segment.draft][segment.key]
        return tokens


def found_in_each(caches: list[PrefixCache | None], request: Request) -> dict[int, int]:
    """By place, no less than each would `find` of the prompt, if any. All have blocks of one size.

    It costs a small part of asking them one by one.
    """
    left = {place: cache._segments[0] for place, cache in enumerate(caches) if cache}
    model, found = next(filter(None, caches), None), dict[int, int]()
    for key, length in model._spans(request, request.input_tokens - 1) if model else ():
        if not (left := {place: segments for place, segments in left.items() if key in segments}):
            break
        for place, segments in left.items():
            cached = segments[key].cached
            found[place] = found.get(place, 0) + (cached if cached < length else length)
    return found
