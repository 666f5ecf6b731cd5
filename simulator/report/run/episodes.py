"""A run's episodes in words: when they were, and what set them off."""

from typing import Any

import numpy as np

from simulator.report.events import event_name, events_of
from simulator.report.times import time_span
from simulator.report.words import count, number
from simulator.results.causes import CAUSES
from simulator.results.result import Result

Episode = dict[str, Any]  # a row of `episodes`, of which an earlier release saved no triggers
MAIN_RANKS = 1, 2, 3  # of those that get a close-up
_NEARLY_ALL = 0.95
_TIMES = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def ranked_episodes(result: Result, most: int) -> list[Episode]:
    """Those with the most misses, worst first."""
    worst = np.argsort(-result.tables["episodes"]["misses"], kind="stable")[:most]
    return [result.tables["episodes"].record(index) for index in worst.tolist()]


def episode_span(result: Result, episode: Episode, dated: bool = True) -> str:
    return time_span(episode["onset_s"], episode["end_s"], result.clock, dated)


def when(result: Result) -> str:
    """When the misses came, and what set them off. Empty if there was no episode."""
    if not (size := len(result.tables["episodes"])):
        return ""
    (worst,) = ranked_episodes(result, 1)
    everyone = worst["requests"] >= _NEARLY_ALL * result.summary["requests"]
    if everyone and len(result.tables["timeseries"]) > 1 and not worst.get("trigger"):
        return "Misses went on throughout the run."
    which = f"The worst of {size:,} episodes" if size > 1 else "One episode"
    text = f"{which} had {count(worst['misses'], 'miss', 'misses')}, {episode_span(result, worst)}."
    return f"{text} {trigger_sentence(result, worst)}".strip()


def trigger_name(result: Result, episode: Episode) -> str:
    if episode.get("trigger") == "burst":
        factor = episode["burst_factor"]
        times = _TIMES[round(factor) - 2] if 1.9 <= factor < 10.5 else f"{factor:,.{int(factor < 2)}f}"
        return f"burst at {times} times the usual rate"
    return event_name(events_of(result.scenario)[episode["trigger_event"]]) if episode.get("trigger") else ""


def trigger_sentence(result: Result, episode: Episode) -> str:
    if not (name := trigger_name(result, episode)):
        return ""
    text, outlasted_s = f"{'A' if episode['trigger'] == 'burst' else 'The'} {name} set it off", episode["outlasted_s"]
    if episode["self_sustaining"]:
        return f"{text}, and it was self-sustaining: {number(outlasted_s)} s after that ended, it had not cleared."
    if outlasted_s:
        return (
            f"{text}, and it outlasted that by {'at least ' * (episode['recovery_s'] is None)}{number(outlasted_s)} s."
        )
    return f"{text}."


def episode_rows(result: Result, episode: Episode) -> slice:
    """Its requests."""
    edges_s = episode["onset_s"] - 1e-9, episode["end_s"] + 1e-9
    return slice(*result.tables["requests"]["arrival_s"].searchsorted(edges_s).tolist())


def told_requests(result: Result, episode: Episode) -> dict[int, str]:
    """The ids of a few of its misses, in order, each with why it was chosen."""
    rows = episode_rows(result, episode)
    causes = result.tables["requests"]["miss_cause"][rows]
    misses, usual = (
        rows.start + np.flatnonzero(each) for each in (causes >= 0, causes == CAUSES.index(episode["cause"]))
    )
    told = {
        int(usual[len(usual) // 2]): "a typical miss",
        int(misses[-1]): "its last miss",
        int(misses[0]): "its first miss",
    }
    return dict(sorted(told.items()))
