"""Compares this checkout with a released commit: `python -m benchmarks.against_release [--time] [WORD ...]`.

The release's own bundled scenarios run under each of its policies in both, and every released column is compared.
Words choose among the cases, as in `camera` or `fcfs`. With `--time`, speed.toml and Melbourne are timed in both,
or those that the words choose. That needs Linux.
"""

import argparse
import compileall
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.harness import shared
from benchmarks.network import SPEEDS_M_PER_S, melbourne

RELEASE = "b300cb5"
ROOT = Path(__file__).parent.parent
POLICIES = (
    "balance", "ad-only", "sd-only", "equal-compute", "equal-memory", "equal-both", "two-ad", "exact", "balance-plus",
    "fcfs-ad", "fcfs-sd", "edf-ad", "edf-sd", "live", "live-ad", "live-sd",
)  # fmt: skip
# Sums whose terms are now added in another order, and by how much that may change them.
_ROUNDING = {("requests", "alone_s"): 1e-12, ("timeseries", "queue"): 1e-9, ("timeseries", "memory_bytes"): 4}
_RUN = """
import pickle, sys, tomllib, simulator
changes = {key: tomllib.loads(f'v = {value}')['v'] for key, value in (each.split('=', 1) for each in sys.argv[4:])}
try:
    result = simulator.run(simulator.load(sys.argv[1], changes), sys.argv[2])
    tables = {name: table.frame() for name, table in result.tables.items()}
except simulator.InputError:
    tables = {}
with open(sys.argv[3], "wb") as file:
    pickle.dump(tables, file)
"""


def released_tree() -> Path:
    """The release's files, which are kept with its results between calls."""
    folder = Path(tempfile.gettempdir()) / f"balance-sim-{RELEASE}"
    if not folder.exists():
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, folder], check=True)
        subprocess.run(["git", "-C", folder, "checkout", "-q", RELEASE], check=True)
    return folder


def python_in(tree: Path, *arguments: object) -> subprocess.Popen:
    """Starts Python with that tree's `simulator`."""
    line, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(line, cwd=tree, env=environment, stdout=subprocess.DEVNULL)


def finish(process: subprocess.Popen) -> float:
    """Waits for it, and returns its processor time."""
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"Failed: {process.args}")
    return usage.ru_utime + usage.ru_stime


def differences(scenario: Path, policy: str, changes: list[str]) -> list[str]:
    release = released_tree()
    saved = release / f"{scenario.stem}-{policy}-{hashlib.sha1(repr(changes).encode()).hexdigest()[:8]}.pickle"
    if not saved.exists():
        finish(python_in(release, "-c", _RUN, scenario, policy, saved, *changes))
    with tempfile.TemporaryDirectory() as folder:
        finish(python_in(ROOT, "-c", _RUN, scenario, policy, Path(folder) / "new", *changes))
        before, after = pd.read_pickle(saved), pd.read_pickle(Path(folder) / "new")
    found = []
    for name, old in before.items():
        if len(new := after.get(name, ())) != len(old):
            found.append(f"{name}: {len(new)} rows for {len(old)}")
            continue
        for column in old:
            was, now = old[column].astype(object), new[column].astype(object)
            same = (was == now).fillna(False) | (was.isna() & now.isna())
            if column.startswith("lost_"):  # the release charged one picosecond as a mark of short memory
                same |= (old[column] - new[column]).abs() < 2e-12
            if (name, column) in _ROUNDING:
                same |= (old[column] - new[column]).abs() <= _ROUNDING[name, column]
            if count := int((~same).sum()):
                found.append(f"{name}.{column} ({count} of {len(old)})")
    return found


def time_ratio(*arguments: object, rounds: int) -> float:
    """Of this checkout's processor time to the release's, for one command.

    The two run together on one core, and so take turns every few milliseconds. A shared machine's pace drifts by a
    fifth within a minute, which would hide the difference between runs made one after the other.
    """
    trees, ratios = (ROOT, released_tree()), []
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for tree in trees:
        compileall.compile_dir(tree / "simulator", quiet=1)  # as pip does when it installs
    for _ in range(rounds):
        ours, released = map(finish, [python_in(tree, "-m", "simulator", *arguments) for tree in trees])
        ratios.append(ours / released)
    return median(ratios)


def timed_cases() -> Iterator[tuple[str, list[object], int]]:
    """Each one's name, the arguments of `run`, and how often it is timed."""
    yield "speed.toml", [shared("scenarios/speed.toml")], 9
    for speed in SPEEDS_M_PER_S:
        changes = (f"--set={key}={value}" for key, value in melbourne(speed).items())
        yield f"Melbourne at {speed:g} m/s", [released_tree() / "scenarios/edge-cell.toml", *changes], 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a change to every scenario")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    if options.time:
        for name, arguments, rounds in timed_cases():
            if all(word in name for word in options.words):
                print(f"{name}: {time_ratio('run', *arguments, rounds=rounds):.2f} of the release's time", flush=True)
        return
    for scenario in sorted((released_tree() / "scenarios").glob("*.toml")):
        for policy in POLICIES:
            if all(word in f"{scenario.stem} {policy} " for word in options.words):
                found = differences(scenario, policy, options.set)
                print(f"{scenario.stem} {policy}: {', '.join(found) or 'equal'}", flush=True)


if __name__ == "__main__":
    main()
