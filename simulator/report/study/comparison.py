"""A comparison's or a sweep's findings, in sentences and tables."""

from collections import Counter

from simulator.report.document import DocSection, TextTable
from simulator.report.study import words
from simulator.report.study.words import (
    Summary,
    joined,
    plain,
    plain_settings,
    show_difference,
    show_value,
    title,
    unit,
)
from simulator.report.words import count

_MEANS = "Marks are means over the seeds, and bars or bands their 95% intervals."

_COSTS = "cost.gpu_hours", "cost.total"


def finding(summary: Summary) -> str:
    """The result in a sentence."""
    metric, points = summary["metric"], summary["points"]
    if metric not in _metrics(summary):
        return "Every run failed." if len(summary["failures"]) == summary["runs"] else f"No run has a {plain(metric)}."
    best = (
        "the most requests on time" if metric == "on_time_share" else f"the {summary['better'][:-2]}est {plain(metric)}"
    )
    if len(summary["policies"]) == 1:
        return _lone_finding(summary)
    if len(points) == 1:
        return _point_finding(points[0], metric, best, len(summary["seeds"]))
    leads = [point["lead"] for point in points if point["lead"]]
    sure = len(summary["seeds"]) > 1
    wins = Counter(lead["policy"] for lead in leads if lead["verdict"] in ("clear", "clear" if sure else "unclear"))
    if not wins:
        return f"At none of the {len(points):,} points is there a clear winner for {best}."
    (first, most), *others = wins.most_common()
    claims = [f"{first} has {best} at {most:,} of {len(points):,} points", *(f"{who} at {n:,}" for who, n in others)]
    rest = len(points) - wins.total()
    return joined(claims) + ", on one seed" * (not sure) + f"; at {rest:,} there is no clear winner" * (rest > 0) + "."


def sections(summary: Summary) -> list[DocSection]:
    metric, policies, points, metrics = summary["metric"], summary["policies"], summary["points"], _metrics(summary)
    if metric not in metrics:
        return []
    several = len(policies) > 1
    paired = DocSection(
        f"Difference from {policies[0]}, seed by seed",
        _table(summary, metric, paired=True),
        picture="differences",
        caption=["Taken between runs with the same draws. An interval that leaves out zero is clear."],
        page_only=bool(summary["vary"]) and summary["across"] == "policy",
    )
    if not summary["vary"]:
        missed = any(own[name]["mean"] for own in points[0]["policies"].values() for name in own if "_causes." in name)
        return [
            DocSection("Side by side", _table(summary, metric), picture="curves", caption=[_MEANS]),
            *[paired] * several,
            DocSection(
                "Why requests missed", picture="causes" * missed, caption=["The mean number in a run, by cause."]
            ),
        ]
    lead_unit = words.difference_unit(metric)
    winners = (
        f"The best in each cell, and its lead over the next{f' ({lead_unit})' * bool(lead_unit)}. A lead is clear if "
        "its paired 95% interval, against each of the others, leaves out zero."
    )
    others = [
        DocSection(
            title(other),
            _table(summary, other) if other.startswith("episodes.") else TextTable((), ()),
            picture=other,
            caption=[_MEANS + " Of finished requests only." * other.startswith("latency_s")],
            page_only=True,
        )
        for other in (words.ALSO_DRAWN if len(points) * len(policies) <= words.CROWDED else ())
        if other != metric and other in metrics
    ]
    return [
        DocSection(title(metric), _table(summary, metric), picture="curves", caption=[_MEANS]),
        *[DocSection("Which wins where", picture="winners", caption=[winners]), paired] * several,
        *others,
    ]


def notes(summary: Summary) -> list[str]:
    """What the intervals are, or why there are none."""
    metric, seeds, points, vary = summary["metric"], len(summary["seeds"]), summary["points"], summary["vary"]
    if metric not in _metrics(summary):
        return []
    cases = len(points) * len(summary["policies"])
    fixed = sum("note" in metrics[metric] for point in points for metrics in point["policies"].values())
    random = seeds > 1 and fixed < cases
    unclear = any(point["lead"] and point["lead"]["verdict"] == "unclear" for point in points)
    times = any(
        name.startswith(("latency_s", "ttft_s", "tpot_s")) for name in ([metric] if vary else _metrics(summary))
    )
    shown = [name for name in ([metric] if vary else _metrics(summary)) if name.startswith("reliability.latency_s")]
    endless = any(own[name]["mean"] is None for point in points for own in point["policies"].values() for name in shown)
    unpaired = len(summary["policies"]) == 1 < len(points)
    wanted = {
        "One seed gives no interval. Use --seeds 5 or more.": seeds == 1,
        "Nothing is random here: every seed gave the same results, so there are no intervals.": fixed == cases,
        f"Means of {seeds:,} seeds, with 95% intervals. A figure without one was the same for every seed.": random,
        f"In {fixed:,} of the {cases:,} cases nothing is random.": random and fixed,
        "A ? marks a winner that the seeds cannot tell from at least one other.": vary and unclear,
        "Latencies are of finished requests only, so a policy that turns more away may look faster.": times,
        "A percentile of all requests is missing where, on some seed, too few finished to reach it.": endless,
        "The means leave out the runs that failed.": summary["failures"],
        f"For paired differences between a key's values, add --across {next(iter(vary), '')}": unpaired,
    }
    return [note for note, applies in wanted.items() if applies]


def _metrics(summary: Summary) -> list[str]:
    """Cost is left out if it has no price, and the cases held their cards for much the same time."""
    cases = [own for point in summary["points"] for own in point["policies"].values()]
    names = words.headline_metrics(summary["metric"], summary["points"][0]["policies"][summary["policies"][0]])
    hours, totals = ([own[name]["mean"] for own in cases if own.get(name, {}).get("mean")] for name in _COSTS)
    shown = dict(zip(_COSTS, (totals or (hours and max(hours) > 1.25 * min(hours)), totals), strict=True))
    return [name for name in names if name == summary["metric"] or shown.get(name, True)]


def _lone_finding(summary: Summary) -> str:
    metric, policy = summary["metric"], summary["policies"][0]
    known = [point for point in summary["points"] if point["policies"][policy][metric]["mean"] is not None]
    known.sort(key=lambda point: point["policies"][policy][metric]["mean"])
    ends = [
        _amount(point, policy, metric) + f" ({plain_settings(point['settings'])})" * bool(point["settings"])
        for point in (known[0], known[-1])
    ]
    found = f"Under {policy}, the {plain(metric)} " + (
        f"is {ends[0]}." if len(known) == 1 else f"runs from {' to '.join(ends)}."
    )
    if summary["vary"]:
        return found
    other = "fcfs-ad" if policy == "live" else "live"
    return f"Nothing was compared, since only one policy ran. {found} Name several, as in --policies {policy},{other}"


def _point_finding(point: Summary, metric: str, best: str, seeds: int) -> str:
    if not (lead := point["lead"]):
        return f"Only one of them has a {plain(metric)}, so there is nothing to compare."
    amount = _amount(point, lead["policy"], metric)
    if lead["verdict"] == "tie":
        return f"{joined([lead['policy'], *lead['tied']])} tie for {best}, at {amount}."
    margin = f"{show_difference(lead['margin'], metric, '')} {words.difference_unit(metric)}".rstrip()
    doubt = f", but {count(seeds, 'seed')} cannot tell it from {joined(lead['close'])}" if lead["close"] else ""
    return f"{lead['policy']} has {best}, {amount}: {margin} ahead of {lead['margin']['over']}{doubt}."


def _amount(point: Summary, policy: str, metric: str) -> str:
    symbol = {"%": "%", "1/s": " a second", "": ""}.get(unit(metric), f" {unit(metric)}")
    return words.show_figures(point["policies"][policy][metric], metric, symbol)


def _table(summary: Summary, metric: str, paired: bool = False) -> TextTable:
    """A column for each policy. A row for each point or, with nothing varied, for each metric."""

    def cells(point: Summary, metric: str) -> list[str]:
        figures = {policy: point["policies"][policy][metric] for policy in policies}
        return [
            point["missing"].get(policy)
            or (show_difference(own["difference"], metric) if paired else words.show_figures(own, metric))
            for policy, own in figures.items()
        ]

    policies, points, keys = summary["policies"][paired:], summary["points"], list(summary["vary"])
    if not keys:
        sign = "(points)" if paired else "(%)"
        rows = [[title(name).replace("(%)", sign), *cells(points[0], name)] for name in _metrics(summary)]
        return TextTable(["", *policies], rows)
    # The winner comes first, where a narrow screen shows it.
    ranked = metric == summary["metric"] and len(policies) > 1 and not paired
    rows = [
        [*map(show_value, point["settings"].values()), *(_lead(point, metric) if ranked else ()), *cells(point, metric)]
        for point in points
    ]
    return TextTable([*keys, *["best", "ahead by"] * ranked, *policies], rows, len(keys))


def _lead(point: Summary, metric: str) -> list[str]:
    if not (lead := point["lead"]):
        return ["-", "-"]
    if lead["verdict"] == "tie":
        tied = [lead["policy"], *lead["tied"]]
        return ["tie" if len(tied) == len(point["policies"]) else " = ".join(tied), "-"]
    return [lead["policy"] + "?" * (lead["verdict"] == "unclear"), show_difference(lead["margin"], metric, "")]
