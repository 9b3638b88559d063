"""Dominant eigenvectors of small batched matrices, many times faster than `eigh`."""

from torch import Tensor

from csifeed.tensors import TINY, trace, unit


def repeated_square(matrices: Tensor, squarings: int) -> Tensor:
    """Positive semi-definite matrices to the power 2^squarings, up to a scale. ONNX can run it."""
    for _ in range(squarings):
        matrices = matrices / trace(matrices).clamp_min(TINY)[..., None, None]
        matrices = matrices @ matrices
    return matrices


def leading_eigenvector(matrices: Tensor, squarings: int = 0, products: int = 1) -> Tensor:
    """The dominant unit eigenvector. The power reached is `(products + 1) 2^squarings`."""
    matrices = repeated_square(matrices, squarings)
    largest = matrices.diagonal(dim1=-2, dim2=-1).real.argmax(-1)
    vector = unit(matrices.take_along_dim(largest[..., None, None], -1), -2)
    for _ in range(products):
        vector = unit(matrices @ vector, -2)
    return vector.squeeze(-1)
