"""Drafts that work from their target's hidden states, or that make a whole round's tokens in one pass."""

import re
from dataclasses import replace

from simulator.hardware.huggingface.config import Config
from simulator.hardware.model import Block, Model

# Each marks a kind of draft whose passes are not modelled.
_OTHER_KINDS = (
    "medusa_num_heads", "medusa_heads", "n_predict", "markov_rank", "selector_rank", "transfer_dim",
    "backbone_hidden_size",
)  # fmt: skip
_BLANKS = "pard_token", "ptd_token_id", "parallel_drafting"  # it is given a blank for each token to draft
_FLASH_KEYS = {"target_layer_ids", "mask_token_id", "causal", "sample_from_anchor", "block_size", "use_swa"}


def refuse_other_kinds(config: Config) -> None:
    config.get("speculators_config")
    inner = [f"dflash_config.{key}" for key in config.table("dflash_config").keys() - _FLASH_KEYS]
    if config.get("speculators_model_type", default="eagle") not in ("eagle", "eagle3", "peagle", "dflash"):
        inner.append("speculators_model_type")
    if config.family in ("medusa", "mlp_speculator"):
        inner.append("model_type")
    if key := next((key for key in _OTHER_KINDS if config.has(key)), min(inner, default=None)):
        raise config.refusal(f"is a kind of draft whose passes are not modelled, shown by the key {key}")


def as_draft(model: Model, config: Config) -> Model:
    """The model as it is, unless its file says that it is a draft."""
    kind = f"{config.get('speculators_model_type')} {config.architecture}".lower()
    vocabulary, target_hidden = config.optional("draft_vocab_size"), config.optional("target_hidden_size")
    if config.has("dflash_config") or "dflash" in kind:
        return _as_block_draft(model, config, vocabulary, target_hidden or model.hidden)
    if vocabulary or re.search("eagle(?!2_5)", kind):  # Eagle 2.5 is a vision model
        model = as_eagle_head(model, vocabulary or model.vocabulary * ("eagle3" in kind), target_hidden)
    in_blocks = "peagle" in kind or any(config.get(key) not in (None, False) for key in _BLANKS)
    return replace(model, block_drafts=2**31) if in_blocks else model


def as_eagle_head(model: Model, draft_vocabulary: int = 0, target_hidden: int = 0) -> Model:
    """EAGLE mixes a token's embedding with one hidden state of the target, and shares the target's output head.

    EAGLE-3 mixes three hidden states, attends over them and the embedding side by side, and has a head of its own.
    """
    hidden, mixer = model.hidden, model.blocks[0]
    head = replace(model, name="EAGLE head", embedding_parameters=0, feeds_on_target=True)
    if not draft_vocabulary:
        return replace(head, blocks=(*model.blocks, Block("other", 1, 2 * hidden * hidden)), shares_head=True)
    wider = hidden * (mixer.pair_flops // 4 + mixer.kv_values)  # queries, keys and values have twice the inputs
    blocks = *model.blocks, Block("other", 1, 3 * (target_hidden or hidden) * hidden + wider)
    return replace(head, name="EAGLE-3 head", blocks=blocks, head_parameters=draft_vocabulary * hidden)


def _as_block_draft(model: Model, config: Config, vocabulary: int, target_hidden: int) -> Model:
    """DFlash mixes some of the target's hidden states, and fills a block that starts with the newest token."""
    config.adopt("dflash_config", {key: key for key in _FLASH_KEYS})
    config.get("num_target_layers", "mask_token_id")
    states = len(config.listed("target_layer_ids", "aux_hidden_state_layer_ids")) or model.layers
    return replace(
        model,
        name="DFlash draft",
        blocks=(*model.blocks, Block("other", 1, states * target_hidden * model.hidden)),
        embedding_parameters=0,
        head_parameters=(vocabulary or model.vocabulary) * model.hidden,
        shares_head=vocabulary in (0, model.vocabulary),
        feeds_on_target=True,
        block_drafts=config.size("block_size", least=2) - (not config.get("sample_from_anchor")),
    )
