"""Policies that admit everyone, and differ only in the queue's order and the decoding mode. They need no epochs."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from simulator.policies.api.view import Decision, View, admits_all
from simulator.scenario.limits import MAX_DRAFT_TOKENS
from simulator.validation import Section, Whole

_Row = Annotated[list[Annotated[Whole, Field(ge=0)]], Field(min_length=3, max_length=3)]


class QueuePolicy(Section):
    drop_hopeless: bool = False  # reject a request whose turn comes when it could not be in time even alone

    by_deadline: ClassVar[bool] = False
    uses_draft: ClassVar[bool] = False
    uses_devices: ClassVar[bool] = False
    every_pass: ClassVar[bool] = True

    @property
    def decide(self) -> Callable[[View], Decision]:
        return self._admit_all

    @admits_all
    def _admit_all(self, view: View) -> Decision:
        waiting = {job.id for job in view.waiting}
        first_come = [job.id for job in view.arrived if job.id in waiting]
        return Decision(
            admit=[*sorted(waiting.difference(first_come)), *first_come],
            depth=view.draft_tokens if self.uses_draft else 0,
            by_deadline=self.by_deadline,
            drop_hopeless=self.drop_hopeless,
            device_depth=view.draft_tokens if self.uses_devices else 0,
        )


class _Drafting(QueuePolicy):
    depth_by_batch_size: list[_Row] = Field(
        default=[],
        description="Rows of [least size, greatest size, depth] that set the draft depth by the batch's size, as "
        "vLLM's `num_speculative_tokens_per_batch_size` does. A size in no row takes the depth of the row before.",
    )

    uses_draft: ClassVar[bool] = True
    needs_draft: ClassVar[bool] = True
    always_drafts: ClassVar[bool] = True

    @field_validator("depth_by_batch_size")
    @classmethod
    def _in_order(cls, rows: list[_Row]) -> list[_Row]:
        if rows and rows[0][0] != 1:
            raise ValueError("the first row must start at a batch of 1")
        if any(least > most for least, most, _ in rows) or any(low[1] >= high[0] for low, high in pairwise(rows)):
            raise ValueError("the rows' sizes must rise, and may not overlap")
        if any(depth > MAX_DRAFT_TOKENS for *_, depth in rows):
            raise ValueError(f"a depth is from 0 to {MAX_DRAFT_TOKENS}")
        return rows

    @property
    def decide(self) -> Callable[[View], Decision]:
        """With one depth, the terms never change, and the server applies them itself."""
        return self._follow_batch_size if self.depth_by_batch_size else self._admit_all

    def _follow_batch_size(self, view: View) -> Decision:
        jobs = [*view.running, *view.waiting]
        decoding = sum(not job.prefill_tokens for job in jobs)
        size = max(min(decoding + (decoding < len(jobs)), view.max_sequences), 1)  # with the prompt that is next
        depth = next(depth for least, _, depth in reversed(self.depth_by_batch_size) if least <= size)
        changes = {job.id: depth for job in view.running if job.depth != depth and job.draftable}
        return replace(self._admit_all(view), depth=depth, depths=changes, draft_loaded=True)


class FcfsAd(QueuePolicy):
    """Continuous batching, first come, first served: what vLLM does."""


class FcfsSd(_Drafting):
    """Continuous batching, first come, first served, with SD at a fixed depth."""


class FcfsDevice(QueuePolicy):
    """Continuous batching, first come, first served, with drafts from each class's device at a fixed depth."""

    uses_devices: ClassVar[bool] = True


class EdfAd(QueuePolicy):
    """Continuous batching, earliest deadline first."""

    by_deadline: ClassVar[bool] = True


class EdfSd(_Drafting):
    """Continuous batching, earliest deadline first, with SD at a fixed depth."""

    by_deadline: ClassVar[bool] = True
