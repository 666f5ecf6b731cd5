import json
from pathlib import Path

import huggingface_hub
from huggingface_hub.utils import EntryNotFoundError

from tests.hardware.shapes import WINDOWED


def test_a_models_sizes_and_the_fewest_cards_that_hold_it(cli):
    sizes = json.loads(cli("model", "llama-3.1-70b", "--tokens", "1000", "--json").out)
    assert (sizes["parameters"], sizes["active_parameters"]) == (70_553_706_496, 70_553_706_496)
    assert (sizes["weight_bytes"], sizes["kv_bytes"]) == (2 * 70_553_706_496, 1000 * 80 * 8 * 128 * 4)
    cards = {fit["gpu"]: fit["gpus"] for fit in sizes["fits"]}
    assert (cards["b200"], cards["h100-80gb"], cards["l40s"], cards["rtx-4090"]) == (1, 2, 4, 8)
    assert "t4" not in cards
    assert "24 experts at 4 bits" in cli("model", "gpt-oss-20b").out


def test_a_config_is_downloaded_by_name_and_replaces_no_other_file(cli, monkeypatch):
    def download(name, file):
        if name not in ("org/model", "org/fp8"):
            raise OSError("404 Client Error\nand a long story")
        if (name, file) == ("org/model", "hf_quant_config.json"):
            raise EntryNotFoundError("404")
        Path("cached").write_text(json.dumps(WINDOWED if file == "config.json" else {"quant_algo": "FP8"}))
        return "cached"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert "6 attention over 64 tokens" in cli("model", "org/model", "--out", "mine.json").out
    assert json.loads(Path("mine.json").read_text()) == WINDOWED
    assert "feed-forward at 8 bits" in cli("model", "org/fp8", "--out", "fp8.json").out
    Path("mine.json").write_text("mine")
    assert "already here" in cli("model", "org/model", "--out", "mine.json").err
    assert Path("mine.json").read_text() == "mine"
    assert "(404 Client Error)" in cli("model", "org/other", "--out", "other.json").err
    assert "add --out" in cli("model", "org/model").err
