"""Deciding how a set's channels are described: through which radio, and as sparse or dense."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.metrics import error_ratios
from csifeed.schemes.mixtures.taps.alignment import align_subbands
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.delays import taps_of
from csifeed.schemes.mixtures.taps.fit.coder import fit_taps
from csifeed.schemes.mixtures.taps.fit.profiles import (
    MOST_COEFFICIENTS,
    TIMING_OVERSAMPLING,
    fit_profiles,
    ideal_errors_db,
)
from csifeed.schemes.mixtures.taps.fit.radio import (
    antenna_phases,
    delay_grid,
    fit_radio,
    plain_radio,
)
from csifeed.schemes.mixtures.taps.fit.samples import Sample
from csifeed.schemes.mixtures.taps.fit.task import Limits, Task
from csifeed.schemes.mixtures.taps.radio import Radio
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

# No mixture beats the ideal coder of one Gaussian by more, so beyond that no trial is needed.
MIXTURE_GAIN_DB = 1.0


def fit_coder(
    training: Channels,
    validation: Channels,
    array: Array,
    observe: Callable[[Tensor], Tensor],
    lengths: Sequence[int],
    limits: Limits,
    run: TrainingRun,
) -> TapCoder:
    """`observe` maps channels to what is coded, which lies on `array`."""
    eigenvectors = training.kind == "eigenvector"

    def coded(h: Tensor) -> Tensor:
        h = observe(h.to(run.device))
        return align_subbands(h) if eigenvectors else h

    task = Task(
        Sample(training, coded, run.seed),
        Sample(validation, coded, run.seed),
        array,
        lengths,
        eigenvectors,
    )
    h, held_back = task.training.probe(), task.validation.probe()
    active = torch.zeros(h.shape[2], dtype=torch.bool, device=run.device)
    active[training.layout.active] = True
    # An eigenvector's phase on each subband is arbitrary, and shows no response.
    radio, profiles = (
        plain_radio(h, active) if eigenvectors else fit_radio(h, held_back, active, run.part(0.15))
    )
    if array.regular and array.rows * array.columns > 2:
        grid = delay_grid(radio.tones, limits.delay_oversampling)
        seen, unseen = (
            taps_of(radio.removed(x), profiles, grid, 1)[2][:, 0] for x in (h, held_back)
        )
        radio.response *= antenna_phases(seen, unseen, array)[:, None]
    if not eigenvectors and int(active.sum()) > 1 and 2 * array.antennas <= MOST_COEFFICIENTS:
        radio, profiles = _sparse_or_dense(task, radio, profiles, limits, run.part(0.3))
    return fit_taps(task, radio, profiles, limits, run)


def _sparse_or_dense(
    task: Task, radio: Radio, filter_shape: Tensor, limits: Limits, run: TrainingRun
) -> tuple[Radio, Tensor]:
    """Several delays of one profile, or one delay of several: a quick fit of each decides."""
    h = task.training.probe()
    # Dense profiles hold any ripple, and equalising it would only weigh the errors unevenly.
    unequalised = copy.deepcopy(radio)
    unequalised.response = radio.response.sgn()
    grid = delay_grid(radio.tones, TIMING_OVERSAMPLING)
    dense = unequalised, fit_profiles(unequalised.removed(h), grid, task.lengths[-1])
    sparse = radio, filter_shape
    shown = task.lengths if len(task.lengths) <= 4 else _spread(task.lengths)
    quick = replace(
        limits, tries=1, channels=4000, calibrated=600, tuned=False, beam_oversamplings=(0, 4)
    )
    trial, held_back = replace(task, lengths=shown), task.validation.probe()[:300]

    def errors(choice: tuple[Radio, Tensor], components: int) -> Tensor:
        coder = fit_taps(
            trial,
            *choice,
            replace(quick, components=min(components, limits.components)),
            run.part(0.5),
        )
        means = (coder.belief(coder.describe(held_back, bits, 0.0), bits, 0.0)[0] for bits in shown)
        ratios = torch.stack([error_ratios(held_back, mean) for mean in means])
        # A few spoilt packets would decide the mean, and they differ from one sample to the next.
        return 10 * ratios.minimum(ratios.quantile(0.9, 1, keepdim=True)).mean(1).log10()

    sparse_errors = errors(sparse, 32)
    ideal = ideal_errors_db(unequalised.removed(h), dense[1], grid, shown)
    if _merit(ideal - MIXTURE_GAIN_DB) < _merit(sparse_errors):
        return sparse
    found = sparse_errors, errors(dense, 3)
    log.debug("NMSE at %s bits: sparse %s, dense %s", shown, *found)
    return dense if _merit(found[1]) > _merit(found[0]) else sparse


def _merit(errors_db: Tensor) -> float:
    """Decibels grow about as the bits do, so by their ratios no length outweighs another."""
    return (-errors_db).clamp_min(0.01).log().mean().item()


def _spread(lengths: Sequence[int]) -> list[int]:
    """Four lengths at equal ratios. Those past 1,024 bits are rarely used, and slow to try."""
    longest = max(lengths[0], min(lengths[-1], 1024))
    return sorted({round(lengths[0] * (longest / lengths[0]) ** (n / 3)) for n in range(4)})
