"""What requests still need of the GPU at each depth, and by when. docs/live.md has the symbols."""

from collections import namedtuple
from collections.abc import Sequence
from itertools import starmap
from operator import attrgetter
from struct import Struct
from typing import NamedTuple

import numpy as np

from simulator.policies.api.view import Job
from simulator.policies.live.costs import CostTables, Passes
from simulator.request import Floats

NO_LIMIT_S = 1e9
_Jobs = namedtuple(
    "_Jobs",
    "input_tokens generated_tokens prefill_tokens predicted_tokens predicted_std acceptance accepted refused depth "
    "draftable lag_s download_s waited_s streamed_s deadline_s deadline_per_token_s timeout_s ttft_limit_s "
    "tpot_limit_s itl_limit_s",
)  # those attributes of many jobs, as columns
_read, _pack = attrgetter(*_Jobs._fields), Struct(f"{len(_Jobs._fields)}d").pack


class Service(NamedTuple):
    """Rows of one array. `estimate` gives each the axes [request, depth]."""

    depth: Floats
    barred: Floats  # infinite at a depth that it cannot have, and otherwise 0
    stall_s: Floats  # s: its prefill, which everyone waits for
    chunks: Floats  # the passes that this is spread over
    work_s: Floats  # w: what it adds to every pass
    passes: Floats  # k
    due_s: Floats  # D: the time left by the tightest of its deadline, its time per token and its client's timeout
    passes_std: Floats  # how k and D move with one standard deviation of its length
    due_std_s: Floats
    rounds_var: Floats  # the variance of k that comes of its drafts
    allowed_s: Floats  # the time that its passes may take
    first_s: Floats  # the time left for its first token
    gap_s: Floats  # the longest pass that it can bear
    start_bytes: Floats
    end_bytes: Floats
    computed: Floats  # the part of its context that needs no prefill


def estimate(jobs: Sequence[Job], costs: CostTables, passes: Passes, prediction_drafts: float) -> Floats:
    """The rows of `Service`. A prediction of acceptance counts for `prediction_drafts` of a request's own drafts.

    Each column is one way to decode a request. Admission and `choose_depths` pick among whatever columns are here.
    """
    values = np.frombuffer(b"".join(starmap(_pack, map(_read, jobs))))  # twice as quick as np.array
    job = _Jobs(*values.reshape(len(jobs), -1).T.copy()[:, :, None])
    made, prefill, std = job.generated_tokens, job.prefill_tokens, job.predicted_std
    context, remaining = job.input_tokens + made, np.maximum(job.predicted_tokens - made, np.maximum(std / 2, 1))
    fresh, drafting, chunks = made == 0, costs.depths > 0, prefill / passes.chunk_tokens
    prefill_passes = np.ceil(chunks)
    prefill_s = costs.prefill_s(prefill, context - prefill, passes)
    cold = np.where(job.depth + fresh, prefill, context)  # the tokens that the draft has yet to compute
    stall_s = prefill_s + (costs.draft.prefill_s(cold, context - cold) if costs.draft else 0) * drafting

    drafts = prediction_drafts + job.accepted + job.refused
    acceptance = (prediction_drafts * job.acceptance + job.accepted) / drafts
    rounds, rounds_var, slope_squared = costs.rounds(acceptance[:, 0])
    tokens = remaining - fresh  # its prefill yields the first
    count = tokens * rounds + prefill_passes
    due_s, per_token_s, first_s, gap_s = _limits(job, remaining, fresh * (prefill_s + passes.fixed_s[0]))

    service = Service(
        depth=costs.depths.astype(float),
        barred=np.where(job.draftable >= drafting, 0, np.inf),
        stall_s=stall_s,
        chunks=chunks,
        work_s=costs.work_s((context + remaining / 2)[:, 0]) + passes.member_s,
        passes=count,
        due_s=due_s,
        passes_std=std * rounds,
        due_std_s=std * per_token_s,
        rounds_var=tokens * (rounds_var + tokens * (acceptance * (1 - acceptance) / drafts) * slope_squared),
        allowed_s=np.maximum(np.minimum(due_s - stall_s, count * gap_s), 0),
        first_s=first_s,
        gap_s=gap_s,
        start_bytes=costs.kv_bytes(context[:, 0]),
        end_bytes=costs.kv_bytes((context + remaining)[:, 0]),
        computed=1 - prefill / context,
    )
    table = np.empty((len(service), len(jobs), len(costs.depths)))
    for row, values in enumerate(service):
        table[row] = values
    return table


def _limits(job: _Jobs, remaining: Floats, until_first_s: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """D; how much later it is for each token more; and the time left for the first token, and for any gap."""
    made, lag_s = job.generated_tokens, job.lag_s
    length = made + remaining
    deadline_s = job.deadline_s + job.deadline_per_token_s * (length - np.maximum(job.predicted_tokens, made))
    tpot_s = np.minimum(job.tpot_limit_s, NO_LIMIT_S)
    paced_s = tpot_s * (length - 1) - job.streamed_s + until_first_s + NO_LIMIT_S * (length < 2)
    due_s = np.minimum(np.minimum(deadline_s, paced_s), np.minimum(job.timeout_s - job.waited_s, NO_LIMIT_S))
    per_token_s = np.where(due_s == deadline_s, job.deadline_per_token_s, tpot_s * (due_s == paced_s))
    first_s = np.minimum(job.ttft_limit_s - job.waited_s - lag_s, due_s - job.download_s)
    # A link in a deep fade will not stay there, so it may take only a quarter of a limit.
    gap_s = np.minimum(job.itl_limit_s, NO_LIMIT_S)
    due_s, gap_s = np.maximum(due_s - lag_s, 0.75 * due_s), np.maximum(gap_s - lag_s, 0.75 * gap_s)
    return due_s, per_token_s, np.where(made, NO_LIMIT_S, first_s), gap_s


def discount_shared(table: Floats, shared: float) -> None:
    """Takes off the part of each one's KV that is in prefixes which others hold too."""
    service = Service(*table)
    saved_bytes = service.start_bytes * np.minimum(service.computed, shared)
    service.start_bytes[:] -= saved_bytes
    service.end_bytes[:] -= saved_bytes
