"""Modules that keep what they compute from their buffers."""

from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

from torch import nn

T = TypeVar("T")
MOST_KEPT = 256


class Deriving(nn.Module):
    """Derived values are dropped when the module moves, is loaded or is copied."""

    def __init__(self) -> None:
        super().__init__()
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._derived:
            if len(self._derived) >= MOST_KEPT:
                self.forget()
            self._derived[key] = make()
        return self._derived[key]

    def forget(self) -> None:
        self._derived = {}

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        self.forget()
        return super()._apply(*arguments, **options)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.forget()
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_derived": {}}
