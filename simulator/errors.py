"""The errors that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the line or key, and the fix."""


class DoesNotFitError(InputError):
    """A model is too large for its server. A study lists such a case, and goes on with the others."""


class PluginError(InputError):
    """A plug-in, such as a policy, a router or a controller, gave an answer that cannot be carried out."""

    def __init__(self, role: str, name: str, rule: str) -> None:
        super().__init__(role, name, rule)

    def __str__(self) -> str:
        return "{} {} broke a rule: {}".format(*self.args)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that points from an unknown name to the nearest known one, or to all of them."""
    names = list(known)
    nearest = [name for name in names if name.startswith(f"{word}-")] or get_close_matches(word, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def later_format(path: object, version: int, known: int) -> InputError:
    return InputError(f"{path}: is in format {version}, and this release reads up to {known}. Upgrade balance-sim.")
