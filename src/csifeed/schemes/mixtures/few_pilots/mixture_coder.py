"""The terminal sends the direction and norm of W y; the base station infers h under a mixture."""

from collections.abc import Callable

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack
from csifeed.coding.quantizers import nearest_log
from csifeed.errors import Record
from csifeed.estimation.mixture import Mixture, ObservedMixture, posterior
from csifeed.estimation.pilots import invertible
from csifeed.schemes.base import Covariance
from csifeed.schemes.mixtures.few_pilots.interface import PilotCoder, Sounding
from csifeed.schemes.mixtures.few_pilots.tree_code import TreeCode
from csifeed.schemes.networks.blocks import module_list
from csifeed.tensors import energy, identity_like, rows_per_batch


class ReportFields(Record):
    norm_bits: NonNegativeInt
    direction_bits: NonNegativeInt
    label_bits: NonNegativeInt  # a part of the direction's


class MixtureStructure(Record):
    components: PositiveInt
    rates: tuple[ReportFields, ...]

    def build(self, layout: Layout, pilots: int) -> "MixtureCoder":
        return MixtureCoder(layout.array.antennas, pilots, self)


class LengthCode(nn.Module):
    weighting: Tensor  # W
    norms: Tensor
    # log2 of the quantisation noise in each dimension. Reports of one class share their filters.
    noise_classes: Tensor  # [label, norm]

    def __init__(self, pilots: int, fields: ReportFields) -> None:
        super().__init__()
        self.fields = fields
        self.tree = TreeCode(pilots, fields.direction_bits, fields.label_bits)
        self.widths = [fields.norm_bits, *self.tree.widths]
        self.register_buffer("weighting", torch.zeros(pilots, pilots, dtype=torch.complex64))
        self.register_buffer("norms", torch.ones(2**fields.norm_bits))
        shape = (2**fields.label_bits, 2**fields.norm_bits)
        self.register_buffer("noise_classes", torch.zeros(shape, dtype=torch.int8))

    def encode(self, y: Tensor) -> Tensor:
        x = y @ self.weighting.T
        norms = nearest_log(energy(x, keepdim=True).sqrt(), self.norms)
        return pack(torch.cat([norms, self.tree.search(x)], 1), self.widths)

    def decode(
        self, report: Tensor, prior: Mixture, pilots: Tensor, noise_variance: float
    ) -> tuple[Tensor, Callable[[], Tensor]]:
        """The posterior mean and covariance, with the quantiser taken as further noise."""
        fields = unpack(report, self.widths)
        x = self.tree.directions(fields[:, 1:]) * self.norms[fields[:, :1]]
        classes = self.noise_classes[fields[:, 1], fields[:, 0]]
        rows, noise = self.weighting @ pilots, noise_variance * self.weighting @ self.weighting.mH
        size = min(128, rows_per_batch(pilots.shape[1] ** 2))

        def by_class(
            moment: Callable[[ObservedMixture, Tensor, Tensor], Tensor], axes: int
        ) -> Tensor:
            result = x.new_empty(len(x), *[pilots.shape[1]] * axes)
            for value in classes.unique().tolist():
                seen = prior.observed(rows, noise + 2.0**value * identity_like(noise))
                for part in (classes == value).nonzero()[:, 0].split(size):
                    result[part] = moment(seen, x[part], posterior(seen.scores(x[part])))
            return result

        def covariance() -> Tensor:
            return by_class(ObservedMixture.second_moment, 2).addcmul_(
                mean[:, :, None], -mean.conj()[:, None]
            )

        mean = by_class(ObservedMixture.mean, 1)
        return mean, covariance


class MixtureCoder(PilotCoder):
    station_tensors = ("weights", "covariances")
    weights: Tensor
    covariances: Tensor

    def __init__(self, antennas: int, pilots: int, structure: MixtureStructure) -> None:
        super().__init__()
        self.structure = structure
        self.codes = module_list(LengthCode(pilots, fields) for fields in structure.rates)
        self.register_buffer("weights", torch.zeros(structure.components))
        shape = (structure.components, antennas, antennas)
        self.register_buffer("covariances", torch.zeros(shape, dtype=torch.complex64))

    def encode(self, y: Tensor, sounding: Sounding) -> Tensor:
        return self.codes[sounding.length_index].encode(y[..., 0])

    def decode(self, report: Tensor, sounding: Sounding) -> tuple[Tensor, Covariance]:
        code, prior = self.codes[sounding.length_index], Mixture(self.weights, self.covariances)
        mean, covariance = code.decode(report, prior, sounding.pilots, invertible(sounding.noise))
        return mean[..., None], lambda _: covariance()

    def fields(self, report: Tensor, length_index: int) -> dict[str, Tensor]:
        return {"symbols": unpack(report, self.codes[length_index].widths)}
