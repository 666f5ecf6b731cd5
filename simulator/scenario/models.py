"""The names by which requests ask for models, and by which servers hold them."""

from pathlib import Path

from simulator.hardware.catalogue import find_model
from simulator.hardware.paper import PaperModel
from simulator.scenario.schema import Scenario
from simulator.scenario.server import ServerSettings
from simulator.scenario.workload import label_key


def model_name(choice: str | PaperModel, key: str = "server.model") -> str:
    """A checkpoint's config does not name it, so it goes by its folder, or by its file if that was renamed."""
    if isinstance(choice, PaperModel):
        return "custom"
    name, path = find_model(choice, key).name, Path(choice)
    if not path.is_file() or path.suffix.lower() == ".toml":
        return name
    return path.absolute().parent.name if path.name == "config.json" else path.stem


def as_list(models: str | list[str] | None) -> list[str]:
    return [models] if isinstance(models, str) else models or []


class ModelNames:
    """The models that a scenario's servers hold at the start, and the others that it has asked for."""

    def __init__(self, scenario: Scenario) -> None:
        network, base = scenario.network, scenario.server
        sites = [*network.servers, *(network.server_changes or ())]
        own = [site.settings(base, "network.servers").model for site in sites if vars(site)["model"] is not None]
        unlisted = not network.servers or (network.server_count or 0) > len(network.servers)
        inherited = unlisted or any(vars(site)["model"] is None for site in network.servers)
        self._choices = {model_name(choice): choice for choice in [base.model] * inherited + own}
        self.held = tuple(self._choices)

    def name(self, text: str, key: str) -> str:
        """From a name in any letter case, or a model's file."""
        for name in self._choices:
            if label_key(name) == label_key(text):
                return name
        self._choices.setdefault(name := model_name(text, key), text)
        return name

    def names(self, texts: list[str], key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.name(text, key) for text in texts))

    def loaded(self, settings: ServerSettings, name: str) -> ServerSettings:
        """A server's settings with that model in place of its own, and without what was stated of the one it had."""
        if name == model_name(settings.model):
            return settings
        draft = settings.draft if str(settings.draft).lower() in ("none", "ngram") else None
        changes = {"model": self._choices[name], "draft": draft, "kv_tokens": None, "max_model_len": None}
        return settings.model_copy(update=changes)
