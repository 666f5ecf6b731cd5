"""`trace info`, `trace generate` and `trace fetch`."""

import hashlib
import json
import re
import shlex
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

from simulator.bundled import bundled
from simulator.scenario.loading import as_toml, load
from simulator.scenario.public_traces import PUBLIC_TRACES

TRACE = (
    "Timestamp,Log Type,Request tokens,Response tokens\n5,A,10,1\n6,A,20,2\n6,A,7,0\n9,A,30,3\n10,A,40,4\n13,A,100,5\n"
)
SCENARIO = """
seed = 4
workload.arrivals = { rate_per_s = 6, duration_s = 6, gap_cv = 1.5 }
prediction = { output_cv = 0.5, acceptance_cv = 0.1 }
events = [{ kind = "surge", start_s = 1, duration_s = 2, factor = 3 }]
radio.users = 12
[[workload.classes]]
name = "=chat, \\"quick\\""
acceptance = { dist = "uniform", low = 0.2, high = 0.7 }
deadline_s = { dist = "uniform", low = 0.2, high = 1 }
deadline_per_token_s = { dist = "uniform", low = 0.01, high = 0.04 }
[[workload.classes]]
name = "upload"
attachment_bytes = { dist = "exponential", mean = 20000 }
"""


def test_info(cli):
    Path("t.csv").write_text(TRACE)
    info = json.loads(cli("trace", "info", "t.csv", "--json").out)
    assert {key: info[key] for key in list(info)[:7]} == {
        "format": "burstgpt", "time_unit": "s", "requests": 5, "skipped": 1, "span_s": 8, "rate_per_s": 0.5,
        "gap_cv": 0.5,
    }  # fmt: skip
    assert (info["input_tokens"], info["output_tokens"], info["unread_columns"]) == (200, 15, ["Log Type"])
    assert info["lengths"]["input"] == {"mean": 40, "min": 10, "p50": 30, "p90": 100, "p99": 100, "max": 100}
    assert sum(info["rates_per_s"]) * info["window_s"] == 5
    text = cli("trace", "info", "t.csv", "--set", "time_unit=min", "--set", "workload.trace.max_requests=2").out
    assert all(words in text for words in ("read as min", "2 in 60.000 s", "no output tokens"))


@pytest.mark.parametrize("text", ["input_tokens,output_tokens\n1,2\n", "arrival_s,input_tokens,output_tokens\n3,1,2\n"])
def test_info_with_no_rate(cli, text):
    Path("t.csv").write_text(text)
    assert json.loads(cli("trace", "info", "t.csv", "--json").out)["rate_per_s"] is None
    assert "Requests a second" not in cli("trace", "info", "t.csv").out


def results(cli, folder, *arguments):
    answer = cli("run", "s.toml", *arguments, "--out", folder, "--no-report", "--json")
    assert answer.code == 0, answer.err
    return Path(folder, "requests.csv").read_text(), json.loads(answer.out)


@pytest.mark.parametrize("policy", ["balance", "edf-sd"])
def test_a_generated_trace_and_a_runs_own_requests_replay_to_the_same_results(cli, policy):
    Path("s.toml").write_text(SCENARIO)
    options = "--seed", 5, "--set", f"policy={policy}"
    assert cli("trace", "generate", "s.toml", *options, "--out", "t.csv").code == 0
    assert cli("trace", "generate", "s.toml", *options).out == Path("t.csv").read_text()
    first = results(cli, "first", *options)
    assert 0 < first[1]["on_time_share"] < 1
    assert results(cli, "generated", *options, "--trace", "t.csv") == first
    assert results(cli, "own", *options, "--trace", "first/requests.csv") == first


def test_a_replay_of_a_replay_is_not_windowed_paced_or_surged_again(cli):
    rows = "".join(f"{row * 300},{row + 1},9,user {row % 3}\n" for row in range(40))
    Path("log.csv").write_text("at,input_tokens,output_tokens,user\n" + rows)
    window = 'workload.trace = { path = "log.csv", start_s = 1, speed = 2, time_unit = "ms", columns.arrival_s = "at" }'
    Path("s.toml").write_text(window + SCENARIO)
    cli("trace", "generate", "s.toml", "--out", "t.csv")
    again, summary = results(cli, "again", "--trace", "t.csv")
    assert again == results(cli, "first")[0]
    assert any("surges are in it" in note for note in summary["notes"])


def test_generate_overwrites_nothing(cli):
    Path("mine.csv").write_text("mine")
    answer = cli("trace", "generate", "--out", "mine.csv")
    assert (answer.code, Path("mine.csv").read_text()) == (2, "mine")
    assert "already there" in answer.err


def test_the_bundled_traces_are_what_their_commands_make(cli):
    traces = bundled("traces")
    readme = (next(iter(traces.values())).parent / "README.md").read_text().replace("\\\n", " ")
    for line in re.findall("^balance-sim (trace generate .*)", readme, re.MULTILINE):
        assert cli(*shlex.split(line)).code == 0
    assert {path.stem: path.read_text() for path in Path().glob("*.csv")} == {
        name: path.read_text() for name, path in traces.items()
    }
    for name, path in traces.items():
        assert load("gateway", {"workload.trace.path": name}).workload.trace.path == str(path)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server on loopback, which holds the only public trace that there is in these tests."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def log_error(self, *_):
            pass

    file = tmp_path / "site" / "t.csv"
    file.parent.mkdir()
    file.write_text(TRACE)
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=file.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/t.csv"
    sample = PUBLIC_TRACES["azure-2023-conv"]._replace(url=url, sha256=hashlib.sha256(TRACE.encode()).hexdigest())
    for name in list(PUBLIC_TRACES):
        monkeypatch.delitem(PUBLIC_TRACES, name)
    monkeypatch.setitem(PUBLIC_TRACES, "sample", sample)
    monkeypatch.setenv("BALANCE_SIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def stop():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(file=file, url=url, asked=asked, stop=stop, cached=tmp_path / "cache" / "sample.csv")
    stop()


def test_a_fetched_trace_is_cached_and_goes_by_its_name(cli, site):
    assert "balance-sim trace fetch sample" in cli("run", "--trace", "sample").err
    assert [cli("trace", "fetch", "sample").code for _ in range(2)] == [0, 0]
    assert site.asked == ["/t.csv"]
    assert "fetched" in cli("trace", "fetch").out
    assert json.loads(cli("trace", "info", "sample", "--json").out)["requests"] == 5
    assert PUBLIC_TRACES["sample"].sha256 in as_toml(load("gateway", {"workload.trace.path": "sample"}))

    site.cached.write_text("damaged")
    site.file.rename(site.file.with_name("mirror.csv"))
    assert cli("trace", "fetch", "sample", "--url", site.url.replace("t.csv", "mirror.csv")).code == 0
    assert site.cached.read_text() == TRACE


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda site: site.file.write_text("Please log in"), "its SHA-256 should be"),
        (lambda site: site.file.unlink(), "the server answered 404"),
        (lambda site: site.stop(), "are you offline?"),
        (lambda site: site.cached.parent.write_text(""), "Set BALANCE_SIM_CACHE"),
    ],
)
def test_a_failed_fetch_says_why_and_keeps_nothing(cli, site, mishap, message):
    mishap(site)
    answer = cli("trace", "fetch", "sample")
    assert (answer.code, list(site.cached.parent.glob("*"))) == (2, [])
    assert message in answer.err


def test_an_unknown_name_is_not_fetched(cli, site):
    assert "Did you mean 'sample'?" in cli("trace", "fetch", "smaple").err
    assert site.asked == []


def test_info_counts_cached_tokens(cli, tmp_path):
    (tmp_path / "t.csv").write_text("arrival_s,input_tokens,output_tokens,cached_tokens\n0,900,5,800\n1,90,5,\n")
    assert "800 input tokens, or 400 a request" in cli("trace", "info", "t.csv").out
