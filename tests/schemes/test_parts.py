import pytest
import torch

import csifeed as cf

NETWORKS = [
    ("vqvae-s", "narrow", {"bits": 16, "width": 16}),
    ("transformer", "eigen", {"bits": 40, "width": 16, "layers": 1}),
    ("scenet", "wide", {"refine_blocks": 1, "recipe": "paper"}),
]
OTHERS = [
    ("tap-mixture", "wide", {"bits": 64}),
    ("pilot-mixture", "narrow", {"bits": 16, "pilots": 4}),
    ("pilot-mixture", "paths", {"bits": 16, "pilots": 6}),
    ("pilot-mixture", "wide", {"bits": 64, "pilots": 2}),
    ("dft", "narrow", {"bits": 16}),
    ("csinet", "wide", {"bits": 64, "swapping": True}),
    ("csinet-sm", "wide", {"refine_blocks": 1}),
]


def sgcs(terminal, station, test):
    reports = terminal.encode(terminal.observe(test), terminal.rates[0])
    return cf.sgcs(test.h, station.decode(reports).mean)


@pytest.mark.parametrize(("name", "data", "settings"), NETWORKS + OTHERS)
def test_the_ends_work_apart_and_join_again(small, tmp_path, name, data, settings):
    training, test = small(data)
    scheme = cf.train(training[:300], name, steps=2, **settings)
    cf.Terminal(scheme).save(tmp_path / "terminal")
    cf.Station(scheme).save(tmp_path / "station")
    terminal, station = (
        cf.Terminal.load(tmp_path / "terminal"),
        cf.Station.load(tmp_path / "station"),
    )
    assert len(terminal.state_dict()) + len(station.state_dict()) < 2 * len(scheme.state_dict())
    assert sgcs(terminal, station, test) == sgcs(scheme, scheme, test)
    whole = station.joined(terminal)
    torch.testing.assert_close(whole.state_dict(), scheme.state_dict(), atol=0, rtol=0)
    assert whole.fingerprint == scheme.fingerprint
    with pytest.raises(cf.CsifeedError, match="holds a station"):
        cf.Terminal.load(tmp_path / "station")


@pytest.mark.parametrize(("name", "data", "settings"), NETWORKS)
def test_each_end_of_a_network_trains_against_the_other(small, name, data, settings):
    training, test = small(data)
    # Barely trained, so that either end has much to gain.
    scheme = cf.train(training, name, steps=60 if name == "vqvae-s" else 15, **settings)
    terminal, station = cf.Terminal(scheme), cf.Station(scheme)
    before = sgcs(terminal, station, test)
    assert sgcs(terminal.trained(station, training, steps=60), station, test) > before
    assert sgcs(terminal, station.trained(terminal, training, steps=60), test) > before
    assert sgcs(terminal, station, test) == before


def test_only_the_ends_of_one_model_join_and_only_networks_train_apart(small):
    training, _ = small("narrow")
    first, second = (cf.train(training, "pca", bits=bits) for bits in (16, 32))
    with pytest.raises(cf.CsifeedError, match="of the same model"):
        cf.Terminal(first).joined(cf.Station(second))
    with pytest.raises(cf.CsifeedError, match="fitted as a whole"):
        cf.Terminal(first).trained(cf.Station(first), training)
