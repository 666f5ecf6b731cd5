"""`balance-sim list` and `balance-sim init`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from simulator.bundled import bundled
from simulator.cli.common import app

if TYPE_CHECKING:
    from simulator.hardware.model import Model


@app.command("list")
def list_all() -> None:
    """List the bundled scenarios, policies, routers, hardware and data."""
    from simulator.hardware.catalogue import find_gpu, find_model, gpu_names, model_names
    from simulator.hardware.engines import ENGINES
    from simulator.policies.registry import POLICIES
    from simulator.policies.routing import ROUTERS

    sections = {
        "Scenarios": {
            name: path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
            for name, path in bundled("scenarios").items()
        },
        "Policies": _about(POLICIES),
        "Routers": _about(ROUTERS),
        "GPUs": {
            gpu.name: f"{gpu.memory_bytes / 2**30:.0f} GiB, {gpu.basis('vllm')}" for gpu in map(find_gpu, gpu_names())
        },
        "Engines": dict.fromkeys(ENGINES, ""),
        "Models": {name: _size(find_model(name)) for name in model_names()},
        "Topologies": dict.fromkeys(bundled("topologies"), ""),
        "Traces": dict.fromkeys(bundled("traces"), "synthetic"),
    }
    for title, entries in sections.items():
        if entries:
            print(title, *(f"  {name:<20} {about}".rstrip() for name, about in entries.items()), "", sep="\n")


def _size(model: "Model") -> str:
    active = f", {model.active_parameters / 1e9:.1f} active" if model.count("experts") else ""
    return f"{model.parameters / 1e9:.1f} billion parameters{active}"


def _about(kinds: Mapping[str, object]) -> dict[str, str]:
    return {name: (kind.__doc__ or "").partition("\n")[0] for name, kind in kinds.items()}
