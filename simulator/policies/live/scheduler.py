"""One server's state under `live`, and when each of its choices is made."""

from collections.abc import Sequence

from simulator.policies.api.view import Decision, Job, View
from simulator.policies.live.admission import Admission, Candidate
from simulator.policies.live.batch import Batch
from simulator.policies.live.costs import CostTables
from simulator.policies.live.depths import choose_depths
from simulator.policies.live.devices import offer_device
from simulator.policies.live.estimate import Options, discount_shared, estimate, start_bytes
from simulator.policies.live.learning import Learner
from simulator.policies.live.objective import Conditions
from simulator.policies.live.prices import Pricer
from simulator.policies.live.tuning import Tuning

_WAITING_S = 0.5  # with no arrival, how soon those that wait are looked at again
_DEPTHS_S = 0.75  # depths are chosen at most this often
_DEEPER = 4  # a large batch tries deeper passes at one look in this many
_STALE = 9  # the members are looked at afresh after this many spells of quiet
_LARGE = 16  # a batch of this many changes slowly and costs much to plan
_QUIETEST = 24  # the spells are shorter in a smaller batch than this
_FEW = 4  # with fewer members than this, any news has them looked at, and every depth is tried
_LEAST_SHARED = 0.05  # of the members' KV; less is the rounding of blocks


class Scheduler:
    _batch: Batch
    _admission: Admission

    def __init__(self, view: View, depths: list[int], tuning: Tuning) -> None:
        self._depths = self._tried = depths if view.machine.longest_tokens(True) > 0 else [0]
        self._device_depth = max(depths) if len(depths) > 1 else 0  # a policy held to one mode uses no device
        self._learner, self._pricer = Learner(), Pricer(self._depths, tuning)
        self._costs = CostTables(view.machine, max(self._depths))
        self._conditions = Conditions(self._costs.passes(1, 1, 0, 1), self._pricer.prices, 0.0, tuning)
        # When it last chose depths, chose whom to admit, and was asked.
        self._depths_s = self._planned_s = self._decided_s = view.now_s
        self._looks = 0
        self._prefill_tokens: int | None = None
        self._shared = 0.0  # the part of the members' KV that is counted twice, being in shared prefixes
        self._candidates: dict[int, Candidate] = {}

    def decide(self, view: View) -> Decision:
        now_s, pricer = view.now_s, self._pricer
        self._learner.observe(view.finished)
        if changed := view.machine is not self._costs.machine:  # such a view is always fresh
            self._costs = CostTables(view.machine, max(self._depths))
        if view.fresh:
            self._take_stock(view)
        arrived = {job.id: self._note(job, now_s) for job in view.arrived}
        if changed or pricer.is_due(now_s):
            pricer.update(view, self._conditions.passes, lambda job: self._estimate(job, pricer.depths))
            self._conditions.prices = pricer.prices

        depths: dict[int, int] = {}
        on_devices: dict[int, int] = {}
        gone = []
        if view.fresh:
            depths, on_devices = self._look(view)
            gone = [job.id for job in view.running if job.waited_s > job.timeout_s]  # clients that left without a word
        else:
            self._batch.advance(now_s - self._decided_s, self._batch.members.keys() - {job.id for job in view.running})
        # Members that are drafting go on until they end, even once the draft is no longer wanted.
        loaded = pricer.draft_wanted or self._batch.deepest > 0 or bool(depths)
        admitted, refused = self._admit(view, arrived)
        for number, depth in admitted.items():
            if (device_depth := self._candidates.pop(number).device_depth) and not depth:
                on_devices[number] = device_depth
        self._decided_s, self._prefill_tokens = now_s, self._batch.prefill_tokens()

        spell_s = pricer.quiet_s * min(len(view.running) / _QUIETEST, 1)
        quiet_s = spell_s if spell_s * pricer.rate_per_s >= 1 else 0.0  # or it would delay arrivals and gather none
        left = len(admitted) + len(refused) < len(view.waiting)
        review_s = _WAITING_S if left else max(_DEPTHS_S, _STALE * spell_s) if loaded else None
        return Decision(
            list(admitted), refused + gone, depths | admitted, loaded, review_s, quiet_s, self._prefill_tokens,
            device_depths=on_devices, stale_s=_STALE * spell_s,
        )  # fmt: skip

    def _take_stock(self, view: View) -> None:
        """What a pass costs now, how much KV there is room for, and which depths are worth trying."""
        running, deepest, tokens, context = view.running, 0, 0, 0
        for job in running:
            tokens, context = tokens + job.depth + 1, context + job.input_tokens + job.generated_tokens
            if job.depth > deepest:
                deepest = job.depth
        chunk_tokens = min(self._prefill_tokens or view.max_batch_tokens, view.max_batch_tokens)
        self._conditions.passes = self._costs.passes(tokens, len(running), context, chunk_tokens)
        self._conditions.room_bytes = view.machine.kv_room_bytes(self._pricer.draft_wanted or deepest > 0)
        self._looks += 1
        deeper = len(running) < _LARGE or not deepest or not self._looks % _DEEPER
        self._tried = self._depths if len(running) < _FEW else self._depths[: deepest + 1 + deeper]

    def _note(self, job: Job, now_s: float) -> Options:
        options = self._estimate(job, self._pricer.depths)
        self._pricer.note(now_s, job, options, self._conditions.passes)
        return options

    def _look(self, view: View) -> tuple[dict[int, int], dict[int, int]]:
        """Plans afresh from what the members have done. Returns the depths that change, and those on devices."""
        running, conditions, trust = view.running, self._conditions, self._learner.prediction_drafts
        choosing = bool(running) and _can_draft(view) and view.now_s >= self._depths_s + _DEPTHS_S
        self._candidates = {number: each for number, each in self._candidates.items() if each.rests_s > view.now_s}
        options, members, on_devices, decoding_bytes = [], [], {}, 0.0
        for job in running:
            depths = self._allowed(job) if choosing and not job.device_depth else (job.depth,)
            ways = estimate(job, depths, conditions.passes, trust)
            member = ways.get(job.depth) or estimate(job, (job.depth,), conditions.passes, trust)[job.depth]
            if not job.prefill_tokens:
                decoding_bytes += start_bytes(member)
            if job.device_depth and (depth := self._offer_device(job, ways)):
                on_devices[job.id] = depth
            options.append(ways)
            members.append(member)
        if decoding_bytes:
            self._shared = 1 - (view.machine.kv_room_bytes(view.draft_loaded) - view.free_bytes) / decoding_bytes
        if self._shared > _LEAST_SHARED:
            for job, ways, member in zip(running, options, members, strict=True):
                discount_shared(job, {*ways.values(), member}, self._shared)
        if choosing:
            self._depths_s, members = view.now_s, choose_depths(options, members, conditions)
        self._batch = Batch({job.id: member for job, member in zip(running, members, strict=True)}, conditions.passes)
        self._admission = Admission(self._batch, conditions, view.epoch_s)
        changes = {job.id: new.depth for job, new in zip(running, members, strict=True) if new.depth != job.depth}
        return changes, on_devices

    def _admit(self, view: View, arrived: dict[int, Options]) -> tuple[dict[int, int], list[int]]:
        now_s, size, candidates, waiting = view.now_s, len(view.running), self._candidates, []
        for job in view.waiting:
            if not (candidate := candidates.get(job.id)):
                candidate = candidates[job.id] = self._appraise(job, arrived.get(job.id), now_s)
            if candidate.rests_s <= now_s or size < _LARGE:
                waiting.append((job.id, candidate))
        if not (waiting and (arrived or size < _FEW or now_s >= self._planned_s + _WAITING_S)):
            return {}, []
        self._planned_s = now_s
        drafting = _can_draft(view) and self._pricer.draft_wanted  # which it may have been when they were appraised
        return self._admission.choose(waiting, now_s, drafting, view.max_sequences - size)

    def _appraise(self, job: Job, known: Options | None, now_s: float) -> Candidate:
        depths = self._allowed(job)
        if known and depths[-1] in known:
            options = {depth: known[depth] for depth in depths}
        else:
            options = self._estimate(job, depths)
        device_depth = self._offer_device(job, options) if job.device else 0
        return Candidate(self._admission.feasible(options, now_s), now_s, device_depth)

    def _allowed(self, job: Job) -> Sequence[int]:
        return self._tried if job.draftable and (job.depth or self._pricer.draft_wanted) else (0,)

    def _estimate(self, job: Job, depths: Sequence[int]) -> Options:
        trust = self._learner.prediction_drafts
        options = estimate(job, depths if job.draftable else (0,), self._conditions.passes, trust)
        if self._shared > _LEAST_SHARED:
            discount_shared(job, options.values(), self._shared)
        return options

    def _offer_device(self, job: Job, options: Options) -> int:
        deepest, trust = self._device_depth, self._learner.prediction_drafts
        pass_s = self._conditions.passes.fixed_s[0] / self._conditions.prices.spare
        return deepest and offer_device(job, options, self._costs.target, pass_s, deepest, trust)


def _can_draft(view: View) -> bool:
    return view.draft_loaded and not view.draft_ready_s
