"""A trace with dates is reported and plotted by its own clock."""

from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import simulator
from simulator.report.run.sections import describe
from simulator.report.times import clock_ticks, time_span
from simulator.results.wall_clock import WallClock
from tests.builders import scenario

START = datetime.fromisoformat("2025-03-01T13:58:00+01:00")


def replayed(folder, **trace):
    """One request every 5 s for four minutes. Those from 14:00:00 to 14:00:30 miss."""
    rows = [
        f"{(START + timedelta(seconds=s)).isoformat()},5,2,{0.001 if 120 <= s <= 150 else 9}" for s in range(0, 240, 5)
    ]
    Path(folder, "log.csv").write_text("\n".join(["arrival_s,input_tokens,output_tokens,deadline_s", *rows]))
    return scenario({"workload": {"trace": {"path": str(folder / "log.csv"), **trace}}, "policy": "fcfs-ad"})


@pytest.mark.parametrize("trace", [{}, {"start": "13:59", "speed": 2}])
def test_episodes_stories_tables_and_plots_go_by_the_clock(tmp_path, trace):
    simulator.save(simulator.run(replayed(tmp_path, **trace)), tmp_path / "run", report=False)
    result = simulator.open_result(tmp_path / "run")
    assert "7 misses, from 14:00:00 to 14:00:30 on 2025-03-01 (UTC+01:00)" in describe(result)
    first = int(result.requests["miss_cause"].first_valid_index())
    assert "arrived at 14:00:00.000 on 2025-03-01" in " ".join(simulator.explain(result, first).split())
    assert pd.Timestamp(result.episodes["end_time"][0]) == START + timedelta(seconds=150)
    assert pd.Timestamp(result.timeseries.query("miss_share > 0")["time"].iloc[0]) == START + timedelta(seconds=120)
    axes = simulator.plot_misses(result).axes[-1]
    ticks = {label.get_text(): place for label, place in zip(axes.get_xticklabels(), axes.get_xticks(), strict=True)}
    assert ticks["14:00"] == result.episodes["onset_s"][0]


def test_a_study_is_plotted_by_it_too_and_a_trace_stretched_to_a_rate_is_not(tmp_path):
    axes = simulator.compare(replayed(tmp_path), ["fcfs-ad"], seeds=1, jobs=1).plot_misses().axes[-1]
    assert "14:00" in [label.get_text() for label in axes.get_xticklabels()]
    assert "14:00" not in describe(simulator.run(replayed(tmp_path, rate_per_s=1)))


def test_times_past_midnight_have_their_dates():
    clock = WallClock(datetime(2025, 3, 1, 23, 10))
    assert time_span(0, 3600, clock) == "from 2025-03-01 23:10:00 to 2025-03-02 00:10:00"
    assert clock_ticks(clock, 0, 3600, 25)[0] == {1200: "23:30\n03-01", 3000: "00:00\n03-02"}
