"""Memory: the draft's weights, and requests that outrun their predictions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.policies.registry import STATIC
from tests.serving.static.rig import DRAFT, Client, Rig


def test_sd_reserves_for_the_worst_case():
    rig = Rig([Client(0, 100, 20), Client(0, 60, 50)], "sd-only", draft_tokens=3)
    assert rig.epochs["memory_bytes"].tolist() == [1500 + 1.25 * ((100 + 20 + 4) + (100 + 50 + 4)), 1500]


def test_the_draft_is_unloaded_when_its_memory_is_needed_and_takes_time_to_load():
    small, large = Client(0, acceptance=0), Client(1, input_tokens=800)
    hurried = Client(2, output_tokens=200, deadline_s=1.5, acceptance=1)
    rig = Rig([small, large, hurried], memory_bytes=2000, draft_load_s=0.3)
    assert rig.epochs["memory_bytes"].tolist() == [1620, 1500, 1820, 1000, 1500 + 1.25 * 304, 1500]
    assert [problem.draft_load_s for problem in rig.problems] == [0, 0, 0.3]
    assert (hurried.service.drafted, hurried.started_s) == (True, pytest.approx(2.3))


def test_the_draft_stays_while_an_sd_batch_runs():
    drafted, large = Client(0, output_tokens=200, acceptance=1), Client(0.1, input_tokens=550)
    Rig([drafted, large], memory_bytes=2000, sharing="ideal")
    assert drafted.service.drafted
    assert large.started_s >= drafted.ended_s


def test_a_request_longer_than_the_drafts_window_uses_ad():
    clients = [Client(0, 100), Client(0, 300)]
    Rig(clients, "sd-only", draft=replace(DRAFT, context_tokens=200))
    assert [(client.outcome, client.service.drafted) for client in clients] == [
        ("delivered", True),
        ("delivered", False),
    ]


def test_a_request_that_outgrows_the_drafts_window_goes_on_under_ad():
    client = Client(0, 100, 300, predicted_tokens=20, acceptance=1)
    rig = Rig([client], "sd-only", draft=replace(DRAFT, context_tokens=200))
    assert [plan.batches[0].mode for plan in rig.plans] == ["sd", "ad"]
    assert rig.problems[1].users[0].input_tokens == 196
    assert len(client.tokens_s) == 300


def test_a_request_that_outruns_its_prediction_gets_more_memory_at_no_cost_in_time():
    guessed, known = Client(output_tokens=100, predicted_tokens=10), Client(output_tokens=100)
    memory_bytes = Rig([guessed], "ad-only").epochs["memory_bytes"]
    Rig([known], "ad-only")
    assert guessed.tokens_s.tolist() == known.tokens_s.tolist()
    assert (memory_bytes - 1100).tolist() == [10, 28, 51, 79, 114, -100]  # a quarter more each time, and 16


def test_it_is_evicted_where_there_is_no_more_and_recomputed_later():
    guessed, known = Client(output_tokens=100, predicted_tokens=10), Client(output_tokens=100)
    rig = Rig([guessed, known], "ad-only", memory_bytes=1320)
    [again] = rig.problems[1].users
    assert (again.input_tokens, again.output_tokens) == (110, 18)
    assert (guessed.outcome, len(guessed.tokens_s)) == ("delivered", 100)
    assert guessed.tokens_s[9] < 0.2 < known.ended_s < guessed.tokens_s[10]
    assert guessed.stage_s("preempted") == pytest.approx(guessed.tokens_s[10] - guessed.tokens_s[9])


@pytest.mark.parametrize("policy", ["balance", "sd-only"])
def test_the_policy_learns_nothing_of_a_true_length(policy):
    """Two worlds differ only in one request's length, and so in its deadline. They look alike until it shows."""

    def seen(length):
        secret = Client(0, 100, length, 1 + 0.05 * length, 0.9, predicted_tokens=30, per_token_s=0.05)
        others = [Client(0.05 * place, output_tokens=3, deadline_s=1) for place in range(1, 9)]
        rig = Rig([secret, *others], policy, sharing="ideal", draft=replace(DRAFT, context_tokens=400))
        views = [(problem.now_s, problem.users, problem.running) for problem in rig.problems]
        return secret, views

    (short, one), (_, other) = seen(150), seen(900)
    early = [view for view in one if view[0] < short.tokens_s[-1] - 0.02]
    assert sum(running is not None for _, _, running in early) > 3
    assert early == other[: len(early)]


requests = st.tuples(
    st.integers(0, 20).map(lambda twentieths: twentieths / 20), st.integers(1, 200), st.integers(1, 150),
    st.sampled_from([np.inf, 1, 4]), st.sampled_from([0, 0.7, 1]), st.integers(1, 150),
)  # fmt: skip


@given(
    st.lists(requests, min_size=3, max_size=8),
    st.sampled_from(sorted(STATIC)),
    st.sampled_from([1900, 2300]),
    st.sampled_from(["ideal", "time-slice"]),
)
@settings(max_examples=30)
def test_wrong_predictions_in_tight_memory(shapes, policy, memory_bytes, sharing):
    """The rig checks memory and shares after every event."""
    runs = []
    for skip in (True, False):
        clients = [Client(*shape) for shape in shapes]
        rig = Rig(
            clients, policy, memory_bytes=memory_bytes, sharing=sharing, skip_passes=skip, epoch_s=0.1, max_batch_s=9
        )
        runs.append([(client.tokens_s.tolist(), client.request.spent, client.outcome) for client in clients])
        assert rig.epochs["memory_bytes"][-1:].tolist() in ([], [1000], [1500])
    assert runs[0] == runs[1]
    for client in clients:
        assert (len(client.tokens_s) == client.output_tokens) == (client.outcome == "delivered")
        assert (np.diff(client.tokens_s) >= 0).all()
