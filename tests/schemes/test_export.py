import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scipy.io
from safetensors.numpy import load_file

import csifeed as cf

# Written from docs/handover.md, with no code of csifeed's.
check_handover = runpy.run_path(str(Path(__file__).parents[2] / "examples/check_handover.py"))[
    "check"
]


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [
        ("vqvae-s", "narrow", {"bits": 12, "pilots": 4}),
        ("ae", "narrow", {"backbone": "paper"}),
        ("scenet", "wide", {"refine_blocks": 1, "segment": 3}),
        ("scenet-dense", "wide", {"refine_blocks": 0, "swapping": True, "taps": 16}),
        ("csinet-pm", "wide", {"refine_blocks": 1, "value_bits": 32}),
        ("crnet", "wide", {}),
        ("transformer", "eigen", {"bits": 40, "width": 16, "layers": 1}),
    ],
)
def test_onnx_halves_reproduce_the_vectors_at_another_batch_size(
    small, tmp_path, name, data, settings
):
    training, test = small(data)
    scheme = cf.train(training[:300], name, steps=2, **settings)
    cf.export(scheme, tmp_path, test, bits=scheme.rates[-1], snr_db=20)
    vectors = np.load(tmp_path / "vectors.npz")
    facts = json.loads((tmp_path / "export.json").read_text())
    terminal, station = (
        onnxruntime.InferenceSession(tmp_path / f"{n}.onnx") for n in ("terminal", "station")
    )
    observation = np.stack([vectors["observation"].real, vectors["observation"].imag], -1)[:1]
    (symbols,) = terminal.run(None, {"observation": observation})
    np.testing.assert_allclose(symbols, vectors["symbols"][:1], atol=1e-3)
    mean = station.run(["channel"], {"symbols": symbols})[0]
    np.testing.assert_allclose(mean[..., 0] + 1j * mean[..., 1], vectors["mean"][:1], atol=1e-3)
    assert sum(facts["symbol_bits"]) == vectors["bits"].shape[1]
    assert check_handover(tmp_path).mean() > 0.9
    assert b"site-packages" not in (tmp_path / "terminal.onnx").read_bytes()


def test_a_network_exports_its_gain_field(small, tmp_path):
    h = small("wide")[0].h[:300].numpy() * np.logspace(0, -2, 300, dtype="f4")[:, None, None]
    channels = cf.Channels(h, array="2x2", normalize="dataset")
    scheme = cf.train(channels, "csinet", bits=64, steps=1)
    cf.export(scheme, tmp_path, channels)
    assert scheme.structure.gain_bits == 3 and check_handover(tmp_path).mean() > 0.9


def test_every_scheme_has_test_vectors(small, tmp_path):
    scheme = cf.train(small("eigen")[0], "type1")
    assert [path.name for path in cf.export(scheme, tmp_path, format="mat")] == [
        "vectors.mat",
        "export.json",
        "reference.safetensors",
    ]
    vectors = scipy.io.loadmat(tmp_path / "vectors.mat")
    scheme = cf.load_scheme(tmp_path / "reference.safetensors")
    np.testing.assert_array_equal(scheme.encode(vectors["observation"]), vectors["bits"])
    np.testing.assert_allclose(scheme.decode(vectors["bits"]).mean, vectors["mean"], atol=1e-6)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("wide", {}),
        ("narrow", {}),
        ("eigen", {"light": True}),
        ("wide", {"pilots": 2}),
        ("dense", {}),
    ],
)
def test_a_plain_decoder_from_the_docs_reads_tap_reports(small, tmp_path, data, settings):
    training, test = small(data)
    scheme = cf.train(training, bits=[33, 150, 900], steps=2, **settings)
    for bits in scheme.rates:
        cf.export(scheme, tmp_path, test, bits, force=True)
        assert check_handover(tmp_path).all()
    vectors = dict(np.load(tmp_path / "vectors.npz"))
    vectors["bits"][0, 5] ^= 1
    np.savez(tmp_path / "vectors.npz", **vectors)
    assert check_handover(tmp_path).tolist() == [False] + [True] * 15


def test_pilot_reports_mean_what_the_docs_say(small, tmp_path):
    cf.export(
        cf.train(small("narrow")[0], bits=40, pilots=4, steps=9), tmp_path, small("narrow")[1]
    )
    vectors, model = (
        np.load(tmp_path / "vectors.npz"),
        load_file(tmp_path / "reference.safetensors"),
    )
    code = {name.removeprefix("coder.codes.0."): tensor for name, tensor in model.items()}
    norms, labels, *words = vectors["symbols"].T
    books = code["tree.codebooks"] @ [1, 1j]
    z = sum(code["tree.scales"][labels, i] * books[i, word] for i, word in enumerate(words))
    z = np.pad(z, ((0, 0), (1, 0)), constant_values=1)
    said = code["tree.components.bases"][labels] @ z[..., None]
    target = code["weighting"] @ vectors["observation"]
    assert cf.sgcs(target, said) > 0.99
    ratios = np.linalg.norm(target, axis=1) / code["norms"]
    np.testing.assert_array_equal(abs(np.log(ratios)).argmin(1), norms)


def test_two_path_reports_mean_what_the_docs_say(small, tmp_path):
    cf.export(cf.train(small("paths")[0], bits=20, pilots=6, steps=2), tmp_path, small("paths")[1])
    vectors, model = (
        np.load(tmp_path / "vectors.npz"),
        load_file(tmp_path / "reference.safetensors"),
    )
    strong, weak, ratio, norm = (
        model[f"coder.codes.0.{name}"][symbols, None]
        for name, symbols in zip(
            ("strong", "weak", "ratios", "norms"), vectors["symbols"].T, strict=True
        )
    )
    phases = 2j * np.pi * np.arange(16)
    h = np.exp(phases * strong) + ratio * np.exp(phases * weak)
    h *= norm / np.linalg.norm(h, axis=1, keepdims=True)
    np.testing.assert_allclose(h, vectors["mean"][..., 0], atol=1e-4)
