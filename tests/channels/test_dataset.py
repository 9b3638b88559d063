import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import csifeed as cf
from csifeed.channels.file import release
from csifeed.channels.identity import row_keys
from csifeed.tensors import complex_normal, seeded


def raw(samples=60, antennas=8, subcarriers=3):
    gains = torch.logspace(-7, -5, samples)[:, None, None]
    return gains * complex_normal((samples, antennas, subcarriers), seeded(0))


@pytest.mark.parametrize("normalize", ["dataset", "sample"])
def test_scaling_gives_power_one_and_can_be_undone(normalize):
    channels = cf.Channels(raw(), normalize=normalize)
    powers = channels.h.abs().square().mean((1, 2))
    assert powers.mean() == pytest.approx(1, abs=1e-5)
    assert (powers.std() < 1e-5) == (normalize == "sample")
    torch.testing.assert_close(
        channels[5:9].unscale(channels.h[5:9]), raw()[5:9], atol=0, rtol=1e-5
    )


def test_broken_channels_are_left_out_and_counted(caplog):
    h = raw()
    h[0], h[1, 2], h[2, 0] = 0, torch.nan, torch.inf
    assert len(cf.Channels(h)) == 57
    assert "2 with NaN or infinite values and 1 all zero" in caplog.text


@given(st.integers(0, 2**40), st.integers(3, 60))
def test_a_split_is_a_partition_that_keeps_groups_whole(seed, groups):
    channels = cf.Channels(raw(), groups=np.arange(60) % groups)
    parts = channels.split(seed)
    assert (
        torch.cat([row_keys(p) for p in parts])
        .sort()
        .values.equal(row_keys(channels).sort().values)
    )
    assert sum(len(part.groups.unique()) for part in parts) == groups
    assert all(len(part) for part in parts)
    assert channels.split(seed)[2].h.equal(parts[2].h)


def test_near_copies_are_reported_and_blocks_remove_them(caplog):
    walk = complex_normal((1007, 32), seeded(0)).unfold(0, 8, 1).sum(2)
    channels = cf.Channels(walk)
    assert [len(part) for part in channels.split(blocks=10)] == [800, 100, 100]
    assert "near copy" not in caplog.text
    channels.split()
    assert "near copy" in caplog.text


def test_a_subarray_takes_the_first_rows_and_columns():
    channels = cf.Channels(raw(antennas=12), array="2x3x2")
    part = channels.subarray(rows=1, columns=2)
    assert str(part.array) == "1x2x2"
    torch.testing.assert_close(
        part.unscale(part.h), raw(antennas=12)[:, [0, 2, 6, 8]], atol=0, rtol=1e-5
    )


def test_the_file_holds_everything_and_reads_any_rows(tmp_path):
    channels = cf.Channels(raw(3000), array="2x4", groups=np.arange(3000) // 7, spacing_hz=3e4)
    channels.save(tmp_path / "set.h5")
    opened = cf.load_channels(tmp_path / "set.h5")
    rows = torch.tensor([2999, 5, 5, 0, 1500, 6])
    assert opened.read(rows).equal(channels.h[rows])
    assert torch.cat(list(opened.batches(700))).equal(channels.h)
    assert opened.layout == channels.layout
    assert opened.groups.equal(channels.groups) and opened.factors.equal(channels.factors)


def test_like_applies_the_training_sets_factor(tmp_path):
    training = cf.Channels(raw(subcarriers=1))
    np.save(tmp_path / "new.npy", 3 * raw(subcarriers=1)[:10])
    cf.Channels(3 * raw(subcarriers=1)[:10]).save(tmp_path / "new.h5")
    for name in ("new.npy", "new.h5"):
        torch.testing.assert_close(
            cf.load_channels(tmp_path / name, like=training).h, 3 * training.h[:10]
        )


@pytest.mark.parametrize("filling", [0, 0.01, torch.nan])
def test_null_subcarriers_are_found_and_kept_and_change_no_scale(tmp_path, filling):
    h = raw(subcarriers=8)
    h[..., [0, 4]] *= filling
    cf.Channels(h).save(tmp_path / "set.h5")
    channels = cf.load_channels(tmp_path / "set.h5")
    assert channels.layout.nulls == (0, 4) and not channels.h[..., [0, 4]].any()
    active = channels.layout.active
    torch.testing.assert_close(channels.h[..., active], cf.Channels(h[..., active]).h)


def test_blocks_keep_groups_whole_and_a_sorted_set_is_gathered_at_random():
    channels = cf.Channels(raw(600, subcarriers=1), groups=np.arange(600) % 50)
    assert sum(len(part.groups.unique()) for part in channels.split(blocks=10)) == 50
    first = channels.gather()[:100].abs().square().mean()
    assert first == pytest.approx(1, rel=0.5)


def test_a_set_stays_readable_when_it_lets_go_of_its_file(tmp_path):
    cf.Channels(raw()).save(tmp_path / "set.h5")
    opened = cf.load_channels(tmp_path / "set.h5")
    release(tmp_path / "set.h5")
    (tmp_path / "set.h5").write_bytes(b"written over in place")
    assert opened.h.equal(cf.Channels(raw()).h)
