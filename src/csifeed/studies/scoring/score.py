"""One scheme under one condition: its metrics on each block of test channels."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from csifeed.belief import Belief
from csifeed.channels.dataset import Channels
from csifeed.errors import CsifeedError, Record
from csifeed.estimation.pilots import noise_variance
from csifeed.handover.report_file import ReportFile
from csifeed.metrics import error_ratios, mean_cosines, sum_rate
from csifeed.precoding.registry import Precoder, precoder_for
from csifeed.schemes.base import Scheme
from csifeed.studies.scoring.reconstruction import Reconstruction
from csifeed.studies.scoring.sampling import MOST_GROUPS, deal_blocks, draw_groups
from csifeed.tensors import rows_per_batch

MOST_SUBBANDS = 128


class Condition(Record):
    """All that decides a score, apart from the model and the test channels."""

    bits: PositiveInt | None = None
    snr_db: float | None = Field(None, ge=-150, le=150)
    users: PositiveInt | None = None
    precoder: str | Callable | None = None  # by default robust if the belief has a covariance
    seed: int = 0
    groups: int = Field(500, ge=1, le=MOST_GROUPS)
    subband: PositiveInt | None = None
    perfect_observation: bool = False

    @model_validator(mode="after")
    def _complete(self) -> "Condition":
        if self.users is not None and self.snr_db is None:
            raise ValueError("a sum-rate needs snr_db as well as users")
        if self.precoder is not None:
            precoder_for(self.precoder)
        return self


class Score(Record):
    precoder: str | None
    block_sizes: dict[str, list[int]]
    block_means: dict[str, list[float]]


def score(
    source: Scheme | Reconstruction | None,
    test: Channels,
    condition: Condition,
    device: torch.device,
) -> Score:
    """Score a scheme, estimates made elsewhere or, for None, perfect CSI."""
    user_blocks = deal_blocks(len(test), condition.users or 1, test.groups)
    # With few labels, blocks that hold enough users would be too few for the other metrics.
    blocks = user_blocks if test.groups is None else deal_blocks(len(test), 1, test.groups)
    believe, per_channel = _run_feedback(source, test, condition)
    means = {
        name: [values[rows].double().mean().item() for rows in blocks]
        for name, values in per_channel.items()
    }
    sizes = {name: [len(rows) for rows in blocks] for name in means}
    precoder = None
    if condition.users is not None:
        robust = believe(torch.arange(1)).has_covariance
        precoder = precoder_for(condition.precoder or ("statistical_wmmse" if robust else "wmmse"))
        groups = draw_groups(
            user_blocks, condition.users, condition.groups, condition.seed, test.groups
        )
        antennas, subcarriers = test.layout.shape
        size = rows_per_batch(condition.users * antennas * max(antennas, subcarriers), 2**22)
        members = torch.cat(groups)
        rates = torch.empty(len(members), dtype=torch.float64)
        for rows, found in zip(members.split(size), rates.split(size), strict=True):
            belief = believe(rows.flatten())
            found.copy_(_group_sum_rates(belief, test, rows, precoder, condition, device))
        parts = rates.split([len(part) for part in groups])
        means = {"sum_rate": [part.mean().item() for part in parts], **means}
        sizes["sum_rate"] = [len(rows) for rows in user_blocks]
    if not all(torch.tensor(values).isfinite().all() for values in means.values()):
        raise CsifeedError("the estimates hold NaN or infinite values")
    return Score(precoder=precoder.name if precoder else None, block_sizes=sizes, block_means=means)


def _run_feedback(
    source: Scheme | Reconstruction | None, test: Channels, condition: Condition
) -> tuple[Callable[[Tensor], Belief], dict[str, Tensor]]:
    """The base station's belief as a function of test rows, and each channel's metrics."""
    if source is None:
        return lambda rows: Belief(test.read(rows)), {}
    eigenvectors = test.kind == "eigenvector"
    snr_db = None if condition.perfect_observation or eigenvectors else condition.snr_db
    if isinstance(source, Reconstruction):
        estimates = source.estimates(test)

        def believe(rows: Tensor) -> Belief:
            return Belief(estimates[rows], up_to="subband-scale" if eigenvectors else source.up_to)
    else:
        # Only the reports are kept, so memory does not grow with the size of a channel.
        file = ReportFile.of(source, source.reports(test, condition.bits, snr_db, condition.seed))

        def believe(rows: Tensor) -> Belief:
            return source.decode(file.reports(rows), snr_db)

    # Filled in place: small results kept between large batches would fragment the heap.
    metrics: dict[str, Tensor] = defaultdict(lambda: torch.empty(len(test)))
    for rows in torch.arange(len(test)).split(rows_per_batch(test.layout.entries)):
        h = test.read(rows)
        window = source.truncate(h) if isinstance(source, Scheme) else None
        for name, values in _channel_metrics(h, believe(rows), window, test.layout.active).items():
            metrics[name][rows] = values
    return believe, metrics


def _channel_metrics(
    h: Tensor, belief: Belief, window: Tensor | None, active: list[int]
) -> dict[str, Tensor]:
    """Names that end in `_db` hold ratios here, and become decibels after averaging."""
    mean, metrics = belief.mean.cpu(), {}
    if len(active) < h.shape[2]:
        h, mean, window = (
            h[..., active],
            mean[..., active],
            None if window is None else window[..., active],
        )
    if belief.up_to == "nothing":
        metrics["nmse_db"] = error_ratios(h, mean)
        if window is not None:
            metrics["truncated_nmse_db"] = error_ratios(window.cpu(), mean)
            metrics["truncation_floor_db"] = error_ratios(h, window)
    return metrics | dict(zip(("sgcs", "cosine"), mean_cosines(h, mean), strict=True))


def _group_sum_rates(
    belief: Belief,
    test: Channels,
    rows: Tensor,
    precoder: Precoder,
    condition: Condition,
    device: torch.device,
) -> Tensor:
    """Each group's sum-rate over the band. A subband's precoder is made for its centre."""
    assert condition.snr_db is not None
    noise = noise_variance(condition.snr_db)
    h = test.read(rows.flatten()).to(device).unflatten(0, rows.shape).movedim(-1, 0)
    mean = belief.mean.to(device).unflatten(0, rows.shape).movedim(-1, 0)
    active = torch.tensor(test.layout.active)
    width = condition.subband or -(-len(active) // MOST_SUBBANDS)
    _, subband_of, sizes = (active // width).unique(return_inverse=True, return_counts=True)
    centres = [int(part[len(part) // 2]) for part in active.split(sizes.tolist())]

    def covariance(subcarrier: int) -> Tensor:
        return belief.covariance(subcarrier).to(device).unflatten(0, rows.shape)

    if precoder.robust:  # one subband at a time, since the covariances dwarf the means
        v = torch.cat(
            [precoder(mean[f], partial(covariance, f), noise, condition.seed) for f in centres]
        )
    else:
        v = precoder(mean[centres].flatten(0, 1), partial(covariance, 0), noise, condition.seed)
    v = v.unflatten(0, (len(centres), -1))
    return sum_rate(h[active], v[subband_of], noise).mean(0).cpu()
