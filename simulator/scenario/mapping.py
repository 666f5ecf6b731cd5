"""The keys that say how a user's table is to be read, which every kind of table has alike."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from simulator.tables.dates import DateOrder
from simulator.tables.mapping import ColumnMapping, TimeUnit
from simulator.validation import Section

DecimalMark = Literal[".", ","]
# A name, or a place from 1 in a file with no header. An empty name says that the file has no such column.
ColumnName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)] | None


class TableKeys(Section):
    """A subclass has `columns`, a table of `ColumnName`s."""

    columns: Any = None
    decimal: DecimalMark | None = None
    """The file's decimal mark, `.` or `,`, if it does not show."""

    def mapping(self, keys_in: str) -> ColumnMapping:
        columns = self.columns.model_dump(by_alias=True, exclude_none=True) if self.columns else {}
        return ColumnMapping(keys_in, columns, **self.model_dump(include={"decimal", "time_unit", "date_order"}))


class TimedTableKeys(TableKeys):
    time_unit: TimeUnit | None = None
    """The unit of the file's times, if it does not show."""
    date_order: DateOrder | None = None
    """The order of the file's dates, if it does not show."""
