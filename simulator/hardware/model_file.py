"""A model's .toml file: the sizes of a dense decoder, or a `[config]` table with the keys of a config.json."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from simulator.hardware.huggingface.reader import from_keys
from simulator.hardware.model import Block, Model, attention
from simulator.validation import Count, Section, validate

_Size = Annotated[Count, Field(le=10**8)]


class _Labels(Section):
    version: Literal[1] = 1
    name: str
    hub: str = ""  # its name on Hugging Face
    source: str = ""
    draft: str | None = None  # the small model of its family


class _Configured(_Labels):
    config: dict[str, Any]


class _Dense(_Labels):
    """A decoder whose layers are all alike: attention over the whole context, then one feed-forward block."""

    layers: _Size
    hidden: _Size
    heads: _Size
    kv_heads: _Size
    head_size: _Size
    ffn: _Size
    gated: bool = True  # the feed-forward block has three matrices, and not two
    vocabulary: _Size
    tied_embeddings: bool = False
    context_tokens: _Size


def read_model_file(data: dict[str, Any], where: str) -> Model:
    if "config" in data:
        labelled = validate(_Configured, data, where)
        return replace(from_keys(labelled.config, where), name=labelled.name, draft=labelled.draft)
    file = validate(_Dense, data, where)
    blocks = (
        attention(file.layers, file.hidden, file.heads, file.kv_heads, file.head_size, file.head_size),
        Block("feed-forward", file.layers, (3 if file.gated else 2) * file.hidden * file.ffn),
    )
    head = file.vocabulary * file.hidden
    sizes = file.hidden, file.heads, file.vocabulary, file.context_tokens
    return Model(file.name, *sizes, blocks, head, 0 if file.tied_embeddings else head, draft=file.draft)
