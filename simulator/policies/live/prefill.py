"""The prompts that wait to be computed, and how many of their tokens a pass should carry."""

from bisect import bisect_left
from math import ceil, inf

from simulator.policies.live.batch import BatchForecast
from simulator.policies.live.need import Need
from simulator.policies.live.prices import Prices
from simulator.policies.live.tuning import Tuning


class Prompts:
    """The engine computes them in order. `queued_s` is how long that takes at the quickest."""

    def __init__(self, batch: BatchForecast) -> None:
        self._batch, self.queued_s = batch, 0.0
        self.queue: list[Need] = []

    def add(self, need: Need) -> None:
        self.queue.append(need)
        self.queued_s += self.quickest(need)[1]

    def quickest(self, need: Need) -> tuple[float, float]:
        """What a prompt adds to the passes that carry it, and how long those take, in the largest chunks allowed."""
        return self._times_s(need.job.prefill_tokens, need.prompt_s, self._most_tokens(need))

    def choose_chunk(self, prices: Prices, arriving_per_s: float, tuning: Tuning) -> tuple[int, float]:
        """The most prompt tokens in a pass, and what a second of work on prompts then adds to the passes.

        A pass that is bound by memory hides the arithmetic of a small chunk, but a prompt then needs more passes.
        """
        batch, period_s, best = self._batch, self._batch.period_s(), (inf, 0.0, 1.0)
        second_price = batch.second_price(prices)
        most = min(map(self._most_tokens, self.queue))
        # The chunks must keep up with the prompt tokens that arrive, and work off those that wait.
        least = ceil(
            period_s * (arriving_per_s + sum([need.job.prefill_tokens for need in self.queue]) / tuning.burst_s)
        )
        for chunk in [most, *[chunk for chunk in (*reversed(batch.passes.chunks), least) if least <= chunk < most]]:
            tokens, work_s, loss = 0, 0.0, 0.0
            for need in self.queue:
                tokens, work_s = tokens + need.job.prefill_tokens, work_s + need.prompt_s
                stall_s, first_s = self._times_s(tokens, work_s, chunk)
                first_s += batch.pass_s  # the next pass is planned already
                paced = need.job.tpot_limit_s < inf and need.job.deadline_s == inf
                loss += tuning.latency_price * first_s
                loss -= need.first_chance(first_s) * need.chance(period_s, 0 if paced else first_s)
            if (loss := loss + second_price * stall_s + prices.blocked(first_s)) < best[0]:
                best = loss, chunk, stall_s / max(work_s, 1e-9)
            elif chunk < tokens and loss > best[0] + tuning.latency_price:
                break
        return int(best[1]), best[2]

    def not_started(self, chunk: int, within_s: float) -> list[Need]:
        """Those whose turn will not come within that time, in chunks of that size."""
        tokens, work_s = 0, 0.0
        for place, need in enumerate(self.queue[:-1], 1):
            tokens, work_s = tokens + need.job.prefill_tokens, work_s + need.prompt_s
            if tokens > chunk and self._times_s(tokens, work_s, chunk)[1] > within_s:
                return self.queue[place:]
        return []

    def _times_s(self, tokens: int, work_s: float, chunk: float) -> tuple[float, float]:
        batch, count = self._batch, ceil(tokens / chunk)
        stall_s = max(work_s + count * batch.mixed_s + self._chunk_s(tokens - (count - 1) * chunk), 0)
        if count > 1:
            stall_s = max(stall_s + (count - 1) * self._chunk_s(chunk), 0)
        return stall_s, stall_s + count * batch.pass_s

    def _chunk_s(self, tokens: float) -> float:
        passes = self._batch.passes
        return _between(tokens, passes.chunks, passes.chunk_s)

    def _most_tokens(self, need: Need) -> float:
        """Of its prompt in one pass, within the members' limits on gaps."""
        passes, job = self._batch.passes, need.job
        if (spare_s := self._batch.spare_s(need)) == inf:
            return passes.chunks[-1]
        context = job.input_tokens + job.generated_tokens  # a prompt's last tokens attend to all the others
        token_s = sum(model.prefill_s(1.0, context) for model in self._batch.costs.machine.round(need.depth).models)
        added_s = [chunk_s + chunk * token_s for chunk, chunk_s in zip(passes.chunks, passes.chunk_s, strict=True)]
        return _between(spare_s, added_s, passes.chunks) // 1


def _between(value: float, points: list[float], results: list[float]) -> float:
    """As `numpy.interp`, which takes far longer for one value."""
    place = bisect_left(points, value)
    if not 0 < place < len(points):
        return results[min(place, len(points) - 1)]
    part = (value - points[place - 1]) / (points[place] - points[place - 1])
    return results[place - 1] + part * (results[place] - results[place - 1])
