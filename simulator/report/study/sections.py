"""A study's document, from its summary alone. Each kind of study has a module for its finding, sections and notes."""

from simulator.report.document import DocSection, Document, TextTable
from simulator.report.events import MOST_EVENTS, event_name, plugin_rows, span_s
from simulator.report.study import advice, capacity, comparison, plan
from simulator.report.study.words import Summary, clock_of, show_settings, show_value
from simulator.report.times import time_span
from simulator.report.words import count

_KINDS = {"compare": comparison, "sweep": comparison, "capacity": capacity, "advise": advice, "plan": plan}


def study_document(summary: Summary) -> Document:
    kind = _KINDS[summary["kind"]]
    failures = [
        [each["policy"], str(each["seed"]), show_settings(each["settings"]), each["error"]]
        for each in summary["failures"]
    ]
    chapters = {
        "What was run": [_assumed(summary)],
        "What was found": [
            *kind.sections(summary),
            _over_time(summary),
            DocSection("Failed runs", TextTable(["policy", "seed", "settings", "error"], failures, 4), page_only=True),
        ],
    }
    warnings = [f"{len(failures):,} of {count(summary['runs'], 'run')} failed."] * bool(failures) + summary["warnings"]
    notes = [*kind.notes(summary), *_too_small(summary), *summary["notes"]]
    title = f"A study of {summary['scenario'] or summary['assumed']['policy']}"
    return Document(title, kind.finding(summary), chapters, warnings, notes)


def _assumed(summary: Summary) -> DocSection:
    rows = [*summary["assumed"].items(), *plugin_rows(summary)]
    rows += [("scenario", summary["scenario"])] * bool(summary["scenario"])
    for key, values in summary["vary"].items():
        rows.append(("varied", f"{key}: {', '.join(map(show_value, values[:12]))}{', …' * (len(values) > 12)}"))
    events = [
        ("event", f"{event_name(event)}, {time_span(*span_s(event), clock_of(summary))}")
        for event in sorted(summary["events"], key=span_s)
    ]
    return DocSection("Assumed", TextTable((), rows + events, 1, "scenario.toml", len(rows) + MOST_EVENTS))


def _over_time(summary: Summary) -> DocSection:
    drawn, points = summary.get("over_time", ()), summary.get("points", ())
    if not any(any(curve["miss_share"]) for point in drawn for curve in point["policies"].values()):
        return DocSection()
    caption = (
        "Of the requests that arrived in each window, the share that missed. Lines are means and bands are 95% "
        "intervals over the seeds."
        + f" {len(drawn)} of the {len(points):,} points are drawn."
        * (len(drawn) < len(points))
    )
    return DocSection("Misses over time", picture="over-time", caption=[caption])


def _too_small(summary: Summary) -> list[str]:
    cases: dict[str, str] = {}
    for case in summary["too_small"]:
        cases.setdefault(case["error"].partition(". Choose")[0], show_settings(case["settings"]) or case["policy"])
    return [f"Too small, and not run ({where}): {why}." for why, where in list(cases.items())[:10]]
