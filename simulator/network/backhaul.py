"""The wired links between cells and servers."""

from bisect import bisect_right
from collections.abc import Generator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from math import inf

import numpy as np
import simpy

from simulator.clock import SECOND, ticks
from simulator.errors import InputError
from simulator.network.incidents import in_force
from simulator.network.layout import Layout
from simulator.network.routes import Path, Routes, Wire
from simulator.network.topology import Tree
from simulator.request import Floats, Ints
from simulator.scenario.events import Event, Outage

__all__ = ["Backhaul", "Path"]

_NEGLIGIBLE_S = 1e-6  # tokens that take less than this on every link do not queue for one
_PATHS_KEPT = 4096


class Backhaul:
    """Traffic takes the path of least delay among the links that are up when it sets out."""

    def __init__(self, env: simpy.Environment, layout: Layout, events: Sequence[Event]) -> None:
        self._env, self._layout = env, layout
        self.exists = layout.topology is not None or any(site.delay_s for site in layout.sites)
        self._wires: dict[int, dict[int, Wire]] = {
            a: {b: Wire(ticks(link["delay_s"]), 8 / link["capacity_bits_per_s"]) for b, link in links.items()}
            for a, links in (layout.topology.graph.adjacency() if layout.topology else ())
        }
        spans = []
        for index, event in enumerate(events):
            if isinstance(event, Outage) and event.link:
                a, b = self._ends(event.link, f"events[{index}].link")
                span, bit = (ticks(event.start_s), ticks(event.end_s)), self._wires[a][b].bit or 1 << index
                for wire in (self._wires[a][b], self._wires[b][a]):
                    wire.bit = bit
                    wire.outages.append(span)
                spans.append((*span, bit))
        down = {time: sum(set(bits)) for time, bits in in_force(spans)}
        self._changes, self._down = list(down), list(down.values())
        self.sites = list(range(len(layout.sites)))  # where each server stands. A replica that starts is added.
        self._routes = cache(self._make_routes)
        self._path = lru_cache(_PATHS_KEPT)(lambda cell, server, down: self._routes(server).find(cell, down))

    def path(self, cell: int, server: int, time: int) -> Path | None:
        down = self._down[bisect_right(self._changes, time) - 1]
        return self._path(self._layout.cell_nodes[cell], self.sites[server], down)

    def state(self, time: int) -> int:
        """A number that stays the same for as long as no link goes down or comes back."""
        return bisect_right(self._changes, time)

    def carry(self, path: Path, size_bytes: float, outwards: bool) -> Generator[simpy.Event, None, bool]:
        """Takes a message to the server, or `outwards` from it. False if a link failed under it."""
        env = self._env
        if outwards and path.last_mile:
            yield env.timeout(path.last_mile)
        for a, b in pairwise(reversed([*path.nodes()]) if outwards else path.nodes()):
            wire, now = self._wires[a][b], int(env.now)
            sent = max(now, wire.free) + ticks(size_bytes * wire.byte_s) if size_bytes else now
            if cuts := [start for start, end in wire.outages if start < sent + wire.delay and end > now]:
                wire.free = max(wire.free, min(sent, *cuts))
                yield env.timeout(max(min(cuts) - now, 0))
                return False
            wire.free = max(wire.free, sent)
            yield env.timeout(sent + wire.delay - now)
        if not outwards and path.last_mile:
            yield env.timeout(path.last_mile)
        return True

    def stream(
        self, server: int, origin: int, made: Ints, cells: Sequence[tuple[int, int]], size_bytes: float
    ) -> Floats:
        """When tokens reach their user's cell, in ticks after `origin`, up to the first that finds no path.

        `cells` gives each cell that serves the user, after the time from which it does.
        """
        first, last = origin + made.item(0), origin + made.item(-1)
        changes = self._changes[bisect_right(self._changes, first) : bisect_right(self._changes, last)]
        if len(cells) == 1 and not changes:
            path = self.path(cells[0][1], server, first)
            if path and size_bytes * path.slowest_byte_s < _NEGLIGIBLE_S:
                return np.add(made, path.time_s(size_bytes) * SECOND)
        times = [time for time, _ in cells]
        starts = sorted({first, *times[1:], *changes})
        ready, free = made.astype(float), -inf
        bounds = made.searchsorted([start - origin for start in starts]).tolist()
        for start, low, high in zip(starts, bounds, [*bounds[1:], len(made)], strict=True):
            if path := self.path(cells[bisect_right(times, start) - 1][1], server, start):
                spacing_s = size_bytes * path.slowest_byte_s
                ready[low:high] += path.time_s(size_bytes) * SECOND
                free = _space_out(ready[low:high], free, spacing_s * SECOND if spacing_s >= _NEGLIGIBLE_S else 0)
            elif low < high:
                return ready[:low]
        return ready

    def _ends(self, names: Sequence[str], key: str) -> tuple[int, int]:
        if (topology := self._layout.topology) is None:
            raise InputError(f"{key}: there are no links without a network.topology. Name one, or a server.")
        a, b = (topology.find(name, key) for name in names)
        if b not in self._wires[a]:
            near = ", ".join(topology.names[node] for node in topology.graph[a]) or "nothing"
            raise InputError(f"{key}: no link joins '{names[0]}' and '{names[1]}'. '{names[0]}' is linked to {near}.")
        return a, b

    def _make_routes(self, server: int) -> Routes:
        layout = self._layout
        alone = Tree(0, np.array([-1]), np.zeros(1))
        tree = layout.topology.tree(layout.server_nodes[server]) if layout.topology else alone
        return Routes(tree, self._wires, ticks(layout.sites[server].delay_s))


def _space_out(times: Floats, after: float, spacing: float) -> float:
    """Delays tokens in place, so that each follows the one before by `spacing`. Returns the time of the last."""
    if not len(times):
        return after
    if spacing or after > times.item(0):
        queued = np.arange(len(times)) * spacing
        times[0] = max(times.item(0), after + spacing)
        times[:] = np.maximum.accumulate(times - queued) + queued
    return times.item(-1)
