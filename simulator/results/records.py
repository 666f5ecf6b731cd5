"""What a run writes down as it goes. Flat numbers only, so that a million requests stay small."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan
from struct import Struct

import numpy as np

from simulator.clock import NEVER, SECOND
from simulator.hardware.machine import Machine
from simulator.request import OUTCOMES, REASONS, STAGES, Floats, Ints, Outcome, Reason, Rounds, Route, Service
from simulator.scenario.server import ServerSettings

_TIMES = (
    *(f"{stage}_s" for stage in STAGES),
    "elapsed_s",
    "ttft_s",
    "epoch_wait_s",
    "memory_wait_s",
    "gpu_s",
    "longest_gap_s",
    "served_gap_s",
    "received_s",
)
_OTHERS = (
    "outcome", "reason", "missed", "server", "batch", "drafted", "generated_tokens", "pad_tokens", "compute_share",
    "link_estimate_s", "distance_m", "uplink_snr_db", "downlink_snr_db", "backhaul_estimate_s", "cell", "handovers",
    "cached_tokens", "short_of_memory", "crowded_share", "accepted",
)  # fmt: skip
_ROW = Struct(f"{len(_TIMES) + len(_OTHERS)}d")  # packing a row is several times as quick as assigning it
_OUTCOME_CODES = {outcome: code for code, outcome in enumerate(OUTCOMES)}
_REASON_CODES = {reason: code for code, reason in enumerate(REASONS)}


class Ledger:
    """A row for each request that has ended, by id. It starts with room for `size`, and grows."""

    def __init__(self, size: int, keep_tokens: bool) -> None:
        self.ended = self.last_end = 0
        self._done = bytearray(size)
        self._rows = np.empty((size, len(_TIMES) + len(_OTHERS)))
        self._bytes = self._rows.data
        # By request: when each token was made, and delivered (-1 if it never was), in ticks after arrival.
        self.tokens: dict[int, tuple[Ints, Ints]] | None = {} if keep_tokens else None
        self.cold_waits: dict[int, int] = {}  # for how long each that had to waited for a replica
        self.airtimes: dict[int, tuple[int, float]] = {}  # of uploads that a policy could hold: the cell, and its time
        self.rounds: dict[int, Rounds] = {}  # of the requests that drafted on their device

    def record(
        self, service: Service, route: Route, outcome: Outcome, reason: Reason, missed: int, now: int,
        first_seen: int | None, gap: int,
    ) -> None:  # fmt: skip
        """Ends a request. `first_seen` is when its first token reached the device, if one did; `gap` is its longest."""
        request = service.request
        if request.id >= len(self._done):
            self._grow(request.id + request.id // 2 + 1)
        if self._done[request.id]:
            raise RuntimeError(f"request {request.id} ended twice")
        self._done[request.id] = True
        self.ended, self.last_end = self.ended + 1, now
        request.enter(request.stage, now)
        _ROW.pack_into(
            self._bytes, request.id * _ROW.size,
            *request.spent, now - request.arrival, nan if first_seen is None else first_seen - request.arrival,
            service.epoch_wait, service.memory_wait, service.gpu_time, gap, service.longest_gap, route.received,
            _OUTCOME_CODES[outcome], _REASON_CODES[reason], missed, route.server, service.started_in, service.drafted,
            service.committed_tokens, service.pad_tokens, service.compute_share,
            route.link_estimate_s, route.distance_m, route.uplink_snr_db, route.downlink_snr_db,
            route.backhaul_estimate_s, route.cell, route.handovers, service.cached_tokens, service.short_of_memory,
            route.crowded_share, service.accepted,
        )  # fmt: skip

    def _grow(self, size: int) -> None:
        rows = np.empty((size, self._rows.shape[1]))
        rows[: len(self._rows)] = self._rows
        self._rows, self._bytes = rows, rows.data
        self._done += bytes(size - len(self._done))

    def close(self, sent: int) -> dict[str, Floats]:
        """The columns of the `sent` requests, with times in seconds."""
        if self.ended < sent:
            raise RuntimeError(f"request {(self._done + bytes(1)).index(0)} never ended")
        self._rows = self._rows[:sent]
        self._rows[:, : len(_TIMES)] /= SECOND
        columns = dict(zip(_TIMES + _OTHERS, self._rows.T, strict=True))
        return columns | {"missed": columns["missed"].astype(np.int8)}


EPOCH_COLUMNS = ("time_s", "waiting", "admitted", "ad_share", "sd_share", "memory_bytes", "kv_bytes")
_STATE = (*EPOCH_COLUMNS, "draft_loaded")
# A static batch: when it was decided, when its last prompt left the radio, when its passes began and ended, and
# for how long they would have filled the bandwidth that batches share.
BATCH_COLUMNS = ("decided_s", "sent_s", "start_s", "end_s", "reading_s")


@dataclass
class ServerLog:
    """One replica's history. It has the `name` of its server, as all the replicas there do."""

    name: str
    settings: ServerSettings
    machine: Machine
    model: str = ""
    replica: int = 0  # its number there, which a later one may have too
    started: int = 0  # when it was asked for
    ready: int = 0  # when it had booted, or would have
    stopped: int = NEVER
    streams: bool = False  # tokens leave as they are made, and not when a batch ends
    predicts: bool = True  # its policy admits and gives up by predicted lengths
    decides: bool = True  # its policy is asked as the run goes
    busy: int = 0  # ticks with a batch on the GPU
    work: int = 0  # the part of that which went on sequences' own work, had they had the whole GPU
    sets_band: bool = False  # the cells follow the band shares or weights that its policy gives
    band_unheeded: bool = False  # it gave some, and they do not
    deviceless: int = 0  # requests that were to draft on a device, and could not
    limited_epochs: int = 0  # decisions that saw only `max_candidates` of those waiting
    _epochs: "array[float]" = field(default_factory=lambda: array("d"))
    _batches: "array[float]" = field(default_factory=lambda: array("d"))
    _work: "array[float]" = field(default_factory=lambda: array("d"))
    _worked_until: int = -1

    def life_s(self, end_s: float) -> float:
        """For how long it held its cards, in a run that ended then."""
        return max(min(self.stopped / SECOND, end_s) - self.started / SECOND, 0)

    def serving_s(self) -> tuple[float, float]:
        """From when until when it had booted and not stopped."""
        return min(self.ready, self.stopped) / SECOND, self.stopped / SECOND

    def worked(self, start: int, end: int) -> None:
        """A batch was on the GPU between those ticks."""
        self.busy += end - start
        if start != self._worked_until:
            self._work.fromlist([self._worked_until / SECOND, start / SECOND])
        self._worked_until = end

    def work_spans_s(self) -> Floats:
        """A row for each unbroken spell of work: its start and its end."""
        return np.append(self._work, self._worked_until / SECOND)[1:].reshape(-1, 2)

    def batch(self, row: list[float]) -> None:
        """Adds a row of `BATCH_COLUMNS`."""
        self._batches.fromlist(row)

    def batches(self) -> dict[str, Floats]:
        return _columns(BATCH_COLUMNS, self._batches)

    def epoch(self, row: list[float]) -> None:
        """Adds a row of `EPOCH_COLUMNS`, and whether the draft is loaded."""
        self._epochs.fromlist(row)

    def add_epochs(self, *columns: Floats) -> None:
        """Adds many rows at once."""
        self._epochs.frombytes(np.column_stack(columns).ravel().view(np.uint8).data)

    def epochs(self) -> dict[str, Floats]:
        return _columns(_STATE, self._epochs)


def by_name(servers: Sequence[ServerLog]) -> dict[str, list[ServerLog]]:
    """The replicas of each server."""
    groups: dict[str, list[ServerLog]] = {}
    for server in servers:
        groups.setdefault(server.name, []).append(server)
    return groups


def _columns(names: tuple[str, ...], rows: "array[float]") -> dict[str, Floats]:
    return dict(zip(names, np.asarray(rows).reshape(-1, len(names)).T, strict=True))
