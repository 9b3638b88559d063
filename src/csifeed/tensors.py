"""Small tensor helpers that every floor uses."""

import reprlib
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from csifeed.errors import CsifeedError

TensorLike = Tensor | np.ndarray

# Divisors are clamped to this, so that a zero channel gives zero and not NaN.
TINY = 1e-30


def as_tensor(values: TensorLike | float) -> Tensor:
    """A tensor over `values`; NumPy arrays are copied only if torch cannot share them."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.asarray(values)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise CsifeedError(f"expected an array of numbers, not {reprlib.repr(values)}") from error


def as_complex(values: TensorLike) -> Tensor:
    """`values` as a complex tensor of the same precision."""
    tensor = as_tensor(values)
    return tensor.to(torch.promote_types(tensor.dtype, torch.complex64))


def as_noise(variance: float | TensorLike, shape: tuple[int, ...]) -> Tensor:
    """A noise variance for each index of `shape`, in double precision."""
    return as_weights(variance, shape, "noise_variance")


def as_weights(values: float | TensorLike, shape: tuple[int, ...], name: str = "weights") -> Tensor:
    """A number from zero up for each index of `shape`, in double precision."""
    given = as_tensor(values)
    if given.is_complex() or not (given.isfinite() & (given >= 0)).all():
        raise CsifeedError(f"{name} must be positive and finite")
    try:
        return given.double().broadcast_to(shape)
    except RuntimeError as error:
        raise CsifeedError(
            f"{name} {tuple(given.shape)} must be one value or fit the leading axes {tuple(shape)}"
        ) from error


def power(values: Tensor) -> Tensor:
    """|x|^2, without the square root that `abs` would take."""
    return torch.addcmul(values.real * values.real, values.imag, values.imag)


def energy(values: Tensor, dim: int | tuple[int, ...] = -1, keepdim: bool = False) -> Tensor:
    """The sum of |x|^2 over `dim`."""
    return power(values).sum(dim, keepdim=keepdim)


def unit(values: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """`values` scaled to norm 1 over `dim`; zero stays zero."""
    return values * energy(values, dim, keepdim=True).clamp_min(TINY).rsqrt()


def phasor(angle: Tensor) -> Tensor:
    """exp(j angle); several times faster than `torch.polar` or a complex `exp`."""
    return torch.complex(angle.cos(), angle.sin())


def complex_normal(
    shape: tuple[int, ...], generator: torch.Generator, device: torch.device | str = "cpu"
) -> Tensor:
    """CN(0, 1) draws. They are made on the CPU, so a seed means the same on every device."""
    return torch.randn(shape, dtype=torch.complex64, generator=generator).to(device)


def seeded(*keys: int) -> torch.Generator:
    """A generator whose stream is independent for each tuple of keys."""
    entropy = [len(keys), *(int(key) % 2**64 for key in keys)]
    return torch.Generator().manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def own_random_streams() -> AbstractContextManager:
    """A block after which torch's global generators, on every device, are as they were."""
    return torch.random.fork_rng(devices=range(torch.cuda.device_count()), device_type="cuda")


def identity_like(matrices: Tensor) -> Tensor:
    """One identity matrix of the size, type and device of `matrices`."""
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def trace(matrices: Tensor) -> Tensor:
    """The traces of Hermitian matrices."""
    diagonal = matrices.diagonal(dim1=-2, dim2=-1)
    return (diagonal.real if diagonal.is_complex() else diagonal).sum(-1)


def rows_per_batch(entries_per_row: int, entries: int = 2**21) -> int:
    """How many rows make a batch of about `entries` numbers (16 MB in complex64)."""
    return max(1, entries // max(1, entries_per_row))
