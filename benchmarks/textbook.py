"""The precoders as textbooks state them, in plain batched PyTorch: peers, and oracles in tests."""

import torch
from torch import Tensor

from csifeed.precoding.stochastic import channel_draws


def _weights(h: Tensor, v: Tensor, noise: float) -> tuple[Tensor, Tensor]:
    """u w and a = w |u|^2 for each user."""
    received = h @ v
    own = received.diagonal(dim1=-2, dim2=-1)
    total = received.abs().square().sum(-1) + noise
    u, w = own / total, total / (total - own.abs().square())
    return u * w, w * u.abs().square()


def _unit_power(v: Tensor) -> Tensor:
    return v / torch.linalg.matrix_norm(v, keepdim=True)


def wmmse(h: Tensor, noise: float, iterations: int = 300, start: Tensor | None = None) -> Tensor:
    """An antennas x antennas solve in every iteration, by default from RZF with equal powers."""
    users, antennas = h.shape[-2:]
    identity = torch.eye(antennas, dtype=h.dtype, device=h.device)
    v = torch.linalg.solve(h.mH @ h + users * noise * identity, h.mH)
    v = _unit_power(
        v / torch.linalg.vector_norm(v, dim=-2, keepdim=True) if start is None else start
    )
    for _ in range(iterations):
        uw, a = _weights(h, v, noise)
        system = h.mH @ (a[..., None] * h) + noise * a.sum(-1)[..., None, None] * identity
        v = _unit_power(torch.linalg.solve(system, h.mH * uw[..., None, :]))
    return v


def stochastic_wmmse(
    mean: Tensor,
    covariance: Tensor,
    noise: float,
    iterations: int = 300,
    beta: float = 0.1,
    start: Tensor | None = None,
) -> Tensor:
    """An eigendecomposition and a bisection in every iteration, by default from eigenvectors."""
    draws = channel_draws(mean, covariance, seed=0)  # the same as ours, so that rates are paired
    identity = torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
    moments = covariance + mean[..., :, None] * mean[..., None, :].conj()
    v = _unit_power(torch.linalg.eigh(moments).eigenvectors[..., -1].mH if start is None else start)
    system, targets = torch.zeros_like(covariance[:, 0]), torch.zeros_like(v)
    for _ in range(iterations):
        g = next(draws)
        uw, a = _weights(g, v, noise)
        system = system + beta * identity + g.mH @ (a[..., None] * g)
        targets = targets + beta * v + g.mH * uw[..., None, :]
        values, vectors = torch.linalg.eigh(system)
        rotated = vectors.mH @ targets
        energies = rotated.abs().square().sum(-1)
        high = energies.sum(-1, keepdim=True).sqrt()
        low = torch.zeros_like(high)
        for _ in range(30):
            mu = (low + high) / 2
            too_strong = (energies / (values + mu).square()).sum(-1, keepdim=True) > 1
            low, high = torch.where(too_strong, mu, low), torch.where(too_strong, high, mu)
        v = vectors @ (rotated / (values + high)[..., None])
    return v
