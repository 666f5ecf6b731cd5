"""What a study costs beyond its runs."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, command

_RATES = ",".join(str(rate) for rate in range(2, 52, 2))
_DEADLINES = ",".join(str(tenths / 10) for tenths in range(1, 21))


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        # Runs so small that the study's own work shows.
        line = (
            "sweep", "edge-cell", "--set=radio.model=none", "--set=workload.arrivals.duration_s=0.5",
            f"--vary=workload.arrivals.rate_per_s={_RATES}", f"--vary=workload.classes.0.deadline_s={_DEADLINES}",
            "--policies=fcfs-ad,fcfs-sd", "--seeds=1", "--jobs=1", "--out", scratch,
        )  # fmt: skip
        first, again = command(*line), command(*line)
        yield Figure("a sweep of 1,000 tiny runs, with its report", first.units, "units", 18)
        yield Figure("its memory", first.megabytes, "MB")
        yield Figure("its report", Path(scratch, "report.html").stat().st_size / 1e6, "MB", 3)
        yield Figure("the same again, with every run reused", again.units, "units")
