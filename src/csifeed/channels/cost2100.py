"""CsiNet's COST2100 files, and the cosine that the field reports on them."""

import numpy as np
import torch

from csifeed.channels.axes import joined
from csifeed.errors import CsifeedError
from csifeed.metrics import cosine_similarity
from csifeed.tensors import TensorLike, as_complex

ANGLES = DELAYS = 32
PADDED_DELAYS, KEPT_BINS = 257, 125


def antenna_delay(stored: np.ndarray) -> np.ndarray:
    """`HT`, which is (real/imaginary, angle, delay) plus 0.5, as `[sample, antenna, delay]`.

    The transforms from here to subcarriers are unitary, so NMSE equals the field's, on `HT`.
    """
    if stored.ndim != 2 or stored.shape[1] != 2 * ANGLES * DELAYS or np.iscomplexobj(stored):
        raise CsifeedError(f"layout 'cost2100' needs real [sample, 2048], not {stored.shape}")
    h = joined(*stored.reshape(-1, 2, ANGLES, DELAYS).swapaxes(0, 1))
    h -= 0.5 + 0.5j
    return np.fft.ifft(h, axis=1, norm="ortho", out=h)


def cost2100_rho(full_band: TensorLike, estimate: TensorLike) -> float:
    """CsiNet's rho of `estimate` `[sample, 32, 32]`, against `HF_all` `[sample, 32 * 125]`."""
    estimate, full_band = as_complex(estimate), as_complex(full_band)
    if estimate.shape[1:] != (ANGLES, DELAYS) or full_band.numel() != len(estimate) * 32 * 125:
        raise CsifeedError(
            f"rho needs an estimate [sample, 32, 32] and HF_all [sample, 4000], not "
            f"{tuple(estimate.shape)} and {tuple(full_band.shape)}"
        )
    angle_delay = torch.fft.ifft(torch.fft.fft(estimate, dim=1))
    band = torch.fft.fft(angle_delay, PADDED_DELAYS)[..., :KEPT_BINS]
    return cosine_similarity(full_band.reshape(band.shape), band)
