"""The scenario's `workload` and `prediction` tables."""

import re
import unicodedata
import zlib
from datetime import date, time
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from simulator.scenario.drafting import DeviceChoice
from simulator.scenario.limits import (
    MAX_ATTACHMENT_BYTES,
    MAX_CLASSES,
    MAX_DRAFT_TOKENS,
    MAX_RATE_PER_S,
    MAX_RATE_POINTS,
    MAX_REQUESTS,
    MAX_RETRIES,
    MAX_SECONDS,
    MAX_SPEED,
    MAX_TOKENS,
    MAX_TRACE_FILES,
    MAX_TURNS,
    MAX_USERS,
)
from simulator.scenario.mapping import ColumnName, TimedTableKeys
from simulator.scenario.quantity import Quantity, within
from simulator.scenario.radio import MAX_FLOOR, Penetration
from simulator.tables.mapping import TimeUnit
from simulator.validation import Count, FollowingSection, NonNegative, Positive, Section, Whole

_Point = Annotated[list[NonNegative], Field(min_length=2, max_length=2)]
_Points = Annotated[list[_Point], Field(min_length=1, max_length=MAX_RATE_POINTS)]
_Rate = Annotated[float, Field(gt=0, le=MAX_RATE_PER_S)]
_Seconds = Annotated[Quantity, within(0, MAX_SECONDS)]
_Path = Annotated[str, Field(min_length=1)]
_Chance = Annotated[float, Field(ge=0, le=1)]
_Tokens = Annotated[Quantity, within(1, MAX_TOKENS)]
_Models = Annotated[
    Annotated[_Path, Tag("(one)")] | Annotated[list[_Path], Field(min_length=1, max_length=100), Tag("(several)")],
    Discriminator(lambda models: "(several)" if isinstance(models, list) else "(one)"),
]


def _rate_kind(value: Any) -> str:
    return "(points)" if isinstance(value, list) else "(number)"


class Arrivals(Section):
    rate_per_s: Annotated[
        Annotated[_Rate, Tag("(number)")] | Annotated[_Points, Tag("(points)")],
        Discriminator(_rate_kind),
    ] = 1.0
    """The mean rate: a number, or `[time, rate]` points joined by lines. Two points at one time make a step."""
    duration_s: float = Field(60.0, gt=0, le=MAX_SECONDS)
    """How long requests arrive. The run goes on until each has ended."""
    gap_cv: float = Field(1.0, ge=0, le=100)
    """The coefficient of variation of the gaps: 0 is regular, 1 is Poisson, and more is bursty."""

    @model_validator(mode="after")
    def _usable_points(self) -> Self:
        points = self.rate_per_s if isinstance(self.rate_per_s, list) else []
        if any(a[0] > b[0] for a, b in pairwise(points)):
            raise ValueError("the [time, rate] points of rate_per_s should be in order of time")
        if any(rate > MAX_RATE_PER_S for _, rate in points):
            raise ValueError(f"a point of rate_per_s is past the limit of {MAX_RATE_PER_S:,.0f} a second; lower it")
        return self


class Clients(Section):
    """A closed loop: each client sends again `think_s` after its last answer."""

    count: Count = Field(le=MAX_USERS)
    """How many clients there are. They take the place of the arrivals."""
    think_s: _Seconds = 0.0
    """The time from the end of one session to the next (a quantity)."""
    duration_s: float | None = Field(None, ge=1e-6, le=MAX_SECONDS)
    """They stop sending after this long."""
    requests: Count | None = Field(None, le=MAX_REQUESTS)
    """They stop after this many tasks in all."""


class TraceColumns(Section):
    """Which of a log's columns holds each of ours. An empty name says that none does."""

    arrival_s: ColumnName = None
    completion_s: ColumnName = None
    input_tokens: ColumnName = None
    output_tokens: ColumnName = None
    deadline_s: ColumnName = None
    acceptance: ColumnName = None
    attachment_bytes: ColumnName = None
    images: ColumnName = None
    cached_tokens: ColumnName = None
    request_class: ColumnName = Field(None, alias="class")
    user: ColumnName = None
    measured_ttft_s: ColumnName = None
    measured_latency_s: ColumnName = None
    session: ColumnName = None
    think_s: ColumnName = None
    history_tokens: ColumnName = None
    hash_ids: ColumnName = None
    model: ColumnName = None
    replica: ColumnName = None
    max_concurrency: ColumnName = None

    @model_validator(mode="after")
    def _one_time(self) -> Self:
        if self.arrival_s and self.completion_s:
            raise ValueError("arrival_s and completion_s both give the time; keep one")
        return self


def _conditions(where: dict[str, Any], above: str = "") -> dict[str, Any]:
    """By column. TOML makes tables of a dotted name such as `metadata.team`."""
    flat: dict[str, Any] = {}
    for name, wanted in where.items():
        values = wanted if isinstance(wanted, list) else [wanted]
        if isinstance(wanted, dict):
            flat |= _conditions(wanted, f"{above}{name}.")
        elif values and all(isinstance(value, str | int | float) for value in values):
            flat[above + name] = wanted
        else:
            raise ValueError(f"{above}{name} should be text, a number, true or false, or a list of those")
    return flat


def _as_text(moment: Any) -> Any:
    """TOML has types of its own for a date or a time with no quotes."""
    return moment.isoformat() if isinstance(moment, date | time) else moment


class TraceSettings(TimedTableKeys):
    path: Annotated[
        Annotated[_Path, Tag("(one)")]
        | Annotated[list[_Path], Field(min_length=1, max_length=MAX_TRACE_FILES), Tag("(several)")],
        Discriminator(lambda path: "(several)" if isinstance(path, list) else "(one)"),
    ]
    """A file, the name of a bundled or fetched trace, or a list of those to merge. It replaces the arrivals."""
    speed: float | None = Field(None, ge=1 / MAX_SPEED, le=MAX_SPEED)
    """The playback factor: 2 halves every gap."""
    rate_per_s: _Rate | None = None
    """In place of `speed`, scales the gaps to give this mean rate."""
    start_s: float = Field(0.0, ge=0, le=MAX_SECONDS)
    """Where the window opens, in the file's own time. That becomes second 0 of the run."""
    start: Annotated[str, BeforeValidator(_as_text)] | None = None
    """In place of `start_s`, a date and time, or a time on the trace's first day."""
    duration_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    """The window's length, in the file's own time. The window is taken before the pace is set."""
    max_requests: Count | None = Field(None, le=MAX_REQUESTS)
    """Keeps only this many of the window's earliest requests."""
    columns: TraceColumns | None = None
    """Which of the file's columns holds each of ours, where its format does not say."""
    duration_unit: TimeUnit | None = None
    """Like `time_unit`, for the deadlines and latencies in `columns`."""
    image_bytes: Whole = Field(200_000, ge=0, le=MAX_ATTACHMENT_BYTES)
    """The size of each image that the trace counts (assumed)."""
    where: Annotated[dict[str, Any], AfterValidator(lambda where: _conditions(where))] | None = None
    """Keeps only the rows whose columns have these values, as in `where.model = "llama"`."""
    prompts: Literal["whole", "added"] | None = None
    """Whether a later turn's input tokens are its `whole` prompt, or only what it `added`. By default the format's."""
    block_tokens: Count | None = Field(None, le=MAX_TOKENS)
    """The tokens that each of `hash_ids` stands for. By default the format's."""
    models: dict[str, _Models] | None = None
    """From the names in a log's `model` column to ours, or to a list of them in order of preference."""

    @model_validator(mode="after")
    def _one_pace_and_start(self) -> Self:
        if self.speed is not None and self.rate_per_s is not None:
            raise ValueError("speed and rate_per_s both set the pace; keep one")
        if self.start is not None and self.start_s:
            raise ValueError("start and start_s both say where the window opens; keep one")
        return self

    @property
    def paths(self) -> list[str]:
        return self.path if isinstance(self.path, list) else [self.path]

    @property
    def source(self) -> str:
        """Its file or files, for a message."""
        return self.paths[0] + f" and {len(self.paths) - 1:,} more" * (len(self.paths) > 1)


def user_number(name: str) -> int:
    """A user's place and channel follow from this number, so it depends on the name alone, and not on who else came."""
    if (match := re.fullmatch(r"(0|[1-9]\d{0,8})(\.0*)?", name)) and int(match[1]) < MAX_USERS:
        return int(match[1])
    return MAX_USERS + zlib.crc32(name.encode(errors="backslashreplace"))


def label_key(name: str) -> str:
    """A class's name without what people vary in typing it."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _tidy_name(name: str) -> str:
    if not name.strip():
        raise ValueError("is empty; give the class a name")
    return unicodedata.normalize("NFC", name.strip())


class RequestClass(FollowingSection):
    FOLLOWING = ("acceptance",)  # the kind of draft

    name: Annotated[str, AfterValidator(_tidy_name)] = "default"
    """What results, traces and `--set` call the class."""
    weight: float = Field(1.0, ge=0, le=1e12)
    """Its share of the requests, against the other weights. With 0, only a trace or a surge gives it any."""
    model: _Models | None = None
    """The model that must serve it, or a list in order of preference. By default any will do."""
    input_tokens: _Tokens = Field({"dist": "uniform", "low": 1.0, "high": 300.0}, validate_default=True)
    """The prompt's length (a quantity)."""
    output_tokens: _Tokens = Field({"dist": "uniform", "low": 1.0, "high": 100.0}, validate_default=True)
    """The answer's length (a quantity)."""
    acceptance: Annotated[Quantity, within(0, 1)] = 0.7
    """The chance that a draft token is accepted (a quantity). By default typical of the kind of draft."""
    attachment_bytes: Annotated[Quantity, within(0, MAX_ATTACHMENT_BYTES)] = 0.0
    """Uploaded with the prompt, and adds no tokens (a quantity)."""
    distance_m: Annotated[Quantity, within(0, 100_000)] | None = None
    """Holds its users this far from the mast (a quantity). By default they roam."""
    deadline_s: _Seconds | None = None
    """The time allowed from arrival to the last token (a quantity)."""
    deadline_per_token_s: _Seconds | None = None
    """Added to the deadline for each output token (a quantity)."""
    ttft_limit_s: Positive | None = None
    """The longest time to the first token."""
    tpot_limit_s: Positive | None = None
    """The longest mean time for each later token."""
    itl_limit_s: Positive | None = None
    """The longest gap between any two tokens, at the device."""
    acceptance_by_position: list[_Chance] | None = Field(None, min_length=1, max_length=MAX_DRAFT_TOKENS)
    """In place of `acceptance`, a chance for each position in the draft. The last repeats."""
    device: DeviceChoice | None = None
    """A device that can draft: a name, or a table of its speeds."""
    turns: Annotated[Quantity, within(1, MAX_TURNS)] = 1.0
    """The turns in a session (a quantity)."""
    think_s: _Seconds = 0.0
    """The time from an answer to the next turn (a quantity)."""
    shared_prefix_tokens: Whole = Field(0, ge=0, le=MAX_TOKENS)
    """How much of the first prompt is the same for the whole class, such as a system prompt."""
    timeout_s: float | None = Field(None, ge=1e-6, le=MAX_SECONDS)
    """The client gives up if the whole answer has not come this long after sending."""
    cancels: bool = True
    """Whether it then tells the server. If not, the request goes on using the GPU."""
    retries: Whole = Field(0, ge=0, le=MAX_RETRIES)
    """Further attempts after a timeout, a refusal or a failure."""
    retry_backoff_s: float = Field(0.5, ge=0, le=MAX_SECONDS)
    """The wait before the first retry. It doubles each time, up to 8 s."""
    penetration: Penetration = "none"
    """What stands round its users: `none`, a `car`, or `indoor-low` or `indoor-high` walls."""
    floor: Annotated[Quantity, within(0, MAX_FLOOR)] = 0.0
    """Their floor in `umi` and `uma`, from 0 to 7, at 3 m a floor (a quantity)."""

    @property
    def limits_streaming(self) -> bool:
        return bool(self.ttft_limit_s or self.tpot_limit_s or self.itl_limit_s)


class Workload(Section):
    arrivals: Arrivals = Field(default_factory=Arrivals)
    clients: Clients | None = None
    trace: TraceSettings | None = None
    classes: list[RequestClass] = Field([{}], validate_default=True, min_length=1, max_length=MAX_CLASSES)

    @model_validator(mode="after")
    def _usable_classes(self) -> Self:
        names = [label_key(group.name) for group in self.classes]
        for group, name in zip(self.classes, names, strict=True):
            if names.count(name) > 1:
                raise ValueError(f"two classes are named '{group.name}'; give each its own name")
        if self.clients and not (self.clients.duration_s or self.clients.requests or self.trace):
            raise ValueError("the clients would never stop; give clients.duration_s or clients.requests")
        if not any(group.weight for group in self.classes):
            raise ValueError("every class has weight 0; give one a weight")
        return self


class Prediction(FollowingSection):
    FOLLOWING = "source", "always"

    source: Literal["truth", "history"] = "history"
    """Where policies get output lengths and acceptance: learned from `history`, or the `truth`. By default `history`,
    unless an error below is given."""
    always: bool = False
    """Makes predictions even if no policy or router reads them. By default true if `source` is stated."""
    output_cv: float = Field(0.0, ge=0, le=100)
    """Multiplies each true length by a lognormal error, with mean 1 and this coefficient of variation."""
    acceptance_cv: float = Field(0.0, ge=0, le=100)
    """The same for acceptance."""

    @model_validator(mode="after")
    def _one_kind_of_error(self) -> Self:
        self.follow("always", self.stated("source") is not None)
        self.follow("source", "truth" if self.output_cv or self.acceptance_cv else "history")
        if self.source == "history" and (self.output_cv or self.acceptance_cv):
            raise ValueError(
                'output_cv and acceptance_cv add error to the truth, which source = "history" does not use; '
                "set them to 0"
            )
        return self
