"""Serving engines: their default limits, from their sources, and their speeds, fitted to measured runs."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

EngineName = Annotated[
    Literal["bare", "vllm", "sglang", "trtllm", "llama.cpp"],
    BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name),
]
FITTED = Path(__file__).with_name("fitted.toml")
_WORKSPACE_BYTES = 1.7e9  # assumed: what activations and buffers take on each card

# They plan each pass while the one before it runs: vLLM's `step_with_batch_queue`, SGLang's `event_loop_overlap` and
# TensorRT-LLM's overlap scheduler. So a request that comes during a pass misses the next one too.
PLAN_AHEAD = "vllm", "sglang", "trtllm"


@dataclass(frozen=True)
class Engine:
    """An engine's defaults."""

    memory_share: float  # of a card, for weights, KV and buffers
    block_tokens: int
    # From a card's GiB of memory: the token budget of a pass, and the most sequences.
    limits: tuple[tuple[float, int, int], ...]
    free_share: float = 1.0  # of what the weights and buffers leave, for KV
    small_cards: tuple[str, ...] = ()  # names that get the lowest limits, whatever their memory
    drafting_sequences: int | None = None  # the most sequences when it drafts, if that differs
    prefix_cache: bool = True
    mixes_prefill: bool = True  # prompts ride in the passes of the decoding batch. Otherwise they go first, alone.
    preempts: bool = True  # otherwise it admits only what it will never have to evict
    draft_mirrors: bool = False  # each batch that the target verifies is run through the draft model too

    def usable_bytes(self, memory_bytes: float) -> float:
        """A card's memory for weights and KV."""
        return max(memory_bytes * self.memory_share - _WORKSPACE_BYTES, 0)

    def limits_on(self, gpu: str, memory_bytes: float) -> tuple[int, int]:
        if any(name in gpu.lower() for name in self.small_cards):
            return self.limits[0][1:]
        return max(tier for tier in self.limits if tier[0] * 2**30 <= memory_bytes)[1:]


ENGINES: dict[str, Engine] = {
    "bare": Engine(0.9, 16, ((0, 2048, 256),), prefix_cache=False),
    # 0.36: config/cache.py and engine/arg_utils.py.
    "vllm": Engine(1.0, 64, ((0, 2048, 256), (70, 8192, 1024), (160, 16384, 1024)), small_cards=("a100", "dgx-spark")),
    # 1.0: arg_groups/ and managers/scheduler.py. It works out its share of memory and its sequences; 0.9 and 2,048
    # are assumed.
    "sglang": Engine(
        0.9,
        1,
        ((0, 2048, 2048), (20, 4096, 2048), (60, 8192, 2048), (160, 16384, 2048)),
        drafting_sequences=48,
        mixes_prefill=False,
    ),
    # trtllm-serve's documented budget and GUARANTEED_NO_EVICT. The other three figures vary by version, and are
    # assumed.
    "trtllm": Engine(1.0, 32, ((0, 8192, 2048),), free_share=0.9, preempts=False),
    # llama-server's n_batch and n_parallel. Its KV has a cell for each token. Drafts: common/speculative.cpp.
    "llama.cpp": Engine(1.0, 1, ((0, 2048, 4),), draft_mirrors=True),
}


@cache
def fitted() -> dict[str, dict[str, Any]]:
    """The constants that `python -m benchmarks.refit` writes: a table for all engines, and one for each."""
    return tomllib.loads(FITTED.read_text(encoding="utf-8"))


def constants(engine: str) -> dict[str, float]:
    return fitted()["all"] | fitted().get(engine, {})
