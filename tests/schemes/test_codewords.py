import numpy as np
import pytest
import torch

import csifeed as cf
from benchmarks.scenet_training import literal_twin
from csifeed.schemes.counting import multiply_adds
from csifeed.schemes.networks.codewords.scenet import SceNetCodec
from csifeed.tensors import complex_normal, seeded


def nmse(scheme, test, bits=None):
    mean = scheme.decode(scheme.encode(scheme.observe(test), bits or scheme.rates[0])).mean
    return cf.nmse_db(scheme.truncate(test.h), mean)


@pytest.fixture(scope="module")
def square():
    return cf.simulate("indoor", 600, array="4x8", subcarriers=64).split()


@pytest.fixture(scope="module")
def scenet(square):
    return cf.train(square[0], "scenet", value_bits=32, window="paper", refine_blocks=0, steps=40)


def test_the_papers_window_is_eq_2(scenet, square):
    taps = np.fft.ifft(square[2].h.numpy())
    taps[..., 32:] = 0
    np.testing.assert_allclose(scenet.truncate(square[2].h), np.fft.fft(taps), atol=1e-4)


def test_the_window_finds_early_paths_and_interpolates_between_pilots():
    gains = np.random.default_rng(0).normal(size=(40, 2, 3, 2)) @ np.array([1, 1j])
    channels = cf.Channels(
        gains @ np.exp(-2j * np.pi * np.outer([-9, 0, 30], np.arange(256)) / 256)
    )
    scheme = cf.train(channels, "pca", value_bits=32, pilot_spacing=4)
    assert scheme.structure.taps == 48 and scheme.observe(channels).shape == (40, 2, 64)
    assert cf.nmse_db(channels.h, scheme.truncate(channels.h)) < -80


def test_scenet_has_four_ratios_and_a_tiny_encoder(scenet, square):
    assert scenet.rates == tuple(32 * 2048 // ratio for ratio in (16, 8, 4, 2))
    assert scenet.cost(4096).terminal_parameters < 1000
    errors = [nmse(scenet, square[2], bits) for bits in scenet.rates]
    assert errors == sorted(errors, reverse=True) and errors[0] < -10


@pytest.mark.parametrize("rows", [1, 2])
def test_one_model_serves_other_arrays(scenet, square, rows, tmp_path):
    scenet.for_array(f"{rows}x8").save(tmp_path / "part")
    part = cf.load_scheme(tmp_path / "part")
    assert part.rates[0] == 1024 * rows
    assert nmse(part, square[2].subarray(rows=rows)) == pytest.approx(
        nmse(scenet, square[2]), abs=1.5
    )


@pytest.mark.parametrize(("array", "segments"), [("1x2", 1), ("1x3", 2), ("8x8", 32)])
def test_any_port_count_is_padded_to_whole_segments(scenet, array, segments):
    other, test = scenet.for_array(array), cf.simulate("indoor", 60, 1, array=array, subcarriers=64)
    assert other.codec is scenet.codec and other.rates[0] == 256 * segments
    assert nmse(other, test) < -10


def test_the_fast_layout_equals_the_literal_network():
    codec = SceNetCodec(2, 32, blocks=2, dense=False, warm=False).eval()
    x = torch.randn(3, 2, 4, 32, generator=seeded(0))
    ours = [codec.decode(code, rate, 4) for rate, code in enumerate(codec.encode(x, 4))]
    torch.testing.assert_close(ours, literal_twin(codec)(x), atol=1e-5, rtol=0)


def test_four_bits_a_value_cost_little_and_swapping_never_hurts(scenet, square):
    options = {"window": "paper", "refine_blocks": 0, "steps": 40}
    plain, swapping = (cf.train(square[0], "scenet", swapping=s, **options) for s in (False, True))
    assert (plain.rates[0], swapping.rates[0]) == (512, 515)
    assert nmse(swapping, square[2]) <= nmse(plain, square[2]) < nmse(scenet, square[2]) + 2


@pytest.mark.parametrize(("name", "published"), [("csinet", 5.41e6), ("crnet", 5.12e6)])
def test_the_rivals_have_their_published_size_at_ratio_4(square, name, published):
    scheme = cf.train(
        square[0], name, ratio=4, value_bits=32, window="paper", recipe="paper", steps=0
    )
    cost = scheme.cost()
    # Their counts leave out the delay and angle transforms.
    transforms = 2 * (32 * 2 * 64 * 6 + 32 * 64 * 64)
    total = cost.terminal_multiply_adds + cost.station_multiply_adds - transforms
    assert total == pytest.approx(published, rel=0.002)
    assert cost.terminal_parameters + cost.station_parameters == pytest.approx(2.103e6, rel=0.001)


def test_float_pca_is_the_svd_and_sharing_bits_beats_equal_bits(small):
    training, test = small("narrow")
    floats = cf.train(training, "pca", bits=4 * 32, value_bits=32, validation=test[:9])
    rows = torch.view_as_real(training.h).flatten(1)
    basis = torch.linalg.svd(rows / rows.norm(dim=1, keepdim=True), full_matrices=False).Vh[:4]
    expected = torch.view_as_real(test.h).flatten(1) @ basis.T @ basis
    found = torch.view_as_real(floats.decode(floats.encode(test.h)).mean).flatten(1)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    training, test = small("wide")
    pair = [cf.train(training, "pca", bits=128, value_bits=b) for b in (None, 4)]
    shared, equal = (cf.nmse_db(test.h, s.decode(s.encode(test.h)).mean) for s in pair)
    assert shared < equal


def test_a_large_array_gets_a_linear_fit_unless_it_needs_its_whole_covariance():
    generator = seeded(0)
    h = complex_normal((40, 4), generator) @ complex_normal((4, 256 * 24), generator)
    channels = cf.Channels(h.view(40, 256, 24), array="16x16")
    for name in ("pca", "csinet"):
        scheme = cf.train(channels[:30], name, bits=64, taps=24, steps=1)
        assert nmse(scheme, channels[30:]) < -10
    with pytest.raises(cf.CsifeedError, match="up to 8192 real values, not 12288"):
        cf.train(channels, "pca", taps=24)


def test_attention_and_recurrent_layers_are_counted():
    x = torch.zeros(1, 8, 16)
    attention = torch.nn.TransformerEncoderLayer(16, 2, 256, batch_first=True).eval()
    products = 8 * (4 * 16 * 16 + 2 * 8 * 16 + 2 * 16 * 256)
    assert multiply_adds(lambda: attention(x)) == products
    recurrent = torch.nn.LSTM(16, 4, batch_first=True).eval()
    assert multiply_adds(lambda: recurrent(x)) == 8 * 4 * 4 * (16 + 4)
