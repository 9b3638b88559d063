"""Learning from samples whether channels are two paths, where those lie, and pilots for them."""

import logging
import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from csifeed.array import Array, fourier
from csifeed.coding.bitfields import unpack
from csifeed.coding.quantizers import lloyd, log_levels
from csifeed.estimation.pilots import add_noise, draw_noise_variance, eigen_pilots, noise_variance
from csifeed.schemes.mixtures.few_pilots.path_coder import (
    PathCode,
    PathCoder,
    PathFields,
    PathStructure,
    best_pair,
    pair_posterior_mean,
)
from csifeed.schemes.mixtures.few_pilots.pilot_learning import PilotDesign
from csifeed.schemes.networks.blocks import module_list
from csifeed.schemes.shared.tuning import SNR_DB, group_sum_rate, tuning_groups
from csifeed.tensors import TINY, complex_normal, energy, phasor, power, seeded, trace, unit
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

SPARSE_SHARE = 0.98  # of a typical channel's power that two paths must explain
LEAST_RATIO = 0.2  # of the amplitudes; a weaker second path is only the first one off the grid
ERROR_FLOOR = 0.1  # below this NMSE, the link's noise limits the sum-rate
RATIO_SHARE = 1 / 3.5  # of the bits; splits near this share for the gains' ratio are tried first
ANGLES_PER_BEAM, MOST_ANGLES = 3, 384
RECIPE = Recipe(steps=2500, batch_size=48, learning_rate=0.01, validations=6)
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def path_angles(h: Tensor, array: Array) -> Tensor | None:
    """The paths' angles in cycles per antenna; None unless `h` is two paths on a regular line."""
    if not array.regular or array.antennas not in (array.rows, array.columns) or array.antennas < 8:
        return None
    h = unit(h[:8000])
    grid = torch.arange(8 * array.antennas, device=h.device) / (8 * array.antennas) - 0.5
    atoms = unit(fourier(grid, array.antennas))
    pairs = [best_pair(part, atoms, atoms) for part in h.split(128)]
    first, second, ratio = (torch.cat(part) for part in zip(*pairs, strict=True))
    explained = power((unit(atoms[first] + ratio[:, None] * atoms[second]).conj() * h).sum(1))
    # With one path only, the mixture does as well.
    if explained.median() < SPARSE_SHARE or ratio.abs().median() < LEAST_RATIO:
        return None
    angles = torch.cat([grid[first], grid[second[ratio.abs() > LEAST_RATIO]]])
    return angles + (torch.rand(len(angles), generator=seeded(0)).to(h.device) - 0.5) / len(grid)


def fit_path_coder(
    h: Tensor,
    validation: Tensor,
    angles: Tensor,
    pilots: Tensor,
    learn_pilots: bool,
    lengths: Sequence[int],
    users: int,
    run: TrainingRun,
) -> tuple[PathCoder, Tensor]:
    """The coder and its pilots. Channels are `[sample, antenna]`."""
    antennas = h.shape[1]
    beams = len((angles * antennas).floor().unique())
    grid = lloyd(angles[None], min(MOST_ANGLES, ANGLES_PER_BEAM * beams))[0]
    atoms = fourier(grid, antennas) * (power(h).mean() / 2).sqrt()

    def estimate(h: Tensor, pilots: Tensor, variance: float, generator: torch.Generator) -> Tensor:
        y = add_noise(h @ pilots.T, variance, generator)
        return pair_posterior_mean(y, pilots, atoms, variance)

    if learn_pilots:
        # Telling angles apart needs rows that cover the whole sector, each in its own way.
        sector = eigen_pilots(h, max(len(pilots), min(beams, antennas)))
        mixing = complex_normal((len(sector), len(pilots)), seeded(run.seed, 8), h.device)
        design = PilotDesign(torch.linalg.qr(mixing).Q.T @ sector, 0, learn_pilots=True)

        def loss(batch: Tensor, generator: torch.Generator) -> Tensor:
            found = estimate(batch, design.pilots, draw_noise_variance(generator), generator)
            return (energy(batch - found) / antennas + ERROR_FLOOR).log().mean()

        stage = run.part(0.85 - 0.05 * min(len(lengths), 6))
        optimize(design, loss, h, validation[:3000], RECIPE, stage, "path pilots", [design.rows])
        pilots = design.pilots.detach()

    generator, noise = seeded(run.seed, 9), noise_variance(SNR_DB)
    groups = tuning_groups(validation[..., None], users)
    sample = h[:3000], estimate(h[:3000], pilots, noise, generator)
    held_back = estimate(groups.flatten(0, 1), pilots, noise, generator)
    typical = h.T @ h.conj() / len(h)
    codes = []
    for index, bits in enumerate(lengths):
        found, stage = [], run.part(1 / (len(lengths) - index))
        for fields in _splits(bits, beams)[: run.rounds(100)]:
            code = _fit_code(fields, angles, *sample, typical)
            mean, _ = code.decode(code.encode(held_back), typical)
            found.append((group_sum_rate(groups, mean, None), code))
            if stage.expired:
                break
        sum_rate, code = max(found, key=lambda pair: pair[0])
        log.debug("%d bits: %s reaches %.2f", bits, code.fields, sum_rate)
        codes.append(code)
    coder = PathCoder(
        antennas, PathStructure(angles=len(grid), rates=tuple(c.fields for c in codes))
    )
    coder.codes, coder.atoms, coder.typical = module_list(codes), atoms, typical
    return coder, pilots


def _splits(bits: int, beams: int) -> list[PathFields]:
    """Ways to share the bits, the likeliest first."""
    resolved = max(1, round(math.log2(beams)))
    finest = min(bits, resolved + 4)
    splits = [
        PathFields(strong_bits=finest, weak_bits=0, ratio_bits=0, norm_bits=min(bits - finest, 4))
    ]
    for strong, coarser, norm in product(range(resolved + 4, resolved, -1), (0, 1), (4, 2, 1, 0)):
        ratio = bits - 2 * strong + coarser - norm
        if 2 <= ratio <= 9 or (ratio > 9 and len(splits) == 1):
            fields = {
                "weak_bits": strong - coarser,
                "ratio_bits": min(ratio, 10),
                "norm_bits": norm,
            }
            splits.append(PathFields(strong_bits=strong, **fields))
    return sorted(splits, key=lambda f: abs(f.ratio_bits - RATIO_SHARE * bits))


def _fit_code(
    fields: PathFields, angles: Tensor, h: Tensor, estimates: Tensor, typical: Tensor
) -> PathCode:
    code = PathCode(h.shape[1], fields).to(h.device)
    code.strong, code.weak = (
        lloyd(angles[None], len(grid))[0] for grid in (code.strong, code.weak)
    )
    # A sunflower spiral, with the magnitudes' own distribution.
    magnitudes = best_pair(estimates, *code.dictionaries())[2].abs()
    turns = torch.arange(len(code.ratios), device=h.device)
    code.ratios = magnitudes.quantile((turns + 0.5) / len(turns)) * phasor(GOLDEN_ANGLE * turns)
    code.norms = log_levels(energy(estimates).sqrt(), len(code.norms))
    report = code.encode(estimates)
    classes, mean = unpack(report, code.widths)[:, 3], code.decode(report, typical)[0]
    errors = (energy(h) - power((unit(mean).conj() * h).sum(1))) / (trace(typical) + TINY)
    totals = torch.zeros_like(code.norms).index_add_(0, classes, errors) + errors.mean()
    code.errors = totals / (torch.bincount(classes, minlength=len(totals)) + 1)
    return code
