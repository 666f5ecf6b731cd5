"""One padded batch on the GPU: it gathers its uploads, runs its passes, and releases its outputs together."""

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import simpy

from simulator.clock import NEVER, SECOND, check_life
from simulator.hardware.padded import StepCosts, steps_needed
from simulator.hardware.sharing import Demand, round_parts
from simulator.hardware.speculation import accepted_drafts
from simulator.policies.api.formulas import FAR_S
from simulator.policies.api.problem import Running
from simulator.policies.api.totals import Totals
from simulator.request import DECODE, HOLD, PREEMPTED, PREFILL, Mode, Outcome, Reason
from simulator.serving.alarm import AFTER_ARRIVALS, Alarm
from simulator.serving.gpu import Lane
from simulator.serving.static.passes import BatchPasses
from simulator.serving.static.queued import QueuedRequest

if TYPE_CHECKING:
    from simulator.serving.static.server import StaticServer

_FAR = 2**62  # NEVER, for an array of ticks


class Start(NamedTuple):
    earliest: int  # when the GPU, and the draft if it is needed, are ready
    planned: int  # when the uploads should have ended too
    latest: int  # when it stops waiting for them


class PaddedBatch:
    def __init__(
        self, server: "StaticServer", mode: Mode, requests: list[QueuedRequest], share: float, start: Start,
        planned: Totals,
    ) -> None:  # fmt: skip
        self.server, self.mode, self.share = server, mode, share
        self.members = dict(enumerate(requests))  # by place in the lists, for as long as they are in the batch
        self._depth = server.settings.draft_tokens if mode == "sd" else 0
        self._pad = max(queued.prompt_tokens for queued in requests)
        self._reserved = [queued.tokens_to_go for queued in requests]  # output tokens with room in KV
        self._start, self._planned = start, planned
        self._passes: BatchPasses | None = None  # once it has closed
        self._alarm = Alarm(server.env, AFTER_ARRIVALS)
        self._lane = Lane(start.planned, lambda: self._alarm.ring_by(server.now))
        self._stops: list[int] = []  # when each member is to be stopped, after the start
        self._charged = 0  # the GPU time is shared out among the members up to this time
        server.env.process(self._run())

    @property
    def kv_bytes(self) -> float:
        return sum(self._held_bytes(self._reserved[place]) for place in self.members)

    def _held_bytes(self, output_tokens: int) -> float:
        tokens = self._pad + output_tokens + (self._depth + 1 if self._depth else 0)
        return self.server.machine.sequence_bytes(tokens, self.mode == "sd")

    def pass_end(self) -> int:
        """When the pass in flight ends; now, if there is none."""
        begun = self._lane.begun(self.server.now) if self._passes else 0
        return self._lane.start + int(self._lane.ends[begun - 1]) if begun else self.server.now

    def wait_longer(self, more: int) -> None:
        """Another batch's uploads are going to slow its own by up to that much."""
        if not self._passes and self._planned.uplink_s:
            earliest, planned, latest = self._start
            self._start = Start(earliest, planned + more, min(latest + more, NEVER))

    def retime(self, share: float) -> None:
        """Goes on with `share` of the GPU, at the machine's present speed, once the pass in flight ends."""
        self._charge()
        self.share = share
        if self._passes:
            self._time(self._passes, self._lane.begun(self.server.now))

    def lose(self) -> None:
        for place in list(self.members):
            self._drop(place, "failed", "outage")
        self._alarm.ring_by(self.server.now)

    def cancel(self, queued: QueuedRequest) -> None:
        """A member that is gathering leaves at once, and one that is generating at the end of its step."""
        for place in [place for place, member in self.members.items() if member is queued]:
            if not self._passes:
                self._drop(place, "rejected" if queued.started_in < 0 else "aborted", "abandoned")
                self.server.notice()
            else:
                self._stops[place] = min(self._stops[place], self.server.now - self._lane.start)
            self._alarm.ring_by(self.server.now)

    def view(self) -> Running:
        """What a policy may know of it: predictions of what is left, from the tokens made so far."""
        settings, now = self.server.settings, self.server.now
        demand, pass_end = self._predict_rest(), self.pass_end()
        ready_s = (max(pass_end, now if self._passes else self._start.planned) - now) / SECOND
        budget_s, downlink_s = FAR_S, self._planned.downlink_s
        for queued in self.members.values():
            left_s, download_s = queued.left_s(now), queued.download_s + max(downlink_s - queued.downlink_airtime_s, 0)
            if ready_s + demand.work_s + demand.fixed_s + download_s <= left_s:  # or no share could save it
                budget_s = min(budget_s, left_s * (1 - settings.deadline_margin) - download_s)
        kv_bytes, uplink_s = self.kv_bytes, 0.0 if self._passes else self._planned.uplink_s
        ready, budget, kv = np.array([ready_s, budget_s, kv_bytes])
        rest = Totals(demand, ready, budget, kv, settings.sharing, uplink_s, downlink_s)
        return Running(self.mode, self.share, kv_bytes, (pass_end - now) / SECOND, rest)

    def _predict_rest(self) -> Demand:
        """What is left after the pass in flight. The present step's passes are known, and the later ones are not."""
        passes, steps, server = self._passes, self._steps_done(), self.server
        later = []  # for each member: its steps, their first context, and its drafts accepted in each
        for place, queued in self.members.items():
            if not passes or steps < passes.steps[place]:
                made = self._made(place, steps)
                accepted = accepted_drafts(queued.request.predicted_acceptance, self._depth)
                count = steps_needed(queued.expected_after(made), accepted) - 1
                later.append((count, self._pad + made + accepted, accepted))
        size, pad, parts_s = float(len(self.members)), float(self._pad), []
        for costs in map(StepCosts.of, round_parts(server.machine, self._depth)):
            work_s = sum(costs.later_s(*each) for each in later) + (0 if passes else size * costs.first_s(pad))
            fixed_s = costs.later_fixed_s([each[0] for each in later])
            parts_s.append((work_s, fixed_s + (0 if passes else costs.first_fixed_s(size, pad))))
        rest = np.array([*parts_s[0], parts_s[1][0], sum(parts_s[2])])
        if passes:
            left = slice(self._lane.begun(server.now), passes.last_pass(steps) + 1)
            rest += [part[left].sum() for part in self._lane.spent]
        return Demand(*rest)

    def _run(self) -> Generator[simpy.Event, None, None]:
        server, decided = self.server, self.server.now + self.server.delay
        yield from self._gather()
        if self.members:
            sent = max(decided, *(queued.request.sent for queued in self.members.values()))
            yield from self._generate(self._begin())
            lane = self._lane
            server.gpu.stop(lane, server.now)
            times_s = [time / SECOND for time in (decided, min(sent, lane.start), lane.start, server.now)]
            server.log.batch([*times_s, float(lane.spent.reading_s[: lane.ended(server.now)].sum())])
        for place in list(self.members):
            queued = self._take_out(place)
            queued.client.deliver(queued)
        server.end(self)

    def _gather(self) -> Generator[simpy.Event, None, None]:
        server = self.server
        if server.delay:
            yield self._alarm.sleep(server.now + server.delay)
        pending = {queued for queued in self.members.values() if not queued.uploaded}

        def arrived(queued: QueuedRequest, upload: simpy.Event) -> None:
            pending.discard(queued)
            if not self._passes and (upload.value or not pending):
                self._alarm.ring_by(server.now)

        for queued in self.members.values():
            if queued in pending:
                server.start_upload(queued).callbacks.append(partial(arrived, queued))
        wake = server.now  # an upload that takes no time ends before this does
        while self.members and wake >= server.now:
            yield self._alarm.sleep(wake)
            for place, queued in list(self.members.items()):
                if queued.upload and queued.uploaded and queued.upload.value:
                    self._drop(place, "failed", queued.upload.value)
                    server.notice()
            pending.intersection_update(self.members.values())
            wake = self._start.latest if pending else self._start.earliest
            if wake == server.now:
                break
        for place, queued in list(self.members.items()):
            if not queued.uploaded:
                server.requeue(self.members.pop(place))
                server.notice()

    def _begin(self) -> BatchPasses:
        """Closes the batch, with those who are here, and works out its passes."""
        server, requests = self.server, list(self.members.values())
        self._reserved = [self._reserved[place] for place in self.members]
        self.members = dict(enumerate(requests))
        self._pad = max(queued.prompt_tokens for queued in requests)
        self._lane.start = self._charged = server.now
        number = server.next_batch()
        made = []
        for queued in requests:
            request = queued.request
            queued.started_in, queued.pad_tokens, queued.compute_share = number, self._pad, self.share
            queued.drafted |= self.mode == "sd"
            if self._depth:
                made.append(server.acceptance.round_ends(request, queued.committed_tokens, self._depth))
            else:
                made.append(np.arange(1, request.output_tokens - queued.committed_tokens + 1))
        self._passes = BatchPasses(server.machine, self._pad, self._depth, made)
        self._time(self._passes, 0)
        return self._passes

    def _generate(self, passes: BatchPasses) -> Generator[simpy.Event, None, None]:
        server, lane = self.server, self._lane
        aborting = server.settings.on_deadline == "abort"
        deadlines = (queued.request.deadline - lane.start if aborting else _FAR for queued in self.members.values())
        self._stops = [min(deadline, _FAR) for deadline in deadlines]
        while self.members and server.now < lane.start + int(lane.ends[-1]):
            stop = passes.last_pass(self._next_stop(passes)) if server.settings.skip_passes else lane.ended(server.now)
            if server.now < lane.start + int(lane.ends[stop]):
                yield self._alarm.sleep(lane.start + int(lane.ends[stop]))
            self._attend(passes)

    def _next_stop(self, passes: BatchPasses) -> int:
        """The first step at whose end an unfinished member is past its deadline or out of memory; or the last."""
        stop, overdue = max(passes.steps) - 1, passes.of_steps(self._lane.ends).searchsorted(self._stops).tolist()
        for place in self.members:
            due, made = overdue[place], passes.made[place]
            if self._reserved[place] < made[-1]:
                due = min(due, int(made.searchsorted(self._reserved[place])))
            if due < passes.steps[place] - 1:
                stop = min(stop, due)
        return stop

    def _attend(self, passes: BatchPasses) -> None:
        """At the end of a step, stops the members past their deadline, and finds room for those that need more."""
        server, steps = self.server, self._steps_done()
        elapsed = server.now - self._lane.start
        if not steps or self._lane.ends[passes.last_pass(steps - 1)] != elapsed:
            return
        size = len(self.members)
        for place in [place for place in self.members if passes.steps[place] > steps]:
            made = self._made(place, steps)
            if self._stops[place] <= elapsed:
                self._drop(place, "aborted", "abandoned" if self.members[place].cancelled else "deadline")
            elif made >= self._reserved[place] and not self._extend(place, made):
                queued = self._take_out(place)
                queued.request.enter(PREEMPTED, server.now)
                server.requeue(queued)
        if len(self.members) < size:
            self._time(passes, passes.last_pass(steps - 1) + 1)
            server.notice()

    def _extend(self, place: int, made: int) -> bool:
        """Predicts anew for a member that has outrun its prediction, and reserves the memory if it is there."""
        server, queued = self.server, self.members[place]
        request = queued.request
        length = queued.committed_tokens + made
        longest = server.longest_tokens - request.input_tokens
        drafted = server.most_drafted - request.input_tokens
        outgrown = self.mode == "sd" and length >= drafted  # so it must go on under AD
        guess = max(request.forecast.given(length)[0], length + 16) if request.forecast else length + length // 4 + 16
        queued.predicted_tokens = min(guess, drafted if self._depth and not outgrown else longest)
        more_bytes = self._held_bytes(queued.tokens_to_go) - self._held_bytes(self._reserved[place])
        if outgrown or not server.make_room(more_bytes):
            return False
        self._reserved[place] = queued.tokens_to_go
        server.notice()
        return True

    def _time(self, passes: BatchPasses, kept: int) -> None:
        gpu = self.server.gpu
        gpu.run(self._lane, self.server.now, kept, passes.demand(gpu.machine, gpu.plugin), self.share)

    def _charge(self) -> None:
        """Members are padded alike, so each has an equal part of the batch's share of the GPU."""
        if self._passes and self.members and self.server.now > self._charged:
            each = round((self.server.now - self._charged) * self.share / len(self.members))
            for queued in self.members.values():
                queued.gpu_time += each
            self._charged = self.server.now

    def _steps_done(self) -> int:
        if not self._passes:
            return 0
        return int(
            self._passes.of_steps(self._lane.ends).searchsorted(self.server.now - self._lane.start, side="right")
        )

    def _made(self, place: int, steps: int) -> int:
        if not self._passes or not steps:
            return 0
        return int(self._passes.made[place][min(steps, self._passes.steps[place]) - 1])

    def _drop(self, place: int, outcome: Outcome, reason: Reason) -> None:
        self._take_out(place).drop(outcome, reason)

    def _take_out(self, place: int) -> QueuedRequest:
        """Removes a member, and writes down what it has been through."""
        self._charge()
        queued, passes, start = self.members.pop(place), self._passes, self._lane.start
        if not passes:
            return queued
        request = queued.request
        steps = min(self._steps_done(), passes.steps[place])
        if not queued.committed_tokens:
            request.enter(PREFILL, start)
        if (prefilled := start + int(self._lane.ends[passes.prefills - 1])) <= self.server.now:
            request.enter(DECODE, prefilled)
        if steps:
            ends, made = passes.of_steps(self._lane.ends)[:steps], passes.made[place][:steps]
            if queued.first_token == NEVER:
                queued.first_token = start + int(ends[0])
            if queued.token_times is not None:
                check_life(start + int(ends[-1]) - request.arrival)
                queued.token_times.append(ends.repeat(np.diff(made, prepend=0)) + (start - request.arrival))
            queued.committed_tokens += int(made[-1])
            queued.accepted += int(made[-1]) - steps
            if self._depth and request.forecast:
                yields = np.diff(made, prepend=0)[: steps - (queued.committed_tokens == request.output_tokens)]
                queued.refused += int(np.count_nonzero(yields <= self._depth))
            if queued.committed_tokens == request.output_tokens:
                request.enter(HOLD, start + int(ends[-1]))
        passes.steps[place] = max(steps, 1)
        return queued
