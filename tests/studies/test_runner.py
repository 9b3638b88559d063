import contextlib
import csv
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from hypothesis import given
from hypothesis import strategies as st

import csifeed as cf
from csifeed import cli
from csifeed.models.factory import Recipe
from csifeed.schemes.registry import scheme_class
from csifeed.studies.axes import AXES
from csifeed.studies.findings import Place
from csifeed.studies.reporting.answer import answer
from csifeed.studies.reporting.plots import figures
from csifeed.studies.reporting.tables import target_table
from csifeed.studies.running import cache, jobs
from csifeed.studies.running.code_identity import code_of, digest_of_source
from csifeed.studies.running.study_file import Sweep, read_study

STUDY = """
title = "<i>Study</i>"
[data]
path = "set.h5"
[training]
steps = 5
[[schemes]]
name = "dft"
label = "<b>x</b> $a_b$"
estimator = "ls"
[[schemes]]
name = "vqvae-s"
label = "=1+1"
width = 16
precoders = ["statistical_wmmse", "rzf"]
[sweep]
snr_db = [0, 10]
users = 2
pilots = 4
bits = 8
seeds = [0, 1]
[link]
groups = 50
"""


@pytest.fixture
def study(tmp_path, small):
    small("narrow")[0].save(tmp_path / "set.h5")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def edit(study, old, new):
    assert old in study.read_text()
    study.write_text(study.read_text().replace(old, new))


def wait_for(condition, seconds=120):
    for _ in range(20 * seconds):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def test_a_study_writes_results_in_which_labels_stay_text(study):
    results = cf.run_study(study, out := study.parent / "out")
    assert len(results.points) == 8 and cf.Results.load(out) == results
    assert results.select(label="=1+1", snr_db=10)[0].baseline == 1
    page = (out / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    with (out / "results.csv").open() as file:
        assert "'=1+1" in {row["label"] for row in csv.DictReader(file)}
    assert r"\textless{}b\textgreater{}x" in (out / "tables.tex").read_text()
    assert (out / "plots/sum_rate-1.pdf").read_bytes().startswith(b"%PDF")


def test_a_target_gives_the_fewest_pilots_and_bits_whose_whole_interval_reaches_it(study):
    def run(target):
        study.write_text(
            f'target_percent = {target}\ndata.path = "set.h5"\ntraining.steps = 5\n[[schemes]]\n'
            '[sweep]\nusers = 2\nsnr_db = 15\npilots = [1, 4, "all"]\nbits = [16, 64]\n'
        )
        return cf.run_study(study, study.parent / "out", force=True)

    results = run(80)
    (perfect,), (point,) = results.select(label="perfect CSI"), results.select(pilots=4, bits=64)
    share, rate = point.metrics["percent_of_perfect"], point.metrics["sum_rate"]
    assert share.mean == pytest.approx(100 * rate.mean / perfect.metrics["sum_rate"].mean)
    legend = figures(results)["percent_of_perfect-1"].legends[0]
    assert [text.get_text().split(", ")[-1].strip() for text in legend.texts] == [
        *("statistical_wmmse", "all pilots", "target")
    ]
    assert "takes 4 pilots and 64 bits" in answer(run(share.low - 0.01))
    above = run(share.mean)
    assert "takes all pilots and 64 bits" in answer(above)
    assert [row[-1] for row in target_table(above).rows] == ["not reached", "unclear", "reached"]
    assert "is not reached" in answer(run(100))


def test_only_what_a_change_touches_runs_again(study, small, monkeypatch):
    calls = []
    for owner, name in ((Recipe, "fit"), (jobs, "score")):
        real = getattr(owner, name)
        counted = wraps(real)(lambda *a, n=name, f=real: calls.append(n) or f(*a))
        monkeypatch.setattr(owner, name, counted)
    monkeypatch.setattr(cf.Results, "save", lambda *_: None)

    def work():
        calls.clear()
        cf.run_study(study, study.parent / "out")
        return calls.count("fit"), calls.count("score")

    assert work() == (4, 16)
    assert work() == (0, 0)
    edit(study, "[0, 10]", "[0, 10, 20]")
    assert work() == (0, 8)
    edit(study, "width = 16", "width = 8")
    assert work() == (2, 12)
    small("narrow")[1].save(study.parent / "set.h5", force=True)
    assert work() == (4, 24)
    monkeypatch.setattr(cache, "_libraries", lambda: ["changed"])
    assert work() == (4, 24)


def test_a_failed_job_loses_no_other_and_other_results_need_force(study, capsys):
    edit(study, "width = 16", "latent = 9")
    command = ["run", str(study), "--out", str(study.parent / "out")]
    assert cli.run(command) == 1
    assert "failed: no setting of vqvae-s fits 8 bits" in capsys.readouterr().err
    assert len(cf.Results.load(study.parent / "out").points) == 4
    assert "jobs failed" in (study.parent / "out/report.html").read_text()
    edit(study, "latent = 9", "width = 16")
    assert cli.run(command) == 1 and "--force" in capsys.readouterr().err
    assert cli.run([*command, "--force"]) == 0


@pytest.mark.slow
def test_after_kill_9_two_runs_share_the_cache_and_go_on(study):
    edit(study, "seeds = [0, 1]", "seeds = 0")
    edit(study, "steps = 5", "steps = 250")
    folder = study.parent
    eager = "import csifeed.training.checkpoint as c, csifeed.cli as m\n"
    eager += "c.SECONDS_BETWEEN = 0.05; m.main()"

    def start(out):
        command = [
            sys.executable,
            "-c",
            eager,
            "run",
            study,
            "--out",
            folder / out,
            "--cache",
            folder / "cache",
        ]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    victim = start("a")
    try:
        wait_for(
            lambda: any(len(p.stem) == 16 for p in folder.glob("cache/models/*.work/*.safetensors"))
        )
    finally:
        victim.send_signal(signal.SIGKILL)
        victim.communicate()
    runs = [start("a"), start("b")]
    logs = "".join(run.communicate(timeout=300)[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert "going on from step" in logs and logs.count("trained in") == 1
    expected = cf.run_study(study, folder / "whole").points
    assert cf.Results.load(folder / "a").points == cf.Results.load(folder / "b").points == expected


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_equals_a_local_run(study):
    edit(study, "steps = 5", "steps = 60")
    folder, contact = study.parent, study.parent / "scheduler.json"
    loopback = [
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
        "--scheduler-file",
        contact,
    ]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *loopback]
        return subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stderr=subprocess.DEVNULL,
        )

    processes = [start("scheduler", "--port", "0")]
    try:
        wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = re.search(r"tcp://127\.0\.0\.1:\d+", contact.read_text())[0]
        processes.append(start("worker", "--nthreads", "1", "--no-nanny"))
        with ThreadPoolExecutor() as pool:
            running = pool.submit(cf.run_study, study, folder / "cluster", scheduler=address)
            # The only worker so far is in the middle of a job.
            wait_for(
                lambda: running.done() or any(folder.glob("cluster/cache/models/*.safetensors"))
            )
            processes.append(start("worker", "--nthreads", "1", "--no-nanny"))
            assert not running.done()
            processes[1].kill()
            found = running.result(timeout=300)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert not found.failures and found.points == cf.run_study(study, folder / "local").points


def test_an_entry_point_names_a_scheme_in_a_study(study, monkeypatch):
    (info := study.parent / "plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[csifeed.schemes]\nlinear = my_plugin:Linear\n")
    (study.parent / "my_plugin.py").write_text(
        "import csifeed as cf\nfrom torch import nn\n"
        "encoder = nn.Sequential(nn.Flatten(), nn.Linear(16, 6))\n"
        "Linear = cf.autoencoder(encoder, nn.Linear(6, 16), 'linear')\n"
    )
    monkeypatch.syspath_prepend(study.parent)
    study.write_text(
        '[data]\npath = "set.h5"\n[[schemes]]\nname = "linear"\nsteps = 600\nlearning_rate = 0.01\n'
    )
    (point,) = cf.run_study(study, study.parent / "out").points
    assert point.bits == 24 and point.metrics["nmse_db"].mean < -2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[sweep]", "[sweeps]", "did you mean 'sweep'"),
        ("users = 2", "user = 2", "sweep.user: unknown key"),
        ("width", "widht", "did you mean 'width'"),
        ('"rzf"', '"rfz"', "precoders.1: unknown precoder 'rfz'"),
        ('name = "dft"', 'name = "dtf"', "unknown scheme 'dtf'"),
        ("snr_db = [0, 10]", "", "needs sweep.snr_db"),
        ('"vqvae-s"', '"pca"', 'give this scheme pilots = "all"'),
        ("set.h5", "absent.h5", "no such file"),
        ('path = "set.h5"', 'preset = "umi"\nsampels = 9', "unknown key 'sampels'"),
        ("[link]", "[link", "not valid TOML"),
        ("[link]", "[full]\nschemes.vqvea-s.width = 8\n[link]", "did you mean 'vqvae-s'"),
        ("[link]", "[full]\nschemes.vqvae-s.widht = 8\n[link]", "did you mean 'width'"),
        ("[link]", "[full]\ndata.sampels = 8\n[link]", "unknown key 'sampels'"),
        ("users = 2", "users = 200", "at least as many test channels"),
        ("users = 2", 'users = 2\narray = "1x4"', "serves only its own array"),
        ("pilots = 4", "pilots = [4, 9]", "9 pilots exceed"),
        ("[0, 10]", "[0, 1000]", "less than or equal to 150"),
        ("[0, 10]", str([n / 100 for n in range(10_000)]), "the limit is 2,000"),
        ("width = 16", "vary = { width = [] }", "at least 1 item"),
        (
            '[data]\npath = "set.h5"',
            '[data]\ntrain.path = "set.h5"\ntest.path = "set.h5"',
            "also training",
        ),
        (
            '"=1+1"',
            '"<b>x</b> $a_b$"\nprecoders = "rzf"\n[[schemes]]\n'
            'name = "vqvae-i"\nlabel = "<b>x</b> $a_b$"',
            "share the label",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_in_the_file_is_named_before_any_work(study, old, new, message):
    edit(study, old, new)
    with pytest.raises(cf.CsifeedError, match=message):
        cf.run_study(study, study.parent / "out")
    assert not list(study.parent.glob("out/**/*.safetensors"))


@given(
    st.integers(0, len(STUDY.strip().splitlines()) - 1),
    st.sampled_from(["1", "-1", "nan", "true", '"x"', "[]", "[[1]]", "{}", "{a=1}", "1979-05-27"]),
)
def test_any_value_in_a_study_is_planned_or_refused(tmp_path_factory, line, value):
    lines = STUDY.strip().splitlines()
    lines[line] = f"{lines[line].strip('[]').split(' = ')[0]} = {value}"
    (path := tmp_path_factory.mktemp("study") / "study.toml").write_text("\n".join(lines))
    with contextlib.suppress(cf.CsifeedError):
        assert all(job.label is not None for job in jobs.plan(read_study(path)))


PCA = """
baseline = "pca"
data.path = "set.h5"
schemes = [{ name = "pca", label = "linear" }, { name = "tap-mixture", steps = 1 }]
sweep.bits = [32, 64]
"""


def test_every_swept_value_is_scored_and_a_name_serves_as_the_baseline(study):
    study.write_text(PCA.replace("[32, 64]", str(list(range(30, 64)))))
    results = cf.run_study(study, study.parent / "out")
    assert [point.budget for point in results.points] == 2 * list(range(30, 64))
    assert "Bits saved" in (study.parent / "out/report.html").read_text()
    study.write_text(PCA.replace('"linear"', '"linear", vary = { bits = [8, 9] }'))
    results = cf.run_study(study, study.parent / "varied")
    assert [point.budget for point in results.select(label="linear")] == [8, 9]


def test_another_test_file_meets_the_same_models(study, small, monkeypatch):
    study.write_text(PCA)
    first = cf.run_study(study, study.parent / "a", cache=study.parent / "cache")
    small("narrow")[0].split()[2].save(study.parent / "test.h5")
    monkeypatch.setattr(Recipe, "fit", None)
    second = cf.run_study(
        study, study.parent / "b", cache=study.parent / "cache", test=study.parent / "test.h5"
    )
    assert second.points == first.points


def test_a_damaged_cache_is_made_again_and_a_failed_run_replaces_nothing(study, monkeypatch):
    study.write_text(PCA)
    good = cf.run_study(study, out := study.parent / "out")
    for path in (*out.glob("cache/*/*.json"), *out.glob("cache/*/*.safetensors")):
        path.write_bytes(path.read_bytes()[:-1])
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "score", None)
        assert cf.run_study(study, out, force=True).failures
    assert cf.Results.load(out) == good and cf.Results.load(out / "incomplete").failures
    assert cf.run_study(study, out) == good and not (out / "incomplete").exists()


def test_only_code_that_can_change_a_model_is_in_its_key():
    plain = digest_of_source(b"def f(x):\n    return x + 1\n")
    assert digest_of_source(b'def f(x):\n    """Why."""\n    return (x + 1)  # how\n') == plain
    assert digest_of_source(b"def f(x):\n    return x + 2\n") != plain
    model = set(code_of("csifeed.schemes.factory", scheme_class("pca")))
    assert model >= set(code_of("csifeed.coding.quantizers"))
    for other in ("csifeed.studies.reporting.plots", scheme_class("tap-mixture")):
        assert not model >= set(code_of(other))


def test_sweeps_and_points_have_every_axis():
    assert set(AXES) == set(Sweep.model_fields) - {"seeds"} <= set(Place.model_fields)


def test_the_last_groups_can_be_the_test_set(study, small):
    h = small("narrow")[0].h[:300]
    cf.Channels(h, groups=[5, 1, 3, 9, 9, 2] * 50).save(study.parent / "set.h5", force=True)
    (elsewhere := study.parent / "studies").mkdir()
    (elsewhere / "study.toml").write_text(PCA + "data.split.last_groups = 2")
    results = cf.run_study(elsewhere / "study.toml", study.parent / "out", data_folder=study.parent)
    assert results.test_channels == 150
