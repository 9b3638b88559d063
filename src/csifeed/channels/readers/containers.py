"""The numeric variables in other people's files. Nothing here can run code from a file."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import h5py
import numpy as np
import scipy.io

from csifeed.channels.axes import joined
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import DATA_SUFFIXES as SUFFIXES
from csifeed.storage.memory import check_fits

_COMPLEX_FIELDS = (("real", "imag"), ("r", "i"), ("re", "im"))


@dataclass(frozen=True)
class Variable:
    """An array that is read only when it is wanted."""

    name: str
    shape: tuple[int, ...]
    is_complex: bool
    read: Callable[[], np.ndarray]
    is_text: bool = False
    cell_axes: int = 0  # so many leading axes count the entries of a MATLAB cell or struct array

    def __str__(self) -> str:
        kind = "complex" if self.is_complex else "text" if self.is_text else "real"
        return f"{self.name} {self.shape} {kind}" + " from cells" * bool(self.cell_axes)


@contextmanager
def variables_of(path: Path) -> Iterator[dict[str, Variable]]:
    """A file's variables by name. Members of structs and groups are named `outer/inner`."""
    if not path.is_file():
        raise CsifeedError(f"{path}: no such file")
    if path.suffix.lower() not in SUFFIXES:
        raise CsifeedError(f"{path}: the suffix must be one of {', '.join(SUFFIXES)}")
    reader = {".npy": _npy, ".npz": _npz, ".mat": _matlab}.get(path.suffix.lower(), _hdf5)
    try:
        with (_hdf5 if reader is _matlab and h5py.is_hdf5(path) else reader)(path) as found:
            yield {variable.name: variable for variable in found}
    except CsifeedError:
        raise
    except (
        *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError, SyntaxError),
        *(TokenError, zipfile.BadZipFile, zlib.error, scipy.io.matlab.MatReadError),
    ) as error:
        raise CsifeedError(f"{path} is truncated, damaged or of another format: {error}") from error


def files_in(folder: Path) -> list[Path]:
    """The data files of a folder, with numbers in their names ordered as numbers."""
    files = [f for f in folder.iterdir() if f.suffix.lower() in SUFFIXES and f.name[0] != "."]
    if not files:
        raise CsifeedError(f"{folder} holds no {', '.join(SUFFIXES)} file")
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.name))


def _variable(name: str, shape: tuple[int, ...], dtype: np.dtype, read: Callable) -> list[Variable]:
    def checked() -> np.ndarray:
        # Reading, reordering and scaling each hold a copy for a while.
        check_fits(2 * math.prod(shape) * max(dtype.itemsize, 8), f"reading {name} {shape}")
        return read()

    return (
        [Variable(name, shape, dtype.kind == "c", checked, dtype.kind in "SU")]
        if dtype.kind in "iufcSU"
        else []
    )


def _numpy_member(name: str, open_member: Callable[[], IO[bytes]]) -> list[Variable]:
    with open_member() as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(stream)

    def read() -> np.ndarray:
        with open_member() as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    return _variable(name, shape, dtype, read)


@contextmanager
def _npy(path: Path) -> Iterator[list[Variable]]:
    found = _numpy_member("array", lambda: path.open("rb"))
    if not found:
        raise CsifeedError(f"{path} holds Python objects or records; save a plain numeric array")
    yield found


@contextmanager
def _npz(path: Path) -> Iterator[list[Variable]]:
    with zipfile.ZipFile(path) as archive:
        yield [
            variable
            for name in archive.namelist()
            if name.endswith(".npy")
            for variable in _numpy_member(name.removesuffix(".npy"), partial(archive.open, name))
        ]


@contextmanager
def _matlab(path: Path) -> Iterator[list[Variable]]:
    """MATLAB up to v7. Its directory does not say what is complex, so all of it is read."""
    check_fits(sum(8 * math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)), str(path))

    def members(name: str, value: Any) -> list[Variable]:
        if not isinstance(value, np.ndarray):
            return []
        if fields := value.dtype.names:
            parts = {key: value[key].item() if value.size == 1 else value[key] for key in fields}
            return [v for key, part in parts.items() for v in members(f"{name}/{key}", part)]
        if value.dtype == object:
            return _stacked(value.shape, [members(name, entry) for entry in value.flat])
        return _variable(name, value.shape, value.dtype, lambda: value)

    yield [v for name, value in scipy.io.loadmat(path).items() for v in members(name, value)]


def _stacked(cells: tuple[int, ...], entries: list[list[Variable]]) -> list[Variable]:
    """The entries of a MATLAB cell or struct array, as one array for each of their members."""
    leading = tuple(size for size in cells if size != 1) or (1,)
    members: dict[str, dict[int, Variable]] = {}
    for index, entry in enumerate(entries):
        for variable in entry:
            if math.prod(variable.shape):
                members.setdefault(variable.name, {})[index] = variable
    return [_stack(parts, leading) for parts in members.values()]


def _stack(parts: dict[int, Variable], leading: tuple[int, ...]) -> Variable:
    first = next(iter(parts.values()))
    is_complex = any(part.is_complex for part in parts.values())

    def read() -> np.ndarray:
        for index, part in parts.items():
            if (part.shape, part.is_text) != (first.shape, first.is_text):
                raise CsifeedError(
                    f"the entries of {first.name} differ: one is {first.shape}, and number "
                    f"{index + 1} is {part.shape}; save entries of one shape"
                )
        check_fits(32 * math.prod(leading + first.shape), f"reading {first.name}")
        # An empty entry is a missing channel, which is left out and counted like any other.
        empty = np.full(first.shape, "" if first.is_text else np.float32("nan"))
        count = math.prod(leading)
        values = [parts[index].read() if index in parts else empty for index in range(count)]
        return np.stack(values).reshape(leading + first.shape)

    axes = len(leading) + first.cell_axes
    return Variable(first.name, leading + first.shape, is_complex, read, first.is_text, axes)


@contextmanager
def _hdf5(path: Path) -> Iterator[list[Variable]]:
    """HDF5, and MATLAB v7.3, which is HDF5 with every array's axes reversed."""
    found: list[Variable] = []

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not name.startswith("#"):
            found.extend(_hdf5_members(name, node))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        yield found


def _hdf5_members(name: str, node: Any) -> list[Variable]:
    if isinstance(node, h5py.Group):  # a struct inside a cell
        inner = (key for key in node if isinstance(node.get(key, getlink=True), h5py.HardLink))
        return [v for key in inner for v in _hdf5_members(f"{name}/{key}", node[key])]
    # The last two would read other files than the one that was named.
    if node.shape is None or "MATLAB_empty" in node.attrs or node.is_virtual or node.external:
        return []
    if h5py.check_ref_dtype(node.dtype) is h5py.Reference:
        check_fits(2**10 * node.size, f"the cells of {name}")
        cells = node[()].T
        entries = [_hdf5_members(name, node.file[cell]) if cell else [] for cell in cells.flat]
        return _stacked(cells.shape, entries)
    matlab_class = node.attrs.get("MATLAB_class")
    if matlab_class == b"char":
        return _variable(
            name, (1,), np.dtype("U"), lambda: np.array(["".join(map(chr, node[()].flat))])
        )
    if h5py.check_string_dtype(node.dtype):
        return _variable(name, node.shape, np.dtype("S"), lambda: np.array(node[()], "S"))
    parts = node.dtype.names if node.dtype.names in _COMPLEX_FIELDS else None
    dtype = np.result_type(node.dtype[0], np.complex64) if parts else node.dtype

    def read() -> np.ndarray:
        values = node[()]
        values = joined(values[parts[0]], values[parts[1]]) if parts else values
        return values if matlab_class is None else values.T

    return _variable(name, node.shape if matlab_class is None else node.shape[::-1], dtype, read)
