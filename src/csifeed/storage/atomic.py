"""Writing a file so that it appears whole or not at all."""

import os
import platform
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from csifeed.errors import CsifeedError

PathLike = str | os.PathLike[str]
DATA_SUFFIXES = (".mat", ".npy", ".npz", ".h5", ".hdf5")

# A scratch file names its machine and process, so that one which a kill left behind can be told.
_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"


def check_writable(path: PathLike, force: bool) -> Path:
    """Refuse an output that would lose a file. Call it before long work, too."""
    path = Path(path)
    if path.is_dir():
        raise CsifeedError(f"{path} is a folder; name a file")
    if path.exists() and not force:
        raise CsifeedError(f"{path} exists; pass --force (force=True) to replace it")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CsifeedError(f"cannot write {path}: {folder} is not a writable folder")
    return path


def check_apart(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that is an input, or would be read as a part of an input folder."""
    existing = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    for output in (Path(path) for path in outputs if path is not None):
        for source in existing:
            if output.exists() and output.samefile(source):
                raise CsifeedError(f"{output} is this command's input; name another output")
            inside = output.parent.exists() and output.parent.samefile(source)
            if inside and output.suffix.lower() in DATA_SUFFIXES:
                raise CsifeedError(
                    f"{output} would be read as a part of the folder {source}; write it elsewhere"
                )


def _remove_abandoned(folder: Path) -> None:
    for scratch in folder.glob(f".{_MACHINE}-*.partial*"):
        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(scratch.name.split("-")[1])):
                scratch.unlink()


@contextmanager
def atomic(path: PathLike, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds."""
    path = check_writable(path, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path.parent)
    scratch = path.with_name(f".{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise CsifeedError(f"cannot write {path}: {reason}") from error
    finally:
        scratch.unlink(missing_ok=True)
