import numpy as np
import pytest
import torch

from csifeed.algebra import principal
from csifeed.tensors import seeded


@pytest.mark.parametrize("quick_size", [0, 2048], ids=["iterated", "decomposed"])
@pytest.mark.parametrize(("samples", "count"), [(900, 20), (15, 40)])
def test_components_hold_the_power_that_an_svd_finds(monkeypatch, quick_size, samples, count):
    monkeypatch.setattr(principal, "QUICK_SIZE", quick_size)
    x = torch.randn(samples, 300, generator=seeded(0)) / torch.arange(1, 301)
    basis = principal.principal_rows(lambda: x.split(64), count)
    torch.testing.assert_close(basis @ basis.T, torch.eye(count))
    expected = np.pad(np.linalg.svd(x.double().numpy(), compute_uv=False) ** 2, (0, count))
    np.testing.assert_allclose((x @ basis.T).square().sum(0), expected[:count], 2e-3, 1e-8)
