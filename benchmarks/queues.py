"""What `live` is measured against: the best queue policy for a workload, found by a climb. Runs are kept in a file."""

import json
from math import exp, log

import numpy as np

import simulator
from simulator.experiments.statistics import mean_interval

SEEDS = (1, 2, 3, 4, 5)
TARGET = 99  # per cent on time
STEP = 2**0.25  # between the rates that are run
# What is tuned of a queue, in the order of the climb. Depth 0 stands for its AD form.
CHOICES = {
    "depth": (0, 1, 2, 3, 4, 5),
    "budget": (128, 256, 512, 1024, 2048),
    "seats": (4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 256),
    "places": (0, 1, 4, 16, None),
    "order": ("fcfs", "edf"),
    "screened": (False, True),
    "shallower_from": (None, 64, 32, 16),  # the batch's size from which it drafts one token fewer, and again at twice
}
PLAIN = {"depth": 2, "budget": 2048, "seats": 256, "places": None, "order": "fcfs", "screened": False}
PLAIN |= {"shallower_from": None}
LIVE = {"policy": "live"}


class Runs:
    """Runs scenarios, and keeps their figures in a file if it is given one."""

    def __init__(self, path=None):
        self._path = path
        self._known = dict(map(json.loads, path.read_text().splitlines())) if path and path.exists() else {}

    def on_time(self, source, settings, seeds=SEEDS):
        """The percentage for each seed."""
        return np.array([self._one(source, settings | {"seed": seed}) for seed in seeds])

    def _one(self, source, settings):
        if (key := json.dumps([str(source), settings], sort_keys=True)) not in self._known:
            self._known[key] = 100 * simulator.run(simulator.load(source, settings)).summary["on_time_share"]
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps([key, self._known[key]]), file=file)
        return self._known[key]


def settings_of(queue):
    depth, size = queue["depth"], queue["shallower_from"]
    settings = {
        "policy": f"{queue['order']}-{'sd' if depth else 'ad'}",
        "server.draft_tokens": depth or 1,
        "server.max_batch_tokens": queue["budget"],
        "server.max_sequences": min(queue["seats"], queue["budget"]),
        "server.max_waiting": queue["places"],
        "policy_options.drop_hopeless": queue["screened"],
    }
    if depth and size:
        rows = [[1, size - 1, depth], [size, 2 * size - 1, depth - 1], [2 * size, 1024, max(depth - 2, 0)]]
        settings["policy_options.depth_by_batch_size"] = rows
    return settings


def label(queue):
    words = [f"`{settings_of(queue)['policy']}`", f"depth {queue['depth']}" * bool(queue["depth"])]
    words.append(f"less from {queue['shallower_from']}" * bool(queue["depth"] and queue["shallower_from"]))
    words += [f"{queue[key]} {noun}" * (queue[key] != PLAIN[key]) for key, noun in _NOUNS.items()]
    return ", ".join(filter(None, [*words, "screened" * queue["screened"]]))


_NOUNS = {"budget": "tokens", "seats": "seats", "places": "places"}


def climb(score, starts):
    """From the best of `starts`, changes one choice at a time for as long as that raises the score."""
    best, before = max(starts, key=score), None
    while best != before:
        before = best
        for key, values in CHOICES.items():
            for step in (1, -1):
                while 0 <= (place := values.index(best[key]) + step) < len(values):
                    if score(moved := best | {key: values[place]}) <= score(best):
                        break
                    best = moved
    return best


def capacity(on_time, rate):
    """The rate at which `on_time(rate)` falls to the target. It is run at powers of `STEP`, from near `rate`."""

    def missed(power):
        return max(100 - on_time(STEP**power), 0.05)

    power = round(log(rate, STEP))
    while missed(power) > 100 - TARGET:
        power -= 1
        if STEP**power < rate / 30:
            return 0.0
    while missed(power + 1) <= 100 - TARGET:
        power += 1
    low, high = log(missed(power)), log(missed(power + 1))  # misses grow about exponentially with the rate
    return exp(log(STEP) * (power + (log(100 - TARGET) - low) / (high - low)))


def with_interval(values, sign=""):
    mean, _, high = mean_interval(values)
    return f"{mean:{sign}.1f} ± {high - mean:.1f}"
