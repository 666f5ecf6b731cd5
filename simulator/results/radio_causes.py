"""What a radio miss was owed to: crowding, the signal or fixed delays. docs/model/misses.md states the rule."""

import numpy as np

from simulator.request import REASONS, Floats, Ints, Requests
from simulator.scenario.radio import RadioSettings

RADIO_CAUSES = ("crowding", "signal", "access_delay")
_HALF = 0.499  # sharing with just one other counts, however it rounds


def radio_causes(
    radio: RadioSettings, requests: Requests, records: dict[str, Floats], rows: Ints, lost_s: Floats, alone_s: Floats
) -> Ints:
    """Codes of `RADIO_CAUSES` for misses that lost `lost_s` to the radio and would take `alone_s` without it."""
    own_s = np.fmax(records["uplink_s"][rows] + records["downlink_s"][rows], records["link_estimate_s"][rows])
    own_s += np.nan_to_num(records["round_radio_s"][rows]) if "rounds" in records else 0
    airtime_s = records["airtime_s"][rows] if "airtime_s" in records else np.zeros(len(rows))
    own_s = np.fmax(own_s, airtime_s)
    crowded = records["crowded_share"][rows]
    hopeless = lost_s * (1 - crowded) + alone_s > requests.deadline_s[rows]  # even with the cell to itself
    crowding = (crowded > _HALF) & ~hopeless
    if (held_up := own_s < lost_s / 2).any():  # by the uploads of others, for which its server waited
        crowding[held_up] = (airtime_s[held_up] > 0) | (_crowded_around(requests, records, rows[held_up]) > _HALF)
    # However good the signal, each trip up and down waits this long to start.
    trip_s = 2 * radio.access_delay_s + radio.uplink.request_period_s / 2 + radio.uplink.grant_delay_s
    trips = 1 + np.nan_to_num(records["rounds"][rows]) if "rounds" in records else 1
    delayed = (trip_s * trips > lost_s / 2) & (records["reason"][rows] != REASONS.index("dead_link"))
    codes = [RADIO_CAUSES.index(name) for name in ("access_delay", "crowding")]
    return np.select([delayed, crowding], codes, RADIO_CAUSES.index("signal"))


def _crowded_around(requests: Requests, records: dict[str, Floats], rows: Ints) -> Floats:
    """The crowded share of the time on the uplink, over the requests that were alive at its server while each was."""
    starts_s, ends_s = requests.arrival_s, requests.arrival_s + records["elapsed_s"]
    shares = np.zeros(len(rows))
    for server in np.unique(records["server"][rows]):
        (here,), asked = (records["server"] == server).nonzero(), records["server"][rows] == server
        times_s = np.c_[records["uplink_s"][here] * records["crowded_share"][here], records["uplink_s"][here]]
        begun_s = _summed_until(starts_s[here], times_s, ends_s[rows[asked]])
        crowded_s, whole_s = (begun_s - _summed_until(ends_s[here], times_s, starts_s[rows[asked]])).T
        shares[asked] = crowded_s / np.maximum(whole_s, 1e-9)
    return shares


def _summed_until(times_s: Floats, amounts: Floats, until_s: Floats) -> Floats:
    order = times_s.argsort()
    sums: Floats = np.r_[np.zeros((1, 2)), amounts[order].cumsum(axis=0)][times_s[order].searchsorted(until_s, "right")]
    return sums
