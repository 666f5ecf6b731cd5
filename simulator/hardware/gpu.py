"""A GPU file, and how a server's models run on such cards."""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from simulator.hardware import engines
from simulator.hardware.kernels import Arithmetic, Kernels, measured, nearest
from simulator.hardware.machine import LoadedModel
from simulator.hardware.model import Model
from simulator.hardware.pricing import Pricing, Rates
from simulator.hardware.under_engine import EngineOnCard
from simulator.validation import Count, NonNegative, Positive, Section

__all__ = ["DECODE_RATIO", "MIXED_RATIO", "Curve", "EngineLimits", "Gpu", "Host", "Rates"]

# What context costs in a pass that also prefills, against one that does not. Only the RTX 4090's passes show it.
MIXED_RATIO = 2.4
# What a decoding token's arithmetic costs, against a prompt token's.
DECODE_RATIO = 0.65
# With no engine, a data sheet becomes rates by figures that lie between those of the two calibrated cards.
_BARE_LAYER_S, _BARE_BANDWIDTH_SHARE, _BARE_FLOPS_SHARE = 55e-6, 0.85, 0.8
_RATES_SOFTNESS = 1.5  # with which an engine overlaps a file's own rates. It is part of what a saved file means.
PCIE_BYTES_PER_S = 32e9  # assumed where a file gives no link: 16 lanes of PCIe 4, one way
# Assumed: the part of a sequence's host cost that each drafted token repeats. The rest comes once a round.
_SAMPLING_SHARE = 0.4
_IDLE_SHARE = 0.1  # assumed, of the power limit, where a file has no idle_w
_TOKEN_ID_BYTES = 4  # all that a model with no attention keeps for a token

_Peak = Annotated[float, Field(ge=1e6, le=1e24)]
_Seconds = Annotated[float, Field(ge=0, le=3600)]
_Bits = Annotated[float, Field(ge=1, le=32)]


class Host(Section):
    """What the server's software adds to the card's times."""

    pass_s: _Seconds = 0.0
    sequence_s: _Seconds = 0.0  # for each decoding sequence in a pass
    request_s: _Seconds = 0.0  # before a request joins the queue
    prompt_token_s: _Seconds = 0.0  # the same, for each token of its prompt


class EngineLimits(Section):
    """The limits that the server ran with. A scenario's own keys win over them."""

    max_batch_tokens: Count | None = None
    max_sequences: Count | None = None
    kv_tokens: Count | None = None
    block_tokens: Count | None = Field(None, le=2**20)


class Curve(Section):
    """The measured time that the rates leave unexplained, by the new tokens of a pass."""

    tokens: list[NonNegative] = Field(min_length=1, max_length=1000)
    seconds: list[Annotated[float, Field(ge=-3600, le=3600)]]
    parameters: Positive  # that a token was multiplied by; other models scale by theirs

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        if len(self.tokens) != len(self.seconds) or any(left >= right for left, right in pairwise(self.tokens)):
            raise ValueError("needs tokens that rise, and as many seconds as tokens")
        return self


class Gpu(Section):
    """A GPU file: `rates` fitted to measurements, or a data sheet's peaks to estimate them from."""

    version: Literal[1] = 1
    name: str
    calibrated_on: str | None = None  # the model that was measured
    engine: str | None = None  # the software that served it
    weight_bits: _Bits | None = None  # the precision that was measured, and so the default
    kv_bits: _Bits | None = None
    memory_bytes: _Peak
    bandwidth_bytes_per_s: _Peak | None = None
    flops_per_s: _Peak | None = None  # dense, 16-bit
    flops_8_per_s: _Peak | None = None
    flops_4_per_s: _Peak | None = None
    link_bytes_per_s: _Peak | None = None  # from one card to the others, one way
    idle_w: NonNegative | None = None
    busy_w: NonNegative | None = None
    power_limit_w: Positive | None = None
    kernels: str | None = None  # the measured card whose achieved shares of the peaks it has; by default the nearest
    rates: Rates | None = None
    curve: Curve | None = None
    host: Host | None = None
    limits: EngineLimits | None = None
    sources: dict[str, str] = Field(default_factory=dict)  # by key: where its figure comes from
    assumed: dict[str, str] = Field(default_factory=dict)  # by key: why its figure is only assumed

    @model_validator(mode="after")
    def _has_speeds(self) -> Self:
        if self.rates is None and not (self.bandwidth_bytes_per_s and self.flops_per_s):
            raise ValueError("needs bandwidth_bytes_per_s and flops_per_s, or the [rates] that calibrate writes")
        if (self.flops_8_per_s or self.flops_4_per_s) and not self.flops_per_s:
            raise ValueError("needs flops_per_s, to compare flops_8_per_s and flops_4_per_s with")
        if self.kernels and not (self.kernels in measured() and self.bandwidth_bytes_per_s and self.flops_per_s):
            raise ValueError(f"kernels needs bandwidth_bytes_per_s, flops_per_s and one of {', '.join(measured())}")
        for key, watts in {"busy_w": self.busy_w, "power_limit_w": self.power_limit_w}.items():
            if self.idle_w is not None and watts is not None and self.idle_w > watts:
                raise ValueError(f"idle_w is above {key}; swap them")
        return self

    @property
    def peaks(self) -> dict[Arithmetic, float]:
        """The FLOP/s of each kind of arithmetic that it has."""
        wide = self.flops_per_s
        peaks: dict[Arithmetic, float | None] = {"16": wide, "widened": wide}
        peaks |= {"8": self.flops_8_per_s, "4": self.flops_4_per_s, "mixed": self.flops_4_per_s and self.flops_8_per_s}
        return {arithmetic: peak for arithmetic, peak in peaks.items() if peak}

    @property
    def kin(self) -> str:
        """The card whose measured kernels stand for its own. It may be this card."""
        narrow = {arithmetic for arithmetic in ("8", "4") if arithmetic in self.peaks}
        bandwidth = self.bandwidth_bytes_per_s or 1 / (self.rates or self.estimate()).weight_byte_s
        return self.kernels or nearest(bandwidth, self.link_bytes_per_s or PCIE_BYTES_PER_S, narrow)

    def uses_rates(self, engine: str) -> bool:
        """Whether its own `rates` time its passes. Under an engine, stated `kernels` come first."""
        return bool(self.rates) and (self._summed(engine) or not self.kernels)

    def estimated(self, engine: str) -> bool:
        """Whether nothing that was measured on this card goes into its pass times."""
        return not self.uses_rates(engine) and (engine == "bare" or self.kernels != self.name)

    def basis(self, engine: str) -> str:
        """Where its pass times come from."""
        if self.uses_rates(engine):
            return f"calibrated on {self.calibrated_on}" if self.calibrated_on else "rates from its file"
        if not self.estimated(engine):
            return "fitted to its measured kernels"
        return "an estimate from its data sheet" + f" and the measured kernels of {self.kin}" * (engine != "bare")

    def estimate(self) -> Rates:
        """The rates that its data sheet suggests, with no engine."""
        assert self.bandwidth_bytes_per_s
        byte_s = 1 / (self.bandwidth_bytes_per_s * _BARE_BANDWIDTH_SHARE)
        flop_s = 1 / (self.peaks["16"] * _BARE_FLOPS_SHARE)
        return Rates.model_construct(
            layer_s=_BARE_LAYER_S,
            weight_byte_s=byte_s,
            flop_s=flop_s,
            decode_flop_s=flop_s * DECODE_RATIO,
            attention_flop_s=flop_s,
            kv_byte_s=byte_s,
            mixed_kv_byte_s=byte_s * MIXED_RATIO,
        )

    def power(self, gpus: int) -> dict[str, Any]:
        """A machine's powers. A stated `busy_w` holds at any load; otherwise power follows it, up to the limit."""
        watts = {"idle_w": self.idle_w, "busy_w": self.busy_w}
        if self.busy_w is None and self.power_limit_w:
            fit, limit_w = engines.fitted()["power"], self.power_limit_w
            idle_w = limit_w * _IDLE_SHARE if self.idle_w is None else self.idle_w
            busy_w = limit_w * (fit["reading"] + fit["working"]) / 2
            watts = {"idle_w": idle_w, "busy_w": max(busy_w, idle_w), "power_limit_w": limit_w}
        return {key: each and each * gpus for key, each in watts.items()}

    def engine_under(self, engine: str) -> str:
        """The engine that the file was measured on, or else the scenario's."""
        return self.engine if self.host and self.engine else engine

    def host_under(self, engine: str) -> Host:
        """The file's own host costs, or else the engine's."""
        if self.host or engine == "bare":
            return self.host or Host.model_construct()
        own = engines.constants(engine)
        return Host.model_construct(None, **{key: own[key] for key in Host.model_fields if key in own})

    def cards_per_pass(self, engine: str, gpus: int) -> int:
        """llama.cpp gives each card some of the layers, so they work one after another."""
        return 1 if self.engine_under(engine) == "llama.cpp" else gpus

    def pricing(self, engine: str = "bare", gpus: int = 1, kv_bits: float = 16) -> Pricing:
        """On that many cards in tensor parallel."""
        host, rates = self.host_under(engine), self.rates or self.estimate()
        pricing = Pricing(rates, gpus, pass_s=host.pass_s, sequence_s=host.sequence_s)
        if gpus > 1:
            all_reduce_s, link_share = self._kernels().all_reduce(gpus)
            link = self.link_bytes_per_s or PCIE_BYTES_PER_S
            pricing = replace(pricing, all_reduce_s=all_reduce_s, link_byte_s=1 / (link * link_share))
        if self._summed(engine):
            return pricing
        pricing, served = (
            replace(pricing, check_layer_s=engines.constants(engine)["check_layer_s"]),
            self._under(engine),
        )
        if served and not self.uses_rates(engine):
            return served.from_kernels(pricing, kv_bits)
        pricing = replace(pricing, rates=rates.overlapped(_RATES_SOFTNESS), softness=_RATES_SOFTNESS)
        return served.from_rates(pricing) if served else pricing

    def resident(
        self,
        model: Model,
        weight_bits: float | None,
        kv_bits: float,
        engine: str = "bare",
        gpus: int = 1,
        drafts: bool = False,
    ) -> LoadedModel:
        """The model on `gpus` of these cards. Its bytes are those of all the cards together."""
        model, gpus = model.at(weight_bits), self.cards_per_pass(engine, gpus)
        if engine == "llama.cpp" and not self.uses_rates(engine):
            model = model.as_gguf()
        pricing = self.pricing(engine, gpus, kv_bits)
        if drafts and not self.host:
            pass_s = 0.0 if self._summed(engine) else engines.constants(engine)["draft_pass_s"]
            pricing = replace(pricing, pass_s=pass_s, sequence_s=pricing.sequence_s * _SAMPLING_SHARE, check_layer_s=0)
        cost = pricing.cost(model, kv_bits)
        if self.curve:
            scale = model.layer_parameters / self.curve.parameters / gpus
            points = zip(self.curve.tokens, (seconds * scale for seconds in self.curve.seconds), strict=True)
            curved = replace(cost, curve=tuple(points))
            cost = replace(curved, fixed_s=float(cost.fixed_s + curved.varying_s(1.0) - cost.varying_s(1.0)))
        served_by = engines.ENGINES.get(self.engine_under(engine))
        if drafts and served_by and served_by.draft_mirrors:
            cost = replace(cost, mirrors=True)
        experts = [block for block in model.blocks if block.kind == "experts"]
        parts = {"weights": model.weight_bits, "KV": kv_bits}
        return LoadedModel(
            name=model.name + "".join(f", {bits:g}-bit {part}" for part, bits in parts.items() if bits != 16),
            cost=cost,
            weight_bytes=model.weight_bytes(),
            kv_bytes=model.kv_bytes(kv_bits, gpus) or _TOKEN_ID_BYTES,
            context_tokens=model.context_tokens,
            state_bytes=model.state_bytes,
            experts=tuple(
                (each.weight_bytes * share, used) for each in experts for share, used in pricing.routing(each)
            ),
            vocabulary=model.vocabulary,
            kv_windows=tuple(kept for kept in model.kv_windows(kv_bits, gpus) if kept[0] < model.context_tokens),
        )

    def _summed(self, engine: str) -> bool:
        """Rates that were fitted together with host costs hold only in the form that they were fitted in."""
        return engine == "bare" or bool(self.rates and (self.host or self.curve))

    def _kernels(self) -> Kernels:
        return Kernels.of(self.kin, self.flops_per_s, self.power_limit_w)

    def _under(self, engine: str) -> EngineOnCard | None:
        """None where its own rates say all that is known of it."""
        if not (self.bandwidth_bytes_per_s and self.flops_per_s):
            return None
        peaks, engine = self.peaks, "vllm" if self.uses_rates(engine) else engine  # rates include their engine's pace
        if engine == "llama.cpp":  # whose kernels for its own formats are the same on every card
            peaks = {arithmetic: peaks[arithmetic] for arithmetic in peaks if arithmetic in ("16", "widened")}
        return EngineOnCard(self._kernels(), self.bandwidth_bytes_per_s, peaks, engines.constants(engine))
