"""One run of a study: all that decides it, and what comes back."""

import hashlib
import io
import json
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from simulator import simulation
from simulator.bundled import bundled
from simulator.errors import InputError
from simulator.experiments.packing import PackedPlugins, own_modules
from simulator.plugins import CodeRecord
from simulator.report.output import save
from simulator.results.result import Result
from simulator.scenario.files import path_slots, sha256
from simulator.scenario.loading import as_data
from simulator.scenario.schema import Scenario
from simulator.validation import validate
from simulator.version import VERSION

MOST_WINDOWS = 120  # kept of a run's time series
_PACKAGE = Path(__file__).parent.parent


@cache
def package_digest() -> str:
    """Stands for the simulator as it is now. The version alone would miss an edit to a checkout."""
    files = [*sorted(_PACKAGE.rglob("*.py")), *sorted((_PACKAGE / "hardware").rglob("*.toml"))]
    files += [*bundled("topologies").values(), *bundled("traces").values()]
    content = b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files)
    return f"{VERSION} ({hashlib.sha256(content).hexdigest()[:12]})"


@dataclass(frozen=True)
class RunSpec:
    scenario: Scenario
    seed: int
    label: str  # the policy's name in the results
    plugins: PackedPlugins
    hashes: dict[str, str]  # of the scenario's files, by path
    keep: bool = False  # send back the run's result files too
    speed: float = 1  # at which a DataFrame of requests is played
    package: str = field(default_factory=package_digest)
    # On a machine that was sent copies: where each file is, and the folder of the modules.
    moved: dict[str, str] = field(default_factory=dict)
    module_folder: str | None = None

    @property
    def files(self) -> dict[str, str]:
        """The hashes of all that it reads, by path."""
        return self.hashes | self.plugins.hashes

    def key(self) -> str:
        """Equal for two specs only if they give the same results, while the modules that the run imports stay."""
        versions, code = (self.package, np.__version__, sys.version_info[:2]), (self.plugins.names, self.plugins.digest)
        speed = self.speed if "requests" in self.plugins.record else 1
        parts = as_data(self.scenario), self.seed, self.label, code, speed, sorted(self.files.items()), versions
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class RunOutput:
    metrics: dict[str, float | None] = field(default_factory=dict)
    assumed: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    clock: dict[str, Any] | None = None  # of a trace with dates
    window_s: float = 0
    series: Any = ((), ())  # the arrivals and the misses in each window
    episodes: dict[str, list[Any]] = field(default_factory=dict)  # the columns of episodes.csv
    imported: dict[str, str] = field(default_factory=dict)  # the hashes of the user's modules that it used, by path
    error: str | None = None  # one line
    too_small: bool = False  # it was not run, and that is no failure: the model does not fit
    traceback: str | None = None  # None if the fault is in the input, or the process died
    archive: bytes | None = None  # the result files, zipped

    @classmethod
    def unfit(cls, why: str) -> "RunOutput":
        return cls(error=f"too small: {why}", too_small=True)


def metrics_of(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """Every figure in a summary by its dotted name, in the summary's order."""
    for name, value in summary.items():
        if not prefix and name in ("version", "assumed"):
            continue
        if isinstance(value, dict):
            yield from metrics_of(value, f"{prefix}{name}.")
        elif value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
            yield f"{prefix}{name}", value
    for side, quarters in () if prefix else summary["by_size"].items():  # their bounds differ by seed
        for end, quarter in zip(("shortest", "longest"), quarters[:1] + quarters[-1:], strict=False):
            yield f"by_size.{side}.{end}.on_time_share", quarter["on_time_share"]


def execute(spec: RunSpec) -> RunOutput:
    """Does a run. Whatever goes wrong is in the output."""
    try:
        with redirect_stdout(sys.stderr), _importing(spec) as imported:  # what a policy prints must not spoil --json
            result = _run(spec)
        _check_files(spec, imported)
        summary = json.loads(_as_sent(json.dumps(result.summary), spec))
        summary["assumed"]["policy"], summary["plugins"] = spec.label, spec.plugins.record  # as the user named them
        archive = _archive(spec, replace(result, summary=summary)) if spec.keep else None
        words = {name: summary[name] for name in ("assumed", "warnings", "notes")}
        return RunOutput(dict(metrics_of(summary)), **words, **_over_time(result), imported=imported, archive=archive)
    except InputError as error:
        return RunOutput(error=_as_sent(" ".join(str(error).splitlines()), spec))
    except (Exception, SystemExit) as error:
        line = " ".join(f"{type(error).__name__}: {error}".splitlines())
        return RunOutput(error=_as_sent(line, spec), traceback=_as_sent(traceback.format_exc(), spec))


@contextmanager
def _importing(spec: RunSpec) -> Iterator[dict[str, str]]:
    """Notes the user's modules that are imported within it, and forgets them, so that none keeps state."""
    imported: dict[str, str] = {}
    before, path = set(sys.modules), list(sys.path)
    sys.path[:0] = filter(None, [spec.module_folder])
    try:
        yield imported
    finally:
        sys.path[:] = path
        if not spec.plugins.built_in:
            found = own_modules(spec.plugins.packages)
            tops = {name.partition(".")[0] for name in found.keys() - before}
            imported |= {_as_sent(found[name], spec): sha256(Path(found[name])) for name in found.keys() - before}
            for name in [name for name in sys.modules.keys() - before if name.partition(".")[0] in tops]:
                del sys.modules[name]


def _run(spec: RunSpec) -> Result:
    if spec.package != package_digest():
        raise InputError(
            f"the study has balance-sim {spec.package} and its worker has {package_digest()}. "
            "Install the same on both, and restart whichever began before the change."
        )
    scenario = spec.scenario.model_copy(update={"seed": spec.seed})
    if spec.moved:
        for _, table, name in path_slots(data := as_data(scenario)):
            table[name] = spec.moved.get(table[name], table[name])
        scenario = validate(Scenario, data, "scenario").coming_from(scenario.origin)
    plugins = spec.plugins.unpack(spec.moved)
    if "requests" in plugins and spec.speed != 1:
        plugins["requests"]["arrival_s"] = plugins["requests"]["arrival_s"].astype(float) / spec.speed
    return simulation.run(scenario, **plugins)


def _check_files(spec: RunSpec, imported: dict[str, str]) -> None:
    now = imported | {path: sha256(Path(spec.moved.get(path, path))) for path in spec.files}
    for path, digest in (*spec.files.items(), *spec.plugins.modules.values()):
        if now.get(path, digest) != digest:
            raise InputError(f"{path} changed while the study ran. Run the study again.")


def _over_time(result: Result) -> dict[str, Any]:
    series, episodes = result.tables["timeseries"], result.tables["episodes"]
    merged = ceil(len(series) / MOST_WINDOWS)
    counts = [series["arrivals"], series["arrivals"] - series["on_time"]]
    columns = {name: values.tolist() for name, values in episodes.columns.items()}
    for name, labels in episodes.labels.items():
        columns[name] = [labels[code] if code >= 0 else None for code in columns[name]]
    return {
        "clock": result.clock and {"start": result.clock.start.isoformat(), "speed": result.clock.speed},
        "window_s": result.summary["window_s"] * merged,
        "series": np.add.reduceat(counts, np.arange(0, len(series), merged), axis=1).tolist(),
        "episodes": columns if len(episodes) else dict.fromkeys(columns, ()),
    }


def _as_sent(text: str, spec: RunSpec) -> str:
    """`text` with the files' paths as the user knows them."""
    for path, copied in spec.moved.items():
        text = text.replace(copied, path)
    return text


def with_code(scenario: Scenario, record: CodeRecord) -> Scenario:
    """To be saved, so that it cannot be run again without that code."""
    policy = next(iter(record.get("policy", ())), scenario.policy)
    return scenario.model_copy(update={"policy": policy, "plugins": record or None})


def _archive(spec: RunSpec, result: Result) -> bytes:
    result = replace(result, scenario=with_code(result.scenario, spec.plugins.record))
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, True, 1) as files:
        save(result, folder, report=False)
        for path in sorted(Path(folder).glob("[!.]*")):
            if path.name == "scenario.toml":
                files.writestr(path.name, _as_sent(path.read_text(encoding="utf-8"), spec))
            else:
                files.write(path, path.name)
    return packed.getvalue()
