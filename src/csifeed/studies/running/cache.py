"""Files named by a hash of all that decides them."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from csifeed.studies.scoring.summary import LIBRARIES


@dataclass(frozen=True)
class Cache:
    """Any number of processes may share one folder."""

    folder: Path

    def fetch(self, kind: str, key: str, suffix: str, make: Callable[[Path, Path], Any]) -> Path:
        """The file for `key`. If it is missing or damaged, `make(path, scratch)` writes it.

        The scratch folder outlives a killed run, and is where a fit keeps its checkpoints.
        """
        path = self.folder / kind / f"{key}{suffix}"
        if _intact(path):
            return path
        scratch = path.with_suffix(".work")
        path.parent.mkdir(parents=True, exist_ok=True)
        # The system releases the lock of a killed process.
        with FileLock(path.with_suffix(".lock")):
            if not _intact(path):
                scratch.mkdir(exist_ok=True)
                made = scratch / f"result{suffix}"
                made.unlink(missing_ok=True)
                make(made, scratch)
                path.with_suffix(".sha256").write_text(digest_of([made])[0])
                made.replace(path)
                shutil.rmtree(scratch)
        return path


def _intact(path: Path) -> bool:
    try:
        return digest_of([path])[0].encode() == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


def key_of(*parts: Any) -> str:
    """A hash of `parts` and of the libraries' versions."""
    text = json.dumps([parts, _libraries()], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def digest_of(files: list[Path]) -> list[str]:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


@cache
def _libraries() -> list[str]:
    return [version(name) for name in LIBRARIES if name != "csifeed"]
