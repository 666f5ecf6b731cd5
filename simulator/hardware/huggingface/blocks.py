"""The weights and the cache of each kind of block, from the keys that size it."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

from simulator.hardware.huggingface.config import Config
from simulator.hardware.huggingface.families import KNOWN, PLAIN
from simulator.hardware.huggingface.layout import EXPERT_COUNT, WINDOW
from simulator.hardware.model import Block, attention

HEADS = "num_attention_heads", "n_head", "n_heads", "num_heads"
_KV_HEADS = "num_key_value_heads", "num_kv_heads", "n_kv_heads", "num_attention_groups", "num_query_groups"
_FFN = "intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner"
_DENSE_FFN = "intermediate_size_mlp", "dense_intermediate_size", "mlp_only_intermediate_size"
_EXPERT_FFN = "moe_intermediate_size", "expert_intermediate_size"
_SHARED_FFN = (
    "shared_expert_intermediate_size", "shared_experts_intermediate_size", "moe_shared_expert_intermediate_size",
    "shared_intermediate_size", "share_expert_dim",
)  # fmt: skip
_SHARED_COUNT = "n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert"
_CHOSEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
    "moe_top_k",
)
_STATE_BYTES = {"float32": 4, "auto": 2, "bfloat16": 2, "float16": 2}


class Layers:
    """Builds the blocks of one file's layers."""

    def __init__(self, config: Config, hidden: int, count: int) -> None:
        self._config, self._hidden = config, hidden
        self._first_borrower = count - config.optional("num_kv_shared_layers")
        plain = config.family not in KNOWN and config.get("mlp_hidden_act", "hidden_act") in ("relu2", "xielu")
        self._matrices = 2 if plain or config.family in PLAIN else 3
        # Files keep these keys where no layer uses them.
        config.get(*_CHOSEN, *_EXPERT_FFN, *_SHARED_COUNT, *_SHARED_FFN, *_DENSE_FFN, "swa_num_key_value_heads")

    def blocks(self, kind: str, number: int) -> Iterator[Block]:
        if kind in ("recurrent", "parallel"):
            yield self._recurrent()
        if kind in ("full", "window", "parallel"):
            yield from self._attention(kind == "window", number)
        elif kind == "dense":
            yield self._dense(number)
        elif kind == "experts":
            yield from self._experts(number)

    def _attention(self, windowed: bool, number: int) -> Iterator[Block]:
        config, hidden = self._config, self._hidden

        def size(*spellings: str, default: int | None = None) -> int:
            """A layer's own figure, or else that of its kind of layer, or else the model's."""
            key, own = spellings[0], config.table("per_layer_config")
            listed = config.listed(f"{key}_per_layer")[number : number + 1]
            layer: Any = own.get(str(number)) or own.get(f"{number:02}") or own.get(f"{number:03}")
            if listed or (isinstance(layer, dict) and key in layer):
                return config.count(key, listed[0] if listed else layer[key])
            return config.size(*[f"swa_{key}"] * windowed, *spellings, default=default)

        heads = size(*HEADS)
        if config.has("kv_lora_rank"):
            block = self._latent(heads)
        else:
            key_size = size("head_dim", "attention_head_dim", default=hidden // heads)
            kv_heads = size(*_KV_HEADS, default=heads)
            if config.get("multi_query") and not config.get("new_decoder_architecture"):
                kv_heads = 1
            one_matrix = not windowed and config.get("attention_k_eq_v")  # it makes both keys and values
            if not windowed:
                key_size = config.size("global_head_dim", default=key_size)
                kv_heads = config.size("num_global_key_value_heads", default=kv_heads) if one_matrix else kv_heads
            block = attention(1, hidden, heads, kv_heads, key_size, value_size := size("v_head_dim", default=key_size))
            gate = heads * value_size * bool(config.get("attn_output_gate", "attention_output_gate"))
            borrows = number >= self._first_borrower
            saved = block.kv_values if borrows else kv_heads * value_size * bool(one_matrix)
            block = replace(block, parameters=block.parameters + hidden * (gate - saved), borrows=borrows)
        picked = config.optional("index_topk")
        yield replace(block, window=config.size(*WINDOW) if windowed else picked or None, sparse=bool(picked))
        if picked and config.listed("indexer_types")[number : number + 1] != ["shared"]:
            config.get("index_topk_freq", "index_skip_topk_offset")  # indexer_types follows from these
            size_of_key, scorers = config.size("index_head_dim"), config.size("index_n_heads")
            parameters = config.size("q_lora_rank") * scorers * size_of_key + hidden * (size_of_key + scorers)
            yield Block("other", 1, parameters, kv_values=size_of_key, pair_flops=2 * scorers * size_of_key)

    def _latent(self, heads: int) -> Block:
        """Multi-head latent attention caches one compressed vector, which all heads share."""
        config, hidden = self._config, self._hidden
        rank, query_rank, value = config.size("kv_lora_rank"), config.optional("q_lora_rank"), config.size("v_head_dim")
        plain, rotary = config.size("qk_nope_head_dim"), config.optional("qk_rope_head_dim")
        queries = heads * (plain + rotary)
        parameters = query_rank * (hidden + queries) if query_rank else hidden * queries
        parameters += hidden * (rank + rotary) + rank * heads * (plain + value)
        parameters += heads * value * hidden * (2 if config.get("mla_use_output_gate") else 1)
        pair_flops = 2 * (queries + heads * value)
        return Block("attention", 1, parameters, kv_values=rank + rotary, pair_flops=pair_flops, latent=True)

    def _recurrent(self) -> Block:
        config, hidden = self._config, self._hidden
        taps = config.size("linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", "conv_L_cache", default=4)
        if config.has("linear_num_value_heads"):  # Gated DeltaNet
            heads, key = config.size("linear_num_value_heads"), config.size("linear_key_head_dim")
            values = heads * config.size("linear_value_head_dim")
            convolved = 2 * config.size("linear_num_key_heads") * key + values
            parameters, state = hidden * (convolved + 2 * values + 2 * heads), key * values
        elif config.has("linear_num_heads"):  # Kimi's delta attention, whose two gates have a low rank
            heads, key = config.size("linear_num_heads"), config.size("linear_head_dim")
            convolved, state = 3 * heads * key, heads * key * key
            parameters = hidden * heads * (4 * key + 1) + 2 * key * (hidden + heads * key)
        elif config.has("mamba_d_state", "ssm_state_size", "state_size"):
            parameters, state, convolved = self._mamba()
        elif config.has("conv_L_cache"):  # a gated convolution alone
            parameters, state, convolved = 4 * hidden * hidden, 0, hidden
        elif config.has("linear_attn_alpha_factor", "layernorm_linear_attention_alpha"):  # lightning attention
            heads = config.size(*HEADS)
            key = config.size("head_dim", default=hidden // heads)
            parameters, state, convolved = 5 * hidden * heads * key, heads * key * key, 0
            config.get("block_size")
        else:
            raise config.refusal("has linear_attention or state-space layers, but no keys that give their size")
        # As in vLLM, the convolution's inputs keep 16 bits, and Kimi's state has 32 unless its file says otherwise.
        default = "float32" if config.has("linear_num_heads") else "auto"
        dtype = config.get("mamba_ssm_dtype", "mamba_ssm_cache_dtype", default=default)
        if str(dtype) not in _STATE_BYTES:
            raise config.refusal(f"keeps its state as {dtype!s:.30}, in mamba_ssm_dtype or mamba_ssm_cache_dtype")
        state_bytes = state * _STATE_BYTES[dtype] + 2 * convolved * taps
        return Block("recurrent", 1, parameters + convolved * taps, state_bytes=state_bytes)

    def _mamba(self) -> tuple[int, int, int]:
        """Its parameters, the values of its state, and the channels that it convolves."""
        config, hidden = self._config, self._hidden
        state = config.size("mamba_d_state", "ssm_state_size", "state_size")
        inner = config.size("mamba_d_ssm", default=config.size("mamba_expand", "expand", default=2) * hidden)
        rank = config.get("mamba_dt_rank", "time_step_rank", default="auto")
        if heads := config.optional("mamba_num_heads", "mamba_n_heads", "num_heads"):  # Mamba-2
            config.get("mamba_d_head")
            inner = heads * config.optional("mamba_head_dim") or inner
            convolved = inner + 2 * config.size("mamba_n_groups", "n_groups", default=1) * state
            return hidden * (2 * inner + convolved + heads), inner * state, convolved
        rank = ceil(hidden / 16) if rank == "auto" else config.count("time_step_rank", rank)
        return inner * (3 * hidden + 2 * rank + 3 * state), inner * state, inner

    def _dense(self, number: int) -> Block:
        config, hidden = self._config, self._hidden
        keys = ["shared_intermediate_size"] if not config.has(*EXPERT_COUNT) else []  # Granite's only block
        keys = [key for key in (*_DENSE_FFN, *keys, "block_ff_dim") if config.has(key)]
        default = hidden * config.size("expansion_ratio", default=4) if self._matrices == 2 else None
        size = config.size(*keys, *_FFN, default=default)
        config.get("block_dim", "conv_dim", "conv_dim_out")  # LFM2 repeats the hidden size
        multiple = config.size("block_multiple_of", default=256)
        if config.get("block_auto_adjust_ff_dim"):
            size = ceil(size * 2 // 3 / multiple) * multiple
        if config.get("use_double_wide_mlp") and number >= self._first_borrower:
            size *= 2
        return Block("feed-forward", 1, self._matrices * hidden * size)

    def _experts(self, number: int) -> Iterator[Block]:
        config, hidden = self._config, self._hidden
        count, chosen, size = config.size(*EXPERT_COUNT), config.size(*_CHOSEN), config.size(*_EXPERT_FFN, *_FFN)
        if chosen > count:
            raise config.refusal(f"picks {chosen} experts for a token, of only {count}")
        latent = config.optional("moe_latent_size", "routed_expert_hidden_size")
        yield Block("experts", 1, count * self._matrices * (latent or hidden) * size, chosen / count, chosen)
        yield Block("other", 1, hidden * (count + 2 * latent))  # the router, and the way to and from the latent size
        if shared := config.optional(*_SHARED_FFN) or config.optional(*_SHARED_COUNT) * size:
            yield Block("shared experts", 1, self._matrices * hidden * shared)
        if config.get("enable_moe_block"):  # Gemma keeps its dense block beside them
            yield self._dense(number)
