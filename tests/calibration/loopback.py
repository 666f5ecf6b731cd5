"""A stand-in for an inference server, whose passes take known times. It shares no code with the simulator.

It serves on 127.0.0.1 in real time, or in place of httpx's transport on a clock that jumps over every wait.
"""

import asyncio
import json
import selectors
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx
import numpy as np


# What a pass takes, from its chunks of prompt as (tokens, earlier context) and the contexts of those decoding.
def instant(chunks, contexts):
    return 0


def additive(chunks, contexts):
    prefill_s = sum(tokens * (60e-6 + 8e-9 * (context + tokens / 2)) for tokens, context in chunks)
    return 0.012 + prefill_s + 250e-6 * len(contexts) + 0.4e-6 * sum(contexts)


def roofline(chunks, contexts):
    """A GPU: arithmetic hides behind the reading of the weights."""
    tokens = sum(tokens for tokens, _ in chunks) + len(contexts)
    return 0.002 + max(0.018, 110e-6 * tokens) + 0.15e-6 * sum(contexts) + 40e-6 * (len(chunks) + len(contexts))


def processor(chunks, contexts):
    """A CPU: every token is dear, until a pass is large enough for a matrix library."""
    tokens = sum(tokens for tokens, _ in chunks) + len(contexts)
    pairs = sum(tokens * (context + tokens / 2) for tokens, context in chunks)
    return (
        (0.016 * tokens if tokens < 32 else 0.15 + 0.003 * tokens)
        + 0.004 * len(contexts)
        + (60e-6 * sum(contexts) + 5e-6 * pairs)
    )


def write_load(path, seconds, rate_per_s, input_tokens, output_tokens, seed=1):
    """A trace of Poisson arrivals, and lengths from a gamma distribution with those means."""
    random, count = np.random.default_rng(seed), round(seconds * rate_per_s)
    lengths = np.ceil(random.gamma(3, 1 / 3, (count, 2)) * (input_tokens, output_tokens))
    rows = np.column_stack([np.sort(random.uniform(0, seconds, count)), lengths])
    np.savetxt(path, rows, "%.4f,%d,%d", header="arrival_s,input_tokens,output_tokens", comments="")


@dataclass(eq=False)
class Sequence:
    prompt: int
    output: int
    computed: int = 0
    made: int = 0
    news: asyncio.Queue = field(default_factory=asyncio.Queue)


@dataclass
class Engine:
    """Continuous batching with chunked prefill. A request holds KV for all its tokens from the start."""

    pass_s: object = instant
    seats: int = 16
    budget: int = 512
    kv_tokens: int = 10**9
    request_s: float = 0
    waiting: deque = field(default_factory=deque)
    running: list = field(default_factory=list)
    task: object = None

    async def tokens(self, prompt, output):
        """Yields the count so far at each token."""
        await asyncio.sleep(self.request_s)
        self.waiting.append(sequence := Sequence(prompt, output))
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._run())
        for _ in range(output):
            yield await sequence.news.get()

    async def _run(self):
        loop = asyncio.get_running_loop()
        end = loop.time()
        while self.waiting or self.running:
            decoding = [each for each in self.running if each.made]
            room, chunks = self.budget - len(decoding), {}
            prefilling = [each for each in self.running if not each.made]
            while room > 0 and (each := prefilling.pop(0) if prefilling else self._admit()):
                chunks[each] = min(each.prompt - each.computed, room)
                room -= chunks[each]
            work = [(tokens, each.computed) for each, tokens in chunks.items()]
            end += self.pass_s(work, [each.prompt + each.made for each in decoding])  # so that oversleeping is made up
            await asyncio.sleep(end - loop.time())
            for each, tokens in chunks.items():
                each.computed += tokens
            for each in self.running:
                if each.computed == each.prompt:
                    each.made += 1
                    each.news.put_nowait(each.made)
            self.running = [each for each in self.running if each.made < each.output]

    def _admit(self):
        held = sum(each.prompt + each.output for each in [*self.running, *list(self.waiting)[:1]])
        if self.waiting and len(self.running) < self.seats and held <= self.kv_tokens:
            self.running.append(self.waiting.popleft())
            return self.running[-1]
        return None


class Hangup(Exception):
    """Drops the connection."""


@dataclass
class Server:
    """`dialect` is whose stream it imitates: vllm (and SGLang), llama.cpp, ollama, gateway or bare.

    A fault may also be an error for within the stream, as a dict.
    """

    engine: Engine = field(default_factory=Engine)
    dialect: str = "vllm"
    chunk_tokens: int = 1
    context_tokens: int = 4096
    models: tuple = ("served",)
    key: str | None = None
    base: str = "/v1"
    thinks: bool = False  # as on Ollama, where only the chat route carries the text
    fault: object = None  # from the count of completions so far to a status, "hangup", "error", "silence" or None
    received: list = field(default_factory=list)  # each completion's body, with its `tokens`

    def respond(self, path, headers, body):
        """The status, and the body as bytes or as a stream of them."""
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return _refusal(401, f"bad key: {headers.get('authorization')}")
        if path == f"{self.base}/models":
            card = {"max_model_len": self.context_tokens, "owned_by": "vllm"} if self.dialect == "vllm" else {}
            return 200, json.dumps({"data": [{"id": name} | card for name in self.models]}).encode()
        if self.thinks and path == f"{self.base}/completions":
            return 200, _event([{"text": "", "finish_reason": "length"}]) + b"data: [DONE]\n\n"
        if path != self.base + ("/chat/completions" if self.dialect == "gateway" else "/completions"):
            return _refusal(404, "no such route")
        request = json.loads(body)
        if self.dialect == "gateway" and "ignore_eos" in request:
            return _refusal(400, "unknown parameter: ignore_eos")
        if request["model"] not in self.models:
            return _refusal(404, f"no model {request['model']}")
        words = len((request.get("prompt") or request["messages"][0]["content"]).split())
        prompt = words + {"gateway": 3, "bare": 0}.get(self.dialect, 1)  # a template, or a start token
        if prompt + request["max_tokens"] > self.context_tokens:
            return _refusal(400, "too long for the context")
        self.received.append(request | {"tokens": prompt})
        fault = self.fault and self.fault(len(self.received))
        if type(fault) is int:
            return _refusal(fault, f"refused for {headers.get('authorization')}")
        output = min(request["max_tokens"], 40) if self.dialect == "ollama" else request["max_tokens"]
        return 200, self._stream(prompt, output, "length" if output == request["max_tokens"] else "stop", fault)

    async def _stream(self, prompt, output, reason, fault):
        dialect, sent = self.dialect, 0
        yield b": keep-alive\n\n"
        if dialect == "gateway":
            yield _event([{"delta": {"role": "assistant", "content": ""}}])
        async for made in self.engine.tokens(prompt, output):
            if fault and made == output // 2 + 1:
                if fault == "hangup":
                    raise Hangup
                if type(fault) is dict:
                    yield f"data: {json.dumps({'error': fault})}\n\n".encode()
                if fault == "error":
                    yield b'data: {"error": {"message": "out of memory"}}\n\ndata: [DONE]\n\n'
                return
            if made - sent < self.chunk_tokens and made < output:
                continue
            text, sent = " a\u2028b" * (made - sent), made
            choice = {"text": text}
            if dialect == "gateway":
                choice = {"delta": {"reasoning_content" if made < output / 2 else "content": text}}
            usage = {"vllm": _usage(prompt, made), "ollama": _usage(0, 0)}.get(dialect)
            closes = made == output and dialect in ("vllm", "bare")
            yield _event([choice | {"finish_reason": reason if closes else None}], usage)
        if dialect not in ("vllm", "bare"):
            usage = _usage(prompt, output) if dialect == "llama.cpp" else None
            yield _event([{"text": "", "finish_reason": reason}], usage)
        if dialect not in ("llama.cpp", "bare"):
            yield _event([], _usage(prompt, output))
        yield b"data: [DONE]\n\n"


def _usage(prompt, output):
    return {"prompt_tokens": prompt, "completion_tokens": output}


def _event(choices, usage=None):
    return f"data: {json.dumps({'choices': choices, 'usage': usage}, ensure_ascii=False)}\r\n\r\n".encode()


def _refusal(status, message):
    return status, json.dumps({"error": {"message": message}}).encode()


@contextmanager
def listening(server):
    """Serves on a free port of 127.0.0.1, from a thread. Yields the URL."""

    async def handle(reader, writer):
        with suppress(Hangup, OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            status, content = server.respond(first.split()[1], headers, body)
            writer.write(f"HTTP/1.1 {status} -\r\nLocation: /moved\r\n".encode())
            if isinstance(content, bytes):
                writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(content), content))
            else:
                writer.write(b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
                async for data in content:
                    writer.write(b"%x\r\n%s\r\n" % (len(data), data))
                    await writer.drain()
                writer.write(b"0\r\n\r\n")
        writer.close()

    async def serve():
        async with await asyncio.start_server(handle, "127.0.0.1", 0, backlog=1024) as listener:
            stop, loop = asyncio.Event(), asyncio.get_running_loop()
            found.extend([listener.sockets[0].getsockname()[1], lambda: loop.call_soon_threadsafe(stop.set)])
            ready.set()
            await stop.wait()

    found, ready = [], threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    ready.wait()
    try:
        yield f"http://127.0.0.1:{found[0]}"
    finally:
        found[1]()
        thread.join()


class _Jumper(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout):
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(jumper := _Jumper())
        self.time, self.jump = lambda: jumper.now, jumper.select


def virtual(server, monkeypatch):
    """Puts `server` behind every URL, with no socket, and the next event loops on a virtual clock. Returns a URL."""

    async def handle(_, request):
        status, content = server.respond(request.url.path, request.headers, request.content)
        return httpx.Response(status, content=content)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", handle)
    monkeypatch.setattr(asyncio.events, "new_event_loop", _VirtualLoop)
    return "http://127.0.0.1:9"
