import numpy as np
import pytest
import torch
from gmm_estimator import GmmEstimator

from csifeed.array import Array
from csifeed.estimation.estimators import Estimator
from csifeed.estimation.mixture import Mixture, fit_mixture, posterior
from csifeed.estimation.pilots import dft_pilots
from csifeed.tensors import complex_normal, seeded
from csifeed.training.run import TrainingRun

ROOTS = complex_normal((3, 6, 2), seeded(0))
PRIOR = Mixture(torch.tensor([0.5, 0.3, 0.2]), ROOTS @ ROOTS.mH + 0.01 * torch.eye(6))
PILOTS = complex_normal((4, 6), seeded(1)) / 6**0.5
NOISE = 0.1 * torch.eye(4, dtype=torch.complex64)


def observations(count):
    h = PRIOR.sample(count, seeded(2))
    return h, h @ PILOTS.T + 0.1**0.5 * complex_normal((count, 4), seeded(3))


def test_the_posterior_mean_equals_gmm_estimators():
    h, y = observations(200)
    oracle = GmmEstimator(n_components=3, random_state=0)
    oracle.fit(h.numpy().astype(complex))
    oracle.weights_, oracle.means_ = PRIOR.weights.double().numpy(), np.zeros((3, 6), complex)
    oracle.covariances_ = PRIOR.covariances.numpy().astype(complex)
    expected = oracle.estimate(y.numpy(), NOISE.numpy(), PILOTS.numpy())
    np.testing.assert_allclose(PRIOR.observed(PILOTS, NOISE).mean(y), expected, atol=2e-3)


def test_the_posterior_second_moment_averages_to_the_priors():
    h, y = observations(20_000)
    seen = PRIOR.observed(PILOTS, NOISE)
    found = seen.second_moment(y, posterior(seen.scores(y))).mean(0)
    torch.testing.assert_close(found, h.T @ h.conj() / len(h), atol=0.05, rtol=0)


def test_em_finds_the_mixture():
    fitted = fit_mixture(PRIOR.sample(6000, seeded(4)), 8, TrainingRun())
    fresh = PRIOR.sample(2000, seeded(5))
    assert fitted.log_likelihood(fresh, 0) == pytest.approx(PRIOR.log_likelihood(fresh, 0), abs=0.1)


def test_ls_and_lmmse_follow_their_formulas_and_gmm_beats_both():
    h, y = observations(6000)
    found = {}
    for name in ("ls", "lmmse", "gmm"):
        estimator = Estimator(name, 6)
        estimator.fit(h[1000:], TrainingRun())
        found[name] = estimator(y[:1000], PILOTS, 0.1)
    torch.testing.assert_close(found["ls"] @ PILOTS.T, y[:1000], atol=1e-4, rtol=0)
    cross = h[1000:].T @ h[1000:].conj() / 5000 @ PILOTS.mH
    expected = y[:1000] @ (cross @ torch.linalg.inv(PILOTS @ cross + NOISE)).T
    torch.testing.assert_close(found["lmmse"], expected, atol=2e-3, rtol=0)
    ls, lmmse, gmm = ((estimate - h[:1000]).norm() for estimate in found.values())
    assert gmm < 0.8 * lmmse < 0.8 * ls


def test_the_strongest_dft_row_is_matched_to_a_wave_with_rows_fastest():
    rows, columns = np.meshgrid(np.arange(2), np.arange(4))
    wave = torch.from_numpy(np.exp(2j * np.pi * (rows / 2 + columns / 4)).reshape(1, 8)).cfloat()
    assert (dft_pilots(wave, Array(2, 4), 1, "strongest") @ wave.T).abs() == pytest.approx(8**0.5)
    spread = dft_pilots(wave, Array(2, 4), 3, "spread")
    torch.testing.assert_close(spread @ spread.mH, torch.eye(3, dtype=torch.complex64))
