import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.schemes.networks.codewords.alignment import Alignment
from csifeed.schemes.shared.mirror import gather_with_images
from csifeed.tensors import complex_normal, seeded


def plane_waves(count=400):
    """One path each, with any delay, direction and phase, on 1 x 8 antennas and 16 subcarriers."""
    delay, sine, phase = np.random.default_rng(0).uniform(size=(3, count, 1, 1))
    turns = sine * np.arange(8)[:, None] - delay * np.arange(16) + phase
    return cf.Channels(np.exp(2j * np.pi * turns), array="1x8")


@pytest.mark.parametrize("spacing", [1, 2])
def test_a_plane_wave_becomes_nearly_constant(spacing):
    waves = plane_waves()
    alignment = Alignment.fit(waves.h, waves.layout, spacing, shortest=128)
    indices, aligned = alignment.split(torch.view_as_real(waves.h[..., ::spacing].contiguous()))
    assert aligned[..., 0].mean() > 0.8 and abs(aligned[..., 1].mean()) < 0.05
    assert all(indices[name].max() < 2**bits for name, bits in alignment.bits if bits)


@pytest.mark.parametrize("data", ["wide", "eigen", "narrow", "dense"])
def test_join_undoes_split(small, data):
    training, test = small(data)
    alignment = Alignment.fit(training.h, training.layout, 1, shortest=64)
    h = torch.view_as_complex(alignment.join(*alignment.split(torch.view_as_real(test.h))))
    assert cf.sgcs(test.h.flatten(1), h.flatten(1)) > 1 - 1e-5
    assert data == "eigen" or cf.nmse_db(test.h, h) < -100


def test_a_short_report_gets_short_lists():
    waves = plane_waves()
    assert sum(Alignment.fit(waves.h, waves.layout, 1, shortest=12).widths) <= 5


@pytest.mark.parametrize("name", ["reference-net", "csinet"])
def test_alignment_is_counted_and_pays(name):
    training, _, test = plane_waves(2000).split()
    own = {"width": 32, "blocks": 1, "steps": 150} if name == "reference-net" else {"steps": 0}
    errors = []
    for align in (False, True):
        scheme = cf.train(training, name, bits=40, align=align, **own)
        assert scheme.used_bits(40) <= 40
        errors.append(cf.nmse_db(test.h, scheme.decode(scheme.encode(test.h)).mean))
    assert errors[1] < errors[0] - 5


def test_mirror_images_are_added_only_where_the_data_has_them():
    def count(h):
        channels = cf.Channels(h, array="1x8")
        return len(gather_with_images(channels, lambda h: h.real)) / len(channels)

    white = complex_normal((600, 8, 4), seeded(0))
    assert count(white) == 4
    assert count(white * torch.logspace(0, -1, 8)[:, None]) == 1
