"""Telling whether channels lie at the level that a model was made for."""

import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.tensors import power

GainRange = tuple[float, float]

# Quantisers lose little within this distance from the range that they were fitted to.
MARGIN_DB = 6.0
TOLERATED_SHARE = 0.25
# Where a simulated set of mean power 1 has nearly all its channels.
SIMULATED_GAINS_DB = (-25.0, 10.0)
PROBED_ROWS = 1000


def gains_db(h: Tensor) -> Tensor:
    """The mean power of each channel that is not zero, over the subcarriers that are not."""
    powers = power(h[:: -(-len(h) // PROBED_ROWS) or 1].to(torch.complex128)).flatten(1, -2).mean(1)
    gains = 10 * (powers.sum(1) / (powers > 0).sum(1)).log10()
    return gains[gains.isfinite()]


def gain_range(h: Tensor) -> GainRange:
    """Where 98% of the channels' gains lie, in dB."""
    gains = gains_db(h)
    low, high = gains.quantile(torch.tensor([0.01, 0.99]).to(gains)).tolist()
    return round(low, 1), round(high, 1)


def check_level(
    h: Tensor, expected: GainRange, what: str, remedy: str, accepted: GainRange | None = None
) -> None:
    """Refuse channels `[sample, antenna, subcarrier]` of which many lie outside `expected`.

    `accepted` is a wider range, for a scheme that serves more than it was trained on.
    """
    gains, (low, high) = gains_db(h), expected
    # A few channels may all come from a tail of the right distribution.
    margin = MARGIN_DB + (high - low) / max(len(gains), 1)
    least, most = accepted or expected
    outside = (gains < least - margin) | (gains > most + margin)
    if outside.sum() > TOLERATED_SHARE * len(gains):
        level = 10 * (10 ** (gains / 10)).mean().log10().item()
        raise CsifeedError(
            f"{what}: mean power {level:z.0f} dB on the model's scale, where its own channels lie "
            f"from {low:z.0f} to {high:z.0f} dB. {remedy.format(gain=f'{-level:z.0f}')}"
        )
