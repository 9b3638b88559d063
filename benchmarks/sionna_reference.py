"""Channels from Sionna's own generator: the peer of `simulate`, and the oracle of its tests."""

from typing import Any

from torch import Tensor

from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import Cell
from csifeed.channels.simulation.sionna_source import drop_users, sionna_arguments


def sionna_model(cell: Cell, precision: str = "single") -> Any:
    from sionna.phy.channel import tr38901

    models = {"umi": tr38901.UMi, "uma": tr38901.UMa, "inh": tr38901.InH}
    return models[cell.model](**sionna_arguments(cell, precision))


def sionna_channels(model: Any, cell: Cell, samples: int) -> Tensor:
    """`[sample, terminal antenna, antenna, subcarrier]`, unscaled."""
    from sionna.phy.channel import cir_to_ofdm_channel

    model.set_topology(*drop_users(cell, samples, model.precision))
    return cir_to_ofdm_channel(cell.frequencies, *model(1, 1.0))[:, 0, :, 0, :, 0]


def sionna_links(model: Any, cell: Cell, motion: Motion, velocities: Tensor) -> Tensor:
    """`[sample, slot, terminal antenna, antenna, subcarrier]`, unscaled."""
    from sionna.phy.channel import cir_to_ofdm_channel

    topology = list(drop_users(cell, len(velocities), model.precision))
    topology[4] = velocities[:, None]
    model.set_topology(*topology)
    responses = model(motion.slots, 1000 / motion.period_ms)
    return cir_to_ofdm_channel(cell.frequencies, *responses)[:, 0, :, 0].movedim(3, 1)
