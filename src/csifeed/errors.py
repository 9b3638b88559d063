"""The one exception that bad input raises, and the checked records that raise it."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class CsifeedError(ValueError):
    """Input that csifeed cannot use. The message is one line and names the cause.

    Example:
        >>> try:
        ...     cf.simulate("umi", array="4by8")
        ... except cf.CsifeedError as error:
        ...     print(str(error)[:31])
        preset umi: array: array '4by8'
    """


def unknown(what: str, name: object, known: Iterable[str]) -> CsifeedError:
    """The error for a name that is not among the known ones."""
    choices = list(known)
    close = get_close_matches(str(name), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return CsifeedError(f"unknown {what} {name!r}{hint}; choose from {', '.join(choices)}")


class Record(BaseModel):
    """Immutable, validated values that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], what: str) -> Self:
        """Validate `values`; `what` names them in the error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = error.errors()
        # A misspelt key also makes the intended one missing; the misspelling is the cause.
        problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] != "extra_forbidden":
            reason = problem["msg"].removeprefix("Value error, ")
        elif len(problem["loc"]) == 1:
            key, reason = "", str(unknown("key", key, cls.model_fields))
        else:
            reason = "unknown key"
        raise CsifeedError(": ".join(part for part in (what, key, reason) if part))

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed."""
        return self.model_copy(update=changes)
