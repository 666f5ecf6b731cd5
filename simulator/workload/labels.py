"""Each request's class and user: the trace's where it names them, and otherwise drawn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.request import Floats, Ints
from simulator.scenario.limits import MAX_USERS
from simulator.scenario.tracks import Tracks
from simulator.scenario.workload import RequestClass, label_key, user_number


def assign_classes(
    classes: list[RequestClass], labels: NDArray[Any] | None, draws: Floats, notes: list[str]
) -> tuple[list[RequestClass], Ints]:
    """The classes in use, the scenario's first, and each request's index among them."""
    bounds = np.cumsum([kind.weight for kind in classes])
    drawn = np.searchsorted(bounds / bounds[-1], draws, side="right")
    if labels is None:
        return classes, drawn
    places = {label_key(kind.name): place for place, kind in enumerate(classes)} | {"": -1}
    names = list(dict.fromkeys(labels))  # in order of arrival, so that a later class moves no earlier one
    extra: list[RequestClass] = []
    for name in names:
        if label_key(name) not in places:
            places[label_key(name)] = len(classes) + len(extra)
            extra.append(RequestClass(name=name))
    if extra:
        listed = ", ".join(f"'{kind.name:.40}'" for kind in extra[:5]) + (", ..." if len(extra) > 5 else "")
        notes.append(
            f"The scenario lacks the trace's class{'es' * (len(extra) > 1)} {listed}. Those requests have no deadline "
            "unless the trace gives one, and default settings; add them to workload.classes."
        )
    group = _looked_up(labels, {name: places[label_key(name)] for name in names})
    return classes + extra, np.where(group < 0, drawn, group)


def assign_users(users: int, labels: NDArray[Any] | None, draws: Floats) -> tuple[dict[int, str], Ints]:
    """The names of the users who have one, by their numbers, and each request's user."""
    drawn = (draws * users).astype(np.int64)
    if labels is None:
        return {}, drawn
    names, numbers = dict[int, str](), {"": -1}
    for name in filter(None, dict.fromkeys(labels)):
        number = user_number(name)
        if number >= MAX_USERS:
            while number in names:  # of two names with one checksum, the later gives way
                number += 1
            names[number] = name
        numbers[name] = number
    user = _looked_up(labels, numbers)
    return names, np.where(user < 0, drawn, user)


def tracked_users(tracks: Tracks, labels: NDArray[Any] | None, arrival_s: Floats, draws: Floats) -> NDArray[Any]:
    """The `labels`, with each empty one drawn from the users whose tracks are under way then, or else from all."""
    names = list(tracks.by_user)
    coming = sorted(names, key=lambda name: -tracks.by_user[name].times_s[0])
    leaving = sorted(names, key=lambda name: -tracks.by_user[name].times_s[-1])
    labels = np.full(len(draws), "", object) if labels is None else labels.astype(object)
    present: list[str] = []
    for row in np.argsort(arrival_s, kind="stable").tolist():
        while coming and tracks.by_user[coming[-1]].times_s[0] <= arrival_s[row]:
            present.append(coming.pop())
        while leaving and tracks.by_user[leaving[-1]].times_s[-1] < arrival_s[row]:
            present.remove(leaving.pop())
        labels[row] = labels[row] or (present or names)[int(draws[row] * len(present or names))]
    return labels


def _looked_up(labels: NDArray[Any], numbers: dict[str, int]) -> Ints:
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
