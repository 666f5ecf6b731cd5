"""How far `live` trusts a prediction of acceptance against a request's own drafts."""

from collections.abc import Sequence

from simulator.policies.api.view import Job

_MEMORY = 200  # requests
_FEW_DRAFTS = 10


class Learner:
    def __init__(self) -> None:
        self._variance = 0.01  # of the prediction's error, less what chance explains
        self._count, self.prediction_drafts = 1, _worth(self._variance)

    def observe(self, finished: Sequence[Job]) -> None:
        for job in finished:
            if (drafts := job.accepted + job.refused) >= _FEW_DRAFTS:
                seen = job.accepted / drafts
                variance = (seen - job.acceptance) ** 2 - seen * (1 - seen) / (drafts - 1)
                self._count = min(self._count + 1, _MEMORY)
                self._variance += (variance - self._variance) / self._count
        self.prediction_drafts = _worth(self._variance)


def _worth(variance: float) -> float:
    """A prediction with variance v says as much as about A (1 - A) / v drafts."""
    return 0.2 / max(variance, 0.001)
