"""Which of a model's matrices a list of modules names. Files name them in full, by a part, by a glob or by a regex."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

# What families call each kind of block, and in it a matrix that takes its input and the one that gives its output.
_MLP = ("up_proj", "w3", "c_fc", "dense_h_to_4h"), ("down_proj", "w2", "c_proj", "dense_4h_to_h")
_MOE = "mlp", "feed_forward", "block_sparse_moe", "mixer", "moe"
_NAMES = {
    "attention": (
        ("self_attn", "attn", "attention", "self_attention", "mixer"),
        ("q_proj", "q_b_proj", "qkv_proj", "query_key_value", "wq"),
        ("o_proj", "wo"),
    ),
    "recurrent": (("linear_attn", "mamba", "mixer"), ("in_proj", "in_proj_qkv", "in_proj_qkvz"), ("out_proj",)),
    "feed-forward": (("mlp", "feed_forward", "shared_mlp", "mixer"), *_MLP),
    "experts": (tuple(f"{moe}.experts{each}" for moe in _MOE for each in ("", ".0")), *_MLP),
    "experts beside a dense block": (("experts", "experts.0", "moe.experts", "moe.experts.0"), *_MLP),
    "shared experts": ((*(f"{moe}.shared_expert{each}" for moe in _MOE for each in ("", "s")), "shared_mlp"), *_MLP),
}  # fmt: skip
_ROOTS = "model", "model.language_model", "language_model.model", "thinker.model", "backbone"
_OTHER_TOWER = re.compile(r"vis|audio|speech|mtp|projector|talker|encoder|image")
_IN_A_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)(?:\.(.*))?$")
_LONGEST = 300  # characters of a name


class Modules:
    """Raises `re.error` if a name that starts with `re:` is not a regular expression."""

    def __init__(self, names: Iterable[Any]) -> None:
        by_layer: dict[int | None, set[str]] = defaultdict(set)
        self._regexes: list[re.Pattern[str]] = []
        for name in {str(name)[:_LONGEST].replace("gate_up_proj", "up_proj") for name in names}:
            if name.startswith("re:"):
                self._regexes.append(re.compile(name[3:]))
            elif name[:1].isupper():  # a class of module
                by_layer[None].add("experts" if re.search("(?i)moe|expert", name) else "*" * (name == "Linear"))
            elif not _OTHER_TOWER.search(name):
                layer = _IN_A_LAYER.search(name)
                rest = layer[2] or "*" if layer else re.sub(r".*(?=layers\.)", "", name)
                by_layer[int(layer[1]) if layer else None].add(re.sub(r"experts\.\d+", "experts.0", rest))
        self._globs = {layer: _whole_parts(globs) for layer, globs in by_layer.items()}

    def has(self, kind: str, layer: int, output: bool) -> bool:
        """Whether they name that block's output matrix, or else its others."""
        blocks, *matrices = _NAMES[kind]
        names = [f"layers.{layer}.{block}.{matrix}" for block in blocks for matrix in matrices[output]]
        globs = [self._globs[each] for each in (layer, None) if each in self._globs]
        return any(glob.search(name) for glob in globs for name in names) or any(
            regex.match(f"{root}.{name}") for regex in self._regexes for root in _ROOTS for name in names
        )

    def has_head(self) -> bool:
        """By its own name: engines leave it out of a list that only says `Linear`."""
        patterns = [*self._regexes, *filter(None, [self._globs.get(None)])]
        return any("lm_head" in each.pattern for each in patterns)


def _whole_parts(globs: set[str]) -> re.Pattern[str]:
    """So that `mlp.gate`, which is the router, does not name `mlp.gate_proj`."""
    either = "|".join(".*".join(map(re.escape, re.split(r"\*+", glob))) for glob in globs if glob) or "$^"
    return re.compile(rf"(?:^|\.)(?:{either})(?:\.|$)")
