"""Drawing a data set from a preset."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.eigenvectors import dominant_eigenvectors
from csifeed.channels.file import create_file
from csifeed.channels.layout import Layout
from csifeed.channels.links import Links
from csifeed.channels.scaling import scaled
from csifeed.channels.sets import ChannelSet
from csifeed.channels.simulation.cells import BATCH, cell_batches
from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import (
    Cell,
    Sector,
    SparsePaths,
    link_scenario,
    scenario,
    site,
)
from csifeed.channels.simulation.ray_tracing import trace_links
from csifeed.channels.simulation.synthesis import Paths, synthesize
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike, check_writable
from csifeed.storage.memory import check_fits
from csifeed.tensors import complex_normal, power, rows_per_batch, seeded
from csifeed.training.progress import progress_bar

Data = TypeVar("Data", bound=ChannelSet)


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
    _check_request(samples, out, force)
    if preset == "rt":
        settings = site(**overrides)
        _check_one_row(settings)
        channels = Channels(
            _one_row(trace_links(settings, Motion(), samples, seeded(seed)), settings),
            kind="eigenvector" if settings.subband else "channel",
            spacing_hz=settings.spacing_hz * (settings.subband or 1),
            **settings.model_dump(include={"array", "normalize", "carrier_hz"}),
        )
        return _saved(channels, out, force)
    model = scenario(preset, **overrides)
    batches: Iterator[Tensor]
    if isinstance(model, Cell):
        _check_one_row(model)
        batches = (_one_row(h, model) for h in cell_batches(model, Motion(), samples, seed))
    else:
        batches = _sparse_batches(model, samples, seeded(seed))
    return _collected(Channels, batches, model.layout, samples, preset, out, force)


@checked
def simulate_links(
    preset: str,
    samples: int = 10_000,
    seed: int = 0,
    *,
    slots: int = 1,
    period_ms: float = 5.0,
    speed_kmh: float | Sequence[float] = 3.0,
    out: PathLike | None = None,
    force: bool = False,
    **overrides: Any,
) -> Links:
    """As `simulate`, but keep every antenna of the terminal, and follow it over time.

    Args:
        preset: One of TR 38.901, or `rt`. `terminal_array` and `subband` are among its settings.
        slots: How often each link's channel is taken.
        period_ms: The time from one slot to the next.
        speed_kmh: The speed of every terminal, or those of indoor and of outdoor terminals.

    Example:
        >>> cf.simulate_links("nr-uma", 20, slots=3, array="1x4x2").h.shape
        torch.Size([20, 3, 4, 8, 52])
    """
    _check_request(samples, out, force)
    motion = Motion.parse({"slots": slots, "period_ms": period_ms, "speed_kmh": speed_kmh}, "links")
    settings = link_scenario(preset, **overrides)
    if isinstance(settings, Cell):
        batches = cell_batches(settings, motion, samples, seed)
        return _collected(Links, batches, settings.link_layout(motion), samples, preset, out, force)
    links = Links(
        trace_links(settings, motion, samples, seeded(seed)),
        subband=settings.subband or 1,
        period_ms=period_ms,
        **settings.model_dump(include={"array", "carrier_hz", "spacing_hz"}),
    )
    return _saved(links, out, force)


def _check_request(samples: int, out: PathLike | None, force: bool) -> None:
    if samples < 1:
        raise CsifeedError(f"samples must be a positive whole number, not {samples!r}")
    if out is not None:
        check_writable(out, force)


def _check_one_row(sector: Sector) -> None:
    if sector.subband is None and sector.terminal_array.antennas > 1:
        raise CsifeedError("a terminal with several antennas needs `subband`, or links")


def _one_row(h: Tensor, sector: Sector) -> Tensor:
    """Links of one slot as channels."""
    return dominant_eigenvectors(h[:, 0], sector.subband) if sector.subband else h[:, 0, 0]


def _saved(data: Data, out: PathLike | None, force: bool) -> Data:
    if out is not None:
        data.save(out, force)
    return data


def _collected(
    kind: type[Data],
    batches: Iterator[Tensor],
    layout: Layout,
    samples: int,
    preset: str,
    out: PathLike | None,
    force: bool,
) -> Data:
    # Without path loss the raw scale means nothing, so the scaled channels count as the raw ones.
    check_fits(8 * samples, f"the index of {samples} channels")
    factors = torch.ones(1, dtype=torch.float64).expand(samples)
    if out is not None:
        with create_file(out, layout, {"factors": factors}, {}, force) as h:
            _fill(h, batches, layout, preset)
        return kind.open(out)
    check_fits(8 * samples * layout.entries, f"without `out`, {samples} {kind.__name__.lower()}")
    h = np.empty((samples, *layout.shape), np.complex64)
    _fill(h, batches, layout, preset)
    return kind.of_scaled(torch.from_numpy(h), layout, factors)


def _fill(h: Any, batches: Iterator[Tensor], layout: Layout, preset: str) -> None:
    """Write scaled channels into the NumPy or HDF5 array `h`."""
    done, total_power = 0, 0.0
    with progress_bar(f"simulating {preset}") as advance:
        for whole in batches:
            batch = whole.flatten(1, -2)
            powers = power(batch).mean((1, 2)) * (layout.subcarriers / len(layout.active))
            if layout.normalize == "sample":
                batch = scaled(batch, powers.rsqrt(), layout)
            h[done : done + len(batch)] = batch.view(whole.shape).numpy()
            done += len(batch)
            total_power += powers.double().sum().item()
            advance(done / len(h))
    if layout.normalize == "dataset":
        size = rows_per_batch(layout.entries)
        for start in range(0, done, size):
            h[start : start + size] *= np.float32(math.sqrt(done / total_power))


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
