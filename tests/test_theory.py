"""The continuous server against queueing theory, where it applies."""

import pytest

import simulator
from tests.builders import DRAFT, TARGET, scenario

PASS_S = 0.01
# Every pass takes PASS_S, whatever is in it, so a request alone takes PASS_S a token.
STEADY = TARGET | {"seconds_per_flop": 1e-30, "seconds_per_pass": PASS_S}


def queue(rate, output_tokens, max_sequences, count=30_000, tokens=False):
    arrivals = {"rate_per_s": rate, "duration_s": count / rate}
    workload = {"arrivals": arrivals, "classes": [{"input_tokens": 1, "output_tokens": output_tokens}]}
    server = {"model": STEADY, "max_sequences": max_sequences}
    return simulator.run(scenario({"workload": workload, "server": server}), "fcfs-ad", tokens=tokens)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output_tokens", "square_over_mean_squared"),
    [({"dist": "exponential", "mean": 100}, 2), (100, 1), ({"dist": "choice", "values": [20, 180]}, 1.64)],
    ids=["M/M/1", "M/D/1", "M/G/1"],
)
def test_one_sequence_at_a_time_waits_as_pollaczek_and_khinchine_say(output_tokens, square_over_mean_squared):
    load, service_s = 0.5, 100 * PASS_S
    waits = queue(load / service_s, output_tokens, max_sequences=1).requests["queue_s"]
    # The mean of 30,000 M/M/1 waits at this load has a standard error of 3%.
    assert waits.mean() == pytest.approx(load * service_s * square_over_mean_squared / (2 * (1 - load)), rel=0.08)
    assert (waits > 0).mean() == pytest.approx(load, abs=0.015)


@pytest.mark.slow
def test_four_sequences_at_a_time_wait_as_erlang_says():
    offered, servers = 2.4, 4
    last = offered**servers / 24 / (1 - offered / servers)
    chance = last / (1 + offered + offered**2 / 2 + offered**3 / 6 + last)
    waits = queue(offered, {"dist": "exponential", "mean": 100}, servers).requests["queue_s"]
    # One that finds a free place still waits for the pass in flight.
    assert waits.mean() == pytest.approx(chance / (servers - offered) + (1 - chance) * PASS_S / 2, rel=0.15)
    assert (waits > PASS_S).mean() == pytest.approx(chance, abs=0.025)


def test_the_batch_obeys_littles_law():
    """With room for all, the mean batch is the rate times the mean time in it: 50 a second for 0.2 s."""
    made_s = queue(50, {"dist": "choice", "values": [10, 30]}, 256, count=5000, tokens=True).tokens["made_s"]
    assert made_s.round(6).value_counts().mean() == pytest.approx(50 * 20 * PASS_S, rel=0.04)


@pytest.mark.parametrize("policy", ["fcfs-sd", "sd-only"])
@pytest.mark.parametrize(("acceptance", "depth"), [(0.3, 1), (0.7, 3), (0.9, 6)])
def test_tokens_a_round(policy, acceptance, depth):
    overrides = {"policy": policy, "server": {"model": TARGET, "draft": DRAFT, "draft_tokens": depth}}
    overrides |= {"workload.arrivals": {"rate_per_s": 0.01, "duration_s": 1000, "gap_cv": 0}}
    overrides |= {"workload.classes": [{"input_tokens": 1, "output_tokens": 2000, "acceptance": acceptance}]}
    tokens = simulator.run(scenario(overrides), tokens=True).tokens
    expected = (1 - acceptance ** (depth + 1)) / (1 - acceptance)
    assert len(tokens) / tokens["made_s"].nunique() == pytest.approx(expected, rel=0.025)
