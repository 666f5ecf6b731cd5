"""A server as the `vllm serve` line that starts it, and back. The flags are those of vLLM 0.36."""
