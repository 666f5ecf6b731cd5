"""A device's uplink power: fractional power control under a cap on the total, and the band that it can then fill."""

from math import log10
from typing import Any

import numpy as np

from simulator.scenario.radio import Uplink

_BLOCK_HZ = 360e3  # 12 subcarriers of 30 kHz, the least that a device is granted
_P0_HZ = 180e3  # whatever the spacing of subcarriers (TS 38.213, clause 7.1.1)
# Assumed. A device short of power is granted a band narrow enough to keep this SINR, near which its rate is greatest.
_LEAST_SINR = 0.5


class PowerControl:
    """Densities are relative to `power_dbm_per_hz`, and `snr` is what that density would give. Takes arrays too."""

    def __init__(self, uplink: Uplink, budget_db: float, antenna_dbi: float) -> None:
        # As a density over the whole band.
        self._cap = 10 ** ((uplink.max_power_dbm - uplink.power_dbm_per_hz) / 10) / uplink.bandwidth_hz
        self._block = _BLOCK_HZ / uplink.bandwidth_hz
        self._scale, self._alpha = 1.0, 0.0
        if uplink.p0_dbm is not None:
            # P0 + alpha x loss in each 180 kHz, where the loss is budget - antenna - SNR.
            self._alpha = uplink.path_loss_compensation
            wanted_db = uplink.p0_dbm - 10 * log10(_P0_HZ) + self._alpha * (budget_db - antenna_dbi)
            self._scale = 10 ** ((wanted_db - uplink.power_dbm_per_hz) / 10)

    def whole_band(self, snr: float) -> float:
        """The density at which it would send over the whole band."""
        return float(min(self._wanted(snr), self._cap))

    def allocate(self, snr: Any, rise: Any, parts: int) -> tuple[Any, Any]:
        """Its density, and how much of its part it fills, when the band is split into `parts`.

        `rise` is noise and interference over noise.
        """
        plain = isinstance(snr, float) and isinstance(rise, float)
        low, high = (min, max) if plain else (np.minimum, np.maximum)
        wanted, cap = self._wanted(snr), self._cap
        band = low(high(high(cap / wanted, snr * (cap / _LEAST_SINR) / rise), self._block), 1 / parts)
        return low(wanted, cap / band), band * parts

    def _wanted(self, snr: Any) -> Any:
        return self._scale * (snr + 1e-30) ** -self._alpha if self._alpha else self._scale
