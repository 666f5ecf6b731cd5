"""The invariants of docs/architecture.md, on fleets that a controller changes at random."""

import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator.policies.routing import ROUTERS
from tests.builders import busy_cells, crowded, reacting, scenario
from tests.test_invariants import check_requests, check_tasks

MODELS = "llama-2-7b", "llama-3.1-8b"
POLICIES = ["fcfs-ad", "edf-sd", "live", "balance", "ad-only"]
PLACES = st.just({}) | st.just({"radio": {"model": "fading", "users": 6}})


class Erratic:
    """It always comes back to a replica of each model, so that every request can be served."""

    def __init__(self, seed):
        self.random, self.calls = random.Random(seed), 0

    def control(self, view):
        self.calls += 1
        if self.calls > 12:
            pairs = zip(view.servers, MODELS, strict=True)
            return [
                action
                for own, model in pairs
                for action in (simulator.Load(own.name, model), simulator.Scale(own.name, 1))
            ]
        name, choose = self.random.choice(view.servers).name, self.random.choice
        actions = [simulator.Scale(name, choose(range(4))), simulator.Load(name, choose(MODELS))]
        return self.random.sample([*actions, simulator.Throttle(name, choose([0.5, 1, 3]))], choose([0, 1, 2]))


@st.composite
def fleets(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    overrides = draw(crowded(POLICIES) | reacting(POLICIES)) | draw(PLACES)
    overrides["server"].pop("memory_bytes", None)  # which the larger model would not fit in
    overrides["server"] |= {"replicas": one_of(0, 1, 2), "max_replicas": 3, "boot_s": one_of(0, 0.05, 0.7)}
    for kind in overrides["workload.classes"]:
        kind |= one_of({}, {"model": MODELS[0]}, {"model": MODELS[1]}, {"model": list(MODELS)})
    servers = [{}, {"model": MODELS[1], "delay_s": one_of(0, 0.01)}]
    return overrides | {
        "network": {"routing": one_of(*ROUTERS), "servers": servers},
        "control.period_s": one_of(0.05, 0.4),
    }


@pytest.mark.slow
@settings(max_examples=20)
@given(fleets(), st.integers(0, 99))
def test_a_changing_fleet_keeps_the_invariants_and_loses_no_request(overrides, seed):
    loaded = scenario(overrides)
    result = simulator.run(loaded, controller=Erratic(seed), tokens=True)
    check_requests(loaded, result)
    check_tasks(loaded, result)
    requests, summary, series = result.requests, result.summary, result.timeseries

    allowed = {kind.name: kind.model or MODELS for kind in loaded.workload.classes}
    served = requests[requests["model"].notna()]
    assert all(model in allowed[name] for name, model in zip(served["class"], served["model"], strict=True))
    stranded = requests[requests["reason"] == "no_replica"]
    np.testing.assert_allclose(stranded["elapsed_s"].clip(upper=stranded["deadline_s"]), stranded["deadline_s"])
    assert stranded.empty or loaded.server.on_deadline == "abort"
    assert loaded.events or "outage" not in set(requests["reason"])
    assert (series["replicas"] + series["booting_replicas"] <= 6 + 1e-9).all()
    assert series["busy_share"].between(0, 1 + 1e-6).all()
    assert requests["gpu_s"].sum() <= summary["cost"]["gpu_hours"] * 3600 + 1e-6

    # 7.
    stepped = simulator.run(simulator.load(loaded, {"server.skip_passes": False}), controller=Erratic(seed))
    pd.testing.assert_frame_equal(stepped.requests, requests, check_exact=True)


@pytest.mark.slow
@settings(max_examples=6)
@given(
    crowded(POLICIES) | reacting(POLICIES),
    PLACES | busy_cells(),
    st.sampled_from([1, 1, 2]),
    st.sampled_from(list(ROUTERS)),
)
def test_a_controller_that_does_nothing_changes_nothing(overrides, place, replicas, router):
    class Watcher:
        def control(self, view):
            return [simulator.Scale(own.name, own.replicas) for own in view.servers if own.load_limit]

    loaded = scenario(overrides | place | {"server.replicas": replicas, "control.period_s": 0.05})
    plain, watched = (simulator.run(loaded, router=router, controller=own) for own in (None, Watcher))
    for table in ("requests", "timeseries", "epochs"):
        pd.testing.assert_frame_equal(getattr(plain, table), getattr(watched, table), check_exact=True)
    assert plain.summary["cost"] == watched.summary["cost"]
