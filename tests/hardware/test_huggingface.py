import contextlib
import csv
import json
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.errors import InputError
from simulator.hardware.catalogue import find_model, model_names
from simulator.hardware.huggingface.reader import from_keys
from simulator.scenario.files import hashes


def llama_like(model_type, layers, hidden, heads, ffn, vocabulary, **more):
    return {
        "model_type": model_type, "num_hidden_layers": layers, "hidden_size": hidden, "num_attention_heads": heads,
        "intermediate_size": ffn, "vocab_size": vocabulary, "max_position_embeddings": 8192,
    } | more  # fmt: skip


LLAMA = llama_like("llama", 32, 4096, 32, 11008, 32000)
FALCON_40B = llama_like("falcon", 60, 8192, 128, None, 65024, new_decoder_architecture=True, num_kv_heads=8)
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}


@pytest.fixture
def read(tmp_path):
    def call(config, name="config.json"):
        (tmp_path / name).write_text(config if isinstance(config, str) else json.dumps(config))
        return find_model(str(tmp_path / name))

    return call


# The sizes are those that the models are known by, and KV is 2 x layers x KV heads x head size x 2 bytes.
@pytest.mark.parametrize(
    ("config", "billions", "kv_bytes"),
    [
        (LLAMA, 6.74, 524_288),
        (llama_like("mistral", 32, 4096, 32, 14336, 32000), 7.24, 131_072),
        (llama_like("qwen3", 64, 5120, 64, 25600, 151936, num_key_value_heads=8, head_dim=128), 32.8, 262_144),
        (llama_like("gemma", 28, 3072, 16, 24576, 256000), 8.54, 458_752),
        (llama_like("phi", 32, 2560, 32, 10240, 51200, num_key_value_heads=None), 2.78, 327_680),
        (llama_like("falcon", 32, 4544, 71, None, 65024), 6.92, 8192),
        (FALCON_40B, 41.3, 122_880),
        (llama_like("opt", 32, 4096, 32, None, 50272, ffn_dim=16384), 6.66, 524_288),
        (GPT2, 0.124, 36_864),
        (
            {
                "model_type": "gemma3",
                "vision_config": {"hidden_size": 1152},
                "text_config": {
                    "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
                    "num_hidden_layers": 34,
                },
            },
            3.88,
            139_264,
        ),
    ],
)  # fmt: skip
def test_families_have_their_known_sizes(read, config, billions, kv_bytes):
    model = read(config)
    assert model.parameters / 1e9 == pytest.approx(billions, rel=0.005)
    assert model.kv_bytes(16) == kv_bytes


# Each in its family's own keys, with its billions of parameters, in all and for a token with the embeddings.
MODERN = {
    "GLM-4.5-Air": (106.9, 13.4, llama_like(
        "glm4_moe", 46, 4096, 96, 10944, 151552, num_key_value_heads=8, head_dim=128, n_routed_experts=128,
        num_experts_per_tok=8, moe_intermediate_size=1408, n_shared_experts=1, first_k_dense_replace=1,
    )),
    "DeepSeek-V2-Lite": (15.7, 2.66, llama_like(
        "deepseek_v2", 27, 2048, 16, 10944, 102400, kv_lora_rank=512, q_lora_rank=None, qk_nope_head_dim=128,
        qk_rope_head_dim=64, v_head_dim=128, n_routed_experts=64, num_experts_per_tok=6, moe_intermediate_size=1408,
        n_shared_experts=2, first_k_dense_replace=1,
    )),
    "Qwen1.5-MoE": (14.3, 2.7, llama_like(
        "qwen2_moe", 24, 2048, 16, 5632, 151936, num_experts=60, num_experts_per_tok=4, moe_intermediate_size=1408,
        shared_expert_intermediate_size=5632,
    )),
    "Llama-4-Maverick": (400.7, 17.2, llama_like(
        "llama4_text", 48, 5120, 40, 8192, 202048, num_local_experts=128, interleave_moe_layer_step=2,
    )),
    "Jamba": (51.6, 12.1, llama_like(
        "jamba", 32, 4096, 32, 14336, 65536, num_key_value_heads=8, attn_layer_period=8, attn_layer_offset=4,
        expert_layer_period=2, expert_layer_offset=1, num_experts=16, num_experts_per_tok=2, mamba_d_state=16,
    )),
    "Mamba": (2.77, 2.77, {
        "model_type": "mamba", "hidden_size": 2560, "num_hidden_layers": 64, "state_size": 16, "vocab_size": 50280,
    }),
    "Nemotron-3-Nano": (31.6, 3.58, llama_like(
        "nemotron_h", 52, 2688, 32, 1856, 131072, num_key_value_heads=2, head_dim=128, n_routed_experts=128,
        hybrid_override_pattern="MEMEM*" + "EMEMEM*" * 4 + "EMEMEMEM*EMEMEMEME", num_experts_per_tok=6,
        moe_shared_expert_intermediate_size=3712, mamba_num_heads=64, mamba_head_dim=64, n_groups=8, ssm_state_size=128,
    )),
}  # fmt: skip
SMALL = llama_like("llama", 4, 64, 4, 128, 1000)  # a layer keeps 256 bytes for a token
DELTA_NET = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
LATENT = {"kv_lora_rank": 20, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8}


@pytest.mark.parametrize("name", MODERN)
def test_experts_and_recurrent_layers_have_their_known_sizes(read, name):
    total, active, config = MODERN[name]
    model = read(config)
    assert (model.parameters / 1e9, model.active_parameters / 1e9) == pytest.approx((total, active), rel=0.005)
    assert not model.notes


@pytest.mark.parametrize(
    ("keys", "kv_bytes"),
    [
        ({"sliding_window": 100}, 4 * 100 * 256),
        ({"sliding_window": 100, "use_sliding_window": False}, 4 * 1000 * 256),
        ({"sliding_window": 100, "max_window_layers": 3}, (3 * 1000 + 100) * 256),
        ({"sliding_window": 100, "sliding_window_pattern": "LLLG"}, (1000 + 3 * 100) * 256),
        ({"sliding_window": 100, "layer_types": ["sliding_attention", "full_attention"] * 2}, 2 * 1100 * 256),
        ({"sliding_window": 100, "hybrid_layer_pattern": [0, 1, 0, 0], "swa_num_key_value_heads": 1}, 768_000 + 6400),
        ({"attention_chunk_size": 100}, (1000 + 3 * 100) * 256),
        ({"model_type": "cohere2", "sliding_window": 100, "layer_switch": 4}, (1000 + 3 * 100) * 256),
        ({"num_kv_shared_layers": 3}, 1000 * 256),
        (LATENT, 4 * 1000 * 24 * 2),
        (LATENT | {"q_lora_rank": 8, "index_topk": 10, "index_head_dim": 6, "index_n_heads": 2}, 4 * 1000 * 30 * 2),
        (DELTA_NET | {"full_attention_interval": 4}, 1000 * 256 + 3 * (4 * 8 * 8 + 64 * 4) * 2),
        (DELTA_NET | {"full_attention_interval": 4, "mamba_ssm_dtype": "float32"}, 256_000 + 3 * (256 * 4 + 256 * 2)),
    ],
)
def test_a_sequence_keeps_what_its_layers_need(read, keys, kv_bytes):
    assert read(SMALL | keys).sequence_bytes(1000) == kv_bytes


def test_published_files_match_transformers_and_the_catalogue(shared):
    assert find_model(str(shared / "data/gpu/Llama-3.1-8B.config.json")).blocks == find_model("llama-3.1-8b").blocks
    with (shared / "data/models/answers.csv").open() as file:
        for row in csv.DictReader(file):
            model = find_model(str(shared / "data/models" / row["file"]))
            # The answers count recurrent state at 16 bits, and these two keep all but their convolutions' at 32.
            wider = {"Qwen3.5-27B.json": 48 * 48 * 128 * 128, "Nemotron-H-56B.json": 54 * 256 * 64 * 256}
            kv_bytes = (model.sequence_bytes(tokens) - 2 * wider.get(row["file"], 0) for tokens in (1024, 32768))
            ours = model.parameters, model.active_parameters, *kv_bytes
            assert ours == pytest.approx([int(figure) for figure in list(row.values())[2:6]], rel=0.001), row["file"]
            if (name := row["file"].removesuffix(".json").lower()) in model_names():
                assert replace(model, name=name, draft=None, notes=()) == replace(find_model(name), draft=None)


GROUP = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "float", "group_size": 16}}
EACH_ATTENTION = [f"model.layers.{layer}.self_attn.{part}_proj" for layer in range(4) for part in "qkvo"]


@pytest.mark.parametrize(
    ("stated", "attention_bits", "other_bits"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["lm_head"]}, 8, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.125, 4.125),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8, 8),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5),
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}, 16, 4.25),
        ({"config_groups": {"a": GROUP}, "ignore": EACH_ATTENTION}, 16, 4.5),
        ({"config_groups": {"a": GROUP}, "ignore": ["re:.*mlp\\.(gate|up|down)_proj.*", "vision.self_attn"]}, 4.5, 16),
        ({"quantized_layers": {name: {"quant_algo": "FP8"} for name in EACH_ATTENTION}}, 8, 16),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_use_double_quant": True}, 4.125, 4.125),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0.self_attn"]}, 10, 8),
        ({"quant_algo": "FP8", "exclude_modules": ["model.layers.0*", "model.layers.3.*", "*.mlp.gate"]}, 12, 12),
        ({"quant_algo": "FP8", "exclude_modules": ["model.layers.*.self_attn.q_proj"]}, 12, 8),
        ({"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["re:.*gate.*", "visual.*"]}}, 4.5, 4.5),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"-:.*attn.*": {}, r"+:.*\.0\..*": {"bits": 8}}}, 16, 5),
        (
            {"quant_method": "gptq", "bits": 4, "modules_in_block_to_quantize": [["mlp.up_proj"], ["mlp.down_proj"]]},
            16,
            4,
        ),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 32}}}, 4.25, 4.25),
        ({"quant_method": "exl2", "bits": 4.65}, 4.65, 4.65),
        ({"quant_method": "experts_int8"}, 16, 16),
    ],
)
def test_weights_take_their_files_precision_unless_another_is_stated(read, stated, attention_bits, other_bits):
    model, attention, other = read(SMALL | {"quantization_config": stated}), 4 * 4 * 64 * 64, 4 * 3 * 64 * 128
    rest = 2 * (2 * 1000 * 64 + 9 * 64)
    assert model.weight_bytes() == pytest.approx(rest + (attention * attention_bits + other * other_bits) / 8)
    assert model.weight_bytes(16) == rest + 2 * (attention + other)


def test_the_head_is_quantised_only_where_the_file_says_so(read):
    def saved(**keys):
        return read(SMALL | {"quantization_config": {"bits": 8}}).weight_bytes() - read(SMALL | keys).weight_bytes()

    group = {"weights": {"num_bits": 8}, "targets": ["Linear", "lm_head"]}
    assert saved(quantization_config={"config_groups": {"a": group}}) == 1000 * 64
    assert saved(quantization_config={"bits": 8, "lm_head": True}) == 1000 * 64
    assert saved(quantization={"bits": 8}) == pytest.approx(
        2 * 1000 * 64, rel=0.01
    )  # as MLX saves it, with the embeddings


def test_a_dense_block_beside_experts_is_left_out_without_them(read):
    keys = {"num_experts": 4, "num_experts_per_tok": 1, "quantization_config": {"bits": 4, "ignore": ["*.mlp*"]}}
    assert read(SMALL | keys).weight_bits == 4  # attention's
    for beside, bits in (({}, 16), ({"enable_moe_block": True}, 4)):
        assert [each.precision.bits for each in read(SMALL | keys | beside).blocks if each.kind == "experts"] == [bits]


def test_the_file_beside_a_config_gives_its_quantisation_and_is_among_a_scenarios_files(read, tmp_path):
    beside = tmp_path / "hf_quant_config.json"
    beside.write_text(json.dumps({"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}}))
    model = read(MODERN["GLM-4.5-Air"][2])
    assert (model.weight_bytes() / 1e9, model.kv_bits) == (pytest.approx(105.7 * 4.5 / 8 + 1.24 * 2, rel=0.005), 8)
    assert str(beside) in hashes({"server": {"model": str(tmp_path / "config.json")}})
    assert read(LLAMA | {"quantization_config": {"quant_method": "modelopt"}}).weight_bits == 4
    assert read(LLAMA | {"quantization_config": {"quant_method": "gptq", "bits": 8}}).weight_bits == 8
    assert read(LLAMA, "another.json").weight_bits == 16


def test_a_wrapper_gives_its_language_model_with_its_quantisation_and_names_what_is_left_out(read):
    thinker = {"audio_config": {"d_model": 8}, "text_config": LLAMA | {"quantization_config": None}}
    outer = {"model_type": "omni", "talker_config": {}, "quantization_config": {"quant_method": "fp8"}}
    model = read(outer | {"thinker_config": thinker})
    assert (model.parameters, model.weight_bits) == (read(LLAMA).parameters, 8)
    assert "its talker_config, audio_config takes no memory" in model.notes[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "t5", "is_encoder_decoder": True}, "t5 has an encoder"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "bert .*not an architecture that is known"),
        ({"layer_types": ["full_attention", "linear_attention"] * 16}, "linear_attention .* no keys"),
        ({"layer_types": ["full_attention", "folded"] * 16}, "type folded, in layer_types"),
        ({"layer_types": ["full_attention"] * 2}, "32 layers, but layer_types describes only 2"),
        ({"layer_types": 3}, "layer_types should be a list"),
        ({"cross_attention_layers": [3]}, "key cross_attention_layers"),
        ({"total_ut_steps": 4}, "key total_ut_steps"),
        ({"compress_ratios": [4]}, "key compress_ratios"),
        ({"model_type": "new", "hidden_act": "silu", "layer_switch": 4}, "key layer_switch"),
        ({"experts_in_all": 8}, "key experts_in_all"),
        ({"block_configs": [{}], "intermediate_size": None}, "key block_configs"),
        ({"num_experts": 8}, "num_experts_per_tok is missing"),
        ({"num_experts": 8, "num_experts_per_tok": 9}, "9 experts for a token, of only 8"),
        ({"num_hidden_layers": 10**7}, "limit of 10,000"),
        ({"hidden_size": "4096"}, "hidden_size should be a count"),
        ({"num_attention_heads": 0}, "num_attention_heads should be a count"),
        ({"intermediate_size": None}, "intermediate_size is missing"),
        ({"quantization_config": {"quant_method": "new"}}, r"quantization_config \(new\) is not understood"),
        ({"compression_config": {"bits": 8, "sparsity_config": {"format": "sparse-24-bitmask"}}}, "sparsity_config"),
        ({"quantization_config": {"bits": 8, "ignore": ["re:("]}}, "not a regular expression"),
        ({"expert_dtype": "fp4"}, "key expert_dtype"),
        (DELTA_NET | {"full_attention_interval": 4, "mamba_ssm_dtype": "int8"}, "int8, in mamba_ssm_dtype"),
        ({"text_config": LLAMA, "diffusion_head_config": {"layers": 4}}, "key diffusion_head_config"),
        ({"num_codebooks": 32}, "key num_codebooks"),
        ({"text_model_id": "org/model"}, "another file .text_model_id"),
        ({"model_type": "new", "hidden_act": "silu", "mask_token_id": 5}, "key mask_token_id"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "key architectures"),
        ({"medusa_num_heads": 4}, "key medusa_num_heads"),
        ({"block_size": 8, "markov_rank": 256}, "key markov_rank"),
        ({"block_size": 8, "dflash_config": {"conv_kernel_size": 2}}, "key dflash_config.conv_kernel_size"),
        ({"speculators_model_type": "new", "transformer_layer_config": LLAMA}, "key speculators_model_type"),
        ({"model_type": None}, "no model_type"),
    ],
)
def test_what_is_not_understood_is_refused_by_its_key(read, keys, message):
    with pytest.raises(InputError, match=message):
        read(LLAMA | keys)


@given(st.data())
def test_any_value_of_any_key_is_read_or_refused_in_words(data):
    config = data.draw(st.sampled_from([config for *_, config in MODERN.values()]))
    keys = [*config, "layer_types", "quantization_config", "rope_scaling", "sliding_window_pattern", "per_layer_config"]
    keys += ["dflash_config", "mamba_ssm_dtype", "quantization", "speculators_model_type", "text_config"]
    odd = st.sampled_from([None, True, 0, -1, 1, 2.5, math.nan, math.inf, 10**30, "x", [], [[]], [1, {}], {"bits": {}}])
    with contextlib.suppress(InputError):
        model = from_keys(config | {data.draw(st.sampled_from(keys)): data.draw(odd)}, "config.json")
        assert 0 < model.active_parameters <= model.parameters


@pytest.mark.parametrize("text", ["", "[1]", "<html>", '{"text_config": 3}'])
def test_other_files_are_refused(read, text):
    with pytest.raises(InputError, match=r"config\.json"):
        read(text)


def test_an_unknown_family_is_read_by_its_keys_with_a_note(read):
    known = MODERN["GLM-4.5-Air"][2]
    model = read(known | {"model_type": "new", "architectures": ["NewForCausalLM"]})
    assert model.blocks == read(known).blocks
    assert "family new is not known" in model.notes[0]


def test_sizes_that_a_file_leaves_out_are_its_familys(read):
    model = read({"model_type": "vision", "text_config": {"model_type": "llama", "num_hidden_layers": 32}})
    assert (model.blocks, model.context_tokens) == (read(LLAMA).blocks, 2048)
    assert "leaves out hidden_size" in model.notes[0]


@pytest.mark.parametrize(
    ("kind", "original", "tokens"),
    [("yarn", 8192, 8192), ("yarn", 2048, 8192), ("llama3", 8192, 8192), ("linear", 0, 32768), ("dynamic", 0, 32768)],
)
def test_only_linear_and_dynamic_scaling_stretch_the_context(read, kind, original, tokens):
    scaling = {"rope_type": kind, "factor": 4.0, "original_max_position_embeddings": original}
    assert read(LLAMA | {"rope_scaling": scaling}).context_tokens == tokens


def test_a_file_from_the_hub_cache_has_no_suffix(read):
    assert read(GPT2, "10c66461e4c109db5a2196bff4bb59be30396ed8").layers == 12
