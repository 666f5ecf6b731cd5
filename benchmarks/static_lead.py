"""`balance-plus` against BALANCE and its two baselines, on each bundled scenario as it is, over five seeds.

`python -m benchmarks.static_lead [SCENARIO ...]` prints the manual's table. It takes about half an hour.
"""

import sys
from statistics import mean

import simulator
from simulator.bundled import bundled
from simulator.errors import InputError

POLICIES = ("balance", "ad-only", "sd-only", "balance-plus")
SEEDS = range(1, 6)


def on_time_percent(name: str, policy: str) -> float | None:
    """None if the policy cannot run the scenario, or no request in it has a limit."""
    try:
        summaries = [simulator.run(simulator.load(name, {"seed": seed}), policy).summary for seed in SEEDS]
    except InputError:
        return None
    return None if summaries[0]["on_time_share"] is None else 100 * mean(each["on_time_share"] for each in summaries)


if __name__ == "__main__":
    print("| Scenario |", " | ".join(f"`{policy}`" for policy in POLICIES), "|\n|---|---|---|---|---|")
    for name in sys.argv[1:] or bundled("scenarios"):
        shares = [on_time_percent(name, policy) for policy in POLICIES]
        print(f"| `{name}` |", " | ".join("" if share is None else f"{share:.1f}" for share in shares), "|", flush=True)
