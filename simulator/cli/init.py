"""`balance-sim init`."""

import sys
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer

from simulator.bundled import bundled
from simulator.cli import common
from simulator.errors import InputError, suggest

_HEADING = "# A server as vLLM runs it. Its card and its workload are assumed: put in your own.\n"
_STARTER = {
    "version": 1,
    "workload": {
        "arrivals": {"rate_per_s": 2, "duration_s": 120},
        "classes": [
            {
                "name": "chat",
                "input_tokens": {"dist": "lognormal", "mean": 1000, "cv": 0.8},
                "output_tokens": {"dist": "lognormal", "mean": 200, "cv": 0.7},
                "ttft_limit_s": 2,
                "tpot_limit_s": 0.1,
            }
        ],
    },
    "server": {"gpu": "h100-80gb", "on_deadline": "finish"},
    "radio": {"model": "none"},
}


@common.app.command()
def init(
    name: Annotated[
        str | None,
        typer.Argument(help="A bundled scenario; by default edge-cell. With --from-vllm, any whose server to replace."),
    ] = None,
    from_vllm: Annotated[
        str | None, typer.Option(metavar="LINE", help="Describe the server that this vllm serve line starts.")
    ] = None,
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help="With --from-vllm, the card that it runs on.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default NAME.toml, or vllm.toml.")] = None,
) -> None:
    """Write a scenario to edit: a bundled one, or one from a vllm serve line."""
    from simulator.results.folder import naming

    if gpu and from_vllm is None:
        raise InputError("--gpu goes with --from-vllm. Add that, or edit server.gpu in the file.")
    scenarios, source = bundled("scenarios"), name or "edge-cell"
    if from_vllm is None and source not in scenarios:
        raise InputError(f"there is no bundled scenario '{source}'. {suggest(source, scenarios)}")
    out = out or Path(f"{source if from_vllm is None else 'vllm'}.toml")
    if out.exists() or out.is_symlink():
        raise InputError(f"{out} is already here, and was left as it is. Move it, or choose another with --out.")
    content = scenarios[source].read_bytes() if from_vllm is None else _from_line(from_vllm, name, gpu, out).encode()
    with naming(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(content)
    print(f"Wrote {out}. Run it with: balance-sim run {quote(str(out))}")


def _from_line(line: str, name: str | None, gpu: str | None, out: Path) -> str:
    import tomli_w

    from simulator import simulation
    from simulator.cli.model import download
    from simulator.scenario.loading import as_data, load
    from simulator.scenario.schema import Scenario
    from simulator.scenario.vllm.read import read_line
    from simulator.validation import validate

    def fetch(hub_name: str) -> str:
        config = out.with_name(f"{hub_name.partition('/')[2]}.json")
        download(hub_name, config)
        print(f"{hub_name} is not in the catalogue, so its config was downloaded to {config}.")
        return str(config.absolute())

    base = load(name or validate(Scenario, _STARTER, "scenario"), {"server.gpu": gpu} if gpu else {})
    if any(site.model_fields_set & type(base.server).model_fields.keys() for site in base.network.servers):
        raise InputError(f"{name}: its network.servers have settings of their own, and a line describes one server.")
    changes, unmodelled = read_line(line, base, fetch)
    scenario = load(base, changes)
    try:
        simulation.check(scenario)
    except InputError as error:
        raise InputError(f"on {scenario.server.gpu}, which --gpu sets: {error}") from None
    if unmodelled:
        print(f"Warning: these may change its speed, and are not modelled: {', '.join(unmodelled)}.", file=sys.stderr)
    if name:
        return tomli_w.dumps(as_data(scenario))
    if not gpu:
        print(f"The line does not name its card, so {scenario.server.gpu} is assumed. Set yours with --gpu.")
    server: dict[str, Any] = {key.removeprefix("server."): value for key, value in changes.items() if value is not None}
    own = {"policy": server.pop("policy"), "server": {"gpu": scenario.server.gpu, **server, "on_deadline": "finish"}}
    return _HEADING + tomli_w.dumps(_STARTER | own)
