"""The shape of a decoder: its blocks, and the weights and KV that follow from them."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Kind = Literal["attention", "recurrent", "feed-forward", "experts", "shared experts", "other"]
_SUBLAYERS = ("attention", "recurrent", "feed-forward", "experts")
_Q8_0 = 8.5  # bits, with its scale


class Precision(NamedTuple):
    bits: float = 16  # of a weight
    scale_bits: float = 0  # its share of its group's scale
    activation_bits: float = 16

    @property
    def stored_bits(self) -> float:
        return self.bits + self.scale_bits


@dataclass(frozen=True)
class Block:
    """A part that `count` layers each have. The figures are for one layer."""

    kind: Kind
    count: int
    parameters: int
    used: float = 1  # the share of them that one token uses, which is below 1 only for experts
    picks: int = 0  # the experts that a token is sent to
    kv_values: int = 0  # cached for each token
    kv_heads: int = 1  # the parts into which cards can split that cache
    pair_flops: int = 0  # for each pair of a token and one that it attends to
    latent: bool = False  # its cache is compressed
    window: int | None = None  # the most tokens that it attends to
    sparse: bool = False  # it picks those from the whole context, and so must keep it all
    borrows: bool = False  # it reads an earlier layer's cache, and keeps none
    state_bytes: int = 0  # held for each sequence, whatever its length
    precision: Precision = Precision()  # noqa: RUF009

    @property
    def weight_bytes(self) -> float:
        return self.count * self.parameters * self.precision.stored_bits / 8

    def kv_bytes(self, bits: float, gpus: int = 1) -> float:
        """Of one token, on all cards together. Where there are more cards than KV heads, each card copies a head."""
        return self.count * self.kv_values * bits / 8 * -(-self.kv_heads // gpus) * gpus / self.kv_heads


def attention(count: int, hidden: int, heads: int, kv_heads: int, key_size: int, value_size: int) -> Block:
    both = key_size + value_size
    parameters = hidden * both * (heads + kv_heads)
    return Block(
        "attention", count, parameters, kv_values=kv_heads * both, kv_heads=kv_heads, pair_flops=2 * heads * both
    )


@dataclass(frozen=True)
class Model:
    """Biases, learned positions and norms within a block are left out."""

    name: str
    hidden: int
    heads: int
    vocabulary: int
    context_tokens: int
    blocks: tuple[Block, ...]
    head_parameters: int  # of the output head, which every pass reads
    embedding_parameters: int  # the tables that are only looked up in: 0 if they are the head's or another model's
    shares_head: bool = False  # the head is its target's, and takes no memory of its own
    feeds_on_target: bool = False  # an EAGLE head or an MTP layer, which drafts from its target's hidden states
    block_drafts: int = 0  # the most tokens that it drafts in one pass, if it makes them all at once
    mtp_layers: int = 0  # of multi-token prediction, which are not among its blocks
    weight_bits: float = 16  # the precision that its file states; the blocks have the details
    head_bits: float = 16  # quantisation usually leaves the head and the embeddings alone
    embedding_bits: float = 16
    kv_bits: float = 16
    draft: str | None = None  # the small model of its family
    notes: tuple[str, ...] = ()  # on what its file left unsaid

    def count(self, *kinds: str) -> int:
        return sum(block.count for block in self.blocks if block.kind in kinds)

    @property
    def layers(self) -> int:
        """Pairs of blocks, such as attention and the feed-forward block after it."""
        return (self.count(*_SUBLAYERS) + 1) // 2

    @property
    def parameters(self) -> int:
        return self._outside_blocks + sum(block.count * block.parameters for block in self.blocks)

    @property
    def layer_parameters(self) -> int:
        """Those of its blocks that one token is multiplied by."""
        return round(sum(block.count * block.parameters * block.used for block in self.blocks))

    @property
    def active_parameters(self) -> int:
        """All but the experts that a token does not use."""
        return self._outside_blocks + self.layer_parameters

    @property
    def state_bytes(self) -> int:
        """Of one sequence's recurrent layers."""
        return sum(block.count * block.state_bytes for block in self.blocks)

    def at(self, bits: float | None) -> "Model":
        """With every block's weights at that precision. The file's own precision keeps the file's details."""
        if bits is None or bits == self.weight_bits:
            return self
        blocks = tuple(replace(block, precision=Precision(bits, 0, bits)) for block in self.blocks)
        return replace(self, blocks=blocks, weight_bits=bits, head_bits=max(bits, 16), embedding_bits=max(bits, 16))

    def as_gguf(self) -> "Model":
        """llama.cpp's files leave nothing at 16 bits in a quantised model. What others would is taken to be Q8_0."""
        if self.weight_bits >= 16:
            return self
        blocks = (
            replace(each, precision=Precision(_Q8_0)) if each.precision.bits >= 16 else each for each in self.blocks
        )
        return replace(self, blocks=tuple(blocks), head_bits=_Q8_0, embedding_bits=_Q8_0)

    def weight_bytes(self, bits: float | None = None) -> float:
        model = self.at(bits)
        head = 0 if self.shares_head else self.head_parameters
        rest_bits = head * model.head_bits + (self._outside_blocks - head) * model.embedding_bits
        return sum(block.weight_bytes for block in model.blocks) + rest_bits / 8

    def read_bytes(self, bits: float | None = None) -> float:
        """The weights that a pass of one token reads."""
        model = self.at(bits)
        blocks_bytes = sum(block.weight_bytes * block.used for block in model.blocks)
        return blocks_bytes + self.head_parameters * model.head_bits / 8

    def kv_bytes(self, bits: float, gpus: int = 1) -> float:
        """The keys and values cached for each token, until a window fills."""
        return sum(block.kv_bytes(bits, gpus) for block in self.blocks if not block.borrows)

    def kv_windows(self, bits: float, gpus: int = 1) -> tuple[tuple[int, float], ...]:
        """Each window's tokens, and the part of `kv_bytes` that is kept only within it."""
        capped = (block for block in self.blocks if not (block.sparse or block.borrows))
        return tuple((block.window, block.kv_bytes(bits, gpus)) for block in capped if block.window)

    def sequence_bytes(self, tokens: int, bits: float = 16) -> float:
        """All that is cached for one sequence of that length."""
        dropped = sum(max(tokens - window, 0) * kv_bytes for window, kv_bytes in self.kv_windows(bits))
        return self.state_bytes + tokens * self.kv_bytes(bits) - dropped

    def mtp_layer(self) -> "Model":
        """Its multi-token prediction layer as a draft: a projection of two inputs, and then one more of its layers."""
        whole = [block for block in self.blocks if block.kind == "attention" and not block.window]
        mixer = (whole or [block for block in self.blocks if block.kind in ("attention", "recurrent")])[-1]
        wanted = ("experts", "shared experts") if self.count("experts") else ("feed-forward",)
        rest = {block.kind: block for block in self.blocks if block.kind in wanted}.values()
        blocks = Block("other", 1, 2 * self.hidden**2), *(replace(block, count=1) for block in (mixer, *rest))
        shared = {"shares_head": True, "feeds_on_target": True}
        return replace(self, name="its MTP layer", blocks=blocks, embedding_parameters=0, notes=(), **shared)  # type: ignore[arg-type]

    @property
    def _outside_blocks(self) -> int:
        norms = (2 * self.layers + 1) * self.hidden
        return norms + self.embedding_parameters + (0 if self.shares_head else self.head_parameters)
