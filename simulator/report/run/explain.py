"""One request's story, from a result's tables alone."""

import textwrap
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.report.document import Verbatim
from simulator.report.events import event_name, events_of, span_s
from simulator.report.run.episodes import episode_span, trigger_sentence
from simulator.report.run.remedies import suggestions
from simulator.report.run.stages import stage_times_s
from simulator.report.times import instant
from simulator.report.words import CAUSE_WORDS, RADIO_WORDS, count, listed, number, percent
from simulator.results.causes import CHARGED
from simulator.results.result import Result
from simulator.results.table import Table
from simulator.results.timeseries import window_numbers

_Row = dict[Any, Any]  # of `requests`, with None for an empty cell
_REASONS = {
    "too_large": "it does not fit in the model's context window or the server's KV memory",
    "deadline": "it could no longer finish in time",
    "policy": "the policy turned it away",
    "dead_link": "its radio link made no progress",
    "outage": "a server or link was down",
    "abandoned": "its client stopped waiting",
    "queue_full": "the server's queue was full",
    "no_replica": "no replica came to serve its model",
    "silent": "its device fell silent between two rounds",
}
_STALL = 3  # a gap this many times the mean is worth a mention
_LIMITED = {
    "ttft": ("its first token", "ttft_s"),
    "tpot": ("each later token", "tpot_s"),
    "itl": ("its longest gap between two tokens", "longest_gap_s"),
}
_ALONE = {
    "deadline": "it would take",
    "ttft": "its first token would take",
    "tpot": "each later token would take",
    "itl": "each later token would take",
}


def explain(result: Result, request_id: int) -> str:
    """What happened to one request, and why, with its numbers."""
    size = len(result.tables["requests"])
    if not 0 <= request_id < size:
        known = f"Choose an id from 0 to {size - 1}." if size else "The run has none."
        raise InputError(f"There is no request {request_id}. {known}")
    parts = story(result, request_id)
    (row,) = _records(result.tables["requests"].rows(slice(request_id, request_id + 1)))
    if row["miss_cause"]:
        tries = suggestions(result, row["miss_cause"], row.get("radio_cause"))
        parts.append(_paragraph("To prevent it:", *(f"{each.words}." for each in tries)))
    return "\n\n".join(
        part if isinstance(part, Verbatim) else textwrap.fill(part, 100, break_on_hyphens=False) for part in parts
    )


def story(result: Result, request_id: int) -> list[str]:
    """Its paragraphs and tables."""
    rows = result.tables["requests"].rows(slice(request_id, request_id + 1))
    (row,) = _records(rows)
    stages_s = {stage: times_s.item() for stage, times_s in stage_times_s(rows).items()}
    ended = _ended(row, _allowed_s(result, row), _waited_s(result, row))
    parts = [
        _paragraph(_asked(result, row), _served(row), ended, _stall(row)),
        _table("Stage", stages_s | {"total": row["elapsed_s"]}),
    ]
    if cause := row["miss_cause"]:
        meaning = RADIO_WORDS.get(row.get("radio_cause", ""), CAUSE_WORDS[cause][0])
        parts.append(_paragraph(f"Cause: {cause} ({meaning}).", *_evidence(result, row)))
        if cause in CHARGED and row["reason"] not in ("dead_link", "too_large"):
            lost_s = {name: row.get(f"lost_{name}_s", 0) for name in CHARGED}
            parts.append(_table("Time lost to", dict(sorted(lost_s.items(), key=lambda item: -item[1]))))
    parts.append(_paragraph(*_setting(result, row, int(window_numbers(rows, result.summary["window_s"])[0]))))
    return list(filter(None, [*parts, *_task(result, row)]))


def _records(rows: Table) -> list[_Row]:
    return [rows.record(index) for index in range(len(rows))]


def _paragraph(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _table(title: str, times_s: dict[str, float]) -> str:
    lines = [f"  {name:<14}{time_s:>12.4f}" for name, time_s in times_s.items() if round(time_s, 4)]
    return Verbatim("\n".join([f"{title:<16}{'seconds':>12}", *lines])) if lines else ""


def _allowed_s(result: Result, row: _Row) -> float | None:
    """By the limit that it broke, or else by its deadline."""
    if row["missed"] in (None, "deadline"):
        return row["deadline_s"]  # type: ignore[no-any-return]
    kind = next(kind for kind in result.scenario.workload.classes if kind.name == row["class"])
    return getattr(kind, f"{row['missed']}_limit_s")  # type: ignore[no-any-return]


def _asked(result: Result, row: _Row) -> str:
    limit = "with no deadline" if row["deadline_s"] is None else f"within {number(row['deadline_s'])} s"
    text = (
        f"Request {row['id']} (class {row['class']}, user {row['user']}) arrived at "
        f"{instant(row['arrival_s'], result.clock)} with {count(row['input_tokens'], 'input token')}, "
        f"and wanted {count(row['output_tokens'], 'token')} {limit}."
    )
    if row["predicted_tokens"] not in (None, row["output_tokens"]):
        text += f" The prediction was {count(row['predicted_tokens'], 'token')}."
    if row.get("turn"):
        text += f" It was turn {row['turn'] + 1} of session {row['session']}."
    if row["cell"] is not None:
        text += f" It came from cell {row['cell']}."
    if row["distance_m"] is not None and row["uplink_snr_db"] is not None:
        text += (
            f" Its device was {number(row['distance_m'])} m away, with an uplink SNR of {row['uplink_snr_db']:.1f} dB."
        )
    return text


def _served(row: _Row) -> str:
    if row["mode"] is None:
        return f"It was sent to {row['server']}, and never started." if row["server"] else "It reached no server."
    text = f"It ran at {row['server']} under {row['mode'].upper()}"
    if row["mode"] == "device":
        text = f"Its device drafted, and {row['server']} verified {count(int(row['rounds']), 'round')}"
    if row["pad_tokens"]:
        text += f" in batch {row['batch']}, which was padded to {count(row['pad_tokens'], 'token')}"
        text += f" and started with {row['compute_share']:.0%} of the GPU"
    if row.get("cached_tokens"):
        text += f", and {row['cached_tokens']:,} of its input tokens were cached"
    return f"{text}."


def _waited_s(result: Result, row: _Row) -> float:
    """How long its client waited. A server may work on after that."""
    kinds = (kind for kind in result.scenario.workload.classes if kind.name == row["class"])
    timeout_s = next((kind.timeout_s for kind in kinds), None)
    return float(min(row["elapsed_s"], timeout_s or row["elapsed_s"]))


def _stall(row: _Row) -> str:
    gap_s = row.get("longest_gap_s")
    if not gap_s or row["missed"] == "itl" or gap_s < _STALL * row["tpot_s"]:
        return ""
    return f"Its stream stalled for {number(gap_s)} s, against a mean gap of {number(row['tpot_s'])} s."


def _ended(row: _Row, allowed_s: float | None, waited_s: float) -> str:
    took = f"{number(row['elapsed_s'])} s"
    if row["reason"] == "abandoned" and took != f"{number(waited_s)} s":
        made = f", and made {count(row['generated_tokens'], 'token')} for nobody" if row["generated_tokens"] else ""
        return f"Its client stopped waiting after {number(waited_s)} s, but the server kept it for {took}{made}."
    if row["outcome"] == "on_time":
        spare = "" if allowed_s is None else f", on time with {number(allowed_s - row['elapsed_s'])} s to spare"
        return f"It finished in {took}{spare}."
    if row["outcome"] != "late":
        made = f" and {count(row['generated_tokens'], 'token')}" if row["generated_tokens"] else ""
        ended = "failed" if row["outcome"] == "failed" else f"was {row['outcome']}"
        misled = row["reason"] == "deadline" and row["outcome"] == "rejected" and row["miss_cause"] == "prediction"
        reason = "it no longer seemed able to finish in time" if misled else _REASONS[row["reason"]]
        return f"It {ended} after {took}{made}, because {reason}."
    if row["missed"] == "deadline":
        return f"It finished in {took}, {number(row['elapsed_s'] - (allowed_s or 0))} s late."
    what, column = _LIMITED[row["missed"]]
    return f"It was late: {what} took {number(row[column])} s, against a limit of {number(allowed_s)} s."


def _evidence(result: Result, row: _Row) -> list[str]:
    if row["alone_s"] is None:
        return [f"No server can hold its {row['input_tokens'] + row['output_tokens']:,} tokens."]
    allowed_s = _allowed_s(result, row)
    allowed = "" if allowed_s is None else f", and {number(allowed_s)} s was allowed"
    sentences = [
        f"Alone on an idle server with a perfect link, {_ALONE[row['missed']]} {number(row['alone_s'])} s{allowed}."
    ]
    if row["miss_cause"] == "prediction":
        sentences.append(
            "The predictions, of it or of others, made the policy misjudge the time that it had."
            if row["outcome"] == "rejected"
            else "It started on a plan that wrong predictions, of it or of its batch, had shown to be in time."
        )
    own_s = {"radio": row["uplink_s"] + row["downlink_s"], "network": row["backhaul_s"]}.get(row["miss_cause"])
    lost_s = sum(row.get(f"lost_{cause}_s", 0) for cause in CHARGED)
    if own_s is not None and row["mode"] != "device" and row[f"lost_{row['miss_cause']}_s"] > own_s + 1e-6:
        sentences.append("The time lost includes transfers that the server expected of it, or held a batch's slot for.")
    elif row["outcome"] == "rejected" and row["elapsed_s"] < lost_s - 1e-6:
        sentences.append("It was turned away early, so the time lost includes what it could expect to lose.")
    return sentences


def _setting(result: Result, row: _Row, window: int) -> list[str]:
    """What else was going on."""
    around, arrival_s = result.timeseries.iloc[window], row["arrival_s"]
    sentences = [
        f"In its {result.summary['window_s']:,.10g} s window, {count(int(around['arrivals']), 'request')} arrived, "
        f"{percent(around['miss_share'])} missed and the mean queue was {around['queue']:,.1f}."
    ]
    episodes = result.tables["episodes"]
    for index in np.flatnonzero((episodes["onset_s"] <= arrival_s + 1e-9) & (arrival_s - 1e-9 <= episodes["end_s"])):
        episode = episodes.record(int(index))
        span = episode_span(result, episode, dated=False)
        sentences.append(f"That was in an episode of misses {span}, whose main cause was {episode['cause']}.")
        sentences.append(trigger_sentence(result, episode))
    end_s = arrival_s + row["elapsed_s"]
    during = (
        event for event in events_of(result.scenario) if span_s(event)[0] <= end_s and arrival_s < span_s(event)[1]
    )
    if names := list(dict.fromkeys(map(event_name, during))):
        sentences.append(f"Events under way: {listed(names)}.")
    if row["id"] < result.summary["warmup_requests"]:
        sentences.append("It arrived during the warm-up, so the summary leaves it out.")
    return sentences


def _task(result: Result, row: _Row) -> list[str]:
    """Every attempt of its task, if there were several."""
    requests = result.tables["requests"]
    if "attempt" not in row:
        return []
    attempts = _records(requests.rows((requests["session"] == row["session"]) & (requests["turn"] == row["turn"])))
    if len(attempts) < 2:
        return []
    first, last = attempts[0], attempts[-1]
    took_s = last["arrival_s"] + _waited_s(result, last) - first["arrival_s"]
    ended = "was answered" if last["latency_s"] is not None else "was given up"
    said = (
        f"It was attempt {row['attempt'] + 1} of {len(attempts)}. Its task {ended} {number(took_s)} s after the first."
    )
    lines = [f"  {'request':>9}{'sent at (s)':>13}{'took (s)':>10}  outcome"]
    for each in attempts:
        why = ", ".join(dict.fromkeys(filter(None, (each["reason"], each["miss_cause"]))))
        outcome = each["outcome"].replace("_", " ") + (f" ({why})" if why else "")
        lines.append(f"  {each['id']:>9}{each['arrival_s']:>13,.3f}{each['elapsed_s']:>10.3f}  {outcome}")
    return [said, Verbatim("\n".join(lines))]
