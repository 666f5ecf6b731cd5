"""What a run showed, in sentences."""

from math import isnan
from typing import Any

import numpy as np

from simulator.report.events import event_name, events_of
from simulator.report.run.stages import ROUND_STAGES
from simulator.report.words import count, number, percent, range_text, seconds
from simulator.results.causes import CAUSES
from simulator.results.result import Result

TIMES = {"ttft_s": "first token", "tpot_s": "each later token", "itl_s": "longest gap", "latency_s": "latency"}
_NEARLY_ALL = 0.95
_WIDE = 0.05  # of a range of shares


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
    if misses:
        cause = next(iter(causes))
        text += f"; the main cause was {cause} ({causes[cause]:,} of {count(misses, 'miss', 'misses')})"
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


def episode_row(result: Result, index: int) -> dict[str, Any]:
    """Its labels are text, or empty. An earlier release saved no triggers."""
    table = result.tables["episodes"]
    row = {name: column.item(index) for name, column in table.columns.items()}
    return row | {name: (*labels, "")[row[name]] for name, labels in table.labels.items()}


def longest_episodes(result: Result, most: int) -> list[dict[str, Any]]:
    """In order of time."""
    longest = np.argsort(-result.tables["episodes"]["duration_s"], kind="stable")[:most]
    return [episode_row(result, index) for index in sorted(longest.tolist())]


def when(result: Result) -> str:
    """When the misses came, and what set them off. Empty if there was no episode."""
    if not (size := len(result.tables["episodes"])):
        return ""
    (longest,) = longest_episodes(result, 1)
    everyone = longest["requests"] >= _NEARLY_ALL * result.summary["requests"]
    if everyone and len(result.tables["timeseries"]) > 1 and not longest.get("trigger"):
        return "Misses went on throughout the run."
    which = f"The longest of {size:,} episodes" if size > 1 else "One episode"
    text = f"{which} of misses ran from {seconds(longest['onset_s'])} to {seconds(longest['end_s'])} s."
    return f"{text} {trigger_sentence(result, longest)}".strip()


def trigger_name(result: Result, episode: dict[str, Any]) -> str:
    return event_name(events_of(result.scenario)[int(episode["trigger_event"])]) if episode.get("trigger") else ""


def trigger_sentence(result: Result, episode: dict[str, Any]) -> str:
    if not (name := trigger_name(result, episode)):
        return ""
    text, outlasted_s = f"The {name} set it off", episode["outlasted_s"]
    if episode["self_sustaining"]:
        return f"{text}, and it was self-sustaining: {number(outlasted_s)} s after that ended, it had not cleared."
    if outlasted_s > 0:
        return f"{text}, and it outlasted that by {'at least ' * isnan(episode['recovery_s'])}{number(outlasted_s)} s."
    return f"{text}."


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


def useful_panels(result: Result) -> list[str]:
    """The panels of `plot_dynamics` that have something to show."""
    judged = result.summary["on_time_share"] is not None
    wanted = {
        "load": True,
        "misses": judged or any(result.summary["miss_causes"].values()),
        "classes": judged and sum(map(bool, result.tables["requests"].counts("class").values())) > 1,
        **dict.fromkeys(("modes", "memory", "queue"), True),
        "channel": not np.isnan(result.tables["timeseries"]["uplink_snr_db"]).all(),
    }
    return [name for name, useful in wanted.items() if useful]


def work_sentences(summary: dict[str, Any]) -> list[str]:
    """The worst window, modes, tasks, and what the GPU's time went to, as far as the run has them."""
    modes, worst = summary["modes"], summary["worst_window_on_time_share"]
    on_devices = f", and {modes['device']:,} were drafted on their devices" if modes.get("device") else ""
    sentences = [
        f"The worst {seconds(summary['window_s'])} s window had {percent(worst)} on time." * (worst is not None),
        f"{modes['ad']:,} ran under AD and {modes['sd']:,} under SD{on_devices}.",
    ]
    if made := summary.get("tokens_per_round"):
        sentences.append(f"Those that drafted made {number(made)} tokens a round.")
    if ((tasks := summary.get("tasks", {})).get("attempts_per_task") or 1) > 1:
        sentences.append(
            f"Each attempt counts as a request. Of {count(tasks['count'], 'task')}, {percent(tasks['answered_share'])} "
            f"were answered in the end, with {number(tasks['attempts_per_task'])} attempts a task."
        )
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
    """The part of the whole run in which that server's GPU was computing."""
    span_s = result.summary["span_s"] + result.scenario.analysis.warmup_s
    return (
        min(result.summary["servers"][server]["busy_s"] / span_s, 1) if result.summary["requests"] and span_s else None
    )


def times_note(summary: dict[str, Any]) -> str:
    """What the percentiles of the times do not show."""
    static = any(server["batching"] == "static" for server in summary["servers"].values())
    if static:
        return "A static batch releases all its tokens together, at its end."
    longest_s = summary.get("itl_s", {}).get("max")
    return f"The longest gap between two tokens in any request was {number(longest_s)} s." if longest_s else ""


def ranked_causes(summary: dict[str, Any]) -> dict[str, int]:
    """The causes that occurred, commonest first."""
    return {cause: size for cause, size in sorted(summary["miss_causes"].items(), key=lambda item: -item[1]) if size}


def energy_sentence(summary: dict[str, Any]) -> str:
    """Empty if there is no estimate."""
    energy = summary["energy"]
    if not energy or energy["joules_per_on_time_request"] is None:
        return ""
    which = "finished" if summary["on_time_share"] is None else "on time"
    return f"Energy: {number(energy['joules_per_on_time_request'])} J for each request {which} ({energy['basis']})."
