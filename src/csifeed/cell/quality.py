"""The rank and channel quality indicators, with the widths of TS 38.212 Table 6.3.2.1.2-8."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from csifeed.cell.abstraction import BLER_TARGET, HIGHEST_MCS, PDSCH, tables
from csifeed.coding.bitfields import pack, unpack, width_of

# TS 38.214 Table 5.2.2.1-3: the efficiencies of CQI 1 to 15, in bits a resource element.
EFFICIENCIES = (
    *(0.1523, 0.3770, 0.8770, 1.4766, 1.9141, 2.4063, 2.7305, 3.3223),
    *(3.9023, 4.5234, 5.1152, 5.5547, 6.2266, 6.9141, 7.4063),
)
# Table 5.2.2.1-1: a subband's offset from the wideband CQI, for each value that is sent.
OFFSETS = (0, 1, 2, -1)
CODE_BLOCK_BITS = 2000


@cache
def thresholds_db() -> Tensor:
    """The SINRs at which CQI 1 to 15 meet the target, by Sionna's block errors."""
    from sionna.phy.nr.utils import decode_mcs_index

    mcs, grid = torch.arange(HIGHEST_MCS + 1), torch.arange(-100, 301) / 10
    errors = tables()[0].get_bler(
        mcs[:, None].expand(-1, len(grid)).int(),
        *PDSCH.values(),
        CODE_BLOCK_BITS,
        (10 ** (grid / 10)).expand(len(mcs), -1),
    )
    known, needed = (errors <= BLER_TARGET).max(1)
    orders, rates = decode_mcs_index(
        mcs[known], PDSCH["mcs_table_index"], is_pusch=False, device="cpu"
    )
    efficiencies = (orders * rates).numpy()
    # Between and below the tabled schemes, the distance from Shannon's bound is interpolated.
    gaps = grid[needed[known]].numpy() - _shannon_db(efficiencies)
    found = _shannon_db(np.array(EFFICIENCIES)) + np.interp(EFFICIENCIES, efficiencies, gaps)
    return torch.from_numpy(found).float()


def _shannon_db(efficiencies: np.ndarray) -> np.ndarray:
    return 10 * np.log10(2**efficiencies - 1)


def layer_sinrs(gains: Tensor, ranks: Tensor) -> Tensor:
    """The one SINR `[link, subband]` that gives the layers' rate, if they share the power.

    `gains` `[link, layer, subband]` are over the noise.
    """
    used = torch.arange(gains.shape[1], device=gains.device)[:, None] < ranks[:, None, None]
    return (((gains / ranks[:, None, None]).log1p() * used).sum(1) / ranks[:, None]).expm1()


def best_ranks(gains: Tensor, allowed: Tensor) -> Tensor:
    """Of the `allowed` ranks, that with the highest rate for a user alone."""
    gap = 10 ** ((thresholds_db()[7].item() - _shannon_db(np.array(EFFICIENCIES[7]))) / 10)
    rates = [
        rank
        * (layer_sinrs(gains, rank.expand(len(gains))) / gap)
        .log1p()
        .clamp_max(EFFICIENCIES[-1] * np.log(2))
        .mean(1)
        for rank in allowed
    ]
    return allowed[torch.stack(rates).argmax(0)]


def widths(ranks: int, subbands: int) -> list[int]:
    """Of the rank, the wideband CQI and each subband's offset."""
    return [width_of(ranks), 4, *[2] * subbands]


def indicators(gains: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Each link's rank, and the bits of its rank and quality."""
    ranks = best_ranks(gains, allowed)
    sinrs = layer_sinrs(gains, ranks)
    wideband, subbands = (
        torch.bucketize(10 * x.log10(), thresholds_db(), right=True)
        for x in (sinrs.log1p().mean(1, keepdim=True).expm1(), sinrs)
    )
    offsets = (subbands - wideband).clamp(min(OFFSETS), max(OFFSETS)) % len(OFFSETS)
    fields = torch.cat([torch.searchsorted(allowed, ranks)[:, None], wideband, offsets], 1)
    return ranks, pack(fields, widths(len(allowed), gains.shape[2]))


def indicated(report: Tensor, allowed: Tensor, subbands: int) -> tuple[Tensor, Tensor]:
    """The ranks, and the gain `[link, subband]` over the noise that each layer is taken to have."""
    fields = unpack(report, widths(len(allowed), subbands))
    ranks, levels = allowed[fields[:, 0]], thresholds_db()
    # The middle of each CQI's range; the open ends are taken as 4 dB wide.
    edges = torch.cat([levels[:1] - 4, levels, levels[-1:] + 4])
    cqi = (fields[:, 1:2] + torch.tensor(OFFSETS)[fields[:, 2:]]).clamp(0, len(levels))
    return ranks, ranks[:, None] * 10 ** ((edges[cqi] + edges[cqi + 1]) / 20)
