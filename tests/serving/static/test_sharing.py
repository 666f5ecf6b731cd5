"""Two batches on a partitioned GPU, against the rule stepped through plainly; and plans, against what then happens."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator
from simulator import Batch, Plan
from simulator.hardware.sharing import ARITHMETIC_POWER, READING_POWER
from tests.builders import replay, scenario
from tests.network.rig import steady
from tests.serving.static.rig import TARGET, Client, Rig, Scripted

COLUMNS = ["arrival_s", "input_tokens", "output_tokens", "deadline_s", "attachment_bytes", "user"]


def ends_s(prompts, outputs, shares):
    """When two batches of one end. The toy GPU can read just its weights in the time of a pass."""
    cost, bytes_per_s = TARGET.cost, TARGET.weight_bytes / TARGET.cost.fixed_s

    def passes(prompt, output, share):
        for made in range(output):
            context = prompt + made if made else 0
            arithmetic_s = cost.token_s + cost.pair_s * context if made else cost.prefill_s(prompt)
            other_s = cost.fixed_s + cost.context_s * context
            seconds = arithmetic_s / share**ARITHMETIC_POWER + other_s / (1 - (1 - share) ** READING_POWER)
            yield [seconds, min((TARGET.weight_bytes + context) / bytes_per_s, arithmetic_s + other_s) / seconds]

    lanes, now, ends = [list(passes(*each)) for each in zip(prompts, outputs, shares, strict=True)], 0, [0, 0]
    while running := [lane for lane in lanes if lane]:
        step_s = min(lane[0][0] for lane in running)
        now += step_s * max(1, sum(lane[0][1] for lane in running))
        for place, lane in enumerate(lanes):
            if lane:
                ends[place], lane[0][0] = now, lane[0][0] - step_s
                del lane[: lane[0][0] < 1e-15]
    return ends


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 300)] * 2), st.tuples(*[st.integers(1, 30)] * 2), st.sampled_from([0.1, 0.5, 0.8]))
def test_two_batches_stretch_each_other_as_the_rule_says(prompts, outputs, share):
    shares = share, round(1 - share, 12)
    pair = Scripted(lambda _: Plan([Batch("ad", [user], shares[user]) for user in (0, 1)]), lone_share=0)
    clients = [Client(0, *shape) for shape in zip(prompts, outputs, strict=True)]
    rig = Rig(clients, pair, sharing="partitioned")
    assert [client.ended_s for client in clients] == pytest.approx(ends_s(prompts, outputs, shares), abs=1e-9)
    [problem], [plan] = rig.problems, rig.plans
    for client, batch, other in zip(clients, plan.batches, plan.batches[::-1], strict=True):
        assert client.ended_s - 1e-9 <= problem.finish_s(batch, other) <= problem.finish_s(batch)


@pytest.mark.parametrize("gpu", ["rtx-4090", "h100-80gb", "l4"])
def test_two_batches_never_read_more_than_the_card_can(tmp_path, gpu):
    class Halves:
        def plan(self, problem):
            self.machine = problem.machine
            return Plan([Batch("ad", [user], 0.5) for user in (0, 1)])

    server = {"gpu": gpu, "engine": "vllm", "sharing": "partitioned", "draft": "none"}
    decode_s = replay(tmp_path, [(0, 1, 101)] * 2, {"server": server}, policy := Halves()).requests["decode_s"][0]
    bytes_per_s = 2 * 100 * policy.machine.target.weight_bytes / decode_s
    assert 0.7 < bytes_per_s / policy.machine.bandwidth_bytes_per_s < 1


class Greedy:
    """Anything that `feasible` accepts, in the order that a seed gives."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def plan(self, problem):
        share = self.rng.choice([0.2, 0.5, 0.8])
        batches = [Batch(self.rng.choice(["ad", "sd"]), [], part) for part in (share, 1 - share)]
        batches = batches[: 1 if problem.running else 2]
        for user in self.rng.permutation(len(problem.users)):
            (users := batches[self.rng.integers(len(batches))].users).append(user)
            if not problem.feasible(*batches):
                users.pop()
        return Plan(batches)


ROWS = st.tuples(
    st.floats(0, 2), st.integers(1, 600), st.integers(1, 60), st.floats(0.3, 4), st.sampled_from([0, 3e4, 2e5])
)
MIXED = str(Path(__file__).parents[2] / "hardware" / "models" / "mixed.toml")


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.lists(ROWS, min_size=4, max_size=16),
    st.sampled_from(["balance", "balance-plus", "two-ad", "exact", "equal-both", 1, 2, 3]),
    st.sampled_from(["partitioned", "partitioned", "ideal", "time-slice"]),
    st.sampled_from(["shared", "dedicated"]),
    st.sampled_from([{}, {"gpu": "h100-80gb"}, {"model": MIXED, "draft": "mtp", "slowdown": 5}]),
)
def test_with_right_predictions_every_admitted_request_is_on_time(
    tmp_path_factory, rows, policy, sharing, access, server
):
    server = server | {"engine": "vllm", "sharing": sharing, "deadline_margin": 1e-6, "on_deadline": "finish"}
    radio = steady(tmp_path_factory.mktemp("radio"), 8e6) | {"radio.access": access, "radio.access_delay_s": 0.008}
    radio["radio.downlink.bytes_per_token"] = 200
    loaded = scenario({"server": server, "workload.classes": [{"acceptance": 1}]} | radio)
    requests = pd.DataFrame([(*row, user) for user, row in enumerate(sorted(rows))], columns=COLUMNS)
    result = simulator.run(loaded, Greedy(policy) if isinstance(policy, int) else policy, requests=requests).requests
    assert set(result["outcome"][(result["uplink_s"] > 0.0081) | result["batch"].notna()]) <= {"on_time"}


@pytest.mark.parametrize("policy", ["balance", "balance-plus", "ad-only"])
def test_a_batch_takes_as_many_uploads_as_its_cell_can_carry(tmp_path, policy):
    """Each takes a tenth of a second, and the passes about as long, so five or six of twelve fit in 0.75 s."""
    loaded = scenario(steady(tmp_path, 8e6) | {"radio.access": "shared"})
    requests = pd.DataFrame([(0, 5, 5, 0.75, 1e5, user) for user in range(12)], columns=COLUMNS)
    assert simulator.run(loaded, policy, requests=requests).summary["outcomes"]["on_time"] in (5, 6)
