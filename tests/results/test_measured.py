"""A run against the times in its trace."""

import numpy as np
import pytest

import simulator
from simulator.report.run.measured import plot_measured
from simulator.report.run.plots import plot_drawers

HEADER = "arrival_s,input_tokens,output_tokens,measured_ttft_s,measured_latency_s"


@pytest.fixture
def overload(tmp_path):
    """A trace whose measured times are those of a first-come, first-served L4 that cannot keep up."""
    path, keys = tmp_path / "trace.csv", {"workload.trace.path": tmp_path / "trace.csv", "server.gpu": "l4"}
    path.write_text("\n".join([HEADER, *(f"{number / 10},3000,20,," for number in range(20))]))
    served = {"radio.model": "none", "server.on_deadline": "finish"}
    real = simulator.run(simulator.load("gateway", keys | served), "fcfs-ad")
    columns = real.requests[["arrival_s", "input_tokens", "output_tokens", "ttft_s", "latency_s"]]
    columns.to_csv(path, header=HEADER.split(","), index=False)
    return keys


def test_an_error_from_survivors_is_warned_of_and_the_way_out_works(overload):
    dropping = simulator.run(simulator.load("gateway", overload), "fcfs-ad")
    lost = int(dropping.requests["latency_s"].isna().sum())
    assert lost > 5
    assert f"{lost} of the trace's measured requests did not finish" in dropping.summary["warnings"][-1]
    assert "balance-sim run measured --trace" in dropping.summary["warnings"][-1]
    assert plot_measured(dropping).data["simulated_latency_s"].isna().sum() == lost

    served = simulator.run(simulator.load("measured", overload))
    assert not served.summary["warnings"]
    for error in served.summary["measured_error"].values():
        assert (error["requests"], error["error_of_mean"]) == (20, pytest.approx(0, abs=1e-6))


def test_times_measured_at_another_pace_are_not_compared(overload):
    summary = simulator.run(simulator.load("measured", overload | {"workload.trace.speed": 0.5})).summary
    assert summary["measured_error"] is None


def test_a_saved_result_keeps_the_measured_times_for_its_report(overload, tmp_path):
    simulator.save(result := simulator.run(simulator.load("measured", overload)), tmp_path / "out", report=False)
    drawn = plot_drawers(simulator.open_result(tmp_path / "out"))["measured"]()
    assert drawn.data["measured_ttft_s"].tolist() == pytest.approx(result.requests["ttft_s"].tolist())


def test_the_plot_shows_each_measured_request_and_needs_one(tmp_path):
    (path := tmp_path / "trace.csv").write_text(f"{HEADER}\n0,9,9,,2\n1,9,9,,\n2,9,9,,3")
    result = simulator.run(simulator.load("measured", {"workload.trace.path": path}))
    data = plot_measured(result).data
    assert list(data) == ["id", "arrival_s", "measured_latency_s", "simulated_latency_s"]
    assert data["measured_latency_s"].tolist() == [2, 3]
    assert np.array_equal(data["simulated_latency_s"], result.requests["latency_s"][[0, 2]])
    with pytest.raises(simulator.InputError, match="no measured times"):
        plot_measured(simulator.run(simulator.load("measured", {"workload.arrivals.duration_s": 2})))
