"""Drawing a data set from a preset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.eigenvectors import dominant_eigenvectors
from csifeed.channels.file import create_file
from csifeed.channels.layout import Layout
from csifeed.channels.scaling import scaled
from csifeed.channels.simulation.presets import Cell, SparsePaths, scenario, site
from csifeed.channels.simulation.ray_tracing import trace_channels
from csifeed.channels.simulation.rays import Rays, paths_of
from csifeed.channels.simulation.sionna_source import RaySource, sionna_stream
from csifeed.channels.simulation.synthesis import Paths, synthesize
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike, check_writable
from csifeed.storage.memory import check_fits
from csifeed.tensors import complex_normal, power, rows_per_batch, seeded
from csifeed.training.progress import progress_bar

BATCH = 1000
# Synthesis holds about four complex64 copies of each entry.
SYNTHESIS_BYTES = 32


@checked
def simulate(
    preset: str,
    samples: int = 10_000,
    seed: int = 0,
    *,
    out: PathLike | None = None,
    force: bool = False,
    **overrides: Any,
) -> Channels:
    """Draw `samples` independent channels from a preset, with any of its settings overridden.

    Args:
        preset: A name from docs/data.md. `rt` traces rays in a Sionna RT `scene` from a `station`.
        seed: The same seed gives the same channels.
        out: Our HDF5 file. The channels stream into it and stay there, so they may exceed memory.
        force: Replace that file if it exists.
        overrides: Settings of the preset, such as `array="2x8"`.

    Example:
        >>> cf.simulate("two-path", 100, array="1x16").h.shape
        torch.Size([100, 16, 1])
    """
    if samples < 1:
        raise CsifeedError(f"samples must be a positive whole number, not {samples!r}")
    if out is not None:
        check_writable(out, force)
    if preset == "rt":
        channels = trace_channels(site(**overrides), samples, seeded(seed))
        if out is not None:
            channels.save(out, force)
        return channels
    settings = scenario(preset, **overrides)
    layout, generator = settings.layout, seeded(seed)
    if isinstance(settings, Cell):
        batches = _cell_batches(settings, samples, generator)
    else:
        batches = _sparse_batches(settings, samples, generator)
    # Without path loss the raw scale means nothing, so the scaled channels count as the raw ones.
    check_fits(8 * samples, f"the index of {samples} channels")
    factors = torch.ones(1, dtype=torch.float64).expand(samples)
    if out is not None:
        with create_file(out, layout, {"factors": factors}, {}, force) as h:
            _fill(h, batches, layout, preset)
        return Channels.open(out)
    check_fits(8 * samples * layout.entries, f"without `out`, {samples} channels")
    h = np.empty((samples, *layout.shape), np.complex64)
    _fill(h, batches, layout, preset)
    return Channels.of_scaled(torch.from_numpy(h), layout, factors)


def _fill(h: Any, batches: Iterator[Tensor], layout: Layout, preset: str) -> None:
    """Write scaled channels into the NumPy or HDF5 array `h`."""
    done, total_power = 0, 0.0
    with progress_bar(f"simulating {preset}") as advance:
        for batch in batches:
            powers = power(batch).mean((1, 2)) * (layout.subcarriers / len(layout.active))
            if layout.normalize == "sample":
                batch = scaled(batch, powers.rsqrt(), layout)
            h[done : done + len(batch)] = batch.numpy()
            done += len(batch)
            total_power += powers.double().sum().item()
            advance(done / len(h))
    if layout.normalize == "dataset":
        size = rows_per_batch(layout.entries)
        for start in range(0, done, size):
            h[start : start + size] *= np.float32(math.sqrt(done / total_power))


def channels_of(rays: Rays, cell: Cell) -> Tensor:
    """The unscaled channels `[sample, terminal antenna, antenna, subcarrier]` of `rays`."""
    return synthesize(paths_of(rays, cell), cell.array, cell.frequencies)


def _cell_batches(cell: Cell, samples: int, generator: torch.Generator) -> Iterator[Tensor]:
    per_antenna = cell.terminal_array.antennas * max(cell.subcarriers, 64)
    size = min(BATCH, rows_per_batch(cell.array.antennas * per_antenna, 2**23))
    check_fits(SYNTHESIS_BYTES * cell.array.antennas * per_antenna, "one channel of this size")
    with sionna_stream(generator):
        source = RaySource(cell)
    for start in range(0, samples, size):
        with sionna_stream(generator):
            rays = source.draw(min(size, samples - start))
        h = channels_of(rays, cell)
        if cell.impaired:
            h = cell.applied(h, cell.spacing_hz, generator)
        yield dominant_eigenvectors(h, cell.subband) if cell.subband else h[:, 0]


def _sparse_batches(
    model: SparsePaths, samples: int, generator: torch.Generator
) -> Iterator[Tensor]:
    size = min(BATCH, rows_per_batch(model.paths * model.array.antennas, 2**23))
    for start in range(0, samples, size):
        shape = (min(size, samples - start), 1, model.paths)
        gains = complex_normal((1, model.array.polarizations, *shape), generator)
        angles = (2 * torch.rand(shape, generator=generator) - 1) * model.max_angle_deg
        steps = math.pi * angles.deg2rad().sin()
        paths = Paths(gains, steps, torch.zeros(shape), torch.zeros(shape[:2]))
        yield synthesize([paths], model.array, torch.zeros(1))[:, 0]
