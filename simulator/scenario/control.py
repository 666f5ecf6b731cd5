"""The scenario's `control` table."""

from pydantic import Field

from simulator.scenario.limits import MAX_REPLICAS, MAX_SECONDS
from simulator.validation import Positive, Section, Whole


class ControlSettings(Section):
    """What changes the servers as a run goes."""

    controller: str = "none"
    """`none`, or `autoscale`, which sets each server's replicas by its load."""
    period_s: float = Field(5.0, ge=1e-3, le=MAX_SECONDS)
    """How often the controller is asked."""
    target_load: Positive | None = None
    """The requests that `autoscale` wants on each replica. By default, 70% of what one can hold within their limits."""
    min_replicas: Whole = Field(1, ge=0, le=MAX_REPLICAS)
    """The fewest that `autoscale` leaves at a server, unless it started with fewer."""
    scale_down_delay_s: float = Field(300.0, ge=0, le=MAX_SECONDS)
    """For how long a replica must have been spare before `autoscale` stops it."""
