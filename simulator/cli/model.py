"""`balance-sim model`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simulator.cli.common import JsonOption, app, print_json
from simulator.errors import DoesNotFitError, InputError

if TYPE_CHECKING:
    from simulator.hardware.model import Block, Model

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)(?<!\.toml)")
_TOKENS = "The length of one sequence, which must fit: server.max_model_len, or vLLM's --max-model-len."
_COUNTS = 1, 2, 4, 8  # of cards in one server


@app.command("model")
def describe(
    name: Annotated[
        str, typer.Argument(metavar="NAME_OR_FILE", help="A catalogue name, a file, or Hugging Face's ORG/NAME.")
    ],
    tokens: Annotated[int, typer.Option(metavar="N", min=1, max=10**9, help=_TOKENS)] = 4096,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Download ORG/NAME's config.json to here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a model's sizes, and the cards that it fits on."""
    from simulator.hardware.catalogue import find_model

    if out:
        download(name, out)
    elif _HUB_NAME.fullmatch(name) and not Path(name).exists():
        raise InputError(f"{name}: there is no such file. To download it from Hugging Face, add --out config.json.")
    model = find_model(str(out or name), "model")
    sizes: dict[str, Any] = {
        "name": model.name,
        "parameters": model.parameters,
        "active_parameters": model.active_parameters,
        "weight_bytes": round(model.weight_bytes()),
        "tokens": tokens,
        "kv_bytes": round(model.sequence_bytes(tokens)),
        "context_tokens": model.context_tokens,
        "fits": [] if model.feeds_on_target else _fits(model, tokens),
        "notes": [*model.notes, *[f"{tokens:,} tokens are more than its context"] * (tokens > model.context_tokens)],
    }
    if as_json:
        print_json(sizes)
        return
    if out:
        print(f"Wrote {out}. Use it with: --set server.model={out}\n")
    _print(model, sizes)


def download(name: str, out: Path) -> None:
    from simulator.hardware.huggingface.hub import download_config

    if not _HUB_NAME.fullmatch(name) or Path(name).is_file():
        raise InputError(f"--out downloads a config by its name on Hugging Face, such as Qwen/Qwen3-8B, not '{name}'.")
    if out.is_dir() or out.suffix.lower() == ".toml":
        raise InputError(f"{out}: --out takes the name of a JSON file, such as config.json.")
    content = download_config(name)
    if out.exists() and out.read_bytes() != content:
        raise InputError(f"{out} is already here, and was left as it is. Move it, or choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(content)


def _fits(model: "Model", tokens: int) -> list[dict[str, Any]]:
    """For each card, the fewest that hold the weights and one sequence under vLLM, and how many sequences they do."""
    from simulator.hardware.catalogue import find_gpu, gpu_names
    from simulator.scenario.machine import machine_with
    from simulator.scenario.server import ServerSettings

    fits = []
    for gpu in sorted(map(find_gpu, gpu_names()), key=lambda gpu: gpu.memory_bytes):
        for gpus in (count for count in _COUNTS if model.heads % count == 0 and (count == 1 or gpu.link_bytes_per_s)):
            try:
                machine = machine_with(ServerSettings(engine="vllm", gpus=gpus, draft="none"), gpu, model)
            except DoesNotFitError:
                continue
            if sequences := int(machine.kv_room_bytes(False) // machine.sequence_bytes(tokens, False)):
                longest = machine.longest_tokens(False)
                fits.append({"gpu": gpu.name, "gpus": gpus, "sequences": sequences, "max_model_len": longest})
                break
    return fits


def _print(model: "Model", sizes: dict[str, Any]) -> None:
    active = f", of which a token uses {model.active_parameters / 1e9:,.2f}" if model.count("experts") else ""
    state = f"; {model.state_bytes / 1e6:,.1f} of it is recurrent state, at its own" if model.state_bytes else ""
    lines = {
        "Parameters": f"{model.parameters / 1e9:,.2f} billion{active}",
        "Blocks": "; ".join(_block(block) for block in sorted(model.blocks, key=_order) if block.kind != "other"),
        "Weights": f"{sizes['weight_bytes'] / 1e9:,.2f} GB",
        "KV": f"{sizes['kv_bytes'] / 1e6:,.1f} MB for one sequence of {sizes['tokens']:,} tokens, at 16 bits" + state,
        "Context": "its target's" if model.feeds_on_target else f"{model.context_tokens:,} tokens",
        "Drafts": ", ".join([*filter(None, [model.draft, "mtp" * bool(model.mtp_layers)]), "ngram"]),
    }
    if model.feeds_on_target or model.block_drafts:
        lines["Drafts"] = f"it is one, and makes {'all of a round' if model.block_drafts else 'a token'} in a pass"
    print(model.name, *(f"  {label:<12}{text}" for label, text in lines.items()), sep="\n")
    if sizes["fits"]:
        print(f"\n  {'Fits on':<18}Cards  Longest context  Sequences of {sizes['tokens']:,} tokens, under vLLM")
        for fit in sizes["fits"]:
            print(f"  {fit['gpu']:<18}{fit['gpus']:>5}  {fit['max_model_len']:>15,}  {fit['sequences']:>9,}")
        if any(fit["max_model_len"] < model.context_tokens for fit in sizes["fits"]):
            print("Where the whole context does not fit, vLLM starts only with a --max-model-len that does.")
    elif not model.feeds_on_target:
        print(f"\nIt fits on no {_COUNTS[-1]} cards of the catalogue.")
    for note in sizes["notes"]:
        print(f"Note: {note}.")


def _order(block: "Block") -> tuple[bool, bool]:
    return block.kind != "attention", block.kind != "recurrent"


def _block(block: "Block") -> str:
    text = f"{block.count} {'latent ' * block.latent}{block.kind}"
    text += f" over {block.window:,} tokens" if block.window else ""
    return text + (f" at {block.precision.bits:g} bits" if block.precision.bits != 16 else "")
