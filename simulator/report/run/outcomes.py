"""What became of a run's requests: their outcomes and times, overall and by class and size."""

from typing import Any

import numpy as np

from simulator.report.document import DocSection, TextTable
from simulator.report.run import findings
from simulator.report.run.findings import TIMES
from simulator.report.run.where import counted
from simulator.report.words import between, count, number, percent
from simulator.results.result import Result

_MOST_CLASSES = 20
_OUTCOMES = {
    "late": "late: answered, but not in time",
    "rejected": "rejected: never started",
    "aborted": "aborted: stopped part-way",
    "failed": "failed: lost to an outage or a dead link",
}
_ABANDONED = "aborted: its client had stopped waiting"
_TAIL = (
    "Every request counts, so a curve levels off at the share that never finished. Each step down the axis is ten "
    "times as rare."
)
_SLACK = "A curve further right had more time in hand. Its height at the dotted line is the share late or unfinished."
_MEASURED = (
    "On the left, a ring is a request's measured time and a dot its simulated one. A cross was measured, but did not "
    "finish here. On the right, the two agree on the dotted line."
)


def sections(result: Result) -> list[DocSection]:
    summary = result.summary
    # A static batch's first token comes with its last, and there are no gaps between them.
    kinds = ["latency_s"] if findings.is_static(summary) else list(TIMES)
    times = [
        [f"{TIMES[key]} (s)", *(number(summary[key][name]) for name in summary["latency_s"])]
        for key in kinds
        if summary.get(key, {}).get("mean") is not None
    ]
    errors = [
        [f"{TIMES[key]} (s)", number(error["measured_mean"]), number(error["simulated_mean"]),
         f"{error['error_of_mean']:+.1%}", percent(error["median_error"])]
        for key, error in (summary["measured_error"] or {}).items()
    ]  # fmt: skip
    return [
        _outcomes(result),
        _tails(summary, kinds),
        DocSection(
            "Against the trace",
            TextTable(["", "Measured mean", "Simulated mean", "Error of the mean", "Median error a request"], errors),
        ),
        DocSection("Measured and simulated", picture="measured", caption=[_MEASURED]),
        DocSection("Cost", text=[cost] if (cost := findings.cost_sentence(result)) else []),
        _classes(summary, kinds),
        DocSection(
            "Finished requests only",
            TextTable(["", *summary["latency_s"]], times),
            [findings.times_note(summary)] * bool(times),
            caption=["Turning slow requests away makes these look better."],
            folded=True,
        ),
        DocSection("Time to spare", picture="slack", caption=[_SLACK], folded=True),
        _sizes(summary),
        DocSection(
            "The GPU's work", text=[*findings.work_sentences(summary), findings.energy_sentence(summary)], folded=True
        ),
    ]


def _outcomes(result: Result) -> DocSection:
    summary = result.summary
    names = _OUTCOMES | {"on_time": "finished" if summary["on_time_share"] is None else "on time"}
    sizes = {names[name]: size for name, size in summary["outcomes"].items()}
    requests = counted(result)
    left = findings.abandoned(requests) & (requests["outcome"] == requests.labels["outcome"].index("aborted"))
    sizes[_ABANDONED] = int(np.count_nonzero(left))
    sizes[names["aborted"]] -= sizes[_ABANDONED]
    rows = [[name, f"{size:,}", percent(size / summary["requests"])] for name, size in sizes.items() if size]
    heading = f"{count(summary['requests'], 'request')} in {summary['span_s']:,.1f} s"
    return DocSection(heading, TextTable(["", "Requests", "Of all"], rows), findings.miss_sentences(result))


def _tails(summary: dict[str, Any], kinds: list[str]) -> DocSection:
    tails = summary.get("reliability", {}) if summary["requests"] else {}
    rows = [
        [f"{TIMES[key]} (s)", *("never" if time_s is None else number(time_s) for time_s in tails[key].values())]
        for key in kinds
        if key in tails
    ]
    table = TextTable(["", "p50", "p90", "p99", "p99.9"], rows)
    return DocSection("The tail, of all requests", table, picture="tail", caption=[_TAIL])


def _classes(summary: dict[str, Any], kinds: list[str]) -> DocSection:
    classes = [item for item in summary["by_class"].items() if item[1]["requests"]]
    if len(classes) > _MOST_CLASSES:
        classes.sort(key=lambda item: -item[1]["requests"])
    times = [(key, "p99") for key in ("ttft_s", "itl_s") if key in kinds] + [("latency_s", "p50"), ("latency_s", "p99")]
    rows = [
        [name, number(group["requests"]), percent(group["on_time_share"]), number(group.get("goodput_per_s"))]
        + [number(group.get(key, {}).get(which)) for key, which in times]
        for name, group in classes
    ]
    header = ["", "Requests", "On time", "Goodput (1/s)"]
    header += [f"{TIMES[key].capitalize()} {which} (s)" for key, which in times]
    table = TextTable(header, rows, 1, "summary.json", _MOST_CLASSES)
    return DocSection("By class", table, page_only=len(rows) < 2, folded=len(rows) < 2)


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
    return DocSection(
        "On time by size, in quarters", TextTable((), rows), [fairness * (users["users"] > 1)], folded=True
    )
