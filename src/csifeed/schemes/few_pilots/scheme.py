"""Our scheme for few pilots."""

from typing import Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import unpack
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import dft_pilots, eigen_pilots, noise_variance
from csifeed.schemes.base import Covariance, Scheme, Settings, require_bits
from csifeed.schemes.few_pilots.mixture_coder import MixtureCoder, MixtureStructure
from csifeed.schemes.few_pilots.mixture_fitting import fit_mixture_coder
from csifeed.schemes.few_pilots.path_coder import PathCoder, PathStructure
from csifeed.schemes.few_pilots.path_fitting import fit_path_coder, path_angles
from csifeed.schemes.few_pilots.wideband import ProjectedCoder, fit_projected_coder
from csifeed.schemes.taps.coder import Structure
from csifeed.schemes.taps.scheme import check_rates, known_noise
from csifeed.tensors import seeded
from csifeed.training.budget import Budget

MOST_RATES = 16


class PilotSettings(Settings):
    pilots: PositiveInt
    pilot_rows: Literal["learned", "strongest", "spread"] = "learned"
    # "auto" takes the two-path prior where the training channels are two paths.
    prior: Literal["auto", "mixture"] = "auto"
    users: PositiveInt = 8  # the group size that the fit aims at; any number can be served
    structure: MixtureStructure | PathStructure | Structure | None = None  # decided by the fit


class PilotMixture(Scheme):
    name = "pilot-mixture"
    settings_type = PilotSettings
    pilot_matrix: Tensor

    def __init__(self, layout: Layout, settings: PilotSettings) -> None:
        super().__init__(layout, settings)
        antennas, structure = layout.array.antennas, settings.structure
        self.pilot_matrix = torch.zeros(settings.pilots, antennas, dtype=torch.complex64)
        self.up_to = "phase"
        self.coder: MixtureCoder | PathCoder | ProjectedCoder
        if isinstance(structure, MixtureStructure):
            self.coder = MixtureCoder(antennas, settings.pilots, structure)
        elif isinstance(structure, PathStructure):
            self.coder = PathCoder(antennas, structure)
        else:
            assert structure is not None
            self.up_to = "subband-scale" if layout.kind == "eigenvector" else "nothing"
            self.coder = ProjectedCoder(layout, settings.pilots, structure)

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: PilotSettings, budget: Budget
    ) -> Self:
        require_bits(settings, cls.name)
        array, wideband = training.array, training.layout.subcarriers > 1
        if len(settings.bits) > MOST_RATES and not wideband:
            raise CsifeedError(
                f"{cls.name} serves at most {MOST_RATES} report lengths on one subcarrier"
            )
        stride = max(1, training.layout.subcarriers // 4)
        h = training.gather(lambda h: h[..., ::stride], limit=200_000).mT.flatten(0, 1)
        h = h[torch.randperm(len(h), generator=seeded(budget.seed))].to(budget.device)
        if settings.pilot_rows == "learned":
            pilots = eigen_pilots(h, settings.pilots)
        else:
            pilots = dft_pilots(h, array, settings.pilots, settings.pilot_rows)
        coder: MixtureCoder | PathCoder | ProjectedCoder
        if wideband:
            rates = check_rates(settings.bits, cls.name)
            coder = fit_projected_coder(training, validation, h, pilots, rates, budget)
        else:
            held_back = validation.gather(limit=4000)[..., 0].to(budget.device)
            held_back = held_back[torch.randperm(len(held_back), generator=seeded(budget.seed))]
            task = pilots, settings.pilot_rows == "learned", settings.bits, settings.users, budget
            angles = (
                path_angles(h, array) if settings.prior == "auto" and settings.pilots > 3 else None
            )
            if angles is None:
                coder, pilots = fit_mixture_coder(h, held_back, array, *task)
            else:
                coder, pilots = fit_path_coder(h, held_back, angles, *task)
        model = cls(training.layout, settings.replace(structure=coder.structure))
        model.coder, model.pilot_matrix = coder, pilots
        return model

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        if isinstance(self.coder, ProjectedCoder):
            return self.coder.taps.encode(observation, bits, known_noise(snr_db))
        rate, noise = self.rates.index(bits), noise_variance(snr_db)
        return self.coder.encode(observation[..., 0], rate, self.pilot_matrix, noise)

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        if isinstance(self.coder, ProjectedCoder):
            return vars(self.coder.taps.grammar.read(report))
        return {
            "symbols": unpack(report, self.coder.codes[self.rates.index(report.shape[1])].widths)
        }

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance]:
        if isinstance(self.coder, ProjectedCoder):
            return self.coder.decode(report, known_noise(snr_db))
        rate, noise = self.rates.index(report.shape[1]), noise_variance(snr_db)
        mean, covariance = self.coder.decode(report, rate, self.pilot_matrix, noise)
        return mean[..., None], lambda _: covariance()
