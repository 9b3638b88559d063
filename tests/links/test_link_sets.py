import numpy as np
import pytest
import scipy.io
import torch
from scipy.special import j0

import csifeed as cf
from benchmarks.sionna_reference import sionna_links, sionna_model
from csifeed.channels.eigenvectors import layers_of
from csifeed.channels.simulation.cells import channels_of
from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import scenario
from csifeed.channels.simulation.sionna_source import RaySource, sionna_stream
from csifeed.tensors import complex_normal, seeded


@pytest.mark.parametrize("preset", ["nr-uma", "nr-umi", "nr-inh"])
def test_moving_links_equal_sionna_on_the_same_rays(preset):
    cell, motion = scenario(preset, array="2x2x2"), Motion(slots=3, period_ms=2, speed_kmh=(20, 90))
    with sionna_stream(seeded(1)):
        rays = RaySource(cell, "double").draw(8)
    velocities = motion.velocities(rays.indoors, seeded(0))
    with sionna_stream(seeded(1)):
        expected = sionna_links(sionna_model(cell, "double"), cell, motion, velocities)
    found = channels_of(rays, cell, motion.times[:, None, None] * velocities)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(velocities.norm(dim=1) * 3.6, 90 - 70 * rays.indoors.double())


@pytest.mark.parametrize("preset", ["nr-uma", "cdl-c"])
def test_slots_decorrelate_as_in_jakes_model(preset):
    h = cf.simulate_links(preset, 300, slots=2, speed_kmh=10, array="1x2x2", subcarriers=4).h
    shift = 10 / 3.6 * 4e9 / 3e8
    assert (h[:, 0].conj() * h[:, 1]).mean().real == pytest.approx(
        j0(2 * np.pi * shift * 5e-3), abs=0.07
    )


def test_links_of_a_seed_are_the_channels_of_that_seed():
    links, channels = (
        draw("nr-uma", 30, 4, array="1x4x2") for draw in (cf.simulate_links, cf.simulate)
    )
    assert cf.sgcs(channels.h, links.layers(1).h) > 0.999


@pytest.mark.parametrize(("receivers", "subband"), [(4, 3), (2, 1), (4, 7)])
def test_layers_are_the_rows_of_the_svd_with_a_short_last_subband(receivers, subband):
    h = complex_normal((5, receivers, 8, 7), seeded(0))
    layers, gains = layers_of(h, subband, 2)
    for index, part in enumerate(h.cdouble().split(subband, 3)):
        _, values, rows = np.linalg.svd(part.movedim(3, 1).flatten(1, 2).numpy())
        overlaps = abs((rows[:, :2].conj() * layers[..., index].numpy()).sum(2))
        np.testing.assert_allclose(overlaps, 1, atol=1e-4)
        np.testing.assert_allclose(gains[..., index], values[:, :2] ** 2 / part.shape[3], rtol=1e-4)


def test_a_layer_that_a_link_lacks_is_not_scored():
    h = complex_normal((40, 2, 8, 3), seeded(0))
    h[::2, 1] = 2 * h[::2, 0]
    links = cf.Links(h, array="1x4x2")
    assert len(links.layers(2)) == 60
    exact = cf.Reconstruction(layers_of(links.h, 1, 2)[0], 9, up_to="subband-scale")
    metrics = cf.evaluate(exact, links).points[0].metrics
    assert all(metrics[name].mean == pytest.approx(1, abs=1e-4) for name in metrics)


def test_a_file_streams_and_links_stay_whole(tmp_path):
    options = {"slots": 3, "array": "1x2x2", "subcarriers": 10}
    links = cf.simulate_links("nr-umi", 40, **options)
    stored = cf.simulate_links("nr-umi", 40, **options, out=tmp_path / "links.h5")
    assert stored.h.equal(links.h) and cf.load_links(tmp_path / "links.h5").layout == links.layout
    assert [len(part) for part in stored.split()] == [32, 4, 4] and links.layout.subbands == 3
    for rows, each in ((links.layers(2), 6), (links.snapshots(), 12)):
        assert rows.groups.equal(torch.arange(40).repeat_interleave(each))
    with pytest.raises(cf.CsifeedError, match="holds links"):
        cf.load_channels(tmp_path / "links.h5")


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (4, 3, 1, 2, 0), (1, 2, 0, 4, 3)])
def test_an_imported_time_axis_becomes_the_slots(order, tmp_path):
    h = 1e-7 * complex_normal((9, 3, 2, 8, 6), seeded(0))
    h[4, 1, 0, 0, 0], h[..., 2] = torch.nan, 0
    scipy.io.savemat(tmp_path / "drive.mat", {"H": h.permute(order).conj().resolve_conj().numpy()})
    axes = [["user", "time", "receiver", "antenna", "subcarrier"][axis] for axis in order]
    links = cf.load_links(
        tmp_path / "drive.mat", axes=axes, array="1x4x2", subband=4, conjugate=True, period_ms=2
    )
    assert links.left_out.tolist() == [4] and links.layout.nulls == (2,) and links.groups is None
    restored = links.h / links.factors.float().view(-1, 1, 1, 1, 1)
    torch.testing.assert_close(restored * 1e7, h[torch.arange(9) != 4] * 1e7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cf.Links(torch.ones(3, 8, 4)), "links must be"),
        (lambda: cf.Links(torch.ones(3, 2, 8, 4), array="2x8"), "has 16 antennas"),
        (lambda: cf.Links(torch.ones(3, 2, 8, 4), subband=5), "exceeds 4"),
        (lambda: cf.Links(torch.ones(3, 2, 8, 4)).layers(3), "ranks 1 to 2"),
        (lambda: cf.simulate_links("two-path"), "no links"),
        (lambda: cf.simulate_links("cdl-a", los=True), "has no los"),
        (lambda: cf.simulate_links("nr-uma", speed_kmh=-1), "speed_kmh"),
        (lambda: cf.simulate_links("nr-uma", 10**6, slots=1000), "GB of memory"),
    ],
)
def test_bad_links_are_refused(make, message):
    with pytest.raises(cf.CsifeedError, match=message):
        make()
