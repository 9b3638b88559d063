"""Pilot matrices `[pilot, antenna]` with unit-norm rows, and what a terminal receives."""

from typing import Literal

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.errors import CsifeedError
from csifeed.tensors import complex_normal, power

PilotRows = Literal["strongest", "spread"]
PilotChoice = Literal["learned", "strongest", "spread"]

# The SNRs that one trained model serves, and the one that estimators take for no noise.
SNR_RANGE_DB = (0.0, 20.0)
ASSUMED_SNR_DB = 30.0


def noise_variance(snr_db: float | None) -> float:
    """None is no noise, here and everywhere."""
    return 0.0 if snr_db is None else 10 ** (-snr_db / 10)


def invertible(noise: float) -> float:
    """The noise that an estimator assumes, since with none its matrices may be singular."""
    return noise or noise_variance(ASSUMED_SNR_DB)


def check_pilots(pilots: int | None, array: Array) -> None:
    if pilots is not None and pilots > array.antennas:
        raise CsifeedError(f"{pilots} pilots exceed the array's {array.antennas} antennas")


def dft_pilots(h: Tensor, array: Array, count: int | None, rows: PilotRows) -> Tensor:
    """Rows of the 2-D DFT: those with the most power in `h` `[sample, antenna]`, or evenly spread.

    With `count=None` every antenna is seen, and the matrix is the identity.
    """
    if count is None:
        return torch.eye(array.antennas, dtype=h.dtype, device=h.device)
    dft = array.beams().conj().resolve_conj().to(h.device)
    if rows == "spread":
        return dft[torch.linspace(0, array.antennas - 1, count).round().long()]
    return dft[power(h @ dft.T).mean(0).topk(count).indices.sort().values]


def eigen_pilots(h: Tensor, count: int) -> Tensor:
    """The `count` orthonormal rows that collect most of the power in `h` `[sample, antenna]`."""
    strongest_first = torch.linalg.eigh(h.T @ h.conj()).eigenvectors.flip(1)
    return strongest_first[:, :count].mH.resolve_conj().contiguous()


def starting_pilots(h: Tensor, array: Array, count: int | None, choice: PilotChoice) -> Tensor:
    """DFT rows, or for pilots that are to be learned, the best ones for a linear estimator."""
    if choice == "learned":
        return eigen_pilots(h, count or array.antennas)
    return dft_pilots(h, array, count, choice)


def add_noise(y: Tensor, variance: float | Tensor, generator: torch.Generator) -> Tensor:
    """`y` plus CN(0, variance) on every entry."""
    return y + variance**0.5 * complex_normal(y.shape, generator, y.device)


def draw_noise_variance(generator: torch.Generator) -> float:
    """One SNR of the served range, for a whole batch."""
    return noise_variance(torch.empty(()).uniform_(*SNR_RANGE_DB, generator=generator).item())


def add_training_noise(y: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """`y` `[sample, pilot]` at SNRs drawn from the served range, and the noise variances."""
    snr_db = torch.empty(len(y)).uniform_(*SNR_RANGE_DB, generator=generator).to(y.device)
    variance = 10 ** (-snr_db / 10)
    return add_noise(y, variance[:, None], generator), variance
