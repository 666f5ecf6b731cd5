"""A `vllm serve` line as people paste it, split into its model and its flags. Nothing in it is run or expanded."""

import re
import shlex
from itertools import takewhile
from typing import NamedTuple

from simulator.errors import InputError

_LONGEST = 100_000  # letters
_STARTS = re.compile(r"vllm\.entrypoints\..*api_server|.*vllm-openai.*")  # a module, or an image, in place of `serve`
_SHORT = {
    "tp": "tensor-parallel-size", "pp": "pipeline-parallel-size", "dp": "data-parallel-size", "q": "quantization",
    "sc": "speculative-config", "ep": "enable-expert-parallel", "cc": "compilation-config", "n": "nnodes",
    "device-memory-utilization": "gpu-memory-utilization",
}  # fmt: skip


class ServeWords(NamedTuple):
    model: str
    flags: dict[str, list[str]]  # by long name, with no dashes before it. Of a flag that is repeated, the last counts.
    variables: list[str]  # the names of vLLM's own in its environment


def split_line(line: str) -> ServeWords:
    before, words = _around_start(_words(line))
    flags: dict[str, list[str]] = {}
    values = positional = list[str]()
    for word in words:
        if flag := re.fullmatch(r"--?([A-Za-z][\w-]*)((?:\.[^=]*)?)(?:=(.*))?", word, re.DOTALL):
            name = flag[1].replace("_", "-")
            name = _SHORT.get(name, name) + flag[2]
            flags.pop(name, None)
            values = flags[name] = [] if flag[3] is None else [flag[3]]
        else:
            values.append(word)
    if len(models := positional + flags.pop("model", [])) != 1:
        raise InputError("--from-vllm: put one model straight after vllm serve, as in vllm serve Qwen/Qwen3-8B.")
    variables = [name for word in before for name in re.findall(r"^(?:--env=)?(VLLM_\w+)=", word)]
    return ServeWords(models[0], flags, variables)


def _words(line: str) -> list[str]:
    if len(line) > _LONGEST:
        raise InputError(f"--from-vllm: the line is longer than the limit of {_LONGEST:,} letters.")
    if re.search("[\u2018\u2019\u201c\u201d]|\\s[\u2013\u2014]", line):
        raise InputError("--from-vllm: the line has curly quotes or long dashes. Retype them as plain ones.")
    line = re.sub(r"(?m)^\s*#.*", "", line.replace("\u00a0", " "))
    line = re.sub(r"\s\d(?=>)", " ", re.sub(r"\\[ \t]*\r?\n", " ", line))  # the 2 of 2>&1 is no flag's value
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return [word for word in lexer if word.strip()]
    except ValueError as error:
        raise InputError(f"--from-vllm: the line cannot be split into words ({error}). Check its quotes.") from None


def _around_start(words: list[str]) -> tuple[list[str], list[str]]:
    """Those before the server's own, and its own up to where the shell would end the command."""
    serves = [at for at, word in enumerate(words) if word == "serve" and at and words[at - 1].endswith("vllm")]
    starts = serves or [at for at, word in enumerate(words) if _STARTS.fullmatch(word)][-1:]
    if len(starts) != 1:
        raise InputError('--from-vllm takes one whole line in quotes, such as "vllm serve Qwen/Qwen3-8B -tp 2".')
    own = takewhile(lambda word: word.strip(";&|<>") and word != "#", words[starts[0] + 1 :])
    return words[: starts[0]], list(own)
