"""The default scheme on channels as radios really give them."""

import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.schemes.mixtures.taps.fit.covariances import Estimator
from csifeed.tensors import complex_normal, seeded, trace


def errors_db(scheme, test, bits, snr_db=None):
    """The NMSE, and the error that the covariance predicts over the real one."""
    belief = scheme.decode(scheme.encode(scheme.observe(test, snr_db), bits, snr_db), snr_db)
    stated = sum(trace(belief.covariance(f)).sum() for f in test.layout.active)
    ratio = stated / (test.h - belief.mean).abs().square().sum()
    return cf.nmse_db(test.h, belief.mean), 10 * ratio.log10().item()


@pytest.mark.parametrize("ripple", ["smooth", "rough"])
def test_a_radio_that_the_fit_was_not_told_of_costs_little(ripple):
    clean = cf.simulate("indoor", 1000, array="2x4", subcarriers=48)
    random, tones = np.random.default_rng(0), np.arange(48)
    response = np.exp(
        2j * np.pi * (random.uniform(-2, 2, (8, 1)) * tones / 48 + random.random((8, 1)))
    )
    smooth = np.cos(random.uniform(0.1, 0.5, (8, 1)) * tones)
    response *= 1 + 0.3 * (smooth if ripple == "smooth" else np.exp(7j * random.random((8, 48))))
    response[:, [0, 1, 2, 3, 24, 45, 46, 47]] = 0
    radio = cf.Channels(np.fft.ifftshift(clean.h.numpy() * response, -1), array="2x4")
    found = [errors_db(cf.train(c[:800], bits=192), c[800:], 192) for c in (clean, radio)]
    assert found[1][0] < found[0][0] + 1 and abs(found[1][1]) < 1


def test_unevenly_spaced_tones_are_found():
    """802.11n reports every second tone, but for two places."""
    tones = [*range(0, 27, 2), 27, *range(29, 56, 2), 56]
    channels = cf.simulate("office", 500, array="1x2", subcarriers=57, nulls=0, fft_order=False)
    scheme = cf.train(cf.Channels(channels.h[..., tones]), bits=64, steps=2)
    assert scheme.coder.radio.places.tolist() == tones


def test_dense_channels_get_profiles_and_beat_pca_with_fewer_bits(small):
    training, test = small("dense")
    ours, pca = cf.train(training, bits=[48, 96]), cf.train(training, "pca", bits=[64, 128])
    assert ours.structure.coder.profiles > 1
    for bits, more in zip(ours.rates, pca.rates, strict=True):
        nmse, miscalibration = errors_db(ours, test, bits)
        assert nmse < cf.nmse_db(test.h, pca.decode(pca.encode(test.h, more)).mean)
        assert abs(miscalibration) < 1 and abs(errors_db(ours, test, bits, snr_db=10)[1]) < 1


def test_the_fit_does_not_depend_on_its_seed(small):
    training, test = small("wide")
    fits = [
        cf.train(training[:1000], bits=128, validation=training[1000:], seed=s) for s in range(3)
    ]
    assert np.ptp([errors_db(scheme, test, 128)[0] for scheme in fits]) < 0.3


def test_cross_validated_variances_are_those_of_new_vectors():
    seen, new = complex_normal((2, 60, 40), seeded(0)) * torch.logspace(0, -1, 40)
    labels, found = torch.zeros(60, dtype=torch.long), []
    for folds in (torch.arange(60) % 3, None):
        variances, bases = Estimator(40, (0.0,), 1.0).fit(seen, labels, 1, folds)
        real = (new @ bases[0].conj()).abs().square().mean(0)
        found.append((real[20:].sum() / real.sum() / variances[0, 20:].sum()).item())
    assert 0.7 < found[0] < 1.3 and found[1] > 2


@pytest.mark.parametrize("shape", [(2, 1, 2), (3, 4, 1), (5, 1, 30), (12, 6, 3), (40, 2, 5)])
def test_tiny_sets_give_a_sound_model(shape):
    h = complex_normal((shape[0] + 12, *shape[1:]), seeded(0))
    channels = cf.Channels(h, array=f"1x{shape[1]}")
    cf.check_contract(cf.train(channels[: shape[0]], bits=[16, 200]), channels[shape[0] :])


@pytest.mark.parametrize(
    ("name", "group", "last", "expected"),
    [
        ("polyu_wifi", "day", 17, [-11.5, -18.5, -25.5, -29.5]),
        ("wsr_aperture", "spot", 8, [-9.5, -15.5, -23, -30.5]),
    ],
)
@pytest.mark.slow
def test_measured_channels(shared, name, group, last, expected):
    path = shared / "field" / f"{name}.npz"
    channels, early = (
        cf.load_channels(path, axes="sample,antenna,subcarrier"),
        np.load(path)[group] <= last,
    )
    scheme = cf.train(channels[early], bits=[64, 128, 256, 512])
    for bits, target in zip(scheme.rates, expected, strict=True):
        nmse, miscalibration = errors_db(scheme, channels[~early], bits)
        assert nmse < target and abs(miscalibration) < 1
