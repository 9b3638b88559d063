from functools import cache

import pytest

import csifeed as cf


@cache
def _moving(speed_kmh, samples, seed):
    grid = {"array": "1x4x2", "subcarriers": 22, "terminal_array": "1x2x2"}
    return cf.simulate_links("nr-uma", samples, seed, slots=8, speed_kmh=speed_kmh, **grid)


@cache
def _trained(name=None, speed_kmh=3, **settings):
    return cf.train(_moving(speed_kmh, 400, 1), name, steps=8, **settings)


@pytest.fixture(scope="session")
def moving():
    """Test links on a small array, by speed."""
    return lambda speed_kmh=3: _moving(speed_kmh, 60, 2)


@pytest.fixture(scope="session")
def trained():
    return _trained
