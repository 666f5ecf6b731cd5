"""Each request's class and user: the trace's where it names them, and otherwise drawn."""

import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.request import Floats, Ints
from simulator.scenario.limits import MAX_USERS
from simulator.scenario.workload import RequestClass, label_key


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


def user_number(name: str) -> int:
    """A user's place and channel follow from this number, so it depends on the name alone, and not on who else came."""
    if (match := re.fullmatch(r"(0|[1-9]\d{0,8})(\.0*)?", name)) and int(match[1]) < MAX_USERS:
        return int(match[1])
    return MAX_USERS + zlib.crc32(name.encode(errors="backslashreplace"))


def _looked_up(labels: NDArray[Any], numbers: dict[str, int]) -> Ints:
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
