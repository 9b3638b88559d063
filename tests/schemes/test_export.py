import json

import numpy as np
import onnxruntime
import pytest
import scipy.io

import csifeed as cf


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
    vectors, facts = (
        np.load(tmp_path / "vectors.npz"),
        json.loads((tmp_path / "export.json").read_text()),
    )
    terminal, station = (
        onnxruntime.InferenceSession(tmp_path / f"{n}.onnx") for n in ("terminal", "station")
    )
    observation = np.stack([vectors["observation"].real, vectors["observation"].imag], -1)[:1]
    (symbols,) = terminal.run(None, {"observation": observation})
    np.testing.assert_allclose(symbols, vectors["symbols"][:1], atol=1e-3)
    mean = station.run(["channel"], {"symbols": symbols})[0]
    np.testing.assert_allclose(mean[..., 0] + 1j * mean[..., 1], vectors["mean"][:1], atol=1e-3)
    assert sum(facts["symbol_bits"]) == vectors["bits"].shape[1]
    assert b"site-packages" not in (tmp_path / "terminal.onnx").read_bytes()


def test_every_scheme_has_test_vectors(small, tmp_path):
    scheme = cf.train(small("eigen")[0], "type1")
    assert [path.name for path in cf.export(scheme, tmp_path, format="mat")] == [
        "vectors.mat",
        "export.json",
    ]
    vectors = scipy.io.loadmat(tmp_path / "vectors.mat")
    np.testing.assert_array_equal(scheme.encode(vectors["observation"]), vectors["bits"])
    np.testing.assert_allclose(scheme.decode(vectors["bits"]).mean, vectors["mean"], atol=1e-6)
