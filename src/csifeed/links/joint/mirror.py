"""Mirror images of the training rows, where the data has that symmetry."""

from collections.abc import Callable

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.tensors import energy, unit

Mirror = Callable[[Tensor], Tensor]

# An image's covariance may differ from the data's by so many times their squared sampling error.
TOLERANCE = 3.0
# With more links than this, the test would reject mirrors that still serve well.
TESTED_LINKS = 2000


def mirrors_of(rows: Tensor, array: Array, nulls: tuple[int, ...]) -> list[Mirror]:
    """Those that leave the covariance of `[link, ..., antenna, subband]` as it is."""
    if not array.regular or len(rows) < 4:
        return []
    places, last = torch.arange(array.antennas).view(array.shape), rows.shape[-1] - 1
    candidates: list[Mirror] = []
    # A plane wave looks the same from the other end of the array and the band, but conjugate.
    if sorted(last - null for null in nulls) == list(nulls):
        candidates.append(
            lambda x: x[..., places.flip(1, 2).flatten(), :].flip(-1).conj().resolve_conj()
        )
    if array.columns > 1:  # left for right
        candidates.append(lambda x: x[..., places.flip(1).flatten(), :])
    if array.polarizations > 1:
        candidates.append(lambda x: x[..., places.flip(0).flatten(), :])
    sample = rows[:: -(-len(rows) // TESTED_LINKS)]
    own = _covariance(sample)
    error = energy(_covariance(sample[::2]) - _covariance(sample[1::2]), (0, 1))
    return [
        m for m in candidates if energy(_covariance(m(sample)) - own, (0, 1)) <= TOLERANCE * error
    ]


def with_images(rows: Tensor, mirrors: list[Mirror], most: int) -> tuple[Tensor, Tensor]:
    """At most `most` links, the images after the originals, and the link that each comes from."""
    sources = torch.arange(len(rows))
    for mirror in mirrors:
        more = max(0, most - len(rows))
        rows, sources = torch.cat([rows, mirror(rows[:more])]), torch.cat([sources, sources[:more]])
    return rows[:most], sources[:most]


def _covariance(rows: Tensor) -> Tensor:
    vectors = unit(rows.flatten(1, -3)[:, 0], (1, 2)).mT.flatten(0, 1)
    return vectors.T @ vectors.conj() / len(rows)
