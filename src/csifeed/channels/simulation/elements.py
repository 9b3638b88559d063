"""What an oriented antenna panel makes of a ray (TR 38.901 clauses 7.1 and 7.3)."""

import math

import torch
from torch import Tensor

from csifeed.channels.simulation.presets import Pattern
from csifeed.tensors import TINY


def panel_response(
    zenith: Tensor, azimuth: Tensor, orientation: Tensor, pattern: Pattern, slants: list[float]
) -> tuple[Tensor, Tensor, Tensor]:
    """The ray's local y and z direction cosines, and the fields `[slant, (theta, phi), ...]`.

    The angles are global and `[sample, tap, ray]`; `orientation` is `[sample, 3]`: bearing,
    down-tilt and slant.
    """
    bearing, tilt, slant = orientation.T[..., None, None]
    sin_t, cos_t = zenith.sin(), zenith.cos()
    sin_p, cos_p = (azimuth - bearing).sin(), (azimuth - bearing).cos()
    # Eqs. 7.1-7 and 7.1-8: the direction in the panel's own frame.
    up = tilt.cos() * cos_t + tilt.sin() * sin_t * cos_p
    y = slant.cos() * sin_t * sin_p + slant.sin() * up
    z = slant.cos() * up - slant.sin() * sin_t * sin_p
    # Eq. 7.1-15: the angle psi between the local and the global polarisation bases.
    along = slant.sin() * cos_t * sin_p + slant.cos() * (
        tilt.cos() * sin_t - tilt.sin() * cos_t * cos_p
    )
    across = slant.sin() * cos_p + tilt.sin() * slant.cos() * sin_p
    amplitude = (along.square() + across.square()).clamp_min(TINY).rsqrt()
    if pattern == "38.901":
        x = tilt.cos() * sin_t * cos_p - tilt.sin() * cos_t
        amplitude = amplitude * _directional(z.clamp(-1, 1).asin(), torch.atan2(y, x))
    along, across = along * amplitude, across * amplitude
    fields = [
        torch.stack([cos * along - sin * across, cos * across + sin * along])
        for cos, sin in ((math.cos(angle), math.sin(angle)) for angle in slants)
    ]
    return y, z, torch.stack(fields)


def _directional(elevation: Tensor, azimuth: Tensor) -> Tensor:
    """The amplitude pattern of Table 7.3-1."""
    loss_db = 12 * (elevation.square() + azimuth.square()) / math.radians(65) ** 2
    return ((8 - loss_db.clamp_max(30)) * (math.log(10) / 20)).exp()
