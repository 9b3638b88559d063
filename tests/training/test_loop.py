import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import csifeed as cf
from csifeed.training import checkpoint, loop
from csifeed.training import run as run_module
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

RECIPE = Recipe(steps=200, batch_size=4, learning_rate=0.05)


def fit(run, validation=1.0, fail_at=None):
    """One number that training pulls from 0 to 1. Returns it, and the count of steps."""
    model, steps = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(model.weight)

    def loss(batch, generator):
        if model.training:
            steps.append(None)
            if len(steps) == fail_at:
                raise KeyboardInterrupt
        return (model.weight - batch).square().mean()

    training = torch.linspace(0.9, 1.1, 50)[:, None]
    optimize(model, loss, training, torch.full((8, 1), validation), RECIPE, run, "test")
    return model.weight.item(), len(steps)


def test_the_best_validated_weights_are_kept():
    assert fit(TrainingRun())[0] == pytest.approx(1, abs=0.02)
    assert fit(TrainingRun(), validation=0.4)[0] == pytest.approx(0.4, abs=0.1)
    assert fit(TrainingRun(), validation=-1.0)[0] == 0


def test_the_schedule_fits_itself_to_the_minutes(monkeypatch):
    class Clock:
        now = 0.0

        @classmethod
        def monotonic(cls):
            cls.now += 0.1
            return cls.now

    for module in (loop, run_module):
        monkeypatch.setattr(module, "time", Clock)
    weight, steps = fit(TrainingRun.starting_now(1, None, 0, "cpu"))
    assert 59 < Clock.now < 60.6 and steps > RECIPE.steps and weight == pytest.approx(1, abs=0.02)


def test_an_interrupted_fit_goes_on_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", -1)
    run = replace(TrainingRun(steps=30), checkpoints=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fit(run, fail_at=21)
    assert fit(run) == (fit(TrainingRun(steps=30))[0], 10)


RANK = """
import sys, torch, csifeed as cf
folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
scheme = cf.train(cf.load_channels(f"{folder}/set.h5"), "vqvae-i", bits=24, steps=150, width=32)
scheme.save(f"{folder}/{rank}.safetensors")
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_two_ranks_train_one_model(tmp_path, small):
    training, test = small("narrow")
    training.save(tmp_path / "set.h5")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, tmp_path, n], env=environment) for n in "01"
    ]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (cf.load_scheme(tmp_path / f"{n}.safetensors") for n in "01")
    assert first.fingerprint == second.fingerprint
    assert cf.sgcs(test.h, first.decode(first.encode(first.observe(test))).mean) > 0.7
