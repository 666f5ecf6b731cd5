"""Drafting on the user's device. It takes AD's place, as the way with no server draft, where that is a gain."""

from simulator.hardware.cost import PassCost
from simulator.hardware.speculation import tokens_a_round
from simulator.policies.api.view import Job
from simulator.policies.live.estimate import NO_LIMIT_S, Options

_PASSES_A_ROUND = 1.5  # its own, and on average half of the one in flight when its drafts arrive


def offer_device(job: Job, options: Options, cost: PassCost, pass_s: float, deepest: int, trust: float) -> int:
    """Rewrites its way under AD if it drafts on its device, or would gain by it. Returns its depth there, or 0.

    `trust` is the drafts that a prediction of acceptance counts for.
    """
    assert job.device
    service = options[0]
    acceptance = (trust * job.acceptance + job.accepted) / (trust + job.accepted + job.refused)
    rounds = [
        (depth, depth / job.device.decode_tokens_per_s + job.round_trip_s, tokens_a_round(acceptance, depth))
        for depth in range(1, deepest + 1)
    ]
    depth, away_s, tokens = min(rounds, key=lambda each: (each[1] + _PASSES_A_ROUND * pass_s) / each[2])
    count, round_s = job.remaining_tokens / tokens, away_s + _PASSES_A_ROUND * pass_s
    # The device computes the prompt from when it sent it, and can draft only after that.
    behind_s = max(job.input_tokens / job.device.prefill_tokens_per_s - job.waited_s - service.stall_s, 0)
    # The mode is for good, so nothing could rescue it later: it must be as quick as one draft on the server.
    rival_s = job.remaining_tokens * pass_s / (tokens_a_round(acceptance, 1) if 1 in options else 1)
    pays = behind_s + count * round_s < rival_s and behind_s + round_s < service.gap_s
    if not (pays or job.device_depth):
        return 0
    context = job.input_tokens + job.generated_tokens + job.remaining_tokens / 2
    passes = count * _PASSES_A_ROUND + service.chunks
    service.work_s += cost.decode_s(1.0, context, depth + 1) / _PASSES_A_ROUND - cost.decode_s(1.0, context)
    service.growth_bytes *= service.passes / passes
    service.passes = passes
    service.due_s -= behind_s + count * away_s
    service.due_std_s -= service.passes_std * away_s / tokens
    service.passes_std *= _PASSES_A_ROUND / tokens
    service.rounds_var = count * ((tokens - 1) / tokens * round_s / pass_s) ** 2  # as for geometric yields
    if service.gap_s < NO_LIMIT_S:
        service.gap_s = (service.gap_s - away_s) / 2
    return depth
