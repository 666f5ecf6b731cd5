"""What a request still needs of the GPU at each depth, and by when. docs/live.md has the symbols.

Every request comes here many times, so comparisons stand in for `min` and `max`, which cost far more.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from simulator.policies.api.view import Job
from simulator.policies.live.costs import ACCEPTANCES, Passes

NO_LIMIT_S = 1e9
_LEAST_LEFT = 0.75  # of a limit, after the way to the device: a link in a deep fade will not stay there


@dataclass(slots=True, eq=False)
class Service:
    """One way to decode a request."""

    depth: int
    stall_s: float  # s: its prefill, which everyone waits for
    chunks: float  # the passes that this is spread over
    work_s: float  # w: what it adds to every pass
    passes: float  # k
    due_s: float  # D: the time left by the tightest of its deadline, its time per token and its client's timeout
    paced: bool  # that is its time per token, which starts with its first
    passes_std: float  # how k and D move with one standard deviation of its length
    due_std_s: float
    rounds_var: float  # the variance of k that comes of its drafts
    first_s: float  # the time left for its first token
    gap_s: float  # the longest pass that it can bear
    end_bytes: float  # its KV in its last pass
    growth_bytes: float  # in each
    std_s: float = 0.0  # of its slack, once it is in a batch


Options = dict[int, Service]  # by depth. Admission and `choose_depths` pick among whatever is here.


def estimate(job: Job, depths: Iterable[int], passes: Passes, prediction_drafts: float) -> Options:
    """A prediction of acceptance counts for `prediction_drafts` of the request's own drafts."""
    prompt, predicted, made, prefill = job.input_tokens, job.predicted_tokens, job.generated_tokens, job.prefill_tokens
    acceptance, present, accepted, refused = job.acceptance, job.depth, job.accepted, job.refused
    costs, std, context, remaining = passes.costs, job.predicted_std, prompt + made, predicted - made + 0.0
    if remaining < std / 2 or remaining < 1:
        remaining = max(std / 2, 1)
    prefill_s = chunks = prefill_passes = 0.0
    if prefill:
        prefill_s, chunks = passes.prefill_s(prefill, context - prefill), prefill / passes.chunk_tokens
        prefill_passes = ceil(chunks)
    cold = prefill if present or not made else context  # the tokens that the draft has yet to compute
    drafted_s = prefill_s + costs.draft.prefill_s(cold, context - cold) if cold and costs.draft else prefill_s
    due_s, paced, per_token_s, first_s, gap_s = _limits(job, remaining, prefill_s + passes.fixed_s[0])

    drafts = prediction_drafts + accepted + refused
    acceptance = (prediction_drafts * acceptance + accepted) / drafts
    tokens = remaining if made else remaining - 1  # its prefill yields the first
    doubt, due_std_s = tokens * acceptance * (1 - acceptance) / drafts, std * per_token_s
    yields, member_s = costs.yields[int(acceptance * ACCEPTANCES + 0.5)], passes.member_s
    contexts, kv_bytes = costs.contexts, costs.kv_bytes
    work_s, start_bytes = (
        costs.work_s[bisect_left(contexts, context + remaining / 2)],
        kv_bytes[bisect_left(contexts, context)],
    )
    end_bytes = kv_bytes[bisect_left(contexts, context + remaining)]

    options = {}
    for depth in depths:
        rounds, rounds_var, slope_squared = yields[depth]
        count = tokens * rounds + prefill_passes
        options[depth] = Service(
            depth, drafted_s if depth else prefill_s, chunks, work_s[depth] + member_s[depth], count, due_s, paced,
            std * rounds, due_std_s, tokens * (rounds_var + doubt * slope_squared), first_s, gap_s,
            end_bytes[depth], (end_bytes[depth] - start_bytes[depth]) / (count or 1),
        )  # fmt: skip
    return options


def _limits(job: Job, remaining: float, until_first_s: float) -> tuple[float, bool, float, float, float]:
    """D; whether it is `paced`; how much later it is for each token more; the time for the first token, and a gap."""
    predicted, made, due_s = job.predicted_tokens, job.generated_tokens, job.deadline_s
    per_token_s, lag_s, download_s = job.deadline_per_token_s, job.lag_s, job.download_s
    length, paced = made + remaining, False
    due_s += per_token_s * (length - (predicted if predicted > made else made))
    if (tpot_s := job.tpot_limit_s) < NO_LIMIT_S and length >= 2:
        paced_s = tpot_s * (length - 1) + (-job.streamed_s if made else until_first_s)
        if paced_s < due_s:
            due_s, paced, per_token_s = paced_s, True, tpot_s
    if (patience_s := job.timeout_s - job.waited_s) < due_s:
        due_s, paced, per_token_s = patience_s, False, 0.0
    if due_s > NO_LIMIT_S:
        due_s, per_token_s = NO_LIMIT_S, 0.0
    first_s = NO_LIMIT_S
    if not made and (first_s := job.ttft_limit_s - job.waited_s - lag_s) > due_s - download_s:
        first_s = due_s - download_s
    gap_s = job.itl_limit_s
    gap_s = max(gap_s - lag_s, _LEAST_LEFT * gap_s) if gap_s < NO_LIMIT_S else NO_LIMIT_S
    due_s = due_s - lag_s if due_s - lag_s > _LEAST_LEFT * due_s else _LEAST_LEFT * due_s
    return due_s, paced, per_token_s, first_s, gap_s


def start_bytes(service: Service) -> float:
    return service.end_bytes - service.growth_bytes * service.passes


def discount_shared(job: Job, ways: Iterable[Service], shared: float) -> None:
    """Takes off the part of its KV that is in prefixes which others hold too."""
    part = min(1 - job.prefill_tokens / (job.input_tokens + job.generated_tokens), shared)
    for service in ways:
        service.end_bytes -= part * start_bytes(service)
