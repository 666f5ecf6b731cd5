"""A run's records as the tables that users get."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.clock import SECOND
from simulator.request import OUTCOMES, REASONS, STAGES, Floats, Ints, Requests
from simulator.results.causes import CAUSES, CHARGED
from simulator.results.drafting import ROUND_COLUMNS
from simulator.results.limits import LIMITS
from simulator.results.radio_causes import RADIO_CAUSES
from simulator.results.records import EPOCH_COLUMNS, ServerLog
from simulator.results.table import Table

LABELS: dict[str, tuple[str, ...]] = {
    "mode": ("ad", "sd"), "outcome": OUTCOMES, "miss_cause": CAUSES, "reason": REASONS[1:], "missed": LIMITS,
    "radio_cause": RADIO_CAUSES,
}  # fmt: skip


def cell_names(network: dict[str, Any] | None) -> tuple[str, ...]:
    return tuple(node["name"] for node in network["nodes"] if node["kind"] == "cell") if network else ()


def requests_table(
    requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog], cells: tuple[str, ...]
) -> Table:
    started, ids, zeros = records["batch"] >= 0, np.arange(len(requests)), np.zeros(len(requests), np.int64)
    place = records["server"].astype(np.int16)  # of its replica, or -1
    user, user_names = requests.user_labels()
    columns = {
        "id": ids,
        "class": requests.group,
        "user": user,
        "server": _codes([server.name for server in servers])[place],
        "arrival_s": requests.arrival_s,
        "input_tokens": requests.input_tokens,
        "output_tokens": requests.output_tokens,
        "deadline_s": np.where(np.isfinite(requests.deadline_s), requests.deadline_s, np.nan),
        **{name: records[name] for name in ("distance_m", "uplink_snr_db", "downlink_snr_db")},
        "batch": np.where(started, records["batch"], np.nan),
        "mode": np.where(started, records["drafted"], -1).astype(np.int8),
        "outcome": records["outcome"].astype(np.int8),
        **{name: records[name] for name in ("miss_cause", "ttft_s", "tpot_s", "latency_s")},
        **{f"{stage}_s": records[f"{stage}_s"] for stage in STAGES},
        "elapsed_s": records["elapsed_s"],
        "generated_tokens": records["generated_tokens"].astype(np.int64),
        "reason": records["reason"].astype(np.int8) - 1,
        "missed": records["missed"],
        "cell": records["cell"].astype(np.int32) if cells else np.full(len(requests), -1, dtype=np.int8),
        "handovers": records["handovers"].astype(np.int64),
        "acceptance": requests.acceptance,
        "predicted_tokens": requests.predicted_tokens * (1.0 if requests.predicted else np.nan),
        "pad_tokens": np.where(records["pad_tokens"], records["pad_tokens"], np.nan),
        "compute_share": records["compute_share"],
        "alone_s": records["alone_s"],
        **{f"lost_{cause}_s": records[f"lost_{cause}_s"] for cause in CHARGED if cause != "drafting"},
        "session": ids if requests.session is None else requests.session,
        "turn": zeros if requests.turn is None else requests.turn,
        "attempt": zeros if requests.attempt is None else requests.attempt,
        "cached_tokens": records["cached_tokens"].astype(np.int64),
        "gpu_s": records["gpu_s"],
        "longest_gap_s": records["longest_gap_s"],
        "radio_cause": records["radio_cause"],
        "received_s": records["received_s"],
        "replica": np.array([*(server.replica for server in servers), np.nan])[place],
        "model": _codes([server.model for server in servers])[place],
    }
    labels = LABELS | {"class": requests.class_names, "server": _names(servers), "cell": cells}
    labels["model"] = tuple(dict.fromkeys(server.model for server in servers))
    if "rounds" in records:
        columns |= {name: records[name] for name in (*ROUND_COLUMNS, "lost_drafting_s")}
        columns["mode"][~np.isnan(records["rounds"])] = len(LABELS["mode"])
        labels["mode"] += ("device",)
    return Table(columns, labels | ({"user": user_names} if user_names else {}))


def epochs_table(servers: Sequence[ServerLog]) -> Table:
    histories = [server.epochs() for server in servers]
    time_s = np.concatenate([history["time_s"] for history in histories])
    server = np.arange(len(servers), dtype=np.int16).repeat([len(history["time_s"]) for history in histories])
    order = np.argsort(time_s, kind="stable")
    columns: dict[str, Any] = {"time_s": time_s[order], "server": _codes([log.name for log in servers])[server[order]]}
    for name in EPOCH_COLUMNS[1:]:
        values = np.concatenate([history[name] for history in histories])[order]
        columns[name] = values if name.endswith("_share") else values.astype(np.int64)
    columns["replica"] = np.array([float(log.replica) for log in servers])[server[order]]
    return Table(columns, {"server": _names(servers)})


def tokens_table(requests: Requests, tokens: dict[int, tuple[Ints, Ints]]) -> Table:
    ids = np.array(sorted(tokens), dtype=np.int64)
    counts = np.array([len(tokens[number][0]) for number in ids], dtype=np.int64)
    made, delivered = (np.concatenate([[], *(tokens[number][side] for number in ids)]) for side in (0, 1))
    arrival_s = requests.arrival_s[ids].repeat(counts)
    return Table(
        {
            "id": ids.repeat(counts),
            "token": np.arange(len(made)) - (counts.cumsum() - counts).repeat(counts),
            "made_s": arrival_s + made / SECOND,
            "delivered_s": np.where(delivered < 0, np.nan, arrival_s + delivered / SECOND),
        }
    )


def _names(servers: Sequence[ServerLog]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(server.name for server in servers))


def _codes(labels: list[str]) -> NDArray[np.int16]:
    """Each one's place among the distinct labels, and then -1, so that an index of -1 stays none."""
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    return np.array([*map(places.__getitem__, labels), -1], np.int16)
