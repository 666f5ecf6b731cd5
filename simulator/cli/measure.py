"""`balance-sim measure`."""

from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import calibrate as fits
from simulator.cli import replay as sending
from simulator.cli.common import app


@app.command()
def measure(
    url: sending.UrlArgument,
    model: fits.ModelOption,
    out: Annotated[Path, typer.Option(metavar="GPU.toml", help="Write the GPU file here.")],
    served_model: sending.ServedModelOption = None,
    budget_s: sending.BudgetOption = 120,
    api_key_env: sending.KeyOption = None,
    max_concurrency: Annotated[int, typer.Option(metavar="N", help="The most requests to send at once.")] = 288,
    weight_bits: fits.WeightBitsOption = None,
    kv_bits: fits.KvBitsOption = None,
    memory_bytes: fits.MemoryOption = None,
    idle_w: fits.IdleOption = None,
    busy_w: fits.BusyOption = None,
    force: sending.ForceOption = False,
) -> None:
    """Send a short load to a real server, and write a GPU file that behaves as it does."""
    from simulator.calibration import from_server
    from simulator.calibration.remote.endpoint import Endpoint
    from simulator.calibration.remote.generator import LoadGenerator
    from simulator.calibration.served import Served

    generator = LoadGenerator(Endpoint(url, served_model, api_key_env), budget_s)
    card = {"memory_bytes": memory_bytes, "idle_w": idle_w, "busy_w": busy_w}
    served = Served.of(model, weight_bits=weight_bits, kv_bits=kv_bits, **card)
    fitted = from_server.measure(generator, served, out, sending.say, max_concurrency, force)
    if fitted:
        fits.describe(fitted, model, out)
    sending.finish(generator, failed=not fitted)
