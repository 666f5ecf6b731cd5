"""A run's document: what was run, what happened, where, why, and what to change."""

from math import isnan
from typing import Any

from simulator.report.document import DocSection, Document, TextTable
from simulator.report.events import MOST_EVENTS, event_name, event_time, events_of, origin_text, plugin_rows, span_s
from simulator.report.run import findings
from simulator.report.run.findings import TIMES
from simulator.report.run.remedies import meaning, remedy
from simulator.report.run.where import MOST_PLACES, effect, ranked_places, where_sentences
from simulator.report.terminal import as_text
from simulator.report.words import between, count, number, percent, seconds
from simulator.results.result import Result

_MOST_CLASSES, _MOST_EPISODES = 20, 10
_OUTCOMES = {
    "late": "late: answered, but not in time",
    "rejected": "rejected: never started",
    "aborted": "aborted: stopped part-way",
    "failed": "failed: lost to an outage or a dead link",
}
# How to read each picture.
_SLACK = "A curve further right had more time in hand. Its height at the dotted line is the share late or unfinished."
_MEASURED = (
    "On the left, a ring is a request's measured time and a dot its simulated one. A cross was measured, but did not "
    "finish here. On the right, the two agree on the dotted line."
)
_SERVERS = (
    "A row is a server, with the most misses first. Darker is more. Hatching shows when it was down.",
    "Load is the requests sent to it, queue those waiting to start, and misses those of its load that missed. Past ten "
    "servers, the last row is the mean of the others.",
)
_CELLS = (
    "A row is a radio cell, with the most misses first. Darker is more.",
    "Load is the requests of its users, queue the uploads and downloads under way, and misses those of its load that "
    "missed, for any cause. Past ten cells, the last row is the mean of the others.",
)
_MAP = (
    "The darker a cell, the larger the share of its requests that missed. Servers are named in bold, and the worst "
    "cells in plain type."
)
_SIGNAL = (
    "The downlink's SINR (signal over interference and noise) from the strongest cell, outdoors and without shadowing. "
    "Darker is weaker: nothing gets through below -10 dB, and more than 30 dB adds nothing. White marks are masts."
)
_GPUS = "Darker is fuller. One dark row among pale ones means that the load is badly spread."
_STAGES = (
    "A bar is the mean life of a request with that outcome. The stage that is longer for misses than for those on time "
    "is what held them up.",
    "It goes up the radio link and over the backhaul, queues, and is served in prefill and decode. It may be preempted "
    "for lack of memory, or on hold until its static batch ends.",
)
_ROUNDS = "One that drafts on its device decodes in rounds: drafting, radio and backhaul, waiting, and verifying."


def describe(result: Result) -> str:
    return as_text(run_document(result))


def run_document(result: Result) -> Document:
    summary, origin = result.summary, result.scenario.origin
    files = ", ".join(["scenario.toml", "summary.json", *(f"{name}.csv" for name in result.tables)])
    chapters = {
        "What was run": _what_was_run(result),
        "What happened": _what_happened(result) if summary["requests"] or summary["warmup_requests"] else [],
        "Where": [
            DocSection(text=where_sentences(result), page_only=True),
            _places(result, "server"),
            DocSection("Each server over time", picture="server-load", caption=_SERVERS),
            _places(result, "cell"),
            DocSection("Each cell over time", picture="cells", caption=_CELLS),
            DocSection("The map", picture="network", caption=[_MAP]),
            DocSection("The signal", picture="sinr", caption=[_SIGNAL]),
        ],
        "Why": _why(result),
        "What to change": [_remedies(result)] if summary["requests"] else [],
        "The numbers": [DocSection(text=[f"They are in the folder of the run: {files}."], page_only=True)],
    }
    title = f"balance-sim: {', '.join(filter(None, [origin.name, summary['assumed']['policy']]))}"
    return Document(title, findings.finding(result), chapters, summary["warnings"], summary["notes"])


def _what_was_run(result: Result) -> list[DocSection]:
    origin, summary = result.scenario.origin, result.summary
    facts = {"scenario": origin_text(origin.name, origin.changes), "load": findings.load_text(result)}
    if summary["warmup_requests"]:
        facts["warm-up"] = (
            f"the {count(summary['warmup_requests'], 'request')} of the first "
            f"{seconds(result.scenario.analysis.warmup_s)} s are left out of all but the plots over time"
        )
    assumed = [[name, str(value)] for name, value in (facts | summary["assumed"]).items() if value != ""]
    events = [
        [event_name(event), event_time(event), effect(result, event) if place < MOST_EVENTS else ""]
        for place, event in enumerate(sorted(events_of(result.scenario), key=span_s))
    ]
    return [
        DocSection(
            "Assumed",
            TextTable((), [*assumed, *plugin_rows(summary)]),
            caption=["This is a simulation of serving a language model."],
        ),
        DocSection("Events", TextTable(["", "When", "Meanwhile"], events, 3, "scenario.toml", MOST_EVENTS)),
    ]


def _what_happened(result: Result) -> list[DocSection]:
    summary, panels = result.summary, findings.useful_panels(result)
    retries = result.tables["timeseries"].columns.get("retries")
    over_time = [
        "Where the line of arrivals stands above the grey area, requests are missing."
        + " The dashed line adds retries to first attempts." * bool(retries is not None and retries.any()),
        "The height of the misses is the share of arrivals. A black bar marks an episode." * ("misses" in panels),
        "The misses by class are for up to six of the largest." * ("classes" in panels),
        "Events are the bars at the foot, and their times are tinted. Misses can start before an event, since it also "
        "hits requests under way." * bool(result.scenario.events),
    ]
    times = [
        [f"{title} (s)", *(number(summary[key][name]) for name in summary["latency_s"])]
        for key, title in TIMES.items()
        if summary.get(key, {}).get("mean") is not None
    ]
    errors = [
        [f"{TIMES[key]} (s)", number(error["measured_mean"]), number(error["simulated_mean"]),
         f"{error['error_of_mean']:+.1%}", percent(error["median_error"])]
        for key, error in (summary["measured_error"] or {}).items()
    ]  # fmt: skip
    return [
        _outcomes(summary),
        DocSection("Over time", picture="outcomes", caption=over_time),
        _episodes(result),
        DocSection(
            "Finished requests only",
            TextTable(["", *summary["latency_s"]], times),
            [findings.times_note(summary)] * bool(times),
            caption=["Turning slow requests away makes these look better."],
        ),
        DocSection("Time to spare", picture="slack", caption=[_SLACK]),
        DocSection(
            "Against the trace",
            TextTable(["", "Measured mean", "Simulated mean", "Error of the mean", "Median error a request"], errors),
        ),
        DocSection("Measured and simulated", picture="measured", caption=[_MEASURED]),
        _classes(summary),
        _sizes(summary),
        DocSection(text=[findings.energy_sentence(summary)]),
    ]


def _outcomes(summary: dict[str, Any]) -> DocSection:
    names = _OUTCOMES | {"on_time": "finished" if summary["on_time_share"] is None else "on time"}
    rows = [[names[name], f"{n:,}", percent(n / summary["requests"])] for name, n in summary["outcomes"].items() if n]
    heading = f"{count(summary['requests'], 'request')} in {summary['span_s']:,.1f} s"
    return DocSection(heading, TextTable(["", "Requests", "Of all"], rows), findings.work_sentences(summary))


def _episodes(result: Result) -> DocSection:
    episodes, summary = findings.longest_episodes(result, _MOST_EPISODES), result.summary
    triggered = any(episode.get("trigger") for episode in episodes)
    rows = []
    for episode in episodes:
        unfinished = isnan(episode["recovery_s"])
        row = [f"{seconds(episode['onset_s'])} to {seconds(episode['end_s'])}", number(episode["misses"])]
        row += [percent(episode["peak_miss_share"]), "-" if unfinished else seconds(episode["recovery_s"])]
        row.append(episode["cause"])
        if triggered:
            outlasted = "≥ " * (unfinished and episode["outlasted_s"] >= 0) + number(episode["outlasted_s"])
            sustained = "; self-sustaining" * episode["self_sustaining"]
            row += [(findings.trigger_name(result, episode) or "none") + sustained, outlasted]
        rows.append(row)
    header = ["Episode (s)", "Misses", "Missed at the peak", "Peak to recovery (s)", "Main cause"]
    size, limit = len(result.tables["episodes"]), percent(result.scenario.analysis.episode_miss_share)
    caption = [
        f"In an episode, more than {limit} of the requests in a {seconds(summary['window_s'])} s window miss."
        + f" These are the {len(rows)} longest of {size:,}; episodes.csv has all." * (size > len(rows)),
        "A self-sustaining one goes on to the end of the run, though its trigger is over and the load from outside is "
        "back to what the system bore before." * bool(summary["episodes"].get("self_sustaining")),
    ]
    table = TextTable(header + ["Trigger", "Outlasted it by (s)"] * triggered, rows)
    return DocSection("Episodes", table, caption=caption, page_only=True)


def _classes(summary: dict[str, Any]) -> DocSection:
    classes = [item for item in summary["by_class"].items() if item[1]["requests"]]
    if len(classes) > _MOST_CLASSES:
        classes.sort(key=lambda item: -item[1]["requests"])
    times = ("ttft_s", "p99"), ("itl_s", "p99"), ("latency_s", "p50"), ("latency_s", "p99")
    rows = [
        [name, number(group["requests"]), percent(group["on_time_share"]), number(group.get("goodput_per_s"))]
        + [number(group.get(key, {}).get(which)) for key, which in times]
        for name, group in classes
    ]
    header = ["", "Requests", "On time", "Goodput (1/s)"]
    header += [f"{TIMES[key].capitalize()} {which} (s)" for key, which in times]
    return DocSection("By class", TextTable(header, rows, 1, "summary.json", _MOST_CLASSES), page_only=len(rows) < 2)


def _sizes(summary: dict[str, Any]) -> DocSection:
    if summary["on_time_share"] is None:
        return DocSection()
    rows = [
        [name.replace("_", " "), *(f"{between(q['low'], q['high'])}: {percent(q['on_time_share'])}" for q in quarters)]
        + [""] * (4 - len(quarters))
        for name, quarters in summary["by_size"].items()
    ]
    users = summary["fairness"]
    fairness = (
        f"The worst-served of {users['users']:,} users had {percent(users['worst_user_on_time_share'])} on time. "
        f"Jain's index was {users['jain_index']:.3f}, where 1 is even."
    )
    return DocSection("On time by size, in quarters", TextTable((), rows), [fairness * (users["users"] > 1)])


def _places(result: Result, kind: str) -> DocSection:
    servers, header = result.summary["servers"], ["", "Requests", "Misses", "Missed", "Main cause"]
    rows = [
        [place.name, number(place.requests), number(place.misses), percent(place.miss_share), place.cause]
        + ([percent(findings.busy_share(result, place.name)), servers[place.name]["gpu"]] if kind == "server" else [])
        for place in ranked_places(result, kind)
    ]
    source = f"{kind}s.csv" if f"{kind}s" in result.tables else "requests.csv"
    table = TextTable(header + ["Computing", "GPU"] * (kind == "server"), rows, 1, source, MOST_PLACES)
    return DocSection(f"{kind.capitalize()}s, worst first", table)


def _why(result: Result) -> list[DocSection]:
    summary, servers = result.summary, list(result.summary["servers"])
    causes = [
        [name, number(size), percent(size / summary["requests"]), meaning(result, name)]
        for name, size in findings.ranked_causes(summary).items()
    ]
    busy = findings.busy_share(result, servers[0]) if len(servers) == 1 else None
    resources = [
        "All servers together." * (len(servers) > 1),
        f"Computing is the share of the time in which the GPU ran a batch{f', {percent(busy)} in all' * bool(busy)}. "
        "A busy GPU can still take more into its batch, so it is short only if the queue grows too."
        if "busy_share" in result.tables["timeseries"].columns
        else "The first panel shows what was allotted to AD and to SD, whether or not the GPU was computing.",
        "With KV memory near the dashed line, requests wait for room. The queue is the requests waiting to start.",
        "Where the lower line of the uplink SNR dips, the worst-placed tenth of users had a weak signal."
        * ("channel" in findings.useful_panels(result)),
    ]
    return [
        DocSection(
            "Misses by cause",
            TextTable(["", "Misses", "Of all", "Meaning"], causes),
            caption=["Each miss is put down to whatever cost it the most time."],
        ),
        DocSection("What ran short", picture="resources", caption=resources),
        DocSection("Each server's GPU", picture="server-use", caption=[_GPUS]),
        DocSection(
            "Where the time went", picture="stages", caption=[*_STAGES, _ROUNDS * ("device_drafting" in summary)]
        ),
    ]


def _remedies(result: Result) -> DocSection:
    causes = findings.ranked_causes(result.summary)
    rows = [[name, f"request {findings.example(result, name)}", remedy(result, name)] for name in causes]
    if not rows:
        more = (
            "To find how much more it can bear, with DIR for this run's folder: balance-sim capacity DIR/scenario.toml"
        )
        return DocSection(text=["Nothing: no request missed.", more], page_only=True)
    caption = (
        "These follow from the causes, and have not been tried. DIR is this run's folder.",
        "To try remedies, and rank them by their gain: balance-sim advise DIR/scenario.toml",
        "For one request's story: balance-sim explain DIR ID",
    )
    return DocSection("Remedies by cause", TextTable(["", "Example", "Try"], rows), caption=caption)
