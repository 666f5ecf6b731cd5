"""A trace's sessions: which turn waits for which, and how much of each prompt is history."""

from itertools import count, repeat
from math import isnan
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulator.scenario.limits import MAX_TOKENS
from simulator.tables import InputTable
from simulator.workload.layout import TraceLayout

Columns = dict[str, NDArray[Any]]
SESSION_COLUMNS = ("session", "follows", "think_s", "history_tokens")


class _Turn(NamedTuple):
    time: float
    tokens: int  # of its prompt and answer
    whole_blocks: tuple[int, ...]


class Turns:
    """Follows sessions through one pass over a file. A turn with no time takes that of the row before it.

    In a file with no times at all, `time` is the place in the scenario's arrivals, of which each session takes one.
    """

    def __init__(self, layout: TraceLayout, prompts: Literal["whole", "added"] | None) -> None:
        self._layout, self._prompts = layout, prompts
        self._last: dict[str, tuple[Any, ...]] = {}  # each session's latest `_Turn`
        self._adds = prompts == "added" or (prompts is None and layout.format.added_prompts)
        self._places = 0
        self._grown = 0

    def link(self, table: InputTable, columns: Columns) -> None:
        size, untimed = len(table), not self._layout.time
        if "parent_chat" in columns:  # Qwen-Bailian's first turns have a parent of -1
            columns["parent_chat"][np.isin(columns["parent_chat"], ["-1", "-1.0"])] = ""
        if untimed:
            columns["time"] = np.full(size, np.nan)
        if "session" in columns and (self._prompts == "added" or np.isnan(columns["time"]).any()):
            self._link_each(table, columns)
        elif "session" in columns:
            totals = (columns["input_tokens"] + columns["output_tokens"]).tolist()
            turns = zip(columns["time"].tolist(), totals, self._whole_blocks(columns), strict=False)
            self._last.update(zip(columns["session"].tolist(), turns, strict=True))
        elif untimed:
            columns["time"] = self._places + np.arange(size, dtype=float)
            self._places += size

    def _whole_blocks(self, columns: Columns) -> Any:
        if not self._adds or "hash_ids" not in columns:
            return repeat(())
        whole = (columns["input_tokens"] // columns["block_tokens"]).astype(np.int64).tolist()
        return [ids[:blocks] for ids, blocks in zip(columns["hash_ids"], whole, strict=True)]

    def _link_each(self, table: InputTable, columns: Columns) -> None:
        times, inputs, outputs = columns["time"], columns["input_tokens"], columns["output_tokens"]
        follows = columns["follows"] = np.zeros(len(table))
        history = columns.setdefault("history_tokens", np.full(len(table), np.nan))
        modes = table.text(self._layout.columns.get("context_mode", "context_mode"))
        for row, session, blocks in zip(count(), columns["session"], self._whole_blocks(columns)):
            before = _Turn(*self._last[session]) if session and session in self._last else None
            if isnan(times[row]) and before:
                times[row], follows[row] = before.time, 1
            elif isnan(times[row]):
                self._open(table, row)
                times[row] = self._places - 1
            if before and self._is_added(bool(follows[row]), modes[row], before, inputs[row], blocks):
                if before.tokens + inputs[row] > MAX_TOKENS:
                    table.stop(row, f"with its history, this prompt is past the limit of {MAX_TOKENS:,} tokens.")
                inputs[row] += before.tokens
                history[row], blocks, self._grown = before.tokens, before.whole_blocks, self._grown + 1
                if "hash_ids" in columns:  # its own are of the added part, which starts at no block's edge
                    columns["hash_ids"][row] = blocks
            self._last[session] = times[row], int(inputs[row] + outputs[row]), blocks

    def _open(self, table: InputTable, row: int) -> None:
        if column := self._layout.time:
            table.stop(row, f"{column} is empty, and no earlier row of its session was answered. Give it a time.")
        self._places += 1

    def _is_added(self, follows: bool, mode: str, before: _Turn, tokens: int, blocks: tuple[int, ...]) -> bool:
        """As AIPerf takes a turn, unless the file shows that the prompt is whole."""
        if self._prompts or not (self._adds and follows):
            return self._prompts == "added"
        earlier = before.whole_blocks
        repeats = bool(earlier) and tokens >= before.tokens and blocks[: len(earlier)] == earlier
        return not (repeats or mode.startswith("message_array"))

    def notes(self) -> list[str]:
        if self._prompts or not self._grown:
            return []
        return [
            f"For {self._grown:,} of the trace's later turns, the length given is taken as what the turn adds to its "
            "session's earlier prompts and answers, as AIPerf takes it. If it is the whole prompt, set "
            'workload.trace.prompts = "whole".'
        ]


def number_sessions(columns: Columns) -> None:
    """Turns the labels of rows in order of time into codes. Sessions of one turn each are no sessions."""
    chats, parents = columns.pop("chat", None), columns.pop("parent_chat", None)
    if chats is not None and parents is not None and "session" not in columns:
        roots: dict[str, str] = {}
        for chat, parent in zip(chats, parents, strict=True):
            roots[chat] = chat if not parent else roots.get(parent, parent)
        columns["session"] = np.array([roots[chat] for chat in chats], dtype=object)
    labels, follows, think_s, history = (columns.pop(name, None) for name in SESSION_COLUMNS)
    if labels is None:
        return
    numbers: dict[str | int, int] = {}
    codes = np.array([numbers.setdefault(label or row, len(numbers)) for row, label in enumerate(labels)], dtype=float)
    if len(numbers) == len(codes):
        return
    nothing = np.full(len(codes), np.nan)
    columns["session"] = codes
    if follows is not None and (follows == 1).any():
        columns["follows"] = np.nan_to_num(follows)
        columns["think_s"] = np.nan_to_num(nothing if think_s is None else think_s) * columns["follows"]
    columns["history_tokens"] = _history(columns, nothing if history is None else history)


def _history(columns: Columns, stated: NDArray[np.float64]) -> NDArray[np.float64]:
    """Unless the row says otherwise, a prompt that is long enough begins with the last one and its answer."""
    order = np.argsort(columns["session"], kind="stable")
    codes, inputs = columns["session"][order], columns["input_tokens"]
    totals = (inputs + columns["output_tokens"])[order]
    before = np.zeros(len(order))
    before[order[1:]] = np.where(codes[1:] == codes[:-1], totals[:-1], 0)
    guessed = np.where(before <= inputs, before, 0)
    if "hash_ids" in columns:  # which say what is shared
        guessed[columns["hash_ids"].astype(bool)] = 0
    return np.where(np.isnan(stated), guessed, np.minimum(stated, before))


def has_short_turns(columns: Columns) -> bool:
    """Whether some prompt is shorter than the one before it in its session."""
    if "session" not in columns:
        return False
    order = np.argsort(columns["session"], kind="stable")
    return bool(((np.diff(columns["session"][order]) == 0) & (np.diff(columns["input_tokens"][order]) < 0)).any())
