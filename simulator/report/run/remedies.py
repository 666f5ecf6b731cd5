"""What to try against a cause of misses, less what the run already has or cannot use. `advise` measures the gains."""

from simulator.report.words import CAUSE_WORDS
from simulator.results.result import Result
from simulator.scenario.events import Outage

RADIO_WORDS = {"crowding": "a crowded cell", "signal": "a weak, faded or blocked signal"}


def meaning(result: Result, cause: str) -> str:
    found = {kind: size for kind, size in result.summary.get("radio_causes", {}).items() if size}
    if cause != "radio" or not found:
        return CAUSE_WORDS[cause][0]
    kinds = sorted(found, key=lambda kind: -found[kind])
    return ", or ".join(RADIO_WORDS[kind] + f" ({found[kind]:,})" * (len(found) > 1) for kind in kinds)


def remedy(result: Result, cause: str, radio_cause: str | None = None) -> str:
    """Against radio misses, it is for `radio_cause`, or else for the commonest."""
    if cause == "radio" and (found := result.summary.get("radio_causes")):
        cause = radio_cause or max(found, key=found.get)
    scenario, summary = result.scenario, result.summary
    server, several = scenario.server, len(summary["servers"]) > 1
    static = any(own["batching"] == "static" for own in summary["servers"].values())
    retries = "attempt" in result.tables["requests"].columns and result.tables["requests"]["attempt"].any()
    keeps_late = server.on_deadline == "finish" and summary["on_time_share"] is not None
    options = {
        "compute": {
            "server.on_deadline=abort": keeps_late,
            "fewer retries": retries,
            "a cap on the queue (server.max_waiting)": retries and server.max_waiting is None,
            "another network.routing": several,
            "another policy": True,
            "more servers": several,
            "a faster GPU": True,
        },
        "memory": {
            "server.on_deadline=abort": keeps_late,
            "fewer server.kv_bits": True,
            "no draft model": (static and summary["assumed"]["draft"] != "none") or summary["modes"]["sd"] > 0,
            "a GPU with more memory": True,
        },
        **_against_the_radio(result),
        "network": {"another network.routing": several, "a nearer server": True, "faster links": bool(result.network)},
        "epoch": {"a shorter server.epoch_s": True, "a shorter server.decision_delay_s": server.decision_delay_s > 0},
        "outage": _against_outages(result) | {"retries for the requests that it cut off": not retries},
    }.get(cause)
    if options is None:
        return CAUSE_WORDS[cause][1]
    *others, last = [option for option, applies in options.items() if applies] or ["more retries"]
    return f"{', '.join(others)}, or {last}" if others else last


def _against_the_radio(result: Result) -> dict[str, dict[str, bool]]:
    radio = result.scenario.radio
    modelled, capped = radio.model == "fading", radio.uplink.controls_power
    either_way = {"a larger time_share for the slow direction": bool(radio.uplink.time_share), "less to send": True}
    return {
        "crowding": {
            "more bandwidth": True,
            "another radio.scheduler": True,
            "radio.sectors=3": modelled and radio.sectors == 1,
            "more cells": True,
            **either_way,
        },
        "signal": {
            "more power": modelled,
            "more bandwidth": not capped,  # which a device at its cap cannot fill
            "more radio.antenna_elements": modelled and radio.sectors > 1,
            "a nearer mast": True,
            **either_way,
        },
    }


def _against_outages(result: Result) -> dict[str, bool]:
    outages = [event for event in result.scenario.events if isinstance(event, Outage)]
    servers = len(result.summary["servers"])
    of_servers = [event for event in outages if event.link is None]
    stranded = bool((result.tables["requests"]["server"] < 0).any())  # they found no server up and in reach
    return {
        "a second server": servers == 1 and bool(of_servers),
        "servers that do not fail together": servers > 1 and bool(of_servers) and stranded,
        "another link to route around it": len(of_servers) < len(outages) and (stranded or servers == 1),
    }
