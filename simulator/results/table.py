"""A result's table in plain arrays, so that a run can be saved without the time that importing pandas takes."""

from dataclasses import dataclass, field
from math import isnan
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from simulator.request import Bools

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_OR_NONE = ("batch", "pad_tokens", "predicted_tokens", "trigger_event", "replica")  # floats, with NaN for none


@dataclass(frozen=True, eq=False)
class Table:
    """A column of text holds codes into its `labels`, where -1 is none."""

    columns: dict[str, NDArray[Any]]
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: "pd.DataFrame") -> "Table":
        table = cls({})
        for name in frame.columns:
            if (column := frame[name]).dtype.kind in "iuf":
                table.columns[name] = (
                    column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float)
                )
            else:
                text = column.astype("category").cat
                table.columns[name], table.labels[name] = text.codes.to_numpy(), tuple(text.categories)
        return table

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def rows(self, chosen: slice | Bools, *names: str) -> "Table":
        """With the columns named, or else all."""
        return Table({name: self[name][chosen] for name in names or self.columns}, self.labels)

    def record(self, index: int) -> dict[str, Any]:
        """One row, with its labels as text and None for an empty cell."""
        row: dict[str, Any] = {}
        for name, column in self.columns.items():
            value = column.item(index)
            if name in self.labels:
                row[name] = (*self.labels[name], None)[value]
            else:
                row[name] = None if isnan(value) else int(value) if name in _WHOLE_OR_NONE else value
        return row

    def counts(self, name: str) -> dict[str, int]:
        """How many rows have each label."""
        sizes = np.bincount(self[name].astype(np.int64) + 1, minlength=len(self.labels[name]) + 1)
        return dict(zip(self.labels[name], sizes[1:].tolist(), strict=True))

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns: dict[str, Any] = dict(self.columns)
        for name, values in self.columns.items():
            if name in self.labels:
                columns[name] = pd.Categorical.from_codes(values, pd.Index(self.labels[name]))
            elif name in _WHOLE_OR_NONE:
                columns[name] = pd.arrays.IntegerArray(np.nan_to_num(values).astype(np.int64), np.isnan(values))
        return pd.DataFrame(columns, copy=False)
