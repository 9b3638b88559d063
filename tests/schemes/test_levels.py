import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.tensors import seeded


def with_path_loss(channels, spread_db):
    gains = 10 ** (
        -spread_db / 20 * torch.rand(len(channels), 1, 1, generator=seeded(len(channels)))
    )
    return cf.Channels(gains * channels.h, array=channels.array, normalize="dataset")


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("pca", "narrow", {"bits": 48}),
        ("pca", "wide", {"bits": 128}),
        ("csinet", "wide", {"bits": 128}),
        ("scenet", "wide", {"refine_blocks": 0, "swapping": True}),
        ("tap-mixture", "narrow", {"bits": 48}),
    ],
)
def test_a_30_db_spread_costs_little(small, name, data, settings):
    found = []
    for spread_db in (0, 30):
        training, test = (with_path_loss(part, spread_db) for part in small(data))
        scheme = cf.train(training, name, steps=4, **settings)
        found.append(cf.evaluate(scheme, test).points[0].metrics["nmse_db"].mean)
    cf.check_contract(scheme, test)
    assert found[1] < found[0] + 2


@pytest.mark.parametrize("origin", ["simulated", "imported"])
def test_data_far_from_a_models_level_is_refused_in_every_form(small, tmp_path, origin):
    training, test = small("narrow")
    if origin == "imported":
        training = cf.Channels(training.h, array="2x4")
    scheme, weak = cf.train(training, "pca", bits=48), 0.01 * test.h
    np.save(tmp_path / "weak.npy", weak)
    calls = [
        lambda: scheme.observe(weak),
        lambda: scheme.encode(weak),
        lambda: cf.evaluate(scheme, cf.load_channels(tmp_path / "weak.npy", like=scheme)),
        lambda: cf.evaluate(cf.Reconstruction(weak, bits=1), test),
    ]
    if origin == "imported":
        calls.append(lambda: cf.evaluate(scheme, cf.Channels(weak, array="2x4")))
    for call in calls:
        with pytest.raises(cf.CsifeedError, match=r"-(39|40|41) dB"):
            call()
    raised = cf.load_channels(tmp_path / "weak.npy", like=scheme, gain_db=40)
    torch.testing.assert_close(scheme.observe(raised), test.h, atol=0, rtol=0.05)
    torch.testing.assert_close(raised.unscale(raised.h), weak)
    for row in test.h:  # no single channel of the right set is refused
        scheme.encode(scheme.observe(row[None]))


def test_eigenvectors_have_no_level_and_no_noise(small):
    training, test = small("eigen")
    scheme = cf.train(training, bits=48, steps=2, light=True)
    torch.testing.assert_close(scheme.observe(1e-3 * test.h, snr_db=0), test.h)
    noisy, clean = (cf.evaluate(scheme, test, snr_db=snr).points[0] for snr in (0, None))
    assert noisy.metrics == clean.metrics


def test_pca_sends_at_most_its_components(small):
    training, _ = small("wide")
    assert cf.train(training, "pca", bits=256, components=5).structure.components == 5
    assert cf.train(training, "pca", components=5, value_bits=3).rates == (15,)
