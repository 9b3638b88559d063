"""The terminal's search for an enhanced Type II report, which the standard leaves open."""

import math
from dataclasses import fields

import torch
from torch import Tensor

from csifeed.schemes.nr.etype2_format import Format, Layer, amplitudes, reference_amplitudes
from csifeed.tensors import TINY, power, unit

ROUNDS = 4
UNSENT_WORTH = 0.1  # only breaks ties between delays


def choose_beams(precoders: Tensor, bases: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The orthogonal basis and the beams of it that hold most power, and their weights.

    `bases` is `[rotation, beam, port]`, and the weights are `[sample, 2L, subband]`.
    """
    weights = (precoders.mT @ bases.flatten(0, 1).mH).unflatten(3, bases.shape[:2])
    best = power(weights).sum((1, 2)).topk(count)
    samples = torch.arange(len(weights), device=weights.device)
    rotation = best.values.sum(2).argmax(1)
    beams = best.indices[samples, rotation].sort().values
    chosen = weights[samples, :, :, rotation].take_along_dim(beams[:, None, None], 3)
    return rotation, beams, chosen.mT.flatten(1, 2)


def choose_layer(weights: Tensor, form: Format) -> Layer:
    """Align the subbands to the strongest beam and quantise; then align them to the result."""
    strongest = power(weights).sum(2).argmax(1)[:, None, None]
    overlap = weights.take_along_dim(strongest, 1).conj()
    layers, qualities = [], []
    for _ in range(ROUNDS):
        layers.append(_quantize(torch.fft.fft(weights * (overlap + TINY).sgn()), form))
        overlap = (weights.conj() * unit(form.combination_weights(layers[-1]), 1)).sum(
            1, keepdim=True
        )
        qualities.append(power(overlap).sum((1, 2)))
    best = torch.stack(qualities).argmax(0), torch.arange(len(weights), device=weights.device)
    return Layer(*(torch.stack([getattr(x, f.name) for x in layers])[best] for f in fields(Layer)))


def _quantize(spectrum: Tensor, form: Format) -> Layer:
    """`spectrum` is `[sample, 2L, delay]`."""
    samples = torch.arange(len(spectrum), device=spectrum.device)
    peak = power(spectrum).flatten(1).argmax(1)
    strongest, shift = peak // form.subbands, peak % form.subbands
    # The standard's remapping: the strongest coefficient moves to delay 0, and becomes 1.
    shifted = (torch.arange(form.subbands, device=peak.device) + shift[:, None]) % form.subbands
    spectrum = spectrum.take_along_dim(shifted[:, None], 2)
    spectrum = spectrum / (spectrum[samples, strongest, 0] + 1e-12)[:, None, None]
    delays, window = _choose_delays(power(spectrum), form)
    values = spectrum.take_along_dim(delays[:, None], 2).mT.flatten(1)

    phases = (values.angle() * (8 / math.pi)).round()
    along = values.abs() * (values.angle() - phases * (math.pi / 8)).cos()
    # Try every reference amplitude, and keep the coefficients that remove most error.
    polarization = torch.arange(values.shape[1], device=peak.device) // form.beams % 2
    weaker = polarization != (strongest // form.beams)[:, None]
    k1 = torch.arange(1, 16, device=peak.device)
    references = torch.where(weaker, reference_amplitudes(k1)[:, None, None], 1)
    levels = amplitudes(torch.arange(8, device=peak.device))
    k2 = torch.bucketize(along / references, (levels[1:] + levels[:-1]) / 2)
    sent = levels[k2] * references
    removed = sent * (2 * along - sent)
    removed[:, samples, strongest] = 2
    kept = removed.topk(form.nonzero)
    best = kept.values.clamp_min(0).sum(2).argmax(0)
    bitmap = torch.zeros_like(weaker).scatter(
        1, kept.indices[best, samples], kept.values[best, samples] > 0
    )
    return Layer(delays, window, strongest, k1[best], bitmap, k2[best, samples], phases.long() % 16)


def _choose_delays(powers: Tensor, form: Format) -> tuple[Tensor, Tensor]:
    """Delay 0 and the best M - 1 others, inside the best window where there is one."""
    # Only the K0 largest coefficients can be sent, so the rest count for little.
    threshold = powers.flatten(1).topk(form.nonzero).values[:, -1, None, None]
    worth = (powers * torch.where(powers >= threshold, 1, UNSENT_WORTH)).sum(1)
    worth[:, 0] = torch.inf
    starts = -torch.arange(form.span if form.windowed else 1, device=powers.device)
    windows = (starts[:, None] + torch.arange(form.span, device=powers.device)) % form.subbands
    chosen = worth[:, windows].topk(form.delays)
    best = chosen.values[..., 1:].sum(2).argmax(1)
    places = chosen.indices[torch.arange(len(best), device=best.device), best]
    return windows[best].gather(1, places).sort().values, starts[best]
