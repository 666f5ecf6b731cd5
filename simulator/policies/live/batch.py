"""The batch as `live` expects it to go on. Between two looks at the server, it is moved on by this forecast alone."""

from collections.abc import Iterable
from math import ceil, inf

from simulator.policies.live.costs import Passes
from simulator.policies.live.estimate import NO_LIMIT_S, Service
from simulator.policies.live.objective import GAP_USED, SAFE, load, miss, slack

_LEAST_CHUNK = 16  # prompt tokens that a pass must have time for


class Batch:
    def __init__(self, members: dict[int, Service], passes: Passes) -> None:
        """`members` are by id, in the order in which they prefill."""
        self.members, self._passes = members, passes
        self._pending = [member for member in members.values() if member.stall_s > 0]
        self._gaps = any(member.gap_s < NO_LIMIT_S for member in members.values())
        self.stall_s, self.pass_s, self.deepest = load(members.values(), passes.fixed_s)
        margins = {}
        for member in members.values():
            mean_s, member.std_s = slack(member, self.stall_s, self.pass_s)
            margins[member] = abs(mean_s)
        self._by_risk = sorted(margins, key=margins.__getitem__)  # roughly; it lets `added_misses` stop early

    def advance(self, elapsed_s: float, gone: Iterable[int]) -> None:
        """Prefills come first, and the rest of the time goes on passes."""
        pending, left_s, passes = self._pending, elapsed_s, 0.0
        while pending and left_s > 0:
            first = pending[0]
            needed_s = first.stall_s + first.chunks * self.pass_s
            rest = 1 - left_s / needed_s if needed_s > left_s else 0.0
            passes, left_s = passes + first.chunks * (1 - rest), left_s - needed_s
            first.stall_s *= rest
            first.chunks *= rest
            if not rest:
                del pending[0]
        if left_s > 0:
            passes += left_s / self.pass_s
        for number in gone:
            if (member := self.members.pop(number)).stall_s > 0:
                pending.remove(member)
            self._by_risk.remove(member)
        for member in pending:
            member.first_s -= elapsed_s
        for member in self._by_risk:
            member.passes = member.passes - passes if member.passes > passes else 0.0
            member.due_s -= elapsed_s
        self.stall_s, self.pass_s, self.deepest = load(self.members.values(), self._passes.fixed_s)

    def join(self, number: int, new: Service) -> None:
        self.members[number] = new
        self._pending.append(new)
        self._gaps |= new.gap_s < NO_LIMIT_S
        self.stall_s += new.stall_s
        self.pass_s += self._slower_s(new)
        if new.depth > self.deepest:
            self.deepest = new.depth
        mean_s, new.std_s = slack(new, self.stall_s, self.pass_s)
        self._by_risk.insert(0 if mean_s < 1 else len(self._by_risk), new)

    def own_miss(self, new: Service) -> float:
        """Its chance of a miss, were it to join. Infinite if that would break a limit on a first token or a gap."""
        stall_s, pass_s, chunks = self.stall_s + new.stall_s, self.pass_s + self._slower_s(new), 0.0
        if self.members:
            for member in self._pending:
                chunks += member.chunks
            first_s, lost_s = stall_s + ceil(chunks + new.chunks) * pass_s, self.stall_s + ceil(chunks) * self.pass_s
            if first_s > new.first_s:
                return inf
            for member in self._pending:
                if lost_s <= member.first_s < first_s:
                    return inf
            if self._gaps or new.gap_s < NO_LIMIT_S:
                least_s = self._passes.mixed_s + _LEAST_CHUNK * self._passes.token_s
                if pass_s + least_s > min(self._gap_s(), new.gap_s) * GAP_USED:
                    return inf
        return miss(*slack(new, stall_s + int(chunks) * self.pass_s, pass_s))

    def added_misses(self, new: Service, enough: float = inf) -> float:
        """Those of the members, were it to join. The count stops at `enough`."""
        stall_s, pass_s, slower_s, added = self.stall_s, self.pass_s, self._slower_s(new), 0.0
        new_stall_s, new_passes = new.stall_s, new.passes
        for member in self._by_risk:
            passes = member.passes
            mean_s = member.due_s - stall_s - passes * pass_s
            delayed_s = mean_s - new_stall_s - slower_s * (passes if passes < new_passes else new_passes)
            if delayed_s < SAFE * member.std_s:
                added += miss(delayed_s, member.std_s) - miss(mean_s, member.std_s)
                if added > enough:
                    break
        return added

    def prefill_tokens(self) -> int | None:
        """The most that a pass can have within the members' limits on gaps, or None if they have none."""
        if not self._gaps or (gap_s := self._gap_s()) >= NO_LIMIT_S:
            return None
        passes, mean_s = self._passes, self._passes.token_s
        for member in self._pending:
            if member.chunks:
                work_s = member.stall_s - ceil(member.chunks) * passes.mixed_s
                mean_s = max(mean_s, work_s / (member.chunks * passes.chunk_tokens))
        token_s = max(2 * mean_s - passes.token_s, 1e-9)  # a prompt's last tokens attend to twice the mean context
        return max(int((gap_s * GAP_USED - self.pass_s - passes.mixed_s) / token_s), _LEAST_CHUNK)

    def _slower_s(self, new: Service) -> float:
        """What it would add to P."""
        fixed_s = self._passes.fixed_s
        return new.work_s + fixed_s[new.depth] - fixed_s[self.deepest] if new.depth > self.deepest else new.work_s

    def _gap_s(self) -> float:
        """The tightest of the limits that are not already lost."""
        return min([each.gap_s for each in self.members.values() if each.gap_s >= self.pass_s], default=inf)
