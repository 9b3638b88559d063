"""Precoders by name, ours and users' own, behind one call."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from torch import Tensor

from csifeed.errors import CsifeedError, unknown
from csifeed.precoding.linear import mrt, robust_rzf, rzf, zf
from csifeed.precoding.statistical import statistical_wmmse
from csifeed.precoding.stochastic import stochastic_wmmse
from csifeed.precoding.weighted_mmse import wmmse
from csifeed.tensors import as_complex, energy

Function = TypeVar("Function", bound=Callable)
POWER_TOLERANCE = 1e-3  # for rounding


@dataclass(frozen=True)
class Precoder:
    """A function `(h, noise_variance)` or, if `robust`, `(mean, covariance, noise_variance)`."""

    name: str
    function: Callable
    robust: bool
    seeded: bool
    weighted: bool

    @classmethod
    def of(cls, function: Callable, name: str | None = None) -> Self:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
        plain = [
            p
            for p in parameters.values()
            if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        robust = "covariance" in parameters or len(plain) == 3
        name = name or getattr(function, "__name__", type(function).__name__)
        try:
            inspect.Signature(list(parameters.values())).bind(*[None] * (2 + robust))
        except TypeError as error:
            raise CsifeedError(
                f"the precoder {name} must take (h, noise_variance) or (mean, covariance, "
                "noise_variance)"
            ) from error
        return cls(str(name), function, robust, "seed" in parameters, "weights" in parameters)

    def __call__(
        self,
        mean: Tensor,
        covariance: Callable[[], Tensor],
        noise_variance: float,
        seed: int,
        weights: Tensor | None = None,
    ) -> Tensor:
        """`[group, antenna, user]` for means `[group, user, antenna]`, within the power limit."""
        belief = (mean, covariance()) if self.robust else (mean,)
        options: dict[str, object] = {"seed": seed} if self.seeded else {}
        if weights is not None:
            if not self.weighted:
                raise CsifeedError(f"the precoder {self.name} takes no weights")
            options["weights"] = weights
        v = as_complex(self.function(*belief, noise_variance, **options)).detach().to(mean)
        if v.shape != mean.mT.shape:
            raise CsifeedError(
                f"the precoder {self.name} gave {tuple(v.shape)}, not [group, antenna, user] "
                f"{tuple(mean.mT.shape)}"
            )
        if not (power := energy(v, (1, 2)).max()) <= 1 + POWER_TOLERANCE:
            raise CsifeedError(
                f"the precoder {self.name} sends the power {power:.3g}; the limit is 1"
            )
        return v


BUILT_IN = (mrt, zf, rzf, robust_rzf, wmmse, stochastic_wmmse, statistical_wmmse)
_known = {function.__name__: Precoder.of(function) for function in BUILT_IN}


def register(function: Function, name: str | None = None) -> Function:
    """Make a precoder known to `evaluate` and to study files, in this process.

    Args:
        function: Takes `(h, noise_variance)` or `(mean, covariance, noise_variance)`, with one
            leading axis of groups, and `seed` if it draws. It returns `[group, antenna, user]` with
            a total power of at most 1.
        name: By default, the function's.

    Example:
        >>> @cf.precoding.register
        ... def cautious_rzf(h, noise_variance):
        ...     return cf.precoding.rzf(h, 10 * noise_variance)
        >>> cf.evaluate(scheme, test, users=2, snr_db=10, precoder="cautious_rzf").points[0].line
        'pca, cautious_rzf'
    """
    precoder = Precoder.of(function, name)
    if any(precoder.name == ours.__name__ for ours in BUILT_IN):
        raise CsifeedError(f"the name {precoder.name!r} belongs to a built-in precoder")
    _known[precoder.name] = precoder
    return function


def precoder_for(choice: str | Callable) -> Precoder:
    if not isinstance(choice, str):
        return Precoder.of(choice)
    if choice not in _known:
        raise unknown("precoder", choice, _known)
    return _known[choice]
