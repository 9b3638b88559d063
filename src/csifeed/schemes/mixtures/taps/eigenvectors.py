"""Coding eigenvectors, whose complex factor on each subband is free, so that no bit goes to it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from csifeed.metrics import squared_cosines
from csifeed.schemes.mixtures.taps.alignment import align_subbands
from csifeed.schemes.mixtures.taps.allocation import Candidate, removed_errors
from csifeed.schemes.mixtures.taps.coder import Attempt, Coder, TapCoder, best_rows
from csifeed.schemes.mixtures.taps.message import Message, gains_of, rows_of
from csifeed.tensors import TINY, energy, power


class EigenvectorCoder(Coder):
    """Turns the subbands so that they are sparse in delay, and pins the first coefficient."""

    def __init__(self, core: TapCoder) -> None:
        self._core = core

    @property
    def core(self) -> TapCoder:
        return self._core

    def prepared(self, h: Tensor) -> Tensor:
        return align_subbands(h)

    def describe(self, h: Tensor, bits: int, noise: float, margin: float = 0.0) -> Message:
        """Each round turns the subbands towards what the last one coded."""
        best, quality, estimate = None, torch.full((len(h),), -1.0, device=h.device), None
        for _ in range(self.core.structure.rounds):
            message = self.attempt(align_subbands(h, estimate), bits, noise, margin).message
            estimate = self.mean(message)
            reached = squared_cosines(h, estimate).mean(1)
            best = message if best is None else message.where(reached > quality, best)
            quality = quality.maximum(reached)
        assert best is not None
        return best

    def attempt(self, h: Tensor, bits: int, noise: float, margin: float | Tensor) -> Attempt:
        candidate, basis, taps = self.core.candidates(h, bits, noise)
        candidate = self._rescaled(candidate)
        message = self.core.quantize(candidate, bits, margin)
        found = self.core.taps(message, self._coefficients(message)).view(
            len(h), -1, taps[0].numel()
        )
        overlaps = (found.conj() * taps.flatten(1)[:, None]).sum(2)
        best = best_rows(power(overlaps) / energy(found).clamp_min(TINY))
        first = energy(taps[:, 0]).clamp_min(TINY)
        return Attempt(rows_of(message, best), rows_of(candidate, best), basis, first)

    def belief(
        self, message: Message, bits: int, noise: float
    ) -> tuple[Tensor, Callable[[int], Tensor]]:
        antennas, subbands = self.core.array.antennas, self.core.subcarriers
        mean = self.mean(message)
        # On the report's own scale the first tap has energy 1.
        errors = self.core.errors(message, bits, noise / (antennas * subbands))
        # Every subband has the same norm, which its mean and its error must share.
        scale = antennas / (energy(mean, 1) + errors.energies()).clamp_min(TINY)
        return mean * scale.sqrt()[
            :, None
        ], lambda f: errors.covariance(f) * scale[:, f, None, None]

    def mean(self, message: Message) -> Tensor:
        return self.core.channels(message, self._coefficients(message))

    def described(self, h: Tensor, bits: int, most: int) -> Tensor:
        candidate = self.core.candidates(h, bits, 0.0, tries=1)[0]
        first = candidate.coefficients[:, 0, :1].square().sum(2)
        removed = removed_errors(self.core.syntax, self._rescaled(candidate), bits, most)
        return first.clamp_min(TINY) * (1 + removed / self._pinned(candidate.labels)[:, None] ** 2)

    def _rescaled(self, candidate: Candidate) -> Candidate:
        """With the first coefficient at its pinned value, and then left out."""
        coefficients = torch.view_as_complex(candidate.coefficients)
        factor = self._pinned(candidate.labels) / (coefficients[:, 0, 0] + 1e-12)
        coefficients = coefficients * factor[:, None, None]
        energies = candidate.energies * power(factor)[:, None]
        coefficients[:, 0, 0], energies[:, 0] = 0, 1
        parts, gains = torch.view_as_real(coefficients), gains_of(energies[:, 0])
        return replace(candidate, gains=gains, energies=energies, coefficients=parts)

    def _pinned(self, labels: Tensor) -> Tensor:
        """The value of the coefficient that is not sent: its standard deviation."""
        return torch.exp2(self.core.syntax.components.offsets[labels[:, 0], 0] / 4)

    def _coefficients(self, message: Message) -> Tensor:
        coefficients = self.core.coefficients(message)
        coefficients[:, 0, 0] = self._pinned(message.labels)
        return coefficients


def wrapped(core: TapCoder) -> Coder:
    """The coder for the kind of data that `core` was made for."""
    return EigenvectorCoder(core) if core.syntax.pinned else core
