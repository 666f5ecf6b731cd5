"""How long a request would take by itself on an idle server: the yardstick for every miss."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simulator.hardware.alone import padded_alone_s, streamed_alone_s
from simulator.request import Bools, Floats, Ints, Requests
from simulator.results.records import ServerLog


class Alone(NamedTuple):
    """The quickest server and mode's times. They are infinite for a request that fits on no server."""

    prefill_s: Floats
    decode_s: Floats
    first_token_s: Floats  # the soonest that any server and mode could release a token
    later_token_s: Floats  # and the least time for each one after it

    @property
    def total_s(self) -> Floats:
        return self.prefill_s + self.decode_s


def own_models(
    servers: Sequence[ServerLog], requests: Requests, records: dict[str, Floats], rows: Ints
) -> dict[str, Bools] | None:
    """By model, which of these requests it is the yardstick for: the one that served it, if it named any."""
    if requests.models is None:
        return None
    served = [servers[place].model if place >= 0 else "" for place in records["server"][rows].astype(int).tolist()]
    own = [(model,) if model and named else named for model, named in zip(served, requests.models[rows], strict=True)]
    return {
        model: np.array([not named or model in named for named in own], bool)
        for model in {server.model for server in servers}
    }


def served_alone(
    servers: Sequence[ServerLog], prompt: Ints, cached: Ints, output: Ints | Floats, acceptance: Floats,
    counts: dict[str, Bools] | None = None,
) -> Alone:  # fmt: skip
    """Under SD the times are those expected from `acceptance`. `counts` has, by model, the requests it may serve."""
    best = Alone(*np.full((4, len(prompt)), np.inf))
    amounts = [amount.astype(float) for amount in (prompt, cached, output, acceptance)]
    kinds = {
        (log.model, log.machine, log.streams, log.settings.draft_tokens, log.settings.max_batch_tokens): log
        for log in servers
    }
    for server in kinds.values():
        for prefill_s, decode_s in _in_each_mode(server, *amounts):
            if counts:
                prefill_s, decode_s = np.where(counts[server.model], (prefill_s, decode_s), np.inf)
            quicker = prefill_s + decode_s < best.total_s
            first_s = prefill_s if server.streams else prefill_s + decode_s
            later_s = decode_s / np.maximum(output - 1, 1) if server.streams else 0
            best = Alone(
                np.where(quicker, prefill_s, best.prefill_s),
                np.where(quicker, decode_s, best.decode_s),
                np.minimum(first_s, best.first_token_s),
                np.minimum(later_s, best.later_token_s),
            )
    return best


def _in_each_mode(
    server: ServerLog, prompt: Floats, cached: Floats, output: Floats, acceptance: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """The prefill and decode times under AD, and then under SD if there is a draft. Infinite where it cannot fit."""
    machine, settings = server.machine, server.settings
    for depth in (0, settings.draft_tokens) if machine.draft else (0,):
        if server.streams:
            shape = prompt, np.minimum(cached, prompt - 1), output, acceptance
            prefill_s, decode_s = streamed_alone_s(machine.round(depth), settings.max_batch_tokens, *shape)
        else:
            prefill_s, decode_s = padded_alone_s(machine.round(depth), prompt, output, acceptance)
        fits = prompt + output + (depth and depth + 1) <= machine.longest_tokens(depth > 0)
        yield np.where(fits, prefill_s + machine.host_s(prompt), np.inf), np.where(fits, decode_s, np.inf)
