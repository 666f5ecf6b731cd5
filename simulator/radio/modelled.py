"""A channel from the 3GPP model: a user's track, with fast fading on top."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import islice, pairwise
from math import floor, log1p, log10
from typing import Any

import numpy as np

from simulator.clock import NEVER
from simulator.radio.channel import HIGHEST_SNR, LOWEST_SNR, SLOT, SLOT_S, Amounts, Channel, Obstacle, Reading
from simulator.radio.fading import FADING_SAMPLES, FRACTION_BITS, SAMPLES_PER_CYCLE
from simulator.radio.gains import DB
from simulator.radio.interference import PERIOD_SLOTS
from simulator.radio.mobility import Area, Follow, Walk
from simulator.radio.model import ChannelModel
from simulator.radio.penetration import Surroundings
from simulator.radio.propagation import LIGHT_M_PER_S
from simulator.radio.track import Leg, Way
from simulator.request import Ints
from simulator.scenario.radio import Direction

_STILL = 2**52  # the slots that a step lasts for a user who does not move
_STIR_M_PER_S = 3 / 3.6  # assumed: things move round a user who stands still, as fast as 3GPP's slowest users do
_SLOW_HZ = 2  # slower fades outlast a transfer, so the recent past predicts better than their mean does
_RECENT_SLOTS = 100
_LEGS_KEPT = 3
_LEGS_TOGETHER = 64  # more would take much memory where many cells are heard
_NEAR_END = 0.7  # a user who is still sending this far along a leg will probably need the next
_HIGHEST_DB = 200  # far above any cap on the rate, and within a float32
_OUTDOORS = Surroundings()

# Slots in which only fast fading changes: the first, the one after the last, the SINR, the bytes for each unit of
# ln(1 + SINR), and the fading loop. A user's messages mostly fall on the same one as its last.
_Plateau = tuple[int, int, float, float, Sequence[float]]


class ModelledChannel(Channel):
    __slots__ = (
        "_area", "_hold", "_leg_slots", "_legs", "_model", "_pace", "_parts", "_phase", "_plateaus", "_shift", "_slow",
        "_spell", "_way",
    )  # fmt: skip

    def __init__(
        self, model: ChannelModel, rng: np.random.Generator, area: Area, walk: Walk, speed_m_per_s: float,
        obstacles: Sequence[Obstacle] = (), around: Surroundings = _OUTDOORS,
    ) -> None:  # fmt: skip
        super().__init__(obstacles)
        self._model, self._area, self._parts = model, area, 1
        radio, terrain, slot_m = model.radio, model.terrain, speed_m_per_s * SLOT_S
        self._hold = round(min(terrain.environment.step_m / slot_m, _STILL)) if slot_m else _STILL
        self._leg_slots = self._hold * terrain.leg_steps
        if (doppler_hz := radio.doppler_hz) is None:
            usual_m_per_s = walk.mean_m_per_s if isinstance(walk, Follow) else speed_m_per_s
            doppler_hz = max(usual_m_per_s, _STIR_M_PER_S) * radio.carrier_hz / LIGHT_M_PER_S
        self._pace = round(doppler_hz * SLOT_S * SAMPLES_PER_CYCLE * 2**FRACTION_BITS)
        self._slow = doppler_hz < _SLOW_HZ
        key, phase, shift = rng.bit_generator.random_raw(3).tolist()
        self._way = Way(walk, self._hold * slot_m, key | 1, int(radio.handover_wait_s / SLOT_S // self._hold), around)
        self._phase: int = phase % (FADING_SAMPLES << FRACTION_BITS)
        # Users start at different steps of their first leg, or all would lose sight of their cells together.
        self._shift: int = 0 if isinstance(walk, Follow) else self._leg_slots * shift >> 64
        self._legs: dict[int, Leg] = {}
        self._plateaus: dict[Direction, _Plateau] = {}
        # The slots from which and until which one cell is known to serve it, and that cell.
        self._spell = (-NEVER, NEVER, area.cells.item(0)) if len(area.cells) * radio.sectors == 1 else (0, 0, 0)

    @staticmethod
    def prepare(wanted: Iterable[tuple["ModelledChannel", int]]) -> None:
        """Works out together the legs that those channels, of one model, will need at those slots."""
        missing: dict[tuple[Area, int, bool], dict[tuple[ModelledChannel, int], None]] = defaultdict(dict)
        for channel, slot in wanted:
            number, into = divmod(slot + channel._shift, channel._leg_slots)
            number += number in channel._legs and into > _NEAR_END * channel._leg_slots
            if number not in channel._legs:
                around = channel._way.around
                missing[channel._area, around.floor, around.indoor_m is None][channel, number] = None
        for (area, _, _), alike in missing.items():
            coming = iter(alike)
            while some := list(islice(coming, _LEGS_TOGETHER)):
                legs = channel._model.terrain.legs(area, [(each._way, number) for each, number in some])
                for (channel, number), leg in zip(some, legs, strict=True):
                    channel._keep(number, leg)

    def capacity(self, direction: Direction, first: int, count: int, lossless: bool = False) -> Amounts:
        number, start = divmod(first + self._shift, self._leg_slots)
        if start + count <= self._leg_slots:
            return self._within(direction, self._leg(number), start, first, count, lossless)
        edges = [0, *range(self._leg_slots - start, count, self._leg_slots), count]
        return np.concatenate([self.capacity(direction, first + a, b - a, lossless) for a, b in pairwise(edges)])

    def chosen(self, direction: Direction, first: int, count: int) -> Amounts:
        return self.capacity(direction, first, count, lossless=True)

    def capacity_at(self, direction: Direction, first: int, count: int) -> list[float]:
        plateau = self._plateaus.get(direction)
        if not plateau or first < plateau[0] or first + count > plateau[1]:
            plateau = self._plateau(direction, first)
            if not plateau or first + count > plateau[1]:
                return super().capacity_at(direction, first, count)
        _, _, snr, scale, loop = plateau
        model, pace, carried = self._model, self._pace, []
        place, stale = self._phase + first * pace, model.csi_slots * pace
        surviving, highest = snr * model.margin, HIGHEST_SNR[direction]
        for _ in range(count):
            known = snr * loop[(place - stale >> FRACTION_BITS) % FADING_SAMPLES]
            if known > highest:
                known = highest
            if known >= LOWEST_SNR and known <= surviving * loop[(place >> FRACTION_BITS) % FADING_SAMPLES]:
                carried.append(scale * log1p(known))
            else:
                carried.append(0.0)
            place += pace
        return carried

    def walk(self, direction: Direction, start: int, size_bytes: float, most_slots: int) -> int | None:
        first, into = divmod(start, SLOT)
        plateau = self._plateaus.get(direction)
        if not (plateau and plateau[0] <= first < plateau[1]) and not (plateau := self._plateau(direction, first)):
            return None
        _, stop, snr, scale, loop = plateau
        model, pace, highest, left = self._model, self._pace, HIGHEST_SNR[direction], size_bytes / scale
        if left > most_slots and left > most_slots * log1p(snr if snr < highest else highest):
            return None
        # Places count from the first that is read, since Python's small integers are much quicker.
        stale, surviving, bits, lowest = model.csi_slots * pace, snr * model.margin, FRACTION_BITS, LOWEST_SNR
        sample, place = divmod(self._phase + first * pace - stale, 1 << bits)
        loop, count = loop[sample % FADING_SAMPLES :], stop - first if stop - first < most_slots else most_slots
        if place + stale + count * pace >> bits >= len(loop):
            return None
        for slot in range(count):
            if (known := snr * loop[place >> bits]) > highest:
                known = highest
            if known >= lowest and known <= surviving * loop[place + stale >> bits]:
                carried = log1p(known)
                if not slot:
                    left += carried * (into / SLOT)
                if left <= carried:
                    return (first + slot) * SLOT + round(SLOT * left / carried)
                left -= carried
            place += pace
        return None

    def expected(self, direction: Direction, slot: int) -> float:
        if self._slow:
            first = max(slot + 1 - _RECENT_SLOTS, 0)
            return float(self.capacity(direction, first, slot + 1 - first).mean())
        model, (leg, step) = self._model, self._at(slot)
        snr, filled = self._snr(direction, leg, step, self._loss_db(slot) if self._obstacles else 0.0), 1.0
        if model.interference or model.power_control:
            snr, filled = self._sinr(direction, leg, step, slot, snr)
        below = floor(snr_db := 10 * log10(snr + 1e-30))
        low, high = model.means(direction, below, leg.clear.item(step), self._pace)
        return float((low + (high - low) * (snr_db - below)) * filled)

    def reading(self, slot: int) -> Reading:
        model, (leg, step) = self._model, self._at(slot)
        gain_db, budget_db = leg.gain_db.item(step) - self._loss_db(slot), model.budget_db
        uplink_db = budget_db["uplink"] + gain_db
        if model.power_control:
            uplink_db += 10 * log10(model.power_control.whole_band(10 ** (uplink_db / 10)))
        site = leg.cells[bisect_right(leg.changes, step) - 1] // model.radio.sectors
        return Reading(site, leg.distance_m.item(step), uplink_db, budget_db["downlink"] + gain_db)

    def sinr_db(self, direction: Direction, slot: int) -> float:
        """Before fast fading, in the band that the user is granted."""
        leg, step = self._at(slot)
        snr = self._snr(direction, leg, step, self._loss_db(slot))
        return 10 * log10(self._sinr(direction, leg, step, slot, snr)[0])

    def in_part(self, parts: int) -> Channel:
        if parts == self._parts or not self._model.power_control:
            return self
        twin = copy(self)
        twin._parts, twin._plateaus = parts, {}
        return twin

    def emission(self, slot: int) -> tuple[Ints, Amounts]:
        model, (leg, step) = self._model, self._at(slot)
        assert leg.heard
        assert model.interference
        power = 10 ** (model.budget_db["uplink"] / 10)
        if model.power_control:
            snr, rise = self._snr("uplink", leg, step), model.interference.rise("uplink", leg, step, slot)
            density, filled = model.power_control.allocate(snr, rise, self._parts)
            power *= density * filled
        return leg.heard.cells, leg.heard.coupling[step] * power

    def sites(self, first: int, stop: int) -> list[tuple[int, int]]:
        spells, sectors = self.cells(first, stop), self._model.radio.sectors
        return spells if sectors == 1 else [(slot, cell // sectors) for slot, cell in spells]

    def cells(self, first: int, stop: int) -> list[tuple[int, int]]:
        since, until, cell = self._spell
        if since <= first and stop <= until:
            return [(first, cell)]
        spells: list[tuple[int, int]] = []
        while first < stop:
            number, start = divmod(first + self._shift, self._leg_slots)
            leg, origin = self._leg(number), first - start
            until = origin + self._leg_slots
            for index in range(bisect_right(leg.changes, start // self._hold) - 1, len(leg.cells)):
                change = origin + leg.changes[index] * self._hold if leg.changes[index] > 0 else origin
                if change >= stop:
                    until = change
                    break
                if not spells or cell != leg.cells[index]:
                    since, cell = change, leg.cells[index]
                    spells.append((since if since > first else first, cell))
            first = until
        self._spell = since, until, cell
        return spells

    def serving(self, slot: int) -> tuple[int, int]:
        return self.cells(slot, slot + 1)[0][1], self._spell[1]

    def _plateau(self, direction: Direction, slot: int) -> _Plateau | None:
        """The one that starts at that slot, unless a blockage or a handover may be under way."""
        model, hold = self._model, self._hold
        number, start = divmod(slot + self._shift, self._leg_slots)
        leg, step = self._legs.get(number) or self._leg(number), start // hold
        changes = bisect_right(leg.changes, step)
        if self._obstacles or (changes > 1 and start < leg.changes[changes - 1] * hold + model.handover_slots):
            return None
        stop = slot + hold - start % hold
        if model.interference:
            stop = min(stop, slot + PERIOD_SLOTS - slot % PERIOD_SLOTS)
        snr, filled = self._snr(direction, leg, step), 1.0
        if model.interference or model.power_control:
            snr, filled = self._sinr(direction, leg, step, slot, snr)
        plateau = slot, stop, snr, model.bytes_per_nat[direction] * filled, model.loops[leg.clear.item(step)]
        if not model.interference:  # whose level in that period may not be settled yet
            self._plateaus[direction] = plateau
        return plateau

    def _snr(self, direction: Direction, leg: Leg, step: int, blocked_db: float = 0.0) -> float:
        """At `power_dbm_per_hz`, and with no other cell sending."""
        snr_db: float = self._model.budget_db[direction] + leg.gain_db.item(step) - blocked_db
        return 10 ** ((snr_db if snr_db < _HIGHEST_DB else _HIGHEST_DB) / 10)

    def _sinr(self, direction: Direction, leg: Leg, step: int, slot: int, snr: Any) -> tuple[Any, Any]:
        interference = self._model.interference
        return self._granted(direction, snr, interference.rise(direction, leg, step, slot) if interference else 1.0)

    def _granted(self, direction: Direction, snr: Any, rise: Any) -> tuple[Any, Any]:
        """The SINR, and how much of its part of the band the user fills. For one slot, or for each of many."""
        if direction == "uplink" and (control := self._model.power_control):
            density, filled = control.allocate(snr, rise, self._parts)
            return snr * density / rise, filled
        return snr / rise if self._model.interference else snr, 1.0

    def _loss_db(self, slot: int) -> float:
        blocked_db = self._blocked_db(slot, 1) if self._obstacles else None
        return 0.0 if blocked_db is None else blocked_db.item(0)

    def _at(self, slot: int) -> tuple[Leg, int]:
        number, start = divmod(slot + self._shift, self._leg_slots)
        return self._legs.get(number) or self._leg(number), start // self._hold

    def _leg(self, number: int) -> Leg:
        if number not in self._legs:
            self._keep(number, *self._model.terrain.legs(self._area, [(self._way, number)]))
        return self._legs[number]

    def _keep(self, number: int, leg: Leg) -> None:
        if len(legs := self._legs) == _LEGS_KEPT:
            del legs[next(iter(legs))]
        if self._model.interference:
            self._model.keep_for_a_while(legs, number)
        legs[number] = leg

    def _within(self, direction: Direction, leg: Leg, start: int, first: int, count: int, lossless: bool) -> Amounts:
        """The capacity of slots that lie in one leg, from `start` slots into it."""
        model, hold = self._model, self._hold
        low, high = start // hold, (start + count - 1) // hold + 1
        snr: Amounts | float
        if high - low == 1:
            snr = self._snr(direction, leg, low)
        else:
            spans = np.full(high - low, hold)
            spans[0] -= start - low * hold
            spans[-1] -= high * hold - start - count
            snr_db = np.minimum(leg.gain_db[low:high] + model.budget_db[direction], _HIGHEST_DB)
            snr = np.exp(snr_db * DB).repeat(spans)
        if self._obstacles and (blocked_db := self._blocked_db(first, count)) is not None:
            snr = snr * np.exp(blocked_db * -DB)
        if model.interference and (high - low > 1 or first % PERIOD_SLOTS + count > PERIOD_SLOTS):
            snr, filled = self._granted(
                direction, snr, model.interference.rises(direction, leg, hold, start, first, count)
            )
        else:
            snr, filled = self._sinr(direction, leg, low, first, snr)

        places = self._places(first - model.csi_slots, count + model.csi_slots)
        clear = leg.clear[low:high].tobytes()
        if 0 in clear and 1 in clear:
            loops = (leg.clear[low:high] * FADING_SAMPLES).repeat(spans)
            then, now = model.power.take(places[:count] + loops), model.power.take(places[model.csi_slots :] + loops)
        else:
            power = model.power[clear[0] * FADING_SAMPLES :].take(places)
            then, now = power[:count], power[model.csi_slots :]
        carried = model.carried(direction, snr, then, None if lossless else now)
        if model.power_control:
            carried *= filled
        for step in leg.changes[1 : bisect_right(leg.changes, high - 1)]:
            if (resumes := step * hold + model.handover_slots - start) > 0:
                carried[max(step * hold - start, 0) : resumes] = 0
        return carried

    def _places(self, first: int, count: int) -> Ints:
        """Where those slots are in the fading loop."""
        place = (self._phase + first * self._pace) % (FADING_SAMPLES << FRACTION_BITS)
        if not self._pace:
            return np.full(count, place >> FRACTION_BITS)
        places = np.arange(place, place + count * self._pace, self._pace)
        places >>= FRACTION_BITS
        places &= FADING_SAMPLES - 1
        return places
