"""The scenario's `server` table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from simulator.hardware.engines import ENGINES, EngineName
from simulator.hardware.paper import PaperModel
from simulator.hardware.sharing import Sharing
from simulator.scenario.limits import MAX_CANDIDATES, MAX_DRAFT_TOKENS, MAX_SECONDS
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
    gpus: Count = Field(1, le=_MOST_GPUS)  # in tensor parallel
    engine: EngineName = "vllm"
    model: ModelChoice = "llama-3.1-8b"
    draft: ModelChoice | None = None  # by default the small model of the target's family; or none, mtp or ngram
    memory_bytes: Count | None = None
    kv_tokens: Count | None = None
    max_model_len: Count | None = None  # by default the model's context, or as much of it as fits
    block_tokens: Count | None = Field(None, le=2**20)  # of KV; by default the GPU file's or the engine's
    weight_bits: float = Field(16.0, ge=1, le=32)
    kv_bits: float = Field(16.0, ge=1, le=32)
    slowdown: float = Field(1.0, ge=1e-6, le=1e4)

    draft_tokens: Count = Field(3, le=MAX_DRAFT_TOKENS)
    draft_load_s: float = Field(0.25, ge=0, le=MAX_SECONDS)
    epoch_s: float = Field(0.05, ge=1e-6, le=MAX_SECONDS)
    decision_delay_s: float = Field(0.0, ge=0, le=MAX_SECONDS)
    deadline_margin: float = Field(0.05, ge=0, lt=1)
    max_candidates: Count = Field(64, le=MAX_CANDIDATES)
    on_deadline: Literal["abort", "finish"] = "abort"
    skip_passes: bool = True

    max_batch_s: Positive | None = None
    sharing: Sharing = "partitioned"

    max_batch_tokens: Count = 2048
    max_sequences: Count = 256
    max_waiting: Whole | None = Field(None, ge=0)
    prefix_cache: bool = True

    @model_validator(mode="after")
    def _follows_its_engine(self) -> Self:
        return self.follow("prefix_cache", ENGINES[self.engine].prefix_cache)
