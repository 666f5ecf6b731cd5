"""Channels with known rates, and small networks."""

import json
from types import SimpleNamespace

import numpy as np
import simpy

from simulator.clock import NEVER
from simulator.network.access import Access
from simulator.network.link import Link
from simulator.radio.channel import Channel, Reading
from simulator.radio.lookup import find_radio
from simulator.scenario.radio import RadioSettings

MS = 10**9


def link(access, channel, user=0, deadline_ms=None):
    """Of a request that arrives now."""
    deadline = NEVER if deadline_ms is None else deadline_ms * MS
    request = SimpleNamespace(id=user, user=user, group=0, arrival=access.env.now, deadline=deadline)
    request.expected_deadline = lambda: deadline
    return Link(access, channel, request)


def whole_frame(radio):
    """The radio's links, each with a band of its own unless it says otherwise."""
    return {direction: {"time_share": 1} | radio.get(direction, {}) for direction in ("uplink", "downlink")}


def send(jobs, scheduler=None, **radio):
    """Jobs are (start in ms, bytes, channel, and perhaps a deadline). Returns when each ends, and if it got through."""
    env = simpy.Environment()
    settings = RadioSettings.model_validate({"access": "shared", "access_delay_s": 0} | radio | whole_frame(radio))
    access = Access(env, settings, find_radio(settings, None, scheduler)[2])
    ends, arrived = [None] * len(jobs), [None] * len(jobs)

    def job(index, start_ms, size_bytes, channel, deadline_ms=None):
        yield env.timeout(round(start_ms * MS))
        arrived[index] = yield from link(access, channel, index, deadline_ms).transfer("uplink", size_bytes)
        ends[index] = env.now / MS

    for index, each in enumerate(jobs):
        env.process(job(index, *each))
    env.run()
    return ends, arrived


class Scripted(Channel):
    """Carries `pattern`'s bytes in each slot, in a loop. It is in cell 0, and from the slot `moves` in cell 1."""

    def __init__(self, pattern, moves=10**15):
        super().__init__(())
        self.pattern, self.moves = np.array(pattern, float), moves

    def capacity(self, direction, first, count):
        return self.pattern[np.arange(first, first + count) % len(self.pattern)]

    def expected(self, direction, slot):
        return self.pattern.mean()

    def reading(self, slot):
        return Reading(int(slot >= self.moves))

    def cells(self, first, stop):
        return [(first, int(first >= self.moves))] + [(self.moves, 1)] * (first < self.moves < stop)


def topology(folder, nodes, links):
    """A file of nodes that are (name, kind, x_m), and of links that are (a, b, delay_ms) and perhaps bits a second."""
    keys = ("source", "target", "delay_ms", "capacity_bits_per_s")
    data = {
        "nodes": [{"id": name, "kind": kind, "x_m": x_m, "y_m": 0} for name, kind, x_m in nodes],
        "edges": [dict(zip(keys, link, strict=False)) for link in links],
    }
    (folder / "net.json").write_text(json.dumps(data))
    return str(folder / "net.json")


def fork(folder, bits_per_s=1e15):
    """From the cell, `near` is 10 ms away, or 45 by way of `far`, which is 24 ms away."""
    nodes = [("cell", "cell", 0), ("hub", "router", 10), ("near", "server", 20), ("far", "server", 30)]
    links = [("cell", "hub", 4), ("hub", "near", 6), ("hub", "far", 20), ("far", "near", 21)]
    return topology(folder, nodes, [(*link, bits_per_s) for link in links])


def steady(folder, bits_per_s):
    """The settings of a radio with one rate."""
    (folder / "rate.csv").write_text(f"time_s,rate_bits_per_s\n0,{bits_per_s}\n")
    return {"radio.model": "trace", "radio.uplink.trace": folder / "rate.csv"}
