"""Estimates of the test channels that were made outside csifeed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from csifeed.belief import UpTo
from csifeed.channels.containers import variables_of
from csifeed.channels.dataset import Channels
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.tensors import TensorLike, as_complex


@dataclass(frozen=True)
class Reconstruction:
    """`mean` is `[sample, antenna, subcarrier]`, on the scale of the test set's `h`.

    csifeed sees no report, so results mark `bits` as unverified.
    """

    mean: TensorLike
    bits: int
    label: str = "reconstruction"
    up_to: UpTo = "nothing"

    @classmethod
    def load(cls, path: PathLike, test: Channels, bits: int) -> Self:
        """The one complex variable of a file, which is on the raw scale of `test`."""
        with variables_of(Path(path)) as variables:
            found = [variable for variable in variables.values() if variable.is_complex]
            if len(found) != 1:
                raise CsifeedError(f"{path} must hold one complex variable, not {len(found)}")
            raw = cls(found[0].read(), bits, Path(path).stem)
        return replace(raw, mean=raw.checked(test) * test.factors.float()[:, None, None])

    def checked(self, test: Channels) -> Tensor:
        estimates = as_complex(self.mean).to(torch.complex64)
        estimates = estimates[..., None] if estimates.ndim == 2 else estimates
        if estimates.shape != (len(test), *test.layout.shape):
            raise CsifeedError(
                f"{self.label} has the shape {tuple(estimates.shape)}, and the test set "
                f"{(len(test), *test.layout.shape)}"
            )
        return estimates
