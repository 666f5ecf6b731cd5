"""GPUs and models, by catalogue name or from a user's file."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from simulator.errors import InputError, later_format, suggest
from simulator.hardware.gpu import Gpu
from simulator.hardware.huggingface.reader import read_config
from simulator.hardware.model import Model
from simulator.hardware.model_file import read_model_file
from simulator.validation import read_toml, validate

_HERE = Path(__file__).parent
_VERSION = 1


def gpu_names() -> list[str]:
    return list(_names("gpus"))


def model_names() -> list[str]:
    return list(_names("models"))


@cache
def hub_names() -> dict[str, str]:
    """By catalogue name, each model's name on Hugging Face."""
    return {name: _read(_HERE / "models" / f"{name}.toml")["hub"] for name in model_names()}


def find_gpu(name: str, key: str = "server.gpu") -> Gpu:
    path = _find("gpus", name, key)
    return (_bundled_gpu if path.parent == _HERE / "gpus" else _gpu)(path)


def find_model(name: str, key: str = "server.model") -> Model:
    path = _find("models", name, key)
    return (_bundled_model if path.parent == _HERE / "models" else _model)(path)


def _gpu(path: Path) -> Gpu:
    return validate(Gpu, _read(path), str(path))


def _model(path: Path) -> Model:
    # Not by the suffix .json: in Hugging Face's cache, config.json is a link to a file that has none.
    return read_model_file(_read(path), str(path)) if path.suffix.lower() == ".toml" else read_config(path)


# Every server of every run asks. A user's own file may change between runs, so it is read each time.
_bundled_gpu, _bundled_model = cache(_gpu), cache(_model)


def _read(path: Path) -> dict[str, Any]:
    data = read_toml(path)
    # First, because the keys of a later format would be reported as misspelt.
    if isinstance(version := data.get("version"), int) and version > _VERSION:
        raise later_format(path, version, _VERSION)
    return data


@cache
def _names(folder: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (_HERE / folder).glob("*.toml")))


def _find(folder: str, name: str, key: str) -> Path:
    if name in _names(folder):
        return _HERE / folder / f"{name}.toml"
    if Path(name).is_file():
        return Path(name)
    if (spelt := re.sub(r"[\s_]+", "-", name.strip().lower())) in _names(folder):  # such as L40S, or RTX 4090
        return _HERE / folder / f"{spelt}.toml"
    if Path(name).is_dir():
        raise InputError(f"{key}: {name} is a folder. Name a file, such as a model's config.json.")
    raise InputError(f"{key}: '{name}' is neither in the catalogue nor a file. {suggest(name.lower(), _names(folder))}")
