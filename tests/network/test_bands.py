"""A policy's say over the radio: band shares, weights, and admission before the upload."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator
from simulator import Batch, Decision, Plan
from simulator.errors import InputError, PluginError
from simulator.network.bands import weighted_shares
from tests.builders import scenario, toy_server

DELAY_S = 0.008


class Steady:
    """A megabyte a second up, and ten kilobytes down."""

    def rate_bits_per_s(self, view):
        return np.full(len(view.times_s), 8e6 if view.direction == "uplink" else 8e4)


def run(policy, sizes, tokens=1, keys=None, **plugins):
    """Requests with uploads of those sizes, all sent at once in one cell. A pass takes 10 ms."""
    band = {"time_share": 1, "bytes_per_token": 0}
    radio = {"model": "fading", "access": "shared", "scheduler": "policy", "uplink": band, "downlink": band}
    loaded = scenario({"server": toy_server(), "radio": radio} | (keys or {}))
    rows = {"arrival_s": 0.0, "input_tokens": 1, "output_tokens": tokens, "attachment_bytes": sizes}
    requests = pd.DataFrame(rows | {"user": range(len(sizes))})
    return simulator.run(loaded, policy, requests=requests, channel=Steady(), **plugins)


class Shares:
    def __init__(self, shares):
        self.shares = shares

    def plan(self, problem):
        batch = Batch("ad", range(len(problem.users)), band_shares=self.shares)
        if isinstance(self.shares, list) and len(self.shares) == 3 and all(isinstance(x, float) for x in self.shares):
            self.finish_s, self.users = problem.now_s + problem.finish_s(batch), problem.users
        return Plan([batch])


@pytest.mark.parametrize("shares", [[0.5, 0.3, 0.2], [0.1, 0.2, 0.3], [1 / 6, 2 / 6, 3 / 6]])
def test_uploads_equal_the_closed_form_for_a_plans_shares(shares):
    sizes, policy = np.array([1e5, 2e5, 3e5]), Shares(shares)
    requests = run(policy, sizes).requests
    upload_s = sizes / 1e6 / shares

    assert [user.upload_bytes for user in policy.users] == sizes.tolist()
    assert [user.uplink_bits_per_s for user in policy.users] == pytest.approx([8e6] * 3)
    assert requests["uplink_s"].tolist() == pytest.approx(2 * DELAY_S + upload_s)  # it announces itself first
    assert requests["latency_s"].tolist() == pytest.approx([policy.finish_s + DELAY_S] * 3)
    assert policy.finish_s == pytest.approx(0.05 + DELAY_S + upload_s.max() + 0.01)


def test_feasible_judges_uploads_by_their_shares():
    machine = simulator.scenario.machine.build_machine(scenario({"server": toy_server()}).server)
    users = [simulator.User(1, 1, 1.0, 1.0, upload_bytes=size, uplink_bits_per_s=8e6) for size in (1e5, 7e5)]
    problem = simulator.Problem(machine, users)
    verdicts = [
        problem.feasible(Batch("ad", [0, 1], band_shares=each)) for each in ([0.2, 0.8], [0.5, 0.5], [0.5, 0.8])
    ]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(
    ("shares", "rule"),
    [
        ([0.5, 0.4, 0.2], "sum to 1 at most, not 1.1"),
        ([0.5, 0.5], "one number for each of its batch's 3 users"),
        (0.3, "one number for each"),
        ([0.5, -0.1, 0.2], "from 0 to 1"),
        ([0.5, float("nan"), 0.2], "from 0 to 1"),
        ([0.5, "0.1", 0.2], "from 0 to 1"),
        ([0.5, 0.0, 0.2], "user 1 has bytes to upload"),
    ],
)
def test_shares_that_break_a_rule_stop_the_run(shares, rule):
    with pytest.raises(PluginError, match=rule):
        run(Shares(shares), [1e5] * 3)


def test_another_scheduler_leaves_shares_unheeded_and_says_so():
    policy = Shares([0.1, 0.1, 0.1])
    result = run(policy, [1e5] * 3, keys={"radio.scheduler": "equal"})
    assert result.requests["uplink_s"].tolist() == pytest.approx([2 * DELAY_S + 0.3] * 3)
    assert policy.finish_s == pytest.approx(0.05 + DELAY_S + 0.3 + 0.01)
    assert any("did not follow" in note for note in result.summary["notes"])


class Weights:
    """Admits those that it has a weight for, and turns the rest away."""

    def __init__(self, weights):
        self.weights, self.left = weights, []

    def decide(self, view):
        self.left += [(view.now_s, job.id, job.upload_bytes) for job in view.running]
        given = {job.id: self.weights[job.id] for job in view.waiting if job.id < len(self.weights)}
        others = [job.id for job in view.waiting if job.id not in given]
        return Decision(admit=list(given), reject=others, band_weights=given, review_s=0.05)


BEFORE = {"server.admission": "before-upload"}


def test_uploads_share_the_cell_by_weight_and_one_that_is_turned_away_sends_nothing():
    policy = Weights([3, 1])
    requests = run(policy, [3e5, 3e5, 1e9], keys=BEFORE).requests
    # Two grants of 100 bytes share the downlink. Then the first has three quarters of the cell until it is done.
    start_s = 0.05 + DELAY_S + 0.02 + DELAY_S
    assert requests["latency_s"][:2].tolist() == pytest.approx(
        start_s + np.array([0.4, 0.6]) + 0.01 + DELAY_S, abs=1e-3
    )
    assert (requests["outcome"][2], requests["elapsed_s"][2]) == ("rejected", 0.05)
    shown = {number: left for now_s, number, left in policy.left if now_s == pytest.approx(0.3)}
    assert shown == pytest.approx({0: 3e5 - 75e4 * (0.3 - start_s), 1: 3e5 - 25e4 * (0.3 - start_s)}, abs=100)


@pytest.mark.parametrize("policy", ["fcfs-ad", "edf-sd"])
def test_admission_before_the_upload_costs_a_round_trip(policy):
    network = {"network.servers": [{"delay_s": 0.03}]}
    after, before = (run(policy, [1e5], keys=network | keys).requests["latency_s"][0] for keys in ({}, BEFORE))
    assert before - after == pytest.approx(2 * (DELAY_S + 0.03) + 100 / 1e6 + 100 / 1e4, abs=1e-5)


def test_streams_share_a_full_downlink_by_weight():
    """Each needs the whole cell for 100 tokens a second, and has 4 s of the cell's time to send."""
    keys = {"radio.downlink.framing_bytes": 200}
    weighted, equal = (run(Weights(each), [0, 0], 200, keys).requests["latency_s"] for each in ([3, 1], [1, 1]))
    assert equal.tolist() == pytest.approx([8, 8], abs=0.15)
    assert weighted.tolist() == pytest.approx([4 / 0.75, 8], abs=0.15)


@pytest.mark.parametrize(
    ("weights", "rule"),
    [({0: -1}, "finite number"), ({0: np.inf}, "finite number"), ({7: 1}, "request 7"), ([1], "mapping")],
)
def test_weights_that_break_a_rule_stop_the_run(weights, rule):
    class Wrong:
        def decide(self, view):
            return Decision(band_weights=weights)

    with pytest.raises(PluginError, match=rule):
        run(Wrong(), [1e5])


def test_all_servers_admit_alike():
    with pytest.raises(InputError, match=r"servers\[0\]\.admission"):
        run("fcfs-ad", [1e5], keys={"network.servers": [{"admission": "before-upload"}]})


@given(st.lists(st.tuples(st.floats(1e-3, 1), st.floats(1e-2, 1e2)), min_size=1, max_size=8))
def test_a_streams_share_and_what_the_others_take_fill_the_cell(streams):
    duties, weights = np.array(streams).T
    for own, share in enumerate(weighted_shares(duties, weights)):
        others = np.delete(np.minimum(duties, share * weights / weights[own]), own)
        assert share + others.sum() == pytest.approx(1)


def test_a_scheduler_is_shown_each_request_and_never_a_transfer_that_has_ended():
    class EndTogether:
        def shares(self, view):
            assert (view.left_bytes > 0).all()
            assert view.id.tolist() == view.user.tolist()
            assert set(view.class_name) == {"default"}
            return view.left_bytes / view.left_bytes.sum()

    requests = run("fcfs-ad", [1e4, 2e4, 3e4, 4e4], cell_scheduler=EndTogether()).requests
    assert requests["uplink_s"].tolist() == pytest.approx([DELAY_S + 0.1] * 4)


def test_a_transfer_that_is_starved_to_its_timeout_fails_in_cells_that_interfere():
    """Cells report their load 20 ms before each period ends. It is found starved then, and served just after."""

    class Late:
        def shares(self, view):
            return np.full(len(view.id), (view.time_s % 0.1 > 0.085) / len(view.id))

    keys = {
        "radio": {"model": "fading", "access": "shared", "timeout_s": 0.06, "interference": "load", "users": 40},
        "network": {"topology": "hexagonal", "rings": 1},
        "workload.arrivals": {"rate_per_s": 100, "duration_s": 0.6},
        "workload.classes": [{"attachment_bytes": 2e4, "output_tokens": 1}],
    }
    requests = simulator.run(scenario(keys), "fcfs-ad", cell_scheduler=Late()).requests
    assert (requests["reason"] == "dead_link").sum() > 5


def test_an_announcement_is_not_starved_by_a_heavy_upload():
    band = {"time_share": 1, "bytes_per_token": 0}
    radio = {"model": "fading", "access": "shared", "scheduler": "policy", "uplink": band, "downlink": band}
    rows = {"arrival_s": [0, 0.5], "input_tokens": 1, "output_tokens": 1, "attachment_bytes": [2e6, 0], "user": [0, 1]}
    loaded = scenario({"server": toy_server(), "radio": radio} | BEFORE)
    requests = simulator.run(loaded, Weights([1e9, 1]), requests=pd.DataFrame(rows), channel=Steady()).requests
    assert requests["received_s"][1] == pytest.approx(DELAY_S + 2 * 100 / 1e6)  # on half of the cell
