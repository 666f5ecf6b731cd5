"""A scenario as a Gymnasium environment, in which an agent controls admission and draft depth."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError
from simulator.policies.api.sender import Ended
from simulator.policies.api.view import Decision, View
from simulator.results.result import Result
from simulator.scenario.limits import MAX_DRAFT_TOKENS, MAX_SECONDS
from simulator.scenario.loading import load
from simulator.scenario.schema import Scenario
from simulator.simulation import Simulation, check

if TYPE_CHECKING:
    from gymnasium import Env
else:
    try:
        from gymnasium import Env
    except ModuleNotFoundError:  # `from simulator import *` must work without the extra
        Env = dict


class ServingEnv(Env[Any, Any]):
    """An episode is one run of the scenario, on one continuous server. An action holds for `step_s`.

    To change what the agent sees, does or earns, override `observe`, `act` or `reward`, and set the space to match.
    """

    SEATS = (2, 4, 8, 16, 32, 64, 128, 256)
    WAITS_S = (0.0, 0.25, 1.0, 4.0, inf)

    def __init__(self, scenario: Scenario | str, step_s: float = 1.0, max_depth: int = 3) -> None:
        try:
            from gymnasium import spaces
        except ModuleNotFoundError:
            raise InputError('ServingEnv needs Gymnasium. Install it with pip install "balance-sim[gym]".') from None
        if not 1e-3 <= step_s <= MAX_SECONDS:
            raise InputError(f"step_s: should be from 0.001 to {MAX_SECONDS:g} seconds, not {step_s!r}.")
        if max_depth not in range(MAX_DRAFT_TOKENS + 1):
            raise InputError(f"max_depth: should be a whole number from 0 to {MAX_DRAFT_TOKENS}, not {max_depth!r}.")
        self.scenario, self.step_s = load(scenario), step_s
        if (servers := max(len(check(self.scenario, _Agent(self))), self.scenario.server.most_replicas)) > 1:
            raise InputError(f"network: ServingEnv controls one server, and this scenario has {servers}.")
        self.action_space = spaces.MultiDiscrete([len(self.SEATS), len(self.WAITS_S), max_depth + 1])
        self.observation_space = spaces.Box(0, 1, (8,), np.float32)
        self._simulation: Simulation | None = None

    # What a user may replace.

    def observe(self, view: View | None, ended: Sequence[Ended]) -> NDArray[np.float32]:
        """`view` is the server at its last decision, or None before any. `ended` are those of this step."""
        if view is None:
            return np.zeros(8, np.float32)
        running, waiting = view.running, view.waiting
        accepted, refused = sum(job.accepted for job in running), sum(job.refused for job in running)
        on_time = sum(request.outcome == "on_time" for request in ended)
        figures = (
            _bounded(len(running), 32),
            _bounded(len(waiting), 8),
            _bounded(max((job.waited_s for job in waiting), default=0), 1),
            _bounded(sum(job.prefill_tokens for job in running), view.max_batch_tokens),
            1 - view.free_bytes / view.machine.kv_room_bytes(view.draft_loaded),
            accepted / max(accepted + refused, 1),
            _bounded(len(ended) / self.step_s, 8),
            on_time / max(len(ended), 1),
        )
        return np.clip(figures, 0, 1).astype(np.float32)

    def act(self, action: Any, view: View) -> Decision:
        """Called at each of the server's decisions within the step."""
        seats, wait_s, depth = self.SEATS[action[0]], self.WAITS_S[action[1]], int(action[2])
        queue = sorted(view.waiting, key=lambda job: -job.waited_s)
        free = max(seats - len(view.running), 0)
        admitted, left = queue[:free], queue[free:]
        return Decision(
            admit=[job.id for job in admitted],
            reject=[job.id for job in left if job.waited_s >= wait_s],
            depths={job.id: depth for job in (*view.running, *admitted) if job.draftable and job.depth != depth},
            review_s=self.step_s / 4,
        )

    def reward(self, ended: Sequence[Ended]) -> float:
        return float(sum(request.outcome == "on_time" for request in ended))

    # Gymnasium's interface.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A `seed` is the scenario's, as in `run`. With none, the first episode has its own, and others draw one."""
        if seed is None and self._simulation is None:
            seed = self.scenario.seed
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self._agent = _Agent(self)
        self._simulation = Simulation(self.scenario.model_copy(update={"seed": seed}), self._agent)
        return self.observe(None, ()), {"now_s": 0.0, "seed": seed}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulation, agent = self._started(), self._agent
        if not self.action_space.contains(action):
            raise InputError(f"action: {action!r} is not in the action space, {self.action_space}.")
        agent.action, agent.ended = action, []
        simulation.run(until_s=simulation.now_s + self.step_s)
        info = {"now_s": simulation.now_s}
        return self.observe(agent.view, agent.ended), self.reward(agent.ended), simulation.done, False, info

    def result(self) -> Result:
        """Of the episode that has just ended, as `run` gives it."""
        return self._started().result()

    def _started(self) -> Simulation:
        if self._simulation is None:
            raise InputError("ServingEnv has no episode yet. Call reset() first.")
        return self._simulation


class _Agent:
    """The policy that the server asks."""

    def __init__(self, env: ServingEnv) -> None:
        self._act = env.act
        self.action: Any = None
        self.view: View | None = None
        self.ended: list[Ended] = []

    def decide(self, view: View) -> Decision:
        self.view = view
        self.ended += view.ended
        return self._act(self.action, view)


def _bounded(value: float, half: float) -> float:
    """From 0 to 1, and a half at `half`."""
    return value / (value + half)
