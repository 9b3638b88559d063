"""The LS, LMMSE and Gaussian-mixture estimators of h from y = pilots h + n."""

from typing import Literal

import torch
from torch import Tensor, nn

from csifeed.estimation.mixture import Mixture, fit_mixture
from csifeed.tensors import identity_like
from csifeed.training.run import TrainingRun

EstimatorName = Literal["ls", "lmmse", "gmm"]

# LMMSE is the mixture estimator with one component, and LS has no prior at all.
COMPONENTS = {"ls": 0, "lmmse": 1, "gmm": 64}


class Estimator(nn.Module):
    weights: Tensor
    covariances: Tensor

    def __init__(self, name: EstimatorName, antennas: int) -> None:
        super().__init__()
        components = COMPONENTS[name]
        self.register_buffer("weights", torch.zeros(components))
        shape = (components, antennas, antennas)
        self.register_buffer("covariances", torch.zeros(shape, dtype=torch.complex64))

    def fit(self, h: Tensor, run: TrainingRun) -> None:
        """Learn the prior from channels `[sample, antenna]`."""
        if len(self.weights):
            mixture = fit_mixture(h, len(self.weights), run)
            self.weights, self.covariances = mixture.weights, mixture.covariances

    def forward(self, y: Tensor, pilots: Tensor, noise_variance: float) -> Tensor:
        """Estimates `[sample, antenna]` from observations `[sample, pilot]`."""
        if not len(self.weights):
            return y @ torch.linalg.pinv(pilots).T
        noise = noise_variance * identity_like(y)
        return Mixture(self.weights, self.covariances).observed(pilots, noise).mean(y)
