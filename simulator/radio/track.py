"""What changes slowly along a user's way: path loss, line of sight, shadowing and the cell that serves it."""

from operator import sub
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simulator.radio.fading import SHADOWING_SAMPLES, Singles, shadowing, sight_draws
from simulator.radio.gains import DB, ROWS, by_sector, gain_tables, table_rows
from simulator.radio.mobility import Area, Walk
from simulator.radio.penetration import Surroundings
from simulator.radio.propagation import ENVIRONMENTS
from simulator.request import Bools, Ints
from simulator.scenario.radio import RadioSettings

_STRETCH_M = 50
_STRETCHES = 4  # in a leg
_CANDIDATES = 3  # the nearest sites at each stretch of a leg are those that may serve it
_HEARD = 19  # under load coupling, this many of the sites nearest to a leg serve it or interfere


class Heard(NamedTuple):
    """The cells within a leg's hearing."""

    cells: Ints
    coupling: Singles  # by step and cell, the gain as a ratio; 0 for the one that serves
    rows: Ints  # by step, which of them serves


class Leg(NamedTuple):
    """200 m of a user's way, step by step. A cell's number is its site's times the sectors, plus its sector's."""

    gain_db: Singles  # from the serving cell
    clear: Bools  # with a direct path
    distance_m: Singles
    changes: list[int]  # the steps at which a cell takes over; the first is before the leg starts
    cells: list[int]  # and which cell
    heard: Heard | None = None


class Terrain:
    """Works out any leg of any user's way, without the legs before it."""

    def __init__(self, radio: RadioSettings, seed: int) -> None:
        self.environment = environment = ENVIRONMENTS[radio.environment]
        self._margin_db, self._sectors = radio.handover_margin_db, radio.sectors
        self._coupled = radio.interference == "load"
        self._radio = radio
        self._stretch = stretch = _STRETCH_M // environment.step_m
        self.leg_steps = _STRETCHES * stretch
        # Each leg is begun a stretch early, to find which cell the handover margin has left in charge.
        self._steps = np.arange(width := stretch + self.leg_steps, dtype=float)
        self._own_steps = np.arange(stretch, width)
        loops = [shadowing(seed, kind, m / environment.step_m) for kind, m in enumerate(environment.decorrelation_m)]
        loops.append(sight_draws(environment.sight_decorrelation_m / environment.step_m))
        # Each has a row for each place at which a leg can start.
        self._clear, self._blocked, self._sight = (sliding_window_view(np.r_[x, x[:width]], width) for x in loops)

    def leg(
        self, number: int, walk: Walk, step_m: float, area: Area, key: int, patience: int, around: Surroundings
    ) -> Leg:
        """`key` is the user's own random odd number, which gives it its place in the loops for each site.

        Another cell takes over once it has led by the margin for `patience` whole steps.
        """
        stretch, width, sectors = self._stretch, len(self._steps), self._sectors
        points = walk((self._steps + number * self.leg_steps) * step_m).astype(np.complex64)
        cells, sites, candidates = self._near(area, points[stretch // 2 :: stretch, None])
        offsets = points - sites[:, None]
        distance_m = np.abs(offsets)
        # Multiply-shift hashing gives each site 32 random bits.
        places = ((cells + 1).view(np.uint64) * key >> 32).view(np.int64)
        gain_db, clear = self._gains(offsets, distance_m, places, number * self.leg_steps, around)
        if sectors > 1:
            cells = (cells[:, None] * sectors + np.arange(sectors)).ravel()
        numbers = cells.tolist()
        if len(numbers) == 1 and not self._coupled:
            return Leg(gain_db[0, stretch:], clear[0, stretch:], distance_m[0, stretch:], [-stretch], numbers)

        changes, rows = _handovers(gain_db[: candidates * sectors], self._margin_db, min(patience, stretch))
        serving = np.array(rows).repeat(list(map(sub, [*changes[1:], width], changes)))[stretch:]
        taken = serving * width + self._own_steps
        at_site = taken if sectors == 1 else serving // sectors * width + self._own_steps
        heard = None
        if self._coupled:
            coupling = np.exp(gain_db * DB)
            coupling.put(taken, 0)
            heard = Heard(cells, coupling[:, stretch:].T, serving)
        changes, numbers = [step - stretch for step in changes], [numbers[row] for row in rows]
        return Leg(gain_db.take(taken), clear.take(at_site), distance_m.take(at_site), changes, numbers, heard)

    def _near(self, area: Area, points: Any) -> tuple[Ints, Any, int]:
        """The sites that matter at those points, where they are, and how many of the first may serve."""
        (cells, sites), own = area.audible if self._coupled else (area.cells, area.singles), len(area.cells)
        if self._coupled and len(cells) > _HEARD:
            nearest_m = np.abs(points - sites).min(axis=0)
            nearest_m[nearest_m[:own].argmin()] = 0  # one of its own must be among them
            chosen = np.sort(nearest_m.argpartition(_HEARD - 1)[:_HEARD])
            return cells[chosen], sites[chosen], int(chosen.searchsorted(own))
        if not self._coupled and own > _CANDIDATES:
            nearest = np.abs(points - sites).argpartition(_CANDIDATES - 1)
            chosen = np.bincount(nearest[:, :_CANDIDATES].ravel()).nonzero()[0]
            return cells[chosen], sites[chosen], len(chosen)
        return cells, sites, own

    def _gains(
        self, offsets: Any, distance_m: Singles, places: Ints, step: int, around: Surroundings
    ) -> tuple[Singles, Bools]:
        """Each cell's gain at each step, and whether its site has a direct path. A site's sectors share the draws."""
        indoor_m = around.indoor_m
        tables, rows = gain_tables(self._radio, around.floor, indoor_m is not None), table_rows(distance_m)
        outdoor_rows = rows if indoor_m is None else table_rows(distance_m - indoor_m)
        clear = self._sight[((places >> 16) + step) % SHADOWING_SAMPLES] < tables.chance.take(outdoor_rows)
        starts, kinds = (places + step) % SHADOWING_SAMPLES, rows + clear * ROWS
        gain_db = np.where(clear, self._clear[starts], self._blocked[starts])
        gain_db *= tables.spread_db.take(kinds)
        gain_db += tables.gain_db.take(kinds)
        if around.loss_db:
            gain_db -= around.loss_db
        gain_db = by_sector(self._radio, gain_db, offsets, rows, tables)
        return gain_db, clear if indoor_m is None else np.zeros_like(clear)


def _handovers(gain_db: Singles, margin_db: float, patience: int) -> tuple[list[int], list[int]]:
    """The steps at which the strongest cell takes over, and its row."""
    width, wanted = gain_db.shape[1], b"\x01" * (patience + 1)
    best_db = np.maximum.reduce(gain_db)
    # Searching bytes is several times as quick as asking NumPy at each handover.
    beaten, strongest = (gain_db < best_db - margin_db).tobytes(), (gain_db == best_db).tobytes()
    steps, rows = [0], [strongest[::width].find(1)]
    start = rows[0] * width
    while (found := beaten.find(wanted, start + steps[-1], start + width)) >= 0:
        steps.append(step := found - start + patience)
        rows.append(row := strongest[step::width].find(1))
        start = row * width
    return steps, rows
