"""What to try against a cause of misses: the likeliest of `advise`'s levers, as keys of this scenario. None is run."""

from functools import reduce
from typing import Any, NamedTuple

from simulator.errors import InputError
from simulator.report.events import origin_text
from simulator.report.levers import Change, Diagnosis, Lever, class_key, find_levers, needs_scheduler
from simulator.report.run.findings import is_static
from simulator.report.words import CAUSE_WORDS, number
from simulator.results.causes import CAUSES
from simulator.results.result import Result
from simulator.scenario.events import Outage
from simulator.scenario.loading import as_data
from simulator.scenario.machine import with_limits
from simulator.scenario.origin import typed


class Suggestion(NamedTuple):
    words: str
    change: Change  # empty where no key would do it

    @property
    def flags(self) -> str:
        """To add to the run's command."""
        others = [typed(key, value) for key, value in self.change.items() if key != "policy"]
        return origin_text(f"--policy {self.change['policy']}" if "policy" in self.change else "", others)


def suggestions(result: Result, cause: str, radio_cause: str | None = None) -> list[Suggestion]:
    """A free change and a purchase, where there are such. For the radio, against `radio_cause` or the commonest."""
    if cause == "outage":
        return _against_outages(result)
    found = _diagnosis(result, cause, radio_cause)
    plugins, policy = result.summary.get("plugins", {}), result.scenario.policy
    chosen: dict[bool, Suggestion] = {}
    try:
        levers = find_levers(
            result.scenario, None if ":" in policy or "policy" in plugins else policy, "router" in plugins, found
        )
        for cured in (found.leading, cause) if cause != "radio" or found.leading == cause else (found.leading,):
            for lever in levers:
                if cured in lever.cures and lever.likeliest is not None and lever.hardware not in chosen:
                    chosen[lever.hardware] = _suggest(result, lever, lever.options[lever.likeliest])
    except InputError:  # a saved run needs no other file, so its GPU's or its model's may be gone
        pass
    general = [Suggestion(f"Try {CAUSE_WORDS[cause][1]}", {})]
    return [chosen[hardware] for hardware in sorted(chosen)] + general * (not chosen or cause == "infeasible")


def command(result: Result, verb: str, suggestion: Suggestion | None = None) -> str:
    """For this run's folder, with the run's own code named again."""
    own = [
        f"--{role.replace('_', '-')} {origin_text(name, ())}"
        for role, names in result.summary.get("plugins", {}).items()
        for name in names
        if ":" in name and not (suggestion and role in suggestion.change)
    ]
    return " ".join([f"balance-sim {verb} scenario.toml", *own, suggestion.flags if suggestion else ""]).strip()


def _diagnosis(result: Result, cause: str, radio_cause: str | None) -> Diagnosis:
    summary, requests = result.summary, result.tables["requests"]
    kinds: dict[str, int] = summary.get("radio_causes") or {"crowding": 1}
    causes = {cause: 1.0} | ({radio_cause or max(kinds, key=kinds.__getitem__): 1.0} if cause == "radio" else {})
    retries = summary["requests"] - summary.get("tasks", {}).get("count", summary["requests"])
    rows = requests["miss_cause"] == CAUSES.index(cause)
    return Diagnosis(
        causes,
        summary.get("wasted_share", 0),
        retries / max(sum(summary["miss_causes"].values()), 1),
        is_static(summary),
        len(summary["servers"]),
        slow_downlink=requests["downlink_s"].sum(where=rows) > requests["uplink_s"].sum(where=rows),
    )


def _suggest(result: Result, lever: Lever, change: Change) -> Suggestion:
    scenario = result.scenario
    now = as_data(scenario.model_copy(update={"server": with_limits(scenario.server)}))
    steps = [_step(key, reduce(_entry, key.split("."), now), value) for key, value in change.items()]
    unshipped = " (no real engine or router is known to ship it)" * needs_scheduler(change)
    return Suggestion(f"{lever.name}: {', and '.join(steps)}{unshipped}", change)


def _entry(table: Any, name: str) -> Any:
    """An entry of a list goes by its name or its place."""
    if isinstance(table, list):
        return next((each for at, each in enumerate(table) if name in (str(at), each.get("name"))), None)
    return table.get(name) if isinstance(table, dict) else None


def _step(key: str, old: Any, new: Any) -> str:
    if type(old) in (int, float) and type(new) in (int, float):
        return f"{'raise' if new > old else 'lower'} {key} from {number(old)} to {number(new)}"
    if isinstance(new, list):
        return f"add to {key}"
    was = f" from {old}" * isinstance(old, str)
    return f"clear {key}" if new is None else f"{'change' if was else 'set'} {key}{was} to {typed('', new)[1:]}"


def _against_outages(result: Result) -> list[Suggestion]:
    scenario, servers = result.scenario, len(result.summary["servers"])
    outages = [event for event in scenario.events if isinstance(event, Outage)]
    of_servers = [event for event in outages if event.link is None]
    stranded = bool((result.tables["requests"]["server"] < 0).any())  # they found no server up and in reach
    spares = {
        "Add a second server that does not fail with it": servers == 1 and of_servers,
        "Use servers that do not fail together": servers > 1 and of_servers and stranded,
        "Add another link to route around it": len(of_servers) < len(outages) and (stranded or servers == 1),
    }
    retries = {
        class_key(place, kind.name, "retries"): kind.retries + 2 for place, kind in enumerate(scenario.workload.classes)
    }
    again = Lever("Have clients send again what it cut off", (), [retries])
    return [Suggestion(words, {}) for words, fits in spares.items() if fits] + [_suggest(result, again, retries)]
