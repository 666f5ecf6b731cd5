"""The scenario's `analysis` table."""

from pydantic import Field

from simulator.scenario.limits import MAX_SECONDS
from simulator.validation import Count, Section


class Analysis(Section):
    window_s: float | None = Field(None, ge=1e-6, le=MAX_SECONDS)
    """The length of a window in the time series. By default a round number that gives at most 100."""
    warmup_s: float = Field(0.0, ge=0, le=MAX_SECONDS)
    """Requests that arrive before this are left out of the summary and the episodes."""
    episode_miss_share: float = Field(0.1, ge=0, lt=1)
    """An episode is a stretch of requests with a larger share of misses than this."""
    recovery_windows: Count = Field(2, le=1_000_000)
    """This many calm windows end an episode. Here a window is a hundredth of the requests, from 10 to 1,000."""
