"""From a config.json to a model."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.hardware.huggingface.blocks import HEADS, Layers
from simulator.hardware.huggingface.config import QUANTISATION, Config
from simulator.hardware.huggingface.draft_heads import as_draft, refuse_other_kinds
from simulator.hardware.huggingface.families import KNOWN
from simulator.hardware.huggingface.layout import layer_kinds
from simulator.hardware.huggingface.quantisation import Quantisation
from simulator.hardware.model import Block, Model
from simulator.validation import read_text

_MOST_BYTES = 50_000_000  # a list of every quantised expert takes a few megabytes
_CONTEXT = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_sequence_length",
    "max_seq_length",
)
# Where older tools saved the quantisation: ModelOpt, AutoGPTQ and AutoAWQ.
QUANTISATION_FILES = "hf_quant_config.json", "quantize_config.json", "quant_config.json"
_NO_TEXT = "Classification", "ForMaskedLM", "ForQuestionAnswering", "ForRewardModel", "ForRetrieval"
_LINEAR_ATTENTION = {
    "full_attn_layers": "full_attn_layers",
    "head_dim": "linear_head_dim",
    "num_heads": "linear_num_heads",
    "short_conv_kernel_size": "linear_conv_kernel_dim",
}
_DBRX_ATTENTION = {"kv_n_heads": "num_key_value_heads"}
_DBRX_FFN = {"ffn_hidden_size": "ffn_hidden_size", "moe_num_experts": "num_experts", "moe_top_k": "moe_topk"}


def read_config(path: Path) -> Model:
    keys, beside = _read_json(path), quantisation_file(path)
    return from_keys(with_quantisation(keys, _read_json(beside)) if beside else keys, str(path))


def quantisation_file(path: Path) -> Path | None:
    """The one beside a config.json. A copy such as `name_config.json` goes with `name_hf_quant_config.json`."""
    if not path.name.lower().endswith("config.json"):
        return None
    files = (path.with_name(path.name[: -len("config.json")] + name) for name in QUANTISATION_FILES)
    return next((file for file in files if file.is_file()), None)


def with_quantisation(keys: Any, beside: Any) -> Any:
    """As in vLLM, the config's own account comes first. One that gives only its method is no account."""
    if not isinstance(keys, dict) or any(len(keys[key]) > 1 for key in QUANTISATION if isinstance(keys.get(key), dict)):
        return keys
    return keys | {QUANTISATION[0]: beside}


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, _MOST_BYTES))
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path}: is not valid JSON ({error}). "
            "Give a config.json as published, with no comments or extra commas, or a model's .toml file."
        ) from None


def from_keys(keys: Any, where: str) -> Model:
    config = Config(keys, where)
    if config.has("is_encoder_decoder"):
        raise config.refusal("has an encoder and a decoder (is_encoder_decoder)")
    if config.architecture.endswith(_NO_TEXT) and config.family in KNOWN:
        raise config.refusal("does not generate text, shown by the key architectures")
    refuse_other_kinds(config)
    try:
        model = as_draft(_shape(config), config)
    except InputError:
        if config.has("block_configs"):
            raise config.refusal("has layers of different shapes, shown by the key block_configs") from None
        raise
    config.refuse_the_unread()
    notes = []
    if config.family not in KNOWN:
        if not (model.feeds_on_target or model.block_drafts):
            _require_a_decoder(config)
        notes.append(f"the family {config.family:.60} is not known here, so its shape was read from its keys alone")
    if {"hidden_size", "num_hidden_layers", "intermediate_size"} & set(config.filled):
        notes.append(f"its file leaves out {', '.join(config.filled)}, which take its family's defaults")
    if config.towers:
        notes.append(f"only its language model is read, so its {', '.join(config.towers):.120} takes no memory or time")
    size = f" of {model.parameters / 1e9:.3g}B" if model.parameters < 1e12 else f" of {model.parameters / 1e12:.3g}T"
    return replace(model, name=model.name + size, notes=tuple(notes))


def _shape(config: Config) -> Model:
    config.adopt("linear_attn_config", _LINEAR_ATTENTION)
    config.adopt("attn_config", _DBRX_ATTENTION)
    config.adopt("ffn_config", _DBRX_FFN)
    hidden, vocabulary = config.size("hidden_size", "n_embd", "n_embed", "d_model"), config.size("vocab_size")
    kinds = layer_kinds(config)
    layers = Layers(config, hidden, len(kinds))
    quantisation, counts = Quantisation(config), Counter[Block]()
    for number, layer in enumerate(kinds):
        blocks = [block for kind in layer for block in layers.blocks(kind, number)]
        dense = any(block.kind == "feed-forward" for block in blocks)
        for block in blocks:
            kind = "experts beside a dense block" if dense and block.kind == "experts" else block.kind
            counts[replace(block, precision=quantisation.precision(kind, number))] += 1
    tables = 0 if config.get("tie_word_embeddings", "tie_embedding") else vocabulary * hidden
    each_layer = config.optional("hidden_size_per_layer_input")  # Gemma's embeddings for each layer
    tables += len(kinds) * each_layer * config.optional("vocab_size_per_layer_input")
    if each_layer:
        counts[Block("other", 1, 3 * hidden * each_layer)] = len(kinds)
    return Model(
        name=config.family[:60],
        hidden=hidden,
        heads=config.size(*HEADS, default=hidden),
        vocabulary=vocabulary,
        context_tokens=_context_tokens(config),
        blocks=tuple(replace(block, count=count) for block, count in counts.items()),
        head_parameters=vocabulary * hidden,
        embedding_parameters=tables,
        mtp_layers=config.optional("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"),
        weight_bits=min(block.precision.bits for block in counts),
        head_bits=quantisation.head_bits,
        embedding_bits=quantisation.embedding_bits,
        kv_bits=quantisation.kv_bits,
    )


def _require_a_decoder(config: Config) -> None:
    """Encoders and older decoders use the same keys for other shapes, so an unknown family must look current."""
    generates = config.architecture.endswith(("ForCausalLM", "ForConditionalGeneration")) or not config.architecture
    activation = str(config.get("hidden_act", "hidden_activation", "mlp_hidden_act"))
    current = activation in ("silu", "swiglu", "relu2") or config.has("num_key_value_heads")
    if config.has("mask_token_id"):
        raise config.refusal("seems to fill in masked tokens, and not to decode, shown by the key mask_token_id")
    if not (generates and current):
        raise config.refusal("is not an architecture that is known here, nor does it have num_key_value_heads or SiLU")


def _context_tokens(config: Config) -> int:
    """As vLLM finds it. Linear and dynamic scaling multiply the length, and the other kinds have done so already."""
    shortest = min((config.size(key) for key in _CONTEXT if config.has(key)), default=None)
    tokens = config.size("model_max_length") if config.has("model_max_length") else shortest or config.size(*_CONTEXT)
    match scaling := config.get("rope_scaling", "rope_parameters"):
        case {"factor": int(factor) | float(factor)} if "gemma3" not in config.family:
            if scaling.get("rope_type", scaling.get("type")) in ("linear", "dynamic") and 1 < factor < 1e8 / tokens:
                return int(tokens * factor)
    return tokens
