"""From SINRs to delivered bits, by `sionna.sys`. Use it inside `sionna_stream`."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

# The downlink's tables with 256QAM. Sionna's default category is the uplink.
PDSCH = {"mcs_table_index": 2, "mcs_category": 1}
HIGHEST_MCS = 27
BLER_TARGET = 0.1
# After a block error the outer loop backs off by so much: while it settles, and then.
SETTLING_STEP_DB, STEP_DB = 3.0, 1.0


@cache
def tables() -> tuple[Any, Any]:
    """Sionna's block errors and its effective SINR. They take seconds to load."""
    from sionna.sys import EESM, PHYAbstraction

    return PHYAbstraction(device="cpu"), EESM(device="cpu")


def effective_sinrs(sinrs: Tensor, mcs: Tensor) -> Tensor:
    """`[..., user]` of `[..., frequency, user, layer]`, in which zero marks what is not sent."""
    return tables()[1](sinrs[..., None, :, :, :], mcs, **PDSCH)


class LinkAdaptation:
    """The outer loop of every user of some drops. A failed block is lost; there is no HARQ."""

    def __init__(self, drops: int, users: int) -> None:
        from sionna.sys import OuterLoopLinkAdaptation

        self.loop = OuterLoopLinkAdaptation(
            tables()[0], users, BLER_TARGET, batch_size=drops, device="cpu"
        )
        self.mcs = torch.full((drops, users), HIGHEST_MCS // 2, dtype=torch.int32)
        self.acknowledged = torch.full_like(self.mcs, -1)  # -1: nothing was sent

    def transmit(self, expected: Tensor, real: Tensor, elements: Tensor, settling: bool) -> Tensor:
        """The bits `[drop, user]` that arrive of one block on so many resource `elements`.

        The base station chooses by the `expected` SINRs, and the `real` ones decide.
        """
        self.loop.delta_up = SETTLING_STEP_DB if settling else STEP_DB
        self.mcs = self.loop(
            elements, self.acknowledged, effective_sinrs(expected, self.mcs), **PDSCH
        )
        bits, self.acknowledged, *_ = tables()[0](
            self.mcs, sinr_eff=effective_sinrs(real, self.mcs), num_allocated_re=elements, **PDSCH
        )
        return bits
