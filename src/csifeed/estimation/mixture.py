"""Zero-mean complex Gaussian mixtures: fitting, and the posterior under linear observations."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from csifeed.algebra.hermitian import features, from_features, outer_features
from csifeed.tensors import (
    TINY,
    complex_normal,
    energy,
    identity_like,
    rows_per_batch,
    seeded,
    trace,
)
from csifeed.training.progress import progress_bar
from csifeed.training.run import TrainingRun


@dataclass(frozen=True)
class Mixture:
    weights: Tensor  # [component]
    covariances: Tensor  # [component, dimension, dimension]

    def log_likelihood(self, x: Tensor, noise_variance: float) -> float:
        """The mean over `x` plus noise, up to a constant."""
        seen = self.observed(None, noise_variance * identity_like(self.covariances))
        expected_noise = noise_variance * trace(seen.precisions)
        scores = [seen.scores(batch) - expected_noise for batch in x.split(256)]
        return torch.cat(scores).logsumexp(1).mean().item()

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        values, vectors = torch.linalg.eigh(self.covariances)
        roots = vectors * values.clamp_min(0).sqrt()[:, None]
        labels = torch.multinomial(self.weights.cpu(), count, True, generator=generator)
        sizes = torch.bincount(labels, minlength=len(roots)).tolist()
        white = complex_normal((count, roots.shape[1]), generator, roots.device).split(sizes)
        draws = torch.cat([part @ root.T for part, root in zip(white, roots, strict=True)])
        return draws[torch.randperm(count, generator=generator)]

    def observed(self, pilots: Tensor | None, noise: Tensor | float) -> "ObservedMixture":
        """The mixture seen as y = pilots h + n, or h + n, for noise of covariance `noise`."""
        cross = self.covariances if pilots is None else self.covariances @ pilots.mH
        seen = ((cross if pilots is None else pilots @ cross) + noise).to(torch.complex128)
        rounding = 1e-6 * trace(seen)[:, None] / seen.shape[-1] + TINY
        seen.diagonal(dim1=1, dim2=2).add_(rounding)
        factor = torch.linalg.cholesky(seen)
        log_determinants = 2 * factor.diagonal(dim1=-2, dim2=-1).real.log().sum(-1)
        offsets = self.weights.clamp_min(TINY).log() - log_determinants.to(self.weights)
        return ObservedMixture(self, cross, torch.cholesky_inverse(factor).to(cross), offsets)


@dataclass(frozen=True)
class ObservedMixture:
    prior: Mixture
    cross: Tensor  # E[h y^H] for each component
    precisions: Tensor  # the inverse of E[y y^H] for each component
    offsets: Tensor  # log weight - log det E[y y^H]

    @cached_property
    def _filters(self) -> Tensor:
        return self.cross @ self.precisions

    @cached_property
    def _error_covariances(self) -> Tensor:
        return self.prior.covariances - self._filters @ self.cross.mH

    def scores(self, y: Tensor) -> Tensor:
        """Each component's log joint density with `y` `[sample, pilot]`, up to a constant."""
        return self.offsets - outer_features(y) @ features(self.precisions).T

    def mean(self, y: Tensor, responsibilities: Tensor | None = None) -> Tensor:
        """E[h | y]: the components' LMMSE estimates, weighted by their posterior probabilities."""
        if responsibilities is None:
            responsibilities = posterior(self.scores(y))
        filters = _blend(responsibilities, self._filters)
        return (filters @ y[..., None])[..., 0]

    def second_moment(self, y: Tensor, responsibilities: Tensor) -> Tensor:
        """E[h h^H | y]."""
        means = (y @ self._filters.flatten(0, 1).T).unflatten(1, self._filters.shape[:2])
        spread = _blend(responsibilities, self._error_covariances)
        return spread.baddbmm((means * responsibilities[..., None]).mT, means.conj())


def _blend(weights: Tensor, matrices: Tensor) -> Tensor:
    """Real-weighted sums of complex matrices, at half the cost of a complex product."""
    sums = weights @ torch.view_as_real(matrices.contiguous()).flatten(1)
    return torch.view_as_complex(sums.view(len(weights), *matrices.shape[1:], 2))


def fit_mixture(
    x: Tensor,
    components: int,
    run: TrainingRun,
    iterations: int = 20,
    shrinkage: float = 1.0,
    mirror: Tensor | None = None,
) -> Mixture:
    """Expectation maximisation on `x` `[sample, dimension]`, with each covariance shrunk a little.

    The shrinkage adds so many pseudo-samples of the overall covariance, scaled to the component's
    power, so that a component with few members stays usable. `mirror` is a permutation under
    which conjugated samples are as likely as the samples themselves.
    """
    samples, size = x.shape
    overall = x.T @ x.conj() / samples
    overall = overall + 1e-4 * trace(overall) / size * identity_like(overall)
    seeds = x[torch.randperm(samples, generator=seeded(run.seed, 3))[:components]]
    seeds = seeds[torch.arange(components) % len(seeds)]
    relative = (energy(seeds) / trace(overall))[:, None, None]
    covariances = 0.5 * from_features(outer_features(seeds)) + 0.5 * relative * overall
    mixture = Mixture(torch.full((components,), 1 / components, device=x.device), covariances)
    with progress_bar("fitting a Gaussian mixture") as advance:
        for iteration in range(run.rounds(iterations) if components > 1 else 1):
            counts, scatter = _statistics(x, mixture)
            relative = (trace(scatter) + 1e-3 * trace(overall)) / (counts + 1e-3) / trace(overall)
            scatter = scatter + shrinkage * relative[:, None, None] * overall
            covariances = scatter / (counts + shrinkage)[:, None, None]
            if mirror is not None:
                covariances = (covariances + covariances[:, mirror][:, :, mirror].conj()) / 2
            mixture = Mixture((counts + 0.5) / (samples + components / 2), covariances)
            advance(iteration / iterations)
            if run.expired:
                break
    return mixture


def _statistics(x: Tensor, mixture: Mixture) -> tuple[Tensor, Tensor]:
    """Each component's expected count and scatter matrix."""
    seen = mixture.observed(None, 0.0)
    precisions = features(seen.precisions)
    counts, scatter = torch.zeros_like(seen.offsets), torch.zeros_like(precisions)
    for batch in x.split(rows_per_batch(precisions.shape[1])):
        outer = outer_features(batch)
        responsibilities = posterior(seen.offsets - outer @ precisions.T)
        counts += responsibilities.sum(0)
        scatter.addmm_(responsibilities.T, outer)
    return counts, from_features(scatter)


def posterior(scores: Tensor) -> Tensor:
    """Softmax without denormal numbers, which slow a matrix product a hundredfold."""
    return (scores - scores.amax(-1, keepdim=True).detach()).clamp_min(-25).softmax(-1)
