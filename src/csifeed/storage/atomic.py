"""Writing a file so that it appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from csifeed.errors import CsifeedError

PathLike = str | os.PathLike[str]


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


@contextmanager
def atomic(path: PathLike, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place if the block succeeds."""
    path = check_writable(path, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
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
