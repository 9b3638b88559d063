"""A neural scheme's terminal and base station as ONNX graphs, checked against onnxruntime."""

import logging
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from csifeed.errors import CsifeedError
from csifeed.schemes.networks.neural import NeuralScheme

# A value on a quantiser's threshold may round either way in another runtime.
AGREEING_SYMBOLS = 0.99


class _Half(nn.Module):
    def __init__(self, scheme: NeuralScheme, bits: int, terminal: bool) -> None:
        super().__init__()
        self.scheme, self.bits, self.is_terminal = scheme, bits, terminal

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if self.is_terminal:
            return {"symbols": self.scheme.run_encoder(x, self.bits)}
        return self.scheme.run_decoder(x, self.bits)


def onnx_halves(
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
                half,
                (example,),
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
