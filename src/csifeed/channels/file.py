"""Our HDF5 file of channels or of links."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import h5py
import numpy as np
import torch
from torch import Tensor

from csifeed.channels.layout import Layout, LinkLayout
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike, atomic
from csifeed.storage.formats import CHANNELS, LINKS
from csifeed.storage.memory import check_fits
from csifeed.tensors import rows_per_batch

HEADER = "csifeed"
# Chunks of 32 kB keep a read of scattered rows cheap. Each has a Fletcher checksum.
CHUNK_ENTRIES = 2**12
_OPEN_FILES: WeakSet["ChannelFile"] = WeakSet()


@contextmanager
def create_file(
    path: PathLike,
    layout: Layout,
    index: Mapping[str, Tensor],
    about: Mapping[str, Any],
    force: bool,
) -> Iterator[h5py.Dataset]:
    """Yield the empty data set `h` of a new file, for the caller to fill.

    `index` holds `factors` and any other arrays about the rows, and `about` goes into the header.
    """
    samples = len(index["factors"])
    if not samples:
        raise CsifeedError("there are no channels to save")
    with atomic(path, force) as scratch:
        data = 8 * (samples * layout.entries + sum(map(len, index.values())))
        needed = round(1.01 * data) + 2**17  # with the chunks' index and the last one's padding
        if needed > shutil.disk_usage(scratch.parent).free:
            raise CsifeedError(
                f"cannot write {path}: no space left on the disk for {data / 1e6:.1f} MB"
            )
        # HDF5 crashes on a write past a limit on the size of files, so try that size first.
        with scratch.open("wb") as trial:
            trial.truncate(needed)
        # The 1.10 format checksums its metadata, and with it a fixed-length attribute.
        with h5py.File(scratch, "w", libver=("v110", "v110")) as file:
            form = LINKS if isinstance(layout, LinkLayout) else CHANNELS
            header = form.stamp({"layout": layout.model_dump(mode="json"), **about})
            file.attrs[HEADER] = np.bytes_(json.dumps(header))
            chunk = (min(samples, rows_per_batch(layout.entries, CHUNK_ENTRIES)), *layout.shape)
            shape = (samples, *layout.shape)
            for name, values in index.items():
                file.create_dataset(name, data=values.numpy(), fletcher32=True)
            yield file.create_dataset("h", shape, np.complex64, chunks=chunk, fletcher32=True)
        if os.name == "nt":
            release(path)


def release(path: PathLike) -> None:
    """Move the sets that are open on `path` to copies, since Windows replaces no open file."""
    for file in list(_OPEN_FILES):
        if Path(path).resolve() == file.opened:
            file.move_to_copy()


def is_channel_file(path: PathLike) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with _opened(path) as file:
        return HEADER in file.attrs


def is_link_file(path: PathLike) -> bool:
    if not is_channel_file(path):
        return False
    with _opened(path) as file:
        return "h" in file and file["h"].ndim == 5


class ChannelFile:
    """Rows of a file, read on demand."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.opened = path, Path(path).resolve()
        with _opened(path) as file:
            stamped = json.loads(file.attrs.get(HEADER, "null"))
            links = is_link_file(path)
            self.header = (LINKS if links else CHANNELS).open(stamped, path)
            self.layout = (LinkLayout if links else Layout).parse(self.header["layout"], str(path))
            check_fits(3 * file["factors"].nbytes, f"the index of {path}")
            self.index = {name: torch.from_numpy(file[name][:]) for name in file if name != "h"}
            if file["h"].shape != (len(self), *self.layout.shape):
                raise CsifeedError(f"{path} is damaged: its header and its channels disagree")
        # Holding the file open keeps the same rows readable even if its name is reused.
        self._h = h5py.File(path, "r")["h"]
        _OPEN_FILES.add(self)
        if not self.header.get("nulls_known", True):
            self.layout = self.layout.replace(nulls=self._zero_subcarriers())

    def move_to_copy(self) -> None:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the set)
        with self.opened.open("rb") as original:
            shutil.copyfileobj(original, copy)
        self._h.file.close()
        self._h = h5py.File(copy, "r")["h"]
        _OPEN_FILES.discard(self)

    def _zero_subcarriers(self) -> tuple[int, ...]:
        used = torch.zeros(self.layout.subcarriers, dtype=torch.bool)
        for rows in torch.arange(len(self)).split(rows_per_batch(self.layout.entries, 2**18)):
            used |= self[rows].any(0).any(0)
            if used.all():
                break
        return tuple((~used).nonzero()[:, 0].tolist())

    def __len__(self) -> int:
        return len(self.index["factors"])

    def __getitem__(self, rows: Tensor) -> Tensor:
        check_fits(8 * len(rows) * self.layout.entries, f"{len(rows)} channels of {self.path}")
        result = torch.empty(len(rows), *self.layout.shape, dtype=torch.complex64)
        ascending, places = rows.sort()
        # h5py's index lists are slow, so read each run of nearby rows as one slice.
        chunk = rows_per_batch(self.layout.entries, CHUNK_ENTRIES)
        window = ascending // rows_per_batch(self.layout.entries)
        breaks = ((ascending.diff() > 2 * chunk) | (window.diff() > 0)).nonzero()[:, 0] + 1
        in_order = bool((rows.diff() == 1).all())
        with _damage_named(self.path):
            for run, place in zip(
                ascending.tensor_split(breaks), places.tensor_split(breaks), strict=True
            ):
                if not len(run):
                    continue
                first, last, start = int(run[0]), int(run[-1]), int(place[0])
                if in_order:
                    self._h.read_direct(
                        result.numpy(), np.s_[first : last + 1], np.s_[start : start + len(run)]
                    )
                else:
                    result[place] = torch.from_numpy(self._h[first : last + 1])[run - first]
        return result


@contextmanager
def _damage_named(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        raise CsifeedError(f"{path} is truncated or damaged: {error}") from error


@contextmanager
def _opened(path: PathLike) -> Iterator[h5py.File]:
    with _damage_named(path), h5py.File(path, "r") as file:
        yield file
