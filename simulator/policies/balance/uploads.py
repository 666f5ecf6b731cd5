"""Band shares with which a plan's uploads end together, since a batch cannot start before the last of them."""

from collections import defaultdict
from dataclasses import replace

from simulator.policies.api.problem import Plan, Problem


def with_uploads_ending_together(problem: Problem, plan: Plan) -> Plan:
    """Each cell's band is divided in proportion to the time that its uploads would take with all of it.

    The plan is left as it is if those shares would make a member late.
    """
    users, needs_s, cells_s = problem.users, dict[int, float](), defaultdict[int, float](float)
    for place in (place for batch in plan.batches for place in batch.users):
        if not users[place].uplink_bits_per_s:
            return plan
        needs_s[place] = users[place].whole_band_s
        cells_s[users[place].cell] += needs_s[place]
    if not any(cells_s.values()):
        return plan
    batches = [
        replace(batch, band_shares=[needs_s[place] / (cells_s[users[place].cell] or 1) for place in batch.users])
        for batch in plan.batches
    ]
    return replace(plan, batches=batches) if problem.feasible(*batches) else plan
