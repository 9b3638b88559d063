"""Running a scheme on test channels."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from csifeed.belief import Belief
from csifeed.channels.dataset import Channels
from csifeed.estimation.pilots import noise_variance
from csifeed.handover.report_file import ReportFile
from csifeed.metrics import error_ratios, mean_cosines, sum_rate
from csifeed.precoding.registry import Precoder
from csifeed.schemes.base import Scheme
from csifeed.studies.scoring.condition import Condition, Trial, precoded_subbands
from csifeed.studies.scoring.reconstruction import Reconstruction
from csifeed.tensors import rows_per_batch


def channel_trial(
    source: Scheme | Reconstruction | None,
    test: Channels,
    condition: Condition,
    device: torch.device,
) -> Trial:
    believe, metrics = _run_feedback(source, test, condition)

    def sum_rates(rows: Tensor, precoder: Precoder) -> Tensor:
        return _group_sum_rates(believe(rows.flatten()), test, rows, precoder, condition, device)

    antennas, subcarriers = test.layout.shape
    robust = believe(torch.arange(1)).has_covariance
    return Trial(metrics, robust, sum_rates, antennas * max(antennas, subcarriers))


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
        errors = source.errors(estimates)

        def believe(rows: Tensor) -> Belief:
            return Belief(
                estimates[rows],
                None if errors is None else lambda subcarrier: errors[rows, subcarrier],
                "subband-scale" if eigenvectors else source.up_to,
            )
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
    centres, subband_of = precoded_subbands(active, condition.subband)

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
