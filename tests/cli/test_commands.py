import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import scipy.io

import csifeed as cf
from csifeed import cli
from csifeed.channels.readers.description import LAYOUTS
from csifeed.channels.simulation import drawing as simulation
from csifeed.channels.simulation.synthesis import synthesize
from csifeed.precoding.registry import BUILT_IN


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("cli")
    raw = 1e-6 * small("wide")[0].h.numpy()[:400] * np.linspace(1, 9, 400)[:, None, None]
    scipy.io.savemat(folder / "site.mat", {"H": raw.T})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in (
            "import site.mat --axes subcarrier,antenna,sample --array 2x2 "
            "--out train.h5 --test-out test.h5 --blocks 10",
            "train train.h5 pca --bits 512 1024 --value-bits 6 --out model",
            "train train.h5 --scheme pca --bits 1024 --out other",
            "encode model test.h5 --bits 1024 --out reports",
            "simulate two-path --samples 20 --array 1x8 --max-angle-deg 60 --out line.h5",
        ):
            assert cli.run(command.split()) == 0
    return folder


@pytest.fixture
def run(prepared, tmp_path, monkeypatch, capsys):
    for path in prepared.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)

    def command(text):
        capsys.readouterr()
        return cli.run(text.split()), *capsys.readouterr()

    return command


def refused(run, command, cause):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    status, out, err = run(command)
    assert status != 0 and not out and len(err.splitlines()) == 1 and cause in err, err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_decoded_channels_come_back_on_the_original_scale(run):
    for out in ("h.npy", "h.mat"):
        assert run(f"decode model reports --scale-from test.h5 --out {out}")[0] == 0
    test = cf.load_channels("test.h5")
    assert abs(np.load("h.npy")).max() < 1e-4
    error = cf.nmse_db(test.unscale(test.h), np.load("h.npy"))
    np.testing.assert_array_equal(scipy.io.loadmat("h.mat")["H"], np.load("h.npy"))
    _, out, _ = run(
        "evaluate model --data test.h5 --bits 1024 --reconstruction h.npy --declared-bits 9 --json"
    )
    ours, outside = json.loads(out)["points"]
    assert ours["metrics"]["nmse_db"]["mean"] == pytest.approx(error, abs=1e-3) and error < -15
    assert outside["metrics"]["nmse_db"]["mean"] == pytest.approx(error, abs=1e-3)


def test_inspect_describes_each_of_our_files(run):
    assert (
        run("evaluate model --data test.h5 --users 2 --snr-db -5 10 --groups 10 --out out")[0] == 0
    )
    for path, key, value in [
        ("train.h5", "channels", 360),
        ("model", "bits", "512, 1024"),
        ("reports", "reports", 40),
        ("out", "points", 6),
        ("site.mat", "variables", ["H (40, 4, 400) complex"]),
    ]:
        assert json.loads(run(f"inspect {path} --json")[1])[key] == value
    assert run("inspect train.h5 --out data.png")[0] == 0
    assert Path("data.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decode other reports --out h.npy", "another model"),
        ("encode model line.h5 --bits 512 --out new", "array 1x8"),
        ("encode model test.h5 --bits 7 --out new", "serves 512, 1024 bits"),
        ("train train.h5 scenet --bits 3 --out new", "its sizes are"),
        ("train train.h5 pca --value-bist 3 --out new", "did you mean 'value_bits'"),
        ("encode model test.h5 --bitz 512 --out new", "--bitz"),
        ("import site.mat --out new", "H (40, 4, 400) complex"),
        ("import site.mat --axes subcarrier,antenna,sample --out model", "--force"),
        ("evaluate model --data train.h5", "--allow-trained"),
        ("encode reports test.h5 --out new", "it is a csifeed-reports file"),
        ("encode absent test.h5 --out new", "no such file"),
        ("train train.h5 --device nowhere --out new", "device 'nowhere'"),
        ("train train.h5 pca --out train.h5 --force", "this command's input"),
        ("encode model test.h5 --bits 512 --out ./model --force", "this command's input"),
        (
            "import site.mat --out new --test-out site.mat --force",
            "input",
        ),
        ("import . --axes sample,antenna --out new.h5", "a part of the folder"),
        ("simulate umi --samples 0 --out new", "positive"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(run, command, cause):
    refused(run, command, cause)


@pytest.mark.parametrize("damage", ["cut", "flip"])
@pytest.mark.parametrize("name", ["model", "reports", "test.h5"])
def test_damaged_files_are_refused(run, name, damage):
    data = bytearray(Path(name).read_bytes())
    data[len(data) // 2] ^= 1
    Path(name).write_bytes(data if damage == "flip" else data[: len(data) // 2])
    refused(
        run,
        "encode model test.h5 --bits 512 --out new"
        if name == "test.h5"
        else "decode model reports --out h.npy",
        "damaged",
    )


@pytest.mark.parametrize(
    "command",
    [
        "decode model reports --out h.npy",
        "train train.h5 pca --out model --force",
        "simulate two-path --out new",
    ],
)
def test_a_full_disk_keeps_what_was_there(run, monkeypatch, command):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    refused(run, command, "No space left")


def test_the_choices_of_the_commands_are_those_of_the_library():
    """They are written out twice, so that --help needs no torch."""

    def choices(owner, name):
        return set(get_args(get_args(owner.__annotations__[name])[0]))

    assert all(function.__name__ in cli.studies.evaluate.__doc__ for function in BUILT_IN)
    assert choices(cli.options.Reading, "layout") == set(LAYOUTS)


def test_recipes_can_be_copied(run):
    assert run("reproduce two-path --copy --out mine")[0] == 0
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "two-path-bits.toml",
        "two-path-users.toml",
    ]


def test_help_imports_no_heavy_library():
    code = "import sys, csifeed.cli as c; c.run(['train', '--help'])\n"
    code += "assert not {'torch', 'numpy'} & set(sys.modules)"
    assert (
        "--pilots"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )


def test_decoding_and_reconstructions_keep_to_the_files_own_terms(run, small):
    h = 1e-5 * small("wide")[1].h.numpy() * np.linspace(1, 9, 300)[:, None, None]
    h[7] = 0
    stored = np.fft.ifft(h.conj()).reshape(100, 3, 4, 40).T
    for name, values in {
        "own": stored,
        "estimate": 0.9 * stored,
        "reversed": stored[..., ::-1],
    }.items():
        np.save(name, values)
    how = "--axes delay,antenna,receiver,user --array 2x2 --antenna-order columns --conjugate"
    assert run(f"train own.npy pca {how} --bits 1024 --out m")[0] == 0
    assert run(f"encode m own.npy {how} --out r")[0] == 0
    assert run(f"decode m r --scale-from own.npy {how} --out d.npy")[0] == 0
    assert np.linalg.norm(np.load("d.npy") - stored) < 0.05 * np.linalg.norm(stored)
    assert run("decode m r --out unscaled.npy")[0] == 0
    assert cf.sgcs(
        np.load("d.npy").T.reshape(300, -1), np.load("unscaled.npy").T.reshape(300, -1)
    ) == pytest.approx(299 / 300)
    status, _, err = run(f"decode m r --scale-from reversed.npy {how} --out new.npy")
    assert status == 1 and "reversed.npy does not hold the channels" in err
    _, out, _ = run(
        f"evaluate --data own.npy {how} --reconstruction estimate.npy --declared-bits 9 --json"
    )
    assert json.loads(out)["points"][0]["metrics"]["nmse_db"]["mean"] == pytest.approx(
        -20, abs=1e-3
    )


def test_reports_that_do_not_name_their_set_still_refuse_another(run):
    scheme, test = cf.load_scheme("model"), cf.load_channels("test.h5")
    cf.ReportFile.of(scheme, scheme.reports(test, 512)).save("bare")
    cf.load_channels("train.h5")[:40].save("others.h5")
    refused(run, "decode model bare --scale-from others.h5 --out h.npy", "does not hold")
    assert run("decode model bare --scale-from test.h5 --out h.npy")[0] == 0


def test_inspect_describes_folders(run):
    Path("files").mkdir()
    np.save("files/0.npy", np.ones((2, 3), complex))
    assert json.loads(run("inspect files --json")[1])["variables"] == ["array (2, 3) complex"]
    assert run("export model --bits 512 --out handover")[0] == 0
    assert json.loads(run("inspect handover --json")[1])["bits"] == 512
    refused(run, "export handover/reference.safetensors --bits 512 --out handover --force", "input")


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")
def test_a_limit_on_file_size_is_an_error_and_a_kill_leaves_nothing_for_long(tmp_path):
    def python(code):
        command = [sys.executable, "-c", f"import os, resource, csifeed.cli as c\n{code}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    simulate = "exit(c.run('simulate two-path --samples 2000 --out set.h5'.split()))"
    python(f"os.fsync = lambda _: os.kill(os.getpid(), 9)\n{simulate}")
    assert len(list(tmp_path.iterdir())) == 1
    limited = python(f"resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))\n{simulate}")
    assert limited.returncode == 1 and "File too large" in limited.stderr
    assert not list(tmp_path.iterdir())


def test_a_ctrl_c_that_a_library_swallows_still_ends_the_command(run, monkeypatch):
    def swallowing(*arguments):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return synthesize(*arguments)

    monkeypatch.setattr(simulation, "synthesize", swallowing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run("simulate two-path --out new")[0] == 130 and not Path("new").exists()
    finally:
        signal.signal(signal.SIGINT, before)
