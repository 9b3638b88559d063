"""Complex arithmetic on real tensors whose last axis is (real, imaginary), which ONNX can run."""

import torch
from torch import Tensor

from csifeed.algebra.power_method import repeated_square
from csifeed.tensors import TINY

# Any direction near the main one serves as a reference for the phases.
ALIGNMENT_SQUARINGS = 5


def real_matrix(matrix: Tensor) -> Tensor:
    """R such that `view_as_real(x).flatten(-2) @ R` holds `x @ matrix`."""
    matrix = matrix.resolve_conj()
    return (
        torch.stack([torch.view_as_real(matrix), torch.view_as_real(1j * matrix)], 1)
        .flatten(2)
        .flatten(0, 1)
    )


def times(x: Tensor, matrix: Tensor) -> Tensor:
    """`x` `[..., n, 2]` times a `real_matrix`."""
    return (x.flatten(-2) @ matrix).unflatten(-1, (-1, 2))


def conjugate_product(a: Tensor, b: Tensor) -> Tensor:
    """conj(a) b."""
    if not torch.compiler.is_exporting():  # the same, in a fifth of the time
        first, second = (torch.view_as_complex(x.contiguous()) for x in (a, b))
        return torch.view_as_real(first.conj().resolve_conj() * second)
    return torch.stack([(a * b).sum(-1), a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]], -1)


def correlations(x: Tensor, rows: Tensor) -> Tensor:
    """The sum of conj(row) x for `x` `[..., n, 2]` and each of `rows` `[row, n, 2]`."""
    turned = torch.stack([-rows[..., 1], rows[..., 0]], -1)
    return times(x, torch.stack([rows, turned], 1).flatten(2).flatten(0, 1).T)


def conjugate(x: Tensor) -> Tensor:
    return torch.stack([x[..., 0], -x[..., 1]], -1)


def remove_phase(x: Tensor, reference: Tensor) -> Tensor:
    """`x` turned by minus the phase of `reference`."""
    return conjugate_product(
        reference * (reference.square().sum(-1, keepdim=True) + TINY).rsqrt(), x
    )


def strongest(x: Tensor) -> Tensor:
    """The largest entry of each row of `x` `[sample, n, 2]`, as `[sample, 1, 2]`."""
    return x.gather(1, x.square().sum(-1).argmax(1)[:, None, None].expand(-1, 1, 2))


def align_subbands(h: Tensor, reference: Tensor | None = None) -> Tensor:
    """Turn each subband of `h` `[sample, antenna, subband, 2]` to the phase of `reference`.

    An eigenvector's phase is arbitrary, and only aligned subbands are sparse in delay. The default
    reference is the band's main direction, with its largest entry real.
    """
    if reference is None:
        # In real form, with each subband also turned by 90 degrees, the power method needs only
        # real products.
        turned = torch.stack([-h[..., 1], h[..., 0]], -1)
        rows = torch.cat([h, turned], 2).transpose(1, 2).flatten(2)
        rows = rows * (rows.square().sum((1, 2), keepdim=True) + TINY).rsqrt()
        gram = repeated_square(rows @ rows.mT, ALIGNMENT_SQUARINGS)
        largest = gram[:, : h.shape[2]].square().sum(2).argmax(1)[:, None, None]
        main = (gram.gather(1, largest.expand(-1, 1, gram.shape[2])) @ rows)[:, 0].unflatten(
            1, (-1, 2)
        )
        reference = remove_phase(main, strongest(main))[:, :, None]
    return remove_phase(h, conjugate_product(reference, h).sum(1, keepdim=True))
