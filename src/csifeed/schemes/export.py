"""Handing a model over: test vectors for every scheme, and ONNX halves for the neural ones."""

import json
import logging
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from csifeed.channels.dataset import Channels
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Scheme
from csifeed.schemes.neural import NeuralScheme
from csifeed.storage.arrays import write_named
from csifeed.storage.atomic import PathLike, atomic, check_writable
from csifeed.storage.formats import EXPORT
from csifeed.tensors import seeded

# A value on a quantiser's threshold may round either way in another runtime.
AGREEING_SYMBOLS = 0.99


def export(
    scheme: Scheme,
    out: PathLike,
    channels: Channels | None = None,
    bits: int | None = None,
    snr_db: float | None = None,
    vectors: int = 16,
    format: Literal["npz", "mat"] = "npz",
    force: bool = False,
) -> list[Path]:
    """Write the folder that docs/formats.md describes, for one report length.

    The test vectors come from the first of `channels` or, without any, from channels that the
    model decodes from random reports. ONNX files are checked against onnxruntime first.
    """
    bits, out = scheme.check_rate(bits), Path(out)
    if vectors < 1:
        raise CsifeedError(f"vectors must be at least 1, not {vectors}")
    halves = ["terminal.onnx", "station.onnx"] if isinstance(scheme, NeuralScheme) else []
    paths = [
        check_writable(out / name, force) for name in (f"vectors.{format}", "export.json", *halves)
    ]
    if channels is None:
        random = torch.rand(vectors, bits, generator=seeded(0)) < 0.5
        observation = scheme.observe(scheme.decode(random).mean, snr_db)
    else:
        observation = scheme.observe(channels.scaled_like(scheme.layout)[:vectors], snr_db)
    report = scheme.encode(observation, bits, snr_db)
    arrays = {
        "observation": observation,
        "bits": report.byte(),
        "mean": scheme.decode(report, snr_db).mean,
    }
    if scheme.pilot_matrix is not None:
        arrays["pilots"] = scheme.pilot_matrix
    facts: dict[str, Any] = {"scheme": scheme.name, "model": scheme.fingerprint, "bits": bits}
    facts |= {"snr_db": snr_db, "up_to": scheme.up_to, "pilot_spacing": scheme.pilot_spacing}
    facts["layout"] = scheme.layout.model_dump(mode="json")
    graphs = []
    if isinstance(scheme, NeuralScheme):
        arrays["symbols"], facts["symbol_bits"] = scheme.symbols(report), scheme.widths(bits)
        graphs = _onnx_halves(scheme, bits, torch.view_as_real(observation), arrays["symbols"])
    with ExitStack() as stack:
        contents = [json.dumps(EXPORT.stamp(facts)).encode(), *graphs]
        for path, content in zip(paths[1:], contents, strict=True):
            stack.enter_context(atomic(path, force)).write_bytes(content)
        write_named(
            paths[0], {name: array.numpy(force=True) for name, array in arrays.items()}, force
        )
    return paths


class _Half(nn.Module):
    def __init__(self, scheme: NeuralScheme, bits: int, terminal: bool) -> None:
        super().__init__()
        self.scheme, self.bits, self.is_terminal = scheme, bits, terminal

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if self.is_terminal:
            return {"symbols": self.scheme.terminal(x, self.bits)}
        return self.scheme.station(x, self.bits)


def _onnx_halves(
    scheme: NeuralScheme, bits: int, observation: Tensor, symbols: Tensor
) -> list[bytes]:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError as error:
        raise CsifeedError("exporting a neural scheme needs csifeed's extra `onnx`") from error
    graphs = []
    for name, x in (("observation", observation), ("symbols", symbols)):
        half = _Half(scheme, bits, terminal=name == "observation").eval()
        with torch.no_grad():
            expected = half(x)
        graphs.append(_traced(half, x, name, list(expected)))
        session = onnxruntime.InferenceSession(graphs[-1], providers=["CPUExecutionProvider"])
        outputs = session.run(None, {name: x.numpy(force=True)})
        for (key, ours), theirs in zip(expected.items(), outputs, strict=True):
            values = ours.numpy(force=True)
            tolerance = 1e-3 * np.abs(values).max() if ours.is_floating_point() else 0
            agreeing = (np.abs(values - theirs) <= tolerance).mean()
            if agreeing < (AGREEING_SYMBOLS if key == "symbols" else 1):
                raise CsifeedError(f"onnxruntime reproduces only {agreeing:.1%} of the {key}")
    return graphs


def _traced(half: nn.Module, x: Tensor, name: str, outputs: list[str]) -> bytes:
    # An example of one row would fix the batch size.
    example = x[:1].expand(3, *x.shape[1:]).contiguous()
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                *(half, (example,)),
                input_names=[name],
                # A bare "mean" could clash with a node that the exporter names after its operator.
                output_names=["channel" if name == "mean" else name for name in outputs],
                dynamic_shapes=({0: torch.export.Dim("sample")},),
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CsifeedError(f"the network cannot be exported to ONNX: {cause}") from error
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # the exporter's notes hold stack traces, with local paths
        del node.metadata_props[:]
    return model.SerializeToString()
