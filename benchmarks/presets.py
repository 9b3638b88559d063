"""Each preset beside Sionna's own call, or a plain formula."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import csifeed as cf
from benchmarks.inputs import SHAPES, options
from benchmarks.job import SIZES, Job
from benchmarks.sionna_reference import sionna_channels, sionna_model
from benchmarks.timing import timed
from csifeed.channels.simulation.presets import PRESETS, Cell, scenario


def usual_jobs() -> Iterator[Job]:
    for preset in PRESETS:
        yield _job(preset, preset, {}, SIZES)


def shape_jobs() -> Iterator[Job]:
    for data, (preset, overrides) in SHAPES.items():
        yield _job(data, preset, overrides, {"usual": 500})


def _job(data: str, preset: str, overrides: dict[str, Any], sizes: dict[str, int]) -> Job:
    settings = scenario(preset, **overrides)
    command = f"simulate {preset} --samples {{size}} {options(overrides)} --out drawn.h5 --force"
    peer = ("Sionna", partial(_sionna, settings))
    if not isinstance(settings, Cell):
        peer = ("NumPy", partial(partial, _two_paths))
    return Job("simulate", preset, data, partial(_ours, preset, overrides), command, sizes, peer)


def _ours(preset: str, overrides: dict[str, Any], size: int) -> partial:
    cf.simulate(preset, 1)  # imports Sionna
    return partial(cf.simulate, preset, size, **overrides)


def _sionna(cell: Cell, size: int) -> partial:
    """At Sionna's best batch size. It is not charged for eigenvectors."""

    def draw(batch: int, total: int) -> None:
        model = sionna_model(cell)
        for _ in range(total // batch):
            sionna_channels(model, cell, batch)

    return partial(
        draw, min((25, 50, 125, 250), key=lambda b: timed(partial(draw, b, 250))[0]), size
    )


def _two_paths(size: int) -> np.ndarray:
    random = np.random.default_rng(0)
    gains = random.normal(0, 0.5, (size, 2, 2)).view(complex)
    sines = np.sin(random.uniform(-np.pi / 6, np.pi / 6, (size, 2, 1)))
    return (gains * np.exp(1j * np.pi * sines * np.arange(64))).sum(1)
