"""The keys of a config.json's language model, and a record of those that have been understood."""

import re
from typing import Any

from simulator.errors import InputError
from simulator.hardware.huggingface.families import KNOWN, SIZES, defaults

_MOST = 10**8
_NESTS = (
    "text_config", "llm_config", "language_config", "language_model_config", "text_model_config", "lm_config",
    "transformer_layer_config",
)  # fmt: skip
QUANTISATION = "quantization_config", "compression_config", "quantization"
# A nested language model takes these from outside: its labels, its precision, and what makes it a draft.
_INHERITED = re.compile(
    rf"^(model_type|architectures|tie_word_embeddings|is_encoder_decoder|{'|'.join(QUANTISATION)}|block_size)$"
    r"|draft|target_|speculators_|aux_hidden|markov_|selector_|_anchor|backbone_|codebook|depth_decoder"
    r"|diffusion_head|flow_head"
)
# Parts beside the language model, which are not simulated.
_TOWERS = re.compile(r"(vision|visual|audio|speech|sound|encoder|talker|2wav)\w*_config$")
# A key with one of these words shapes the model, so it must have been read, unless it only tunes a known part.
_STRUCTURAL = (
    r"expert|moe|mamba|ssm|state_size|linear_|lora|swa_|compress_|block_configs|per_layer|loop|cycles|recurr|lru_|rwkv"
    r"|ut_steps|cross_att|altup|^hc_|attn_res|cca_|codebook|depth_decoder"
    r"|diffusion|flow_head|^canvas_"
)
# So may these. In a known family, whose shape needs no other keys, they are leftovers from its training.
_SUSPECT = r"conv|_rank|index|window|sparse|layer|block|encoder|ngram|kv_|adapter"
_TUNING = re.compile(
    r"norm|_eps|bias|drop|scal|loss|coef|factor|multiplier|(?<!expert_)dtype|_act$|_act_|activation|rope|init|token_id|token_index"
    r"|kernels|chunk_size|overlap|_group$|limit|_fp32|_fn$|strategy|_min$|_max$|eigval|mtp|no_repeat|vision|audio|image"
    r"|mm_|use_|eagle|moe_(capacity|gate|router|impl|mode)|aux_hidden|layer_ids$|^max_window_layers|qk_"
)


class Config:
    def __init__(self, whole: Any, where: str) -> None:
        whole = whole if isinstance(whole, dict) else {}
        if isinstance(thinker := whole.get("thinker_config"), dict):
            whole = whole | thinker
        self.towers = [key for key, value in whole.items() if _TOWERS.search(key) and isinstance(value, dict)]
        if text := next((whole[key] for key in _NESTS if isinstance(whole.get(key), dict)), None):
            whole = {key: value for key, value in whole.items() if value is not None and _INHERITED.search(key)} | {
                key: value for key, value in text.items() if value is not None or key not in QUANTISATION
            }
        if not isinstance(whole.get("model_type"), str):
            raise InputError(f"{where}: has no model_type. Give the config.json that comes with the model's weights.")
        if isinstance(borrowed := whole.get("text_model_id"), str):
            raise InputError(f"{where}: its language model is in another file (text_model_id). Give {borrowed:.80}'s.")
        self.where = where
        self.family: str = whole["model_type"]
        self._keys = defaults(self.family) | whole
        self._read: set[str] = set()
        self.filled = [key for key in SIZES if key in self._keys and key not in whole]
        classes = whole.get("architectures")
        self.architecture = str(classes[0]) if isinstance(classes, list) and classes else ""

    def has(self, *spellings: str) -> bool:
        """Looking does not count as understanding."""
        return any(self._keys.get(key) for key in spellings)

    def get(self, *spellings: str, default: Any = None) -> Any:
        return self._find(spellings, default)[1]

    def size(self, *spellings: str, default: int | None = None, least: int = 1) -> int:
        key, value = self._find(spellings, default)
        if value is None:
            raise InputError(f"{self.where}: {key} is missing; add it.")
        if isinstance(value, list) and value and value.count(value[0]) == len(value):
            value = value[0]
        return self.count(key, value, least)

    def optional(self, *spellings: str) -> int:
        """A size that is 0 where the model has no such part."""
        return self.size(*spellings, default=0, least=0)

    def count(self, key: str, value: Any, least: int = 1) -> int:
        if type(value) not in (int, float) or not least <= value <= _MOST or value % 1:
            fix = "Remove the quotes." if isinstance(value, str) else "Correct it."
            raise InputError(f"{self.where}: {key} should be a count, not {value!r:.60}. {fix}")
        return int(value)

    def listed(self, *spellings: str) -> list[Any]:
        key, value = self._find(spellings, [])
        if not isinstance(value, list):
            raise InputError(f"{self.where}: {key} should be a list, not {value!r:.60}. Correct it.")
        return value

    def table(self, key: str) -> dict[str, Any]:
        value = self.get(key, default={})
        if not isinstance(value, dict):
            raise InputError(f"{self.where}: {key} should be a table of keys, not {value!r:.60}. Correct it.")
        return value

    def adopt(self, key: str, names: dict[str, str]) -> None:
        """Lifts the keys of a nested table, under the `names` that other families give them."""
        self._keys |= {names[inner]: value for inner, value in self.table(key).items() if inner in names}

    def refuse_the_unread(self) -> None:
        structural = re.compile(_STRUCTURAL if self.family in KNOWN else f"{_STRUCTURAL}|{_SUSPECT}")
        for key, value in self._keys.items():
            known = key in self._read or key in self.towers or _TUNING.search(key)
            if value and structural.search(key) and not known:
                raise self.refusal(f"has a structure that is not understood here, shown by the key {key}")

    def refusal(self, reason: str) -> InputError:
        name = f"{self.family} ({self.architecture})" if self.architecture else self.family
        return InputError(
            f"{self.where}: {name:.120} {reason:.200}. "
            "Choose another model, or give a shape of like cost in a model's .toml file."
        )

    def _find(self, spellings: tuple[str, ...], default: Any) -> tuple[str, Any]:
        self._read.update(spellings)
        found = ((key, self._keys[key]) for key in spellings if self._keys.get(key) is not None)
        return next(found, (spellings[0], default))
