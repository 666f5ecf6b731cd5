"""A class's `device`, and the scenario's `drafting` table: how drafts made there reach the server."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from simulator.errors import suggest
from simulator.hardware.devices import DEVICES, Device
from simulator.scenario.limits import MAX_SECONDS
from simulator.validation import Count, Positive, Section

_Speed = Annotated[float, Field(ge=1e-2, le=1e9)]


class OwnDevice(Section):
    decode_tokens_per_s: _Speed
    """How fast the device drafts."""
    prefill_tokens_per_s: _Speed
    """How fast it reads a prompt."""
    power_w: Positive | None = None
    """Its power while computing, for an estimate of its energy."""


def _listed(name: str) -> str:
    if name != "none" and name not in DEVICES:
        raise ValueError(f"there is no device '{name}'. {suggest(name, DEVICES).rstrip('.')}")
    return name


def _device_kind(value: Any) -> str:
    return "(table)" if isinstance(value, dict | OwnDevice) else "(name)"


DeviceChoice = Annotated[
    Annotated[str, AfterValidator(_listed), Tag("(name)")] | Annotated[OwnDevice, Tag("(table)")],
    Discriminator(_device_kind),
]


def find_device(choice: DeviceChoice | None) -> Device | None:
    return Device(**choice.model_dump()) if isinstance(choice, OwnDevice) else DEVICES.get(choice or "none")


class Drafting(Section):
    payload: Literal["ids", "top-k", "full", "split"] = "ids"
    """What the device sends with each draft: `ids`, `top-k`, `full` or `split`."""
    top_k: Count = Field(8, le=10**6)
    """How many probabilities `top-k` sends."""
    vocabulary: Count | None = Field(None, le=10**8)
    """The size of a full distribution. By default the target model's, or 32,000 for a model given as a table."""
    ahead: bool = False
    """The device goes on drafting while it waits. That work is kept only if it guessed every token right."""
    timeout_s: float = Field(30.0, ge=1e-3, le=MAX_SECONDS)
    """How long the server waits for a silent device (assumed)."""

    def uplink_bytes(self, drafts: int, vocabulary: int) -> int:
        """An id takes 4 bytes, and a probability 2."""
        return drafts * (4 + {"ids": 0, "top-k": 6 * self.top_k, "full": 2 * vocabulary, "split": 2}[self.payload])

    def downlink_bytes(self, refused: bool, vocabulary: int) -> int:
        """A count and an id. In the split form the device resamples a refused draft, from the target's distribution."""
        return 8 + (2 * vocabulary if refused and self.payload == "split" else 0)
