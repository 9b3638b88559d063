"""Loading channels from our own files and other people's."""

import logging
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from csifeed.array import Array
from csifeed.channels import cost2100
from csifeed.channels.axes import SAMPLE_AXES, arrange, array_of, joined, parse_axes, rows_fastest
from csifeed.channels.containers import Variable, files_in, variables_of
from csifeed.channels.dataset import Channels
from csifeed.channels.description import LAYOUTS, Description
from csifeed.channels.eigenvectors import dominant_eigenvectors
from csifeed.channels.file import is_channel_file
from csifeed.channels.layout import Layout
from csifeed.channels.presets import scenario
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike
from csifeed.storage.memory import check_fits
from csifeed.tensors import as_complex, power, rows_per_batch

log = logging.getLogger(__name__)


class HasLayout(Protocol):
    @property
    def layout(self) -> Layout: ...


def load_channels(
    path: PathLike, *, like: str | HasLayout | None = None, **options: Any
) -> Channels:
    """Read our HDF5 file, a .mat, .npy, .npz or HDF5 file, or a folder of such files.

    `like` takes the array, grid, kind and scaling from a preset, a set or a scheme. The options
    describe a foreign file: `variable`, `axes`, `array`, `layout`, `antenna_order`, `conjugate`,
    `subcarriers`, `subband`, `group`, `kind`, `normalize`, `carrier_hz` and `spacing_hz`.
    """
    path = Path(path)
    options = {key: value for key, value in options.items() if value is not None}
    given = Description.parse(options, str(path))
    model = None if like is None else (scenario(like) if isinstance(like, str) else like).layout
    if path.is_file() and is_channel_file(path):
        if options:
            raise CsifeedError(f"{path} describes itself; leave out {', '.join(options)}")
        channels = Channels.open(path)
        return channels if model is None else channels.scaled_like(model)

    inherited = {} if model is None else model.model_dump(exclude={"scale", "origin"})
    settings = Description.parse(LAYOUTS.get(given.layout or "", {}) | inherited | options, "")
    h, array, groups = _read_all(path, settings)
    channels = Channels(
        h,
        array=array,
        kind=settings.kind or ("eigenvector" if settings.subband else "channel"),
        normalize=settings.normalize,
        scale=model.scale
        if model and model.normalize == "dataset" and not given.normalize
        else None,
        carrier_hz=settings.carrier_hz,
        spacing_hz=settings.spacing_hz,
        groups=groups,
    )
    if model is not None and model.origin == "simulated" and channels.layout.scale == 1:
        _check_level(channels, path)
    return channels


def _check_level(channels: Channels, path: Path) -> None:
    """Simulated data has the factor 1, which says nothing about raw data with path loss."""
    level_db = 10 * power(channels.h[:10_000]).double().mean().log10().item()
    if abs(level_db) > 40:
        raise CsifeedError(
            f"{path} has mean power {level_db:.0f} dB, and `like` applies the factor 1; "
            "pass normalize='dataset' to scale it by its own power"
        )


def _read_all(path: Path, settings: Description) -> tuple[Tensor, Array | None, np.ndarray | None]:
    files = files_in(path) if path.is_dir() else [path]
    parts: list[tuple[Tensor, Array | None, np.ndarray | None]] = []
    for file in files:
        with variables_of(file) as variables:
            try:
                parts.append(_read(variables, settings, single=not path.is_dir()))
            except CsifeedError as error:
                listing = "; ".join(map(str, variables.values())) or "no numeric variable"
                raise CsifeedError(f"{file}: {error}. It holds: {listing}") from error
        first, last = parts[0][0], parts[-1][0]
        if last.shape[1:] != first.shape[1:]:
            raise CsifeedError(
                f"{file} has {tuple(last.shape[1:])} (antenna, subcarrier), but {files[0].name} "
                f"has {tuple(first.shape[1:])}"
            )
        if len(parts) == 1:
            check_fits(2 * first.nbytes * len(files), f"reading {path}")
    if len(parts) == 1:
        return parts[0]
    labels = [groups for _, _, groups in parts if groups is not None]
    return torch.cat([h for h, _, _ in parts]), parts[0][1], np.concat(labels) if labels else None


def _read(
    variables: dict[str, Variable], settings: Description, single: bool
) -> tuple[Tensor, Array | None, np.ndarray | None]:
    values = _values(variables, settings)
    if settings.layout == "cost2100":
        values = cost2100.antenna_delay(values)
    names = parse_axes(settings.axes or _usual_axes(values.shape, settings, single), values.shape)
    if np.iscomplexobj(values) == ("complex" in names):
        raise CsifeedError(
            "the values are complex already, so no axis can be 'complex'"
            if "complex" in names
            else "the values are real; name the real/imaginary axis 'complex' in axes=, or give "
            "two variables as variable='REAL,IMAGINARY'"
        )
    stated, h = array_of(names, values.shape), arrange(values, names)
    array = settings.array or stated
    if array and (array.antennas != h.shape[2] or (stated or array) != array):
        raise CsifeedError(
            f"array {array} does not match the data's {stated or h.shape[2]} antennas"
        )
    if settings.antenna_order == "columns" and array and not stated:
        h = rows_fastest(h, array)
    # MATLAB's arrays stay as they lie, until scaling copies them anyway.
    tensor = as_complex(h.T).permute(3, 2, 1, 0) if h.flags.f_contiguous else as_complex(h)
    frequency_response = _on_grid(tensor, "delay" in names, settings)
    groups = None
    if settings.group is not None:
        folded = [size for size, n in zip(values.shape, names, strict=True) if n in SAMPLE_AXES]
        groups = _groups(_named(variables, settings.group).read(), folded, len(frequency_response))
    return frequency_response, array, groups


def _named(variables: dict[str, Variable], name: str) -> Variable:
    if name not in variables:
        raise CsifeedError(f"there is no variable {name!r}")
    return variables[name]


def _values(variables: dict[str, Variable], settings: Description) -> np.ndarray:
    if settings.variable is not None:
        chosen = [_named(variables, name) for name in settings.variable]
    else:
        chosen = [v for v in variables.values() if v.is_complex or len(variables) == 1]
        if len(chosen) != 1:
            count = "several variables are" if chosen else "no variable is"
            raise CsifeedError(
                f"{count} complex; if one holds channels, name it with variable=, or two with "
                "variable='REAL,IMAGINARY'"
            )
    values = [variable.read() for variable in chosen]
    if any(part.dtype.kind not in "iufc" or not part.size for part in values):
        raise CsifeedError("the variable is empty or holds text")
    if len(values) == 1:
        return values[0]
    if values[0].shape != values[1].shape or any(variable.is_complex for variable in chosen):
        raise CsifeedError("a real and an imaginary variable must be real and of one shape")
    return joined(*values)


def _usual_axes(shape: tuple[int, ...], settings: Description, single: bool) -> str:
    """Our own order, if the array's size shows that the file can have no other."""
    antennas = settings.array.antennas if settings.array else None
    if single and len(shape) in (2, 3) and shape[1] == antennas and shape.count(antennas) == 1:
        axes = ",".join(("sample", "antenna", "subcarrier")[: len(shape)])
        if settings.subcarriers is None:
            log.info("reading the shape %s as %s", shape, axes)
        return axes
    raise CsifeedError(
        f"the order of the axes {shape} is not known; name them, as in "
        "axes='sample,antenna,subcarrier'"
    )


def _on_grid(h: Tensor, delay_domain: bool, settings: Description) -> Tensor:
    """`[sample, receiver, antenna, subcarrier or delay]` as `[sample, antenna, subcarrier]`."""
    if delay_domain:
        size = (settings.subcarriers or 0) * (settings.subband or 1) or h.shape[3]
        if size < h.shape[3]:
            raise CsifeedError(f"{h.shape[3]} delay taps do not fit {size} subcarriers")
        check_fits(h.nbytes // h.shape[3] * size, f"{size} subcarriers")
        h = torch.fft.fft(h, size, norm="ortho")
    if settings.conjugate:
        h = h.conj().resolve_conj()
    if settings.subband or (settings.kind == "eigenvector" and h.shape[1] > 1):
        width = settings.subband or 1
        if h.shape[3] % width or settings.kind == "channel":
            raise CsifeedError(f"subband={width} must divide {h.shape[3]}, and gives eigenvectors")
        batches = h.split(rows_per_batch(h[0].numel()))
        h = torch.cat([dominant_eigenvectors(batch, width) for batch in batches])[:, None]
    if settings.subcarriers not in (None, h.shape[3]):
        raise CsifeedError(f"{settings.subcarriers} subcarriers are expected, not {h.shape[3]}")
    return h.flatten(0, 1)


def _groups(labels: np.ndarray, folded: list[int], samples: int) -> np.ndarray:
    """One label per channel, from labels that cover the leading sample axes."""
    if labels.size not in (1, *np.cumprod(folded)) or (labels != labels).any():
        raise CsifeedError(
            f"the group variable needs one value, and no NaN, for each of {folded} samples; its "
            f"shape is {labels.shape}"
        )
    return np.repeat(labels.ravel(), samples // labels.size)
