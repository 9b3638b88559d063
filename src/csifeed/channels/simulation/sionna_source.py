"""Rays of TR 38.901 from Sionna, without its per-antenna step."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import Cell, Sector
from csifeed.channels.simulation.rays import Rays
from csifeed.tensors import own_random_streams

TERMINAL_HEIGHT_M = 1.5
CDL_ARGUMENTS = ("carrier_frequency", "ut_array", "bs_array", "precision", "device")


@contextmanager
def sionna_stream(generator: torch.Generator) -> Iterator[None]:
    """Let Sionna draw from `generator`'s stream, and leave the caller's own streams alone."""
    # Importing Sionna takes seconds and reseeds torch, on every device.
    with own_random_streams():
        from sionna.phy import config
    shared = config.torch_rng("cpu")
    before = shared.get_state()
    shared.set_state(generator.get_state())
    try:
        yield
        generator.set_state(shared.get_state())
    finally:
        shared.set_state(before)


def sionna_arguments(cell: Cell, precision: str) -> dict[str, Any]:
    """The arguments that Sionna's scenario and channel classes share."""
    from sionna.phy.channel.tr38901 import AntennaArray

    where = {"carrier_frequency": cell.carrier_hz, "precision": precision, "device": "cpu"}

    def panel(array: Any, dual: str, pattern: str, **spacing: float) -> Any:
        polarization = ("dual", dual) if array.polarizations == 2 else ("single", "V")
        return AntennaArray(array.rows, array.columns, *polarization, pattern, **spacing, **where)

    spacing = {"vertical_spacing": cell.row_spacing, "horizontal_spacing": cell.column_spacing}
    return {
        **({"indoor_scenario": "open"} if cell.model == "inh" else {"o2i_model": "low"}),
        "ut_array": panel(cell.terminal_array, "VH", "omni"),
        "bs_array": panel(cell.array, "cross", cell.element, **spacing),
        "direction": "downlink",
        "enable_pathloss": False,
        "enable_shadow_fading": False,
        **where,
    }


def ring_positions(sector: Sector, uniform: Tensor, bearing_deg: float = 0.0) -> Tensor:
    """Points `[..., 2]` spread evenly over the ring sector, from draws `[2, ...]` in 0 to 1."""
    area, turn = uniform
    radius = (sector.min_distance_m**2 * (1 - area) + sector.max_distance_m**2 * area).sqrt()
    azimuth = (2 * turn - 1) * math.radians(sector.max_angle_deg) + math.radians(bearing_deg)
    return torch.stack([radius * azimuth.cos(), radius * azimuth.sin()], -1)


def drop_users(cell: Cell, samples: int, precision: str) -> tuple[Any, ...]:
    """The arguments of Sionna's `set_topology`, with one user in each of `samples` cells."""
    from sionna.phy import config
    from sionna.phy.channel import gen_single_sector_topology

    if cell.isd_m is not None:
        topology = gen_single_sector_topology(
            samples, 1, cell.model, isd=cell.isd_m, precision=precision, device="cpu"
        )
        return (*topology, cell.los)
    ground = ring_positions(cell, torch.rand(2, samples, 1, generator=config.torch_rng("cpu")))
    users = torch.nn.functional.pad(ground, (0, 1), value=TERMINAL_HEIGHT_M)
    zero = torch.zeros_like(users)
    mast = zero + torch.tensor([0, 0, cell.height_m])
    tilt = zero + torch.tensor([0, math.radians(cell.tilt_deg), 0])
    indoors = torch.full((samples, 1), cell.model == "inh")
    return users, mast, zero, tilt, zero, indoors, cell.los


class RaySource:
    """Draws rays in batches. Make and use it inside `sionna_stream`."""

    def __init__(self, cell: Cell, precision: str = "single", path_loss: bool = False) -> None:
        from sionna.phy.channel import tr38901

        scenarios = {"umi": "UMiScenario", "uma": "UMaScenario", "inh": "InHScenario"}
        self.cell, self.precision = cell, precision
        arguments = sionna_arguments(cell, precision)
        arguments |= {"enable_pathloss": path_loss, "enable_shadow_fading": path_loss}
        self.scenario = getattr(tr38901, scenarios[cell.model])(**arguments)
        self.large_scale = tr38901.LSPGenerator(self.scenario)
        self.small_scale = tr38901.RaysGenerator(self.scenario)

    def draw(self, samples: int) -> Rays:
        return self.between(drop_users(self.cell, samples, self.precision))

    def between(self, topology: Sequence[Any]) -> Rays:
        """For the arguments of `set_topology`. Samples run over batch, station and terminal."""
        scenario = self.scenario
        for part in (scenario, self.large_scale, self.small_scale):
            part.reset_topology()
        scenario.set_topology(*topology)
        self.large_scale.topology_updated_callback()
        self.small_scale.topology_updated_callback()
        spreads = self.large_scale()
        rays = self.small_scale(spreads)
        turns = torch.rand(*rays.aoa.shape, 4, dtype=rays.aoa.dtype, generator=scenario.torch_rng)

        def link(values: Tensor) -> Tensor:
            return values.expand(*scenario.los.shape, *values.shape[3:]).flatten(0, 2)

        loss_db = spreads.pathloss if scenario.pathloss_enabled else 0 * spreads.sf

        direct = [scenario.los_zod, scenario.los_aod, scenario.los_zoa, scenario.los_aoa]
        return Rays(
            angles=torch.stack([link(a) for a in (rays.zod, rays.aod, rays.zoa, rays.aoa)]),
            phases=link(turns) * (2 * math.pi) - math.pi,
            cross_polarization=link(rays.xpr),
            powers=link(rays.powers),
            delays=link(rays.delays),
            strongest=link(rays.strongest_cluster_indices),
            cluster_spread=link(scenario.get_param("cDS")) * 1e-9,
            k_factor=link(spreads.k_factor * scenario.los),
            direct_angles=torch.stack([link(a) for a in direct]).deg2rad(),
            distance=link(scenario.distance_3d),
            station_orientation=link(scenario.bs_orientations[:, :, None]),
            terminal_orientation=link(scenario.ut_orientations[:, None]),
            indoors=link(scenario.indoor[:, None]),
            large_scale_gain=link(spreads.sf * 10 ** (-loss_db / 10)),
        )


def cdl_channels(cell: Cell, motion: Motion, velocities: Tensor) -> Tensor:
    """`[sample, slot, terminal antenna, antenna, subcarrier]` of a clustered delay line."""
    from sionna.phy.channel import cir_to_ofdm_channel, tr38901

    shared = sionna_arguments(cell, "single")
    line = tr38901.CDL(
        cell.model[-1].upper(),
        cell.delay_spread_ns * 1e-9,
        bs_orientation=torch.tensor([0, math.radians(cell.tilt_deg), 0]),
        ut_velocity=velocities.float(),
        **{key: shared[key] for key in CDL_ARGUMENTS},
    )
    responses = line(len(velocities), motion.slots, 1000 / motion.period_ms)
    return cir_to_ofdm_channel(cell.frequencies.float(), *responses)[:, 0, :, 0].movedim(3, 1)
