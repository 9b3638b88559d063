"""Learning a radio from channels that all went through it, with no calibration measurement.

Over many users, a channel is as strong on any antenna and subcarrier as on another, and consists
of a few delays and plane waves. What departs from that in the same way for all is the radio.
"""

import logging

import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.schemes.mixtures.taps.alignment import beam_phases, strongest_beams
from csifeed.schemes.mixtures.taps.delays import taps_of
from csifeed.schemes.mixtures.taps.radio import Radio
from csifeed.tensors import TINY, energy, phasor, power, unit
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

# The response is fitted against so many taps: more would absorb it, fewer leave the channel in it.
FITTED_TAPS = 6
REFINING_ROUNDS = 5
# A radio is taken on if it lowers what those taps leave of held-back channels by this factor.
CLEAR_GAIN = 0.95
# The ends of the band are less alike than neighbouring subcarriers by at least this factor.
EDGE_CONTRAST = 1.5
# An antenna is equalised by at most this factor, so that a dead one's noise is not coded.
MOST_EQUALISATION = 4.0
PHASE_STARTS, PHASE_ROUNDS, PHASE_OVERSAMPLING = 8, 6, 4


def delay_grid(tones: int, oversampling: int) -> int:
    return 1 if tones == 1 else 1 << max(1, round(oversampling * tones * 2**-0.5) - 1).bit_length()


def plain_radio(h: Tensor, active: Tensor) -> tuple[Radio, Tensor]:
    """A radio that only has null subcarriers, and its flat filter as a profile `[1, tone]`."""
    radio = Radio(h.shape[1], h.shape[2], h.shape[2]).to(h.device)
    radio.response *= active
    return radio, unit(active.to(h))[None]


def fit_radio(
    h: Tensor, held_back: Tensor, active: Tensor, run: TrainingRun
) -> tuple[Radio, Tensor]:
    """The radio of channels `[sample, antenna, subcarrier]`, and its common filter as a profile."""
    h, held_back = unit(h, (1, 2)), unit(held_back, (1, 2))
    plain = plain_radio(h, active)
    if int(active.sum()) < 4:
        return plain
    fits = [_refined(h, *_from_moments(h, places, active), 1) for places in _orders(h, active)]
    best = min(fits, key=lambda fit: _left(held_back, *fit))
    # A rough fit that gains nothing will not gain by refining either.
    if _left(held_back, *best) < _left(held_back, *plain) and not run.expired:
        best = _refined(h, *best, run.rounds(REFINING_ROUNDS))
    left = _left(held_back, *best), _left(held_back, *plain)
    log.debug("the radio leaves %.3g of %.3g", *left)
    return best if left[0] < CLEAR_GAIN * left[1] else plain


def _orders(h: Tensor, active: Tensor) -> list[Tensor]:
    """Likely places of the subcarriers on evenly spaced tones."""
    count, used = h.shape[2], active.nonzero()[:, 0]
    natural = torch.arange(count, device=h.device)
    x = h[..., used]
    powers = power(x).mean(0)
    alike = (x.roll(-1, 2) * x.conj()).mean(0).abs() / (powers * powers.roll(-1, 1) + TINY).sqrt()
    unlike = 1 - alike.mean(0)
    orders = [natural]
    if unlike.max() > EDGE_CONTRAST * unlike[-1]:  # FFT order: the band ends in mid-axis
        orders.append((natural - used[int(unlike.argmax()) + 1]) % count)
    ascending = used[orders[-1][used].argsort()]
    steps = _frequency_steps(h[..., ascending])
    if not steps.equal(orders[-1][ascending].diff()) and steps.sum() < 4 * count:
        orders.append(torch.zeros_like(natural).index_copy(0, ascending[1:], steps.cumsum(0)))
    return orders


def _frequency_steps(h: Tensor) -> Tensor:
    """Whole tones between neighbours, from how their phase follows each channel's mean delay."""
    turns = h[..., 1:] * h[..., :-1].conj()
    turns = (turns * turns.mean(0).sgn().conj()).sum(1)
    weighted = turns.abs() * (delays := turns.sum(1, keepdim=True).angle())
    slopes = (weighted * turns.angle()).sum(0) / (weighted * delays).sum(0).clamp_min(TINY)
    halves = (2 * slopes / slopes.median().clamp_min(TINY)).round().clamp(1, 4 * h.shape[2]).long()
    return halves if (halves == 1).any() else (halves + 1) // 2


def _from_moments(h: Tensor, places: Tensor, active: Tensor) -> tuple[Radio, Tensor]:
    """Each entry's mean power, and the mean turn from one subcarrier to the next."""
    used = active.nonzero()[:, 0]
    ascending = used[places[used].argsort()]
    x = h[..., ascending]
    turns = (x[..., 1:] * x[..., :-1].conj()).mean(0).angle()
    response = torch.zeros_like(h[0])
    phases = torch.nn.functional.pad(turns.cumsum(1), (1, 0))
    # Referred to the band's centre, where an antenna's delay turns nothing.
    response[:, ascending] = power(x).mean(0).sqrt() * phasor(phases - phases.mean(1, keepdim=True))
    return _as_radio(response, places, active)


def _as_radio(response: Tensor, places: Tensor, active: Tensor) -> tuple[Radio, Tensor]:
    """Each antenna's gain stays in the channel, and the common filter goes into the profile."""
    sizes = unit(response).abs()
    common = sizes.square().mean(0).sqrt()
    own = (sizes / common.clamp_min(TINY)).clamp(1 / MOST_EQUALISATION, MOST_EQUALISATION)
    radio = Radio(len(response), len(places), int(places[active].max()) + 1).to(response.device)
    radio.response, radio.places = phasor(response.angle()) * own * active, places * active
    profile = common.new_zeros(radio.tones).index_add_(0, radio.places, common * active)
    return radio, unit(profile.to(response))[None]


def _few_taps(h: Tensor, radio: Radio, profile: Tensor) -> Tensor:
    count = min(FITTED_TAPS, int(radio.active.sum()) // 4)
    _, basis, taps = taps_of(radio.removed(h), profile, delay_grid(radio.tones, 8), count)
    return radio.applied(taps.mT @ basis)


def _left(h: Tensor, radio: Radio, profile: Tensor) -> float:
    """The geometric mean, since a report's bits follow the logarithm of its error."""
    return (energy(h - _few_taps(h, radio, profile), (1, 2)) + 1e-6).log().mean().exp().item()


def _refined(h: Tensor, radio: Radio, profile: Tensor, rounds: int) -> tuple[Radio, Tensor]:
    """Least squares in turn for the taps and for the response."""
    for _ in range(rounds):
        fitted = _few_taps(h, radio, profile)
        # Channels that the taps explain well say most about the radio.
        weights = 1 / (energy(h - fitted, (1, 2), keepdim=True) + 1e-4)
        change = (weights * h * fitted.conj()).sum(0) / (weights * power(fitted)).sum(0).clamp_min(
            TINY
        )
        response = radio.response * profile[:, radio.places] * change
        radio, profile = _as_radio(response, radio.places, radio.active)
    return radio, profile


def antenna_phases(taps: Tensor, held_back: Tensor, array: Array) -> Tensor:
    """The fixed phases that make the strongest taps `[sample, antenna]` most like plane waves."""
    taps, held_back, none = unit(taps), unit(held_back), torch.ones_like(taps[0])

    def turned(x: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
        """With each one's strongest beam straight ahead, and that beam's gains."""
        beams = strongest_beams(x * phases.conj(), array, PHASE_OVERSAMPLING)
        x = (x * beam_phases(beams, array, PHASE_OVERSAMPLING).conj()).unflatten(
            1, (array.polarizations, -1)
        )
        return x, (x * phases.conj().view_as(x[0])).sum(2, keepdim=True)

    def share(phases: Tensor) -> float:
        return energy(turned(held_back, phases)[1], (1, 2)).mean().item()

    found = []
    # Any one plane wave shows the phases, up to a beam, which does no harm.
    flattest = taps.abs().sum(1).topk(min(PHASE_STARTS, len(taps))).indices
    for phases in phasor(taps[flattest].angle()):
        for _ in range(PHASE_ROUNDS):
            x, gains = turned(taps, phases)
            phases = phasor((x * gains.conj()).sum(0).flatten().angle())
        found.append(phases)
    best = max(found, key=share)
    return best if CLEAR_GAIN * share(best) > share(none) else none
