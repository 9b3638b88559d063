"""Decoding a report file into an array in the terms of the user's own file."""

from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.file_form import FileForm
from csifeed.channels.identity import same_sketch, sketch
from csifeed.errors import CsifeedError
from csifeed.handover.report_file import ReportFile
from csifeed.metrics import sgcs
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


def _check_origin(scheme: Scheme, file: ReportFile, origin: Channels) -> None:
    if len(origin) != len(file):
        raise CsifeedError(f"{origin.name} has {len(origin)} channels for {len(file)} reports")
    if file.source is None:
        same = _resembles(scheme, file, origin[:COMPARED_ROWS])
    else:
        same = same_sketch(file.source.sketch, sketch(origin))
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
