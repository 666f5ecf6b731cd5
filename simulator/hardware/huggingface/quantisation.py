"""The precision of each block in each layer, from a file's `quantization_config`."""

import re
from collections.abc import Iterator
from typing import Any

from simulator.errors import InputError
from simulator.hardware.huggingface.config import QUANTISATION, Config
from simulator.hardware.huggingface.modules import Modules
from simulator.hardware.model import Precision

_WIDE, _FP8, _NVFP4 = Precision(), Precision(8, 0, 8), Precision(4, 8 / 16, 4)
_NAMED = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "fp8_pb_wo", "fp8_per_channel_per_token", "w4afp8"), _FP8),
    **dict.fromkeys(("int8", "w8a8_sq_per_channel", "w8a8_int8", "w8a8_fp8"), _FP8),
    **dict.fromkeys(("eetq", "w8a16_fp8", "w8a16", "int8_pb_wo"), Precision(8)),
    **dict.fromkeys(("mxfp4", "gpt_oss_mxfp4"), Precision(4, 8 / 32, 8)),
    **dict.fromkeys(("nvfp4", "nvfp4_awq", "modelopt_fp4"), _NVFP4),
    **dict.fromkeys(("w4a16_awq", "w4a8_awq"), Precision(4, 16 / 128)),
    "mxfp8": Precision(8, 8 / 32, 8),
    "w4a16_nvfp4": Precision(4, 8 / 16, 16),
}
_FOR_EXPERTS = {"experts_int8": Precision(8), "w4afp8": Precision(4, 16 / 128)}
_SKIPPED = (
    "ignore", "exclude", "exclude_modules", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules",
    "skip_modules",
)  # fmt: skip
# About the share of a block's weights that its output matrix has.
_OUTPUT_SHARE = {"attention": 0.5, "recurrent": 0.25}
_MLP_OUTPUT_SHARE = 1 / 3

_Rule = tuple[list[Any], Precision]  # modules, and their precision. A later rule overrides an earlier.


class Quantisation:
    def __init__(self, config: Config) -> None:
        key = next((key for key in QUANTISATION if config.has(key)), QUANTISATION[0])
        stated = config.table(key)
        stated = stated | _table(stated.get("quantization"))  # as ModelOpt's own file nests it
        rules = list(_rules(stated))
        self.kv_bits = _kv_bits(stated)
        sparse = _table(stated.get("sparsity_config")).get("format", "dense") != "dense"
        if sparse or (stated and not rules and self.kv_bits == 16):
            method = "sparsity_config" if sparse else stated.get("quant_algo") or stated.get("quant_method")
            raise InputError(
                f"{config.where}: its {key} ({method!s:.40}) is not understood here, so its size is not known. "
                "Remove that key, and give the mean bits of a weight as server.weight_bits."
            )
        rules += [(stated[key], _WIDE) for key in _SKIPPED if isinstance(stated.get(key), list)]
        try:
            self._rules = [(Modules(names), precision) for names, precision in reversed(rules)]
        except re.error as error:
            raise config.refusal(f"has a pattern in {key} that is not a regular expression ({error})") from None
        head = next((precision for modules, precision in self._rules if modules.has_head()), _WIDE)
        if stated.get("lm_head") is True and rules:
            head = rules[0][1]
        # MLX's files name no method, and quantise the embeddings too.
        whole = key == "quantization" and "bits" in stated and "quant_method" not in stated
        self.embedding_bits = rules[0][1].stored_bits if whole and rules else 16
        self.head_bits = min(head.stored_bits, self.embedding_bits)

    def precision(self, kind: str, layer: int) -> Precision:
        """Where a block's matrices differ, the narrowest's, with the others' further bits among its scale's."""
        if kind == "other" or not self._rules:
            return _WIDE
        inputs, output = (
            next((precision for modules, precision in self._rules if modules.has(kind, layer, output)), _WIDE)
            for output in (False, True)
        )
        if inputs == output:
            return inputs
        share = _OUTPUT_SHARE.get(kind, _MLP_OUTPUT_SHARE)
        narrowest, mean_bits = min(inputs, output), inputs.stored_bits * (1 - share) + output.stored_bits * share
        return narrowest._replace(scale_bits=mean_bits - narrowest.bits)


def _rules(stated: dict[str, Any]) -> Iterator[_Rule]:
    method, overall = str(stated.get("quant_method")).lower(), _named(stated) or _whole_model(stated)
    only = stated.get("modules_in_block_to_quantize")  # GPTQ's, in lists
    if overall and not (stated.get("config_groups") or stated.get("quantized_layers")):
        yield (
            [name for row in only if isinstance(row, list) for name in row] if isinstance(only, list) else ["*"],
            overall,
        )
    if method in _FOR_EXPERTS:
        yield ["experts"], _FOR_EXPERTS[method]
    for group in _tables(stated.get("config_groups")).values():
        if precision := _sized(group.get("weights"), group.get("input_activations")):
            yield group["targets"] if isinstance(group.get("targets"), list) else ["*"], precision

    # Tables from a module's name to its own precision. In GPTQ's and Quark's, the first that matches counts.
    own = [(name, _named(how)) for name, how in _tables(stated.get("quantized_layers")).items()]
    by_module = _tables(stated) | _tables(stated.get("extra_config"))  # MLX's, and AutoRound's
    own += [(name, _sized(stated | how)) for name, how in by_module.items() if "." in name]
    own += [(name, _quark(how)) for name, how in reversed(_tables(stated.get("layer_quant_config")).items())]
    for name, how in reversed(_tables(stated.get("dynamic")).items()):
        own.append((f"re:{re.sub('^[+-]:', '', name)}", _WIDE if name.startswith("-:") else _sized(stated | how)))
    for precision in dict.fromkeys(precision for _, precision in own if precision):
        yield [name for name, each in own if each == precision], precision


def _named(stated: dict[str, Any]) -> Precision | None:
    names = (str(stated.get(key)).lower() for key in ("quant_algo", "quant_method"))
    return next((_NAMED[name] for name in names if name in _NAMED), None)


def _whole_model(stated: dict[str, Any]) -> Precision | None:
    if stated.get("load_in_4bit"):  # a 32-bit scale for every 64 weights, which may be quantised in its turn
        return Precision(4, (8 if stated.get("bnb_4bit_use_double_quant") else 32) / 64)
    if stated.get("load_in_8bit"):
        return Precision(8)
    return _sized(stated) or _quark(_table(stated.get("global_quant_config")))


def _quark(how: dict[str, Any]) -> Precision | None:
    def sized(tensors: Any) -> dict[str, Any]:
        kind = re.match(r"(fp|u?int)(\d\d?)", str(_table(tensors).get("dtype")))
        return _table(tensors) | {"bits": int(kind[2]), "type": "float" * (kind[1] == "fp")} if kind else {}

    return _sized(sized(how.get("weight")), sized(how.get("input_tensors")))


def _sized(weights: Any, activations: Any = None) -> Precision | None:
    if not (bits := _number(weights, "num_bits", "bits", "w_bit", most=16)):
        return None
    group = _number(weights, "group_size", "q_group_size", most=2**20)
    scale_bits = (8 if weights.get("type") == "float" else 16) / group if group and bits < 16 else 0
    return Precision(bits, scale_bits, _number(activations, "num_bits", "bits", most=16) or 16)


def _kv_bits(stated: dict[str, Any]) -> float:
    scheme = (
        stated.get("kv_cache_scheme")
        or stated.get("kv_cache_quant_algo")
        or _table(stated.get("export")).get("kv_cache_group")
    )
    if not scheme or str(scheme).lower() == "none":
        return 16
    return _NVFP4.stored_bits if "fp4" in str(scheme).lower() or _number(scheme, "num_bits", most=4) else 8


def _number(table: Any, *keys: str, most: int) -> float:
    values = (_table(table).get(key, 0) for key in keys)
    return next((value for value in values if type(value) in (int, float) and 1 <= value <= most), 0)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tables(value: Any) -> dict[str, dict[str, Any]]:
    return {key: item for key, item in _table(value).items() if isinstance(item, dict)}
