"""Two vendors: one hands over a data set, and the other trains its own encoder on it."""

from pathlib import Path

import pytest
import torch

import csifeed as cf
from csifeed.cli.inspection import describe_file
from csifeed.handover.latents import quantized_targets
from csifeed.tensors import complex_normal, seeded

pytestmark = pytest.mark.xdist_group("exchange")
SMALL = {"width": 32, "blocks": 1}


@pytest.fixture(scope="module")
def first(small):
    return cf.train(small("eigen")[0], "reference-net", bits=[32, 64], steps=200, **SMALL)


def sgcs(scheme, test, bits):
    return cf.evaluate(scheme, test, bits=bits).points[0].metrics["sgcs"].mean


@pytest.mark.slow
def test_an_encoder_from_the_file_alone_serves_the_first_partys_decoder(first, small, tmp_path):
    training, test = small("eigen")
    cf.export(first, tmp_path, training, bits=64, exchange=True)
    facts = describe_file(tmp_path / "exchange.safetensors")
    assert facts["pairing ID"] == first.fingerprint
    exchange = cf.Exchange.load(tmp_path / "exchange.safetensors")
    assert exchange.tensors.keys() == {"amplitudes", "phases", "latents", "beams"}

    partner = exchange.train("transformer", width=32, layers=1, steps=300)
    partner.terminal.save(tmp_path / "terminal")
    pair = cf.Station(first).joined(cf.Terminal.load(tmp_path / "terminal"))
    assert sgcs(pair, test, 64) > sgcs(first, test, 64) - 0.04
    assert partner.sgcs[0] == pytest.approx(sgcs(pair, test, 64), abs=0.04)
    cf.check_contract(pair, test)

    untrained = exchange.train(steps=0, **SMALL)
    assert not untrained.meets_latent_nmse and untrained.latent_nmse_db > partner.latent_nmse_db
    other = cf.train(training, "reference-net", bits=[32, 64], steps=1, seed=1, **SMALL)
    with pytest.raises(cf.CsifeedError, match="pairing ID"):
        partner.terminal.joined(cf.Station(other))


def test_one_exchange_serves_all_layers_of_links():
    links = cf.simulate_links("nr-uma", 260, array="1x4x2", subcarriers=12)
    training, test = links[:200], links[200:]
    first = cf.train(training, "transformer", rank=2, bits=128, width=16, layers=1, steps=150)
    partner = cf.Exchange.of(first, training).train(steps=300, **SMALL)
    pair = partner.terminal.joined(cf.Station(first))
    assert len(partner.target_sgcs) == len(partner.latent_nmse_db) == 2
    assert sgcs(pair, test, 128) > sgcs(first, test, 128) - 0.06
    cf.check_contract(pair, test)
    assert sgcs(cf.train(training, start=first, steps=30), test, 128) > sgcs(first, test, 128)


def test_release_20s_payloads_and_levels(small):
    scheme = cf.train(small("eigen")[0], "transformer", align=False, width=16, steps=0)
    payloads = [(len(widths), *set(widths)) for widths in map(scheme.widths, scheme.rates)]
    assert payloads == [(32, 1), (32, 2), (64, 2), (96, 2), (128, 2), (192, 2)]
    for bits, levels in ((1, [1 / 4, 3 / 4]), (2, [1 / 8, 3 / 8, 5 / 8, 7 / 8])):
        quantizer = cf.UniformQuantizer(bits)
        expected = quantizer.centred(torch.tensor(levels))
        torch.testing.assert_close(quantizer(torch.linspace(-3, 3, 99)).unique(), expected)


def test_targets_take_seven_bits_an_element():
    h = complex_normal((50, 32, 3), seeded(0))
    amplitudes, phases = quantized_targets(h)
    assert (amplitudes.max(), phases.max()) == (7, 15)
    assert 0.97 < cf.sgcs(h, amplitudes * torch.exp(2j * torch.pi * phases / 16)) < 0.99


def test_what_cannot_be_exchanged_is_refused_before_any_file(small, tmp_path):
    training, _ = small("eigen")
    with pytest.raises(cf.CsifeedError, match="Release 20"):
        cf.export(cf.train(training, "pca", bits=32), tmp_path, training, exchange=True)
    assert not list(tmp_path.iterdir())


def test_the_golden_exchange_and_pair_open():
    folder = Path(__file__).parents[1] / "golden" / "exchange"
    exchange, pair = cf.Exchange.load(folder / "exchange"), cf.load_scheme(folder / "pair")
    terminal = exchange.train(steps=1, **SMALL).terminal
    assert (
        terminal.fingerprint
        == pair.fingerprint
        == cf.Terminal.load(folder / "terminal").fingerprint
    )
    assert pair.decode(torch.ones(1, 32)).mean.shape == (1, *exchange.header.layout.shape)
