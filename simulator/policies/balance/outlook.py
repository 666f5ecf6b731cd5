"""What batches can be expected to achieve when their members' lengths are only predicted.

A padded batch releases its outputs when its longest member ends, and the longest of many is far above the mean. So a
batch that fits its predictions may still make most of its members late. Each is tried on samples of the lengths.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from simulator.policies.api.formulas import FAR_S, PAD, TOP, Formulas
from simulator.policies.api.problem import Problem, User
from simulator.request import Bools, Floats, Ints

_SAMPLES = 16
_NORMAL = np.array([NormalDist().inv_cdf((rank + 0.5) / _SAMPLES) for rank in range(_SAMPLES)])


@cache
def _ranks(users: int) -> Ints:
    """By user and sample. Each user has every quantile of its length once, in an order of its own."""
    return np.random.default_rng(0).permuted(np.tile(np.arange(_SAMPLES), (users, 1)), axis=1)


def _quantiles(user: User) -> Floats:
    """Of its length over the predicted one. If only the spread is known, it is taken to be gamma-distributed."""
    if len(user.likely_tokens):
        places = (np.arange(_SAMPLES) + 0.5) * len(user.likely_tokens) / _SAMPLES - 0.5
        tokens: Floats = np.interp(places, np.arange(len(user.likely_tokens)), user.likely_tokens)
        return tokens / user.output_tokens
    third = min(user.predicted_std / user.output_tokens, 1.5) / 3
    cubes: Floats = np.maximum(1 - third**2 + third * _NORMAL, 0) ** 3  # Wilson and Hilferty's approximation
    return cubes


class BatchOutlook:
    def __init__(self, problem: Problem) -> None:
        tokens, per_token_s = np.array([(user.output_tokens, user.deadline_per_token_s) for user in problem.users]).T
        quantiles = np.array([_quantiles(user) for user in problem.users])
        self._stretch = np.take_along_axis(quantiles, _ranks(len(tokens)), axis=1).T  # [sample, user]
        due_s = np.array([user.deadline_s - user.download_s for user in problem.users])
        self._due_s = np.minimum(due_s + per_token_s * tokens * (self._stretch - 1), FAR_S)

    def of(self, formulas: Formulas, members: Bools, start_s: Floats, planned_s: Floats) -> tuple[Floats, Floats]:
        """For each row of `members`, the mean number on time and the mean time at which the batch ends.

        Its passes begin at `start_s`, and would end at `planned_s` if every prediction were right.
        """
        costs, size, later = formulas.costs, members.sum(axis=1), formulas.steps - 1
        pad, top = ((members * formulas.caps[cap]).max(axis=1) for cap in (PAD, TOP))
        mean_later = np.maximum(members @ later / size, 1)
        first_s = size * costs.first_s(pad) + costs.first_fixed_s(size * 1.0, pad)
        work_s = costs.later_s(mean_later, pad + top, top) / mean_later  # of one member's step
        fixed_s = costs.fixed_by_size(len(later))[(size + 1) // 2]
        modelled_s = first_s + fixed_s * (members * later).max(axis=1) + work_s * (members @ later)
        pace = (planned_s - start_s) / modelled_s

        # By batch, sample and user, with the users in the order in which they end.
        steps = np.maximum(formulas.steps * self._stretch - 1, 0)
        order = steps.argsort(axis=1)
        steps, due_s = (np.take_along_axis(each, order, axis=1) for each in (steps, self._due_s))
        inside = members[:, order]
        longer = size[:, None, None] - inside.cumsum(axis=2)
        member_steps = (inside * steps).cumsum(axis=2) + longer * steps  # that all have taken by then
        ends_s = (pace * fixed_s)[:, None, None] * steps + (pace * work_s)[:, None, None] * member_steps
        ends_s += (start_s + pace * first_s)[:, None, None]
        release_s = (np.minimum(ends_s, due_s) * inside).max(axis=2, keepdims=True)  # one past its deadline is stopped
        on_time = inside & (np.maximum(ends_s, release_s) <= due_s)
        return on_time.sum(axis=2).mean(axis=1), release_s[:, :, 0].mean(axis=1)
