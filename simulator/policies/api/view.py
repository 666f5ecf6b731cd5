"""What a continuous policy sees, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from simulator.hardware.machine import Machine
from simulator.policies.api.sender import Ended, Sender

Decide = TypeVar("Decide", bound=Callable[..., "Decision"])


@dataclass(frozen=True)
class Job(Sender):
    """A request as a policy sees it: predictions, and what has happened so far."""

    id: int
    input_tokens: int
    predicted_tokens: int  # of output; a request may outrun it
    generated_tokens: int
    prefill_tokens: int  # still to compute before it can decode
    acceptance: float  # predicted
    deadline_s: float  # the time left, for the larger of the predicted and generated lengths; infinite if none
    deadline_per_token_s: float  # how much later the deadline is for each token more
    lag_s: float  # the time that one token is expected to take to the device
    download_s: float  # and the whole output, if it were sent at once
    draftable: bool  # False if it is too long for the draft model
    depth: int  # the drafts that it gets each pass now
    accepted: int  # drafts of its that the target has accepted
    refused: int  # and rounds that ended on a refused draft
    round_trip_s: float = 0.0  # expected, for a round's drafts and verdict
    device_depth: int = 0  # above 0 if it drafts on its device
    streamed_s: float = 0.0  # since its first token was made
    cell: int = -1  # its shared cell, if it has one
    upload_delay_s: float = 0.0  # from its admission until its prompt is here, but for the bytes' time on the air
    evicted_tokens: int = 0  # of its prompt as it came, that the cache would still have had with the draft's memory

    @property
    def remaining_tokens(self) -> int:
        return max(self.predicted_tokens - self.generated_tokens, 1)


@dataclass(frozen=True)
class View:
    """A server between two passes."""

    now_s: float
    machine: Machine
    waiting: Sequence[Job]  # not yet admitted: at most `max_candidates`, earliest deadline first
    running: Sequence[Job]  # admitted: those in the batch, then those queued to join it, then those uploading
    arrived: Sequence[Job]  # since the last decision
    finished: Sequence[Job]  # since the last decision
    free_bytes: float  # of KV memory, beside what the batch holds now
    draft_loaded: bool
    draft_ready_s: float  # how long until the draft could run, if it were asked for now
    draft_tokens: int  # the scenario's depth, for policies that use a fixed one
    epoch_s: float
    max_batch_tokens: int
    max_sequences: int
    ended: Sequence[Ended] = ()  # since the last decision, however they did
    sets_band: bool = False  # the cells follow `Decision.band_weights`


@dataclass(frozen=True)
class Decision:
    """Requests go by `Job.id`. One that is neither admitted nor rejected goes on waiting."""

    admit: Sequence[int] = ()  # they join the batch in this order, as memory and the token budget allow
    reject: Sequence[int] = ()  # waiting or running
    depths: Mapping[int, int] = field(default_factory=dict)  # the others keep theirs, which starts at 0
    draft_loaded: bool | None = None  # None leaves the draft as it is, or loads it if a depth needs it
    review_s: float | None = None  # ask again after this long with no news; by default each epoch while any wait
    quiet_s: float = 0.0  # do not ask again within this long, news or not
    prefill_tokens: int | None = None  # the most prompt tokens in a pass, until the next decision
    depth: int = 0  # for those admitted that are not in `depths`, as far as the draft can take them
    by_deadline: bool = False  # those admitted join the batch earliest deadline first, and not in order
    drop_hopeless: bool = False  # reject one whose turn to join comes when it could not be in time even alone
    # The mode `device`: drafts a round, by id or for all admitted that have a device. It is taken up at the start only.
    device_depths: Mapping[int, int] = field(default_factory=dict)
    device_depth: int = 0
    # By id, its weight in its cell, both ways. The others keep theirs, which starts at 1.
    band_weights: Mapping[int, float] = field(default_factory=dict, kw_only=True)


class ContinuousPolicy(Protocol):
    """Decides at epochs who joins the one running batch, and how deep each member drafts.

    It may also have `uses_draft` (True by default: the draft starts loaded, if there is one); `every_pass`
    (False by default), with which it is asked before each pass that follows news, and not at epochs; and
    `keeps_views` (True by default). If that is False, it may read `running` only until `decide` returns, and the
    server makes only the jobs that it reads.
    """

    def decide(self, view: View) -> Decision: ...


def admits_all(decide: Decide) -> Decide:
    """Marks a `decide` that admits everyone in order of arrival, always on the same terms.

    The server asks it once, with nobody waiting, and applies those terms itself. That is several times as fast.
    """
    decide.admits_all = True  # type: ignore[attr-defined]
    return decide
