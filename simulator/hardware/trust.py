"""How a server stands to the measurements that its times were fitted to and checked on."""

from collections.abc import Iterator

from simulator.hardware import engines
from simulator.hardware.gpu import Gpu
from simulator.hardware.kernels import NVLINK_BYTES_PER_S
from simulator.hardware.model import Model

LONGEST_TOKENS = 10_000  # of any measured request
_BANDWIDTHS = 0.8e12, 8e12  # from the L40S's to the B200's
_MOST_GPUS = 8


def setup_name(gpu: str, gpus: int, engine: str, model: Model) -> str:
    """A model is known by its size, since a config.json has no name."""
    sizes = f"{model.parameters / 1e9:.3g}B/{model.active_parameters / 1e9:.3g}B"
    return f"{gpus} {gpu} {engine} {sizes} {model.weight_bits:g}-bit"


def was_measured(gpu: Gpu, gpus: int, engine: str, model: Model) -> bool:
    if gpu.uses_rates(engine) or (gpu.rates and gpu.engine == engine):
        same_model = (gpu.calibrated_on, gpu.weight_bits or 16) == (model.name, model.weight_bits)
        return same_model and gpus == 1 and (bool(gpu.host) or engine in ("bare", gpu.engine or "vllm"))
    return engine != "bare" and setup_name(gpu.name, gpus, engine, model) in engines.fitted()["measured"]["setups"]


def pass_time_range(gpu: Gpu, gpus: int, engine: str, model: Model | None) -> tuple[float, float]:
    """The factors on our pass times between which most real servers' lay, of those that the fit did not see.

    `model` is None where the scenario gives its own times.
    """
    kind = "own_kernels"
    if model and gpu.rates and was_measured(gpu, gpus, engine, model):
        kind = "measured"
    elif model and (gpu.estimated(engine) or any(unvalidated(gpu, gpus, engine, model))):
        kind = "kin"
    faster, slower = engines.fitted()["range"][kind]
    return faster, slower


def unvalidated(gpu: Gpu, gpus: int, engine: str, model: Model) -> Iterator[str]:
    if was_measured(gpu, gpus, engine, model):
        return
    if engine == "bare" and (gpus > 1 or model.count("experts") or model.weight_bits < 16):
        yield "the bare engine with experts, quantised weights or several cards (set server.engine)"
    on_spark = (engine, gpu.name) == ("llama.cpp", "dgx-spark")
    if engine == "llama.cpp" and not (on_spark or gpu.uses_rates(engine)):
        yield "llama.cpp on any card but a DGX Spark"
    if (
        gpu.estimated(engine)
        and not on_spark
        and not _BANDWIDTHS[0] <= (gpu.bandwidth_bytes_per_s or 0) <= _BANDWIDTHS[1]
    ):
        yield "an uncalibrated card whose bandwidth is not from 0.8 to 8 TB/s"
    if gpus > _MOST_GPUS:
        yield f"more than {_MOST_GPUS} cards"
    if gpus > 1 and (gpu.link_bytes_per_s or 0) < NVLINK_BYTES_PER_S and gpu.kernels != gpu.name:
        yield "these cards joined without NVLink"
    if model.count("recurrent"):
        yield "linear-attention or state-space layers"
    if any(block.sparse for block in model.blocks):
        yield "sparse attention"
    if model.weight_bits not in (4, 8, 16) and not on_spark:
        yield f"weights of {model.weight_bits:g} bits"
