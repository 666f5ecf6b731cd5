"""A scenario's requests: what its trace gives, with the rest drawn from its classes."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simulator.errors import InputError
from simulator.hardware.speculation import even_acceptance
from simulator.request import Floats, Requests
from simulator.scenario.limits import MAX_ATTACHMENT_BYTES, MAX_SECONDS, MAX_TOKENS
from simulator.scenario.quantity import lognormal_factors
from simulator.scenario.schema import Scenario
from simulator.scenario.settled import with_acceptance
from simulator.scenario.tracks import read_tracks
from simulator.scenario.workload import Arrivals, Clients
from simulator.streams import stream
from simulator.workload.arrivals import arrival_times, expected_count
from simulator.workload.draws import RequestDraws, rows_by_number
from simulator.workload.frame import frame_columns
from simulator.workload.labels import assign_classes, assign_users, tracked_users
from simulator.workload.models import assign_models, bind_models
from simulator.workload.scan import Columns
from simulator.workload.size import check_expected_requests, check_windows
from simulator.workload.surges import surges, with_surges
from simulator.workload.trace import read_trace
from simulator.workload.untimed import without_measured

if TYPE_CHECKING:
    import pandas as pd

# What a class can draw: its least and greatest values, and whether they are whole.
_RANGES = {
    "input_tokens": (1, MAX_TOKENS, True),
    "output_tokens": (1, MAX_TOKENS, True),
    "attachment_bytes": (0, MAX_ATTACHMENT_BYTES, True),
    "acceptance": (0, 1, False),
    "deadline_s": (0, MAX_SECONDS, False),
    "deadline_per_token_s": (0, MAX_SECONDS, False),
}


class GivenWorkload(NamedTuple):
    """What a run is to be sent."""

    scenario: Scenario  # with `workload.clients` filled in, if the trace was recorded as a closed loop
    columns: Columns | None  # None for clients with no trace
    notes: list[str]
    clock_start: str | None = None  # the date and time of second 0, if the trace has dates


def workload_columns(scenario: Scenario, frame: "pd.DataFrame | None", prefixes: bool) -> GivenWorkload:
    """As `given_columns`, for a run. Clients take only the rows of a trace or a `frame`, and may have none."""
    workload = scenario.workload
    if frame is not None:
        columns, notes = frame_columns(frame)
        bind_models(columns, notes, scenario, logged="outcome" in frame)
        demand = GivenWorkload(scenario, with_surges(columns, scenario, notes, from_trace=True), notes)
    elif not workload.clients:
        demand = _timed_demand(scenario, prefixes)
    elif workload.trace:
        trace = read_trace(workload.trace, prefixes=prefixes)
        bind_models(trace.columns, trace.notes, scenario, trace.is_record)
        columns = trace.columns | {"arrival_s": np.zeros(len(trace.columns["input_tokens"]))}
        demand = GivenWorkload(
            scenario, columns, [*trace.notes, "The clients send the trace's rows in turn, whatever their times."]
        )
    else:
        demand = GivenWorkload(scenario, None, [])
    if demand.scenario.workload.clients and (found := surges(scenario)):
        raise InputError(
            f"events[{found[0][0]}]: a surge adds arrivals, and a closed loop of clients has none. Keep one."
        )
    if workload.clients:
        check_windows(scenario, 0 if demand.columns or workload.clients.requests else workload.clients.duration_s or 0)
        return demand._replace(columns=demand.columns and without_measured(demand.columns))
    check_windows(scenario, demand.columns["arrival_s"].max(initial=0) if demand.columns else 0)
    return demand


def given_columns(scenario: Scenario, prefixes: bool = True) -> tuple[Columns, list[str]]:
    """The arrival times, surges included, with whatever else the trace says of each request. And notes on them."""
    _, columns, notes, _ = _timed_demand(scenario, prefixes)
    assert columns is not None
    return columns, notes


def _timed_demand(scenario: Scenario, prefixes: bool) -> GivenWorkload:
    workload = scenario.workload
    if workload.trace is None:
        check_expected_requests(scenario)
        notes: list[str] = []
        return GivenWorkload(
            scenario, with_surges({"arrival_s": _times(scenario)}, scenario, notes, from_trace=False), notes
        )

    trace = read_trace(workload.trace, partial(_times, scenario), prefixes=prefixes)
    columns, notes = trace.columns, trace.notes
    bind_models(columns, notes, scenario, trace.is_record)
    if trace.clients:
        closed = workload.model_copy(update={"clients": Clients(count=trace.clients)})
        return GivenWorkload(scenario.model_copy(update={"workload": closed}), columns, notes)
    if trace.format == "native" and expected_count(workload.arrivals) < 2 * len(columns["arrival_s"]) + 10_000:
        own = with_surges({"arrival_s": _times(scenario)}, scenario, [], from_trace=False)
        timed_s = columns["arrival_s"][columns["follows"] == 0] if "follows" in columns else columns["arrival_s"]
        if np.array_equal(own["arrival_s"], timed_s):  # a record of this very scenario, surges and all
            return GivenWorkload(scenario, columns if "follows" in columns else own | columns, notes)
    if trace.time_unit and workload.arrivals != Arrivals():
        notes.append(
            "The trace has its own times, so workload.arrivals is not used. "
            "To change the load, set workload.trace.speed or rate_per_s."
        )
    if "surge" not in columns:
        columns = with_surges(columns, scenario, notes, from_trace=True)
    elif surges(scenario):
        notes.append("The trace's surge column says that its surges are in it, so the scenario's add nothing.")
    if (tracks := scenario.radio.tracks) and not tracks.start:
        radio = scenario.radio.model_copy(update={"tracks": tracks.model_copy(update={"start": trace.clock_start})})
        scenario = scenario.model_copy(update={"radio": radio})
    return GivenWorkload(scenario, columns, notes, trace.clock_start)


def _times(scenario: Scenario, arrivals: Arrivals | None = None) -> Floats:
    return arrival_times(arrivals or scenario.workload.arrivals, stream(scenario.seed, "arrivals"))


def _limited(values: Floats, what: str, low: float, high: float, notes: list[str]) -> Floats:
    """Drawn values held to their range, with a word on any that were not in it."""
    for outside, side, bound in ((values < low, "below", low), (values > high, "above", high)):
        if outside.any():
            notes.append(f"{what} came out {side} {bound:,.0f} for {outside.sum():,} requests, and was set to that.")
    return np.clip(values, low, high)


def complete(scenario: Scenario, given: Columns, notes: list[str]) -> Requests:
    """The requests, with all that `given` leaves open drawn from their classes."""
    draws, notes = RequestDraws(scenario.seed, given), list(notes)
    uniform = np.random.Generator.random
    classes, group = assign_classes(scenario.workload.classes, given.get("class"), draws.each("class", uniform), notes)
    classes = with_acceptance(classes, scenario)
    labels, picks = given.get("user"), draws.each("user", uniform)
    if scenario.radio.tracks and scenario.radio.model == "fading":
        labels = tracked_users(read_tracks(scenario.radio.tracks), labels, given["arrival_s"], picks)
    user_names, user = assign_users(scenario.radio.users, labels, picks)
    members = rows_by_number(group)
    nothing = np.full(draws.count, np.nan)

    def drawn(key: str) -> Floats:
        return draws.by_class(classes, members, key, _RANGES[key][2])

    def value(key: str) -> Floats:
        own = given.get(key, nothing)
        if not np.isnan(own).any():
            return own
        return _limited(np.where(np.isnan(own), drawn(key), own), f"A drawn {key}", *_RANGES[key][:2], notes)

    input_tokens, output_tokens, acceptance = value("input_tokens"), value("output_tokens"), value("acceptance")
    acceptance = acceptance.round(9)  # as a trace holds it
    for index, rows in members:
        if by_position := classes[index].acceptance_by_position:
            acceptance[rows] = even_acceptance(by_position, scenario.server.draft_tokens)
    deadline_s, per_token_s = _deadlines(
        drawn("deadline_s"), drawn("deadline_per_token_s"), output_tokens, given, notes
    )
    output_error = draws.each("output error", partial(lognormal_factors, scenario.prediction.output_cv))
    acceptance_error = draws.each("acceptance error", partial(lognormal_factors, scenario.prediction.acceptance_cv))
    predicted_tokens = _limited(np.rint(output_tokens * output_error), "A predicted length", 1, MAX_TOKENS, notes)
    return Requests(
        arrival_s=given["arrival_s"],
        deadline_s=deadline_s,
        deadline_per_token_s=per_token_s,
        input_tokens=input_tokens.astype(np.int64),
        output_tokens=output_tokens.astype(np.int64),
        cached_tokens=np.nan_to_num(given.get("cached_tokens", nothing)).astype(np.int64),
        attachment_bytes=value("attachment_bytes").astype(np.int64),
        acceptance=acceptance,
        predicted_tokens=predicted_tokens.astype(np.int64),
        predicted_acceptance=_limited(acceptance * acceptance_error, "A predicted acceptance", 0, 1, notes),
        user=user,
        group=group,
        class_names=tuple(kind.name for kind in classes),
        user_names=user_names,
        models=assign_models(scenario, classes, group, given.get("model")),
        measured={name.removeprefix("measured_"): given[name] for name in given if name.startswith("measured_")},
        notes=tuple(notes),
    )


def _deadlines(
    base_s: Floats, per_token_s: Floats, output_tokens: Floats, given: Columns, notes: list[str]
) -> tuple[Floats, Floats]:
    """The whole time allowed, infinite where there is no deadline, and how much of it each token accounts for."""
    of_class = ~np.isnan(base_s) | ~np.isnan(per_token_s)
    base_s, per_token_s = np.nan_to_num(base_s), np.nan_to_num(per_token_s).round(9)
    class_s = (base_s + per_token_s * output_tokens).round(9)
    own_per_token_s = given.get("deadline_per_token_s", np.nan)
    own = ~np.isnan(own_per_token_s)
    per_token_s = np.where(own, own_per_token_s, per_token_s)
    whole_s: Floats = np.where(of_class | own, (base_s + per_token_s * output_tokens).round(9), np.nan)
    if "deadline_s" in given:
        stated = ~np.isnan(given["deadline_s"])
        # A deadline that is just what the class gives, as in a run's own requests.csv, is made up as the class's is.
        as_class = np.isclose(class_s, given["deadline_s"], rtol=1e-11, atol=0)
        per_token_s = np.where(stated & ~own & ~as_class, 0, per_token_s)
        if overruled := np.count_nonzero(stated & of_class & ~as_class):
            notes.append(f"The trace's own deadline_s is used for {overruled:,} requests, in place of their class's.")
        whole_s = np.where(stated, np.round(given["deadline_s"], 9), whole_s)
    whole_s = _limited(whole_s, "A deadline", 0, MAX_SECONDS, notes)
    return np.where(np.isnan(whole_s), np.inf, whole_s), np.minimum(per_token_s, MAX_SECONDS)
