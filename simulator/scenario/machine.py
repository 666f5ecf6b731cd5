"""From a scenario's server settings to the machine that they describe."""

from collections.abc import Iterator
from dataclasses import replace

from simulator.errors import DoesNotFitError, InputError
from simulator.hardware.catalogue import find_gpu, find_model
from simulator.hardware.drafts import ACCEPTANCE, NGRAM, find_draft
from simulator.hardware.engines import ENGINES, PLAN_AHEAD
from simulator.hardware.gpu import PCIE_BYTES_PER_S, EngineLimits, Gpu
from simulator.hardware.machine import LoadedModel, Machine
from simulator.hardware.model import Model
from simulator.hardware.paper import PaperModel
from simulator.hardware.trust import pass_time_range, unvalidated, was_measured
from simulator.scenario.server import ServerSettings

_VOCABULARY_PADDING = 0.01  # models of one family may pad the same vocabulary to different sizes
_NO_LIMITS = EngineLimits.model_construct()


def with_limits(settings: ServerSettings, drafting: bool = False) -> ServerSettings:
    """With the limits that apply: those stated, or else the GPU file's, or else the engine's."""
    gpu, engine = find_gpu(settings.gpu), ENGINES[settings.engine]
    tokens, sequences = engine.limits_on(gpu.name, gpu.memory_bytes)
    defaults = tokens, (drafting and engine.drafting_sequences) or sequences
    limits = {
        key: settings.stated(key) or getattr(gpu.limits, key, None) or default
        for key, default in zip(("max_batch_tokens", "max_sequences"), defaults, strict=True)
    }
    return settings.model_copy(update=limits)


def typical_acceptance(settings: ServerSettings) -> tuple[float, str]:
    """For the server's kind of draft, with its source."""
    target = None if isinstance(settings.model, PaperModel) else find_model(settings.model)
    choice = target.draft if settings.draft is None and target else settings.draft
    if not isinstance(choice, str) or choice in ("none", "mtp", "ngram"):
        return ACCEPTANCE.get(str(choice), ACCEPTANCE["model"])
    return ACCEPTANCE["eagle" if find_draft(choice, target, settings.draft_tokens).feeds_on_target else "model"]


def build_machine(settings: ServerSettings) -> Machine:
    """The cards with the target model on them, and the draft if there is one."""
    target = settings.model if isinstance(settings.model, PaperModel) else find_model(settings.model)
    return machine_with(settings, find_gpu(settings.gpu), target)


def machine_with(settings: ServerSettings, gpu: Gpu, target: Model | PaperModel) -> Machine:
    """The same, for a card and a target that have been read already."""
    engine, gpus = ENGINES[settings.engine], settings.gpus
    shape = target.at(settings.stated("weight_bits") or gpu.weight_bits) if isinstance(target, Model) else None
    loaded, draft = _load(settings, gpu, shape or target), _draft(settings, gpu, shape)
    timed_by_gpu = bool(shape) or (draft is not None and isinstance(settings.draft, str) and bool(draft.weight_bytes))
    host = gpu.host_under(settings.engine)
    engine = replace(engine, memory_share=settings.memory_share or engine.memory_share)
    memory_bytes = (settings.memory_bytes or engine.usable_bytes(gpu.memory_bytes)) * gpus
    if not settings.memory_bytes:
        memory_bytes -= (1 - engine.free_share) * max(memory_bytes - loaded.weight_bytes, 0)
    if draft and loaded.state_bytes:
        draft = replace(draft, spare_bytes=settings.draft_tokens * loaded.state_bytes)
    limits = gpu.limits or _NO_LIMITS
    kv_tokens = settings.kv_tokens or (None if settings.memory_bytes or settings.memory_share else limits.kv_tokens)
    machine = Machine(
        target=loaded,
        draft=draft,
        memory_bytes=memory_bytes,
        kv_tokens=kv_tokens if not shape or shape.kv_bytes(16) else None,
        gpu=gpu.name,
        gpus=gpus,
        engine=gpu.engine_under(settings.engine),
        plans_ahead=settings.engine in PLAN_AHEAD and not gpu.host,  # whose delays were fitted without that
        basis=_basis(settings, gpu, timed_by_gpu),
        estimated=timed_by_gpu and gpu.estimated(settings.engine),
        bandwidth_bytes_per_s=gpu.bandwidth_bytes_per_s and gpu.bandwidth_bytes_per_s * gpus,
        block_tokens=settings.block_tokens or limits.block_tokens or engine.block_tokens,
        request_s=host.request_s,
        prompt_token_s=host.prompt_token_s,
        measured=bool(shape and was_measured(gpu, gpus, settings.engine, shape)),
        pass_time_range=pass_time_range(gpu, gpus, settings.engine, shape),
        unvalidated=tuple(_unvalidated(settings, gpu, shape)),
        notes=tuple(_notes(settings, gpu, shape)),
        **gpu.power(gpus),
    )
    _require_room(machine)
    if settings.max_model_len:
        machine = _with_context(machine, settings.max_model_len)
    return replace(machine, warnings=tuple(_warnings(settings, gpu, machine))).slowed(settings.slowdown)


def _load(settings: ServerSettings, gpu: Gpu, model: Model | PaperModel, drafts: bool = False) -> LoadedModel:
    if isinstance(model, PaperModel):
        if settings.gpus > 1:
            raise InputError("server.gpus: a model given as a table has its own pass times, on one card. Set it to 1.")
        return model.resident()
    if model.heads % gpu.cards_per_pass(settings.engine, settings.gpus) and not drafts:
        raise InputError(
            f"server.gpus: {settings.gpus} cards cannot share the {model.heads} attention heads of {model.name} "
            "evenly. Choose a number that divides them."
        )
    weight_bits = settings.stated("weight_bits") or gpu.weight_bits
    kv_bits = settings.stated("kv_bits") or gpu.kv_bits or model.kv_bits
    return gpu.resident(model, weight_bits, kv_bits, settings.engine, settings.gpus, drafts)


def _draft(settings: ServerSettings, gpu: Gpu, target: Model | None) -> LoadedModel | None:
    choice = target.draft if settings.draft is None and target else settings.draft
    if choice is None or str(choice).lower() == "none":
        return None
    if str(choice).lower() == "ngram":
        return NGRAM
    if isinstance(choice, PaperModel):
        return _load(settings, gpu, choice)
    draft = find_draft(choice, target, settings.draft_tokens)
    loaded = _load(settings, gpu, draft, drafts=True)
    if target and draft.vocabulary != target.vocabulary and settings.engine == "vllm":
        warning = (
            f"server.draft: {draft.name} has a vocabulary of {draft.vocabulary:,} and {target.name} one of "
            f"{target.vocabulary:,}, so vLLM would refuse to start. Choose a draft of the same family, or ngram."
        )
        loaded = replace(loaded, warning=warning)
    if target and abs(draft.vocabulary / target.vocabulary - 1) > _VOCABULARY_PADDING:
        return replace(loaded, name=f"{loaded.name}, though its vocabulary is not the target's")
    return loaded


def _basis(settings: ServerSettings, gpu: Gpu, timed_by_gpu: bool) -> str:
    basis = gpu.basis(settings.engine) if timed_by_gpu else "pass times from the scenario"
    stated = settings.memory_bytes or settings.kv_tokens or (gpu.limits and gpu.limits.kv_tokens)
    if "memory_bytes" in gpu.assumed and not stated:
        basis += f"; {gpu.memory_bytes / 2**30:.0f} GiB of memory assumed"
    return basis


def _require_room(machine: Machine) -> None:
    if machine.weight_bytes(False) + machine.target.sequence_bytes(1.0) > machine.memory_bytes:
        raise DoesNotFitError(
            f"server.model: {machine.target.name} does not fit: its weights take "
            f"{machine.weight_bytes(False) / 1e9:.1f} GB and the server has {machine.memory_bytes / 1e9:.1f} GB. "
            "Choose a larger server.gpu or server.memory_bytes, more server.gpus, a smaller model or fewer "
            "server.weight_bits."
        )


def _with_context(machine: Machine, tokens: int) -> Machine:
    """As vLLM does, it refuses to start unless one whole sequence of that length fits."""
    target, longest = machine.target, machine.longest_tokens(False)
    if tokens > target.context_tokens:
        raise InputError(
            f"server.max_model_len: {target.name} has a context of {target.context_tokens:,} tokens. Lower it."
        )
    if tokens > longest:
        raise DoesNotFitError(
            f"server.max_model_len: the KV of {tokens:,} tokens does not fit beside {target.name}, which leaves "
            f"room for {longest:,}. Lower it, or choose a larger server.gpu, more server.gpus or fewer server.kv_bits."
        )
    return replace(machine, target=replace(target, context_tokens=tokens))


def _unvalidated(settings: ServerSettings, gpu: Gpu, target: Model | None) -> Iterator[str]:
    if target is None or settings.slowdown != 1:
        yield "pass times that the scenario sets"
    if target:
        yield from unvalidated(gpu, settings.gpus, settings.engine, target)


def _notes(settings: ServerSettings, gpu: Gpu, target: Model | None) -> Iterator[str]:
    if target:
        yield from (f"server.model: {note}." for note in target.notes)
    if settings.kv_tokens and target and not target.kv_bytes(16):
        yield f"server.kv_tokens has no effect, as {target.name} keeps a state for each sequence and no KV."
    if settings.memory_share and (
        fixed := "kv_tokens" if settings.kv_tokens else settings.memory_bytes and "memory_bytes"
    ):
        yield f"server.memory_share does not set the room for KV, since server.{fixed} does."
    if settings.gpus > 1 and not gpu.link_bytes_per_s:
        yield f"server.gpus: {gpu.name} has no link_bytes_per_s, so {PCIE_BYTES_PER_S / 1e9:g} GB/s is assumed."


def _warnings(settings: ServerSettings, gpu: Gpu, machine: Machine) -> Iterator[str]:
    if not settings.kv_tokens or isinstance(settings.model, PaperModel):
        return
    needed = machine.target.weight_bytes + settings.kv_tokens * machine.target.kv_bytes
    there = max(settings.memory_bytes or 0, gpu.memory_bytes) * settings.gpus
    if needed > there and "memory_bytes" not in gpu.assumed:
        yield (
            f"server.kv_tokens: {settings.kv_tokens:,} tokens of KV and the weights take {needed / 1e9:.0f} GB, but "
            f"the server has {there / 1e9:.1f} GB ({there / 2**30:.0f} GiB). It was run as if they fitted."
        )
