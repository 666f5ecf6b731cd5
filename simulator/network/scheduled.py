"""A shared cell whose scheduler decides slot by slot, for as long as two or more transfers contend."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import simpy

from simulator.clock import SECOND
from simulator.errors import PluginError
from simulator.network.cell import Cell, Join
from simulator.network.coupling import LoadCoupling
from simulator.network.transfer import SLOT, Transfer
from simulator.plugins import Plugin
from simulator.radio.channel import SLOT_S, Amounts
from simulator.radio.schedulers import CellScheduler, CellView
from simulator.request import Floats
from simulator.scenario.radio import Direction, RadioSettings

_BITS_PER_S = 8 / SLOT_S  # of a byte in each slot
_BLOCK_SLOTS = 128  # that are laid out as arrays together
_AVERAGED_SLOTS = 100  # the time constant of a transfer's throughput


@dataclass(slots=True)
class _Contender:
    """What the cell knows of a transfer. The rates are for the slots of the transfer's window, from `first`."""

    throughput: float
    served: int  # about when it was last given anything
    end: int = -1
    first: int = 0
    mean_rate: float = 0.0
    chosen: Amounts = field(init=False)
    carried: Amounts = field(init=False)


class ScheduledCell(Cell):
    """Between changes the transfers' state is in arrays, so a slot costs about the same however many there are."""

    def __init__(
        self, env: simpy.Environment, number: int, radio: RadioSettings, direction: Direction, rejoin: Join,
        coupling: LoadCoupling | None, scheduler: Plugin,
    ) -> None:  # fmt: skip
        super().__init__(env, number, radio, direction, rejoin, coupling)
        self._splits = False  # it gives whole slots
        self._direction, self._name = direction, scheduler.name
        self._scheduler: CellScheduler = scheduler.make()
        self._contenders: dict[Transfer, _Contender] = {}

    def left_bytes(self, transfer: Transfer) -> float:
        if transfer in self._contenders:  # as of the start of this slot
            return max(self._left_bytes.item(list(self._contenders).index(transfer)), 0.0)
        return super().left_bytes(transfer)

    def _advance(self, now: int) -> None:
        if not self._contenders:
            super()._advance(now)
            return
        self._serve(now)
        states = zip(self._left_bytes.tolist(), self._throughput.tolist(), self._slots_had.tolist(), strict=True)
        self._slots_had[:] = 0
        for (transfer, contender), (left_bytes, throughput, slots) in zip(
            self._contenders.items(), states, strict=True
        ):
            transfer.airtime += slots * SLOT * self._free
            contender.throughput = throughput
            transfer.end = max(transfer.end, now)  # it may have been found starved when the cell reported its load
            if left_bytes < transfer.left_bytes:
                contender.served = now
            elif now - contender.served >= self._timeout:
                transfer.end, transfer.dead = now, True
            transfer.advance(now, 0.0)
            transfer.left_bytes = left_bytes

    def _sleep(self, now: int, latest: int) -> None:
        if len(self._active) < 2:
            self._contenders = {}
            super()._sleep(now, latest)
            return
        self._contenders = {transfer: self._contender(transfer) for transfer in self._active}
        self._time = now
        self._until = min(latest, *(transfer.end for transfer in self._active), (now // SLOT + _BLOCK_SLOTS) * SLOT)
        self._lay_out()
        self._decide()

    def _contender(self, transfer: Transfer) -> _Contender:
        channel, direction, first = transfer.channel, self._direction, self._now // SLOT
        contender = self._contenders.get(transfer) or _Contender(-1.0, self._now)
        if contender.end < transfer.end:
            count = transfer.end // SLOT + 1 - first
            contender.end, contender.first = transfer.end, first
            contender.chosen = channel.chosen(direction, first, count) * (self._free * _BITS_PER_S)
            contender.carried = channel.capacity(direction, first, count).astype(float) * self._free
            contender.mean_rate = channel.expected(direction, first) * self._free * _BITS_PER_S
            if contender.throughput < 0:  # a newcomer starts as if it had had an equal part
                contender.throughput = contender.mean_rate / len(self._active)
        return contender

    def _lay_out(self) -> None:
        transfers, contenders = list(self._contenders), self._contenders.values()
        self._first, stop = self._time // SLOT, self._until // SLOT + 1
        parts = [(each, slice(self._first - each.first, stop - each.first)) for each in contenders]
        self._chosen = _frozen(np.array([each.chosen[part] for each, part in parts], float).T.copy())
        self._carried = np.array([each.carried[part] for each, part in parts]).T.copy()
        self._mean_rate = _frozen(np.array([each.mean_rate for each in contenders]))
        self._throughput = _frozen(np.array([each.throughput for each in contenders]))
        self._left_bytes = _frozen(np.array([transfer.left_bytes for transfer in transfers]))
        self._slots_had = np.zeros(len(transfers))
        columns = zip(*(transfer.sender for transfer in transfers), strict=True)
        self._senders: list[Any] = [_frozen(np.array(column)) for column in columns]

    def _decide(self) -> None:
        """Shares out what is left of this slot, and sleeps until it ends or a transfer does."""
        now = self._time
        slot, row = now // SLOT, now // SLOT - self._first
        end, due, finished = min((slot + 1) * SLOT, self._until), None, False
        if now < end and self._left_bytes.min() > 0:  # otherwise one has ended, and leaves first
            view = CellView(
                now / SECOND, self.number, self._direction, self._chosen[row], self._mean_rate, self._throughput,
                self._left_bytes, *self._senders,
            )  # fmt: skip
            self._shares = self._checked(self._scheduler.shares(view))
        else:
            self._shares = np.zeros(len(self._left_bytes))
        self._slot_bytes = self._shares * self._carried[row]
        if (self._left_bytes <= self._slot_bytes).any():
            slots = np.maximum(self._left_bytes, 0) / np.maximum(self._slot_bytes, 1e-100)
            if (finish := now + round(min(slots.min(), 2) * SLOT)) <= end:
                end, due, finished = finish, list(self._contenders)[slots.argmin()], True
        if due is None and end == self._until:
            due = next((transfer for transfer in self._contenders if transfer.end <= end), None)
        self._wake, self._due = self._env.timeout(end - now), (end, due, finished)
        self._wake.callbacks.append(self._woken if finished or end == self._until else self._next_slot)

    def _next_slot(self, wake: simpy.Event) -> None:
        if wake is self._wake:
            self._serve(self._now)
            self._decide()

    def _serve(self, now: int) -> None:
        slots, self._time = (now - self._time) / SLOT, now
        self._left_bytes = _frozen(self._left_bytes - self._slot_bytes * slots)
        self._slots_had += self._shares * slots
        change = self._slot_bytes * _BITS_PER_S - self._throughput
        self._throughput = _frozen(self._throughput + change * (slots / _AVERAGED_SLOTS))

    def _checked(self, answer: object) -> Floats:
        try:
            shares: Floats = np.array(answer, float)
        except (TypeError, ValueError):
            shares = np.empty(0)
        if shares.shape != self._left_bytes.shape:
            rule = f"it must return one number for each of the {len(self._left_bytes)} transfers, not {answer!r:.80}"
        elif not shares.min() >= 0:
            rule = f"no share may be negative or NaN, and one was {shares.min():g}"
        elif shares.sum() > 1 + 1e-6:
            rule = f"shares must sum to at most 1, not {shares.sum():g}"
        else:
            return shares
        raise PluginError("cell scheduler", self._name, f"at {self._time / SECOND:g} s, {rule}.")


def _frozen(values: Floats) -> Floats:
    values.setflags(write=False)
    return values
