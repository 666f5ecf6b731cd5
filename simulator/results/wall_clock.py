"""The dates and times of a trace that has them."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from simulator.request import Floats
from simulator.results.table import Table
from simulator.scenario.schema import Scenario


class WallClock(NamedTuple):
    start: datetime  # of second 0
    speed: float = 1  # at which the trace was played

    @classmethod
    def of(cls, scenario: Scenario, clock_start: str | None) -> "WallClock | None":
        """None too for a trace that was stretched to a rate of the scenario's choosing."""
        trace = scenario.workload.trace
        if not clock_start or not trace or trace.rate_per_s:
            return None
        return cls(datetime.fromisoformat(clock_start), trace.speed or 1)

    def at(self, time_s: float) -> datetime:
        return self.start + timedelta(seconds=time_s * self.speed)

    def add_column(self, table: Table, name: str, times_s: Floats) -> None:
        """Gives `table` those times in ISO 8601."""
        texts = [self.at(time_s).isoformat(timespec="milliseconds") for time_s in times_s.tolist()]
        codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        table.columns[name], table.labels[name] = np.array([codes[text] for text in texts], int), tuple(codes)
