"""`advise`, on queues whose constraint was planted."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simulator
from simulator.cli.common import load_scenario
from simulator.experiments.run_spec import RunOutput
from simulator.experiments.studies.advise import _losers, _verdict
from simulator.experiments.studies.record import Replication
from simulator.experiments.studies.remedies import Prospect, Screening, ranked
from simulator.report.levers import Diagnosis, Lever, find_levers
from simulator.report.study.advice import finding
from simulator.results.causes import CAUSES
from simulator.scenario.loading import as_toml
from tests.builders import scenario
from tests.experiments.lab import queue, small, working


def advise(case, **options):
    return simulator.advise(case, **{"seeds": 3, "jobs": 1} | options)


def test_the_flags_of_a_planted_remedy_give_its_gain_on_seeds_that_did_not_choose_it(cli):
    chat = {"name": "it's", "input_tokens": 100, "output_tokens": 20, "deadline_s": 0.6}
    Path("kv.toml").write_text(as_toml(small({"server.kv_tokens": 150, "workload.classes": [chat]})))
    line = "advise", "kv.toml", "--seeds", 3, "--jobs", 1, "--out", "out", "--no-report"
    advice = json.loads(cli(*line, "--json").out)
    first = advice["remedies"][0]
    assert (list(first["set"]), first["needs_hardware"]) == (["server.kv_tokens"], False)
    assert set(advice["seeds"]).isdisjoint(advice["choosing_seeds"])

    def shares(*flags):
        scenarios = (load_scenario("kv.toml", None, flags[1::2], seed) for seed in advice["seeds"])
        return [simulator.run(each).summary["on_time_share"] for each in scenarios]

    after, before = shares(*shlex.split(first["flags"])), shares()
    low, high = stats.ttest_rel(after, before).confidence_interval()
    assert first["gain"] == pytest.approx({"mean": (low + high) / 2, "low": low, "high": min(high, 1)})

    again = cli(*line)
    assert f"Reused {advice['runs']} of {advice['runs']} runs" in again.err
    assert first["flags"] in again.out
    assert pd.read_csv("out/remedies.csv")["flags"][0] == f"'{first['flags']}"  # text, to a spreadsheet


@pytest.mark.parametrize(("deadline_s", "words"), [(100, "There is nothing to fix."), (0.001, "No remedy helps.")])
def test_it_recommends_nothing_where_nothing_is_wrong_or_nothing_helps(deadline_s, words):
    advice = advise(small({"workload.classes.default.deadline_s": deadline_s}))
    assert (advice.remedies, words in str(advice)) == ([], True)


def test_where_nothing_is_random_the_gain_is_exact():
    # Each takes 0.1 s and has 0.07. Twice the speed is enough, so four times is not asked for.
    arrivals = {"rate_per_s": 2, "duration_s": 5, "gap_cv": 0}
    advice = advise(queue({"workload.arrivals": arrivals, "workload.classes.default.deadline_s": 0.07}))
    [remedy] = advice.remedies
    assert (remedy["set"], remedy["needs_hardware"]) == ({"server.slowdown": 0.5}, True)
    assert remedy["gain"] == {"mean": 1, "low": 1, "high": 1}
    assert "No free change helps." in " ".join(str(advice).split())


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"workload.classes.default.deadline_s": None}, {}, "no request has a deadline"),
        ({"analysis.warmup_s": 100}, {}, "no request to judge"),
        ({}, {"seeds": 1}, "from 2"),
        ({}, {"least_gain": 5}, "such as 0.01"),
    ],
)
def test_a_question_with_no_answer_is_refused(changes, options, words):
    with pytest.raises(simulator.InputError, match=words):
        advise(small(changes), **options)


@pytest.mark.parametrize("policy", ["balance", "fcfs-sd", None])
def test_every_lever_is_a_valid_change_and_none_touches_a_limit_or_the_load(policy):
    kind = {"deadline_s": 1, "tpot_limit_s": 1, "timeout_s": 1, "retries": 1, "cancels": False, "turns": 2}
    case = scenario({
        "workload.classes": [kind | {"name": "v1.2"}],
        "server": {"kv_tokens": 999, "max_sequences": 4, "decision_delay_s": 0.1, "on_deadline": "finish"},
        "radio": {"access": "shared", "downlink": {"time_share": 0.7}},
        "radio.uplink": {"time_share": 0.2, "max_power_dbm": 23, "p0_dbm": -80},
        "network.servers": [{"name": "a", "kv_tokens": 500}, {"name": "b"}],
    })  # fmt: skip
    levers = find_levers(
        case,
        policy,
        False,
        Diagnosis(dict.fromkeys([*CAUSES, "signal", "crowding"], 0.11), 0.5, 0.5, policy == "balance", 2),
    )
    assert len(levers) >= 16
    assert {"server.kv_tokens": 1998, "network.servers.0.kv_tokens": 1998} in [lever.options[0] for lever in levers]
    for change in (option for lever in levers for option in lever.options):
        changed = simulator.load(case, change)
        assert changed != case or "policy" in change
        assert (changed.events, changed.analysis, changed.prediction) == (case.events, case.analysis, case.prediction)
        patient = {"classes": {0: {"retries", "cancels"}}}
        assert changed.workload.model_dump(exclude=patient) == case.workload.model_dump(exclude=patient)


def runs(*shares, **others):
    def metrics(seed, share):
        return {"tasks.on_time_share": share, "outcomes.on_time": share} | {
            key: own[seed] for key, own in others.items()
        }

    spec = type("Spec", (), {"seed": 0})
    return [Replication({}, spec, RunOutput(metrics(seed, share))) for seed, share in enumerate(shares)]


class Formula:
    """Stands for the runs: the share on time is a function of the change."""

    def __init__(self, share):
        self.share, self.tried = share, []

    def possible(self, change):
        return "bad" not in change

    def run(self, changes, seeds, stage):
        self.tried += changes
        return [self.share(change) for change in changes]


def test_the_mildest_option_that_does_as_well_as_the_strongest_is_chosen_and_a_useless_ladder_is_tried_once():
    trials = Formula(lambda change: runs(min(0.2 * change.get("a", 1), 0.9)))
    levers = [Lever(key, (), [{key: size} for size in (2, 4, 16, 64)]) for key in ("bad", "b", "a")]
    chosen = Screening(trials, runs(0.2), 0.01).best_options(levers)
    assert [(each.change, each.screened) for each in chosen] == [({"a": 16}, pytest.approx(0.7)), ({"b": 64}, 0)]
    assert [change for change in trials.tried if "b" in change and change["b"] < 64] == []


def test_a_change_that_only_cuts_sessions_short_gains_nothing():
    trials = Formula(lambda change: runs(0.6, **{"outcomes.on_time": [0.2]}))
    [chosen] = Screening(trials, runs(0.2), 0.01).best_options([Lever("", (), [{"retries": 0}])])
    assert chosen.screened == 0


def test_a_combination_takes_only_parts_that_add_and_must_beat_each_of_them():
    trials = Formula(lambda change: runs(0.2 + 0.3 * ("a" in change or "b" in change) + 0.1 * ("c" in change)))
    screening = Screening(trials, runs(0.2), 0.01)
    together = screening.combination(screening.best_options([Lever(key, (), [{key: 1}]) for key in "abc"]))
    assert together.change == {"a": 1, "c": 1}
    base, part = runs(0.2, 0.3, 0.25), Prospect([], {}, 0.3, runs=runs(0.5, 0.6, 0.55))
    assert _verdict(Prospect([], {}, 0.4, [part], runs(0.6, 0.71, 0.65)), base, 0.01) == ""
    assert _verdict(Prospect([], {}, 0.4, [part], runs(0.6, 0.55, 0.6)), base, 0.01) == "no better than a part"


def test_hardware_crowds_out_no_free_cure_and_a_new_scheduler_must_beat_its_levers_ready_option():
    def prospect(name, change, gain, cures=(), hardware=False):
        return Prospect([Lever(name, cures, [change], hardware)], change, gain)

    buys = [prospect(key, {key: 2}, 0.8, hardware=True) for key in "abc"]
    cap, patience = (prospect(key, {key: 0}, 0.4, ("retries",)) for key in ("cap", "patience"))
    screening = Screening(Formula(None), runs(0.1), 0.01)
    assert screening.shortlist([*buys, cap, patience], "retries") == [*buys[:2], cap, patience]

    plain = prospect("Another policy", {"policy": "fcfs-ad"}, 0.3)
    level, better = (prospect("Another policy", {"policy": "live"}, gain) for gain in (0.305, 0.32))
    assert screening.shortlist([level, plain], "compute") == [plain]
    assert screening.shortlist([better, plain], "compute") == [better, plain]


def test_the_leading_causes_remedy_passes_only_those_whose_intervals_overlap_its_own():
    def remedy(name, low, high, leading=False):
        gain = {"mean": (low + high) / 2, "low": low, "high": high}
        return {"name": name, "gain": gain, "needs_hardware": False, "for_leading_cause": leading}

    given = [remedy("d", 0, 0.1), remedy("b", 0.3, 0.5, True), remedy("c", 0.45, 0.55), remedy("a", 0.6, 0.7)]
    assert [each["name"] for each in ranked(given)] == list("abcd")
    given[1]["needs_hardware"] = True
    assert [each["name"] for each in ranked(given)] == list("acbd")


def test_only_a_clear_loss_makes_a_loser():
    def classes(voice, text):
        return runs(0, 0, 0, **{"by_class.voice.on_time_share": voice, "by_class.text.on_time_share": text})

    [loser] = _losers(classes([0.5, 0.61, 0.7], [0.1, 0.9, 0.2]), classes([0.6, 0.7, 0.8], [0.5, 0.5, 0.5]))
    assert loser["who"] == "class voice"


def test_remedies_are_judged_by_the_tasks_that_are_answered_in_time_and_not_by_attempts(monkeypatch):
    levers = [Lever("More seats", (), [{"server.max_sequences": 2}])]
    monkeypatch.setattr("simulator.experiments.studies.advise.find_levers", lambda *_: levers)
    users = {"output_tokens": 1, "deadline_s": 0.25, "timeout_s": 0.25, "cancels": False, "retries": 1}
    storm = queue({"workload": {"arrivals": {"rate_per_s": 30, "duration_s": 2, "gap_cv": 0.3}, "classes": [users]}})
    advice = simulator.advise(storm, seeds=3, jobs=1)

    def share(change):
        results = (simulator.run(simulator.load(storm, change | {"seed": seed})) for seed in advice.summary["seeds"])
        tasks = ((each.requests["outcome"] == "on_time").groupby(each.requests["session"]).any() for each in results)
        return np.mean([each.mean() for each in tasks])

    assert advice.summary["retries"]
    assert advice.summary["on_time_share"]["mean"] == pytest.approx(share({}))
    assert advice.remedies[0]["on_time_share"] == pytest.approx(share(advice.remedies[0]["set"]))
    patient = simulator.load(storm, {"workload.classes.0.retries": 9})
    assert "retries make up for the rest" in finding(simulator.advise(patient, seeds=2, jobs=1).summary)


def test_more_servers_are_more_of_those_that_are_there():
    listed = [{"name": "edge", "gpu": "l40s"}, {"name": "cloud", "gpu": "h100-80gb", "cloud": True}]
    case = simulator.load("edge-cell", {"network.servers": listed, "workload.arrivals.duration_s": 0.1})
    levers = find_levers(case, "balance", False, Diagnosis({"compute": 1}, 0, 0, True, 2))
    options = {lever.name: lever.options[0] for lever in levers}
    assert "More servers" not in options
    result = simulator.run(simulator.load(case, options["More replicas"]), "fcfs-ad")
    assert [server["gpu"] for server in result.summary["servers"].values()] == ["l40s", "h100-80gb"]
    assert result.scenario.server.replicas == 2
    assert "network.servers.1.gpu" not in options["More compute"]  # which would be a slower card


def test_it_tries_more_replicas_prices_them_and_keeps_a_new_scheduler_apart():
    # A replica carries ten a second. Of 15, dropping the hopeless saves two thirds, and a second replica all.
    case = simulator.load(working(15, 0.3, duration_s=4), {"server.price_per_hour": 2})
    advice = advise(case)
    [more] = [remedy for remedy in advice.remedies if remedy["name"] == "More replicas"]
    assert (more["set"], more["on_time_share"], more["cost_per_hour"]) == ({"server.replicas": 2}, 1, 4)
    later = [remedy for remedy in advice.remedies if remedy["needs_scheduler"]]
    assert later
    ready, _, rest = str(advice).partition("would have to be written")
    assert all(f"{remedy['flags']}\n" in rest and f"{remedy['flags']}\n" not in ready for remedy in later)

    priced = advise(case, prices={"l4": 0.5}).remedies
    [fleet] = [
        remedy for remedy in priced if remedy["name"].startswith("The cheapest fleet") and "+" not in remedy["name"]
    ]
    assert (fleet["set"]["server.gpu"], fleet["cards"], fleet["cost_per_hour"]) == ("l4", 2, 1)
