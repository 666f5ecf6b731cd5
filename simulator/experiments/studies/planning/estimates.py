"""What arithmetic says of a kind of server, with no run. Every figure errs in the server's favour."""

from typing import NamedTuple

import numpy as np

from simulator.experiments.studies.planning.demand import Group
from simulator.hardware.alone import streamed_alone_s
from simulator.hardware.machine import Machine
from simulator.hardware.speculation import tokens_a_round
from simulator.request import Floats
from simulator.scenario.machine import build_machine, typical_acceptance, with_limits
from simulator.scenario.server import ServerSettings

_BATCHES = np.unique(np.geomspace(1, 4096, 49).round())


class Estimate(NamedTuple):
    replicas: float  # the fewest that could carry the whole group's load
    prefill_s: float  # the mean for a request that is alone on the server
    decode_s: float
    too_slow: dict[str, float]  # the classes that would miss the target even so, with their shares on time
    batch: int  # the largest that keeps a typical request's pace
    gap_tokens: int | None  # the most in a pass that keeps every limit on gaps, if a class has one


def estimate(
    group: Group, settings: ServerSettings, depths: tuple[int, ...], target: float, own_acceptance: bool
) -> Estimate:
    """The best of each figure over the `depths` that the policy may use. Raises what a run would for the server."""
    settings, requests = with_limits(settings, max(depths) > 0), group.requests
    machine = build_machine(settings if max(depths) else settings.model_copy(update={"draft": "none"}))
    acceptance = requests.acceptance if own_acceptance else np.full(len(requests), typical_acceptance(settings)[0])
    cached = np.maximum(requests.cached_tokens, group.reusable_tokens * settings.prefix_cache)
    modes = [_Mode(group, settings, machine, depth, cached, acceptance) for depth in depths]
    on_time = np.any([mode.on_time_alone() for mode in modes], axis=0)
    too_slow = {}
    for name, rows in group.classes.items():
        spare = (1 - target) * len(rows)  # other seeds draw other requests, so only a clear excess counts
        if np.count_nonzero(~on_time[rows]) > spare + 3 * np.sqrt(spare) + 1:
            too_slow[name] = float(on_time[rows].mean())
    replicas, batch = min(mode.needed(target) for mode in modes)
    prefill_s, decode_s = (float(min(mode.alone_s[part].mean() for mode in modes)) for part in (0, 1))
    return Estimate(replicas, prefill_s, decode_s, too_slow, batch, _gap_tokens(group, machine))


class _Mode:
    """Decoding at one depth, which is 0 under AD."""

    def __init__(
        self, group: Group, settings: ServerSettings, machine: Machine, depth: int, cached: Floats, acceptance: Floats
    ) -> None:
        self._group, self._settings, self._machine, self._round = group, settings, machine, machine.round(depth)
        self._prompt, self._output = (
            group.requests.input_tokens.astype(float),
            group.requests.output_tokens.astype(float),
        )
        self._cached, self._drafts = np.minimum(cached, self._prompt - 1), self._round.depth > 0
        self._made = tokens_a_round(acceptance, self._round.depth)
        self.alone_s = streamed_alone_s(
            self._round, settings.max_batch_tokens, self._prompt, self._cached, self._output, acceptance
        )

    def on_time_alone(self) -> Floats:
        group, (prefill_s, decode_s) = self._group, self.alone_s
        pace_s = decode_s / np.maximum(self._output - 1, 1)
        fits = self._prompt + self._output <= self._machine.longest_tokens(False)
        in_time = (prefill_s + decode_s <= group.requests.deadline_s) & (prefill_s <= group.ttft_s)
        return np.asarray(fits & in_time & (pace_s <= group.tpot_s) & (pace_s * self._made <= group.itl_s))

    def needed(self, target: float) -> tuple[float, int]:
        """The replicas, and the batch at which they would run: as large as seats, memory and the pace allow."""
        group, each, prompt, output = self._group, self._round, self._prompt, self._output
        rounds = (output - 1) / self._made
        own_s = sum(model.prefill_s(prompt - self._cached, self._cached) for model in each.models)
        own_s = own_s + each.work_s(rounds, prompt, self._made)
        held = prompt - group.shared_tokens * self._settings.prefix_cache + output / 2
        held_bytes = np.average(self._machine.sequence_bytes(held, self._drafts), weights=output)
        room = min(self._machine.kv_room_bytes(self._drafts) / held_bytes, self._settings.max_sequences)
        shared_s = each.fixed_s(_BATCHES) / _BATCHES  # each sequence's part of a round's fixed time
        # By Little's law, a request stays for as long as the whole batch's work takes.
        pace_s = _BATCHES * (own_s.mean() + rounds.mean() * shared_s) / output.mean()
        allowed_s = np.minimum(np.minimum(group.tpot_s, group.itl_s), group.requests.deadline_s / output)
        typical_s = np.quantile(allowed_s, max(1 - target, 0.5), method="higher")
        best = min(int(np.count_nonzero((room > _BATCHES) & (pace_s < typical_s))), len(_BATCHES) - 1)
        return group.peak_load(own_s + rounds * shared_s[best], target), int(_BATCHES[best])


def _gap_tokens(group: Group, machine: Machine) -> int | None:
    if np.isinf(gap_s := group.itl_s.min()):
        return None
    sizes = (2**power for power in range(14, 6, -1))
    return next((tokens for tokens in sizes if machine.target.cost.pass_s([(tokens, 0)], []) < 0.8 * gap_s), 64)
