"""Finds the channel and the cell scheduler that a run is given in place of its scenario's."""

from typing import Any

from simulator.errors import InputError, suggest
from simulator.plugins import Plugin, find_plugin, is_reference
from simulator.radio.schedulers import SCHEDULERS
from simulator.scenario.radio import RadioSettings


def find_radio(
    radio: RadioSettings, channel: Any, scheduler: Any
) -> tuple[RadioSettings, Plugin | None, Plugin | None]:
    """The settings as they will run, the user's own channel, and the scheduler. Equal shares need none."""
    if channel is not None:
        if isinstance(channel, str) and not is_reference(channel):
            raise InputError(f"channel: '{channel}' is not file.py:Name or module:Name. For ours, set radio.model.")
        channel = find_plugin("channel", channel, "rate_bits_per_s(view)")
        radio = radio.model_copy(update={"model": "fading"})  # which still moves the users
    if scheduler is None:
        scheduler = radio.scheduler
    elif radio.access != "shared" or radio.model == "none":
        raise InputError('cell_scheduler: there is no cell to share. Set radio.access = "shared", and a radio.model.')
    if not isinstance(scheduler, str) or is_reference(scheduler):
        radio = radio.model_copy(update={"scheduler": "equal"}) if radio.scheduler == "policy" else radio
        return radio, channel, find_plugin("cell scheduler", scheduler, "shares(view)")
    if scheduler not in SCHEDULERS:
        raise InputError(f"cell_scheduler: there is no '{scheduler}'. {suggest(scheduler, SCHEDULERS)}")
    built_in = SCHEDULERS[scheduler]
    return radio.model_copy(update={"scheduler": scheduler}), channel, Plugin(scheduler, built_in) if built_in else None
