"""A study's means as a LaTeX table."""

import re
from collections.abc import Mapping, Sequence

from simulator.report.study.words import Labels, Summary, chosen_names, key_title, show_figures, show_value, title

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " "}
)


def as_latex(summary: Summary, metrics: Sequence[str], labels: Labels, titles: Mapping[str, str]) -> str:
    """With nothing varied, a row for each policy. Otherwise a column for each, and rows for each metric and point."""

    def cell(point: Summary, policy: str, metric: str) -> str:
        shown = show_figures(point["policies"][policy][metric], metric).replace(",", "{,}")
        shown = re.sub(r"\((.*) to (.*)\)", r"\\;[\1, \2]", shown).replace("±", r"\pm")
        return point["missing"].get(policy) or ("--" if shown == "-" else f"${shown}$")

    names, keys, points = chosen_names(summary, labels), list(summary["vary"]), summary["points"]
    heads = {key: _text(key_title(key)) for key in keys} | {each: _text(title(each)) for each in metrics} | dict(titles)
    if keys:
        header = [*(heads[key] for key in keys), *map(_text, names.values())]
        rows = []
        for metric in metrics:
            rows.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{heads[metric]}}}}}")
            for point in points:
                values = (_text(show_value(value)) for value in point["settings"].values())
                rows.append(" & ".join([*values, *(cell(point, policy, metric) for policy in names)]))
    else:
        header = ["", *(heads[each] for each in metrics)]
        rows = [" & ".join([_text(names[name]), *(cell(points[0], name, each) for each in metrics)]) for name in names]
    columns = ("l" * max(len(keys), 1)).ljust(len(header), "r")
    lines = [
        rf"% Means of {len(summary['seeds'])} seeds, with 95% intervals. Needs \usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", " & ".join(header) + r" \\", r"\midrule"),
        *(row + r" \\" for row in rows),
        *(r"\bottomrule", r"\end{tabular}", ""),
    ]
    return "\n".join(lines)


def _text(text: str) -> str:
    return text.translate(_ESCAPES)
