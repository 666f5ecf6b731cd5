"""Refits the cards' and the engines' constants to public measurements, and prints the tables of docs/validation.md.

    python -m benchmarks.refit [--write] [--sample N]

--write replaces kernels.toml and fitted.toml in simulator/hardware, and the plot. Each run is replayed through the
simulator twice: under constants that were fitted without its model, and without its GPU's runs.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from benchmarks import drafts, ranges, spark
from benchmarks.fitting import Constants, each_left_out, fit, forgiving, merged, spread, using
from benchmarks.kernels import as_toml, fit_cards, fit_rtx_4090
from benchmarks.runs import Loops, closed_loops, read_runs, replay, simulate
from simulator.hardware import engines, kernels
from simulator.hardware.catalogue import find_gpu
from simulator.hardware.trust import setup_name

# The kernels that were measured are vLLM's, so other engines' factors are against those. Routing is uniform.
_NEUTRAL = {
    "all": dict.fromkeys(("narrow", "arithmetic", "expert_arithmetic", "attention"), 1.0) | {"popular_picks": 0.2},
    "llama.cpp": {
        "check_layer_s": 0.0,
        "draft_pass_s": 0.0,
    },  # it builds a graph for every pass, which layer_s has paid for
}
_RANGES = {
    ("all", "layer_s"): (12e-6, 2e-6, 100e-6),
    ("all", "router_s"): (10e-6, 2e-6, 100e-6),
    ("all", "latent_s"): (15e-6, 2e-6, 100e-6),
    ("all", "activation_bytes"): (20, 5, 200),
    ("all", "reducing_bytes"): (5, 0.5, 50),
    ("all", "mixed_ratio"): (1.3, 1, 3),
    ("all", "sequence_s"): (10e-6, 3e-6, 100e-6),
    # A first token on a small model was measured to take 12.6 ms more than its pass, so no host is quicker than 12.
    **{(table, "request_s"): (0.015, 0.012, 0.1) for table in ("all", "sglang", "trtllm")},
    ("sglang", "sequence_s"): (10e-6, 3e-6, 100e-6),
    ("trtllm", "narrow"): (1, 0.5, 1.5),
}
# For the first token and for later ones: a weight, and the log error beyond which a run counts less and less.
_WEIGHTS, _OUTLIERS = np.array([[0.42], [1.5]]), np.array([[0.4], [0.1]])
_HEADING = "# Written by `python -m benchmarks.refit --write`. See kernels.py and under_engine.py.\n"
_PLOT = Path(__file__).parents[1] / "docs" / "validation.png"


def fit_engines(runs: pd.DataFrame) -> Constants:
    loops = Loops(runs)
    measured = np.log(loops.rows[["ttft_s", "tpot_s"]].to_numpy().T)
    return fit(_RANGES, lambda: (_WEIGHTS * forgiving(np.log(loops.steady_s()) - measured, _OUTLIERS)).ravel(), 1.0)


def power_runs() -> pd.DataFrame:
    """The batches whose power was measured, with the load and the latency that the simulator gives each."""
    runs, figures = read_runs("power"), []
    with using({"power": {"reading": 1, "working": 2}}):  # so that power is the limit times 1 + load
        for run in runs.to_dict("records"):
            server = {key: run[key] for key in ("gpu", "model", "engine")}
            result = replay(server, run["input_tokens"], run["output_tokens"], run["batch"], sends=1)
            limit_w, latency_s = find_gpu(run["gpu"]).power_limit_w, result.requests["latency_s"].max()
            figures.append((run["power_w"] / limit_w, result.summary["energy"]["mean_w"] / limit_w - 1, latency_s))
    return runs.join(pd.DataFrame(figures, columns=["share", "load", "simulated_latency_s"]))


def fit_power(runs: pd.DataFrame) -> Constants:
    slope, reading = np.polyfit(runs["load"], runs["share"], 1).tolist()
    return {"power": {"reading": round(reading, 3), "working": round(reading + slope, 3)}}


def power_errors(runs: pd.DataFrame) -> pd.Series:
    """Of each batch, under a fit to the other GPU's."""
    errors = []
    for gpu, rows in runs.groupby("gpu"):
        reading, working = fit_power(runs[runs["gpu"] != gpu])["power"].values()
        errors.append((reading + (working - reading) * rows["load"]) / rows["share"] - 1)
    return pd.concat(errors)


def left_out(runs: pd.DataFrame, column: str, sample: int | None = None) -> pd.DataFrame:
    """The runs, or a random `sample` of them, each simulated under a fit to those that differ in that column."""
    chosen = runs.sample(sample, random_state=0) if sample else runs
    simulated = {}
    for group in each_left_out(runs, column, fit_engines):
        rows = group[group.index.isin(chosen.index)]
        simulated |= {index: simulate(run) for index, run in rows.to_dict("index").items()}
    rows = chosen.join(
        pd.DataFrame.from_dict(simulated, "index").reindex(columns=["simulated_ttft_s", "simulated_tpot_s", "cause"])
    )
    return rows.assign(
        error=rows["simulated_tpot_s"] / rows["tpot_s"] - 1,
        first_error=rows["simulated_ttft_s"] / rows["ttft_s"] - 1,
        peer_error=rows["peer_tpot_s"] / rows["tpot_s"] - 1,
    )


def table(by_model: pd.DataFrame, by_gpu: pd.DataFrame) -> Iterator[str]:
    ran = by_model[by_model["cause"].isna()]
    groups = {"All": ran.index, "Those that the peer predicts": ran.index[ran["peer_error"].notna()]}
    groups["Expert parallel, run as tensor parallel"] = ran.index[ran["expert_parallel"] > 1]
    for column, label in {"model": "`{}`", "gpu": "`{}`", "engine": "`{}`", "gpus": "`gpus` = {}"}.items():
        groups |= {label.format(value): index for value, index in ran.groupby(column).groups.items()}
    yield "| Runs | Count | Model left out | Bias | First token | GPU left out | Bias | First token | The peer |"
    yield "|---" * 9 + "|"
    for name, index in groups.items():
        ours = (
            f"{spread(part['error'])} | {part['error'].median():+.0%} | {part['first_error'].abs().median():.0%}"
            for part in (by_model.loc[index], by_gpu.loc[index])
        )
        yield f"| {name} | {len(index):,} | {' | '.join(ours)} | {spread(ran.loc[index, 'peer_error'])} |"
    for name, rows in {"model": by_model, "GPU": by_gpu}.items():
        medians = rows[["error", "first_error"]].abs().median()
        yield "Each {} left out: time per token {:.2%}, first token {:.2%}".format(name, *medians)
    for (cause, model, gpu, gpus), part in by_model.groupby(["cause", "model", "gpu", "gpus"]):
        yield f"Not run: {len(part)} of {model} on {gpus} {gpu}, as {cause}"


def plot(rows: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.6, 4.2), layout="constrained")
    points, shares = figure.subplots(1, 2)
    for model, part in rows.groupby("model"):
        points.loglog(part["tpot_s"] * 1e3, part["simulated_tpot_s"] * 1e3, ".", markersize=3, alpha=0.6, label=model)
    points.plot([2, 150], [2, 150], color="black", linewidth=0.8)
    points.set(xlabel="Measured time per token, ms", ylabel="Simulated with its model left out, ms")
    points.legend(frameon=False, markerscale=3)
    for axis in (points.xaxis, points.yaxis):
        axis.set_ticks(ticks := [2, 5, 10, 20, 50, 100], map(str, ticks))
    both = rows.dropna(subset=["error", "peer_error"])
    for column, label, colour in (("error", "balance-sim", "black"), ("peer_error", "aiconfigurator 0.12", "grey")):
        shares.ecdf(100 * both[column].abs(), label=label, color=colour)
    shares.set(
        xlim=(0, 80), xlabel="Error in time per token, %", ylabel=f"Share of the {len(both):,} runs that both predict"
    )
    shares.grid(alpha=0.3)
    shares.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def _measured(loops: Loops) -> Constants:
    servers = zip(loops.servers, loops.models, strict=True)
    return {
        "measured": {"setups": sorted({setup_name(each.gpu, each.gpus, each.engine, model) for each, model in servers})}
    }


def fit_all(runs: pd.DataFrame) -> Constants:
    """Each fit builds on those before it."""
    constants = merged(_NEUTRAL, _measured(Loops(runs)))
    for fit_more in (
        lambda: fit_engines(runs),
        lambda: drafts.fit_drafts(drafts.read_speed_ups()),
        lambda: spark.fit_llama_cpp(spark.read_batches()),
        lambda: fit_power(power_runs()),
    ):
        with using(constants):
            constants = merged(constants, fit_more())
    return constants


def _print_checks() -> None:
    powers, batches = power_runs(), spark.read_batches()
    latency_errors = powers["simulated_latency_s"] / powers["latency_s"] - 1
    print("Power: median error {:.1%}, p90 {:.1%}".format(*power_errors(powers).abs().quantile([0.5, 0.9])))
    print(f"Their latencies: median error {latency_errors.abs().median():.1%}, bias {latency_errors.median():+.1%}\n")
    print(*drafts.table(drafts.left_out(drafts.read_speed_ups())), "", sep="\n")
    print(*spark.table(spark.left_out(batches), spark.errors(batches)), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--sample", type=int, help="replay only this many runs, drawn at random")
    arguments, runs = parser.parse_args(), closed_loops()
    kernels.measured().update(fit_cards())
    constants = fit_all(runs)
    with using(constants):
        kernels.measured()["rtx-4090"] = fit_rtx_4090()
        _print_checks()
        by_model, by_gpu = (left_out(runs, column, arguments.sample) for column in ("model", "gpu"))
        constants |= ranges.fit_ranges(by_model, by_gpu)
    print(*table(by_model, by_gpu), *ranges.coverage(by_model, by_gpu), constants["range"], sep="\n")
    if arguments.write:
        constants["measured"] = constants.pop("measured")  # the long list goes last
        kernels.KERNELS.write_text(_HEADING + as_toml(kernels.measured()), encoding="utf-8")
        engines.FITTED.write_text(_HEADING + tomli_w.dumps(constants), encoding="utf-8")
        plot(by_model, _PLOT)


if __name__ == "__main__":
    main()
