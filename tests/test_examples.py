"""The examples run as written."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import scipy.io

import csifeed as cf

ROOT = Path(__file__).parents[1]


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_own_autoencoder(capsys):
    table = run_example("own_autoencoder.py", capsys)
    nmse = {row[0]: float(row[2]) for row in map(str.split, table.splitlines()[1:])}
    assert nmse["tap-mixture"] < nmse["my-mlp"] < -8


def test_own_idea(capsys):
    rows = map(str.split, run_example("own_idea.py", capsys).splitlines()[1:])
    rates = {row[0].strip(","): float(row[row.index("±") - 1]) for row in rows if "24" in row[:4]}
    assert rates["my-idea"] > 0.9 * rates["dft"]
    assert len((ROOT / "examples" / "own_idea.py").read_text().splitlines()) < 60


@pytest.mark.slow
def test_own_data(capsys, tmp_path, monkeypatch):
    scipy.io.savemat(
        tmp_path / "site.mat",
        {"H": 1e-6 * cf.simulate("umi", 1000, array="1x8").h[..., 0].T.numpy()},
    )
    monkeypatch.setattr(sys, "argv", ["own_data.py", str(tmp_path / "site.mat")])
    assert re.search(r"8 pilots, 64 bits: [\d. ±]+% is enough", run_example("own_data.py", capsys))


def test_sionna_precoding(capsys):
    theirs, ours = map(float, re.findall(r"\d+\.\d+", run_example("sionna_precoding.py", capsys)))
    assert theirs < ours == pytest.approx(9.87, abs=0.15)


@pytest.mark.xdist_group("cell")
@pytest.mark.slow
def test_sionna_link(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sionna_link.py", "2"])
    rows = re.findall(r"coded ([\d.]+), abstracted ([\d.]+)", run_example("sionna_link.py", capsys))
    coded, abstracted = (sum(map(float, column)) for column in zip(*rows, strict=True))
    assert len(rows) == 4 and coded == pytest.approx(abstracted, rel=0.25)
