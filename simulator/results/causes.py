"""A cause for every miss. docs/model/misses.md states the rule."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simulator.request import REASONS, Bools, Floats, Ints, Requests
from simulator.results.alone import own_models, served_alone
from simulator.results.batches import Occupancy
from simulator.results.cold_start import met_a_boot
from simulator.results.drafting import ROUND_PARTS
from simulator.results.limits import DEADLINE, ITL, LATE, TPOT, TTFT, Limits
from simulator.results.load import OfferedLoad
from simulator.results.predictions import PredictionErrors
from simulator.results.radio_causes import radio_causes
from simulator.results.records import ServerLog
from simulator.scenario.schema import Scenario

# Those to which time is charged. The first wins a tie.
CHARGED = ("compute", "radio", "network", "memory", "epoch", "batch_mates", "prediction", "drafting", "cold_start")
CAUSES = (
    "infeasible", "radio", "network", "compute", "memory", "epoch", "batch_mates", "prediction", "outage", "drafting",
    "no_streaming", "cold_start",
)  # fmt: skip
_AWAY = ("radio", "network", "drafting")
_AT_ONCE = 2**15  # misses, so that the working arrays stay small


def find_causes(
    scenario: Scenario, requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog]
) -> dict[str, Floats]:
    """The columns `miss_cause` and `radio_cause` (codes, or -1), and `alone_s` and `lost_CAUSE_s` (NaN if on time)."""
    charged = [cause for cause in CHARGED if cause != "drafting" or "rounds" in records]
    columns = {name: np.full(len(requests), np.nan) for name in ("alone_s", *(f"lost_{c}_s" for c in charged))}
    columns |= {name: np.full(len(requests), -1, dtype=np.int8) for name in ("miss_cause", "radio_cause")}
    missed = np.flatnonzero(records["missed"] >= 0)
    if not len(missed):
        return columns
    errors, limits = PredictionErrors(requests, records, servers), Limits.of(scenario, requests)
    load = OfferedLoad(requests, records, servers, scenario.events)
    slots = {number: Occupancy(server) for number, server in enumerate(servers) if not server.streams}
    for start in range(0, len(missed), _AT_ONCE):
        rows = missed[start : start + _AT_ONCE]
        misses = _Misses(requests, records, servers, limits, rows, errors, load, slots)
        lost_s = misses.lost_s()
        columns["miss_cause"][rows] = misses.causes(lost_s)
        columns["alone_s"][rows] = np.where(misses.fits, misses.yardstick_s, np.nan)
        for cause in charged:
            columns[f"lost_{cause}_s"][rows] = lost_s[cause]
    rows = np.flatnonzero(columns["miss_cause"] == CAUSES.index("radio"))
    columns["radio_cause"][rows] = radio_causes(
        scenario.radio, requests, records, rows, columns["lost_radio_s"][rows], columns["alone_s"][rows]
    )
    return columns


class _Misses:
    """Some of a run's misses, and the evidence on them."""

    def __init__(
        self, requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog], limits: Limits,
        rows: Ints, errors: PredictionErrors, load: OfferedLoad, slots: dict[int, Occupancy],
    ) -> None:  # fmt: skip
        self._requests, self._rows, self._errors, self._load = requests, rows, errors, load
        self._seen = seen = {name: column[rows] for name, column in records.items()}
        self._prompt, self._output = requests.input_tokens[rows], requests.output_tokens[rows]
        self._deadline_s, group = requests.deadline_s[rows], requests.group[rows]
        self._slots, place = slots, seen["server"].astype(int)
        self._predicts = np.array([server.predicts for server in servers])[place]
        self._streams = np.array([server.streams for server in servers])[place]
        self._delay_s = np.array([server.settings.decision_delay_s for server in servers])[place]
        self._epoch_s = np.array([server.settings.epoch_s for server in servers])[place]

        self._cold_s = seen.get("cold_wait_s", np.zeros(len(rows)))
        self._cold = (self._cold_s > 0) | met_a_boot(servers, place, requests.arrival_s[rows])
        seen["queue_s"] = np.maximum(seen["queue_s"] - self._cold_s, 0)

        shape = self._prompt, requests.cached_tokens[rows], self._output, requests.acceptance[rows]
        alone = served_alone(servers, *shape, own_models(servers, requests, records, rows))
        self.fits = np.isfinite(alone.total_s)
        self._prefill_s, self._decode_s = np.where(self.fits, (alone.prefill_s, alone.decode_s), 0)
        self._alone_s = self._prefill_s + self._decode_s
        # The time alone, and the time allowed, for the limit that each one broke.
        limit = seen["missed"].astype(int)
        self.yardstick_s = np.choose(
            limit, (alone.total_s, alone.first_token_s, alone.later_token_s, alone.later_token_s)
        )
        self._allowed_s = np.choose(limit, (self._deadline_s, *(limit_s[group] for limit_s in limits)))
        self._pass_s = _ratio(self._decode_s, self._output.astype(float) - 1)
        if "rounds" in seen:  # a quick device may beat the server alone
            token_s = (seen["drafting_s"] + seen["rounds"] * self._pass_s) / np.maximum(seen["generated_tokens"] - 1, 1)
            whole_s = self._prefill_s + token_s * (self._output - 1)
            drafted_s = np.select([limit == DEADLINE, limit == TPOT], [whole_s, token_s], np.inf)
            self.yardstick_s = np.where(seen["rounds"] > 0, np.minimum(self.yardstick_s, drafted_s), self.yardstick_s)

    def causes(self, lost_s: dict[str, Floats]) -> Ints:
        # The server was waiting for a device that fell silent, so the fault lay on the way or in the device.
        silent = self._because("silent")
        largest = np.argmax([np.where(silent & (cause not in _AWAY), -1, lost_s[cause]) for cause in CHARGED], axis=0)
        settled = {
            "outage": self._because("outage"),
            "radio": self._because("dead_link"),
            "cold_start": self._because("no_replica"),
            "no_streaming": self._held_back(),
            "infeasible": ~self.fits | (self.yardstick_s > self._allowed_s),
            "memory": self._because("too_large") | (self._because("queue_full") & (self._seen["short_of_memory"] > 0)),
            "prediction": self._outran_plan,
        }
        charged = np.array([CAUSES.index(cause) for cause in CHARGED])[largest]
        return np.select(list(settled.values()), [CAUSES.index(cause) for cause in settled], charged)

    def lost_s(self) -> dict[str, Floats]:
        """The time that each cause cost, beyond the time alone."""
        seen = self._seen
        # A limit on TTFT is broken before the first token reaches the device, and those on TPOT and gaps after.
        before = seen["missed"] < TPOT
        after = (seen["missed"] != TTFT) | ~self._streams
        padding_s = seen["prefill_s"] * np.maximum(1 - self._prompt / np.maximum(seen["pad_tokens"], self._prompt), 0)
        own_decode_s = self._decode_s * seen["generated_tokens"] / self._output
        slowed_s = before * np.maximum(seen["prefill_s"] - padding_s - self._prefill_s, 0)
        decoding_s = self._decoding_s(own_decode_s)
        slowed_s += after * decoding_s["compute"]
        lost_s = {
            "radio": self._radio_s(before) + after * decoding_s["radio"],
            "network": np.fmax(before * seen["backhaul_s"], self._kept_out * seen["backhaul_estimate_s"])
            + after * decoding_s["network"],
            "drafting": after * decoding_s["drafting"],
            "prediction": (self._given_up & self._predicts) * self._errors.misjudged_s(self._rows, self._alone_s),
            "epoch": self._kept_out * self._delay_s,
        }
        waits_s = self._waits_s(before * seen["queue_s"], after * seen["preempted_s"], sum(lost_s.values()))
        left_s = self._deadline_s - lost_s["radio"] - lost_s["network"]
        need = self._load.need(self._rows, self._alone_s, left_s)
        for_cell = self._held_for_cell()
        waits_s["radio"] += for_cell * waits_s["compute"]
        waits_s["compute"] *= ~for_cell
        # An overloaded GPU fills any memory, and more of it would not have helped.
        waits_s["compute"] += (need > 1) * waits_s["memory"]
        waits_s["memory"] *= ~(need > 1)
        waits_s["prediction"] = self._needless_s(waits_s["compute"], need, lost_s["prediction"], left_s)
        waits_s["compute"] -= waits_s["prediction"]
        lost_s |= {"compute": slowed_s, "batch_mates": before * (padding_s + seen["hold_s"])}
        lost_s["prediction"] = np.where(self._outran_plan, self._outrun_s, lost_s["prediction"])
        gapped, gaps_s = seen["missed"] == ITL, self._gaps_s(decoding_s)
        lost_s = {
            cause: np.where(gapped, gaps_s.get(cause, 0.0), lost_s.get(cause, 0) + waits_s.get(cause, 0))
            for cause in CHARGED
        }
        # What a crowded replica cost it while another was booting, that one would have saved.
        lost_s["cold_start"] = before * self._cold_s + self._cold * (lost_s["compute"] + lost_s["memory"])
        return lost_s | {cause: lost_s[cause] * ~self._cold for cause in ("compute", "memory")}

    def _held_for_cell(self) -> Bools:
        """It waited for leave to upload, and over its life its cell was more loaded than its GPU."""
        if "airtime_s" not in self._seen:
            return np.zeros(len(self._rows), bool)
        span_s = np.maximum(self._seen["elapsed_s"], self._alone_s + self._seen["airtime_s"])
        return self._load.cell_need(self._rows, span_s) > self._load.need(self._rows, self._alone_s, span_s)

    def _decoding_s(self, own_s: Floats) -> dict[str, Floats]:
        """Splits the decoding beyond its `own_s` alone. It is all the GPU's, unless its device drafted."""
        seen = self._seen
        if "rounds" not in seen:
            none = np.zeros(len(own_s))
            return {
                "compute": np.maximum(seen["decode_s"] - own_s, 0),
                "radio": none,
                "network": none,
                "drafting": none,
            }
        drafting_s, radio_s, backhaul_s, wait_s, verifying_s = (np.nan_to_num(seen[name]) for name in ROUND_PARTS)
        served_s = wait_s + verifying_s
        needed_s = np.minimum(np.nan_to_num(seen["rounds"]) * self._pass_s, served_s)
        # The passes that drafting saved are set against the time that it took.
        return {
            "compute": np.where(np.isnan(seen["rounds"]), np.maximum(seen["decode_s"] - own_s, 0), served_s - needed_s),
            "radio": radio_s,
            "network": backhaul_s,
            "drafting": np.maximum(drafting_s - np.maximum(own_s - needed_s, 0), 0),
        }

    def _gaps_s(self, decoding_s: dict[str, Floats]) -> dict[str, Floats]:
        """Splits the longest gap, beyond a token's time alone. Only that gap counts, and not the rest of the stream."""
        seen = self._seen
        served_s = np.minimum(seen["served_gap_s"], seen["longest_gap_s"])
        memory_s, travel_s = np.minimum(seen["preempted_s"], served_s), seen["longest_gap_s"] - served_s
        radio = ~np.isnan(seen["downlink_snr_db"]) | (seen["backhaul_s"] == 0)
        compute_s = np.maximum(served_s - memory_s - np.where(self.fits, self.yardstick_s, 0), 0)
        gaps_s = {"compute": compute_s, "memory": memory_s, "radio": travel_s * radio, "network": travel_s * ~radio}
        if "rounds" not in seen:
            return gaps_s
        # A device's gap is a round, which is split as all its rounds were.
        parts_s = decoding_s | {"memory": seen["preempted_s"]}
        scale = _ratio(np.nan_to_num(seen["longest_gap_s"]), np.sum(list(parts_s.values()), axis=0))
        plain = np.isnan(seen["rounds"])
        return {cause: np.where(plain, gaps_s.get(cause, 0.0), part_s * scale) for cause, part_s in parts_s.items()}

    def _held_back(self) -> Bools:
        """Its first token would have been in time, had its static batch streamed it."""
        seen = self._seen
        first_s = seen["ttft_s"] - seen["hold_s"] - seen["decode_s"]
        hopeless = (self.yardstick_s > self._allowed_s) & (self._prefill_s <= self._allowed_s)
        held: Bools = ~self._streams & (seen["missed"] == TTFT) & (hopeless | (first_s <= self._allowed_s))
        return held

    def _because(self, reason: str) -> Bools:
        matches: Bools = self._seen["reason"] == REASONS.index(reason)
        return matches

    @cached_property
    def _given_up(self) -> Bools:
        return self._because("deadline") | self._because("policy")

    @cached_property
    def _kept_out(self) -> Bools:
        """Its policy looked ahead, and never let it start."""
        kept_out: Bools = self._given_up & self._predicts & (self._seen["batch"] < 0)
        return kept_out

    def _radio_s(self, before: Bools) -> Floats:
        seen = self._seen
        spent_s = before * seen["uplink_s"] + seen["downlink_s"]
        # Of a stream, the first token's own way down is what is left of its TTFT.
        first_s = seen["ttft_s"] - seen["backhaul_s"] - self._cold_s - seen["queue_s"] - seen["prefill_s"]
        spent_s = np.where((seen["missed"] == TTFT) & self._streams, np.maximum(first_s, 0), spent_s)
        # A stream's estimate is of its way down, which costs only what it adds to the decoding.
        streamed_s = seen["uplink_s"] + seen["link_estimate_s"] - self._decode_s
        if "airtime_s" in seen:  # the upload that it was never let make
            streamed_s += self._kept_out * seen["airtime_s"]
        expected_s = np.where(self._streams, streamed_s, seen["link_estimate_s"])
        return np.where(self._given_up & self._predicts, np.fmax(spent_s, expected_s), spent_s)

    def _waits_s(self, queue_s: Floats, preempted_s: Floats, foreseen_s: Floats | int) -> dict[str, Floats]:
        """Splits the waiting by what it was for.

        For a request that was kept out, it is cut or stretched to the slack that the `foreseen_s` losses left: waiting
        after all hope was gone did no harm, and slack left unspent went to whatever kept the request out.
        """
        waited_s = queue_s + preempted_s
        memory_s = np.minimum(self._seen["memory_wait_s"], waited_s)
        # One that was passed over waits for the next epoch, however soon the GPU is free.
        epoch_s = self._seen["epoch_wait_s"] + np.minimum(self._load.idle_s(self._rows), self._epoch_s)
        epoch_s = np.minimum(epoch_s, np.minimum(waited_s - memory_s, queue_s))
        compute_s = waited_s - memory_s - epoch_s
        compute_s[compute_s < 1e-13] = 0  # rounding, which is less than a tick

        slack_s = np.maximum(self._deadline_s - self._alone_s - foreseen_s, 0)
        slack_s = np.where(self._kept_out & np.isfinite(slack_s), slack_s, waited_s)
        kept, unspent_s = np.minimum(_ratio(slack_s, waited_s), 1), np.maximum(slack_s - waited_s, 0)
        # One turned away at once has no wait to show why.
        for_memory = np.where(
            memory_s + compute_s > 0, _ratio(memory_s, memory_s + compute_s), self._seen["short_of_memory"]
        )
        waits_s = dict(zip(Occupancy.CAUSES, self._slot_shares() * compute_s * kept, strict=True))
        waits_s["epoch"] += epoch_s * kept
        waits_s["compute"] += unspent_s * (1 - for_memory)
        return waits_s | {"memory": memory_s * kept + unspent_s * for_memory}

    def _needless_s(self, waited_s: Floats, need: Floats, misjudged_s: Floats, left_s: Floats) -> Floats:
        """The waiting for a GPU with enough compute that right predictions would have ended in time."""
        hidden = self._streams & (need * self._errors.hedge > 1)  # it was not enough once hedged against errors
        arrival_s, ended_s = self._requests.arrival_s[self._rows], self._seen["elapsed_s"]
        last_start_s = np.minimum(ended_s + misjudged_s, left_s - self._alone_s)
        for server, occupancy in self._slots.items():
            here = self._seen["server"] == server  # turned away too soon, with a slot about to come free
            hidden[here] = occupancy.freed((arrival_s + ended_s)[here], (arrival_s + last_start_s)[here])
        put_off_s = np.minimum(waited_s, self._errors.reprieve_s(self._rows))
        needless_s: Floats = np.where(hidden & self._kept_out, waited_s, put_off_s) * (self._predicts & (need <= 1))
        return needless_s

    def _slot_shares(self) -> Floats:
        """What held the GPU while each waited: passes alone on a server that streams."""
        seen, arrival_s = self._seen, self._requests.arrival_s[self._rows]
        shares = np.zeros((len(Occupancy.CAUSES), len(arrival_s)))
        shares[-1] = 1
        for server, occupancy in self._slots.items():
            here = seen["server"] == server
            shares[:, here] = occupancy.shares(arrival_s[here], arrival_s[here] + seen["queue_s"][here])
        return shares

    @cached_property
    def _to_go_s(self) -> Floats:
        """The decoding that an aborted request had left, at its pace so far."""
        made = self._seen["generated_tokens"]
        return _ratio(self._seen["decode_s"] * (self._output - made), made - 1)

    @cached_property
    def _outrun_s(self) -> Floats:
        """How much longer it was on the GPU, or would have been, than the predictions gave."""
        return (self._seen["decode_s"] + self._seen["hold_s"] + self._to_go_s) * self._errors.overrun(self._rows)

    @cached_property
    def _outran_plan(self) -> Bools:
        """It was admitted on predictions that, had they held, would have had it in time.

        After a longer wait, or on an overloaded GPU, right predictions would only have turned someone away.
        """
        seen = self._seen
        late_s = seen["elapsed_s"] + self._to_go_s - self._deadline_s
        waited_s = seen["elapsed_s"] - seen["prefill_s"] - seen["decode_s"] - seen["hold_s"]
        ran = (seen["missed"] == DEADLINE) & ((seen["outcome"] == LATE) | self._given_up)
        outran: Bools = ran & self._predicts & (late_s > 0) & (self._outrun_s >= np.maximum(late_s, waited_s))
        return outran & ~(self._load.need(self._rows, self._alone_s, self._deadline_s) > 1)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """0 where `bottom` is not positive."""
    ratio: Floats = np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
    return ratio
