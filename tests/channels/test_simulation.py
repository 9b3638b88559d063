import numpy as np
import pytest
import torch

import csifeed as cf
from benchmarks.sionna_reference import sionna_channels, sionna_model
from csifeed.channels.eigenvectors import dominant_eigenvectors
from csifeed.channels.simulation.cells import channels_of
from csifeed.channels.simulation.presets import scenario
from csifeed.channels.simulation.sionna_source import RaySource, sionna_stream
from csifeed.tensors import complex_normal, seeded


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        *((preset, {}) for preset in ("umi", "indoor", "outdoor", "nr-uma")),
        ("umi", {"array": "3x5x2", "carrier_hz": 28e9, "subcarriers": 7, "column_spacing": 0.7}),
        ("indoor", {"los": False, "array": "1x1", "terminal_array": "2x1", "subband": 2}),
    ],
)
def test_synthesis_equals_sionna_on_the_same_rays(preset, overrides):
    cell = scenario(preset, **overrides)
    with sionna_stream(seeded(1)):
        expected = sionna_channels(sionna_model(cell, "double"), cell, 12)
    with sionna_stream(seeded(1)):
        found = channels_of(RaySource(cell, "double").draw(12), cell)[:, 0]
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=0)


@pytest.mark.parametrize("preset", ["umi", "indoor", "outdoor", "nr-uma"])
def test_presets_match_the_reference_draws(shared, preset):
    reference = cf.load_channels(shared / "reference" / f"{preset}.npy", like=preset)
    assert reference.h.numpy() == pytest.approx(
        np.load(shared / "reference" / f"{preset}.npy"), abs=1e-4
    )

    def neighbour_correlations(h):
        rows = reference.array.rows
        return torch.stack([(h[:, d:] * h[:, :-d].conj()).mean() for d in (1, rows)])

    ours = neighbour_correlations(cf.simulate(preset, 3000).h)
    torch.testing.assert_close(
        ours, neighbour_correlations(reference.h), atol=2.5 / len(reference) ** 0.5, rtol=0
    )


def test_a_seed_repeats_and_global_streams_are_left_alone(tmp_path):
    before = torch.get_rng_state()
    first, other = (cf.simulate("umi", 50, seed, array="1x4") for seed in (1, 2))
    on_disk = cf.simulate("umi", 50, 1, array="1x4", out=tmp_path / "umi.h5")
    assert first.h.equal(on_disk.h) and not first.h.equal(other.h)
    assert torch.get_rng_state().equal(before)
    assert first.h.abs().square().mean() == pytest.approx(1, abs=1e-5)


def test_the_full_grid_holds_the_presets_pilots():
    full = scenario("indoor", subcarriers=1024, spacing_hz=15e3).frequencies
    assert full[::12].equal(scenario("indoor").frequencies)


def test_two_path_channels_are_two_waves_within_the_sector():
    h = cf.simulate("two-path", 400, max_angle_deg=30).h[..., 0]
    singular = torch.linalg.svdvals(h.unfold(1, 8, 1))
    assert (singular[:, 2] < 1e-4 * singular[:, 0]).all()
    beams = torch.fft.fft(h).abs().square().mean(0)
    assert beams[18:47].sum() < 0.02 * beams.sum()


@pytest.mark.parametrize("receivers", [2, 9])
def test_dominant_eigenvectors_are_the_first_row_of_the_svd(receivers):
    h = complex_normal((20, receivers, 8, 6), seeded(0))
    stacked = h.unflatten(3, (3, 2)).permute(0, 3, 1, 4, 2).flatten(2, 3)
    expected = torch.linalg.svd(stacked).Vh[:, :, 0].mT
    assert cf.sgcs(expected, dominant_eigenvectors(h, 2)) > 0.9999


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "uma"}, "unknown preset"),
        ({"preset": "umi", "arary": "2x2"}, "did you mean 'array'"),
        ({"preset": "umi", "array": "2by2"}, "ROWSxCOLUMNS"),
        ({"preset": "nr-uma", "tilt_deg": 3}, "isd_m decides"),
        ({"preset": "indoor", "samples": 10**9}, "GB of memory"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(cf.CsifeedError, match=message):
        cf.simulate(**arguments)


def test_the_radio_is_one_fixed_response_for_every_seed():
    radio = {
        "antenna_delay_taps": 2,
        "antenna_gain_db": 1,
        "ripple": 0.3,
        "nulls": 4,
        "fft_order": True,
    }
    responses = []
    for seed in (1, 2):
        clean, impaired = (
            cf.simulate("indoor", 5, seed, array="1x4", subcarriers=16, **k) for k in ({}, radio)
        )
        ratio = torch.fft.fftshift(impaired.h, -1) / clean.h
        responses.append(ratio / ratio[:, :1, 3:4].abs())
    assert impaired.layout.nulls == (0, 7, 8, 9) and not impaired.h[..., [0, 7, 8, 9]].any()
    torch.testing.assert_close(responses[1], responses[0][:1].expand(5, -1, -1), atol=1e-3, rtol=0)
    assert impaired.h[..., impaired.layout.active].abs().square().mean() == pytest.approx(
        1, abs=1e-4
    )
