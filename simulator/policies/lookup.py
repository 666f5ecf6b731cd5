"""From what a user gives as a policy to the objects that servers call."""

from dataclasses import replace
from typing import Any

from simulator.errors import InputError
from simulator.plugins import Plugin, find_plugin, is_reference
from simulator.policies.registry import POLICIES, built_in, built_in_options
from simulator.scenario.schema import Scenario


def find_policy(scenario: Scenario, given: Any = None) -> Plugin:
    """The scenario's policy, or the one `given` in its place: a name, a reference, a class, a factory or an object."""
    options = scenario.policy_options
    if given is None and is_reference(scenario.policy):
        raise InputError(
            f"policy: a scenario may not run code. If you trust it, run it with --policy {scenario.policy}, "
            "or pass it to simulator.run as the policy."
        )
    given = scenario.policy if given is None else given
    if isinstance(given, str) and not is_reference(given):
        return Plugin(given, lambda: built_in(given, options))
    plugin = find_plugin(
        "policy", given, "plan(problem)", "decide(view)", options=options, ignorable=built_in_options()
    )
    return replace(plugin, name=next((name for name, kind in POLICIES.items() if type(given) is kind), plugin.name))
