"""Tasks: the turns of sessions, drawn before they are sent so that every policy meets the same."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from simulator.clock import NEVER
from simulator.request import Floats, Ints, Prefix, Requests
from simulator.scenario.limits import MAX_SECONDS, MAX_TOKENS, MAX_TURNS
from simulator.scenario.quantity import Quantity, draw
from simulator.scenario.schema import Scenario
from simulator.scenario.workload import Clients, RequestClass
from simulator.streams import stream
from simulator.workload.arrivals import check_count
from simulator.workload.draws import RequestDraws, derived_seed, rows_by_number
from simulator.workload.requests import complete
from simulator.workload.scan import Columns
from simulator.workload.size import FEWER_TURNS

_SESSIONS_AT_ONCE = 1024


@dataclass(frozen=True)
class Tasks:
    """A row for each turn. Its `requests.arrival_s` is NaN if it is sent `think_s` after an answer."""

    requests: Requests
    session: Ints
    think_s: Floats
    history_tokens: Ints  # the start of its prompt that is the session so far
    shared_tokens: Ints  # the start that its class shares
    previous: Ints  # the row of the turn before, or -1
    given: Columns  # what a trace says of the first rows

    def turns(self) -> tuple[Ints, Ints]:
        """Each row's turn in its session, and the row of the next turn or -1."""
        following = np.full(len(self.session), -1)
        following[self.previous[self.previous >= 0]] = np.flatnonzero(self.previous >= 0)
        return _turn_numbers(self.session)[0], following

    def prefix(self, row: int) -> Prefix:
        """The spans of that row's prompt. The last is its own, and runs on into its answer."""
        inputs, outputs, session = self.requests.input_tokens, self.requests.output_tokens, self.session.item(row)
        row = self._text_starts.item(row)
        spans: list[tuple[object, int]] = [((session, row), NEVER)]
        end = inputs.item(row)
        while (earlier := self.previous.item(row)) >= 0 and self.history_tokens[row]:
            end = min(end, self.history_tokens.item(row), inputs.item(earlier) + outputs.item(earlier))
            row = self._text_starts.item(earlier)
            spans.append(((session, row), end))
        return (*self._opening(row, min(end, inputs.item(row))), *reversed(spans))

    @cached_property
    def _text_starts(self) -> Ints:
        """For each row, the earliest turn from which every later one has repeated the whole conversation.

        Those turns are one growing text, and so one span. A span for each would cost the square of their number.
        """
        totals = self.requests.input_tokens + self.requests.output_tokens
        extends = (self.previous >= 0) & (self.history_tokens >= totals[self.previous])
        order = np.argsort(self.session, kind="stable")
        starts = np.empty_like(order)
        starts[order] = order[np.maximum.accumulate(np.where(extends[order], 0, np.arange(len(order))))]
        return starts

    def _opening(self, row: int, end: int) -> Prefix:
        """What the prompt of that row may share with other sessions', up to `end`."""
        if row < len(self.given.get("hash_ids", ())) and (ids := self.given["hash_ids"][row]):
            # Equal ids are the same text only after equal ids, so each key stands for all of them so far.
            key, size = 0, int(self.given["block_tokens"][row])
            return tuple([(key := hash((key, each)), min(size * n, end)) for n, each in enumerate(ids, 1)])
        shared = min(self.shared_tokens.item(row), end)
        return ((("class", self.requests.group.item(row)), shared),) if shared else ()


def classes_of(scenario: Scenario, names: tuple[str, ...]) -> list[RequestClass]:
    """By a request's `group`. A class that only a trace names has the default settings."""
    return [*scenario.workload.classes, *(RequestClass(name=name) for name in names[len(scenario.workload.classes) :])]


def plan_tasks(scenario: Scenario, given: Columns, notes: list[str]) -> Tasks:
    """Each row of `given` opens a session, unless it names its session."""
    if "session" not in given:
        return _drawn_sessions(scenario, given, complete(scenario, given, notes))

    session = given["session"].astype(np.int64)
    turn, previous, opener = _turn_numbers(session)
    requests = complete(scenario, given | {"turn": turn}, notes)
    classes = classes_of(scenario, requests.class_names)
    follows, think_s, history = (
        np.nan_to_num(given.get(name, np.zeros(len(session)))) for name in ("follows", "think_s", "history_tokens")
    )
    requests = replace(
        requests,
        arrival_s=np.where((follows > 0) & (previous >= 0), np.nan, requests.arrival_s),
        user=np.where(given.get("user", "") == "", requests.user[opener], requests.user),
        notes=requests.notes + _unused_turns(classes),
    )
    shared = _shared_tokens(classes, requests)
    return Tasks(requests, session, think_s, history.astype(np.int64), shared, previous, given)


def _turn_numbers(session: Ints) -> tuple[Ints, Ints, Ints]:
    """Each row's turn in its session, the row of the turn before or -1, and the row of the first turn."""
    order = np.argsort(session, kind="stable")
    turn, previous, opener = np.empty((3, len(order)), np.int64)
    firsts = np.searchsorted(session[order], session[order])
    turn[order], opener[order], previous[order] = np.arange(len(order)) - firsts, order[firsts], np.roll(order, 1)
    return turn, np.where(turn > 0, previous, -1), opener


def _shared_tokens(classes: list[RequestClass], requests: Requests) -> Ints:
    shared: Ints = np.array([kind.shared_prefix_tokens for kind in classes])[requests.group]
    return shared


def closed_loop_tasks(scenario: Scenario, clients: Clients, given: Columns | None, notes: list[str]) -> Iterator[Tasks]:
    """Blocks of sessions with no times, for as long as they are asked for. A trace gives one block."""
    size, left = -(-_SESSIONS_AT_ONCE // clients.count) * clients.count, clients.requests or NEVER
    for block in range(1) if given else count():
        columns = given or {"arrival_s": np.zeros(size)}
        reseeded = scenario.model_copy(update={"seed": derived_seed(scenario.seed, "sessions", block)})
        tasks = plan_tasks(reseeded, columns, notes)
        _, session = np.unique(tasks.session, return_inverse=True)
        opens = tasks.previous < 0
        think_s = _think_s(clients.think_s, stream(scenario.seed, "clients' think_s", block), len(opens))
        requests = replace(tasks.requests, arrival_s=np.full(len(opens), np.nan))
        if "user" not in columns:
            requests = replace(requests, user=session % clients.count % scenario.radio.users)
        sent = np.sort(np.argsort(session, kind="stable")[: min(left, len(session))])
        session = np.where(np.isin(np.arange(len(session)), sent), session + block * size, -1)  # -1 is past the count
        yield replace(tasks, requests=requests, session=session, think_s=np.where(opens, think_s, tasks.think_s))
        if not (left := left - len(sent)):
            return


def _drawn_sessions(scenario: Scenario, given: Columns, first: Requests) -> Tasks:
    """The `first` turns, and after them each session's later ones."""
    classes, count = classes_of(scenario, first.class_names), len(first)
    turns = RequestDraws(scenario.seed, given).by_class(classes, rows_by_number(first.group), "turns", whole=True)
    more = turns.clip(1, MAX_TURNS).astype(np.int64) - 1
    check_count(count + more.sum(), *FEWER_TURNS)
    sessions, zeros = np.arange(count), np.zeros(count, np.int64)
    if not more.any():
        return Tasks(first, sessions, np.zeros(count), zeros, _shared_tokens(classes, first), zeros - 1, given)

    session = sessions.repeat(more)
    rows, second_turn = np.arange(len(session)), (more.cumsum() - more)[session]
    turn, group = rows - second_turn + 1, first.group[session]
    columns = {name: given[name][session] for name in given.keys() & {"surge", "model"}}
    columns |= {
        "arrival_s": np.full(len(rows), np.nan),
        "turn": turn,
        "class": np.array(first.class_names, object)[group],
    }
    later = complete(scenario, columns, [])
    added = later.input_tokens + later.output_tokens
    before = added.cumsum() - added
    history = np.minimum((first.input_tokens + first.output_tokens)[session] + before - before[second_turn], MAX_TOKENS)
    later = replace(later, input_tokens=history + later.input_tokens, user=first.user[session], group=group)
    think_s = RequestDraws(scenario.seed, columns).by_class(classes, rows_by_number(group), "think_s")
    requests = replace(Requests.joined([first, later]), notes=tuple(dict.fromkeys(first.notes + later.notes)))
    return Tasks(
        requests,
        session=np.r_[sessions, session],
        think_s=np.r_[zeros, np.minimum(think_s, MAX_SECONDS)],
        history_tokens=np.r_[zeros, history],
        shared_tokens=_shared_tokens(classes, requests),
        previous=np.r_[zeros - 1, np.where(turn == 1, session, count + rows - 1)],
        given=given,
    )


def _think_s(quantity: Quantity, rng: np.random.Generator, size: int) -> Floats:
    return np.minimum(draw(quantity, rng, size), MAX_SECONDS)


def _unused_turns(classes: list[RequestClass]) -> tuple[str, ...]:
    has_turns = any(kind.turns != 1 for kind in classes)
    return ("The trace has its own sessions, so the classes' turns and think_s are not used.",) * has_turns
