"""Learning the frequency profiles of a dense channel, which no few delays describe."""

from collections.abc import Sequence

import torch
from torch import Tensor

from csifeed.coding.components import eigenpairs
from csifeed.schemes.mixtures.taps.delays import delay_basis, taps_of, timing
from csifeed.tensors import unit

TIMING_ROUNDS = 3
# A dense channel's timing needs half as fine a grid as a tap, since its profiles take up the rest.
TIMING_OVERSAMPLING = 4
# A tap of more coefficients costs the terminal over four million multiply-adds to transform.
MOST_COEFFICIENTS = 1024
# Profiles this far below the water level of the longest report would never get a bit.
HEADROOM = 0.02


def fit_profiles(x: Tensor, grid: int, longest: int) -> Tensor:
    """The eigenvectors `[profile, tone]` of channels `[sample, antenna, tone]` at one timing."""
    x, antennas = unit(x, (1, 2)), x.shape[1]
    flat = torch.ones_like(x[0, :1])
    # The circular mean delay is the first guess at each channel's timing.
    turns = (x[..., :-1] * x[..., 1:].conj()).sum((1, 2)).angle()
    delays = (turns[:, None] * grid / (2 * torch.pi)).round().long() % grid
    if not turns.any():  # on tones of which every other one is unused
        delays = timing(x, flat, grid)
    for _ in range(TIMING_ROUNDS):
        rows = (x * delay_basis(delays, flat, grid).conj()).flatten(0, 1)
        variances, vectors = eigenpairs(rows.T @ rows.conj() / len(rows))
        profiles = vectors.T.contiguous()
        delays = timing(x, profiles, grid)
    water = _water(variances, longest / antennas)
    needed = int((variances > (HEADROOM * water).clamp_min(1e-9)).sum())
    return profiles[: max(2, min(needed, MOST_COEFFICIENTS // antennas))]


def ideal_errors_db(x: Tensor, profiles: Tensor, grid: int, lengths: Sequence[int]) -> Tensor:
    """The rate-distortion bound of a Gaussian with the covariance of these very channels."""
    taps = taps_of(unit(x, (1, 2)), profiles, grid, 1)[2][:, 0]
    variances = torch.linalg.eigvalsh(taps.T @ taps.conj() / len(taps)).flip(0).clamp_min(0)
    outside = (1 - variances.sum()).clamp_min(0)
    errors = [variances.minimum(_water(variances, bits)).sum() + outside for bits in lengths]
    return 10 * torch.stack(errors).log10()


def _water(variances: Tensor, bits: float) -> Tensor:
    """The level of reverse water-filling over descending complex variances."""
    counts = torch.arange(1, len(variances) + 1, device=variances.device)
    return ((variances.clamp_min(1e-12).log2().cumsum(0) - bits) / counts).max().exp2()
