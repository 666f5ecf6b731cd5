"""What a run showed, in sentences."""

from typing import Any

import numpy as np

from simulator.report.run.episodes import when
from simulator.report.run.stages import ROUND_STAGES
from simulator.report.run.where import counted
from simulator.report.words import CAUSE_WORDS, RADIO_WORDS, count, number, percent, range_text, seconds
from simulator.request import Bools
from simulator.results.causes import CAUSES
from simulator.results.reliability import TAILS
from simulator.results.result import Result
from simulator.results.table import Table

TIMES = {"ttft_s": "first token", "tpot_s": "each later token", "itl_s": "longest gap", "latency_s": "latency"}
_MODES = {"ad": "ran under AD", "sd": "ran under SD", "device": "were drafted on their devices"}
_BROKEN = {
    "deadline": "were past their deadline or unanswered",
    "ttft": "had a late first token",
    "tpot": "streamed too slowly",
    "itl": "had too long a gap",
}
_WIDE = 0.05  # of a range of shares
_STORM_SHARE = 0.4  # of the misses


def finding(result: Result) -> str:
    """What happened, in a sentence or two."""
    summary = result.summary
    size, causes = summary["requests"], ranked_causes(summary)
    if not size:
        return "No request arrived after the warm-up." if summary["warmup_requests"] else "No request arrived."
    under, requests, misses = f"Under {summary['assumed']['policy']}", count(size, "request"), sum(causes.values())
    if summary["on_time_share"] is None:
        text = f"{under}, {size - misses:,} of {requests} finished, with no deadline to meet"
        if misses < size:
            text += f" and a mean latency of {number(summary['latency_s']['mean'])} s"
    elif not misses:
        text = f"{under}, {f'all {requests} were' if size > 1 else 'the one request was'} on time"
    else:
        text = f"{under}, {percent(summary['on_time_share'])} of {requests} were on time"
    if storm := _retry_storm(result):
        text += f". {storm}"
    elif misses:
        cause = next(iter(causes))
        text += f"; the main cause was {in_short(summary, cause)}"
        text += f" ({causes[cause]:,} of {count(misses, 'miss', 'misses')})"
    return " ".join(filter(None, [f"{text}.", range_sentence(summary), when(result), _backlog(summary)]))


def range_sentence(summary: dict[str, Any]) -> str:
    """Empty if the range was not worked out."""
    if not summary.get("on_time_range"):
        return ""
    low, high = summary["on_time_range"]
    shares = percent(low) if percent(low) == percent(high) else f"{percent(low)} to {percent(high)}"
    return range_text(summary["pass_time_range"], f"{shares} would be on time", high - low > _WIDE)


def _backlog(summary: dict[str, Any]) -> str:
    if not (backlog := summary.get("backlog")) or not backlog["growth_per_s"]:
        return ""
    return (
        f"The backlog was still growing at the end, by {number(backlog['growth_per_s'])} requests a second to "
        f"{backlog['at_end']:,}, so this run does not show that the load can be kept up."
    )


def what_happened(result: Result) -> str:
    summary = result.summary
    misses, size = sum(summary["miss_causes"].values()), summary["requests"]
    text = f"{misses:,} of {count(size, 'request')} missed." if misses else "No request missed."
    if not (reliability := summary.get("reliability")):
        return text
    name, share = next(
        ((name, share) for name, share in reversed(TAILS.items()) if size * (1 - share) >= 1 - 1e-9), ("p50", 0.5)
    )
    if (time_s := reliability["latency_s"][name]) is None:
        unanswered = 1 - (summary["outcomes"]["on_time"] + summary["outcomes"]["late"]) / size
        text += f" {percent(unanswered)} of all got no answer."
    else:
        text += f" {100 * share:g}% of all were answered within {number(time_s)} s."
    return f"{text} {_bound(summary)}"


def why(result: Result) -> str:
    """The two main causes, and how they worked."""
    summary, causes = result.summary, ranked_causes(result.summary)
    (first, most), *others = causes.items()
    text = f"{most:,} of the misses came from {in_short(summary, first)}."
    if first == "radio" and is_static(summary):
        requests = counted(result)
        rows = requests["miss_cause"] == CAUSES.index("radio")
        if requests["queue_s"].sum(where=rows) > requests["elapsed_s"].sum(where=rows) / 2:
            text += " Most of their time went by in the queue, which waited for uploads."
    text += "".join(f" Another {size:,} came from {in_short(summary, name)}." for name, size in others[:1])
    return f"{text} {_retry_storm(result, in_full=True)}".strip()


def in_short(summary: dict[str, Any], cause: str) -> str:
    if cause == "radio" and (kinds := summary.get("radio_causes")):
        return f"the radio: {RADIO_WORDS[max(kinds, key=kinds.get)]}"
    return CAUSE_WORDS[cause][0]


def meaning(summary: dict[str, Any], cause: str) -> str:
    found = {kind: size for kind, size in summary.get("radio_causes", {}).items() if size}
    if cause != "radio" or not found:
        return CAUSE_WORDS[cause][0]
    kinds = sorted(found, key=lambda kind: -found[kind])
    return ", or ".join(RADIO_WORDS[kind] + f" ({found[kind]:,})" * (len(found) > 1) for kind in kinds)


def abandoned(requests: Table) -> Bools:
    left: Bools = requests["reason"] == requests.labels["reason"].index("abandoned")
    return left


def _retry_storm(result: Result, in_full: bool = False) -> str:
    """Empty unless retries made up much of the misses."""
    requests = counted(result)
    if "attempt" not in requests.columns:
        return ""
    missed, left = requests["miss_cause"] >= 0, abandoned(requests)
    retries = np.count_nonzero(missed & (requests["attempt"] > 0))
    if not left.any() or retries < _STORM_SHARE * np.count_nonzero(missed):
        return ""
    whole = np.count_nonzero(left & (requests["generated_tokens"] == requests["output_tokens"]))
    text = "Clients gave up and retried" + " while the server worked on" * bool(whole)
    if not in_full:
        return f"{text}, and their retries kept the misses going"
    return (
        f"{text}: {retries:,} of the misses were retries"
        + f", and {count(int(whole), 'answer')} came in full for nobody" * bool(whole)
        + "."
    )


def _bound(summary: dict[str, Any]) -> str:
    share = summary["reliability"]["miss_share"]
    bounds = (
        f"{percent(share['low'])} to {percent(share['high'])}" if share["mean"] else f"up to {percent(share['high'])}"
    )
    return f"In the long run, {bounds} would miss (95% bound, allowing for bursts)."


def miss_sentences(result: Result) -> list[str]:
    """The bound on misses, their runs and the limits that they broke, the worst window, and tasks."""
    summary, sentences = result.summary, []
    if (reliability := summary.get("reliability")) and summary["requests"]:
        sentences.append(_bound(summary))
        if (runs := reliability["bursts"])["longest"] > 1:
            sentences.append(
                f"Misses came in {count(runs['count'], 'run')} of {number(runs['mean_length'])} on average. "
                f"The longest was {runs['longest']:,} in a row, and for one user {runs['longest_for_a_user']:,}."
            )
        limits = {name: size for name, size in reliability["by_limit"].items() if size}
        if limits.keys() - {"deadline"}:
            sentences.append(f"By limit: {', '.join(f'{size:,} {_BROKEN[name]}' for name, size in limits.items())}.")
    if (worst := summary["worst_window_on_time_share"]) is not None and worst < 1:
        sentences.append(f"The worst {seconds(summary['window_s'])} s window had {percent(worst)} on time.")
    if ((tasks := summary.get("tasks", {})).get("attempts_per_task") or 1) > 1:
        sentences.append(
            f"Each attempt counts as a request. Of {count(tasks['count'], 'task')}, {percent(tasks['answered_share'])} "
            f"were answered in the end, with {number(tasks['attempts_per_task'])} attempts a task."
        )
    return [*sentences, _retry_storm(result, in_full=True)]


def is_static(summary: dict[str, Any]) -> bool:
    return any(server["batching"] == "static" for server in summary["servers"].values())


def is_main(summary: dict[str, Any], *causes: str) -> bool:
    """Whether those causes have a fifth of the misses."""
    sizes = summary["miss_causes"]
    return bool(5 * sum(sizes[cause] for cause in causes) >= max(sum(sizes.values()), 1))


def example(result: Result, cause: str) -> int:
    """The id of the middle one of the counted misses with this cause."""
    warm = result.summary["warmup_requests"]
    ids = np.flatnonzero(result.tables["requests"]["miss_cause"][warm:] == CAUSES.index(cause))
    return int(warm + ids[len(ids) // 2])


def load_text(result: Result) -> str:
    """The mean rate and the peak, since the mean alone would hide a surge."""
    arrivals, window_s = result.tables["timeseries"]["arrivals"], result.summary["window_s"]
    if (span_s := result.tables["requests"]["arrival_s"].max(initial=0)) <= window_s:
        return count(int(arrivals.sum()), "request")
    mean, peak = number(arrivals.sum() / span_s), number(arrivals.max() / window_s)
    return f"{mean} requests a second over {number(span_s)} s, and {peak} in the busiest {seconds(window_s)} s"


def replicas_change(result: Result) -> bool:
    series = result.tables["timeseries"].columns
    return "replicas" in series and bool(np.ptp(series["replicas"]) or series["booting_replicas"].any())


def useful_panels(result: Result) -> list[str]:
    """The panels of `plot_dynamics` that have something to show."""
    judged = result.summary["on_time_share"] is not None
    wanted = {
        "load": True,
        "replicas": replicas_change(result),
        "misses": judged or any(result.summary["miss_causes"].values()),
        "classes": judged and sum(map(bool, result.tables["requests"].counts("class").values())) > 1,
        **dict.fromkeys(("modes", "memory", "queue"), True),
        "channel": not np.isnan(result.tables["timeseries"]["uplink_snr_db"]).all(),
    }
    return [name for name, useful in wanted.items() if useful]


def work_sentences(summary: dict[str, Any]) -> list[str]:
    """Modes, and what the GPU's time went to, as far as the run has them."""
    modes = [f"{size:,} {_MODES[mode]}" for mode, size in summary["modes"].items() if size]
    sentences = [f"Of those that started, {', and '.join(modes)}."] * bool(modes)
    if made := summary.get("tokens_per_round"):
        sentences.append(f"Those that drafted made {number(made)} tokens a round.")
    if summary.get("wasted_share"):
        sentences.append(f"{percent(summary['wasted_share'])} of the GPU's working time went to requests that missed.")
    if hits := summary.get("prefix_cache", {}).get("hit_share"):
        sentences.append(f"{percent(hits)} of prompt tokens were found in the prefix cache.")
    if drafting := summary.get("device_drafting"):
        parts = ", ".join(f"{name} {number(drafting[key])} s" for key, name in ROUND_STAGES.items() if drafting[key])
        energy = f" Its device used {number(joules)} J." if (joules := drafting["device_energy_j"]) else ""
        sentences.append(
            f"A request drafted on its device took {number(drafting['rounds'])} rounds on average: {parts}.{energy}"
        )
    return sentences


def busy_share(result: Result, server: str) -> float | None:
    """The part of their lives in which that server's replicas were computing."""
    own = result.summary["servers"][server]
    span_s = own.get("replica_s", result.summary["span_s"] + result.scenario.analysis.warmup_s)
    return min(own["busy_s"] / span_s, 1) if result.summary["requests"] and span_s else None


def times_note(summary: dict[str, Any]) -> str:
    """What the percentiles of the times do not show."""
    if is_static(summary):
        return "A static batch releases all its tokens together, at its end."
    longest_s = summary.get("itl_s", {}).get("max")
    return f"The longest gap between two tokens in any request was {number(longest_s)} s." if longest_s else ""


def ranked_causes(summary: dict[str, Any]) -> dict[str, int]:
    """The causes that occurred, commonest first."""
    return {cause: size for cause, size in sorted(summary["miss_causes"].items(), key=lambda item: -item[1]) if size}


def cost_sentence(result: Result) -> str:
    """Empty for a lone card with no price, whose hours are only the run's length."""
    cost, servers = result.summary.get("cost"), result.summary["servers"].values()
    if not cost or not (cost["total"] or replicas_change(result) or sum(own["most_replicas"] for own in servers) > 1):
        return ""
    price = f", which cost {number(cost['total'])}" if cost["total"] else ""
    each = cost["per_million_output_tokens"]
    per_token = f", or {number(each)} for a million output tokens" if each else ""
    return f"The cards were held for {number(cost['gpu_hours'])} GPU-hours{price}{per_token}."


def energy_sentence(summary: dict[str, Any]) -> str:
    """Empty if there is no estimate."""
    energy = summary["energy"]
    if not energy or energy["joules_per_on_time_request"] is None:
        return ""
    which = "finished" if summary["on_time_share"] is None else "on time"
    return f"Energy: {number(energy['joules_per_on_time_request'])} J for each request {which} ({energy['basis']})."
