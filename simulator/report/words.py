"""Numbers and causes in words, the same in the terminal and in pages."""

from collections.abc import Sequence
from math import isnan

from simulator.hardware.engines import fitted

# For each cause: what it means, and what to try.
CAUSE_WORDS = {
    "infeasible": (
        "being too slow or too large even alone on an idle server",
        "a longer deadline, a faster or larger GPU, or a smaller model",
    ),
    "radio": ("a slow or dead radio link", "more bandwidth or power, smaller attachments, or a smaller cell"),
    "network": ("time on the backhaul", "a nearer server, faster links, or another network.routing"),
    "compute": ("waiting for the GPU, or sharing it", "less load, a faster GPU, or another policy"),
    "memory": ("waiting for room in KV memory", "a GPU with more memory, fewer server.kv_bits, or no draft model"),
    "epoch": ("waiting for a decision", "a shorter server.epoch_s or server.decision_delay_s"),
    "batch_mates": ("padding, and waiting for others in a batch", "server.max_batch_s, or a continuous policy"),
    "prediction": ("a wrong prediction of length or acceptance", "better predictions, or more server.deadline_margin"),
    "outage": ("a server or link that was down", "a second server or link to route around it"),
    "drafting": (
        "drafting on the device",
        "a faster device, fewer server.draft_tokens, or a policy that does without it",
    ),
    "no_streaming": (
        "a static batch, which does not stream its first token before its last",
        "a continuous policy, such as --policy fcfs-ad",
    ),
    "cold_start": (
        "waiting for a replica to boot, or for a model to load",
        "more server.replicas at the start, a lower control.target_load, or a shorter server.boot_s",
    ),
}
RADIO_WORDS = {
    "crowding": "a crowded cell",
    "signal": "a weak, faded or blocked signal",
    "access_delay": "the fixed delay of getting on the air",
}
# For each term: how to tell that a page uses it, and what it means.
TERMS = {
    "AD": (r"\bAD\b|\bad-|-ad\b", "Autoregressive decoding: each pass of the model makes one token for each request."),
    "SD": (
        r"\bSD\b|\bsd-|-sd\b",
        "Speculative decoding: a small draft model guesses a few tokens, and one pass of the large model checks them.",
    ),
    "KV": (r"\bKV\b", "The key-value cache: GPU memory that a request holds for each token of its prompt and answer."),
    "Prefill, decode": (r"\bprefill", "Reading the prompt, and then making the answer's tokens."),
    "Miss": (r"\b[Mm]iss(es|ed)?\b", "A request that was late, or was rejected, aborted or lost."),
    "Goodput": (r"\b[Gg]oodput", "Requests answered on time, each second."),
    "Epoch": (r"\bepochs?\b(?!\.csv)", "One of the regular moments at which a policy decides what to run."),
    "Backhaul": (r"\bbackhaul", "The wired links between cells and servers."),
    "SNR": (r"\bSNR\b", "Signal-to-noise ratio. A higher one carries more bits in the same bandwidth."),
    "p50, p90, p99": (r"\bp(50|90|99)\b", "The value that 50%, 90% or 99% of requests do not exceed."),
    "Seed": (r"\b[Ss]eeds?\b", "Fixes the random draws. Runs with one seed meet the same requests and channels."),
}


def percent(share: float | None) -> str:
    """To a tenth of a point, but never 100% or 0% for a share that is not."""
    if share is None or isnan(share):
        return "-"
    return ">99.9%" if 0.9995 <= share < 1 else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def number(value: float | None) -> str:
    """To three digits, or whole if it has more, and never with an exponent."""
    if value is None or isnan(value):
        return "-"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{float(f'{value:.3g}'):.9f}".rstrip("0").rstrip(".")


def seconds(time_s: float) -> str:
    """A time on the run's clock, with no digit lost."""
    return f"{time_s:,.10g}"


def between(low: int, high: int, link: str = " to ") -> str:
    return f"{low:,}" if low == high else f"{low:,}{link}{high:,}"


def range_text(factors: Sequence[float], outcome: str, wide: bool) -> str:
    """`factors` are a summary's `pass_time_range`, and `outcome` is what follows from them."""
    faster, slower = factors
    text = f"Real passes may take {faster:g} to {slower:g} times as long as these, and then {outcome}."
    measurable = wide and slower > fitted()["range"]["measured"][1]
    return text + " To narrow that, run balance-sim measure on your server." * measurable


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"
