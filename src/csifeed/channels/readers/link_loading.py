"""Loading links from our own files and other people's."""

import math
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from csifeed.arguments import checked
from csifeed.channels.axes import SAMPLE_AXES
from csifeed.channels.file import is_channel_file
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.channels.readers.description import LAYOUTS, Description
from csifeed.channels.readers.loading import HasLayout, Part, check_conventions, read_all
from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import Cell, link_scenario
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike

TIME_AXES = ("frame", "time")
INHERITED = {"array", "subcarriers", "subband", "carrier_hz", "spacing_hz"}


@checked
def load_links(
    path: PathLike,
    *,
    like: str | HasLayout | None = None,
    period_ms: float | None = None,
    **options: Any,
) -> Links:
    """As `load_channels`, but the axis `receiver` is kept, and `time` or `frame` gives the slots.

    Args:
        like: A preset's name, links or their feedback, which gives the array and the grid.
        period_ms: The time from one slot to the next.
        options: Those of `load_channels`. `subband` is the number of subcarriers that share their
            layers.

    Example:
        >>> np.save("drive.npy", np.ones((20, 5, 2, 8, 12), complex))
        >>> axes = "user,time,receiver,antenna,subcarrier"
        >>> cf.load_links("drive.npy", axes=axes, array="1x4x2", subband=4).layout.slots
        5
    """
    path = Path(path)
    options = {key: value for key, value in options.items() if value is not None}
    given, model = link_description(options, str(path)), _layout_of(like)
    if path.is_file() and is_channel_file(path):
        if described := sorted(options) + ["period_ms"] * (period_ms is not None):
            raise CsifeedError(f"{path} describes itself; leave out {', '.join(described)}")
        links = Links.open(path)
        return links if model is None else links.scaled_like(model)
    said = LAYOUTS.get(given.layout or "", {}) | options
    inherited = {} if model is None else model.model_dump(include=INHERITED)
    settings = Description.parse(said | inherited | options, "")
    whole = read_all(path, settings.replace(subband=None), _as_links)
    if isinstance(like, HasLayout):
        check_conventions(path, like.conventions, said, whole.form)
    try:
        links = Links(
            whole.h,
            array=whole.form.array,
            subband=settings.subband or 1,
            period_ms=period_ms,
            groups=None if len(np.unique(whole.labels)) == len(whole.labels) else whole.labels,
            **settings.model_dump(include={"carrier_hz", "spacing_hz", "nulls"}),
        )
    except CsifeedError as error:
        raise CsifeedError(f"{path}: {error}") from error
    links.form, links.name = links.form.replace(**whole.form.conventions), str(path)
    return links if model is None else links.scaled_like(model)


def link_description(options: dict[str, Any], what: str) -> Description:
    given = Description.parse(options, what)
    if given.kind == "eigenvector" or given.layout == "eigenvectors":
        raise CsifeedError(f"{what}: links hold channels, not eigenvectors")
    if given.normalize == "dataset" or given.gain_db:
        raise CsifeedError(
            f"{what}: each link is scaled on its own; leave out normalize and gain_db"
        )
    return given


def _layout_of(like: str | HasLayout | None) -> LinkLayout | None:
    if isinstance(like, str):
        cell = link_scenario(like)
        assert isinstance(cell, Cell)  # rt needs settings, and has none here
        return cell.link_layout(Motion())
    if like is not None and not isinstance(like.layout, LinkLayout):
        raise CsifeedError(f"links were asked for, but the model is for {like.layout}")
    return None if like is None else cast(LinkLayout, like.layout)


def _as_links(part: Part) -> Part:
    """A file's rows run over its sample axes in their order, and then over the receivers."""
    axes = [
        pair for pair in zip(part.form.axes, part.form.shape, strict=True) if pair[0] in SAMPLE_AXES
    ]
    order = sorted(range(len(axes)), key=lambda axis: axes[axis][0] in TIME_AXES)
    slots = math.prod(size for name, size in axes if name in TIME_AXES)
    rows = torch.arange(len(part.h)).view(*(size for _, size in axes), -1)
    rows = rows.permute(*order, -1).reshape(-1, slots, rows.shape[-1])
    in_order = bool((rows.flatten().diff() == 1).all())
    h = part.h.unflatten(0, rows.shape) if in_order else part.h[rows]
    return Part(h, part.form, part.labels[rows[:, 0, 0].numpy()])
