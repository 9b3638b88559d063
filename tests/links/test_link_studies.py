import json
import shlex

import numpy as np
import pytest

import csifeed as cf
from csifeed import cli
from csifeed.studies.reporting.tables import layer_table

STUDY = """
baseline = "etype2"
metric = "sgcs"
data.train = { preset = "nr-uma", samples = 30, slots = 4, array = "1x4x2", subcarriers = 12 }
data.test = { preset = "nr-uma", samples = 30, slots = 4, array = "1x4x2", subcarriers = 12 }
schemes = [{ name = "etype2", combination = [2, 4] }, { name = "pca", bits = 200 }]
link = { warm_up = 1, groups = 10 }

[sweep]
"""


def study(tmp_path, sweep):
    (tmp_path / "study.toml").write_text(STUDY + sweep)
    results = cf.run_study(tmp_path / "study.toml", tmp_path / "out")
    assert not results.failures and cf.Results.load(tmp_path / "out") == results
    return results


def test_ranks_are_swept_and_compared_with_the_codebooks_best_shorter_setting(tmp_path):
    results = study(tmp_path, "rank = [1, 2]\nusers = 2\nsnr_db = 20")
    for rank in (1, 2):
        (own,), (perfect,) = (
            results.select(label=label, rank=rank) for label in ("pca", "perfect CSI")
        )
        shorter = [p for p in results.select(scheme="etype2", rank=rank) if p.bits <= 200]
        assert results.points[own.baseline] == max(shorter, key=lambda p: p.metrics["sgcs"].mean)
        assert 0 < own.metrics["sum_rate"].mean < perfect.metrics["sum_rate"].mean
    layers = [own.metrics[f"sgcs_{n}"].mean for n in (1, 2)]
    assert own.metrics["sgcs"].mean == pytest.approx(np.mean(layers), abs=1e-5)
    assert own.metrics["subspace_sgcs"].mean > own.metrics["sgcs"].mean
    gain = layers[1] / results.points[own.baseline].metrics["sgcs_2"].mean - 1
    assert any(row[-1] == f"{layers[1]:.3f} ({gain:+z.1%})" for row in layer_table(results).rows)


def test_speed_period_delay_and_loss_are_swept(tmp_path):
    results = study(
        tmp_path, "speed_kmh = [0, 60]\nperiod_ms = [0.01, 5]\ndelay = [0, 1]\nloss = [0, 0.5]"
    )

    def sgcs(**changes):
        place = {"speed_kmh": 60, "period_ms": 5, "delay": 1, "loss": 0} | changes
        (point,) = results.select(label="pca", **place)
        return point.metrics["sgcs"].mean

    assert min(sgcs(speed_kmh=0), sgcs(period_ms=0.01), sgcs(delay=0)) > sgcs() + 0.05
    assert sgcs(delay=0, loss=0.5) < sgcs(delay=0) - 0.05


def test_the_commands_take_links_in_the_users_own_terms(tmp_path, monkeypatch, capsys):
    def run(line):
        assert cli.run([*shlex.split(line), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    run("simulate nr-uma --slots 2 --samples 60 --array 2x2x2 --subcarriers 8 --out links.h5")
    assert run("inspect links.h5 --out links.png")["links"] == 60
    h = 1e-5 * cf.load_links("links.h5").h.numpy().conj()
    h[3] = 0
    np.save("own.npy", h)
    reading = "--axes user,time,receiver,antenna,subcarrier --array 2x2x2 --subband 4 --conjugate"
    run(f"import own.npy --links {reading} --out own.h5 --test-out test.h5")
    run(f"train own.npy etype2 --rank 2 --combination 6 {reading} --out layers")
    run("train own.h5 pca --target channel --bits 2000 --out channel")
    assert run("inspect layers")["rank"] == 2
    for model in ("layers", "channel"):
        run(f"encode {model} own.npy {reading} --out {model}.reports")
        run(f"decode {model} {model}.reports --scale-from own.npy {reading} --out {model}.npy")
        run(f"export {model} --data test.h5 --out {model}-export")
    layers, channels = (np.delete(np.load(f"{name}.npy"), 3, 0) for name in ("layers", "channel"))
    truth = cf.Links(h, array="2x2x2", subband=4)
    assert cf.sgcs(truth.layers(2).h, layers.reshape(-1, 8, 2)) > 0.8
    assert cf.nmse_db(np.delete(h, 3, 0).reshape(59, -1, 8), channels.reshape(59, -1, 8)) < -10
    own, other = run(
        f"evaluate layers --data own.npy {reading} --reconstruction layers.npy --declared-bits 99"
    )["points"]
    assert own["metrics"]["sgcs"]["mean"] == pytest.approx(
        other["metrics"]["sgcs"]["mean"], abs=1e-4
    )
    vectors = np.load("layers-export/vectors.npz")
    assert np.allclose(cf.load_scheme("layers").decode(vectors["bits"]).mean, vectors["mean"])
