"""A whole scenario."""

from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from simulator.scenario.analysis import Analysis
from simulator.scenario.control import ControlSettings
from simulator.scenario.drafting import Drafting
from simulator.scenario.events import Event
from simulator.scenario.network import NetworkSettings
from simulator.scenario.origin import Origin
from simulator.scenario.radio import RadioSettings
from simulator.scenario.server import ServerSettings
from simulator.scenario.workload import Prediction, Workload
from simulator.validation import FollowingSection, Whole


class Scenario(FollowingSection):
    """Everything that decides a run's results. Build one with `simulator.load`."""

    FOLLOWING = ("policy",)

    version: Literal[1] = 1
    """The file's format. A newer one is refused, with a request to upgrade."""
    policy: str = "balance"
    """Who decides which requests run. By default `balance`, or `fcfs-ad` if a class has a limit on streaming."""
    seed: Whole = Field(0, ge=0, lt=2**63)
    """Decides every random draw."""
    policy_options: dict[str, Any] = Field({})
    """The policy's own settings. It ignores those of other built-in policies."""
    workload: Workload = Field(default_factory=Workload)
    prediction: Prediction = Field(default_factory=Prediction)
    server: ServerSettings = Field(default_factory=ServerSettings)
    drafting: Drafting = Field(default_factory=Drafting)
    radio: RadioSettings = Field(default_factory=RadioSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    control: ControlSettings = Field(default_factory=ControlSettings)
    events: list[Event] = Field([], max_length=1000)
    analysis: Analysis = Field(default_factory=Analysis)
    plugins: dict[str, dict[str, str]] | None = None
    """Written by a run that used your code, which is then needed to repeat it. Set it to `null` to run without."""
    _origin: Origin = PrivateAttr(Origin())

    @model_validator(mode="after")
    def _follows(self) -> Self:
        several_cells = self.network.topology is not None or len(self.network.named_cells) > 1 or self.radio.sectors > 1
        self.radio.follow("interference", "load" if self.radio.real_cells and several_cells else "constant")
        # A static batch releases all its tokens at its end, so it cannot keep a limit on a stream.
        return self.follow(
            "policy", "fcfs-ad" if any(kind.limits_streaming for kind in self.workload.classes) else "balance"
        )

    @property
    def origin(self) -> Origin:
        return self._origin

    def coming_from(self, origin: Origin) -> Self:
        scenario = self.model_copy()
        scenario._origin = origin
        return scenario
