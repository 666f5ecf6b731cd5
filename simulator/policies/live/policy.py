"""`live`: admission, draft depths and the draft's memory, chosen so that the most requests are within their limits."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import Field, PrivateAttr

from simulator.policies.api.view import Decision, View
from simulator.policies.live.scheduler import LiveScheduler
from simulator.policies.live.tuning import Tuning
from simulator.validation import Count, Section


class _Live(Section):
    tuning: ClassVar[Tuning] = Tuning()
    uses_draft: ClassVar[bool] = True
    every_pass: ClassVar[bool] = True
    keeps_views: ClassVar[bool] = False
    _scheduler: "LiveScheduler | None" = PrivateAttr(None)

    def decide(self, view: View) -> Decision:
        # Reading it as an attribute takes pydantic's slow path, which would be 1% of a run.
        scheduler: LiveScheduler | None = (self.__pydantic_private__ or {})["_scheduler"]
        if scheduler is None:
            scheduler = self._scheduler = LiveScheduler(view, self.depths(view), self.tuning)
        return scheduler.decide(view)

    @abstractmethod
    def depths(self, view: View) -> list[int]:
        """Those that it may give a request that is draftable."""


class Live(_Live):
    """Continuous batching that chooses whom to admit, each one's draft depth and whether the draft is loaded."""

    max_depth: Count = Field(5, le=16)

    def depths(self, view: View) -> list[int]:
        return list(range(self.max_depth + 1))


class LiveAd(_Live):
    """`live` held to AD."""

    uses_draft: ClassVar[bool] = False

    def depths(self, view: View) -> list[int]:
        return [0]


class LiveSd(_Live):
    """`live` held to SD at a fixed depth."""

    needs_draft: ClassVar[bool] = True
    always_drafts: ClassVar[bool] = True

    def depths(self, view: View) -> list[int]:
        return [view.draft_tokens]
