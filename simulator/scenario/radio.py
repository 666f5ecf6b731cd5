"""The scenario's `radio` table."""

from math import log10
from typing import Literal, Self

from pydantic import Field, model_validator

from simulator.scenario.limits import MAX_USERS
from simulator.scenario.mapping import ColumnName, TimedTableKeys
from simulator.validation import Count, FollowingSection, Section

Direction = Literal["uplink", "downlink"]
DIRECTIONS: tuple[Direction, Direction] = ("uplink", "downlink")
Penetration = Literal["none", "car", "indoor-low", "indoor-high"]
MAX_FLOOR = 7  # the model holds up to 22.5 m
LONGEST_TRANSFER_S = 3600
MAX_SPEED_M_PER_S = 300
NO_POWER_CAP_DBM = 100.0
DDDSU = {"uplink": 0.229, "downlink": 0.743}  # the usual TDD frame at 3.5 GHz, with a special slot of 10:2:2
RateUnit = Literal["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "bps", "kbps", "Mbps", "Gbps", "B/s", "kB/s", "MB/s"]


class ChannelColumns(Section):
    """Which of a channel log's columns holds each of ours."""

    time_s: ColumnName = None
    snr_db: ColumnName = None
    rate_bits_per_s: ColumnName = None


class LinkSettings(TimedTableKeys, FollowingSection):
    FOLLOWING = ("time_share",)

    bandwidth_hz: float = Field(ge=1, le=1e12)
    power_dbm_per_hz: float = Field(ge=-300, le=100)
    noise_figure_db: float = Field(ge=0, le=100)
    interference_db: float = Field(0.0, ge=0, le=200)
    bytes_per_token: float = Field(4.0, ge=0, le=1e6)
    background_load: float = Field(0.0, ge=0, lt=1)  # the share of the time that other traffic takes
    trace: str | None = None
    columns: ChannelColumns | None = None  # of the trace
    rate_unit: RateUnit | None = None
    time_share: float | None = Field(None, ge=0.001, le=1)  # of a TDD frame; None is all the time

    @property
    def frame_share(self) -> float:
        return self.time_share or 1.0

    @property
    def free_share(self) -> float:
        """The share of all time in which this direction can carry our traffic."""
        return self.frame_share * (1 - self.background_load)


class Uplink(LinkSettings):
    bandwidth_hz: float = Field(1e6, ge=1, le=1e12)
    power_dbm_per_hz: float = Field(-50.0, ge=-300, le=100)
    noise_figure_db: float = Field(5.0, ge=0, le=100)
    max_power_dbm: float = Field(23.0, ge=-100, le=NO_POWER_CAP_DBM)  # a handset of power class 3
    p0_dbm: float | None = Field(None, ge=-202, le=24)  # in each 180 kHz; turns fractional power control on
    path_loss_compensation: float = Field(0.8, ge=0, le=1)  # its alpha
    request_period_s: float = Field(0.0, ge=0, le=10)  # between a device's chances to ask for a grant
    grant_delay_s: float = Field(0.0, ge=0, le=10)  # from asking to sending

    @property
    def controls_power(self) -> bool:
        """Whether a device may send at another density than `power_dbm_per_hz`."""
        return self.p0_dbm is not None or self.power_dbm_per_hz + 10 * log10(self.bandwidth_hz) > self.max_power_dbm


class Downlink(LinkSettings):
    bandwidth_hz: float = Field(2e6, ge=1, le=1e12)
    power_dbm_per_hz: float = Field(-29.0, ge=-300, le=100)
    noise_figure_db: float = Field(9.0, ge=0, le=100)
    framing_bytes: float = Field(0.0, ge=0, le=1e6)  # around each streamed token, or once around a whole reply


class RadioSettings(FollowingSection):
    FOLLOWING = ("interference",)

    model: Literal["none", "fading", "trace"] = "fading"
    access: Literal["dedicated", "shared"] = "dedicated"
    scheduler: Literal["equal", "proportional-fair", "deadline"] = "equal"
    environment: Literal["umi", "uma", "rma", "inh"] = "umi"
    carrier_hz: float = Field(3.5e9, ge=0.5e9, le=100e9)
    sectors: Literal[1, 3] = 1
    antenna_elements: Count = Field(1, le=64)  # in a column
    downtilt_deg: float = Field(12.0, ge=-30, le=90)  # to which the column is steered
    interference: Literal["constant", "load"] = "constant"
    radius_m: float = Field(250.0, ge=0.01, le=100_000)
    users: Count = Field(100, le=MAX_USERS)
    speed_m_per_s: float = Field(1.4, ge=0, le=MAX_SPEED_M_PER_S)
    doppler_hz: float | None = Field(None, ge=0, le=1e6)
    csi_delay_s: float = Field(0.004, ge=0, le=1)
    csi_margin_db: float = Field(3.0, ge=0, le=100)
    handover_s: float = Field(0.05, ge=0, le=0.15)
    handover_margin_db: float = Field(3.0, ge=0, le=100)
    handover_wait_s: float = Field(0.32, ge=0, le=10)  # for which another cell must lead by the margin
    max_transfers: Count = Field(64, le=1024)
    access_delay_s: float = Field(0.008, ge=0, le=LONGEST_TRANSFER_S)
    timeout_s: float = Field(10.0, ge=0.001, le=LONGEST_TRANSFER_S)
    uplink: Uplink = Field(default_factory=Uplink)
    downlink: Downlink = Field(default_factory=Downlink)

    def link(self, direction: Direction) -> LinkSettings:
        return self.uplink if direction == "uplink" else self.downlink

    @property
    def real_cells(self) -> bool:
        return self.access == "shared" and self.model == "fading"

    @model_validator(mode="after")
    def _has_traces(self) -> Self:
        if self.model == "trace" and self.uplink.trace is None and self.downlink.trace is None:
            raise ValueError('model = "trace" needs a file; set radio.uplink.trace and radio.downlink.trace')
        return self

    @model_validator(mode="after")
    def _fits_a_frame(self) -> Self:
        up, down = self.uplink.stated("time_share"), self.downlink.stated("time_share")
        for direction in DIRECTIONS if self.real_cells and not (up or down) else ():
            self.link(direction).follow("time_share", DDDSU[direction])
        # Both at 1 is a band for each direction, as when neither is given.
        if up and down and up + down > 1 + 1e-9 and (up, down) != (1, 1):
            raise ValueError(
                f"uplink.time_share ({up:g}) and downlink.time_share ({down:g}) sum to more than the whole frame; "
                "lower one, or set both to 1 for a band in each direction"
            )
        return self
