"""What both parties of an exchange agree on: its header, its targets, and how latents are scored.

Tensors have the leading axes `[sample, layer]`.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from csifeed.channels.layout import Layout, LinkLayout
from csifeed.channels.scaling import equal_subbands
from csifeed.errors import Record
from csifeed.links.settings import LinkSettings
from csifeed.schemes.networks.codewords.plain import PlainScheme
from csifeed.schemes.networks.codewords.settings import CodewordStructure
from csifeed.tensors import TINY, phasor

AMPLITUDES, PHASES = 8, 16
SAMPLES_AT_ONCE = 512


class Header(Record):
    pairing_id: str
    layout: LinkLayout | Layout
    link: LinkSettings | None
    window: Literal["auto", "paper", "none"]
    structure: CodewordStructure  # of one layer's report
    # For each layer:
    sgcs: list[float]  # of the first party's own encoder
    target_sgcs: list[float]
    target_latent_nmse_db: list[float]


def quantized_targets(h: Tensor) -> tuple[Tensor, Tensor]:
    """3 bits of amplitude, against the subband's largest, and 4 bits of phase."""
    sizes = h.abs()
    amplitudes = (AMPLITUDES - 1) * sizes / sizes.amax(-2, keepdim=True).clamp_min(TINY)
    return amplitudes.round().byte(), ((h.angle() * PHASES / math.tau).round() % PHASES).byte()


@dataclass(frozen=True)
class Examples:
    amplitudes: Tensor
    phases: Tensor

    def images(self, network: PlainScheme) -> Tensor:
        """The targets behind the network's front end."""
        parts = (x.flatten(0, 1).split(SAMPLES_AT_ONCE) for x in (self.amplitudes, self.phases))
        images = [
            network.images(equal_subbands(sizes * phasor(turns * (math.tau / PHASES))))
            for sizes, turns in zip(*parts, strict=True)
        ]
        return torch.cat(images).unflatten(0, self.amplitudes.shape[:2])


def present(images: Tensor) -> Tensor:
    """False for a layer that its link does not have."""
    return images.flatten(2).any(2)


@torch.no_grad()
def encoded(network: PlainScheme, images: Tensor, index: int) -> Tensor:
    """The latents, from 0 to 1."""
    quantizer: Any = network.quantizers[index]
    codes = [
        network.codec.encode(x.to(network.device), index + 1)[index].cpu()
        for x in images.flatten(0, 1).split(SAMPLES_AT_ONCE)
    ]
    return quantizer.latent(torch.cat(codes)).view(*images.shape[:2], -1)


def decoded(network: PlainScheme, latents: Tensor, index: int) -> Tensor:
    """Of rows of latents, once they are quantised."""
    quantizer: Any = network.quantizers[index]
    code = quantizer.values(quantizer.cells(latents))[:, None]
    return network.codec.decode(code, index, network.layout.array.antennas)


@torch.no_grad()
def sgcs_by_layer(network: PlainScheme, images: Tensor, latents: Tensor, index: int) -> Tensor:
    x, rows = (t.flatten(0, 1).to(network.device) for t in (images, latents))
    sgcs = 1 - network.error(x, decoded(network, rows, index)).view(images.shape[:2]).cpu()
    return (sgcs * present(images)).sum(0) / present(images).sum(0).clamp_min(1)
