"""Second moments and principal components of rows that come in batches."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import TINY, seeded

# Each call starts a new pass over the data. A batch is `[..., entry]`.
Batches = Callable[[], Iterable[Tensor]]

# The time to decompose a covariance grows with the cube of its size.
QUICK_SIZE, MOST_SIZE = 2048, 8192
PASSES = 3


def inverse_norms(x: Tensor) -> Tensor:
    """Weights under which squared error is NMSE."""
    return (x.square().flatten(1).sum(1) + TINY).rsqrt()


def moment(batches: Iterable[Tensor]) -> Tensor:
    """The second moment of the rows, scaled to trace 1."""
    total = None
    for batch in batches:
        if (size := batch.shape[-1]) > MOST_SIZE:
            raise CsifeedError(
                f"a linear fit with this many components takes up to {MOST_SIZE} real values, "
                f"not {size}; lower taps="
            )
        rows = batch.flatten(0, -2).double()
        total = rows.T @ rows if total is None else total.addmm_(rows.T, rows)
    assert total is not None
    return total / total.trace().clamp_min(TINY)


def principal_rows(batches: Batches, count: int) -> Tensor:
    """The `count` leading eigenvectors of the rows' second moment, as `[component, entry]`.

    A few components of long rows come from subspace iteration, which forms no covariance.
    """
    first = next(iter(batches()))
    size = first.shape[-1]
    if size <= QUICK_SIZE or 2 * count > MOST_SIZE:
        return _leading(moment(batches()), count)
    samples = sum(batch.numel() // size for batch in batches())
    # The spare directions let the wanted ones converge in few passes.
    width = min(count + count // 4 + 32, samples)
    if 3 * width > size and size <= MOST_SIZE:
        return _leading(moment(batches()), count)

    span = torch.randn(size, width, generator=seeded(0)).to(first)
    for _ in range(PASSES):
        image = torch.zeros_like(span)
        for batch in batches():
            rows = batch.flatten(0, -2)
            image.addmm_(rows.T, rows @ span)
        span = torch.linalg.qr(image).Q
    found = span @ _leading(moment(batch @ span for batch in batches()), count).T
    # With fewer samples than components, the rest are any orthonormal completion.
    reflectors, factors = torch.geqrf(found)
    padded = torch.nn.functional.pad(reflectors, (0, count - found.shape[1]))
    return torch.linalg.householder_product(padded, factors).T


def _leading(covariance: Tensor, count: int) -> Tensor:
    return torch.linalg.eigh(covariance).eigenvectors.flip(1)[:, :count].T.float()
