"""A scenario's origin, plug-ins and events in words. Events are plain tables, as in a scenario's file."""

from collections.abc import Mapping, Sequence
from math import inf
from shlex import quote
from typing import Any

from simulator.report.words import number
from simulator.scenario.schema import Scenario

EventData = Mapping[str, Any]
MOST_EVENTS = 12  # that are listed one by one


def origin_text(name: str, changes: Sequence[str]) -> str:
    """What was run, as it would be typed. Empty if that is not known."""
    return " ".join([name, *(f"--set {quote(change)}" for change in changes)]).strip()


def plugin_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Which code of the user's own ran, with the start of its hash."""
    return [
        (f"own {role.replace('_', ' ')}", ", ".join(f"{name} ({digest[:12]})" for name, digest in found.items()))
        for role, found in summary.get("plugins", {}).items()
    ]


def events_of(scenario: Scenario) -> list[dict[str, Any]]:
    return [event.model_dump(exclude_none=True, by_alias=True) for event in scenario.events]


def span_s(event: EventData) -> tuple[float, float]:
    return event["start_s"], event["start_s"] + event.get("duration_s", inf)


def event_name(event: EventData) -> str:
    """Its kind, size and target, such as `outage of north`."""
    if event["kind"] == "surge":
        return f"{number(event['factor'])}x surge" + (f" of {event['class']}" if "class" in event else "")
    if event["kind"] == "blockage":
        who = f" of {event['share']:.0%} of users" if event["share"] < 1 else ""
        return f"{number(event['loss_db'])} dB blockage{who}" + (f" in {event['cell']}" if "cell" in event else "")
    target = "link {} to {}".format(*event["link"]) if "link" in event else event.get("server", "every server")
    return f"{number(event['factor'])}x throttle of {target}" if event["kind"] == "throttle" else f"outage of {target}"
