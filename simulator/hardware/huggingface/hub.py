"""Downloads a model's config.json, and nothing else of it but the file of its quantisation."""

import json
from pathlib import Path

from simulator.errors import InputError
from simulator.hardware.huggingface.reader import QUANTISATION_FILES, with_quantisation


def download_config(name: str) -> bytes:
    """As one file, with the quantisation in it. A gated model needs `HF_TOKEN`, or `hf auth login`."""
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import EntryNotFoundError  # type: ignore[attr-defined]
    except ImportError:
        raise InputError(f"downloading {name} needs huggingface_hub: pip install 'balance-sim[hub]'") from None
    try:
        content = Path(hf_hub_download(name, "config.json")).read_bytes()
        try:
            beside = json.loads(Path(hf_hub_download(name, QUANTISATION_FILES[0])).read_bytes())
        except EntryNotFoundError:
            return content
        return json.dumps(with_quantisation(json.loads(content), beside), indent=2).encode()
    except Exception as error:  # its versions raise their own errors, and those of two HTTP libraries
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise InputError(
            f"{name}: its config.json could not be downloaded ({cause:.200}). "
            "Check the name and the network. A gated model needs a token in HF_TOKEN."
        ) from None
