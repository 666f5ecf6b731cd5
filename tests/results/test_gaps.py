"""The longest gap between two tokens, its limit, and the figures by class."""

import numpy as np
import pytest

import simulator
from tests.builders import replay, scenario, uniform

# Memory holds both prompts but not both answers, so the second is preempted until the first ends.
TWINS, TIGHT = [(0, 200, 300), (0, 200, 300)], {"server.kv_tokens": 700}


def longest_gaps_s(result):
    return result.tokens.groupby("id")["delivered_s"].agg(lambda times: times.diff().max())


def test_a_stall_shows_and_is_late_only_under_its_own_limit(tmp_path):
    kind = {"ttft_limit_s": 1, "tpot_limit_s": 0.05}
    loose = replay(tmp_path, TWINS, TIGHT | {"workload.classes": [kind]}, "fcfs-ad", tokens=True)
    stall_s = loose.requests["preempted_s"][1]
    assert stall_s > 2
    assert loose.summary["on_time_share"] == 1
    assert loose.summary["itl_s"]["max"] == pytest.approx(stall_s)
    assert loose.requests["longest_gap_s"].tolist() == pytest.approx(longest_gaps_s(loose).tolist())

    strict = replay(tmp_path, TWINS, TIGHT | {"workload.classes": [kind | {"itl_limit_s": 0.5}]}, "fcfs-ad")
    assert strict.requests["outcome"].tolist() == ["on_time", "late"]
    assert strict.requests.loc[1, ["missed", "miss_cause"]].tolist() == ["itl", "memory"]
    assert "longest gap" in simulator.explain(strict, 1)


def test_a_gap_is_charged_to_what_made_it(tmp_path):
    limited = {"workload.classes": [{"itl_limit_s": 0.1}]}
    prefill = replay(tmp_path, [(0, 10, 100), (0.5, 2000, 2)], limited, "fcfs-ad").requests
    assert prefill.loc[0, ["missed", "miss_cause"]].tolist() == ["itl", "compute"]

    blockage = {"kind": "blockage", "start_s": 0.5, "duration_s": 0.5, "loss_db": 100}
    for kind, outcome in (({"itl_limit_s": 0.1}, "late"), ({}, "on_time")):
        overrides = {"radio.model": "fading", "events": [blockage], "workload.classes": [kind]}
        row = replay(tmp_path, [(0, 10, 100)], overrides, "fcfs-ad").requests.loc[0]
        assert row["longest_gap_s"] == pytest.approx(0.5, abs=0.05)
        assert row["outcome"] == outcome
        assert not kind or row["miss_cause"] == "radio"


@pytest.mark.parametrize(
    "radio",
    [
        {"speed_m_per_s": 20, "handover_s": 0.15},
        {"downlink": {"power_dbm_per_hz": -65}},
        {"downlink": {"framing_bytes": 30_000}},
    ],
    ids=["handovers", "weak signal", "backlog"],
)
def test_the_radio_shows_in_the_gap_of_a_class_with_no_limit(tmp_path, radio):
    (sites := tmp_path / "sites.csv").write_text("x_m,y_m\n0,0\n150,0\n0,150\n")
    changes = {"radio": {"model": "fading", "access": "shared", **radio}, "network.topology": str(sites)}
    if "downlink" in radio:
        changes["workload.classes"] = [{"distance_m": 200}]
    rows = [(0.2 * each, 10, 150) for each in range(10)]
    result = replay(tmp_path, rows, changes, "fcfs-ad", tokens=True)
    finished = result.requests.dropna(subset="latency_s")
    seen_s = longest_gaps_s(result)[finished["id"]]
    made_s = result.tokens.groupby("id")["made_s"].diff().max()
    assert seen_s.max() > made_s + 0.04
    assert finished["longest_gap_s"].tolist() == pytest.approx(seen_s.tolist(), abs=0.02)
    assert replay(tmp_path, rows, changes, "fcfs-ad").requests.equals(result.requests)


def test_each_class_has_its_own_goodput_and_percentiles():
    classes = [
        {"name": "short", "output_tokens": uniform(1, 9), "deadline_s": 0.12},
        {"name": "unused", "weight": 0},
        {"name": "long", "output_tokens": uniform(50, 90)},
    ]
    overrides = {"workload.classes": classes, "workload.arrivals": {"rate_per_s": 10, "duration_s": 5}}
    result = simulator.run(scenario(overrides), "fcfs-sd")
    summary, rows = result.summary, result.requests
    for name in ("short", "long"):
        figures, own = summary["by_class"][name], rows[rows["class"] == name]
        good, finished = own[own["outcome"] == "on_time"], own.dropna(subset="latency_s")
        assert figures["goodput_per_s"] == pytest.approx(len(good) / rows["arrival_s"].max())
        assert figures["goodput_tokens_per_s"] == pytest.approx(good["output_tokens"].sum() / rows["arrival_s"].max())
        assert figures["ttft_s"]["p90"] == pytest.approx(np.percentile(finished["ttft_s"], 90))
        assert figures["itl_s"]["p50"] == pytest.approx(finished["longest_gap_s"].median())
    assert summary["by_class"]["unused"]["latency_s"]["mean"] is None
