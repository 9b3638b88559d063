import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.schemes.mixtures.few_pilots.path_coder import OFF_GRID, PathCoder, pair_posterior_mean
from csifeed.schemes.mixtures.few_pilots.tree_code import TreeCode
from csifeed.schemes.mixtures.taps.delays import pursue
from csifeed.tensors import complex_normal, seeded, trace, unit
from csifeed.training.run import TrainingRun


@pytest.fixture(scope="module")
def taps(small):
    return cf.train(small("wide")[0], steps=20)


def test_pursuit_is_greedy_least_squares_under_any_filter():
    h, profile = (
        complex_normal((5, 3, 12), seeded(0)),
        unit(1 + 0.4 * complex_normal((12,), seeded(1))),
    )
    atoms = np.exp(-2j * np.pi * np.outer(np.arange(32), np.arange(12)) / 32) * profile.numpy()
    for channel, found in zip(h.numpy(), pursue(h, profile, 32, 4).tolist(), strict=True):
        for step in range(4):
            bases = [atoms[[*found[:step], delay]] for delay in range(32)]
            left = [np.linalg.norm(channel - channel @ np.linalg.pinv(b) @ b) for b in bases]
            assert left[found[step]] == pytest.approx(min(left), rel=1e-4)


def test_one_model_serves_every_budget_and_beats_pca_with_half_the_bits(taps, small):
    training, test = small("wide")
    assert taps.name == "tap-mixture" and taps.rates == tuple(range(32, 4097))
    errors = {
        b: cf.nmse_db(test.h, taps.decode(taps.encode(test.h, b)).mean)
        for b in (32, 77, 128, 1001, 4096)
    }
    assert list(errors.values()) == sorted(errors.values(), reverse=True)
    pca = cf.train(training, "pca", bits=256)
    assert errors[128] < cf.nmse_db(test.h, pca.decode(pca.encode(test.h)).mean)


@pytest.mark.parametrize("bits", [32, 200, 4096])
def test_the_symbols_arrive_exactly(taps, small, bits):
    h, coder = small("wide")[1].h, taps.coder
    sent = coder.describe(h, bits, 0.0, margin=0.02 + 3e-4 * bits)
    reports, fits = coder.syntax.write(sent, bits)
    received = coder.syntax.read(reports)
    assert fits.all() and received.counts.equal(sent.counts)
    for name in ("delays", "labels", "strengths", "indices"):
        assert getattr(received, name)[received.present].equal(getattr(sent, name)[sent.present])


@pytest.mark.parametrize("snr_db", [None, 5])
def test_the_covariance_tells_the_size_of_the_error(taps, small, snr_db):
    h = small("wide")[1].h
    belief = taps.decode(taps.encode(taps.observe(h, snr_db), 200, snr_db), snr_db)
    stated = torch.stack([trace(belief.covariance(f)) for f in range(h.shape[2])], 1)
    assert 0.5 < stated.mean() / (h - belief.mean).abs().square().sum(1).mean() < 2


def test_strange_channels_are_coded_worse_but_coded(taps, small):
    h = small("wide")[1].h
    usual = cf.nmse_db(h, taps.decode(taps.encode(h, 256)).mean)
    for gain in (100, 0.01):
        assert cf.nmse_db(gain * h, taps.decode(taps.encode(gain * h, 256)).mean) < usual + 4
    white = complex_normal(h.shape, seeded(0))
    assert cf.nmse_db(white, taps.decode(taps.encode(white, 256)).mean) < -0.5


def test_eigenvector_reports_ignore_each_subbands_factor(small):
    training, test = small("eigen")
    scheme = cf.train(training, bits=48, steps=20)
    turned = test.h * complex_normal((len(test), 1, test.h.shape[2]), seeded(0)).sgn()
    plain, other = (cf.sgcs(test.h, scheme.decode(scheme.encode(h)).mean) for h in (test.h, turned))
    assert plain == pytest.approx(other, abs=0.002)
    codebook = cf.train(training, "etype2", bits=48)
    assert plain > cf.sgcs(test.h, codebook.decode(codebook.encode(test.h)).mean)


def test_the_tree_code_comes_near_random_vector_quantisation():
    x, code = complex_normal((9000, 4), seeded(0)), TreeCode(4, bits=18, label_bits=6)
    code.fit(x[1000:], x[500:1000], TrainingRun(steps=40), "test")
    fields = code.search(x[:500])
    assert fields.equal(code.search(3j * x[:500]))
    # 2^(-bits / (n - 1)) bounds the mean squared sine of a random codebook from above.
    assert 1 - cf.sgcs(x[:500], code.directions(fields)) < 1.3 * 2 ** (-18 / 3)


def test_the_pair_posterior_is_the_sum_over_pairs():
    generator = seeded(0)
    atoms, pilots, y = (complex_normal(s, generator).cdouble() for s in ((5, 6), (3, 6), (1, 3)))
    noise = 0.5 + OFF_GRID * (atoms @ pilots.T).abs().square().sum(1).mean()
    weights, means = [], []
    for pair in torch.cartesian_prod(torch.arange(5), torch.arange(5)):
        prior = atoms[pair].T @ atoms[pair].conj()
        seen = pilots @ prior @ pilots.mH + noise * torch.eye(3)
        solved = torch.linalg.solve(seen, y[0])
        weights.append(-(y[0].conj() @ solved).real - torch.logdet(seen).real)
        means.append(prior @ pilots.mH @ solved)
    expected = torch.stack(weights).softmax(0).cdouble() @ torch.stack(means)
    torch.testing.assert_close(pair_posterior_mean(y, pilots, atoms, 0.5)[0], expected)


@pytest.mark.parametrize("data", ["narrow", "paths"])
def test_few_pilots_beat_dft_with_half_its_bits(small, data):
    training, test = small(data)
    ours = cf.train(training, bits=12, pilots=4, users=3, steps=60)
    assert isinstance(ours.coder, PathCoder) == (data == "paths")
    dft = cf.train(training, "dft", bits=24, pilots=4)
    point = cf.evaluate([dft, ours], test, users=3, snr_db=15).points[1]
    assert point.differences["sum_rate"].low > 0 and "nmse_db" not in point.metrics
