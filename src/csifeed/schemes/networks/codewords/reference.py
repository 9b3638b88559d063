"""`reference-net`: the strongest autoencoder that we can train in minutes on a CPU."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from csifeed.algebra.principal import inverse_norms, principal_rows
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Settings
from csifeed.schemes.networks.blocks import Quick, gated
from csifeed.schemes.networks.codewords.codec import set_identity, set_linear
from csifeed.schemes.networks.codewords.plain import RELEASE_20_LENGTHS, PlainCodec, PlainScheme
from csifeed.schemes.networks.codewords.settings import StrongSettings
from csifeed.training.loop import Recipe

MEASURED_CHANNELS = 16_000
# Components are divided by this power of their deviations: weak ones then count, but not as much.
WHITENING = 0.5


class ReferenceSettings(StrongSettings):
    width: int = Field(256, ge=4, le=4096)
    blocks: int = Field(3, ge=1, le=24)
    components: int = Field(512, ge=1, le=4096)


class Fixed(nn.Module):
    """A linear map that is solved for, and not trained."""

    matrix: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(inputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix


class ReferenceCodec(PlainCodec):
    encoder: Any
    decoder: Any

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        rows = x[:MEASURED_CHANNELS].flatten(1)
        analysis, synthesis = self.encoder[0][1], self.decoder[-1][-1]
        weighted = (rows * inverse_norms(rows)[:, None]).split(1000)
        basis = principal_rows(lambda: weighted, analysis.matrix.shape[1])
        deviations = (rows @ basis.T).square().mean(0).sqrt()
        scales = deviations.clamp_min(1e-3 * deviations.max()) ** WHITENING
        scales = scales * (deviations / scales).square().mean().sqrt()
        analysis.matrix.copy_(basis.T / scales)
        synthesis.matrix.copy_(basis * scales[:, None])
        self._start_linear(rows @ analysis.matrix)

    def _start_linear(self, components: Tensor) -> None:
        """Each codeword starts as the leading components. From random weights, a long one would
        repeat the few strongest.
        """
        first, last = self.encoder[0][2], self.decoder[-1][0]
        to_code, from_code = self.encoder[-2], self.decoder[0]
        set_identity(first, last)
        for block in (*self.encoder[1:-2], *self.decoder[1:-1]):
            set_linear(block[-1], torch.zeros(()))
        kept = components[:, : first.out_features]
        chosen = torch.cat([torch.arange(count) % kept.shape[1] for count in self.counts])
        rows = nn.functional.one_hot(chosen, first.out_features).to(kept)
        set_linear(to_code, rows)
        set_linear(from_code, rows.T * kept.std(0, correction=0)[chosen])
        last.bias.copy_(components.mean(0))


class ReferenceNet(PlainScheme):
    """Principal components, and gated residual blocks at both ends."""

    name = "reference-net"
    settings_type: ClassVar[type[Settings]] = ReferenceSettings
    usual_value_bits, usual_lengths, uniform = 2, RELEASE_20_LENGTHS, True

    def _build(self, layout: Layout, settings: ReferenceSettings) -> PlainCodec:
        size, counts = 2 * layout.array.antennas * self.window.taps, self.value_counts
        # No part of the network may be narrower than its longest codeword.
        components = min(size, max(settings.components, counts[0]))
        width = max(settings.width, min(components, counts[0]))

        def body() -> list[nn.Module]:
            return [gated(width, 2 * width) for _ in range(settings.blocks)]

        encoder = nn.Sequential(
            Quick(nn.Flatten(), Fixed(size, components), nn.Linear(components, width)),
            *body(),
            nn.Linear(width, sum(counts)),
            nn.BatchNorm1d(sum(counts), affine=False),
        )
        decoder = nn.Sequential(
            nn.Linear(sum(counts), width),
            *body(),
            Quick(nn.Linear(width, components), Fixed(components, size)),
        )
        return ReferenceCodec(encoder, decoder, self.image_shape, counts)

    def _recipe(self, samples: int) -> Recipe:
        return Recipe(8000, batch_size=512, learning_rate=3e-3, weight_decay=0.05)
