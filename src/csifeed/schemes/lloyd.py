"""Lloyd codebooks: the classical learned feedback, which needs no array geometry."""

from typing import Literal, Self

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import pack, unpack
from csifeed.errors import CsifeedError
from csifeed.metrics import error_ratios, squared_cosines
from csifeed.schemes.base import Scheme, Settings, require_bits, require_narrowband
from csifeed.tensors import TINY, complex_normal, energy, seeded
from csifeed.training.budget import Budget

MOST_BITS = 1024
STAGE_CHOICES = (4, 6, 8, 10)
TRAINING_VECTORS, ITERATIONS = 30_000, 12


class LloydSettings(Settings):
    phase: Literal["remove", "keep"] = "remove"
    stage_bits: Literal[4, 6, 8, 10] | None = None  # by default chosen on validation data


class LloydCodebook(Scheme):
    """One codebook of 2^bits words is out of reach, so stages quantise what the last one left.

    With the phase removed, a channel is first turned to the first stage's best word.
    """

    name = "lloyd"
    settings_type = LloydSettings
    multi_rate = False
    codebooks: Tensor

    def __init__(self, layout: Layout, settings: LloydSettings) -> None:
        super().__init__(layout, settings)
        assert settings.stage_bits is not None
        self.up_to = "phase" if settings.phase == "remove" else "nothing"
        whole, rest = divmod(settings.bits[0], settings.stage_bits)
        self.widths = [settings.stage_bits] * whole + [rest] * (rest > 0)
        shape = (len(self.widths), 2**settings.stage_bits, layout.array.antennas)
        self.register_buffer("codebooks", torch.zeros(shape, dtype=torch.complex64))

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: LloydSettings, budget: Budget
    ) -> Self:
        require_narrowband(training.layout, cls.name)
        require_bits(settings, cls.name)
        if settings.bits[0] > MOST_BITS:
            raise CsifeedError(f"lloyd takes up to {MOST_BITS} bits, not {settings.bits[0]}")
        generator, held_back = seeded(budget.seed), validation.gather(limit=2000)
        h = training.gather(limit=TRAINING_VECTORS)[..., 0]
        # Random phases make more of a small set.
        h = h.repeat(min(8, -(-TRAINING_VECTORS // len(h))), 1)
        h = (h * complex_normal((len(h), 1), generator).sgn()).to(budget.device)
        found = []
        for stage_bits in [settings.stage_bits] if settings.stage_bits else STAGE_CHOICES:
            model = cls(training.layout, settings.replace(stage_bits=stage_bits)).to(budget.device)
            model._learn(h, generator, budget)
            mean = model.decode(model.encode(held_back)).mean
            errors = (
                -squared_cosines(held_back, mean)
                if model.up_to == "phase"
                else error_ratios(held_back, mean)
            )
            found.append((errors.mean().item(), model))
            if budget.expired:
                break
        return min(found, key=lambda pair: pair[0])[1]

    def _learn(self, left: Tensor, generator: torch.Generator, budget: Budget) -> None:
        for stage, width in enumerate(self.widths):
            words = self.codebooks[stage, : 2**width]
            words.copy_(left[torch.randint(len(left), (len(words),), generator=generator)] / 2)
            for _ in range(1 if budget.expired else budget.rounds(ITERATIONS)):
                chosen, turned = self._nearest(left, stage)
                members = torch.bincount(chosen, minlength=len(words))[:, None]
                sums = torch.zeros_like(words).index_add_(0, chosen, turned)
                words.copy_(torch.where(members > 0, sums / members.clamp_min(1), words))
            chosen, turned = self._nearest(left, stage)
            left = turned - words[chosen]

    def _nearest(self, x: Tensor, stage: int) -> tuple[Tensor, Tensor]:
        """Each row's best word, and the row turned to that word if its phase is free."""
        words = self.codebooks[stage, : 2 ** self.widths[stage]]
        free = stage == 0 and self.up_to == "phase"
        overlaps = (batch @ words.mH for batch in x.split(2048))
        chosen = torch.cat(
            [(2 * (o.abs() if free else o.real) - energy(words)).argmax(1) for o in overlaps]
        )
        if free:
            x = x * ((x.conj() * words[chosen]).sum(1, keepdim=True) + TINY).sgn()
        return chosen, x

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        left, fields = observation[..., 0], []
        for stage in range(len(self.widths)):
            chosen, left = self._nearest(left, stage)
            left = left - self.codebooks[stage, chosen]
            fields.append(chosen)
        return pack(torch.stack(fields, 1), self.widths)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        stages = torch.arange(len(self.widths), device=report.device)
        return self.codebooks[stages, unpack(report, self.widths)].sum(1)[..., None], None
