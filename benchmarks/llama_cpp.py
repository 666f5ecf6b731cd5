"""Checks `measure` against a real llama.cpp on one core of this machine, and prints the table of docs/validation.md.

`make llama-validation` fills the folder and runs this. It takes 20 minutes, and the machine must be idle.
"""

import argparse
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

import httpx
import numpy as np
from scipy.optimize import brentq

import simulator
from simulator.calibration import from_server
from simulator.calibration.remote.endpoint import Endpoint
from simulator.calibration.remote.generator import LoadGenerator
from simulator.calibration.replay import replay
from simulator.calibration.served import Served
from simulator.cli.calibrate import describe
from simulator.hardware.speculation import accepted_drafts

DEPTH = 3
# The share of the time that the requests would take one at a time. A draft about doubles that, and must not saturate.
LOADS = 0.15, 0.3
LENGTHS = (12, 97), (8, 25)  # of prompts and answers, drawn uniformly
SEEDS = 20  # for the simulator's draws of acceptance


def server_line(folder, port, drafts):
    line = f"--host 127.0.0.1 --port {port} --parallel 8 --ctx-size 8192 --threads 1 --temp 0".split()
    if drafts:
        line += f"--spec-type draft-simple --spec-draft-n-max {DEPTH} --spec-draft-p-min 0".split()
        line += ["--model-draft", folder / "draft.gguf"]
    return [folder / "env/bin/llama-server", "--model", folder / "target.gguf", *line]


@contextmanager
def serving(folder, log, drafts):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with log.open("a") as file, subprocess.Popen(server_line(folder, port, drafts), stdout=file, stderr=file) as server:
        try:
            for _ in range(300):
                with suppress(httpx.TransportError):
                    if server.poll() is not None or httpx.get(f"{url}/health", trust_env=False).is_success:
                        break
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def simulated(trace, server, policy="fcfs-ad", acceptance=0.0, seed=0):
    keys = {"workload.trace.path": trace, "workload.classes.default.acceptance": acceptance, "seed": seed}
    return simulator.run(simulator.load("measured", keys | server), policy).requests


def write_load(path, load, seconds, server):
    """Arrivals at random over `seconds`, as many as make that load."""
    random = np.random.default_rng(round(100 * load))
    lengths = np.column_stack([random.integers(*bounds, 200) for bounds in LENGTHS])

    def write(times):
        rows = np.column_stack([times, lengths[: len(times)]])
        np.savetxt(path, rows, "%.3f,%d,%d", header="arrival_s,input_tokens,output_tokens", comments="")

    write(1000 * np.arange(len(lengths)))
    count = max(np.searchsorted(simulated(path, server)["latency_s"].cumsum(), load * seconds) + 1, 2)
    write(np.sort(random.uniform(0, seconds, count)))


def replayed(url, trace, out, seconds):
    generator = LoadGenerator(Endpoint(url, None, None), 3 * seconds + 60)
    done = replay(generator, simulator.load("measured", {"workload.trace.path": trace}), out, lambda _: None)
    print(f"{out.name}: mean latency {done.trace['measured_latency_s'].mean():.2f} s", *done.warnings, flush=True)
    if generator.ending != "done":
        raise SystemExit(f"Stopped early: {generator.why_stopped()}.")
    return generator.answers


def row(load, runs, trace, server, drafts):
    """Returns the cells, and the measured and predicted mean latencies."""
    answers, acceptance = [answer for run in runs for answer in run], 0.0
    if drafts:
        share = sum(each.accepted_tokens for each in answers) / sum(each.drafted_tokens for each in answers)
        acceptance = brentq(lambda chance: accepted_drafts(chance, DEPTH) - DEPTH * share, 0, 1)
    policy, seeds = ("fcfs-sd", SEEDS) if drafts else ("fcfs-ad", 1)
    ours = [simulated(trace, server, policy, acceptance, seed)[["latency_s", "ttft_s"]].mean() for seed in range(seeds)]
    real = np.array([np.mean([(each.latency_s, each.ttft_s) for each in run], axis=0) for run in runs])
    (latency_s, ttft_s), (real_s, real_ttft_s) = np.mean(ours, axis=0), real.mean(axis=0)
    cells = [f"{load:.0%}", len(runs[0]), f"Accepted at {acceptance:.2f}" if drafts else "None"]
    cells += [", ".join(f"{seconds:.2f}" for seconds in real[:, 0]), f"{latency_s:.2f}"]
    cells.insert(-1, f"{np.ptp(real[:, 0]) / real_s:.0%}")
    return [*cells, f"{latency_s / real_s - 1:+.1%}", f"{ttft_s / real_ttft_s - 1:+.1%}"], real_s, latency_s


def validate(folder, budget_s, seconds, repeats):
    out = Path(mkdtemp(prefix="run-", dir=folder))
    gpu, model, runs = out / "cpu.toml", str(folder / "target.json"), {}
    server = {"server.gpu": gpu, "server.model": model, "server.draft": folder / "draft.json"}
    with serving(folder, out / "plain.log", False) as plain, serving(folder, out / "draft.log", True) as drafting:
        generator = LoadGenerator(Endpoint(plain, None, None), budget_s)
        describe(from_server.measure(generator, Served.of(model, weight_bits=8), gpu, print), model, gpu)
        for load in LOADS:
            write_load(out / f"{load}.csv", load, seconds, server)
        # The two take turns, since a shared machine's pace drifts. The one that is idle uses no processor.
        for repeat, load, drafts in product(range(repeats), LOADS, (False, True)):
            measured, url = out / f"{load}-{'draft' if drafts else 'plain'}-{repeat}.csv", drafting if drafts else plain
            runs.setdefault((drafts, load), []).append(replayed(url, out / f"{load}.csv", measured, seconds))

    print("\n| Load | Requests | Draft | Real mean latencies, s | Spread | Predicted, s | Error | Of first token |")
    print("|---" * 8 + "|")
    means = {}
    for (drafts, load), answers in sorted(runs.items()):
        cells, *means[drafts, load] = row(load, answers, out / f"{load}.csv", server, drafts)
        print(f"| {' | '.join(map(str, cells))} |")
    print("\n| Load | Measured speed-up of the draft | Predicted |\n|---|---|---|")
    for load in LOADS:
        measured, predicted = np.divide(means[False, load], means[True, load])
        print(f"| {load:.0%} | {measured:.2f} | {predicted:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with env/bin/llama-server, and target and draft as .gguf and .json")
    parser.add_argument("--serve", type=int, metavar="PORT", help="only start the server, until Ctrl-C")
    parser.add_argument("--budget-s", type=float, default=120, help="for measure")
    parser.add_argument("--seconds", type=float, default=90, help="over which each load arrives")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.serve:
        with suppress(KeyboardInterrupt):
            subprocess.run(server_line(options.folder, options.serve, drafts=False), check=True)
    else:
        validate(options.folder.resolve(), options.budget_s, options.seconds, options.repeats)


if __name__ == "__main__":
    main()
