"""What changes slowly along a user's way: path loss, line of sight, shadowing and the cell that serves it."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat
from operator import sub
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simulator.radio.fading import SHADOWING_SAMPLES, Singles, shadowing, sight_draws
from simulator.radio.gains import DB, ROWS, by_sector, gain_tables, table_rows
from simulator.radio.mobility import Area, Follow, Walk
from simulator.radio.penetration import Surroundings
from simulator.radio.propagation import ENVIRONMENTS
from simulator.request import Bools, Ints
from simulator.scenario.radio import RadioSettings

_STRETCH_M = 50
_STRETCHES = 4  # in a leg
_CANDIDATES = 3  # the nearest sites at each stretch of a leg are those that may serve it
_HEARD = 19  # under load coupling, this many of the sites nearest to a leg serve it or interfere


class Way(NamedTuple):
    """What is one user's own."""

    walk: Walk
    step_m: float
    key: int  # a random odd number, which gives it its place in the loops for each site
    patience: int  # another cell takes over once it has led by the margin for this many whole steps
    around: Surroundings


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


class _Links(NamedTuple):
    """A row for each leg and each cell that matters on it, and a column for each step."""

    leg: Ints
    cells: Ints
    may_serve: Bools  # a cell beyond the user's area only interferes
    gain_db: Singles
    clear: Bools  # these two have a row for each site, which its sectors share
    distance_m: Singles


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
        self._loops = [sliding_window_view(np.r_[x, x[:width]], width) for x in loops]

    def legs(self, area: Area, wanted: Sequence[tuple[Way, int]]) -> list[Leg]:
        """The legs of those ways that have those numbers. Dozens together cost under half as much as one by one.

        Their users must all be on one floor, all indoors or all not, and all on tracks or all not.
        """
        links, stretch, width = self._links(area, wanted), self._stretch, len(self._steps)
        bounds = links.leg.searchsorted(np.arange(len(wanted) + 1)).tolist()
        own_db = np.where(links.may_serve[:, None], links.gain_db, -np.inf) if self._coupled else links.gain_db
        best_db = np.maximum.reduceat(own_db, bounds[:-1])[links.leg]
        ranking = _Ranking((own_db < best_db - self._margin_db).tobytes(), (own_db == best_db).tobytes(), width)
        patience = [min(way.patience, stretch) for way, _ in wanted]
        changes, rows = zip(*map(ranking.handovers, bounds, bounds[1:], patience), strict=True)

        spans = [span for steps in changes for span in map(sub, [*steps[1:], width], steps)]
        serving = np.array(list(chain(*rows))).repeat(spans).reshape(-1, width)[:, stretch:]
        taken = serving * width + self._own_steps
        at_site = taken if self._sectors == 1 else serving // self._sectors * width + self._own_steps
        by_step = links.gain_db.take(taken), links.clear.take(at_site), links.distance_m.take(at_site)
        heard = self._heard(links, taken, serving, bounds) if self._coupled else repeat(None)
        cells, legs = links.cells.tolist(), []
        each = zip(*by_step, changes, rows, heard, strict=False)
        for gain_db, clear, distance_m, steps, own, near in each:
            takeovers = [step - stretch for step in steps], [cells[row] for row in own]
            # Copies, so that a leg which is kept does not keep the others.
            legs.append(Leg(gain_db.copy(), clear.copy(), distance_m.copy(), *takeovers, near))
        return legs

    def _links(self, area: Area, wanted: Sequence[tuple[Way, int]]) -> _Links:
        ways, starts = [way for way, _ in wanted], [number * self.leg_steps for _, number in wanted]
        # A track is tied to the clock: a leg's early stretch comes before its time, and a step is taken at its middle.
        follows = [way.walk for way in ways if isinstance(way.walk, Follow)]
        own_steps = self._steps - (self._stretch - 0.5 if follows else 0)
        asked_m = [(own_steps + start) * way.step_m for way, start in zip(ways, starts, strict=True)]
        walks = [way.walk(each_m) for way, each_m in zip(ways, asked_m, strict=True)]
        points, stretch, sectors = np.array(walks, np.complex64), self._stretch, self._sectors
        cells, sites = area.audible if self._coupled else (area.cells, area.singles)
        leg, site = self._near(np.abs(points[:, stretch // 2 :: stretch, None] - sites), len(area.cells)).nonzero()
        offsets, cells = points[leg] - sites[site, None], cells[site]
        distance_m, keys = np.abs(offsets), np.array([way.key for way in ways], np.uint64)[leg]
        places = ((cells + 1).view(np.uint64) * keys >> 32).view(np.int64)  # multiply-shift hashing: 32 bits a site
        steps = np.array([start % SHADOWING_SAMPLES for start in starts])[leg]
        if follows:  # shadowing changes with the distance really gone, and so stays as it is round a parked car
            gone_m = np.array([follow.gone_m(each_m) for follow, each_m in zip(follows, asked_m, strict=True)])
            steps, places = (gone_m // self.environment.step_m).astype(np.int64)[leg], places[:, None]
        gain_db, clear = self._gains(offsets, distance_m, places, steps, [way.around for way in ways], leg)
        if sectors > 1:
            cells = (cells[:, None] * sectors + np.arange(sectors)).ravel()
            leg, site = leg.repeat(sectors), site.repeat(sectors)
        return _Links(leg, cells, site < len(area.cells), gain_db, clear, distance_m)

    def _near(self, away_m: Singles, own: int) -> Bools:
        """Whether each site matters on each leg, from its distance at each stretch. The first `own` sites may serve."""
        legs, _, sites = away_m.shape
        if sites <= (_HEARD if self._coupled else _CANDIDATES):
            return np.ones((legs, sites), bool)
        each = np.arange(legs)
        if self._coupled:
            away_m = away_m.min(axis=1, keepdims=True)
            away_m[each, 0, away_m[:, 0, :own].argmin(axis=1)] = 0  # one of its own must be among them
        count, near = _HEARD if self._coupled else _CANDIDATES, np.zeros((legs, sites), bool)
        near[each[:, None, None], away_m.argpartition(count - 1)[:, :, :count]] = True
        return near

    def _gains(
        self, offsets: Any, distance_m: Singles, places: Ints, steps: Ints, around: list[Surroundings], leg: Ints
    ) -> tuple[Singles, Bools]:
        """Each cell's gain at each step, and whether its site has a direct path. A site's sectors share the draws."""
        indoors, rows = around[0].indoor_m is not None, table_rows(distance_m)
        tables = gain_tables(self._radio, around[0].floor, indoors)
        inside_m = np.array([each.indoor_m for each in around], np.float32)[leg, None] if indoors else 0
        outdoor_rows = table_rows(distance_m - inside_m) if indoors else rows
        # `steps` has each row's first, and the rest follow one by one; or else it has them all.
        lit, blocked, sight = (each if steps.ndim == 1 else each[:, 0] for each in self._loops)
        clear = sight[((places >> 16) + steps) % SHADOWING_SAMPLES] < tables.chance.take(outdoor_rows)
        starts, kinds = (places + steps) % SHADOWING_SAMPLES, rows + clear * ROWS
        gain_db = np.where(clear, lit[starts], blocked[starts])
        gain_db *= tables.spread_db.take(kinds)
        gain_db += tables.gain_db.take(kinds)
        if any(losses_db := [each.loss_db for each in around]):
            gain_db -= np.array(losses_db, np.float32)[leg, None]
        gain_db = by_sector(self._radio, gain_db, offsets, rows, tables)
        return gain_db, np.zeros_like(clear) if indoors else clear

    def _heard(self, links: _Links, taken: Ints, serving: Ints, bounds: list[int]) -> Iterator[Heard]:
        coupling = np.exp(links.gain_db * DB)
        coupling.put(taken, 0)
        for rows, (low, high) in zip(serving, pairwise(bounds), strict=True):
            yield Heard(links.cells[low:high].copy(), coupling[low:high, self._stretch :].copy().T, rows - low)


class _Ranking(NamedTuple):
    """Flags by cell and step, as bytes: searching them is several times as quick as asking NumPy at each handover."""

    beaten: bytes  # by more than the margin
    strongest: bytes
    width: int

    def handovers(self, low: int, high: int, patience: int) -> tuple[list[int], list[int]]:
        """Among the rows from `low` up to `high`: the steps at which the strongest cell takes over, and its row."""
        (beaten, strongest, width), wanted = self, b"\x01" * (patience + 1)
        strongest, steps, rows, step = strongest[low * width : high * width], [], [], 0
        while step >= 0:
            steps.append(step)
            rows.append(row := low + strongest[step::width].find(1))
            start = row * width
            found = beaten.find(wanted, start + step, start + width)
            step = found - start + patience if found >= 0 else -1
        return steps, rows
