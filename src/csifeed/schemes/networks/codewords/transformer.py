"""A small autoencoder with one token for each subband, of the kind that 3GPP's study compares."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Settings
from csifeed.schemes.networks.blocks import Correction, feed_forward
from csifeed.schemes.networks.codewords.plain import RELEASE_20_LENGTHS, PlainCodec, PlainScheme
from csifeed.schemes.networks.codewords.settings import StrongSettings
from csifeed.training.loop import Recipe

HEADS = 4
MOST_TOKENS = 128


class TransformerSettings(StrongSettings):
    window: Literal["auto", "paper", "none"] = "none"
    width: int = Field(96, ge=HEADS, le=1024, multiple_of=HEADS)
    layers: int = Field(2, ge=1, le=24)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.project(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.merge(torch.cat(attended.unbind(1), 2))


class Stack(nn.Sequential):
    """Positions, then layers of attention and feed-forward on `[sample, token, width]`."""

    def __init__(self, tokens: int, width: int, layers: int) -> None:
        super().__init__()
        for _ in range(layers):
            self.extend(
                [Correction(nn.LayerNorm(width), Attention(width)), feed_forward(width, 2 * width)]
            )
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, width))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input + self.positions)


class Transpose(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mT


class Transformer(PlainScheme):
    """Attention over the subbands at both ends, and a linear layer to the codeword."""

    name = "transformer"
    settings_type: ClassVar[type[Settings]] = TransformerSettings
    usual_value_bits, usual_lengths, uniform = 2, RELEASE_20_LENGTHS, True

    def _build(self, layout: Layout, settings: TransformerSettings) -> PlainCodec:
        tokens, width, entries = self.window.taps, settings.width, 2 * layout.array.antennas
        if tokens > MOST_TOKENS:
            raise CsifeedError(f"transformer takes up to {MOST_TOKENS} subbands; try window='auto'")
        values = sum(self.value_counts)
        encoder = nn.Sequential(
            *(nn.Flatten(1, 2), Transpose(), nn.Linear(entries, width)),
            *(
                Stack(tokens, width, settings.layers),
                nn.Flatten(),
                nn.Linear(tokens * width, values),
            ),
            nn.BatchNorm1d(values, affine=False),
        )
        decoder = nn.Sequential(
            *(nn.Linear(values, tokens * width), nn.Unflatten(1, (tokens, width))),
            *(Stack(tokens, width, settings.layers), nn.Linear(width, entries), Transpose()),
        )
        return PlainCodec(encoder, decoder, self.image_shape, self.value_counts)

    def _recipe(self, samples: int) -> Recipe:
        return Recipe(4000, batch_size=192, learning_rate=3e-3, weight_decay=0.05, validations=12)
