"""Loading channels from our own files and other people's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.axes import SAMPLE_AXES, axis_names
from csifeed.channels.dataset import Channels
from csifeed.channels.file import is_channel_file
from csifeed.channels.file_form import FileForm
from csifeed.channels.layout import Layout, LinkLayout
from csifeed.channels.levels import SIMULATED_GAINS_DB
from csifeed.channels.readers.containers import Variable, files_in, variables_of
from csifeed.channels.readers.description import LAYOUTS, Description
from csifeed.channels.readers.grouping import axis_numbers, row_labels, user_numbers
from csifeed.channels.readers.interpretation import chosen_values, form_of, named
from csifeed.channels.simulation.presets import scenario
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.storage.memory import check_fits

# More antennas than this, and than channels, are likelier to be a swap of two axes.
USUAL_ANTENNAS = 128


@runtime_checkable
class HasLayout(Protocol):
    """A set or a scheme. `conventions` are the options by which its file differed from ours."""

    @property
    def layout(self) -> Layout: ...

    @property
    def conventions(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Part:
    """What one file gives."""

    h: Tensor
    form: FileForm
    labels: np.ndarray


@checked
def load_channels(
    path: PathLike, *, like: str | HasLayout | None = None, **options: Any
) -> Channels:
    """Read our HDF5 file, a .mat, .npy, .npz or HDF5 file, or a folder of such files.

    Args:
        like: A preset's name, a set or a scheme that gives the array, grid, kind and scaling.
        options: What a foreign file holds: `variable`, `axes`, `array`, `layout`, `antenna_order`,
            `first_row`, `conjugate`, `subcarriers`, `negative_taps`, `nulls`, `subband`, `group`,
            `kind`, `normalize`, `gain_db`, `carrier_hz` and `spacing_hz`. docs/data.md explains
            each.

    Example:
        >>> np.save("site.npy", np.ones((32, 100), complex))
        >>> cf.load_channels("site.npy", axes="antenna,sample", array="4x8").h.shape
        torch.Size([100, 32, 1])
    """
    path = Path(path)
    options = {key: value for key, value in options.items() if value is not None}
    given = Description.parse(options, str(path))
    model = None if like is None else (scenario(like) if isinstance(like, str) else like).layout
    if isinstance(model, LinkLayout):
        raise CsifeedError(f"`like` is for {model}; read such a file with load_links")
    if path.is_file() and is_channel_file(path):
        if described := sorted(options.keys() - {"gain_db"}):
            raise CsifeedError(f"{path} describes itself; leave out {', '.join(described)}")
        channels = Channels.open(path).amplified(given.gain_db)
        return channels if model is None else channels.scaled_like(model)

    said = LAYOUTS.get(given.layout or "", {}) | options
    inherited = {} if model is None else model.model_dump(exclude={"scale", "origin", "nulls"})
    settings = Description.parse(LAYOUTS.get(given.layout or "", {}) | inherited | options, "")
    whole = read_all(path, settings)
    if isinstance(like, HasLayout):
        check_conventions(path, like.conventions, said, whole.form)
    scale = None
    if model and model.normalize == "dataset" and not given.normalize:
        scale = model.scale * 10 ** (given.gain_db / 20)
    channels = _as_set(path, whole, settings, scale).amplified(given.gain_db)
    if model and scale and model.origin == "simulated":
        # Simulated data has the factor 1, which says nothing about raw data with path loss.
        channels.check_level(
            SIMULATED_GAINS_DB, "Pass normalize='dataset' to scale it by its power"
        )
    return channels


def _as_set(path: Path, whole: Part, settings: Description, scale: float | None) -> Channels:
    form, alone = whole.form, len(np.unique(whole.labels)) == len(whole.labels)
    try:
        channels = Channels(
            whole.h,
            array=form.array,
            kind=settings.kind or ("eigenvector" if settings.subband else "channel"),
            scale=scale,
            groups=None if alone else whole.labels,
            **settings.model_dump(include={"normalize", "carrier_hz", "spacing_hz", "nulls"}),
        )
    except CsifeedError as error:
        raise CsifeedError(f"{path}: {error}") from error
    channels.form, channels.name = form, str(path)
    if not form.array.regular and form.array.antennas > max(USUAL_ANTENNAS, form.rows):
        channels.warn(
            f"{path.name} was read as {form.rows:,} channels on {form.array.antennas:,} antennas; "
            "if two axes are swapped, correct `axes`"
        )
    if form.negative_taps and settings.negative_taps is None:
        channels.warn(
            f"the last {form.negative_taps} taps of {path.name} were read as negative delays, "
            "since the delay profile rises at its end; `negative_taps` sets their number"
        )
    return channels


def check_conventions(
    path: Path, earlier: Mapping[str, Any], said: Mapping[str, Any], form: FileForm
) -> None:
    """Only its user knows if a file is stored as the training file was, or as ours are."""
    settled = said.keys() | ({"antenna_order"} if "row" in form.axes else set())
    for key in earlier.keys() - settled:
        raise CsifeedError(
            f"{path}: the training channels were read with {key}={earlier[key]!r}; give that for "
            f"this file too, or {key}={Description.model_fields[key].default!r}"
        )


def read_all(
    path: Path, settings: Description, regroup: Callable[[Part], Part] = lambda part: part
) -> Part:
    """A file or a folder. `regroup` rearranges the rows of each file."""
    files = files_in(path) if path.is_dir() else [path]
    parts: list[Part] = []
    for file in files:
        if file != path and file.suffix.lower() not in (".npy", ".npz") and is_channel_file(file):
            raise CsifeedError(f"{file} is a csifeed data set; move it out of the folder {path}")
        with variables_of(file) as variables:
            try:
                matlab = file.suffix.lower() == ".mat"
                parts.append(regroup(_read(variables, settings, matlab, single=file == path)))
            except CsifeedError as error:
                listing = "; ".join(map(str, variables.values())) or "no numeric variable"
                raise CsifeedError(f"{file}: {error}. It holds: {listing}") from error
        first, last = parts[0].h, parts[-1].h
        if last.shape[1:] != first.shape[1:]:
            raise CsifeedError(
                f"{file} has rows of the shape {tuple(last.shape[1:])}, but {files[0].name} "
                f"has {tuple(first.shape[1:])}"
            )
        if len(parts) == 1:
            check_fits(2 * first.nbytes * len(files), f"reading {path}")
            if parts[0].form.subcarriers > 1 and "delay" in parts[0].form.axes:
                # All files share one delay axis.
                settings = settings.replace(negative_taps=parts[0].form.negative_taps)
    if not path.is_dir():
        return parts[0]
    h, labels = torch.cat([part.h for part in parts]), [part.labels for part in parts]
    if settings.group in (None, "none"):
        labels = [own + number * len(h) for number, own in enumerate(labels)]
    return Part(h, parts[0].form.of_rows(len(h)), np.concat(labels))


def _read(
    variables: dict[str, Variable], settings: Description, matlab: bool, single: bool
) -> Part:
    values, cell_axes = chosen_values(variables, settings.variable)
    form = form_of(values, settings, matlab=matlab, cell_axes=cell_axes, single=single)
    name, _, along = (settings.group or "").partition(":")
    if not name:
        labels = user_numbers(form, one_of_many=not single)
    elif name == "none":
        labels = np.arange(form.rows)
    elif name not in variables and name in set(form.axes) & set(SAMPLE_AXES):
        labels = axis_numbers(form, name)
    else:
        axes = axis_names(along) if along else ()
        labels = row_labels(named(variables, name).read(), name, axes, form, matlab)
    return Part(form.channels(values), form, labels)
