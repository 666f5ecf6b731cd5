"""A discrete-event simulator of LLM serving at the wireless edge.

The names in `__all__` are the public API, and keep working in later releases. Each is imported on first use,
so that a command pays only for the libraries that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simulator.version import VERSION as __version__

if TYPE_CHECKING:
    from simulator.calibration.from_file import calibrate
    from simulator.env import ServingEnv
    from simulator.errors import InputError
    from simulator.experiments.paper.figures import paper
    from simulator.experiments.paper.snapshots import solve
    from simulator.experiments.studies.advise import Advice, advise
    from simulator.experiments.studies.capacity import Capacity, capacity
    from simulator.experiments.studies.plan import FleetPlan, plan
    from simulator.experiments.studies.schemes import Scheme
    from simulator.experiments.studies.sweep import Study, compare, sweep
    from simulator.hardware.cost import PassCost
    from simulator.hardware.cost_plugin import ForwardPass
    from simulator.hardware.devices import Device
    from simulator.hardware.machine import LoadedModel, Machine
    from simulator.policies.api.problem import Batch, Plan, Problem, Running, User
    from simulator.policies.api.sender import ChannelState, Ended
    from simulator.policies.api.view import Decision, Job, View, admits_all
    from simulator.policies.control import ControlView, Load, Scale, ServerState, Throttle
    from simulator.policies.registry import make_policy
    from simulator.policies.routing import RouteView, ServerView
    from simulator.radio.custom import ChannelView
    from simulator.radio.schedulers import CellView
    from simulator.report.figures import save_plot
    from simulator.report.output import open_result, save
    from simulator.report.run.close_up import plot_episode
    from simulator.report.run.dynamics import plot_dynamics, plot_misses
    from simulator.report.run.explain import explain
    from simulator.report.run.measured import plot_measured
    from simulator.report.run.network_map import plot_network
    from simulator.report.run.places import plot_places
    from simulator.report.run.plots import plot_slack, plot_stages
    from simulator.report.run.sinr_map import plot_sinr
    from simulator.report.run.tail import plot_tail
    from simulator.results.result import Result
    from simulator.scenario.loading import load
    from simulator.scenario.schema import Scenario
    from simulator.simulation import Simulation, run
    from simulator.workload.fetch import fetch_trace
    from simulator.workload.generate import generate_trace
    from simulator.workload.info import trace_info

__all__ = [
    "Advice",
    "Batch",
    "Capacity",
    "CellView",
    "ChannelState",
    "ChannelView",
    "ControlView",
    "Decision",
    "Device",
    "Ended",
    "FleetPlan",
    "ForwardPass",
    "InputError",
    "Job",
    "Load",
    "LoadedModel",
    "Machine",
    "PassCost",
    "Plan",
    "Problem",
    "Result",
    "RouteView",
    "Running",
    "Scale",
    "Scenario",
    "Scheme",
    "ServerState",
    "ServerView",
    "ServingEnv",
    "Simulation",
    "Study",
    "Throttle",
    "User",
    "View",
    "__version__",
    "admits_all",
    "advise",
    "calibrate",
    "capacity",
    "compare",
    "explain",
    "fetch_trace",
    "generate_trace",
    "load",
    "make_policy",
    "open_result",
    "paper",
    "plan",
    "plot_dynamics",
    "plot_episode",
    "plot_measured",
    "plot_misses",
    "plot_network",
    "plot_places",
    "plot_sinr",
    "plot_slack",
    "plot_stages",
    "plot_tail",
    "run",
    "save",
    "save_plot",
    "solve",
    "sweep",
    "trace_info",
]

_HOMES = {
    "calibration.from_file": ("calibrate",),
    "env": ("ServingEnv",),
    "errors": ("InputError",),
    "experiments.paper.figures": ("paper",),
    "experiments.paper.snapshots": ("solve",),
    "experiments.studies.advise": ("Advice", "advise"),
    "experiments.studies.capacity": ("Capacity", "capacity"),
    "experiments.studies.plan": ("FleetPlan", "plan"),
    "experiments.studies.schemes": ("Scheme",),
    "experiments.studies.sweep": ("Study", "compare", "sweep"),
    "hardware.cost": ("PassCost",),
    "hardware.cost_plugin": ("ForwardPass",),
    "hardware.devices": ("Device",),
    "hardware.machine": ("LoadedModel", "Machine"),
    "policies.api.problem": ("Running", "Batch", "Plan", "Problem", "User"),
    "policies.api.sender": ("ChannelState", "Ended"),
    "policies.api.view": ("admits_all", "Decision", "Job", "View"),
    "policies.control": ("ControlView", "Load", "Scale", "ServerState", "Throttle"),
    "policies.registry": ("make_policy",),
    "policies.routing": ("RouteView", "ServerView"),
    "radio.custom": ("ChannelView",),
    "radio.schedulers": ("CellView",),
    "report.figures": ("save_plot",),
    "report.output": ("open_result", "save"),
    "report.run.explain": ("explain",),
    "report.run.dynamics": ("plot_dynamics", "plot_misses"),
    "report.run.network_map": ("plot_network",),
    "report.run.places": ("plot_places",),
    "report.run.plots": ("plot_slack", "plot_stages"),
    "report.run.measured": ("plot_measured",),
    "report.run.close_up": ("plot_episode",),
    "report.run.tail": ("plot_tail",),
    "report.run.sinr_map": ("plot_sinr",),
    "results.result": ("Result",),
    "scenario.loading": ("load",),
    "scenario.schema": ("Scenario",),
    "simulation": ("Simulation", "run"),
    "workload.fetch": ("fetch_trace",),
    "workload.generate": ("generate_trace",),
    "workload.info": ("trace_info",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"simulator.{module}"), name)
    raise AttributeError(f"module 'simulator' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(__all__)
