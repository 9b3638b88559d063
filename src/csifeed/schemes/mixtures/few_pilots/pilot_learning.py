"""Learning the pilots, and what each rate should quantise, by the sum-rate that they lead to."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from csifeed.estimation.mixture import Mixture, posterior
from csifeed.estimation.pilots import add_noise, draw_noise_variance
from csifeed.metrics import sum_rate
from csifeed.precoding import statistical_wmmse
from csifeed.tensors import identity_like, unit
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

GROUPS = 16
PRECODER_ITERATIONS = 4
STEPS = 2500


class PilotDesign(nn.Module):
    """Pilots with unit-norm rows and, for each rate, a matrix W: the terminal quantises W y."""

    def __init__(self, pilots: Tensor, lengths: int, learn_pilots: bool) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.view_as_real(pilots).clone(), requires_grad=learn_pilots)
        identity = torch.eye(len(pilots), dtype=pilots.dtype, device=pilots.device)
        self.weightings = nn.Parameter(torch.view_as_real(identity.repeat(lengths, 1, 1)).clone())

    @property
    def pilots(self) -> Tensor:
        return unit(torch.view_as_complex(self.rows))

    def weighting(self, length_index: int) -> Tensor:
        return torch.view_as_complex(self.weightings[length_index])


def learn_design(
    design: PilotDesign,
    prior: Mixture,
    data: tuple[Tensor, Tensor],
    refining_bits: Sequence[float],
    users: int,
    run: TrainingRun,
) -> None:
    """Gradient ascent through the posterior and the precoder.

    The quantiser stands in as Gaussian noise, as strong as a channel of `refining_bits` allows.
    """

    def mean_sum_rate(h: Tensor, index: int, generator: torch.Generator) -> Tensor:
        h, variance = h[: len(h) // users * users], draw_noise_variance(generator)
        weighting = design.weighting(index)
        rows, noise = weighting @ design.pilots, variance * weighting @ weighting.mH
        x = add_noise(h @ design.pilots.T, variance, generator) @ weighting.T
        levels = _noise_levels(rows @ prior.covariances @ rows.mH + noise, refining_bits[index])
        with torch.no_grad():
            owners = posterior(prior.observed(rows, noise).scores(x))
        x = add_noise(x, (owners @ levels)[:, None], generator)
        seen = prior.observed(rows, noise + levels[:, None, None] * identity_like(noise))
        moments = seen.second_moment(x, posterior(seen.scores(x))).unflatten(0, (-1, users))
        h = h.unflatten(0, (-1, users))
        v = statistical_wmmse(torch.zeros_like(h), moments, variance, PRECODER_ITERATIONS)
        return sum_rate(h, v, variance).mean()

    def loss(h: Tensor, generator: torch.Generator) -> Tensor:
        return -mean_sum_rate(
            h, int(torch.randint(len(refining_bits), (), generator=generator)), generator
        )

    def validation_loss(h: Tensor, generator: torch.Generator) -> Tensor:
        parts = h[: len(h) // users * users].split(GROUPS * users)
        return torch.stack([loss(part, generator) for part in parts]).mean()

    training, validation = data
    recipe = Recipe(STEPS, batch_size=GROUPS * users, learning_rate=0.015, validations=8)
    usable = validation[: min(len(validation), 4096) // users * users]
    parameters = [parameter for parameter in design.parameters() if parameter.requires_grad]
    optimize(design, loss, training, usable, recipe, run, "pilots", parameters, validation_loss)


def _noise_levels(covariances: Tensor, bits: float) -> Tensor:
    """The noise at which all directions but each component's first carry `bits` in all."""
    values = torch.linalg.eigvalsh(covariances).clamp_min(1e-9)
    if values.shape[1] == 1:
        return 0.1 * values[:, 0]
    values, nats = values[:, :-1], bits * math.log(2)
    level = values.log().mean(1, keepdim=True).detach() - nats / values.shape[1]
    for _ in range(5):  # Newton's method in the logarithm
        ratios = values / level.exp()
        slope = (ratios / (1 + ratios)).sum(1, keepdim=True)
        level = level + (ratios.log1p().sum(1, keepdim=True) - nats) / slope
    return level.exp()[:, 0]
