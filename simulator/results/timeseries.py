"""A run in windows of time. A request counts in the window in which it arrived."""

from collections.abc import Sequence

import numpy as np

from simulator.clock import SECOND
from simulator.errors import InputError
from simulator.request import OUTCOMES, Floats, Ints
from simulator.results.causes import CAUSES
from simulator.results.intervals import mean_open, merged
from simulator.results.records import ServerLog
from simulator.results.table import Table
from simulator.scenario.events import Event, Outage
from simulator.scenario.limits import MAX_WINDOWS as MAX_WINDOWS

MAX_CLASS_COLUMNS = 20
GPU_COLUMNS = ("ad_share", "sd_share", "memory_bytes", "busy_share", "up_share", "kv_bytes", "kv_capacity_bytes")
REPLICA_COLUMNS = ("replicas", "booting_replicas")


def window_length_s(span_s: float, chosen_s: float | None) -> float:
    """The scenario's window, or else the shortest of 1, 2, 5, 10, 20... seconds that gives at most 100."""
    if chosen_s is None:
        decade = 10 ** np.floor(np.log10(max(span_s, 100) / 100))
        return float(next(step * decade for step in (1, 2, 5, 10) if span_s / (step * decade) <= 100))
    if span_s / chosen_s > MAX_WINDOWS:
        raise InputError(f"analysis.window_s: {chosen_s:g} s gives more than {MAX_WINDOWS:,} windows. Lengthen it.")
    return chosen_s


def window_numbers(requests: Table, window_s: float) -> Ints:
    numbers: Ints = (requests["arrival_s"] / window_s + 1e-9).astype(np.int64)
    return numbers


def tally(window: Ints, labels: Ints, kinds: int, windows: int) -> Ints:
    """How many have each label, as a row for each label and a column for each window. Label -1 is left out."""
    counts = np.bincount((labels.astype(np.int64) + 1) * windows + window, minlength=(kinds + 1) * windows)
    return counts.reshape(kinds + 1, windows)[1:]


def share(part: Ints | Floats, whole: Ints | Floats) -> Floats:
    """NaN where the whole is 0."""
    return part / np.where(whole, whole, np.nan)


def outcome_series(requests: Table, window_s: float) -> Table:
    """The columns that count requests."""
    window = window_numbers(requests, window_s)
    count = int(window.max(initial=0)) + 1
    outcomes = tally(window, requests["outcome"], len(OUTCOMES), count)
    causes = tally(window, requests["miss_cause"], len(CAUSES), count)
    return Table(
        {
            "time_s": np.arange(count) * window_s,
            "arrivals": outcomes.sum(axis=0),
            **dict(zip(OUTCOMES, outcomes, strict=True)),
            "miss_share": share(causes.sum(axis=0), outcomes.sum(axis=0)),
            **{f"miss_{cause}": counts for cause, counts in zip(CAUSES, causes, strict=True)},
        }
    )


def timeseries_table(requests: Table, servers: Sequence[ServerLog], events: Sequence[Event], window_s: float) -> Table:
    counts = outcome_series(requests, window_s)
    edges = np.arange(len(counts) + 1, dtype=float) * window_s
    (queue,) = mean_open(*queued_s(requests), window_s, len(counts))
    columns = counts.columns | {"queue": queue} | gpu_means(servers, events, edges)

    window, snr_db = window_numbers(requests, window_s), requests["uplink_snr_db"]
    heard = np.isfinite(snr_db)
    columns["uplink_snr_db"] = share(*(np.bincount(window[heard], w, len(counts)) for w in (snr_db[heard], None)))
    columns |= class_miss_shares(requests, window, len(counts), MAX_CLASS_COLUMNS)
    return Table(columns | {"retries": np.bincount(window[requests["attempt"] > 0], minlength=len(counts))})


def largest_classes(requests: Table, most: int) -> dict[str, int]:
    """The names and codes of the classes with the most requests, in their own order."""
    sizes = np.bincount(requests["class"])
    chosen = np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))])
    return {requests.labels["class"][code]: code for code in chosen.tolist()}


def class_miss_shares(requests: Table, window: Ints, count: int, most: int) -> dict[str, Floats]:
    """A column of `count` windows for each of the `most` largest classes."""
    missed, columns = requests["miss_cause"] >= 0, {}
    for name, code in largest_classes(requests, most).items():
        members = requests["class"] == code
        counts = (np.bincount(window[chosen], minlength=count) for chosen in (members & missed, members))
        columns[f"miss_share:{name}"] = share(*counts)
    return columns


def queued_s(requests: Table) -> tuple[Floats, Floats]:
    """When each began to wait for its prefill, and when it stopped."""
    joined_s = requests["arrival_s"] + np.nan_to_num(requests["received_s"])
    return joined_s, joined_s + requests["queue_s"]


def gpu_means(servers: Sequence[ServerLog], events: Sequence[Event], edges: Floats) -> dict[str, Floats]:
    """`GPU_COLUMNS` and `REPLICA_COLUMNS` between each two `edges`. A share is the mean over replicas that serve."""
    totals = dict.fromkeys(GPU_COLUMNS + REPLICA_COLUMNS, np.zeros(len(edges) - 1))
    for server in servers:
        means = _replica_means(server, events, edges)
        totals = {name: total + means[name] for name, total in totals.items()}
    replicas = totals["replicas"] = totals["replicas"].round(9)
    serving = np.where(replicas, replicas, np.inf)
    return {name: total / serving if name.endswith("_share") else total for name, total in totals.items()}


def _replica_means(server: ServerLog, events: Sequence[Event], edges: Floats) -> dict[str, Floats]:
    """Before it has booted, once it has stopped and while it is down, it holds nothing and has no room."""
    epochs, machine = server.epochs(), server.machine
    outages = [e for e in events if isinstance(e, Outage) and e.link is None and e.server in (None, server.name)]
    down_s = merged(np.reshape([(e.start_s, e.end_s) for e in outages], (-1, 2))).clip(max=edges[-1]).ravel()
    life_s = np.array([server.started / SECOND, *server.serving_s()]).clip(max=edges[-1])
    times_s = np.sort(np.r_[0, epochs["time_s"], down_s, life_s], kind="stable")
    booting, serving = (life_s.searchsorted(times_s, side="right") == stage for stage in (1, 2))
    row, up = epochs["time_s"].searchsorted(times_s, side="right"), down_s.searchsorted(times_s, side="right") % 2 == 0
    states = {name: np.r_[0, epochs[name]][row] for name in ("ad_share", "sd_share", "kv_bytes")}
    starts_loaded = machine.longest_tokens(True) > 0
    states["memory_bytes"] = np.r_[machine.weight_bytes(starts_loaded), epochs["memory_bytes"]][row]
    with_draft = np.r_[starts_loaded, epochs["draft_loaded"]][row]
    states["kv_capacity_bytes"] = np.where(with_draft, machine.kv_room_bytes(True), machine.kv_room_bytes(False))
    states = {name: values * (up & serving) for name, values in (states | {"up_share": up}).items()}
    states |= {"replicas": serving, "booting_replicas": booting}
    means = {name: _mean(times_s, values, edges) for name, values in states.items()}
    start_s, end_s = server.work_spans_s().T
    (means["busy_share"],) = mean_open(start_s, end_s, edges[1], len(edges) - 1)
    return {name: values.round() if name.endswith("_bytes") else values for name, values in means.items()}


def _mean(times_s: Floats, values: Floats, edges: Floats) -> Floats:
    """The mean, between each two `edges`, of a step function whose first step is at 0."""
    areas = np.r_[0, np.cumsum(values[:-1] * np.diff(times_s))]
    step = np.searchsorted(times_s, edges, side="right") - 1
    means: Floats = np.diff(areas[step] + values[step] * (edges - times_s[step])) / np.diff(edges)
    return means
