"""One direction of a shared cell: processor sharing, in equal parts or in those that a policy asks for."""

from collections import deque
from collections.abc import Callable

import simpy

from simulator.clock import NEVER, ticks
from simulator.network.bands import policy_fractions
from simulator.network.coupling import LoadCoupling
from simulator.network.transfer import SLOT, Transfer
from simulator.scenario.radio import Direction, RadioSettings

_WINDOW_SLOTS = 2048

Join = Callable[[Transfer, simpy.Event], None]


class Cell:
    """Transfers share it event by event. `rejoin` takes one that has left for another cell."""

    def __init__(
        self, env: simpy.Environment, number: int, radio: RadioSettings, direction: Direction, rejoin: Join,
        coupling: LoadCoupling | None,
    ) -> None:  # fmt: skip
        self._env, self.number, self._rejoin, self._coupling = env, number, rejoin, coupling
        self._free = radio.link(direction).free_share
        # A device at its power cap sends harder in a part of the band, so there the band is split, and not the time.
        self._splits = direction == "uplink" and radio.uplink.controls_power
        self._by_policy = radio.policies_set_band
        self._most, self._timeout = radio.max_transfers, ticks(radio.timeout_s)
        self._active: dict[Transfer, simpy.Event] = {}
        self._waiting: deque[tuple[int, Transfer, simpy.Event]] = deque()  # with when each is given up
        self._wake: simpy.Event | None = None
        self._due: tuple[int, Transfer | None, bool] = 0, None, False  # when it wakes, for which, and whether that ends

    def join(self, transfer: Transfer, done: simpy.Event) -> None:
        """`done` succeeds with whether the transfer got through."""
        now = self._now
        if self._active:
            self._advance(now)
        if self._coupling:
            self._coupling.watch(self)
        if len(self._active) < self._most:
            transfer.parts = self.parts_for(len(self._active) + 1)
            self._activate(transfer, done, now)
        else:
            self._waiting.append((now + self._timeout, transfer, done))
        self._plan(now)

    def abandon(self, transfer: Transfer) -> None:
        if transfer in self._active:
            self._advance(self._now)
            self._count(transfer)
            self._active.pop(transfer).succeed(False)
            self._plan(self._now)

    def divide_anew(self) -> None:
        """A transfer's weight or its reserved part has changed."""
        self._advance(self._now)
        self._plan(self._now)

    def left_bytes(self, transfer: Transfer) -> float:
        return transfer.left_at(self._now) if transfer in self._active else max(transfer.left_bytes, 0.0)

    def prospects(self) -> tuple[float, int]:
        """The share that one more transfer could expect, and the parts into which the band would then be split."""
        active = len(self._active) + 1
        return self._free / (active + len(self._waiting)), self.parts_for(min(active, self._most))

    def report(self) -> bool:
        """Counts its transfers' time on the air so far towards the interference. False if it has none."""
        self._advance(self._now)
        for transfer in self._active:
            self._count(transfer)
        return bool(self._active)

    def parts_for(self, transfers: int) -> int:
        """1, 2, 3, 4, 6, 8, 12 and so on, since every change works all rates out again. They share the rest by time."""
        dropped = max(transfers.bit_length() - 2, 0)
        return max(transfers >> dropped << dropped, 1) if self._splits else 1

    def _count(self, transfer: Transfer) -> None:
        if self._coupling:
            self._coupling.count(self.number, transfer)

    @property
    def _now(self) -> int:
        return self._env.now  # type: ignore[return-value]

    def _advance(self, now: int) -> None:
        for transfer in self._active:
            if transfer.time != now:
                transfer.advance(now, transfer.share)

    def _activate(self, transfer: Transfer, done: simpy.Event, now: int) -> None:
        transfer.time = now
        first, count = now // SLOT, transfer.next_slots if transfer.next_slots < _WINDOW_SLOTS else _WINDOW_SLOTS
        if self._coupling:
            count = min(count, self._coupling.known_slots() - first)
        if self._splits:
            transfer.channel = transfer.channel.in_part(transfer.parts)
        spells = transfer.channel.cells(first, first + count)
        if spells[0][1] == self.number:
            transfer.look_ahead(spells[1][0] - first if len(spells) > 1 else count)
            self._active[transfer] = done
        else:
            self._hand_over(transfer, done)

    def _hand_over(self, transfer: Transfer, done: simpy.Event) -> None:
        self._count(transfer)
        self._env.timeout(0).callbacks.append(lambda _: self._rejoin(transfer, done))

    def _plan(self, now: int) -> None:
        """Fills free places from the queue, and sleeps until the next thing happens."""
        waiting = self._waiting
        while waiting and (len(self._active) < self._most or waiting[0][0] <= now):
            expires, transfer, done = waiting.popleft()
            if expires <= now or transfer.dead:
                done.succeed(False)
            else:
                transfer.progress = now
                self._activate(transfer, done, now)
        self._divide()
        self._sleep(now, waiting[0][0] if waiting else NEVER)

    def _divide(self) -> None:
        """Gives each transfer its share."""
        if not (count := len(self._active)):
            return
        fractions = policy_fractions(self._active) if self._by_policy else [1 / count] * count
        moved = []
        for transfer, fraction in zip(self._active, fractions, strict=True):
            transfer.share = self._free * fraction
            if self._splits and transfer.parts != (parts := self.parts_for(min(int(1 / fraction + 1e-6), self._most))):
                transfer.parts = parts
                moved.append(transfer)
        if moved:
            self._renew(moved)
            if len(self._active) < count:  # some have been handed over
                self._divide()

    def _renew(self, transfers: list[Transfer]) -> None:
        for transfer in transfers:
            if transfer.left_bytes > 0 and not transfer.dead:
                self._activate(transfer, self._active.pop(transfer), self._now)

    def _sleep(self, now: int, latest: int) -> None:
        soonest, due, finished = latest, None, False
        for transfer in self._active:
            finish = transfer.finish(transfer.share)
            if (time := transfer.end if finish is None else finish) < soonest:
                soonest, due, finished = time, transfer, finish is not None
        self._wake = None
        if soonest < NEVER:
            self._wake, self._due = self._env.timeout(soonest - now), (soonest, due, finished)
            self._wake.callbacks.append(self._woken)

    def _woken(self, wake: simpy.Event) -> None:
        if wake is not self._wake:
            return
        now, transfer, finished = self._due
        self._advance(now)
        ended = None
        if transfer is not None:
            done = self._active.pop(transfer)
            if finished or transfer.dead:
                self._count(transfer)
                ended = done
            else:
                self._activate(transfer, done, now)
        if self._coupling:  # under which all windows end together
            self._renew([each for each in self._active if each.end <= self._now])
        self._plan(now)
        if ended:
            ended.succeed(finished)
