"""A run's document: the answers in short, then what happened, its episodes, where, why, and what to change."""

from string import ascii_uppercase
from typing import Any

from simulator.report.document import DocSection, Document, TextTable, Verbatim
from simulator.report.events import MOST_EVENTS, event_name, events_of, origin_text, plugin_rows, span_s
from simulator.report.run import episodes, findings, outcomes
from simulator.report.run.explain import story
from simulator.report.run.remedies import Suggestion, command, suggestions
from simulator.report.run.where import MOST_PLACES, effect, ranked_places, where_sentences
from simulator.report.terminal import as_text
from simulator.report.times import time_span
from simulator.report.words import CAUSE_WORDS, count, number, percent, seconds
from simulator.results.result import Result

_MOST_EPISODES = 10
_MAIN_SHARE = 0.05  # of the misses, below which a cause's remedies are left out
# How to read each picture.
_SERVERS = (
    "A row is a server, with the most misses first. Darker is more. Hatching shows when it was down.",
    "Load is the requests sent to it, queue those waiting to start, and misses those of its load that missed. Past ten "
    "servers, the last row is the mean of the others.",
)
_CELLS = (
    "A row is a radio cell, with the most misses first. Darker is more.",
    "Load is the requests of its users, queue the uploads and downloads under way, and misses those of its load that "
    "missed, for any cause. Past ten cells, the last row is the mean of the others.",
)
_MAP = (
    "The darker a cell, the larger the share of its requests that missed. Servers are named in bold, and the worst "
    "cells in plain type."
)
_SIGNAL = (
    "The downlink's SINR (signal over interference and noise) from the strongest cell, outdoors and without shadowing. "
    "Darker is weaker: nothing gets through below -10 dB, and more than 30 dB adds nothing. White marks are masts."
)
_GPUS = "Darker is fuller. One dark row among pale ones means that the load is badly spread."
_STAGES = (
    "A bar is the mean life of a request with that outcome. The stage that is longer for misses than for those on time "
    "is what held them up.",
    "It goes up the radio link and over the backhaul, queues, and is served in prefill and decode. It may be preempted "
    "for lack of memory, or on hold until its static batch ends.",
)
_ROUNDS = "One that drafts on its device decodes in rounds: drafting, radio and backhaul, waiting, and verifying."
_CLOSE_UP = "Each mark is a request, at the time when it arrived. The stories of the ringed ones are below."


def describe(result: Result) -> str:
    return as_text(run_document(result, stories=False))


def run_document(result: Result, stories: bool = True) -> Document:
    summary, origin = result.summary, result.scenario.origin
    causes = findings.ranked_causes(summary)
    tries = {name: suggestions(result, name) for name in causes if causes[name] >= _MAIN_SHARE * sum(causes.values())}
    chapters = {
        "What was run": [_assumed(result)],
        "What happened": [_events(result), *outcomes.sections(result)] if len(result.tables["requests"]) else [],
        "Episodes": _episodes(result) if stories else [],
        "Where": [
            _places(result, "server"),
            DocSection("Each server over time", picture="server-load", caption=_SERVERS, folded=True),
            _places(result, "cell"),
            DocSection("Each cell over time", picture="cells", caption=_CELLS, folded=True),
            DocSection("The map", picture="network", caption=[_MAP], folded=True),
            DocSection("The signal", picture="sinr", caption=[_SIGNAL], folded=True),
        ],
        "Why": _why(result),
        "What to change": [_remedies(result, tries)] if tries else [],
    }
    title = f"balance-sim: {', '.join(filter(None, [origin.name, summary['assumed']['policy']]))}"
    answers = _answers(result, tries) if stories else ()
    return Document(title, findings.finding(result), chapters, summary["warnings"], summary["notes"], answers)


def _answers(result: Result, tries: dict[str, list[Suggestion]]) -> list[DocSection]:
    summary, panels = result.summary, findings.useful_panels(result)
    retries = result.tables["timeseries"].columns.get("retries")
    caption = [
        "Where the line of arrivals stands above the grey area, requests are missing."
        + " The dashed line adds retries to first attempts." * bool(retries is not None and retries.any()),
        "Replicas are those of all servers. One that is booting is paid for, and serves nobody yet."
        * ("replicas" in panels),
        "The height of the misses is the share of arrivals. A black bar marks an episode." * ("misses" in panels),
        "The misses by class are for up to six of the largest." * ("classes" in panels),
        "Events are the bars at the foot, and their times are tinted. Misses can start before an event, since it also "
        "hits requests under way." * bool(result.scenario.events),
    ]
    picture = DocSection(picture="outcomes", caption=caption)
    if not summary["requests"]:
        return [picture]
    what = DocSection("What happened", text=[findings.what_happened(result)])
    if not tries:
        more = "Nothing, since no request missed. To find how much more it can bear, run this in the run's folder:"
        judged = summary["on_time_share"] is not None
        return [
            what,
            DocSection("What to change", text=[more, Verbatim(command(result, "capacity"))] * judged),
            picture,
        ]
    first = next(iter(tries.values()))
    keyed = next((each for each in first if each.change), None)
    change = [" ".join(f"{each.words}." for each in first[: first.index(keyed) + 1 if keyed else None])]
    if keyed:
        change = [f"{change[0]} To try that, run this in the run's folder:", Verbatim(command(result, "run", keyed))]
    return [
        what,
        DocSection("Where", text=[" ".join(where_sentences(result))]),
        DocSection("Why", text=[findings.why(result)]),
        DocSection("What to change", text=change),
        picture,
    ]


def _assumed(result: Result) -> DocSection:
    origin, summary = result.scenario.origin, result.summary
    facts = {"scenario": origin_text(origin.name, origin.changes), "load": findings.load_text(result)}
    if result.clock:
        facts["clock"] = (
            f"the trace's own, {time_span(0, result.tables['requests']['arrival_s'].max(initial=0), result.clock)}"
        )
    if summary["warmup_requests"]:
        facts["warm-up"] = (
            f"the {count(summary['warmup_requests'], 'request')} of the first "
            f"{seconds(result.scenario.analysis.warmup_s)} s are left out of all but the plots over time"
        )
    assumed = [[name, str(value)] for name, value in (facts | summary["assumed"]).items() if value != ""]
    caption = ["This is a simulation of serving a language model."]
    return DocSection("Assumed", TextTable((), [*assumed, *plugin_rows(summary)]), caption=caption)


def _events(result: Result) -> DocSection:
    rows = [
        [event_name(event), time_span(*span_s(event), result.clock), effect(result, event) if at < MOST_EVENTS else ""]
        for at, event in enumerate(sorted(events_of(result.scenario), key=span_s))
    ]
    return DocSection("Events", TextTable(["", "When", "Meanwhile"], rows, 3, "scenario.toml", MOST_EVENTS))


def _episodes(result: Result) -> list[DocSection]:
    ranked, size = episodes.ranked_episodes(result, _MOST_EPISODES), len(result.tables["episodes"])
    triggered, rows = any(episode.get("trigger") for episode in ranked), []
    for episode in ranked:
        row = [episodes.episode_span(result, episode).removeprefix("from "), number(episode["misses"])]
        row += [percent(episode["misses"] / episode["requests"]), episode["cause"]]
        if triggered:
            unfinished = episode["recovery_s"] is None and bool(episode["outlasted_s"])
            sustained = "; self-sustaining" * episode["self_sustaining"]
            row += [(episodes.trigger_name(result, episode) or "none") + sustained]
            row += ["≥ " * unfinished + number(episode["outlasted_s"])]
        rows.append(row)
    header = ["When", "Misses", "Of its requests", "Main cause", *["Trigger", "Outlasted it by (s)"] * triggered]
    caption = [
        f"An episode runs from a miss to a miss, and over {percent(result.scenario.analysis.episode_miss_share)} of "
        f"its requests miss. The worst comes first{f'; episodes.csv has all {size:,}' * (size > len(rows))}.",
        "A self-sustaining one goes on to the end of the run, though its trigger is over and the load from outside is "
        "back to what the system bore before." * any(episode.get("self_sustaining") for episode in ranked),
    ]
    close_ups = [_close_up(result, rank, episode) for rank, episode in zip(episodes.MAIN_RANKS, ranked, strict=False)]
    main = len(close_ups)
    return [
        DocSection("", TextTable(header, rows[:main]), caption=caption),
        *close_ups,
        DocSection("Smaller episodes", TextTable(header, rows[main:]), folded=True),
    ]


def _close_up(result: Result, rank: int, episode: episodes.Episode) -> DocSection:
    told = episodes.told_requests(result, episode)
    parts = [
        DocSection(f"{letter}. Request {request}, {which}", text=story(result, request), folded=True)
        for letter, (request, which) in zip(ascii_uppercase, told.items(), strict=False)
    ]
    said = [
        f"{episode['misses']:,} of its {count(episode['requests'], 'request')} missed, and "
        f"{percent(episode['peak_miss_share'])} at its worst. The main cause was {CAUSE_WORDS[episode['cause']][0]}.",
        episodes.trigger_sentence(result, episode),
    ]
    heading = f"Episode {rank} in close-up, {episodes.episode_span(result, episode, dated=False)}"
    return DocSection(heading, picture=f"episode-{rank}", caption=[" ".join(said), _CLOSE_UP], folded=True, parts=parts)


def _places(result: Result, kind: str) -> DocSection:
    servers, header = result.summary["servers"], ["", "Requests", "Misses", "Missed", "Main cause"]
    places = ranked_places(result, kind)
    rows = [
        [place.name, number(place.requests), number(place.misses), percent(place.miss_share), place.cause]
        + ([percent(findings.busy_share(result, place.name)), _cards(servers[place.name])] if kind == "server" else [])
        for place in places
    ]
    source = f"{kind}s.csv" if f"{kind}s" in result.tables else "requests.csv"
    table = TextTable(header + ["Computing", "GPU"] * (kind == "server"), rows, 1, source, MOST_PLACES)
    bears = any(place.misses for place in places) if kind == "server" else findings.is_main(result.summary, "radio")
    return DocSection(f"{kind.capitalize()}s, worst first", table, folded=not bears)


def _cards(server: dict[str, Any]) -> str:
    most = server.get("most_replicas", 1)
    return f"{server['gpu']}, up to {most} replicas" if most > 1 else str(server["gpu"])


def _why(result: Result) -> list[DocSection]:
    summary, servers = result.summary, list(result.summary["servers"])
    causes = [
        [name, number(size), percent(size / summary["requests"]), findings.meaning(summary, name)]
        for name, size in findings.ranked_causes(summary).items()
    ]
    busy = findings.busy_share(result, servers[0]) if len(servers) == 1 else None
    resources = [
        "All servers together." * (len(servers) > 1),
        f"Computing is the share of the time in which the GPU ran a batch{f', {percent(busy)} in all' * bool(busy)}. "
        "A busy GPU can still take more into its batch, so it is short only if the queue grows too."
        if "busy_share" in result.tables["timeseries"].columns
        else "The first panel shows what was allotted to AD and to SD, whether or not the GPU was computing.",
        "With KV memory near the dashed line, requests wait for room. The queue is the requests waiting to start.",
        "Where the lower line of the uplink SNR dips, the worst-placed tenth of users had a weak signal."
        * ("channel" in findings.useful_panels(result)),
    ]
    stages = [*_STAGES, _ROUNDS * ("device_drafting" in summary)]
    short = findings.is_main(summary, "compute", "memory")
    return [
        DocSection(
            "Misses by cause",
            TextTable(["", "Misses", "Of all", "Meaning"], causes),
            caption=["Each miss is put down to whatever cost it the most time."],
        ),
        DocSection("Where the time went", picture="stages", caption=stages, folded=not causes),
        DocSection("What ran short", picture="resources", caption=resources, folded=not short),
        DocSection("Each server's GPU", picture="server-use", caption=[_GPUS], folded=True),
    ]


def _remedies(result: Result, tries: dict[str, list[Suggestion]]) -> DocSection:
    cured: dict[str, list[str]] = {}
    for cause, own in tries.items():
        for each in own:
            cured.setdefault(". Add: ".join(filter(None, [each.words, each.flags])), []).append(cause)
    rows = [[", ".join(causes), text] for text, causes in cured.items()]
    caption = (
        "These follow from the causes, and have not been tried. To try many, and rank them by their gain:",
        Verbatim(command(result, "advise")),
    )
    return DocSection("Remedies by cause", TextTable(["", "Try"], rows), caption=caption)
