"""One streamed answer of an OpenAI-compatible server, read from its server-sent events."""

import json
import re
from dataclasses import dataclass, field
from math import nan
from typing import Any

import numpy as np

from simulator.request import Floats, Ints

# vLLM and Ollama stream thinking as `reasoning`; SGLang, llama.cpp and older vLLM as `reasoning_content`.
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "tool_calls")
_NAMED_STATUSES = {
    "rate.?limit|quota|throttl|too.?many|exhausted": 429,
    "authentication|api.?key": 401,
    "permission": 403,
}
_TOGETHER_S = 0.0004  # less than any pass


class ServerError(Exception):
    """Why a request failed. After a `fatal` one, sending more is useless or unwelcome."""

    def __init__(self, message: str, *, status: int | None = None, fatal: bool = False) -> None:
        super().__init__(message)
        self.status, self.fatal = status, fatal


@dataclass(eq=False)
class Answer:
    """Times are seconds since the load began."""

    input_tokens: int  # as asked for, until the server gives its own count
    max_tokens: int
    sent_s: float
    due_s: float = 0
    row: int = 0  # of the trace that it came from
    chunk_s: list[float] = field(default_factory=list)  # of each chunk: the events with tokens that came together
    chunk_events: list[int] = field(default_factory=list)  # so far
    chunk_characters: list[int] = field(default_factory=list)
    chunk_totals: list[int] = field(default_factory=list)  # the server's running count of tokens, or 0
    counted_tokens: int = 0  # its latest count
    cached_tokens: int = 0
    drafted_tokens: int = 0  # these two are llama.cpp's
    accepted_tokens: int = 0
    finish_reason: str | None = None
    complete: bool = False
    error: ServerError | None = None

    @property
    def events(self) -> int:
        return self.chunk_events[-1] if self.chunk_events else 0

    @property
    def output_tokens(self) -> int:
        """Without the server's count, an event is taken for one token, unless the answer ran to its limit."""
        counted = self.counted_tokens or (self.max_tokens if self.finish_reason == "length" else 0)
        return max(counted, self.events)

    @property
    def ttft_s(self) -> float:
        return self.chunk_s[0] - self.sent_s if self.chunk_s else nan

    @property
    def latency_s(self) -> float:
        return self.chunk_s[-1] - self.sent_s if self.complete else nan

    def read(self, line: bytes, now_s: float) -> bool:
        """Takes one line of the stream, and returns whether it ends it. Comments and pings are passed over."""
        name, _, data = (part.strip() for part in line.partition(b":"))
        if name not in (b"data", b"error") or not data:
            return False
        if data == b"[DONE]":
            return True
        try:
            event = json.loads(data.decode(errors="replace"))
            if name == b"error" or event.get("error") or event.get("object") == "error":
                raise ServerError(f"the server broke off an answer: {error_text(data)}", status=_status(event))
            self._take(event, now_s)
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError):
            raise ServerError("the stream held an event that is not a completion in OpenAI's form") from None
        if self.events > 2 * self.max_tokens + 16:
            raise ServerError(f"the server ignores max_tokens: asked for {self.max_tokens}, it went on", fatal=True)
        return False

    def _take(self, event: dict[str, Any], now_s: float) -> None:
        usage, timings = event.get("usage") or {}, event.get("timings") or {}
        total = int(usage.get("completion_tokens") or 0)  # Ollama fills every chunk's usage with zeros
        if event.get("choices"):
            choice = event["choices"][0]
            delta = choice.get("delta") or {}
            texts = [choice.get("text"), *map(delta.get, _TEXT_FIELDS)]
            characters = max((len(text) for text in texts if text), default=0)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            # A special token has no text, and shows only in a running count.
            if characters or (total > max(self.counted_tokens, self.events) and not self._sums_up(choice)):
                self._add(now_s, characters, total)
        self.counted_tokens = total or self.counted_tokens
        self.input_tokens = int(usage.get("prompt_tokens") or self.input_tokens)
        self.cached_tokens = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or self.cached_tokens)
        self.drafted_tokens = int(timings.get("draft_n") or self.drafted_tokens)
        self.accepted_tokens = int(timings.get("draft_n_accepted") or self.accepted_tokens)

    def _add(self, now_s: float, characters: int, total: int) -> None:
        if self.chunk_s and now_s - self.chunk_s[-1] < _TOGETHER_S:
            self.chunk_events[-1] += 1
            self.chunk_characters[-1] += characters
            self.chunk_totals[-1] = total
        else:
            self.chunk_s.append(now_s)
            self.chunk_events.append(self.events + 1)
            self.chunk_characters.append(characters)
            self.chunk_totals.append(total)

    def _sums_up(self, choice: dict[str, Any]) -> bool:
        """Whether this is a closing chunk with the first count, as llama.cpp sends, and so holds no new token."""
        return bool(choice.get("finish_reason") and self.chunk_s and not self.counted_tokens)

    def tokens_by_chunk(self) -> Ints:
        """The tokens so far at each chunk. Without a running count, the longer chunks share those left over."""
        totals, tokens = np.array(self.chunk_totals), self.output_tokens
        if totals[-1] == tokens and (np.diff(totals, prepend=0) > 0).all():
            return totals
        characters, events = np.array(self.chunk_characters), np.diff(self.chunk_events, prepend=0)
        surplus = np.cumsum(np.maximum(characters - events * characters.sum() / tokens, 0) + 1e-9)
        return np.asarray(self.chunk_events + np.rint(surplus / surplus[-1] * (tokens - self.events)).astype(np.int64))

    def token_s(self) -> Floats:
        """When each token was made. Those of one chunk are spread evenly since the chunk before."""
        totals, times = self.tokens_by_chunk(), np.array(self.chunk_s)
        if totals[0] > 1 and len(totals) > 1:
            first_s = times[0] - (totals[0] - 1) * np.median(np.diff(times) / np.diff(totals))
            totals, times = np.r_[1, totals], np.r_[max(first_s, self.sent_s), times]
        return np.asarray(np.interp(np.arange(1, totals[-1] + 1), totals, times))


def _status(event: dict[str, Any]) -> int:
    """The HTTP status that an error within a stream stands for. Gateways give it as a number, as text or by name."""
    error = event["error"] if isinstance(event.get("error"), dict) else event
    words = [str(error.get(key)) for key in ("code", "status", "status_code", "type")]
    if code := next((word for word in words if re.fullmatch(r"[45]\d\d", word)), None):
        return int(code)
    return next((status for name, status in _NAMED_STATUSES.items() if re.search(name, " ".join(words), re.I)), 500)


def error_text(body: bytes) -> str:
    """The message in a server's error, as one printable line."""
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)
        for key in ("error", "detail", "message"):
            error = error.get(key, error) if isinstance(error, dict) else error
        text = str(error)
    except (ValueError, RecursionError):
        pass
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
