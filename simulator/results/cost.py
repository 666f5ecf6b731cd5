"""What a run's replicas cost, each from when it was asked for until it stopped or the run ended."""

from collections.abc import Sequence
from typing import Any

from simulator.results.records import ServerLog


def cost_figures(servers: Sequence[ServerLog], end_s: float, output_tokens: int) -> dict[str, Any]:
    """`output_tokens` are those of the requests that were answered. There is a total only if every card has a price."""
    hours = [server.machine.gpus * server.life_s(end_s) / 3600 for server in servers]
    prices = [price for server in servers if (price := server.settings.price_per_hour) is not None]
    total = sum(own * price for own, price in zip(hours, prices, strict=True)) if len(prices) == len(hours) else None
    return {
        "gpu_hours": sum(hours),
        "total": total,
        "per_million_output_tokens": total / output_tokens * 1e6 if total is not None and output_tokens else None,
    }


def cost_notes(servers: Sequence[ServerLog]) -> list[str]:
    unpriced = dict.fromkeys(server.name for server in servers if server.settings.price_per_hour is None)
    if unpriced and any(server.settings.price_per_hour is not None for server in servers):
        return [f"There is no total cost, since price_per_hour is not set for {', '.join(unpriced):.200}."]
    return []
