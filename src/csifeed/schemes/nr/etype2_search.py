"""The terminal's search for an enhanced Type II report, which the standard leaves open."""

import math
from dataclasses import fields

import torch
from torch import Tensor

from csifeed.schemes.nr.etype2_format import Format, Layers, amplitudes, reference_amplitudes
from csifeed.tensors import TINY, energy, power, unit

ROUNDS = 4
UNSENT_WORTH = 0.1  # only breaks ties between delays


def choose_beams(precoders: Tensor, bases: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The orthogonal basis and the beams of it that hold most power, and their weights.

    `bases` is `[rotation, beam, port]`, and the weights are `[sample and layer, 2L, subband]`.
    """
    weights = (precoders.flatten(1, 2).mT @ bases.flatten(0, 1).mH).unflatten(3, bases.shape[:2])
    best = power(weights).sum((1, 2)).topk(count)
    samples = torch.arange(len(weights), device=weights.device)
    rotation = best.values.sum(2).argmax(1)
    beams = best.indices[samples, rotation].sort().values
    chosen = weights[samples, :, :, rotation].take_along_dim(beams[:, None, None], 3)
    return rotation, beams, chosen.mT.reshape(-1, 2 * count, precoders.shape[-1])


def choose_layers(weights: Tensor, form: Format) -> Layers:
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
    # The layers of one report share its coefficients, so they come from one round.
    rounds = torch.stack(qualities).unflatten(1, (-1, form.rank)).sum(2).argmax(0)
    best = rounds.repeat_interleave(form.rank), torch.arange(len(weights), device=weights.device)
    return Layers(
        *(torch.stack([getattr(x, f.name) for x in layers])[best] for f in fields(Layers))
    )


def _quantize(spectrum: Tensor, form: Format) -> Layers:
    """`spectrum` is `[sample and layer, 2L, delay]`."""
    samples = torch.arange(len(spectrum), device=spectrum.device)
    peak = power(spectrum).flatten(1).argmax(1)
    strongest, shift = peak // form.subbands, peak % form.subbands
    # The standard's remapping: the strongest coefficient moves to delay 0, and becomes 1.
    shifted = (torch.arange(form.subbands, device=peak.device) + shift[:, None]) % form.subbands
    spectrum = spectrum.take_along_dim(shifted[:, None], 2)
    spectrum = spectrum / (spectrum[samples, strongest, 0] + 1e-12)[:, None, None]
    totals = energy(spectrum, (1, 2)).clamp_min(1)
    delays, window = _choose_delays(power(spectrum) / totals[:, None, None], form)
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
    removed = removed / totals[:, None]
    removed[:, samples, strongest] = 2
    kept = removed.topk(form.nonzero)
    best = kept.values.clamp_min(0).sum(2).argmax(0)
    chosen = _most_useful(kept.values[best, samples], form)
    if form.rank > 2:  # not all of a layer's K0 are sent, and only those decide its reference
        best = (kept.values.clamp_min(0) * chosen).sum(2).argmax(0)
        chosen = _most_useful(kept.values[best, samples], form)
    bitmap = torch.zeros_like(weaker).scatter(1, kept.indices[best, samples], chosen)
    return Layers(
        delays, window, strongest, k1[best], bitmap, k2[best, samples], phases.long() % 16
    )


def _most_useful(removed: Tensor, form: Format) -> Tensor:
    """Which of each layer's coefficients `[sample and layer, K0]` a report has room for."""
    reports = removed.view(-1, form.rank * form.nonzero)
    best = reports.topk(form.total)
    chosen = torch.zeros_like(reports, dtype=torch.bool).scatter(1, best.indices, best.values > 0)
    return chosen.view_as(removed)


def _choose_delays(powers: Tensor, form: Format) -> tuple[Tensor, Tensor]:
    """Delay 0 and the best M - 1 others, inside the best window where there is one."""
    # Only the K0 largest coefficients can be sent, so the rest count for little.
    threshold = powers.flatten(1).topk(form.nonzero).values[:, -1, None, None]
    worth = (powers * torch.where(powers >= threshold, 1, UNSENT_WORTH)).sum(1)
    worth[:, 0] = torch.inf
    starts = -torch.arange(form.span if form.windowed else 1, device=powers.device)
    windows = (starts[:, None] + torch.arange(form.span, device=powers.device)) % form.subbands
    chosen = worth[:, windows].topk(form.delays)
    by_window = chosen.values[..., 1:].sum(2).unflatten(0, (-1, form.rank)).sum(1)
    best = by_window.argmax(1).repeat_interleave(form.rank)
    places = chosen.indices[torch.arange(len(best), device=best.device), best]
    return windows[best].gather(1, places).sort().values, starts[best]
