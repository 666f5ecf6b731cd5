"""One server's state under `live`, and the order of its choices."""

from collections.abc import Sequence
from math import exp, inf

from simulator.policies.api.view import Decision, Job, View
from simulator.policies.live.admission import Admission
from simulator.policies.live.batch import BatchForecast, BatchLoad
from simulator.policies.live.costs import Costs
from simulator.policies.live.devices import offer_device
from simulator.policies.live.need import Need, has_limit
from simulator.policies.live.prefill import Prompts
from simulator.policies.live.prices import Pricer
from simulator.policies.live.tuning import Tuning
from simulator.policies.live.uploads import Uploads


class LiveScheduler:
    def __init__(self, view: View, depths: list[int], tuning: Tuning) -> None:
        self._depths = depths if view.machine.longest_tokens(True) > 0 else [0]
        self._device_depth = max(depths) if len(depths) > 1 else 0  # a policy held to one mode uses no device
        self._tuning, self._pricer = tuning, Pricer(self._depths, tuning)
        self._costs = Costs(view.machine, max(self._depths), view.max_batch_tokens)
        self._load = BatchLoad()
        self._batch = BatchForecast([], self._costs, self._load, 0.0, tuning)
        self._decided_s, self._reviewed_s = view.now_s, -inf
        self._prefill_tokens: int | None = None
        self._on_devices: dict[int, int] = {}
        self._weighted: set[int] = set()

    def decide(self, view: View) -> Decision:
        tuning, pricer, self._on_devices = self._tuning, self._pricer, {}
        self._pass_time(view)
        depths, gone = self._review(view) if self._review_is_due(view) else ({}, [])
        batch = self._batch
        prompts, uploads = self._unstarted(view)
        waiting = [self._need(job, waiting=True) for job in view.waiting]
        for need in waiting:
            batch.choose_depth(need, self._allowed(need), pricer.prices)
        for job in filter(has_limit, view.arrived):
            if pricer.note(view.now_s, self._need(job)):
                pricer.update(view.machine, batch.passes, batch.mixed_s)

        admission = Admission(batch, prompts, uploads, pricer.prices, self._load.risk, tuning)
        admitted, refused = admission.choose(view, waiting) if waiting else ([], [])
        admitted = self._pace(prompts, admitted)
        depths |= {need.job.id: need.depth for need in admitted}
        held = len(admitted) + len(refused) < len(waiting)
        return Decision(
            admit=[need.job.id for need in admitted],
            reject=[need.job.id for need in refused] + gone,
            depths=depths,
            draft_loaded=pricer.draft_wanted or batch.deepest > 0,  # those that draft go on until they end
            review_s=tuning.horizon_s / 2 if held else 2 * tuning.horizon_s,
            prefill_tokens=self._prefill_tokens,
            device_depths={number: depth for number, depth in self._on_devices.items() if number in batch.members},
            band_weights=self._weights(view, uploads) if view.sets_band else {},
        )

    def _pace(self, prompts: Prompts, chosen: list[Need]) -> list[Need]:
        """Sets the prompt tokens of a pass, and returns those of the `chosen` to admit now.

        The engine computes prompts in order. So one whose turn is far off stays here, where an urgent one can pass it.
        """
        batch, tuning, stretch = self._batch, self._tuning, 1.0
        if prompts.queue:
            self._prefill_tokens, stretch = prompts.choose_chunk(
                self._pricer.prices, self._load.prompt_tokens_per_s, tuning
            )
            for need in prompts.not_started(self._prefill_tokens, tuning.horizon_s / 2 + 2 * batch.period_s()):
                if need in chosen:
                    chosen.remove(need)
                    batch.withdraw(need)
        for need in chosen:
            self._load.prompt_tokens_per_s += need.job.prefill_tokens / tuning.burst_s
            self._load.prefill_share += stretch * need.prompt_s / tuning.burst_s
        return chosen

    def _pass_time(self, view: View) -> None:
        elapsed_s, self._decided_s = view.now_s - self._decided_s, view.now_s
        kept = exp(-elapsed_s / self._tuning.burst_s)
        self._load.prompt_tokens_per_s *= kept
        self._load.prefill_share *= kept
        self._load.risk = kept * self._load.risk + (1 - kept) * self._batch.risk
        self._batch.advance(elapsed_s, [job.id for job in view.finished] + [ended.id for ended in view.ended])

    def _review_is_due(self, view: View) -> bool:
        stale = view.machine is not self._costs.machine or view.now_s >= self._reviewed_s + self._tuning.horizon_s
        return stale or not view.running

    def _review(self, view: View) -> tuple[dict[int, int], list[int]]:
        """Forecasts afresh. Returns the depths that change, and the members whose clients have left without a word."""
        if view.machine is not self._costs.machine:
            self._costs = Costs(view.machine, max(self._depths), view.max_batch_tokens)
        self._reviewed_s, members = view.now_s, [self._need(job) for job in view.running]
        self._batch = BatchForecast(members, self._costs, self._load, self._batch.period_s(), self._tuning)
        if len(self._depths) > 1:
            self._batch.choose_depths(self._allowed, self._pricer.prices)
        depths = {need.job.id: need.depth for need in members if need.depth != need.job.depth}
        return depths, [need.job.id for need in members if self._is_lost(need)]

    def _is_lost(self, need: Need) -> bool:
        batch, prices = self._batch, self._pricer.prices
        if need.job.waited_s > need.job.timeout_s:
            return True
        if not prices.work or need.chance(batch.period_s()) > self._tuning.tolerance:
            return False
        price = prices.of(need, need.tokens * need.rounds[need.depth] * batch.work_s(need))
        return price * prices.fill(len(batch.members)) > self._tuning.tolerance

    def _unstarted(self, view: View) -> tuple[Prompts, Uploads]:
        """Those that have yet to decode, which are the last of the running."""
        prompts, needs = Prompts(self._batch), []
        uploads = Uploads(self._batch.period_s(), view.sets_band, self._pricer.prices.airtime)
        for job in reversed(view.running):
            if not job.prefill_tokens:
                break
            needs.append(self._need(job))
        for need in reversed(needs):
            (uploads if need.job.upload_bytes else prompts).add(need)
        return prompts, uploads

    def _need(self, job: Job, waiting: bool = False) -> Need:
        need = Need(job, self._costs, self._tuning.spread)
        if job.device and self._device_depth and (waiting or job.device_depth):
            pass_s = self._batch.passes.fixed_s[0] / self._batch.open
            cost, server_drafts = self._costs.machine.target.cost, job.draftable and self._pricer.draft_wanted
            if depth := offer_device(need, cost, pass_s, self._device_depth, server_drafts):
                self._on_devices[job.id] = depth
        need.allow()
        return need

    def _allowed(self, need: Need) -> Sequence[int]:
        job = need.job
        if not job.draftable or job.id in self._on_devices or not (job.depth or self._pricer.draft_wanted):
            return (0,)
        # The draft would compute a member's whole context in one pass, which may be too long a gap for the others.
        if not job.depth and self._batch.gapped and job.id in self._batch.members:
            return (0,)
        return self._depths

    def _weights(self, view: View, uploads: Uploads) -> dict[int, float]:
        """Those that have uploaded go back to equal shares, for their streams."""
        weights, before = uploads.weights(), self._weighted
        self._weighted = set(weights)
        return {job.id: 1.0 for job in view.running if job.id in before} | weights if before else weights
