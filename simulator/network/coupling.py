"""Load coupling: what the cells sent in one period is the interference that their neighbours meet in the next."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import simpy

from simulator.clock import next_multiple
from simulator.network.transfer import LAG_SLOTS, SLOT, Transfer
from simulator.radio.interference import PERIOD_SLOTS, Interference
from simulator.scenario.radio import RadioSettings

_PERIOD, _LAG = PERIOD_SLOTS * SLOT, LAG_SLOTS * SLOT
_PERIODS_BETWEEN_PRUNING = 1000
_LOOK_BACK_SLOTS = 1000  # estimates read this far into the past, at most


class ReportingCell(Protocol):
    def report(self) -> bool:
        """Calls `count` for each of its transfers. False if it has none."""


class LoadCoupling:
    """Publishes each period's levels just before it starts, for as long as anything is on the air.

    `oldest` gives the earliest time at which an open stream's tokens may still have to be sent.
    """

    def __init__(
        self, env: simpy.Environment, interference: Interference, radio: RadioSettings, oldest: Callable[[], int]
    ) -> None:
        self._env, self._interference, self._oldest = env, interference, oldest
        self._background = radio.downlink.background_load
        # In a period, the ticks in which each direction may send.
        self._uplink_ticks, self._downlink_ticks = (
            link.frame_share * _PERIOD for link in (radio.uplink, radio.downlink)
        )
        self._streams, self._sent, self._received = np.zeros((3, interference.cells))
        self._senders: dict[ReportingCell, None] = {}
        self._ticking, self._published = False, 0

    def known_slots(self) -> int:
        """The first slot whose interference is still open."""
        return next_multiple(int(self._env.now) + _LAG, _PERIOD) // SLOT

    def watch(self, sender: ReportingCell) -> None:
        self._senders[sender] = None
        self._start()

    def set_streams(self, cell: int, busy: float) -> None:
        """The share of all time in which a cell sends streamed tokens."""
        self._streams[cell] = busy
        self._start()

    def count(self, cell: int, transfer: Transfer) -> None:
        """Adds the time on the air that a transfer has had since it was last counted."""
        airtime, transfer.counted = transfer.airtime - transfer.counted, transfer.airtime
        if transfer.direction == "downlink":
            self._sent[cell] += airtime
        elif airtime:
            cells, over_noise = transfer.channel.emission((transfer.time - 1) // SLOT)
            self._received[cells] += over_noise * (airtime / self._uplink_ticks)

    def _start(self) -> None:
        if not self._ticking:
            self._ticking = True
            self._env.timeout(self.known_slots() * SLOT - _LAG - self._env.now).callbacks.append(self._tick)

    def _tick(self, _: simpy.Event) -> None:
        interference, period = self._interference, (int(self._env.now) + _LAG) // _PERIOD
        self._senders = {sender: None for sender in self._senders if sender.report()}
        sent = (self._streams * _PERIOD + self._sent) / self._downlink_ticks
        sending, receiving = sent.any(), self._received.any()
        if sending:
            interference.publish("downlink", period, np.minimum(sent + self._background, 1, dtype=np.float32))
            self._sent[:] = 0
        if receiving:
            interference.publish("uplink", period, self._received.astype(np.float32))
            self._received[:] = 0
        self._published += 1
        if self._published % _PERIODS_BETWEEN_PRUNING == 0:
            interference.forget(self._oldest() // SLOT - _LOOK_BACK_SLOTS)
        self._ticking = bool(sending or self._senders or receiving)
        if self._ticking:
            self._env.timeout(_PERIOD).callbacks.append(self._tick)
