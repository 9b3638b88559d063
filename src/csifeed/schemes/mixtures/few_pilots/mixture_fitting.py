"""Fitting the mixture coder: a prior, then pilots, then a quantiser for each rate."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.coding.quantizers import log_levels
from csifeed.estimation.mixture import Mixture, fit_mixture
from csifeed.estimation.pilots import add_noise, add_training_noise, noise_variance
from csifeed.schemes.mixtures.few_pilots.mixture_coder import (
    LengthCode,
    MixtureCoder,
    MixtureStructure,
    ReportFields,
)
from csifeed.schemes.mixtures.few_pilots.pilot_learning import PilotDesign, learn_design
from csifeed.schemes.networks.blocks import module_list
from csifeed.schemes.shared.tuning import SNR_DB, group_sum_rate, tuning_groups
from csifeed.tensors import energy, seeded
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

SIZES = (1, 4, 16, 64, 256)
QUANTIZER_DRAWS = 120_000
# More bits than this for each complex dimension only describe the pilot noise.
MOST_BITS_PER_PILOT = 12
# A precoder tolerates a coarser norm than its spread alone would suggest.
NORM_DISCOUNT_BITS = 0.6
# Priors are compared by their likelihood at 10 dB, so that weak directions do not decide.
LIKELIHOOD_NOISE = 0.1


def fit_mixture_coder(
    h: Tensor,
    validation: Tensor,
    array: Array,
    pilots: Tensor,
    learn_pilots: bool,
    lengths: Sequence[int],
    users: int,
    run: TrainingRun,
) -> tuple[MixtureCoder, Tensor]:
    """The coder and its pilots, starting from `pilots`. Channels are `[sample, antenna]`."""
    priors = _fit_priors(h, validation, array, run.part(0.3))
    small = [prior for prior in priors if len(prior.weights) <= 64]
    guide = max(small, key=lambda prior: prior.log_likelihood(validation[:2000], LIKELIHOOD_NOISE))
    # A group's covariances and precoder grow with the array, so large arrays get fewer groups.
    groups = tuning_groups(validation[..., None], users)[: max(30, 2**20 // array.antennas**2)]
    fields = [_fields(bits, len(pilots), energy(h @ pilots.T)) for bits in lengths]
    design = PilotDesign(pilots, len(lengths), learn_pilots)
    # The label tells the component, which the stand-in for the quantiser takes as given.
    refining = [
        max(2.0, own.direction_bits - len(guide.weights).bit_length() + 1) for own in fields
    ]
    share = 0.75 - 0.05 * min(len(lengths), 6)
    learn_design(design, guide, (h, validation), refining, groups.shape[1], run.part(share))
    pilots = design.pilots.detach()

    generator = seeded(run.seed, 7)
    # A small set is filled up from the prior, so that the quantiser cannot memorise it.
    draws = QUANTIZER_DRAWS // 40 * run.rounds(40)
    filled = torch.cat([h[:draws], guide.sample(max(1, draws - len(h)), generator)])
    y, _ = add_training_noise(
        filled[torch.randperm(len(filled), generator=generator)] @ pilots.T, generator
    )
    held_back, _ = add_training_noise(validation @ pilots.T, generator)
    codes = []
    for index, widths in enumerate(fields):
        code = LengthCode(len(pilots), widths).to(h.device)
        code.weighting = design.weighting(index).detach().clone()
        stage = run.part(0.75 / (len(lengths) - index))
        code.tree.fit(
            y @ code.weighting.T, held_back @ code.weighting.T, stage, f"quantiser {lengths[index]}"
        )
        code.norms = log_levels(energy(y @ code.weighting.T).sqrt(), len(code.norms))
        codes.append(code)
    prior = _calibrate(codes, priors, guide, pilots, groups, run)
    structure = MixtureStructure(components=len(prior.weights), rates=tuple(fields))
    coder = MixtureCoder(array.antennas, len(pilots), structure)
    coder.codes = module_list(codes)
    coder.weights, coder.covariances = prior.weights, prior.covariances
    return coder, pilots


def _fields(bits: int, pilots: int, energies: Tensor) -> ReportFields:
    """The norm gets more bits the longer the report and the wider the users' gains spread."""
    spread = energies.clamp_min(1e-12).log2().std().nan_to_num(0).item()
    # A norm is one real value among 2 pilots, and matters half as much as the others.
    wanted = round(bits / (4 * pilots) + spread / 2 - NORM_DISCOUNT_BITS)
    norm = min(max(wanted, 0), bits // 4, 6) if pilots > 1 else min(bits, 6)
    direction = min(bits - norm, MOST_BITS_PER_PILOT * (pilots - 1))
    # Scoring the labels costs 2^label_bits pilots^2.
    labels = min(direction, 3 * (pilots - 1), 10, max(2, 18 - (pilots**2).bit_length()))
    return ReportFields(norm_bits=norm, direction_bits=direction, label_bits=labels)


def _fit_priors(h: Tensor, validation: Tensor, array: Array, run: TrainingRun) -> list[Mixture]:
    """Mixtures of growing size, with the shrinkage and symmetry that held-back channels favour."""
    # A far-field wave on a regular panel is as likely as its conjugate mirror image.
    antennas = torch.arange(array.antennas, device=h.device).view(array.polarizations, -1)
    mirrors = [None, antennas.flip(1).flatten()] if array.regular else [None]
    options = product((1.0, 10.0, 100.0) if len(h) < 20_000 else (1.0,), mirrors)
    trial = partial(fit_mixture, h[:5000], min(16, len(h)), run.part(0.2), 10)
    shrinkage, symmetry = max(
        options, key=lambda o: trial(*o).log_likelihood(validation[:2000], LIKELIHOOD_NOISE)
    )
    priors: list[Mixture] = []
    for size in SIZES:
        if not priors or (
            20 * size <= len(h) and size * array.antennas**2 <= 2**22 and not run.expired
        ):
            sample = h[: max(10_000, 500 * size)]
            priors.append(fit_mixture(sample, size, run, 16, shrinkage, symmetry))
    return priors


@torch.no_grad()
def _calibrate(
    codes: list[LengthCode],
    priors: list[Mixture],
    guide: Mixture,
    pilots: Tensor,
    groups: Tensor,
    run: TrainingRun,
) -> Mixture:
    """Choose how far to trust each quantiser, and the prior's size, by the validation sum-rate."""
    noise = noise_variance(SNR_DB)
    y = add_noise(groups.flatten(0, 1) @ pilots.T, noise, seeded(0))
    reports = {code: code.encode(y) for code in codes}

    def sum_rate(code: LengthCode, prior: Mixture) -> float:
        mean, covariance = code.decode(reports[code], prior, pilots, noise)
        return group_sum_rate(groups, mean, covariance())

    for code in codes:
        per_dimension = code.tree.distortions[:, None].clamp_min(1e-6) / max(1, len(pilots) - 1)
        measured = (
            (per_dimension * code.norms.square()).log2().round().clamp(-100, 100).to(torch.int8)
        )
        found = {}
        for shift in (0, 1, -1):
            code.noise_classes = measured + shift
            found[shift] = 0.0 if run.expired else sum_rate(code, guide)
        code.noise_classes = measured + max(found, key=found.__getitem__)
        log.debug("%s: rates by noise shift %s", code.fields, found)
    totals = {
        index: sum(sum_rate(code, priors[index]) for code in codes[:: max(1, len(codes) - 1)])
        for index in range(len(priors))[:-4:-1]
        if not run.expired
    }
    log.debug("rates by prior %s", totals)
    return priors[max(totals, key=totals.__getitem__)] if totals else guide
