"""The radio access network: what all links share."""

from collections.abc import Callable, Sequence
from functools import partial

import simpy

from simulator.clock import ticks
from simulator.network.cell import Cell
from simulator.network.coupling import LoadCoupling
from simulator.network.fluid import Pace, StreamLoad
from simulator.network.scheduled import ScheduledCell
from simulator.network.transfer import SLOT, Transfer
from simulator.plugins import Plugin
from simulator.radio.channel import Channel
from simulator.radio.interference import Interference
from simulator.scenario.radio import DIRECTIONS, Direction, RadioSettings

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread users' turns evenly over a period


class Access:
    def __init__(
        self, env: simpy.Environment, radio: RadioSettings, scheduler: Plugin | None = None,
        interference: Interference | None = None, class_names: Sequence[str] = ("default",),
    ) -> None:  # fmt: skip
        self.env, self.radio, self.scheduler = env, radio, scheduler
        self.shared = radio.access == "shared"
        self.by_policy, self.class_names = radio.policies_set_band, class_names
        self._to_divide: dict[Callable[[], None], None] = {}
        self.delay, self.timeout = ticks(radio.access_delay_s), ticks(radio.timeout_s)
        self.free = {direction: radio.link(direction).free_share for direction in DIRECTIONS}
        uplink, delay_s = radio.uplink, radio.access_delay_s
        self._request_period, self._grant_delay = ticks(uplink.request_period_s), ticks(uplink.grant_delay_s)
        self.mean_delay_s = {
            "uplink": delay_s + uplink.request_period_s / 2 + uplink.grant_delay_s,
            "downlink": delay_s,
        }
        self.pace = Pace()
        self.coupling = LoadCoupling(env, interference, radio, self._oldest) if interference and self.shared else None
        self._cells: dict[tuple[int, Direction], Cell] = {}
        self._stream_loads: dict[int, StreamLoad] = {}

    def wait(self, direction: Direction, user: int) -> int:
        """Until a transfer that is wanted now may start. A device waits for its turn to ask, and for the grant."""
        if direction == "downlink":
            return self.delay
        period = self._request_period
        to_ask = (int(user * _GOLDEN % 1 * period) - int(self.env.now)) % period if period else 0
        return to_ask + self._grant_delay + self.delay

    def cell(self, channel: Channel, direction: Direction, time: int) -> Cell:
        slot = time // SLOT
        if not (cell := self._cells.get(key := (channel.cells(slot, slot + 1)[0][1], direction))):
            parts = self.env, key[0], self.radio, direction, self.join, self.coupling
            cell = self._cells[key] = ScheduledCell(*parts, self.scheduler) if self.scheduler else Cell(*parts)
        return cell

    def stream_load(self, cell: int) -> StreamLoad:
        if cell not in self._stream_loads:
            on_busy = partial(self.coupling.set_streams, cell) if self.coupling else None
            self._stream_loads[cell] = StreamLoad(self.env, self.free["downlink"], self.pace, on_busy, self.by_policy)
        return self._stream_loads[cell]

    def join(self, transfer: Transfer, done: simpy.Event) -> None:
        """At the time that the transfer has reached."""
        if transfer.dead:
            done.succeed(False)
        else:
            self.cell(transfer.channel, transfer.direction, transfer.time).join(transfer, done)

    def divide_soon(self, divide: Callable[[], None]) -> None:
        """Has a cell work its shares out again in this instant, once, however many weights a decision changes."""
        if not self._to_divide:
            self.env.timeout(0).callbacks.append(self._divide)
        self._to_divide[divide] = None

    def _divide(self, _: simpy.Event) -> None:
        due, self._to_divide = self._to_divide, {}
        for divide in due:
            divide()

    def _oldest(self) -> int:
        opened = (stream.opened for load in self._stream_loads.values() for stream in load.streams)
        return min(opened, default=int(self.env.now))
