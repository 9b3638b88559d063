"""Our HDF5 file of channels."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
import numpy as np
import torch
from torch import Tensor

from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike, atomic
from csifeed.storage.formats import CHANNELS
from csifeed.storage.memory import check_fits
from csifeed.tensors import rows_per_batch

HEADER = "csifeed"
# Chunks of 32 kB keep a read of scattered rows cheap. Each has a Fletcher checksum.
CHUNK_ENTRIES = 2**12


@contextmanager
def create_file(
    path: PathLike, layout: Layout, factors: Tensor, groups: Tensor | None, force: bool
) -> Iterator[h5py.Dataset]:
    """Yield the empty data set `h` of a new file, for the caller to fill."""
    samples = len(factors)
    if not samples:
        raise CsifeedError("there are no channels to save")
    with atomic(path, force) as scratch:
        needed, free = samples * (8 * layout.entries + 8), shutil.disk_usage(scratch.parent).free
        if 1.02 * needed + 2**16 > free:
            raise CsifeedError(
                f"cannot write {path}: no space left on the disk for {needed / 1e6:.1f} MB"
            )
        # The 1.10 format checksums its metadata, and with it a fixed-length attribute.
        with h5py.File(scratch, "w", libver=("v110", "v110")) as file:
            header = CHANNELS.stamp(layout.model_dump(mode="json"))
            file.attrs[HEADER] = np.bytes_(json.dumps(header))
            chunk = (min(samples, rows_per_batch(layout.entries, CHUNK_ENTRIES)), *layout.shape)
            shape = (samples, *layout.shape)
            file.create_dataset("factors", data=factors.numpy(), fletcher32=True)
            if groups is not None:
                file.create_dataset("groups", data=groups.numpy(), fletcher32=True)
            yield file.create_dataset("h", shape, np.complex64, chunks=chunk, fletcher32=True)


def is_channel_file(path: PathLike) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with _opened(path) as file:
        return HEADER in file.attrs


class ChannelFile:
    """Rows of a file, read on demand."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        with _opened(path) as file:
            header = CHANNELS.open(json.loads(file.attrs.get(HEADER, "null")), path)
            self.layout = Layout.parse(header, str(path))
            check_fits(file["factors"].nbytes, f"the index of {path}")
            self.factors = torch.from_numpy(file["factors"][:])
            self.groups = torch.from_numpy(file["groups"][:]) if "groups" in file else None
            if file["h"].shape != (len(self), *self.layout.shape):
                raise CsifeedError(f"{path} is damaged: its header and its channels disagree")
        # Holding the file open keeps the same rows readable even if its name is reused.
        self._h = h5py.File(path, "r")["h"]

    def __len__(self) -> int:
        return len(self.factors)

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
