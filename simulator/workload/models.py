"""The models that may serve each request: those that its trace names, or else its class's."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError
from simulator.request import Ints
from simulator.scenario.models import ModelNames, as_list
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import RequestClass, label_key
from simulator.workload.prefixes import tuples
from simulator.workload.scan import Columns
from simulator.workload.selection import SEVERAL


def assign_models(
    scenario: Scenario, classes: list[RequestClass], group: Ints, labels: NDArray[Any] | None
) -> NDArray[Any] | None:
    """A tuple of names for each request, which is empty if any model will do. None if no request names one."""
    if labels is None and not any(kind.model for kind in classes):
        return None
    known = ModelNames(scenario)
    by_class = (known.names(as_list(kind.model), f"workload.classes.{kind.name}.model") for kind in classes)
    models: NDArray[Any] = tuples(by_class, len(classes))[group]
    if labels is not None:
        named = {label: _named(label, scenario, known) for label in dict.fromkeys(labels)}
        models = np.where(labels == "", models, tuples(map(named.__getitem__, labels), len(labels)))
    return models


def bind_models(columns: Columns, notes: list[str], scenario: Scenario, logged: bool) -> None:
    """A log says which models did serve. It binds only a fleet with a choice of them, or one that maps their names."""
    trace = scenario.workload.trace
    if "model" in columns and logged and not (trace and trace.models) and len(ModelNames(scenario).held) == 1:
        del columns["model"]
    else:
        notes[:] = [note for note in notes if not note.startswith(SEVERAL.format("model"))]


def asked_models(scenario: Scenario, known: ModelNames, labels: Iterable[str]) -> dict[tuple[str, ...], str]:
    """Each list of models that a class or a label of a trace names, with the key that is to blame for it."""
    asked = {_named(label, scenario, known): "workload.trace" for label in dict.fromkeys(labels)}
    for kind in scenario.workload.classes:
        key = f"workload.classes.{kind.name}.model"
        asked[known.names(as_list(kind.model), key)] = key
    return asked


def _named(label: str, scenario: Scenario, known: ModelNames) -> tuple[str, ...]:
    """A cell holds one name, or several in order of preference."""
    trace, names = scenario.workload.trace, list[str]()
    mapping = {label_key(theirs): ours for theirs, ours in ((trace and trace.models) or {}).items()}
    for part in [label] if label_key(label) in mapping else re.split("[|;,]", label):
        if label_key(part := part.strip(" []'\"")) in mapping:
            names += known.names(as_list(mapping[label_key(part)]), f"workload.trace.models.{part}")
        elif part:
            try:  # a hub's name, such as Qwen/Qwen3-8B, goes by its last part
                names.append(known.name(part if part.endswith((".json", ".toml")) else part.rpartition("/")[2], ""))
            except InputError:
                raise InputError(
                    f"workload.trace.models: the requests name the model '{part:.80}', and the servers hold "
                    f'{", ".join(known.held)}. Say which it stands for, as {{ "{part:.80}" = "{known.held[0]}" }}. '
                    'To let any model serve them, set workload.trace.columns.model = "".'
                ) from None
    return tuple(dict.fromkeys(names))
