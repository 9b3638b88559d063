"""The terminal's channel predictor. It learns nothing, and is the same for every scheme."""

import torch
from torch import Tensor

from csifeed.tensors import TINY, identity_like, trace

HISTORY = 10  # the slots that the terminal keeps
MOST_ORDER = 6
LOADING = 1e-4  # of the mean power, against an ill-conditioned fit


def predicted(history: Tensor, horizon: int) -> Tensor:
    """The channels `horizon` slots after the last of `[link, slot, receiver, antenna, subcarrier]`.

    A delay tap holds a few clusters, each with its own Doppler shift. All pairs of antennas see the
    same shifts, so together they fit one autoregressive model for each tap, forwards and backwards.
    """
    slots = history.shape[1]
    if slots == 1:
        return history[:, 0]
    order = min(MOST_ORDER, slots - 1)
    taps = torch.fft.ifft(history).flatten(2, 3).permute(0, 3, 1, 2)  # [link, tap, slot, pair]
    products = (taps.conj() @ taps.mT).to(torch.complex128)
    windows = sum(products[..., n : n + order + 1, n : n + order + 1] for n in range(slots - order))
    moments = windows + torch.as_tensor(windows).flip(-2, -1).conj()
    past = moments[..., :-1, :-1]
    loading = (LOADING * trace(past) / order + TINY)[..., None, None] * identity_like(past)
    step = torch.linalg.solve(past + loading, moments[..., :-1, -1])
    weights = step
    for _ in range(horizon - 1):
        weights = torch.nn.functional.pad(weights[..., :-1], (1, 0)) + weights[..., -1:] * step
    ahead = weights[..., None, :].to(taps.dtype) @ taps[..., -order:, :]
    return torch.fft.fft(ahead[..., 0, :].mT).view_as(history[:, 0])
