"""Who joins the batch now, who waits and who is refused. Each choice is worth its chance, less the misses it causes."""

from dataclasses import dataclass

from simulator.policies.api.view import View
from simulator.policies.live.batch import BatchForecast
from simulator.policies.live.need import Need, has_limit
from simulator.policies.live.prefill import Prompts
from simulator.policies.live.prices import Prices
from simulator.policies.live.tuning import Tuning
from simulator.policies.live.uploads import Uploads


@dataclass(slots=True)
class _Offer:
    need: Need
    prompt_s: float  # how long its prompt takes
    taken_s: float  # all that it takes of the GPU
    now: float  # its chance if it joins now
    later: float  # and if it is held back
    cell_harm: float


class Admission:
    """`usual_risk` is the members' risk of late, which a held request is expected to meet."""

    def __init__(
        self,
        batch: BatchForecast,
        prompts: Prompts,
        uploads: Uploads,
        prices: Prices,
        usual_risk: float,
        tuning: Tuning,
    ) -> None:
        self._batch, self._prompts, self._uploads = batch, prompts, uploads
        self._prices, self._usual_risk, self._tuning = prices, usual_risk, tuning

    def choose(self, view: View, waiting: list[Need]) -> tuple[list[Need], list[Need]]:
        """Those to admit, in order, and those to refuse."""
        batch, tuning, blocked = self._batch, self._tuning, False
        admitted: list[Need] = []
        refused = []
        # The first of the prompts holds its KV already.
        free_bytes = view.free_bytes - sum([need.now_bytes[need.depth] for need in self._prompts.queue[1:]])
        room_bytes = view.machine.kv_room_bytes(view.draft_loaded)
        for offer in sorted(map(self._offer, waiting), key=self._urgency, reverse=True):
            need = offer.need
            offer = self._offer(need) if admitted else offer
            # The later arrivals that it would shut out under overload. That is fewer while the server is not full.
            price = self._prices.of(need, offer.taken_s) * self._prices.fill(len(batch.members))
            if not blocked and not self._uploads.is_full(need.job, tuning.horizon_s) and self._pays_now(offer, price):
                seated = len(view.running) + len(admitted)
                # Smaller requests may not pass one that waits for a seat or for memory, or it would starve.
                blocked = seated > 0 and (
                    seated >= view.max_sequences or not batch.fits(need, free_bytes, room_bytes - free_bytes)
                )
                if not blocked:
                    admitted.append(need)
                    need.allow()
                    batch.join(need)
                    free_bytes -= need.now_bytes[need.depth]
                    (self._uploads if need.job.upload_bytes else self._prompts).add(need)
                    continue
            # One that only its cell has no time for waits for a lull, since an announcement costs nothing to hold.
            if offer.now < max(price, tuning.tolerance) and has_limit(need.job):
                refused.append(need)
        return admitted, refused

    def _offer(self, need: Need) -> _Offer:
        batch, queued_s = self._batch, self._prompts.queued_s
        need.stall_s, own_s = self._prompts.quickest(need)
        own_s += batch.pass_s * bool(batch.members)  # the next pass is planned already
        here_s, cell_harm = self._uploads.effect(need)
        alone_s = need.job.upload_delay_s + need.job.whole_band_s
        chances, period_s = [], batch.period_s(need)
        soonest_s = max(here_s, queued_s)
        for start_s in sorted({soonest_s, max(soonest_s, self._tuning.horizon_s + alone_s)}):
            need.allow(first_s := start_s + own_s)
            chances.append(need.first_chance(first_s) * need.chance(period_s))
        taken_s = need.stall_s + need.tokens * need.rounds[need.depth] * batch.work_s(need)
        return _Offer(need, own_s, taken_s, chances[0], chances[-1], cell_harm)

    def _urgency(self, offer: _Offer) -> float:
        """What it loses by waiting, for each second that it takes. With room to spare, the patient keep their order."""
        lost, tuning = offer.now - offer.later, self._tuning
        if air_s := offer.need.job.whole_band_s:  # the others wait while it sends, so its whole chance counts too
            return (lost + offer.now) / (offer.taken_s + air_s)
        if lost < tuning.tolerance and not self._prices.work:
            return 0.0
        return (lost + tuning.latency_price) / (offer.taken_s + 1e-9)

    def _pays_now(self, offer: _Offer, price: float) -> bool:
        """Whether joining now is worth as much as joining later, and as never joining."""
        tuning, prices, queued_s = self._tuning, self._prices, self._prompts.queued_s
        price = max(price, self._uploads.price(offer.need.job, tuning.horizon_s))
        if price > offer.now + tuning.tolerance:
            return False
        blocked = prices.blocked(queued_s + offer.prompt_s) - prices.blocked(queued_s)
        usual = max(tuning.caution * self._usual_risk * offer.taken_s, price) + prices.blocked(offer.prompt_s)
        if offer.now >= tuning.tolerance:
            lost_to_burst = (offer.now - offer.later) * tuning.burst_s / tuning.horizon_s  # were it to wait that out
            bearable = tuning.tolerance + min(offer.now, usual + lost_to_burst)
        elif usual <= tuning.tolerance:  # it would seem to be hopeless, and may only use room that is to spare
            bearable = tuning.tolerance
        else:
            return False
        return offer.cell_harm + blocked + self._batch.harm(tuning.caution * offer.taken_s, offer.need) <= bearable
