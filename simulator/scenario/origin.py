"""Where a scenario came from, for reports to say. It has no effect on a run."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from simulator.version import VERSION

# A run names its policy and seed anyway, and commands set these keys by flags of their own.
_SAID_ANYWAY = ("policy", "seed")
_LONGEST_CHANGE = 300  # characters


@dataclass(frozen=True)
class Origin:
    """All origins are equal, so that scenarios compare by their content."""

    name: str = field(default="", compare=False)
    changes: tuple[str, ...] = field(default=(), compare=False)  # each as `--set` takes it

    def changed(self, overrides: Mapping[str, Any]) -> "Origin":
        """`overrides` holds plain values."""
        kept = [change for change in self.changes if change.partition("=")[0] not in overrides]
        new = [typed(key, value) for key, value in overrides.items() if key not in _SAID_ANYWAY]
        short = [text if len(text) <= _LONGEST_CHANGE else f"{text[:_LONGEST_CHANGE]}…" for text in new]
        return Origin(self.name, (*kept, *short))

    def as_table(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """To be saved with the scenario's `data`."""
        return {"name": self.name, "changes": list(self.changes), "digest": _digest(data), "release": VERSION}


def read_origin(table: Any, data: Mapping[str, Any], name: str) -> Origin:
    """The origin that was saved with `data`. A file that has none, or has been edited since, goes by its `name`."""
    if isinstance(table, dict) and table.get("digest") == _digest(data) and isinstance(table.get("changes"), list):
        return Origin(str(table.get("name", name)), tuple(map(str, table["changes"])))
    return Origin(name)


def typed(key: str, value: Any) -> str:
    """A change as `--set` takes it."""
    return f"{key}={_inline(value, bare=True)}"


def _digest(data: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _inline(value: Any, bare: bool = False) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if bare and isinstance(value, str) and re.fullmatch(r"[^\d\s\[{\"'][^\n]*", value):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
