"""Reruns the paper's experiments, with our controls beside its curves."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from simulator.errors import InputError, suggest
from simulator.experiments.paper import settings as setting
from simulator.experiments.paper.settings import EXPERIMENTS, Parameters, Trial, UserRanges
from simulator.experiments.paper.snapshots import answer, static_policy
from simulator.experiments.statistics import mean_interval
from simulator.hardware.sharing import Sharing
from simulator.policies.api.problem import Batch, Problem, User
from simulator.report.figures import Plot, write_plot
from simulator.report.paper import plot_lone_user, plot_served
from simulator.request import Floats, Mode
from simulator.results.csvfile import write_csv
from simulator.results.folder import check_folder, locked, writing
from simulator.validation import Section, Whole, validate

FIGURES = ("1", *EXPERIMENTS)
MAX_TRIALS = 10_000

_SHARINGS: tuple[Sharing, ...] = ("ideal", "partitioned", "time-slice")
_GAINS = ["figure", "sharing", "quantity", "policy", "over", "reported_percent", "percent", "low", "high", "points"]
_Key = tuple[UserRanges, Sharing, str]


class _Draws(Section):
    trials: Whole = Field(ge=2, le=MAX_TRIALS)
    seed: Whole = Field(ge=0)


@dataclass(frozen=True)
class Reproduction:
    figures: dict[str, Plot]  # by the paper's numbers; each has its points in `data`
    gains: pd.DataFrame  # how far one policy is above another, beside what the paper reported


def paper(
    figure: str | int | None = None,
    policies: Sequence[Any] | None = None,
    *,
    trials: int = 20,
    seed: int = 1,
    settings: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Reproduction:
    """Reruns one of the paper's figures, such as "4a", or all of them. Writes files only if given `out`.

    `policies` stand in for a figure's own. Each point is the mean of `trials` random snapshots. `settings` changes
    the paper's parameters, such as `draft_tokens`, as `--set` does.
    """
    names = _chosen(figure)
    draws = validate(_Draws, {"trials": trials, "seed": seed}, "paper")
    parameters = Parameters.of(dict(settings or {}))
    grids = parameters.model_dump(include={"compute_shares", "memory_shares"}, exclude_none=True)
    given = _found([policies] if isinstance(policies, str) else policies, grids) if policies else None
    curves = {name: given or _found(EXPERIMENTS[name].policies, grids) for name in names if name != "1"}
    _check(curves, parameters)
    if out is not None:
        check_folder(Path(out), ["gains.csv", *(f"fig{name}.{end}" for name in names for end in ("pdf", "data.csv"))])

    with locked(None if out is None else Path(out)):
        result = _reproduce(
            names, curves, parameters, setting.draw_trials(draws.seed, draws.trials, parameters), progress
        )
        if out is not None:
            with writing(Path(out)) as stage:
                write_csv(result.gains, stage / "gains.csv")
                for name, plot in result.figures.items():
                    write_plot(plot, stage / f"fig{name}.pdf")
    return result


def _reproduce(
    names: list[str],
    curves: dict[str, dict[str, Any]],
    parameters: Parameters,
    trials: list[Trial],
    progress: Callable[[int, int], None] | None,
) -> Reproduction:
    served = _solve_all(curves, parameters, trials, progress)
    figures, gains = {}, []
    for name in names:
        if name == "1":
            figures[name], rows = _lone_user(parameters, trials)
        else:
            figures[name], rows = _sweep(name, parameters, list(curves[name]), served)
        gains += rows
    return Reproduction(figures, pd.DataFrame(gains, columns=_GAINS))


def _chosen(figure: str | int | None) -> list[str]:
    """The figures meant: "4" stands for 4a and 4b, and "Fig. 4a" for 4a."""
    wanted = "all" if figure is None else str(figure).lower().removeprefix("figure").removeprefix("fig").strip(".-_ ")
    names = [name for name in FIGURES if wanted in ("all", name, name[0])]
    if not names:
        raise InputError(f"figure: the paper has no experiment '{figure}'. {suggest(wanted, FIGURES)}")
    return names


def _found(policies: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, policy in (static_policy(given, options) for given in policies):
        if name in found:
            raise InputError(f"policies: {name} is given twice. Give each once.")
        found[name] = policy
    return found


def _check(curves: dict[str, dict[str, Any]], parameters: Parameters) -> None:
    for key in UserRanges._fields:
        if getattr(parameters, key) is not None and all(EXPERIMENTS[figure].varied == key for figure in curves):
            raise InputError(f"paper: {key} would change nothing, since the figure varies it or has a lone user.")
    for figure, policies in curves.items():
        users = max(ranges.users for ranges in parameters.points(figure))
        for name, policy in policies.items():
            if users > (most := getattr(policy, "most_users", users)):
                raise InputError(
                    f"policies: {name} takes at most {most} users, and figure {figure} has {users}. "
                    "Leave it out, or ask for figure 6 alone."
                )


def _solve_all(
    curves: dict[str, dict[str, Any]],
    parameters: Parameters,
    trials: list[Trial],
    progress: Callable[[int, int], None] | None,
) -> dict[_Key, Floats]:
    """The share of users served in each trial. A point that two figures have is solved once."""
    points = {
        (ranges, sharing, name): policies[name]
        for figure, policies in curves.items()
        for ranges, sharing, name in product(parameters.points(figure), _SHARINGS, policies)
    }
    machine, served = parameters.machine(), {}
    for done, ((ranges, sharing, name), policy) in enumerate(points.items(), 1):
        problems = (Problem(machine, trial.users(ranges), parameters.draft_tokens, sharing) for trial in trials)
        counts = np.array([answer(one, name, policy)["served"] for one in problems])
        served[ranges, sharing, name] = counts / ranges.users
        if progress:
            progress(done, len(points))
    return served


def _sweep(
    figure: str, parameters: Parameters, policies: list[str], served: dict[_Key, Floats]
) -> tuple[Plot, list[tuple[Any, ...]]]:
    experiment, all_ranges = EXPERIMENTS[figure], parameters.points(figure)
    rows = [
        (sharing, name, value, *mean_interval(served[ranges, sharing, name].tolist()))
        for sharing, name in product(_SHARINGS, policies)
        for ranges, value in zip(all_ranges, experiment.values, strict=True)
    ]
    points = pd.DataFrame(rows, columns=["sharing", "policy", experiment.varied, "served_share", "low", "high"])

    gains = []
    for sharing, (name, over) in product(_SHARINGS, _comparisons(policies)):
        own, other = (np.mean([served[ranges, sharing, one] for ranges in all_ranges], axis=0) for one in (name, over))
        reported = experiment.reported.get(over, np.nan) if (name, sharing) == ("balance", "ideal") else np.nan
        gains.append((figure, sharing, "served", name, over, reported, *_gain(own, other), 100 * (own - other).mean()))
    return plot_served(points, figure), gains


def _comparisons(policies: list[str]) -> Iterator[tuple[str, str]]:
    """BALANCE over each of the paper's other policies, and each of the rest over BALANCE, or over the first."""
    base = "balance" if "balance" in policies else policies[0]
    papers = {name for experiment in EXPERIMENTS.values() for name in experiment.reported}
    return ((base, name) if name in papers and base == "balance" else (name, base) for name in policies if name != base)


def _gain(own: Floats, other: Floats) -> tuple[Any, ...]:
    """By what percent the mean of `own` is above that of `other`, with its interval by the delta method."""
    if not other.any():
        return np.nan, np.nan, np.nan
    ratio = own.mean() / other.mean()
    return mean_interval((100 * (ratio - 1 + (own - ratio * other) / other.mean())).tolist())


def _lone_user(parameters: Parameters, trials: list[Trial]) -> tuple[Plot, list[tuple[Any, ...]]]:
    machine, lengths = parameters.machine(), list(setting.LONE_REPORTED)
    modes: tuple[Mode, ...] = ("ad", "sd")

    def measure(mode: Mode, tokens: int, trial: Trial) -> tuple[float, float]:
        user = User(setting.LONE_INPUT_TOKENS, tokens, trial.acceptance[0], np.inf)
        problem = Problem(machine, [user], parameters.draft_tokens)
        batch = Batch(mode, [0])
        return problem.finish_s(batch), machine.weight_bytes(mode == "sd") + problem.kv_bytes(batch)

    measured = np.array([[[measure(mode, n, trial) for trial in trials] for n in lengths] for mode in modes])
    both = np.moveaxis(measured, -1, 0)  # [quantity, mode, length, trial]
    rows = [
        (quantity, f"{mode}-only", tokens, *mean_interval(both[kind, row, column].tolist()))
        for kind, quantity in enumerate(("latency_s", "memory_bytes"))
        for (row, mode), (column, tokens) in product(enumerate(modes), enumerate(lengths))
    ]
    points = pd.DataFrame(rows, columns=["quantity", "policy", "output_tokens", "mean", "low", "high"])
    compared = {"latency": (setting.LONE_REPORTED_LATENCY, both[0].mean(axis=1))} | {
        f"memory at {tokens} tokens": (setting.LONE_REPORTED[tokens], both[1, :, column])
        for column, tokens in enumerate(lengths)
    }
    return plot_lone_user(points), [
        ("1", "ideal", quantity, "sd-only", "ad-only", reported, *_gain(sd, ad), np.nan)
        for quantity, (reported, (ad, sd)) in compared.items()
    ]
