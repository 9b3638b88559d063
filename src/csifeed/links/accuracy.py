"""What held-back links showed of the errors that a report does not tell.

Those are the terminal's noise, the time since its observation and, where the scheme states none,
the coding error. Each leaves a share of a row's power in the estimate, and the rest is error.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from csifeed.channels.links import Links
from csifeed.estimation.pilots import add_noise, noise_variance
from csifeed.links.coder import Decoded, RowCoder
from csifeed.links.prediction import HISTORY
from csifeed.links.rows import estimated, rows_of
from csifeed.links.settings import LinkSettings
from csifeed.metrics import squared_cosines
from csifeed.schemes.base import Covariance
from csifeed.schemes.measured_errors import SNRS_DB
from csifeed.tensors import TINY, energy, identity_like, seeded, trace, unit

LENGTHS, AGES, LINKS = 8, 4, 100
# The share that a slot leaves: at most, and where the training links have too few slots to tell.
SLOWEST_AGEING, ASSUMED_AGEING = 0.999, 0.9


class Accuracy(nn.Module):
    lengths: Tensor  # [length]: the report lengths that were tried
    coded: Tensor  # [length, row]: the share that coding leaves
    kept: Tensor  # [SNR, age, row]: the share that noise and so many lost reports leave
    powers: Tensor  # [SNR, row]: of the terminal's estimates

    def __init__(self, rows: int, layers: bool) -> None:
        super().__init__()
        self.layers = layers
        self.register_buffer("lengths", torch.ones(LENGTHS, dtype=torch.long))
        self.register_buffer("coded", torch.ones(LENGTHS, rows))
        self.register_buffer("kept", torch.ones(len(SNRS_DB), AGES, rows))
        self.register_buffer("powers", torch.ones(len(SNRS_DB), rows))

    def fit(self, coder: RowCoder, links: Links, settings: LinkSettings) -> None:
        layout, horizon = links.layout, settings.horizon
        # As late as leaves the predictor its history, and some later slots to compare with.
        slot = min(HISTORY - 1, max(0, layout.slots - horizon - 3)) if settings.predicts else 0
        part = links[:: -(-len(links) // LINKS)]
        h = torch.cat([x[:, : slot + horizon + AGES] for x in part.batches()]).to(self.kept.device)
        truth = rows_of(h[:, slot + horizon :], layout, settings)
        for index, snr_db in enumerate(SNRS_DB):
            noise, history = noise_variance(snr_db) * (snr_db < SNRS_DB[-1]), None
            for y in add_noise(h[:, : slot + 1], noise, seeded(index)).unbind(1):
                estimate, history = estimated(y, history, noise, layout, settings)
            rows = rows_of(estimate, layout, settings)
            shares = [self._share(later, rows) for later in truth.unbind(1)]
            while len(shares) < AGES:
                ratio = shares[-1] / shares[-2].clamp_min(TINY) if shares[1:] else ASSUMED_AGEING
                shares.append(shares[-1] * ratio)
            for age in range(1, AGES):
                shares[age] = shares[age].minimum(SLOWEST_AGEING * shares[age - 1])
            self.kept[index] = torch.stack(shares)
            if not self.layers:
                self.powers[index] = energy(rows, (0, 2, 3)) / energy(
                    truth[:, 0], (0, 2, 3)
                ).clamp_min(TINY)
        self._fit_coding(coder, truth[:, 0])

    def _fit_coding(self, coder: RowCoder, rows: Tensor) -> None:
        rates = torch.tensor(coder.rates)
        wanted = np.geomspace(coder.rates[0], coder.rates[-1], LENGTHS).round()
        places = torch.searchsorted(rates, torch.from_numpy(wanted).long())
        places = torch.arange(LENGTHS) if len(rates) <= LENGTHS else places
        self.lengths.copy_(rates[places.clamp_max(len(rates) - 1)])
        memory = coder.cold_memory(len(rows))
        for bits in self.lengths.unique().tolist():
            report = coder.encode(rows, bits, memory)
            decoded = coder.decode(nn.functional.pad(report, (0, bits - report.shape[1])), memory)
            if decoded.covariance is not None:
                return
            self.coded[self.lengths == bits] = self._share(
                rows, decoded.mean, coder.up_to != "nothing"
            )

    def _share(self, truth: Tensor, rows: Tensor, any_phase: bool = False) -> Tensor:
        """The part `[row]` of the truth's power that the best multiple of `rows` explains."""
        if self.layers or any_phase:
            squared = squared_cosines(truth.flatten(0, 1), rows.flatten(0, 1)).unflatten(
                0, (len(rows), -1)
            )
            return (squared.sum((0, 2)) / truth.any(2).sum((0, 2)).clamp_min(1)).clamp_max(1)
        products = unit(truth, (0, 2, 3)).conj() * unit(rows, (0, 2, 3))
        return products.sum((0, 2, 3)).real.clamp(0, 1).square()

    def widened(
        self, decoded: Decoded, bits: int, snr_db: float | Tensor | None, ages: Tensor
    ) -> tuple[Tensor, Covariance]:
        """The belief `ages` `[link]` lost reports after this one; -1 if there has been none."""
        mean, antennas = decoded.mean, decoded.mean.shape[2]
        snr_db = SNRS_DB[-1] if snr_db is None else snr_db
        snrs = torch.as_tensor(snr_db).expand(len(ages))
        by_age, links = _interpolated(snrs, SNRS_DB, self.kept), torch.arange(len(ages))
        ageing = by_age[:, -1] / by_age[:, -2].clamp_min(TINY)
        ageing = ageing ** (ages - AGES + 1).clamp_min(0)[:, None]
        kept = by_age[links, ages.clamp(0, AGES - 1)] * ageing * (ages >= 0)[:, None]
        factors = (kept / _interpolated(snrs, SNRS_DB, self.powers).clamp_min(TINY))[
            ..., None, None
        ]
        length = torch.tensor([bits]).log()
        coded = _interpolated(length, self.lengths.log().tolist(), self.coded)[..., None, None]
        if decoded.covariance is None and self.layers:
            mean = unit(mean, 2) * (antennas * coded).sqrt()
        mean = mean * factors.sqrt()

        def covariance(subcarrier: int) -> Tensor:
            white = identity_like(mean.mT)
            own = (
                (1 - coded) * white
                if decoded.covariance is None
                else decoded.covariance(subcarrier)
            )
            own = own * factors
            # What noise and time change lies mostly where the link has its power.
            shape = sum(map(_with_trace_one, (own, (mean @ mean.mH).sum(1, keepdim=True))))
            return own + (1 - kept)[..., None, None] * antennas * _with_trace_one(
                shape + 1e-6 * white
            )

        return mean, covariance


def _with_trace_one(matrices: Tensor) -> Tensor:
    return matrices / trace(matrices).clamp_min(TINY)[..., None, None]


def _interpolated(x: Tensor, points: Sequence[float], values: Tensor) -> Tensor:
    """`values` `[point, ...]` at each of `x`."""
    places = torch.from_numpy(np.interp(x.cpu().numpy(), points, range(len(points)))).to(values)
    shares = places.frac().view(-1, *[1] * (values.ndim - 1))
    return torch.lerp(values[places.long()], values[places.ceil().long()], shares)
