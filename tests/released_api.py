"""Describes the public API of the `simulator` that is importable.

Run in a release's checkout, `python released_api.py` prints as JSON the part of it which that release's manual shows.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import typer

import simulator
from simulator.cli import app

SHORT = {"workload.arrivals.duration_s": 3}
_OWNERS = "Result", "Study", "Capacity", "Advice", "Decision", "Plan", "Batch", "Ended", "ForwardPass", "CellView"


def parameters(function):
    """In order, each with how it may be passed and its default."""
    return [
        [name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    ]


def attributes(thing):
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return sorted(name for name in {*dir(thing), *fields} - {*dir(tuple)} if not name.startswith(("_", "model_")))


def flags(command, name=""):
    found = {name: sorted(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
    for word, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{name} {word}".strip())
    return found


def scenario_keys(schema, definitions, path=""):
    """Each key with its default, where the schema gives one."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    found = {}
    for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])):
        found |= scenario_keys(part, definitions, path)
    for key, part in schema.get("properties", {}).items():
        found |= {path + key: part.get("default")} | scenario_keys(part, definitions, f"{path}{key}.")
    return found


def handed_to_plugins():
    """What policies and routers can reach through their views."""
    seen = {}

    class Continuous:
        def decide(self, view):
            if view.waiting:
                model = view.machine.target
                seen.update(view=view, job=view.waiting[0], machine=view.machine, model=model, cost=model.cost)
            return simulator.Decision(admit=[job.id for job in view.waiting])

    class Static:
        def plan(self, problem):
            seen.update(problem=problem, user=problem.users[0])
            if problem.running:
                seen.update(running=problem.running)
            return simulator.Plan([simulator.Batch("ad", [0], 0.5)])

    class Router:
        def route(self, view):
            seen.update(route=view, server=view.servers[0])
            return view.servers[0]

    scenario = simulator.load("edge-cell", SHORT | {"server.sharing": "ideal"})
    simulator.run(scenario, Continuous, router=Router)
    simulator.run(scenario, Static)
    return seen


def summary_keys(summary, path=""):
    nested = (summary_keys(value, f"{path}{key}.") for key, value in summary.items() if isinstance(value, dict))
    return sorted([*(path + key for key in summary), *(key for keys in nested for key in keys)])


def describe():
    public = {name: getattr(simulator, name) for name in simulator.__all__}
    calls = {name: thing for name, thing in public.items() if callable(thing)}
    del calls["InputError"], calls["Scenario"]
    handed = handed_to_plugins()
    for owner, thing in (*public.items(), *handed.items()):
        for name in attributes(thing) if thing is not simulator.Scenario else ():
            method = getattr(thing if isinstance(thing, type) else type(thing), name, None)
            if inspect.isfunction(method):
                calls[f"{owner}.{name}"] = method
    result = simulator.run(simulator.load("edge-cell", SHORT), tokens=True)
    schema = simulator.Scenario.model_json_schema()
    return {
        "names": sorted(public),
        "signatures": {name: parameters(thing) for name, thing in calls.items()},
        "attributes": {name: attributes(thing) for name, thing in handed.items()}
        | {name: attributes(public[name]) for name in _OWNERS},
        "flags": flags(typer.main.get_command(app)),
        "scenario_keys": scenario_keys(schema, schema["$defs"]),
        "columns": {name: list(table.columns) for name, table in result.tables.items()},
        "summary_keys": summary_keys(result.summary),
    }


def shown(api, manual):
    """Less the attributes, methods and parameters that the `manual`'s code never names."""
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))))
    attributes = {owner: [name for name in names if name in words] for owner, names in api["attributes"].items()}
    built_by_users = {"Decision", "Plan", "Batch", "Simulation", "ServingEnv"}
    signatures = {
        name: [each for each in parameters if each[0] in words or each[1] == "POSITIONAL_OR_KEYWORD"]
        for name, parameters in api["signatures"].items()
        if (last := name.rpartition(".")[2]) in words and (last.islower() or last in built_by_users)
    }
    del signatures["ForwardPass.built_in_s"]  # a field that is called, which the tests of cost models cover
    return api | {"attributes": attributes, "signatures": signatures}


if __name__ == "__main__":
    pages = [Path("README.md"), *Path("docs").rglob("*.md")]
    api = shown(describe(), "\n".join(page.read_text() for page in pages))
    print("{\n" + ",\n".join(f"{json.dumps(part)}: {json.dumps(api[part], sort_keys=True)}" for part in api) + "\n}")
