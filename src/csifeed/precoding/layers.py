"""Precoding several layers for each user."""

from collections.abc import Callable

from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.precoding.problem import Noise
from csifeed.precoding.registry import precoder_for
from csifeed.tensors import TensorLike, as_complex, as_noise, as_weights


def layered(
    mean: TensorLike,
    noise_variance: Noise,
    covariance: TensorLike | None = None,
    weights: TensorLike | None = None,
    precoder: str | Callable | None = None,
    seed: int = 0,
) -> Tensor:
    """Precoders for users with several layers, each user with its own noise and weight.

    A layer is served as a user whose channel is that behind its own receive combiner. A real
    receiver can only do better than that combiner; `cf.irc_sum_rate` gives its rate.

    Args:
        mean: The layers `[..., user, layer, antenna]`, each times the root of its gain. A user of
            lower rank has zeros for the rest.
        noise_variance: One value, or `[..., user]`.
        covariance: Of the layers' errors, `[..., user, layer, antenna, antenna]`.
        weights: `[..., user]`, for a weighted sum of the users' rates.
        precoder: Any precoder of single layers. By default it is `statistical_wmmse` with a
            covariance, and `wmmse` without.
        seed: For a precoder that draws.

    Returns:
        Precoders `[..., antenna, user, layer]` of total power 1.

    Example:
        >>> cf.precoding.layered(torch.randn(3, 2, 8), [0.1, 0.1, 1.0], weights=[1, 2, 1]).shape
        torch.Size([8, 3, 2])
    """
    mean = as_complex(mean)
    if mean.ndim < 3:
        raise CsifeedError(f"layers must be [..., user, layer, antenna], not {tuple(mean.shape)}")
    *leading, users, layers, antennas = mean.shape
    noise = as_noise(noise_variance, mean.shape[:-2]).to(mean.device)
    if not (noise > 0).all():
        raise CsifeedError("noise_variance must be positive and finite")
    # A user's noise is the same as a weaker channel.
    typical = noise.log().mean().exp().item()
    gains = (typical / noise).to(mean.real)[..., None, None]
    errors = None if covariance is None else as_complex(covariance).to(mean)
    if errors is not None and errors.shape != (*mean.shape, antennas):
        raise CsifeedError(
            f"the covariance must be {(*mean.shape, antennas)}, not {tuple(errors.shape)}"
        )
    streams = (mean * gains.sqrt()).reshape(-1, users * layers, antennas)

    def covariances() -> Tensor:
        if errors is None:
            return streams.new_zeros(*streams.shape, antennas)
        return (errors * gains[..., None]).reshape(*streams.shape, antennas)

    shares = None
    if weights is not None:
        shares = as_weights(weights, mean.shape[:-2]).repeat_interleave(layers, -1).flatten()
        shares = shares.view(streams.shape[:2]).to(mean.device)
    chosen = precoder_for(precoder or ("wmmse" if errors is None else "statistical_wmmse"))
    v = chosen(streams, covariances, typical, seed, shares)
    return v.reshape(*leading, antennas, users, layers)
