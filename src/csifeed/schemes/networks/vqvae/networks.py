"""The encoders and decoders that the paper's three autoencoders share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from csifeed.schemes.networks.blocks import residual_mlp

PAPER_WIDTHS = (16, 39, 68, 119)
KERNEL = 7


class DenseEncoder(nn.Module):
    """A residual MLP on the observation and the magnitudes of its angular transform."""

    def __init__(self, pilots: int, beams: int, latent: int, width: int) -> None:
        super().__init__()
        self.layers = residual_mlp(2 * pilots + beams + 1, width, latent, blocks=2)

    def forward(self, y: Tensor, angular: Tensor) -> Tensor:
        # The level goes in apart, so that the rest sees users of any gain at one scale.
        level = y.square().sum(2).mean(1, keepdim=True).sqrt() + 1e-4
        magnitudes = angular.square().sum(2).sqrt()
        return self.layers(torch.cat([y.flatten(1) / level, magnitudes / level, level.log()], 1))


class ConvolutionalEncoder(nn.Module):
    """The network of Baur et al. that the paper adopts, on Q P^H y."""

    def __init__(self, beams: int, latent: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv1d(2, PAPER_WIDTHS[0], 1)]
        for narrow, wide in pairwise(PAPER_WIDTHS):
            layers += [
                nn.Conv1d(narrow, wide, KERNEL, 2, KERNEL // 2),
                nn.BatchNorm1d(wide),
                nn.ReLU(),
            ]
        features = PAPER_WIDTHS[-1] * -(-beams // 8)
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, latent))

    def forward(self, y: Tensor, angular: Tensor) -> Tensor:
        return self.layers(angular.mT)


def convolutional_decoder(beams: int, latent: int, outputs: int) -> nn.Sequential:
    """The mirror image of `ConvolutionalEncoder`, and a linear layer to the outputs."""
    length = -(-beams // 8)
    layers: list[nn.Module] = [
        nn.Linear(latent, PAPER_WIDTHS[-1] * length),
        nn.Unflatten(1, (PAPER_WIDTHS[-1], length)),
    ]
    for wide, narrow in pairwise((*PAPER_WIDTHS[:0:-1], 3)):
        upsample = nn.ConvTranspose1d(wide, narrow, KERNEL, 2, KERNEL // 2, output_padding=1)
        layers += [upsample, nn.BatchNorm1d(narrow), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(3 * 8 * length, outputs))
