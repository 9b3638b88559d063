"""Choosing a channel's own delays, and the orthonormal frequency basis that they span."""

from functools import lru_cache

import torch
from torch import Tensor

from csifeed.tensors import power, unit

# A delay is passed over when the chosen ones explain all but this share of it.
LEAST_OUTSIDE_SHARE = 2e-3
# In timing a channel, each profile counts so much less than the one before.
TIMING_PROFILES, TIMING_DECAY = 6, 0.7


def taps_of(x: Tensor, profiles: Tensor, grid: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Delays `[sample, tap]`, their basis, and the taps `[sample, tap, profile and antenna]`."""
    delays = (
        pursue(x, profiles[0], grid, count) if len(profiles) == 1 else timing(x, profiles, grid)
    )
    basis = delay_basis(delays, profiles, grid)
    return delays, basis, (basis.conj() @ x.mT).view(*delays.shape, -1)


def timing(x: Tensor, profiles: Tensor, grid: int) -> Tensor:
    """The one delay `[sample, 1]` at which the leading profiles hold most of the energy."""
    energies = sum(
        _delay_energies(x * profile.conj(), grid) * TIMING_DECAY**number
        for number, profile in enumerate(profiles[:TIMING_PROFILES])
    )
    return torch.as_tensor(energies).argmax(1, keepdim=True)


def pursue(h: Tensor, profile: Tensor, grid: int, taps: int) -> Tensor:
    """Delays `[sample, tap]` on a circular `grid`, each explaining most of what is left.

    This is orthogonal least squares for all antennas at once, with copies of the unit-norm
    `profile` at each delay. Every candidate's residual energy, and its share outside the chosen
    ones' span, are updated by FFTs, so a step costs two passes over the channel.
    """
    samples, _, subcarriers = h.shape
    if subcarriers == 1:
        return torch.zeros(samples, 1, dtype=torch.long, device=h.device)
    h = unit(h, (1, 2))
    roots = _roots(grid, h.device).to(h.dtype)
    ramp = torch.arange(subcarriers, device=h.device)
    energies = _delay_energies(h * profile.conj(), grid)
    outside_share = torch.ones_like(energies)
    basis = h.new_zeros(samples, taps, subcarriers)
    conjugate, basis_conjugate = h.conj().resolve_conj(), torch.zeros_like(basis)
    delays = []
    for tap in range(taps):
        delay = torch.where(
            outside_share > LEAST_OUTSIDE_SHARE, energies / outside_share, -1
        ).argmax(1, keepdim=True)
        delays.append(delay)
        if tap == taps - 1:
            break
        vector = (roots[delay * ramp % grid] * profile)[:, None]
        for _ in range(2):  # a second pass makes Gram-Schmidt exact to rounding
            vector = vector - vector @ basis_conjugate.mT @ basis
        vector = vector / torch.linalg.vector_norm(vector, dim=2, keepdim=True).clamp_min(1e-6)
        basis[:, tap : tap + 1], basis_conjugate[:, tap : tap + 1] = vector, vector.conj()
        # With q this vector, s its tap and R what is left after it, the energy at a delay d
        # falls by Re(conj(q d^H) (2 s^H R + |s|^2 q) d^H).
        echo = vector @ conjugate.mT @ h
        overlaps = echo @ basis_conjugate.mT
        overlaps[..., tap] /= 2
        pair = torch.cat([vector, 2 * (echo - overlaps @ basis)], 1) * profile.conj()
        own, change = torch.fft.ifft(pair, grid, norm="forward").unbind(1)
        energies = energies - (own.real * change.real + own.imag * change.imag)
        outside_share = outside_share - power(own)
    return torch.cat(delays, 1)


@lru_cache(maxsize=8)
def _roots(grid: int, device: torch.device) -> Tensor:
    """exp(-2 pi j n / grid) in double precision."""
    return torch.exp(
        torch.arange(grid, dtype=torch.float64, device=device) * (-2j * torch.pi / grid)
    )


def _delay_energies(h: Tensor, grid: int) -> Tensor:
    """The energy at each delay, summed over antennas, by way of the short autocorrelation."""
    subcarriers = h.shape[2]
    size = min(grid, 1 << (2 * subcarriers - 1).bit_length())
    coarse = power(torch.fft.ifft(h, size, norm="forward")).sum(1)
    if size == grid:
        return coarse
    return torch.fft.irfft(torch.fft.rfft(coarse, norm="forward"), grid, norm="forward")


def delay_basis(delays: Tensor, profiles: Tensor, grid: int) -> Tensor:
    """Orthonormal rows `[sample, tap and profile, tone]`; the first t taps span the first t delays.

    Close delays are ill-conditioned, so this is done in double precision, alike at both ends.
    """
    ramp = torch.arange(profiles.shape[1], device=delays.device)
    phases = _roots(grid, delays.device)[delays[..., None] * ramp % grid]
    if delays.shape[1] == 1:  # the profiles are orthonormal, at any delay
        return phases.to(profiles.dtype) * profiles
    q, r = torch.linalg.qr((phases * profiles).mT)
    return (q * (r.diagonal(dim1=1, dim2=2) + 1e-300).sgn()[:, None]).mT.to(torch.complex64)
