"""A safetensors file with one JSON header and a checksum over both."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.storage.atomic import PathLike, atomic
from csifeed.storage.formats import Format

METADATA_KEY = "csifeed"


def checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of the header, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}:{tensor.dtype}:{list(tensor.shape)}".encode())
        digest.update(_plain(tensor).numpy().tobytes())
    return digest.hexdigest()


def write_tensors(
    path: PathLike,
    kind: Format,
    header: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    force: bool,
) -> None:
    stamped = kind.stamp({**header, "checksum": checksum(header, tensors)})
    plain = {name: _plain(tensor) for name, tensor in tensors.items()}
    with atomic(path, force) as scratch:
        scratch.write_bytes(safetensors.torch.save(plain, {METADATA_KEY: json.dumps(stamped)}))


def read_tensors(path: PathLike, kind: Format) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with _opened(path) as (stamped, file):
        version, header = kind.unstamp(stamped, path)
        # The clone lets go of the memory map, so the file may be replaced afterwards.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    content = {key: value for key, value in header.items() if key != "checksum"}
    if header.get("checksum") != checksum(content, tensors):
        raise CsifeedError(f"{path} is damaged: its checksum does not match")
    try:
        kind.migrate(version, header, tensors)
    except (LookupError, TypeError) as error:
        raise CsifeedError(f"{path} is damaged: it is not of version {version}") from error
    del header["checksum"]
    return header, tensors


def format_of(path: PathLike) -> tuple[str | None, int | None]:
    """The name and version of the file's format."""
    with _opened(path) as (stamped, _):
        header = stamped if isinstance(stamped, dict) else {}
        return header.get("format"), header.get("version")


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[object, Any]]:
    if not Path(path).is_file():
        raise CsifeedError(f"{path}: no such file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield json.loads((file.metadata() or {}).get(METADATA_KEY, "null")), file
    except (safetensors.SafetensorError, json.JSONDecodeError, UnicodeError) as error:
        raise CsifeedError(f"{path} is truncated, damaged or not csifeed's: {error}") from error


def _plain(tensor: Tensor) -> Tensor:
    # safetensors writes the memory as it lies, which is wrong for a lazy conjugate.
    return tensor.detach().cpu().resolve_conj().clone(memory_format=torch.contiguous_format)
