"""How long a request takes by itself on an idle GPU: to prefill, and to decode."""

from simulator.hardware.cost import Amount, PassCost
from simulator.hardware.padded import StepCosts
from simulator.hardware.round import Round
from simulator.hardware.speculation import tokens_a_round


def streamed_alone_s(
    each: Round, chunk_tokens: int, prompt: Amount, cached: Amount, output: Amount, acceptance: Amount
) -> tuple[Amount, Amount]:
    """On a continuous server, which prefills `chunk_tokens` a pass and has a token at the end of that."""
    new, made = prompt - cached, tokens_a_round(acceptance, each.depth)
    prefill_s = sum(_chunks_s(model, new, chunk_tokens) + model.prefill_s(new, cached) for model in each.models)
    rounds = (output - 1) / made
    stride = made * (rounds > 1) + (rounds <= 1) * 1e-9  # part of one round starts where the whole would
    return prefill_s, rounds * each.fixed_s(1.0) + each.work_s(rounds, prompt, stride)  # type: ignore[return-value]


def padded_alone_s(each: Round, prompt: Amount, output: Amount, acceptance: Amount) -> tuple[Amount, Amount]:
    """As a static batch of one."""
    steps = StepCosts.of(each)
    prefill_s = steps.prefill_s(prompt) + steps.prefill_fixed_s(prompt * 0 + 1.0, prompt)
    return prefill_s, steps.alone_s(prompt, output, acceptance) - prefill_s


def _chunks_s(cost: PassCost, tokens: Amount, chunk_tokens: int) -> Amount:
    """The `batch_s` of the passes that prefill these tokens."""
    full = (tokens - 1) // chunk_tokens
    return full * cost.batch_s(float(chunk_tokens)) + cost.batch_s(tokens - full * chunk_tokens)
