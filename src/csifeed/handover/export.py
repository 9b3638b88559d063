"""The folder that hands a model over: test vectors, the model and, for a network, ONNX halves."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.handover.exchange import Exchange
from csifeed.handover.onnx_halves import onnx_halves
from csifeed.models.factory import Trained
from csifeed.schemes.base import Scheme
from csifeed.schemes.networks.neural import NeuralScheme
from csifeed.storage.arrays import write_named
from csifeed.storage.atomic import PathLike, atomic, check_writable
from csifeed.storage.formats import EXPORT
from csifeed.storage.memory import check_fits
from csifeed.tensors import complex_normal, seeded

# Not "model.safetensors", which may be the user's own file in the same folder.
REFERENCE = "reference.safetensors"
EXCHANGE_FILE = "exchange.safetensors"
MOST_VECTORS = 100_000


def file_names(scheme: Trained, format: str, exchange: bool = False) -> list[str]:
    halves = ["terminal.onnx", "station.onnx"] if isinstance(scheme, NeuralScheme) else []
    return [f"vectors.{format}", "export.json", *halves, REFERENCE, *[EXCHANGE_FILE] * exchange]


@checked
def export(
    scheme: Trained,
    out: PathLike,
    channels: Channels | Links | None = None,
    bits: int | None = None,
    snr_db: float | None = None,
    vectors: int = 16,
    format: Literal["npz", "mat"] = "npz",
    force: bool = False,
    *,
    exchange: bool = False,
) -> list[Path]:
    """Write the folder that docs/handover.md describes, for one report length.

    Args:
        channels: The test vectors come from the first of these or, without any, from channels that
            the model decodes from random reports. For links they then come from white noise.
        bits: The report length, if the model serves several.
        snr_db: That of the vectors' observations. By default there is no noise.
        vectors: How many test vectors.
        format: Their file type.
        exchange: Also write all of `channels` as an `Exchange`, for a partner's own encoder.

    Returns:
        The files. ONNX files have been checked against onnxruntime.

    Example:
        >>> [path.name for path in cf.export(scheme, "handover", test)]
        ['vectors.npz', 'export.json', 'reference.safetensors']
    """
    bits, out = scheme.check_length(bits), Path(out)
    if not 1 <= vectors <= MOST_VECTORS:
        raise CsifeedError(f"vectors must be from 1 to {MOST_VECTORS:,}, not {vectors}")
    check_fits(vectors * (64 * scheme.layout.entries + 16 * bits), f"{vectors} test vectors")
    if scheme.layout.kind == "eigenvector":
        snr_db = None
    paths = [check_writable(out / name, force) for name in file_names(scheme, format, exchange)]
    if exchange and channels is None:
        raise CsifeedError("an exchange needs the channels that the partner trains on (--data)")
    data_set = Exchange.of(scheme, channels, bits) if exchange and channels is not None else None
    arrays = _vectors(scheme, channels, vectors, bits, snr_db)
    facts: dict[str, Any] = {"scheme": scheme.name, "model": scheme.fingerprint, "bits": bits}
    spacing = getattr(scheme, "pilot_spacing", 1)
    facts |= {"snr_db": snr_db, "up_to": scheme.up_to, "pilot_spacing": spacing}
    header = scheme.file_header()
    facts |= {
        key: header[key] for key in ("layout", "link", "settings", "structure") if key in header
    }
    graphs = []
    if isinstance(scheme, NeuralScheme):
        facts["symbol_bits"] = scheme.widths(bits)
        graphs = onnx_halves(
            scheme, bits, torch.view_as_real(arrays["observation"]), arrays["symbols"]
        )
    # Nothing moves into place until all is written.
    with ExitStack() as stack:
        files = [stack.enter_context(atomic(path, force)) for path in paths]
        if data_set is not None:
            data_set.save(files.pop())
        vector_file, *others, model = files
        write_named(vector_file, {k: array.numpy(force=True) for k, array in arrays.items()}, force)
        contents = json.dumps(EXPORT.stamp(facts)).encode(), *graphs
        for file, content in zip(others, contents, strict=True):
            file.write_bytes(content)
        scheme.save(model)
    return paths


def _vectors(
    scheme: Trained, channels: Any, count: int, bits: int, snr_db: float | None
) -> dict[str, Tensor]:
    if channels is not None:
        h = scheme.on_scale(channels)[:count].h
    elif isinstance(scheme, Scheme):
        h = scheme.decode(torch.rand(count, bits, generator=seeded(0)) < 0.5).mean
    else:
        h = complex_normal((count, *scheme.layout.shape), seeded(0))
    observation = scheme.observe(h, snr_db, check_level=False)
    report = scheme.encode(observation, bits, snr_db, check_level=False)
    fields = scheme.fields(report) if isinstance(scheme, Scheme) else {}
    arrays = {"h": h, "observation": observation, **fields, "bits": report.byte()}
    arrays["mean"] = scheme.decode(report, snr_db).mean
    if isinstance(scheme, Scheme) and scheme.pilot_matrix is not None:
        arrays["pilots"] = scheme.pilot_matrix
    return arrays
