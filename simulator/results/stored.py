"""Reads a saved result, from its folder alone."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simulator.errors import InputError, later_format
from simulator.request import OUTCOMES, STAGES
from simulator.results.causes import CAUSES, CHARGED
from simulator.results.columns import LABELS, cell_names
from simulator.results.csvfile import from_text
from simulator.results.drafting import ROUND_COLUMNS
from simulator.results.episodes import EPISODE_COLUMNS
from simulator.results.folder import check_unchanged
from simulator.results.result import Result
from simulator.results.table import Table
from simulator.results.timeseries import GPU_COLUMNS, REPLICA_COLUMNS
from simulator.results.triggers import TRIGGER_COLUMNS, TRIGGERS
from simulator.scenario.loading import take_stored
from simulator.scenario.schema import Scenario
from simulator.validation import read_text, read_toml, validate
from simulator.version import RESULTS_FORMAT

_AGAIN = "Restore it, or run the scenario again."
_LATER_CAUSES = "drafting", "no_streaming", "cold_start"
_AT_ONCE = 2**16  # rows


def _typed(kind: Any, *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, kind)


_SUMMARY_KEYS = (
    _typed(int, "version", "requests", "warmup_requests")
    | _typed(float | int, "window_s")
    | _typed(float | int | None, "on_time_share", "worst_window_on_time_share")
    | _typed(dict, "assumed", "outcomes", "episodes", "ttft_s", "tpot_s", "latency_s", "slack_s", "modes")
    | _typed(dict, "miss_causes", "fairness", "by_class", "by_size", "servers")
    | _typed(dict | None, "energy", "measured_error")
    | _typed(list, "warnings", "notes")
)
_PLACE_COLUMNS = _typed(int, "arrivals", "misses") | _typed(float, "time_s", "end_s", "miss_share", "queue")
# The columns that every file of format 1 has, with labels as `object`.
_COLUMNS = {
    "requests": _typed(int, "id", "input_tokens", "output_tokens", "generated_tokens", "handovers")
    | _typed("Int64", "batch", "pad_tokens", "predicted_tokens")
    | _typed(object, "class", "user", "cell", "server", "mode", "outcome", "miss_cause", "reason", "missed")
    | _typed(float, "arrival_s", "deadline_s", "ttft_s", "tpot_s", "latency_s", "elapsed_s", "alone_s")
    | _typed(float, "distance_m", "uplink_snr_db", "downlink_snr_db", "acceptance", "compute_share")
    | _typed(
        float,
        *(f"{stage}_s" for stage in STAGES),
        *(f"lost_{cause}_s" for cause in CHARGED if cause not in _LATER_CAUSES),
    ),
    "timeseries": _typed(
        int, "arrivals", *OUTCOMES, *(f"miss_{cause}" for cause in CAUSES if cause not in _LATER_CAUSES)
    )
    | _typed(float, "time_s", "miss_share", "queue", "ad_share", "sd_share", "memory_bytes", "uplink_snr_db"),
    "episodes": EPISODE_COLUMNS | _typed(object, "cause"),
    "epochs": _typed(int, "waiting", "admitted", "memory_bytes")
    | _typed(float, "time_s", "ad_share", "sd_share")
    | _typed(object, "server"),
    "tokens": _typed(int, "id", "token") | _typed(float, "made_s", "delivered_s"),
    "servers": _PLACE_COLUMNS | _typed(object, "server") | _typed(float, *GPU_COLUMNS),
    "cells": _PLACE_COLUMNS | _typed(object, "cell"),
}
_OPTIONAL_TABLES = ("tokens", "servers", "cells")
# Those added since, which a folder saved by an earlier release does not have.
_LATER_COLUMNS = {
    "requests": _typed(int, "session", "turn", "attempt", "cached_tokens")
    | _typed(float, "gpu_s", "received_s", "longest_gap_s", *ROUND_COLUMNS, "lost_drafting_s", "lost_cold_start_s")
    | _typed(float, "measured_ttft_s", "measured_latency_s")
    | _typed(object, "radio_cause", "model")
    | _typed("Int64", "replica"),
    "epochs": _typed(int, "kv_bytes") | _typed("Int64", "replica"),
    "servers": _typed(float, *REPLICA_COLUMNS),
    "timeseries": _typed(float, *GPU_COLUMNS, *REPLICA_COLUMNS)
    | _typed(int, *(f"miss_{cause}" for cause in _LATER_CAUSES), "retries")
    | _typed(object, "time"),
    "episodes": TRIGGER_COLUMNS | _typed(int, "rank") | _typed(object, "trigger", "onset_time", "end_time"),
}


def read_result(folder: Path, tokens: bool) -> Result:
    summary = _summary(folder)
    for name in ("summary.json", "scenario.toml", "network.json"):
        check_unchanged(folder / name)
    data = read_toml(folder / "scenario.toml")
    _, origin = take_stored(data, "")
    scenario = validate(Scenario, data, str(folder / "scenario.toml")).coming_from(origin)
    network = _network(folder / "network.json")
    labels = LABELS | {
        "class": tuple(summary["by_class"]),
        "mode": LABELS["mode"] + ("device",) * ("device" in summary["modes"]),
        "server": tuple(summary["servers"]),
        "cell": cell_names(network),
        "cause": CAUSES,
        "trigger": TRIGGERS,
    }

    wanted = [name for name in _COLUMNS if tokens or name != "tokens"]
    names = [name for name in wanted if name not in _OPTIONAL_TABLES or (folder / f"{name}.csv").exists()]
    tables = {name: _table(folder, name, labels) for name in names}

    requests, causes = tables["requests"], dict.fromkeys(CAUSES, 0) | summary["miss_causes"]
    if not np.array_equal(requests["id"], np.arange(summary["requests"] + summary["warmup_requests"])):
        raise InputError(f"{folder / 'requests.csv'}: rows have been added, removed or sorted. {_AGAIN}")
    if requests.rows(slice(summary["warmup_requests"], None)).counts("miss_cause") != causes:
        raise InputError(f"{folder / 'requests.csv'}: its miss causes are not those of summary.json. {_AGAIN}")
    if tables["timeseries"]["arrivals"].sum() != len(requests):
        raise InputError(f"{folder / 'timeseries.csv'}: its arrivals are not those of requests.csv. {_AGAIN}")
    if "" in (models := requests.labels.get("model", ())):  # of those that reached no server
        code, none = requests["model"], models.index("")
        requests.columns["model"] = np.where(code == none, -1, code - (code > none))
        requests.labels["model"] = tuple(filter(None, models))
    if all(re.fullmatch("0|[1-9][0-9]{0,17}", name) for name in requests.labels["user"]):  # numbered, and not named
        requests.columns["user"] = np.array(requests.labels.pop("user"), dtype=np.int64)[requests["user"]]
    return Result(scenario, summary, tables, network)


def _summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    if not path.is_file():
        raise InputError(f"{folder}: holds no run, since it has no summary.json. Give the folder of a run's --out.")
    summary = _json(path)
    if isinstance(version := summary.get("version"), int) and version > RESULTS_FORMAT:
        raise later_format(path, version, RESULTS_FORMAT)
    if missing := [key for key, kind in _SUMMARY_KEYS.items() if not isinstance(summary.get(key, ...), kind)]:
        raise InputError(
            f"{path}: is not one run's summary: it has no valid '{missing[0]}'. Give the folder of a run's --out."
        )
    return summary


def _network(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    if not (network := _json(path)).keys() >= {"nodes", "links", "axes"}:
        raise InputError(f"{path}: is not as balance-sim wrote it. {_AGAIN}")
    return network


def _json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON: {error}. {_AGAIN}") from None
    return data if isinstance(data, dict) else {}


def _table(folder: Path, name: str, labels: dict[str, tuple[str, ...]]) -> Table:
    """Read in parts, since pandas needs twice a table's memory to read it whole."""
    path, types = folder / f"{name}.csv", _COLUMNS[name] | _LATER_COLUMNS.get(name, {})
    try:
        # Columns that a user or a later release has added are passed over.
        header = pd.read_csv(path, nrows=0).columns
        names = [name for name in header if name in types or name.startswith("miss_share:")]
        if missing := [column for column in _COLUMNS[name] if column not in names]:
            raise ValueError(f"it has no column {missing[0]}")
        texts = [column for column in names if types.get(column) is object]
        codes = {column: {label: code for code, label in enumerate(labels.get(column, ()))} for column in texts}
        dtype, empty = dict.fromkeys(names, float) | types, {column: [""] for column in names if column not in texts}
        parts: dict[str, list[NDArray[Any]]] = {column: [] for column in names}
        with pd.read_csv(
            path, usecols=names, dtype=dtype, keep_default_na=False, na_values=empty, chunksize=_AT_ONCE
        ) as frames:
            for frame in frames:
                for column in texts:
                    frame[column] = _coded(frame[column], codes[column], closed=column in labels)
                for column, values in Table.of(frame).columns.items():
                    parts[column].append(values)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: is not as balance-sim wrote it: {error}. {_AGAIN}") from None
    if len(names) == len(header):  # a column of the user's own changes the hash, and is no damage
        check_unchanged(path)
    columns = {column: np.concatenate(parts.pop(column)) for column in names}
    return Table(columns, {column: tuple(known) for column, known in codes.items()})


def _coded(cells: "pd.Series[Any]", codes: dict[str, int], closed: bool) -> NDArray[np.int32]:
    """Adds new labels to `codes`, unless it is `closed`. There an empty cell is -1."""
    places, found = pd.factorize(cells, use_na_sentinel=False)
    texts = [from_text(str(text)) for text in found]
    if closed and (unknown := set(texts) - {"", *codes}):
        raise ValueError(f"{cells.name} cannot be '{min(unknown)}'")
    coded = [codes.get(text, -1) if closed else codes.setdefault(text, len(codes)) for text in texts]
    return np.array(coded, dtype=np.int32)[places]
