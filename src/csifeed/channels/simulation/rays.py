"""From the rays of TR 38.901 to paths (clause 7.5, step 11)."""

import math
from dataclasses import dataclass

import torch
from scipy.constants import speed_of_light
from torch import Tensor

from csifeed.channels.simulation.elements import panel_response
from csifeed.channels.simulation.presets import Cell
from csifeed.channels.simulation.synthesis import Paths, steering
from csifeed.tensors import phasor

# Table 7.5-5: the sub-cluster of each ray, and the sub-clusters' delays in cluster delay spreads.
SUB_CLUSTER = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 1, 1, 0, 0]
SUB_CLUSTER_DELAYS = [0.0, 1.28, 2.56]


@dataclass(frozen=True)
class Rays:
    """Angles are in radians, in the order zenith and azimuth of departure, then of arrival."""

    angles: Tensor  # [4, sample, cluster, ray]
    phases: Tensor  # [sample, cluster, ray, 4]
    cross_polarization: Tensor  # [sample, cluster, ray]
    powers: Tensor  # [sample, cluster]
    delays: Tensor  # [sample, cluster]
    strongest: Tensor  # [sample, 2]: the clusters that split into sub-clusters
    cluster_spread: Tensor  # [sample]
    k_factor: Tensor  # [sample]; zero without a line of sight
    direct_angles: Tensor  # [4, sample]
    distance: Tensor  # [sample]
    station_orientation: Tensor  # [sample, 3]
    terminal_orientation: Tensor  # [sample, 3]
    indoors: Tensor  # [sample]
    large_scale_gain: Tensor  # [sample]: path loss and shadowing, which no channel includes

    def select(self, samples: Tensor) -> "Rays":
        return Rays(
            **{
                name: x.index_select(int("angles" in name), samples)
                for name, x in vars(self).items()
            }
        )


def paths_of(rays: Rays, cell: Cell, moves: Tensor | None = None) -> list[Paths]:
    """The clusters, their delayed sub-clusters and the direct ray. Their channels add.

    With `moves` `[slot, sample, 3]`, the terminals' displacements in metres, the paths' terminal
    antennas are repeated for each slot.
    """
    # Sionna pads the clusters, which are sorted by delay, up to the scenario's largest count.
    used = int((rays.powers > 0).any(0).nonzero().max()) + 1
    used = max(used, int(rays.strongest.max()) + 1)
    coupling = phasor(rays.phases[:, :used].permute(3, 0, 1, 2).contiguous())
    coupling[1:3] *= rays.cross_polarization[:, :used].rsqrt()
    ray_powers = rays.powers[:, :used] / (len(SUB_CLUSTER) * (1 + rays.k_factor[:, None]))
    coupling *= ray_powers.sqrt()[..., None]
    angles = rays.angles[:, :, :used]
    clusters = _paths(rays, cell, angles, coupling, rays.delays[:, :used], moves)

    # Eq. 7.5-29.
    direct = phasor(-2 * math.pi * rays.distance / (speed_of_light / cell.carrier_hz))
    direct = direct * (rays.k_factor / (1 + rays.k_factor)).sqrt()
    coupling = torch.stack([direct, 0 * direct, 0 * direct, -direct])[..., None, None]
    angles = rays.direct_angles[..., None, None]
    return [
        *_split(clusters, rays),
        _paths(rays, cell, angles, coupling, rays.delays[:, :1], moves),
    ]


def _paths(
    rays: Rays, cell: Cell, angles: Tensor, coupling: Tensor, delays: Tensor, moves: Tensor | None
) -> Paths:
    """Eq. 7.5-28, for polarisation matrices `coupling` of shape `[4, sample, tap, ray]`."""
    terminal = cell.terminal_array
    crossed = [-math.pi / 4, math.pi / 4] if cell.array.polarizations == 2 else [0.0]
    y, z, sent = panel_response(
        angles[0], angles[1], rays.station_orientation, cell.element, crossed
    )
    if cell.row_elements > 1:
        sent = sent * _port_factor(z, cell)
    slants = [0.0, math.pi / 2][: terminal.polarizations]
    terminal_y, terminal_z, received = panel_response(
        angles[2], angles[3], rays.terminal_orientation, "omni", slants
    )
    theta = coupling[0] * sent[:, 0] + coupling[1] * sent[:, 1]
    phi = coupling[2] * sent[:, 0] + coupling[3] * sent[:, 1]
    gains = received[:, None, 0] * theta + received[:, None, 1] * phi
    if terminal.rows * terminal.columns > 1:
        columns = steering(math.pi * terminal_y, terminal.columns)
        offsets = (columns[:, None] * steering(-math.pi * terminal_z, terminal.rows)).flatten(0, 1)
        gains = (gains[:, None] * offsets[:, None]).flatten(0, 1)
    if moves is not None:
        sine = angles[2].sin()
        arrival = torch.stack([sine * angles[3].cos(), sine * angles[3].sin(), angles[2].cos()], -1)
        waves = moves.to(arrival) * (2 * math.pi * cell.carrier_hz / speed_of_light)
        doppler = phasor(torch.einsum("nsx,strx->nstr", waves, arrival))
        gains = (gains * doppler[:, None, None]).flatten(0, 1)
    # Rows are numbered from the top.
    steps = 2 * math.pi * cell.column_spacing * y, -2 * math.pi * cell.row_spacing * z
    return Paths(gains, *steps, delays)


def _port_factor(z: Tensor, cell: Cell) -> Tensor:
    """The amplitude of a port's vertical elements together, for the direction cosine `z`."""
    count = cell.row_elements
    return steering(2 * math.pi * cell.row_spacing / count * z, count).sum(0).real / count**0.5


def port_gains(rays: Rays, cell: Cell) -> Tensor:
    """A port's power gain `[sample]`, averaged over the rays by their powers."""

    def gains(zenith: Tensor, azimuth: Tensor) -> Tensor:
        _, z, fields = panel_response(
            zenith, azimuth, rays.station_orientation, cell.element, [0.0]
        )
        return (fields[0].square().sum(0) * _port_factor(z, cell).square()).mean(2)

    scattered = (gains(rays.angles[0], rays.angles[1]) * rays.powers).sum(1)
    direct = gains(*rays.direct_angles[:2, :, None, None])[:, 0]
    return (scattered + rays.k_factor * direct) / (1 + rays.k_factor)


def _split(clusters: Paths, rays: Rays) -> list[Paths]:
    """Move the two strongest clusters' later rays to taps of their own."""
    samples, index = torch.arange(len(rays.strongest))[:, None], rays.strongest
    parts = [clusters]
    for part in (1, 2):
        members = torch.tensor([ray for ray, owner in enumerate(SUB_CLUSTER) if owner == part])
        chosen = samples[..., None], index[..., None], members
        delay = SUB_CLUSTER_DELAYS[part] * rays.cluster_spread[:, None]
        parts.append(
            Paths(
                clusters.gains[:, :, *chosen],
                clusters.column_steps[chosen],
                clusters.row_steps[chosen],
                clusters.delays[samples, index] + delay,
            )
        )
        clusters.gains[:, :, *chosen] = 0
    return parts
