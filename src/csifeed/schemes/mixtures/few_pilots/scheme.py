"""Our scheme for few pilots."""

from typing import Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import (
    PilotChoice,
    noise_variance,
    starting_pilots,
)
from csifeed.schemes.base import Covariance, Scheme, Settings, Structure, require_bits
from csifeed.schemes.mixtures.few_pilots.interface import PilotCoder, Sounding
from csifeed.schemes.mixtures.few_pilots.mixture_coder import MixtureStructure
from csifeed.schemes.mixtures.few_pilots.mixture_fitting import fit_mixture_coder
from csifeed.schemes.mixtures.few_pilots.path_coder import PathStructure
from csifeed.schemes.mixtures.few_pilots.path_fitting import fit_path_coder, path_angles
from csifeed.schemes.mixtures.few_pilots.wideband import ProjectedStructure, fit_projected_coder
from csifeed.schemes.mixtures.taps.scheme import check_lengths
from csifeed.schemes.model import End
from csifeed.tensors import seeded
from csifeed.training.run import TrainingRun

MOST_LENGTHS = 16
FEWEST_PATH_PILOTS = 4  # two angles and two gains need so many complex observations


class PilotSettings(Settings):
    pilots: PositiveInt
    pilot_rows: PilotChoice = "learned"
    # "auto" takes the two-path prior where the training channels are two paths.
    prior: Literal["auto", "mixture"] = "auto"
    users: PositiveInt = 8  # the group size that the fit aims at; any number can be served


class PilotStructure(Structure):
    coder: MixtureStructure | PathStructure | ProjectedStructure


class PilotMixture(Scheme):
    """Feedback from a few pilots, y = P h + n, to the posterior of h under a Gaussian mixture.

    The fit picks one of three coders for the data. The package's opening explains the method.

    Example:
        >>> ours = cf.train(training, bits=40, pilots=4, steps=1)
        >>> ours.observe(test, snr_db=10).shape
        torch.Size([100, 4, 12])
    """

    counts_work = False
    name = "pilot-mixture"
    settings_type = PilotSettings
    structure_type = PilotStructure
    pilot_matrix: Tensor

    def __init__(self, layout: Layout, settings: PilotSettings, structure: PilotStructure) -> None:
        super().__init__(layout, settings, structure)
        self.pilot_matrix = torch.zeros(
            settings.pilots, layout.array.antennas, dtype=torch.complex64
        )
        self.coder: PilotCoder = structure.coder.build(layout, settings.pilots)
        self.up_to = self.coder.up_to

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: PilotSettings, run: TrainingRun
    ) -> Self:
        require_bits(settings, cls.name)
        subcarriers = training.layout.active[:: max(1, len(training.layout.active) // 4)]
        h = training.gather(lambda h: h[..., subcarriers], limit=200_000).mT.flatten(0, 1)
        h = h[torch.randperm(len(h), generator=seeded(run.seed))].to(run.device)
        pilots = starting_pilots(h, training.array, settings.pilots, settings.pilot_rows)
        coder: PilotCoder
        if training.layout.subcarriers > 1:
            lengths = check_lengths(settings.bits, cls.name)
            coder = fit_projected_coder(training, validation, h, pilots, lengths, run)
        else:
            coder, pilots = _fit_narrowband(h, validation, pilots, settings, run)
        model = cls(
            training.layout, settings, PilotStructure(bits=settings.bits, coder=coder.structure)
        )
        model.coder, model.pilot_matrix = coder, pilots
        return model

    def _sounding(self, bits: int, snr_db: float | None) -> Sounding:
        return Sounding(bits, self.rates.index(bits), self.pilot_matrix, noise_variance(snr_db))

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return self.coder.encode(observation, self._sounding(bits, snr_db))

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance]:
        return self.coder.decode(report, self._sounding(report.shape[1], snr_db))

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        return self.coder.fields(report, self.rates.index(report.shape[1]))

    def private_tensors(self, end: End) -> list[str]:
        own = self.coder.terminal_tensors if end == "terminal" else self.coder.station_tensors
        return [f"coder.{name}" for name in own]


def _fit_narrowband(
    h: Tensor, validation: Channels, pilots: Tensor, settings: PilotSettings, run: TrainingRun
) -> tuple[PilotCoder, Tensor]:
    """The coder and its pilots, from channels `[sample, antenna]` and pilots to start with."""
    if len(settings.bits) > MOST_LENGTHS:
        raise CsifeedError(
            f"pilot-mixture serves at most {MOST_LENGTHS} report lengths on one subcarrier"
        )
    held_back = validation.gather(limit=4000)[..., 0].to(run.device)
    held_back = held_back[torch.randperm(len(held_back), generator=seeded(run.seed))]
    task = pilots, settings.pilot_rows == "learned", settings.bits, settings.users, run
    resolvable = settings.prior == "auto" and settings.pilots >= FEWEST_PATH_PILOTS
    angles = path_angles(h, validation.array) if resolvable else None
    if angles is None:
        return fit_mixture_coder(h, held_back, validation.array, *task)
    return fit_path_coder(h, held_back, angles, *task)
