"""A vector quantiser for directions in a few complex dimensions, which ignores scale and phase."""

import math

import torch
from torch import Tensor, nn

from csifeed.coding.components import SNR_CLASSES, Components
from csifeed.tensors import TINY, complex_normal, energy, power, seeded, unit
from csifeed.training.hard_em import hard_em
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

STAGE_BITS = 6
SHORTLIST, PATHS = 6, 8  # the labels and the paths that the search keeps
EM_ROUNDS = 15
HIGHEST_SNR_CLASS = 8  # 48 dB; pilots are never cleaner
SHRINKAGE = 0.3  # pseudo-samples of the overall covariance: just enough for an empty label
# A short code reaches about this share of its nominal rate.
CODE_EFFICIENCY = 0.85
# Below this squared sine, noise and not interference limits a user.
LEAST_DISTORTION = 1e-3
RECIPE = Recipe(steps=250, batch_size=512, learning_rate=0.03, validations=4)


class TreeCode(nn.Module):
    """A label picks a transform. The first coefficient is 1, and the others are a sum of stages.

    Each stage adds one of 64 learned vectors, scaled by reverse water-filling over the label's
    variances. The terminal searches the tree under several labels at once.
    """

    scales: Tensor  # [label, stage, coefficient]
    distortions: Tensor  # [label]: the mean squared sine of the angle that is left

    def __init__(self, size: int, bits: int, label_bits: int) -> None:
        super().__init__()
        stages = -(-(bits - label_bits) // STAGE_BITS)
        rest = [len(part) for part in torch.arange(bits - label_bits).tensor_split(stages or 1)]
        self.widths = [label_bits, *rest[:stages]]
        self.snr_class = min(HIGHEST_SNR_CLASS, SNR_CLASSES[0] + bits // (2 * max(1, size - 1)))
        self.components = Components(2**label_bits, size)
        self.codebooks = nn.Parameter(torch.zeros(stages, 2**STAGE_BITS, size - 1, 2))
        self.register_buffer("scales", torch.zeros(2**label_bits, stages, size - 1))
        self.register_buffer("distortions", torch.zeros(2**label_bits))

    @torch.no_grad()
    def search(self, x: Tensor) -> Tensor:
        """The fields `[sample, 1 + stage]` of the codeword nearest in angle to each row."""
        directions = unit(x)
        labels = (
            self._label_costs(directions)
            .topk(min(SHORTLIST, len(self.components)), largest=False)
            .indices
        )
        targets = self._ratios(directions[:, None], labels).flatten(0, 1)
        residuals = torch.view_as_real(targets).flatten(1)[:, None]
        labels, history = labels.flatten(), []
        for stage, width in enumerate(self.widths[1:]):
            scales = self.scales[labels, stage].repeat_interleave(2, 1)[:, None]
            codebook = self.codebooks[stage, : 2**width].flatten(1)
            errors = (residuals * scales) @ (-2 * codebook.T)
            errors += scales.square() @ codebook.square().T
            errors += residuals.square().sum(2, keepdim=True)
            parents, words = _least(errors)
            residuals = _of_paths(residuals, parents)
            residuals.addcmul_(scales, nn.functional.embedding(words, codebook), value=-1)
            history.append((parents, words))
        left = torch.view_as_complex(residuals.unflatten(2, (-1, 2)).contiguous())
        found = targets[:, None] - left
        overlaps = power(1 + (found.conj() * targets[:, None]).sum(2))
        cosines = overlaps / ((1 + energy(found)) * (1 + energy(targets))[:, None])
        winner, paths = cosines.view(len(x), -1).argmax(1), cosines.shape[1]
        rows = torch.arange(len(x), device=x.device) * (len(labels) // len(x)) + winner // paths
        path, fields = winner % paths, []
        for parents, words in reversed(history):
            fields.append(words[rows, path])
            path = parents[rows, path]
        return torch.stack([labels[rows], *reversed(fields)], 1)

    def directions(self, fields: Tensor) -> Tensor:
        labels, stages = fields[:, 0], torch.arange(len(self.codebooks), device=fields.device)
        flat = (stages * 2**STAGE_BITS + fields[:, 1:]).flatten()
        words = self.codebooks.flatten(0, 1).index_select(0, flat).unflatten(0, fields[:, 1:].shape)
        ratios = torch.view_as_complex((words * self.scales[labels][..., None]).sum(1).contiguous())
        coefficients = nn.functional.pad(ratios, (1, 0), value=1.0)
        return unit(self.components.vectors(coefficients, labels))

    def _label_costs(self, directions: Tensor) -> Tensor:
        classes = torch.full((len(directions),), self.snr_class, device=directions.device)
        return self.components.costs(directions, classes, water_filling=False)

    def _ratios(self, directions: Tensor, labels: Tensor) -> Tensor:
        """The later coefficients over the first."""
        z = self.components.coefficients(directions.expand(*labels.shape, -1), labels)
        return z[..., 1:] * z[..., :1].conj() / (power(z[..., :1]) + 1e-6)

    def fit(self, x: Tensor, validation: Tensor, run: TrainingRun, title: str) -> None:
        directions, count = unit(x), len(self.components)
        self.components.start(directions, run.seed)
        hard_em(
            lambda: torch.cat([self._label_costs(x).argmin(1) for x in directions.split(2048)]),
            lambda labels: self.components.refit(directions, labels, SHRINKAGE),
            EM_ROUNDS,
            run.part(0.4),
        )
        variances = torch.exp2(self.components.offsets / 2)
        self._water_fill(variances[:, 1:] / variances[:, :1])

        def distortions(batch: Tensor, fields: Tensor) -> Tensor:
            return 1 - power((batch.conj() * self.directions(fields)).sum(1)).clamp_max(1)

        def loss(batch: Tensor, _: torch.Generator) -> Tensor:
            # A user's rate follows the logarithm of its interference.
            return (distortions(batch, self.search(batch)) + LEAST_DISTORTION).log().mean()

        if self.codebooks.numel():
            draws = complex_normal(self.codebooks.shape[:3], seeded(run.seed, 6), x.device)
            self.codebooks.data = torch.view_as_real(unit(draws) * draws.shape[2] ** 0.5).clone()
            stage = run.part(0.8).at_most(RECIPE.steps)
            optimize(self, loss, directions, unit(validation[:2000]), RECIPE, stage, title)
        with torch.no_grad():
            sample = directions[: 30 * count + 1000]
            fields = torch.cat([self.search(part) for part in sample.split(1024)])
            left, labels = distortions(sample, fields), fields[:, 0]
            totals = torch.zeros_like(self.distortions).index_add_(0, labels, left)
            self.distortions = (totals + left.mean()) / (
                torch.bincount(labels, minlength=count) + 1
            )

    def _water_fill(self, variances: Tensor) -> None:
        """Each stage lowers the water by its bits, and is scaled to the variance it removes."""
        for stage, width in enumerate(self.widths[1:]):
            ordered = variances.sort(descending=True).values.log()
            active = torch.arange(1, ordered.shape[1] + 1, device=ordered.device)
            water = ((ordered.cumsum(1) - CODE_EFFICIENCY * width * math.log(2)) / active).amax(
                1, keepdim=True
            )
            lowered = variances.minimum(water.exp())
            self.scales[:, stage] = (variances - lowered + TINY).sqrt()
            variances = lowered


def _least(errors: Tensor) -> tuple[Tensor, Tensor]:
    """The paths and words of the least `errors` `[row, path, word]`.

    They lie among the words whose best path is best, so two short selections do for a long one.
    """
    words = errors.amin(1).topk(min(PATHS, errors.shape[2]), largest=False, sorted=False).indices
    shortlist = errors.gather(2, words[:, None].expand(-1, errors.shape[1], -1)).flatten(1)
    best = shortlist.topk(min(PATHS, shortlist.shape[1]), largest=False, sorted=False).indices
    return best // words.shape[1], words.gather(1, best % words.shape[1])


def _of_paths(values: Tensor, paths: Tensor) -> Tensor:
    """`values[row, paths[row]]` for every row."""
    starts = torch.arange(len(values), device=values.device)[:, None] * values.shape[1]
    return nn.functional.embedding(starts + paths, values.flatten(0, 1))
