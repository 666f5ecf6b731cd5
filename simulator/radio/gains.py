"""The gain between a mast and a user, by table: path loss, the chance of line of sight and the antenna."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simulator.radio.antenna import column_gain_db
from simulator.radio.fading import Singles
from simulator.radio.mobility import Points
from simulator.radio.propagation import ENVIRONMENTS
from simulator.request import Ints
from simulator.scenario.radio import RadioSettings

DB = 0.23025850929940458  # ln(10) / 10
# The formulas are tabulated by the leading bits of a distance's float32, which is exact to 0.005 dB.
_DROPPED_BITS = 12
_NEAREST_ROW, _FARTHEST_ROW = (np.array([0.01, 1e7], np.float32).view(np.int32) >> _DROPPED_BITS).tolist()
ROWS = _FARTHEST_ROW + 1 - _NEAREST_ROW


class GainTables(NamedTuple):
    """By distance. The last two are without line of sight, and then with."""

    chance: Singles  # of line of sight
    vertical_loss_db: Singles  # of a sector's element
    gain_db: Singles
    spread_db: Singles  # of shadowing


def gain_tables(radio: RadioSettings, floor: int = 0, indoors: bool = False) -> GainTables:
    return _tables(radio.environment, radio.carrier_hz, radio.antenna_elements, radio.downtilt_deg, floor, indoors)


@lru_cache(32)
def _tables(name: str, carrier_hz: float, elements: int, tilt_deg: float, floor: int, indoors: bool) -> GainTables:
    environment = ENVIRONMENTS[name].on_floor(floor)
    middles = np.arange(_NEAREST_ROW, _FARTHEST_ROW + 1, dtype=np.int32) * 2 + 1 << _DROPPED_BITS - 1
    ground_m = middles.view(np.float32).astype(float)
    clear_db, blocked_db = environment.path_loss_db(ground_m, carrier_hz)
    dip_rad = environment.dip_rad(ground_m)
    column_db = column_gain_db(dip_rad, elements, tilt_deg) if elements > 1 else 0
    spread_db = np.r_[np.full(ROWS, environment.shadowing_db[1]), environment.clear_shadowing_db(ground_m, carrier_hz)]
    if indoors:
        spread_db[:] = environment.indoor_shadowing_db
    chance, vertical_db = environment.line_of_sight(ground_m), environment.element.vertical_loss_db(dip_rad)
    gain_db = np.r_[column_db - blocked_db, column_db - clear_db]
    return GainTables(*(table.astype(np.float32) for table in (chance, vertical_db, gain_db, spread_db)))


def table_rows(distance_m: Singles) -> Ints:
    rows: Ints = (distance_m.view(np.int32) >> _DROPPED_BITS).astype(np.int64)  # which `take` would do each time
    rows -= _NEAREST_ROW
    np.minimum(np.maximum(rows, 0, out=rows), ROWS - 1, out=rows)
    return rows


def by_sector(radio: RadioSettings, gain_db: Singles, offsets: Any, rows: Ints, tables: GainTables) -> Singles:
    """From a row for each site to a row for each cell. `offsets` are the user's from each site."""
    if radio.sectors == 1:
        return gain_db
    azimuth_rad = np.arctan2(offsets.imag.copy(), offsets.real.copy())  # much quicker on contiguous arrays
    gains_db = ENVIRONMENTS[radio.environment].element.sector_gains_db(azimuth_rad, tables.vertical_loss_db.take(rows))
    gains_db += gain_db[:, None]
    return gains_db.reshape(-1, gain_db.shape[1])


def typical_gains_db(radio: RadioSettings, offsets: Points) -> Singles:
    """Each cell's mean gain in dB, outdoors, from a row of offsets for each site."""
    tables, singles = gain_tables(radio), offsets.astype(np.complex64)
    rows = table_rows(np.abs(singles))
    blocked_db, clear_db = tables.gain_db.take(rows), tables.gain_db.take(rows + ROWS)
    return by_sector(radio, blocked_db + tables.chance.take(rows) * (clear_db - blocked_db), singles, rows, tables)
