"""The scenario's `server` table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from simulator.hardware.engines import ENGINES, EngineName
from simulator.hardware.paper import PaperModel
from simulator.hardware.sharing import Sharing
from simulator.scenario.limits import MAX_CANDIDATES, MAX_DRAFT_TOKENS, MAX_REPLICAS, MAX_SECONDS
from simulator.validation import Count, FollowingSection, Positive, Whole

_MOST_GPUS = 128


def _model_kind(value: Any) -> str:
    return "(table)" if isinstance(value, dict | PaperModel) else "(name)"


ModelChoice = Annotated[
    Annotated[str, Tag("(name)")] | Annotated[PaperModel, Tag("(table)")], Discriminator(_model_kind)
]


class ServerSettings(FollowingSection):
    # The engine, the GPU's file or the model's.
    FOLLOWING = "weight_bits", "kv_bits", "max_batch_tokens", "max_sequences", "prefix_cache"

    gpu: str = "rtx-4090"
    """A catalogue name, or a GPU file."""
    gpus: Count = Field(1, le=_MOST_GPUS)
    """Cards in tensor parallel. It must divide the model's attention heads."""
    engine: EngineName = "vllm"
    """Whose speeds and default limits apply. `bare` has no engine's costs, for comparing with theory."""
    model: ModelChoice = "llama-3.1-8b"
    """A catalogue name, a `config.json`, a model file, or a table in the BALANCE paper's terms."""
    draft: ModelChoice | None = None
    """What drafts: a model as above, `mtp`, `ngram` or `none`. By default the small model of the target's family."""
    memory_bytes: Count | None = None
    """Each card's memory for weights and KV. By default what the engine would take."""
    memory_share: float | None = Field(None, gt=0, le=1)
    """The part of each card that the engine may take, as vLLM's `--gpu-memory-utilization`. By default its own."""
    kv_tokens: Count | None = None
    """The size of the KV cache, as vLLM logs it. By default what the weights leave."""
    max_model_len: Count | None = None
    """The longest prompt plus output. By default the model's context, or as much of it as fits."""
    block_tokens: Count | None = Field(None, le=2**20)
    """The tokens in a block of KV. By default the GPU file's or the engine's."""
    weight_bits: float = Field(16.0, ge=1, le=32)
    """The precision of the weights. By default the GPU file's or the model's own, or else 16."""
    kv_bits: float = Field(16.0, ge=1, le=32)
    """The precision of the KV cache, with the same default."""
    slowdown: float = Field(1.0, ge=1e-6, le=1e4)
    """A factor on the time of every pass."""

    replicas: Whole = Field(1, ge=0, le=MAX_REPLICAS)
    """How many equal servers stand there at the start."""
    max_replicas: Count | None = Field(None, le=MAX_REPLICAS)
    """The most that a controller may ask for. By default `replicas`."""
    boot_s: float = Field(120.0, ge=0, le=MAX_SECONDS)
    """From asking for a replica, or for another model, until it serves. It includes the weights' load (assumed)."""
    price_per_hour: float | None = Field(None, ge=0, le=1e12)
    """Of one card, in your own currency."""

    draft_tokens: Count = Field(3, le=MAX_DRAFT_TOKENS)
    """The draft depth, for policies that do not choose it."""
    draft_load_s: float = Field(0.25, ge=0, le=MAX_SECONDS)
    """The time to load the draft's weights (assumed)."""
    epoch_s: float = Field(0.05, ge=1e-6, le=MAX_SECONDS)
    """Decisions fall on multiples of this. The built-in continuous policies do not wait for one."""
    decision_delay_s: float = Field(0.0, ge=0, le=MAX_SECONDS)
    """The time from a decision to its effect."""
    deadline_margin: float = Field(0.05, ge=0, lt=1)
    """The share of the time left that a static plan keeps in reserve."""
    max_candidates: Count = Field(64, le=MAX_CANDIDATES)
    """How many waiting requests a policy sees, earliest deadline first."""
    on_deadline: Literal["abort", "finish"] = "abort"
    """Whether to `abort` a request at its deadline, or let it `finish` late as vLLM does."""
    skip_passes: bool = True
    """False steps through every pass, which gives the same results more slowly."""

    max_batch_s: Positive | None = None
    """A cap on the planned length of a static batch."""
    sharing: Sharing = "partitioned"
    """How two static batches share a card: `partitioned` as measured, `ideal` as in the paper, or `time-slice`."""

    max_batch_tokens: Count = Field(2048)
    """The token budget of a continuous pass. By default the engine's."""
    max_sequences: Count = Field(256)
    """The most requests in a continuous batch. By default the engine's."""
    admission: Literal["after-upload", "before-upload"] = "after-upload"
    """With `before-upload` a request announces itself, and uploads once a continuous policy has admitted it."""
    max_waiting: Whole | None = Field(None, ge=0)
    """A request is refused at once if the batch has no room and this many already wait."""
    prefix_cache: bool = True
    """Whether prompts that start alike share KV. By default as the engine does."""

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or max(self.replicas, 1)

    @model_validator(mode="after")
    def _within_max_replicas(self) -> Self:
        if self.replicas > self.most_replicas:
            raise ValueError(f"replicas is {self.replicas} but max_replicas is {self.max_replicas}; raise that")
        return self

    @model_validator(mode="after")
    def _follows_its_engine(self) -> Self:
        return self.follow("prefix_cache", ENGINES[self.engine].prefix_cache)
