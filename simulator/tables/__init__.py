"""The one reader of users' tables: traces, channel logs, sites and measured passes.

A table is CSV, JSON or Parquet, gzipped or not. Its columns are found whatever their letter case, spaces and
punctuation, and a column that is asked for as `a|b` is, in each row, the first of those that has a value.

It is parsed by `csv` and not by pandas, whose import alone takes several times as long as reading an
hour's trace, and which numbers rows and not lines, guesses day and month cell by cell, and pads a short row in silence.
"""

from simulator.tables.file import TableFile, read_table
from simulator.tables.rows import column_key
from simulator.tables.table import InputTable

__all__ = ["InputTable", "TableFile", "column_key", "read_table"]
