"""From a running server to a GPU file: sends the designed load, fits it, and checks the fit on another load."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from simulator.calibration import design as loads
from simulator.calibration.output import check_out, write_whole
from simulator.calibration.regression import SpanFit, fit_spans
from simulator.calibration.remote.generator import LoadGenerator, Say, as_trace
from simulator.calibration.remote.signs import answer_notes, busy_signs, drafts
from simulator.calibration.served import Calibration, Served, compared
from simulator.calibration.timeline import Fullness, find_fullness, find_spans
from simulator.errors import InputError
from simulator.hardware.gpu import Gpu
from simulator.results.csvfile import write_records

_LEAST_SPANS = 8
_LEAST_CHECKED = 6
_USUAL_BUDGET, _USUAL_SEATS = 2048, 256


def measure(
    generator: LoadGenerator, served: Served, out: Path, say: Say, at_once: int = loads.MAX_AT_ONCE, force: bool = False
) -> Calibration | None:
    """Writes `out`, unless too little was measured. If the load was cut short, its requests are written beside it."""
    if not 2 <= at_once <= loads.MAX_AT_ONCE:
        raise InputError(f"--max-concurrency: should be from 2 to {loads.MAX_AT_ONCE}, not {at_once}.")
    check_out(out, force, (Path(served.source),))
    say(
        f"Sending {generator.endpoint.url} at most {loads.MAX_REQUESTS:,} requests and {at_once} at once, of up to "
        f"{loads.MAX_PROMPT_TOKENS:,} prompt and {loads.MAX_OUTPUT_TOKENS} output tokens each. They will slow its "
        f"other users. It stops within {generator.budget_s:g} s, or at Ctrl-C."
    )
    design = loads.Design(generator, served.model.context_tokens, at_once, say)
    generator.run(design.send)
    calibration = None
    try:
        if calibration := _calibrate(design, served, out.stem):
            calibration.write(out)
        else:
            say(f"Too little was measured for a fit, so {out} was not written.{_advice(design)}")
    finally:
        if generator.answers and (generator.ending != "done" or not calibration):
            say(f"The requests measured so far are in {_keep_requests(generator, out)}.")
    return calibration


def _advice(design: loads.Design) -> str:
    if design.alone and all(len(answer.chunk_s) == 1 for answer in design.alone):
        return " Each answer came whole. Go round any proxy that buffers streams, or use replay and then calibrate."
    return " Give a larger --budget-s." if design.generator.ending in ("done", "budget") else ""


def _calibrate(design: loads.Design, served: Served, name: str) -> Calibration | None:
    if not design.fitted:
        return None
    found, longest = design.budget, max(answer.input_tokens for answer in design.fitted)
    budget = found or max(_USUAL_BUDGET, 1 << longest.bit_length())
    spans, held = (
        find_spans(design.fitted, budget, design.delay_s),
        find_fullness(design.fitted, budget, design.delay_s),
    )
    if len(spans.seconds) < _LEAST_SPANS or not spans.passes.decode_sequences.any():
        return None
    fit = fit_spans(spans, served)
    # The simulator sends each token when it is made, so a wait for the first chunk to fill counts as the host's.
    fit.rates["request_s"] += float(np.median([answer.chunk_s[0] - answer.token_s()[0] for answer in design.alone]))
    limits, seen, assumed = _limits(held, found, budget)
    method = (
        f"Fitted to {len(spans.passes):,} passes, worked out from the tokens of {len(design.fitted):,} requests to "
        f"{design.generator.endpoint.model}, with prompts of up to {longest:,} tokens and {held.sequences} at once."
    )
    sources = dict.fromkeys(("rates", "host", *(["curve"] if fit.curve else [])), method) | seen
    assumed |= {f"rates.{rate}": _why_unsure(rate, longest) for rate in fit.unsure}
    more = {"engine": design.generator.endpoint.engine, **_curve(fit, served)}
    gpu = served.gpu(name, fit.rates, assumed, held.kv_tokens, limits=limits, sources=sources, **more)
    warnings, notes = _remarks(design)
    fitted = Calibration(
        gpu, len(spans.passes), np.nan, np.nan, tuple(warnings), len(design.fitted), None, tuple(notes)
    )
    return _checked(fitted, design, served, gpu) if design.check else fitted


def _checked(fitted: Calibration, design: loads.Design, served: Served, gpu: Gpu) -> Calibration:
    with served.simulator(as_trace(design.check, 0)) as simulator:
        return compared(fitted, simulator.run(gpu))


def _limits(held: Fullness, found: int | None, budget: int) -> tuple[dict[str, int], dict[str, str], dict[str, str]]:
    """The limits, and the words on those that showed and on those that did not."""
    limits = {"max_batch_tokens": max(budget, held.sequences), "max_sequences": held.sequences}
    seen, assumed = {}, {}
    if found:
        seen["limits.max_batch_tokens"] = "From the number of passes that long prompts took."
    else:
        assumed["limits.max_batch_tokens"] = "No prompt was seen to be split. Set server.max_batch_tokens."
    if held.seats_full:
        seen["limits.max_sequences"] = "Other requests waited while that many ran."
    else:
        limits["max_sequences"] = max(held.sequences, _USUAL_SEATS)
        assumed["limits.max_sequences"] = f"{held.sequences} ran at once with none waiting. Set server.max_sequences."
    if held.kv_full:
        limits["kv_tokens"] = held.kv_tokens
        seen["limits.kv_tokens"] = "The most that it held when requests waited beside free seats; it may have more."
    else:
        assumed["limits.kv_tokens"] = (
            f"It held {held.kv_tokens:,} tokens and was not full. Set server.kv_tokens to the size that it logs."
        )
    return limits, seen, assumed


def _curve(fit: SpanFit, served: Served) -> dict[str, Any]:
    seconds = [float(f"{seconds:.5g}") for seconds in fit.curve.values()]
    curve = {"tokens": list(fit.curve), "seconds": seconds, "parameters": served.model.layer_parameters}
    return {"curve": curve} if fit.curve else {}


def _why_unsure(rate: str, longest: int) -> str:
    if rate == "mixed_kv_byte_s":
        return "It did not differ from kv_byte_s by more than the noise."
    return f"It could not be told from the noise, with prompts of up to {longest:,} tokens."


def _remarks(design: loads.Design) -> tuple[list[str], list[str]]:
    endpoint, warnings = design.generator.endpoint, []
    notes = [*design.notes, *answer_notes(design.fitted, endpoint.counts_tokens, design.alone)]
    if drafts(design.alone):
        warnings.append(
            "If the server drafts, that is inside these pass times. To ask about drafting, measure with it off."
        )
    if signs := busy_signs(design.alone):
        warnings.append(
            f"The server seems busy with others, or this machine does: requests sent alone {' and '.join(signs)}. "
            "That load is inside these times. Measure again when both are idle."
        )
    if len(design.check) < _LEAST_CHECKED:
        few = f"only {len(design.check)} requests" if design.check else "no other load"
        warnings.append(f"The fit was checked on {few}. Give a larger --budget-s, or check it with replay.")
    if endpoint.context_tokens:
        notes.append(f"The server takes at most {endpoint.context_tokens:,} tokens a request, which is not simulated.")
    return warnings, notes


def _keep_requests(generator: LoadGenerator, out: Path) -> Path:
    names = (out.with_name(f"{out.stem}-requests{f'-{number}' if number > 1 else ''}.csv") for number in count(1))
    path = next(name for name in names if not name.exists())
    write_whole(path, lambda scratch: write_records(as_trace(generator.answers, generator.answers[0].sent_s), scratch))
    return path
