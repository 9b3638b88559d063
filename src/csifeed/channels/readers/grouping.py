"""Which rows of a file belong together, so that no split parts them."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from csifeed.channels.axes import SAMPLE_AXES
from csifeed.channels.file_form import FileForm
from csifeed.errors import CsifeedError

# Each index on these is another user. The other sample axes show the same user again.
USER_AXES = ("sample", "user")


def user_numbers(form: FileForm, one_of_many: bool) -> np.ndarray:
    """Each row's user. In a folder of many files, each file has users of its own."""
    names, sizes = _sample_axes(form)
    axes = [axis for axis, name in enumerate(names) if name in USER_AXES and sizes[axis] > 1]
    if not axes and not one_of_many:  # a single user can only be split over time
        axes = [axis for axis, name in enumerate(names) if name != "transmitter"]
    return _on_rows(np.arange(math.prod(sizes[axis] for axis in axes)), axes, form)


def axis_numbers(form: FileForm, name: str) -> np.ndarray:
    """Each row's index on the sample axis of this name."""
    names, sizes = _sample_axes(form)
    return _on_rows(np.arange(sizes[names.index(name)]), [names.index(name)], form)


def row_labels(
    labels: np.ndarray, variable: str, along: Sequence[str], form: FileForm, matlab: bool
) -> np.ndarray:
    """One label for each row, from labels on the axes `along`, or on those that they fit."""
    if (labels != labels).any():
        raise CsifeedError(f"the group variable {variable} holds NaN")
    names, sizes = _sample_axes(form)
    shape = tuple(size for size in labels.shape if size > 1)
    usable = [a for a, name in enumerate(names) if sizes[a] > 1 and (name in along or not along)]
    fitting = [
        axes for axes in combinations(usable, len(shape)) if tuple(sizes[a] for a in axes) == shape
    ]
    # A flat list for all rows has an order only in NumPy, which folds its axes as we do.
    if not fitting and not matlab and shape == (math.prod(sizes),):
        fitting = [tuple(range(len(names)))]
    if len(fitting) == 1:
        return _on_rows(labels, fitting[0], form)
    if fitting:
        choices = (f"group='{variable}:{','.join(names[a] for a in axes)}'" for axes in fitting)
        raise CsifeedError(
            f"the labels in {variable} fit several axes; choose with {' or '.join(choices)}"
        )
    described = ", ".join(f"{name} {size}" for name, size in zip(names, sizes, strict=True))
    raise CsifeedError(
        f"the group variable {variable} has the shape {labels.shape}, which fits none of the "
        f"sample axes ({described})"
    )


def _sample_axes(form: FileForm) -> tuple[list[str], list[int]]:
    axes = [axis for axis, name in enumerate(form.axes) if name in SAMPLE_AXES]
    return [form.axes[axis] for axis in axes], [form.shape[axis] for axis in axes]


def _on_rows(labels: np.ndarray, axes: Sequence[int], form: FileForm) -> np.ndarray:
    _, sizes = _sample_axes(form)
    own = labels.reshape([size if axis in axes else 1 for axis, size in enumerate(sizes)])
    return np.broadcast_to(own, sizes).ravel().repeat(form.rows // math.prod(sizes))
