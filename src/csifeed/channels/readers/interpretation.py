"""From a file's variables and what the user says about them, to the file's form."""

import math
from collections.abc import Mapping

import numpy as np

from csifeed.array import Array
from csifeed.channels import cost2100
from csifeed.channels.axes import GRID_AXES, arrange, array_of, axis_names, check_axes, joined
from csifeed.channels.file_form import OUR_AXES, FileForm
from csifeed.channels.readers.containers import Variable
from csifeed.channels.readers.description import Description
from csifeed.errors import CsifeedError


def named(variables: Mapping[str, Variable], name: str) -> Variable:
    if name not in variables:
        raise CsifeedError(f"there is no variable {name!r}")
    return variables[name]


def chosen_values(
    variables: Mapping[str, Variable], names: tuple[str, ...] | None
) -> tuple[np.ndarray, int]:
    """The array that holds the channels, and how many of its axes count MATLAB cells."""
    numeric = [variable for variable in variables.values() if not variable.is_text]
    chosen = [named(variables, name) for name in names or ()]
    chosen = chosen or [v for v in numeric if v.is_complex or len(numeric) == 1]
    if names is None and len(chosen) != 1:
        raise CsifeedError(_how_to_choose(chosen, numeric))
    if any(variable.is_text or not math.prod(variable.shape) for variable in chosen):
        raise CsifeedError("the variable is empty or holds text")
    if len(chosen) == 1:
        return chosen[0].read(), chosen[0].cell_axes
    real, imaginary = chosen
    if real.shape != imaginary.shape or real.is_complex or imaginary.is_complex:
        raise CsifeedError("a real and an imaginary variable must be real and of one shape")
    return joined(real.read(), imaginary.read()), real.cell_axes


def _how_to_choose(complex_ones: list[Variable], numeric: list[Variable]) -> str:
    by_size = sorted(complex_ones or numeric, key=lambda variable: -math.prod(variable.shape))
    if complex_ones:
        return f"several variables are complex; name one, as in variable={by_size[0].name!r}"
    if not by_size or sum(size > 1 for size in by_size[0].shape) < 2:
        return "no variable is complex, or has the axes to hold channels"
    pair = [variable.name for variable in by_size if variable.shape == by_size[0].shape]
    if len(pair) > 1:
        return (
            "no variable is complex; name the real and the imaginary part, as in "
            f"variable='{pair[0]},{pair[1]}'"
        )
    return f"no variable is complex; name the one that holds channels, as in variable={pair[0]!r}"


def form_of(
    values: np.ndarray, settings: Description, *, matlab: bool, cell_axes: int, single: bool
) -> FileForm:
    """`single` says that the file is the whole set, and not one of a folder."""
    packing: dict[str, object] = {}
    shape = values.shape
    names: tuple[str, ...]
    if settings.layout == "cost2100":
        packing = {"packing": "cost2100", "offset": cost2100.offset_of(values)}
        names, shape = cost2100.AXES, (len(values), 2, cost2100.ANGLES, cost2100.DELAYS)
    elif settings.axes is None:
        names = _evident_axes(shape, settings, single)
    else:
        names = axis_names(settings.axes)
        if settings.layout == "eigenvectors" and len(shape) == 2 < len(names):
            packing, shape = {"packing": "flat"}, _unflattened(shape, settings.array)
        elif settings.layout == "sionna" and len(shape) == len(names) - 1:
            names = _sionna_axes(names, matlab)
        elif cell_axes and len(names) == len(shape) - cell_axes:  # the axes of one cell
            names = ("sample",) * cell_axes + names
        elif matlab and all(size == 1 for size in shape[len(names) :]):
            # MATLAB drops trailing axes of length 1, but always keeps two.
            shape = (shape + (1,) * len(names))[: len(names)]
    check_axes(names, shape)
    _check_complex(values, names)
    sizes = dict(zip(names, shape, strict=True))
    antennas = sizes.get("antenna", 1) * sizes.get("polarization", 1)
    stated = array_of(names, shape)
    array = settings.array or stated or Array.parse(antennas)
    if array != (stated or array) or not (stated or array.antennas == antennas):
        raise CsifeedError(f"array {array} does not match the data's {stated or antennas} antennas")
    subband = settings.subband
    if settings.kind == "eigenvector" and sizes.get("receiver", 1) > 1:
        subband = subband or 1
    if subband and settings.kind == "channel":
        raise CsifeedError(f"subband={subband} gives eigenvectors, and the kind is 'channel'")
    stored = math.prod(sizes.get(name, 1) for name in GRID_AXES)
    subcarriers = _grid(stored, "delay" in names, subband or 1, settings)
    negative_taps = settings.negative_taps
    if negative_taps is None and subcarriers > stored:
        negative_taps = _negative_taps(arrange(values.reshape(shape), names))
    if negative_taps and ("delay" not in names or negative_taps >= stored):
        raise CsifeedError(f"negative_taps={negative_taps} needs a delay axis with more taps")
    reordered = array.rows > 1
    described = {
        "antenna_order": settings.antenna_order if reordered and not stated else "rows",
        "first_row": settings.first_row if reordered else "top",
        "conjugate": settings.conjugate,
        "negative_taps": negative_taps or 0,
    }
    sized = {"axes": names, "shape": shape, "array": array, "subcarriers": subcarriers}
    return FileForm.parse({**sized, **described, **packing, "subband": subband}, "")


def _evident_axes(shape: tuple[int, ...], settings: Description, single: bool) -> tuple[str, ...]:
    """Our own order, if the sizes of the array and the grid allow the file no other."""
    antennas = settings.array.antennas if settings.array else None
    if single and len(shape) in (2, 3) and shape[1] == antennas and shape.count(antennas) == 1:
        grids = (1, settings.subcarriers)
        if len(shape) == 2 or (shape[2] in grids and shape[0] != shape[2]):
            return OUR_AXES[: len(shape)]
    readings = " or ".join(f"axes={axes!r}" for axes in _readings(shape, antennas, single))
    raise CsifeedError(f"the order of the axes {shape} is not known; name them, as in {readings}")


def _readings(shape: tuple[int, ...], antennas: int | None, single: bool) -> list[str]:
    """Axis names that would fit this shape, in NumPy's usual order and in MATLAB's."""
    readings = []
    for order in (1, -1):
        sizes = shape[::order]
        names = ["_" if size == 1 else "" for size in sizes]
        free = [axis for axis, name in enumerate(names) if not name] or [0]
        guess = free[-1] if len(free) <= 1 + single else free[-2]
        names[sizes.index(antennas) if antennas in sizes else guess] = "antenna"
        free = [axis for axis in free if not names[axis]]
        if len(free) > single:
            names[free.pop()] = "subcarrier"
        for number, axis in enumerate(free):
            names[axis] = ("sample", "receiver", "time")[min(number, 2)]
        readings.append(",".join(names[::order]))
    return list(dict.fromkeys(readings))


def _unflattened(shape: tuple[int, ...], array: Array | None) -> tuple[int, ...]:
    if array is None or shape[1] % (2 * array.antennas):
        raise CsifeedError(
            f"rows of {shape[1]} values are subbands x ports x 2; give ports that divide them, as "
            "in array='2x8x2' or array=32"
        )
    return shape[0], shape[1] // (2 * array.antennas), array.antennas, 2


def _sionna_axes(names: tuple[str, ...], matlab: bool) -> tuple[str, ...]:
    """The `cfr` of Sionna RT has no batch axis."""
    if matlab:
        raise CsifeedError(
            f"six axes may be Sionna RT's, or seven of which MATLAB dropped the last; choose with "
            f"axes={','.join(names[1:])!r} or axes={','.join(names[:-1])!r}"
        )
    return names[1:]


def _check_complex(values: np.ndarray, names: tuple[str, ...]) -> None:
    if np.iscomplexobj(values) and "complex" in names:
        raise CsifeedError("the values are complex already, so no axis can be 'complex'")
    if not np.iscomplexobj(values) and "complex" not in names:
        raise CsifeedError(
            "the values are real; "
            + "name the real/imaginary axis 'complex' in axes=, or " * (2 in values.shape)
            + "give two variables as variable='REAL,IMAGINARY'"
        )


def _grid(stored: int, delays: bool, subband: int, settings: Description) -> int:
    """The number of subcarriers before any are joined into subbands."""
    if delays and settings.subcarriers:
        if settings.subcarriers * subband < stored:
            raise CsifeedError(f"{stored} delay taps do not fit {settings.subcarriers} subcarriers")
        return settings.subcarriers * subband
    if subband > stored:
        raise CsifeedError(f"subband={subband} exceeds the data's {stored} subcarriers")
    if settings.subcarriers not in (None, found := -(-stored // subband)):
        raise CsifeedError(f"{settings.subcarriers} subcarriers are expected, not {found}")
    return stored


def _negative_taps(h: np.ndarray) -> int:
    """The taps at the far end that an inverse FFT has wrapped round from before delay zero.

    A delay profile decays. Where it rises again into its last quarter, the rise belongs in front.
    """
    powers = np.nan_to_num(abs(h[:: -(-len(h) // 1000)]).astype(float) ** 2).sum((1, 2))
    profile = (powers / powers.sum(1, keepdims=True).clip(1e-300)).mean(0)
    taps = len(profile)
    quietest = taps // 2 + int(profile[taps // 2 :].argmin())
    tail = profile[quietest + 1 :]
    rises = len(tail) and tail[-max(1, taps // 4) :].max() > max(2 * profile[quietest], 1e-9)
    return len(tail) if rises and len(tail) - tail.argmax() <= max(1, taps // 4) else 0
