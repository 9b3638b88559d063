import pytest
import torch
from torch import nn

from csifeed.tensors import seeded
from csifeed.training.curve import LearningCurve
from csifeed.training.muon import Muon, orthogonalized


@pytest.mark.parametrize("shape", [(24, 64), (64, 24)])
def test_the_step_is_near_the_polar_factor(shape):
    matrices = (
        torch.randn(3, *shape, generator=seeded(0)) * torch.tensor([1e-6, 1, 1e6])[:, None, None]
    )
    u, _, vh = torch.linalg.svd(matrices.double(), full_matrices=False)
    core = u.mT @ orthogonalized(matrices).double() @ vh.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.6 < values.min() < values.max() < 1.3
    assert (core - values.diag_embed()).abs().max() < 0.1


def test_it_fits_an_ill_conditioned_map_and_resumes_from_its_state():
    x = torch.randn(256, 32, generator=seeded(0)) * torch.logspace(0, -1, 32)
    y = x @ torch.randn(32, 32, generator=seeded(1)) / 6 + 0.5

    def run(reload):
        torch.manual_seed(0)
        layer = nn.Linear(32, 32)
        optimizer = Muon(layer.parameters(), lr=0.03, weight_decay=0)
        for step in range(100):
            if reload and step == 50:
                state, optimizer = optimizer.state_dict(), Muon(layer.parameters())
                optimizer.load_state_dict(state)
            optimizer.zero_grad()
            (loss := (layer(x) - y).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert run(False) == run(True) < 0.005


def test_a_curve_is_still_improving_if_its_last_third_gains():
    def curve(*errors):
        return LearningCurve(stage="", steps=(0, 10, 20, 30), errors_db=errors, seconds=1)

    assert curve(0, -5, -6, -6.5).late_gain_db == 0.5 and curve(0, -5, -6, -6.5).still_improving
    assert not curve(0, -5, -6, -6.05).still_improving
    assert curve(0, -5, -6, -6.05).replace(usual_steps=1000).still_improving
    assert not curve(0, -6, -4, -5).still_improving
