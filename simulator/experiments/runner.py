"""Gets each run's output: from an earlier study in the same folder, or else by doing the run."""

import json
import os
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from simulator.errors import InputError
from simulator.experiments.run_spec import RunOutput, RunSpec, execute
from simulator.results.folder import RUN_CACHE, naming
from simulator.scenario.files import sha256

Progress = Callable[[int, int], None]

MAX_JOBS = 512
_KEPT = "metrics", "assumed", "warnings", "notes", "window_s", "series", "episodes", "imported"


def check_count(option: str, count: Any, limit: int, least: int = 1) -> int:
    if not isinstance(count, Integral) or not least <= int(count) <= limit:
        raise InputError(f"{option} should be a whole number from {least} to {limit:,}, not {count!r}")
    return int(count)


class RunCache:
    """Finished runs on disk, by their spec's key. Each is written whole as it ends, so a kill loses none."""

    def __init__(self, out: Path) -> None:
        self._folder = out / RUN_CACHE
        self._hash = cache(sha256)

    def archive(self, key: str) -> Path:
        return self._folder / f"{key}.zip"

    def read(self, key: str, with_archive: bool) -> RunOutput | None:
        if with_archive and not zipfile.is_zipfile(self.archive(key)):
            return None
        try:
            record = json.loads((self._folder / f"{key}.json").read_bytes())
            current = all(self._hash(Path(path)) == digest for path, digest in record["imported"].items())
            return RunOutput(**{name: record[name] for name in _KEPT}) if current else None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    def write(self, key: str, output: RunOutput) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if output.archive:
            self._put(self.archive(key), output.archive)
        else:  # it may be of an earlier version of the user's modules
            self.archive(key).unlink(missing_ok=True)
        record = {name: getattr(output, name) for name in _KEPT}
        self._put(self._folder / f"{key}.json", json.dumps(record).encode())

    def _put(self, path: Path, content: bytes) -> None:
        part = path.with_suffix(f".{os.getpid()}.part")
        with naming(path):
            part.write_bytes(content)
        part.replace(path)


class Runner:
    """Does one list of runs after another on the same workers, and no run twice."""

    def __init__(self, jobs: int | None, scheduler: str | None, out: Path | None, progress: Progress | None) -> None:
        self._count = None if jobs is None else check_count("--jobs", jobs, MAX_JOBS)
        self._scheduler = scheduler
        self._backend: Any = None
        self._progress = progress or (lambda done, total: None)
        self._cache = None if out is None else RunCache(out)
        self._outputs: dict[str, RunOutput] = {}
        self.reused = self._total = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._backend:
            self._backend.close()

    def run(self, specs: Sequence[RunSpec], check: Callable[[RunOutput], None] = lambda _: None) -> list[RunOutput]:
        """The outputs, in the specs' order. `check` sees each new one, and may stop the rest by raising."""
        keys = [spec.key() for spec in specs]
        wanted = {key: spec for key, spec in zip(keys, specs, strict=True) if key not in self._outputs}
        self._total += len(wanted)
        for key, spec in list(wanted.items()):
            if self._cache and (output := self._cache.read(key, spec.keep)):
                self._outputs[key] = _lean(output)
                self.reused += 1
                del wanted[key]
        self._progress(len(self._outputs), self._total)
        for key, output in self._execute(wanted) if wanted else ():
            if self._cache and not output.error:
                self._cache.write(key, output)
            self._outputs[key] = _lean(output)
            self._progress(len(self._outputs), self._total)
            check(output)
        return [self._outputs[key] for key in keys]

    def _execute(self, specs: Mapping[str, RunSpec]) -> Iterator[tuple[str, RunOutput]]:
        # A user's code never runs here, where it could end the study or leave state behind.
        ours = all(spec.plugins.built_in for spec in specs.values())
        if self._count == 1 and ours and not (self._scheduler or self._backend):
            return ((key, execute(spec)) for key, spec in specs.items())
        self._backend = self._backend or self._start()
        outputs: Iterator[tuple[str, RunOutput]] = self._backend.run(specs)
        return outputs

    def _start(self) -> Any:
        from loky import cpu_count

        from simulator.experiments.cluster import Cluster
        from simulator.experiments.workers import Workers

        return Cluster(self._scheduler) if self._scheduler else Workers(self._count or min(cpu_count(), MAX_JOBS))


def _lean(output: RunOutput) -> RunOutput:
    """What is worth holding of each of many thousand outputs."""
    metrics = {sys.intern(name): value for name, value in output.metrics.items()}
    return replace(output, metrics=metrics, series=np.array(output.series, dtype=np.int32), archive=None)
