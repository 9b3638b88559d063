"""Dropping users in a hexagonal grid, with the large-scale losses of TR 38.901."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.links import Links
from csifeed.channels.simulation.cells import channels_of
from csifeed.channels.simulation.motion import Motion, Speed
from csifeed.channels.simulation.presets import Cell, scenario
from csifeed.channels.simulation.rays import Rays, port_gains
from csifeed.channels.simulation.sionna_source import RaySource, sionna_stream
from csifeed.errors import CsifeedError, Record
from csifeed.storage.memory import check_fits
from csifeed.tensors import seeded, unit
from csifeed.training.progress import progress_bar

THERMAL_NOISE_DBM_HZ = -174.0
PAIRS_AT_ONCE = 2000  # of a sector and a user
# Each port feeds four vertical elements, 0.8 wavelengths apart.
DENSE_URBAN = {"row_elements": 4, "row_spacing": 3.2}


class Deployment(Record):
    """The usual dense urban cell of 3GPP's studies."""

    users: int = Field(10, ge=1, le=64)  # of a cell
    periods: int = Field(40, ge=1, le=10**5)  # of a drop
    period_ms: PositiveFloat = 5.0
    speed_kmh: Speed | tuple[Speed, Speed] = (3.0, 30.0)  # indoors, where 80% are, and outdoors
    power_dbm: float = 41.0
    noise_figure_db: NonNegativeFloat = 9.0
    tilt_deg: float = 12.0
    rings: PositiveInt = Field(1, le=2)  # of sites around the middle one, with wrap-around
    preset: str = "nr-uma"


@dataclass(frozen=True)
class Drops:
    """Independent sets of users of one cell. `drop_users` makes them.

    Attributes:
        links: A link for each user of each drop, with a slot for each period.
        sinr_db: `[drop, user]`: a port's power over that of the noise and all other cells.

    Example:
        >>> cf.drop_users(2, users=3, periods=4, array="1x4x2").sinr_db.shape
        torch.Size([2, 3])
    """

    links: Links
    sinr_db: Tensor


def deployment(settings: dict[str, Any]) -> tuple[Deployment, Cell]:
    """The settings of `drop_users`, checked."""
    own = {key: value for key, value in settings.items() if key in Deployment.model_fields}
    deployed = Deployment.parse(own, "cell")
    rest = {key: value for key, value in settings.items() if key not in own}
    cell = scenario(deployed.preset, **(DENSE_URBAN | rest))
    if not isinstance(cell, Cell) or cell.isd_m is None or cell.impaired:
        raise CsifeedError("a cell needs the preset nr-uma or nr-umi, without impairments")
    return deployed, cell


@checked
def drop_users(drops: int = 8, seed: int = 0, **settings: Any) -> Drops:
    """Drop users with path loss, shadowing and indoor loss, each served by its strongest sector.

    The other sectors count as white noise, at their large-scale power.

    Args:
        drops: How many sets of users.
        settings: Those of docs/throughput.md, and the overrides of the preset.

    Example:
        >>> cf.drop_users(2, users=3, periods=4, array="1x4x2").links.h.shape
        torch.Size([6, 4, 4, 8, 52])
    """
    deployed, cell = deployment(settings)
    motion = Motion(
        slots=deployed.periods, period_ms=deployed.period_ms, speed_kmh=deployed.speed_kmh
    )
    layout, total = cell.link_layout(motion), drops * deployed.users
    if drops < 1:
        raise CsifeedError(f"drops must be positive, not {drops}")
    check_fits(8 * (total + 250) * layout.entries, f"{drops} drops")
    h, sinrs = torch.empty(total, *layout.shape, dtype=torch.complex64), torch.empty(total)
    generator, headings, done = seeded(seed, 7), seeded(seed, 8), 0
    with sionna_stream(generator):
        source = RaySource(cell, path_loss=True)
    with progress_bar("dropping users") as advance:
        while done < total:
            with sionna_stream(generator):
                rays, sinr = _served_users(source, deployed, total - done)
            moves = motion.times[:, None, None] * motion.velocities(rays.indoors, headings)
            found = unit(channels_of(rays, cell, moves), (1, 2, 3, 4)) * math.sqrt(layout.entries)
            h[done : done + len(sinr)], sinrs[done : done + len(sinr)] = found, sinr
            advance((done := done + len(sinr)) / total)
    links = Links.of_scaled(h, layout, torch.ones(total, dtype=torch.float64))
    return Drops(links, 10 * sinrs.log10().view(drops, -1))


def _served_users(source: RaySource, deployed: Deployment, most: int) -> tuple[Rays, Tensor]:
    """The rays to their own sector, and their SINRs. With wrap-around, all sectors are alike."""
    from sionna.sys import gen_hexgrid_topology

    cell, sectors = source.cell, 3 + 9 * deployed.rings * (deployed.rings + 1)
    grids = max(1, min(PAIRS_AT_ONCE // sectors**2, -(-most // sectors)))
    topology = list(
        gen_hexgrid_topology(grids, deployed.rings, 1, cell.model, isd=cell.isd_m, device="cpu")
    )
    topology[3] = topology[3].index_fill(2, torch.tensor([1]), math.radians(deployed.tilt_deg))
    topology[6] = cell.los
    rays = source.between(topology)
    gains = (rays.large_scale_gain * port_gains(rays, cell)).double().view(grids, sectors, -1)
    own, serving = gains.max(1)
    noise_dbm = THERMAL_NOISE_DBM_HZ + 10 * math.log10(cell.subcarriers * cell.spacing_hz)
    noise = 10 ** ((noise_dbm + deployed.noise_figure_db - deployed.power_dbm) / 10)
    sinrs = own / (gains.sum(1) - own + noise)
    pairs = torch.arange(gains.numel()).view_as(gains).gather(1, serving[:, None])
    return rays.select(pairs.flatten()[:most]), sinrs.flatten()[:most].float()
