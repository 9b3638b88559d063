"""Plain arrays for other programs, as .npy, .npz or .mat."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import scipy.io

from csifeed.errors import CsifeedError
from csifeed.storage.atomic import atomic

MATLAB_BYTES = 2**31


def write_named(path: Path, arrays: Mapping[str, np.ndarray], force: bool) -> None:
    with atomic(path, force) as scratch:
        if path.suffix == ".mat":
            scipy.io.savemat(scratch, dict(arrays))
        else:
            np.savez(scratch, allow_pickle=False, **arrays)


def write_array(
    path: Path, shape: tuple[int, ...], batches: Iterable[np.ndarray], force: bool
) -> None:
    """Batches along the first axis as one array: streamed into .npy, or as `H` in .mat."""
    if path.suffix not in (".npy", ".mat"):
        raise CsifeedError(f"{path}: the suffix must be .npy or .mat")
    if path.suffix == ".mat":
        if 8 * math.prod(shape) >= MATLAB_BYTES:
            raise CsifeedError(f"{path}: a .mat variable holds under 2 GB; write .npy")
        write_named(path, {"H": np.concat(list(batches))}, force)
        return
    with atomic(path, force) as scratch, scratch.open("wb") as file:
        for batch in batches:
            if not file.tell():
                header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.tobytes())
