"""Which servers and cells had the load and the misses, and where the load went in an outage."""

from typing import NamedTuple

import numpy as np

from simulator.report.events import EventData, span_s
from simulator.report.words import count, listed, number, percent
from simulator.results.causes import CAUSES
from simulator.results.result import Result
from simulator.results.table import Table
from simulator.results.timeseries import tally

KINDS = ("server", "cell")
MOST_PLACES = 10  # that a table or a picture shows


class PlaceMisses(NamedTuple):
    name: str
    requests: int
    misses: int
    cause: str  # the commonest; empty with no misses

    @property
    def miss_share(self) -> float | None:
        return self.misses / self.requests if self.requests else None


def counted(result: Result) -> Table:
    return result.tables["requests"].rows(slice(result.summary["warmup_requests"], None))


def ranked_places(result: Result, kind: str) -> list[PlaceMisses]:
    """The servers or the cells, by their misses and then by their requests. Empty unless there are several."""
    requests = counted(result)
    if len(names := requests.labels[kind]) < 2:
        return []
    sizes = list(requests.counts(kind).values())
    causes = tally(requests["miss_cause"].astype(np.int64) + 1, requests[kind], len(names), len(CAUSES) + 1)[:, 1:]
    places = [
        PlaceMisses(name, size, int(own.sum()), CAUSES[own.argmax()] if own.any() else "")
        for name, size, own in zip(names, sizes, causes, strict=True)
    ]
    return sorted(places, key=lambda place: (-place.misses, -place.requests))


def where_sentences(result: Result) -> list[str]:
    """The server, cell and class with the most misses, and the misses that reached no server."""
    sentences, summary = [], result.summary
    misses = sum(summary["miss_causes"].values())
    for kind in KINDS if misses else ():
        if (places := ranked_places(result, kind)) and (worst := places[0]).misses:
            load = percent(worst.requests / summary["requests"])
            sentences.append(
                f"The {kind} with the most misses was {worst.name}: {worst.misses:,} of {misses:,}, "
                f"from {load} of the requests."
            )
    classes = {name: own for name, own in summary["by_class"].items() if own["on_time_share"] is not None}
    if misses and len(classes) > 1:
        name = min(classes, key=lambda name: classes[name]["on_time_share"])
        sentences.append(f"The worst-served class was {name}, with {percent(classes[name]['on_time_share'])} on time.")
    if misses and len(summary["servers"]) == 1 and not ranked_places(result, "cell"):
        sentences.insert(0, f"At the one server, {next(iter(summary['servers']))}.")
    if unsent := np.count_nonzero(counted(result)["server"] < 0):
        sentences.append(f"{count(int(unsent), 'request')} reached no server.")
    return sentences


def effect(result: Result, event: EventData) -> str:
    """What became of the requests that arrived during an event."""
    requests, (start_s, end_s) = result.tables["requests"], span_s(event)
    low, high = requests["arrival_s"].searchsorted([start_s, end_s])
    earlier, text = requests.rows(slice(low), "arrival_s", "elapsed_s", "miss_cause", "server"), ""
    if event["kind"] == "outage":
        ended_s, lost = earlier["arrival_s"] + earlier["elapsed_s"], earlier["miss_cause"] == CAUSES.index("outage")
        if "server" in event:
            lost &= earlier["server"] == requests.labels["server"].index(event["server"])
        if cut := np.count_nonzero(lost & (start_s - 1e-6 <= ended_s) & (ended_s < end_s)):
            text = f"It cut off {count(int(cut), 'request')} under way. "
    if low == high:
        return f"{text}No request arrived in that time."
    missed, whose = requests["miss_cause"][low:high] >= 0, ""
    # Nothing is sent to a server that is down, so an outage is judged by all requests.
    for kind, link in {"cell": "from", "server": "to"}.items() if event["kind"] != "outage" else ():
        if event.get(kind) in requests.labels[kind] and len(requests.labels[kind]) > 1:
            missed = missed[requests[kind][low:high] == requests.labels[kind].index(event[kind])]
            whose = f" {link} {event[kind]}"
    if not len(missed):
        return f"{text}No request was sent{whose} in that time."
    text += f"Of {count(len(missed), 'request')} sent{whose} in that time, {percent(missed.mean())} missed."
    if event["kind"] == "outage" and len(requests.labels["server"]) > 1:
        during = requests.rows(slice(low, high), "server").counts("server")
        # Against the same number of requests, spread as they were the rest of the time.
        scale = (high - low) / max(len(requests) - (high - low), 1)
        usual = {name: (size - during[name]) * scale for name, size in requests.counts("server").items()}
        gains = {name: during[name] - size for name, size in usual.items()}
        clear = {name: gain for name, gain in gains.items() if gain > 2 * np.sqrt((usual[name] + 1) * (1 + scale))}
        if (takers := sorted(clear, key=lambda name: -clear[name])) and high - low < len(requests):
            length_s = min(end_s, max(requests["arrival_s"][-1], start_s + result.summary["window_s"])) - start_s
            named = [f"{name} (+{number(clear[name] / length_s)}/s)" for name in takers]
            text += f" Load moved to {listed(named)}."
    return text
