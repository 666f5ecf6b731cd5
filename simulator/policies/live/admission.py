"""Who joins the batch, and at what depth: whoever adds least to the objective, while that is less than a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, inf
from operator import itemgetter

from simulator.policies.live.batch import Batch
from simulator.policies.live.estimate import NO_LIMIT_S, Options, Service
from simulator.policies.live.objective import LATENCY_PRICE, Conditions, displaced, peak_bytes, slack

_LOADED = 0.45  # with more of the GPU's time spare than this, prices count for less
_HOPELESS = 1.29  # standard deviations late even alone, a chance of 0.9, from which a request is turned away
_PATIENT_S = 2.0  # a request that can wait this long has half of the full patience
_LONG_EPOCH_S = 0.25
_REST, _REST_S = 0.2, 2.0  # one that stays waiting is passed over for this part of the time that it can, or this long

_Way = tuple[Service, float, float, float]  # with its latency's price, and the times when it turns urgent and hopeless
_Offer = tuple[float, float, Service]  # a way's cost now, and the weight that its patience gives what it displaces


@dataclass(slots=True)
class Candidate:
    """A waiting request."""

    ways: list[_Way]
    now_s: float  # when their limits were last brought up to date
    device_depth: int  # above 0 if it would draft on its device in AD's place
    rests_s: float = 0.0  # until then it is passed over


class Admission:
    def __init__(self, batch: Batch, conditions: Conditions, epoch_s: float) -> None:
        self._batch, self._conditions, self._epoch_s = batch, conditions, epoch_s
        self._deepening: dict[tuple[int, int], float] = {}

    def feasible(self, options: Options, now_s: float) -> list[_Way]:
        """The ways in which a waiting request could be on time."""
        fixed_s, spare, ways = self._conditions.passes.fixed_s, self._conditions.prices.spare, []
        for depth, new in options.items():
            alone_s, first_s = fixed_s[depth] + new.work_s, new.first_s - new.stall_s
            mean_s, std_s = slack(new, new.stall_s, alone_s)
            hope_s = mean_s + _HOPELESS * std_s
            if hope_s <= 0 or alone_s > new.gap_s:
                continue
            if new.paced or hope_s > first_s - fixed_s[0]:
                hope_s = first_s - fixed_s[0]
            mean_s, std_s = slack(new, new.stall_s, fixed_s[depth] / spare)
            wait_s = mean_s - std_s if mean_s - std_s < first_s else first_s
            ways.append((new, LATENCY_PRICE * (new.stall_s + new.passes * alone_s), now_s + wait_s, now_s + hope_s))
        return ways

    def choose(
        self, waiting: Iterable[tuple[int, Candidate]], now_s: float, drafting: bool, seats: int
    ) -> tuple[dict[int, int], list[int]]:
        """By id: those admitted, with their depths, which are 0 unless `drafting`; and those refused."""
        discount = self._discount()
        least = min(discount, self._discount_at(1))
        queue, refused = [], []
        for number, candidate in waiting:
            if not (priced := self._priced(candidate, now_s, least)):
                refused.append(number)
            elif priced[0][0] * discount < 1:
                queue.append((priced[0][0], number, priced))

        admitted: dict[int, int] = {}
        for _, number, priced in sorted(queue):
            if len(admitted) >= seats:
                break
            if best := self._best(priced, discount, drafting):
                self._batch.join(number, best)
                admitted[number], discount = best.depth, self._discount()
        return admitted, refused

    def _priced(self, candidate: Candidate, now_s: float, least: float) -> list[_Offer]:
        """Its ways, the cheapest first, less those that are hopeless or too dear at the `least` factor on prices."""
        conditions, deepest, priced = self._conditions, self._batch.deepest, []
        prices, fixed_s, patience = conditions.prices, conditions.passes.fixed_s, conditions.tuning.patience
        waited_s, candidate.now_s, longest_s = now_s - candidate.now_s, now_s, 0.0
        for new, latency, urgent_s, hopeless_s in candidate.ways:
            if now_s > hopeless_s:
                continue
            new.first_s -= waited_s
            if not new.paced:
                new.due_s -= waited_s
            if new.depth > deepest:
                cost = displaced(new, fixed_s[new.depth], prices) + self._deepened(new.depth)
            else:
                cost = displaced(new, fixed_s[deepest], prices)
            if cost * least < 1 or new.first_s > NO_LIMIT_S / 2:  # one with no limit is never refused for its cost
                weight = 1.0
                if (wait_s := urgent_s - now_s) > 0:  # it must do less harm, since it will have other chances
                    weight += patience * wait_s / (wait_s + _PATIENT_S)
                    if wait_s > longest_s:
                        longest_s = wait_s
                priced.append((cost * weight + latency, weight, new))
        priced.sort(key=itemgetter(0))
        candidate.rests_s = now_s + min(longest_s * _REST, _REST_S)
        return priced

    def _best(self, priced: list[_Offer], discount: float, drafting: bool) -> Service | None:
        """The way that adds least, if that is less than 1 or the batch is empty."""
        batch, caution, room_bytes = self._batch, self._conditions.caution, self._conditions.room_bytes
        best, least, factor = None, 1.0 if batch.members else inf, discount if discount > 1e-3 else 1e-3
        for cost, weight, new in priced:
            if (rise := cost * factor) >= least:
                break
            if new.depth and not drafting:
                continue
            harm = caution * weight * weight  # waiting can spare a member altogether
            rise += harm * batch.added_misses(new, (least - rise) / harm)
            # Where time is free, one that does not fit may as well wait for memory in the server's own queue.
            if (
                rise < least
                and (rise := rise + batch.own_miss(new)) < least
                and (not discount or peak_bytes([*batch.members.values(), new], room_bytes) <= room_bytes)
            ):
                best, least = new, rise
        return best

    def _deepened(self, depth: int) -> float:
        """What the members would displace more, in passes that deep."""
        batch, prices, fixed_s = self._batch, self._conditions.prices, self._conditions.passes.fixed_s
        if (key := (batch.deepest, depth)) not in self._deepening:
            now_s, then_s = fixed_s[batch.deepest], fixed_s[depth]
            self._deepening[key] = sum(
                [displaced(each, then_s, prices) - displaced(each, now_s, prices) for each in batch.members.values()]
            )
        return self._deepening[key]

    def _discount(self) -> float:
        batch = self._batch
        if batch.members and self._epoch_s > _LONG_EPOCH_S:
            passes = max(member.passes for member in batch.members.values())
            if batch.stall_s + passes * batch.pass_s < self._epoch_s:
                return 0.0  # the GPU would go idle before the next decision
        return self._discount_at(len(batch.members))

    def _discount_at(self, size: int) -> float:
        """The factor on prices, which is less under a light load, and in an emptier batch."""
        tuning, prices = self._conditions.tuning, self._conditions.prices
        full = tuning.price * min(_LOADED / prices.spare, 1) if size else 0.0
        return full if size >= prices.members else full * exp(-tuning.discount * (1 - size / prices.members))
