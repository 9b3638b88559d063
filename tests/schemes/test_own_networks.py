"""What a researcher can bring: networks, losses, settings, quantisers, or a whole scheme."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import csifeed as cf
from csifeed.tensors import trace


def encoder(shape, values):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), values))


def decoder(shape, values):
    return nn.Linear(values, math.prod(shape))


class Doubting(nn.Module):
    def __init__(self, shape, values, rank):
        super().__init__()
        self.mean, self.factor = decoder(shape, values), nn.Linear(values, 2 * shape[1] * rank)

    def forward(self, code):
        return self.mean(code), self.factor(code)


def mean_of(scheme, test, bits=None, snr_db=None):
    return scheme.decode(scheme.encode(scheme.observe(test, snr_db), bits, snr_db), snr_db).mean


def test_a_loss_of_ones_own_is_what_is_minimised_and_gets_its_setting(small):
    def loss(target, estimate, factor):
        return (factor * target - estimate).square().mean()

    training, test = small("narrow")
    family = cf.autoencoder(
        encoder, decoder, "scaled", loss=loss, settings={"factor": 1.0, "learning_rate": 0.02}
    )
    scheme = cf.train(training, family, bits=96, factor=-2, steps=200)
    assert cf.nmse_db(-2 * test.h, mean_of(scheme, test)) < -8
    for wrong in ({"factor": "big"}, {"learning_rate": -1}, {"factr": 2}):
        with pytest.raises(cf.CsifeedError, match=next(iter(wrong))):
            cf.train(training, family, bits=96, **wrong)


def test_one_model_serves_several_lengths(small):
    training, test = small("wide")
    family = cf.autoencoder(encoder, decoder, "lengths")
    scheme = cf.train(training, family, bits=[12, 64], steps=300, learning_rate=5e-3)
    short, long = (cf.nmse_db(test.h, mean_of(scheme, test, bits)) for bits in scheme.rates)
    assert long < short - 1 < -4
    cf.check_contract(scheme, test)


def test_learned_pilots_have_unit_power_and_noise_teaches_caution(small):
    training, test = small("narrow")
    family = cf.autoencoder(encoder, decoder, "piloted", settings={"learning_rate": 0.02})
    learned, start = (cf.train(training, family, bits=32, pilots=3, steps=n) for n in (200, 0))
    torch.testing.assert_close(learned.pilot_matrix.norm(dim=1), torch.ones(3))
    assert not learned.pilot_matrix.allclose(start.pilot_matrix, atol=1e-3)
    cf.check_contract(learned, test)
    clean, noisy = (cf.train(training, family, bits=128, noise=n, steps=200) for n in (False, True))
    errors = [cf.nmse_db(test.h, mean_of(scheme, test, snr_db=0)) for scheme in (clean, noisy)]
    assert errors[1] < errors[0] - 0.3


@pytest.mark.parametrize(("data", "align"), [("wide", False), ("wide", True), ("eigen", True)])
def test_a_decoders_covariance_tells_the_size_of_its_error(small, data, align):
    training, test = small(data)
    family = cf.autoencoder(encoder, Doubting, "doubting", settings={"rank": 1})
    scheme = cf.train(training, family, bits=48, align=align, steps=300, learning_rate=5e-3)
    belief, h = scheme.decode(scheme.encode(test.h)), test.h
    if data == "eigen":
        h = h * (h.conj() * belief.mean).sum(1, keepdim=True).sgn()
    real = (h - belief.mean).abs().square().sum(1).mean()
    assert 0.6 < trace(belief.covariance()).mean() / real < 1.6
    cf.check_contract(scheme, test)


def test_a_vector_bottleneck_is_sent_as_it_is_or_refused(small):
    training, test = small("narrow")
    quantizer = cf.VectorQuantizer(bits=5, dimension=4)
    scheme = cf.train(
        training, cf.autoencoder(encoder, decoder, "vq", quantizer=quantizer), bits=22, steps=50
    )
    symbols = scheme.fields(scheme.encode(test.h))["symbols"]
    vectors = scheme.quantizers[0].vectors[symbols].flatten(1)
    expected = torch.complex(*scheme.codec.decoder(vectors).view(-1, 2, 8, 1).unbind(1))
    assert symbols.shape[1] == 4 and len(symbols.unique()) > 16
    level = scheme.gain.levels[symbols[:, -1]][:, None, None] if scheme.gain.bits else 1
    torch.testing.assert_close(mean_of(scheme, test), expected * level)

    quantizer.calibrate(torch.randn(100, 4))
    inside = nn.Sequential(encoder((2, 8, 1), 16), quantizer)
    with pytest.raises(cf.CsifeedError, match="quantizer="):
        cf.train(training, cf.autoencoder(inside, nn.Linear(16, 16), "hidden-vq"), steps=5)


def test_a_trained_network_is_trained_further_and_stays_as_it_was(small, tmp_path):
    training, test = small("eigen")
    first = cf.train(training[:600], "transformer", bits=48, width=16, layers=1, steps=5)
    before = mean_of(first, test)
    second = cf.train(training, start=first, steps=40)
    assert mean_of(first, test).equal(before) and second.fingerprint != first.fingerprint
    assert cf.sgcs(test.h, mean_of(second, test)) > cf.sgcs(test.h, before) + 0.1
    assert [curve.steps[-1] for curve in second.training_data.curves] == [5, 40]
    with pytest.raises(cf.CsifeedError, match="used to train"):
        cf.evaluate(second, training[900:])
    with pytest.raises(cf.CsifeedError, match="decides bits"):
        cf.train(training, start=first, bits=64)
    with pytest.raises(cf.CsifeedError, match="only a network"):
        cf.train(training, start=cf.train(training, "pca", bits=32))


class Signs(cf.Scheme):
    """The signs of a few random projections."""

    name = "signs"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        self.register_buffer("rows", torch.zeros(settings.bits[0], layout.entries).cfloat())

    @classmethod
    def fit(cls, training, validation, settings, run):
        model = cls(training.layout, settings)
        model.rows.normal_()
        return model

    def _encode(self, observation, bits, snr_db):
        return (observation.flatten(1) @ self.rows.mH).real > 0

    def _decode(self, report, snr_db):
        return ((2.0 * report - 1).cfloat() @ self.rows).view(-1, *self.layout.shape), None


def test_a_subclass_needs_no_registration_and_is_counted(small, tmp_path):
    training, test = small("narrow")
    cf.check_contract(cf.train(training, Signs, bits=20), test)
    (tmp_path / "study.toml").write_text(
        'data = { preset = "two-path", samples = 200, array = "1x8" }\n'
        'schemes = [{ name = "signs", bits = 20 }]'
    )
    (point,) = cf.run_study(tmp_path / "study.toml", tmp_path / "out").points
    assert point.cost.terminal_multiply_adds == point.cost.station_multiply_adds == 4 * 20 * 8
    assert point.cost.terminal_parameters == 2 * 20 * 8

    class Nameless(Signs):
        pass

    with pytest.raises(cf.CsifeedError, match="a name of its own"):
        cf.train(training, Nameless, bits=20)


def test_a_reconstruction_with_a_covariance_scores_as_its_scheme(small):
    training, test = small("narrow")
    scheme = cf.train(training, bits=16, light=True)
    belief = scheme.decode(scheme.encode(test.h))
    same = cf.Reconstruction(belief.mean, 16, covariance=belief.covariance())
    options = {"users": 4, "snr_db": 20, "groups": 30, "perfect_observation": True}
    points = cf.evaluate([scheme, same], test, **options).points
    assert points[1].line == "reconstruction, statistical_wmmse"
    assert points[1].differences["sum_rate"].mean == pytest.approx(0, abs=1e-3)
    for wrong in (belief.covariance()[:5], -belief.covariance()):
        with pytest.raises(cf.CsifeedError, match="covariance"):
            cf.evaluate(cf.Reconstruction(belief.mean, 16, covariance=wrong), test)


def test_a_network_with_all_parts_is_exported(small, tmp_path):
    training, test = small("wide")
    family = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_idea.py"))["Idea"]
    scheme = cf.train(training, family, bits=[36, 48], align=True, width=16, steps=3)
    assert tmp_path / "station.onnx" in cf.export(scheme, tmp_path, test, bits=36)
