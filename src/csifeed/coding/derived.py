"""Modules that keep what they compute from their buffers."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import nn

T = TypeVar("T")
MOST_KEPT = 256


class _Kept(dict):
    """Derived values, and the buffers that they came from. A copy starts empty."""

    buffers: tuple = ()

    def __reduce__(self) -> tuple:
        return type(self), ()


class Deriving(nn.Module):
    """Derived values are dropped when a buffer is replaced, moved or loaded."""

    def __init__(self) -> None:
        super().__init__()
        self._kept = _Kept()
        self.register_load_state_dict_post_hook(_forget)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        kept, buffers = self._kept, tuple(self.buffers(recurse=False))
        if len(kept) >= MOST_KEPT or [*map(id, buffers)] != [*map(id, kept.buffers)]:
            kept.clear()
            kept.buffers = buffers
        if key not in kept:
            kept[key] = make()
        return kept[key]


def _forget(module: Deriving, _: Any) -> None:
    module._kept.clear()
