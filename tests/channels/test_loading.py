import contextlib
import pickle

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

import csifeed as cf
from csifeed.channels.axes import AXES

H = np.random.default_rng(0).normal(size=(10, 6, 4, 2)) @ np.array([1e-6, 1e-6j])
OURS = {"axes": "sample,antenna,subcarrier", "array": "2x3"}


def raw(channels):
    return channels.unscale(channels.h).numpy()


def same(channels, expected):
    np.testing.assert_allclose(raw(channels), expected, atol=2e-5 * np.abs(expected).max())


def write(path, **arrays):
    """In the format that the name asks for; `v73` is MATLAB's HDF5 layout."""
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.name == "v5.mat":
        scipy.io.savemat(path, arrays)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, values in arrays.items():
                if path.suffix == ".mat":
                    values = np.rec.fromarrays([values.T.real, values.T.imag], names="real,imag")
                file[name] = values
                if path.suffix == ".mat":
                    file[name].attrs["MATLAB_class"] = np.bytes_("double")
    return path


FILES = ["a.npy", "a.npz", "v5.mat", "v73.mat", "a.h5"]


@given(st.permutations(range(3)), st.sampled_from(FILES))
def test_any_axis_order_in_any_container(tmp_path_factory, order, name):
    path = write(tmp_path_factory.mktemp("load") / name, H=H.transpose(order))
    axes = ",".join(("sample", "antenna", "subcarrier")[axis] for axis in order)
    same(cf.load_channels(path, axes=axes), H)


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"a": H.real, "b": H.imag}, {"variable": "a, b", **OURS}),
        ({"H": H.astype(">c16"), "snr": np.arange(3)}, {"array": "2x3", "subcarriers": 4}),
        ({"H": np.stack([H.real, H.imag])}, {"axes": "complex,sample,antenna,subcarrier"}),
        ({"H": H.reshape(2, 5, 1, 6, 4)}, {"axes": "frame,user,_,antenna,subcarrier"}),
        ({"H": H.reshape(10, 3, 2, 4).swapaxes(1, 2)}, {"axes": "sample,row,column,subcarrier"}),
        ({"H": H[:, [0, 2, 4, 1, 3, 5]]}, {**OURS, "antenna_order": "columns"}),
        ({"H": np.fft.ifft(H, norm="ortho")}, {"axes": "sample,antenna,delay"}),
        ({"H": H[:, None, [1, 3, 5, 0, 2, 4]]}, {"layout": "deepmimo", "array": "2x3"}),
        ({"H": H.reshape(5, 2, 1, 1, 6, 1, 4)}, {"layout": "sionna"}),
        ({"H": H.reshape(5, 2, 1, 6, 1, 4)}, {"layout": "sionna"}),
        (
            {"H": H[:, [1, 0, 3, 2, 5, 4]].conj()},
            {**OURS, "first_row": "bottom", "conjugate": True},
        ),
    ],
)
def test_other_ways_to_store_the_same_channels(tmp_path, arrays, options):
    channels = cf.load_channels(write(tmp_path / "a.npz", **arrays), **options)
    same(channels, H)
    channels.save(tmp_path / "set.h5")
    channels = cf.load_channels(tmp_path / "set.h5")
    stored = arrays.get("H", H)
    np.testing.assert_allclose(channels.as_stored(channels.h), stored, atol=1e-10)
    for part in (channels, channels[2:5]):
        estimates = cf.Reconstruction.of_raw(0.9 * part.as_stored(part.h), part, bits=1)
        assert cf.nmse_db(part.h, estimates.mean) == pytest.approx(-20, abs=1e-3)


def test_a_matlab_struct_and_a_folder_in_numeric_order(tmp_path):
    same(cf.load_channels(write(tmp_path / "v5.mat", run={"H": H, "note": "x"}), **OURS), H)
    (folder := tmp_path / "positions").mkdir()
    (folder / "._3.npy").write_bytes(b"resource fork")
    for number, h in enumerate(H):
        np.save(folder / f"{3 * number}.npy", h)
    same(cf.load_channels(folder, axes="antenna,subcarrier"), H)


def test_contest_eigenvectors_are_conjugated(tmp_path):
    stored = np.stack([H.real, H.imag], -1).swapaxes(1, 2)
    channels = cf.load_channels(write(tmp_path / "a.npy", w=stored), layout="eigenvectors")
    assert channels.kind == "eigenvector" and cf.sgcs(H.conj(), channels.h) == pytest.approx(1)


def test_cost2100_keeps_the_fields_nmse_and_rho(tmp_path):
    generator = np.random.default_rng(1)
    stored, noisy = np.cumsum(0.02 * generator.normal(size=(2, 5, 2048)), 0) + 0.5
    truth, estimate = (
        raw(cf.load_channels(write(tmp_path / "v5.mat", HT=x), layout="cost2100"))
        for x in (stored, noisy)
    )
    x, y = (
        (v[:, :1024] - 0.5 + 1j * (v[:, 1024:] - 0.5)).reshape(5, 32, 32) for v in (stored, noisy)
    )
    ratios = (abs(x - y) ** 2).sum((1, 2)) / (abs(x) ** 2).sum((1, 2))
    assert cf.nmse_db(truth, estimate) == pytest.approx(10 * np.log10(ratios.mean()), abs=1e-3)
    a, b = (np.fft.fft(v, 257)[..., :125] for v in (x, y))
    rho = abs((a.conj() * b).sum(1)) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    assert cf.cost2100_rho(a.reshape(5, -1), estimate) == pytest.approx(rho.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"H": H, "G": H}, {}, r"several variables.*variable=.*H \(10, 6, 4\) complex; G"),
        ({"H": H}, {}, "order of the axes.*axes="),
        ({"H": H[:6]}, {"array": "2x3"}, "order of the axes"),
        ({"H": H}, {"array": "2x3"}, "or axes='subcarrier,antenna,sample'"),
        ({"H": H.real}, OURS, "values are real"),
        ({"H": H}, {"variable": "G"}, "no variable 'G'"),
        ({"H": H}, {"axes": "sample,antena,subcarrier"}, "did you mean 'antenna'"),
        ({"H": H}, {"axes": "sample,antenna,subcarrier", "array": "2x2"}, "does not match"),
        ({"H": H}, {"arary": "2x3"}, "did you mean 'array'"),
        ({"H": 0 * H}, OURS, r"a\.npz: no usable.*10 all zero"),
        ({"H": np.tile(H, (1, 11, 1))[:, :64, :1]}, {"like": "umi"}, "mean power -11"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, arrays, options, message):
    with pytest.raises(cf.CsifeedError, match=message):
        cf.load_channels(write(tmp_path / "a.npz", **arrays), **options)


def test_pickles_are_not_opened_and_huge_claims_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(H))
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("H", (10**11, 64), np.complex64, chunks=(1, 64))
    for name, message in [
        ("objects.npy", "Python objects"),
        ("pickle.npy", "another format"),
        ("huge.h5", "GB"),
    ]:
        with pytest.raises(cf.CsifeedError, match=message):
            cf.load_channels(tmp_path / name, axes="sample,antenna")


@given(st.sampled_from(FILES), st.floats(0, 0.98))
def test_a_truncated_file_is_refused(tmp_path_factory, name, kept):
    path = write(tmp_path_factory.mktemp("cut") / name, H=H)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(cf.CsifeedError):
        cf.load_channels(path, **OURS)


@given(st.lists(st.sampled_from(AXES) | st.text(max_size=3), min_size=2, max_size=4))
def test_any_axes_keep_every_value_or_are_refused(tmp_path_factory, axes):
    path = write(tmp_path_factory.mktemp("axes") / "a.npy", H=H)
    with contextlib.suppress(cf.CsifeedError):
        found = raw(cf.load_channels(path, axes=",".join(axes)))
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(H), rel=1e-4)


@given(st.text("0124xX -", max_size=7))
def test_any_array_text_round_trips_or_is_refused(text):
    with contextlib.suppress(cf.CsifeedError):
        array = cf.Array.parse(text)
        assert cf.Array.parse(str(array)) == array and array.antennas > 0


def test_the_field_files(shared):
    field = shared / "field"
    berlin = cf.load_channels(field / "BERLIN_UMA_LOS.mat", axes="antenna,sample", array="1x32")
    same(berlin, scipy.io.loadmat(field / "BERLIN_UMA_LOS.mat")["H"].T[..., None])
    techtile = cf.load_channels(field / "techtile.npz", axes="sample,antenna", group="experiment")
    same(techtile, np.load(field / "techtile.npz")["H"][..., None])
    assert len(techtile.groups.unique()) == 6 and not techtile.array.regular
    leuven = cf.load_channels(field / "leuven_ura", axes="antenna,subcarrier", array="8x8")
    same(leuven, np.stack([np.load(f) for f in sorted((field / "leuven_ura").iterdir())]))
    with h5py.File(path := field / "CSI_export_VLA_single.mat") as file:
        expected = (file["H"]["real"] + 1j * file["H"]["imag"]).reshape(1, 32, 257)
    same(cf.load_channels(path, axes="_,subcarrier,_,antenna"), expected)
    with h5py.File(path := field / "16_4_16_clu2_all.hdf5") as file:
        expected = (file["H_r"][:] + 1j * file["H_i"][:]).swapaxes(1, 2).reshape(-1, 16, 1)
    same(cf.load_channels(path, variable="H_r,H_i", axes="frame,antenna,user"), expected)
    with pytest.raises(cf.CsifeedError, match=r"no variable is complex.*meta/delta_f"):
        cf.load_channels(field / "CSI_axes_meta_VLA_single.mat")


@pytest.mark.parametrize("kind", ["cell", "struct array"])
@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_cells_and_struct_arrays_with_an_empty_entry(tmp_path, name, kind):
    entries = [*H[:4], np.zeros((0, 0)), *H[4:]]
    if name == "v5.mat":
        cells = np.empty((1, 11), object if kind == "cell" else [("H", object)])
        for index, entry in enumerate(entries):
            cells[0, index] = entry if kind == "cell" else (entry,)
        write(tmp_path / name, run=cells)
    else:
        write(tmp_path / name, **{f"#refs#/{n}": entry for n, entry in enumerate(entries)})
        with h5py.File(tmp_path / name, "a") as file:
            references = [[file[f"#refs#/{n}"].ref] for n in range(11)]
            key = "run" if kind == "cell" else "run/H"
            file.create_dataset(key, data=references, dtype=h5py.ref_dtype)
    for axes in ("sample,antenna,subcarrier", "antenna,subcarrier"):
        channels = cf.load_channels(tmp_path / name, axes=axes)
        same(channels, H)
        assert channels.left_out.tolist() == [4]


def test_cells_of_unlike_shapes_are_named(tmp_path):
    cells = np.empty((2, 1), object)
    cells[:, 0] = [H[0], H[1, :3]]
    with pytest.raises(cf.CsifeedError, match=r"v5\.mat.*number 2 is \(3, 4\)"):
        cf.load_channels(write(tmp_path / "v5.mat", H=cells), **OURS)


def test_matlab_drops_and_adds_trailing_axes(tmp_path):
    same(cf.load_channels(write(tmp_path / "v5.mat", H=H[..., 0]), **OURS), H[..., :1])
    same(cf.load_channels(write(tmp_path / "v5.mat", H=H[0, :, :1]), axes="antenna"), H[:1, :, :1])


def test_flat_contest_eigenvectors_need_their_ports(tmp_path):
    stored = np.stack([H.real, H.imag], -1).swapaxes(1, 2).reshape(10, -1)
    path = write(tmp_path / "a.npy", w=stored)
    channels = cf.load_channels(path, layout="eigenvectors", array=6)
    assert cf.sgcs(H.conj(), channels.h) == pytest.approx(1)
    assert channels.as_stored(channels.h).shape == stored.shape
    with pytest.raises(cf.CsifeedError, match="rows of 48 values"):
        cf.load_channels(path, layout="eigenvectors")


def test_a_short_last_subband_is_the_svd_of_what_it_has(tmp_path):
    channels = cf.load_channels(write(tmp_path / "a.npy", H=H), subband=3, **OURS)
    assert channels.layout.subcarriers == 2
    assert cf.sgcs(H[..., 3], channels.h[..., 1]) == pytest.approx(1)


@pytest.mark.parametrize("delays", [[-3, 0, 2], [-1, 5], [0, 1, 9]])
def test_negative_delays_survive_a_finer_grid(tmp_path, delays):
    gains = H[..., : len(delays)]
    fine = gains @ np.exp(-2j * np.pi * np.outer(delays, np.arange(64)) / 64) / 8
    taps = np.fft.ifft(fine[..., ::4]) * 8
    path = write(tmp_path / "a.npy", H=taps)
    channels = cf.load_channels(path, axes="sample,antenna,delay", subcarriers=64)
    same(channels, fine)
    assert bool(channels.warnings) == (delays[0] < 0)
    np.testing.assert_allclose(channels.as_stored(channels.h), taps, atol=1e-10)


@pytest.mark.parametrize("offset", [0, 0.5])
def test_cost2100_with_and_without_its_offset(tmp_path, offset):
    centred = 0.02 * np.random.default_rng(1).normal(size=(5, 2048))
    channels = cf.load_channels(write(tmp_path / "v5.mat", HT=centred + offset), layout="cost2100")
    np.testing.assert_allclose(channels.as_stored(channels.h), centred + offset, atol=1e-6)
    estimates = cf.Reconstruction.of_raw((0.9 * centred + 0.5).reshape(5, 2, 32, 32), channels, 1)
    assert cf.nmse_db(channels.h, estimates.mean) == pytest.approx(-20, abs=1e-3)
    with pytest.raises(cf.CsifeedError, match="lie around 3"):
        cf.load_channels(write(tmp_path / "v5.mat", HT=centred + 3.1), layout="cost2100")


def test_rows_of_one_user_are_one_group(tmp_path):
    def groups(axes, shape, **options):
        path = write(tmp_path / "a.npz", H=H[:8].reshape(*shape, 6, 4), ue=np.array([7, 5]))
        found = cf.load_channels(path, axes=f"{axes},antenna,subcarrier", **options).groups
        return None if found is None else found.tolist()

    assert groups("user,receiver", (4, 2)) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert groups("time,user", (4, 2)) == [0, 1] * 4
    assert groups("time,receiver", (4, 2)) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert groups("sample,user", (4, 2)) is groups("time,user", (4, 2), group="none") is None
    assert groups("time,user", (4, 2), group="ue") == [1, 0] * 4
    assert groups("time,user", (2, 4), group="time") == [0] * 4 + [1] * 4
    assert groups("frame,time,user", (2, 2, 2), group="ue:user") == [1, 0] * 4
    with pytest.raises(cf.CsifeedError, match=r"group='ue:frame' or .*group='ue:user'"):
        groups("frame,time,user", (2, 2, 2), group="ue")
    (folder := tmp_path / "tracks").mkdir()
    for number, track in enumerate(H.reshape(2, 5, 6, 4)):
        np.save(folder / f"{number}.npy", track)
    tracks = cf.load_channels(folder, axes="time,antenna,subcarrier")
    assert tracks.groups.tolist() == [0] * 5 + [1] * 5


def test_swapped_axes_and_unsaid_conventions_do_not_pass_in_silence(tmp_path):
    wide = write(tmp_path / "a.npy", H=np.ones((32, 2048), complex))
    assert (
        "32 channels on 2,048 antennas" in cf.load_channels(wide, axes="sample,antenna").warnings[0]
    )
    path = write(tmp_path / "b.npy", H=H)
    training = cf.load_channels(path, antenna_order="columns", **OURS)
    with pytest.raises(cf.CsifeedError, match="were read with antenna_order='columns'"):
        cf.load_channels(path, like=training)
    same(cf.load_channels(path, like=training, antenna_order="rows"), H)
