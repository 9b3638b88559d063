"""CsiNet's COST2100 files, and the cosine that the field reports on them."""

import numpy as np
import torch

from csifeed.channels.axes import arrange
from csifeed.errors import CsifeedError
from csifeed.metrics import cosine_similarity
from csifeed.tensors import TensorLike, as_complex, as_tensor

ANGLES = DELAYS = 32
PADDED_DELAYS, KEPT_BINS = 257, 125
AXES = ("sample", "complex", "antenna", "delay")


def offset_of(stored: np.ndarray) -> float:
    """What was added to `HT`: the published files have 0.5, and many copies of them nothing."""
    shapes = (2 * ANGLES * DELAYS,), (2, ANGLES, DELAYS)
    if stored.shape[1:] not in shapes or np.iscomplexobj(stored):
        raise CsifeedError(f"layout 'cost2100' needs real [sample, 2048], not {stored.shape}")
    probe = stored[:: -(-len(stored) // 100)]
    centre, spread = np.nanmedian(probe), np.nanstd(probe)
    for offset in (0.5, 0.0):
        if abs(centre - offset) <= 0.2 * spread + 1e-3 * offset:
            return offset
    raise CsifeedError(
        f"layout 'cost2100' needs values around 0.5 or around 0, and these lie around {centre:.3g}"
    )


def antennas_from_angles(h: np.ndarray, offset: float) -> np.ndarray:
    """`[..., angle, delay]` of `HT` as `[..., antenna, delay]`, in place.

    The transforms from here to subcarriers are unitary, so NMSE equals the field's, on `HT`.
    """
    h -= offset * (1 + 1j)
    return np.fft.ifft(h, axis=-2, norm="ortho", out=h)


def angles_from_antennas(h: np.ndarray, offset: float) -> np.ndarray:
    return np.fft.fft(h, axis=-2, norm="ortho") + offset * (1 + 1j)


def cost2100_rho(full_band: TensorLike, estimate: TensorLike) -> float:
    """CsiNet's rho: the mean cosine over the 125 subcarriers of its full-band file.

    Args:
        full_band: `HF_all`, `[sample, 32 * 125]`.
        estimate: A belief's mean `[sample, 32, 32]`, or real values in the form of `HT`.

    Example:
        >>> cf.cost2100_rho(torch.ones(2, 4000), torch.ones(2, 32, 32)) < 1
        True
    """
    estimate, full_band = as_tensor(estimate), as_complex(full_band)
    if estimate.ndim == 2 and not estimate.is_complex():
        stored = estimate.numpy(force=True)
        offset = offset_of(stored)
        taps = antennas_from_angles(arrange(stored.reshape(-1, 2, ANGLES, DELAYS), AXES), offset)
        estimate = torch.fft.fft(as_tensor(taps[:, 0]))
    if estimate.shape[1:] != (ANGLES, DELAYS) or full_band.numel() != len(estimate) * 32 * 125:
        raise CsifeedError(
            f"rho needs an estimate [sample, 32, 32] and HF_all [sample, 4000], not "
            f"{tuple(estimate.shape)} and {tuple(full_band.shape)}"
        )
    angle_delay = torch.fft.ifft(torch.fft.fft(estimate, dim=1))
    band = torch.fft.fft(angle_delay, PADDED_DELAYS)[..., :KEPT_BINS]
    return cosine_similarity(full_band.reshape(band.shape), band)
