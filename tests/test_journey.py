"""Requests on their whole way: what they send, and the invariants through handovers and outages."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator.policies.routing import ROUTERS
from simulator.request import STAGES
from simulator.scenario.machine import build_machine
from tests.builders import crowded, replay, scenario, uniform
from tests.network.rig import steady, topology

COLUMNS = "arrival_s,input_tokens,output_tokens,attachment_bytes"


@pytest.mark.parametrize(
    ("policy", "uplink_s", "downlink_s"), [("ad-only", 0.016 + 0.54, 0.008 + 0.018), ("fcfs-ad", 0.548, 0.008 + 0.0104)]
)
def test_attachments_and_framing_take_their_time(tmp_path, policy, uplink_s, downlink_s):
    """At 10,000 bytes a second. A static server is told first, and sends one frame; a stream has one a token."""
    radio = steady(tmp_path, 80_000) | {"radio.downlink.framing_bytes": 100}
    row = replay(tmp_path, [(0, 100, 20, 5000)], radio, policy, COLUMNS).requests.iloc[0]
    assert [row["uplink_s"], row["downlink_s"]] == pytest.approx([uplink_s, downlink_s], abs=1e-6)


def test_a_slow_downlink_paces_the_tokens_and_not_the_gpu(tmp_path):
    radio = steady(tmp_path, 8000) | {"radio.downlink.framing_bytes": 96}
    slow, free = (replay(tmp_path, [(0, 1, 30)], each, "fcfs-ad").requests.iloc[0] for each in (radio, {}))
    assert slow["tpot_s"] == pytest.approx(0.1)
    assert slow["decode_s"] == free["decode_s"]


@pytest.mark.parametrize(("access", "uplink_s"), [("dedicated", 1.008), ("shared", 3.008)])
def test_uploads_divide_a_shared_cell(tmp_path, access, uplink_s):
    radio = steady(tmp_path, 80_000) | {"radio.access": access}
    requests = replay(tmp_path, [(0, 1, 1, 9996)] * 3, radio, "fcfs-ad", COLUMNS).requests
    assert requests["uplink_s"].tolist() == pytest.approx([uplink_s] * 3)


def test_streams_that_overload_a_cell_divide_it(tmp_path):
    """Ten streams of 50 tokens need 5 s of the cell in all, and are made in one."""
    radio = steady(tmp_path, 80_000) | {"radio.access": "shared", "radio.downlink.framing_bytes": 96}
    latency_s = replay(tmp_path, [(0, 1, 50)] * 10, radio, "fcfs-ad").requests["latency_s"]
    assert latency_s.between(4.9, 5.2).all()


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    cells = [(name, "cell", 80 * index) for index, name in enumerate("abc")]
    nodes = [*cells, ("west", "server", -100), ("east", "server", 300)]
    links = [("west", "a", 2), ("a", "b", 5, 2e6), ("b", "c", 30), ("c", "east", 1, 2e7), ("west", "east", 80)]
    return topology(tmp_path_factory.mktemp("street"), nodes, links)


def events(kind, **keys):
    times = {"start_s": st.sampled_from([0, 0.05, 0.31, 1, 2.5])}
    optional = {"duration_s": st.sampled_from([0.001, 0.2, 1.5])}
    keys = {key: st.sampled_from(values) for key, values in keys.items()}
    return st.fixed_dictionaries({"kind": st.just(kind)} | times | keys, optional=optional)


EVENTS = st.one_of(
    events("outage", server=["west", "east"]),
    events("outage", link=[["west", "a"], ["a", "b"], ["b", "c"], ["east", "c"]]),
    events("throttle", factor=[0.5, 4]),
    events("blockage", loss_db=[35, 300], share=[0.5, 1]),
    events("surge", factor=[1.5]),
)
RADIOS = st.fixed_dictionaries(
    {
        "model": st.just("fading"),
        "access": st.sampled_from(["shared", "shared", "dedicated"]),
        "speed_m_per_s": st.sampled_from([40, 150]),
        "radius_m": st.just(60),
        "users": st.just(5),
        "handover_wait_s": st.just(0),
        "timeout_s": st.sampled_from([0.04, 2]),
        "max_transfers": st.sampled_from([64, 2]),
        "downlink": st.fixed_dictionaries({"framing_bytes": st.sampled_from([0, 3000])}),
    }
)


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 4)
@given(
    crowded(["balance", "two-ad", "fcfs-sd", "edf-ad", "live"]),
    RADIOS,
    st.lists(EVENTS, min_size=1, max_size=4),
    st.sampled_from(list(ROUTERS)),
    st.sampled_from([0, 60_000]),
)
def test_invariants_hold_through_handovers_and_outages(street, overrides, radio, incidents, routing, attachment_bytes):
    overrides["workload.classes"][0]["attachment_bytes"] = uniform(0, attachment_bytes + 1)
    network = {"topology": street, "routing": routing}
    loaded = scenario(overrides | {"radio": radio, "events": incidents, "network": network})
    result = simulator.run(loaded, tokens=True)
    requests, tokens = result.requests, result.tokens

    assert requests["outcome"].notna().all()
    assert sum(result.summary["outcomes"].values()) == len(requests)
    stages = requests[[f"{stage}_s" for stage in STAGES]]
    assert (stages >= 0).all(axis=None)
    np.testing.assert_allclose(stages.sum(axis=1), requests["elapsed_s"], atol=1e-8)

    finished = requests[requests["outcome"].isin(["on_time", "late"])]
    seen = tokens.dropna().groupby("id")["delivered_s"]
    assert seen.size().loc[finished["id"]].tolist() == finished["output_tokens"].tolist()
    np.testing.assert_allclose(
        seen.last().loc[finished["id"]], finished["arrival_s"] + finished["latency_s"], atol=1e-8
    )
    assert not (tokens["delivered_s"] < tokens["made_s"]).any()
    assert not (seen.diff() < 0).any()

    made_on = requests["server"].to_numpy()[tokens["id"]]
    for event in loaded.events:
        if event.kind == "outage" and event.server:
            assert not tokens["made_s"][made_on == event.server].between(event.start_s + 1e-9, event.end_s).any()
    for server, epochs in result.epochs.groupby("server", observed=True):
        assert epochs["memory_bytes"].max() <= result.summary["servers"][server]["memory_bytes"] + 1
        assert (epochs["ad_share"] + epochs["sd_share"]).max() <= 1 + 1e-9
        assert epochs["memory_bytes"].iloc[-1] in weights_bytes(loaded)

    # Neither skipping passes nor keeping tokens changes anything.
    stepped = simulator.run(simulator.load(loaded, {"server.skip_passes": False}))
    pd.testing.assert_frame_equal(requests, stepped.requests, check_exact=True)


def weights_bytes(loaded):
    machine = build_machine(loaded.server)
    return int(machine.weight_bytes(False)), int(machine.weight_bytes(True))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["balance", "fcfs-ad"])
def test_long_uploads_outlive_their_handovers(street, policy):
    radio = {"model": "fading", "access": "shared", "speed_m_per_s": 30, "radius_m": 60}
    workload = {"arrivals": {"rate_per_s": 0.1, "duration_s": 100}, "classes": [{"attachment_bytes": 3e6}]}
    loaded = scenario({"radio": radio, "workload": workload, "network.topology": street})
    requests = simulator.run(loaded, policy).requests
    assert set(requests["outcome"]) == {"on_time"}
    assert requests["handovers"].mean() > 2
