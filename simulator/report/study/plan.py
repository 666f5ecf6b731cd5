"""A plan's findings, in sentences and tables. A `fleet` is the winner or one of the others."""

from simulator.report.document import DocSection, TextTable
from simulator.report.study.words import Summary, joined
from simulator.report.words import CAUSE_WORDS, count, number, percent

_MOST_SHOWN = 8
_AS_VLLM = "fcfs-ad", "fcfs-sd"
_NOT_THE_SERVERS = "radio", "network", "drafting", "no_streaming", "epoch", "outage"


def cost(fleet: Summary) -> float:
    return float(fleet["cards"] if fleet["cost_per_hour"] is None else fleet["cost_per_hour"])


def worst(fleet: Summary) -> Summary:
    """The figures of the class with the least share on time."""
    figures: Summary = fleet["by_class"][fleet["worst_class"]]
    return figures


def finding(summary: Summary) -> str:
    goal = f"{summary['on_time'] * 100:.10g}% of every class on time"
    if not (best := summary["best"]):
        return f"No fleet of {joined(summary['gpus'])} was found that keeps {goal}. {_obstacle(summary)}"
    which = "cheapest fleet" if summary["priced"] else "fleet with the fewest cards"
    return f"The {which} found that keeps {goal} is {best['fleet']}: {_price(best)}. {_spare(best)} {_slow(best)}"


def sections(summary: Summary) -> list[DocSection]:
    unit = "cost an hour" if summary["priced"] else "cards"
    others = [[each["fleet"], number(cost(each)), each["why"]] for each in summary["others"]]
    ruled_out = [[each["model"], each["server"], each["why"]] for each in summary["ruled_out"]]
    caption = "Each mark is a fleet that was run, at its worst class's share on time. Lines are 95% intervals."
    return [
        *(_winner(summary["best"]) if summary["best"] else ()),
        DocSection(
            "Cost against the share on time", picture="costs" * bool(others or summary["best"]), caption=[caption]
        ),
        DocSection("Also tried", TextTable(["fleet", unit, "why it lost"], others, 1, "plans.csv", _MOST_SHOWN)),
        DocSection(
            "Ruled out with no run",
            TextTable(["model", "server", "why"], ruled_out, 2, "study.json", 3 * _MOST_SHOWN),
            page_only=bool(summary["best"]),
        ),
    ]


def notes(summary: Summary) -> list[str]:
    best = summary["best"] or {"servers": [], "policy": _AS_VLLM[0], "set": {}}
    drafts = any("--speculative-config" in (server["command"] or "") for server in best["servers"])
    wanted = {
        "There are no prices, so it counts cards. Give each card's, as with --price l4=0.6.": not summary["priced"],
        f"vLLM serves first come, first served, and does not ship the policy {summary['assumed']['policy']}. To size "
        "what these lines start, add --policy fcfs-ad.": best["policy"] not in _AS_VLLM and best["commands"],
        "It drafts, so it rests on the acceptance under Assumed. Check that on your own traffic.": drafts,
        "A plan is of a fixed fleet, so the scenario's controller was turned off.": "control.controller" in best["set"],
        "The search runs only the likeliest fleets, and so may miss a slightly cheaper one.": summary["best"],
        **dict.fromkeys((note for server in best["servers"] for note in server["notes"]), True),
    }
    return [note for note, applies in wanted.items() if applies]


def _price(fleet: Summary) -> str:
    priced = fleet["cost_per_hour"] is not None
    return count(fleet["cards"], "card") + f" at {cost(fleet):,.6g} an hour" * priced


def _spare(best: Summary) -> str:
    if not best["spare_load"]:
        return "It has less than 5% of load to spare."
    return f"It has at least {best['spare_load']:.0%} of load to spare."


def _slow(best: Summary) -> str:
    if not (slow := best["with_slow_cards"]):
        outcome = "no fleet of these cards would do"
    elif slow["fleet"] == best["fleet"]:
        outcome = "it would still do" + ", with other settings" * (slow["set"] != best["set"])
    else:
        outcome = f"it would take {slow['fleet']}: {_price(slow)}"
    return f"With passes up to {best['slowdown']:g} times as long, which is the slow end of their range, {outcome}."


def _obstacle(summary: Summary) -> str:
    if not summary["others"]:
        reasons = [each for each in summary["ruled_out"] if each["model"] in summary["unserved"]]
        if not reasons:
            return f"As many replicas as server.max_replicas allows cannot keep up with {joined(summary['unserved'])}."
        last = reasons[-1]
        return (
            f"None of them can serve {joined(summary['unserved'])} in time. On {last['server']}, {last['why']}. "
            "Offer faster or larger cards, loosen that class's limits, or add --vary server.weight_bits=16,8."
        )
    nearest = summary["others"][0]
    text = f"The nearest was {nearest['fleet']}, where {nearest['why']}."
    if not (cause := nearest["main_cause"]):
        return text
    meaning, remedy = CAUSE_WORDS[cause][:2]
    return f"{text} That is {meaning}{', which no card cures' * (cause in _NOT_THE_SERVERS)}. Try {remedy}."


def _where(server: Summary) -> str:
    each = f"each of the {server['replicas']:,} replicas at " * (server["replicas"] > 1)
    return f"{each}{server['name']}, on {server['gpus']} x {server['gpu']}"


def _winner(best: Summary) -> list[DocSection]:
    shares = {"all": best["on_time_share"]} | (best["by_class"] if len(best["by_class"]) > 1 else {})
    rows = [
        [name, percent(each["mean"]), f"{percent(each['low'])} to {percent(each['high'])}"]
        for name, each in shares.items()
    ]
    starts = [DocSection(f"To start {_where(server)}", text=[server["command"] or ""]) for server in best["servers"]]
    return [
        DocSection(f"On {count(len(best['seeds']), 'fresh seed')}", TextTable(["", "On time", "95% interval"], rows)),
        *starts,
        DocSection("To simulate it, add to the scenario", text=[best["flags"]]),
    ]
