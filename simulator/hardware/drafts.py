"""What may draft for a target: a small model, an EAGLE head, the target's own MTP layer, or n-grams."""

from dataclasses import replace

from simulator.errors import InputError
from simulator.hardware.catalogue import find_model
from simulator.hardware.cost import PassCost
from simulator.hardware.huggingface.draft_heads import as_eagle_head
from simulator.hardware.machine import LoadedModel
from simulator.hardware.model import Model

_LOOKUP_S = 5e-6  # assumed: the host's search of a sequence's own tokens, for each token drafted

# It has no weights, no KV and no passes.
NGRAM = LoadedModel("n-grams", PassCost(0.0, 0.0, 0.0, overlap_s=-_LOOKUP_S), 0.0, 0.0, 2**62)

# The chance that a draft is accepted, by what made it, with the source.
ACCEPTANCE = {
    "model": (0.7, "typical of a small model: the middle of the BALANCE paper's range"),
    "eagle": (0.73, "typical of an EAGLE head: the median of SpecBundle's 264 runs"),
    "mtp": (0.67, "typical of an MTP layer: SGLang's 2.44 tokens a round on DeepSeek-V3"),
    "ngram": (0.42, "typical of n-grams: Spec-Bench's 1.73 tokens a round"),
}


def find_draft(name: str, target: Model | None, depth: int) -> Model:
    """`target` is None where it is a table in the paper's accounting."""
    if name.lower() == "mtp":
        if not (target and target.mtp_layers):
            raise InputError(
                "server.draft: the model's config has no MTP layer (num_nextn_predict_layers or "
                "mtp_num_hidden_layers). Choose a small model, an EAGLE head's config.json or ngram."
            )
        return target.mtp_layer()
    draft = find_model(name, "server.draft")
    if 0 < draft.block_drafts < depth:
        raise InputError(f"server.draft_tokens: {draft.name} makes at most {draft.block_drafts}, by its block_size.")
    if target is None:
        return draft
    # The first EAGLE heads were published as Llamas of one layer.
    like_target = (draft.hidden, draft.vocabulary) == (target.hidden, target.vocabulary)
    if like_target and draft.layers == 1 < target.layers and not draft.feeds_on_target:
        draft = as_eagle_head(draft)
    # A head's file gives the length that it was trained on. Engines run it over its target's whole context.
    return replace(draft, context_tokens=target.context_tokens) if draft.feeds_on_target else draft
