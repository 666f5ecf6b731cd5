"""Requests that are handed over as a DataFrame, with a native trace's columns."""

from typing import TYPE_CHECKING

import numpy as np

from simulator.errors import InputError
from simulator.scenario.limits import MAX_ATTACHMENT_BYTES, MAX_SECONDS, MAX_TOKENS
from simulator.workload.arrivals import check_count
from simulator.workload.scan import Columns

if TYPE_CHECKING:
    import pandas as pd

# The least and greatest values, and whether they are whole.
_NUMBERS = {
    "arrival_s": (0, MAX_SECONDS, False),
    "input_tokens": (1, MAX_TOKENS, True),
    "output_tokens": (1, MAX_TOKENS, True),
    "cached_tokens": (0, MAX_TOKENS, True),
    "attachment_bytes": (0, MAX_ATTACHMENT_BYTES, True),
    "acceptance": (0, 1, False),
    "deadline_s": (0, MAX_SECONDS, False),
    "deadline_per_token_s": (0, MAX_SECONDS, False),
    "measured_ttft_s": (0, MAX_SECONDS, False),
    "measured_latency_s": (0, MAX_SECONDS, False),
}
_LABELS = ("class", "user", "model")


def frame_columns(frame: "pd.DataFrame") -> tuple[Columns, list[str]]:
    """In order of arrival, with notes. An empty cell is drawn from the request's class."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"requests: should be a pandas DataFrame, not {type(frame).__name__}.")
    if "arrival_s" not in frame or not frame.columns.is_unique:
        raise InputError(f"requests: needs a column arrival_s, and each column once. It has {list(frame)!r:.200}.")
    check_count(len(frame), "requests", "Pass fewer rows.")
    columns = {name: _numbers(frame[name], name) for name in _NUMBERS if name in frame}
    for name in _LABELS:
        if name in frame:
            columns[name] = np.array(
                ["" if pd.isna(cell) is True else str(cell).strip() for cell in frame[name]], dtype=object
            )
    order = np.argsort(columns["arrival_s"], kind="stable")
    notes = ["The requests were passed as a DataFrame, so the scenario's arrivals and trace are not used."]
    if unread := [str(name) for name in frame if name not in columns]:
        notes.append(f"These columns of requests are not read: {', '.join(unread):.300}.")
    return {name: values[order] for name, values in columns.items()}, notes


def _numbers(cells: "pd.Series[float]", name: str) -> np.ndarray:
    import pandas as pd

    low, high, whole = _NUMBERS[name]
    if cells.dtype.kind in "Mm":
        raise InputError(f"requests: {name} holds dates or durations. Give seconds, as .dt.total_seconds() does.")
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    good = (values >= low) & (values <= high) & (not whole or values == np.rint(values))
    if name != "arrival_s":
        good |= cells.isna().to_numpy()
    if not good.all():
        row, kind = int(good.argmin()), "a whole number" if whole else "a number"
        raise InputError(
            f"requests: {name} in row {cells.index[row]} should be {kind} from {low} to {high:,.0f}, "
            f"not {cells.iloc[row]!s:.40}."
        )
    return values
