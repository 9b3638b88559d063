"""For two paths on a line array: send the two angles, their gains' ratio and the norm."""

from collections.abc import Callable

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from csifeed.array import fourier
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack
from csifeed.coding.quantizers import nearest_log
from csifeed.errors import Record
from csifeed.estimation.mixture import posterior
from csifeed.estimation.pilots import invertible
from csifeed.schemes.base import Covariance
from csifeed.schemes.mixtures.few_pilots.interface import PilotCoder, Sounding
from csifeed.schemes.networks.blocks import module_list
from csifeed.tensors import power, rows_per_batch, unit

SHORTLIST = 8
TIE_MARGIN = 1e-4
# Two nearly equal beams would get huge gains that cancel.
LEAST_OUTSIDE_SHARE = 0.05
# The power that lies off the grid of angles acts as noise.
OFF_GRID = 0.02


class PathFields(Record):
    strong_bits: PositiveInt
    weak_bits: NonNegativeInt  # 0 sends one path
    ratio_bits: NonNegativeInt
    norm_bits: NonNegativeInt


class PathStructure(Record):
    angles: PositiveInt
    rates: tuple[PathFields, ...]

    def build(self, layout: Layout, pilots: int) -> "PathCoder":
        return PathCoder(layout.array.antennas, self)


def pair_posterior_mean(y: Tensor, pilots: Tensor, atoms: Tensor, noise_variance: float) -> Tensor:
    """E[h | y] if h is two of `atoms` `[angle, antenna]`, with CN(0, 1) gains."""
    seen = atoms @ pilots.T
    gram = seen.conj() @ seen.T
    noise = noise_variance + OFF_GRID * gram.diagonal().real.mean()
    # Each pair's 2 x 2 matrix (G + noise I)^-1 is [[own, -cross], [-conj(cross), own^T]].
    loaded = gram.diagonal().real + noise
    determinant = loaded[:, None] * loaded - power(gram)
    own, cross = loaded / determinant, gram / determinant
    means = []
    for z in (y @ seen.mH).split(rows_per_batch(len(atoms) ** 2, 2**19)):
        products = z.conj()[:, :, None] * cross * z[:, None]
        half = power(z)[:, :, None] * own - products.real
        scores = (half + half.mT) / noise - determinant.log()
        weights = posterior(scores.flatten(1)).view_as(scores)
        gains = z * (weights * own).sum(2) - ((weights * cross) @ z[..., None])[..., 0]
        means.append(2 * gains @ atoms)
    return torch.cat(means)


def best_pair(h: Tensor, strong: Tensor, weak: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of two unit-norm dictionaries that explain most of `h`, and their gains' ratio."""
    first, second = h @ strong.mH, h @ weak.mH
    shortlist = power(first).topk(min(SHORTLIST, len(strong))).indices
    overlaps, first = (strong @ weak.mH)[shortlist], first.gather(1, shortlist)[..., None]
    outside_share = (1 - power(overlaps)).clamp_min(LEAST_OUTSIDE_SHARE)
    weak_gains = (second[:, None] - overlaps * first) / outside_share
    explained = power(first) + power(weak_gains) * outside_share
    # Where both dictionaries hold both angles, a pair ties with its own reverse. Rounding must
    # not decide that, so the order with the stronger path first is favoured.
    reversed_pair = power(weak_gains) > power(first - weak_gains * overlaps.conj())
    best = (explained * (1 - TIE_MARGIN * reversed_pair)).flatten(1).argmax(1)
    samples, place, column = torch.arange(len(h)), best // len(weak), best % len(weak)
    gain, overlap = weak_gains[samples, place, column], overlaps[samples, place, column]
    ratio = gain / (first[samples, place, 0] - gain * overlap.conj() + 1e-12)
    return shortlist[samples, place], column, ratio


class PathCode(nn.Module):
    """Angles are stored as cycles per antenna."""

    strong: Tensor
    weak: Tensor
    ratios: Tensor
    norms: Tensor
    errors: Tensor  # [norm]: the error's power, over that of a typical channel

    def __init__(self, antennas: int, fields: PathFields) -> None:
        super().__init__()
        self.antennas, self.fields, self.widths = antennas, fields, list(dict(fields).values())
        for name, bits in zip(("strong", "weak", "ratios", "norms"), self.widths, strict=True):
            self.register_buffer(
                name, torch.ones(2**bits, dtype=torch.complex64 if name == "ratios" else None)
            )
        self.register_buffer("errors", torch.ones_like(self.norms))

    def dictionaries(self) -> tuple[Tensor, Tensor]:
        weak = unit(fourier(self.weak, self.antennas)) * (self.fields.weak_bits > 0)
        return unit(fourier(self.strong, self.antennas)), weak

    def encode(self, h: Tensor) -> Tensor:
        strong, weak = self.dictionaries()
        first, second, _ = best_pair(h, strong, weak)
        a, b = strong[first], weak[second]
        on_a, on_b, overlap = (
            (p.conj() * q).sum(1, keepdim=True) for p, q in ((a, h), (b, h), (a, b))
        )
        lengths = 1 + power(self.ratios) + 2 * (self.ratios * overlap).real
        best = (power(on_a + self.ratios.conj() * on_b) / lengths.clamp_min(1e-3)).max(1)
        norms = nearest_log(best.values.sqrt(), self.norms)
        return pack(torch.stack([first, second, best.indices, norms], 1), self.widths)

    def decode(self, report: Tensor, typical: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        first, second, ratio, norm = unpack(report, self.widths).T
        strong, weak = self.dictionaries()
        mean = (
            unit(strong[first] + self.ratios[ratio, None] * weak[second]) * self.norms[norm, None]
        )
        return mean, lambda: self.errors[norm, None, None] * typical


class PathCoder(PilotCoder):
    terminal_tensors, station_tensors = ("atoms",), ("typical",)
    atoms: Tensor  # [angle, antenna], each with the power of one path
    typical: Tensor  # the channels' covariance

    def __init__(self, antennas: int, structure: PathStructure) -> None:
        super().__init__()
        self.structure = structure
        self.codes = module_list(PathCode(antennas, fields) for fields in structure.rates)
        self.register_buffer(
            "atoms", torch.zeros(structure.angles, antennas, dtype=torch.complex64)
        )
        self.register_buffer("typical", torch.zeros(antennas, antennas, dtype=torch.complex64))

    def encode(self, y: Tensor, sounding: Sounding) -> Tensor:
        h = pair_posterior_mean(y[..., 0], sounding.pilots, self.atoms, invertible(sounding.noise))
        return self.codes[sounding.length_index].encode(h)

    def decode(self, report: Tensor, sounding: Sounding) -> tuple[Tensor, Covariance]:
        mean, covariance = self.codes[sounding.length_index].decode(report, self.typical)
        return mean[..., None], lambda _: covariance()

    def fields(self, report: Tensor, length_index: int) -> dict[str, Tensor]:
        return {"symbols": unpack(report, self.codes[length_index].widths)}
