"""Each reader beside the bare library call, which neither checks, reorders nor scales."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from torch import Tensor

import csifeed as cf
from benchmarks.inputs import WIDE_SHAPES, data_file, in_memory, make_data, options
from benchmarks.job import SIZES, Job, apart

USUAL_AXES = {"axes": "sample,antenna,subcarrier"}


def _write_matlab73(path: Path, h: np.ndarray) -> None:
    with h5py.File(path, "w", userblock_size=512) as file:
        file["H"] = np.ascontiguousarray(h.T).view([("real", "f4"), ("imag", "f4")])
        file["H"].attrs["MATLAB_class"] = np.bytes_("single")


def _write_hdf5(path: Path, h: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["H_r"], file["H_i"] = h.real, h.imag


def _write_folder(path: Path, h: np.ndarray) -> None:
    path.mkdir(exist_ok=True)
    for number, channel in enumerate(h):
        np.save(path / f"{number}.npy", channel)


def _write_cost2100(path: Path, h: np.ndarray) -> None:
    scipy.io.savemat(path, {"HT": h.reshape(len(h), -1).view("f4")[:, :2048].astype(float)})


def _read_hdf5(path: Path) -> list[np.ndarray]:
    with h5py.File(path) as file:
        return [values[()] for values in file.values()]


def _read_folder(path: Path) -> list[np.ndarray]:
    return [np.load(file) for file in path.iterdir()]


# Each form's suffix, writer, bare reader and description.
FORMS: dict[str, tuple[str, Callable | None, Callable, dict[str, Any]]] = {
    "csifeed": (".h5", None, _read_hdf5, {}),
    "npy": (".npy", np.save, np.load, USUAL_AXES),
    "npz": (".npz", np.savez, lambda path: np.load(path)["arr_0"], USUAL_AXES),
    "MATLAB v5": (
        "-5.mat",
        lambda p, h: scipy.io.savemat(p, {"H": h}),
        scipy.io.loadmat,
        USUAL_AXES,
    ),
    "MATLAB v7.3": ("-7.mat", _write_matlab73, _read_hdf5, USUAL_AXES),
    "HDF5, two parts": (".hdf5", _write_hdf5, _read_hdf5, USUAL_AXES | {"variable": "H_r,H_i"}),
    "folder of npy": ("", _write_folder, _read_folder, {"axes": "antenna,subcarrier"}),
    "cost2100": ("-cost.mat", _write_cost2100, scipy.io.loadmat, {"layout": "cost2100"}),
}


def usual_jobs() -> Iterator[Job]:
    for form in FORMS:
        yield _job(form, "outdoor", SIZES)


def shape_jobs() -> Iterator[Job]:
    for data in (*WIDE_SHAPES, "2x4@1"):
        for form in ("csifeed", "MATLAB v7.3"):
            yield _job(form, data, {"usual": 1000})


def _job(form: str, data: str, sizes: dict[str, int]) -> Job:
    apart(_make_files, form, data, list(sizes.values()))
    command = (
        f"import {_path(form, data, '{size}')} {options(FORMS[form][3])} --out read.h5 --force"
    )
    peer = "bare read", partial(_bare, form, data)
    return Job("read", form, data, partial(_ours, form, data), command, sizes, peer)


def _path(form: str, data: str, size: int | str) -> Path:
    return Path(data_file(data, size).removesuffix(".h5") + FORMS[form][0])


def _make_files(form: str, data: str, sizes: list[int]) -> None:
    make_data(data, sizes)
    if write := FORMS[form][1]:
        for size in sizes:
            write(_path(form, data, size), in_memory(data, size).h.numpy())


def _ours(form: str, data: str, size: int) -> partial:
    def read(path: Path) -> Tensor:
        return cf.load_channels(path, **FORMS[form][3]).h

    return partial(read, _path(form, data, size))


def _bare(form: str, data: str, size: int) -> partial:
    return partial(FORMS[form][2], _path(form, data, size))
