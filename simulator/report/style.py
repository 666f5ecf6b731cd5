"""One colour for each policy, cause and stage, in every picture.

The colours are from the colour-blind-safe sets of Okabe and Ito, and of Paul Tol. There are more policies than any
such set has colours, so markers tell them apart too. Markers, dashes and hatches also keep a figure legible in grey.
"""

import zlib
from typing import Any

CAUSE_COLOURS = {
    "infeasible": "#999933", "radio": "#88CCEE", "network": "#44AA99", "compute": "#CC6677", "memory": "#332288",
    "epoch": "#DDCC77", "batch_mates": "#117733", "prediction": "#AA4499", "outage": "#882255", "drafting": "#EE7733",
    "no_streaming": "#BBBBBB", "cold_start": "#0077BB",
}  # fmt: skip
STAGE_COLOURS = {
    "uplink": "#56B4E9", "backhaul": "#009E73", "queue": "#BBBBBB", "prefill": "#E69F00", "decode": "#D55E00",
    "preempted": "#000000", "hold": "#F0E442", "downlink": "#0072B2",
    "drafting": "#EE7733", "round radio": "#88CCEE", "round backhaul": "#117733", "round wait": "#777777",
    "verifying": "#882255", "queue for uploads": "#88CCEE",
}  # fmt: skip
MODE_COLOURS = {"ad": "#0072B2", "sd": "#009E73"}
_HATCHES = {
    "infeasible": "++", "radio": "...", "network": "\\\\\\", "memory": "xxx", "epoch": "|||", "batch_mates": "---",
    "prediction": "oo", "outage": "///", "uplink": "...", "backhaul": "\\\\\\", "prefill": "///", "preempted": "xxx",
    "hold": "|||", "downlink": "---", "sd": "///", "drafting": "ooo", "round radio": "+++", "round backhaul": "***",
    "round wait": "//", "no_streaming": "**", "queue for uploads": "xx", "cold_start": "xx",
}  # fmt: skip
_PALE = ("radio", "epoch", "uplink", "hold", "round radio", "queue for uploads")
INK, FAINT = "#333333", "#CCCCCC"
# For the classes of one run, in order.
CLASS_STYLES = (
    ("#0072B2", "-"), ("#E69F00", "--"), ("#009E73", "-."), ("#CC79A7", ":"), ("#56B4E9", "--"), ("#000000", ":"),
)  # fmt: skip

POLICY_STYLES = {
    "balance": ("#D55E00", "o"), "ad-only": ("#0072B2", "s"), "sd-only": ("#009E73", "^"),
    "two-ad": ("#56B4E9", "D"), "balance-plus": ("#882255", "*"), "exact": ("#000000", "x"),
    "equal-compute": ("#E69F00", "v"), "equal-memory": ("#CC79A7", "<"), "equal-both": ("#777777", ">"),
    "fcfs-ad": ("#332288", "P"), "fcfs-sd": ("#44AA99", "X"), "edf-ad": ("#88CCEE", "p"), "edf-sd": ("#999933", "<"),
    "live": ("#AA3377", "D"), "live-ad": ("#004488", "v"), "live-sd": ("#117733", ">"),
    "fcfs-device": ("#997700", "h"),
}  # fmt: skip
_OWN = (("#CC3311", "1"), ("#DDCC77", "2"), ("#EE7733", "3"), ("#663333", "4"))


def fill_style(name: str) -> dict[str, Any]:
    """Matplotlib's keys for an area of a cause, a stage or a mode."""
    colour, lines = (CAUSE_COLOURS | STAGE_COLOURS | MODE_COLOURS)[name], INK if name in _PALE else "white"
    return {"facecolor": colour, "hatch": _HATCHES.get(name), "edgecolor": lines, "linewidth": 0}


def policy_style(name: str) -> dict[str, str]:
    """Matplotlib's `color` and `marker` for a policy, a user's own too."""
    colour, marker = POLICY_STYLES.get(name) or _OWN[zlib.crc32(name.encode()) % len(_OWN)]
    return {"color": colour, "marker": marker}
