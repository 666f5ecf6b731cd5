"""What a summary says of the hardware: how far its times can be trusted, and who could not draft."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from simulator.hardware.machine import Machine
from simulator.hardware.trust import LONGEST_TOKENS
from simulator.request import Floats, Ints, Requests
from simulator.results.records import ServerLog

_FEW = 0.05  # of the requests, which do not set a run's trust


def trust(requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog]) -> tuple[str, str]:
    """`measured`, `interpolated` or `outside` what was validated, and why."""
    outside = [reason for server in servers for reason in server.machine.unvalidated]
    if np.count_nonzero(requests.input_tokens + requests.output_tokens > LONGEST_TOKENS) > _FEW * len(requests):
        outside.append(f"requests of over {LONGEST_TOKENS:,} tokens")
    if outside:
        return "outside", "no measurement covers " + "; ".join(dict.fromkeys(outside))
    scaled = {
        "this server": not all(server.machine.measured for server in servers),
        "speculation": np.count_nonzero(records["drafted"]) > _FEW * len(requests),
        "static batches": not all(server.streams for server in servers),
    }
    if parts := [part for part, used in scaled.items() if used]:
        return "interpolated", f"scaled from measurements, which do not include {' or '.join(parts)}"
    return "measured", "its times were fitted to measurements of this card, model and precision"


def widest_range(machines: Iterable[Machine]) -> list[float]:
    """The least and the greatest factor by which real passes may differ from ours."""
    faster, slower = zip(*(machine.pass_time_range for machine in machines), strict=True)
    return [min(faster), max(slower)]


def tokens_per_round(records: dict[str, Floats], servers: Sequence[ServerLog], warm: int) -> float | None:
    """Of the requests that drafted, after the first `warm`. It is vLLM's mean acceptance length."""
    drafted = warm + np.flatnonzero(records["drafted"][warm:])
    streams = np.array([server.streams for server in servers])[records["server"][drafted].astype(int)]
    tokens = float((records["generated_tokens"][drafted] - streams).sum())  # a stream's first comes from its prefill
    rounds = tokens - float(records["accepted"][drafted].sum())
    return tokens / rounds if rounds > 0 else None


def hardware_warnings(servers: Sequence[ServerLog]) -> list[str]:
    machines = [server.machine for server in servers]
    warnings = [warning for machine in machines for warning in machine.warnings]
    warnings += [machine.draft.warning for machine in machines if machine.draft and machine.draft.warning]
    return list(dict.fromkeys(warnings))


def hardware_notes(requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog]) -> list[str]:
    notes: list[str] = []
    kinds: dict[tuple[str, str], list[int]] = {}  # the numbers of the replicas that are alike
    for number, server in enumerate(servers):
        kinds.setdefault((server.name, server.model), []).append(number)
    for numbers in kinds.values():
        server = servers[numbers[0]]
        served = np.isin(records["server"], numbers) & (records["generated_tokens"] > 0) & (records["drafted"] == 0)
        lengths = (requests.input_tokens + requests.output_tokens)[served]
        where = f" at {server.name}" if len(kinds) > 1 else ""
        notes += server.machine.notes
        notes += [
            f"{count:,} request{'s' * (count > 1)}{where} could not draft: {reason}."
            for count, reason in _undraftable(server, lengths)
            if count
        ]
    return list(dict.fromkeys(notes))


def _undraftable(server: ServerLog, lengths: Ints) -> Iterator[tuple[int, str]]:
    machine, width = server.machine, server.settings.draft_tokens + 1
    if not (draft := machine.draft):
        return
    if machine.longest_tokens(True) < 1:
        yield len(lengths), f"{draft.name} does not fit in memory beside the target"
    elif server.streams and width > server.settings.max_batch_tokens:
        yield len(lengths), f"a round of {width} tokens is over server.max_batch_tokens"
    else:
        context = min(draft.context_tokens, machine.target.context_tokens)
        long, large = (
            int(np.count_nonzero(lengths + width > most)) for most in (context, machine.longest_tokens(True))
        )
        whose = "draft" if context == draft.context_tokens else "target"
        yield long, f"with a round's drafts, that would pass the {whose}'s context of {context:,} tokens"
        yield large - long, f"with the draft's KV, memory holds only {machine.longest_tokens(True):,} tokens"
