"""The tables of a run's page, as text."""

from math import isnan
from typing import NamedTuple

from markupsafe import Markup

from simulator.report.events import MOST_EVENTS, event_name, event_time, events_of, span_s
from simulator.report.run import findings
from simulator.report.run.places import MOST_ROWS
from simulator.report.run.remedies import meaning, remedy
from simulator.report.run.where import effect, ranked_places
from simulator.report.style import CAUSE_COLOURS
from simulator.report.words import between, number, percent, seconds
from simulator.results.result import Result


class PageTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    left_out: str = ""  # says what the rows leave out


def run_tables(result: Result) -> dict[str, PageTable]:
    """Those that have rows, by name."""
    tables = {
        "assumed": PageTable(["", ""], [[name, str(value)] for name, value in findings.assumptions(result).items()]),
        "events": _events(result),
        "outcomes": _outcomes(result),
        "episodes": _episodes(result),
        "times": _times(result),
        "measured": _measured(result),
        "classes": _classes(result),
        "sizes": _sizes(result),
        "servers": _places(result, "server"),
        "cells": _places(result, "cell"),
        "causes": _causes(result),
        "remedies": _remedies(result),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _left_out(shown: int, size: int, which: str, file: str) -> str:
    return f"These are {which.format(shown)} of {size:,}; {file} has all." if size > shown else ""


def _events(result: Result) -> PageTable:
    events = sorted(events_of(result.scenario), key=span_s)
    rows = [
        [event_name(event), event_time(event).removeprefix("from "), effect(result, event)]
        for event in events[:MOST_EVENTS]
    ]
    return PageTable(
        ["Event", "When", "Meanwhile"], rows, _left_out(len(rows), len(events), "the first {}", "scenario.toml")
    )


def _outcomes(result: Result) -> PageTable:
    summary = result.summary
    meanings = {
        "on_time": "finished" if summary["on_time_share"] is None else "on time",
        "late": "late: answered, but not in time",
        "rejected": "rejected: never started",
        "aborted": "aborted: stopped part-way",
        "failed": "failed: lost to an outage or a dead link",
    }
    rows = [
        [meanings[name], number(size), percent(size / summary["requests"])]
        for name, size in summary["outcomes"].items()
        if size
    ]
    return PageTable(["Outcome", "Requests", "Of all"], rows)


def _episodes(result: Result) -> PageTable:
    episodes = findings.longest_episodes(result, findings.MOST_EPISODES)
    triggered = any(episode.get("trigger") for episode in episodes)
    header = ["Episode (s)", "Misses", "Missed at the peak", "Peak to recovery (s)", "Main cause"]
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
    left_out = _left_out(len(rows), len(result.episodes), "the {} longest", "episodes.csv")
    return PageTable(header + ["Trigger", "Outlasted it by (s)"] * triggered, rows, left_out)


def _times(result: Result) -> PageTable:
    summary = result.summary
    rows = [
        [title, *(number(summary[key][name]) for name in summary["latency_s"])]
        for key, title in findings.TIMES.items()
        if summary.get(key, {}).get("mean") is not None
    ]
    return PageTable(["Seconds", *summary["latency_s"]], rows)


def _measured(result: Result) -> PageTable:
    rows = [
        [findings.TIMES[key], number(error["measured_mean"]), number(error["simulated_mean"]),
         f"{error['error_of_mean']:+.1%}", percent(error["median_error"])]
        for key, error in (result.summary["measured_error"] or {}).items()
    ]  # fmt: skip
    return PageTable(
        ["Seconds", "Measured mean", "Simulated mean", "Error of the mean", "Median error a request"], rows
    )


def _classes(result: Result) -> PageTable:
    classes = {name: findings.class_figures(group) for name, group in findings.ranked_classes(result.summary).items()}
    rows = [[name, *figures.values()] for name, figures in classes.items()]
    size = sum(group["requests"] > 0 for group in result.summary["by_class"].values())
    left_out = _left_out(len(rows), size, "the {} largest", "summary.json")
    return PageTable(["Class", *next(iter(classes.values()), ())], rows, left_out)


def _sizes(result: Result) -> PageTable:
    rows = [
        [f"{between(part['low'], part['high'])} {name.replace('_', ' ')}", number(part["requests"]), percent(share)]
        for name, quarters in result.summary["by_size"].items()
        for part in quarters
        if (share := part["on_time_share"]) is not None
    ]
    return PageTable(["Size", "Requests", "On time"], rows)


def _places(result: Result, kind: str) -> PageTable:
    places, servers = ranked_places(result, kind), result.summary["servers"]
    rows = [
        [place.name, number(place.requests), number(place.misses), percent(place.miss_share), place.cause]
        + ([servers[place.name]["gpu"], percent(findings.busy_share(result, place.name))] if kind == "server" else [])
        for place in places[: 2 * MOST_ROWS if kind == "server" else MOST_ROWS]
    ]
    header = [kind.capitalize(), "Requests", "Misses", "Missed", "Main cause"]
    file = f"{kind}s.csv" if f"{kind}s" in result.tables else "requests.csv"
    left_out = _left_out(len(rows), len(places), "the worst {}", file)
    return PageTable(header + ["GPU", "Computing"] * (kind == "server"), rows, left_out)


def _cause(name: str) -> str:
    return Markup('<span class="swatch" style="background: {}"></span>{}').format(CAUSE_COLOURS[name], name)


def _causes(result: Result) -> PageTable:
    rows = [
        [_cause(name), number(size), percent(size / result.summary["requests"]), meaning(result, name)]
        for name, size in findings.ranked_causes(result.summary).items()
    ]
    return PageTable(["Cause", "Misses", "Of all requests", "Meaning"], rows)


def _remedies(result: Result) -> PageTable:
    rows = [
        [_cause(name), remedy(result, name), f"request {findings.example(result, name)}"]
        for name in findings.ranked_causes(result.summary)
    ]
    return PageTable(["Against", "Try", "Example"], rows)
