"""Mirror images of the training rows, where the data has that symmetry."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.tensors import energy, unit

Mirror = Callable[[Tensor], Tensor]

# An image's covariance may differ from the data's by so many times their squared sampling error.
TOLERANCE = 3.0
# With more links than this, the test would reject mirrors that still serve well.
TESTED_LINKS = 2000
IMAGE_BYTES = 2**31


def mirrors_of(
    rows: Tensor, array: Array, nulls: tuple[int, ...], swap_polarizations: bool = True
) -> list[Mirror]:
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
    if array.polarizations > 1 and swap_polarizations:
        candidates.append(lambda x: x[..., places.flip(0).flatten(), :])
    sample = rows[:: -(-len(rows) // TESTED_LINKS)]
    own = _covariance(sample)
    error = energy(_covariance(sample[::2]) - _covariance(sample[1::2]), (0, 1))
    return [
        m for m in candidates if energy(_covariance(m(sample)) - own, (0, 1)) <= TOLERANCE * error
    ]


def gather_with_images(
    channels: Channels, transform: Callable[[Tensor], Tensor], swap_polarizations: bool = True
) -> Tensor:
    """As `channels.gather`, followed by each combination of mirrors, as far as memory allows.

    `transform` gives real values, which are held in half precision.
    """

    def in_turn(first: Mirror, second: Mirror) -> Mirror:
        return lambda x: second(first(x))

    views: list[Mirror] = [lambda x: x]
    probe, layout = channels.probe()[:, None], channels.layout
    for mirror in mirrors_of(probe, layout.array, layout.nulls, swap_polarizations):
        views += [in_turn(view, mirror) for view in views]
    parts = (channels.gather(in_turn(view, lambda h: transform(h).half())) for view in views)
    own = next(parts)
    gathered = own.new_empty(min(len(views), max(1, IMAGE_BYTES // own.nbytes)), *own.shape)
    for place, part in zip(gathered, chain([own], parts), strict=False):
        place.copy_(part)
    return gathered.flatten(0, 1)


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
