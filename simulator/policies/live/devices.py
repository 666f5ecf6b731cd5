"""Drafting on the user's device. It takes AD's place, as the way with no server draft, where that is a gain."""

from simulator.hardware.cost import PassCost
from simulator.hardware.speculation import tokens_a_round
from simulator.policies.live.need import Need

_PASSES_A_ROUND = 1.5  # its own, and on average half of the one in flight when its drafts arrive


def offer_device(need: Need, cost: PassCost, pass_s: float, deepest: int, server_drafts: bool) -> int:
    """Rewrites its need at depth 0 if it drafts on its device, or would gain by it. Returns its depth there, or 0."""
    job = need.job
    assert job.device
    rounds = [
        (depth, depth / job.device.decode_tokens_per_s + job.round_trip_s, tokens_a_round(need.acceptance, depth))
        for depth in range(1, deepest + 1)
    ]
    depth, away_s, tokens = min(rounds, key=lambda each: (each[1] + _PASSES_A_ROUND * pass_s) / each[2])
    count, round_s = need.tokens / tokens, away_s + _PASSES_A_ROUND * pass_s
    # The device computes the prompt from when it sent it, and can draft only after that.
    behind_s = max(job.input_tokens / job.device.prefill_tokens_per_s - job.waited_s - need.prefill_s, 0)
    # The mode is for good, so nothing could rescue it later: it must be as quick as one draft on the server.
    rival_s = need.tokens * pass_s / (tokens_a_round(need.acceptance, 1) if server_drafts else 1)
    pays = behind_s + count * round_s < rival_s and behind_s + round_s < need.gap_s
    if not (pays or job.device_depth):
        return 0
    context = job.input_tokens + job.generated_tokens + need.tokens / 2
    need.work_s = [cost.decode_s(1.0, context, depth + 1) / _PASSES_A_ROUND, *need.work_s[1:]]
    need.rounds = [_PASSES_A_ROUND / tokens, *need.rounds[1:]]
    need.away_s = (behind_s + count * away_s) / need.tokens
    need.gap_s = (need.gap_s - away_s) / 2
    return depth
