"""What policies and routers are told of who sent a request, and of how it ended."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import inf, nan
from typing import Any, NamedTuple

from simulator.hardware.devices import Device
from simulator.request import Outcome, Reason


class ChannelState(NamedTuple):
    """A user's radio, before fast fading. What the scenario's radio does not model is NaN."""

    cell: str = ""
    distance_m: float = nan
    uplink_snr_db: float = nan
    downlink_snr_db: float = nan


def _always(state: ChannelState, waited_s: float) -> ChannelState:
    return state


@dataclass(frozen=True, kw_only=True)
class Sender:
    """What `Job` and `User` have in common. A limit that is not set is infinite."""

    user: int = 0
    class_name: str = "default"
    waited_s: float = 0.0  # since its client sent it
    ttft_limit_s: float = inf
    tpot_limit_s: float = inf
    itl_limit_s: float = inf
    timeout_s: float = inf  # how long after sending it its client gives up
    predicted_std: float = 0.0  # the standard deviation of its output's length
    device: Device | None = None  # its class's, if that can draft
    upload_bytes: float = 0.0  # still to send
    uplink_bits_per_s: float = inf  # expected, with its cell's whole band
    channel_after: Callable[[float], ChannelState] = field(
        default=partial(_always, ChannelState()), repr=False, compare=False
    )

    @property
    def whole_band_s(self) -> float:
        """How long the rest of its upload would be on the air, with its cell's whole band."""
        return 8 * self.upload_bytes / max(self.uplink_bits_per_s, 1.0)

    @property
    def channel(self) -> ChannelState:
        """As it was when the view was made. Few policies ask, so it is worked out only for them."""
        return self.channel_after(self.waited_s)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the channel's state, and not the run that it is read from."""
        return vars(self) | {"channel_after": partial(_always, self.channel)}


class Ended(NamedTuple):
    """A request that has ended, as its row of the results will have it."""

    id: int
    user: int
    class_name: str
    server: str
    outcome: Outcome
    reason: Reason
    input_tokens: int
    generated_tokens: int
    ttft_s: float  # NaN if no token reached the device
    elapsed_s: float
