"""Checking the arguments of the public interface against their annotations."""

import inspect
import os
import re
import reprlib
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from csifeed.errors import CsifeedError

P = ParamSpec("P")
T = TypeVar("T")


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Make an argument of the wrong type raise `CsifeedError`. `as_tensor` checks the tensors."""
    signature = inspect.signature(function)

    @cache
    def adapters() -> dict[str, tuple[TypeAdapter, str]]:
        config = ConfigDict(arbitrary_types_allowed=True)
        return {
            name: (TypeAdapter(tuple[hint], config=config), _plain(hint))  # type: ignore[valid-type]
            for name, hint in get_type_hints(function, include_extras=True).items()
            if name != "return" and hint is not Any and not re.search("Tensor|SkipValid", str(hint))
        }

    @wraps(function)
    def checking(*arguments: P.args, **options: P.kwargs) -> T:
        bound = signature.bind(*arguments, **options)
        for name in bound.arguments.keys() & adapters().keys():
            value, (adapter, expected) = bound.arguments[name], adapters()[name]
            try:
                # NumPy's and torch's numbers and arrays count as Python's numbers and lists.
                (valid,) = adapter.validate_python([getattr(value, "tolist", lambda v=value: v)()])
            except (ValidationError, TypeError) as error:
                hint = "; wrap an array as cf.Channels(h, array=...)" * ("Channels" in expected)
                raise CsifeedError(
                    f"{function.__qualname__}: {name} must be {expected}, not "
                    f"{' '.join(reprlib.repr(value).split())}{hint}"
                ) from error
            bound.arguments[name] = value if isinstance(value, os.PathLike) else valid
        return function(*bound.args, **bound.kwargs)

    return checking


def _plain(hint: object) -> str:
    """An annotation without its module names."""
    return re.sub(r"(\w+\.)+", "", hint.__name__ if type(hint) is type else str(hint))
