"""Decoding a report file into an array in the terms of the user's own file."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.file_form import FileForm, with_zero_rows
from csifeed.channels.identity import same_sketch, sketch
from csifeed.channels.links import Links
from csifeed.channels.sets import ChannelSet
from csifeed.errors import CsifeedError
from csifeed.handover.report_file import ReportFile
from csifeed.links.feedback import Feedback
from csifeed.metrics import sgcs
from csifeed.models.factory import Trained
from csifeed.schemes.base import Scheme
from csifeed.storage.arrays import write_array
from csifeed.tensors import rows_per_batch

COMPARED_ROWS = 200


def write_decoded(
    scheme: Scheme, file: ReportFile, origin: Channels | None, out: Path, force: bool
) -> tuple[tuple[int, ...], bool]:
    """Write the beliefs' means. Returns their shape, and whether they have their raw scale.

    `origin` holds the channels that were encoded, which alone know factors of their own.
    """
    layout, source = scheme.layout, file.source
    if origin is not None:
        _check_origin(scheme, file, origin)
        form, left_out, scale = origin.form, origin.left_out, None
    elif source is not None:
        form, left_out, scale = source.form, file.left_out, source.scale
    else:
        form = FileForm.ours(len(file), layout.array, layout.subcarriers)
        left_out, scale = file.left_out, layout.scale if layout.normalize == "dataset" else None

    def means() -> Iterator[Tensor]:
        size = rows_per_batch(layout.entries)
        for rows in (slice(start, start + size) for start in range(0, len(file), size)):
            mean = scheme.decode(file.reports(rows), file.snr_db).mean.cpu()
            yield mean / (scale or 1) if origin is None else origin[rows].unscale(mean)

    shape, batches = form.stored_batches(means(), left_out)
    write_array(out, shape, batches, force)
    return shape, origin is not None or scale is not None


def write_decoded_links(
    feedback: Feedback, file: ReportFile, origin: Links | None, out: Path, force: bool
) -> tuple[tuple[int, ...], bool]:
    """As `write_decoded`, on the belief's axes and in the file's antenna order and conjugation."""
    if origin is not None:
        _check_origin(feedback, file, origin)
    layout, channel = feedback.link.row_layout(feedback.layout), feedback.link.target == "channel"
    conventions = file.source.form.conventions if file.source else {}
    links = len(file) + len(file.left_out)
    shape = (links, file.packed.shape[1], feedback.link.rows(feedback.layout), *layout.shape)

    def means() -> Iterator[Tensor]:
        for rows in torch.arange(len(file)).split(rows_per_batch(math.prod(shape[1:]), 2**23)):
            mean = feedback.decode(file.reports(rows), file.snr_db).mean.cpu()
            if origin is not None and channel:
                mean /= origin.factors[rows].float().view(-1, 1, 1, 1, 1)
            yield mean

    def stored(mean: Tensor) -> np.ndarray:
        form = FileForm.ours(mean.shape[:3].numel(), layout.array, layout.subcarriers)
        return form.replace(**conventions).stored(mean.flatten(0, 2)).reshape(mean.shape)

    write_array(out, shape, map(stored, with_zero_rows(means(), file.left_out, links)), force)
    return shape, origin is not None and channel


def _check_origin(scheme: Trained, file: ReportFile, origin: ChannelSet) -> None:
    if len(origin) != len(file):
        raise CsifeedError(f"{origin.name} has {len(origin)} channels for {len(file)} reports")
    if file.source is not None:
        same = same_sketch(file.source.sketch, sketch(origin))
    elif isinstance(scheme, Scheme) and isinstance(origin, Channels):
        same = _resembles(scheme, file, origin[:COMPARED_ROWS])
    else:
        raise CsifeedError("the report file does not name its links; make it with channels=")
    if not same:
        raise CsifeedError(
            f"{origin.name} does not hold the channels that were encoded, or is read with other "
            "options"
        )


def _resembles(scheme: Scheme, file: ReportFile, channels: Channels) -> bool:
    """For a file that does not name its set: do the reports fit it as new ones would?"""
    again = ReportFile.of(scheme, scheme.reports(channels, file.bits, file.snr_db))
    stored, new = (
        scheme.decode(reports.reports(slice(len(channels))), file.snr_db).mean
        for reports in (file, again)
    )
    h = channels.h
    found, expected, by_chance = sgcs(h, stored), sgcs(h, new), sgcs(h.roll(len(h) // 2, 0), new)
    # Closer than this to the expected SGCS, the difference may be the noise's.
    return found > min((expected + by_chance) / 2, expected - len(h) ** -0.5)
