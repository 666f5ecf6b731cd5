"""A study that needs files of every kind, and a policy that can be made to fail."""

import sys
from pathlib import Path

import simulator
from tests.builders import TARGET, scenario, uniform

PACKAGE = Path(simulator.__file__).parent
COMMAND = sys.executable, "-m", "simulator"

SCENARIO = """
[workload.trace]
path = "trace.csv"
[[workload.classes]]
name = "=1+1"
deadline_s = { dist = "uniform", low = 0.3, high = 2 }
[server]
gpu = "card.toml"
[radio]
model = "fading"
"""
# What it does depends on server.max_sequences, so that a sweep can choose the runs that go wrong.
POLICY = """
import os, pathlib, time
from simulator.policies.api.view import Decision

class Mine:
    def decide(self, view):
        print("a policy may print")
        if view.max_sequences == 101:
            raise ZeroDivisionError("<script>planted")
        if view.max_sequences == 102:
            os._exit(7)
        if view.max_sequences == 8 and "HANG" in os.environ:
            pathlib.Path(os.environ["HANG"]).touch()
            time.sleep(600)
        return Decision(admit=[job.id for job in view.waiting])
"""
SWEEP = (
    "sweep", "lab.toml", "--vary", "server.max_sequences=2,8", "--policies", "balance,edf-sd,mine.py:Mine",
    "--seeds", "2", "--no-report",
)  # fmt: skip


def furnish(folder):
    rows = "".join(f"{number * 0.15:.2f},{40 + number * 37 % 200},{5 + number * 11 % 40}\n" for number in range(24))
    (folder / "trace.csv").write_text(f"arrival_s,input_tokens,output_tokens\n{rows}")
    (folder / "card.toml").write_bytes((PACKAGE / "hardware/gpus/rtx-4090.toml").read_bytes())
    (folder / "lab.toml").write_text(SCENARIO)
    (folder / "mine.py").write_text(POLICY)


def small(overrides=None):
    """About 25 random requests, of which some miss."""
    classes = [{"deadline_s": uniform(0.3, 2), "output_tokens": uniform(1, 60)}]
    return scenario(
        {"policy": "fcfs-ad", "workload.arrivals": {"rate_per_s": 8, "duration_s": 3}, "workload.classes": classes}
        | (overrides or {})
    )


def working(rate_per_s, deadline_s, duration_s=2):
    """Evenly spaced requests that are each 0.1 s of arithmetic, so that a server carries ten a second in any batch."""
    model = dict.fromkeys(("layers", "hidden", "heads", "head_size"), 1) | {"ffn": 10**6}
    return queue({
        "server.model": model | {"seconds_per_flop": 2.5e-8, "seconds_per_pass": 1e-9},
        "workload.arrivals": {"rate_per_s": rate_per_s, "duration_s": duration_s, "gap_cv": 0},
        "workload.classes": [{"input_tokens": 1, "output_tokens": 1, "deadline_s": deadline_s}],
    })  # fmt: skip


def queue(overrides):
    """One request at a time, each taking 0.1 s: a queue with a fixed service time."""
    server = {
        "model": TARGET | {"seconds_per_flop": 1e-24, "seconds_per_pass": 0.05},
        "max_sequences": 1,
        "on_deadline": "finish",
    }
    classes = [{"input_tokens": 1, "output_tokens": 2, "deadline_s": 0.25}]
    return scenario({"policy": "fcfs-ad", "server": server, "workload.classes": classes} | overrides)
