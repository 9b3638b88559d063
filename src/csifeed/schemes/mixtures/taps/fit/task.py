"""What a tap coder is fitted to, and within which limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from csifeed.array import Array
from csifeed.schemes.mixtures.taps.fit.samples import Sample


@dataclass(frozen=True)
class Limits:
    """How much work the terminal and the fit may be given."""

    components: int  # the most
    delay_oversampling: int
    tries: int
    rounds: int
    channels: int = 100_000  # the most that are clustered
    calibrated: int = 12_000  # the reports that the tables are fitted to
    tuned: bool = True  # if not, the mixture keeps its first settings, as in a trial
    patient: bool = False  # the largest mixture, whose EM is slow, is judged again once polished
    beam_oversamplings: tuple[int, ...] = (0, 2, 4, 8)


@dataclass(frozen=True)
class Task:
    training: Sample
    validation: Sample
    array: Array
    lengths: Sequence[int]
    eigenvectors: bool
