"""All that moves a run's answer, in words: the summary's `assumed`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from simulator.request import Floats, Ints, Requests
from simulator.results.records import ServerLog
from simulator.scenario.machine import typical_acceptance
from simulator.scenario.schema import Scenario

_AT_A_DEADLINE = {"abort": "the request is stopped", "finish": "the request goes on, and is late"}


def assumed(scenario: Scenario, requests: Requests, servers: Sequence[ServerLog], on_devices: bool) -> dict[str, Any]:
    """A line that cannot bear on this run is left out. `on_devices` is whether any request drafted on its device."""
    machines, settings = [server.machine for server in servers], [server.settings for server in servers]
    drafts = on_devices or any(machine.draft for machine in machines)
    lines = {
        "policy": scenario.policy,
        "sharing": _each(server.settings.sharing for server in servers if not server.streams),
        "gpu": _each(f"{f'{one.gpus} x ' * (one.gpus > 1)}{one.gpu} ({one.basis})" for one in machines),
        "engine": _each(machine.engine for machine in machines),
        "prefix_cache": _each(map(_cache, servers)),
        "model": _each(machine.target.name for machine in machines),
        "max_model_len": _each(
            f"{longest:,} tokens, as much as fits"
            for machine in machines
            if (longest := machine.longest_tokens(False)) < machine.target.context_tokens < 2**62
        ),
        "draft": _each(machine.draft.name if machine.draft else "none" for machine in machines),
        "depth": drafts and _each(map(_depth, servers)),
        "acceptance": drafts and _acceptance(scenario, requests),
        "lengths": len(requests)
        and f"input tokens {_range(requests.input_tokens)}; output {_range(requests.output_tokens)}",
        "predictions": _predictions(scenario, requests),
        "deadlines": _deadlines(requests),
        "on_deadline": np.isfinite(requests.deadline_s).any()
        and _each(_AT_A_DEADLINE[one.on_deadline] for one in settings),
        "limits": _limits(scenario),
        "radio": scenario.radio.model,
        "cell": _cell(scenario),
        "routing": len(servers) > 1 and f"{scenario.network.routing}, over {_fleet(servers)}",
        "controller": (control := scenario.control).controller != "none"
        and f"{control.controller}, asked every {control.period_s:g} s",
        "boot": _each(f"{one.settings.boot_s:g} s for a replica" for one in servers if one.ready > one.started),
    }
    return {name: line for name, line in lines.items() if line} | {"seed": scenario.seed}


def _fleet(servers: Sequence[ServerLog]) -> str:
    names, replicas = {server.name for server in servers}, {(server.name, server.replica) for server in servers}
    text = f"{len(names)} server{'s' * (len(names) > 1)}"
    return text if len(names) == len(replicas) else f"up to {len(replicas)} replicas of {text}"


def _each(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(values))


def _range(values: Floats | Ints, unit: str = "") -> str:
    whole = values.dtype.kind == "i"
    low, high, median = (
        f"{figure(values):,.0f}" if whole else f"{float(f'{figure(values):.3g}'):g}"
        for figure in (np.min, np.max, np.median)
    )
    return f"{low}{unit}" if low == high else f"{low} to {high}{unit}, median {median}{unit}"


def _cache(server: ServerLog) -> str:
    if not server.streams:
        return "none, as static batches share no KV"
    return "on" if server.settings.prefix_cache else "off"


def _depth(server: ServerLog) -> str:
    depth = server.settings.draft_tokens
    fixed = f"{depth} draft{'s' * (depth > 1)} a round"
    return f"the policy's choice, or else {fixed}" if server.streams and server.decides else fixed


def _acceptance(scenario: Scenario, requests: Requests) -> str:
    if not len(requests):
        return ""
    typical, source = typical_acceptance(scenario.server)
    return _range(requests.acceptance) + f" ({source})" * bool((requests.acceptance == typical).all())


def _predictions(scenario: Scenario, requests: Requests) -> str:
    prediction = scenario.prediction
    if not requests.predicted:
        return "none, as nothing reads them"
    if prediction.source == "history":
        return "learned from history"
    if prediction.output_cv or prediction.acceptance_cv:
        errors = f"{prediction.output_cv:.0%} in length and {prediction.acceptance_cv:.0%} in acceptance"
        return f"the truth, with errors of {errors}"
    return "the truth, which no real server knows"


def _deadlines(requests: Requests) -> str:
    limited_s = requests.deadline_s[np.isfinite(requests.deadline_s)]
    if not len(limited_s):
        return "none"
    unlimited = len(requests) - len(limited_s)
    return _range(limited_s, " s") + f"; {unlimited:,} requests have none" * bool(unlimited)


def _limits(scenario: Scenario) -> str:
    return _each(
        f"{kind.name}: {what} within {limit_s:g} s"
        for kind in scenario.workload.classes
        for what, limit_s in (
            ("first token", kind.ttft_limit_s),
            ("each later token", kind.tpot_limit_s),
            ("every gap", kind.itl_limit_s),
        )
        if limit_s
    )


def _cell(scenario: Scenario) -> str:
    radio = scenario.radio
    if radio.model != "fading":
        return ""
    links = (
        f"{link.bandwidth_hz / 1e6:g} MHz {way}" + f" for {link.frame_share:.1%} of the time" * (link.frame_share < 1)
        for way, link in (("up", radio.uplink), ("down", radio.downlink))
    )
    who = "shared" if radio.access == "shared" else "each user has its own"
    return f"{who}: {' and '.join(links)}" + ", with interference by load" * (radio.interference == "load")
