"""A request's use of its user's radio, with bandwidth of its own or in a shared cell."""

from collections.abc import Callable, Generator
from math import inf
from typing import Any

import simpy

from simulator.clock import NEVER, SECOND, ticks
from simulator.network.access import Access
from simulator.network.cell import Cell
from simulator.network.outflow import Outflow
from simulator.network.stream import Delivery, Stream
from simulator.network.transfer import CRUMB_BYTES, SLOT, Transfer, send
from simulator.radio.channel import SLOT_S, Channel
from simulator.request import Floats, Request
from simulator.scenario.radio import LONGEST_TRANSFER_S, Direction

# Estimates are made on a fixed grid, so that they do not depend on when a server happens to ask.
_FRESH = ticks(0.5)
_NOTICEABLE = ticks(0.02)  # a shorter hold-up is not worth working out again with the cell to itself
_SEVERAL = 4  # transfers. A device at its power cap fills a part of the band better than it does the whole.


class Link:
    __slots__ = (
        "_access",
        "_crowded",
        "_estimates",
        "_foreseen",
        "_outflow",
        "_request",
        "_reserved",
        "_spent",
        "_token_bytes",
        "_transfer",
        "_weight",
        "channel",
    )  # fmt: skip

    def __init__(self, access: Access, channel: Channel, request: Request, weight: float = 1.0) -> None:
        self._access, self.channel, self._request = access, channel, request
        # By direction: until when it holds, the shared cell, and the seconds that a byte takes, by parts of the band.
        self._estimates: dict[Direction, tuple[int, Cell | None, dict[int, float]]] = {}
        self._transfer: tuple[Transfer, int, float] | None = None  # in a shared cell: with its start and its bytes
        self._outflow: Outflow | None = None
        self._token_bytes = 0.0
        self._weight, self._reserved = weight, 0.0  # what its policy has asked of its cell
        # Time spent in shared cells, and how much of it was waiting for other users. Then both as last estimated.
        self._spent = self._crowded = 0
        self._foreseen: dict[Direction, tuple[float, float]] = {}

    @property
    def crowded_share(self) -> float:
        """The part of its radio time that a cell to itself would have saved: as spent or, if more, as foreseen."""
        if not self._access.shared:
            return 0.0
        spent, crowded = max((self._spent / SECOND, self._crowded / SECOND), (0, 0), *self._foreseen.values())
        return crowded / spent if spent else 0.0

    def estimate_s(self, direction: Direction, size_bytes: float, streamed: bool = False) -> float:
        """The time that a transfer should take, going by the channel so far and the cell's load now."""
        access = self._access
        until, cell, byte_s = self._known(direction)
        delay_s, free = access.mean_delay_s[direction], access.free[direction]
        if byte_s[1] < 0:
            return delay_s + (access.radio.timeout_s if size_bytes else 0)
        alone_s = min(size_bytes * byte_s[1] / free, LONGEST_TRANSFER_S)
        if cell is None:
            return delay_s + alone_s
        share, parts = (access.stream_load(cell.number).common.share, 1) if streamed else cell.prospects()
        if parts not in byte_s:
            byte_s[parts] = abs(_byte_s(self.channel.in_part(parts), direction, until - _FRESH))
        sending_s = min(size_bytes * byte_s[parts] / share, LONGEST_TRANSFER_S)
        self._foreseen[direction] = sending_s, max(sending_s - alone_s, 0)
        return delay_s + sending_s

    def airtime_s(self, direction: Direction, size_bytes: float) -> tuple[int, float]:
        """Its shared cell, or -1, and the time for which a transfer should need all of that among several others."""
        until, cell, byte_s = self._known(direction)
        if cell is None or byte_s[1] < 0:
            return -1, 0.0
        if (parts := cell.parts_for(_SEVERAL)) not in byte_s:
            byte_s[parts] = abs(_byte_s(self.channel.in_part(parts), direction, until - _FRESH))
        return cell.number, min(size_bytes * byte_s[parts] / self._access.free[direction], LONGEST_TRANSFER_S)

    def uplink_state(self, size_bytes: float) -> tuple[int, float, float]:
        """Its shared cell or -1, what is left of an upload of that size, and its expected bits a second alone."""
        _, cell, byte_s = self._known("uplink")
        if self._transfer and size_bytes and (transfer := self._transfer[0]).direction == "uplink":
            size_bytes = self._cell_of(transfer).left_bytes(transfer)
        return cell.number if cell else -1, size_bytes, max(8 * self._access.free["uplink"] / byte_s[1], 0.0)

    def claim(self, weight: float, reserved: float) -> None:
        """Its policy gives it a weight in its cell, or reserves a part of the uplink. Only some cells listen."""
        if not self._access.by_policy or (weight, reserved) == (self._weight, self._reserved):
            return
        self._weight, self._reserved = weight, reserved
        if self._outflow:
            self._outflow.reweigh(weight)
        if self._transfer:
            transfer = self._transfer[0]
            transfer.weight, transfer.reserved = weight, reserved * (transfer.direction == "uplink")
            self._access.divide_soon(self._cell_of(transfer).divide_anew)

    def transfer(self, direction: Direction, size_bytes: float) -> Generator[simpy.Event, bool, bool]:
        """Lives through the fades. False if the link made no progress for `timeout_s`, or was closed."""
        access, env, request = self._access, self._access.env, self._request
        wait = access.wait(direction, request.user)
        now = int(env.now)
        if not access.shared or size_bytes <= CRUMB_BYTES:
            end, arrived = send(self.channel, direction, size_bytes, now + wait, access.timeout, access.free[direction])
            yield env.timeout(end - now)
            return arrived
        transfer = Transfer(self.channel, direction, size_bytes, now + wait, access.timeout)
        self._transfer = transfer, transfer.time, transfer.left_bytes
        if access.scheduler:
            due_s = inf if request.deadline == NEVER else request.expected_deadline() / SECOND
            transfer.sender = (
                request.user,
                request.arrival / SECOND,
                due_s,
                request.id,
                access.class_names[request.group],
            )
        transfer.weight, transfer.reserved = self._weight, self._reserved * (direction == "uplink")
        done = env.event()
        env.timeout(wait).callbacks.append(lambda _: access.join(transfer, done))
        arrived = yield done
        self._end_transfer(failed=not arrived)
        return arrived

    def open_stream(self, token_bytes: float, alone_tokens_per_s: Callable[[], float]) -> None:
        """From now on its tokens load the cell. They are taken to come at that pace until some stream has ended."""
        self._token_bytes = token_bytes
        if self._access.shared:
            self._access.pace.assume(alone_tokens_per_s)
            self._outflow = Outflow(self._access, self.channel, token_bytes, self._weight)

    def stream(self, origin: int, ready: Floats) -> Generator[simpy.Event, Any, Delivery]:
        """All the stream's tokens, which reach the cell `ready` ticks after `origin`. Returns by the last's arrival."""
        ready = ready + self._access.delay
        if not self._outflow:
            return self._alone(origin, ready)
        delivery = yield from self._outflow.deliver(origin, ready)
        self._end_stream(origin, ready, delivery, complete=delivery.lost is None)
        return delivery

    def stream_cut_short(self, origin: int, ready: Floats) -> Delivery:
        """The tokens of a stream that ends here, unfinished."""
        ready = ready + self._access.delay
        if not self._outflow:
            return Delivery(self._alone(origin, ready).times)
        delivery = self._outflow.cut_short(origin, ready)
        self._end_stream(origin, ready, delivery, complete=False)
        return Delivery(delivery.times)

    def close(self) -> None:
        """The request has ended, and takes nothing more from its cell."""
        if self._outflow:
            self._outflow.close()
        if self._transfer:
            transfer = self._transfer[0]
            transfer.dead = True
            self._cell_of(transfer).abandon(transfer)
            self._end_transfer(failed=False)

    def _cell_of(self, transfer: Transfer) -> Cell:
        return self._access.cell(self.channel, transfer.direction, transfer.time)

    def _alone(self, origin: int, ready: Floats) -> Delivery:
        access = self._access
        return Stream(self.channel, origin, ready, self._token_bytes, access.free["downlink"], access.timeout).deliver()

    def _end_transfer(self, failed: bool) -> None:
        if not self._transfer:
            return
        (transfer, start, size_bytes), self._transfer = self._transfer, None
        access, now, direction = self._access, int(self._access.env.now), transfer.direction
        if (spent := now - start) > 0:
            self._spent += spent
        if spent > _NOTICEABLE and spent - transfer.airtime / access.free[direction] > _NOTICEABLE:
            # One that failed was crowded out only if its channel could have carried something while it stalled.
            since, sent_bytes = (now - access.timeout, 1.0) if failed else (start, size_bytes - transfer.left_bytes)
            free = access.free[direction]
            end, arrived = send(self.channel, direction, sent_bytes, max(since, start), access.timeout, free)
            self._crowded += max(now - end, 0) * arrived

    def _end_stream(self, origin: int, ready: Floats, delivery: Delivery, complete: bool) -> None:
        self._spent += (spent := _on_air(ready, delivery, complete))
        if spent > _NOTICEABLE:
            alone = self._alone(origin, ready if complete else ready[:1])
            self._crowded += max(spent - _on_air(ready, alone, complete and alone.lost is None), 0)

    def _known(self, direction: Direction) -> tuple[int, Cell | None, dict[int, float]]:
        access, known = self._access, self._estimates.get(direction)
        if known and access.env.now < known[0]:
            return known
        measured = int(access.env.now) // _FRESH * _FRESH
        cell = access.cell(self.channel, direction, measured) if access.shared else None
        self._estimates[direction] = known = measured + _FRESH, cell, {1: _byte_s(self.channel, direction, measured)}
        return known


def _on_air(ready: Floats, delivery: Delivery, complete: bool) -> int:
    """The first token's time on the air or, if it is longer and the stream is `complete`, the last's."""
    if not len(times := delivery.times):
        return 0
    return round(max(times.item(0) - ready.item(0), times.item(-1) - ready.item(-1) if complete else 0))


def _byte_s(channel: Channel, direction: Direction, time: int) -> float:
    """With the cell to itself, or -1 if nothing would get through."""
    expected = channel.expected(direction, time // SLOT)
    return SLOT_S / expected if expected else -1.0
