"""Builds the kind of server that a policy runs on."""

from dataclasses import replace
from typing import Any

import simpy

from simulator.errors import DoesNotFitError, InputError
from simulator.hardware.cost_plugin import PluggedCost
from simulator.plugins import Plugin
from simulator.results.records import ServerLog
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.server import ServerSettings
from simulator.serving.acceptance import Acceptance
from simulator.serving.base import Server


def build_server(
    env: simpy.Environment,
    name: str,
    settings: ServerSettings,
    acceptance: Acceptance,
    policies: Plugin,
    costs: Plugin | None,
    sets_band: bool = False,
) -> Server[Any]:
    """A server with its own policy object, and its own cost model if the user gave one."""
    machine, policy, policy_name = build_machine(settings), policies.make(), policies.name
    if not getattr(policy, "uses_draft", True):
        machine = replace(machine, draft=None)
    elif getattr(policy, "needs_draft", False):
        if machine.draft is None:
            raise InputError(f"server.draft: policy {policy_name} needs a draft model. Name one, or use an AD policy.")
        if getattr(policy, "always_drafts", False) and machine.longest_tokens(True) < 1:
            raise DoesNotFitError(
                f"server.draft: {machine.draft.name} does not fit beside {machine.target.name}. "
                "Choose a larger server.gpu or server.memory_bytes, a smaller draft or an AD policy."
            )
    settings, cost = with_limits(settings, drafting=machine.draft is not None), None
    if costs:
        cost = PluggedCost(costs.name, costs.make(), machine.slowed(1 / settings.slowdown), settings.slowdown)
        machine = cost.planned()
    parts = (
        env,
        settings,
        machine,
        acceptance,
        ServerLog(name, settings, machine, sets_band=sets_band),
        policy,
        policy_name,
        cost,
    )
    if hasattr(policy, "plan"):
        from simulator.serving.static.server import StaticServer

        return StaticServer(*parts)
    from simulator.serving.continuous.server import ContinuousServer

    return ContinuousServer(*parts)
