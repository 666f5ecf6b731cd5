"""The price of work under a serving engine: a card's kernels, and what the engine adds to them.

An engine's constants, in fitted.toml:

- `layer_s`, `router_s`, `latent_s`: a layer's other kernels, and what routing and latent attention add to them.
- `activation_bytes`, `reducing_bytes`: moved by norms for each value of a token's hidden state, and for each byte of an
  all-reduce.
- `mixed_ratio`: how much more slowly contexts are read in a pass that also prefills.
- `sequence_s`, `request_s`: the host's time for each decoding sequence in a pass, and for a request before it queues.
- `check_layer_s`, `draft_pass_s`: more for each layer of a pass that checks drafts, and for each of a draft's passes.
- `narrow`, `arithmetic`, `expert_arithmetic`, `attention`: factors on its kernels' times, against vLLM's.
- `popular_picks`: the share of routing's picks that go to the most popular fifth of the experts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import hypot

from simulator.hardware.kernels import Achieved, Arithmetic, Kernels
from simulator.hardware.pricing import Kernel, Pricing, Rates

_CALLS = 2  # of a matrix's kernel, in each half of a layer
_SCALE_BITS = 0.5  # NVFP4 keeps a byte for every 16 weights
_TILE_TOKENS = 16  # the rows of one tensor-core product, however few tokens an expert is given


@dataclass(frozen=True)
class EngineOnCard:
    kernels: Kernels
    bandwidth: float  # the card's peak, in bytes a second
    peaks: Mapping[Arithmetic, float]  # in FLOP/s, of the arithmetic that the card has and the engine uses
    fit: Mapping[str, float]  # the engine's constants

    def from_kernels(self, pricing: Pricing, kv_bits: float) -> Pricing:
        """For a card that has no rates of its own."""
        fit, dense, attention = self.fit, self.kernels.matrices("16"), self.kernels.attention(kv_bits)
        kv_byte_s = fit["attention"] / (self.bandwidth * attention.bandwidth_share)
        flop_s = 1 / (self.peaks["16"] * dense.flops_share)
        rates = Rates.model_construct(
            layer_s=fit["layer_s"] + attention.start_s + 2 * _CALLS * dense.start_s,
            weight_byte_s=1 / (self.bandwidth * dense.bandwidth_share),
            flop_s=flop_s,
            decode_flop_s=flop_s,
            attention_flop_s=fit["attention"] / (self.peaks["16"] * attention.flops_share),
            kv_byte_s=kv_byte_s,
            mixed_kv_byte_s=kv_byte_s * (self.kernels.mixed_ratio or fit["mixed_ratio"]),
        )
        activation_s = fit["activation_bytes"] / self.bandwidth
        pricing = replace(pricing, rates=rates, softness=self.kernels.softness, activation_s=activation_s)
        return self._with_blocks(pricing, paid_bytes=0)

    def from_rates(self, pricing: Pricing) -> Pricing:
        """For a card whose own rates have paid for all that a dense model does at 16 bits."""
        return self._with_blocks(pricing, paid_bytes=self.kernels.matrices("16").value_bytes)

    def _with_blocks(self, pricing: Pricing, paid_bytes: float) -> Pricing:
        """With narrow weights and experts priced against the dense 16-bit matrices that its rates are for."""
        return replace(
            pricing,
            matrices={arithmetic: self._matrices(arithmetic, paid_bytes) for arithmetic in self.peaks},
            experts={arithmetic: self._experts(arithmetic) for arithmetic in self.peaks},
            scale_bits=_SCALE_BITS,
            popular_picks=self.fit["popular_picks"],
            latent_s=self.fit["latent_s"],
            link_byte_s=pricing.link_byte_s + self.fit["reducing_bytes"] / self.bandwidth,
        )

    def _matrices(self, arithmetic: Arithmetic, paid_bytes: float) -> Kernel:
        achieved = self.kernels.matrices(arithmetic)
        factor = self.fit["narrow"] if arithmetic in ("8", "4", "mixed") else 1
        kernel = self._against_dense(achieved, arithmetic, _CALLS * achieved.start_s * factor)
        return kernel._replace(
            reading=kernel.reading * factor,
            arithmetic=kernel.arithmetic * factor * self.fit["arithmetic"],
            value_s=max(achieved.value_bytes * factor - paid_bytes, 0) / self.bandwidth,
        )

    def _experts(self, arithmetic: Arithmetic) -> Kernel:
        if arithmetic == "mixed" and self.kernels.has_experts("widened"):  # as vLLM was seen to run gpt-oss there
            arithmetic = "widened"
        achieved = self.kernels.experts(arithmetic)
        if arithmetic == "widened" and not self.kernels.has_experts(arithmetic):
            # On a card with fast memory, widening 4-bit weights into whole tiles takes about as long as reading them.
            tile_s = 2 * _TILE_TOKENS / (self.peaks["16"] * achieved.flops_share)
            read_s = 0.5 / (self.bandwidth * achieved.bandwidth_share)
            slower = hypot(1, tile_s / read_s)
            achieved = achieved._replace(bandwidth_share=achieved.bandwidth_share / slower)
        kernel = self._against_dense(achieved, arithmetic, achieved.start_s + self.fit["router_s"])
        return kernel._replace(arithmetic=kernel.arithmetic * self.fit["expert_arithmetic"])

    def _against_dense(self, achieved: Achieved, arithmetic: Arithmetic, start_s: float) -> Kernel:
        dense = self.kernels.matrices("16")
        return Kernel(
            start_s - _CALLS * dense.start_s,
            dense.bandwidth_share / achieved.bandwidth_share,
            self.peaks["16"] * dense.flops_share / (self.peaks[arithmetic] * achieved.flops_share),
            achieved.value_bytes / self.bandwidth,
        )
