import asyncio
import signal
import socket
from pathlib import Path

import pandas as pd
import pytest

from tests.calibration.loopback import Engine, Server, listening, virtual

KEY = "sk-not-a-real-key-0123"


@pytest.fixture
def replay(cli):
    def call(url, *options, rows=("0,20,6", "1,30,8", "2,40,50"), header="arrival_s,input_tokens,output_tokens"):
        Path("trace.csv").write_text("\n".join([header, *rows]))
        answer = cli("replay", url, "--trace", "trace.csv", "--out", "out.csv", *options)
        answer.rows = pd.read_csv("out.csv") if Path("out.csv").exists() else None
        return answer

    return call


def tenths(**options):
    """Passes of 0.1 s."""
    return Server(Engine(lambda *_: 0.1), **options)


@pytest.mark.parametrize("dialect", ["vllm", "llama.cpp", "ollama", "gateway", "bare"])
def test_each_kind_of_server_gets_the_traces_lengths_and_is_timed(replay, monkeypatch, dialect):
    server = tenths(dialect=dialect)
    answer = replay(virtual(server, monkeypatch))
    outputs = [6, 8, 40 if dialect == "ollama" else 50]
    assert answer.code == 0
    assert answer.err.startswith("Sending 3 requests to http://127.0.0.1:9/v1 over 2.0 s: 90 prompt tokens and 64 out")
    assert [body["tokens"] for body in server.received[2:]] == answer.rows["input_tokens"].tolist() == [20, 30, 40]
    assert answer.rows["output_tokens"].tolist() == outputs
    assert answer.rows["arrival_s"].tolist() == [0, 1, 2]
    assert answer.rows["measured_ttft_s"].tolist() == [0.1] * 3
    assert answer.rows["measured_latency_s"].tolist() == [tokens / 10 for tokens in outputs]
    assert ("gives no usage" in answer.out, "ended early" in answer.out) == (dialect == "bare", dialect == "ollama")


def test_it_does_not_wait_for_answers_and_its_file_is_a_trace(replay, cli, monkeypatch):
    server = Server(Engine(lambda *_: 0.1, seats=1))
    rows = ["5,9,10,=A1,3", "5.25,9,10,chat,", "7.5,9,1,chat,"]
    answer = replay(
        virtual(server, monkeypatch), rows=rows, header="arrival_s,input_tokens,output_tokens,class,deadline_s"
    )
    assert answer.rows["arrival_s"].tolist() == [5, 5.25, 7.5]
    assert answer.rows["measured_ttft_s"].tolist() == [0.1, 0.85, 0.1]
    assert answer.rows["class"].tolist() == ["'=A1", "chat", "chat"]
    assert "Against the trace" in cli("run", "measured", "--trace", "out.csv").out


def test_a_turn_with_no_time_waits_for_the_answer_before(replay, monkeypatch):
    rows = ["0,9,10,a,,one", ",30,10,a,0.5,two", "1.2,9,1,b,,other", ",50,2,a,1,three"]
    header = "arrival_s,input_tokens,output_tokens,session,think_s,class"
    answer = replay(virtual(tenths(), monkeypatch), rows=rows, header=header)
    assert answer.rows["class"].tolist() == ["one", "other", "two", "three"]
    assert answer.rows["arrival_s"].tolist() == [0, 1.2, 1.5, 3.5]
    assert "Warning" not in answer.out


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("/v1", ""),
        ("/v3", "/v3/"),
        ("/v3", "/v3/models"),
        ("/v1beta/openai", "/v1beta/openai"),
        ("/api", "/api/chat/completions"),
        ("/llm/v1", "/llm"),
    ],
)
def test_the_chat_route_is_used_where_the_other_is_empty_under_the_base_given(replay, monkeypatch, base, path):
    answer = replay(virtual(tenths(dialect="gateway", thinks=True, base=base), monkeypatch) + path)
    assert (answer.code, answer.rows["output_tokens"].tolist()) == (0, [6, 8, 50])


def test_a_route_in_the_url_is_the_only_one_tried(replay, monkeypatch):
    url = virtual(server := tenths(), monkeypatch)
    assert (replay(f"{url}/v1/chat/completions").code, server.received) == (2, [])


def test_a_benchmarks_closed_loop_is_sent_as_one(replay, monkeypatch):
    run = '{"max_concurrency": 2, "input_lens": [9, 9, 9, 9], "output_lens": [10, 20, 5, 5]}'
    answer = replay(virtual(tenths(), monkeypatch), rows=[], header=run)
    assert answer.rows["arrival_s"].tolist() == pytest.approx([0, 0, 1, 1.55], abs=0.06)
    assert "Warning" not in answer.out


def test_no_two_prompts_share_a_start_even_across_runs(replay, monkeypatch):
    url = virtual(server := Server(), monkeypatch)
    assert replay(url).code == replay(url, "--force").code == 0
    assert len({body["prompt"][:31] for body in server.received}) == len(server.received) == 10
    assert not any(body["cache_prompt"] for body in server.received)


def test_the_budget_stops_it_and_a_request_in_flight_is_kept_as_load(replay, monkeypatch):
    answer = replay(virtual(tenths(), monkeypatch), "--budget-s", 4, rows=["0,9,5", "1,9,500", "9,9,5"])
    assert "the first 2 of 3 requests" in answer.err
    assert "the budget of 4 s ran out" in answer.err
    assert answer.rows["output_tokens"].tolist() == [5, 500]
    assert answer.rows["measured_latency_s"].isna().tolist() == [False, True]


def test_it_warns_if_it_falls_behind(replay, monkeypatch):
    monkeypatch.setattr("simulator.calibration.replay.MAX_IN_FLIGHT", 1)
    answer = replay(virtual(tenths(), monkeypatch), rows=["0,9,20", "1,9,2"])
    assert "could not keep up: 1 of 2 requests went out late, by up to 1.00 s" in answer.out
    assert answer.rows["arrival_s"].tolist() == [0, 2]


def test_it_warns_if_it_reads_late(replay, monkeypatch):
    def hog(*_):
        asyncio.get_running_loop().jump(0.2)
        return 0

    assert "could not keep up with the server's tokens" in replay(virtual(Server(Engine(hog)), monkeypatch)).out


@pytest.mark.parametrize(
    ("fault", "words", "sent"),
    [
        (429, "429: too many requests", 2),
        (401, "401: it refused the key", 2),
        ({"code": "429", "message": "slow down"}, "429: too many requests", 2),
        ({"type": "rate_limit_error", "code": None}, "429: too many requests", 2),
        ({"code": 401, "message": KEY[:9]}, "401: it refused the key", 2),
        (503, "503: refused for Bearer [key]", 3),
        ("error", "broke off an answer: out of memory", 3),
        ("silence", "the stream broke off after 4 chunks", 3),
    ],
)
def test_a_failure_is_named_and_the_rest_is_kept_without_the_key(replay, monkeypatch, fault, words, sent):
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    url = virtual(tenths(key=KEY, fault=lambda count: count == 4 and fault), monkeypatch)
    answer = replay(url, "--api-key-env", "MY_KEY")
    assert answer.code == 1
    assert words in answer.out
    assert answer.rows["measured_latency_s"].notna().tolist() == [True, False, True][:sent]
    assert KEY not in answer.out + answer.err + Path("out.csv").read_text()


def test_a_server_that_fails_everything_is_left_alone(replay, monkeypatch):
    url = virtual(tenths(fault=lambda count: count > 2 and 503), monkeypatch)
    assert len(replay(url, rows=[f"{time},9,2" for time in range(30)]).rows) == 10


def test_ctrl_c_keeps_what_was_measured(replay, monkeypatch):
    url = virtual(tenths(fault=lambda count: count == 4 and signal.raise_signal(signal.SIGINT)), monkeypatch)
    answer = replay(url)
    assert (answer.code, answer.rows["measured_latency_s"].notna().tolist()) == (130, [True, False])
    assert "interrupted" in answer.err


@pytest.mark.parametrize(
    ("options", "url", "words"),
    [
        ([], None, "401: it wants a key. Give --api-key-env"),
        (["--api-key-env", KEY], None, "that variable is unset"),
        (["--api-key-env", "RIGHT"], None, "serves 2 models. Give --served-model. Choose from: a, b"),
        (["--api-key-env", "RIGHT", "--served-model", "c"], None, "404: no model c"),
        ([], f"http://me:{KEY}@127.0.0.1:9", "base alone"),
        ([], "127.0.0.1:9", "needs http://"),
        (["--budget-s", "nan"], None, "--budget-s: should be above 0"),
        (["--out", "trace.csv", "--force"], None, "one of the inputs"),
        (["--out", "trace.csv/out.csv"], None, "cannot be written"),
    ],
)
def test_refusals_before_any_load(replay, monkeypatch, options, url, words):
    monkeypatch.setenv("RIGHT", KEY)
    own = virtual(server := Server(key=KEY, models=("a", "b")), monkeypatch)
    answer = replay(url or own, *options)
    assert (answer.code, answer.rows, server.received) == (2, None, [])
    assert words in answer.err
    assert KEY not in answer.out + answer.err


# Over real sockets.

AT_ONCE = ["0,20,6", "0,30,8", "0,40,4"]


def test_it_talks_only_to_the_url_and_survives_a_dropped_connection(replay, monkeypatch):
    with listening(proxy := Server()) as elsewhere, listening(Server(fault=lambda n: n == 4 and "hangup")) as url:
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        answer = replay(f"{url}/v1/", rows=AT_ONCE)
    assert "1 of 3 requests failed: the connection broke" in answer.out
    assert (answer.rows["measured_latency_s"].count(), proxy.received) == (2, [])


def test_a_redirect_is_not_followed(replay):
    with listening(server := Server(fault=lambda _: 307)) as url:
        answer = replay(url)
    assert "307: a redirect, which is not followed" in answer.err
    assert len(server.received) == 1


def test_a_server_that_is_down(replay):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        answer = replay(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (answer.code, answer.rows) == (2, None)
    assert "cannot be reached" in answer.err
