"""The examples, and the Python and TOML in the docs, run as written."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import scipy.io

import csifeed as cf
from csifeed.studies.jobs import plan
from csifeed.studies.study_file import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_own_autoencoder(capsys):
    table = run_example("own_autoencoder.py", capsys)
    nmse = {row[0]: float(row[2]) for row in map(str.split, table.splitlines()[1:])}
    assert nmse["tap-mixture"] < nmse["my-mlp"] < -8


def test_own_data(capsys, tmp_path, monkeypatch):
    scipy.io.savemat(
        tmp_path / "site.mat",
        {"H": 1e-6 * cf.simulate("umi", 1000, array="1x8").h[..., 0].T.numpy()},
    )
    monkeypatch.setattr(sys, "argv", ["own_data.py", str(tmp_path / "site.mat")])
    assert re.search(r"8 pilots, 64 bits: \d+% is enough", run_example("own_data.py", capsys))


def test_sionna_precoding(capsys):
    theirs, ours = map(float, re.findall(r"\d+\.\d+", run_example("sionna_precoding.py", capsys)))
    assert theirs < ours == pytest.approx(9.87, abs=0.15)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_in_the_docs(page, tmp_path, monkeypatch):
    """Each fit is cut to a few steps on few channels; all else runs as it stands."""
    train = cf.train

    def quick(channels, *arguments, minutes=None, **settings):
        return train(channels[:1000], *arguments, **settings | {"steps": 2})

    monkeypatch.setattr(cf, "train", quick, raising=False)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})


def test_studies_in_the_docs_and_recipes_are_valid(tmp_path):
    studies = list((ROOT / "src/csifeed/studies/recipes").glob("*.toml"))
    for number, text in enumerate(
        t for page in PAGES for t in blocks(page, "toml") if "[[schemes]]" in t
    ):
        studies.append(tmp_path / f"{number}.toml")
        studies[-1].write_text(text)
    for path in studies:
        assert plan(read_study(path)) and plan(read_study(path, full=True))
