"""A belief over several slots."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from csifeed.belief import Belief, UpTo
from csifeed.errors import CsifeedError
from csifeed.precoding.layers import layered
from csifeed.schemes.base import Covariance
from csifeed.tensors import TensorLike, as_noise, as_weights


class LinkBelief(Belief):
    """The mean is `[link, slot, layer, antenna, subband]`."""

    def __init__(
        self, mean: Tensor, slots: Sequence[Covariance], up_to: UpTo, widths: Sequence[int]
    ) -> None:
        super().__init__(mean, lambda f: torch.stack([slot(f) for slot in slots], 1), up_to)
        self._slots, self._widths = slots, torch.tensor(widths)  # of the subbands, in subcarriers

    def at_slot(self, slot: int) -> Belief:
        """That of one slot, whose covariance is cheap without the others'."""
        return Belief(self.mean[:, slot], self._slots[slot], self.up_to)

    def precoders(
        self,
        users: int,
        noise_variance: float | TensorLike,
        gains: float | TensorLike = 1.0,
        weights: TensorLike | None = None,
        precoder: str | Callable | None = None,
    ) -> Tensor:
        """A precoder of power 1 for every subcarrier, by `precoding.layered`.

        Args:
            users: So many consecutive links are served together.
            noise_variance: One value, or one for each link, on the scale of the links.
            gains: Of the layers, `[link, slot, layer, subband]` or what broadcasts to it. With 1,
                a layer is as strong as one receive antenna's channel.
            weights: One for each link.

        Returns:
            `[group, slot, subcarrier, antenna, stream]`, as Sionna orders a precoder's axes.
            Streams run over the users, and within each over its layers.
        """
        links, slots, layers, antennas, subbands = self.mean.shape
        if users < 1 or links % users:
            raise CsifeedError(f"{links} links do not make groups of {users} users")

        def grouped(x: Tensor) -> Tensor:
            return x.unflatten(0, (-1, users)).transpose(1, 2)

        powers = as_weights(gains, (links, slots, layers, subbands), "gains").to(self.mean.real)
        noise = grouped(as_noise(noise_variance, (links,))[:, None])
        shares = None if weights is None else grouped(as_weights(weights, (links,))[:, None])
        v = self.mean.new_empty(links // users, slots, subbands, antennas, users * layers)
        for subband, own in enumerate(powers.unbind(3)):
            mean = grouped(self.mean[..., subband] * own.sqrt()[..., None])
            covariance = grouped(self.covariance(subband) * own[..., None, None])
            v[:, :, subband] = layered(mean, noise, covariance, shares, precoder).flatten(-2)
        return v.repeat_interleave(self._widths.to(v.device), 2)
