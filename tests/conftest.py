from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import csifeed as cf

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

SHARED = Path(__file__).parents[2] / "shared" / "data"
SMALL = {
    "narrow": ("umi", {"array": "2x4"}),
    "wide": ("outdoor", {"array": "2x2", "subcarriers": 40}),
    "eigen": ("nr-uma", {"array": "1x4x2", "subcarriers": 24}),
    "dense": ("office", {"array": "1x2", "subcarriers": 32, "nulls": 4, "diffuse_share": 0.8}),
    "paths": ("two-path", {"array": "1x16"}),
}


@cache
def _small(name):
    preset, overrides = SMALL[name]
    channels = cf.simulate(preset, 1500, seed=3, **overrides)
    return channels[:1200], channels[1200:]


@pytest.fixture(scope="session")
def small():
    """Training and test channels on a small array, by name."""
    return _small


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared data is absent")
    return SHARED
