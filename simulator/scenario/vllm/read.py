"""The scenario keys that a `vllm serve` line stands for."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from simulator.errors import InputError
from simulator.hardware.catalogue import hub_names
from simulator.scenario.loading import load
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.schema import Scenario
from simulator.scenario.vllm.words import split_line

# Flags that move no time and no memory. Any other that is not read here is named to the user.
_HARMLESS = re.compile(
    r"host|port|uds|api-key|hf-token|served-model-name|trust-.*|seed|download-dir|load-format|.*revision|"
    r"tokenizer.*|.*chat-template.*|.*-parser(-plugin)?|enable-auto-tool-choice|.*generation-config|ssl-.*|allowe?d?-.*|"
    r"root-path|response-role|(.*-)?log(ging)?(-.*)?|otlp-.*|enable-prompt-tokens-details|enable-request-id-headers|"
    r"distributed-executor-backend|disable-fastapi-docs|shutdown-timeout|device-ids|"
    r"enable-chunked-prefill|async-scheduling|no-enforce-eager"  # as it is simulated
)
_AS_SIMULATED = {
    "dtype": ("auto", "half", "float16", "bfloat16"), "pipeline-parallel-size": ("1",), "scheduling-policy": ("fcfs",),
    "stream-interval": ("1",), "cpu-offload-gb": ("0",), "nnodes": ("1",),
}  # fmt: skip
_QUIET_VARIABLES = re.compile(r"VLLM_(API_KEY|LOG.*|PORT|HOST_IP|CACHE_ROOT|NO_USAGE_STATS|CONFIGURE_LOGGING)")
_COUNTS = {
    "tensor-parallel-size": "gpus", "data-parallel-size": "replicas", "max-num-seqs": "max_sequences",
    "max-num-batched-tokens": "max_batch_tokens", "block-size": "block_tokens",
}  # fmt: skip
_SPECULATION = {"spec-method": "method", "spec-model": "model", "spec-tokens": "num_speculative_tokens"}
_SPECULATION |= {"speculative-model": "model", "num-speculative-tokens": "num_speculative_tokens"}  # before 0.9
_TUNED = re.compile(r"^meta-|-(instruct|it|chat|hf|base|v\d\.\d)\b")  # the same shape under another name
_FLAG_KEYS = (
    "gpus", "draft", "memory_bytes", "memory_share", "kv_tokens", "max_model_len", "block_tokens", "weight_bits",
    "kv_bits", "max_batch_tokens", "max_sequences", "max_waiting", "prefix_cache",
)  # fmt: skip


class ServeKeys(NamedTuple):
    changes: dict[str, Any]  # as `load` takes them. None is vLLM's default.
    unmodelled: list[str]  # flags that may matter, by name alone, since a value may be a secret


def read_line(line: str, base: Scenario, fetch: Callable[[str], str]) -> ServeKeys:
    """`base` has the card. `fetch` gives the file of a model on Hugging Face that the catalogue lacks."""
    model, flags, variables = split_line(line)
    if "config" in flags:
        raise InputError("--from-vllm: --config is not read. Write its keys into the line, as flags.")
    given = _Flags(flags)
    given.unmodelled += [name for name in variables if not _QUIET_VARIABLES.fullmatch(name)]
    server: dict[str, Any] = dict.fromkeys(_FLAG_KEYS) | {"engine": "vllm", "model": _model(model, fetch)}
    server |= {key: count for name, key in _COUNTS.items() if (count := given.count(name))}
    if given.text("max-model-len", "auto").lower() not in ("auto", "-1"):
        server["max_model_len"] = given.count("max-model-len")
    server["memory_share"] = given.number("gpu-memory-utilization")
    server["prefix_cache"] = given.switch("enable-prefix-caching")
    server["kv_bits"] = given.bits("kv-cache-dtype")
    if server["model"] in hub_names():
        server["weight_bits"] = 8 if model.lower().endswith("-fp8") else None
    server["weight_bits"] = given.bits("quantization") or server["weight_bits"]
    server |= _speculation(given, fetch)
    policy = {"policy": "fcfs-ad" if server["draft"] == "none" else "fcfs-sd"}

    def changes() -> dict[str, Any]:
        return policy | {f"server.{key}": value for key, value in server.items()}

    settings = with_limits(load(base, changes()).server)
    if (queued := given.count("max-num-queued-reqs")) is not None:
        sequences = min(settings.max_sequences, queued)
        server |= {"max_sequences": sequences, "max_waiting": queued - sequences}
    blocks, kv_bytes = given.count("num-gpu-blocks-override"), given.count("kv-cache-memory-bytes")
    if blocks or kv_bytes:
        # What a token takes does not depend on the room, so any card will do that holds the model.
        machine = build_machine(settings.model_copy(update={"memory_bytes": 2**60}))
        room_bytes = (kv_bytes or 0) * settings.gpus
        server["kv_tokens"] = blocks * machine.block_tokens if blocks else int(room_bytes // machine.kv_bytes(True))
    return ServeKeys(changes(), given.unmodelled + given.unread())


class _Flags:
    """Remembers which were read."""

    def __init__(self, flags: dict[str, list[str]]) -> None:
        self.flags, self._read, self.unmodelled = flags, set[str](), list[str]()

    def text(self, name: str, default: str = "") -> str:
        self._read.add(name)
        if len(values := self.flags.get(name, [default])) != 1:
            raise InputError(f"--from-vllm: --{name} takes one value, and has {len(values)}. Check the line's quotes.")
        return values[0]

    def count(self, name: str) -> int | None:
        """As vLLM reads them: 8k is 8,000, and 8K is 8,192."""
        if not (text := self.text(name)) and name not in self.flags:
            return None
        if not (parts := re.fullmatch(r"(\d{1,18})()|(\d{1,9}(?:\.\d+)?)([kmgt])", text, re.IGNORECASE)):
            raise InputError(f"--from-vllm: --{name} takes a whole number, not '{text:.40}'. Write its value in.")
        if parts[1]:
            count = int(parts[1])
        else:
            count = int(float(parts[3]) * (1024 if parts[4].isupper() else 1000) ** " kmgt".index(parts[4].lower()))
        if not count:
            raise InputError(f"--from-vllm: --{name} must be at least 1.")
        return count

    def number(self, name: str) -> float | None:
        text = self.text(name)
        try:
            return float(text) if name in self.flags else None
        except ValueError:
            raise InputError(f"--from-vllm: --{name} takes a number, not '{text:.40}'. Write its value in.") from None

    def switch(self, name: str) -> bool | None:
        self._read |= {name, f"no-{name}"}
        return next((each == name for each in reversed(self.flags) if each in (name, f"no-{name}")), None)

    def bits(self, name: str) -> int | None:
        """Of a type that names them. Methods such as `modelopt` leave that to the checkpoint."""
        text = self.text(name, "auto").lower()
        for bits, pattern in {4: r"fp4|int4|awq|gptq|^w4", 8: r"fp8|int8", 16: r"float16"}.items():
            if re.search(pattern, text):
                return bits
        self.unmodelled += [f"--{name}"] * (text not in ("auto", "none"))
        return None

    def unread(self) -> list[str]:
        return [
            f"--{name}"
            for name, values in self.flags.items()
            if name not in self._read
            and not _HARMLESS.fullmatch(name.partition(".")[0])
            and " ".join(values) not in _AS_SIMULATED.get(name, ())
        ]


def _model(name: str, fetch: Callable[[str], str]) -> str:
    """A file, or else the catalogue's model of that shape, or else what `fetch` gives."""
    for path in (Path(name, "config.json"), Path(name)) if len(name) < 1000 else ():
        if path.is_file():
            return str(path.absolute())

    def shape(hub: str) -> str:
        return _TUNED.sub("", hub.rstrip("/").rpartition("/")[2].lower()).removesuffix("-fp8")

    known = {shape(each): ours for ours, hub in hub_names().items() for each in (ours, hub)}
    if shape(name) in known:
        return known[shape(name)]
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise InputError(
            f"--from-vllm: '{name:.100}' is not in the catalogue, not a folder here, and no name on Hugging Face. "
            "Copy its config.json here, and put that file in its place in the line."
        )
    return fetch(name)


def _speculation(given: _Flags, fetch: Callable[[str], str]) -> dict[str, Any]:
    try:
        config = json.loads(given.text("speculative-config", "{}"))
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise InputError(
            "--from-vllm: --speculative-config is not a JSON table. Inside the line it needs its own quotes, which the "
            'shell may have taken. Put the line in a file, and pass "$(cat FILE)".'
        )
    config |= {key: given.text(name) for name, key in _SPECULATION.items() if name in given.flags}
    config |= {
        name.partition(".")[2]: given.text(name) for name in given.flags if name.startswith("speculative-config.")
    }
    if not config:
        return {"draft": "none"}
    method, model = (str(config.pop(key, None) or "") for key in ("method", "model"))
    if not (depth := str(config.pop("num_speculative_tokens", ""))).isdecimal() or len(depth) > 9:
        raise InputError("--from-vllm: speculation needs num_speculative_tokens, as a whole number. Add it.")
    given.unmodelled += [
        f"{key} in --speculative-config" for key in config if not key.startswith(("prompt_lookup", "quantization"))
    ]
    if method.startswith("ngram") or model.strip("[]") == "ngram":
        draft = "ngram"
    elif method.endswith("mtp"):
        draft = "mtp"
    elif model:
        draft = _model(model, fetch)
    else:
        given.unmodelled.append(f"speculation by {method or 'no named model':.40}")
        return {"draft": "none"}
    return {"draft": draft, "draft_tokens": int(depth)}
