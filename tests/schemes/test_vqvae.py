import math

import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.array import Array
from csifeed.schemes.networks.vqvae.toeplitz import Toeplitz
from csifeed.tensors import complex_normal, seeded


def eq_4(c, rows, columns):
    first, second = (np.fft.fft(np.eye(2 * n), norm="ortho")[:, :n] for n in (columns, rows))
    q = torch.from_numpy(np.kron(first, second))
    return q.mH @ torch.diag_embed(c.to(q.dtype)) @ q


def test_the_covariance_and_loss_are_eqs_4_and_6_with_their_gradients():
    toeplitz, generator = Toeplitz(Array(2, 3)), seeded(0)
    c = torch.rand(5, 24, generator=generator).requires_grad_()
    h, mean = complex_normal((2, 5, 6), generator)
    mean = mean.clone().requires_grad_()
    torch.testing.assert_close(toeplitz.covariance(c), eq_4(c, 2, 3).cfloat(), atol=1e-5, rtol=0)

    covariance, error = eq_4(c, 2, 3) + 0.3 * torch.eye(6), (h - mean).cdouble()
    expected = (
        torch.logdet(math.pi * covariance).real
        + (error.conj() * torch.linalg.solve(covariance, error)).sum(1).real
    )
    found = toeplitz.loss(h, mean, c, 0.3, any_phase=False)
    torch.testing.assert_close(found, expected.float())
    gradients = [torch.autograd.grad(loss.sum(), [c, mean]) for loss in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)

    turns = [
        toeplitz.loss(h * np.exp(1j * a), mean, c, 0.3, False) for a in np.arange(0, 6.3, 0.02)
    ]
    best = toeplitz.loss(h, mean, c, 0.3, any_phase=True)
    torch.testing.assert_close(best, torch.stack(turns).amin(0), atol=2e-3, rtol=0)


def test_the_papers_ordering_appears_and_common_phase_costs_no_bits(small):
    training, test = small("narrow")
    schemes = [
        cf.train(training, name, bits=12, pilots=4, steps=200, width=32)
        for name in ("vqvae-s", "vqvae-i")
    ]
    schemes.append(cf.train(training, "dft", bits=12, pilots=4, estimator="ls"))
    points = cf.evaluate(schemes, test, users=4, snr_db=15).points
    statistical, instantaneous, dft, perfect = (p.metrics["sum_rate"].mean for p in points)
    assert perfect > statistical > max(instantaneous, dft)
    y = schemes[0].observe(test)
    assert (schemes[0].encode(y) == schemes[0].encode(1j * y)).all(1).float().mean() > 0.99


@pytest.mark.parametrize("bits", [40, 12])
def test_dft_sends_the_best_beam_and_the_norm(small, bits):
    training, test = small("narrow")
    scheme = cf.train(training, "dft", bits=bits, estimator="ls", direction_bits=5)
    h, mean = test.h[..., 0], scheme.decode(scheme.encode(test.h)).mean[..., 0]
    best = torch.fft.fft2(h.view(-1, 4, 2), (8, 4)).abs().flatten(1).amax(1) / 8**0.5
    torch.testing.assert_close(
        (mean.conj() * h).sum(1).abs() / mean.norm(dim=1), best, atol=1e-4, rtol=0
    )
    assert (mean.norm(dim=1) / h.norm(dim=1) - 1).abs().median() < (1e-6 if bits == 40 else 0.02)


def test_learned_pilots_see_more_than_dft_rows(small):
    training, test = small("narrow")
    fits = [
        cf.train(training, "vqvae-i", bits=24, pilots=2, pilot_rows=rows, width=32, steps=150)
        for rows in ("strongest", "learned")
    ]
    torch.testing.assert_close(fits[1].pilot_matrix.norm(dim=1), torch.ones(2))
    assert cf.evaluate(fits, test, snr_db=15).points[1].differences["sgcs"].low > 0


@pytest.mark.parametrize("name", ["vqvae-s", "vqvae-i"])
def test_the_graph_precoder_serves_any_users_in_any_order(small, name):
    training, test = small("narrow")
    scheme = cf.train(training, name, bits=24, pilots=4, width=32, graph=True, users=3, steps=60)
    belief = scheme.decode(scheme.encode(scheme.observe(test[:5])))
    mean, covariance = belief.mean[..., 0], belief.covariance()
    v, flipped = (
        scheme.precoder(mean, covariance, 0.1),
        scheme.precoder(mean.flip(0), covariance.flip(0), 0.1),
    )
    torch.testing.assert_close(v.flip(1), flipped, atol=2e-3, rtol=0)
    assert v.norm() == pytest.approx(1, abs=1e-4)
    results = cf.evaluate(scheme, test, users=3, snr_db=15, groups=100, precoder=["rzf", "graph"])
    assert cf.evaluate(scheme, test, users=2, snr_db=0, groups=10).points[0].precoder == "graph"
    assert results.points[1].metrics["sum_rate"].mean > results.points[0].metrics["sum_rate"].mean
    with pytest.raises(cf.CsifeedError, match="graph=True"):
        cf.evaluate(cf.train(training, "pca", bits=8), test, users=2, snr_db=0, precoder="graph")
