"""Streams completions of synthetic prompts from one OpenAI-compatible server."""

import asyncio
import json
import os
import random
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import product
from typing import Any

import httpx

from simulator.calibration.remote.answer import Answer, ServerError, error_text
from simulator.errors import InputError, suggest

# After a space, each is one token to common tokenizers, and four characters to servers that only estimate.
_WORDS = (  # noqa: SIM905
    "act add age air all and any arm art ask bad bag bar bed big bit box boy bus but buy can car cat cup cut day dog "
    "dry ear eat egg end eye far few fit fly for fun gas get had has her him his hot how ice its job key law lay led "
    "leg let lie lot low man map may men new nor not now off oil old one our out own pay per put ran red run sat saw "
    "say sea see set she sit six sky son sun tax tea ten the too top try two use war was way who why win yes yet you "
).split()
# Not OpenAI's, but they hold an answer to its length, turn off llama.cpp's cache and count each chunk's tokens.
_EXTRAS: dict[str, Any] = {
    "ignore_eos": True,
    "cache_prompt": False,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}
_STANDARD: dict[str, Any] = {"stream_options": {"include_usage": True}}
_ROUTES = ("completions", "chat/completions")
_OWNERS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}  # engines say that they own their models
_NOT_UNDERSTOOD = (400, 404, 405, 422, 501)
_EMPTY = "the server's answer was empty"
_UNWELCOME = (401, 403, 429)
_GREETING_WORDS = 8, 24
_MOST_BYTES = 2**22  # of a line, or of a reply that is not streamed
_CONNECT_S = 10


class Endpoint:
    """It follows no redirect and no proxy. `greet` comes first."""

    def __init__(self, url: str, served_model: str | None, api_key_env: str | None) -> None:
        self.url, self._routes = _base_and_routes(url)
        self.model = served_model
        self.context_tokens: int | None = None  # a request's limit, where the server gives it
        self.engine: str | None = None
        self.counts_tokens = True
        self._key = _key(api_key_env)
        self._route, self._options = self._routes[0], _EXTRAS
        self._tokens_a_word, self._template_tokens = 1.0, 0.0
        self._random = random.Random()  # unseeded, or a second run would find the first one's prompts in the cache
        secure = self.url.startswith("https:")
        self._tls = ssl.create_default_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    async def greet(self) -> None:
        """Finds the model, the form of request that the server takes and how it counts words. This also warms it up."""
        await self._find_model()
        refusals = []
        for route, options in product(self._routes, (_EXTRAS, _STANDARD, {})):
            self._route, self._options = route, options
            short = await self._ask(_GREETING_WORDS[0])
            # Ollama streams a model's thinking as empty text, except on the chat route.
            if not (short.error and (short.error.status in _NOT_UNDERSTOOD or str(short.error) == _EMPTY)):
                break
            refusals.append(short.error)
        else:
            raise next((error for error in reversed(refusals) if error.status != 404), refusals[0])
        long = short if short.error else await self._ask(_GREETING_WORDS[1])
        if long.error:
            raise long.error
        self.counts_tokens = long.counted_tokens > 0
        if long.input_tokens > short.input_tokens:
            self._tokens_a_word = (long.input_tokens - short.input_tokens) / (_GREETING_WORDS[1] - _GREETING_WORDS[0])
            self._template_tokens = long.input_tokens - _GREETING_WORDS[1] * self._tokens_a_word

    def prompt(self, tokens: int) -> str:
        """Random words, so that no two prompts share a block of the server's cache."""
        words = max(round((tokens - self._template_tokens) / self._tokens_a_word), 1)
        return " ".join(self._random.choices(_WORDS, k=words))

    async def stream(self, answer: Answer, clock: Callable[[], float], started: asyncio.Event | None = None) -> None:
        """Sends a request, and fills in `answer` as it comes. `started` is set at its first token, or its failure."""
        prompt = self.prompt(answer.input_tokens)
        text = {"prompt": prompt} if self._route == _ROUTES[0] else {"messages": [{"role": "user", "content": prompt}]}
        body = {"model": self.model, **text, "max_tokens": answer.max_tokens, "stream": True, **self._options}

        async def trace(event: str, _: object) -> None:
            if event == "http11.send_request_headers.started":  # so that making the connection is not the server's time
                answer.sent_s = clock()

        try:
            async with self._request("POST", self._route, json=body, extensions={"trace": trace}) as response:
                ended = False
                async for line in _lines(response):
                    ended = answer.read(line, clock())
                    if started and answer.chunk_s:
                        started.set()
                    if ended:
                        break
            if not answer.chunk_s and "json" in response.headers.get("content-type", ""):
                raise ServerError("the server does not stream its answers, so they cannot be timed", fatal=True)
            if not (ended or answer.finish_reason) or answer.finish_reason in ("abort", "error"):
                raise ServerError(f"the stream broke off after {answer.events} chunks")
            if not answer.chunk_s:
                raise ServerError(_EMPTY, status=500)
            answer.complete = True
        except ServerError as error:
            in_stream = error.status in _UNWELCOME and not error.fatal
            answer.error = self._redacted(self._refusal(error.status or 0, b"") if in_stream else error)
        if started:
            started.set()

    async def _ask(self, words: int) -> Answer:
        answer = Answer(words, 2, 0)
        await self.stream(answer, lambda: 0)
        return answer

    async def _find_model(self) -> None:
        try:
            async with self._request("GET", "models") as response:
                listed = {str(card["id"]): card for card in json.loads(await _start_of(response))["data"]}
        except ServerError as error:
            if error.fatal:
                raise self._redacted(error) from None
            listed = {}
        except (ValueError, TypeError, LookupError):
            listed = {}
        if self.model is None and len(listed) > 1:
            names = [self._without_key(error_text(name.encode())) for name in list(listed)[:20]]
            raise InputError(f"{self.url} serves {len(listed)} models. Give --served-model. {suggest('', names)}")
        self.model = self.model or next(iter(listed), "default")
        card = listed.get(self.model, {})
        self.engine = _OWNERS.get(str(card.get("owned_by")))
        # The first is vLLM's and SGLang's, and the second llama.cpp's.
        limit = card.get("max_model_len") or (isinstance(card.get("meta"), dict) and card["meta"].get("n_ctx"))
        self.context_tokens = limit if type(limit) is int and limit > 0 else None

    @asynccontextmanager
    async def _request(self, method: str, route: str, **request: Any) -> AsyncIterator[httpx.Response]:
        # A connection for each request: llama.cpp closes one after a stream, and httpx's pool slows as it grows.
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        timeout = httpx.Timeout(None, connect=_CONNECT_S)
        try:
            async with (
                httpx.AsyncClient(headers=headers, timeout=timeout, verify=self._tls, trust_env=False) as http,
                http.stream(method, f"{self.url}/{route}", **request) as response,
            ):
                if response.status_code != httpx.codes.OK:
                    raise self._refusal(response.status_code, await _start_of(response))
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            reason = str(error) or f"no answer in {_CONNECT_S} s"
            raise ServerError(f"the server cannot be reached ({reason}). Check that it is up", fatal=True) from None
        except httpx.HTTPError as error:
            raise ServerError(f"the connection broke ({str(error) or type(error).__name__})") from None

    def _refusal(self, status: int, body: bytes) -> ServerError:
        if status in (401, 403):  # the body may quote part of the key
            fix = "Check the key in the variable that --api-key-env names" if self._key else "Give --api-key-env VAR"
            why = f"it {'refused the key' if self._key else 'wants a key'}. {fix}"
        elif status == 429:
            why = "too many requests. Raise the key's rate limit, or go to the engine behind the gateway"
        elif 300 <= status < 400:
            why = "a redirect, which is not followed. Give the URL that it leads to"
        else:
            return ServerError(f"the server answered {status}: {error_text(body) or 'no reason'}", status=status)
        return ServerError(f"the server answered {status}: {why}", status=status, fatal=True)

    def _redacted(self, error: ServerError) -> ServerError:
        return ServerError(self._without_key(str(error))[:300].rstrip("."), status=error.status, fatal=error.fatal)

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own would also split at Unicode's line separators, which a model may write."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line
        if len(rest) > _MOST_BYTES:
            raise ServerError("the server's reply is not a stream of events", fatal=True)
    if rest.strip().endswith((b"}", b"[DONE]")):  # anything else was cut short
        yield rest


async def _start_of(response: httpx.Response) -> bytes:
    body = b""
    async for data in response.aiter_bytes():
        if len(body := body + data) > _MOST_BYTES:
            break
    return body


def _base_and_routes(text: str) -> tuple[str, tuple[str, ...]]:
    """The URL up to its route, and the routes to try. No message repeats it, since it may hold a password."""
    example = "such as http://127.0.0.1:8000"
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        raise InputError(f"URL: cannot be read. Give the server's base, {example}.") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError(f"URL: needs http:// or https://, a host and a valid port, {example}.")
    if url.userinfo or url.query or url.fragment:
        raise InputError(f"URL: give the server's base alone, {example}. A key goes in --api-key-env's variable.")
    base = str(url).rstrip("/")
    for route in reversed(_ROUTES):
        if base.endswith(f"/{route}"):
            return base.removesuffix(f"/{route}"), (route,)
    base = re.sub(r"(?<=\d)/models$", "", base)
    return base if re.search(r"/v\d\w*(/|$)", url.path) else f"{base}/v1", _ROUTES


def _key(variable: str | None) -> str:
    """No message repeats the variable's name, which may be the key itself, given by mistake."""
    key = "" if variable is None else os.environ.get(variable, "").strip()
    if variable is not None and not key:
        raise InputError("--api-key-env: that variable is unset or empty. Give its name, such as OPENAI_API_KEY.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("--api-key-env: the key holds a line break or a character that is not ASCII. Copy it again.")
    return key
