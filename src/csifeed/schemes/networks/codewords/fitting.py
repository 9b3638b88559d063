"""Training a codec through its quantisers, from a warm start or a cold one."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from csifeed.algebra.principal import inverse_norms
from csifeed.coding.trained_quantizer import GAUSSIAN_LOSS, TrainedQuantizer
from csifeed.schemes.networks.codewords.codec import Codec, WarmCodec, fit_expansion
from csifeed.tensors import rows_per_batch
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

WARM_CHANNELS = 30_000
# Learning rates after a warm start, over that of the layers which start from zero.
ENCODER_RATE, DELICATE_RATE = 0.003, 0.03


def fit_codec(
    codec: Codec,
    quantizers: nn.ModuleList,
    error: Callable[[Tensor, Tensor], Tensor],
    weights: Sequence[float],
    data: tuple[Tensor, Tensor],
    recipe: Recipe,
    warm: bool,
    run: TrainingRun,
    title: str,
) -> None:
    """`data` is the training and the validation images; `weights` has one entry for each rate."""
    x = data[0]
    codec.adapt(x)
    parameters = None
    if warm:
        assert isinstance(codec, WarmCodec)
        parameters = _warm_start(codec, quantizers, x[:WARM_CHANNELS], recipe, run.part(0.3))
    else:
        _calibrate(codec.train(), quantizers, x, run.device)
    trained = nn.ModuleList([codec, quantizers])
    train_codec(codec, quantizers, error, weights, trained, data, recipe, run, title, parameters)


def train_codec(
    codec: Codec,
    quantizers: nn.ModuleList,
    error: Callable[[Tensor, Tensor], Tensor],
    weights: Sequence[float],
    trained: nn.Module,
    data: tuple[Tensor, Tensor],
    recipe: Recipe,
    run: TrainingRun,
    title: str,
    parameters: list[dict[str, Any]] | None = None,
) -> None:
    """The gradient steps. Only the modules in `trained` change."""

    def errors(batch: Tensor) -> Tensor:
        codes = codec.encode(batch, len(quantizers))
        pairs = enumerate(zip(quantizers, codes, strict=True))
        estimates = [
            codec.decode(quantize(code), length_index, batch.shape[2])
            for length_index, (quantize, code) in pairs
        ]
        return torch.stack([error(batch, estimate).mean() for estimate in estimates])

    def loss(batch: Tensor, _: torch.Generator) -> Tensor:
        return errors(batch) @ batch.new_tensor(weights)

    def validation_loss(batch: Tensor, _: torch.Generator) -> Tensor:
        # In decibels, so that the checkpoint is chosen for all rates and not the shortest alone.
        return 10 * errors(batch).clamp_min(1e-12).log10().mean()

    optimize(trained, loss, *data, recipe, run, title, parameters, validation_loss)


@torch.no_grad()
def _calibrate(codec: Codec, quantizers: nn.ModuleList, x: Tensor, device: torch.device) -> None:
    sample = x[: rows_per_batch(x[0].numel(), 2**23)].to(device)
    codes = zip(*(codec.encode(batch, len(quantizers)) for batch in sample.split(256)), strict=True)
    for quantizer, parts in zip(quantizers, codes, strict=True):
        if isinstance(quantizer, TrainedQuantizer):
            quantizer.calibrate(torch.cat(parts))


def _warm_start(
    codec: WarmCodec, quantizers: nn.ModuleList, x: Tensor, recipe: Recipe, run: TrainingRun
) -> list[dict[str, Any]]:
    """Solve for the best linear codec, and return parameter groups that will not undo it."""
    first, length_count = quantizers[0], len(quantizers)
    noise = (
        GAUSSIAN_LOSS / first.levels.shape[1] ** 2 if isinstance(first, TrainedQuantizer) else 1e-7
    )
    codec.eval()
    quantizers.eval()
    batches = x.split(256)
    scales = [inverse_norms(batch)[:, None, None].to(run.device) for batch in batches]
    pairs = list(zip(batches, scales, strict=True))
    codec.start_encoder(lambda: (codec.targets(b.to(run.device)) * s for b, s in pairs), noise, run)
    _calibrate(codec, quantizers, x, run.device)
    groups: list[dict[str, Any]] = []
    with torch.no_grad():
        codes = [codec.encode(batch.to(run.device), length_count) for batch in batches]
        for length_index, quantize in enumerate(quantizers):
            rows = (
                (quantize(code[length_index]) * scale, codec.targets(batch.to(run.device)) * scale)
                for code, (batch, scale) in zip(codes, pairs, strict=True)
            )
            left = fit_expansion(codec.expansion(length_index), rows)
            log.debug("warm start, rate %d: %.2f dB", length_index, 10 * math.log10(left))
            # A step of Adam adds noise, which must stay below the error that is left.
            gentle = recipe.learning_rate * min(1.0, 10 * math.sqrt(left))
            delicate = set(codec.delicate_parameters(length_index))
            decoder = list(codec.halves(length_index)[1].parameters())
            groups.append({"params": [p for p in decoder if p not in delicate], "lr": gentle})
            groups.append(
                {"params": [p for p in decoder if p in delicate], "lr": gentle * DELICATE_RATE}
            )
    encoder = list(codec.halves(length_count - 1)[0].parameters())
    return [*groups, {"params": encoder, "lr": recipe.learning_rate * ENCODER_RATE}]
