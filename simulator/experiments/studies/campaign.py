"""The one study behind every command. A command only chooses which cases to run next, and on which seeds."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from simulator.experiments.run_spec import RunOutput, RunSpec, with_code
from simulator.experiments.runner import Progress, RunCache, Runner
from simulator.experiments.studies.grid import Case, Grid
from simulator.experiments.studies.record import Replication, failed_runs, runs_frame
from simulator.report.output import RUN_FILES
from simulator.report.study.sections import study_document
from simulator.report.study.stored import PLOT_FILES, STUDY_FILES, draw_study
from simulator.report.terminal import as_text
from simulator.results.csvfile import write_csv
from simulator.results.folder import MANIFEST, check_folder, check_inputs, check_kind, kept_runs, locked, writing
from simulator.scenario.loading import as_toml
from simulator.scenario.schema import Scenario

Folder = str | os.PathLike[str] | None


class Findings:
    """What every study returns. `print` it for the findings.

    `summary` is what `--json` prints, and `runs` is runs.csv. `reused` counts the runs that were found in the output
    folder, and not run again.
    """

    summary: dict[str, Any]
    _tables: dict[str, str]  # the attribute behind each CSV file, besides runs.csv

    def __init__(self, runs: Sequence[Replication], reused: int) -> None:
        self._runs, self.reused = runs, reused

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._saved['assumed']['policy']}: {len(self._runs):,} runs>"

    def __str__(self) -> str:
        return as_text(study_document(self._saved))

    @cached_property
    def runs(self) -> pd.DataFrame:
        return runs_frame(self._runs)

    @property
    def _saved(self) -> dict[str, Any]:
        """What study.json holds, and the findings are drawn from."""
        return self.summary


class Campaign:
    """Runs cases on the same workers, and none twice. `runs` has all that it has done."""

    def __init__(self, grid: Grid, runner: Runner, out: Path | None, keep: bool) -> None:
        self.grid, self.runner, self._out, self._keep = grid, runner, out, keep
        self.runs: list[Replication] = []

    def run(
        self, cases: Sequence[Case], seeds: Sequence[int] = (), check: Callable[[RunOutput], None] = lambda _: None
    ) -> list[list[Replication]]:
        """For each case, a run on each of `seeds`, which are by default the grid's."""
        seeds = seeds or self.grid.seeds
        planned = [
            (case, RunSpec(case.scenario, seed, case.label, case.plugins, case.hashes, self._keep, case.speed))
            for case in cases
            for seed in seeds
        ]
        outputs = iter(self.runner.run([spec for case, spec in planned if not case.too_small], check))
        runs = [
            Replication(case.settings, spec, RunOutput.unfit(case.too_small) if case.too_small else next(outputs))
            for case, spec in planned
        ]
        self.runs += runs
        return [runs[start : start + len(seeds)] for start in range(0, len(runs), len(seeds))]

    def save(self, findings: Findings, report: bool) -> None:
        if self._out is None:
            return
        with writing(self._out, replacing=(*STUDY_FILES, *PLOT_FILES)) as stage:
            scenario = with_code(self.grid.scenario, self.grid.code)
            (stage / "scenario.toml").write_text(as_toml(scenario), encoding="utf-8")
            (stage / "study.json").write_text(json.dumps(findings._saved) + "\n", encoding="utf-8")
            for name, attribute in ({"runs": "runs"} | findings._tables).items():
                write_csv(getattr(findings, attribute), stage / f"{name}.csv")
            failures = (f"{run}\n{run.output.traceback or run.output.error}\n\n" for run in failed_runs(self.runs))
            if text := "".join(dict.fromkeys(failures)):
                (stage / "failures.txt").write_text(text, encoding="utf-8")
            if report:
                draw_study(findings._saved, stage, stage)
        self._unpack_kept(self._out, findings._runs if self._keep else ())

    def _unpack_kept(self, out: Path, runs: Sequence[Replication]) -> None:
        """Also clears away those of an earlier study."""
        kept = {out / "runs" / str(row): run.spec for row, run in enumerate(runs) if not run.output.error}
        for folder, spec in kept.items():
            with writing(folder, RUN_FILES) as stage, zipfile.ZipFile(RunCache(out).archive(spec.key())) as files:
                files.extractall(stage)
        for folder in set(kept_runs(out)) - kept.keys():
            with writing(folder, RUN_FILES):
                pass
            (folder / MANIFEST).unlink()
            with suppress(OSError):  # files of the user's own stay, and their folder with them
                folder.rmdir()
                folder.parent.rmdir()


@contextmanager
def campaign(
    kind: str, grid: Grid, jobs: int | None, scheduler: str | None, out: Folder, progress: Progress | None,
    keep: bool = False,
) -> Iterator[Campaign]:  # fmt: skip
    """Holds the workers and the output folder, and first checks that nothing there would be lost."""
    folder = None if out is None else Path(out)
    with locked(folder), Runner(jobs, scheduler, folder, progress) as runner:
        if folder:
            check_kind(folder, kind)
            check_inputs(folder, {path for case in grid.cases for path in case.hashes})
            check_inputs(folder, [] if isinstance(grid.source, Scenario) else [grid.source])
            check_folder(folder, STUDY_FILES)
            for row in range(len(grid.cases) * len(grid.seeds) * keep):
                check_folder(folder / "runs" / str(row), RUN_FILES)
        yield Campaign(grid, runner, folder, keep)
