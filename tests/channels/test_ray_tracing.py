from importlib.util import find_spec

import pytest
import torch

import csifeed as cf
from csifeed.channels.simulation import ray_tracing

STREET = {"scene": "simple_street_canyon", "station": (-40, 0, 12), "array": "3x4"}
needs_rt = pytest.mark.skipif(find_spec("mitsuba") is None, reason="needs the extra `rt`")


@needs_rt
def test_direct_paths_point_forward_and_down():
    h = cf.simulate("rt", 20, **STREET, max_depth=0, max_distance_m=60, max_angle_deg=5).h
    panel = h.view(20, 4, 3)
    across, down = (panel.diff(dim=axis).abs().mean() for axis in (1, 2))
    assert down > 3 * across
    # Rows are numbered from the top, as in TR 38.901, so the lower one is nearer to the user.
    assert ((panel[..., 1:] * panel[..., :-1].conj()).angle() > 0).all()


@needs_rt
def test_a_seed_repeats():
    first, second = (
        cf.simulate("rt", 10, **STREET, subcarriers=4, max_distance_m=60) for _ in "ab"
    )
    torch.testing.assert_close(first.h, second.h, atol=1e-3, rtol=0)


def test_an_old_llvm_is_named_and_nothing_aborts(monkeypatch):
    monkeypatch.setattr(ray_tracing, "find_spec", lambda _: True)
    monkeypatch.setattr(ray_tracing, "_PROBE", "print(15)")
    with pytest.raises(cf.CsifeedError, match=r"found 15.*libllvm19"):
        cf.simulate("rt", 1, **STREET)


def test_a_scene_may_not_bring_plugins(tmp_path):
    (tmp_path / "scene.xml").write_text('<scene><path value="elsewhere"/></scene>')
    with pytest.raises(ValueError, match="run code"):
        ray_tracing._refuse_plugins(tmp_path / "scene.xml")


@needs_rt
def test_traced_links_have_receivers_and_move():
    settings = {"max_distance_m": 60, "terminal_array": "1x2x2", "subcarriers": 4, "subband": 2}
    slow, fast = (
        cf.simulate_links("rt", 6, **STREET, **settings, slots=2, speed_kmh=v).h for v in (0, 30)
    )
    assert slow.shape == (6, 2, 4, 12, 4)
    assert slow.diff(dim=1).abs().max() < 1e-3 < fast.diff(dim=1).abs().mean()
