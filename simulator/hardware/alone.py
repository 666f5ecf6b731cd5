"""How long a request takes by itself on an idle GPU."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simulator.hardware.cost import PassCost
from simulator.hardware.machine import Machine
from simulator.hardware.speculation import RoundCost, round_batch_s, rounds_work_s, tokens_a_round

Floats = NDArray[np.float64]


def rest_alone_s(machine: Machine, depth: int, prefill: int, prompt: int, tokens: int, acceptance: float) -> float:
    """A quick estimate for one request: the last `prefill` tokens of its prompt, and `tokens` of output."""
    target, context = machine.target.cost, prompt + tokens / 2
    step = RoundCost.of(target, machine.draft.cost if machine.draft and depth else None, depth, int(context))
    first_s = target.batch_s(max(prefill, 1.0)) + target.prefill_s(float(prefill), prompt - prefill)
    rounds = (tokens - 1) / tokens_a_round(acceptance, depth)
    return first_s + rounds * (step.fixed_s + step.base_s + step.slope_s * context)


def times_alone(
    machine: Machine, depth: int, chunk_tokens: int | None,
    prompt: Floats, cached: Floats, output: Floats, acceptance: Floats,
) -> Iterator[tuple[Floats, Floats]]:  # fmt: skip
    """The prefill and decode times under AD, and then under SD if there is a draft. Infinite where it cannot fit.

    A continuous server prefills `chunk_tokens` a pass, and a static one, for which that is None, all at once.
    """
    known = np.minimum(cached, prompt - 1) if chunk_tokens else 0 * cached
    target, new, steps = machine.target.cost, prompt - known, output - 1
    prefill_s = _chunks_s(target, new, chunk_tokens) + target.prefill_s(new, known) + machine.host_s(prompt)
    decode_s = steps * target.fixed_s + target.run_s(steps, prompt)
    fits = prompt + output <= machine.longest_tokens(False)
    yield np.where(fits, prefill_s, np.inf), np.where(fits, decode_s, np.inf)

    if machine.draft:
        draft, made = machine.draft.cost, tokens_a_round(acceptance, depth)
        # A static batch's prefill yields a draft and no token, and its rounds are planned whole.
        rounds = steps / made if chunk_tokens else np.ceil(output / made * (1 - 1e-12))
        stride = made * (rounds > 1) + (rounds <= 1) * 1e-9  # part of one round starts where the whole would
        decode_s = rounds * round_batch_s(target, draft, depth, 1.0)
        decode_s += rounds_work_s(target, draft, depth, rounds, prompt, stride)
        prefill_s = prefill_s + draft.prefill_s(new, known)
        prefill_s += _chunks_s(draft, new, chunk_tokens) if chunk_tokens else draft.batch_s(new) - draft.fixed_s
        fits = prompt + output + depth + 1 <= machine.longest_tokens(True)
        yield np.where(fits, prefill_s, np.inf), np.where(fits, decode_s, np.inf)


def _chunks_s(cost: PassCost, tokens: Floats, chunk_tokens: int | None) -> Floats:
    """The `batch_s` of the passes that prefill these tokens."""
    if not chunk_tokens:
        return cost.batch_s(tokens)
    full = np.ceil(tokens / chunk_tokens) - 1
    return full * cost.batch_s(float(chunk_tokens)) + cost.batch_s(tokens - full * chunk_tokens)  # type: ignore[no-any-return]
