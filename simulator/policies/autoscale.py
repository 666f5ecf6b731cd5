"""The built-in controller, and how a scenario's controller is found."""

from collections import defaultdict, deque
from math import ceil
from typing import Any

from simulator.errors import InputError, suggest
from simulator.plugins import find_plugin, is_reference
from simulator.policies.control import Controller, ControlView, Scale, ServerState
from simulator.scenario.control import ControlSettings

CONTROLLERS = ("none", "autoscale")
# The defaults of Knative's pod autoscaler.
_UTILISATION = 0.7
_STABLE_WINDOW_S = 60.0
_PANIC_WINDOW_S = 6.0
_PANIC_THRESHOLD = 2.0


class Autoscale:
    """Scales up as Knative does, by the requests in flight, and down as Kubernetes does, after a delay."""

    def __init__(self, settings: ControlSettings) -> None:
        self._settings = settings
        self._fewest: dict[str, int] = {}
        # By server: recent times, each with the mean load in the period before it, or the replicas needed then.
        self._loads: dict[str, deque[tuple[float, float]]] = defaultdict(deque)
        self._needs: dict[str, deque[tuple[float, int]]] = defaultdict(deque)

    def control(self, view: ControlView) -> list[Scale]:
        return [Scale(server.name, self._wanted(server, view.now_s)) for server in view.servers]

    def _wanted(self, server: ServerState, now_s: float) -> int:
        """The most that were needed at any time within the delay."""
        if server.name in self._fewest:
            need = min(max(self._need(server, now_s), self._fewest[server.name]), server.max_replicas)
        else:
            need, self._fewest[server.name] = server.replicas, min(self._settings.min_replicas, server.replicas)
        needs = self._needs[server.name]
        while needs and needs[-1][1] <= need:
            needs.pop()
        needs.append((now_s, need))
        while needs[0][0] < now_s - self._settings.scale_down_delay_s:
            needs.popleft()
        return needs[0][1]

    def _need(self, server: ServerState, now_s: float) -> int:
        loads = self._loads[server.name]
        loads.append((now_s, server.mean_load))
        while loads[0][0] <= now_s - _STABLE_WINDOW_S:
            loads.popleft()
        target = self._settings.target_load or _UTILISATION * server.load_limit
        latest = [load for time_s, load in loads if time_s > now_s - _PANIC_WINDOW_S]
        stable, panic = (ceil(sum(own) / len(own) / target) for own in ([load for _, load in loads], latest))
        return max(stable, panic) if panic >= _PANIC_THRESHOLD * max(server.serving, 1) else stable


def find_controller(settings: ControlSettings, given: Any = None) -> tuple[str, Controller | None]:
    """The scenario's controller, or the one `given` in its place: a name, a reference, a class or an object."""
    if given is None and is_reference(settings.controller):
        raise InputError(
            "control.controller: a scenario may not run code. If you trust it, run it with "
            f"--controller {settings.controller}, or pass it to simulator.run as the controller."
        )
    given = settings.controller if given is None else given
    if isinstance(given, str) and not is_reference(given):
        if given not in CONTROLLERS:
            raise InputError(f"control.controller: there is no controller '{given}'. {suggest(given, CONTROLLERS)}")
        return given, None if given == "none" else Autoscale(settings)
    plugin = find_plugin("controller", given, "control(view)")
    return plugin.name, plugin.make()
