"""What a family's files leave unsaid. A family that is not here is read by its keys alone, with a note."""

from typing import Any

_GATED = (
    "afmoe bamba bitnet cohere cohere2 deepseek_v2 deepseek_v3 deepseek_v32 ernie4_5 ernie4_5_moe exaone4 falcon_h1 "
    "falcon_mamba gemma gemma2 gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa gpt_oss granite "
    "granitemoe granitemoehybrid helium hunyuan_v1_dense jamba kimi_k2 kimi_linear lfm2 lfm2_moe llama llama4_text "
    "mamba mamba2 mimo_v2_flash minimax minimax_m2 ministral ministral3 mistral mixtral olmo olmo2 olmo3 olmoe phi3 "
    "phimoe qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_moe qwen2_vl qwen2_vl_text qwen3 qwen3_5_moe_text qwen3_5_text "
    "qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text seed_oss smollm3 stablelm minicpm5_moe muse_glimmer_text"
)
# Their feed-forward block has two matrices, and not three.
_PLAIN = (
    "apertus arcee bloom codegen falcon gpt2 gpt_bigcode gpt_neo gpt_neox gptj mpt nemotron nemotron_h opt persimmon "
    "phi starcoder2"
)
_TIED = (
    "bloom cohere cohere2 ernie4_5 ernie4_5_moe falcon falcon_mamba gemma gemma2 gemma3_text gemma4_text gpt2 "
    "gpt_bigcode gpt_neo lfm2 lfm2_moe mamba mpt opt smollm3 starcoder2"
)
PLAIN = frozenset(_PLAIN.split())
KNOWN = PLAIN | frozenset(_GATED.split())

# A multimodal file often gives only the sizes that differ from these.
SIZES = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim",
    "vocab_size", "max_position_embeddings",
)  # fmt: skip
_SIZES = {
    "gemma": (3072, 24576, 28, 16, 16, 256, 256_000, 8192),
    "gemma2": (2304, 9216, 26, 8, 4, 256, 256_000, 8192),
    "gemma3_text": (2304, 9216, 26, 8, 4, 256, 262_208, 131_072),
    "llama": (4096, 11008, 32, 32, None, None, 32000, 2048),
    "llama4_text": (5120, 8192, 48, 40, 8, 128, 202_048, 131_072),
    "mistral": (4096, 14336, 32, 32, 8, None, 32000, 131_072),
    "mixtral": (4096, 14336, 32, 32, 8, None, 32000, 131_072),
    "qwen2": (4096, 22016, 32, 32, None, None, 151_936, 32768),
    "qwen3": (4096, 22016, 32, 32, None, 128, 151_936, 32768),
}
_GATED_ATTENTION = "afmoe", "minicpm5_moe", "muse_glimmer_text", "qwen3_5_moe_text", "qwen3_5_text"
_ENDLESS = {"max_position_embeddings": 10**7}  # a recurrent model has no limit
_OTHERS: dict[str, dict[str, Any]] = {
    **{family: {"head_dim": 128} for family in ("ernie4_5", "glm", "glm4", "ministral3", "seed_oss")},
    **{family: {"attn_output_gate": True} for family in _GATED_ATTENTION},
    **dict.fromkeys(("falcon_mamba", "mamba", "mamba2"), _ENDLESS),
    "bloom": {"max_position_embeddings": 2048},  # it has no limit; this is the length that it was trained on
    "cohere2": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "falcon": {"multi_query": True, "max_position_embeddings": 2048},
    "falcon_h1": {"layer_types": ["parallel"]},
    "gemma2": {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma3_text": {"sliding_window": 4096, "sliding_window_pattern": 6},
    "gemma4_text": {"sliding_window": 512, "sliding_window_pattern": 6, "global_head_dim": 512},
    "gpt_bigcode": {"multi_query": True},
    "gpt_oss": {"sliding_window": 128, "sliding_window_pattern": 2},
    "llama4_text": {
        "attention_chunk_size": 8192,
        "no_rope_layer_interval": 4,
        "num_local_experts": 16,
        "num_experts_per_tok": 1,
        "n_shared_experts": 1,
        "intermediate_size_mlp": 16384,
    },
    "mimo_v2_flash": {"swa_num_key_value_heads": 8},
    "mistral": {"sliding_window": 4096},
    "nemotron_h": {"mamba_ssm_cache_dtype": "float32"},
    "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
    **{family: {"use_sliding_window": False} for family in ("qwen2", "qwen2_moe", "qwen3_moe")},
    "qwen3_next": {"attn_output_gate": True, "num_nextn_predict_layers": 1},
    "olmo3": {"sliding_window": 4096, "sliding_window_pattern": 4},
}


def defaults(family: str) -> dict[str, Any]:
    sizes = {key: size for key, size in zip(SIZES, _SIZES.get(family, ()), strict=False) if size}
    return {"tie_word_embeddings": family in _TIED.split()} | sizes | _OTHERS.get(family, {})
