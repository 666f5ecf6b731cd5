"""The scenario's `radio` table."""

from math import log10
from typing import Literal, Self

from pydantic import Field, model_validator

from simulator.scenario.limits import MAX_SPEED_M_PER_S, MAX_USERS
from simulator.scenario.mapping import ColumnName, TimedTableKeys
from simulator.scenario.tracks import TrackSettings
from simulator.validation import Count, FollowingSection, Section

Direction = Literal["uplink", "downlink"]
DIRECTIONS: tuple[Direction, Direction] = ("uplink", "downlink")
Penetration = Literal["none", "car", "indoor-low", "indoor-high"]
MAX_FLOOR = 7  # the model holds up to 22.5 m
LONGEST_TRANSFER_S = 3600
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
    """The width of the band."""
    power_dbm_per_hz: float = Field(ge=-300, le=100)
    """The power sent. It is a density, so a wider band also has more power."""
    noise_figure_db: float = Field(ge=0, le=100)
    """The receiver's noise figure."""
    interference_db: float = Field(0.0, ge=0, le=200)
    """A constant rise in the noise."""
    bytes_per_token: float = Field(4.0, ge=0, le=1e6)
    """The size of a token."""
    background_load: float = Field(0.0, ge=0, lt=1)
    """The share of the time that other traffic takes."""
    trace: str | None = None
    """A measured channel, for `radio.model = "trace"`. If only one direction has a file, both replay it."""
    columns: ChannelColumns | None = None
    """Which of that file's columns holds each of ours."""
    rate_unit: RateUnit | None = None
    """The unit of the file's rates, if it does not show."""
    time_share: float | None = Field(None, ge=0.001, le=1)
    """This direction's part of a TDD frame. Set both to 1 for a band each way. That is the default, except in shared
    fading cells, which have DDDSU: 0.229 up and 0.743 down."""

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
    max_power_dbm: float = Field(23.0, ge=-100, le=NO_POWER_CAP_DBM)
    """A cap on a device's total power. The default is a handset of power class 3, and 100 is no cap."""
    p0_dbm: float | None = Field(None, ge=-202, le=24)
    """P0 of fractional power control, in each 180 kHz. It takes the place of `power_dbm_per_hz`."""
    path_loss_compensation: float = Field(0.8, ge=0, le=1)
    """The alpha of that power control."""
    request_period_s: float = Field(0.0, ge=0, le=10)
    """The time between a device's chances to ask for a grant."""
    grant_delay_s: float = Field(0.0, ge=0, le=10)
    """The time from asking to sending. With these two, lower `access_delay_s`, which holds a typical wait."""

    @property
    def controls_power(self) -> bool:
        """Whether a device may send at another density than `power_dbm_per_hz`."""
        return self.p0_dbm is not None or self.power_dbm_per_hz + 10 * log10(self.bandwidth_hz) > self.max_power_dbm


class Downlink(LinkSettings):
    bandwidth_hz: float = Field(2e6, ge=1, le=1e12)
    power_dbm_per_hz: float = Field(-29.0, ge=-300, le=100)
    noise_figure_db: float = Field(9.0, ge=0, le=100)
    framing_bytes: float = Field(0.0, ge=0, le=1e6)
    """Overhead round each streamed token, or once round a static batch's whole answer."""


class RadioSettings(FollowingSection):
    FOLLOWING = ("interference",)

    model: Literal["none", "fading", "trace"] = "fading"
    """`fading` after 3GPP, `trace` for measured channels, or `none` for a radio that takes no time."""
    access: Literal["dedicated", "shared"] = "dedicated"
    """Whether each user has the bands to itself (`dedicated`), or a cell's users divide them (`shared`)."""
    scheduler: Literal["equal", "proportional-fair", "deadline", "policy"] = "equal"
    """How a shared cell divides its time. `policy` follows the band shares or weights that the policy gives."""
    environment: Literal["umi", "uma", "rma", "inh"] = "umi"
    """3GPP's urban micro (`umi`), urban macro (`uma`), rural macro (`rma`) or indoor office (`inh`)."""
    carrier_hz: float = Field(3.5e9, ge=0.5e9, le=100e9)
    """The carrier frequency."""
    sectors: Literal[1, 3] = 1
    """Cells on each mast, `1` or `3`."""
    antenna_elements: Count = Field(1, le=64)
    """The elements in the column of a mast's antenna."""
    downtilt_deg: float = Field(12.0, ge=-30, le=90)
    """How far below the horizon it is steered. Tilt less for masts over 500 m apart in `uma`, or 200 m in `umi`."""
    interference: Literal["constant", "load"] = "constant"
    """`constant`, or from other cells by their `load`, which is the default for several shared fading cells."""
    radius_m: float = Field(250.0, ge=0.01, le=100_000)
    """How far from a mast its users go."""
    users: Count = Field(100, le=MAX_USERS)
    """Requests are spread over this many users, unless a trace names its own."""
    speed_m_per_s: float = Field(1.4, ge=0, le=MAX_SPEED_M_PER_S)
    """How fast users move."""
    tracks: TrackSettings | None = None
    """A table of users' own ways, such as SUMO's or a GPS log. Requests that name no user come from those in it."""
    doppler_hz: float | None = Field(None, ge=0, le=1e6)
    """The pace of fast fading. By default it follows from the speed and the carrier."""
    csi_delay_s: float = Field(0.004, ge=0, le=1)
    """The age of the SNR from which a slot's rate is chosen."""
    csi_margin_db: float = Field(3.0, ge=0, le=100)
    """How far the SNR may have fallen since then without losing the slot."""
    handover_s: float = Field(0.05, ge=0, le=0.15)
    """How long a handover stops the link."""
    handover_margin_db: float = Field(3.0, ge=0, le=100)
    """The lead that another cell needs to take a user over."""
    handover_wait_s: float = Field(0.32, ge=0, le=10)
    """How long it must keep that lead, over at most 50 m."""
    max_transfers: Count = Field(64, le=1024)
    """How many transfers a shared cell serves at once, each way. Others wait in order."""
    access_delay_s: float = Field(0.008, ge=0, le=LONGEST_TRANSFER_S)
    """A delay before each transfer and streamed token. The default is half the median 5G round trip in the CICV5G
    data."""
    timeout_s: float = Field(10.0, ge=0.001, le=LONGEST_TRANSFER_S)
    """A transfer fails if it makes no progress for this long, or lasts an hour."""
    uplink: Uplink = Field(default_factory=Uplink)
    downlink: Downlink = Field(default_factory=Downlink)

    def link(self, direction: Direction) -> LinkSettings:
        return self.uplink if direction == "uplink" else self.downlink

    @property
    def policies_set_band(self) -> bool:
        return self.scheduler == "policy" and self.access == "shared" and self.model != "none"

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
