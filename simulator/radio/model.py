"""What the users of a run share under the fading model: the terrain, the link budget and the interference."""

from collections import deque
from functools import cache
from math import ceil

import numpy as np

from simulator.radio.antenna import ANTENNA_DBI
from simulator.radio.channel import SLOT_S, Amounts, bytes_per_nat, slot_bytes
from simulator.radio.fading import FADING_SAMPLES, FRACTION_BITS, fading_power
from simulator.radio.interference import Interference
from simulator.radio.power import PowerControl
from simulator.radio.track import Leg, Terrain
from simulator.scenario.radio import DIRECTIONS, Direction, LinkSettings, RadioSettings

_NOISE_DBM_PER_HZ = -174
_WIDE_LEGS_KEPT = 4000  # of about 30 kB each


def link_budget_db(link: LinkSettings) -> float:
    """The SNR if nothing were lost on the way."""
    return link.power_dbm_per_hz + ANTENNA_DBI - (_NOISE_DBM_PER_HZ + link.noise_figure_db + link.interference_db)


class ChannelModel:
    """What all users of a run share. Both directions meet the same fades, as under time-division duplexing."""

    def __init__(self, radio: RadioSettings, seed: int, sites: int = 1) -> None:
        self.radio = radio
        self.terrain = Terrain(radio, seed)
        self.power = fading_power(self.terrain.environment.rician_k_db)
        self.loops = self.power[:FADING_SAMPLES].data, self.power[FADING_SAMPLES:].data  # without and with sight
        self.csi_slots = ceil(round(radio.csi_delay_s / SLOT_S, 6))
        self.handover_slots = round(radio.handover_s / SLOT_S)
        self.margin = 10 ** (radio.csi_margin_db / 10)
        self.budget_db = {direction: link_budget_db(radio.link(direction)) for direction in DIRECTIONS}
        self.bytes_per_nat = {direction: bytes_per_nat(radio.link(direction), direction) for direction in DIRECTIONS}
        self.power_control, self.interference = None, None
        if radio.uplink.controls_power:
            self.power_control = PowerControl(radio.uplink, self.budget_db["uplink"], ANTENNA_DBI)
        if radio.interference == "load":
            background = radio.downlink.background_load
            self.interference = Interference(sites * radio.sectors, background, self.budget_db["downlink"])
        self._wide_legs: deque[tuple[dict[int, Leg], int]] = deque()
        self._mean, self.means = cache(self._averaged), cache(self._between)

    def carried(self, direction: Direction, snr: Amounts | float, then: Amounts, now: Amounts | None) -> Amounts:
        """The bytes in slots that have the fading power `now`, and had `then` when their rate was chosen."""
        survives = now * snr * self.margin if self.csi_slots and now is not None else None
        return slot_bytes(self.radio.link(direction), direction, then * snr, survives)

    def _between(self, direction: Direction, snr_db: int, clear: bool, pace: int) -> tuple[float, float]:
        return self._mean(direction, snr_db, clear, pace), self._mean(direction, snr_db + 1, clear, pace)

    def _averaged(self, direction: Direction, snr_db: int, clear: bool, pace: int) -> float:
        """The bytes in a slot, averaged over fading that moves `pace` through its loop in each."""
        then = np.arange(0, FADING_SAMPLES, 97)
        now = (then + (then * 10_007 % 2**FRACTION_BITS + self.csi_slots * pace >> FRACTION_BITS)) % FADING_SAMPLES
        loop = self.power[clear * FADING_SAMPLES :]
        return float(self.carried(direction, 10 ** (snr_db / 10), loop[then], loop[now]).mean())

    def keep_for_a_while(self, legs: dict[int, Leg], number: int) -> None:
        """A leg with every heard cell's gain is large, so only the newest stay with their users."""
        self._wide_legs.append((legs, number))
        if len(self._wide_legs) > _WIDE_LEGS_KEPT:
            legs, number = self._wide_legs.popleft()
            legs.pop(number, None)
