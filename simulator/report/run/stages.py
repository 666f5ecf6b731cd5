"""The stages of a request's life, with the decoding of one that drafted on its device split into its rounds' parts."""

from collections.abc import Sequence

import numpy as np

from simulator.request import STAGES, Floats
from simulator.results.table import Table

ROUND_STAGES = {
    "drafting_s": "drafting", "round_radio_s": "round radio", "round_backhaul_s": "round backhaul",
    "round_wait_s": "round wait", "verifying_s": "verifying",
}  # fmt: skip


def stage_times_s(requests: Table, order: Sequence[str] = STAGES) -> dict[str, Floats]:
    """Each stage's column, by its name. They add up to `elapsed_s`."""
    times_s = {}
    for stage in order:
        times_s[stage] = requests[f"{stage}_s"]
        if stage == "decode" and "rounds" in requests.columns:
            times_s[stage] = np.where(np.isnan(requests["rounds"]), times_s[stage], 0)
            times_s |= {name: np.nan_to_num(requests[column]) for column, name in ROUND_STAGES.items()}
    return times_s


def queue_apart(requests: Table, times_s: dict[str, Floats]) -> dict[str, Floats]:
    """Splits off the part of a miss's wait for a static batch that is charged to the radio."""
    radio_s = np.maximum(requests["lost_radio_s"] - requests["uplink_s"] - requests["downlink_s"], 0)
    waits_s = radio_s + sum(requests[f"lost_{cause}_s"] for cause in ("compute", "memory", "epoch"))
    held = radio_s > 1e-9
    if not held.any():
        return times_s
    uploads_s = np.divide(times_s["queue"] * radio_s, waits_s, out=np.zeros(len(requests)), where=held)
    return (
        {"uplink": times_s["uplink"], "queue for uploads": uploads_s}
        | times_s
        | {"queue": times_s["queue"] - uploads_s}
    )
