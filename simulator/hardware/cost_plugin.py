"""A user's own cost model: what it is asked, the rule that it keeps, and the costs that policies plan with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Protocol

import numpy as np

from simulator.clock import SECOND
from simulator.errors import PluginError
from simulator.hardware.cost import PassCost, Tokens
from simulator.hardware.machine import LoadedModel, Machine

_LONGEST_PASS_S = 86_400
_PROBED_TOKENS = (16, 64, 256, 1024, 4096)
_PROBED_SEQUENCES = (1, 4, 16, 64)


@dataclass(frozen=True)
class ForwardPass:
    """One pass of one model. Each sequence in it is a pair: its new tokens, and the context already in its KV."""

    model: LoadedModel
    draft: bool  # whether that model is the draft
    gpu: str
    prefills: Tokens
    decodes: Tokens  # one new token each under AD, and depth + 1 when the target checks drafts
    built_in_s: Callable[[], float] = field(repr=False, compare=False)  # what the built-in model gives


class CostModel(Protocol):
    def pass_s(self, batch: ForwardPass) -> float: ...


@dataclass(frozen=True)
class PluggedCost:
    """A cost model on one `machine`, whose passes take `factor` times what it says."""

    name: str
    model: CostModel
    machine: Machine
    factor: float = 1.0
    whole: bool = False  # its server counts the built-in costs in whole ticks

    def pass_s(self, draft: bool, prefills: Tokens, decodes: Tokens) -> float:
        def built_in_s() -> float:
            return self._built_in[draft].pass_s(prefills, decodes, draft) / (SECOND if self.whole else 1) / self.factor

        seconds = self.model.pass_s(
            ForwardPass(self._loaded(draft), draft, self.machine.gpu, prefills, decodes, built_in_s)
        )
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 <= float(seconds) <= _LONGEST_PASS_S:
            rule = f"pass_s must return a time from 0 to {_LONGEST_PASS_S:,} seconds, not {seconds!r:.60}"
            raise PluginError("cost model", self.name, rule)
        return float(seconds) * self.factor

    def slowed(self, factor: float) -> "PluggedCost":
        return replace(self, factor=self.factor * factor)

    def in_ticks(self) -> "PluggedCost":
        return replace(self, whole=True)

    def planned(self) -> Machine:
        """The machine with costs fitted to this model, for policies, routers and the causes of misses."""
        machine = self.machine.slowed(self.factor)
        return replace(
            machine,
            target=replace(machine.target, cost=self._fitted(False)),
            draft=machine.draft and replace(machine.draft, cost=self._fitted(True)),
            basis=f"pass times from {self.name}",
            estimated=False,
            unvalidated=(f"the cost model {self.name}",),
        )

    def _loaded(self, draft: bool) -> LoadedModel:
        return self.machine.draft if draft and self.machine.draft else self.machine.target

    @cached_property
    def _built_in(self) -> list[PassCost]:
        """The target's, and the draft's."""
        costs = [self._loaded(draft).cost.slowed(self.factor) for draft in (False, True)]
        return [cost.in_ticks() for cost in costs] if self.whole else costs

    def _fitted(self, draft: bool) -> PassCost:
        """A multiple of the built-in cost or a straight line, whichever is closer over a grid of passes."""
        from scipy.optimize import nnls

        longest, built_in = max(self.machine.longest_tokens(draft), 2), self._built_in[draft]
        probes: list[tuple[Tokens, Tokens]] = []
        terms = []
        for tokens in {min(tokens, longest - 1) for tokens in _PROBED_TOKENS}:
            probes.append(([(tokens, 0)], []))
            terms.append((1, tokens, tokens * tokens / 2, 0))
            for count in _PROBED_SEQUENCES:
                probes.append(([], [(1, tokens)] * count))
                terms.append((1, count, count * (tokens + 1), count * (tokens + 1)))
        seconds = np.maximum([self.pass_s(draft, *probe) for probe in probes], 1e-9)
        ratios = np.maximum([built_in.pass_s(*probe, draft) for probe in probes], 1e-9) / seconds
        factor = 1 / float(np.median(ratios))

        relative = np.array(terms) / seconds[:, None]
        scale = relative.max(axis=0)
        weights, line_error = nnls(relative / scale, np.ones(len(terms)))
        if np.linalg.norm(ratios * factor - 1) <= line_error + 1e-9:
            return built_in.slowed(factor)
        fixed_s, token_s, pair_s, context_s = (weights / scale).tolist()
        line = PassCost(max(fixed_s, 1e-9), token_s, pair_s, context_s, context_s)
        return replace(line, mirrors=built_in.mirrors, in_blocks=built_in.in_blocks)
