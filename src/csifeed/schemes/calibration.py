"""Giving a covariance to a scheme that states none."""

import copy

import numpy as np
import torch

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.schemes.base import Scheme
from csifeed.schemes.measured_errors import SNRS_DB, MeasuredErrors
from csifeed.tensors import TINY, energy, trace

MOST_CHANNELS, MOST_LENGTHS = 1000, 12


@checked
def with_covariance(scheme: Scheme, validation: Channels) -> Scheme:
    """A copy whose beliefs have the errors that it makes on `validation`, at each length and SNR.

    A robust precoder can then back off. The copy reads the same reports, and a scheme that has a
    covariance or a precoder of its own is given back as it is. On links, every scheme has one.

    Example:
        >>> robust = cf.with_covariance(scheme, training)
        >>> robust.decode(robust.encode(robust.observe(test))).has_covariance
        True
    """
    h = scheme.on_scale(validation).gather(limit=MOST_CHANNELS).to(scheme.device)
    if scheme.precoder or scheme.decode(torch.zeros(1, scheme.rates[0])).has_covariance:
        return scheme
    places = np.linspace(0, len(scheme.rates) - 1, MOST_LENGTHS).round().astype(int)
    lengths = sorted({scheme.rates[place] for place in places})
    errors = MeasuredErrors(len(lengths), scheme.layout.array.antennas).to(scheme.device)
    errors.lengths.copy_(torch.tensor(lengths))
    for row, bits in enumerate(lengths):
        for column, snr in enumerate(SNRS_DB):
            snr_db = None if snr == SNRS_DB[-1] else snr
            observation = scheme.observe(h, snr_db, check_level=False)
            mean = scheme.decode(
                scheme.encode(observation, bits, snr_db, check_level=False), snr_db
            ).mean
            gain, truth = torch.ones(()), h
            if scheme.up_to != "nothing":  # what a report leaves out is no error
                axes = (1, 2) if scheme.up_to == "phase" else (1,)
                overlaps = (mean.conj() * h).sum(axes, keepdim=True)
                gain = overlaps.abs().sum() / energy(mean, (0, 1, 2)).clamp_min(TINY)
                truth = h * (overlaps + TINY).sgn().conj()
            missed = (truth - gain * mean).mT.flatten(0, 1)
            scatter = missed.T @ missed.conj()
            errors.gains[row, column] = gain
            errors.ratios[row, column] = trace(scatter) / energy(gain * mean, (0, 1, 2)).clamp_min(
                TINY
            )
            errors.shapes[row] += scatter / trace(scatter).clamp_min(TINY) / len(SNRS_DB)
    calibrated = copy.deepcopy(scheme)
    calibrated.measured_errors = errors
    calibrated.keep_fingerprint(scheme.fingerprint)
    return calibrated
