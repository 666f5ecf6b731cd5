"""A scenario as it runs and is saved: keys that follow from others are stated, so later defaults cannot move it."""

from collections.abc import Sequence
from functools import cache

from simulator.scenario.machine import typical_acceptance
from simulator.scenario.models import ModelNames, as_list, model_name
from simulator.scenario.quantity import Quantity
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings
from simulator.scenario.workload import RequestClass

_BY_SERVER = "max_batch_tokens", "max_sequences", "prefix_cache"


def with_acceptance(classes: list[RequestClass], scenario: Scenario) -> list[RequestClass]:
    """Unless a class states its own, that of its first server's kind of draft. A device drafts with a small model."""

    @cache
    def typical(model: str | None) -> float:
        base, sites = scenario.server, scenario.network.servers
        servers = [site.settings(base, f"network.servers[{index}]") for index, site in enumerate(sites)] or [base]
        if model:
            known = ModelNames(scenario)
            name = known.name(model, "workload.classes.model")
            servers = [own for own in servers if model_name(own.model) == name] or [known.loaded(servers[0], name)]
        return typical_acceptance(servers[0])[0]

    def acceptance(kind: RequestClass) -> Quantity:
        own = "acceptance" in kind.model_fields_set or kind.device not in (None, "none")
        return kind.acceptance if own else typical(next(iter(as_list(kind.model)), None))

    return [kind.model_copy(update={"acceptance": acceptance(kind)}) for kind in classes]


def settled(scenario: Scenario, servers: Sequence[ServerSettings]) -> Scenario:
    """`servers` are the settings that each ran with: those listed in `network.servers` first."""
    own = [{key: getattr(server, key) for key in _BY_SERVER} for server in servers]
    sites = [
        site.model_copy(update={key: value for key, value in keys.items() if value != own[-1][key]})
        for site, keys in zip(scenario.network.servers, own, strict=False)
    ]
    radio, workload = scenario.radio, scenario.workload
    links = {"uplink": radio.uplink.stating("time_share"), "downlink": radio.downlink.stating("time_share")}
    changes = {
        "workload": workload.model_copy(update={"classes": with_acceptance(workload.classes, scenario)}),
        "prediction": scenario.prediction.stating("source", "always"),
        "server": scenario.server.model_copy(update=own[-1]),
        "radio": radio.stating("interference").model_copy(update=links),
        "network": scenario.network.model_copy(update={"servers": sites}),
    }
    return scenario.stating("policy").model_copy(update=changes)
