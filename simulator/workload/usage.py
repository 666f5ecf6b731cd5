"""A row's counts of tokens, from the several ways in which providers report their usage."""

import re

import numpy as np

from simulator.request import Floats
from simulator.scenario.limits import MAX_TOKENS
from simulator.tables import InputTable, column_key
from simulator.workload.layout import TraceLayout
from simulator.workload.times import UNKNOWN
from simulator.workload.turns import Columns


class Usage:
    """Reads the counts in one pass over a file."""

    def __init__(self, layout: TraceLayout) -> None:
        self._names, self._format = layout.columns, layout.format
        self._hidden = 0  # calls whose total had more output than their count of it

    def tokens(self, table: InputTable, ours: str) -> Floats:
        """The input or the output tokens. A log may lack a count, which gives 0."""
        name, form = self._names[ours], self._format
        if not form.is_log:
            least = int(ours == "input_tokens" and form.counted_by == "trace")
            return table.numbers(name, low=least, high=MAX_TOKENS, whole=True)
        if ours not in form.parts or name not in form.required:
            return _count(table, name)
        parts = [_count(table, part) for part in table.names if re.fullmatch(form.parts[ours], column_key(part))]
        tokens: Floats = np.sum([np.zeros(len(table)), *parts], axis=0)
        table.require(tokens <= MAX_TOKENS, name, f"at most {MAX_TOKENS:,} with its other parts")
        return tokens

    def reconcile(self, table: InputTable, columns: Columns) -> None:
        """Makes the input tokens count the whole prompt, cached or not, and the output tokens all that was made."""
        cached = columns.get("cached_tokens")
        if self._format.counted_by == "gateway":
            self._by_totals(table, columns, np.zeros(len(table)) if cached is None else np.nan_to_num(cached))
        if cached is None:
            return
        if self._format.counted_by == "trace":
            wanted = f"no more than {self._names['input_tokens']}, which includes them"
            table.require(~(cached > columns["input_tokens"]), self._names["cached_tokens"], wanted)
            return
        np.minimum(cached, columns["input_tokens"], out=cached)  # the server's count includes its chat template
        if self._format.unknown_cached_is_0:
            cached[cached == 0] = np.nan

    def _by_totals(self, table: InputTable, columns: Columns, cached: Floats) -> None:
        names, inputs, outputs = self._names, columns["input_tokens"], columns["output_tokens"]
        is_as_logged = (names["input_tokens"], names["output_tokens"]) == self._format.required[1:]
        total = _count(table, names.get("total_tokens", "") if is_as_logged else "")
        # Anthropic's input tokens leave out those that were read from the cache or written to it.
        in_cache = cached + _count(table, names.get("cache_write_tokens", ""))
        inputs = inputs + in_cache * (
            (cached > inputs) | ((total == inputs + outputs + in_cache) & (not self._format.parts))
        )
        # Gemini's output tokens leave out its thinking.
        hidden = np.maximum(total - inputs - outputs, 0)
        self._hidden += int(np.count_nonzero(hidden))
        outputs = outputs + hidden
        if self._format.parts:  # which add up to more than the total if the plain counts already include them
            plain_inputs, plain_outputs = _count(table, names["input_tokens"]), _count(table, names["output_tokens"])
            overlap = (total < inputs + outputs) & (total >= plain_inputs + plain_outputs) & (total > 0)
            in_output = (total == plain_inputs + plain_outputs) | (total == inputs + plain_outputs)
            outputs = np.where(overlap & in_output, plain_outputs, outputs)
            inputs = np.where(overlap, np.maximum(total - outputs, plain_inputs), inputs)
        table.require(inputs <= MAX_TOKENS, names["input_tokens"], f"at most {MAX_TOKENS:,} with its cached tokens")
        columns["input_tokens"], columns["output_tokens"] = inputs.astype(np.int32), outputs.astype(np.int32)

    def notes(self) -> list[str]:
        if not self._hidden:
            return []
        return [
            f"For {self._hidden:,} of the trace's calls, the total is more than the input and output tokens. The rest "
            "is taken as output, since some providers count hidden reasoning only in the total."
        ]


def _count(table: InputTable, column: str) -> Floats:
    """0 where there is none."""
    if not (column and table.has(column)):
        return np.zeros(len(table))
    return np.nan_to_num(table.numbers(column, low=0, high=MAX_TOKENS, whole=True, missing=UNKNOWN))
