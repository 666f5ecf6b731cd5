"""Advice, in sentences and tables."""

from simulator.report.document import DocSection, TextTable
from simulator.report.study.words import Summary, joined, plain_settings, show_difference, show_settings
from simulator.report.words import CAUSE_WORDS, RADIO_WORDS, count, percent

_SHARE = "on_time_share"
_LEADING = {
    "retries": "clients' retries, which add to the load that made them fail",
    "hopeless": "the GPU's time going to requests that miss anyway",
    **RADIO_WORDS,
}


def short_name(place: int, remedy: Summary) -> str:
    """For a figure."""
    changes = {key.rpartition(".")[2]: value for key, value in remedy["set"].items()}
    return f"{place}. " + (remedy["name"] if list in map(type, changes.values()) else show_settings(changes))


def cost(remedy: Summary) -> str:
    if remedy.get("needs_scheduler"):
        return "needs a new scheduler"
    return "needs hardware" if remedy["needs_hardware"] else "free"


def finding(summary: Summary) -> str:
    now = f"{percent(summary[_SHARE]['mean'])} of {_counted(summary)} are on time."
    if summary["leading_cause"] is None:
        if 1 - summary[_SHARE]["mean"] >= summary["least_gain"]:
            return f"{now} The seeds that choose remedies had too few misses to go by. Lengthen the scenario."
        if 1 - (attempts := summary.get("attempts_on_time_share", 1)) >= summary["least_gain"]:
            return (
                f"{now} Only {percent(attempts)} of attempts are, and retries make up for the rest. For advice on "
                "first attempts, give the classes no retries."
            )
        return f"{now} There is nothing to fix."
    unclear = [each for each in summary["rejected"] if each["why"].startswith("not clear")]
    if not summary["remedies"]:
        return f"{now} " + ("No remedy clearly helps. More --seeds may show one." if unclear else "No remedy helps.")
    ready, later = _by_readiness(summary)
    text = f"{now} " + (_best_ready(ready, unclear) if ready else "Nothing that can be deployed today clearly helps.")
    return text + "".join(f" A new scheduler would give {percent(each[_SHARE])}: {_named(each)}." for each in later[:1])


def _by_readiness(summary: Summary) -> tuple[list[Summary], list[Summary]]:
    """The remedies that can be deployed today, and those that need a new scheduler."""
    later = [remedy for remedy in summary["remedies"] if remedy.get("needs_scheduler")]
    return [remedy for remedy in summary["remedies"] if remedy not in later], later


def _best_ready(remedies: list[Summary], unclear: list[Summary]) -> str:
    first = remedies[0]
    text = f"The best remedy gives {percent(first[_SHARE])}{' on the same hardware' * (not first['needs_hardware'])}"
    text += f": {_named(first)}"
    if not first["needs_hardware"]:
        return f"{text}."
    if free := next((remedy for remedy in remedies if not remedy["needs_hardware"]), None):
        return f"{text}. On the same hardware, the best gives {percent(free[_SHARE])}: {_named(free)}."
    if any(not each["needs_hardware"] for each in unclear):
        return f"{text}. No free change clearly helps, but more --seeds may show one."
    return f"{text}. No free change helps."


def _counted(summary: Summary) -> str:
    return "tasks" if summary.get("retries") else "requests"


def _named(remedy: Summary) -> str:
    name, values = remedy["name"], {key: new for key, new in remedy["set"].items() if not isinstance(new, list | None)}
    values = dict({(key.rpartition(".")[2], new): (key, new) for key, new in values.items()}.values())  # each once
    return f"{name[0].lower()}{name[1:]}" + f" ({plain_settings(values)})" * (0 < len(values) < 3)


def sections(summary: Summary) -> list[DocSection]:
    if (leading := summary["leading_cause"]) is None:
        return []
    causes = sorted(((share, name) for name, share in summary["causes"].items() if name in CAUSE_WORDS), reverse=True)
    shares = joined([f"{name} {percent(share)}" for share, name in causes[:3]])
    why = f"The leading cause is {_LEADING.get(leading) or CAUSE_WORDS[leading][0]} (of the misses, {shares})."
    caption = "Each bar is the same requests and channels again, with that change. Lines are 95% intervals."
    rejected = [
        [show_settings(each["set"]), each["why"], f"{100 * each['screened_gain']:+z.1f}"]
        for each in summary["rejected"]
    ]
    ready, later = _by_readiness(summary)
    return [
        DocSection(text=[why]),
        DocSection("What to change", picture="gains" * bool(summary["remedies"]), caption=[caption]),
        *(_remedy(summary, remedy) for remedy in ready),
        DocSection(
            text=["No engine or router is known to ship what follows, so it would have to be written."] * bool(later)
        ),
        *(_remedy(summary, remedy) for remedy in later),
        DocSection("Also tried", TextTable(["change", "left out because", "points when choosing"], rejected, 2)),
    ]


def _bill(fleet: Summary) -> str:
    price = fleet["cost_per_hour"]
    return count(fleet["cards"], "card") + ("" if price is None else f" at {price:,.6g} an hour")


def _remedy(summary: Summary, remedy: Summary) -> DocSection:
    place = summary["remedies"].index(remedy) + 1
    losers = [
        f"{loser['who']} ({show_difference(loser['change'], _SHARE)} points "
        f"{'on time' if loser['metric'].endswith(_SHARE) else 'answered'})"
        for loser in remedy["losers"]
    ]
    remarks = [f"Worse off: {joined(losers)}." if losers else "Nobody is clearly worse off.", *remedy["caveats"]]
    if "cards" in remedy and _bill(remedy) != _bill(summary):
        remarks.append(f"It takes {_bill(remedy)}, against {_bill(summary)}.")
    gain = f"{show_difference(remedy['gain'], _SHARE)} points, to {percent(remedy[_SHARE])}"
    return DocSection(f"{place}. {remedy['name']} ({cost(remedy)}): {gain}", text=[remedy["flags"], " ".join(remarks)])


def notes(summary: Summary) -> list[str]:
    gains = [remedy["gain"]["mean"] for remedy in summary["remedies"]]
    swaps_policy = any("policy" in each["set"] for each in summary["remedies"])
    wanted = {
        f"Gains are in points of all {_counted(summary)}, with 95% intervals from "
        f"{count(len(summary['seeds']), 'seed')} that did not choose them.": True,
        "The numbers rank all remedies, whether or not they can be deployed today.": all(_by_readiness(summary)),
        "A looser deadline and less load are never counted as remedies.": True,
        "Where intervals overlap, the remedy for the leading cause comes first.": gains != sorted(gains, reverse=True),
        "A task counts once however often it is retried, and is on time if any attempt is.": summary.get("retries"),
        "Leave --policy out when you set another policy.": swaps_policy and ":" in summary["assumed"]["policy"],
    }
    return [note for note, applies in wanted.items() if applies and summary["leading_cause"]]
