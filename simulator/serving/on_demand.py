"""The requests in a view, for a policy that does not keep its views and reads only some of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

HeldT = TypeVar("HeldT")
ShownT = TypeVar("ShownT")


class OnDemand(Sequence[ShownT], Generic[HeldT, ShownT]):
    """Makes what a policy sees of each request when that is read, which must be before the server goes on."""

    def __init__(self, held: list[HeldT], show: Callable[[HeldT], ShownT]) -> None:
        self._held, self._show = held, show

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[ShownT]:
        return map(self._show, self._held)

    def __getitem__(self, place: Any) -> Any:
        found = self._held[place]
        return tuple(map(self._show, found)) if isinstance(found, list) else self._show(found)
