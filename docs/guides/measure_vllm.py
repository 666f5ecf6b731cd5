"""Times vLLM's passes, as rows for `balance-sim calibrate`. Run it where vLLM and the GPU are.

python measure_vllm.py meta-llama/Llama-3.1-8B steps.csv --kv-tokens 40000
"""

import argparse
import csv
import itertools
import os
import random
from statistics import mean
from time import perf_counter

COLUMNS = "prefill_tokens", "prefill_context", "prefill_sequences", "decode_sequences", "decode_context", "seconds"
BUDGET = 2048  # tokens in a pass
BATCHES = 1, 4, 16, 32, 64, 128, 256
CONTEXTS = 128, 512, 2048
REPEATS = 3


def measure(engine, sampling, kv_tokens, longest):
    """Yields a row for each timed pass. `sampling` is vLLM's SamplingParams."""
    ids = map(str, itertools.count())

    def add(input_tokens, output_tokens):
        name, prompt = next(ids), random.choices(range(100, 10_000), k=input_tokens)
        engine.add_request(name, {"prompt_token_ids": prompt}, sampling(max_tokens=output_tokens, ignore_eos=True))
        return name

    def timed():
        start = perf_counter()
        outputs = engine.step()
        return perf_counter() - start, outputs

    for batch, context in itertools.product(BATCHES, CONTEXTS):
        # The first members decode while the last still prefill, and nobody may be preempted or finish.
        most_output = 2 * batch * context // BUDGET + 5 * REPEATS + 8
        if batch * (context + most_output + 16) + BUDGET > kv_tokens or context + most_output > longest:
            continue
        members = [add(context, most_output) for _ in range(batch)]
        while len(engine.step()) < batch:
            pass
        for _, tokens in itertools.product(range(REPEATS), (0, 256, 1024, BUDGET - batch)):
            if tokens:
                add(tokens, 1)
            seconds, outputs = timed()
            made = mean(len(output.outputs[0].token_ids) for output in outputs if output.request_id in members)
            yield tokens, 0, int(tokens > 0), batch, context + made - 2, seconds
        engine.abort_request(members)

    chunks = (min(kv_tokens, longest) - 32) // BUDGET
    for _ in range(REPEATS if chunks else 0):
        add(chunks * BUDGET, 1)
        for chunk in range(chunks):
            yield BUDGET, chunk * BUDGET, 1, 0, 0, timed()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("out", help="the CSV file to create")
    parser.add_argument("--kv-tokens", type=int, required=True, help="at most the KV cache size that vLLM logs")
    parser.add_argument("--max-model-len", type=int, default=16_416)
    options = parser.parse_args()

    # With the engine in this process and no scheduling ahead, one step is one pass.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    with open(options.out, "x", newline="") as file:
        llm = LLM(
            options.model,
            async_scheduling=False,
            enable_prefix_caching=False,
            max_num_batched_tokens=BUDGET,
            max_num_seqs=max(BATCHES) + 1,
            max_model_len=options.max_model_len,
        )
        rows = measure(llm.llm_engine, SamplingParams, options.kv_tokens, options.max_model_len)
        csv.writer(file).writerows(itertools.chain([COLUMNS], rows))


if __name__ == "__main__":
    main()
