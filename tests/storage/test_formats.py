"""Files of every released format version must open for good. Add golden files; never remake one."""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import csifeed as cf
from csifeed.cli.inspection import describe_file
from csifeed.schemes.classical.pca import PcaSettings, PrincipalComponents
from csifeed.schemes.registry import BUILT_IN
from csifeed.storage.formats import MODEL, Format
from csifeed.storage.tensor_file import read_tensors, write_tensors

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.mark.parametrize("model", sorted(GOLDEN.glob("*.safetensors")), ids=lambda path: path.stem)
def test_golden_reports_decode_to_the_same_belief(model):
    scheme, expected = cf.load_scheme(model), np.load(GOLDEN / "beliefs.npz")
    file = cf.ReportFile.load(model.with_suffix(".reports"), scheme)
    belief = scheme.decode(file.reports(), file.snr_db)
    np.testing.assert_allclose(belief.mean, expected[f"{model.stem}/mean"], atol=2e-4)
    np.testing.assert_allclose(belief.covariance(), expected[f"{model.stem}/covariance"], atol=2e-4)


@pytest.mark.parametrize("model", sorted(GOLDEN.glob("*.safetensors")), ids=lambda path: path.stem)
def test_golden_models_encode_as_well_as_they_did(model):
    scheme, expected = cf.load_scheme(model), np.load(GOLDEN / "encoded.npz")
    h, before = (expected[f"{model.stem}/{name}"] for name in ("h", "mean"))
    mean = scheme.decode(scheme.encode(scheme.observe(h), scheme.rates[0])).mean
    # An encoder may decide a close call the other way, or find a better report.
    assert 1 - cf.sgcs(h, mean) < 1.1 * (1 - cf.sgcs(h, before)) + 1e-6
    assert scheme.up_to != "nothing" or cf.nmse_db(h, mean) < cf.nmse_db(h, before) + 0.4


def test_every_scheme_has_a_golden_model():
    assert {cf.load_scheme(path).name for path in GOLDEN.glob("*.safetensors")} == set(BUILT_IN)


def test_a_model_keeps_its_identity_through_new_fields_and_saving(tmp_path, monkeypatch):
    class Later(PcaSettings):
        added: int = 1

    monkeypatch.setattr(PrincipalComponents, "settings_type", Later)
    cf.load_scheme(GOLDEN / "pca.safetensors").save(tmp_path / "again")
    scheme = cf.load_scheme(tmp_path / "again")
    assert scheme.settings.added == 1 and len(cf.ReportFile.load(GOLDEN / "pca.reports", scheme))
    scheme.levels += 1
    with pytest.raises(cf.CsifeedError, match="another model"):
        cf.ReportFile.load(GOLDEN / "pca.reports", scheme)


@pytest.mark.parametrize("folder", sorted(GOLDEN.glob("export-*")), ids=lambda path: path.name)
def test_golden_exports_are_reproduced(folder):
    check = runpy.run_path(str(GOLDEN.parents[1] / "examples/check_handover.py"))["check"]
    facts, vectors = describe_file(folder), np.load(folder / "vectors.npz")
    scheme = cf.load_scheme(folder / "reference.safetensors")
    assert check(folder).all() and facts["model"] == scheme.fingerprint
    mean = scheme.decode(vectors["bits"], facts["snr_db"]).mean
    np.testing.assert_allclose(mean, vectors["mean"], atol=2e-4)


def test_version_2_sets_parts_and_results_open():
    channels, stored = (
        cf.load_channels(GOLDEN / "v2-channels.h5"),
        np.arange(1, 37).reshape(4, 3, 3) * (1 + 2j),
    )
    stored[:, 1] = stored[:, :, 2] = 0
    np.testing.assert_allclose(channels.as_stored(channels.h), stored, rtol=1e-6)
    assert channels.layout.nulls == (1,) and "left out 1 of 3" in channels.warnings[0]
    station, file = (
        cf.Station.load(GOLDEN / "v2-pca-gain.station"),
        cf.ReportFile.load(GOLDEN / "v2-pca-gain.reports"),
    )
    expected = np.load(GOLDEN / "beliefs.npz")["v2-pca-gain/mean"]
    np.testing.assert_allclose(station.decode(file.reports()).mean, expected, atol=2e-4)
    assert station.fingerprint == file.model and file.source.form.rows == 4
    assert cf.Results.load(GOLDEN / "v2-results.json").points[0].budget == 16


def test_the_nulls_of_a_version_1_set_are_found():
    assert cf.load_channels(GOLDEN / "channels-with-nulls.h5").layout.nulls == (0, 4)


def test_golden_channels_and_results_open(tmp_path):
    channels = cf.load_channels(GOLDEN / "channels.h5")
    np.testing.assert_allclose(
        channels.unscale(channels.h).ravel(), np.arange(1, 25) * (1 + 2j), rtol=1e-6
    )
    assert (str(channels.array), channels.groups.tolist()) == ("2x2", [0, 0, 1])
    results = cf.Results.load(GOLDEN / "results.json")
    assert [point.label for point in results.points] == ["pca", "pca #2", "perfect CSI"]
    assert "Sum-rate at 16 bits" in results.save(tmp_path).read_text()


def test_a_lazy_conjugate_survives_and_a_newer_version_is_refused(tmp_path):
    values = torch.tensor([1 + 2j]).conj()
    write_tensors(tmp_path / "a", MODEL, {}, {"x": values}, force=False)
    assert read_tensors(tmp_path / "a", MODEL)[1]["x"].tolist() == [1 - 2j]
    write_tensors(tmp_path / "b", Format(MODEL.name, MODEL.version + 1), {}, {}, force=False)
    with pytest.raises(cf.CsifeedError, match="upgrade csifeed"):
        cf.load_scheme(tmp_path / "b")


def test_a_model_of_a_scheme_that_is_not_installed_says_what_to_do(tmp_path):
    write_tensors(tmp_path / "a", MODEL, {"scheme": "theirs"}, {}, force=False)
    with pytest.raises(cf.CsifeedError, match=r"'theirs'.*import the module"):
        cf.load_scheme(tmp_path / "a")


OPENERS = {
    "pca.safetensors": lambda path: cf.load_scheme(path).fingerprint,
    "pca.reports": lambda path: cf.ReportFile.load(path).reports().tolist(),
    "channels.h5": lambda path: (c := cf.load_channels(path)).unscale(c.h).tolist(),
}


@pytest.mark.parametrize("name", OPENERS)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_an_altered_byte_is_refused_or_changes_nothing(tmp_path_factory, name, place, change):
    data = bytearray((GOLDEN / name).read_bytes())
    data[int(place * len(data))] ^= change
    (path := tmp_path_factory.mktemp("altered") / name).write_bytes(data)
    with contextlib.suppress(cf.CsifeedError):
        assert OPENERS[name](path) == OPENERS[name](GOLDEN / name)


@pytest.mark.parametrize("model", sorted(GOLDEN.glob("links/*.safetensors")), ids=lambda p: p.stem)
def test_golden_links_and_their_reports_decode_to_the_same_belief(model):
    feedback, expected = cf.load_scheme(model), np.load(model.with_name("beliefs.npz"))
    links = cf.load_links(model.with_name("links.h5"))
    np.testing.assert_allclose(links.h, expected["h"])
    belief = feedback.decode(cf.ReportFile.load(model.with_suffix(".reports"), feedback).reports())
    np.testing.assert_allclose(belief.mean, expected[f"{model.stem}/mean"], atol=1e-3)
    np.testing.assert_allclose(belief.covariance(), expected[f"{model.stem}/covariance"], atol=1e-3)
