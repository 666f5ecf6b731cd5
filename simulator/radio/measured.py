"""Channels that replay a measurement: a Mahimahi trace, a G-NetTrack log, or a table of time with SNR or rate."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, nan
from pathlib import Path
from typing import get_args

import numpy as np

from simulator.clock import NEVER
from simulator.errors import InputError
from simulator.radio.channel import SLOT_S, Amounts, Channel, Obstacle, Reading, slot_bytes
from simulator.request import Floats, Ints
from simulator.scenario.limits import MAX_SECONDS
from simulator.scenario.radio import Direction, LinkSettings, RadioSettings, RateUnit
from simulator.tables import InputTable
from simulator.tables.dates import is_mostly_in_order
from simulator.tables.mapping import MappedTable
from simulator.tables.rows import is_packed
from simulator.validation import read_text

_PACKET_BYTES = 1500
_RECENT_SLOTS = 1000
_BIT_RATES: dict[Direction, str] = {"uplink": "UL_bitrate", "downlink": "DL_bitrate"}
_USUAL_NAMES = {
    "time_s": "time_s|time_ms|timestamp|time|datetime",
    "snr_db": "snr_db|SNR|sinr_db|SINR",
    "rate_bits_per_s": "rate_bits_per_s",
}
_BITS_IN_NAME = re.compile(r"(?P<prefix>[kmg])?(bps|bits?(/|[\W_]*per[\W_]*|_)s(ec(ond)?)?)\W*$", re.IGNORECASE)
_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9}
_MISSING = ("", "-", "NA", "N/A", "NaN", "nan", "null")
_CLOCK_SLIP_S = 10  # a phone that corrects its clock moves it by less


@dataclass(frozen=True, eq=False)
class Recording:
    """Values that each hold until the next starts, in a loop of `period` slots."""

    starts: Ints
    values: Floats  # the SNR in dB, or else the bytes in a slot
    period: int
    is_snr: bool
    notes: tuple[str, ...] = ()
    carried_bits_per_s: Mapping[Direction, float] = field(default_factory=dict)  # the mean, where a log of SNR has it

    def shortfall(self, name: str, radio: RadioSettings, direction: Direction) -> list[str]:
        """A warning, if the SNR gives less on the scenario's band than the phone that logged it really carried."""
        if not (carried := self.carried_bits_per_s.get(direction)):
            return []
        link, slots = radio.link(direction), np.diff(self.starts, append=self.period)
        slot_mean = np.average(slot_bytes(link, direction, 10 ** (self.values / 10)), weights=slots)
        if not 0 < (replayed := float(slot_mean) * 8 / SLOT_S * link.frame_share) < carried:
            return []
        return [
            f"{name}: its SNR gives the {direction} {replayed / 1e6:.3g} Mbit/s on {link.bandwidth_hz / 1e6:g} MHz, "
            f"where the phone carried {carried / 1e6:.3g}. The log does not record the band or the MIMO layers. "
            f"To match, set radio.{direction}.bandwidth_hz to {ceil(link.bandwidth_hz * carried / replayed / 1e6)}e6."
        ]

    def read(self, first: int, count: int) -> Floats:
        first %= self.period
        if first + count > self.period:
            slots = np.arange(first, first + count) % self.period
            return self.values[self.starts.searchsorted(slots, "right") - 1]
        low, high = self.starts.searchsorted((first, first + count - 1), "right").tolist()
        edges = np.concatenate([[first], self.starts[low:high], [first + count]])
        return self.values[low - 1 : high].repeat(edges[1:] - edges[:-1])


def read_recording(link: LinkSettings, keys_in: str) -> Recording:
    """The link's `trace`. `keys_in` is the link's own key in the scenario."""
    path = Path(link.trace or "")
    lines = [] if is_packed(path) else read_text(path).splitlines()
    if next((line.strip() for line in lines if line.strip()), "").isdecimal():
        return _mahimahi(path, lines)
    log = link.mapping(keys_in).read(path, _USUAL_NAMES, [("time_s", "rate_bits_per_s"), ("time_s", "snr_db")])
    if not len(log.table):
        raise InputError(f"{path}: has no rows. Give at least one time and its SNR or rate.")
    if len(log.found) > 1 and (link.columns or log.table.has("snr_db")):
        raise InputError(
            f"{path}: has both an SNR and a rate. Name only the one to replay in {keys_in}.columns, as snr_db or "
            "rate_bits_per_s."
        )
    if "snr_db" in log.found[0]:
        return replace(_from_table(log, "snr_db"), carried_bits_per_s=_carried(log.table))
    return _from_table(log, "rate_bits_per_s", _bits_per_s_in(link, log))


def _bits_per_s_in(link: LinkSettings, log: MappedTable) -> float:
    """In one unit of the log's rates: the stated unit, or the one at the end of the column's name."""
    name = log.names["rate_bits_per_s"]
    if link.rate_unit:
        return _PREFIXES.get(link.rate_unit[0].lower(), 1) * (8 if "B/" in link.rate_unit else 1)
    # With a capital B, as in MBps, it may be bytes.
    if (unit := _BITS_IN_NAME.search(name)) and "Bps" not in name:
        return _PREFIXES.get((unit["prefix"] or "").lower(), 1)
    raise InputError(
        f"{log.table.path}: the unit of the rates in column {name} is not known. "
        f"Set {log.mapping.keys_in}.rate_unit to one of {', '.join(get_args(RateUnit))}."
    )


def _carried(table: InputTable) -> dict[Direction, float]:
    """G-NetTrack's bit rates, in kbit/s, are the traffic that was carried: only a floor under what could have been."""
    carried = {}
    for direction, column in _BIT_RATES.items():
        if table.has(column):
            rates = table.numbers(column, missing=_MISSING)
            if len(rates := rates[rates >= 0]):
                carried[direction] = 1000 * float(rates.mean())
    return carried


def _mahimahi(path: Path, lines: list[str]) -> Recording:
    """Each line is a millisecond at which one packet may pass. The last is where the loop starts again."""
    times = [0]
    for number, line in enumerate(lines, 1):
        if text := line.strip():
            if not (text.isdecimal() and len(text) <= 12 and int(text) >= times[-1]):
                raise InputError(
                    f"{path}, line {number}: a Mahimahi trace has whole milliseconds in rising order, "
                    f"so this should be a number from {times[-1]}, not '{text[:40]}'"
                )
            times.append(int(text))
    if not (period := times[-1]):
        raise InputError(f"{path}: a Mahimahi trace must last some time. End it with a line above 0.")
    busy, packets = np.unique(np.array(times[1:]) % period, return_counts=True)
    starts = np.unique(np.r_[0, busy, (busy + 1) % period])
    values = np.zeros(len(starts))
    values[starts.searchsorted(busy)] = packets * _PACKET_BYTES
    return Recording(starts, values, period, is_snr=False)


def _from_table(log: MappedTable, ours: str, unit: float = 1) -> Recording:
    table, times_s, is_snr = log.table, log.seconds("time_s"), ours == "snr_db"
    low, high = (-200, 200) if is_snr else (0, 1e13 / unit)
    values = unit * table.numbers(log.names[ours], low=low, high=high, missing=_MISSING)
    notes, column = _check_clock(table, log.names["time_s"], times_s), log.names[ours]
    known = ~np.isnan(values)
    if not known.any():
        raise InputError(f"{table.path}: every {column} is missing. Use a log that records it.")
    if not known.all():
        notes.append(
            f"{table.path.name}: {(~known).sum():,} rows have no {column}; the one before holds, "
            "or at the start the first one."
        )
    slots = np.rint((times_s - times_s.min()) / SLOT_S).astype(np.int64)
    starts, rows = np.unique(slots[known], return_inverse=True)
    starts[0] = 0
    means = np.bincount(rows, values[known]) / np.bincount(rows)
    # The loop spans every row, with a value or without. The last lasts as long as the others usually do.
    steps = np.diff(np.unique(slots))
    period = int(slots.max()) + (int(np.median(steps)) if len(steps) else round(3600 / SLOT_S))
    return Recording(starts, means if is_snr else means * SLOT_S / 8, period, is_snr, tuple(notes))


def _check_clock(table: InputTable, column: str, times_s: Floats) -> list[str]:
    """Rows are put in order of time. That would blend two recordings if the clock began again, so that is refused."""
    table.require(np.abs(times_s - times_s[0]) <= MAX_SECONDS, column, f"within {MAX_SECONDS:g} s of the first row")
    steps_s = np.diff(times_s, prepend=times_s[0])
    back = int((steps_s < 0).sum())
    if is_mostly_in_order(back, len(steps_s)) and steps_s.min() < -_CLOCK_SLIP_S:
        table.stop(
            int(steps_s.argmin()),
            f"{column} goes back by {-steps_s.min():,.0f} s. If the clock began again, keep one recording to a file. "
            "If not, sort the rows.",
        )
    return [f"{table.path.name}: {column} steps back at {back:,} of its rows; they were put in order."] if back else []


class MeasuredChannel(Channel):
    """A user who stays in one cell, and starts `offset` of the way through the recordings."""

    __slots__ = ("_cell", "_radio", "_recordings", "_shift")

    def __init__(
        self, radio: RadioSettings, recordings: Mapping[Direction, Recording], offset: float, cell: int,
        obstacles: Sequence[Obstacle] = (),
    ) -> None:  # fmt: skip
        super().__init__(obstacles)
        self._radio, self._recordings, self._cell = radio, recordings, cell
        # One shift for both directions keeps a pair that was recorded together in step.
        self._shift = int(offset * max(recording.period for recording in recordings.values()))

    def capacity(self, direction: Direction, first: int, count: int) -> Amounts:
        values = self._read(direction, first, count)
        if self._recordings[direction].is_snr:
            return slot_bytes(self._radio.link(direction), direction, 10 ** (values / 10))
        return values

    def expected(self, direction: Direction, slot: int) -> float:
        return float(self.capacity(direction, slot + 1 - _RECENT_SLOTS, _RECENT_SLOTS).mean())

    def reading(self, slot: int) -> Reading:
        return Reading(self._cell, nan, self._snr_db("uplink", slot), self._snr_db("downlink", slot))

    def cells(self, first: int, stop: int) -> list[tuple[int, int]]:
        return [(first, self._cell)]

    def serving(self, slot: int) -> tuple[int, int]:
        return self._cell, NEVER

    def _snr_db(self, direction: Direction, slot: int) -> float:
        return self._read(direction, slot, 1).item(0) if self._recordings[direction].is_snr else nan

    def _read(self, direction: Direction, first: int, count: int) -> Amounts:
        recording = self._recordings[direction]
        values, blocked_db = recording.read(first + self._shift, count), self._blocked_db(first, count)
        if blocked_db is None:
            return values
        # A rate does not say how much signal there is to spare, so any blockage stops it.
        return values - blocked_db if recording.is_snr else values * (blocked_db == 0)
