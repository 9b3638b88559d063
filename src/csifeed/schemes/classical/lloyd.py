"""Lloyd codebooks: the classical learned feedback, which needs no array geometry."""

from typing import Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack
from csifeed.errors import CsifeedError
from csifeed.metrics import error_ratios, squared_cosines
from csifeed.schemes.base import Scheme, Settings, Structure, require_bits, require_narrowband
from csifeed.tensors import TINY, complex_normal, energy, seeded
from csifeed.training.hard_em import hard_em
from csifeed.training.run import TrainingRun

MOST_BITS = 1024
STAGE_CHOICES = (4, 6, 8, 10)
TRAINING_VECTORS, ITERATIONS = 30_000, 12


class LloydSettings(Settings):
    phase: Literal["remove", "keep"] = "remove"
    stage_bits: Literal[4, 6, 8, 10] | None = None  # by default chosen on validation data


class LloydStructure(Structure):
    stage_bits: PositiveInt


class LloydCodebook(Scheme):
    """One codebook of 2^bits words is out of reach, so stages quantise what the last one left.

    With the phase removed, a channel is first turned to the first stage's best word.
    """

    counts_work = False
    name = "lloyd"
    settings_type = LloydSettings
    structure_type = LloydStructure
    multi_rate = False
    codebooks: Tensor

    def __init__(self, layout: Layout, settings: LloydSettings, structure: LloydStructure) -> None:
        super().__init__(layout, settings, structure)
        self.up_to = "phase" if settings.phase == "remove" else "nothing"
        whole, rest = divmod(structure.bits[0], structure.stage_bits)
        self.widths = [structure.stage_bits] * whole + [rest] * (rest > 0)
        shape = (len(self.widths), 2**structure.stage_bits, layout.array.antennas)
        self.register_buffer("codebooks", torch.zeros(shape, dtype=torch.complex64))

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: LloydSettings, run: TrainingRun
    ) -> Self:
        require_narrowband(training.layout, cls.name)
        require_bits(settings, cls.name)
        if settings.bits[0] > MOST_BITS:
            raise CsifeedError(f"lloyd takes up to {MOST_BITS} bits, not {settings.bits[0]}")
        generator, held_back = seeded(run.seed), validation.gather(limit=2000)
        h = training.gather(limit=TRAINING_VECTORS)[..., 0]
        # Random phases make more of a small set.
        h = h.repeat(min(8, -(-TRAINING_VECTORS // len(h))), 1)
        h = (h * complex_normal((len(h), 1), generator).sgn()).to(run.device)
        found = []
        for stage_bits in [settings.stage_bits] if settings.stage_bits else STAGE_CHOICES:
            model = cls(
                training.layout, settings, LloydStructure(bits=settings.bits, stage_bits=stage_bits)
            ).to(run.device)
            model._learn(h, generator, run)
            mean = model.decode(model.encode(held_back)).mean
            errors = (
                -squared_cosines(held_back, mean)
                if model.up_to == "phase"
                else error_ratios(held_back, mean)
            )
            found.append((errors.mean().item(), model))
            if run.expired:
                break
        return min(found, key=lambda pair: pair[0])[1]

    def _learn(self, left: Tensor, generator: torch.Generator, run: TrainingRun) -> None:
        for stage in range(len(self.widths)):
            left = self._learn_stage(left, stage, generator, run)

    def _learn_stage(
        self, x: Tensor, stage: int, generator: torch.Generator, run: TrainingRun
    ) -> Tensor:
        """Fit one codebook, and return what it leaves of `x`."""
        words = self.codebooks[stage, : 2 ** self.widths[stage]]
        words.copy_(x[torch.randint(len(x), (len(words),), generator=generator)] / 2)

        def refit(chosen: Tensor) -> None:
            members = torch.bincount(chosen, minlength=len(words))[:, None]
            sums = torch.zeros_like(words).index_add_(0, chosen, self._turned(x, stage, chosen))
            words.copy_(torch.where(members > 0, sums / members.clamp_min(1), words))

        hard_em(lambda: self._nearest(x, stage), refit, ITERATIONS, run)
        return self._left(x, stage, self._nearest(x, stage))

    def _nearest(self, x: Tensor, stage: int) -> Tensor:
        words = self.codebooks[stage, : 2 ** self.widths[stage]]
        free = stage == 0 and self.up_to == "phase"
        overlaps = (batch @ words.mH for batch in x.split(2048))
        return torch.cat(
            [(2 * (o.abs() if free else o.real) - energy(words)).argmax(1) for o in overlaps]
        )

    def _turned(self, x: Tensor, stage: int, chosen: Tensor) -> Tensor:
        """Each row turned to its word, if its phase is free."""
        if stage or self.up_to != "phase":
            return x
        return x * ((x.conj() * self.codebooks[0, chosen]).sum(1, keepdim=True) + TINY).sgn()

    def _left(self, x: Tensor, stage: int, chosen: Tensor) -> Tensor:
        return self._turned(x, stage, chosen) - self.codebooks[stage, chosen]

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        left, fields = observation[..., 0], []
        for stage in range(len(self.widths)):
            fields.append(self._nearest(left, stage))
            left = self._left(left, stage, fields[-1])
        return pack(torch.stack(fields, 1), self.widths)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        stages = torch.arange(len(self.widths), device=report.device)
        return self.codebooks[stages, unpack(report, self.widths)].sum(1)[..., None], None
