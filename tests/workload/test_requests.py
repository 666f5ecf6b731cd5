"""Classes, quantities, predictions, users and surges."""

from dataclasses import fields

import numpy as np
import pytest
from scipy import stats

from simulator.errors import InputError
from simulator.workload import scan
from tests.builders import build_requests, scenario, uniform

MANY = {"workload.arrivals": {"rate_per_s": 400, "duration_s": 100}}
CHAT = {"name": "chat", "deadline_s": 1, "deadline_per_token_s": 0.1, "acceptance": 0.5}
AGENT = {"name": "agent", "weight": 3, "input_tokens": 777}


def build(overrides):
    return build_requests(scenario(overrides))


@pytest.fixture
def traced(tmp_path):
    def call(text, overrides=None):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return build({"workload.trace.path": tmp_path / "t.csv"} | (overrides or {}))

    return call


def test_classes_share_by_weight_and_have_their_own_settings():
    requests = build(MANY | {"workload.classes": [CHAT, AGENT, {"name": "never", "weight": 0}]})
    chat = requests.group == 0
    assert np.bincount(requests.group, minlength=3) / len(requests) == pytest.approx([0.25, 0.75, 0], abs=0.009)
    np.testing.assert_allclose(requests.deadline_s[chat], 1 + 0.1 * requests.output_tokens[chat])
    assert set(requests.deadline_s[~chat]) == {np.inf}
    assert set(requests.input_tokens[~chat]) == {777}
    assert requests.notes == ()


@pytest.mark.parametrize(
    ("quantity", "law"),
    [
        (uniform(2, 5), stats.uniform(2, 3)),
        ({"dist": "exponential", "mean": 3}, stats.expon(scale=3)),
        ({"dist": "lognormal", "mean": 3, "cv": 0.75}, stats.lognorm(np.sqrt(np.log(1.5625)), scale=3 / 1.25)),
    ],
)
def test_quantities_follow_their_laws(quantity, law):
    assert law.mean() == pytest.approx(quantity.get("mean", 3.5))
    deadline_s = build(MANY | {"workload.classes.default.deadline_s": quantity}).deadline_s
    assert stats.kstest(deadline_s, law.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("quantity", "shares"),
    [(uniform(1, 3), [0, 1 / 3, 1 / 3, 1 / 3]), ({"dist": "choice", "values": [1, 3, 3, 3]}, [0, 0.25, 0, 0.75])],
)
def test_whole_quantities_include_both_ends(quantity, shares):
    tokens = build(MANY | {"workload.classes.default.input_tokens": quantity}).input_tokens
    assert np.bincount(tokens) / len(tokens) == pytest.approx(shares, abs=0.01)


@pytest.mark.parametrize(("key", "limit"), [("output_tokens", 10**7), ("acceptance", 1), ("deadline_s", 10**9)])
def test_draws_past_a_limit_are_held_to_it_and_counted(key, limit):
    requests = build(MANY | {f"workload.classes.default.{key}": {"dist": "exponential", "mean": limit / 2}})
    values = getattr(requests, key)
    assert values.max() == limit
    assert (values == limit).mean() == pytest.approx(np.exp(-2), abs=0.007)
    assert any(f"above {limit:,} for {(values == limit).sum():,} requests" in note for note in requests.notes)


def test_predictions_are_the_truth_unless_given_an_error():
    settings = MANY | {"workload.classes": [{"output_tokens": 1000, "acceptance": 0.2}]}
    exact, rough = build(settings), build(settings | {"prediction": {"output_cv": 0.5, "acceptance_cv": 0.1}})
    assert (set(exact.predicted_tokens), set(exact.predicted_acceptance)) == ({1000}, {0.2})
    assert (set(rough.output_tokens), set(rough.acceptance)) == ({1000}, {0.2})
    for predicted, mean, cv in ((rough.predicted_tokens, 1000, 0.5), (rough.predicted_acceptance, 0.2, 0.1)):
        assert predicted.mean() == pytest.approx(mean, rel=0.01)
        assert stats.variation(predicted) == pytest.approx(cv, rel=0.03)
    assert abs(np.corrcoef(rough.predicted_tokens, rough.predicted_acceptance)[0, 1]) < 0.02


def test_one_setting_moves_no_other_draw():
    usual, changed = build({}), build({"workload.classes.default.input_tokens": 5, "policy": "ad-only"})
    for name in ("arrival_s", "output_tokens", "user"):
        np.testing.assert_equal(getattr(usual, name), getattr(changed, name))
    assert usual.arrival_s[0] != build({"seed": 1}).arrival_s[0]


def test_a_traces_cells_win_over_the_class_and_empty_ones_do_not(traced):
    text = "arrival_s,input_tokens,output_tokens,deadline_s,acceptance,class\n0,5,10,7,0.9,chat\n1,6,20,,, CHAT \n"
    requests = traced(text, {"workload.classes": [AGENT, CHAT]})
    assert requests.deadline_s.tolist() == [7, 3]
    assert requests.deadline_per_token_s.tolist() == [0, 0.1]
    assert requests.acceptance.tolist() == [0.9, 0.5]
    assert requests.group.tolist() == [1, 1]
    assert requests.notes == ("The trace's own deadline_s is used for 1 requests, in place of their class's.",)


def test_a_class_that_the_scenario_lacks_is_kept_and_reported(traced):
    text = "arrival_s,input_tokens,output_tokens,class\n0,1,10,'=vid\u00e9o\n1,1,10,'=vide\u0301o\n2,1,10,\n"
    requests = traced(text, {"workload.classes": [CHAT]})
    assert (requests.class_names, requests.group.tolist()) == (("chat", "=vid\u00e9o"), [1, 1, 0])
    assert requests.deadline_s.tolist() == [np.inf, np.inf, 2]
    assert "lacks the trace's class '=vid\u00e9o'" in requests.notes[0]


def of_users(traced, *cells):
    return traced("arrival_s,input_tokens,output_tokens,user\n" + "".join(f"0,1,1,{cell}\n" for cell in cells))


# The last two names have the same CRC-32.
@pytest.mark.parametrize("cells", ["bo al bo", "007 7", "123456789012 5", "plumless buckeroo plumless"])
def test_users_keep_their_names(traced, cells):
    places, names = of_users(traced, *cells.split()).user_labels()
    assert [names[place] for place in places] == cells.split()


def test_a_users_number_does_not_depend_on_who_else_is_in_the_trace(traced):
    assert of_users(traced, 7, "3.0", 7).user.tolist() == [7, 3, 7]
    alone = [of_users(traced, cell).user[0] for cell in ("", "bo", 7, "al")]
    assert of_users(traced, "", "bo", 7, "al").user.tolist() == alone


def test_a_later_class_moves_no_earlier_one(traced):
    text = "arrival_s,input_tokens,output_tokens,class\n0,1,1,video\n"
    assert traced(text + "9,1,1,audio\n").group[0] == traced(text).group[0]


@pytest.mark.parametrize("column", ["user", "class"])
@pytest.mark.parametrize("key", ["duration_s", "max_requests"])
def test_too_many_names_in_the_window_are_refused(traced, monkeypatch, column, key):
    monkeypatch.setitem(scan.LABELS, column, 2)
    text = f"arrival_s,input_tokens,output_tokens,{column}\n2,1,1,c\n0,1,1,a\n1,1,1,b\n"
    assert len(traced(text, {f"workload.trace.{key}": 2})) == 2
    with pytest.raises(InputError, match=f'the limit of 2 names.*columns.{column} = ""'):
        traced(text, {f"workload.trace.{key}": 3})


def test_arrivals_that_a_trace_replaces_are_reported(traced):
    text = "arrival_s,input_tokens,output_tokens\n0,1,1\n"
    assert traced(text).notes == ()
    assert "workload.arrivals is not used" in traced(text, {"workload.arrivals.rate_per_s": 9}).notes[0]


@pytest.mark.parametrize(("duration_s", "count"), [(1, 2), (60, 3)])
def test_lengths_alone_take_the_scenarios_arrivals(traced, duration_s, count):
    arrivals = {"workload.arrivals": {"rate_per_s": 2, "duration_s": duration_s, "gap_cv": 0}}
    requests = traced("num_prefill_tokens,num_decode_tokens\n1,4\n2,5\n3,6\n", arrivals)
    assert requests.arrival_s.tolist() == [0, 0.5, 1][:count]
    assert requests.output_tokens.tolist() == [4, 5, 6][:count]
    assert f"{count} of its 3 rows" in requests.notes[0]


def surge(**keys):
    return {"kind": "surge", "start_s": 20, "duration_s": 10, "factor": 3} | keys


def assert_holds(surged, usual):
    """Every usual request is among the surged ones, just as it was."""
    rows = np.searchsorted(surged.arrival_s, usual.arrival_s)
    for field in fields(usual):
        if isinstance(values := getattr(usual, field.name), np.ndarray):
            np.testing.assert_equal(getattr(surged, field.name)[rows], values, field.name)
    return np.setdiff1d(np.arange(len(surged)), rows)


MIX = {"workload.classes": [CHAT, AGENT], "prediction": {"output_cv": 0.3, "acceptance_cv": 0.1}}


def test_a_surge_multiplies_the_rate_and_leaves_the_usual_requests():
    settings = MIX | {"workload.arrivals": {"rate_per_s": [[0, 0], [40, 400]], "duration_s": 40}}
    surged = build(settings | {"events": [surge(), surge(start_s=35, duration_s=None, factor=1.5)]})
    extra = assert_holds(surged, build(settings))
    counts = np.histogram(surged.arrival_s[extra], [0, 20, 25, 30, 35, 40, 99])[0]
    expected = np.array([0, 2 * 1125, 2 * 1375, 0, 0.5 * 1875, 0])
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    assert surged.group[extra].mean() == pytest.approx(0.75, abs=0.025)


def test_a_surge_of_one_class():
    settings = MIX | {"workload.classes": [CHAT, AGENT | {"weight": 0}]}
    surged = build(settings | {"events": [surge(**{"class": "Agent"})]})
    assert set(surged.input_tokens[assert_holds(surged, build(settings))]) == {777}


def test_a_surge_on_a_trace_keeps_its_shape_and_its_lengths(traced):
    times = np.r_[np.arange(0, 25, 0.1), np.arange(25, 50, 0.01)]
    rows = "".join(f"{at:.2f},{1 + int(at)},9,1\n" for at in times)
    text = "arrival_s,input_tokens,output_tokens,measured_ttft_s\n" + rows
    surged = traced(text, MIX | {"events": [surge()]})
    extra = assert_holds(surged, traced(text, MIX))
    counts = np.histogram(surged.arrival_s[extra], [20, 25, 30])[0]
    assert len(extra) == counts.sum() == 1100
    assert counts[0] == pytest.approx(100, abs=40)
    assert set(surged.input_tokens[extra]) == set(range(21, 31))
    assert np.isnan(surged.measured["ttft_s"][extra]).all()
    assert "Surges add 1,100 requests" in surged.notes[0]


def test_surges_that_cannot_be():
    assert "adds nothing" in build({"events": [surge(start_s=500)]}).notes[0]
    with pytest.raises(InputError, match=r"events\[0\].class: no class is named 'caht'. Did you mean 'chat'"):
        build(MIX | {"events": [surge(**{"class": "caht"})]})
    with pytest.raises(InputError, match=r"events\[0\]: that is about 4e\+09 requests"):
        build(MANY | {"events": [surge(factor=1e6)]})
