"""A graph network as the precoder: users are its nodes, and their interference its edges."""

import torch
from torch import Tensor, nn

from csifeed.precoding.problem import Noise, solve_in_batches
from csifeed.precoding.statistical import (
    eigenbeams,
    received_powers,
    second_moments,
    statistical_step,
)
from csifeed.tensors import TensorLike, identity_like, trace

LAYERS, WIDTH = 6, 32


class GraphLayer(nn.Module):
    """One round of messages. It gives each user's next state, and one number that starts at 0."""

    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Sequential(nn.Linear(WIDTH + 2, WIDTH), nn.GELU())
        self.update = nn.Sequential(nn.Linear(3 * WIDTH + 2, WIDTH), nn.GELU())
        self.output = nn.Linear(WIDTH, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, states: Tensor, snrs: Tensor) -> tuple[Tensor, Tensor]:
        """`snrs` `[group, user, stream]` are the expected powers over the noise."""
        users, snrs = snrs.shape[1], snrs.to(states)
        own, others = snrs.diagonal(dim1=1, dim2=2), 1 - identity_like(snrs)
        edges = torch.stack([snrs, snrs.mT], 3).log1p()
        senders = states[:, None].expand(-1, users, -1, -1)
        messages = self.message(torch.cat([senders, edges], 3)) * others[..., None]
        nodes = torch.stack([own, (snrs * others).sum(2)], 2).log1p()
        states = states + self.update(
            torch.cat([states, messages.mean(2), messages.amax(2), nodes], 2)
        )
        return states, self.output(states)[..., 0].clamp(-8, 8)


class GraphPrecoder(nn.Module):
    """A few steps of statistical WMMSE, which the network steers, for any number of users.

    Its first layer says how far to doubt each belief, and each later one gives the users' weights.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GraphLayer() for _ in range(LAYERS + 1))

    def forward(
        self, mean: TensorLike, covariance: TensorLike | None, noise_variance: Noise
    ) -> Tensor:
        """As `statistical_wmmse`. A point estimate may have None for its covariance."""
        return solve_in_batches(self._solve, mean, noise_variance, covariance)

    def _solve(self, mean: Tensor, noise: Tensor, covariance: Tensor | None = None) -> Tensor:
        moments = second_moments(mean, mean.new_zeros(()) if covariance is None else covariance)
        v, states = (
            eigenbeams(moments.detach()),
            torch.zeros(*mean.shape[:2], WIDTH, device=mean.device),
        )
        for number, layer in enumerate(self.layers):
            states, output = layer(states, received_powers(v, moments)[1] / noise[:, None, None])
            if number == 0:
                white = torch.sigmoid(2 * output - 3) * trace(moments) / mean.shape[2]
                moments = moments + white[..., None, None] * identity_like(moments)
            else:
                v, _ = statistical_step(v, moments, noise, output.exp().to(noise))
        return v.conj()
