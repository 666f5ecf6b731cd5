"""What a request still needs of the GPU at each depth, and how likely it is to be on time at a given pace."""

from bisect import bisect_left
from functools import cache
from math import exp, hypot, inf, log, log1p, sqrt

from simulator.hardware.speculation import tokens_a_round
from simulator.policies.api.view import Job
from simulator.policies.live.costs import Costs

LOGISTIC = 1.7  # the logistic curve of 1.7 z is within 0.01 of the normal distribution of z
_TAIL = 1.5  # a length is tried this many standard deviations to either side of its median
_PREDICTION_DRAFTS = 12  # a predicted acceptance counts for this many of the request's own drafts
_LEAST_GAP = 0.75  # of a limit on gaps, after the way to the device: a link in a deep fade will not stay there
_SURE = 10.0  # times the time that a request needs, with which it is taken to be on time


class Need:
    """Lists are by depth. `allow` must be called before `chance`."""

    __slots__ = (
        "_factor", "_limits", "_median", "acceptance", "allowed_s", "away_s", "depth", "end_bytes", "gap_s", "job",
        "now_bytes", "prefill_s", "rounds", "spread", "stall_s", "steepness", "tokens", "warming_s", "work_s",
    )  # fmt: skip

    def __init__(self, job: Job, costs: Costs, spread: float) -> None:
        self.job, self.depth, self.spread = job, min(job.depth, costs.depths[-1]), spread
        made, prefill, machine = job.generated_tokens, job.prefill_tokens, costs.machine
        context, contexts = job.input_tokens + made, costs.contexts
        self.tokens = tokens = max(job.predicted_tokens - made, job.predicted_std / 2, 1)  # to come, on average
        drafts = _PREDICTION_DRAFTS + job.accepted + job.refused
        self.acceptance = (_PREDICTION_DRAFTS * job.acceptance + job.accepted) / drafts
        self.rounds = _rounds(round(self.acceptance * 100), len(costs.depths))  # for each token
        self.work_s = costs.work_s[bisect_left(contexts, context + tokens / 2)]  # that it adds to each pass
        self.now_bytes = costs.kv_bytes[bisect_left(contexts, context)]
        self.end_bytes = costs.kv_bytes[bisect_left(contexts, context + tokens)]
        self.prefill_s = machine.target.cost.prefill_s(prefill, context - prefill) if prefill else 0.0
        # The draft follows the target through a prompt. For one that began without it, it has all to compute.
        cold = context if made and not job.depth else prefill
        self.warming_s = machine.draft.cost.prefill_s(cold, context - cold) if cold and machine.draft else 0.0
        self.gap_s = max(job.itl_limit_s - job.lag_s, _LEAST_GAP * job.itl_limit_s)  # the longest pass that it can bear
        self.stall_s = 0.0  # what its prompt adds to the passes, once it has been weighed for admission
        self.away_s = 0.0  # for each token, on a device that drafts
        deviation = sqrt(log1p((job.predicted_std / tokens) ** 2))  # its length is taken to be lognormal
        self._median, self._factor = tokens * exp(-deviation * deviation / 2), exp(_TAIL * deviation)
        self._limits = _limits(job)

    def allow(self, start_s: float = 0.0) -> None:
        """Works out the time that its limits allow for decoding, if that starts so long from now.

        The more that its allowed pace depends on its length, the less sure is the outcome.
        """
        median, pace_s, worst_s = self._median, inf, inf
        for base_s, token_s, shrinks in self._limits:
            base_s -= start_s * shrinks
            if (own_s := token_s + base_s / median) < pace_s:
                pace_s = own_s
            tokens = median * self._factor if base_s > 0 else max(median / self._factor, 1)
            if (own_s := token_s + base_s / tokens) < worst_s:
                worst_s = own_s
        of_length = log(pace_s / max(worst_s, pace_s / _SURE)) / _TAIL if 0 < pace_s < inf else 0.0
        self.allowed_s = (pace_s - self.away_s) * self.tokens
        self.steepness = LOGISTIC / hypot(self.spread, of_length)

    def chance(self, period_s: float, delay_s: float = 0.0) -> float:
        """That it is on time at its depth, with a pass every `period_s`, after a further delay."""
        chance = within(self.tokens * self.rounds[self.depth] * period_s, self.allowed_s - delay_s, self.steepness)
        return chance * self.within(period_s, self.gap_s) if self.gap_s < inf else chance

    def first_chance(self, first_s: float) -> float:
        """That a first token made so long from now is in time."""
        job = self.job
        return 1.0 if job.generated_tokens else self.within(first_s, job.ttft_limit_s - job.waited_s - job.lag_s)

    def within(self, needed_s: float, allowed_s: float) -> float:
        return within(needed_s, allowed_s, LOGISTIC / self.spread)

    @property
    def prompt_s(self) -> float:
        """The work on its prompt, in each model that its depth uses."""
        return self.prefill_s + self.warming_s if self.depth else self.prefill_s


def _limits(job: Job) -> list[tuple[float, float, bool]]:
    """Each allows some seconds, and more for each token to come. The last says if a later start uses them up."""
    made, limits = job.generated_tokens, []
    # Its first token was late, or its downlink could not carry the reply in time.
    if job.waited_s - job.streamed_s > job.ttft_limit_s if made else job.download_s > job.deadline_s:
        return [(0.0, 0.0, False)]
    if job.deadline_s < inf:
        deadline_s = job.deadline_s - job.deadline_per_token_s * max(job.predicted_tokens - made, 0)
        limits.append((deadline_s - job.lag_s, job.deadline_per_token_s, True))
    if job.timeout_s < inf:
        limits.append((job.timeout_s - job.waited_s - job.lag_s, 0.0, True))
    if (tpot_s := job.tpot_limit_s) < inf:  # which counts from its first token
        limits.append((tpot_s * (made - 1) - job.streamed_s if made else 0.0, tpot_s, made > 0))
    return limits


def within(needed_s: float, allowed_s: float, steepness: float) -> float:
    """The chance that what should take `needed_s` takes no more than is allowed."""
    if allowed_s >= _SURE * needed_s:
        return 1.0
    return 1 - 1 / (1 + (allowed_s / needed_s) ** steepness) if allowed_s > 0 else 0.0


def has_limit(job: Job) -> bool:
    return min(job.deadline_s, job.timeout_s, job.ttft_limit_s, job.tpot_limit_s, job.itl_limit_s) < inf


@cache
def _rounds(percent: int, depths: int) -> list[float]:
    return [1 / tokens_a_round(percent / 100, depth) for depth in range(depths)]
