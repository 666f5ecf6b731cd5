"""The `vllm serve` line for a server that was simulated."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from simulator.hardware.catalogue import find_gpu, find_model, hub_names
from simulator.hardware.drafts import find_draft
from simulator.hardware.engines import ENGINES
from simulator.hardware.model import Model
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.server import ServerSettings

# These quantise a 16-bit checkpoint as it loads: `_ONLINE_SHORTHANDS` in config/quantization.py.
_WEIGHTS = {8: "fp8_per_tensor", 4: "mxfp4"}
_KV = {16: "bfloat16", 8: "fp8", 4: "nvfp4"}


class ServeLine(NamedTuple):
    command: str | None  # None where vLLM is not what was simulated
    notes: list[str]  # where the real server will differ, or what the line still needs


def serve_line(settings: ServerSettings, drafts: bool) -> ServeLine:
    """`drafts` is whether the policy uses the server's draft."""
    gpu = find_gpu(settings.gpu)
    if not isinstance(settings.model, str):
        return ServeLine(None, ["A model that is given as a table has no checkpoint to serve."])
    if (engine := gpu.engine_under(settings.engine)) not in ("vllm", "bare"):
        return ServeLine(None, [f"There is no vllm serve line for a server that runs {engine}."])
    notes = ["The bare engine has none of vLLM's costs, so the real server will be slower."] * (engine == "bare")
    settings = with_limits(settings if drafts else settings.model_copy(update={"draft": "none"}), drafts)
    model, machine = find_model(str(settings.model)), build_machine(settings)
    weight_bits = settings.stated("weight_bits") or gpu.weight_bits or model.weight_bits
    kv_bits = settings.stated("kv_bits") or gpu.kv_bits or model.kv_bits
    sequences = min(settings.max_sequences, settings.max_batch_tokens)  # or vLLM refuses to start
    drafts, fits = machine.draft is not None, machine.longest_tokens(machine.draft is not None)
    fixed_room = machine.kv_tokens or settings.memory_bytes or (engine == "bare" and not settings.memory_share)
    flags: dict[str, Any] = {
        "tensor-parallel-size": settings.gpus > 1 and settings.gpus,
        "quantization": weight_bits != model.weight_bits and _named(_WEIGHTS, weight_bits, "weights", notes),
        "kv-cache-dtype": kv_bits != model.kv_bits and _named(_KV, kv_bits, "KV", notes),
        # With less room than a whole context, vLLM starts only if it is told so. `auto` takes as much as fits.
        "max-model-len": settings.max_model_len or (fits < model.context_tokens and "auto"),
        "max-num-seqs": sequences,
        "max-num-batched-tokens": settings.max_batch_tokens,
        "max-num-queued-reqs": settings.max_waiting is not None and sequences + settings.max_waiting,
        "block-size": machine.block_tokens != ENGINES["vllm"].block_tokens and machine.block_tokens,
        "gpu-memory-utilization": not fixed_room and settings.memory_share,
        "kv-cache-memory-bytes": fixed_room and -int(-machine.kv_room_bytes(drafts) // settings.gpus),
        "no-enable-prefix-caching": not settings.prefix_cache,
        "speculative-config": drafts and json.dumps(_speculation(settings, model, weight_bits, notes)),
    }
    return ServeLine(shlex.join(["vllm", "serve", _checkpoint(str(settings.model), notes), *_words(flags)]), notes)


def _words(flags: dict[str, Any]) -> Iterator[str]:
    for name, value in flags.items():
        if value:
            yield from [f"--{name}"] if value is True else [f"--{name}", str(value)]


def _named(names: dict[int, str], bits: float, what: str, notes: list[str]) -> str | None:
    if (name := names.get(int(bits)) if float(bits).is_integer() else None) is None:
        notes.append(f"vLLM has no flag for {what} of {bits:g} bits. Serve a checkpoint that has that precision.")
    return name


def _checkpoint(choice: str, notes: list[str]) -> str:
    """A catalogue model's name on Hugging Face, or the folder of a checkpoint's config."""
    path = Path(choice)
    if choice in hub_names() or not path.is_file():
        return hub_names()[find_model(choice).name]
    if path.name == "config.json":
        return str(path.absolute().parent)
    notes.append(f"{path.name} gives only a model's shape. In the line, put its checkpoint in its place.")
    return str(path.absolute())


def _speculation(settings: ServerSettings, target: Model, weight_bits: float, notes: list[str]) -> dict[str, Any]:
    choice, depth = settings.draft or target.draft, {"num_speculative_tokens": settings.draft_tokens}
    if not isinstance(choice, str):
        notes.append("A draft that is given as a table has no checkpoint. Add its model to --speculative-config.")
        return {"method": "draft_model"} | depth
    if choice.lower() in ("ngram", "mtp"):
        return {"method": choice.lower()} | depth
    draft, config = find_draft(choice, target, settings.draft_tokens), {"model": _checkpoint(choice, notes)}
    if draft.feeds_on_target or draft.block_drafts:  # vLLM tells the kind of head from its checkpoint
        return config | depth
    narrowed = weight_bits not in (target.weight_bits, draft.weight_bits) and _WEIGHTS.get(int(weight_bits))
    return {"method": "draft_model"} | config | depth | ({"quantization": narrowed} if narrowed else {})
