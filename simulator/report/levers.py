"""What may be changed, given the causes of a run's misses. No lever loosens a limit or lessens the load.

A run's report suggests the likeliest, and `advise` measures them all.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from simulator.hardware.catalogue import find_gpu, gpu_names
from simulator.hardware.paper import PaperModel
from simulator.policies.registry import POLICIES
from simulator.policies.routing import ROUTERS
from simulator.results.radio_causes import RADIO_CAUSES
from simulator.scenario.machine import build_machine, with_limits
from simulator.scenario.radio import DIRECTIONS
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings

Change = dict[str, Any]  # as `--set` takes it

AT_THE_SERVER = "compute", "memory", "epoch", "batch_mates", "prediction"
_MORE = 2, 4, 16, 64  # times as much of a resource
_FASTER = 1.4, 3  # times the card's memory bandwidth
_SHIPPED: dict[str, tuple[Any, ...]] = {
    "policy": ("fcfs-ad", "fcfs-sd"),
    "policy_options.drop_hopeless": (False,),
    "radio.scheduler": ("proportional-fair",),
    "server.admission": ("after-upload",),
    "network.routing": ("nearest", "round-robin", "least-loaded", "cache-aware"),
}


class Lever(NamedTuple):
    """One thing to change, and the ways to change it."""

    name: str
    cures: tuple[str, ...]  # the causes that it is the remedy for
    options: list[Change]  # mildest first
    hardware: bool = False
    ladder: bool = True  # each option does all that those before it do, so if the last fails, all would
    caveat: str = ""
    likeliest: int | None = 0  # the option to suggest untried, if any


@dataclass(frozen=True)
class Diagnosis:
    """Of the runs as the scenario stands."""

    causes: dict[str, float]  # each one's share of the misses, with those of `RADIO_CAUSES` as parts of `radio`
    wasted_share: float  # of the GPU's time, spent on requests that missed
    retried_share: float  # the retries, as a share of the misses
    static: bool
    servers: int
    slow_downlink: bool = False  # it took more of the misses' time than the uplink did

    def has(self, *causes: str) -> bool:
        return sum(self.causes.get(cause, 0) for cause in causes) >= 0.1

    @property
    def leading(self) -> str:
        """Retries and hopeless work are no causes of their own in a run's results, but they decide the remedy."""
        cause = max((name for name in self.causes if name not in RADIO_CAUSES), key=self.causes.__getitem__)
        if cause in ("compute", "memory") and self.retried_share >= 0.4:
            return "retries"
        if cause == "compute" and self.wasted_share >= 0.3:
            return "hopeless"
        parts = {name: self.causes.get(name, 0) for name in RADIO_CAUSES}
        return max(parts, key=parts.__getitem__) if cause == "radio" and any(parts.values()) else cause


def find_levers(scenario: Scenario, policy: str | None, own_router: bool, found: Diagnosis) -> list[Lever]:
    """`policy` is None if it is the user's own."""
    levers = [
        *_policy_levers(scenario, policy, found),
        *_client_levers(scenario, found),
        *_batching_levers(scenario, found),
        *_memory_levers(scenario, found),
        *_replica_levers(scenario, found),
        *_card_levers(scenario, found),
        *_radio_levers(scenario, found),
        *_network_levers(scenario, own_router, found),
    ]
    return [lever._replace(options=options) for lever in levers if (options := list(filter(None, lever.options)))]


def class_key(place: int, name: str, key: str) -> str:
    return f"workload.classes.{place if '.' in name else name}.{key}"


def _servers(scenario: Scenario, key: str, new: Callable[[Any], Any]) -> Change:
    """Gives every server's `key` the value `new(old)`, where that differs. A listed server may have its own."""
    olds = {f"server.{key}": getattr(with_limits(scenario.server), key)}
    olds |= {
        f"network.{listing}.{place}.{key}": old
        for listing in ("servers", "server_changes")
        for place, site in enumerate(getattr(scenario.network, listing) or ())
        if (old := getattr(site, key)) is not None
    }
    return {name: new(old) for name, old in olds.items() if new(old) != old}


def _to(scenario: Scenario, key: str, value: Any) -> Change:
    return _servers(scenario, key, lambda _: value)


def _times(scenario: Scenario, key: str, factor: float) -> Change:
    return _servers(
        scenario, key, lambda old: old and (max(round(old * factor), 1) if type(old) is int else old * factor)
    )


def _policy_levers(scenario: Scenario, policy: str | None, found: Diagnosis) -> Iterator[Lever]:
    on_devices = policy == "fcfs-device"  # whose every round crosses the cell and the backhaul
    if found.has(*AT_THE_SERVER, "infeasible", "drafting", "no_streaming", *("radio", "network") * on_devices):
        forget = {"policy_options": None} if policy is None and scenario.policy_options else {}
        names = ("fcfs-ad", "edf-ad", "live") + ("fcfs-sd",) * found.has("infeasible")
        options: list[Change] = [{"policy": name, **forget} for name in names if name != policy]
        wanted = "fcfs-ad" if found.has("no_streaming", "drafting") else "live"
        likeliest = next((at for at, option in enumerate(options) if option["policy"] == wanted), None)
        cures = "compute", "batch_mates", "no_streaming", "drafting"
        yield Lever("Another policy", cures, options, ladder=False, likeliest=likeliest)
        if on_devices or policy in ("fcfs-sd", "edf-sd"):
            depths = [_to(scenario, "draft_tokens", tokens) for tokens in (1, 3, 6)]
            yield Lever("Draft another number of tokens", ("compute", "drafting"), depths, ladder=False, likeliest=None)
    if found.has("crowding") and scenario.server.admission == "after-upload" and (policy or not found.static):
        chooser = {} if policy in (None, "live") else {"policy": "live"}  # a queue admits everyone at once
        asking = [chooser | {"server.admission": "before-upload"}]
        yield Lever(
            "Admit requests before they upload", ("radio", "crowding"), asking, likeliest=None if chooser else 0
        )
    if found.has(*AT_THE_SERVER) and not found.static:
        drops = policy is not None and "drop_hopeless" in POLICIES[policy].model_fields
        drop = (
            {"policy_options.drop_hopeless": True} if drops and not scenario.policy_options.get("drop_hopeless") else {}
        )
        abort = _to(scenario, "on_deadline", "abort")
        options = [drop, abort, drop and abort and drop | abort]
        yield Lever("Drop requests that can no longer be in time", ("hopeless",), options, ladder=False)


def _client_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    def classes(key: str, value: Any) -> Change:
        return {
            class_key(place, kind.name, key): value
            for place, kind in enumerate(scenario.workload.classes)
            if (kind.retries or kind.timeout_s) and getattr(kind, key) != value
        }

    if found.has(*AT_THE_SERVER, "radio"):
        cancel, stop = classes("cancels", True), classes("retries", 0)
        options = [cancel, stop, cancel and stop and cancel | stop]
        yield Lever("Have clients cancel, or not retry", ("retries",), options, ladder=False, likeliest=-1)
    if found.has(*AT_THE_SERVER) and found.wasted_share >= 0.3 and not found.static:
        caps = [_servers(scenario, "max_sequences", partial(min, seats)) for seats in (128, 32, 8)]
        options = [_to(scenario, "max_waiting", 0) | cap for cap in caps]
        yield Lever("Refuse requests when the server is full", ("retries",), options, ladder=False, likeliest=None)


def _batching_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    server, usual = with_limits(scenario.server), ServerSettings()
    if not found.has(*AT_THE_SERVER):
        return
    if found.has("epoch") or server.epoch_s > usual.epoch_s:
        shorter = sorted({server.epoch_s / 4, min(server.epoch_s / 16, usual.epoch_s)}, reverse=True)
        yield Lever("Decide more often", ("epoch",), [_to(scenario, "epoch_s", float(f"{s:.2g}")) for s in shorter])
    sooner = [_times(scenario, "decision_delay_s", factor) for factor in (0.25, 0)]
    yield Lever("Decide faster", ("epoch",), sooner, caveat="The policy must really take that little time.")
    if found.has("prediction") or server.deadline_margin > 0.2:
        margins = [margin for margin in (0.05, 0.15, 0.3) if margin != server.deadline_margin]
        larger = next((at for at, margin in enumerate(margins) if margin > server.deadline_margin + 0.05), None)
        options = [_to(scenario, "deadline_margin", margin) for margin in margins]
        yield Lever("Plan with another margin", ("prediction",), options, ladder=False, likeliest=larger)
    if server.max_candidates < usual.max_candidates:
        yield Lever("Let the policy see more", ("compute",), [_to(scenario, "max_candidates", usual.max_candidates)])
    if found.static and found.has("batch_mates"):
        limits = [_to(scenario, "max_batch_s", limit_s) for limit_s in (0.5, 1.5, 4)]
        yield Lever("Limit how long a batch may take", ("batch_mates",), limits, ladder=False)
    if found.static:
        return
    streamed = any(kind.tpot_limit_s or kind.itl_limit_s for kind in scenario.workload.classes)
    for key, name in ("max_sequences", "seats"), ("max_batch_tokens", "tokens a pass"):
        if getattr(server, key) < getattr(usual, key):
            yield Lever(f"Allow more {name}", ("compute",), [_times(scenario, key, factor) for factor in _MORE])
        if streamed:
            fewer = [_times(scenario, key, factor) for factor in (1 / 4, 1 / 16)]
            yield Lever(f"Allow fewer {name}", ("compute",), fewer, ladder=False, likeliest=None)
    workload = scenario.workload
    reused = workload.trace or any(kind.turns != 1 or kind.shared_prefix_tokens for kind in workload.classes)
    if reused and not server.prefix_cache:
        yield Lever("Cache prefixes", ("compute", "memory"), [_to(scenario, "prefix_cache", True)])


def _memory_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    server = scenario.server
    if not found.has("memory", "compute", "infeasible"):
        return
    if server.kv_tokens:
        whole = build_machine(server.model_copy(update={"kv_tokens": None}))
        most = int(whole.kv_room_bytes(True) // whole.kv_bytes(True))
        if most > 1.2 * server.kv_tokens:
            sizes = dict.fromkeys(min(server.kv_tokens * factor, most) for factor in _MORE)
            yield Lever("Give KV more of the card", ("memory",), [_to(scenario, "kv_tokens", size) for size in sizes])
        else:
            yield Lever("More KV memory", ("memory",), [_times(scenario, "kv_tokens", n) for n in _MORE], hardware=True)
    elif server.memory_bytes:
        room = build_machine(server).kv_room_bytes(False) / server.gpus
        sizes = dict.fromkeys(int(float(f"{server.memory_bytes + room * (factor - 1):.3g}")) for factor in _MORE)
        yield Lever("More memory", ("memory",), [_to(scenario, "memory_bytes", size) for size in sizes], hardware=True)
    if found.has("memory") and not server.kv_tokens:
        halved = _servers(scenario, "kv_bits", lambda bits: min(bits, 8))
        yield Lever("Keep KV in 8 bits", ("memory",), [halved], caveat="It may change the answers.")


def _card_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    server = scenario.server
    if not found.has("compute", "memory", "infeasible", "batch_mates"):
        return
    options = [_servers(scenario, "slowdown", lambda factor: min(factor, 1))]
    if isinstance(server.model, PaperModel):  # its pass times are its own, whatever the card
        options += [_to(scenario, "slowdown", min(server.slowdown, 1) / factor) for factor in (2, 4)]
    else:
        own, cards = find_gpu(server.gpu), {name: find_gpu(name) for name in gpu_names()}
        speeds = {
            name: (card.bandwidth_bytes_per_s or 0) / (own.bandwidth_bytes_per_s or 1e12)
            for name, card in cards.items()
            if card.memory_bytes >= own.memory_bytes
        }
        faster = sorted((name for name in speeds if speeds[name] >= _FASTER[0]), key=speeds.__getitem__)
        steps = [next((name for name in faster if speeds[name] >= least), "") for least in _FASTER]
        swaps = [_servers(scenario, "gpu", partial(_faster_card, name)) for name in dict.fromkeys(steps) if name]
        options += [swap | _to(scenario, "price_per_hour", None) for swap in swaps if swap]  # it was the old card's
        options += [_times(scenario, "gpus", factor) for factor in (() if all(steps) else (2, 4))]
    yield Lever("More compute", ("compute", "infeasible"), options, hardware=True)


def _faster_card(new: str, old: str) -> str:
    return max(old, new, key=lambda name: find_gpu(name).bandwidth_bytes_per_s or 0)


def _replica_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    def more(new: Callable[[int], int]) -> Change:
        """A server with none stays so, unless requests have been waiting for one."""
        change = _servers(scenario, "replicas", lambda count: new(count) if count else int(found.has("cold_start")))
        return change | _servers(scenario, "max_replicas", lambda most: most and new(most))

    if found.has("compute", "memory", "batch_mates", "cold_start") or (found.has("outage") and found.servers > 1):
        ladder = [more(lambda count: count + 1), more(lambda count: 2 * count), more(lambda count: 4 * count)]
        options = [option for place, option in enumerate(ladder) if option not in ladder[:place]]
        yield Lever("More replicas", ("compute", "cold_start"), options, hardware=True)
    if found.has("cold_start"):
        keep = {"control.scale_down_delay_s": max(4 * scenario.control.scale_down_delay_s, 300)}
        spare = [{"control.min_replicas": max(scenario.control.min_replicas, 1)} | keep]
        if scenario.control.controller == "autoscale":
            yield Lever("Keep replicas for longer", ("cold_start",), spare, hardware=True)
        boots = [_servers(scenario, "boot_s", lambda old, part=part: old / part) for part in (2, 8)]  # type: ignore[misc]
        yield Lever("A quicker boot", ("cold_start",), boots, caveat="Replicas must really boot that soon.")


def _radio_levers(scenario: Scenario, found: Diagnosis) -> Iterator[Lever]:
    radio = scenario.radio
    if not found.has("radio"):
        return
    both = "radio", "crowding"
    shares = [radio.link(direction).time_share or 1 for direction in DIRECTIONS]
    one_carrier = sum(shares) <= 1 + 1e-9  # which the two directions take turns on
    directions = DIRECTIONS[::-1] if found.slow_downlink else DIRECTIONS
    if found.has("access_delay"):
        delays = {"access_delay_s": radio.access_delay_s}
        delays |= {f"uplink.{key}": getattr(radio.uplink, key) for key in ("request_period_s", "grant_delay_s")}
        sooner = [{f"radio.{key}": delay_s / n for key, delay_s in delays.items() if delay_s} for n in (2, 4)]
        yield Lever("Get on the air sooner", ("access_delay",), sooner, hardware=True)
    for ways in [DIRECTIONS] if one_carrier else [(direction,) for direction in directions]:
        wider = [{f"radio.{way}.bandwidth_hz": round(radio.link(way).bandwidth_hz * n) for way in ways} for n in _MORE]
        yield Lever(f"More {ways[0] + ' ' if len(ways) == 1 else ''}bandwidth", both, wider, hardware=True)
    for direction in directions if found.has("signal") else ():
        levels = radio.link(direction).model_dump(include={"max_power_dbm", "p0_dbm"}, exclude_none=True)
        levels |= {} if "p0_dbm" in levels else {"power_dbm_per_hz": radio.link(direction).power_dbm_per_hz}
        louder = [{f"radio.{direction}.{key}": dbm + gain for key, dbm in levels.items()} for gain in (3, 10, 20)]
        yield Lever(f"More {direction} power", ("signal",), louder, True, caveat="Regulations limit power.")
    if one_carrier:
        splits = [
            {
                f"radio.{way}.time_share": round((shares[0] + shares[1]) * part, 3)
                for way, part in zip(DIRECTIONS, parts, strict=True)
            }
            for parts in ((0.5, 0.5), (0.8, 0.2), (0.2, 0.8))
        ]
        slow = 1 if found.slow_downlink else 0
        likeliest = 1 + slow if shares[slow] < 0.7 * (shares[0] + shares[1]) else None
        yield Lever("Split the frame another way", (*both, "signal"), splits, ladder=False, likeliest=likeliest)
    if radio.access == "shared":
        others = [{"radio.scheduler": name} for name in ("proportional-fair", "deadline") if name != radio.scheduler]
        yield Lever(
            "Another cell scheduler",
            both,
            others,
            ladder=False,
            likeliest=None if radio.scheduler in ("deadline", "policy") else -1,
        )
        if radio.sectors == 1:
            yield Lever("Three sectors a site", both, [{"radio.sectors": 3}], hardware=True)


def _network_levers(scenario: Scenario, own_router: bool, found: Diagnosis) -> Iterator[Lever]:
    network = scenario.network
    if found.servers > 1 and not own_router and found.has(*AT_THE_SERVER, "network", "outage", "infeasible"):
        names = [name for name in ROUTERS if name != "cache-aware" or scenario.server.prefix_cache]
        routers: list[Change] = [{"network.routing": name} for name in names if name != network.routing]
        yield Lever("Another router", ("network", "outage"), routers, ladder=False)
    # `server_count` adds copies of `[server]`, which is more of what is there only if no listed server differs from it.
    uneven = any(
        site.model_dump(include=set(ServerSettings.model_fields), exclude_none=True) for site in network.servers
    )
    if not uneven and found.has("outage", "network"):
        counts = [{"network.server_count": count} for count in dict.fromkeys([found.servers + 1, found.servers * 2])]
        yield Lever("More servers", ("outage", "network"), counts, hardware=True)
    if found.has("network"):
        faster = [
            {"network.link_capacity_bits_per_s": round(network.link_capacity_bits_per_s * factor)} for factor in _MORE
        ]
        yield Lever("Faster links", ("network",), faster, hardware=True)


def needs_scheduler(change: Mapping[str, Any]) -> bool:
    """Whether it takes a scheduler or a router that would have to be written, since none is known to ship."""
    return any(change.get(key, shipped[0]) not in shipped for key, shipped in _SHIPPED.items())


def compatible(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two changes can be made together. A policy's options go with the policy that they were tried under."""
    tops = [{key.partition(".")[0] for key in change} for change in (one, other)]
    swapped = any("policy" in ours and "policy_options" in theirs for ours, theirs in (tops, tops[::-1]))
    return not (one.keys() & other.keys() or swapped)
