"""How much slower and faster real passes may be than ours, from errors on what the fit did not see."""

from collections.abc import Iterator
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.fitting import Constants
from benchmarks.runs import SETUP
from simulator.hardware import kernels
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.request import Floats

# Somewhat more than the 80% that the range is to cover, since new servers differ more than these do among themselves.
_COVERED = 0.85
_ENDS = (1 - _COVERED) / 2, (1 + _COVERED) / 2


def fit_ranges(by_model: pd.DataFrame, by_gpu: pd.DataFrame) -> Constants:
    """From the runs as simulated with their model left out, and with their GPU's."""
    own = _own(by_model, by_gpu)
    kin = np.sign(own) * np.hypot(own, np.quantile(np.abs(_kin_logs()), _COVERED))
    logs = {"measured": _once_measured(by_model).quantile(_ENDS).to_numpy(), "own_kernels": own, "kin": kin}
    return {"range": {name: np.exp(ends).round(2).tolist() for name, ends in logs.items()}}


def coverage(by_model: pd.DataFrame, by_gpu: pd.DataFrame) -> Iterator[str]:
    """Each model's and each GPU's runs, against the range, and against one that is taken from the others' alone."""
    for column, rows in {"model": by_model, "gpu": by_gpu}.items():
        within = {}
        for value, group in rows.groupby(column):
            ends = _own(*(each[each[column] != value] for each in (by_model, by_gpu)))
            within[value] = _logs(group).between(*ends)
        each_group = ", ".join(f"{value} {covered.mean():.0%}" for value, covered in within.items())
        whole = _logs(rows).between(*_own(by_model, by_gpu)).mean()
        yield (
            f"The range covers {whole:.1%} of runs with their {column} left out of the constants' fit, and "
            f"{pd.concat(within).mean():.1%} if it is left out of the range's too: {each_group}"
        )


def _logs(rows: pd.DataFrame) -> pd.Series:
    """Of the measured time per token over ours."""
    return -np.log1p(rows["error"].dropna())


def _own(by_model: pd.DataFrame, by_gpu: pd.DataFrame) -> Floats:
    return pd.concat([_logs(by_model), _logs(by_gpu)]).quantile(_ENDS).to_numpy()


def _once_measured(rows: pd.DataFrame) -> pd.Series:
    """What is left of each run's error once its server's other runs have set one factor on speed."""
    servers = rows.dropna(subset="error").groupby([*SETUP, "engine_version", "expert_parallel"], dropna=False)
    logs = (_logs(group) for _, group in servers if len(group) > 2)
    return pd.Series([each[run] - each.drop(run).median() for each in logs for run in each.index])


def _kin_logs() -> Floats:
    """Of each measured card's passes, over what the nearest card with another chip would give for them."""
    model, logs, cards = find_model("llama-3.1-8b"), [], dict(kernels.measured())
    for name, figures in cards.items():
        gpu, peak = find_gpu(name), figures["sheet"]["flops_per_s"]
        others = {other: each for other, each in cards.items() if abs(each["sheet"]["flops_per_s"] / peak - 1) > 0.01}
        times_s = []
        for card, known in ((gpu, cards), (gpu.model_copy(update={"kernels": None, "rates": None}), others)):
            with mock.patch.dict(kernels.measured(), known, clear=True):
                costs = [card.resident(model, bits, 16, "vllm").cost for bits in (16, 8)]
            passes = ([], [(1, 1024)]), ([], [(1, 1024)] * 32), ([(512, 0)], []), ([(2048, 0)], [])
            times_s.append([cost.pass_s(*each) for cost in costs for each in passes])
        logs += np.log(np.divide(*times_s)).tolist()
    return np.array(logs)
