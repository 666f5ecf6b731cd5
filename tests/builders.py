"""Small scenarios for tests, and Hypothesis strategies that draw them."""

import csv
from pathlib import Path

from hypothesis import strategies as st

import simulator
from simulator.hardware.engines import ENGINES
from simulator.scenario.schema import Scenario
from simulator.workload.requests import complete, given_columns

# The paper's two models, with assumed coefficients.
TARGET = {
    "layers": 32, "hidden": 4096, "heads": 32, "head_size": 128, "ffn": 11008, "bytes_per_value": 2,
    "seconds_per_flop": 1.35e-14, "seconds_per_pass": 0.0163,
}  # fmt: skip
DRAFT = TARGET | {"layers": 22, "hidden": 2048, "head_size": 64, "ffn": 5632, "seconds_per_pass": 0.004}
QUICK_DEVICE = {"decode_tokens_per_s": 1000, "prefill_tokens_per_s": 1e6}


def scenario(overrides):
    """What theory can work out: no radio, no engine, known lengths and batches that take turns. Then `overrides`."""
    plain = {"server": {"engine": "bare", "sharing": "time-slice"}, "prediction": {"source": "truth"}}
    tables = {name: keys | overrides.get(name, {}) for name, keys in plain.items()}
    others = {key: value for key, value in overrides.items() if key not in plain}
    return simulator.load(Scenario(), {"radio.model": "none"} | tables | others)


def replay(folder, rows, overrides, policy=None, columns="arrival_s,input_tokens,output_tokens,deadline_s", **options):
    """Runs a trace of `rows`, which may leave off their last columns."""
    path = folder / "trace.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns.split(",")[: len(rows[0])], *rows])
    return simulator.run(scenario({"workload.trace.path": path} | overrides), policy, **options)


def build_requests(loaded):
    return complete(loaded, *given_columns(loaded))


def uniform(low, high):
    return {"dist": "uniform", "low": low, "high": high}


@st.composite
def crowded(draw, policies):
    """Overrides for a few dozen requests on a server that may be short of memory, budget or time."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    def request_class(name):
        deadline = one_of({}, {"deadline_s": uniform(0.05, 3)}, {"deadline_s": 0.5, "deadline_per_token_s": 0.02})
        limits = one_of({}, {}, {"ttft_limit_s": 0.5, "tpot_limit_s": 0.04}, {"itl_limit_s": 0.06})
        device = one_of({}, {"device": "orin-nano-135m"}, {"device": QUICK_DEVICE})
        keys = deadline | limits | device | one_of({}, {}, {"acceptance_by_position": [0.4, 0.9]})
        return keys | {
            "name": name,
            "input_tokens": uniform(1, one_of(20, 300, 2500)),
            "output_tokens": uniform(1, one_of(3, 60, 150)),
            "acceptance": one_of(0, 1, uniform(0, 1), uniform(0.6, 0.9)),
        }

    rate = one_of(3, 15, 100)
    return {
        "policy": one_of(*policies),
        "seed": draw(st.integers(0, 10**6)),
        "policy_options": {"drop_hopeless": one_of(False, True)},
        "workload.arrivals": {"rate_per_s": rate, "duration_s": 30 / rate, "gap_cv": one_of(0, 1, 3)},
        "workload.classes": [request_class("a"), request_class("b")],
        "prediction": one_of(
            {}, {"source": "history"}, {"acceptance_cv": 0.3}, {"output_cv": 0.6, "acceptance_cv": 0.3}
        ),
        "server": {
            "model": "llama-2-7b",
            "draft_tokens": one_of(1, 2, 5),
            "draft_load_s": one_of(0, 0.2),
            "epoch_s": one_of(0.05, 0.01, 0.5),
            "decision_delay_s": one_of(0, 0, 0.03),
            "max_candidates": one_of(64, 3),
            "sharing": one_of("partitioned", "ideal", "time-slice"),
            "on_deadline": one_of("abort", "finish"),
            "max_batch_tokens": one_of(2048, 64, 7),
            "max_sequences": one_of(256, 4),
            "admission": one_of("after-upload", "after-upload", "before-upload"),
        }
        # The weights take 13.48 GB and the draft's 2.2; a token of KV takes half a megabyte.
        | one_of({}, {"kv_tokens": 400}, {"kv_tokens": 1000}, {"memory_bytes": 15_900_000_000}),
    }


@st.composite
def on_any_server(draw, scenarios):
    """One of `scenarios`, perhaps with an engine, two cards, another kind of model and another kind of draft."""
    overrides, models = draw(scenarios), Path(__file__).parent / "hardware" / "models"
    pairs = (
        ("mixed", "mtp"),
        ("mixed", "windowed"),
        ("windowed", "ngram"),
        ("recurrent", "ngram"),
        ("windowed", "mixed"),
        ("recurrent", "block"),
    )
    server = {"engine": draw(st.sampled_from(list(ENGINES)))}
    if pair := draw(st.none() | st.sampled_from(pairs)):
        model, draft = (name if name in ("mtp", "ngram") else str(models / f"{name}.toml") for name in pair)
        server |= {"model": model, "draft": draft, "gpus": draw(st.sampled_from([1, 2]))}
    return overrides | {"server": overrides["server"] | server}


@st.composite
def busy_cells(draw):
    """Overrides for narrow shared cells, with users who are handed over, any link budget, and things that go wrong."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    def event(kind, **keys):
        return {"kind": kind, "start_s": one_of(0.1, 0.7, 3), "duration_s": one_of(0.05, 1)} | keys

    events = [event("blockage", share=0.5), event("throttle"), event("outage")]
    events.append(event("outage", link=["site-1", "edge"]))
    capped = {"max_power_dbm": 0, "p0_dbm": -90, "time_share": 0.3, "request_period_s": 0.02}
    return {
        "radio": {
            "model": "fading",
            "access": "shared",
            "users": 12,
            "radius_m": 150,
            "speed_m_per_s": one_of(1.4, 60, 250),
            "handover_wait_s": 0,
            "timeout_s": one_of(10, 0.3),
            "interference": one_of("load", "constant"),
            "sectors": one_of(1, 3),
            "scheduler": one_of("equal", "proportional-fair", "deadline", "policy"),
            "uplink": {"bandwidth_hz": 4e5, "bytes_per_token": one_of(4, 40)} | one_of({}, capped),
            "downlink": {"bandwidth_hz": one_of(1e5, 5e5), "framing_bytes": one_of(50, 300)},
        },
        "network": {"topology": "hexagonal", "rings": 1},
        "events": draw(st.lists(st.sampled_from(events), max_size=2)),
    }


def toy_server(**settings):
    """Whatever is in them, the target's passes take 10 ms and the draft's 2 ms."""
    free = {"seconds_per_flop": 1e-30}
    return {
        "model": TARGET | free | {"seconds_per_pass": 0.01},
        "draft": DRAFT | free | {"seconds_per_pass": 0.002},
    } | settings


@st.composite
def reacting(draw, policies):
    """As `crowded`, with users who take turns, give up and retry, and a server that may cap, cache or go down."""

    def one_of(*values):
        return draw(st.sampled_from(values))

    overrides = draw(crowded(policies))
    overrides["workload.arrivals"]["duration_s"] /= 3
    for kind in overrides["workload.classes"]:
        kind["input_tokens"]["high"] = min(kind["input_tokens"]["high"], 300)
        kind |= {"turns": one_of(1, 3, uniform(1, 4)), "think_s": one_of(0, uniform(0, 1))}
        kind |= {"shared_prefix_tokens": one_of(0, 40, 200), "retries": one_of(0, 2), "retry_backoff_s": one_of(0, 0.2)}
        kind |= one_of({}, {"timeout_s": 0.03}, {"timeout_s": 0.8}) | {"cancels": one_of(True, False)}
    overrides["server"] |= {"prefix_cache": one_of(True, True, False)} | one_of({}, {"max_waiting": 1})
    clients = {"count": one_of(1, 6), "think_s": one_of(0, uniform(0, 0.5)), "requests": 20}
    outage = {"kind": "outage", "start_s": one_of(0.1, 0.9), "duration_s": 0.3}
    return overrides | one_of({}, {"workload.clients": clients}) | {"events": one_of([], [outage])}
