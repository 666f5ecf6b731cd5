"""The formats of trace and log that are known by their columns. `a|b` is whichever of the two a row has."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from simulator.tables.mapping import TimeUnit

REQUIRED = ("arrival_s", "input_tokens", "output_tokens")
DURATIONS = ("deadline_s", "deadline_per_token_s", "measured_ttft_s", "measured_latency_s", "think_s")
NATIVE_OPTIONAL = (
    *DURATIONS, "acceptance", "attachment_bytes", "cached_tokens", "class", "user", "surge",
    "session", "history_tokens", "hash_ids", "block_tokens", "model",
)  # fmt: skip
# The times of day that give measured durations. Where a log has both, they win, since their unit is sure.
STAMPS = {"first_token_at": "measured_ttft_s", "ended_at": "measured_latency_s"}
# What one server's load would have only one of. Each is also a key of `workload.trace.where`.
GROUPS = ("model", "replica", "service", "benchmark")
# How a benchmark sent its requests, for when it did not save their times.
LOAD = ("max_concurrency", "request_rate", "burstiness")


class Skip(NamedTuple):
    """Rows that are not requests which a server answered."""

    column: str
    cells: str  # a pattern, in lower case
    reason: str


@dataclass(frozen=True)
class Format:
    name: str
    required: tuple[str, str, str]  # its names for the arrival time, the input tokens and the output tokens
    unit: TimeUnit | None  # of its times; None where they are dates
    marks: tuple[str, ...] = ()  # other columns that it is known by
    optional: dict[str, str] = field(default_factory=dict)  # by our names
    units: dict[str, TimeUnit] = field(default_factory=dict)  # of the durations that are not in seconds
    doubt: str = ""  # why its unit is only an assumption
    block_tokens: int = 512  # that each of its hash_ids names
    added_prompts: bool = False  # a turn with no time gives only the tokens that it adds to its session
    is_log: bool = False  # known by its marks alone, since its first rows may be of other things than requests
    # Who counted its tokens. A gateway passes on any provider's usage, and a load generator counts prompts itself.
    counted_by: Literal["trace", "gateway", "generator"] = "trace"
    skips: tuple[Skip, ...] = ()
    parts: dict[str, str] = field(default_factory=dict)  # lengths that are the sum of the columns that fit a pattern
    unknown_cached_is_0: bool = False  # its writers put 0 where the server gave no count of cached tokens


NO_CALL = "of other spans than calls to a model"
_FAILED = "of failed calls"
_CUT_SHORT = "of calls that were cut short"
_CACHE_HIT = "of cache hits, which reached no server"
_TRUE = "t|true|1"
_MOONCAKE = Format(
    "mooncake",
    ("timestamp", "input_length", "output_length"),
    "ms",
    marks=("hash_ids",),
    optional={"session": "session_id|session", "think_s": "delay", "context_mode": "context_mode"},
    units={"think_s": "ms"},
    added_prompts=True,
)

# The first that fits is taken. Any of them may have the native format's optional columns too.
TRACES = (
    Format("native", REQUIRED, "s", optional={"attempt": "attempt"}),
    Format("azure", ("TIMESTAMP", "ContextTokens", "GeneratedTokens"), None, optional={"images": "NumImages"}),
    Format(
        "burstgpt",
        ("Timestamp", "Request tokens", "Response tokens"),
        "s",
        optional={"session": "Session ID", "measured_latency_s": "Elapsed time", "model": "Model"},
        counted_by="gateway",
    ),
    Format(
        "qwen-bailian",
        _MOONCAKE.required,
        "s",
        marks=("chat_id",),
        optional={"chat": "chat_id", "parent_chat": "parent_chat_id"},
        block_tokens=16,
    ),
    _MOONCAKE,
    replace(_MOONCAKE, marks=(), doubt="Mooncake's columns, but not its hash_ids"),
    Format("vidur", ("arrived_at", "num_prefill_tokens", "num_decode_tokens"), "s"),
    Format("splitwise", ("arrival_timestamp", "prompt_size", "token_size"), "s"),
    Format(
        "llmservingsim",
        ("arrival_time_ns", "input_toks", "output_toks"),
        "ns",
        optional={"session": "session_id", "think_s": "previous tool_duration_ns"},
        units={"think_s": "ns"},
    ),
    Format(
        "vllm-bench",  # and SGLang's
        ("start_times", "input_lens", "output_lens"),
        "s",
        optional={
            "measured_ttft_s": "ttfts",
            "measured_latency_s": "latencies",
            "token_gaps_s": "itls",
            "benchmark": "benchmark",
            **{name: name for name in LOAD},
        },
        counted_by="generator",
        skips=(Skip("total_input_tokens", ".+", "of runs that were saved without their requests"),),
    ),
)


def _attribute(*names: str) -> str:
    """`nested.unpack` lifts a span's attributes out. In a table of spans they stay under `attributes`."""
    return "|".join([*names, *(f"attributes.{name}" for name in names)])


# Beside OpenTelemetry's present names are its older ones, and those of vLLM, SGLang, OpenLLMetry and OpenInference.
_SPAN_OUTPUT = _attribute("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_SPAN_KIND = _attribute("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_SPANS = Format(
    "opentelemetry",
    (
        "startTimeUnixNano|start_time",
        _attribute("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        _SPAN_OUTPUT,
    ),
    None,
    marks=("startTimeUnixNano|start_time", "startTimeUnixNano|span_id|context.span_id"),
    optional={
        "ended_at": "endTimeUnixNano|end_time",
        "measured_latency_s": "duration_ms",
        "measured_ttft_s": _attribute("gen_ai.response.time_to_first_chunk", "gen_ai.latency.time_to_first_token"),
        "cached_tokens": _attribute(
            "gen_ai.usage.cache_read.input_tokens",
            "gen_ai.usage.input_tokens.cached",
            "gen_ai.usage.cached_tokens",
            "llm.token_count.prompt_details.cache_read",
        ),
        "cache_write_tokens": _attribute("gen_ai.usage.cache_creation.input_tokens"),
        "total_tokens": _attribute("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total"),
        "session": _attribute("gen_ai.conversation.id", "session.id"),
        "model": _attribute("gen_ai.request.model", "gen_ai.response.model", "llm.model_name"),
        "replica": f"server.address and port|{_attribute('server.address', 'gen_ai.openai.api_base')}",
        "service": "service.name",
        "trace": "trace_id|context.trace_id",
        "span": "span_id|context.span_id",
        "parent_span": "parent_span_id|parent_id",
        "span_name": "name|operationName",
        "span_kind": _SPAN_KIND,
    },
    units={"measured_latency_s": "ms"},
    is_log=True,
    counted_by="gateway",
    skips=(
        Skip("status.code|status|otel.status_code|error", "2|(status_code_)?error|true", _FAILED),
        Skip("error.type", ".+", _FAILED),
        Skip(_attribute("litellm.cache_hit"), _TRUE, _CACHE_HIT),
        # An agent's span may repeat the tokens of the calls within it.
        Skip(_SPAN_KIND, ".*(agent|tool|workflow|embedding|retrieval).*", NO_CALL),
        Skip(_SPAN_OUTPUT, "", NO_CALL),
    ),
)
_LANGFUSE = Format(
    "langfuse",
    (
        "startTime",
        "usageDetails.input|usageDetails.prompt_tokens",
        "usageDetails.output|usageDetails.completion_tokens",
    ),
    None,
    marks=("startTime", "type", "usageDetails|usageDetails.input|usageDetails.output|usageDetails.prompt_tokens"),
    optional={
        "first_token_at": "completionStartTime",
        "ended_at": "endTime",
        "measured_ttft_s": "timeToFirstToken",
        "measured_latency_s": "latency",
        "cached_tokens": "|".join(
            f"usageDetails.{name}"
            for name in ("input_cached_tokens", "input_cache_read", "cache_read_input_tokens", "cached_tokens")
        ),
        "total_tokens": "usageDetails.total|usageDetails.total_tokens",
        "session": "sessionId",
        "user": "userId",
        "model": "providedModelName|model",
        "replica": "metadata.api_base",
        "trace": "traceId",
        "span": "id",
        "parent_span": "parentObservationId",
        "span_name": "name",
        "span_kind": "type",
    },
    is_log=True,
    counted_by="gateway",
    skips=(
        Skip("type", "span|event|agent|tool|chain|retriever|evaluator|embedding|guardrail", NO_CALL),
        Skip("level", "error", _FAILED),
        Skip("metadata.cache_hit", _TRUE, _CACHE_HIT),
    ),
    # Cached and reasoning tokens are counted apart from the others. Tiers of price and of caching repeat them.
    parts={
        "input_tokens": "usagedetails(?!.*(priority|ephemeral|total))(.*input.*|prompttokens|cached.*)",
        "output_tokens": "usagedetails(?!.*(priority|total))(.*output.*|completiontokens)",
    },
    unknown_cached_is_0=True,
)

LOGS = (
    Format(
        "litellm",
        ("startTime", "prompt_tokens", "completion_tokens"),
        "s",
        marks=("startTime", "prompt_tokens", "completion_tokens", "call_type|cache_hit|completionStartTime|spend"),
        optional={
            "first_token_at": "completionStartTime",
            "ended_at": "endTime",
            "measured_latency_s": "request_duration_ms",
            "cached_tokens": "|".join(
                f"metadata.{usage}.{name}"
                for usage in ("usage_object", "additional_usage_values")
                for name in ("prompt_tokens_details.cached_tokens", "cache_read_input_tokens")
            ),
            "total_tokens": "total_tokens",
            "session": "session_id",
            "user": "end_user",  # its `user` owns the key, and is often one for all
            "model": "model",
            "replica": "api_base|model_id",
        },
        units={"measured_latency_s": "ms"},
        is_log=True,
        counted_by="gateway",
        skips=(Skip("status", "failure", _FAILED), Skip("cache_hit", _TRUE, _CACHE_HIT)),
    ),
    Format(
        "guidellm",
        ("request_start_time", "prompt_tokens", "output_tokens"),
        "s",
        marks=("request_start_time", "request_latency"),
        optional={
            "measured_ttft_s": "time_to_first_token_ms",
            "measured_latency_s": "request_latency",
            "cached_tokens": "cached_tokens|input_metrics.cached_tokens",
            "session": "info.conversation_id",
            "benchmark": "benchmark",
            "sample_of": "sample_of",
        },
        units={"measured_ttft_s": "ms"},
        is_log=True,
        counted_by="generator",
        skips=(
            Skip("status", "errored", _FAILED),
            Skip("status", "incomplete", _CUT_SHORT),
            Skip(
                "status", "not kept", "of a benchmark whose report kept none of its requests; run it with no sampling"
            ),
        ),
    ),
    Format(
        "aiperf",
        ("metadata.request_start_ns", "metrics.input_sequence_length.value", "metrics.output_sequence_length.value"),
        "ns",
        marks=("metadata.request_start_ns",),
        optional={
            "measured_ttft_s": "metrics.time_to_first_token.value",
            "measured_latency_s": "metrics.request_latency.value",
            "cached_tokens": "metrics.usage_prompt_cache_read_tokens.value",
            # A conversation of the data set may be sent many times, each under its own correlation id.
            "session": "metadata.x_correlation_id|metadata.conversation_id",
        },
        units={"measured_ttft_s": "ms", "measured_latency_s": "ms"},
        is_log=True,
        counted_by="generator",
        skips=(
            Skip("metadata.benchmark_phase", "warmup", "of the benchmark's warm-up"),
            Skip("error.code|error.message", ".+", _FAILED),
            Skip("metadata.was_cancelled", _TRUE, _CUT_SHORT),
        ),
    ),
    _LANGFUSE,
    replace(
        _LANGFUSE,
        required=("startTime", "usage.input", "usage.output"),
        marks=("startTime", "type", "traceId", "usage.input"),
        optional=_LANGFUSE.optional | {"total_tokens": "usage.total"},
        parts={},
    ),
    replace(  # as Jaeger has them
        _SPANS,
        unit="us",
        marks=("startTime", "duration", "spanID", "operationName"),
        optional=_SPANS.optional | {"measured_latency_s": "duration"},
        units={"measured_latency_s": "us"},
    ),
    _SPANS,
)
