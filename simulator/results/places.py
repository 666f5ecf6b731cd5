"""Each server's and each cell's own time series."""

from collections.abc import Sequence

import numpy as np

from simulator.request import Floats, Ints
from simulator.results.intervals import mean_open
from simulator.results.records import ServerLog, by_name
from simulator.results.table import Table
from simulator.results.timeseries import gpu_means, queued_s, share, tally, window_numbers
from simulator.scenario.events import Event

_MOST_ROWS = 500_000  # past this, windows are taken in groups


def place_tables(
    requests: Table, servers: Sequence[ServerLog], events: Sequence[Event], window_s: float
) -> dict[str, Table]:
    """`servers` if there are several, and `cells`, of those that had requests, if there are several of them."""
    tables = {}
    if len(groups := by_name(servers)) > 1:
        grid = _Grid(requests, "server", np.arange(len(groups)), window_s)
        edges = np.arange(grid.steps + 1, dtype=float) * grid.step_s
        means = [gpu_means(replicas, events, edges) for replicas in groups.values()]
        own = {name: np.array([each[name] for each in means]) for name in means[0]}
        tables["servers"] = grid.table({"queue": grid.mean_open(*queued_s(requests)), **own})
    if len(requests.labels["cell"]) > 1:
        grid = _Grid(requests, "cell", np.flatnonzero(np.bincount(requests["cell"] + 1)[1:]), window_s)
        # A static server asks for the prompt once it has admitted the request.
        sent_s = requests["arrival_s"] + (0 if servers[0].streams else requests["queue_s"])
        ended_s = requests["arrival_s"] + requests["elapsed_s"]
        uploads = grid.mean_open(sent_s, sent_s + requests["uplink_s"])
        tables["cells"] = grid.table({"queue": uploads + grid.mean_open(ended_s - requests["downlink_s"], ended_s)})
    return tables


class _Grid:
    """A row for each of the `places`, which are codes in the column `kind`, and a column for each step of time."""

    def __init__(self, requests: Table, kind: str, places: Ints, window_s: float) -> None:
        self._requests, self._kind, self._places = requests, kind, places
        window = window_numbers(requests, window_s)
        windows = int(window.max(initial=0)) + 1
        size = max(-(-windows * len(places) // _MOST_ROWS), 1)
        self._step, self.step_s, self.steps = window // size, size * window_s, -(-windows // size)
        self._row = np.where(requests[kind] < 0, -1, places.searchsorted(requests[kind]))

    def mean_open(self, start_s: Floats, end_s: Floats) -> Floats:
        return mean_open(start_s, end_s, self.step_s, self.steps, self._row + 1, len(self._places) + 1)[1:]

    def table(self, others: dict[str, Floats]) -> Table:
        missed, places = self._requests["miss_cause"] >= 0, len(self._places)
        arrivals, misses = (tally(self._step[rows], self._row[rows], places, self.steps) for rows in (..., missed))
        counts = {"arrivals": arrivals, "misses": misses, "miss_share": share(misses, arrivals)}
        step = np.arange(self.steps).repeat(places)
        columns = {
            "time_s": step * self.step_s,
            "end_s": (step + 1) * self.step_s,
            self._kind: np.tile(self._places, self.steps),
            **{name: values.T.ravel() for name, values in (counts | others).items()},
        }
        return Table(columns, {self._kind: self._requests.labels[self._kind]})
