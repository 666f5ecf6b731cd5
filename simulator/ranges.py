"""How far off a result can be: the same run with passes as much slower and faster as the hardware's errors allow."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout

from simulator.errors import InputError
from simulator.hardware.paper import PaperModel
from simulator.network.layout import lay_out
from simulator.results.result import Result
from simulator.scenario.machine import build_machine
from simulator.scenario.network import Site
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings

FASTER, SLOWER = 0, 1  # the ends of a machine's `pass_time_range`


def add_range(result: Result, scenario: Scenario, run: Callable[[Scenario], Result]) -> None:
    """Fills the summary's `on_time_range`, where its requests have limits. `run` repeats the run that gave it."""
    shares = [result.summary["on_time_share"]]
    if shares == [None]:
        return
    try:
        with redirect_stdout(io.StringIO()):  # what a user's policy prints belongs to the main run
            shares += [run(at_end_of_range(scenario, end)).summary["on_time_share"] for end in (SLOWER, FASTER)]
    except InputError as error:
        result.summary["notes"].append(f"The range was not worked out, since a run at another speed failed: {error}")
        return
    shares = [share for share in shares if share is not None]  # a closed loop may send none after its warm-up
    result.summary["on_time_range"] = [min(shares), max(shares)]


def at_end_of_range(scenario: Scenario, end: int) -> Scenario:
    """With each server slowed by its own hardware's factor."""
    changes = list(scenario.network.server_changes or ())
    for name, settings in servers_of(scenario):
        slowdown = settings.slowdown * build_machine(settings).pass_time_range[end]
        changes.append(Site.model_validate({"name": name, "slowdown": slowdown}))
    return scenario.model_copy(update={"network": scenario.network.model_copy(update={"server_changes": changes})})


def gives_pass_times(scenario: Scenario) -> bool:
    """Whether every server's model is a table, so that no error of ours is in its times."""
    return all(isinstance(settings.model, PaperModel) for _, settings in servers_of(scenario))


def servers_of(scenario: Scenario) -> Iterator[tuple[str, ServerSettings]]:
    layout = lay_out(scenario.network)
    for name, site in zip(layout.server_names, layout.sites, strict=True):
        yield name, site.settings(scenario.server, f"network.servers.{name}")
