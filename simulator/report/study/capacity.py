"""A capacity search's findings, in sentences and tables. A `result` is that of one search."""

from simulator.report.document import DocSection, TextTable
from simulator.report.study.words import Summary, joined, plain_settings, show_value
from simulator.report.words import CAUSE_WORDS, count, number, percent, range_text

_SUSTAINED = 10  # mean latencies: arrivals that end sooner may all be absorbed by the queue
_MOST_DOUBTS = 10
_WIDE = 1.1  # a range's high end over its low end


def reach(result: Summary, name: str = "multiple") -> float:
    """The highest load that was seen to meet the target, or 0."""
    return float(result["tried"][-1][name] if result["status"] == "no_limit" else result[name]["mean"] or 0)


def shown_load(result: Summary, multiple: float | None = None) -> float:
    """A load, by default the capacity, as it is shown: a number of clients, a peak rate or a steady rate."""
    own = result.get("own_clients") or result["own_peak_per_s"] or result["own_rate_per_s"]
    return float(own * (reach(result) if multiple is None else multiple))


def load_unit(result: Summary) -> str:
    return "clients" if "own_clients" in result else f"{result['unit']} a second"


def finding(summary: Summary) -> str:
    results = summary["results"]
    best = max(results, key=shown_load)
    if len(results) == 1:
        return str(best["statement"])
    if reach(best):
        enough = f"{_enough(summary)} " if "server.gpu" in summary["vary"] else ""
        return f"{enough}The highest of {len(results):,} capacities: {best['statement']}"
    if any(result["status"] == "failed" for result in results):
        return f"No rate was found that keeps {_goal(summary)}, and some runs failed."
    return f"No rate keeps {_goal(summary)} in any of the {len(results):,} cases."


def statement(summary: Summary, result: Summary) -> str:
    """One search's result in a sentence."""
    tried, who, goal = result["tried"], _who(result), _goal(summary)
    caveat = " The GPU's speed is only an estimate." * bool(result["estimated_gpus"])
    binds = f" The class that binds is {result['binding_class']}." * bool(result["binding_class"])
    if result["falls_behind"]:
        binds = " At a higher rate the backlog keeps growing, though the requests of a run may still be on time."
    if result["status"] == "too_small":
        return f"The server is too small for its model under {who}."
    if result["status"] == "failed":
        return f"The search for {who} stopped, because a run failed."
    if result["status"] == "none":
        best = max(tried, key=lambda at: at["mean"] or 0)
        cause = best["main_cause"]
        why = (
            f" There the main cause of misses was {cause.replace('_', ' ')}: {CAUSE_WORDS[cause][0]}." if cause else ""
        )
        of = f" in the class {result['binding_class']}" * bool(result["binding_class"])
        why += " Its backlog kept growing." * result["falls_behind"]
        why += " A lower rate cannot help those." * (cause == "infeasible")
        return (
            f"No rate keeps {goal} under {who}. Of those tried, "
            f"from {number(shown_load(result, tried[0]['multiple']))} to {_amount(result, tried[-1]['multiple'])}"
            f"{' at the peak' * bool(result['peak'])}, the best gave {percent(best['mean'])}{of}.{why}{caveat}"
        )
    rates, times = _rates(summary, result), f"{number(reach(result))} times the {result['own_load']}'s own load"
    if result["status"] == "no_limit":
        return f"No limit was found: {who} keeps {goal} at the highest rate tried, {rates} or {times}.{caveat}"
    return f"{who} keeps {goal} up to {rates}, {times}.{binds}{caveat}{_range_sentence(result)}"


def _range(result: Summary) -> str:
    return " to ".join(number(shown_load(result, end)) for end in result.get("multiple_range") or ())


def _range_sentence(result: Summary) -> str:
    if not _range(result):
        return ""
    low, high = result["multiple_range"]
    outcome = f"it would be {_range(result)} {load_unit(result)}"
    return " " + range_text(result["pass_time_range"], outcome, high > _WIDE * low)


def sections(summary: Summary) -> list[DocSection]:
    results, keys = summary["results"], [*summary["vary"], "policy"]
    peaks, unit, several = {result["peak"] for result in results} - {None}, load_unit(results[0]), len(results) > 1
    bound = any(result["binding_class"] or result["falls_behind"] for result in results)
    ranged = any(map(_range, results))
    header = [*keys, f"{'peak ' * bool(peaks)}{unit}", "95% interval", *["hardware's range"] * ranged]
    header += [
        *["base rate" if "surge" in peaks else "mean"] * bool(peaks),
        "times own load",
        *["bound by"] * bound,
        "",
    ]
    rates, recoveries = [], []
    for result in results:
        case = [*map(show_value, result["settings"].values()), result["policy"]]
        mean = [number(reach(result, "rate_per_s") or None)] * bool(peaks)
        times = "over " * (result["status"] == "no_limit") + number(reach(result) or None)
        binds = ["the backlog" if result["falls_behind"] else result["binding_class"] or ""] * bound
        found = [*_cells(summary, result), *[_range(result) or "-"] * ranged]
        rates.append([*case, *found, *mean, times, *binds, "estimate" * bool(result["estimated_gpus"])])
        if "recovery" in result:
            cells = (text for each in _recovery_results(result) for text in _cells(summary, each))
            recoveries.append([*case, *cells, number(result["recovery"]["within_s"])])
    recovery_header = [*keys, f"bears ({unit})", "95% interval", "recovers from", "95% interval", "within (s)"]
    recovery_caption = (
        "It bears a rate if the target holds with no event. It recovers from a rate if the target holds again for the "
        "requests that arrive later than the given time after the events."
    )
    return [
        DocSection(
            f"The highest rate with {_goal(summary)}",
            TextTable(header, rates, len(keys)),
            picture="rates" * several,
            caption=["Lines are 95% intervals, and a hatched bar rests on an estimated GPU." * several],
            page_only=not several,
        ),
        DocSection(
            "What it bears, and what it recovers from",
            TextTable(recovery_header, recoveries * several, len(keys)),
            [] if several or not recoveries else [_recovery_statement(summary, results[0])],
            caption=[recovery_caption],
        ),
        DocSection("Every rate tried", picture="curves", caption=["Bands are 95% intervals over the seeds."]),
    ]


def notes(summary: Summary) -> list[str]:
    """What the answer rests on, and where to doubt it."""
    results = summary["results"]
    fixed, peaks = sum("note" in result for result in results), {result["peak"] for result in results}
    where = "here" if fixed == len(results) else f"in {fixed:,} of the {len(results):,} cases"
    estimated = list(dict.fromkeys(gpu for result in results for gpu in result["estimated_gpus"]))
    surges, retries = any(each["kind"] == "surge" for each in summary["events"]), any(r["retries"] for r in results)
    doubts = [result["statement"] for result in results if len(results) > 1 and result["status"] in ("failed", "none")]
    doubts += dict.fromkeys(doubt for result in results for doubt in _doubts(summary, result))
    at_capacity = (at for result in results for at in result["tried"] if at["multiple"] == reach(result))
    longest_s = max((at["duration_s"] or 0 for at in at_capacity), default=0)
    wanted = {
        f"The runs that show the rate to be kept up with last up to {number(longest_s)} s.": longest_s,
        "The peak includes the surges, and the mean leaves them out.": surges and peaks & {"curve", "trace"},
        "A rate counts first attempts only. The share on time is of all attempts, retries included.": retries,
        "A trace's peak is the rate in its busiest part, of up to 100 with 200 requests on average.": "trace" in peaks,
        f"Only an estimate from the data sheet, with no measured passes: {joined(estimated)}.": estimated,
        "One seed gives no interval. Use --seeds 5 or more.": len(summary["seeds"]) == 1,
        f"Nothing is random {where}: every seed gave the same results, so there is no interval.": fixed,
        **dict.fromkeys(doubts[:_MOST_DOUBTS], True),
        f"There are {count(len(doubts) - _MOST_DOUBTS, 'more remark')} like these.": len(doubts) > _MOST_DOUBTS,
    }
    return [note for note, applies in wanted.items() if applies]


def _goal(summary: Summary) -> str:
    window = "" if summary["window_s"] is None else f" in the worst {summary['window_s']:g} s"
    return f"{summary['on_time'] * 100:.10g}% on time{window}"


def _who(result: Summary) -> str:
    return f"{result['policy']} with {plain_settings(result['settings'])}".removesuffix(" with ")


def _amount(result: Summary, multiple: float | None = None) -> str:
    return f"{number(shown_load(result, multiple))} {load_unit(result)}"


def _interval(summary: Summary, result: Summary, form: str = " (95% interval: {})") -> str:
    if result["status"] != "found" or len(summary["seeds"]) < 2 or "note" in result:
        return ""
    low, high = (number(shown_load(result, result["multiple"][end] or 0)) for end in ("low", "high"))
    return form.format(f"{low} or more" if result["multiple"]["high"] is None else f"{low} to {high}")


def _rates(summary: Summary, result: Summary) -> str:
    """A load that rises and falls goes by its peak, which is what the hardware must carry."""
    shown, rate, interval = _amount(result), number(reach(result, "rate_per_s")), _interval(summary, result)
    if "own_clients" in result:
        return f"{shown}{interval}, who send {rate} requests a second"
    if result["peak"] == "surge":
        return f"{shown} in the surge{interval}, on a base rate of {rate}"
    return f"a peak of {shown}{interval} and a mean of {rate}" if result["peak"] else shown + interval


def _cells(summary: Summary, result: Summary) -> list[str]:
    """A rate and its interval."""
    if not reach(result):
        return [result["status"].replace("_", " "), "-"]
    over = "over " * (result["status"] == "no_limit")
    return [over + number(shown_load(result)), _interval(summary, result, "{}") or "-"]


def _recovery_results(result: Summary) -> list[Summary]:
    """Both go by the base rate, and not by the surge's, so that they can be compared."""
    return [result["recovery"][name] | {"own_peak_per_s": 0} for name in ("bears", "recovers")]


def _recovery_statement(summary: Summary, result: Summary) -> str:
    def up_to(result: Summary) -> str:
        bound = "over" if result["status"] == "no_limit" else "up to"
        return f"{bound} {_amount(result)}{_interval(summary, result)}" if reach(result) else "no rate that was tried"

    bears, recovers = _recovery_results(result)
    if result["status"] == "too_small":
        return ""
    if "failed" in (bears["status"], recovers["status"]):
        return "The search for the load that it recovers from stopped, because a run failed."
    events = joined(list(dict.fromkeys(event["kind"] for event in summary["events"] if "duration_s" in event)))
    events = f"the {events or 'events'}"
    trap = (recovers["multiple"]["high"] or reach(recovers)) < (bears["multiple"]["low"] or reach(bears))
    return (
        f"Without {events} it bears {up_to(bears)}. It recovers from {up_to(recovers)}: it is back to {_goal(summary)} "
        f"within {number(result['recovery']['within_s'])} s of the end of {events}."
    ) + f" Between those loads it looks healthy, until {events} leaves it down." * trap


def _enough(summary: Summary) -> str:
    results = summary["results"]
    enough = [
        show_value(result["settings"]["server.gpu"]) + " (an estimate)" * bool(result["estimated_gpus"])
        for result in results
        if reach(result) >= 1
    ]
    own = f"the {results[0]['own_load']}'s own load"
    if not enough:
        return f"No card here is enough for {own}."
    cases = ", in at least one case" * (len(results) > len(summary["vary"]["server.gpu"]))
    return f"Enough for {own}{cases}: {joined(list(dict.fromkeys(enough)))}."


def _doubts(summary: Summary, result: Summary) -> list[str]:
    target, most, tried, who, doubts = summary["on_time"], reach(result), result["tried"], _who(result), []
    if dips := [at for at in tried if at["multiple"] < most and (at["high"] or at["mean"] or 0) < target]:
        dip = f"{percent(dips[-1]['mean'])} at {_amount(result, dips[-1]['multiple'])}"
        doubts.append(f"Under {who} a lower load does worse: {dip}.")
    for at in (at for at in tried if at["multiple"] == most):
        if "note" not in result and 0 < at["requests"] * (1 - target) < 1:
            doubts.append(
                f"At its capacity a run of {who} has about {count(round(at['requests']), 'request')}, "
                f"so one miss breaks the target. Lengthen the {result['own_load']}."
            )
        arriving_s = at["duration_s"] or at["requests"] / (at["rate_per_s"] or 1)
        if "own_clients" not in result and arriving_s < _SUSTAINED * (at["mean_latency_s"] or 0):
            doubts.append(
                f"At the capacity of {who} the requests arrive within {number(arriving_s)} s and take "
                f"{number(at['mean_latency_s'])} s each. That is a burst, and the rate that can be kept up may be "
                f"lower. Lengthen the {result['own_load']}."
            )
    generated = result["status"] == "none" and result["own_load"] == "scenario" and "own_clients" not in result
    if generated and tried[0]["multiple"] > 0.01 and tried[0]["main_cause"] != "infeasible":
        doubts.append("Lower rates would leave a run too few requests. A longer scenario lets the search try them.")
    return doubts
