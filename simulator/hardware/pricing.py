"""From the work that a model's shape implies, and the rates of a card, to the cost of a pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from simulator.hardware.cost import Matrices, PassCost, Window
from simulator.hardware.kernels import Arithmetic
from simulator.hardware.model import Block, Model, Precision
from simulator.validation import Section

_Rate = Annotated[float, Field(ge=0, le=1e-6)]
_MATCHED_TOKENS = 2048  # most prompt tokens are computed in passes of about this many
_EXPERT_LAUNCH = 0.55  # assumed, where their kernels are not known: what experts add to `layer_s`, as a share of it
_POPULAR = 0.2  # the share of experts that `popular_picks` speaks of


class Rates(Section):
    """The seconds that each kind of work takes on one GPU, whatever the model."""

    layer_s: float = Field(ge=0, le=1)  # starting one layer's kernels
    weight_byte_s: _Rate = Field(gt=0)
    flop_s: _Rate
    decode_flop_s: _Rate  # less than flop_s, because a few tokens are computed while the weights are read
    attention_flop_s: _Rate
    kv_byte_s: _Rate
    mixed_kv_byte_s: _Rate  # in a pass that also prefills

    def cost(self, model: Model, weight_bits: float | None, kv_bits: float) -> PassCost:
        """On one card, as a plain sum of terms."""
        return Pricing(self).cost(model.at(weight_bits), kv_bits)

    def overlapped(self, softness: float) -> "Rates":
        """Rates fitted as a sum, for use in a soft maximum. A pass of one token or of a full budget keeps its time."""
        read_s, arithmetic_s = self.weight_byte_s, self.flop_s * _MATCHED_TOKENS  # of one 16-bit weight, halved
        flop_s = ((read_s + arithmetic_s) ** softness - read_s**softness) ** (1 / softness) / _MATCHED_TOKENS
        return self.model_copy(update={"flop_s": flop_s})


def _weights(block: Block) -> int:
    return block.count * block.parameters * (block.kind != "experts")


class Kernel(NamedTuple):
    """How one kind of block differs from a dense one at 16 bits, which is what a card's `Rates` describe."""

    start_s: float = 0.0  # more, in each layer
    reading: float = 1.0  # a factor on the time for a byte
    arithmetic: float = 1.0  # and for a FLOP
    value_s: float = 0.0  # for each of a token's values that goes into or out of its matrices


@dataclass(frozen=True)
class Pricing:
    """A card's rates, and how the server uses its cards. The defaults are one card with no engine."""

    rates: Rates
    gpus: int = 1  # in tensor parallel
    all_reduce_s: float = 0.0  # among them, with nothing to send
    link_byte_s: float = 0.0
    softness: float = 1.0  # of the maximum of reading and arithmetic; 1 is their sum
    # By the arithmetic that the card has. Without them, all is multiplied at 16 bits.
    matrices: Mapping[Arithmetic, Kernel] = field(default_factory=dict)
    experts: Mapping[Arithmetic, Kernel] = field(default_factory=dict)
    scale_bits: float = 0.0  # read with each 4-bit weight, where its file does not say
    popular_picks: float = _POPULAR  # the share of routing's picks that go to the most popular fifth of the experts
    latent_s: float = 0.0  # more, in each layer of latent attention
    activation_s: float = 0.0  # for each value of a token's hidden state in each layer, on every card
    check_layer_s: float = 0.0  # more in each layer, in a pass that checks drafts
    pass_s: float = 0.0  # the host's
    sequence_s: float = 0.0

    def cost(self, model: Model, kv_bits: float) -> PassCost:
        rates, gpus = self.rates, self.gpus
        dense = self._matrices([block for block in model.blocks if block.kind != "experts"])
        head_flops = 2 * model.head_parameters / gpus
        dense = dense._replace(read_s=dense.read_s + head_flops * model.head_bits / 16 * rates.weight_byte_s)
        matrices = [dense]
        for block in model.blocks:
            if block.kind == "experts":
                read_s, token_s, _ = self._matrices([block])
                matrices += [
                    Matrices(read_s * share, token_s * share * used / block.used, used)
                    for share, used in self.routing(block)
                ]
        arithmetic_s = sum(each.token_s for each in matrices)

        # Each layer ends both of its halves with an all-reduce, a ring in which each card sends 2 (n - 1) / n of it.
        reductions = 2 * model.layers if gpus > 1 else 0
        sending_s = reductions * 2 * model.hidden * 2 * (gpus - 1) / gpus * self.link_byte_s
        launch_s = model.layers * rates.layer_s + self.pass_s + reductions * self.all_reduce_s
        launch_s += sum(
            each.count * (self._kernel(each).start_s + self.latent_s * each.latent) for each in model.blocks
        )
        state_s = model.state_bytes / gpus * rates.kv_byte_s
        sequence_s = self.sequence_s + 2 * state_s  # it is read and written
        logits_s = 0.0
        if self.softness == 1:
            sequence_s += (2 * model.layer_parameters / gpus + head_flops) * rates.decode_flop_s - arithmetic_s
            launch_s += matrices.pop(0).read_s
        else:
            logits_s = head_flops * rates.flop_s

        reads = sorted(self._attending(block, kv_bits) for block in model.blocks if block.kv_values)
        windows = tuple(read for read in reads if 0 < read.tokens < model.context_tokens)
        # Only whole contexts have been seen to read more slowly in a pass that also prefills.
        windowed_s = sum(window.context_s for window in windows)
        whole = (block for block in model.blocks if not (block.window and block.window < model.context_tokens))
        whole_bytes = sum(block.kv_bytes(kv_bits, gpus) for block in whole) / gpus
        return PassCost(
            fixed_s=launch_s + sum(each.unhidden_s(1.0, self.softness) for each in matrices),
            token_s=arithmetic_s + sending_s + self._moving_s(model),
            overlap_s=-sequence_s - logits_s,
            logits_s=logits_s and logits_s + state_s,  # each drafted token leaves a state, to go back to
            check_s=model.layers * self.check_layer_s,
            pair_s=sum(read.pair_s for read in reads),
            context_s=sum(read.context_s for read in reads),
            mixed_context_s=windowed_s + whole_bytes * rates.mixed_kv_byte_s,
            windows=windows,
            matrices=tuple(matrices),
            softness=self.softness,
            in_blocks=model.block_drafts > 0,
        )

    def routing(self, experts: Block) -> Iterator[tuple[float, float]]:
        """Groups of equally popular experts: each one's share of the weights, and the share of it that a token uses."""
        picks = min(self.popular_picks, _POPULAR / experts.used)
        if picks <= _POPULAR:
            yield 1.0, experts.used
        else:
            yield _POPULAR, min(experts.used * picks / _POPULAR, 1)
            yield 1 - _POPULAR, experts.used * (1 - picks) / (1 - _POPULAR)

    def _matrices(self, blocks: list[Block]) -> Matrices:
        read_bytes = flops = 0.0
        for block in blocks:
            (bits, scale_bits, _), kernel = block.precision, self._kernel(block)
            parameters = block.count * block.parameters / self.gpus
            read_bytes += parameters * (bits + (scale_bits or self.scale_bits * (bits == 4))) / 8 * kernel.reading
            flops += 2 * parameters * block.used * kernel.arithmetic
        return Matrices(read_bytes * self.rates.weight_byte_s, flops * self.rates.flop_s, blocks[0].used)

    def _moving_s(self, model: Model) -> float:
        """A token's values, as they pass through memory from one kernel to the next."""
        hidden = model.hidden
        # Kernels that narrow the activations are fused with the norms before them, and so have paid for those.
        wide = self._arithmetic(max(model.blocks, key=_weights).precision) in ("16", "widened")
        seconds = model.layers * hidden * self.activation_s * wide
        for block in model.blocks:
            if block.kind != "other":
                values = block.picks * hidden or 2 * hidden + block.parameters / hidden / self.gpus
                seconds += block.count * values * self._kernel(block).value_s
        return seconds

    def _kernel(self, block: Block) -> Kernel:
        experts = block.kind == "experts"
        if kernels := self.experts if experts else self.matrices:
            return kernels[self._arithmetic(block.precision)]
        return Kernel(_EXPERT_LAUNCH * self.rates.layer_s * experts)

    def _arithmetic(self, precision: Precision) -> Arithmetic:
        if precision.bits >= 16:
            return "16"
        narrow: dict[tuple[float, float], Arithmetic] = {(4, 4): "4", (4, 8): "mixed", (8, 8): "8"}
        wanted = narrow.get((precision.bits, precision.activation_bits), "widened")
        return wanted if wanted in self.matrices else "widened"

    def _attending(self, block: Block, kv_bits: float) -> Window:
        kv_bytes, rates = block.kv_bytes(kv_bits, self.gpus) / self.gpus, self.rates
        pair_s = block.count * block.pair_flops * rates.attention_flop_s / self.gpus
        return Window(block.window or 0, pair_s, kv_bytes * rates.kv_byte_s)
