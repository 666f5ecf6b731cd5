"""Where requests come from: a list that is sent whatever happens, or users who hear how each request ends."""

from array import array
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import islice
from typing import Protocol

import numpy as np
import simpy

from simulator.client.journey import Journey
from simulator.clock import NEVER, SECOND, next_multiple, ticks
from simulator.errors import InputError
from simulator.request import Request, Requests
from simulator.scenario.limits import MAX_REQUESTS
from simulator.scenario.schema import Scenario
from simulator.serving.alarm import AFTER_ANSWERS, call_at
from simulator.streams import Draws
from simulator.workload.requests import complete
from simulator.workload.scan import Columns
from simulator.workload.sessions import Tasks, classes_of, closed_loop_tasks, plan_tasks

_PREPARED = 256  # journeys that look their users up together, which is much faster than one by one among other work
_LONGEST_BACKOFF_S = 8.0  # as in OpenAI's and Anthropic's Python libraries, which also take up to a quarter off
_NANOSECOND = ticks(1e-9)  # a trace holds times to this
_MOST_AT_ONE_INSTANT = 1000  # requests of one client
_SENT_BEFORE_PROJECTING = 1000  # besides two for each client, who all start at once

Begin = Callable[[list[Request]], list[Journey]]


class Source(Protocol):
    class_names: tuple[str, ...]

    @property
    def expected(self) -> int:
        """The requests in all, as far as is known."""

    def is_over(self, ended: int) -> bool:
        """Whether no request is under way or still to come, now that this many have ended."""

    def start(self, env: simpy.Environment, begin: Begin) -> None: ...

    def sent(self) -> Requests:
        """A row for each request, by id."""


def build_source(scenario: Scenario, given: Columns | None, notes: list[str], prefixes: bool) -> Source:
    """`given` is None for clients with no trace. `prefixes` says whether any server has a prefix cache."""
    workload = scenario.workload
    repeats = any(kind.turns != 1 or kind.retries or kind.shared_prefix_tokens for kind in workload.classes)
    prefixes = prefixes and (repeats or bool({"session", "hash_ids"} & {*(given or ())}))
    if workload.clients:
        return Users(scenario, closed_loop_tasks(scenario, workload.clients, given, notes), prefixes)
    assert given is not None
    reacts = any(kind.turns != 1 or kind.timeout_s or kind.retries for kind in workload.classes)
    if reacts or prefixes or "session" in given:
        return Users(scenario, iter([plan_tasks(scenario, given, notes)]), prefixes)
    return OpenLoop(complete(scenario, given, notes))


class OpenLoop:
    def __init__(self, requests: Requests) -> None:
        self._requests, self.class_names, self.expected = requests, requests.class_names, len(requests)

    def start(self, env: simpy.Environment, begin: Begin) -> None:
        env.process(self._send(env, begin))

    def is_over(self, ended: int) -> bool:
        return ended == self.expected

    def sent(self) -> Requests:
        return self._requests

    def _send(self, env: simpy.Environment, begin: Begin) -> Generator[simpy.Event, None, None]:
        coming = iter(self._requests)
        while requests := list(islice(coming, _PREPARED)):
            for journey in begin(requests):
                if (wait := journey.request.arrival - env.now) > 0:
                    yield env.timeout(wait)
                journey.start()


class _Block:
    """Some tasks, and where their rows start among all those of the run."""

    def __init__(self, tasks: Tasks, start: int) -> None:
        self.tasks, self.start = tasks, start
        self.turn, self.following = tasks.turns()
        opening = np.flatnonzero((tasks.previous < 0) & (tasks.session >= 0))
        self.openers = dict(zip(tasks.session[opening].tolist(), opening.tolist(), strict=True))


class Users:
    """Sends each task at its time, or after the answer before it. A session ends at a turn that is given up."""

    def __init__(self, scenario: Scenario, blocks: Iterator[Tasks], prefixes: bool) -> None:
        self._coming, self._prefixes, self._clients = blocks, prefixes, scenario.workload.clients
        self._blocks = [_Block(next(blocks), 0)]
        self.class_names = self._blocks[0].tasks.requests.class_names
        self.classes = classes_of(scenario, self.class_names)
        self.jitter = Draws(scenario.seed, "backoff")
        self._closing = ticks(self._clients.duration_s) if self._clients and self._clients.duration_s else NEVER
        self._rows, self._attempts, self._arrivals_s = array("q"), array("q"), array("d")  # of each request sent
        self._projects_from = _SENT_BEFORE_PROJECTING + 2 * (self._clients.count if self._clients else 0)
        self._unsent = 0  # turns of sessions that were given up
        self.open_tasks = 1  # under way or about to be. This one stands for those with a time of their own.

    @property
    def expected(self) -> int:
        sent, now = len(self._rows), self.env.now if self._rows else 0
        if self._closing < NEVER:
            return max(sent, round(sent * self._closing / max(now, 1)) if now else 0)
        known = self._clients and self._clients.requests
        return max(sent, (known or len(self._blocks[0].turn)) - self._unsent)

    def start(self, env: simpy.Environment, begin: Begin) -> None:
        self.env, self._begin = env, begin
        env.process(self._send_timed())

    def is_over(self, ended: int) -> bool:
        return not self.open_tasks and ended == len(self._rows)

    def sent(self) -> Requests:
        blocks, rows = self._blocks, np.asarray(self._rows)
        requests = Requests.joined([block.tasks.requests for block in blocks]).rows(rows)
        unsent = f"{self._unsent:,} later turns were never sent, because their sessions gave up on an earlier one."
        return replace(
            requests,
            arrival_s=np.array(self._arrivals_s),
            session=np.concatenate([block.tasks.session for block in blocks])[rows],
            turn=np.concatenate([block.turn for block in blocks])[rows],
            attempt=np.array(self._attempts),
            notes=requests.notes + (unsent,) * bool(self._unsent),
        )

    def send(self, block: _Block, row: int, attempt: int) -> Journey:
        """Numbers an attempt, and returns its journey, which has yet to start."""
        number, now, tasks = len(self._rows), int(self.env.now), block.tasks
        if number >= self._projects_from and self._would_pass_the_limit(number):
            raise InputError(
                f"workload: with its turns and retries it has sent {number:,} requests by {now / SECOND:g} s, and "
                f"would pass the limit of {MAX_REQUESTS:,}. Shorten it, or lower retries or workload.clients.count."
            )
        self._rows.append(block.start + row)
        self._attempts.append(attempt)
        self._arrivals_s.append(now / SECOND)
        request = tasks.requests.request(row, number, now)
        request.session, request.turn, request.attempt = tasks.session.item(row), block.turn.item(row), attempt
        if self._prefixes:
            request.prefix = tasks.prefix(row)
        return self._begin([request])[0]

    def _would_pass_the_limit(self, sent: int) -> bool:
        """The fewer requests that a projection rests on, the further past the limit it has to be."""
        return sent >= MAX_REQUESTS or self.expected >= MAX_REQUESTS * max(2, 100 * self._projects_from / sent)

    def later(self, wait_s: float, call: Callable[[], None]) -> None:
        call_at(self.env, next_multiple(int(self.env.now) + ticks(wait_s), _NANOSECOND), call)

    def go_on(self, task: "_Task", answered: bool) -> None:
        """To the session's next turn, or to its client's next session."""
        block, tasks = task.block, task.block.tasks
        row = block.following.item(task.row)
        while row >= 0 and np.isnan(tasks.requests.arrival_s[row]) and tasks.session[row] >= 0:
            if answered:
                self._follow(task, block, row)
                return
            self._unsent += 1
            row = block.following.item(row)
        if self._clients and (found := self._opener(tasks.session.item(task.row) + self._clients.count)):
            self._follow(task, *found)

    def _follow(self, earlier: "_Task", block: _Block, row: int) -> None:
        think_s = block.tasks.think_s.item(row)
        if self.env.now + ticks(think_s) >= self._closing:
            return
        at_once = earlier.at_once + 1 if earlier.began == self.env.now and not ticks(think_s) else 0
        if at_once > _MOST_AT_ONE_INSTANT and self._closing < NEVER:
            raise InputError(
                f"workload.clients: at {self.env.now / SECOND:g} s a client is turned away at once and sends again at "
                "once, so the run would never end. Give workload.clients.think_s a value above 0."
            )
        self.later(think_s, _Task(self, block, row, at_once).send)

    def _opener(self, session: int) -> tuple[_Block, int] | None:
        """The first turn of a closed loop's session, if there are that many."""
        number = session // max(len(self._blocks[0].openers), 1)
        if number == len(self._blocks) and (tasks := next(self._coming, None)):
            self._blocks.append(_Block(tasks, self._blocks[-1].start + len(self._blocks[-1].turn)))
        if number < len(self._blocks) and (row := self._blocks[number].openers.get(session)) is not None:
            return self._blocks[number], row
        return None

    def _send_timed(self) -> Generator[simpy.Event, None, None]:
        block = self._blocks[0]
        for client in range(self._clients.count if self._clients else 0):
            if found := self._opener(client):
                _Task(self, *found).send()
        arrival_s = block.tasks.requests.arrival_s
        for row in np.flatnonzero(~np.isnan(arrival_s)).tolist():
            if (arrival := ticks(arrival_s.item(row))) > self.env.now:
                yield self.env.timeout(arrival - self.env.now)
            _Task(self, block, row).send()
        self.open_tasks -= 1


class _Task:
    """One turn, through its attempts. It ends once: answered, or given up."""

    __slots__ = ("_attempt", "_journey", "_kind", "_users", "at_once", "began", "block", "row")

    def __init__(self, users: Users, block: _Block, row: int, at_once: int = 0) -> None:
        self._users, self.block, self.row = users, block, row
        self.at_once = at_once  # how many tasks its client has been through at this very instant
        self._kind = users.classes[block.tasks.requests.group.item(row)]
        self._attempt = -1
        users.open_tasks += 1
        self._journey: Journey | None = None

    def send(self) -> None:
        users = self._users
        self._attempt += 1
        if not self._attempt:
            self.began = users.env.now
        journey = self._journey = users.send(self.block, self.row, self._attempt)
        if timeout_s := self._kind.timeout_s:
            attempt = self._attempt
            call_at(users.env, int(users.env.now) + ticks(timeout_s), lambda: self._time_out(attempt), AFTER_ANSWERS)
        journey.listener = self
        journey.start()

    def hear(self, answered: bool, worth_retrying: bool) -> None:
        journey, self._journey, kind = self._journey, None, self._kind
        assert journey is not None
        if worth_retrying and self._attempt < kind.retries:
            request = journey.request
            jitter = 1 - self._users.jitter.row(request.session, 0, 1, request.turn, request.attempt).item() / 4
            wait_s = min(kind.retry_backoff_s * 2**self._attempt, max(_LONGEST_BACKOFF_S, kind.retry_backoff_s))
            self._users.later(wait_s * jitter, self.send)
        else:
            self._users.go_on(self, answered)
            self._users.open_tasks -= 1

    def _time_out(self, attempt: int) -> None:
        if self._journey and attempt == self._attempt:
            self._journey.abandon(self._kind.cancels)
            self.hear(answered=False, worth_retrying=True)
